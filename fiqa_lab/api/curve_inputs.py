"""Turns the arrays that ``fiqa_lab.erc`` is given into the compared pairs that a study measures.

A pair is *mated* if both its images show one person. A confidence interval comes from *resamples*:
random draws, with replacement, of the people or, if they are unknown, of the pairs.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from fiqa_lab.config.options import ErcOptions, PairOptions, StudyOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.arrays import as_flags, as_labels, as_numbers, require_same_length
from fiqa_lab.metrics.comparisons import SAMPLE_SIZE, Comparisons, Pairs, unit_length
from fiqa_lab.metrics.resampling import with_damping
from fiqa_lab.studies.protocol import ALL_PAIRS_UP_TO, KEPT_PER_FALSE_MATCH, StudyProtocol

#: This many of the most similar non-mated pairs always keep their own quality in a resample.
FEWEST_EXACT_PAIRS = 20_000
#: A non-mated pair's weight in a resample is the product of two draws, whose variance is 3. This
#: factor brings that to 1, as if the pair itself had been drawn.
DAMPING_OF_INDEPENDENT_PAIRS = 3**-0.5


@dataclass(frozen=True)
class RatedPairs:
    """Compared pairs, and the quality of each of their images, or NaN, ``[images]``."""

    comparisons: Comparisons
    quality: np.ndarray


@dataclass(frozen=True)
class CurveInputs:
    """All that a curve and its confidence interval are computed from.

    Attributes:
        exact: The pairs for the curve.
        for_resampling: The pairs for the interval. Often they are the same object.
        resampled: What a resample draws.
        notes: Sentences for the user, such as on what was left out.
    """

    exact: RatedPairs
    for_resampling: RatedPairs
    resampled: Literal["people", "pairs"]
    notes: list[str]


def from_embeddings(
    embeddings: Any, identities: Any, quality: Any, erc: ErcOptions, pairs: PairOptions, seed: int
) -> CurveInputs:
    """Pairs and compares images as a study does, given a row of each argument for each image."""
    _refuse_different_orders(embeddings=embeddings, identities=identities, quality=quality)
    vectors = as_numbers(embeddings, "embeddings")
    if vectors.ndim != 2 or vectors.shape[1] < 2:
        raise UserError(f"embeddings must have the shape [images, dimensions]: {vectors.shape}.")
    people = _column(as_labels(identities, "identities"), "identities")
    scores = _finite_or_nan(_column(as_numbers(quality, "quality"), "quality"))
    require_same_length(embeddings=vectors, identities=people, quality=scores)

    unit = unit_length(vectors)
    usable = np.isfinite(unit).all(1)
    protocol = _protocol(people, erc, pairs, seed)
    is_copy = _copies(vectors, scores, protocol.person, usable)
    protocol.count_only(~is_copy)
    comparisons = with_damping(protocol.compare(unit, usable), erc.fmr)

    notes = list(protocol.notes)
    if not usable.all():
        notes.append(
            "Images that have no embedding are left out, with their pairs: "
            f"{np.sum(~usable):,} of {len(usable):,}."
        )
    if is_copy.any():
        notes.append(
            "Images with the very same embedding and quality as another are left out as copies: "
            f"{is_copy.sum():,}."
        )
    if protocol.mode == "sampled" and pairs.name == "auto":
        notes.append(
            f"With over {ALL_PAIRS_UP_TO:,} images, the pairs are a random sample. "
            'pairs="all" compares them all.'
        )
    notes += _unscored_notes(scores[comparisons.members], "images")
    rated = RatedPairs(comparisons, scores)
    return CurveInputs(rated, rated, "people", notes)


def from_pairs(
    similarity: Any, mated: Any, quality: Any, identities: Any, erc: ErcOptions
) -> CurveInputs:
    """Reads pairs that are compared already, given a row of each argument for each pair.

    Args:
        quality: The pair's quality, ``[pairs]``, or that of its two images, ``[pairs, 2]``.
        identities: The people in its two images, ``[pairs, 2]``, or ``None``.
    """
    _refuse_different_orders(
        similarity=similarity, mated=mated, quality=quality, identities=identities
    )
    similarities = _column(as_numbers(similarity, "similarity"), "similarity")
    is_mated = _column(as_flags(mated, "mated"), "mated")
    scores = _finite_or_nan(as_numbers(quality, "quality"))
    scores = scores.min(1) if scores.shape[1:] == (2,) else _column(scores, "quality")
    require_same_length(similarity=similarities, mated=is_mated, quality=scores)
    people = None if identities is None else _people_of_pairs(identities, is_mated)

    notes = []
    is_compared = np.isfinite(similarities)
    if not is_compared.all():
        notes.append(
            "Pairs that have no similarity are left out: "
            f"{np.sum(~is_compared):,} of {len(is_compared):,}."
        )
    rows = np.flatnonzero(is_compared)
    rows = rows[np.argsort(similarities[rows])]
    table = _PairTable(similarities, scores, people, rows[is_mated[rows]], rows[~is_mated[rows]])
    notes += _unscored_notes(scores[rows], "pairs")

    non_mated_count = len(table.non_mated_rows)
    exact_count = max(FEWEST_EXACT_PAIRS, int(KEPT_PER_FALSE_MATCH * erc.fmr * non_mated_count))
    shortened = table.rated_pairs(exact_count, erc.fmr)
    # Under ``fixed``, the non-mated pairs only set the match threshold, whatever their quality.
    is_exact = erc.convention == ["fixed"] or exact_count + SAMPLE_SIZE >= non_mated_count
    exact = shortened if is_exact else table.rated_pairs(non_mated_count, erc.fmr)
    return CurveInputs(exact, shortened, "pairs" if people is None else "people", notes)


@dataclass(frozen=True)
class _PairTable:
    """A user's pairs, each with one quality.

    Attributes:
        similarity: ``[pairs]``.
        quality: ``[pairs]``.
        people: The numbers of each pair's two people, ``[pairs, 2]``, if they are known.
        mated_rows: The rows of the mated pairs, by rising similarity.
        non_mated_rows: Those of the other pairs, likewise.
    """

    similarity: np.ndarray
    quality: np.ndarray
    people: np.ndarray | None
    mated_rows: np.ndarray
    non_mated_rows: np.ndarray

    def rated_pairs(self, exact_count: int, fmr: float) -> RatedPairs:
        """Returns the pairs in a study's form, in which qualities and people belong to images.

        So images are made up: one for each mated pair, and two for each non-mated pair. A resample
        takes time for each image, and only the most similar non-mated pairs can be false matches.
        So all but ``exact_count`` of them share the images of a random sample of themselves.
        """
        by_falling_similarity = self.non_mated_rows[::-1]
        top = by_falling_similarity[:exact_count]
        rest = by_falling_similarity[exact_count:]
        sample = np.random.default_rng(0).choice(rest, min(SAMPLE_SIZE, len(rest)), replace=False)
        with_own_images = np.concatenate([top, sample])

        # The images lie in three blocks: the mated pairs', and then the non-mated pairs' first and
        # second images.
        first_rows = np.concatenate([self.mated_rows, with_own_images])
        image_rows = np.concatenate([first_rows, with_own_images])
        numbers = np.arange(len(first_rows), dtype=np.int32)
        mated_image, top_image, sample_image = np.split(
            numbers, np.cumsum([len(self.mated_rows), len(top)])
        )
        first_image = np.concatenate([top_image, np.resize(sample_image, len(rest))])
        second_image = first_image + len(with_own_images)

        if self.people is None:
            person = np.arange(len(image_rows))
        else:
            person = np.concatenate([self.people[first_rows, 0], self.people[with_own_images, 1]])
        comparisons = Comparisons(
            Pairs(mated_image, mated_image, self.similarity[self.mated_rows]),
            Pairs(first_image, second_image, self.similarity[by_falling_similarity]),
            len(by_falling_similarity),
            person,
            members=np.ones(len(person), bool),
        )
        if self.people is None:
            comparisons = replace(comparisons, damping=DAMPING_OF_INDEPENDENT_PAIRS)
        else:
            comparisons = with_damping(comparisons, fmr)
        return RatedPairs(comparisons, self.quality[image_rows])


def _protocol(people: np.ndarray, erc: ErcOptions, pairs: PairOptions, seed: int) -> StudyProtocol:
    """Returns the rule by which a study would pair the images of these people."""
    images = pd.DataFrame({"identity": people.astype(str)})
    if images["identity"].nunique() == 1 and erc.starting_fnmr is None:
        raise UserError(
            "All the images show one person, so there are no non-mated pairs, and no FMR can set "
            "the match threshold. Add other people, or set it by starting_fnmr=0.05."
        )
    # Only a data set with images gets new pairs. No image is read, and nothing is run or written.
    dataset = Dataset(images, read=lambda name: b"")
    options = StudyOptions(
        erc=erc,
        pairs=pairs,
        seed=seed,
        groups=[],
        usual_groups=[],
        cache=False,
        batch_size=1,
        trainer={},
        overwrite=False,
        out=Path(),
    )
    return StudyProtocol(dataset, options)


def _copies(
    embeddings: np.ndarray, quality: np.ndarray, person: np.ndarray, usable: np.ndarray
) -> np.ndarray:
    """Marks the images that a study would leave out as exact copies, ``[images]``.

    A study compares pixels, and here the embedding and the quality stand for them. The first of one
    person's copies stays. Copies that are listed under several people are all left out.
    """
    rows = np.flatnonzero(usable)
    pictures = [hash(embeddings[row].tobytes() + quality[row].tobytes()) for row in rows]
    images = pd.DataFrame({"picture": pictures, "person": person[rows]})
    has_several_people = images.groupby("picture")["person"].transform("nunique") > 1
    is_copy = np.zeros(len(usable), bool)
    is_copy[rows] = images.duplicated("picture") | has_several_people
    return is_copy


def _people_of_pairs(identities: Any, is_mated: np.ndarray) -> np.ndarray:
    """Returns the numbers of each pair's two people, ``[pairs, 2]``."""
    labels = as_labels(identities, "identities")
    if labels.shape != (len(is_mated), 2):
        raise UserError(
            "With similarity, identities must name both people of each pair, and so have the shape "
            f"{(len(is_mated), 2)}, not {labels.shape}."
        )
    people = pd.factorize(labels.ravel())[0].reshape(labels.shape)
    conflicts = np.flatnonzero((people[:, 0] == people[:, 1]) != is_mated)
    if len(conflicts):
        raise UserError(
            f"mated and identities disagree on whether {len(conflicts):,} pairs show one person, "
            f"the first in row {conflicts[0]}."
        )
    return people


