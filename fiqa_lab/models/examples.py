"""The faces that a model learns from: who is held out, their embeddings, and degraded views."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from fiqa_lab.config import model_settings
from fiqa_lab.data.dataset import Dataset, Reader
from fiqa_lab.data.degrade import Degradation, degrade_at_random, generator
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.errors import UserError
from fiqa_lab.faces.aligner import Aligner
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.pipeline.copies import distinct_images, near_copy_notes
from fiqa_lab.pipeline.parts import Parts
from fiqa_lab.pipeline.photos import Photos
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Method

LEAST_HELD_OUT = 0.2


class Views(Degradation):
    """The image ``k/name`` is the k-th view of ``name``: view 0 as it is, the others degraded."""

    def recipe(self, name: str) -> tuple[object, ...]:
        return "view", name.split("/")[0], self.seed

    def __call__(self, image: np.ndarray, name: str) -> np.ndarray:
        view = int(name.split("/")[0])
        return degrade_at_random(image, generator(self.seed, view, image)) if view else image


def _read_view(read: Reader, name: str) -> bytes:
    return read(name.split("/", 1)[1])


class Crops:
    """Cuts faces from their photographs, and keeps up to ``memory`` gigabytes of those decoded."""

    def __init__(self, photos: Photos, faces: np.ndarray, aligner: Aligner, memory: float) -> None:
        self.photos, self.faces, self.aligner = photos, faces, aligner
        self._kept: dict[int, np.ndarray] = {}
        self._room = memory * 1e9

    def photo(self, row: int) -> np.ndarray:
        if (image := self._kept.get(row)) is None:
            image = self.photos.load(row)
            if image.nbytes < self._room:
                self._kept[row], self._room = image, self._room - image.nbytes
        return image

    def __call__(self, row: int, size: int) -> np.ndarray:
        return self.aligner.crop(self.photo(row), self.faces[row], size)


@dataclass
class Examples:
    """One row per view of each usable image. The first rows are the images themselves.

    Attributes:
        source: The row of the undegraded image that each row shows.
        held_out: Marks the rows of the validation people.
        embeddings: The recogniser's raw embeddings.
        counts: How many images and people were used or left out, and why.
    """

    cfg: DictConfig
    parts: Parts
    recognizer: Recognizer
    aligner: Aligner
    dataset: Dataset
    crops: Crops
    names: np.ndarray
    person: np.ndarray
    source: np.ndarray
    held_out: np.ndarray
    embeddings: np.ndarray
    counts: dict[str, int]
    notes: list[str]

    def __post_init__(self) -> None:
        self.unit = unit_length(self.embeddings)
        self.clean = self.source == np.arange(len(self.source))
        self.has_mate = np.bincount(self.person[self.clean])[self.person] > 1
        self.teachers: list[Method] = []

    def scores(self, scorer: Method, rows: np.ndarray) -> np.ndarray:
        """A teacher's scores for the marked rows, through the cache; NaN elsewhere."""
        self.teachers.append(scorer)
        pipeline = Pipeline(self.dataset.select(rows), self.cfg)
        ready = self.aligner.name if self.aligner.name in ("none", "landmarks") else None
        crop = self.parts.scorer_aligner(scorer, self.parts.one("aligner"), self.recognizer, ready)
        if not self.clean.all():  # a degraded view keeps the face that was found in its image
            crop = self.parts.on_given_faces(crop)
        results = pipeline.score(scorer, crop)
        pipeline.run()
        columns = list(results().values())
        if len(columns) != 1:
            raise UserError(f"A teacher must give one score per image, not {len(columns)}.")
        scores = np.full(len(rows), np.nan)
        scores[rows] = columns[0].values
        return scores

    def teacher(self) -> Method:
        return self.parts.scorer(self.parts.one("scorer"), self.recognizer.name)


