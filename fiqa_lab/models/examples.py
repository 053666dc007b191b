"""The faces that a model learns from: who is held out, their embeddings, and degraded views."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import pandas as pd

from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import Face
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.training_faults import FAULTS
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.data.population import Population
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.models.shared.views import with_views
from fiqa_lab.pipeline.copies import distinct_images, near_copy_notes
from fiqa_lab.pipeline.photos import Photos
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store.cache import Cache, cache_key


@dataclass
class Teacher:
    """A scorer that labels the examples, and the crop that it sees."""

    scorer: Scorer
    aligner: Aligner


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
        return self.aligner.crop(self.photo(row), Face(self.faces[row]), size)


@dataclass
class Examples:
    """One row per view of each usable image. The first rows are the images themselves.

    Attributes:
        source: The row of the undegraded image that each row shows.
        held_out: Marks the rows of the validation people.
        embeddings: The recogniser's raw embeddings.
        further: The other recognisers, if several teach, each with its embeddings.
        part: The place of each row's data set, if several were joined.
        faults: The strength of each of ``faults.FAULTS`` in each row.
        groups: For each attribute, the place of each row's label in sorted order, or -1.
        counts: How many images and people were used or left out, and why.
        least_reported_people: A smaller group has no part in validation's figures by group.
    """

    options: TrainOptions
    recognizer: Recognizer
    dataset: Dataset
    crops: Crops
    names: np.ndarray
    person: np.ndarray
    source: np.ndarray
    held_out: np.ndarray
    embeddings: np.ndarray
    groups: dict[str, np.ndarray]
    counts: dict[str, int]
    notes: list[str]
    further: list[tuple[Recognizer, np.ndarray]]
    part: np.ndarray
    part_names: list[str]
    faults: np.ndarray
    group_names: dict[str, list[str]]
    equalized: dict[str, dict[str, int]] = field(default_factory=dict)
    least_reported_people: int = 1

    def __post_init__(self) -> None:
        self.unit = unit_length(self.embeddings)
        self.clean = self.source == np.arange(len(self.source))
        self.has_mate = np.bincount(self.person[self.clean])[self.person] > 1

    def __len__(self) -> int:
        return len(self.source)

    def by_recognizer(self) -> list["Examples"]:
        """The same examples as each recogniser sees them."""
        seen = [(self.recognizer, self.embeddings), *self.further]
        return [replace(self, recognizer=r, embeddings=e, further=[]) for r, e in seen]

    def scores(self, teacher: Teacher, rows: np.ndarray | None = None) -> np.ndarray:
        """A teacher's scores for the marked rows, through the cache; NaN elsewhere."""
        rows = np.ones(len(self), bool) if rows is None else rows
        pipeline = Pipeline(self.dataset.select(rows), self.options)
        # A degraded view keeps the face that was found in its image.
        crop = teacher.aligner if self.clean.all() else teacher.aligner.on_given_faces()
        results = pipeline.score(teacher.scorer, crop)
        pipeline.run()
        scores = np.full(len(rows), np.nan)
        scores[rows] = next(iter(results().values())).values
        return scores

    def cached(self, make: Callable[[], np.ndarray], *recipe: object) -> np.ndarray:
        """An array that depends on the whole set of examples, by all that decides it."""
        if not self.options.cache:
            return make()
        everything = b"".join(self.crops.photos.digests).hex(), self.person.tolist()
        recipe += tuple(recognizer.fingerprint for recognizer, _ in self.further)
        cache = Cache(
            cache_key("labels", self.recognizer.fingerprint, self.crops.aligner.fingerprint)
        )
        key = cache_key(*everything, self.held_out.tolist(), self.options.seed, *recipe).encode()
        if key not in (found := cache.get([key])):
            np.save(file := io.BytesIO(), make())
            cache.put(found := {key: file.getvalue()})
        return np.load(io.BytesIO(found[key]))

    def validation_rows(self) -> np.ndarray:
        """A seeded draw of the held-out images, each also in one degraded view if there are any."""
        images, options = np.flatnonzero(self.clean & self.held_out), self.options
        most = options.pairs.max_per_identity
        images = images[draw_per_person(self.person[images], most, options.seed)]
        turn = np.random.default_rng(options.seed).permutation(self.person.max() + 1)
        images = images[np.argsort(turn[self.person[images]], kind="stable")]
        images = images[: options.validation.max_images]
        return images if self.clean.all() else np.r_[images, images + self.clean.sum()]


