"""Adds up figures for each group of people, under the true group labels and under shuffled ones.

A *group* is a set of images, such as those of women, or those from one camera. A *cell* is one
person's images in one group. Most people have one cell, but somebody who was photographed by two
cameras has two. A permutation test deals whole cells to the groups at random, which shows how far
the groups differ by chance alone.
"""

from collections.abc import Iterator

import numpy as np

#: Over this many cells are dealt in blocks. A million would otherwise take several minutes.
MOST_CELLS_DEALT_SINGLY = 20_000
BLOCKS = 2_000
#: The blocks are formed anew after this many deals.
DEALS_PER_SET_OF_BLOCKS = 100
#: Groups are lopsided if one has at least this many times as many images of a person as the rest.
LOPSIDED_RATIO = 2


def variance_within(images: np.ndarray, totals: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Returns the variance of a value among one person's images, ``[columns]``.

    It is the mean square within people of an analysis of variance, or NaN if none has two images.

    Args:
        images: Each person's number of images, ``[people, columns]`` or ``[people, 1]``.
        totals: The sum of those images' values, ``[people, columns]``.
        squares: The sum of the squares of those values.
    """
    squared_deviations = (squares - totals**2 / images.clip(1)).sum(0).clip(0)
    freedom = (images - 1).clip(0).sum(0)
    return squared_deviations / np.where(freedom > 0, freedom, np.nan)


class Cells:
    """The cells of one attribute's groups. Each group's cells lie side by side.

    Args:
        person: The number of each image's person, ``[images]``.
        group: The number of each image's group from 0, or -1 to leave it out, ``[images]``.

    Attributes:
        groups: The numbers of the groups that have images, in rising order.
        people: How many people, and so how many cells, each of ``groups`` has.
        other_people: How many people have a cell in any other group, for each of ``groups``.
        person: The number of each cell's person, ``[cells]``.
        group: The number of each cell's group, ``[cells]``.
    """

    def __init__(self, person: np.ndarray, group: np.ndarray) -> None:
        self._has_group = group >= 0
        person_count = person.max() + 1
        # One number for each (group, person), by which the cells are sorted.
        image_keys = group[self._has_group] * person_count + person[self._has_group]
        keys, self._cell_of_image = np.unique(image_keys, return_inverse=True)
        self.group, self.person = np.divmod(keys, person_count)
        self.groups, self._group_starts = np.unique(self.group, return_index=True)
        self.people = np.diff(self._group_starts, append=len(keys))
        cells_per_person = np.bincount(self.person)
        is_only_cell = (cells_per_person[self.person] == 1).astype(int)
        self.other_people = np.count_nonzero(cells_per_person) - self.by_group(is_only_cell)

    @property
    def is_lopsided(self) -> bool:
        """Whether some group has far more, or far fewer, images of each person than the others."""
        if len(self.groups) < 2:
            return False
        images = self.by_group(np.bincount(self._cell_of_image))
        per_person = images / self.people
        per_other_person = (images.sum() - images) / (self.people.sum() - self.people)
        ratio = np.maximum(per_person / per_other_person, per_other_person / per_person)
        return bool(ratio.max() >= LOPSIDED_RATIO)

    def by_cell(self, values: np.ndarray) -> np.ndarray:
        """Adds up ``[images, columns]`` in each cell, which gives ``[cells, columns]``."""
        columns = values[self._has_group].T
        return np.stack([np.bincount(self._cell_of_image, column) for column in columns], 1)

    def by_person(self, values: np.ndarray) -> np.ndarray:
        """Adds up ``[cells, columns]`` for each person, which gives ``[people, columns]``."""
        return np.stack([np.bincount(self.person, column) for column in values.T], 1)

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """Adds up ``[cells, ...]`` in each group, which gives ``[groups, ...]``."""
        return np.add.reduceat(values, self._group_starts)

    def by_shuffled_group(
        self, values: np.ndarray, shuffles: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yields ``by_group`` for each of several random deals of the cells to the groups.

        The deals depend only on ``rng`` and the number of cells, and not on ``values``.
        """
        deals_per_order = 1 if len(values) <= MOST_CELLS_DEALT_SINGLY else DEALS_PER_SET_OF_BLOCKS
        for done in range(0, shuffles, deals_per_order):
            shuffled = values.take(rng.permutation(len(values)), axis=0)
            if deals_per_order == 1:
                yield self.by_group(shuffled)
            else:
                yield from self._deal_blocks(shuffled, min(deals_per_order, shuffles - done), rng)

    def _deal_blocks(
        self, shuffled: np.ndarray, deals: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Cuts shuffled cells into blocks, and yields ``by_group`` for random orders of the blocks.

        Each order is still a fully random order of the cells, and each group keeps its exact size.
        But a deal adds up only the blocks' totals, and so takes no longer for more cells.
        """
        edges = np.linspace(0, len(shuffled), BLOCKS + 1).astype(int)
        running = np.insert(shuffled.cumsum(0), 0, 0, axis=0)  # the sum of the first n cells
        block_totals = np.diff(running[edges], axis=0)
        group_ends = self.people.cumsum()
        for _ in range(deals):
            order = rng.permutation(BLOCKS)
            block_ends = np.diff(edges)[order].cumsum()
            # A group usually ends inside a block, and the rest of that block is taken off again.
            last = np.searchsorted(block_ends, group_ends)
            edge = edges[order[last] + 1]
            rest = running[edge] - running[edge - (block_ends[last] - group_ends)]
            yield np.diff(block_totals[order].cumsum(0)[last] - rest, axis=0, prepend=0)
