"""Compared pairs, held so that no full similarity matrix is ever needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

BLOCK = 8_000_000  # numbers in flight at once
SAMPLE = 5_000


@dataclass
class Pairs:
    a: np.ndarray
    b: np.ndarray
    similarity: np.ndarray

    def __len__(self) -> int:
        return len(self.a)

    def __getitem__(self, index: np.ndarray | slice) -> "Pairs":
        return Pairs(self.a[index], self.b[index], self.similarity[index])

    def ascending(self) -> "Pairs":
        return self[np.argsort(self.similarity)]


@dataclass
class Comparisons:
    """The mated and non-mated pairs of one set of images.

    Attributes:
        mated: Every mated pair, by rising similarity.
        hardest: Non-mated pairs by falling similarity: all of them, or only the top.
        non_mated: How many non-mated pairs there are in all.
        person: A number for each image.
        members: Marks the images that take part.
        damping: Scales how far a resample moves a non-mated pair's weight from 1.
        lost: How many further pairs could not be compared, because an image failed.
    """

    mated: Pairs
    hardest: Pairs
    non_mated: int
    person: np.ndarray
    members: np.ndarray
    damping: float = 1.0
    lost: int = 0

    @classmethod
    def listed(cls, pairs: Pairs, mated: np.ndarray, person: np.ndarray) -> "Comparisons":
        members = np.zeros(len(person), bool)
        members[pairs.a] = members[pairs.b] = True
        others = pairs[~mated].ascending()[::-1]
        return cls(pairs[mated].ascending(), others, len(others), person, members)

    @property
    def complete(self) -> bool:
        """False when the pairs are all those among the members, and only the top was kept."""
        return len(self.hardest) == self.non_mated

    def non_mated_from(self, level: np.ndarray, levels: int) -> np.ndarray:
        """For each level, the non-mated pairs whose two images are both at or above it."""
        if self.complete:
            worse = np.minimum(level[self.hardest.a], level[self.hardest.b])
            return from_here_on(np.bincount(worse, minlength=levels))
        images = from_here_on(np.bincount(level[self.members], minlength=levels))
        mated = np.bincount(np.minimum(level[self.mated.a], level[self.mated.b]), minlength=levels)
        return images * (images - 1) // 2 - from_here_on(mated)

    @cached_property
    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Non-mated pairs that stand for all when a resample needs only their number."""
        rng = np.random.default_rng(0)
        if self.complete:
            rows = rng.choice(self.non_mated, min(SAMPLE, self.non_mated), replace=False)
            return self.hardest.a[rows].astype(np.intp), self.hardest.b[rows].astype(np.intp)
        a, b = rng.choice(np.flatnonzero(self.members), (2, SAMPLE))
        return a[self.person[a] != self.person[b]], b[self.person[a] != self.person[b]]

    @cached_property
    def mated_per_image(self) -> np.ndarray:
        """Counts each pair once, at its first image."""
        return np.bincount(self.mated.a, minlength=len(self.person)).astype(float)

    def non_mated_weights(self, weights: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return 1 + self.damping * (weights.take(a) * weights.take(b) - 1)

    def counts(self, kept: np.ndarray | None = None) -> tuple[int, int]:
        """The numbers of non-mated and of mated pairs, among all images or the ``kept`` ones."""
        if kept is None:
            return self.non_mated, len(self.mated)
        mated = np.count_nonzero(kept[self.mated.a] & kept[self.mated.b])
        return int(self.non_mated_from(kept.view("i1"), 2)[1]), int(mated)

    def rates(self, threshold: float, kept: np.ndarray | None = None) -> tuple[float, float]:
        """FMR and FNMR, accepting above ``threshold``, over pairs of ``kept`` images."""
        if np.isnan(threshold):
            return np.nan, np.nan
        kept = self.members if kept is None else kept
        mated = self.mated.similarity[kept[self.mated.a] & kept[self.mated.b]]
        false = self.hardest[: np.count_nonzero(self.hardest.similarity > np.float64(threshold))]
        others = (
            self.non_mated if kept is self.members else self.non_mated_from(kept.view("i1"), 2)[1]
        )
        known = others and (self.complete or len(false) < len(self.hardest))
        return (
            np.count_nonzero(kept[false.a] & kept[false.b]) / others if known else np.nan,
            np.mean(mated <= np.float64(threshold)) if len(mated) else np.nan,
        )


def from_here_on(counts: np.ndarray) -> np.ndarray:
    return counts[::-1].cumsum()[::-1]


def unit_length(embeddings: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def cosines(unit: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    result, step = np.empty(len(a), unit.dtype), 1024
    for start in range(0, len(a), step):
        rows = slice(start, start + step)
        np.einsum("ij,ij->i", unit[a[rows]], unit[b[rows]], out=result[rows])
    return result


def all_pairs(unit: np.ndarray, person: np.ndarray, members: np.ndarray, keep: int) -> Comparisons:
    """Compares all members in blocks, keeping every mated pair and the top ``keep`` others."""
    rows = np.flatnonzero(members).astype(np.int32)
    vectors, who = unit[rows], person[rows]
    nothing = Pairs(rows[:0], rows[:0], np.zeros(0, unit.dtype))
    mated, hardest, floor = [nothing], [nothing], -np.inf
    step = max(1, BLOCK // max(1, len(rows)))
    for start in range(0, len(rows), step):
        block = vectors[start : start + step] @ vectors[start:].T
        later = np.arange(block.shape[1]) > np.arange(len(block))[:, None]
        same = who[start : start + step, None] == who[start:]
        for found, wanted in ((mated, same), (hardest, ~same & (block >= floor))):
            i, j = np.nonzero(wanted & later)
            found.append(Pairs(rows[start + i], rows[start + j], block[i, j]))
        if sum(map(len, hardest)) > 1.5 * keep:
            hardest = [_top(_join(hardest), keep)]
            floor = hardest[0].similarity.min()
    same_person = _join(mated).ascending()
    others = len(rows) * (len(rows) - 1) // 2 - len(same_person)
    top = _top(_join(hardest), keep).ascending()[::-1]
    return Comparisons(same_person, top, others, person, members)


def _join(parts: list[Pairs]) -> Pairs:
    return Pairs(
        *(np.concatenate([getattr(p, key) for p in parts]) for key in ("a", "b", "similarity"))
    )


def _top(pairs: Pairs, count: int) -> Pairs:
    if len(pairs) <= count:
        return pairs
    return pairs[np.argpartition(pairs.similarity, -count)[-count:]]
