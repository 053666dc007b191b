"""The network that a training run starts from."""

from pathlib import Path
from types import SimpleNamespace

import torch

from fiqa_lab.errors import UserError
from fiqa_lab.nets.heads import MapHead
from fiqa_lab.nets.network import Network
from fiqa_lab.nets.small import Small, imagenet_weights
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.store.layouts import open_network
from fiqa_lab.store.weights import Source


def starting_network(recognizer: Recognizer, settings: SimpleNamespace) -> Network:
    """Builds a preset's ``backbone`` and ``head``, and leaves its last ``tune`` tensors trainable.

    ``backbone`` is ``recognizer`` to fine-tune that, or else a layout. A layout starts from
    random weights, from its ``source``, or from timm's ``imagenet`` weights. ``start`` names a
    checkpoint to continue from instead.
    """
    layout, source = settings.backbone, None
    if start := settings.start:
        source = open_network(Source().locate(start, "model.start"), [], "model.start")[0]
    elif layout == "recognizer":
        source = recognizer.network
    elif "source" in layout:
        path = Source(**layout["source"]).locate(None, "model.backbone")
        source = open_network(Path(path), [layout], "the starting network")[0]
    small = layout != "recognizer" and layout["backbone"]["name"] == "small"
    parts = source.parts if source and not small else layout
    if not isinstance(parts["backbone"], dict):
        raise UserError(
            "A checkpoint cannot hold a class of your own. Export it and use recognizer=onnx."
        )
    network = Network(parts["backbone"], parts["preprocess"], settings.head, *settings.output)
    if isinstance(network.head, MapHead):  # a short run could not unlearn so many random weights
        torch.nn.init.zeros_(network.head.get_parameter("3.weight"))
    if isinstance(network.backbone, Small) and small:
        _start_small(network.backbone, source, settings.imagenet)
    elif source:
        network.backbone.load_state_dict(source.backbone.state_dict())
        if source.head and network.head and source.parts["head"] == settings.head:
            network.head.load_state_dict(source.head.state_dict())

    # A head on the feature map leaves the layers after it unused, which DDP would refuse.
    network.eval().requires_grad_(True)
    network(torch.rand(2, 3, network.size, network.size)).sum().backward()
    used = [p for p in network.backbone.parameters() if p.grad is not None]
    network.zero_grad()
    network.backbone.requires_grad_(False)
    for parameter in used if settings.tune is None else used[max(0, len(used) - settings.tune) :]:
        parameter.requires_grad_(True)
    return network.to(memory_format=torch.channels_last)


def _start_small(backbone: Small, source: Network | None, imagenet: str | None) -> None:
    if source and not isinstance(source.backbone, Small):
        raise UserError(
            "For this model, model.start must be a tiny, swift or lightqnet checkpoint."
        )
    if source:
        backbone.load_body(source.backbone.state_dict())
    elif imagenet:
        try:
            backbone.load_body(imagenet_weights(imagenet))
        except Exception as error:  # the hub's errors share no base class
            raise UserError(
                f"Could not fetch the ImageNet weights '{imagenet}' from huggingface.co "
                f"({type(error).__name__}).\nmodel.imagenet=null starts from random weights."
            ) from error
