"""``calibrate``: a quality threshold for your data, by target discard rate or target FNMR."""

import shlex
from functools import partial

import numpy as np
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.data import dataset_name, input_files
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config import checks
from fiqa_lab.config.options import CalibrateOptions
from fiqa_lab.core.calibration import NO_ALIGNER, Calibration, reference_set
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.population import EVERYONE, Population
from fiqa_lab.errors import UserError
from fiqa_lab.formats import calibration as calibration_format
from fiqa_lab.pipeline.copies import distinct_images
from fiqa_lab.pipeline.pipeline import Pipeline, is_main_process
from fiqa_lab.report import terminal
from fiqa_lab.report.calibration import describe
from fiqa_lab.store.outputs import file_output
from fiqa_lab.studies.calibration import Calibrator, shared_calibration
from fiqa_lab.studies.evidence import Rating, gather, ratings_of
from fiqa_lab.studies.measures.verification import Trial
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.undefined import no_threshold

Rated = tuple[dict[str, Rating], Population, Trial | None]


def run(cfg: DictConfig) -> None:
    options, builder = checks.options(CalibrateOptions, cfg), Builder(cfg)
    target = {key: value for key, value in vars(options.target).items() if value is not None}
    if len(target) != 1:
        raise UserError("Set one target between 0 and 1: target.discard=0.1 or target.fnmr=0.01.")
    if options.input and "fnmr" in target:
        raise UserError(
            "target.fnmr needs several images of each person, as in dataset.root=PEOPLE.\n"
            "For unlabelled photographs, set target.discard."
        )
    for group in config.PARTS:
        builder.one(group)
    dataset, out = builder.dataset(with_recognizers=not options.input), options.out
    has_mates = dataset.pairs is not None or np.bincount(dataset.people()).max() > 1
    measures = "fnmr" in target or (has_mates and not options.input)
    rate = _with_errors if measures else _without_errors
    if not is_main_process():
        rate(dataset, builder, options)
        return

    inputs = partial(input_files, cfg, dataset)
    with file_output(out, calibration_format.load, options.overwrite, inputs) as output:
        ratings, population, trial = rate(dataset, builder, options)
        name, rating = next(iter(ratings.items()))
        rating.scorer.require_one_score()
        for note in (*population.notes, *rating.scorer.notes):
            if note != rating.scorer.history.caution:  # which comes last, where it is seen
                terminal.say(note, "Note: ")
        calibrator = Calibrator(
            name, rating.quality, population, trial, options.erc.resamples, options.seed
        )
        if "fnmr" in target:
            choice = calibrator.by_fnmr(target["fnmr"])
        else:
            choice = calibrator.by_discard(target["discard"])
        title = "unlabelled" if options.input else dataset_name(cfg)
        calibration = Calibration(
            threshold=choice.threshold,
            scorer=rating.scorer.fingerprint,
            aligner=rating.aligner.fingerprint if rating.aligner else NO_ALIGNER,
            recognizer=trial.system.recognizer if trial else None,
            target=target,
            match_threshold=float(trial.threshold) if trial else None,
            effects=list(calibrator.effects(choice)),
            reference=reference_set(f"the calibration set ({title})", calibrator.scores),
            files=builder.named_files(out.parent),
        )
        calibration_format.save(shared_calibration(calibration, population), output.draft)
        output.publish()

    describe(calibration)
    if caution := rating.scorer.history.caution:
        terminal.say(f"Wrote {out}, but for trials only. {caution}")
    elif calibrator.raises_fnmr(choice.threshold):
        terminal.say(
            f"Wrote {out}, but it lowers no error rate here, and there are too few errors to tell "
            f"whether {name} helps. Calibrate on more people before you rely on it."
        )
    else:
        print(f"Apply it with: score input=FOLDER {shlex.quote(f'calibration={out}')}")


def _with_errors(dataset: Dataset, builder: Builder, options: CalibrateOptions) -> Rated:
    protocol = Protocol(dataset, options, whole_set=True)
    (system,) = gather(builder.combinations(dataset), Pipeline(dataset, options), protocol)
    trial = Trial.run(system, protocol)
    if not np.isnan(trial.threshold):
        return system.ratings, protocol, trial
    why = no_threshold(trial.comparisons[EVERYONE].non_mated, trial.operating.fmr)
    if options.target.fnmr is not None:
        raise UserError(why)
    protocol.notes.append(why)
    return system.ratings, protocol, None


def _without_errors(dataset: Dataset, builder: Builder, options: CalibrateOptions) -> Rated:
    """Scores alone, as ``score`` gives them. No recogniser is loaded unless the scorer reads it."""
    population, scorer = Population(dataset, options), builder.only_scorer()
    aligner = builder.scorer_aligner(scorer, builder.one("aligner"), ready=dataset.aligner)
    builder.refuse_idle_aligners()
    pipeline = Pipeline(dataset, options)
    results = pipeline.score(scorer, aligner)
    pipeline.pixel_hashes()
    pipeline.run()
    if not pipeline.has_face().any():
        raise pipeline.detect(aligner).nothing_scored()
    counted, notes = distinct_images(pipeline)
    population.count_only(counted)
    population.notes += [*notes, "Without mated pairs, no recogniser's errors are measured."]
    return ratings_of(scorer, aligner, results()), population, None
