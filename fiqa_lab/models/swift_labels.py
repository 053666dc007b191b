"""Computes the training labels of Swift, the small face quality network that comes with fiqa_lab.

A recogniser (a face recognition network) turns a face into a vector, the embedding. A *teacher* is
an existing quality method. A *row* is one of the N training faces. It is either an original image
or a *view*, which is a copy of an image with simulated damage.

The method is our own. It takes any number of recognisers and teachers, and has five steps.

1. If people have several images, the recognisers judge each image by its *nearness* to its person's
   others (see ``shared/nearness.py``). That measurement is noisy, and is missing for a person with
   one image. So a regression predicts it from the image alone. Where it was measured, that corrects
   the prediction a little, by the setting ``own_share``, which lies between 0 and 1::

       judgement = prediction + own_share * (measured - prediction)

2. The teachers' scores are standardised and mixed in, with the weight ``teachers_share``. If hardly
   anybody has several images, the teachers alone decide.
3. A view gets its image's label, lowered by how far the damage moved the embeddings.
4. The labels are standardised, and the very low ones are pulled up towards the rest.
5. What follows from how dark the skin appears is taken out (see ``shared/skin_level.py``).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from fiqa_lab.config.options import NonNegative, Positive, Proportion
from fiqa_lab.data.dataset import NO_IDENTITIES_NOTE, Dataset
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import cosines
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.shared.costs import sampled_rows
from fiqa_lab.models.shared.grades import CLEAR
from fiqa_lab.models.shared.nearness import likeness_of_mates, nearness, predict_nearness
from fiqa_lab.models.shared.skin_level import skin_level_trend
from fiqa_lab.pipeline.disk_array import row_blocks

MAX_FITTED_PER_PERSON = 25  # the most images of one person that the regression is fitted to
#: Nearness is learnt only if this many training people have two or more images.
FEWEST_PEOPLE_WITH_MATES = 2
#: If there are teachers, those people must also have this many images, or half of all the images.
FEWEST_IMAGES_WITH_MATES = 1000
#: Images with less ``likeness_of_mates`` than this are not labelled by person, but in another way.
LEAST_LIKENESS = 0.1
COMPRESSION_SCALE = 5  # labels below about -5 are compressed logarithmically
TEACHER_VIEWS = 5000  # how many views the teachers score, to show what damage costs

Scaling = Callable[[np.ndarray], np.ndarray]


def compress_low_labels(labels: np.ndarray) -> np.ndarray:
    """Presses very negative labels closer together, as the order of hopeless faces matters little.

    Example:
        >>> compress_low_labels(np.array([-20.0, -1.0, 2.0])).round(1).tolist()
        [-10.5, -1.0, 2.0]
    """
    compressed = COMPRESSION_SCALE * np.arcsinh(labels / COMPRESSION_SCALE)
    return np.where(labels < 0, compressed, labels)


class _Judgement(NamedTuple):
    """What the recognisers, or the teachers, think of the faces, in standard deviations.

    Attributes:
        of_images: The quality of each original image, ``[images]``.
        views: The rows of some views that were judged too, ``[views]``.
        drops: How much worse each of those views is than its image, ``[views]``.
    """

    of_images: np.ndarray
    views: np.ndarray
    drops: np.ndarray


@dataclass
class SwiftLabeller:
    """A callable that gives each training face its label for Swift.

    The labels are in standard deviations from the mean of the *reference images*. Those are the
    first data set's original images, without any that its table grades as clearly faulty.

    Attributes:
        ridge: The strength of the ridge regression's penalty. More gives a smoother prediction.
        own_share: How much of an image's own measured nearness stays in its label, from 0 (the
            prediction alone) to 1 (the measurement alone).
        first_weight: How many times as much the first recogniser counts as each of the others.
        teachers_share: How much the teachers count, from 0 to 1, beside the recognisers.
        ignore_skin_level: How much of the labels' trend with the skin level is taken out.
        teachers: The scorers that the run names. There may be none.
    """

    ridge: Positive
    own_share: Proportion
    first_weight: Positive
    teachers_share: Proportion = 0.0
    ignore_skin_level: NonNegative = 0.0
    teachers: Sequence[Teacher] = ()
    combines_recognizers = True  # so it is called once, and not once for each recogniser
    reads_embeddings = True

    def check_dataset(self, dataset: Dataset) -> None:
        """Raises ``UserError`` if there is no teacher, and too few people have several images."""
        people_with_mates = np.sum(np.bincount(dataset.person_numbers()) > 1)
        if not self.teachers and people_with_mates < FEWEST_PEOPLE_WITH_MATES:
            raise _nothing_to_learn_from(dataset.notes)

    def __call__(self, examples: Examples) -> np.ndarray:
        """Returns each row's label, ``[N]``, by the five steps in the module's docstring.

        Raises:
            UserError: If there is neither a teacher, nor are there people with several images. Also
                if the people seem to be no people, or a teacher's scores do not vary.
        """
        is_reference = _reference_images(examples)
        if self._has_enough_mates(examples):
            _require_real_people(examples)
            judged = self._judged_by_recognizers(examples, is_reference)
            if self.teachers:
                taught = self._judged_by_teachers(examples, is_reference, views=0).of_images
                # An image that every teacher fails on keeps the recognisers' judgement.
                shift = self.teachers_share * np.nan_to_num(taught - judged.of_images)
                judged = judged._replace(of_images=judged.of_images + shift)
        elif self.teachers:
            examples.notes.append(
                "Too few people have several images to learn from comparing them, so the labels "
                "come from the teachers alone."
            )
            judged = self._judged_by_teachers(examples, is_reference, views=TEACHER_VIEWS)
        else:
            raise _nothing_to_learn_from(examples.notes)
        # ``source`` is the row of the original image that each row shows.
        labels = judged.of_images[examples.source] - _drops_of_views(examples, judged)
        labels = compress_low_labels(_standardiser(judged.of_images[is_reference])(labels))
        if self.ignore_skin_level:
            trend = skin_level_trend(examples, labels[examples.clean])
            labels -= self.ignore_skin_level * (trend - trend[is_reference].mean())[examples.source]
        return labels

    def _has_enough_mates(self, examples: Examples) -> bool:
        """Returns whether enough training people have several images to learn nearness from."""
        is_training_image = examples.clean & ~examples.held_out
        people = examples.person[is_training_image & examples.has_mate]  # one for each such image
        fewest_images = min(FEWEST_IMAGES_WITH_MATES, is_training_image.sum() / 2)
        if self.teachers and len(people) < fewest_images:
            return False
        return len(np.unique(people)) >= FEWEST_PEOPLE_WITH_MATES

    def _judged_by_recognizers(self, examples: Examples, is_reference: np.ndarray) -> _Judgement:
        """Judges the faces by their nearness to their people's other images."""
        # Each of the tables holds the same faces, with one recogniser's embeddings.
        tables = examples.by_recognizer()
        recognizer_weights = np.r_[self.first_weight, np.ones(len(tables) - 1)]
        measured = np.zeros(len(examples))
        for weight, table in zip(recognizer_weights, tables, strict=True):
            values = nearness(table.unit, table.person, table.source)
            # Divided by their spread over the original (``clean``) images, they can be added up.
            measured += weight * values / np.nanstd(values[examples.clean])

        # The regression is fitted to original images, without the validation people.
        fit_on = examples.clean & ~examples.held_out & np.isfinite(measured)
        # Of those, only a random few of each person stay marked.
        fit_on[fit_on] = draw_per_person(
            examples.person[fit_on], MAX_FITTED_PER_PERSON, examples.options.seed
        )
        # The fit is slow, so it is cached on disk under this name and these settings.
        cache_key = ("swift fit to unpooled maps", self.ridge, recognizer_weights.tolist())
        prediction = examples.cached(
            lambda: predict_nearness(examples, measured, fit_on, self.ridge), *cache_key
        )
        residual = np.nan_to_num(measured[examples.clean] - prediction)  # 0 if it was not measured
        of_images = prediction + self.own_share * residual

        standardised = _standardiser(of_images[is_reference])
        views = sampled_rows(examples, fit_on[examples.source] & ~examples.clean)
        drops = standardised(measured[examples.source[views]]) - standardised(measured[views])
        return _Judgement(standardised(of_images), views, drops)

    def _judged_by_teachers(
        self, examples: Examples, is_reference: np.ndarray, views: int
    ) -> _Judgement:
        """Judges the images, and up to so many views, by the teachers' mean standardised score.

        The mean is over those teachers that give the face a score, and is NaN if none does.
        """
        view_rows = sampled_rows(examples, ~examples.held_out & ~examples.clean, views)
        is_scored = examples.clean.copy()
        is_scored[view_rows] = True
        total = np.zeros(len(examples))
        count = np.zeros(len(examples), np.int16)
        for teacher in self.teachers:
            scores = _standardised_scores(examples, teacher, is_scored, is_reference)
            total += np.nan_to_num(scores)
            count += np.isfinite(scores)
        mean = total / np.where(count > 0, count, np.nan)
        drops = mean[examples.source[view_rows]] - mean[view_rows]
        is_known = np.isfinite(drops)
        return _Judgement(mean[examples.clean], view_rows[is_known], drops[is_known])


