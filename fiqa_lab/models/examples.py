"""``Examples``, the table of faces that a model learns from.

These terms are used:

- A *recogniser* is a face recognition network, and a face's *embedding* is the vector of D values
  that the recogniser gives for it.
- An *aligner* finds a face in a photograph and crops it.
- A *view* is a copy of an image with simulated damage, such as blur or darkness.
- A *labeller* is a function that reads the table, and computes a quality for each face. That
  quality is the face's *label*, which a model learns to predict.

``shared/preparation.py`` builds the table.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import Face
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.pipeline.photos import Photos
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store.cache import Cache, cache_key


@dataclass
class Teacher:
    """An existing quality method whose scores a new model learns from.

    If your labeller has an argument named ``teacher``, it is given a ``Teacher``. Call
    ``examples.scores(teacher)`` to get the teacher's scores.

    Attributes:
        scorer: The quality method that the run names with ``scorer=``.
        aligner: Crops the faces for that scorer, which may need other crops than the model.
    """

    scorer: Scorer
    aligner: Aligner


class Crops:
    """Cuts the faces out of their photographs on demand: ``crops(row, size)`` gives one.

    Args:
        photos: The photograph of each row.
        faces: Where each row's face is in its photograph, ``[N, 15]``: a box, the detector's
            confidence and five landmarks.
        aligner: Decides how a face is cropped.
        memory_gb: How many gigabytes of decoded photographs to keep. A photograph that no longer
            fits is decoded anew whenever it is needed.
    """

    def __init__(
        self, photos: Photos, faces: np.ndarray, aligner: Aligner, memory_gb: float
    ) -> None:
        self.photos = photos
        self.faces = faces
        self.aligner = aligner
        self._decoded: dict[int, np.ndarray] = {}
        self._free_bytes = memory_gb * 1e9

    def photo(self, row: int) -> np.ndarray:
        """Returns the uncropped image of a row as RGB bytes, ``[H, W, 3]``."""
        image = self._decoded.get(row)
        if image is None:
            image = self.photos.load(row)
            if image.nbytes < self._free_bytes:
                self._decoded[row] = image
                self._free_bytes -= image.nbytes
        return image

    def __call__(self, row: int, size: int) -> np.ndarray:
        """Returns the face of a row as RGB bytes, ``[size, size, 3]``."""
        return self.aligner.crop(self.photo(row), Face(self.faces[row]), size)


@dataclass
class Examples:
    """The faces of a training run, as a table with a row for each image and each degraded view.

    The images come first. The setting ``model.views=k`` adds k views of each image. For example,
    with 100 images and two views of each, image 7 is in row 7, and its views are in rows 107 and
    207. Images without a face, and duplicates of an image, have no row. Each array below has one
    entry for each of the N rows, and N is ``len(examples)``.

    A labeller is a function that takes this table and returns one label for each row, higher being
    better, or NaN where it has none::

        def contrast(examples: Examples) -> np.ndarray:
            return np.array([examples.crops(row, 64).std() for row in range(len(examples))])

    Attributes:
        names: The name of each row's image, ``[N]``. A view has the name of its image.
        person: The number of each row's person, from 0, ``[N]``.
        source: The row of the image that each row was made from, ``[N]``. In the example above, it
            is 7 for rows 7, 107 and 207.
        clean: Whether each row is an undegraded image, ``[N]``.
        has_mate: Whether each row's person has another image, not counting views, ``[N]``.
        held_out: Whether each row's person is kept out of training, for validation, ``[N]``.
        embeddings: The recogniser's embeddings as it gives them, ``[N, D]``.
        unit: The embeddings scaled to unit length, ``[N, D]``. The dot product of two rows is their
            cosine similarity.
        groups: For each attribute of people, such as sex, the group of each row, ``[N]``.
            ``groups["sex"]`` holds indices into ``group_names["sex"]``, or -1 where the sex is
            unknown.
        group_names: The sorted names of each attribute's groups, such as
            ``{"sex": ["female", "male"]}``.
        crops: Gives pixels. ``crops(row, size)`` is a row's face as RGB bytes,
            ``[size, size, 3]``.
        fault_strengths: The strength of each kind of simulated damage in each row, from 0 to 1,
            ``[N, kinds]``. The columns are in the order of ``TRAINING_FAULTS``, which is in
            ``data/faults/training_faults.py``.
        dataset_number: If the run trains on several data sets at once, the index of the one that
            each row is from, ``[N]``. With a single data set, all are 0.
        dataset_names: The names of those data sets. With a single data set, the list is empty.
        dataset: The same N rows as one ``Dataset``, on which a scorer can be run.
        recognizer: The recogniser that gave ``embeddings``. If the run has several, the first.
        other_recognizers: The run's other recognisers, each with its own embeddings, ``[N, D]``.
        options: The settings of the ``train`` command, such as ``seed``.
        counts: How many images and people were used or left out, by name. They are stored in the
            checkpoint, and a labeller may add its own.
        notes: Sentences that are printed before training. A labeller or a model may add its own.
        equalized: The setting ``model.equalize=sex`` shifts the labels so that each sex has the
            same distribution of them. This dictionary records, for the checkpoint, how many people
            of each group that shift was estimated from, as in
            ``{"sex": {"female": 120, "male": 310}}``. It is empty until the labels are made.
        least_reported_people: When validation compares groups, it leaves out any group with fewer
            people than this, so as to reveal nothing about an individual. ``train`` increases this
            number if the results go to a shared MLflow server.
    """

    names: np.ndarray
    person: np.ndarray
    source: np.ndarray
    clean: np.ndarray = field(init=False)
    has_mate: np.ndarray = field(init=False)
    held_out: np.ndarray
    embeddings: np.ndarray
    unit: np.ndarray = field(init=False)
    groups: dict[str, np.ndarray]
    group_names: dict[str, list[str]]
    crops: Crops
    fault_strengths: np.ndarray
    dataset_number: np.ndarray
    dataset_names: list[str]
    dataset: Dataset
    recognizer: Recognizer
    other_recognizers: list[tuple[Recognizer, np.ndarray]]
    options: TrainOptions
    counts: dict[str, int]
    notes: list[str]
    equalized: dict[str, dict[str, int]] = field(default_factory=dict)
    least_reported_people: int = 1

    def __post_init__(self) -> None:
        self.unit = unit_length(self.embeddings)
        self.clean = self.source == np.arange(len(self.source))
        self.has_mate = self.images_of_person() > 1

    def __len__(self) -> int:
        return len(self.source)

    def images_of_person(self) -> np.ndarray:
        """Returns how many images each row's person has, not counting views, ``[N]``."""
        return np.bincount(self.person[self.clean])[self.person]

    def by_recognizer(self) -> list["Examples"]:
        """Returns one copy of the table for each recogniser, with that recogniser's embeddings."""
        recognizers = [(self.recognizer, self.embeddings), *self.other_recognizers]
        return [
            replace(self, recognizer=recognizer, embeddings=embeddings, other_recognizers=[])
            for recognizer, embeddings in recognizers
        ]

    def scores(self, teacher: Teacher, rows: np.ndarray | None = None) -> np.ndarray:
        """Returns a teacher's quality score for each row, ``[N]``. The scores are cached on disk.

        Args:
            teacher: The quality method to run.
            rows: A mask of the rows to score, ``[N]``. By default, all are scored.

        Returns:
            The scores, with NaN outside the mask and wherever the teacher gives no score.
        """
        if rows is None:
            rows = np.ones(len(self), bool)
        aligner = teacher.aligner
        if not self.clean.all():
            # The detector is not run on views. Each face's position in the undamaged image is used.
            aligner = aligner.on_given_faces()
        pipeline = Pipeline(self.dataset.select(rows), self.options)
        # ``score`` only plans the work. It returns a function that gives the results after ``run``.
        read_outputs = pipeline.score(teacher.scorer, aligner)
        pipeline.run()
        quality = next(iter(read_outputs().values()))  # a scorer's first output is its score
        scores = np.full(len(rows), np.nan)
        scores[rows] = quality.values
        return scores

    def cached(self, compute: Callable[[], np.ndarray], *settings: object) -> np.ndarray:
        """Returns the result of ``compute()``, from the disk cache if an earlier run stored it.

        Use it for a slow array that depends on the whole table, as in
        ``examples.cached(compute_labels, "my labels", power)``. The array is computed again if
        ``settings`` change. It is also computed again if the images, their people, the held-out
        people, the recognisers, the aligner or the seed change.

        Args:
            compute: Computes the array.
            *settings: A name for the array, and every other value that it depends on.
        """
        if not self.options.cache:
            return compute()
        cache = Cache(
            cache_key("labels", self.recognizer.fingerprint, self.crops.aligner.fingerprint)
        )
        key = cache_key(
            b"".join(self.crops.photos.digests).hex(),
            self.person.tolist(),
            self.held_out.tolist(),
            self.options.seed,
            *settings,
            *(recognizer.fingerprint for recognizer, _ in self.other_recognizers),
        ).encode()
        stored = cache.get([key]).get(key)
        if stored is None:
            file = io.BytesIO()
            np.save(file, compute())
            stored = file.getvalue()
            cache.put({key: stored})
        return np.load(io.BytesIO(stored))

    def validation_rows(self) -> np.ndarray:
        """Returns the rows to validate on: held-out images, then the first view of each, if any.

        The held-out images are chosen in three steps, and their views come on top of these limits:

        1. Each person keeps at most ``pairs.max_per_identity`` images, drawn at random.
        2. The images are listed person by person, with the people in random order.
        3. The list is cut off after ``validation.max_images`` images.

        Validation must compare images of the same person. Thanks to step 2, the cut splits at most
        one person's images.
        """
        options = self.options
        images = np.flatnonzero(self.clean & self.held_out)
        drawn = draw_per_person(self.person[images], options.pairs.max_per_identity, options.seed)
        images = images[drawn]
        place_of_person = np.random.default_rng(options.seed).permutation(self.person.max() + 1)
        images = images[np.argsort(place_of_person[self.person[images]], kind="stable")]
        images = images[: options.validation.max_images]
        if self.clean.all():
            return images
        first_views = images + self.clean.sum()
        return np.concatenate([images, first_views])
