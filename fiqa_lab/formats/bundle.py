"""Reads and writes a bundle: one zip file with all that is needed to rate face photographs.

A bundle stores an assessor, which is an object with three parts. Its aligner finds a face with a
detector, and crops it. Its scorer gives the crop a quality score. Its calibration, if it has one,
holds the quality threshold: the lowest score at which a face is accepted. It may hold rules too.

A bundle holds networks and JSON, and never Python code, so loading one runs nothing but its
networks. The format has the version number 4, and the zip file's members are:

- ``scorer.onnx``: the scorer, as a network from face crops to scores.
- ``detector/NAME.onnx``: each of the face detector's networks.
- ``components/NAME.tflite``: the ``mesh`` or the ``segmenter``, if a rule on a component uses it.
- ``gate.json``: the manifest. It has the settings of the detector and the crop, any quality
  threshold, the licence ``terms``, and each graph's hash. Its ``reference`` holds the quantiles of
  the scores of a set of faces. They turn a new score into a percentile among those faces. Its
  ``baseline``, which format 1 lacks, says how many of them the threshold rejected.
  ``aligner_choice``, which formats 1 and 2 lack, is what ``aligner=`` was in ``calibrate``.
  Format 4 adds the detector's ``quick`` and ``poor_light``, which are false in any older bundle.
  It also adds the ``rules`` and their ``component_models``, of which older bundles have none.

A bundle may come from anyone, so its sizes and settings are checked before they are used. This
module must work in the minimal installation, and so must not import PyTorch, pandas, Hydra or
pydantic.
"""

import hashlib
import json
import math
import shlex
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fiqa_lab.components.meter import NEEDED_MODELS, ComponentMeter, load_model
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.calibration import QUANTILES, Baseline, Calibration
from fiqa_lab.core.detection.centerface import CenterFace
from fiqa_lab.core.detection.detector import Detector, WholeImage
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.detection.mtcnn import MTCNN
from fiqa_lab.core.detection.retinaface import RetinaFace
from fiqa_lab.core.detection.scrfd import SCRFD
from fiqa_lab.core.detection.yunet import YuNet
from fiqa_lab.core.graph import ArrayNetwork, CpuNetwork, available_cores
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.reasons import judged_by_face
from fiqa_lab.core.rules import checked_rules, limited_components
from fiqa_lab.errors import UserError
from fiqa_lab.formats.baseline import baseline_of_old_bundle

FORMAT = 4
MANIFEST_FILE = "gate.json"
SCORER_FILE = "scorer.onnx"

#: The most that a whole bundle, and its manifest, may unpack to.
MAX_BYTES = 1 << 30
MAX_MANIFEST_BYTES = 1 << 20
#: A member may unpack to at most this many times its packed size. Real weights hardly compress.
MAX_COMPRESSION_RATIO = 50
#: A member may exceed that ratio by this much, as small files can compress very well.
COMPRESSION_ALLOWANCE_BYTES = 1 << 20
#: How far an exported scorer's score may differ from the expected score. If the expected score is
#: beyond ±1, the tolerance is multiplied by its magnitude.
SCORE_TOLERANCE = 1e-3
#: How many characters of another library's error go into our message.
MAX_ERROR_LENGTH = 200
#: The shape of the blank image on which a loaded detector is tried.
TRIAL_IMAGE_SHAPE = (64, 64, 3)

#: The class of each kind of detector that a manifest may name.
DETECTORS: dict[str, Callable[..., Detector]] = {
    detector.kind: detector
    for detector in (MTCNN, YuNet, RetinaFace, SCRFD, CenterFace, WholeImage)
}
#: The lowest and highest value of each numeric setting of the detector, the crop and the scorer.
#: Without these limits, a bundle could ask for images so large that they exhaust the memory.
SETTING_RANGES = {
    "threshold": (0, 1),  # the detector's confidence threshold
    "max_side": (32, 8192),  # pixels
    "min_face": (6, 8192),  # pixels
    "tiled": (0, 1),  # false or true
    "quick": (0, 1),  # false or true
    "size": (1, 1024),  # the side of the scorer's crops, in pixels
    "box": (0.01, 100),  # the crop's size, as a multiple of the detected box
}