def check(dataset: Dataset, views: int, options: TrainOptions) -> None:
    """Refuses a data set that cannot be trained on, before any work."""
    if dataset.read is None or dataset.templates is not None:
        raise UserError("Training needs images labelled by person, as in dataset=folder.")
    if views and dataset.degradation:
        raise UserError(
            "This model degrades images itself: set model.views=0 or drop degradation=."
        )
    Population(dataset, options)
    _hold_out(dataset.people(), dataset.part_numbers(), options)


def prepare(
    dataset: Dataset,
    recognizers: list[Recognizer],
    aligner: Aligner,
    views: int,
    options: TrainOptions,
) -> Examples:
    person, population = dataset.people(), Population(dataset, options)
    pipeline = Pipeline(dataset, options)
    stages = [pipeline.embed(recognizer, aligner) for recognizer in recognizers]
    pipeline.pixel_hashes()
    pipeline.run()
    found, detection = np.all([s.status() == "ok" for s in stages], 0), stages[0].detection
    if not found.any():
        raise detection.nothing_scored()
    distinct, notes = distinct_images(pipeline)
    usable = found & distinct
    try:
        _hold_out(person[usable], dataset.part_numbers()[usable], options)
    except UserError as error:
        raise UserError("\n".join([str(error), *notes])) from error
    faces = np.stack([detection.faces(row)[0].row for row in np.flatnonzero(usable).tolist()])
    hashes = list(compress(pipeline.photos.content, usable))
    dataset = replace(dataset.select(usable), hashes=hashes)
    person = pd.factorize(person[usable])[0]
    embeddings, held_out = (
        [stage.array()[usable] for stage in stages],
        _hold_out(person, dataset.part_numbers(), options),
    )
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
        notes += near_copy_notes(unit_length(embeddings[0]), person, names)
    part, faults = dataset.part_numbers()[source], np.zeros((len(source), len(FAULTS)))
    part_names = list(dataset.parts)
    if views:
        dataset, faults = with_views(dataset, faces, aligner, views, options.seed)
        degraded = Pipeline(dataset.select(np.arange(len(source)) >= len(names)), options)
        stages = [degraded.embed(each, aligner.on_given_faces()) for each in recognizers]
        degraded.run()
        embeddings = [np.r_[e, stage.array()] for e, stage in zip(embeddings, stages, strict=True)]
        faces = np.asarray(dataset.faces)
    attributes = population.attributes
    return Examples(
        options=options,
        recognizer=recognizers[0],
        dataset=dataset,
        crops=Crops(Photos(dataset), faces, aligner, options.memory_gb),
        names=names[source],
        person=person[source],
        source=source,
        held_out=held_out[source],
        embeddings=embeddings[0],
        groups={name: population.numbers(name)[usable][source] for name in attributes},
        counts=counts,
        notes=notes,
        further=list(zip(recognizers, embeddings, strict=True))[1:],
        part=part,
        part_names=part_names,
        faults=faults,
        group_names=population.order,
    )


def _hold_out(person: np.ndarray, part: np.ndarray, options: TrainOptions) -> np.ndarray:
    """From the first data set alone, so that figures and percentiles are of one kind of image."""
    paired = np.flatnonzero(np.bincount(person[part == 0]) > 1)
    count = math.ceil(options.validation.people * len(paired))
    if len(paired) - count < 2:
        raise UserError(
            f"There are {len(paired)} people with two or more usable images. Training needs two, "
            "and more to hold out for validation."
        )
    return np.isin(person, np.random.default_rng(options.seed).permutation(paired)[:count])
