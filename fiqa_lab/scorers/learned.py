"""The scorer for all face quality methods that simply run a trained network once on each face.

Those methods differ only in their weights and in how they were trained. Each one's idea and paper
are given in its module in ``fiqa_lab.models``.
"""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor, nn

from fiqa_lab.core.reasons import COST_PREFIX, REASONS
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import Engine
from fiqa_lab.nets.heads import ReasonHead
from fiqa_lab.nets.network import ModuleSpecification, OwnClassLookup, ScoreAndCosts
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.layouts import open_network


class Learned(Scorer):
    """Scores a face by running a trained network on it.

    A network whose last layers are a ``ReasonHead`` also says why a face is poor. The scorer then
    has one more output per fault. For instance, ``cost_blur`` is how much blur lowers the score.

    Args:
        weights: A checkpoint from ``train model=MODEL``, or the file that the method's authors
            publish.
        model: The method's name. A checkpoint of any other method is refused.
        layouts: Candidate networks for the authors' file, which has only weights and does not say
            what network they belong to. Each candidate gives an architecture, its preprocessing and
            the names of its layers. The first candidate that fits the weights is used.
        own_classes: A function that returns the user's own network class for an import path. It is
            called only if the checkpoint names such a class.
    """

    thread_safe = True

    def __init__(
        self,
        weights: Path,
        model: str,
        layouts: Sequence[ModuleSpecification] = (),
        own_classes: OwnClassLookup | None = None,
    ) -> None:
        self.network, self.history = open_network(weights, layouts, model, own_classes)
        if self.history.model not in (None, model):  # It is None for the authors' own file.
            raise UserError(f"{weights} holds a {self.history.model} model, not {model}.")
        self.size = self.network.size
        if self.history.caution:  # a warning that the training stored for the model's users
            self.notes = (self.history.caution,)
        if isinstance(self.network.head, ReasonHead):
            self.output_names = ("score", *(COST_PREFIX + reason for reason in REASONS))
            self.engine = Engine(ScoreAndCosts(self.network), self.size)
        else:
            self.engine = Engine(self.network, self.size)

    def __call__(self, faces: Faces) -> dict[str, Tensor]:
        """Returns the scores, ``[N]``, and any costs, by their output names."""
        outputs = self.engine(faces.tensor)
        columns = [outputs[0]]
        if len(outputs) > 1:
            columns.extend(outputs[1].T)  # The costs come as one tensor, [N, faults].
        return dict(zip(self.output_names, columns, strict=True))

    def as_network(self) -> nn.Module:
        """Returns the trained network, from RGB in 0..1 to scores."""
        return self.network
