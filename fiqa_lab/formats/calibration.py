"""A calibration's file.

Format 3 holds the fingerprints of its scorer and aligner. Formats 1 and 2 hold dictionaries of
their settings as written. In format 1's ``effects``, ``images`` and ``discard`` leave out the
images that ``failed``, and the errors are those of the people who chose the threshold.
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
#: Settings that a class gained after format 1, each with the value that changes nothing.
ADDED: dict[str, dict[str, Any]] = {
    released.ONNX_RECOGNIZER: {"output": None},
    "fiqa_lab.scorers.file.File": {"components": False},
}
COMPONENTS = "fiqa_lab.scorers.components.Components"
#: The hashes of the files that a plug-in's settings name. They were stored as one list.
NAMED_FILES = "files"


def save(calibration: Calibration, path: Path) -> None:
    parts = {"scorer": calibration.scorer.to_json(), "aligner": calibration.aligner.to_json()}
    # JSON has no NaN, so an undefined figure becomes null.
    effects = json.loads(json.dumps(calibration.effects), parse_constant=lambda _: None)
    content = {"format": FORMAT} | vars(calibration) | parts | {"effects": effects}
    path.write_text(json.dumps(content, indent=2) + "\n")


def load(path: Path) -> Calibration:
    """A calibration of any format."""
    try:
        content = json.loads(path.read_bytes())
        version = content.pop("format")
        if version > FORMAT:
            raise ValueError(f"format {version}")
        if version < 3:
            return _from_format_2(content, version)
        parts = {key: Fingerprint.from_json(content[key]) for key in ("scorer", "aligner")}
        return Calibration(**content | parts)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not from 'fiqa_lab calibrate', or is from a newer fiqa_lab ({error})."
        ) from error


def check(calibration: Calibration, scorer: BuiltPart, aligner: BuiltPart | None) -> None:
    """Refuses any other scorer or aligner than the calibration's, as far as its format tells."""
    if not isinstance(calibration, _EarlierCalibration):
        calibration.check(scorer.fingerprint, aligner.fingerprint if aligner else NO_ALIGNER)
        return
    probe = scorer.reads.fingerprint.name if scorer.reads else None
    scorer_now = _part("scorer", scorer.fingerprint.name, released.description(scorer), probe)
    aligner_now = NO_ALIGNER
    if aligner:
        aligner_now = _aligner(aligner.fingerprint.name, released.description(aligner))
    if calibration.version == 1:
        scorer_now = _as_in_format_1(scorer_now)
    calibration.check(scorer_now, aligner_now)


@dataclass
class _EarlierCalibration(Calibration):
    """Its fingerprints hold the settings as written, so parts are compared in those terms."""

    version: int = 2


def _from_format_2(content: dict[str, Any], version: int) -> Calibration:
    probe = content.pop("probe", None) or content["recognizer"]  # format 1 names only the judge
    scorer, aligner = content["scorer"], content["aligner"]
    content["scorer"] = _part("scorer", scorer.pop("name"), scorer, probe)
    content["aligner"] = _aligner(aligner.pop("name"), aligner)
    return _EarlierCalibration(**content, version=version)


def _aligner(name: str, described: dict[str, Any]) -> Fingerprint:
    """The crop and its detector, whose name was not stored."""
    if not described:
        return NO_ALIGNER
    crop = {key: described.pop(key) for key in ("box", "square")}
    del described["fault"]
    detector = name.removesuffix("_crop").removesuffix("_square")
    if f"aligner.{detector}" not in released.wiring():
        detector = name
    return Fingerprint("aligner", name, crop, reads=_part("aligner", detector, described))


def _part(kind: str, name: str, described: dict[str, Any], probe: str | None = None) -> Fingerprint:
    """A part's dictionary as a fingerprint."""
    settings = dict(described)
    target = settings.pop("class")
    settings = ADDED.get(target, {}) | settings
    files = {}
    for key in ("weights", OWN_CODE, IMPORTED_CODE, FOUND_FILES, NAMED_FILES):
        is_hash = OWN_CODE in described or key != NAMED_FILES
        if is_hash and (hashes := settings.pop(key, None)):
            files[key] = hashes if isinstance(hashes, str) else " ".join(hashes)
    if not target.startswith("fiqa_lab."):
        settings["_target_"] = target
    if target == released.ONNX_RECOGNIZER:
        settings.pop("embedding", None)  # it follows from the file and from `output`
    if target == COMPONENTS:
        settings |= _models_in_use(settings, len(described.get(FOUND_FILES, ())))
        del settings["sources"]
    if _are_our_layouts(settings.get("layouts"), f"{kind}.{name}"):
        del settings["layouts"]
    reads = None
    if "recognizer" in settings:
        reads = _part("recognizer", probe or "", settings.pop("recognizer"))
    return Fingerprint(kind, name, settings, files, reads)


def _models_in_use(settings: dict[str, Any], count: int) -> dict[str, bool]:
    """What ``auto`` meant for the Face Mesh and the segmenter, from the number of files read."""
    only = settings["only"] if isinstance(settings["only"], list) else [settings["only"]]
    segmenter = "backgrounduniformity" in [str(name).lower() for name in only]
    used = {"mesh": count > segmenter, "segmenter": segmenter}
    return {key: value for key, value in used.items() if settings[key] == "auto"}


def _are_our_layouts(layouts: list[dict[str, Any]] | None, part: str) -> bool:
    """Releases have added layouts and spellings of keys, which changes no score."""

    def networks(each: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [{key: value for key, value in one.items() if key != "keys"} for one in each]

    ours = networks(released.wiring().get(part, {}).get("layouts", []))
    return bool(layouts) and all(network in ours for network in networks(layouts or []))


def _as_in_format_1(part: Fingerprint) -> Fingerprint:
    """Without the hashes that format 1 did not keep."""
    reads = _as_in_format_1(part.reads) if part.reads else None
    return replace(part.without(IMPORTED_CODE, FOUND_FILES, NAMED_FILES), reads=reads)
