"""Preprocessing, a backbone and perhaps a quality head, built from a plain description."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fiqa_lab.errors import unknown
from fiqa_lab.nets import heads
from fiqa_lab.nets.architectures.edgeface import EdgeFace
from fiqa_lab.nets.architectures.ediffiqa_tiny import EDifFiqaTiny
from fiqa_lab.nets.architectures.facenet import FaceNet
from fiqa_lab.nets.architectures.foreign import Timm, Wrapped
from fiqa_lab.nets.architectures.ir import AdaFaceIR, IRTrunk
from fiqa_lab.nets.architectures.iresnet import IResNet
from fiqa_lab.nets.architectures.mobilefacenet import MobileFaceNet
from fiqa_lab.nets.architectures.senet import SENet50
from fiqa_lab.nets.architectures.small import Small
from fiqa_lab.nets.architectures.vgg import VGG16
from fiqa_lab.nets.backbone import Backbone, Preprocess
from fiqa_lab.nets.layer_norms import LayerNorms
from fiqa_lab.nets.onnx_graph import OnnxBackbone

Spec = dict[str, Any]
#: Gives the class that the user's config has under a name, or refuses.
OwnClasses = Callable[[str], Callable[..., nn.Module]]

# Checkpoints store these names. Import paths would let a file choose the code that runs.
BACKBONES: dict[str, Callable[..., Backbone]] = {
    "adaface": AdaFaceIR,
    "edgeface": EdgeFace,
    "ediffiqa_tiny": EDifFiqaTiny,
    "facenet": FaceNet,
    "ir": IRTrunk,
    "iresnet": IResNet,
    "mobilefacenet": MobileFaceNet,
    "onnx": OnnxBackbone,
    "senet50": SENet50,
    "small": Small,
    "timm": Timm,
    "vgg16": VGG16,
}
HEADS: dict[str, Callable[..., nn.Module]] = {
    "layer_norms": LayerNorms,
    "linear": heads.LinearHead,
    "map": heads.MapHead,
    "mlp": heads.MLPHead,
    "norm": heads.NormHead,
    "reasons": heads.ReasonHead,
    "uncertainty": heads.UncertaintyHead,
}


def _make(
    spec: Spec, ours: Mapping[str, Callable[..., nn.Module]], own: OwnClasses | None, *widths: int
) -> nn.Module:
    name, settings = spec["name"], {key: value for key, value in spec.items() if key != "name"}
    if name in ours:
        return ours[name](*widths, **settings)
    if not (own and "." in name):
        raise unknown("head" if widths else "backbone", name, ours)
    return own(name)(*widths, **settings)


class Network(nn.Module):
    """Takes RGB in 0..1. With a head it returns scores; without, raw embeddings.

    Args:
        backbone: ``name`` and the architecture's arguments, or a user's own module.
        preprocess: The arguments of ``Preprocess``.
        head: ``name`` and the head's arguments.
        scale: Multiplies the head's output, so that training can work near unit scale.
        offset: Is then added to it.
    """

    def __init__(
        self,
        backbone: Spec | Backbone,
        preprocess: Spec,
        head: Spec | None = None,
        scale: float = 1.0,
        offset: float = 0.0,
        own_classes: OwnClasses | None = None,
    ) -> None:
        super().__init__()
        self.preprocess = Preprocess(**preprocess)
        body = _make(backbone, BACKBONES, own_classes) if isinstance(backbone, dict) else backbone
        self.backbone = body if isinstance(body, Backbone) else Wrapped(body)
        self.size, self.scale, self.offset = self.preprocess.size, scale, offset
        self.parts: Spec = {
            "backbone": backbone,
            "preprocess": self.preprocess.settings,
            "head": head,
        }
        self.head: nn.Module | None = None
        if head:
            self.head = _make(head, HEADS, own_classes, *self.widths())

    @property
    def spec(self) -> Spec:
        """The arguments that rebuild this network."""
        return self.parts | {"scale": self.scale, "offset": self.offset}

    @torch.no_grad()
    def widths(self) -> tuple[int, int]:
        """The number of values in one image's feature map, and in its embedding."""
        blank = self.preprocess.mean.new_zeros(1, 3, self.size, self.size)
        features, embedding = self.eval().embed(blank)
        return features.numel(), embedding.numel()

    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone.trunk(self.preprocess(x))
        return features, self.backbone.tail(features)

    def rate(self, features: Tensor, embedding: Tensor) -> Tensor:
        assert self.head is not None
        return self.head(features, embedding).reshape(-1) * self.scale + self.offset

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.head, LayerNorms):
            return self.head(self.backbone, self.preprocess(x))
        features, embedding = self.embed(x)
        return embedding if self.head is None else self.rate(features, embedding)


class BothOutputs(nn.Module):
    """A network's feature map and embedding from one pass."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.embed(x)


class WithCosts(nn.Module):
    """The scores of a network with a ``ReasonHead``, and what each fault costs."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features, embedding = self.network.embed(x)
        assert isinstance(self.network.head, heads.ReasonHead)
        return self.network.rate(features, embedding), self.network.head.costs(embedding).exp()