def _column(array: np.ndarray, name: str) -> np.ndarray:
    """Returns an array of the shape ``[rows]`` or ``[rows, 1]`` as ``[rows]``."""
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise UserError(f"{name} must be one column of values, but has the shape {array.shape}.")
    if not len(array):
        raise UserError(f"{name} is empty.")
    return array.ravel()


def _finite_or_nan(quality: np.ndarray) -> np.ndarray:
    """Returns the scores with NaN for infinities, which a study too takes for a failure."""
    return np.where(np.isfinite(quality), quality, np.nan)


def _unscored_notes(quality: np.ndarray, unit: str) -> list[str]:
    """Returns a note on the images or pairs (``unit``) that have no quality, if any."""
    unscored = np.isnan(quality).sum()
    if not unscored:
        return []
    return [f"{unit.capitalize()} that have no quality score are discarded first: {unscored:,}."]


def _refuse_different_orders(**arguments: object) -> None:
    """Raises if two pandas arguments label the same rows in different orders."""
    indexes = {
        name: values.index
        for name, values in arguments.items()
        if isinstance(values, pd.Series | pd.DataFrame)
    }
    names = list(indexes)
    for name in names[1:]:
        first = indexes[names[0]]
        other = indexes[name]
        if len(first) == len(other) and not first.equals(other) and first.isin(other).all():
            raise UserError(
                f"{names[0]} and {name} have the same index in different orders, but rows are "
                "matched by position. Put them in one order with .loc, or pass .to_numpy()."
            )
