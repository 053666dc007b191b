"""Reads weight files without running code from them, and writes those of our own models.

A *state dict* maps the names of a network's tensors to their values. A checkpoint is *ours* if
``fiqa_lab train`` wrote it. It then also holds the network's architecture and how it was trained.
"""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from fiqa_lab.errors import UserError, first_few
from fiqa_lab.formats.checkpoint import FORMAT, FORMAT_KEY, is_ours, upgrade_content
from fiqa_lab.nets.backbone import StateDict
from fiqa_lab.nets.network import Network, OwnClassLookup
from fiqa_lab.store.frozen_graphs import is_frozen_graph, read_frozen_graph

#: PyTorch stores an 8-bit linear layer's weight and bias together, under a key with this ending.
PACKED_SUFFIX = "._packed_params._packed_params"
#: ``read`` asks PyTorch which classes a file names, to replace each with a placeholder. PyTorch can
#: tell only for its newer, zip format. Some published files in the older format name the class
#: below, so that class always gets a placeholder.
OLD_FORMAT_CLASS = "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"


class _ClassPlaceholder:
    """Stands in for any class that a file names, and refuses to be instantiated.

    Some harmless files mention a class without using it: Lightning 1.4 stores each callback's state
    under the callback's class. Those load, while a file that would build an object fails.
    """

    def __new__(cls, *arguments: object) -> "_ClassPlaceholder":
        raise TypeError("only tensors and plain values are read")


def read(path: Path) -> Any:
    """Returns a file's tensors and plain values, on the CPU. Pickled code is refused, never run.

    One of our checkpoints is brought to the current format as it is read. A frozen TensorFlow graph
    gives a state dict.

    Raises:
        UserError: If the file is damaged, or holds any other Python object.
    """
    try:
        if is_frozen_graph(path):
            return read_frozen_graph(path)
        # `weights_only` refuses a file that so much as names an unknown class. So each such name is
        # allowed, but stands for the harmless placeholder.
        classes = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        with safe_globals([(_ClassPlaceholder, name) for name in (*classes, OLD_FORMAT_CLASS)]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the loader raises whatever a foreign file happens to cause
        raise UserError(
            f"{path} is not a weights file that can be read safely: it is damaged, of another "
            "kind, or holds Python objects besides tensors. Download or save it again."
        ) from error
    return upgrade_content(content, path) if is_ours(content) else content


def published_state_dict(content: object, inside: str = "state_dict") -> StateDict:
    """Returns the state dict in a weights file that someone else published.

    Linear layers that were quantised to 8 bits are turned back into a float weight and bias. The
    prefix ``module.``, which training on several GPUs adds, is removed from the keys.

    Args:
        content: The file's content, from ``read``.
        inside: The key under which ``content`` holds the state dict. If there is no such key,
            ``content`` itself is the state dict.
    """
    entries = content.get(inside, content) if isinstance(content, Mapping) else {}
    state = {key: value for key, value in entries.items() if torch.is_tensor(value)}
    for key in entries:
        if str(key).endswith(PACKED_SUFFIX):
            layer = key.removesuffix(PACKED_SUFFIX)
            weight, bias = entries[key]
            state[f"{layer}.weight"] = weight.dequantize()
            state[f"{layer}.bias"] = bias
            # Only an 8-bit layer has these two entries.
            del state[f"{layer}.scale"]
            del state[f"{layer}.zero_point"]
    return {key.removeprefix("module."): value for key, value in state.items()}


def load_strictly(module: nn.Module, state: StateDict, path: Path, description: str) -> None:
    """Loads a state dict into a module, and freezes the module for inference.

    Either every tensor is loaded or none. Only batch norm's step counters may be absent.

    Args:
        path: The file that the state came from, for the error message.
        description: What the module is, for the error message, such as ``"RetinaFace"``.

    Raises:
        UserError: If a tensor is missing, unexpected or of the wrong shape.
    """
    expected = module.state_dict()
    counters = {key: expected[key] for key in expected if key.endswith("num_batches_tracked")}
    state = counters | state
    keys_by_problem = {
        "missing": [key for key in expected if key not in state],
        "unexpected": [key for key in state if key not in expected],
        "wrong shape": [
            key for key in expected if key in state and state[key].shape != expected[key].shape
        ],
    }
    if any(keys_by_problem.values()):
        details = "; ".join(
            f"{problem}: {first_few(keys, 2)}" for problem, keys in keys_by_problem.items() if keys
        )
        raise UserError(f"{path} does not hold the weights of {description} ({details}).")
    module.load_state_dict(state)
    module.eval().requires_grad_(False)


def save(path: Path, *, trained_on: np.ndarray, **fields: object) -> None:
    """Writes one of our checkpoints, in the current format.

    Args:
        trained_on: The ``short_hashes`` of the images that the model saw.
        fields: Everything else to store, as tensors and plain values.
    """
    hashes = torch.from_numpy(np.unique(trained_on))
    buffer = io.BytesIO()  # PyTorch's own file writer would hide why a write failed
    torch.save({FORMAT_KEY: FORMAT, "trained_on": hashes, **fields}, buffer)
    path.write_bytes(buffer.getbuffer())


def rebuild_network(
    content: Mapping[str, Any], path: Path, own_classes: OwnClassLookup | None
) -> Network:
    """Rebuilds the network in one of our checkpoints, with its weights.

    Args:
        content: The checkpoint's content, from ``read``.
        path: Its file, for error messages.
        own_classes: For an architecture that uses a class of the user's, a function that returns
            the class for its name, such as ``mine.Convolutions``.

    Raises:
        UserError: If the architecture has no ``backbone`` (feature extractor). Only one kind of
            checkpoint lacks it: the diffusion model that the scorer DifFIQA loads with other code.
    """
    if "backbone" not in content["architecture"]:
        raise UserError(f"{path} holds a {content['model']} model, which is for scorer=diffiqa.")
    network = Network(**content["architecture"], own_classes=own_classes)
    load_strictly(network, content["state_dict"], path, content["model"])
    return network
