"""Pairs of face images with their similarities, held without a full similarity matrix.

A recogniser (a face recognition network) computes a vector for each face, its *embedding*. A pair's
*similarity* is the cosine of its two embeddings. The pair is accepted as showing one person if its
similarity lies above the *match threshold*.

A pair is *mated* if both images really show one person. The FMR (false match rate) is the share of
non-mated pairs accepted, and the FNMR (false non-match rate) is the share of mated pairs rejected.
A useful threshold accepts very few non-mated pairs, such as one in a thousand. So only the most
similar of them need to be stored, and the rest are just counted.

For confidence intervals, the rates are computed again on *bootstrap resamples*: random draws of
people with replacement. In a resample, an image's *weight* is the number of times that its person
was drawn.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

#: How many similarities are computed at once, which bounds the memory in use.
SIMILARITIES_PER_BLOCK = 8_000_000
#: How many listed pairs have their embeddings gathered at once.
PAIRS_PER_BLOCK = 1024
#: How many non-mated pairs are drawn to stand for all of them.
SAMPLE_SIZE = 5_000
#: ``compare_all_pairs`` lets its list of non-mated pairs grow to this multiple of the number to
#: keep, and then cuts it back.
PRUNE_FACTOR = 1.5


@dataclass
class Pairs:
    """A list of compared pairs of images. Indexing it selects pairs, as with an array.

    Attributes:
        a: The row number of each pair's first image, ``[pairs]``.
        b: The row number of each pair's second image, ``[pairs]``.
        similarity: How alike the two faces are, where higher is more alike, ``[pairs]``.
    """

    a: np.ndarray
    b: np.ndarray
    similarity: np.ndarray

    def __len__(self) -> int:
        return len(self.a)

    def __getitem__(self, index: np.ndarray | slice) -> "Pairs":
        return Pairs(self.a[index], self.b[index], self.similarity[index])

    def ascending(self) -> "Pairs":
        """Returns the pairs sorted by rising similarity."""
        return self[np.argsort(self.similarity)]


@dataclass
class Comparisons:
    """The mated and non-mated pairs of one set of images.

    Make one with ``listed`` from a list of pairs, or with ``compare_all_pairs`` from embeddings.

    Attributes:
        mated: Every mated pair, by rising similarity.
        top_non_mated: Non-mated pairs, by falling similarity: all of them, or only the most
            similar.
        non_mated_count: How many non-mated pairs there are in all, whether stored or not.
        person: For each image, an integer that identifies its person, ``[images]``.
        members: Marks the *members*: the images that take part in these pairs, such as the women's
            images, ``[images]``.
        damping: A factor from 0 to 1, where 1 changes nothing. In a resample, a non-mated pair's
            weight is the product of two people's weights. Such products make the number of false
            matches vary more than between real samples of people, so confidence intervals would be
            too wide. A lower factor corrects that by pulling each product towards 1.
            ``resampling.with_damping`` computes it.
        failed_pairs: How many further pairs could not be compared, because an image gave no
            embedding.

    Example:
        >>> person = np.array([0, 0, 1, 1])
        >>> a = np.array([0, 2, 0, 1])
        >>> b = np.array([1, 3, 2, 3])
        >>> pairs = Pairs(a, b, similarity=np.array([0.9, 0.3, 0.4, 0.1]))
        >>> comparisons = Comparisons.listed(pairs, person[a] == person[b], person)
        >>> fmr, fnmr = comparisons.rates(threshold=0.2)
        >>> print(fmr, fnmr)
        0.5 0.0
    """

    mated: Pairs
    top_non_mated: Pairs
    non_mated_count: int
    person: np.ndarray
    members: np.ndarray
    damping: float = 1.0
    failed_pairs: int = 0

    @classmethod
    def listed(cls, pairs: Pairs, mated: np.ndarray, person: np.ndarray) -> "Comparisons":
        """Returns the comparisons of a list of pairs, keeping every pair.

        Args:
            pairs: The mated and non-mated pairs, in any order.
            mated: Marks the mated pairs, ``[pairs]``.
            person: The number of each image's person, ``[images]``.
        """
        members = np.zeros(len(person), bool)
        members[pairs.a] = True
        members[pairs.b] = True
        non_mated = pairs[~mated].ascending()[::-1]
        return cls(pairs[mated].ascending(), non_mated, len(non_mated), person, members)

    @property
    def holds_every_pair(self) -> bool:
        """Whether ``top_non_mated`` holds every non-mated pair.

        If not, these comparisons came from ``compare_all_pairs``, which pairs every member with
        every other. The number of non-mated pairs then follows from the number of images.
        """
        return len(self.top_non_mated) == self.non_mated_count

    def non_mated_at_or_above(self, level: np.ndarray, level_count: int) -> np.ndarray:
        """Counts the non-mated pairs that remain as images are discarded, one level after another.

        Each image has a *level*, such as its rank by quality. Entry ``k`` of the result is the
        number of non-mated pairs whose two images both have a level of ``k`` or more.

        Args:
            level: An integer from 0 for each image, such as its rank by quality, ``[images]``.
            level_count: How many levels there are, and so the length of the result.
        """
        if self.holds_every_pair:
            pair_level = np.minimum(level[self.top_non_mated.a], level[self.top_non_mated.b])
            return suffix_sums(np.bincount(pair_level, minlength=level_count))
        # n images make n * (n - 1) / 2 pairs, and all that are not mated are non-mated.
        images = suffix_sums(np.bincount(level[self.members], minlength=level_count))
        mated_level = np.minimum(level[self.mated.a], level[self.mated.b])
        mated = suffix_sums(np.bincount(mated_level, minlength=level_count))
        return images * (images - 1) // 2 - mated

    @cached_property
    def non_mated_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """A fixed random sample of the non-mated pairs, as the image rows ``a`` and ``b``.

        Adding up the weights of millions of pairs in every resample would be slow, so their total
        is estimated from this sample.
        """
        rng = np.random.default_rng(0)
        if self.holds_every_pair:
            rows = rng.choice(
                self.non_mated_count, min(SAMPLE_SIZE, self.non_mated_count), replace=False
            )
            sample = self.top_non_mated[rows]
            return sample.a.astype(np.intp), sample.b.astype(np.intp)
        a, b = rng.choice(np.flatnonzero(self.members), (2, SAMPLE_SIZE))
        is_non_mated = self.person[a] != self.person[b]
        return a[is_non_mated], b[is_non_mated]

    @cached_property
    def mated_per_image(self) -> np.ndarray:
        """For each image, the number of mated pairs in which it is the first image, ``[images]``.

        A mated pair shows one person, so a resample holds it as many times as that person was
        drawn. That is the weight of its first image alone, and not a product of two weights. So
        ``(weights * mated_per_image).sum()`` is the number of mated pairs in a resample.
        """
        return np.bincount(self.mated.a, minlength=len(self.person)).astype(float)

    def non_mated_weights(self, weights: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Returns the weight of each non-mated pair ``(a, b)`` in a bootstrap resample.

        The weight is the product of the two images' ``weights``, pulled towards 1 by ``damping``.
        With a damping of 0.5, the image weights 2 and 3 give 3.5 in place of 6.
        """
        return 1 + self.damping * (weights.take(a) * weights.take(b) - 1)

    def counts(self, kept: np.ndarray | None = None) -> tuple[int, int]:
        """Returns the number of non-mated pairs and the number of mated pairs.

        Args:
            kept: Marks the images whose pairs count, ``[images]``. By default, all do.
        """
        if kept is None:
            return self.non_mated_count, len(self.mated)
        mated = np.count_nonzero(kept[self.mated.a] & kept[self.mated.b])
        return int(self._non_mated_among(kept)), int(mated)

    def rates(self, threshold: float, kept: np.ndarray | None = None) -> tuple[float, float]:
        """Returns the FMR and the FNMR when pairs above the match threshold are accepted.

        A rate is NaN if the threshold is NaN, or if there is no pair of its kind. The FMR is also
        NaN if pairs that were left out of ``top_non_mated`` may lie above the threshold.

        Args:
            threshold: The match threshold.
            kept: Marks the images whose pairs count, ``[images]``. By default, all do.
        """
        if np.isnan(threshold):
            return np.nan, np.nan
        if kept is None:
            kept = self.members
        threshold = np.float64(threshold)  # so that it is not rounded to the similarities' float32

        # The stored pairs are sorted by falling similarity, so the accepted ones come first.
        accepted = self.top_non_mated[: np.count_nonzero(self.top_non_mated.similarity > threshold)]
        # If every member is kept, the number of non-mated pairs is known already.
        non_mated = self.non_mated_count if kept is self.members else self._non_mated_among(kept)
        # If even the least similar stored pair is accepted, some that were not stored may be too.
        holds_all_false_matches = self.holds_every_pair or len(accepted) < len(self.top_non_mated)
        fmr = np.nan
        if non_mated and holds_all_false_matches:
            fmr = np.count_nonzero(kept[accepted.a] & kept[accepted.b]) / non_mated

        mated_similarity = self.mated.similarity[kept[self.mated.a] & kept[self.mated.b]]
        fnmr = np.mean(mated_similarity <= threshold) if len(mated_similarity) else np.nan
        return fmr, fnmr

    def _non_mated_among(self, kept: np.ndarray) -> int:
        """Counts the non-mated pairs whose two images are both marked in ``kept``."""
        # Read as integers, the mask puts the kept images at level 1, and the others at level 0.
        level = kept.view(np.int8)
        _, among_kept = self.non_mated_at_or_above(level, level_count=2)
        return among_kept