def _nothing_to_learn_from(notes: list[str]) -> UserError:
    """Returns the error for a run without teachers or mates, with any note on the cause of that."""
    causes = [note for note in notes if note.endswith(NO_IDENTITIES_NOTE)]
    problem = (
        "Swift learns from people with two or more usable images, and there are too few of those. "
        "Label the images by person, or name a teacher, as in scorer=lightqnet."
    )
    return UserError("\n".join([problem, *causes]))


def _require_real_people(examples: Examples) -> None:
    """Raises ``UserError`` if a data set's "people" are something else, such as folders by year."""
    for number in np.unique(examples.dataset_number[examples.clean]):
        rows = np.flatnonzero(examples.clean & (examples.dataset_number == number))
        if likeness_of_mates(examples.unit, examples.person, rows) < LEAST_LIKENESS:
            where = f" in {examples.dataset_names[number]}" if examples.dataset_names else ""
            raise UserError(
                f"To {examples.recognizer.name}, the images of one person{where} are hardly more "
                "alike than those of different people, so Swift cannot learn from comparing them.\n"
                "If the folders or identities are not people, list the images in a table without "
                "an identity column (dataset=table), and name a teacher, as in scorer=lightqnet. "
                "If they are people, check the recogniser's settings and the aligner."
            )


