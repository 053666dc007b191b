"""Sorting things into groups, and giving groups of one name labels that tell them apart."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from fiqa_lab.report.wording import described

T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items that share a key, in the order in which they came."""
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def matched(items: Iterable[T], match: Callable[[T, T], bool]) -> list[list[T]]:
    """Groups in which all items match each other. Each item joins the first that it can."""
    groups: list[list[T]] = []
    for item in items:
        for group in groups:
            if all(match(item, member) for member in group):
                group.append(item)
                break
        else:
            groups.append([item])
    return groups


def distinct_labels(
    name: str, details: Sequence[Sequence[Mapping[str, Any]]], last_resort: Sequence[str]
) -> list[str]:
    """A label for each of several things of one name, such as ``serfiq (rate=0.1)``.

    Args:
        details: For each thing, its settings in order of preference. Later ones are shown only
            if the earlier ones leave two labels equal.
        last_resort: For each thing, a text that no other has.
    """
    if len(details) == 1:
        return [name]
    shown: list[dict[str, Any]] = [{} for _ in details]
    labels = [name] * len(details)
    for level in zip(*details, strict=True):
        shared = [key for key in level[0] if all(key in each for each in level)]
        keys = [key for key in shared if any(each[key] != level[0][key] for each in level)]
        for own, settings in zip(shown, level, strict=True):
            own |= {key.rpartition(".")[2]: settings[key] for key in keys}
        labels = [described(name, own) for own in shown]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label} [{more}]" for label, more in zip(labels, last_resort, strict=True)]
