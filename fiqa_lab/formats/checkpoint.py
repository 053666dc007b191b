"""Converts the content of a checkpoint that ``train`` wrote to the current format.

Format 1 was written by releases up to 0.3.0. It describes its training in one dictionary,
``provenance``, whose keys vary with the release. Format 2, since 0.4.0, adds four fields. An old
checkpoint lacks most of what they need, so they are filled in as follows:

- ``record``: all the settings, files and data that decided the training. It becomes ``None``.
- ``recipe``: the record without the random seed. Two models with the same recipe are repeats of one
  experiment. Release 0.3.0 stored a hash of the recipe, and earlier releases stored nothing.
- ``held_out``: the results on the people who were not trained on. It is left empty.
- ``terms``: the licence of each network and data set that the model learnt from. The networks and
  data sets are listed, each with ``None`` for its licence.

Format 3 says where a backbone that ends in a pooling is cut, as its argument ``before_pooling``.
In the older formats, a head always read the pooled vector, so the argument is filled in as false.
Its provenance also has ``leaked_images``: how many held-out images had trained a network on which
the model builds. An older checkpoint cannot tell, so that key stays absent. The same goes for
the recipe's ``influences``, which say which of the run's recognisers were really used.
A head that gives reasons lists them. One without the list has the eight that there were at first.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from fiqa_lab.core.provenance.differences import flatten_settings
from fiqa_lab.core.provenance.run_record import Recipe
from fiqa_lab.errors import UserError
from fiqa_lab.formats.detector_settings import fill_in_added_settings

FORMAT = 3
#: The field of a checkpoint that holds its format.
FORMAT_KEY = "fiqa_lab_format"
#: The backbones that gained the argument ``before_pooling`` in format 3.
POOLING_BACKBONES = ("edgeface", "facenet", "onnx", "timm")
#: The reasons of a head that does not list its own, in the order of its outputs.
FIRST_REASONS = (
    "blur",
    "low_resolution",
    "noise",
    "compression",
    "dark",
    "bright",
    "occlusion",
    "pose",
)


def is_ours(content: object) -> bool:
    """Returns whether a file's content is that of a checkpoint that fiqa_lab wrote."""
    return isinstance(content, Mapping) and FORMAT_KEY in content


def upgrade_content(content: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Returns a checkpoint's content with every field of the current format.

    Args:
        path: The file that the content was read from. A ``config.yaml`` beside it is read too.

    Raises:
        UserError: If the checkpoint is from a newer release.
    """
    if content[FORMAT_KEY] > FORMAT:
        raise UserError(f"{path} was written by a newer fiqa_lab. Upgrade to read it.")
    upgraded = dict(content)
    if content[FORMAT_KEY] < 2:
        upgraded = _from_format_1(upgraded, path)
    if content[FORMAT_KEY] < 3:
        upgraded = _from_format_2(upgraded)
    fill_in_added_settings(upgraded.get("recipe"))
    return _with_first_reasons(upgraded)


def _with_first_reasons(content: dict[str, Any]) -> dict[str, Any]:
    """Returns the content with ``FIRST_REASONS`` in a head that gives reasons but lists none."""
    architecture = content.get("architecture", {})
    head = architecture.get("head") or {}
    if head.get("name") != "reasons":
        return content
    listing_head = {"reasons": list(FIRST_REASONS)} | head
    return content | {"architecture": architecture | {"head": listing_head}}


def _from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Returns the content with the cut that its head was trained on."""
    architecture = content.get("architecture", {})
    backbone = architecture.get("backbone", {})  # A diffusion model has none.
    if backbone.get("name") not in POOLING_BACKBONES:
        return content
    pooled_backbone = backbone | {"before_pooling": False}
    return content | {"architecture": architecture | {"backbone": pooled_backbone}}


def _from_format_1(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Returns the content with the four fields that format 2 added."""
    # Give defaults to two keys that an old checkpoint may lack. ``crop`` is how faces were cut out.
    provenance = {"crop": {}, "seed": None} | content.get("provenance", {})
    recipe = None
    if "recipe" in provenance:  # since 0.3.0
        # Release 0.3.0 stored two hashes: "recipe" of the training's settings, and "dataset_hash"
        # of its data. Repeats with other seeds must get the same recipe. So the data's hash is left
        # out if the seed affected the data, for example by picking a random subset.
        data_hash = None if _seed_drew_the_data(path) else provenance["dataset_hash"]
        # ``summary`` is the field for the hash of the settings. The settings themselves, which
        # ``record`` would hold, were not stored.
        recipe = Recipe(record=None, summary=provenance["recipe"], data=data_hash).to_json()
    added = {"record": None, "recipe": recipe, "held_out": {}, "terms": _unknown_terms(provenance)}
    return {**content, **added, "provenance": provenance}


def _seed_drew_the_data(checkpoint: Path) -> bool:
    """Returns whether the training data depended on the seed, going by the config beside it.

    It did if a random subset was taken (``max_images``), if the data set has a seed of its own, or
    if images were damaged at random (``degradation``).
    """
    try:
        config = yaml.safe_load(checkpoint.with_name("config.yaml").read_bytes())
        dataset = flatten_settings(config["dataset"])
        is_subset = any(value for key, value in dataset.items() if key.endswith("max_images"))
        return is_subset or "seed" in dataset or bool(config.get("degradation"))
    except (OSError, yaml.YAMLError, AttributeError, KeyError):
        return False


def _unknown_terms(provenance: Mapping[str, Any]) -> dict[str, None]:
    """Returns the field ``terms`` with every licence unknown, as in ``{"dataset lfw": None}``.

    It names the face recognition networks, the teachers (quality methods whose scores the model
    learnt to copy) and the data sets.
    """
    if "recognizer" not in provenance:
        return {}
    recognizers = [provenance["recognizer"], *provenance.get("further_recognizers", ())]
    datasets = provenance.get("dataset", "").split(" and ")  # stored as in "lfw and bfw"
    names = [f"recognizer {name}" for name in recognizers]
    names += [f"scorer {name}" for name in provenance.get("teachers", ())]
    names += [f"dataset {name}" for name in datasets if name]
    return dict.fromkeys(names)
