"""A face network that is built from a plain description, which a checkpoint can store.

A network has up to three steps. Preprocessing scales the pixels. A backbone gives a feature map and
an embedding, which is a vector that is similar for images of one person. An optional head turns
those into a quality score.
"""

import inspect
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.errors import unknown_name_error
from fiqa_lab.nets import heads
from fiqa_lab.nets.architectures.edgeface import EdgeFace
from fiqa_lab.nets.architectures.ediffiqa_tiny import EDifFiqaTiny
from fiqa_lab.nets.architectures.facenet import FaceNet
from fiqa_lab.nets.architectures.foreign import TimmBackbone, WrappedModule
from fiqa_lab.nets.architectures.ir import AdaFaceIR, IRTrunk
from fiqa_lab.nets.architectures.iresnet import IResNet
from fiqa_lab.nets.architectures.lightqnet import LightQNetBackbone
from fiqa_lab.nets.architectures.mobilefacenet import MobileFaceNet
from fiqa_lab.nets.architectures.senet import SENet50
from fiqa_lab.nets.architectures.small import SmallBackbone
from fiqa_lab.nets.architectures.vgg import VGG16
from fiqa_lab.nets.backbone import Backbone, Preprocess
from fiqa_lab.nets.layer_norms import LayerNorms
from fiqa_lab.nets.onnx_graph import OnnxBackbone
from fiqa_lab.nets.specification import ModuleSpecification, OwnClassLookup
from fiqa_lab.process.arithmetic import in_32_bits

# A checkpoint names its backbone and head by the keys below. If it could name any import path,
# loading a stranger's checkpoint could run any code.
BACKBONES: dict[str, Callable[..., Backbone]] = {
    "adaface": AdaFaceIR,
    "edgeface": EdgeFace,
    "ediffiqa_tiny": EDifFiqaTiny,
    "facenet": FaceNet,
    "ir": IRTrunk,
    "iresnet": IResNet,
    "lightqnet": LightQNetBackbone,
    "mobilefacenet": MobileFaceNet,
    "onnx": OnnxBackbone,
    "senet50": SENet50,
    "small": SmallBackbone,
    "timm": TimmBackbone,
    "vgg16": VGG16,
}
HEADS: dict[str, Callable[..., nn.Module]] = {
    "layer_norms": LayerNorms,
    "linear": heads.LinearHead,
    "map": heads.MapHead,
    "mlp": heads.MLPHead,
    "norm": heads.NormHead,
    "probability": heads.ProbabilityHead,
    "reasons": heads.ReasonHead,
    "uncertainty": heads.UncertaintyHead,
}


def cut_before_pooling(backbone: ModuleSpecification) -> ModuleSpecification:
    """Returns a backbone's description, changed so that a head gets the map before any pooling.

    Example:
        >>> cut_before_pooling({"name": "edgeface"})
        {'name': 'edgeface', 'before_pooling': True}
        >>> cut_before_pooling({"name": "mobilefacenet"})  # It gives its map anyway.
        {'name': 'mobilefacenet'}
    """
    architecture = BACKBONES.get(backbone["name"])
    if architecture and "before_pooling" in inspect.signature(architecture).parameters:
        return backbone | {"before_pooling": True}
    return backbone


def with_listed_reasons(head: ModuleSpecification | None) -> ModuleSpecification | None:
    """Returns a head's description, in which a ``ReasonHead`` always lists its reasons.

    The default is all of ``REASONS``. That list can grow, so a checkpoint must spell it out.
    """
    if head and HEADS.get(head["name"]) is heads.ReasonHead:
        return {"reasons": list(REASONS)} | head
    return head


def _module_from_spec(
    spec: ModuleSpecification,
    built_in: Mapping[str, Callable[..., nn.Module]],
    own_classes: OwnClassLookup | None,
    *widths: int,
) -> nn.Module:
    """Returns the backbone or head that ``spec`` describes.

    Args:
        spec: Its name and its arguments, as in ``{"name": "iresnet", "depth": 50}``.
        built_in: ``BACKBONES`` or ``HEADS``, where the name is looked up first.
        own_classes: Looks up a dotted name that is not built in.
        *widths: For a head, the sizes of the backbone's feature map and of its embedding.
    """
    name = spec["name"]
    arguments = {key: value for key, value in spec.items() if key != "name"}
    if name in built_in:
        return built_in[name](*widths, **arguments)
    if own_classes and "." in name:
        return own_classes(name)(*widths, **arguments)
    raise unknown_name_error("head" if widths else "backbone", name, built_in)


