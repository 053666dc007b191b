"""Recognises retired weights, so that what was made with them keeps its meaning.

A release may give a scorer (a face quality method) that comes with fiqa_lab new weights, whose
scores are on another scale. The old weights are then *retired*: those of ``NAME`` stay in the
package as ``checkpoints/NAME_vN.ckpt``, and run as ``scorer=NAME_vN``. ``N`` counts from 1.

Earlier calibrations (stored quality thresholds), bundles and studies still say ``NAME``, but they
also hold the hash of the weights. They are renamed by that hash as they are loaded, and their files
are never changed. So retiring weights takes only that file and its YAML file.

The light install loads bundles, so this module must not read YAML or import PyTorch.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.calibration import Calibration
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats import bundle
from fiqa_lab.formats import calibration as calibration_format
from fiqa_lab.process.installation import HASHES_FILE, is_light_install
from fiqa_lab.store.files import packaged_folder

RETIRED_NAME = re.compile(r"(?P<former_name>.+)_v(?P<version>\d+)")


class RetiredModel(NamedTuple):
    """Weights that come with fiqa_lab, and whose name has passed to newer weights.

    Attributes:
        version: 1 for the first weights that had that name, 2 for the second, and so on.
        name: The scorer that runs them today, such as ``swift_v1``.
        former_name: What they were called, such as ``swift``.
        checksum: The SHA-256 of their file.
    """

    version: int
    name: str
    former_name: str
    checksum: str

    @property
    def note(self) -> str:
        """Tells someone who scores with these weights which model that is, and how to move on."""
        return (
            f"The scorer in use is {self.name}, which an earlier release called "
            f"{self.former_name}. Thresholds that were made with it keep their meaning. Today's "
            f"{self.former_name} is a newer model, whose scores are on another scale. To move to "
            f"it, run calibrate again with scorer={self.former_name}, and export any bundle again."
        )


def _checksums(name: str) -> dict[str, str]:
    """Returns the SHA-256 of the weights that come with fiqa_lab, and have or had this name.

    The light install has no checkpoints, but a file with their hashes.
    """
    pattern = re.compile(rf"{re.escape(name)}(_v\d+)?")
    if HASHES_FILE.exists() and is_light_install():
        stored = json.loads(HASHES_FILE.read_text())
        return {stem: checksum for stem, checksum in stored.items() if pattern.fullmatch(stem)}
    files = packaged_folder("checkpoints").glob("*.ckpt")
    return {file.stem: sha256(file) for file in files if pattern.fullmatch(file.stem)}


def current_checksum(name: str) -> str | None:
    """Returns the SHA-256 of the weights that come with fiqa_lab under this name today, if any."""
    return _checksums(name).get(name)


def predecessors(name: str) -> list[RetiredModel]:
    """Returns the retired weights that once had this name, the oldest first."""
    models = []
    for stem, checksum in _checksums(name).items():
        match = RETIRED_NAME.fullmatch(stem)
        if match and match["former_name"] == name:
            models.append(RetiredModel(int(match["version"]), stem, name, checksum))
    # A copy of the current weights is not retired until something replaces them.
    return sorted(model for model in models if model.checksum != current_checksum(name))


def retired_model(scorer: Fingerprint) -> RetiredModel | None:
    """Returns the retired weights that a scorer runs, under their former or their present name."""
    match = RETIRED_NAME.fullmatch(scorer.name)
    models = predecessors(match["former_name"] if match else scorer.name)
    return next((model for model in models if model.checksum == scorer.files.get("weights")), None)


def retirement_notes(scorer: Fingerprint) -> tuple[str, ...]:
    """Returns a note for the user if a scorer runs retired weights, and otherwise none."""
    retired = retired_model(scorer)
    return (retired.note,) if retired else ()


def load_calibration(path: Path) -> Calibration:
    """Returns the quality threshold in a file from ``calibrate``, or in a bundle.

    Its scorer has the name that its weights have today.
    """
    if bundle.names_a_bundle(path):
        calibration = bundle.load_calibration(path)
    else:
        calibration = calibration_format.load(path)
    calibration.scorer = _with_todays_name(calibration.scorer)
    return calibration


def load_bundle(path: Path, threads: int | None = None) -> BaseAssessor:
    """Returns what ``bundle.load`` does, with the name that the scorer's weights have today."""
    assessor = bundle.load(path, threads)
    scorer = assessor.scorer
    scorer.fingerprint = _with_todays_name(scorer.fingerprint)
    scorer.name = scorer.fingerprint.name
    if assessor.calibration:
        assessor.calibration.scorer = scorer.fingerprint
    return assessor


def _with_todays_name(scorer: Fingerprint) -> Fingerprint:
    """Returns a stored scorer's fingerprint, renamed if its weights have since been retired."""
    retired = retired_model(scorer)
    return replace(scorer, name=retired.name) if retired else scorer
