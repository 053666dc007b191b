"""The commands' settings as typed objects. Their defaults and meanings are in ``conf/``."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator

T = TypeVar("T")
#: The Trainer's settings that detection, embedding and scoring take.
HARDWARE = ("accelerator", "devices", "num_nodes", "strategy")


def _number(what: str, test: Callable[[float], bool]) -> BeforeValidator:
    def check(value: Any) -> Any:
        if not (isinstance(value, int | float) and test(value)):
            raise ValueError(what)
        return value

    return BeforeValidator(check)


Whole = Annotated[int, _number("a whole number from 0", lambda x: x >= 0)]
Count = Annotated[int, _number("a whole number from 1", lambda x: x >= 1)]
Several = Annotated[int, _number("a whole number from 2", lambda x: x >= 2)]
Share = Annotated[float, _number("a share between 0 and 1", lambda x: 0 < x < 1)]
Limit = Annotated[float, _number("a share above 0 and up to 1", lambda x: 0 < x <= 1)]
Positive = Annotated[float, _number("a number above 0", lambda x: x > 0)]
Gigabytes = Annotated[float, _number("a number of gigabytes from 0", lambda x: x >= 0)]
OneOrMore = Annotated[list[T], BeforeValidator(lambda x: x if isinstance(x, list) and x else [x])]


@dataclass(kw_only=True)
class Runtime:
    """How networks are run. None of it changes a result."""

    cache: bool
    batch_size: Count
    trainer: dict[str, Any]
    cache_features_gb: Gigabytes = 0


@dataclass(kw_only=True)
class Options(Runtime):
    seed: Whole
    overwrite: bool
    out: Path


@dataclass
class Video:
    rate: Positive
    best_frames: Count
    gap: Annotated[float, _number("seconds from 0", lambda x: x >= 0)]


@dataclass(kw_only=True)
class ScoreOptions(Options):
    input: str | None
    faces: Literal["central", "all"]
    best: bool
    components: bool
    calibration: Path | None
    contact_sheet: Path | None
    save_frames: Path | None
    video: Video


@dataclass(kw_only=True)
class ExportOptions(Options):
    calibration: Path | None


@dataclass
class Pairing:
    name: Literal["auto", "all", "sampled", "official"]
    max_per_identity: Several
    mated: Count = 100_000
    non_mated: Whole = 300_000


@dataclass(kw_only=True)
class DataOptions(Options):
    pairs: Pairing
    groups: list[str] | None
    usual_groups: list[str]


@dataclass
class Erc:
    fmr: Share
    starting_fnmr: Share | None
    resamples: Whole
    convention: OneOrMore[Literal["fixed", "refit", "images"]] = field(default_factory=list)
    limits: OneOrMore[Limit] = field(default_factory=list)
    shuffles: Whole = 0


@dataclass(kw_only=True)
class StudyOptions(DataOptions):
    erc: Erc


@dataclass
class Target:
    discard: Share | None
    fnmr: Share | None


@dataclass(kw_only=True)
class CalibrateOptions(StudyOptions):
    input: str | None
    target: Target


@dataclass
class Tracking:
    uri: str | None
    experiment: str
    upload_rows: bool
    upload_faces: bool


@dataclass
class Report:
    faces: bool


@dataclass
class Audit:
    margin: Annotated[float, _number("a ratio above 1", lambda x: x > 1)]
    auc_margin: Share


@dataclass
class Alignment:
    discard: Share
    sweep_images: Whole
    sweep: dict[Literal["shift", "rotation", "scale", "landmark_noise"], list[float]]


@dataclass(kw_only=True)
class EvalOptions(StudyOptions):
    mlflow: Tracking
    study: Literal["quality", "bias", "alignment"]
    report: Report
    audit: Audit
    calibration: Path | None
    alignment: Alignment | None
    train_seed: Whole
    reuse: bool


@dataclass
class Validation:
    people: Annotated[float, _number("at least 0.2 and below 1", lambda x: 0.2 <= x < 1)]
    max_images: Count
    starting_fnmr: Share


@dataclass(kw_only=True)
class TrainOptions(DataOptions):
    mlflow: Tracking
    preset: str
    reuse: bool
    validation: Validation
    workers: Whole
    memory_gb: Gigabytes


@dataclass(kw_only=True)
class CompareOptions:
    input: Path | None
    out: Path
    overwrite: bool
    metric: Literal["auc_n", "pauc"]
    convention: Literal["fixed", "refit", "images"]
    limit: Limit
    fmr: Share | None
    scorers: list[str] | None
    curves: list[str] | None
    names: list[str]


OPTIONS: dict[str, type] = {
    "eval": EvalOptions,
    "train": TrainOptions,
    "score": ScoreOptions,
    "calibrate": CalibrateOptions,
    "export": ExportOptions,
    "compare": CompareOptions,
}
