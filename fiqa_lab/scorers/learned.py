"""The scorer for all face quality methods that simply run a trained network once on each face.

Those methods differ only in their weights and in how they were trained. Each one's idea and paper
are given in its module in ``fiqa_lab.models``.

On a CPU the network runs as an ONNX graph, which is kept in the cache. So from its second use, the
scorer needs no PyTorch there.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fiqa_lab.core.reasons import COST_PREFIX, judged_by_face
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import Engine, to_floats
from fiqa_lab.nets.specification import ModuleSpecification, OwnClassLookup
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.conversions import LoadedModule, StoredEngine
from fiqa_lab.store.history import (
    deferred_history,
    scoring_fields,
)

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fiqa_lab.nets.network import Network


class Learned(Scorer):
    """Scores a face by running a trained network on it.

    A network whose last layers are a ``ReasonHead`` also says why a face is poor. The scorer then
    has one more output for each of that head's reasons. For instance, ``cost_blur`` says how
    serious the face's blur is.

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
    needs_torch = False

    def __init__(
        self,
        weights: Path,
        model: str,
        layouts: Sequence[ModuleSpecification] = (),
        own_classes: OwnClassLookup | None = None,
    ) -> None:
        load = partial(self._load, model=model, layouts=layouts, own_classes=own_classes)
        self._stored_engine = StoredEngine(load, Path(weights), "scorer", model, layouts)
        self.engine: Engine = self._stored_engine
        assert self._stored_engine.size
        self.size = self._stored_engine.size
        facts = self._stored_engine.facts
        self.history = deferred_history(facts["history"], self._stored_engine.unchanged_weights)
        if self.history.caution:  # a warning that the training stored for the model's users
            self.notes = (self.history.caution,)
        self.output_names = ("score", *(COST_PREFIX + reason for reason in facts["reasons"]))

    def _load(
        self,
        weights: Path,
        model: str,
        layouts: Sequence[ModuleSpecification],
        own_classes: OwnClassLookup | None,
    ) -> LoadedModule:
        """Builds the network in PyTorch. The engine calls this once, and only if it needs to."""
        from fiqa_lab.nets.heads import ReasonHead
        from fiqa_lab.nets.network import ScoreAndCosts
        from fiqa_lab.store.layouts import open_network

        network, history = open_network(weights, layouts, model, own_classes)
        if history.model not in (None, model):  # It is None for the authors' own file.
            raise UserError(f"{weights} holds a {history.model} model, not {model}.")
        if history.model and network.head is None:
            raise UserError(f"{weights} gives no quality scores. Use it as recognizer=checkpoint.")
        self._network = network
        reasons = network.head.reasons if isinstance(network.head, ReasonHead) else ()
        facts = {"reasons": list(reasons), "history": scoring_fields(history)}
        module = ScoreAndCosts(network) if reasons else network
        return LoadedModule(module, network.size, facts, may_be_stored=network.is_built_in)

    @cached_property
    def network(self) -> "Network":
        """The trained network in PyTorch. On a CPU, a change counts only before the first call."""
        self._stored_engine.module_to_change()
        return self._network

    def __call__(self, faces: Faces) -> "dict[str, Tensor | np.ndarray]":
        """Returns the scores, ``[N]``, and any costs, by their output names."""
        outputs: Sequence[Tensor | np.ndarray]
        if faces.on_cpu:
            outputs = self.engine.on_cpu(to_floats(faces.pixels))
        else:
            outputs = self.engine(faces.tensor)
        columns = [outputs[0]]
        if len(outputs) > 1:
            columns.extend(outputs[1].T)  # The costs come as one tensor, [N, faults].
        return dict(zip(self.output_names, columns, strict=True))

    def outputs_for(self, faces: Faces) -> dict[str, np.ndarray]:
        """Returns each output as floats, ``[N]``, with the costs of exposure judged by the face."""
        outputs = super().outputs_for(faces)
        return judged_by_face(outputs, faces.pixels) if self.cost_names else outputs

    def as_network(self) -> "nn.Module":
        """Returns the trained network, from RGB in 0..1 to scores."""
        return self.network
