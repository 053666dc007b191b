"""Sorts items into groups, and makes distinct labels for things that have the same name."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from fiqa_lab.report.wording import with_settings

T = TypeVar("T")
Settings = Mapping[str, object]


def group_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Returns the lists of the items that share a key, all in their order of appearance.

    Example:
        >>> group_by(["a", "bb", "c"], len)
        [['a', 'c'], ['bb']]
    """
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def group_matching(items: Iterable[T], match: Callable[[T, T], bool]) -> list[list[T]]:
    """Returns groups in which all items match each other.

    Each item joins the first group in which it matches every member, or else starts a new group.

    Example:
        >>> group_matching([1, 2, 3], lambda a, b: abs(a - b) <= 1)
        [[1, 2], [3]]
    """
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
    name: str,
    details: Sequence[Sequence[Settings]],
    last_resort: Sequence[str],
    write_label: Callable[[str, Settings], str] = with_settings,
) -> list[str]:
    """Returns a different label for each of several things that share a name.

    A label is the name followed by the settings in which the things differ.

    Args:
        details: For each thing, some dictionaries of settings, the most informative first. A later
            dictionary is used only if the earlier ones leave two labels equal.
        last_resort: For each thing, a text that no other has. It is added if no settings suffice.
        write_label: Makes a label from the name and the settings that it is to give.

    Example:
        >>> distinct_labels("mine", [[{"rate": 0.1, "n": 5}], [{"rate": 0.4, "n": 5}]], ["a", "b"])
        ['mine (rate=0.1)', 'mine (rate=0.4)']
    """
    if len(details) == 1:
        return [name]
    label_settings: list[dict[str, object]] = [{} for _ in details]
    labels = [name] * len(details)
    # The first round takes every thing's first dictionary, the next round its second, and so on.
    for settings_of_all in zip(*details, strict=True):
        keys = _differing_keys(settings_of_all)
        for shown, settings in zip(label_settings, settings_of_all, strict=True):
            # A dotted key such as "model.lr" is shown by its last word.
            shown |= {key.rpartition(".")[2]: settings[key] for key in keys}
        labels = [write_label(name, shown) for shown in label_settings]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label} [{text}]" for label, text in zip(labels, last_resort, strict=True)]


def _differing_keys(dictionaries: Sequence[Settings]) -> list[str]:
    """Returns the keys that every dictionary has, but not with the same value."""
    first = dictionaries[0]
    common = [key for key in first if all(key in other for other in dictionaries)]
    return [key for key in common if any(other[key] != first[key] for other in dictionaries)]