def check(dataset: Dataset, cfg: DictConfig) -> None:
    """Refuses a data set that cannot be trained on, before any work."""
    if dataset.read is None or dataset.templates is not None:
        raise UserError("Training needs images labelled by person, as in dataset=folder.")
    if not LEAST_HELD_OUT <= cfg.validation.people < 1:
        raise UserError(f"validation.people must be at least {LEAST_HELD_OUT} and below 1.")
    if model_settings(cfg).get("views") and dataset.degradation:
        raise UserError(
            "This model degrades images itself: set model.views=0 or drop degradation=."
        )
    _hold_out(dataset.people(), cfg)


def prepare(dataset: Dataset, parts: Parts, cfg: DictConfig, views: int) -> Examples:
    person, recognizer = dataset.people(), parts.recognizer(parts.one("recognizer"))
    aligner = parts.aligner(parts.one("aligner"), recognizer, dataset.aligner)
    pipeline = Pipeline(dataset, cfg)
    stage = pipeline.embed(recognizer, aligner)
    pipeline.fingerprint()
    pipeline.run()
    found = stage.status() == "ok"
    if not found.any():
        raise stage.detection.nothing_scored()
    distinct, notes = distinct_images(pipeline)
    usable = found & distinct
    try:
        _hold_out(person[usable], cfg)
    except UserError as error:
        raise UserError("\n".join([str(error), *notes])) from error
    faces = np.stack([stage.detection.faces(row)[0] for row in np.flatnonzero(usable).tolist()])
    hashes = list(compress(pipeline.photos.content, usable))
    dataset = replace(dataset.select(usable), hashes=hashes)
    person = pd.factorize(person[usable])[0]
    embeddings, held_out = stage.array()[usable], _hold_out(person, cfg)
    counts = {
        "images": len(dataset),
        "failed_images": int(np.sum(~found)),
        "people": int(person.max() + 1),
        "people_with_one_image": int(np.sum(np.bincount(person) == 1)),
        "validation_people": len(np.unique(person[held_out])),
    }

    names, source = dataset.images["image"].to_numpy(), np.tile(np.arange(len(dataset)), views + 1)
    notes = [*dataset.notes, *notes]
    if not dataset.demo:
        notes += near_copy_notes(unit_length(embeddings), person, names)
    if views:
        assert dataset.read is not None
        listed = pd.DataFrame(
            {"image": [f"{k}/{name}" for k in range(views + 1) for name in names]}
        )
        dataset = Dataset(listed, partial(_read_view, dataset.read), faces=faces[source])
        dataset.hashes = hashes * (views + 1)
        dataset.aligner, dataset.degradation = "landmarks", Views([], seed=cfg.seed)
        degraded = Pipeline(dataset.select(np.arange(len(source)) >= len(names)), cfg)
        stage = degraded.embed(recognizer, parts.on_given_faces(aligner))
        degraded.run()
        embeddings = np.concatenate([embeddings, stage.array()])
    crops = Crops(Photos(dataset), faces[source], aligner, cfg.memory_gb)
    return Examples(
        cfg,
        parts,
        recognizer,
        aligner,
        dataset,
        crops,
        names[source],
        person[source],
        source,
        held_out[source],
        embeddings,
        counts,
        notes,
    )


def _hold_out(person: np.ndarray, cfg: DictConfig) -> np.ndarray:
    paired = np.flatnonzero(np.bincount(person) > 1)
    count = math.ceil(cfg.validation.people * len(paired))
    if len(paired) - count < 2:
        raise UserError(
            f"There are {len(paired)} people with two or more usable images. Training needs two, "
            "and more to hold out for validation."
        )
    return np.isin(person, np.random.default_rng(cfg.seed).permutation(paired)[:count])


def validation_rows(examples: Examples) -> np.ndarray:
    """A seeded draw of the held-out images, each also in one degraded view if there are any."""
    images, seed = np.flatnonzero(examples.clean & examples.held_out), examples.cfg.seed
    most = examples.cfg.pairs.max_per_identity
    images = images[draw_per_person(examples.person[images], most, seed)]
    turn = np.random.default_rng(seed).permutation(examples.person.max() + 1)
    images = images[np.argsort(turn[examples.person[images]], kind="stable")]
    images = images[: examples.cfg.validation.max_images]
    return images if examples.clean.all() else np.r_[images, images + examples.clean.sum()]
