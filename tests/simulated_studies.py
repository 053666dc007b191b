"""Small simulated studies of every kind, each from a seed, measured by the real statistics."""

import functools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.pipeline.scores import Scores
from fiqa_lab.store.history import TrainingHistory
from fiqa_lab.studies.evidence import NO_RECOGNIZER, Rating, System
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.study import Study

LABELS = {
    "sex": ["female", "male"],
    "phone": ["old", "new model", "<b>&"],
    "desk": ["0", "1"],
    "race": ["Black", "East Asian", "Indian", "White", "南方"],
}
#: The noise in each scorer's estimate of the true quality. A negative one has its scores reversed.
NOISE = {"sharp": 0.5, "twin": 0.55, "vague": 2.5, "blind": 100, "reversed": -0.5}
CALIBRATED_SHARES = [0, 0.01, 0.049, 0.05, 0.1, 0.2, 0.35, 0.77, 1]


@functools.cache
def _default_options():
    words = [
        "dataset=bfw",
        "erc.fmr=0.05",
        "erc.resamples=39",
        "erc.shuffles=19",
        "erc.limits=[0.2]",
    ]
    return checks.options(EvalOptions, config.compose("eval", words))


def simulated_study(seed):
    """Returns a study's results, and the labels of its images."""
    rng = np.random.default_rng(seed)
    people = rng.choice([12, 60, 250, 600], p=[0.1, 0.15, 0.35, 0.4])
    person = np.repeat(np.arange(people), rng.choice([1, 3], p=[0.15, 0.85]))
    images = pd.DataFrame({"image": np.arange(len(person)), "identity": person}).astype(str)
    attributes = [
        str(name) for name in rng.permutation([*LABELS, "age"])[: rng.choice([0, 1, 1, 2])]
    ]
    is_harmed = _add_labels(images, person, attributes, rng)

    quality = 0.6 * rng.normal(size=people)[person] + 0.8 * rng.normal(size=len(person))
    is_dark = is_harmed & (rng.random(len(person)) < rng.choice([0, 0.6], p=[0.8, 0.2]))
    quality -= 3 * is_dark
    has_face = rng.random(len(person)) >= rng.choice([0, 0.02, 0.5], p=[0.6, 0.3, 0.1]) * is_harmed

    names = list(rng.permutation([*NOISE, "random", "flat"])[: rng.integers(1, 4)])
    ratings = {}
    for name in map(str, names):
        scores = _scores(name, quality, is_harmed, images, rng)
        scores = Scores.of(scores, np.where(has_face, "ok", "no_face"))
        scorer = SimpleNamespace(
            recognizer=None,
            notes=[],
            kind_of_quality="utility",
            history=TrainingHistory(),
            needs_pixels=False,
        )
        reasons = np.where(is_dark, "dark", "").astype(object) if name == "sharp" else None
        ratings[name] = Rating(scorer, None, scores, scores.values, reasons)
    if rng.random() < 0.5:
        rating = ratings[rng.choice(names)]
        share = rng.choice(CALIBRATED_SHARES)
        ranked = np.r_[np.sort(rating.quality[has_face]), np.nanmax(rating.quality) + 1]
        rating.calibrated_threshold = float(ranked[round(share * (len(ranked) - 1))])

    systems = []
    if len(person) == people and rng.random() < 0.7:
        systems.append(System(NO_RECOGNIZER, "none", None, has_face, has_face, ratings))
    for name in ["alpha", "beta"][: 0 if systems else rng.choice([1, 2], p=[0.85, 0.15])]:
        embeddings = _embeddings(person, quality, rng)
        systems.append(System(name, "mtcnn", embeddings, has_face, has_face, ratings))

    options = replace(_default_options(), groups=attributes, seed=seed)
    options.pairs = replace(options.pairs, name="sampled", non_mated=3000)
    protocol = StudyProtocol(Dataset(images, read=str.encode), options, needs_mates=False)
    study = Study([], protocol, options)
    study.systems = systems
    about = {"settings": {}, "title": "simulated", "scorers": {}}
    return study.results("simulated", None, about), images


def _add_labels(images, person, attributes, rng):
    """Adds a column for each attribute, and returns a mask of the group that fares worst."""
    people = person[-1] + 1
    images["age"] = rng.integers(18, 80, people)[person].astype(str)
    is_harmed = np.zeros(len(person), bool)
    for name in [name for name in attributes if name in LABELS]:
        labels = rng.choice(LABELS[name], people).astype(object)
        labels[: rng.choice([0, 1, 4], p=[0.7, 0.15, 0.15])] = "rare"
        images[name] = labels[person]
        is_harmed = labels[person] == rng.choice(LABELS[name])
    return is_harmed


def _scores(name, quality, is_harmed, images, rng):
    if name == "flat":
        return 1 + 1e-9 * quality
    if name == "random":
        return rng.random(len(quality))
    noise = NOISE[name]
    scores = np.sign(noise) * (quality + noise * rng.normal(size=len(quality)))
    scores -= rng.choice([0, 0, 0.4, 0.9, 6, -1]) * is_harmed
    scores -= rng.choice([0, 0, 0.03]) * images["age"].astype(int).to_numpy()
    return np.round(scores) if rng.random() < 0.1 else scores


def _embeddings(person, quality, rng):
    """Returns embeddings whose noise grows as quality falls. The good ones may look alike."""
    size = 16
    noise = rng.choice([0.2, 0.9, 1, 3], p=[0.1, 0.4, 0.4, 0.1]) * np.exp(-0.5 * quality)
    centres = rng.normal(size=(person[-1] + 1, size)) + rng.choice([0, 1.0])
    embeddings = centres[person] + 0.7 * noise[:, None] * rng.normal(size=(len(person), size))
    return (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).astype("f4")
