"""Builds the network that a training run starts from, and chooses which of its layers learn.

A network is a backbone, which turns a face into a feature map and then into an embedding vector,
and usually a head, which turns one of those two into a quality score. The backbone and its first
weights come from the first of these that applies:

1. the file in ``model.start``, which is a checkpoint or a scorer's published weights;
2. the run's recogniser (its face recognition network), if ``model.backbone`` is ``recognizer``;
3. the file of published weights in ``model.backbone.source``;
4. the description in ``model.backbone``. The weights are then random, unless the settings name a
   set of ImageNet weights in the library timm. timm calls such a name a *tag*, as in ``ra_in1k``.

The backbone ``SmallBackbone``, which the settings call ``small``, is treated differently. It is a
standard MobileNetV3, its *body*, followed by a few layers of our own. If ``model.backbone``
describes it, only the body is taken from a checkpoint or from ImageNet. Our last layers are built
as the settings say, with random weights. So such a network can start from a checkpoint that has,
say, a shorter embedding.

In the code, a *layout* is a dictionary that describes a network, such as
``{"backbone": {"name": "iresnet", "depth": 18}, "preprocess": {...}}``. The argument
``architecture`` holds the settings, so ``architecture.start`` is ``model.start``.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fiqa_lab.errors import UserError
from fiqa_lab.models.checks.network import (
    require_exportable,
    require_working_backbone,
    require_working_head,
)
from fiqa_lab.models.shared.settings import Architecture
from fiqa_lab.nets.architectures.foreign import TimmBackbone
from fiqa_lab.nets.architectures.small import SmallBackbone, imagenet_weights
from fiqa_lab.nets.heads import MapHead
from fiqa_lab.nets.network import (
    BACKBONES,
    HEADS,
    ModuleSpecification,
    Network,
    OwnClassLookup,
    cut_before_pooling,
    with_listed_reasons,
)
from fiqa_lab.nets.onnx_graph import OnnxBackbone
from fiqa_lab.process.users_code import describe_error
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.store import checkpoint
from fiqa_lab.store.layouts import open_network, published_scorer_layouts
from fiqa_lab.store.weights import WeightsSource

HEAD_CONSTRUCTOR = (
    "\nA head's constructor is given two sizes, that of one face's feature map and that of its "
    "embedding, and then its own settings."
)


def starting_network(
    architecture: Architecture, recognizer: Recognizer, own_classes: OwnClassLookup
) -> Network:
    """Returns the network to train, for a loss that is computed from the network's final output.

    This is the default ``build_network`` of a ``Model``. The head always learns. In the backbone,
    any parameter tensor that does not affect the output is frozen. Of the others, the last
    ``architecture.tune`` learn, or all if that is ``None``.

    Args:
        architecture: The settings that describe the network.
        recognizer: The run's recogniser, which is copied if it is the backbone.
        own_classes: Returns a user's own backbone or head class by its name.

    Raises:
        UserError: If the settings do not make a working network, its weights cannot be fetched, or
            it cannot be exported to ONNX.
    """
    return _trainable_network(architecture, recognizer, own_classes, loss_reads_embedding=False)


def embedding_network(
    architecture: Architecture, recognizer: Recognizer, own_classes: OwnClassLookup
) -> Network:
    """Returns the network to train, for a loss that reads the network's embedding.

    It takes the same arguments as ``starting_network``, and differs in one way: the layers between
    the feature map and the embedding learn even if the head does not read them. To use it, give
    your ``Model`` the attribute ``build_network = staticmethod(embedding_network)``.
    """
    return _trainable_network(architecture, recognizer, own_classes, loss_reads_embedding=True)


def _trainable_network(
    architecture: Architecture,
    recognizer: Recognizer,
    own_classes: OwnClassLookup,
    loss_reads_embedding: bool,
) -> Network:
    """Builds the network, loads its first weights, and freezes the tensors that do not learn."""
    pretrained = _pretrained_network(architecture, recognizer, own_classes)
    network = _new_network(architecture, pretrained, recognizer, own_classes)
    _load_first_weights(network, architecture, pretrained)
    is_foreign = _is_foreign_backbone(network.module_specs["backbone"])
    if is_foreign or isinstance(network.backbone, OnnxBackbone) or _is_own_head(architecture.head):
        require_exportable(network)

    tuned_tensors = architecture.tune
    if _asks_for_small(architecture) and not (pretrained or architecture.imagenet):
        tuned_tensors = None  # every layer is random, so every layer must learn
    _freeze_all_but_last(network, tuned_tensors, loss_reads_embedding)
    return network.to(memory_format=torch.channels_last)


def _asks_for_small(architecture: Architecture) -> bool:
    """Whether ``model.backbone`` describes a ``SmallBackbone``, whatever any checkpoint holds."""
    layout = architecture.backbone
    return (
        isinstance(layout, dict)
        and BACKBONES.get(str(layout["backbone"].get("name"))) is SmallBackbone
    )


def _pretrained_network(
    architecture: Architecture, recognizer: Recognizer, own_classes: OwnClassLookup
) -> Network | None:
    """Returns the network to copy weights from, if there is one.

    It is the checkpoint in ``model.start``, or else the recogniser, or else a published network.
    """
    layout = architecture.backbone
    if architecture.start:
        return network_to_start_from(architecture.start, own_classes)
    if not isinstance(layout, dict):  # it is the word "recognizer"
        return recognizer.network
    if "source" in layout:
        path = WeightsSource(**layout["source"]).locate(None, "model.backbone")
        return open_network(path, [layout], "the starting network")[0]
    return None


def network_to_start_from(start: str, own_classes: OwnClassLookup) -> Network:
    """Returns the network in the file that ``model.start`` names.

    Raises:
        UserError: If the file is neither from ``train``, nor the published weights of a scorer.
    """
    path = WeightsSource().locate(start, "model.start")
    if checkpoint.is_ours(checkpoint.read(path)):
        return open_network(path, [], "model.start", own_classes)[0]
    try:
        return open_network(path, published_scorer_layouts(), "model.start")[0]
    except UserError as error:
        raise UserError(
            f"model.start: {path} was not made by 'fiqa_lab train', and does not hold the "
            "published weights of any scorer."
        ) from error


def _new_network(
    architecture: Architecture,
    pretrained: Network | None,
    recognizer: Recognizer,
    own_classes: OwnClassLookup,
) -> Network:
    """Builds the network with random weights, in a shape that ``pretrained`` can be loaded into."""
    layout: ModuleSpecification = {"backbone": {}}
    if pretrained and not _asks_for_small(architecture):
        layout = pretrained.module_specs
    elif isinstance(architecture.backbone, dict):
        layout = architecture.backbone

    backbone = layout["backbone"]
    if (
        pretrained
        and _asks_for_small(architecture)
        and isinstance(pretrained.backbone, SmallBackbone)
    ):
        # The body must be the same variant of MobileNetV3 as the checkpoint's, for its weights to
        # fit. If the checkpoint names no variant, it has MobileNetV3-Small.
        backbone = backbone | {"body": pretrained.module_specs["backbone"].get("body", "small")}
    if not isinstance(backbone, dict):
        # The backbone is the recogniser, and that is a user's own class, which no dictionary
        # describes. ``Network`` looks this name up in ``own_classes``, and gets a copy of it.
        backbone = {"name": f"recognizer.{recognizer.name}"}
    if architecture.head and not _continues_head(pretrained, architecture):
        backbone = cut_before_pooling(backbone)  # A trained head keeps the input that it knows.

    if _is_foreign_backbone(backbone):
        # Building a head runs the backbone, so the backbone is first tried alone. This extra copy
        # must not change the random weights of the real one.
        with torch.random.fork_rng(devices=[]), _building("model.backbone"):
            require_working_backbone(
                Network(backbone, layout["preprocess"], own_classes=own_classes)
            )

    scale, offset = architecture.output  # the score is the head's output * scale + offset
    has_own_head = _is_own_head(architecture.head)
    advice = HEAD_CONSTRUCTOR if has_own_head else ""
    with _building("model.head" if has_own_head else "model.backbone and model.head", advice):
        network = Network(
            backbone, layout["preprocess"], architecture.head, scale, offset, own_classes
        )
        network.widths()  # this runs the backbone once, so that a wrong size fails here
    if has_own_head:
        require_working_head(network)
    return network


@contextmanager
def _building(setting: str, advice: str = "") -> Iterator[None]:
    """Turns an exception into a ``UserError`` that names the setting and the user's lines."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Cannot build {setting}: {describe_error(error)}{advice}") from error


