"""Opens a network's weights file, whether fiqa_lab trained it or someone else published it.

Our own checkpoints describe their architecture and their history. A published file holds only
tensors, so it needs a *layout*, a description from a YAML file with these entries:

- ``backbone``: the architecture that turns an image into features.
- ``preprocess``: how pixels are prepared for it.
- ``head``: any layers that turn the features into a quality score.
- ``keys``: the rules for ``rename_keys``, which give the file's tensors the names that we use.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fiqa_lab.core.provenance.run_record import Recipe
from fiqa_lab.errors import UserError
from fiqa_lab.nets.architectures.iresnet import depth_from_weights
from fiqa_lab.nets.backbone import StateDict
from fiqa_lab.nets.network import ModuleSpecification, Network, OwnClassLookup
from fiqa_lab.store import checkpoint

#: These backbones come in several depths, such as 50 or 100 layers. Each residual block has exactly
#: one tensor whose key has this ending, so counting those keys in a file gives its depth.
BLOCK_KEY = {
    "iresnet": ".bn3.weight",
    "ir": ".res_layer.1.weight",
    "adaface": ".res_layer.1.weight",
}
#: The rules for a layout without ``keys``. The one rule puts "backbone." before each tensor's name.
DEFAULT_RENAMING = [["", "backbone."]]


@dataclass
class TrainingHistory:
    """What one of our checkpoints says about its training. For a published file, it is empty.

    Attributes:
        model: The name of the training method.
        aligner: The name of the aligner (the way to find and crop faces) that it was trained with.
        trained_on: Short hashes of the images that it saw.
        run_id: The MLflow run that made it.
        reference: What is needed to turn a score into a percentile. The key ``quantiles`` holds the
            quantiles of the model's scores on some set of images, and ``name`` names that set.
        crop: The aligner's settings, if the checkpoint recorded them. ``box`` is the factor by
            which the face's box is enlarged, and ``square`` is whether the crop is made square.
        recipe: The settings and the data of its training, apart from the seed.
        seed: The seed of its training.
        auc_n: How well a quality scorer did on people held out of its training. Image pairs are
            discarded, the lowest-quality first. AUC_N is a recogniser's average error rate during
            that process, divided by its rate at the start. So 1 means that discarding did not help,
            and 0.6 that errors were 40% lower. It is NaN if there was too little data to tell.
        terms: The licence terms of each data set and model that it learnt from, or ``None`` where
            they are unknown.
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
    def from_content(cls, content: Any) -> "TrainingHistory":
        """Returns the history in a weights file's content, as ``checkpoint.read`` gives it."""
        if not checkpoint.is_ours(content):
            return cls()
        return cls(
            model=content["model"],
            aligner=content["aligner"],
            trained_on=content["trained_on"].numpy(),
            run_id=content["run_id"],
            reference=content["reference"],
            crop=content["provenance"]["crop"],
            recipe=Recipe.from_json(content["recipe"]) if content["recipe"] else None,
            seed=content["provenance"]["seed"],
            auc_n=content["held_out"].get("auc_n"),
            terms=content["terms"],
        )

    @property
    def caution(self) -> str | None:
        """A warning not to deploy the model, if its training failed to show that it helps."""
        if self.auc_n is None or self.auc_n < 1:
            return None
        if np.isnan(self.auc_n):  # NaN gets this far, because it is not less than 1.
            finding = "too few people were held out of its training to show that it beats chance"
        else:
            finding = (
                f"it did not beat chance on the people held out of its training (AUC_N "
                f"{self.auc_n:.2f}, where chance is 1 and lower is better)"
            )
        return f"Do not deploy this {self.model} model: {finding}."


def rename_keys(state: StateDict, rules: Sequence[Sequence[str | None]]) -> StateDict:
    """Returns a state dict whose keys are renamed, each by the first rule that fits it.

    A rule is ``[old prefix, new prefix]``. A new prefix of ``None`` drops the tensor. A key that no
    rule fits is kept as it is.

    Example:
        >>> rename_keys({"net.w": 1, "fc.w": 2, "b": 3}, [["net.", "backbone."], ["fc.", None]])
        {'backbone.w': 1, 'b': 3}
    """
    renamed = {}
    for key, tensor in state.items():
        new_key = _renamed_key(key, rules)
        if new_key is not None:
            renamed[new_key] = tensor
    return renamed


def _renamed_key(key: str, rules: Sequence[Sequence[str | None]]) -> str | None:
    """Returns one key's new name, or ``None`` if it is to be dropped."""
    for old_prefix, new_prefix in rules:
        old_prefix = old_prefix or ""
        if key.startswith(old_prefix):
            return None if new_prefix is None else new_prefix + key.removeprefix(old_prefix)
    return key


def open_network(
    path: Path,
    layouts: Sequence[ModuleSpecification],
    description: str,
    own_classes: OwnClassLookup | None = None,
) -> tuple[Network, TrainingHistory]:
    """Returns the network in a weights file, ready for inference, and the file's history.

    Args:
        layouts: The layouts to try, in order, if the file is not one of our checkpoints. A layout
            fits only if every tensor does. If the list is empty, only our checkpoints are accepted.
        description: What the file should hold, for error messages, such as ``"this recogniser"``.
        own_classes: For a checkpoint that uses a class of the user's, a function that returns the
            class for its name, such as ``mine.Convolutions``.

    Raises:
        UserError: If the file fits no layout. The message says how it differs from the first.
    """
    content = checkpoint.read(path)
    if checkpoint.is_ours(content):
        network = checkpoint.rebuild_network(content, path, own_classes)
        return network, TrainingHistory.from_content(content)
    if not layouts:
        raise UserError(
            f"{path} was not made by 'fiqa_lab train', as the weights of {description} must be."
        )
    mismatches = []
    for layout in layouts:
        try:
            return _build_published_network(content, layout, path, description), TrainingHistory()
        except UserError as error:
            mismatches.append(error)
    raise mismatches[0]


def _build_published_network(
    content: object, layout: Mapping[str, Any], path: Path, description: str
) -> Network:
    """Builds the network that a layout describes, and loads a published file's tensors into it."""
    state = rename_keys(
        checkpoint.published_state_dict(content), layout.get("keys", DEFAULT_RENAMING)
    )
    backbone = dict(layout["backbone"])
    if backbone["name"] in BLOCK_KEY:
        backbone["depth"] = depth_from_weights(state, BLOCK_KEY[backbone["name"]])
    network = Network(backbone, layout["preprocess"], layout.get("head"))
    checkpoint.load_strictly(network, state, path, description)
    return network
