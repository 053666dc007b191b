"""The overrides that ``calibration=FILE`` implies.

A calibration is a quality threshold, which is valid only for the scorer and the aligner that it was
made with. Its file holds their fingerprints: their names, their settings and their files' hashes.
Here those become overrides, so that the user need not type them again.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fiqa_lab.config import catalogue
from fiqa_lab.config.override import Override, by_key
from fiqa_lab.core.calibration import Calibration
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.formats.calibration import load

#: The aligners that run no detector, because the data set came with crops or landmarks.
READY_ALIGNERS = ("none", "landmarks")


def with_calibrations_parts(overrides: Sequence[Override], path: Path) -> list[Override]:
    """Returns the overrides that the calibration in ``path`` implies, followed by the user's.

    A setting that the user typed is kept. If it contradicts the calibration, the calibration
    refuses it later, when the parts are built.
    """
    calibration = load(path)
    overrides = _follow_renamed_scorer(calibration, overrides)
    typed = {key: override.text for key, override in by_key(overrides).items()}
    typed_keys = {override.key for override in overrides if "~" not in override.prefix}

    implied = []
    parts = []
    for choice, fingerprints in _parts_to_restore(calibration, typed):
        implied.append(choice)
        parts += fingerprints
    for part in parts:
        # The user's `seed` reaches each part through its YAML file, and must not be overridden.
        settings = _settings_of(part.without("seed") if "seed" in typed else part)
        files = _files_of(part, calibration, path.parent)
        implied += [override for override in (*settings, *files) if override.key not in typed_keys]
    return [*implied, *overrides]


def _follow_renamed_scorer(
    calibration: Calibration, overrides: Sequence[Override]
) -> list[Override]:
    """Renames the calibration's scorer, if its weights now ship under another name.

    When a bundled scorer gets new weights, the old ones stay under a new name. Returns the user's
    overrides, without one that chooses the scorer by its old name.
    """
    typed = by_key(overrides)
    old_name = calibration.scorer.name
    new_name = catalogue.name_of_bundled_weights("scorer", calibration.scorer.files.get("weights"))
    if not new_name or f"scorer.{old_name}.weights" in typed:
        return list(overrides)
    calibration.scorer = replace(calibration.scorer, name=new_name)
    if "scorer" in typed and typed["scorer"].text == old_name:
        return [override for override in overrides if override.signed_key != "scorer"]
    return list(overrides)


def _parts_to_restore(
    calibration: Calibration, typed: dict[str, str]
) -> Iterator[tuple[Override, list[Fingerprint]]]:
    """Yields the calibration's scorer, recogniser and aligner, unless the user chose others.

    Each comes as the override that chooses it, and the fingerprints that hold its settings.
    """
    scorer = calibration.scorer
    if typed.get("scorer", scorer.name) == scorer.name:
        yield Override("scorer", scorer.name), [scorer]
        recognizer = scorer.reads
        chosen = typed.get(f"scorer.{scorer.name}.recognizer") or typed.get("recognizer")
        if recognizer and recognizer.name and chosen in (None, recognizer.name):
            yield Override("recognizer", recognizer.name), [recognizer]

    aligner = calibration.aligner
    detector = aligner.reads
    # Ready crops belonged to the calibration's data set. The new images need a detector.
    if detector is None or aligner.name in READY_ALIGNERS:
        return
    if typed.get("aligner", aligner.name) == aligner.name:
        detector_name = catalogue.load("aligner", aligner.name).get("detector", aligner.name)
        yield Override("aligner", aligner.name), [aligner, replace(detector, name=detector_name)]


def _settings_of(part: Fingerprint) -> Iterator[Override]:
    """Yields an override for each of a part's settings that differs from its YAML file's."""
    defaults = catalogue.load(part.kind, part.name)
    if part.kind == "aligner":
        defaults.setdefault("square", False)
    for key, value in part.settings.items():
        text = json.dumps(value, ensure_ascii=False)
        # A calibration may come from anyone, so it must not bring in a ${...} or name a class.
        is_safe = "{" not in text and key.isidentifier() and key != "_target_"
        if is_safe and value != defaults.get(key):
            yield Override(f"{part.kind}.{part.name}.{key}", text, prefix="++")


def _files_of(part: Fingerprint, calibration: Calibration, folder: Path) -> Iterator[Override]:
    """Yields an override for each file of a part that is still where the calibration says.

    The calibration gives each path relative to ``folder``, which holds its own file.
    """
    for key, relative_path in calibration.files.items():
        file = folder / relative_path
        if key.startswith(f"{part.kind}.{part.name}.") and file.exists():
            yield Override(key, str(file), prefix="++")
