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

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from torch.utils.data import get_worker_info

from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.errors import UserError
from fiqa_lab.models.shared.embedding import LazyEmbeddings
from fiqa_lab.models.shared.face_table import FaceTable
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.pipeline.read_only import ReadOnlyArrays
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store.cache import cache_key, cached_array

#: What it costs to keep one decoded image, besides its pixels.
BYTES_PER_KEPT_IMAGE = 300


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
        table: Gives each row's photograph and face, and the aligner that crops the face.
        memory_gb: How many gigabytes of decoded photographs to keep. A photograph that no longer
            fits is decoded anew whenever it is needed. A worker process that loads batches keeps
            none of its own, since it ends with the epoch.
    """

    def __init__(self, table: FaceTable, memory_gb: float) -> None:
        self.table = table
        self.aligner = table.aligner
        self._decoded: dict[int, np.ndarray] = {}
        self._free_bytes = memory_gb * 1e9

    def photo(self, row: int) -> np.ndarray:
        """Returns the uncropped image of a row as RGB bytes, ``[H, W, 3]``."""
        image = self._decoded.get(row)
        if image is None:
            image = self.table.load(row)
            size = image.nbytes + BYTES_PER_KEPT_IMAGE
            if size < self._free_bytes and not get_worker_info():
                self._decoded[row] = image
                self._free_bytes -= size
        return image.copy() if row in self._decoded else image  # The caller may draw on it.

    def face(self, row: int) -> Face:
        """Returns where the face is in ``photo(row)``."""
        return Face(self.table.face(row))

    def __call__(self, row: int, size: int) -> np.ndarray:
        """Returns the face of a row as RGB bytes, ``[size, size, 3]``."""
        return self.aligner.crop(self.photo(row), self.face(row), size)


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

    The arrays are read-only, as training and validation read them too. To change one, copy it.

    The faces are embedded when ``embeddings`` or ``unit`` is first read, so a method that reads
    neither does not wait for that. If those two arrays are large, they lie on disk. They then take
    little memory as long as you index a few rows at a time, as in ``examples.unit[rows]``.

    Attributes:
        image_names: The name of each image, not counting views. ``names`` has one for each row.
        person: The number of each row's person, from 0, ``[N]``.
        source: The row of the image that each row was made from, ``[N]``. In the example above, it
            is 7 for rows 7, 107 and 207.
        clean: Whether each row is an undegraded image, ``[N]``.
        has_mate: Whether each row's person has another image, not counting views, ``[N]``.
        held_out: Whether each row's person is kept out of training, for validation, ``[N]``.
        embedded: The embeddings by each of the run's recognisers, the main one first.
        groups: For each attribute of people, such as sex, the group of each row, ``[N]``.
            ``groups["sex"]`` holds indices into ``group_names["sex"]``, or -1 where the sex is
            unknown.
        group_names: The sorted names of each attribute's groups, such as
            ``{"sex": ["female", "male"]}``.
        crops: Gives pixels. ``crops(row, size)`` is a row's face as RGB bytes,
            ``[size, size, 3]``.
        dataset_number: If the run trains on several data sets at once, the index of the one that
            each row is from, ``[N]``. With a single data set, all are 0.
        dataset_names: The names of those data sets. With a single data set, the list is empty.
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
        recognizers_read: The names of the recognisers that the method has asked for, or whose
            embeddings it has read. Validation does not count.
        read_only: Protects the arrays from a labeller that would change them.
    """

    image_names: pd.Series
    person: np.ndarray
    source: np.ndarray
    clean: np.ndarray = field(init=False)
    has_mate: np.ndarray = field(init=False)
    held_out: np.ndarray
    embedded: list[LazyEmbeddings]
    groups: dict[str, np.ndarray]
    group_names: dict[str, list[str]]
    crops: Crops
    dataset_number: np.ndarray
    dataset_names: list[str]
    options: TrainOptions
    counts: dict[str, int]
    notes: list[str]
    equalized: dict[str, dict[str, int]] = field(default_factory=dict)
    least_reported_people: int = 1
    recognizers_read: set[str] = field(default_factory=set)
    read_only: ReadOnlyArrays = field(default_factory=ReadOnlyArrays)

    def __post_init__(self) -> None:
        self.clean = self.source == np.arange(len(self.source))
        self.has_mate = self.images_of_person() > 1
        self.groups = dict(self.groups)  # A copy of the table must not share this dictionary.
        groups = {f"groups[{name!r}]": group for name, group in self.groups.items()}
        for name, value in (vars(self) | groups).items():
            if isinstance(value, np.ndarray):
                self.read_only.protect(name, value)

    def __len__(self) -> int:
        return len(self.source)

    @cached_property
    def names(self) -> np.ndarray:
        """The name of each row's image, ``[N]``. A view has the name of its image."""
        return self.image_names.to_numpy()[self.source]

    @property
    def fault_strengths(self) -> np.ndarray:
        """The strength of each kind of simulated damage in each row, from 0 to 1, ``[N, kinds]``.

        The columns are in the order of the model's ``view_faults``. By default those are
        ``STANDARD_FAULTS``, in ``data/faults/training_faults.py``.
        """
        return self.read_only.protect("fault_strengths", self.crops.table.fault_strengths)

    @property
    def fault_grades(self) -> np.ndarray:
        """The grade of each real fault in each image, not counting views, ``[images, reasons]``.

        They come from the data set's columns such as ``fault_blur``, and are in the order of
        ``REASONS``. A grade is from 0 (absent) to 3 (severe), or -1 if it is unknown.
        """
        return self.read_only.protect("fault_grades", self.crops.table.fault_grades)

    @property
    def dataset(self) -> Dataset:
        """The same N rows as one ``Dataset``, on which a scorer can be run."""
        return self.crops.table.dataset

    @property
    def _main(self) -> LazyEmbeddings:
        """The embeddings by the main recogniser, which from then on counts as read."""
        self.recognizers_read.add(self.for_validation.recognizer.name)
        return self.for_validation

    @property
    def for_validation(self) -> LazyEmbeddings:
        """The embeddings by the main recogniser, for measuring a model and not for teaching it."""
        if not self.embedded:
            raise UserError(
                "This model uses a recogniser or its embeddings, but its class has "
                "'needs_recognizer = False'. Remove that line."
            )
        return self.embedded[0]

    @property
    def recognizer(self) -> Recognizer:
        """The recogniser that gives ``embeddings``. If the run has several, the first."""
        return self._main.recognizer

    @cached_property
    def embeddings(self) -> np.ndarray:
        """The recogniser's embeddings as it gives them, ``[N, D]``."""
        return self.read_only.protect("embeddings", self._main.whole())

    @cached_property
    def unit(self) -> np.ndarray:
        """The embeddings at unit length, ``[N, D]``. Two rows' dot product is their cosine."""
        return self.read_only.protect("unit", self._main.unit)

    @property
    def other_recognizers(self) -> list[tuple[Recognizer, np.ndarray]]:
        """The run's other recognisers, each with its own embeddings, ``[N, D]``."""
        return [(other.recognizer, other.embeddings) for other in self.by_recognizer()[1:]]

    def embeddings_of(self, rows: np.ndarray) -> np.ndarray:
        """Returns the embeddings of a few rows, ``[rows, D]``, and embeds no others for that."""
        return self._main.of_rows(rows).copy()  # A single row or a slice would be a view.

    def images_of_person(self) -> np.ndarray:
        """Returns how many images each row's person has, not counting views, ``[N]``."""
        return np.bincount(self.person[self.clean])[self.person]

    def by_recognizer(self) -> list["Examples"]:
        """Returns one copy of the table for each recogniser, with that recogniser's embeddings."""
        return [replace(self, embedded=[one]) for one in self.embedded] or [self]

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
        dataset = self.crops.table.select(np.flatnonzero(rows))
        pipeline = Pipeline(dataset, self.options, embeddings_on_disk=True)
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
        # A stored result does not say whether it came from the recognisers, so they count as read.
        self.recognizers_read.update(one.recognizer.name for one in self.embedded)
        if not self.options.cache:
            return compute()
        recognizers = [one.recognizer.fingerprint for one in self.embedded]
        table_hashes = [
            self.crops.table.rows_hash.hex(),
            content_hash(self.person.tobytes()).hex(),
            content_hash(self.held_out.tobytes()).hex(),
        ]
        return cached_array(
            cache_key("labels", *recognizers, self.crops.aligner.fingerprint),
            cache_key(table_hashes, self.options.seed, *settings).encode(),
            compute,
        )

    def validation_rows(self) -> np.ndarray:
        """Returns the rows to validate on: held-out images, then the first view of each, if any.

        The held-out images are chosen in three steps, and their views come on top of these limits:

        1. Each person keeps at most ``pairs.max_per_identity`` images, drawn at random.
        2. The images are listed person by person, with the people in random order.
        3. The list is cut off after ``validation.max_images`` images.

        Validation must compare images of the same person. Thanks to step 2, the cut splits at most
        one person's images.

        If nobody is held out, the rows are chosen in the same way from the training images. No
        epoch is then validated, and these rows serve only for the percentiles of the scores.
        """
        options = self.options
        candidates = self.held_out
        if not candidates.any():
            candidates = self.dataset_number == self.dataset_number.min()
        images = np.flatnonzero(self.clean & candidates)
        drawn = draw_per_person(self.person[images], options.pairs.max_per_identity, options.seed)
        images = images[drawn]
        place_of_person = np.random.default_rng(options.seed).permutation(self.person.max() + 1)
        images = images[np.argsort(place_of_person[self.person[images]], kind="stable")]
        images = images[: options.validation.max_images]
        if self.clean.all():
            return images
        first_views = images + self.clean.sum()
        return np.concatenate([images, first_views])