class Network(nn.Module):
    """A backbone with its preprocessing, and perhaps a quality head.

    It takes RGB images in 0..1, ``[N, 3, size, size]``. With a head it returns quality scores,
    ``[N]``. Without one it returns raw embeddings, ``[N, D]``, not scaled to unit length.

    Some quality methods, such as SER-FIQ, need the inner layers of a face recogniser, and so need
    the recogniser as a ``Network``. To use them with your own ``Recognizer`` subclass, call
    ``super().__init__(Network(MyBackbone(), {"size": 112}))`` in that subclass's constructor.

    Args:
        backbone: Your own ``Backbone``, or a dictionary that holds the ``name`` of one of
            ``BACKBONES`` and that architecture's arguments.
        preprocess: The arguments of ``Preprocess``: ``size`` in pixels, the channel ``order``, and
            ``mean`` and ``std`` on the 0..255 scale. The default is 112 pixels of RGB in -1..1.
        head: A dictionary that holds the ``name`` of one of ``HEADS`` and that head's arguments.
        scale: The score is the head's output times ``scale``, plus ``offset``. So a head can learn
            small values, such as -1 to 1, even if the scores are to run from 0 to 100.
        offset: See ``scale``.
        own_classes: A function that returns the user's own class for an import path, such as
            ``mine.Convolutions``. It is needed only if a backbone's or head's ``name`` is such a
            path.
        length_layer: Whether a ``LengthLayer`` follows the backbone, and sets the embedding's norm.

    Attributes:
        size: The side of the input, in pixels.
        module_specs: A dictionary of the arguments ``backbone``, ``preprocess`` and ``head``.
        length_layer: That layer, or ``None``.

    Example:
        >>> network = Network({"name": "mobilefacenet"}, {"size": 112}).eval()
        >>> network(torch.zeros(2, 3, 112, 112)).shape
        torch.Size([2, 128])
    """

    def __init__(
        self,
        backbone: ModuleSpecification | Backbone,
        preprocess: ModuleSpecification,
        head: ModuleSpecification | None = None,
        scale: float = 1.0,
        offset: float = 0.0,
        own_classes: OwnClassLookup | None = None,
        length_layer: bool = False,
    ) -> None:
        super().__init__()
        self.preprocess = Preprocess(**preprocess)
        if isinstance(backbone, dict):
            module = _module_from_spec(backbone, BACKBONES, own_classes)
        else:
            module = backbone
        self.backbone = module if isinstance(module, Backbone) else WrappedModule(module)
        self.size = self.preprocess.size
        self.scale = scale
        self.offset = offset
        self.module_specs: ModuleSpecification = {
            "backbone": backbone,
            "preprocess": self.preprocess.settings,
            "head": with_listed_reasons(head),
        }
        self.length_layer: nn.Module | None = None
        if length_layer:
            self.length_layer = heads.LengthLayer(*self.widths())
        self.head: nn.Module | None = None
        if head:
            self.head = _module_from_spec(head, HEADS, own_classes, *self.widths())

    @property
    def spec(self) -> ModuleSpecification:
        """The constructor's arguments that build this network again, without its weights."""
        spec = self.module_specs | {"scale": self.scale, "offset": self.offset}
        return spec if self.length_layer is None else spec | {"length_layer": True}

    @property
    def is_built_in(self) -> bool:
        """Whether its backbone and its head are both fiqa_lab's, and neither is a user's class."""
        backbone = self.module_specs["backbone"]
        head = self.module_specs["head"]
        has_our_backbone = isinstance(backbone, dict) and backbone["name"] in BACKBONES
        return has_our_backbone and (not head or head["name"] in HEADS)

    @torch.no_grad()
    def widths(self) -> tuple[int, int]:
        """Returns how many values one image's feature map holds, and how many its embedding holds.

        It finds out by running a blank image, which leaves the network in evaluation mode.
        """
        blank = self.preprocess.mean.new_zeros(1, 3, self.size, self.size)
        features, embedding = self.eval().embed(blank)
        return features.numel(), embedding.numel()

    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the feature maps and the raw embeddings, ``[N, D]``, of RGB images in 0..1."""
        features = self.backbone.trunk(self.preprocess(x))
        return features, self.embedding_of(features)

    def embedding_of(self, features: Tensor) -> Tensor:
        """Returns the raw embeddings, ``[N, D]``, of the feature maps of the backbone's trunk."""
        embedding = self.backbone.tail(features)
        if self.length_layer is None:
            return embedding
        return in_32_bits(self.length_layer, features, embedding)

    def rate(self, features: Tensor, embedding: Tensor) -> Tensor:
        """Returns the head's quality scores, ``[N]``, for the two outputs of ``embed``."""
        assert self.head is not None
        return in_32_bits(self.head, features, embedding).reshape(-1) * self.scale + self.offset

    def forward(self, x: Tensor) -> Tensor:
        """Returns the scores of RGB images in 0..1, or their raw embeddings if there is no head."""
        if isinstance(self.head, LayerNorms):  # This head runs the backbone itself.
            return self.head(self.backbone, self.preprocess(x))
        features, embedding = self.embed(x)
        return embedding if self.head is None else self.rate(features, embedding)


class FeaturesAndEmbedding(nn.Module):
    """A module whose ``forward`` is a network's ``embed``, so that ONNX can export both outputs."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the feature maps and the raw embeddings of RGB images in 0..1."""
        return self.network.embed(x)


class ScoreAndCosts(nn.Module):
    """A module that gives a network's scores together with the faults that explain them.

    The network's head must be a ``ReasonHead``, which predicts a cost for each fault, such as blur:
    a number that says how serious the fault is.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the scores, ``[N]``, and the costs, ``[N, faults]``, of RGB images in 0..1."""
        features, embedding = self.network.embed(x)
        assert isinstance(self.network.head, heads.ReasonHead)
        scores = self.network.rate(features, embedding)
        log_costs = self.network.head.costs(embedding)  # The head predicts their logarithms.
        return scores, log_costs.exp()