def suffix_sums(counts: np.ndarray) -> np.ndarray:
    """Returns, for each position, the sum of the counts from there to the end.

    Example:
        >>> suffix_sums(np.array([1, 2, 3])).tolist()
        [6, 5, 3]
    """
    return counts[::-1].cumsum()[::-1]


def unit_length(embeddings: np.ndarray) -> np.ndarray:
    """Returns each row of ``[images, dimensions]`` at unit length. A row of zeros becomes NaN."""
    with np.errstate(all="ignore"):
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def cosines(unit: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Returns the cosine similarity of each listed pair, ``[pairs]``.

    Args:
        unit: Embeddings of unit length, ``[images, dimensions]``.
        a: The row of each pair's first image, ``[pairs]``.
        b: The row of each pair's second image, ``[pairs]``.
    """
    similarity = np.empty(len(a), unit.dtype)
    for start in range(0, len(a), PAIRS_PER_BLOCK):
        block = slice(start, start + PAIRS_PER_BLOCK)
        np.einsum("ij,ij->i", unit[a[block]], unit[b[block]], out=similarity[block])
    return similarity


def compare_all_pairs(
    unit: np.ndarray, person: np.ndarray, members: np.ndarray, keep: int
) -> Comparisons:
    """Compares every member with every other, one block of the similarity matrix at a time.

    A block is a few rows of the matrix, from the diagonal rightwards, so no pair is seen twice.
    Non-mated pairs that can no longer be among the ``keep`` most similar are dropped on the way.

    Args:
        unit: Embeddings of unit length, ``[images, dimensions]``.
        person: The number of each image's person, ``[images]``.
        members: Marks the images to compare, ``[images]``.
        keep: How many of the most similar non-mated pairs to keep. All mated pairs are kept.
    """
    rows = np.flatnonzero(members).astype(np.int32)
    vectors = unit[rows]
    row_person = person[rows]
    no_pairs = Pairs(rows[:0], rows[:0], np.zeros(0, unit.dtype))
    mated_parts = [no_pairs]
    non_mated_parts = [no_pairs]
    lowest_kept = -np.inf  # a non-mated pair that is less similar cannot be among the top
    block_rows = max(1, SIMILARITIES_PER_BLOCK // max(1, len(rows)))
    for start in range(0, len(rows), block_rows):
        # block[i, j] is the similarity of the images rows[start + i] and rows[start + j]. The three
        # masks below have the same shape.
        block = vectors[start : start + block_rows] @ vectors[start:].T
        above_diagonal = np.arange(block.shape[1]) > np.arange(len(block))[:, None]
        is_mated = row_person[start : start + block_rows, None] == row_person[start:]
        is_candidate = ~is_mated & (block >= lowest_kept)
        for parts, selected in ((mated_parts, is_mated), (non_mated_parts, is_candidate)):
            parts.append(_marked_pairs(block, selected & above_diagonal, rows[start:]))
        # Once too many non-mated pairs have piled up, keep only the most similar.
        if sum(map(len, non_mated_parts)) > PRUNE_FACTOR * keep:
            non_mated_parts = [_most_similar(_concatenate(non_mated_parts), keep)]
            lowest_kept = non_mated_parts[0].similarity.min()
    mated = _concatenate(mated_parts).ascending()
    non_mated_count = len(rows) * (len(rows) - 1) // 2 - len(mated)
    top_non_mated = _most_similar(_concatenate(non_mated_parts), keep).ascending()[::-1]
    return Comparisons(mated, top_non_mated, non_mated_count, person, members)


def _marked_pairs(block: np.ndarray, marks: np.ndarray, rows: np.ndarray) -> Pairs:
    """Returns a block's marked pairs. ``block[i, j]`` compares ``rows[i]`` with ``rows[j]``.

    It makes no arrays of indexes, which would take several times the memory of the pairs.
    """
    a = np.repeat(rows[: len(block)], np.count_nonzero(marks, axis=1))
    b = np.broadcast_to(rows, block.shape)[marks]
    return Pairs(a, b, block[marks])


def _concatenate(parts: list[Pairs]) -> Pairs:
    """Returns several lists of pairs as one."""
    return Pairs(
        np.concatenate([part.a for part in parts]),
        np.concatenate([part.b for part in parts]),
        np.concatenate([part.similarity for part in parts]),
    )


def _most_similar(pairs: Pairs, count: int) -> Pairs:
    """Returns up to ``count`` of the most similar pairs, in no particular order."""
    if len(pairs) <= count:
        return pairs
    return pairs[np.argpartition(pairs.similarity, -count)[-count:]]
