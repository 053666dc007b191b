"""Which groups' figures can be handed on, so that none can be worked out for a person or two.

A group's count of rejections is a sum over its images. Such sums can be subtracted: everyone less
the groups that are shown, or a group less its intersections. So a group is shown only if no
combination of it, everyone and the groups shown already leaves just one or two people.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fiqa_lab.data.groups import LEAST_SHARED_PEOPLE, parts_of
from fiqa_lab.data.population import EVERYONE, Group

#: No figure parts people who have the same labels, so this many can stand for them all.
PEOPLE_PER_CELL = 20
ROUNDING = 1e-8
#: The label of an image that has none. As a group, it is everyone less all labelled images.
UNLABELLED = ""


@dataclass
class Disclosure:
    """What a copy for sharing may hold.

    Attributes:
        groups: The groups that it may show.
        with_errors: Those of them whose errors of recognition it may show too. Only the people
            with several images are behind those.
        compared: The attributes for which it may give all labelled images' figures, which a
            comparison of a group with the others implies.
    """

    groups: set[Group]
    with_errors: set[Group]
    compared: set[str]


def disclosure(
    labels: pd.DataFrame,
    person: np.ndarray | None,
    people: Mapping[Group, int],
    preferred: Iterable[Group] = (),
) -> Disclosure:
    """Chooses what to show. Where one of two groups must go, it is the smaller.

    Args:
        labels: Each image's label, with a column for each attribute.
        person: Each image's person, if that is known.
        people: The size of each group, and of ``EVERYONE``.
        preferred: Groups to keep rather than larger ones.
    """
    if labels.columns.empty:
        return Disclosure({EVERYONE}, {EVERYONE}, set())
    if person is None:
        person = _estimated_people(labels, people)
    first = set(preferred)

    def turn(group: Group) -> tuple[bool, int, bool, int]:
        """Columns come before intersections, and an attribute's total before its groups."""
        attribute, label = group
        size = people.get(group, 0)
        return group not in first, len(parts_of(attribute)), label != UNLABELLED, -size

    candidates = [(str(attribute), UNLABELLED) for attribute in labels]
    candidates += [
        group for group in people if group[0] in labels and people[group] >= LEAST_SHARED_PEOPLE
    ]
    safe = _safe_groups(labels, person, sorted(candidates, key=turn))
    groups = [group for group in safe if group[1] != UNLABELLED]
    has_mate = pd.Series(person).duplicated(keep=False).to_numpy()
    with_errors = _safe_groups(labels[has_mate], person[has_mate], groups)
    return Disclosure(
        groups={EVERYONE, *groups},
        with_errors={EVERYONE, *with_errors},
        compared={attribute for attribute, label in safe if label == UNLABELLED},
    )


def _cells(labels: pd.DataFrame) -> np.ndarray:
    """A number for each combination of labels."""
    return labels.groupby(list(labels), sort=False).ngroup().to_numpy()


def _safe_groups(labels: pd.DataFrame, person: np.ndarray, candidates: list[Group]) -> list[Group]:
    """Takes the candidates in turn, and keeps each that singles nobody out beside those before."""
    if labels.empty:
        return candidates
    rows = pd.DataFrame({"cell": _cells(labels), "person": person}).drop_duplicates()
    rows = rows.groupby("cell").head(PEOPLE_PER_CELL)
    labels = labels.iloc[rows.index]
    in_small_cell = rows.groupby("cell")["person"].transform("size") < LEAST_SHARED_PEOPLE
    exposed = in_small_cell.to_numpy()
    owners = pd.factorize(rows["person"][exposed])[0]

    # An orthonormal basis of all that can be had by adding and subtracting what is shown.
    basis = np.full((len(rows), 1), len(rows) ** -0.5)
    safe = []
    for attribute, label in candidates:
        members = (labels[attribute] == label).to_numpy(float)
        new = members - basis @ (basis.T @ members)
        if np.linalg.norm(new) > ROUNDING:
            wider = np.column_stack([basis, new / np.linalg.norm(new)])
            if _singles_out(wider[exposed], owners):
                continue
            basis = wider
        safe.append((attribute, label))
    return safe


def _singles_out(rows: np.ndarray, owners: np.ndarray) -> bool:
    """Whether some combination of an orthonormal basis is zero for all but one or two people.

    A combination of length 1 then has all its length in their ``rows``. So those rows' largest
    singular value is 1, and their squares sum to 1 or more, which rules out most people at once.
    """
    squares = np.bincount(owners, (rows**2).sum(axis=1))
    for one in np.flatnonzero(squares >= 0.5 - ROUNDING):
        for other in np.flatnonzero(squares[one] + squares >= 1 - ROUNDING):
            theirs = rows[(owners == one) | (owners == other)]
            if np.linalg.norm(theirs, ord=2) > 1 - ROUNDING:
                return True
    return False


def _estimated_people(labels: pd.DataFrame, people: Mapping[Group, int]) -> np.ndarray:
    """A stand-in for each image's person, where a study stored only each group's number of people.

    Each combination of labels gets the number of people that fits the groups' sizes best. That is
    exact wherever subtraction gives it.
    """
    # Sizes add up only where a person has one label, unlike a camera's.
    totals = {name: sum(n for group, n in people.items() if group[0] == name) for name in labels}
    labels = labels[[name for name in labels if totals[name] <= people[EVERYONE]]]
    if labels.columns.empty:
        return np.arange(len(labels)) % people[EVERYONE]
    cell = _cells(labels)
    images = np.bincount(cell)
    cell_labels = labels.drop_duplicates()
    groups = [group for group in people if group[0] in labels]
    members = np.array([np.ones(len(images)), *(cell_labels[a] == g for a, g in groups)], float)
    sizes = np.array([people[group] for group in (EVERYONE, *groups)])
    even = images * people[EVERYONE] / len(labels)
    fitted = even + np.linalg.lstsq(members, sizes - members @ even, rcond=None)[0]
    counts = np.floor(fitted + ROUNDING).clip(1, images).astype(int)
    place_in_cell = pd.Series(cell).groupby(cell).cumcount().to_numpy()
    first_person = np.cumsum(counts) - counts
    return first_person[cell] + place_in_cell % counts[cell]