def _load_first_weights(
    network: Network, architecture: Architecture, pretrained: Network | None
) -> None:
    """Gives a new network the weights of ``pretrained`` or of ImageNet, where there are any."""
    backbone = network.module_specs["backbone"]
    # In timm, a name with a dot asks for published weights: resnet18.a1_in1k has the tag a1_in1k.
    has_timm_tag = "." in backbone.get("model", "")
    if has_timm_tag and not pretrained:
        published = TimmBackbone(backbone["model"], backbone["size"], pretrained=True)
        network.backbone.load_state_dict(published.state_dict())
    if isinstance(network.head, MapHead):
        # This head's linear layer (index 3) has a weight for each value of the feature map. So many
        # random weights would add noise that a short run cannot train away, so they start at 0.
        torch.nn.init.zeros_(network.head.get_parameter("3.weight"))

    if isinstance(network.backbone, SmallBackbone) and _asks_for_small(architecture):
        _load_mobilenet_body(network.backbone, pretrained, architecture.imagenet)
    elif pretrained:
        network.backbone.load_state_dict(pretrained.backbone.state_dict())
        # A copy of this layer keeps the embedding's norm. Only MagFace lets it learn.
        network.length_layer = copy.deepcopy(pretrained.length_layer)
        if pretrained.head and network.head and _continues_head(pretrained, architecture):
            network.head.load_state_dict(pretrained.head.state_dict())


