"""A recognition network with its preprocessing."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from torch import Tensor

from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import Engine
from fiqa_lab.nets.gradient import CosineGradient
from fiqa_lab.nets.network import BothOutputs, Network, OwnClasses, Spec
from fiqa_lab.store.layouts import History, open_network


class Recognizer:
    """Takes RGB in 0..1, [N, 3, size, size].

    Attributes:
        name: Its name in the config.
        native: The aligner that its weights were trained with.
        fingerprint: All that decides its results.
    """

    name: str
    native: str
    fingerprint: Fingerprint
    history = History()
    opaque = False  #: whether the graph is foreign, and may do anything to its output

    def __init__(self, network: Network) -> None:
        self._network, self.size = network.eval(), network.size

    @property
    def network(self) -> Network:
        """The PyTorch network as it was published: for dropout, gradients and fine-tuning."""
        if not hasattr(self, "_network"):
            raise UserError(f"{self.name} gives embeddings only, and this needs its network.")
        return self._network

    @cached_property
    def cosine_gradient(self) -> CosineGradient:
        return CosineGradient(self.network)

    @cached_property
    def _engine(self) -> Engine:
        return Engine(BothOutputs(self.network), self.size)

    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The feature map that dropout acts on, and the raw embedding."""
        features, embedding = self._engine(x)
        return features, embedding


class FromWeights(Recognizer):
    """A published file in one of ``layouts``, or a checkpoint trained here."""

    def __init__(
        self, weights: Path, layouts: Sequence[Spec] = (), own_classes: OwnClasses | None = None
    ) -> None:
        network, self.history = open_network(weights, layouts, "this recogniser", own_classes)
        if self.history.model not in (None, "crfiqa", "magface", "tiny"):
            raise UserError(
                f"{weights} holds a {self.history.model} model, which rates faces but was not "
                f"trained to recognise them. Use it as scorer={self.history.model}."
            )
        network.head = network.parts["head"] = None
        super().__init__(network)
