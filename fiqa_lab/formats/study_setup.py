"""Recovers the setup of a stored study of format 5, as far as its settings allow.

A study is one run of ``eval``. Its *setup* says how its parts (scorers, recognisers and aligners)
were configured, so that a report can write the command that retrains a scorer. Format 5 stored
every setting under a dotted key, and each network's crops. Whatever those leave in doubt is left
out of the setup, and the report then gives no command for the scorer concerned.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any

from fiqa_lab.core.provenance.fingerprint import HASH_SUFFIX
from fiqa_lab.core.provenance.study_setup import (
    STUDY_ONLY_SETTINGS,
    CropSetup,
    ScorerUse,
    SetupEntry,
    StudySetup,
)

#: The start of what replaced a path in the copy for an MLflow server.
WITHHELD_PATH = r"folder-[0-9a-f]{6}"
#: The scorers' settings that their YAML files compute, and that were not listed as changed.
COMPUTED_SETTINGS = ("seed", "repeats")
#: The aligners that run no detector. The detector's settings that they list had no effect.
WITHOUT_DETECTOR = ("aligner.none", "aligner.landmarks")


def add_setup(about: dict[str, Any]) -> None:
    """Puts the key ``setup`` into a study's description, in place of ``training_data``."""
    # These words for a command were stored only if the study ran on the ``test`` split of images.
    has_test_split = bool(about.pop("training_data", ""))
    settings = about["settings"]
    changed = {
        f"scorer.{scorer['name']}": scorer["changed"] for scorer in about["scorers"].values()
    }
    entries = {}
    for prefix, fingerprint in about["record"]["parts"].items():
        values = {} if prefix in WITHOUT_DETECTOR else _below(prefix, settings)
        if prefix in changed:
            computed = {key: values[key] for key in COMPUTED_SETTINGS if key in values}
            values = computed | changed[prefix]
        elif "_target_" in values:  # The user's own class, whose changed settings are unknown.
            continue
        entries[prefix] = _entry(fingerprint["name"], values, path_keys=fingerprint["files"])
    faults = _below("degradation", settings)
    if faults:
        entries["degradation"] = _entry("", faults, path_keys=())
    uses = list(_uses(about["record"]["settings"]))
    for use in uses:
        for crop in (use["scorer_crop"], use["recognizer_crop"]):
            if crop and crop["aligner"] != crop["detector"]:  # Its crop is all that it sets.
                entries[f"aligner.{crop['aligner']}"] = _entry(crop["aligner"], {}, path_keys=())
    if has_test_split and uses:
        values = _below("dataset", settings)
        values = {key: values[key] for key in values if key not in STUDY_ONLY_SETTINGS}
        path_keys = ("root", "path", "attributes")
        entries["dataset"] = _entry(settings["dataset.name"], values, path_keys)
    about["setup"] = StudySetup(config_folder=None, entries=entries, uses=uses)


def _below(prefix: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings whose keys start with ``PREFIX.``, without that prefix or any hashes."""
    return {
        key.removeprefix(f"{prefix}."): value
        for key, value in settings.items()
        if key.startswith(f"{prefix}.") and not key.endswith(HASH_SUFFIX)
    }


def _entry(kind: str, values: Mapping[str, Any], path_keys: Collection[str]) -> SetupEntry:
    """Returns an entry, with the settings that name files apart from the others."""
    entry = SetupEntry(kind=kind, settings={}, paths={})
    for key, value in values.items():
        if re.search(WITHHELD_PATH, str(value)):
            entry["paths"][key] = None
        elif key in path_keys and value:
            entry["paths"][key] = value
        else:
            entry["settings"][key] = value
    return entry


def _uses(recorded: Mapping[str, Any]) -> Iterator[ScorerUse]:
    """Yields the uses of scorers for which the record says how each network's faces were cropped.

    A recogniser's crops are listed by the aligner that the user chose. A scorer's are listed by the
    aligner that it really got, which for ``native`` may be any of them.
    """
    aligners = recorded.get("aligners", ())
    systems = list(product(recorded.get("recognizers", ()), aligners))
    # Under ``native``, a checkpoint may resize an aligner's box, but only one size was recorded.
    are_boxes_in_doubt = "native" in aligners and len(systems) > 1
    for (recognizer, aligner), scorer in product(systems, recorded.get("scorers", ())):
        recognizer_crop = recorded.get(f"recognizer.{recognizer}.crops", {}).get(aligner)
        crops = recorded.get(f"scorer.{scorer}.crops", {})
        only_crop = next(iter(crops.values())) if len(crops) == 1 else None
        scorer_crop = only_crop or crops.get(aligner)
        probe = recorded.get(f"scorer.{scorer}.recognizer")
        if scorer_crop and scorer_crop["box"] and are_boxes_in_doubt:
            continue
        if recognizer_crop and scorer_crop:
            yield ScorerUse(
                recognizer=recognizer,
                recognizer_crop=_with_detector(recognizer_crop),
                can_fine_tune=recognizer != "onnx",
                aligner=aligner,
                scorer=scorer,
                scorer_crop=_with_detector(scorer_crop),
                probe=None if probe == recognizer else probe,
            )


def _with_detector(crop: Mapping[str, Any]) -> CropSetup:
    """Returns a recorded crop with its detector, which follows from a built-in aligner's name."""
    name = crop["aligner"]
    detector = name.removesuffix("_crop").removesuffix("_square")
    return CropSetup(aligner=name, detector=detector, box=crop["box"], square=crop["square"])