def _standardised_scores(
    examples: Examples, teacher: Teacher, is_scored: np.ndarray, is_reference: np.ndarray
) -> np.ndarray:
    """Returns a teacher's scores of the marked rows on the labels' scale, and else NaN, ``[N]``.

    Raises:
        UserError: If its scores of the reference images do not vary.
    """
    name = teacher.scorer.name
    scores = examples.scores(teacher, is_scored)
    of_images = scores[examples.clean]
    reference = of_images[is_reference & np.isfinite(of_images)]
    if not len(reference) or not np.ptp(reference):
        raise UserError(
            f"The teacher {name} gives these images no scores that differ, so there is nothing to "
            "learn from it."
        )
    failures = np.isnan(of_images).sum()
    if failures:
        examples.notes.append(
            f"The teacher {name} gives no score to {failures:,} of the {len(of_images):,} images."
        )
    return compress_low_labels(_standardiser(reference)(scores))


def _reference_images(examples: Examples) -> np.ndarray:
    """Returns a mask of the images that set the labels' scale, ``[images]``."""
    dataset_number = examples.dataset_number[examples.clean]
    in_first_dataset = dataset_number == dataset_number.min()
    is_sound = in_first_dataset & (examples.fault_grades < CLEAR).all(1)
    return is_sound if is_sound.sum() > 1 else in_first_dataset


def _standardiser(reference: np.ndarray) -> Scaling:
    """Returns the function that gives these values a mean of 0 and a standard deviation of 1."""
    mean = np.nanmean(reference)
    spread = np.nanstd(reference)
    return lambda values: (values - mean) / spread


def _drops_of_views(examples: Examples, judged: _Judgement) -> np.ndarray:
    """Returns how far each view's label lies below its image's, ``[N]``. For an image it is 0.

    A view's movement is 1 minus the cosine between its embedding and its original image's
    embedding. The drop is a weighted sum of each recogniser's movement and of that movement
    squared. The weights are fitted by non-negative least squares to the drops of the judged views.
    """
    drops = np.zeros(len(examples))
    if not len(judged.views):
        return drops
    units = [table.unit for table in examples.by_recognizer()]

    def terms(rows: np.ndarray) -> np.ndarray:
        movements = np.transpose([1 - cosines(unit, rows, examples.source[rows]) for unit in units])
        return np.c_[movements, movements**2]

    weights, _ = nnls(terms(judged.views), judged.drops)
    for block in row_blocks(len(examples)):
        drops[block] = terms(np.arange(*block.indices(len(examples)))) @ weights
    return drops
