"""A study's *setup*: the choices and settings with which another command can make its parts again.

A study is one run of ``eval``. Its parts are scorers (face quality methods), recognisers (face
recognition networks) and aligners (face detectors with a way to crop). A part's fingerprint can
tell whether two parts are equal, but has hashes in place of paths, so no command can be written
from it. The setup is stored for that purpose, as plain JSON in ``Results.about["setup"]``.
"""

from typing import Any, TypedDict

#: The data set's settings that a setup leaves out. A training takes another split, and a limit that
#: made the study quick could leave too few people to train on.
STUDY_ONLY_SETTINGS = ("name", "title", "split", "max_images")


class SetupEntry(TypedDict):
    """How one part, or the data, was configured.

    Attributes:
        kind: The name of its YAML file, such as ``sdd`` for ``scorer=[small:sdd]``.
        settings: At least those of its settings that differ from that file, except for ``paths``.
        paths: The settings that name files or folders. A value is ``None`` if it is withheld.
    """

    kind: str
    settings: dict[str, Any]
    paths: dict[str, Any]


class CropSetup(TypedDict):
    """How the faces were cropped for one network.

    Attributes:
        aligner: The name of the aligner, which is never ``native``.
        detector: The name of the aligner whose YAML file defines the face detector.
        box: The crop's size as a multiple of the detected box, or ``None`` if the face is aligned.
        square: Whether that box is cut to a square, and not stretched.
    """

    aligner: str
    detector: str
    box: float | None
    square: bool


class ScorerUse(TypedDict):
    """One scorer as it ran with one recogniser and one choice of aligner.

    Attributes:
        recognizer: The name of the recogniser. If none ran, it is the one that the user chose.
        recognizer_crop: That recogniser's crops, or ``None`` if it did not run.
        can_fine_tune: Whether the recogniser is a PyTorch network that a training can copy.
        aligner: The aligner's name as the user chose it, which may be ``native``.
        scorer: The scorer's name.
        scorer_crop: The scorer's crops.
        probe: The name of the recogniser that the scorer reads, if that is another one.
    """

    recognizer: str
    recognizer_crop: CropSetup | None
    can_fine_tune: bool
    aligner: str
    scorer: str
    scorer_crop: CropSetup
    probe: str | None


class StudySetup(TypedDict):
    """The setup of a whole study.

    Attributes:
        config_folder: The folder of the user's own YAML files, or ``None`` if there is none, or if
            it is unknown or withheld.
        entries: Each part, under a key such as ``scorer.small``. ``degradation`` holds all the
            settings of any simulated faults, and has no ``kind``. ``dataset`` is there only if the
            data set has a ``train`` split of other people.
        uses: Every use of a scorer on images.
    """

    config_folder: str | None
    entries: dict[str, SetupEntry]
    uses: list[ScorerUse]


def setup_without_paths(setup: StudySetup) -> StudySetup:
    """Returns a copy that says which settings name a file or a folder, but withholds the paths."""
    entries = {
        prefix: SetupEntry(
            kind=entry["kind"], settings=entry["settings"], paths=dict.fromkeys(entry["paths"])
        )
        for prefix, entry in setup["entries"].items()
    }
    return StudySetup(config_folder=None, entries=entries, uses=setup["uses"])
