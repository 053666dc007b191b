"""Picks the best image of each folder, for the setting ``best=true`` of the command ``score``."""

import os
from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from fiqa_lab.core.assessment import Assessment, rank
from fiqa_lab.store.disk_list import DiskList


class _Candidate(NamedTuple):
    """A result, with its place among all the results and the path of its image's folder."""

    place: int
    folder: bytes
    result: Assessment


def best_of_each_folder(
    results: Iterable[Assessment], videos: Container[str] = ()
) -> Iterator[Assessment]:
    """Yields only the best result of each folder, in the order in which those were given.

    An accepted image is better than any that is rejected, and otherwise the higher score wins. A
    folder in which nothing could be scored keeps its first result, whose status says why.

    Args:
        results: The results. Those of one folder need not follow each other.
        videos: The names of the videos. Their results are all kept, as the caller has already
            reduced each video to its best frames.
    """
    kept: DiskList[_Candidate] = DiskList(key=lambda candidate: candidate.place)

    def stills() -> Iterator[_Candidate]:
        for place, result in enumerate(results):
            candidate = _Candidate(place, os.fsencode(Path(result.image).parent), result)
            if result.image in videos:
                kept.append(candidate)
            else:
                yield candidate

    # Most of a folder's images follow each other, so a first round leaves few to be sorted.
    by_folder = DiskList(_best_of_neighbours(stills()), key=lambda candidate: candidate.folder)
    kept.extend(_best_of_neighbours(by_folder))
    for candidate in kept:
        yield candidate.result


def _best_of_neighbours(candidates: Iterable[_Candidate]) -> Iterator[_Candidate]:
    """Yields the best of each unbroken series of one folder's candidates, or the first of a tie."""
    for _, neighbours in groupby(candidates, lambda candidate: candidate.folder):
        yield max(neighbours, key=lambda candidate: rank(candidate.result))
