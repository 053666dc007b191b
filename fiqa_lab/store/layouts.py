"""Opens a network's weights file, whether fiqa_lab trained it or someone else published it.

Our own checkpoints describe their architecture and their history. A published file holds only
tensors, so it needs a *layout*, a description from a YAML file with these entries:

- ``backbone``: the architecture that turns an image into features.
- ``preprocess``: how pixels are prepared for it.
- ``head``: any layers that turn the features into a quality score.
- ``keys``: the rules for ``rename_keys``, which give the file's tensors the names that we use.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from fiqa_lab.errors import UserError
from fiqa_lab.nets.architectures.iresnet import depth_from_weights
from fiqa_lab.nets.backbone import StateDict
from fiqa_lab.nets.network import ModuleSpecification, Network, OwnClassLookup
from fiqa_lab.store import checkpoint
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.history import TrainingHistory

#: These backbones come in several depths, such as 50 or 100 layers. Each residual block has exactly
#: one tensor whose key has this ending, so counting those keys in a file gives its depth.
BLOCK_KEY = {
    "iresnet": ".bn3.weight",
    "ir": ".res_layer.1.weight",
    "adaface": ".res_layer.1.weight",
}
#: The rules for a layout without ``keys``. The one rule puts "backbone." before each tensor's name.
DEFAULT_RENAMING = [["", "backbone."]]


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


def published_scorer_layouts() -> list[ModuleSpecification]:
    """Returns the layouts of all the published scorers that fiqa_lab's own YAML files describe."""
    files = sorted((packaged_folder("conf") / "scorer").glob("*.yaml"))
    entries = [yaml.safe_load(file.read_bytes()) for file in files]
    return [layout for entry in entries for layout in entry.get("layouts", ())]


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
