"""A gate in one file: a zip archive of ONNX graphs and a manifest in JSON, and never of code."""

import hashlib
import json
import math
import shlex
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.calibration import QUANTILES, Calibration
from fiqa_lab.core.detection.centerface import CenterFace
from fiqa_lab.core.detection.detector import Detector, WholeImage
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.detection.mtcnn import MTCNN
from fiqa_lab.core.detection.retinaface import RetinaFace
from fiqa_lab.core.detection.scrfd import SCRFD
from fiqa_lab.core.detection.yunet import YuNet
from fiqa_lab.core.graph import ArrayNetwork, CpuNetwork, cores
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.errors import UserError

FORMAT = 1
MANIFEST, SCORER = "gate.json", "scorer.onnx"
MAX_BYTES, MAX_MANIFEST_BYTES = 1 << 30, 1 << 20
MAX_RATIO = 50  # weights hardly compress, so a member that does is something else
TOLERANCE = 1e-3  # of the scores' size
DETECTORS: dict[str, Callable[..., Detector]] = {
    each.kind: each for each in (MTCNN, YuNet, RetinaFace, SCRFD, CenterFace, WholeImage)
}
#: What each number may be. A larger side or a smaller face would cost memory without bound.
RANGES = {
    "threshold": (0, 1),
    "max_side": (32, 8192),
    "min_face": (6, 8192),
    "tiled": (0, 1),
    "size": (1, 1024),
    "box": (0.01, 100),
}


