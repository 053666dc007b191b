"""Finds the name, such as ``mild``, by which a user chose a study's simulated image faults.

A study stores only the settings that ``degradation=mild`` stands for, and not that name.
"""

from functools import cache

import yaml

from fiqa_lab.store.files import packaged_folder

#: The name for no simulated fault.
CLEAN = "clean"


def degradation_name(conditions: object, strength: object) -> str | None:
    """Returns the choice of ``degradation=`` that has these settings, or ``None`` if none has.

    Each setting may be given as its value, or as the text that MLflow holds for that value.

    Example:
        >>> degradation_name(["far"], None), degradation_name(None, None)
        ('far', 'clean')
    """
    return _presets().get((str(conditions), str(strength))) if conditions else CLEAN


@cache
def _presets() -> dict[tuple[str, str], str]:
    """Returns each choice of ``degradation=``, by the texts of its two settings."""
    presets = {}
    for path in (packaged_folder("conf") / "degradation").glob("*.yaml"):
        settings = yaml.safe_load(path.read_bytes())
        presets[str(settings["conditions"]), str(settings.get("strength"))] = path.stem
    return presets