def _continues_head(pretrained: Network | None, architecture: Architecture) -> bool:
    """Whether ``pretrained`` has the head that the settings ask for, with weights to train on."""
    if pretrained is None or pretrained.head is None:
        return False
    is_same_head = pretrained.module_specs["head"] == with_listed_reasons(architecture.head)
    return is_same_head and bool(pretrained.head.state_dict())


def _load_mobilenet_body(
    backbone: SmallBackbone, pretrained: Network | None, imagenet_tag: str | None
) -> None:
    """Loads the MobileNetV3 layers from ``pretrained``, or else from timm if a tag is given."""
    if pretrained and not isinstance(pretrained.backbone, SmallBackbone):
        raise UserError(
            "For this model, model.start must have the backbone named small, as the checkpoints of "
            "tiny and swift do."
        )
    if pretrained:
        backbone.load_body(pretrained.backbone.state_dict())
    elif imagenet_tag:
        try:
            backbone.load_body(imagenet_weights(backbone.architecture, imagenet_tag))
        except Exception as error:  # the errors of Hugging Face's client share no base class
            raise UserError(
                f"Could not fetch the ImageNet weights '{imagenet_tag}' from huggingface.co "
                f"({type(error).__name__}).\nmodel.imagenet=null starts from random weights."
            ) from error


def _is_foreign_backbone(backbone: ModuleSpecification) -> bool:
    """Whether a description is of timm's or a user's backbone, which may fail or not export."""
    return BACKBONES.get(str(backbone.get("name")), TimmBackbone) is TimmBackbone


def _is_own_head(head: ModuleSpecification | None) -> bool:
    """Whether a description is of a head that the user wrote."""
    return head is not None and head.get("name") not in HEADS


def _freeze_all_but_last(network: Network, count: int | None, loss_reads_embedding: bool) -> None:
    """Freezes the backbone, except the last ``count`` of the parameter tensors that the loss uses.

    With ``None`` for ``count``, all the used tensors learn. A tensor may be unused: a head that
    reads the feature map skips the layers that make the embedding. Those must be frozen, as
    distributed training refuses a trainable tensor that gets no gradient. One backward pass on
    random faces shows which tensors are used.
    """
    network.eval().requires_grad_(True)
    faces = torch.rand(2, 3, network.size, network.size)
    if loss_reads_embedding:
        _, output = network.embed(faces)
    else:
        output = network(faces)
    if output.requires_grad:  # a backbone may have no parameters
        output.sum().backward()
    trainable = [tensor for tensor in network.backbone.parameters() if tensor.grad is not None]
    network.zero_grad()

    if count is not None:
        trainable = trainable[max(0, len(trainable) - count) :]
    network.backbone.requires_grad_(False)
    if network.length_layer is not None:
        network.length_layer.requires_grad_(False)
    for tensor in trainable:
        tensor.requires_grad_(True)
