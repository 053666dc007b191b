"""``calibrate``: a quality threshold for your data, by target discard rate or target FNMR."""

from functools import partial
from pathlib import Path

import numpy as np
from omegaconf import DictConfig

from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.copies import distinct_images
from fiqa_lab.pipeline.parts import Parts, input_files, load_checked
from fiqa_lab.pipeline.pipeline import Pipeline, is_main_process
from fiqa_lab.pipeline.scoring import chosen_scorer, identity
from fiqa_lab.report import terminal
from fiqa_lab.report.calibration import describe
from fiqa_lab.store.calibration import Calibration, reference_set
from fiqa_lab.store.outputs import file_output
from fiqa_lab.studies.calibration import Calibrator
from fiqa_lab.studies.curves import operating_point
from fiqa_lab.studies.evidence import Rating, gather
from fiqa_lab.studies.population import Population
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.verification import Trial


def run(cfg: DictConfig) -> None:
    target = {key: value for key, value in cfg.target.items() if value is not None}
    if len(target) != 1 or not all(isinstance(x, float) and 0 < x < 1 for x in target.values()):
        raise UserError("Set one target between 0 and 1: target.discard=0.1 or target.fnmr=0.01.")
    if cfg.input and "fnmr" in target:
        raise UserError(
            "target.fnmr needs several images of each person, as in dataset.root=PEOPLE.\n"
            "For unlabelled photographs, set target.discard."
        )
    parts = Parts(cfg)
    for group in ("recognizer", "aligner", "scorer"):
        parts.one(group)
    dataset, out = load_checked(parts), Path(cfg.out)
    has_mates = not cfg.input and (
        dataset.pairs is not None or np.bincount(dataset.people()).max() > 1
    )
    rate = _with_errors if has_mates or "fnmr" in target else _without_errors
    if not is_main_process():
        rate(dataset, parts)
        return

    inputs = partial(input_files, cfg, dataset)
    with file_output(out, Calibration.load, cfg.overwrite, inputs) as output:
        ratings, population, trial = rate(dataset, parts)
        if len(ratings) > 1:
            raise UserError("calibrate takes one scorer, but the file has several columns.")
        ((name, rating),) = ratings.items()
        for note in (*population.notes, *rating.method.notes):
            terminal.say(note, "Note: ")
        calibrator = Calibrator(
            name, rating.quality, population, trial, cfg.erc.resamples, cfg.seed
        )
        if "fnmr" in target:
            choice = calibrator.by_fnmr(target["fnmr"])
        else:
            choice = calibrator.by_discard(target["discard"])
        title = "unlabelled" if cfg.input else cfg.dataset.name
        calibration = Calibration(
            threshold=choice.threshold,
            scorer=identity(rating.method),
            aligner=identity(rating.aligner) if rating.aligner else {"name": "none"},
            recognizer=trial.system.recognizer if trial else None,
            target=target,
            match_threshold=float(trial.threshold) if trial else None,
            effects=list(calibrator.effects(choice)),
            reference=reference_set(f"the calibration set ({title})", calibrator.scores),
        )
        calibration.save(output.draft)
        output.publish()

    describe(calibration)
    if calibrator.raises_fnmr(choice.threshold):
        terminal.say(
            f"Wrote {out}, but it lowers no error rate here, and there are too few errors to tell "
            f"whether {name} helps. Calibrate on more people before you rely on it."
        )
    else:
        print(f"Apply it with the same scorer and settings: score input=FOLDER calibration={out}")


def _with_errors(
    dataset: Dataset, parts: Parts
) -> tuple[dict[str, Rating], Population, Trial | None]:
    cfg = parts.cfg
    operating, protocol = operating_point(cfg), Protocol(dataset, cfg, whole_set=True)
    (system,) = gather(parts, Pipeline(protocol.dataset, cfg), protocol)
    return system.ratings, protocol, Trial.run(system, protocol, operating)


def _without_errors(
    dataset: Dataset, parts: Parts
) -> tuple[dict[str, Rating], Population, Trial | None]:
    """Scores alone, as ``score`` gives them. No recogniser is loaded unless the scorer reads it."""
    population, scorer = Population(dataset, parts.cfg), chosen_scorer(parts)
    aligner = parts.scorer_aligner(scorer, parts.one("aligner"), ready=dataset.aligner)
    parts.refuse_idle_aligners()
    pipeline = Pipeline(dataset, parts.cfg)
    results = pipeline.score(scorer, aligner)
    pipeline.fingerprint()
    pipeline.run()
    if not pipeline.has_face().any():
        raise pipeline.detect(aligner).nothing_scored()
    counted, notes = distinct_images(pipeline)
    population.count_only(counted)
    population.notes += notes
    ratings = {name: Rating(scorer, aligner, s, s.values) for name, s in results().items()}
    return ratings, population, None
