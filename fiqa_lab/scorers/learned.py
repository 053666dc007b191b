"""Every method that is one pass through a trained network. Its idea is in ``models/``."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from fiqa_lab.core.reasons import COST, REASONS
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import Engine
from fiqa_lab.nets.heads import ReasonHead
from fiqa_lab.nets.network import OwnClasses, Spec, WithCosts
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.layouts import open_network


class Learned(Scorer):
    """A trained network as a scorer.

    Args:
        weights: A checkpoint of ``train model=MODEL``, or the authors' file.
        model: The method's name.
        layouts: How the authors' files are laid out.
    """

    thread_safe = True

    def __init__(
        self,
        weights: Path,
        model: str,
        layouts: Sequence[Spec] = (),
        own_classes: OwnClasses | None = None,
    ) -> None:
        self.network, self.history = open_network(weights, layouts, model, own_classes)
        if self.history.model not in (None, model):
            raise UserError(f"{weights} holds a {self.history.model} model, not {model}.")
        self.size = self.network.size
        if self.history.caution:
            self.notes = (self.history.caution,)
        explains = isinstance(self.network.head, ReasonHead)
        if explains:
            self.output_names = ("score", *(COST + name for name in REASONS))
        self.engine = Engine(WithCosts(self.network) if explains else self.network, self.size)

    def __call__(self, faces: Faces) -> dict[str, Tensor]:
        score, *costs = self.engine(faces.tensor)
        return dict(zip(self.output_names, [score, *(costs[0].T if costs else ())], strict=True))

    def one_pass(self) -> nn.Module:
        return self.network
