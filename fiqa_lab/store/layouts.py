"""Opens a network's file: one trained here, or a published one whose layout a YAML describes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fiqa_lab.core.provenance.run_record import Recipe
from fiqa_lab.errors import UserError
from fiqa_lab.nets.architectures.iresnet import depth_of
from fiqa_lab.nets.backbone import State
from fiqa_lab.nets.network import Network, OwnClasses, Spec
from fiqa_lab.store import checkpoint

# The key that each block of these networks has once, from which their depth follows.
BLOCK_KEY = {
    "iresnet": ".bn3.weight",
    "ir": ".res_layer.1.weight",
    "adaface": ".res_layer.1.weight",
}


@dataclass
class History:
    """What a checkpoint trained here says about itself. Empty for a published file.

    Attributes:
        aligner: The crop that it was trained on.
        crop: That crop's ``box`` and ``square``, where the file has them.
        trained_on: Short hashes of the images that it saw.
        run_id: The MLflow run that made it.
        reference: ``name`` and ``quantiles`` of the set that percentiles refer to.
        recipe: How it was trained, but for its ``seed``.
        auc_n: Of a scorer, on the people who were held out.
        terms: Of the data and the models that it learnt from; ``None`` where it does not say.
    """

    model: str | None = None
    aligner: str | None = None
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    run_id: str | None = None
    reference: dict[str, Any] | None = None
    crop: dict[str, Any] = field(default_factory=dict)
    recipe: Recipe | None = None
    seed: int | None = None
    auc_n: float | None = None
    terms: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def of(cls, content: Any) -> "History":
        if not checkpoint.is_ours(content):
            return cls()
        return cls(
            content["model"],
            content["aligner"],
            content["trained_on"].numpy(),
            content["run_id"],
            content["reference"],
            content["provenance"]["crop"],
            content["recipe"] and Recipe.from_json(content["recipe"]),
            content["provenance"]["seed"],
            content["held_out"].get("auc_n"),
            content["terms"],
        )

    @property
    def caution(self) -> str | None:
        """Why the model is unfit for service, if its training did not show it to help."""
        if self.auc_n is None or self.auc_n < 1:
            return None
        if np.isnan(self.auc_n):
            finding = "too few people were held out of its training to show that it beats chance"
        else:
            finding = (
                f"it did not beat chance on the people held out of its training (AUC_N "
                f"{self.auc_n:.2f}, where chance is 1 and lower is better)"
            )
        return f"Do not deploy this {self.model} model: {finding}."


def rename(state: State, keys: Sequence[Sequence[str | None]]) -> State:
    """Applies the first ``[old prefix, new prefix]`` that fits each key; ``null`` drops it."""
    renamed = {}
    for key, value in state.items():
        old, new = next(((o or "", n) for o, n in keys if key.startswith(o or "")), ("", ""))
        if new is not None:
            renamed[new + key[len(old) :]] = value
    return renamed


def open_network(
    path: Path, layouts: Sequence[Spec], what: str, own_classes: OwnClasses | None = None
) -> tuple[Network, History]:
    """Loads strictly. A layout holds ``Network``'s arguments, and ``keys`` for ``rename``."""
    content = checkpoint.read(path)
    if checkpoint.is_ours(content):
        return checkpoint.network(content, path, own_classes), History.of(content)
    errors = [
        UserError(f"{path} was not made by 'fiqa_lab train', as the weights of {what} must be.")
    ]
    for layout in layouts:
        try:
            return _published(content, layout, path, what), History()
        except UserError as error:
            errors.append(error)
    raise errors[min(1, len(errors) - 1)]


def _published(content: Any, layout: Mapping[str, Any], path: Path, what: str) -> Network:
    state = rename(checkpoint.tensors(content), layout.get("keys", [["", "backbone."]]))
    backbone = dict(layout["backbone"])
    if backbone["name"] in BLOCK_KEY:
        backbone["depth"] = depth_of(state, BLOCK_KEY[backbone["name"]])
    network = Network(backbone, layout["preprocess"], layout.get("head"))
    checkpoint.load_strictly(network, state, path, what)
    return network
