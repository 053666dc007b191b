"""Reads the weights in a frozen TensorFlow graph (a ``.pb`` file), without TensorFlow.

Such a file is a protocol buffer: nested messages whose fields have numbers. It lists a network's
operations, among which each weight is a constant. Only those constants are read, and nothing is
run. They are given the names and the order of axes that PyTorch uses.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from fiqa_lab.nets.backbone import StateDict

# The numbers of the fields that are read, in each of TensorFlow's messages.
GRAPH_NODE = 1
NODE_NAME = 1
NODE_ATTRIBUTE = 5
ATTRIBUTE_VALUE = 2
VALUE_TENSOR = 8
TENSOR_TYPE = 1
TENSOR_SHAPE = 2
TENSOR_BYTES = 4
TENSOR_FLOATS = 5  # holds a tensor of a single value, in place of TENSOR_BYTES
SHAPE_DIMENSION = 2
DIMENSION_SIZE = 1
#: The value of ``TENSOR_TYPE`` for 32-bit floats.
FLOAT_TYPE = 1
#: The first byte of a graph, which announces its first node. No PyTorch file starts with it.
GRAPH_START = b"\x0a"

#: For the last part of a weight's name and its number of axes: its name in PyTorch, and the order
#: into which its axes must be put.
CONVERSIONS = {
    ("weights", 4): ("conv.weight", (3, 2, 0, 1)),
    ("depthwise_weights", 4): ("conv.weight", (2, 3, 0, 1)),
    ("weights", 2): ("weight", (1, 0)),
    ("biases", 1): ("bias", (0,)),
    ("gamma", 1): ("weight", (0,)),
    ("beta", 1): ("bias", (0,)),
    ("moving_mean", 1): ("running_mean", (0,)),
    ("moving_variance", 1): ("running_var", (0,)),
}


def is_frozen_graph(path: Path) -> bool:
    """Returns whether a file starts as a frozen graph does, whatever its name is."""
    with open(path, "rb") as file:
        return file.read(1) == GRAPH_START


def read_frozen_graph(path: Path) -> StateDict:
    """Returns a frozen graph's weights, under names such as ``Net.Conv.BatchNorm.running_mean``.

    A constant that ``CONVERSIONS`` does not know keeps its own name and axes.

    Raises:
        Exception: Of any kind, if the file is damaged.
    """
    weights = {}
    for node in map(_fields, _fields(Path(path).read_bytes())[GRAPH_NODE]):
        *layer, name = node[NODE_NAME][0].decode().split("/")
        for attribute in node[NODE_ATTRIBUTE]:
            value = _fields(_fields(attribute)[ATTRIBUTE_VALUE][0])
            for tensor in map(_fields, value[VALUE_TENSOR]):
                if tensor[TENSOR_TYPE] == [FLOAT_TYPE]:
                    array = _array(tensor)
                    new_name, axes = CONVERSIONS.get((name, array.ndim), (name, None))
                    converted = array.transpose(axes) if axes else array
                    weights[".".join([*layer, new_name])] = torch.from_numpy(converted.copy())
    return weights


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    """Returns the values in each of a message's fields. An inner message comes as its bytes."""
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields


def _array(tensor: defaultdict[int, list[Any]]) -> np.ndarray:
    """Returns the values of a tensor of floats, given the fields of its message."""
    dimensions = _fields(b"".join(tensor[TENSOR_SHAPE]))[SHAPE_DIMENSION]
    shape = [sum(_fields(dimension)[DIMENSION_SIZE]) for dimension in dimensions]
    values = np.frombuffer(b"".join(tensor[TENSOR_BYTES] + tensor[TENSOR_FLOATS]), "<f4")
    return values.reshape(shape)