class GraphScorer:
    """A scorer that is one ONNX network, from RGB bytes ``[N, size, size, 3]`` to ``[N, outputs]``.

    Args:
        name: The name of the scorer that it was exported from.
        weights: The hash of that scorer's weights, if it has any.
        size: The side of the face crops, in pixels.
        outputs: The name of each of the network's columns. The first is the quality score.
    """

    thread_safe = True

    def __init__(
        self,
        network: ArrayNetwork,
        name: str,
        weights: str | None,
        size: int,
        outputs: Sequence[str],
    ) -> None:
        self.network = network
        self.name = name
        self.size = size
        self.output_names = tuple(outputs)
        self.fingerprint = _scorer_fingerprint(name, weights)

    def outputs_for_crops(
        self, crops: np.ndarray, shots: Sequence[FaceInPhoto]
    ) -> dict[str, np.ndarray]:
        """Returns each output's ``[N]`` values by its name.

        Every scorer is also passed ``shots``, which holds each face with its whole photograph. This
        scorer needs only the crops.
        """
        (table,) = self.network(crops)
        return judged_by_face(dict(zip(self.output_names, table.T, strict=True)), crops)

    def score_of_pattern(self) -> float:
        """Returns the score of a fixed test image, by which two machines can compare their results.

        Bundles store this score, so the image must never change.
        """
        y, x, channel = np.indices((self.size, self.size, 3))
        pattern = (x * (2 + channel) + y * y // 32) % 256
        outputs = self.outputs_for_crops(pattern[None].astype(np.uint8), ())
        return float(outputs[self.output_names[0]][0])


def save(assessor: BaseAssessor, path: Path) -> None:
    """Writes an assessor, whose scorer must be a ``GraphScorer``, as a bundle.

    Of its calibration, only the threshold, the rules, the target (such as the share of images to
    discard), the baseline and the choice of aligner are kept. Its statistics on groups of people,
    and all file paths, are left out. Any components must be measured by a ``ComponentMeter``.
    """
    aligner = assessor.aligner
    scorer = assessor.scorer
    calibration = assessor.calibration
    assert isinstance(scorer, GraphScorer)
    networks, settings = aligner.detector.networks_and_settings()
    graphs = {SCORER_FILE: scorer.network.graph}
    graphs |= {_detector_file(name): network.graph for name, network in networks.items()}
    if assessor.components:
        assert isinstance(assessor.components, ComponentMeter)
        models = assessor.components.models
        graphs |= {_component_file(kind): model.content for kind, model in models.items()}
    manifest = {
        "format": FORMAT,
        "terms": assessor.terms,
        "scorer": {
            "name": scorer.name,
            "weights": scorer.fingerprint.files.get("weights"),
            "size": scorer.size,
            "outputs": scorer.output_names,
        },
        "score_of_pattern": scorer.score_of_pattern(),
        "aligner": {"name": aligner.name, "box": aligner.box, "square": aligner.square},
        "detector": {
            "kind": aligner.detector.kind,
            "networks": [*networks],
            "settings": settings,
            "poor_light": aligner.detector.poor_light,
        },
        "threshold": calibration.threshold if calibration else None,
        "rules": calibration.rules if calibration else {},
        "component_models": calibration.component_models if calibration else {},
        "target": calibration.target if calibration else None,
        "baseline": vars(calibration.baseline) if calibration and calibration.baseline else None,
        "aligner_choice": calibration.aligner_choice if calibration else None,
        "reference": assessor.reference,
        "sha256": {name: _checksum(graph) for name, graph in graphs.items()},
    }
    members = {MANIFEST_FILE: json.dumps(manifest, indent=1).encode()} | graphs
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, so the same export always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content)


def is_bundle(path: Path) -> bool:
    """Returns whether a zip file holds a manifest, the unchanged graphs it lists, and no more.

    A file that is no zip file, or has no readable manifest, raises an error.
    """
    with zipfile.ZipFile(path) as archive:
        _refuse_oversized(archive, path)
        manifest = json.loads(archive.read(MANIFEST_FILE))
        checksums = manifest["sha256"]
        if sorted(archive.namelist()) != sorted([MANIFEST_FILE, *checksums]):
            return False
        if SCORER_FILE not in checksums or "score_of_pattern" not in manifest:
            return False
        return all(_checksum(archive.read(name)) == checksums[name] for name in checksums)


