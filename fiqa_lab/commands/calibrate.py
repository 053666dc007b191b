"""The command ``calibrate``, which chooses a quality threshold on the user's own face images.

An *aligner* finds and crops each face, and a *scorer* rates its quality. Faces that score below the
quality threshold are to be discarded. The user sets one of three targets for that threshold:

- ``target.discard=0.1`` discards a tenth of the images.
- ``target.fnmr=0.01`` discards enough to bring the FNMR (false non-match rate) down to 1%. That is
  the share of *mated* pairs, which show one person twice, that a *recogniser* (a face recognition
  network) fails to match. It matches two faces if their similarity is above a *match threshold*.
- ``target.threshold=0.5`` is the threshold itself, whose effects are only measured.

``rules=`` adds limits that a face must keep to whatever its score. The images that break them count
as discarded, in the target and in every figure.

The images are either ``dataset=``, which says who is in each image, or ``input=``, which is
photographs without any such labels. The quality threshold is stored with its scorer and its
measured effects, in a JSON file called a *calibration*. ``conf/calibrate.yaml`` lists the settings.
"""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.data import dataset_name, input_files
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.rules import meter_for, refuse_unusable_rules
from fiqa_lab.config.options import CalibrateOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.calibration import NO_ALIGNER, Calibration, reference_set
from fiqa_lab.core.rules import Rules, checked_rules, limited_components
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.population import EVERYONE, Population
from fiqa_lab.errors import UserError
from fiqa_lab.formats import calibration as calibration_format
from fiqa_lab.pipeline.copies import distinct_images
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.process.machines import is_main_process
from fiqa_lab.report import terminal
from fiqa_lab.report.calibration import print_calibration
from fiqa_lab.scorers.components import DEPEND_ON_SKIN, Components, skin_warning
from fiqa_lab.store.outputs import file_output
from fiqa_lab.studies.calibration import Calibrator, calibration_for_sharing
from fiqa_lab.studies.evidence import Rating, gather_systems, ratings_of
from fiqa_lab.studies.measures.verification import Trial
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.rule_breaks import RuleBreaks, RuleCheck
from fiqa_lab.studies.undefined import no_threshold_note


class _ScoredData(NamedTuple):
    """What the networks found in the data set.

    Attributes:
        ratings: The scores of all images, under the name of each of the scorer's outputs. If it has
            several outputs, the quality score is the first.
        population: Who is in each image, their groups (such as their sex), and which images remain
            once duplicates are left out.
        trial: The recogniser's similarities for pairs of the images, with its match threshold. It
            is ``None`` if the recogniser's errors cannot be measured.
        breaks: Which rules each image breaks, if there are rules.
    """

    ratings: dict[str, Rating]
    population: Population
    trial: Trial | None
    breaks: RuleBreaks | None


def run(cfg: DictConfig, options: CalibrateOptions) -> None:
    """Chooses the threshold, writes the calibration to ``out``, and prints its effects."""
    builder = Builder(cfg)
    target = _single_target(options)
    rules = checked_rules(options.rules)
    for part in config.PARTS:
        builder.only_name(part)  # refuses a list of several scorers, recognisers or aligners
    dataset = builder.dataset(with_recognizers=not options.input)
    # There are mated pairs if the data set lists pairs, or if anyone has more than one image.
    has_mates = dataset.pairs is not None or np.bincount(dataset.person_numbers()).max() > 1
    measures_errors = "fnmr" in target or (has_mates and not options.input)
    run_networks = _score_and_compare if measures_errors else _score_only
    components = _components_for(rules, builder)
    check = RuleCheck(rules, components)
    if not is_main_process():
        # With several GPUs, every process runs the networks, but only the main one writes.
        run_networks(dataset, builder, options, check)
        return

    # The calibration is written to a temporary file, ``output.draft``, which ``publish`` moves to
    # ``out``. That may replace an earlier calibration, but never one of this run's input files.
    inputs = partial(input_files, cfg, dataset)
    with file_output(options.out, calibration_format.load, options.overwrite, inputs) as output:
        ratings, population, trial, breaks = run_networks(dataset, builder, options, check)
        name, rating = next(iter(ratings.items()))
        rating.scorer.require_one_score()
        caution = rating.scorer.history.caution  # a warning, if the scorer failed its validation
        skin_warnings = [skin_warning(rule) for rule in rules if rule in DEPEND_ON_SKIN]
        for note in (*population.notes, *rating.scorer.notes, *skin_warnings):
            if note != caution:  # the caution is printed last, where it will be seen
                terminal.print_wrapped(note, "Note: ")
        calibrator = Calibrator(
            name, rating.quality, population, trial, options.erc.resamples, options.seed, breaks
        )
        if "fnmr" in target:
            choice = calibrator.by_fnmr(target["fnmr"])
        elif "discard" in target:
            choice = calibrator.by_discard(target["discard"])
        else:
            choice = calibrator.fixed(rating.scorer.oriented(target["threshold"]))
        title = "unlabelled" if options.input else dataset_name(cfg)
        calibration = Calibration(
            threshold=choice.threshold,
            scorer=rating.scorer.fingerprint,
            aligner=rating.aligner.fingerprint if rating.aligner else NO_ALIGNER,
            recognizer=trial.system.recognizer if trial else None,
            target=target,
            match_threshold=float(trial.threshold) if trial else None,
            effects=list(calibrator.effects(choice)),
            # The distribution of these scores, against which a new score gets its percentile.
            reference=reference_set(f"the calibration set ({title})", calibrator.scores),
            files=builder.named_files(options.out.parent),
            baseline=calibrator.baseline(choice.threshold),
            aligner_choice=builder.only_name("aligner"),
            rules=rules,
            component_models=components.meter.checksums if components else {},
        )
        calibration_format.save(calibration_for_sharing(calibration, population), output.draft)
        output.publish()

    print_calibration(calibration, calibrator.shares_by_rule())
    _print_advice(options.out, calibrator, choice.threshold, caution)


