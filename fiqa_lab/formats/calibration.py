"""Reads and writes a calibration: a JSON file with a quality threshold and the scorer it is for.

A threshold means something only for one scorer (quality method) and one aligner (which finds and
crops the face). So the file describes both, and ``check`` refuses any others. The formats are:

- Format 3 (release 0.4.0) holds their fingerprints: their settings with all defaults filled in, and
  the hashes of their files.
- Format 2 (0.3.0) holds a dictionary of each one's class, settings as written, and hashes.
- Format 1 (0.1.0 and 0.2.0) is like format 2, with fewer hashes. In its ``effects``, ``images`` and
  ``discard`` leave out the images that ``failed``, and the error rates are measured on the same
  people from whom the threshold was chosen.

Loading format 1 or 2 turns each dictionary into a fingerprint, but cannot fill in the defaults. So
to be checked against it, today's scorer and aligner are first described as 0.3.0 would have.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fiqa_lab.core.calibration import NO_ALIGNER, Calibration
from fiqa_lab.core.provenance.fingerprint import (
    FOUND_FILES,
    IMPORTED_CODE,
    OWN_CODE,
    BuiltPart,
    Fingerprint,
)
from fiqa_lab.errors import UserError
from fiqa_lab.formats import released

FORMAT = 3
#: The settings that each class gained after format 1, with the values that change nothing.
SETTINGS_ADDED_LATER: dict[str, dict[str, Any]] = {
    released.ONNX_RECOGNIZER: {"output": None},
    "fiqa_lab.scorers.file.File": {"components": False},
}
#: The path that the scorer of the quality components of ISO/IEC 29794-5 had.
COMPONENTS_SCORER = "fiqa_lab.scorers.components.Components"
#: The key of the list of hashes of the files that the settings of a plug-in (a user's class) name.
NAMED_FILES = "files"


def save(calibration: Calibration, path: Path) -> None:
    """Writes a calibration in the current format."""
    parts = {"scorer": calibration.scorer.to_json(), "aligner": calibration.aligner.to_json()}
    # JSON has no NaN, so an undefined number becomes null.
    effects = json.loads(json.dumps(calibration.effects), parse_constant=lambda _: None)
    content = {"format": FORMAT} | vars(calibration) | parts | {"effects": effects}
    path.write_text(json.dumps(content, indent=2) + "\n")


def load(path: Path) -> Calibration:
    """Returns the calibration in a file of any format.

    Raises:
        UserError: If the file is no calibration, or is from a newer release.
    """
    try:
        content = json.loads(path.read_bytes())
        version = content.pop("format")
        if version > FORMAT:
            raise ValueError(f"format {version}")
        if version < 3:
            return _from_format_1_or_2(content, version)
        parts = {key: Fingerprint.from_json(content[key]) for key in ("scorer", "aligner")}
        return Calibration(**content | parts)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not from 'fiqa_lab calibrate', or is from a newer fiqa_lab ({error})."
        ) from error


def check(calibration: Calibration, scorer: BuiltPart, aligner: BuiltPart | None) -> None:
    """Checks that a scorer and an aligner are the calibration's, as far as its format records them.

    Raises:
        UserError: If either differs.
    """
    if not isinstance(calibration, _EarlierCalibration):
        calibration.check(scorer.fingerprint, aligner.fingerprint if aligner else NO_ALIGNER)
        return
    recognizer = scorer.reads.fingerprint.name if scorer.reads else None
    description = released.part_description(scorer)
    todays_scorer = _to_fingerprint("scorer", scorer.fingerprint.name, description, recognizer)
    todays_aligner = NO_ALIGNER
    if aligner:
        description = released.part_description(aligner)
        todays_aligner = _aligner_fingerprint(aligner.fingerprint.name, description)
    if calibration.version == 1:
        todays_scorer = _as_in_format_1(todays_scorer)
    calibration.check(todays_scorer, todays_aligner)


@dataclass
class _EarlierCalibration(Calibration):
    """A calibration from format ``version``, whose fingerprints hold the settings as written."""

    version: int = 2


def _from_format_1_or_2(content: dict[str, Any], version: int) -> Calibration:
    """Returns the calibration in the parsed content of an old file, which is changed on the way."""
    # "probe" is the recogniser that the scorer reads. Format 1 names only the recogniser whose
    # errors were measured, which is taken to be the same.
    recognizer = content.pop("probe", None) or content["recognizer"]
    scorer = content["scorer"]
    aligner = content["aligner"]
    content["scorer"] = _to_fingerprint("scorer", scorer.pop("name"), scorer, recognizer)
    content["aligner"] = _aligner_fingerprint(aligner.pop("name"), aligner)
    return _EarlierCalibration(**content, version=version)


def _aligner_fingerprint(name: str, description: dict[str, Any]) -> Fingerprint:
    """Returns an aligner's fingerprint from its old dictionary, which mixes crop and detector.

    The crop's keys are removed from ``description``.
    """
    if not description:
        return NO_ALIGNER
    crop = {key: description.pop(key) for key in ("box", "square")}
    del description["fault"]
    # The detector's name was not stored, but a built-in detector's is the start of the aligner's.
    detector = name.removesuffix("_crop").removesuffix("_square")
    if f"aligner.{detector}" not in released.wiring():
        detector = name
    return Fingerprint(
        "aligner", name, crop, reads=_to_fingerprint("aligner", detector, description)
    )


def _to_fingerprint(
    kind: str, name: str, description: dict[str, Any], recognizer: str | None = None
) -> Fingerprint:
    """Returns a part's fingerprint from its old dictionary, without what cannot change a score.

    Args:
        kind: ``scorer``, ``recognizer`` or ``aligner``.
        recognizer: The name of the recogniser that the part reads, which the dictionary lacks.
    """
    settings = dict(description)
    class_path = settings.pop("class")
    settings = SETTINGS_ADDED_LATER.get(class_path, {}) | settings
    files = _pop_file_hashes(settings, is_plug_in=OWN_CODE in description)
    if not class_path.startswith("fiqa_lab."):
        settings["_target_"] = class_path
    if class_path == released.ONNX_RECOGNIZER:
        settings.pop("embedding", None)  # it follows from the file and the setting "output"
    if class_path == COMPONENTS_SCORER:
        settings |= _resolve_auto_models(settings, len(description.get(FOUND_FILES, ())))
        del settings["sources"]
    if _are_built_in_layouts(settings.get("layouts"), f"{kind}.{name}"):
        del settings["layouts"]
    reads = None
    if "recognizer" in settings:
        reads = _to_fingerprint("recognizer", recognizer or "", settings.pop("recognizer"))
    return Fingerprint(kind, name, settings, files, reads)


def _pop_file_hashes(settings: dict[str, Any], is_plug_in: bool) -> dict[str, str]:
    """Removes the hashes of files from an old dictionary, and returns them with lists joined."""
    keys = ["weights", OWN_CODE, IMPORTED_CODE, FOUND_FILES]
    if is_plug_in:  # in any other part, this key would be an ordinary setting
        keys.append(NAMED_FILES)
    files = {}
    for key in keys:
        hashes = settings.pop(key, None)
        if hashes:
            files[key] = hashes if isinstance(hashes, str) else " ".join(hashes)
    return files


def _resolve_auto_models(settings: dict[str, Any], files_read: int) -> dict[str, bool]:
    """Returns whether the components scorer used each optional network that was set to ``auto``.

    The segmenter ran only if its one component was asked for. Any further file that the scorer read
    was the face mesh.
    """
    components = settings["only"] if isinstance(settings["only"], list) else [settings["only"]]
    used_segmenter = "backgrounduniformity" in [str(name).lower() for name in components]
    segmenter_files = 1 if used_segmenter else 0
    was_used = {"mesh": files_read > segmenter_files, "segmenter": used_segmenter}
    return {model: used for model, used in was_used.items() if settings[model] == "auto"}


def _are_built_in_layouts(layouts: list[dict[str, Any]] | None, part: str) -> bool:
    """Returns whether a part has network layouts, and all are among those it had in 0.3.0.

    A layout is an architecture to try on a file of weights. Releases have added layouts, and new
    spellings of the weights' ``keys``, and neither changes a score.
    """

    def without_keys(layout: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in layout.items() if name != "keys"}

    if not layouts:
        return False
    built_in = list(map(without_keys, released.wiring().get(part, {}).get("layouts", [])))
    return all(without_keys(layout) in built_in for layout in layouts)


def _as_in_format_1(fingerprint: Fingerprint) -> Fingerprint:
    """Returns the fingerprint without the hashes that format 1 did not keep."""
    reads = _as_in_format_1(fingerprint.reads) if fingerprint.reads else None
    return replace(fingerprint.without(IMPORTED_CODE, FOUND_FILES, NAMED_FILES), reads=reads)
