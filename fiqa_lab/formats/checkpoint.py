"""The fields of a checkpoint that was trained here.

Format 2 adds ``record``, ``recipe``, ``held_out`` and ``terms`` to those of format 1.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from fiqa_lab.core.provenance.differences import flattened
from fiqa_lab.core.provenance.run_record import Recipe
from fiqa_lab.errors import UserError

FORMAT = 2
FORMAT_KEY = "fiqa_lab_format"


def upgraded(content: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The content of the checkpoint at ``path``, with every field of the current format."""
    if content[FORMAT_KEY] > FORMAT:
        raise UserError(f"{path} was written by a newer fiqa_lab. Upgrade to read it.")
    if content[FORMAT_KEY] == FORMAT:
        return dict(content)
    provenance = {"crop": {}, "seed": None} | content.get("provenance", {})
    recipe = None
    if "recipe" in provenance:  # since 0.3.0
        data = None if _seed_drew_the_data(path) else provenance["dataset_hash"]
        recipe = Recipe(None, provenance["recipe"], data).to_json()
    added = {"record": None, "recipe": recipe, "held_out": {}, "terms": _sources(provenance)}
    return {**content, **added, "provenance": provenance}


def _seed_drew_the_data(path: Path) -> bool:
    """Whether the config beside it shows that each seed had its own images or faults."""
    with suppress(OSError, yaml.YAMLError, AttributeError, KeyError):
        config = yaml.safe_load(path.with_name("config.yaml").read_bytes())
        data = flattened(config["dataset"])
        subset = any(value for key, value in data.items() if key.endswith("max_images"))
        return subset or "seed" in data or bool(config.get("degradation"))
    return False


def _sources(provenance: Mapping[str, Any]) -> dict[str, None]:
    """What the model learnt from, by name. Format 1 does not hold their terms."""
    if "recognizer" not in provenance:
        return {}
    recognizers = provenance["recognizer"], *provenance.get("further_recognizers", ())
    names = [f"recognizer {name}" for name in recognizers]
    names += [f"scorer {name}" for name in provenance.get("teachers", ())]
    names += [f"dataset {name}" for name in provenance.get("dataset", "").split(" and ") if name]
    return dict.fromkeys(names)
