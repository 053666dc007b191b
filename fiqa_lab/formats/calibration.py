"""Reads and writes a calibration: a JSON file with a quality threshold and the scorer it is for.

A threshold means something only for one scorer (a face quality method) and one aligner (which finds
a face with a detector, and crops it). Some scorers also use the output of a recogniser (a face
recognition network). Scorers, aligners and recognisers are called *parts*. The file records the
parts that the threshold was chosen with, and ``check`` refuses any others. The formats are:

- Format 6 (release 0.4.0) records the detector's settings ``quick`` and ``poor_light``. For older
  files, both are false. It adds the ``rules`` and their ``component_models``, of which older files
  have none.
- Format 5 (never released) adds the ``aligner_choice``, which says what crops the recogniser got.
- Format 4 (never released) adds the ``baseline``, with which new images are compared. For an older
  file, that is worked out from its statistics.
- Format 3 (never released) holds a ``Fingerprint`` for each part. That has the part's settings,
  including the defaults, and the hashes of its files. Under ``reads`` it has the fingerprint of any
  part that this one depends on: a scorer's recogniser, or an aligner's detector.
- Format 2 (0.3.0) holds a *description* of each part. That is one dictionary with the part's class,
  the hashes of its files, and only those settings that the config gave.
- Format 1 (0.1.0 and 0.2.0) is like format 2, with fewer hashes. Its statistics (``effects``) also
  differ: the counts leave out images without a score, and the error rates were measured on the same
  people on whom the threshold was chosen.

``load`` converts each old description to a fingerprint. That fingerprint lacks the defaults, so it
cannot be compared with the full fingerprint of a part in use today. Instead, ``check`` takes both
sides through the same conversion::

    the old file's description                        -> fingerprint
    today's part -> its description in 0.3.0's format -> fingerprint
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fiqa_lab.core.calibration import NO_ALIGNER, Baseline, Calibration
from fiqa_lab.core.provenance.fingerprint import (
    FOUND_FILES,
    IMPORTED_CODE,
    OWN_CODE,
    BuiltPart,
    Fingerprint,
)
from fiqa_lab.core.rules import checked_rules
from fiqa_lab.errors import UserError
from fiqa_lab.formats import released
from fiqa_lab.formats.baseline import baseline_of_old_calibration
from fiqa_lab.formats.detector_settings import (
    added_settings,
    fill_in_added_settings,
)

FORMAT = 6
#: The settings that each class gained after format 1. With these values, it works as it did before.
SETTINGS_ADDED_LATER: dict[str, dict[str, Any]] = {
    released.ONNX_RECOGNIZER: {"output": None},
    "fiqa_lab.scorers.file.File": {"components": False},
}
#: The old import path of the components scorer, which measures sharpness, exposure and the like.
COMPONENTS_SCORER = "fiqa_lab.scorers.components.Components"
#: A plug-in (a user's own class) may have settings that are paths. Its description lists the hashes
#: of those files under this key.
NAMED_FILES = "files"


def save(calibration: Calibration, path: Path) -> None:
    """Writes a calibration in the current format."""
    parts = {"scorer": calibration.scorer.to_json(), "aligner": calibration.aligner.to_json()}
    # JSON has no NaN, so an undefined number becomes null.
    effects = json.loads(json.dumps(calibration.effects), parse_constant=lambda _: None)
    content = {"format": FORMAT} | vars(calibration) | parts | {"effects": effects}
    content["baseline"] = vars(calibration.baseline) if calibration.baseline else None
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
        if version < 4:
            content["baseline"] = baseline_of_old_calibration(content, version)
        elif content["baseline"]:
            content["baseline"] = Baseline(**content["baseline"])
        if version < 3:
            return _from_format_1_or_2(content, version)
        fill_in_added_settings(content["aligner"])
        parts = {key: Fingerprint.from_json(content[key]) for key in ("scorer", "aligner")}
        rules = checked_rules(content.get("rules", {}))
        return Calibration(**content | parts | {"rules": rules})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not from 'fiqa_lab calibrate', or is from a newer fiqa_lab ({error})."
        ) from error


def check(calibration: Calibration, scorer: BuiltPart, aligner: BuiltPart | None) -> None:
    """Checks that a scorer and an aligner are those that the calibration was made with.

    Each is given as a ``BuiltPart``, which holds the object with its fingerprint and its config.
    Like a fingerprint, it has the part that it depends on under ``reads``. Whatever an old format
    did not record is not compared.

    Raises:
        UserError: If either differs.
    """
    if not isinstance(calibration, _EarlierCalibration):
        calibration.check(scorer.fingerprint, aligner.fingerprint if aligner else NO_ALIGNER)
        return
    # The file is old, so its fingerprints were converted from descriptions, and lack the defaults.
    # Today's parts must go the same way to be comparable. The module ``released``, which imitates
    # earlier releases, describes each part as 0.3.0 did. That description is then converted.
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
    """A calibration that was loaded from format 1 or 2, as ``version`` says.

    Its fingerprints lack the defaults, so ``check`` has to treat it differently.
    """

    version: int = 2


def _from_format_1_or_2(content: dict[str, Any], version: int) -> Calibration:
    """Returns the calibration in the parsed JSON of an old file. ``content`` is modified."""
    # A file can name two recognisers: "probe", whose output the scorer uses, and "recognizer",
    # whose errors were measured. Format 1 has no "probe", so the two are taken to be the same.
    recognizer = content.pop("probe", None) or content["recognizer"]
    scorer = content["scorer"]
    aligner = content["aligner"]
    content["scorer"] = _to_fingerprint("scorer", scorer.pop("name"), scorer, recognizer)
    content["aligner"] = _aligner_fingerprint(aligner.pop("name"), aligner)
    return _EarlierCalibration(**content, version=version)


def _aligner_fingerprint(name: str, description: dict[str, Any]) -> Fingerprint:
    """Returns an aligner's fingerprint from its old description, which is modified.

    The description mixed the crop's settings (``box`` and ``square``) with those of the detector.
    Today the detector has a fingerprint of its own, under ``reads``.
    """
    if not description:
        return NO_ALIGNER
    crop = {key: description.pop(key) for key in ("box", "square")}
    # "fault" was for experiments that crop faces badly on purpose. A calibration never uses it.
    del description["fault"]
    # The detector's name was not stored. For a built-in aligner it follows from the aligner's name:
    # "mtcnn_crop" uses "mtcnn". ``released.wiring()`` is a table of the built-in parts of 0.3.0.
    # Detectors count as aligners, both there ("aligner.mtcnn") and in a fingerprint.
    detector = name.removesuffix("_crop").removesuffix("_square")
    if f"aligner.{detector}" not in released.wiring():
        detector = name
    return Fingerprint(
        "aligner", name, crop, reads=_to_fingerprint("aligner", detector, description)
    )


def _to_fingerprint(
    kind: str, name: str, description: dict[str, Any], recognizer: str | None = None
) -> Fingerprint:
    """Returns a part's fingerprint from its old description.

    Entries that cannot change a score, such as download addresses, are left out.

    Args:
        kind: ``scorer``, ``recognizer`` or ``aligner``.
        recognizer: The name of the recogniser whose output the part uses. The description holds
            that recogniser's settings, but not its name.
    """
    settings = dict(description)
    class_path = settings.pop("class")
    settings = SETTINGS_ADDED_LATER.get(class_path, {}) | added_settings(class_path) | settings
    # A plug-in is a user's own class. Only its description has a hash of source code, OWN_CODE.
    is_plug_in = OWN_CODE in description
    files = _pop_file_hashes(settings, is_plug_in)
    # The import path is kept only for a class from outside fiqa_lab. For ours, ``name`` is enough.
    if not class_path.startswith("fiqa_lab."):
        settings["_target_"] = class_path
    if class_path == released.ONNX_RECOGNIZER:
        # "embedding" named the network's output that holds the face's vector. It adds nothing,
        # since the ONNX file and the setting "output" decide which output that is.
        settings.pop("embedding", None)
    if class_path == COMPONENTS_SCORER:
        # FOUND_FILES lists a hash for each file that the scorer loaded but no setting names.
        settings |= _resolve_auto_models(settings, len(description.get(FOUND_FILES, ())))
        del settings["sources"]  # where its networks are downloaded from
    # "layouts" lists the network architectures that the part's file of weights may hold.
    if _are_built_in_layouts(settings.get("layouts"), f"{kind}.{name}"):
        del settings["layouts"]
    reads = None
    if "recognizer" in settings:
        reads = _to_fingerprint("recognizer", recognizer or "", settings.pop("recognizer"))
    return Fingerprint(kind, name, settings, files, reads)


def _pop_file_hashes(settings: dict[str, Any], is_plug_in: bool) -> dict[str, str]:
    """Removes the hashes of files from an old description, and returns them by their keys.

    A list of hashes becomes one string, with spaces between them.
    """
    keys = [
        "weights",
        OWN_CODE,  # a plug-in's source code
        IMPORTED_CODE,  # the user's other modules that the plug-in imports
        FOUND_FILES,  # files that the part loaded although no setting names them
    ]
    if is_plug_in:  # in any other part, this key would be an ordinary setting
        keys.append(NAMED_FILES)
    files = {}
    for key in keys:
        hashes = settings.pop(key, None)
        if hashes:
            files[key] = hashes if isinstance(hashes, str) else " ".join(hashes)
    return files


def _resolve_auto_models(settings: dict[str, Any], files_read: int) -> dict[str, bool]:
    """Returns true or false for each of the components scorer's settings that was ``auto``.

    That scorer has two optional networks, each with a setting of its name. The ``segmenter`` tells
    the person from the background, and the ``mesh`` finds hundreds of points on the face. ``auto``
    means "use it if it is installed". Old files do not say which networks were used, so that is
    deduced:

    - The setting ``only`` lists the measures to compute. The segmenter counts as used if that list
      has ``BackgroundUniformity``, the one measure that needs it.
    - The scorer loaded ``files_read`` files, one for each network that it used. So the mesh was
      used if there are two files, or if there is one and the segmenter was not used.
    """
    components = settings["only"] if isinstance(settings["only"], list) else [settings["only"]]
    used_segmenter = "backgrounduniformity" in [str(name).lower() for name in components]
    segmenter_files = 1 if used_segmenter else 0
    was_used = {"mesh": files_read > segmenter_files, "segmenter": used_segmenter}
    return {model: used for model, used in was_used.items() if settings[model] == "auto"}


def _are_built_in_layouts(layouts: list[dict[str, Any]] | None, part: str) -> bool:
    """Returns whether ``layouts`` is not empty, and holds only layouts that 0.3.0 had for the part.

    A file of weights does not say which architecture it is for, so the part tries several, its
    *layouts*. A layout's entry ``keys`` holds rules for renaming the file's tensors. Built-in
    layouts and their rules differ between releases, but that changes no score. So they must not
    make ``check`` refuse a calibration.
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
