"""Each command's own settings, as typed objects.

A field has the name of a key in the command's YAML file in ``conf/``, which gives its default. The
types here say which values are allowed. This is the only module in ``config/`` that the code which
computes results may import. That code gets these objects, and never the whole tree of settings.

A *scorer* gives a face image a quality score, and images below a *quality threshold* are discarded.
A *recogniser* says that two faces match if their similarity is above a *match threshold*. The *FMR*
(false match rate) is the share of pairs of different people that match. The *FNMR* (false non-match
rate) is the share of pairs of one person that do not. A *study*, one run of ``eval``, measures how
the FNMR falls as a scorer's worst images are discarded.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator

T = TypeVar("T")
#: The settings of Lightning's Trainer that apply outside training too.
HARDWARE = ("accelerator", "devices", "num_nodes", "strategy")


def _number(description: str, is_allowed: Callable[[float], bool]) -> BeforeValidator:
    """Returns a pydantic validator that accepts only the numbers for which ``is_allowed`` is true.

    Args:
        description: The end of the error message "KEY must be ...", such as "a number above 0".
    """

    def check(value: object) -> object:
        if not (isinstance(value, int | float) and is_allowed(value)):
            raise ValueError(description)
        return value

    return BeforeValidator(check)


def _workers(value: object) -> object:
    """Accepts a number of workers, or ``auto``."""
    if value != "auto" and not (isinstance(value, int) and value >= 0):
        raise ValueError("auto, or a whole number from 0")
    return value


def _as_list(value: object) -> list[object]:
    """Returns a list as it is, and a single value in a list.

    An empty list is not allowed. It becomes ``[[]]``, whose one item then fails the type check.
    """
    return value if isinstance(value, list) and value else [value]


WholeFromZero = Annotated[int, _number("a whole number from 0", lambda x: x >= 0)]
WholeFromOne = Annotated[int, _number("a whole number from 1", lambda x: x >= 1)]
WholeFromTwo = Annotated[int, _number("a whole number from 2", lambda x: x >= 2)]
Share = Annotated[float, _number("a share between 0 and 1", lambda x: 0 < x < 1)]
ShareUpToOne = Annotated[float, _number("a share above 0 and up to 1", lambda x: 0 < x <= 1)]
Proportion = Annotated[float, _number("a share from 0 to 1", lambda x: 0 <= x <= 1)]
NonNegative = Annotated[float, _number("a number from 0", lambda x: 0 <= x < math.inf)]
Positive = Annotated[float, _number("a number above 0", lambda x: x > 0)]
Finite = Annotated[float, _number("a number", math.isfinite)]
Seconds = Annotated[float, _number("seconds from 0", lambda x: x >= 0)]
Gigabytes = Annotated[float, _number("a number of gigabytes from 0", lambda x: x >= 0)]
OneOrMore = Annotated[list[T], BeforeValidator(_as_list)]


@dataclass(kw_only=True)
class RuntimeOptions:
    """How networks are run. None of these settings changes a result.

    Attributes:
        cache: Whether detections, embeddings and scores are kept on disk for later runs.
        batch_size: The number of images in one step.
        trainer: The arguments of Lightning's Trainer.
        cache_features_gb: The disk space for keeping the outputs of recognisers' inner layers,
            which some scorers use. 0 keeps none.
    """

    cache: bool
    batch_size: WholeFromOne
    trainer: dict[str, Any]
    cache_features_gb: Gigabytes = 0


@dataclass(kw_only=True)
class Options(RuntimeOptions):
    """The settings of every command that runs a network.

    Attributes:
        seed: Seeds everything random.
        overwrite: Whether an earlier result in ``out`` may be replaced.
        out: The file or folder to write.
    """

    seed: WholeFromZero
    overwrite: bool
    out: Path


@dataclass
class VideoOptions:
    """How ``score`` treats a video. A track is one face, followed from frame to frame.

    Attributes:
        rate: The most frames a second to assess.
        best_frames: How many best frames to keep of each track.
        gap: The least time between two of those, in seconds.
    """

    rate: Positive
    best_frames: WholeFromOne
    gap: Seconds


@dataclass(kw_only=True)
class ScoreOptions(Options):
    """The settings of ``score``.

    Attributes:
        input: An image, a video, a folder, or a text file of paths.
        faces: Whether to score each image's most prominent face, or all its faces.
        best: Whether to keep only each folder's best image, and each track's best frames. A track
            is one face, followed through a video.
        components: Whether to also rate single properties of each face, such as its pose. The
            standard ISO/IEC 29794-5 defines these *quality components*.
        calibration: A file with a quality threshold, by which each face is accepted or rejected.
        contact_sheet: An image file in which to draw the faces, sorted by score.
        save_frames: A folder in which to save each track's best frames.
        video: The settings for videos.
    """

    input: str | None
    faces: Literal["central", "all"]
    best: bool
    components: bool
    calibration: Path | None
    contact_sheet: Path | None
    save_frames: Path | None
    video: VideoOptions


@dataclass(kw_only=True)
class ExportOptions(Options):
    """The settings of ``export``, which packs a scorer for use elsewhere.

    Attributes:
        calibration: A file with a quality threshold, which is then exported with the scorer.
    """

    calibration: Path | None


@dataclass
class PairOptions:
    """Which pairs of images are compared.

    Attributes:
        name: ``all`` pairs, a ``sampled`` subset, the data set's ``official`` list, or ``auto`` to
            choose among those by the data set.
        max_per_identity: The most images of one person that are paired.
        mated: How many pairs of the same person to sample.
        non_mated: How many pairs of different people to sample.
    """

    name: Literal["auto", "all", "sampled", "official"]
    max_per_identity: WholeFromTwo
    mated: WholeFromOne = 100_000
    non_mated: WholeFromZero = 300_000


@dataclass(kw_only=True)
class DataOptions(Options):
    """The settings of every command that reads a labelled data set.

    Attributes:
        pairs: Which pairs of images are compared.
        groups: The columns of labels, such as ``sex``, by which people are divided into groups that
            are compared with each other.
        usual_groups: The default for ``groups``. Any column that the data set lacks is skipped.
    """

    pairs: PairOptions
    groups: list[str] | None
    usual_groups: list[str]


@dataclass
class ErcOptions:
    """How error-versus-reject curves (ERC) are computed.

    Such a curve shows how the false non-match rate (FNMR) falls as poor images are discarded.

    Attributes:
        fmr: The false match rate at which the match threshold is set.
        starting_fnmr: If given, the match threshold is set to give this FNMR instead.
        resamples: The number of bootstrap resamples of people, for confidence intervals.
        convention: The ways to draw the curve. ``fixed`` sets the match threshold once. ``refit``
            sets it again after each step of discarding. For both, the x axis is the share of pairs
            discarded. ``images`` is like ``refit``, but its x axis is the share of images.
        limits: A curve is summed up by the area under it, from 0 to a limit on the discarded share,
            such as 0.2. One area is computed for each of these limits.
        shuffles: The number of permutations in the test of whether groups differ. Each one
            shuffles the group labels among the people. Whether a scorer helps one group less is
            tested only with 99 or more.
    """

    fmr: Share
    starting_fnmr: Share | None
    resamples: WholeFromZero
    convention: OneOrMore[Literal["fixed", "refit", "images"]] = field(default_factory=list)
    limits: OneOrMore[ShareUpToOne] = field(default_factory=list)
    shuffles: WholeFromZero = 0


@dataclass(kw_only=True)
class StudyOptions(DataOptions):
    """The settings that ``eval`` and ``calibrate`` share, as both measure recognition errors."""

    erc: ErcOptions


@dataclass
class TargetOptions:
    """What a quality threshold must achieve. The user sets one of the three.

    Attributes:
        discard: The largest share of the images that it may reject.
        fnmr: The false non-match rate that is to hold among the images that it keeps.
        threshold: The threshold itself, whose effects are then only measured.
    """

    discard: Share | None
    fnmr: Share | None
    threshold: Finite | None


@dataclass(kw_only=True)
class CalibrateOptions(StudyOptions):
    """The settings of ``calibrate``.

    Attributes:
        input: Unlabelled images, in place of a data set.
        target: What the threshold must achieve.
        rules: The limits that a face must keep to as well, by their names. They are unchecked.
    """

    input: str | None
    target: TargetOptions
    rules: dict[str, Any] = field(default_factory=dict)


@dataclass
class MlflowOptions:
    """Where results are logged in MLflow, and which private files may go to an MLflow server.

    Attributes:
        uri: The address of the database or server, if not the default one.
        experiment: The name of the MLflow experiment.
        upload_rows: Whether to send a server the tables that name images and people.
        upload_faces: Whether to send a server the report that shows faces.
    """

    uri: str | None
    experiment: str
    upload_rows: bool
    upload_faces: bool


@dataclass
class ReportOptions:
    """The settings of a report. ``faces`` says whether it shows any."""

    faces: bool


@dataclass
class AuditOptions:
    """How large a difference must be to matter.

    Attributes:
        margin: Two groups' rates count as practically equal if their ratio lies between
            ``1 / margin`` and ``margin``, such as 0.8 and 1.25.
        auc_margin: Two scorers or groups count as practically equal if their AUC_N differs by less
            than this. AUC_N is the average FNMR while the lowest-quality pairs are discarded,
            divided by the FNMR at the start. So 1 means that discarding did not help.
        score_margin: Two groups' mean scores count as practically equal if they differ by less than
            this many standard deviations of the scores.
    """

    margin: Annotated[float, _number("a ratio above 1", lambda x: x > 1)]
    auc_margin: Share
    score_margin: Annotated[float, _number("a number above 0", lambda x: x > 0)]


@dataclass
class AlignmentOptions:
    """The settings of the alignment study, which scores each face both aligned and only cropped.

    An aligned face is turned and scaled so that its eyes, nose and mouth lie at standard places.

    Attributes:
        discard: The quality threshold is set to reject this share of the aligned faces. The study
            then checks whether cropping changes which faces are rejected.
        sweep_images: The number of images that are also misaligned on purpose. 0 skips that.
        sweep: The amounts of each kind of misalignment to try.
    """

    discard: Share
    sweep_images: WholeFromZero
    sweep: dict[Literal["shift", "rotation", "scale", "landmark_noise"], list[float]]


@dataclass(kw_only=True)
class EvalOptions(StudyOptions):
    """The settings of ``eval``.

    Attributes:
        mlflow: Where the results are logged.
        study: The kind of study.
        report: The settings of its report.
        audit: How large a difference must be to matter.
        costs: When each scorer's time, parameters and FLOPs are measured: ``once`` (after which
            they come from the cache), ``again``, or ``never``.
        calibration: A file with a quality threshold. The study then also tests whether that
            threshold treats groups of people equally.
        threshold: Such a threshold as a plain number, for a scorer that has no calibration.
        alignment: The settings of the alignment study, if this is one.
        train_seed: Picks one model, if a scorer was trained with several seeds. It fills in
            ``${train_seed}`` in a path such as ``runs/${train_seed}/model.ckpt``.
        reuse: Whether to skip the work if ``out`` already holds a finished study with the same
            settings and inputs.
    """

    mlflow: MlflowOptions
    study: Literal["quality", "bias", "alignment"]
    report: ReportOptions
    audit: AuditOptions
    costs: Literal["once", "again", "never"]
    calibration: Path | None
    threshold: Finite | None
    alignment: AlignmentOptions | None
    train_seed: WholeFromZero
    reuse: bool


@dataclass
class ValidationOptions:
    """How a model is checked while it trains.

    Attributes:
        people: The share of people to hold out of training. Only those with several images count.
        max_images: The most images to validate on.
        starting_fnmr: The false non-match rate at which the match threshold is set.
    """

    people: Annotated[float, _number("a share from 0 and below 1", lambda x: 0 <= x < 1)]
    max_images: WholeFromOne
    starting_fnmr: Share


@dataclass(kw_only=True)
class TrainOptions(DataOptions):
    """The settings of ``train``, apart from the model's own.

    Attributes:
        mlflow: Where the training is logged.
        preset: Which of the model's sets of settings to use, such as ``laptop`` or ``paper``.
        reuse: Whether to skip the work if ``out`` already holds a finished model with the same
            settings and inputs.
        validation: How the model is checked while it trains.
        workers: The number of processes or threads that load batches, or ``auto`` to choose
            it by the number of cores.
        memory_gb: The memory in which decoded images are kept between epochs.
    """

    mlflow: MlflowOptions
    preset: str
    reuse: bool
    validation: ValidationOptions
    workers: Annotated[int | Literal["auto"], BeforeValidator(_workers)]
    memory_gb: Gigabytes


@dataclass(kw_only=True)
class CompareOptions:
    """The settings of ``compare``, which makes one table of scorers from many studies.

    Attributes:
        input: The folder below which the studies lie.
        out: The folder to write.
        overwrite: Whether an earlier comparison in ``out`` may be replaced.
        metric: What the cells show. ``pauc`` is the area under the curve of the FNMR against the
            share discarded. ``auc_n`` is the curve's average FNMR divided by its starting FNMR, so
            1 means that discarding did not help.
        convention: How the curve is drawn, as in ``ErcOptions``.
        limit: The shares discarded up to which the area is taken. Each gets its own columns.
        fmr: If given, only the studies at these false match rates are taken. Each rate gets its
            own columns.
        scorers: The scorers to list in the table, in order. By default, all are listed.
        curves: The scorers whose curves are plotted. By default, the best few are.
        names: New names to show for scorers, recognisers or data sets, each as ``OLD=NEW``.
        text_width: The width in centimetres that the LaTeX table may take. A wider one is split.
        report: Whether faces are shown.
    """

    input: Path | None
    out: Path
    overwrite: bool
    metric: Literal["auc_n", "pauc"]
    convention: Literal["fixed", "refit", "images"]
    limit: OneOrMore[ShareUpToOne]
    fmr: OneOrMore[Share] | None
    scorers: list[str] | None
    curves: list[str] | None
    names: list[str]
    text_width: Positive
    report: ReportOptions


#: The class of each command's settings.
OPTIONS: dict[str, type[Options | CompareOptions]] = {
    "eval": EvalOptions,
    "train": TrainOptions,
    "score": ScoreOptions,
    "calibrate": CalibrateOptions,
    "export": ExportOptions,
    "compare": CompareOptions,
}