def names_a_bundle(path: Path) -> bool:
    """Returns whether a user's path is meant as a bundle, and not as a calibration's JSON file.

    A path that ends in ``.zip`` counts even if the file is missing or damaged, so that the error
    speaks of a bundle.
    """
    return path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)


def load(path: Path, threads: int | None = None) -> BaseAssessor:
    """Returns an assessor that runs the bundle on the CPU.

    Args:
        threads: The number of threads for each network. By default there is one for each core.

    Raises:
        UserError: If the file is missing, too large, damaged or from a newer release, or if its
            scorer gives other scores on this machine.
    """
    with _opened(path) as (archive, manifest):
        return _build_assessor(archive, manifest, threads or available_cores())


def load_calibration(path: Path) -> Calibration:
    """Returns a bundle's quality threshold as a calibration, without loading any network.

    Raises:
        UserError: If the bundle cannot be read, or holds no threshold.
    """
    with _opened(path) as (_, manifest):
        calibration = _calibration_of(manifest)
    if calibration is None:
        setting = shlex.quote(f"scorer.bundle.path={path}")
        raise UserError(
            f"{path} holds no quality threshold, as it was exported without calibration=FILE.\n"
            f"To use only its scores, replace calibration= by: scorer=bundle {setting}"
        )
    return calibration


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """Yields a bundle's archive and manifest. An error in the block is reported as damage."""
    if not path.is_file():
        out = shlex.quote(f"out={path}")
        raise UserError(f"There is no bundle {path}. Make one with: export {out}")
    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_oversized(archive, path)
            manifest = json.loads(archive.read(MANIFEST_FILE))
            if manifest["format"] > FORMAT:
                raise UserError(f"{path} is from a newer fiqa_lab. Upgrade this one to load it.")
            yield archive, manifest
    except (UserError, PermissionError):
        raise
    except Exception as error:  # the errors of zipfile, json and onnxruntime share no base class
        cause = str(error)[:MAX_ERROR_LENGTH]
        raise UserError(
            f"{path} is damaged, or is not from 'fiqa_lab export' ({cause}).\n"
            "Copy it or export it again."
        ) from error


def _detector_file(network_name: str) -> str:
    return f"detector/{network_name}.onnx"


def _component_file(kind: str) -> str:
    return f"components/{kind}.tflite"


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _refuse_oversized(archive: zipfile.ZipFile, path: Path) -> None:
    """Raises an error if unpacking the archive could exhaust memory.

    For a stored or deflated member, ``zipfile`` unpacks no more than the size that the archive
    declares, so checking those sizes is enough. With other methods of compression it may unpack
    more, so those are refused.
    """
    members = archive.infolist()
    total = sum(member.file_size for member in members)
    is_overcompressed = any(
        member.file_size
        > MAX_COMPRESSION_RATIO * member.compress_size + COMPRESSION_ALLOWANCE_BYTES
        for member in members
    )
    if (
        total > MAX_BYTES
        or is_overcompressed
        or archive.getinfo(MANIFEST_FILE).file_size > MAX_MANIFEST_BYTES
    ):
        raise UserError(
            f"{path} is too large: it would unpack to {total / 1e6:,.0f} MB. A bundle holds at "
            "most 1 GB, 1 MB of it in the manifest, and nothing compressed "
            f"{MAX_COMPRESSION_RATIO} times."
        )
    usual_methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if any(member.compress_type not in usual_methods for member in members):
        raise ValueError("it is compressed by a method that export does not use")