class GraphScorer:
    """A scorer as a network from RGB bytes, [N, size, size, 3], to [N, outputs]."""

    thread_safe = True

    def __init__(
        self,
        network: ArrayNetwork,
        name: str,
        weights: str | None,
        size: int,
        outputs: Sequence[str],
    ) -> None:
        self.network, self.size, self.output_names = network, size, tuple(outputs)
        self.name = name
        self.fingerprint = Fingerprint(
            "scorer", name, files={"weights": weights} if weights else {}
        )

    def outputs_for_crops(
        self, crops: np.ndarray, shots: Sequence[FaceInPhoto]
    ) -> dict[str, np.ndarray]:
        (table,) = self.network(crops)
        return dict(zip(self.output_names, table.T, strict=True))

    def on_pattern(self) -> float:
        """Its score for a fixed pattern, by which another machine knows that it computes alike."""
        y, x, channel = np.indices((self.size, self.size, 3))
        pattern = (x * (2 + channel) + y * y // 32) % 256
        return float(
            self.outputs_for_crops(pattern[None].astype("u1"), ())[self.output_names[0]][0]
        )


def save(assessor: BaseAssessor, path: Path) -> None:
    """Of a calibration it keeps the decision, and neither its groups' figures nor its paths."""
    aligner, scorer, calibration = assessor.aligner, assessor.scorer, assessor.calibration
    assert isinstance(scorer, GraphScorer)
    networks, settings = aligner.detector.parts()
    graphs = {SCORER: scorer.network.graph}
    graphs |= {f"detector/{name}.onnx": network.graph for name, network in networks.items()}
    manifest = {
        "format": FORMAT,
        "terms": assessor.terms,
        "scorer": {
            "name": scorer.name,
            "weights": scorer.fingerprint.files.get("weights"),
            "size": scorer.size,
            "outputs": scorer.output_names,
        },
        "score_of_pattern": scorer.on_pattern(),
        "aligner": {"name": aligner.name, "box": aligner.box, "square": aligner.square},
        "detector": {"kind": aligner.detector.kind, "networks": [*networks], "settings": settings},
        "threshold": calibration.threshold if calibration else None,
        "target": calibration.target if calibration else None,
        "reference": assessor.reference,
        "sha256": {name: hashlib.sha256(graph).hexdigest() for name, graph in graphs.items()},
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in ({MANIFEST: json.dumps(manifest, indent=1).encode()} | graphs).items():
            archive.writestr(zipfile.ZipInfo(name), data)  # undated, so that exports are alike


def is_bundle(path: Path) -> bool:
    """Whether the archive holds a bundle's manifest, the graphs that it lists, and nothing else."""
    with zipfile.ZipFile(path) as archive:
        _refuse_oversized(archive, path)
        manifest = json.loads(archive.read(MANIFEST))
        graphs = manifest["sha256"]
        if sorted(archive.namelist()) != sorted([MANIFEST, *graphs]) or SCORER not in graphs:
            return False
        return "score_of_pattern" in manifest and all(
            hashlib.sha256(archive.read(name)).hexdigest() == checksum
            for name, checksum in graphs.items()
        )


def load(path: Path, threads: int | None = None) -> BaseAssessor:
    if not path.is_file():
        out = shlex.quote(f"out={path}")
        raise UserError(f"There is no bundle {path}. Make one with: export {out}")
    try:
        with zipfile.ZipFile(path) as archive:
            _refuse_oversized(archive, path)
            manifest = json.loads(archive.read(MANIFEST))
            if manifest["format"] > FORMAT:
                raise UserError(f"{path} is from a newer fiqa_lab. Upgrade this one to load it.")
            return _assessor(archive, manifest, threads or cores())
    except (UserError, PermissionError):
        raise
    except Exception as error:  # those of zipfile, json and onnxruntime share no base class
        raise UserError(
            f"{path} is damaged, or is not from 'fiqa_lab export' ({str(error)[:200]}).\n"
            "Copy it or export it again."
        ) from error


def _refuse_oversized(archive: zipfile.ZipFile, path: Path) -> None:
    """By the sizes that it declares, beyond which ``zipfile`` reads nothing."""
    members = archive.infolist()
    total = sum(member.file_size for member in members)
    inflated = any(m.file_size > MAX_RATIO * m.compress_size + (1 << 20) for m in members)
    if total > MAX_BYTES or inflated or archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise UserError(
            f"{path} is too large: it would unpack to {total / 1e6:,.0f} MB. A bundle holds at "
            f"most 1 GB, 1 MB of it in the manifest, and nothing compressed {MAX_RATIO} times."
        )
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise ValueError("an unusual compression")  # whose decoders heed no limit


def _assessor(archive: zipfile.ZipFile, manifest: dict[str, Any], threads: int) -> BaseAssessor:
    def network(name: str) -> CpuNetwork:
        graph = archive.read(name)
        if hashlib.sha256(graph).hexdigest() != manifest["sha256"][name]:
            raise ValueError(f"{name} has another checksum")
        return CpuNetwork(graph, threads)

    finder, crop, reference = manifest["detector"], manifest["aligner"], manifest["reference"]
    for key, value in (finder["settings"] | crop | manifest["scorer"]).items():
        if key in RANGES and value is not None and not RANGES[key][0] <= value <= RANGES[key][1]:
            raise ValueError(f"{key} is {value}")
    if reference is not None:
        steps = np.diff(np.array(reference["quantiles"], float))
        if steps.shape != QUANTILES[1:].shape or not (steps >= 0).all() or not reference["name"]:
            raise ValueError("its percentiles are not in order")

    networks = {name: network(f"detector/{name}.onnx") for name in finder["networks"]}
    detector = DETECTORS[finder["kind"]](**networks, **finder["settings"])
    aligner = Aligner(crop["name"], detector, crop["box"], crop["square"])
    scorer = GraphScorer(network(SCORER), **manifest["scorer"])
    if networks:  # to try it, and to warm it up
        detector.find([np.zeros((64, 64, 3), "u1")], "cpu")
    expected = manifest["score_of_pattern"]
    if not abs(scorer.on_pattern() - expected) <= TOLERANCE * max(1, abs(expected)):
        raise ValueError("its scorer gives another score here than where it was exported")

    calibration = None
    if (threshold := manifest["threshold"]) is not None:
        if math.isnan(threshold) or reference is None:
            raise ValueError("its threshold is not whole")
        parts = scorer.fingerprint, Fingerprint("aligner", aligner.name)
        calibration = Calibration(threshold, *parts, None, manifest["target"], None, [], reference)
    return BaseAssessor(aligner, scorer, calibration, reference, terms=dict(manifest["terms"]))