def _single_target(options: CalibrateOptions) -> dict[str, float]:
    """Returns the one target that is set, such as ``{"discard": 0.1}``."""
    target = {key: value for key, value in vars(options.target).items() if value is not None}
    if len(target) != 1:
        raise UserError(
            "Set one target: a share of images to reject, as in target.discard=0.1, an error rate, "
            "as in target.fnmr=0.01, or the lowest score to accept, as in target.threshold=0.5."
        )
    if options.input and "fnmr" in target:
        raise UserError(
            "target.fnmr needs several images of each person, as in dataset.root=PEOPLE.\n"
            "For unlabelled photographs, set target.discard or target.threshold."
        )
    return target


def _components_for(rules: Rules, builder: Builder) -> Components | None:
    """Returns the scorer of the components that the rules limit, if they limit any."""
    names = limited_components(rules)
    if not names:
        return None
    entry = builder.entry("scorer", config.COMPONENTS_SCORER)
    return Components.of_meter(meter_for(names, entry, checksums=None))


def _request_breaks(
    check: RuleCheck, pipeline: Pipeline, aligner: Aligner | None
) -> Callable[[], RuleBreaks | None]:
    """Asks the pipeline for what any rules need, and returns a function to call after its run."""
    if not check.rules:
        return lambda: None
    refuse_unusable_rules(check.rules, aligner, pipeline.photos.dataset.templates is not None)
    assert aligner
    return check.request(pipeline, aligner)


def _score_and_compare(
    dataset: Dataset, builder: Builder, options: CalibrateOptions, check: RuleCheck
) -> _ScoredData:
    """Scores the images, and compares their pairs with the recogniser to measure its errors.

    Setting the match threshold takes many pairs of different people. If there are too few, errors
    cannot be measured. With ``target.fnmr`` that raises ``UserError``. With another target it only
    adds a note, and the result has no ``trial``.
    """
    # ``protocol`` is a ``Population`` that also says which pairs of images to compare. ``system``
    # holds what the recogniser and the scorer gave for each image.
    protocol = StudyProtocol(dataset, options, whole_set=True)
    (combination,) = builder.combinations(dataset)
    ((_, aligner),) = combination.scorers
    pipeline = Pipeline(dataset, options)
    read_breaks = _request_breaks(check, pipeline, aligner)
    (system,) = gather_systems([combination], pipeline, protocol)
    trial = Trial.run(system, protocol)
    if not np.isnan(trial.threshold):
        return _ScoredData(system.ratings, protocol, trial, read_breaks())
    note = no_threshold_note(trial.comparisons[EVERYONE].non_mated_count, trial.operating_point.fmr)
    if options.target.fnmr is not None:
        raise UserError(note)
    protocol.notes.append(note)
    return _ScoredData(system.ratings, protocol, None, read_breaks())


def _score_only(
    dataset: Dataset, builder: Builder, options: CalibrateOptions, check: RuleCheck
) -> _ScoredData:
    """Scores the images without comparing any. A recogniser runs only if the scorer needs it."""
    population = Population(dataset, options)
    scorer = builder.only_scorer()
    aligner = builder.scorer_aligner(
        scorer, builder.only_name("aligner"), dataset_aligner=dataset.aligner
    )
    builder.refuse_unused_aligner_settings()
    pipeline = Pipeline(dataset, options)
    # The next three calls only request work, which ``pipeline.run`` then carries out.
    collect_scores = pipeline.score(scorer, aligner)
    read_breaks = _request_breaks(check, pipeline, aligner)
    pipeline.pixel_hashes()  # so that duplicate images can be found
    pipeline.run()
    if not pipeline.has_face().any():
        detections = pipeline.detect(aligner)
        raise detections.nothing_scored_error()  # its message says why the images failed
    counted, notes = distinct_images(pipeline)
    population.count_only(counted)
    population.notes += [*notes, "Without mated pairs, no recogniser's errors are measured."]
    return _ScoredData(
        ratings_of(scorer, aligner, collect_scores()), population, None, read_breaks()
    )


def _print_advice(out: Path, calibrator: Calibrator, threshold: float, caution: str | None) -> None:
    """Prints how to apply the calibration in ``out``, or else why not to rely on it.

    Args:
        caution: A warning, if the scorer's validation after training did not show that discarding
            by its scores reduces errors.
    """
    if caution:
        terminal.print_wrapped(f"Wrote {out}, but for trials only. {caution}")
    elif calibrator.raises_fnmr(threshold):
        terminal.print_wrapped(
            f"Wrote {out}, but it lowers no error rate here, and there are too few errors to tell "
            f"whether {calibrator.scorer} helps. Calibrate on more people before you rely on it."
        )
    else:
        print(f"Apply it with: score input=FOLDER {shlex.quote(f'calibration={out}')}")
