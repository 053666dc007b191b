"""The network that a training run starts from."""

import torch

from fiqa_lab.errors import UserError
from fiqa_lab.models.shared.recipe import Architecture
from fiqa_lab.nets.architectures.foreign import Timm
from fiqa_lab.nets.architectures.small import Small, imagenet_weights
from fiqa_lab.nets.engine import Engine
from fiqa_lab.nets.heads import MapHead
from fiqa_lab.nets.network import BACKBONES, HEADS, Network, OwnClasses
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.store.layouts import open_network
from fiqa_lab.store.weights import Source


def starting_network(
    architecture: Architecture, recognizer: Recognizer, own_classes: OwnClasses
) -> Network:
    """Builds the ``backbone`` and ``head``, and leaves the last ``tune`` tensors trainable.

    A layout starts from random weights, from its ``source``, or from timm's weights of a tag.
    """
    return _network(architecture, recognizer, own_classes, embeds=False)


def embedding_network(
    architecture: Architecture, recognizer: Recognizer, own_classes: OwnClasses
) -> Network:
    """The same for a loss on the embedding, which trains layers that the head may not read."""
    return _network(architecture, recognizer, own_classes, embeds=True)


def _network(
    architecture: Architecture, recognizer: Recognizer, own_classes: OwnClasses, embeds: bool
) -> Network:
    layout, source, head = architecture.backbone, None, architecture.head
    if start := architecture.start:
        path = Source().locate(start, "model.start")
        source = open_network(path, [], "model.start", own_classes)[0]
    elif not isinstance(layout, dict):
        source = recognizer.network
    elif "source" in layout:
        path = Source(**layout["source"]).locate(None, "model.backbone")
        source = open_network(path, [layout], "the starting network")[0]
    parts = layout if isinstance(layout, dict) else {"backbone": {}}
    small = parts["backbone"].get("name") == "small"
    if source and not small:
        parts = source.parts
    body = parts["backbone"]
    if source and small and isinstance(source.backbone, Small):  # only its end is new
        body = body | {"body": source.parts["backbone"].get("body", "small")}
    if not isinstance(body, dict):  # a class of the user's, which their recogniser's YAML names
        body = {"name": f"recognizer.{recognizer.name}"}
    try:
        network = Network(body, parts["preprocess"], head, *architecture.output, own_classes)
        network.widths()
    except (TypeError, KeyError, RuntimeError) as error:
        raise UserError(
            f"model.backbone and model.head do not make a network: {error!r}"
        ) from error
    if not source and "." in body.get("model", ""):
        tagged = Timm(body["model"], body["size"], pretrained=True)
        network.backbone.load_state_dict(tagged.state_dict())
    if isinstance(network.head, MapHead):  # a short run could not unlearn so many random weights
        torch.nn.init.zeros_(network.head.get_parameter("3.weight"))
    if isinstance(network.backbone, Small) and small:
        _start_small(network.backbone, source, architecture.imagenet)
    elif source:
        network.backbone.load_state_dict(source.backbone.state_dict())
        if source.head and network.head and source.parts["head"] == head:
            network.head.load_state_dict(source.head.state_dict())

    if (
        body["name"] not in BACKBONES
        or body["name"] == "timm"
        or (head and head["name"] not in HEADS)
    ):
        _refuse_unless_exportable(network)

    # A head on the feature map leaves the layers after it unused, which DDP would refuse.
    network.eval().requires_grad_(True)
    faces = torch.rand(2, 3, network.size, network.size)
    (network.embed(faces)[1] if embeds else network(faces)).sum().backward()
    used = [p for p in network.backbone.parameters() if p.grad is not None]
    network.zero_grad()
    network.backbone.requires_grad_(False)
    tune = architecture.tune
    if small and not (source or architecture.imagenet):  # random layers must not stay as they are
        tune = None
    for parameter in used if tune is None else used[max(0, len(used) - tune) :]:
        parameter.requires_grad_(True)
    return network.to(memory_format=torch.channels_last)


def _refuse_unless_exportable(network: Network) -> None:
    """Scoring runs it in onnxruntime, and that must not first fail after the training."""
    x = torch.rand(3, 3, network.size, network.size, generator=torch.Generator().manual_seed(0))
    try:
        (exported,) = Engine(network, network.size)(x)
        torch.testing.assert_close(exported, network(x).detach(), atol=1e-3, rtol=1e-2)
    except Exception as error:  # the exporter and onnxruntime fail in many ways
        raise UserError(
            "This network does not export to ONNX with a free batch size, which scoring needs: "
            f"{str(error).strip().splitlines()[0]}"
        ) from error


def _start_small(backbone: Small, source: Network | None, imagenet: str | None) -> None:
    if source and not isinstance(source.backbone, Small):
        raise UserError(
            "For this model, model.start must be a tiny, swift or lightqnet checkpoint."
        )
    if source:
        backbone.load_body(source.backbone.state_dict())
    elif imagenet:
        try:
            backbone.load_body(imagenet_weights(backbone.architecture, imagenet))
        except Exception as error:  # the hub's errors share no base class
            raise UserError(
                f"Could not fetch the ImageNet weights '{imagenet}' from huggingface.co "
                f"({type(error).__name__}).\nmodel.imagenet=null starts from random weights."
            ) from error