def _build_assessor(
    archive: zipfile.ZipFile, manifest: dict[str, Any], threads: int
) -> BaseAssessor:
    """Returns the assessor that the manifest describes, having checked that it works here."""

    def read(name: str) -> bytes:
        content = archive.read(name)
        if _checksum(content) != manifest["sha256"][name]:
            raise ValueError(f"{name} does not match its checksum")
        return content

    def load_network(name: str) -> CpuNetwork:
        return CpuNetwork(read(name), threads)

    detector_entry = manifest["detector"]
    aligner_entry = manifest["aligner"]
    reference = manifest["reference"]
    _check_ranges(detector_entry["settings"] | aligner_entry | manifest["scorer"])
    if reference is not None:
        _check_reference(reference)

    networks = {name: load_network(_detector_file(name)) for name in detector_entry["networks"]}
    detector = DETECTORS[detector_entry["kind"]](**networks, **detector_entry["settings"])
    detector.poor_light = detector_entry.get("poor_light") is True
    aligner = Aligner(
        aligner_entry["name"], detector, aligner_entry["box"], aligner_entry["square"]
    )
    scorer = GraphScorer(load_network(SCORER_FILE), **manifest["scorer"])
    # Check that the detector runs, and warm it up. The detector ``WholeImage`` has no networks.
    if networks:
        detector.find([np.zeros(TRIAL_IMAGE_SHAPE, np.uint8)], "cpu")
    expected = manifest["score_of_pattern"]
    tolerance = SCORE_TOLERANCE * max(1, abs(expected))
    score_agrees = abs(scorer.score_of_pattern() - expected) <= tolerance  # false for NaN
    if not score_agrees:
        raise ValueError("its scorer gives another score here than where it was exported")

    calibration = _calibration_of(manifest)
    meter = _meter_of(calibration, read) if calibration else None
    return BaseAssessor(aligner, scorer, calibration, reference, meter, dict(manifest["terms"]))


def _meter_of(calibration: Calibration, read: Callable[[str], bytes]) -> ComponentMeter | None:
    """Returns what measures the components that the rules limit, if they limit any.

    ``read`` returns a member of the bundle by its name.
    """
    names = limited_components(calibration.rules)
    if not names:
        return None
    files = {kind: _component_file(kind) for kind in calibration.component_models}
    for name in names:
        if NEEDED_MODELS.get(name) not in (None, *files):
            raise ValueError(f"it lacks the model that measures {name}")
    models = {kind: load_model(kind, read(file), file) for kind, file in files.items()}
    return ComponentMeter(names, models)


def _check_ranges(settings: dict[str, Any]) -> None:
    """Raises ``ValueError`` if a setting is outside its entry in ``SETTING_RANGES``."""
    for key, value in settings.items():
        if key in SETTING_RANGES and value is not None:
            lowest, highest = SETTING_RANGES[key]
            if not lowest <= value <= highest:
                raise ValueError(f"{key} is {value}, but must be from {lowest} to {highest}")


def _check_reference(reference: dict[str, Any]) -> None:
    """Raises ``ValueError`` unless the reference has a name and all its quantiles, in order."""
    steps = np.diff(np.array(reference["quantiles"], float))
    is_complete = steps.shape == QUANTILES[1:].shape  # N quantiles have N - 1 steps between them
    if not is_complete or not (steps >= 0).all() or not reference["name"]:
        raise ValueError("its table of percentiles is incomplete or out of order")


def _scorer_fingerprint(name: str, weights: str | None) -> Fingerprint:
    """Returns all that a bundle records of its scorer's origin: its name, and its weights' hash."""
    return Fingerprint("scorer", name, files={"weights": weights} if weights else {})


def _calibration_of(manifest: dict[str, Any]) -> Calibration | None:
    """Returns the manifest's quality threshold as a calibration, or ``None`` if it has none."""
    threshold = manifest["threshold"]
    if threshold is None:
        return None
    if not isinstance(threshold, int | float) or math.isnan(threshold):
        raise ValueError("its threshold is not a number")
    if manifest["reference"] is None:
        raise ValueError("it has a threshold, but lacks the table of percentiles that goes with it")
    _check_reference(manifest["reference"])
    if manifest["format"] < 2:
        baseline = baseline_of_old_bundle(manifest)
    else:
        baseline = manifest["baseline"] and Baseline(**manifest["baseline"])
    try:
        rules = checked_rules(manifest.get("rules", {}))
    except UserError as error:
        raise ValueError(f"it has a wrong rule: {error}") from error
    return Calibration(
        threshold=threshold,
        scorer=_scorer_fingerprint(manifest["scorer"]["name"], manifest["scorer"]["weights"]),
        aligner=Fingerprint("aligner", manifest["aligner"]["name"]),
        recognizer=None,
        target=manifest["target"],
        match_threshold=None,
        effects=[],
        reference=manifest["reference"],
        baseline=baseline,
        aligner_choice=manifest["aligner_choice"] if manifest["format"] >= 3 else None,
        rules=rules,
        component_models=dict(manifest.get("component_models", {})),
    )
