"""Decides which groups' figures can be shared without revealing those of one or two people.

A *group* is an attribute with one of its labels, such as ``("sex", "female")``. A study reports
counts for each group, such as how many of its images were rejected for low quality. Counts can be
added and subtracted. Everyone's count minus the men's gives the women's, even if there is only one
woman. So the groups are checked one by one. A group is hidden if adding and subtracting its count,
everyone's, and those of the groups already accepted could give a figure for just one or two people.

A *cell* is the set of images that have the same label for every attribute, such as all those of
women aged 20 to 29. Every group is made of whole cells.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fiqa_lab.data.groups import MIN_SHARED_PEOPLE, crossed_attributes
from fiqa_lab.data.population import EVERYONE, Group

#: To save time, only this many people of each cell are looked at. The result is the same, since a
#: group holds all of a cell or none of it, and this many people are too many to single out.
PEOPLE_PER_CELL = 20
TOLERANCE = 1e-8  # for rounding errors
#: Stands for a missing label. The unlabelled images are checked like a group, because their figures
#: can be worked out: they are everyone's, minus those of all the attribute's labelled groups.
UNLABELLED = ""


@dataclass
class Disclosure:
    """What a copy of a study's results may show, if it is to be handed to others.

    Attributes:
        groups: The groups that it may show.
        with_errors: The groups whose recognition errors it may show too. An error is a failure to
            match two images of one person, so only people with several images can have any. Those
            may be very few even in a large group, so the check is repeated on them alone.
        compared_attributes: The attributes for which it may show a group's figure beside that of
            all the attribute's other groups together. Those two figures add up to that of all
            labelled images. Subtracting the sum from everyone's figure gives that of the unlabelled
            images, which may all be of one person.
        among: A function that repeats the check for a figure that only some images count in, such
            as the mean of those that have a score. Given a mask of these images, it returns the
            groups that stay safe. They include ``(attribute, UNLABELLED)`` if the attribute's
            groups may still be compared with each other.
    """

    groups: set[Group]
    with_errors: set[Group]
    compared_attributes: set[str]
    among: Callable[[np.ndarray], set[Group]]


def choose_disclosure(
    labels: pd.DataFrame,
    person: np.ndarray | None,
    people: Mapping[Group, int],
    preferred: Iterable[Group] = (),
) -> Disclosure:
    """Returns the groups to show. If two cannot both be shown, the larger usually wins.

    ``_by_priority`` gives the exact order.

    Args:
        labels: Each image's labels, with a column for each attribute.
        person: A number for each image's person, or ``None`` if that is unknown.
        people: The number of people in each group, and in ``EVERYONE``.
        preferred: Groups to show even at the cost of hiding a larger one.
    """
    if labels.columns.empty:
        return Disclosure({EVERYONE}, {EVERYONE}, set(), among=lambda _: set())
    if person is None:
        person = _estimate_person_of_each_image(labels, people)
    candidates = [(str(attribute), UNLABELLED) for attribute in labels]
    candidates += [
        group for group in people if group[0] in labels and people[group] >= MIN_SHARED_PEOPLE
    ]
    safe = _safe_groups(labels, person, _by_priority(candidates, people, preferred))
    groups = [(attribute, label) for attribute, label in safe if label != UNLABELLED]
    has_second_image = pd.Series(person).duplicated(keep=False).to_numpy()
    with_errors = _safe_groups(labels[has_second_image], person[has_second_image], groups)
    return Disclosure(
        groups={EVERYONE, *groups},
        with_errors={EVERYONE, *with_errors},
        compared_attributes={attribute for attribute, label in safe if label == UNLABELLED},
        among=lambda images: set(_safe_groups(labels[images], person[images], safe)),
    )


def _by_priority(
    candidates: list[Group], people: Mapping[Group, int], preferred: Iterable[Group]
) -> list[Group]:
    """Returns the candidates, starting with those that should be kept first.

    Preferred groups lead. Then plain attributes (sex) come before intersections (sex*race),
    unlabelled images before labelled groups, and large groups before small ones.
    """
    preferred = set(preferred)

    def priority(group: Group) -> tuple[bool, int, bool, int]:
        attribute, label = group
        size = people.get(group, 0)
        return (
            group not in preferred,
            len(crossed_attributes(attribute)),
            label != UNLABELLED,
            -size,
        )

    return sorted(candidates, key=priority)


def _cell_numbers(labels: pd.DataFrame) -> np.ndarray:
    """Returns the number of each image's cell. Cells are numbered in order of first appearance."""
    return labels.groupby(list(labels), sort=False).ngroup().to_numpy()


def _safe_groups(labels: pd.DataFrame, person: np.ndarray, candidates: list[Group]) -> list[Group]:
    """Returns the candidates that can be shown together. Earlier candidates take precedence.

    An *entry* is one person in one cell, so a person with images in two cells has two entries. A
    group is treated as a vector over the entries: 1 for those in the group, and 0 for the others.
    Whatever a reader can work out, by adding and subtracting the figures of the groups shown, is a
    linear combination of their vectors. So each candidate in turn is added to the span of those
    accepted so far. It is refused if the span then holds a non-zero vector whose non-zero entries
    all belong to one or two people.
    """
    if labels.empty:
        return candidates
    entries = pd.DataFrame({"cell": _cell_numbers(labels), "person": person}).drop_duplicates()
    entries = entries.groupby("cell").head(PEOPLE_PER_CELL)
    labels = labels.iloc[entries.index]
    # Every such vector has one value throughout a cell. So only the people in cells of one or two
    # people can be singled out.
    people_in_cell = entries.groupby("cell")["person"].transform("size")
    at_risk = (people_in_cell < MIN_SHARED_PEOPLE).to_numpy()
    person_at_risk, _ = pd.factorize(entries["person"][at_risk])

    # An orthonormal basis of that span, which starts with the group of everyone.
    basis = np.full((len(entries), 1), len(entries) ** -0.5)
    safe = []
    for attribute, label in candidates:
        members = (labels[attribute] == label).to_numpy(float)
        # One step of Gram-Schmidt: what is left of the group after projecting onto the basis.
        outside_span = members - basis @ (basis.T @ members)
        length = np.linalg.norm(outside_span)
        if length > TOLERANCE:  # otherwise, the group tells nothing new
            wider_basis = np.column_stack([basis, outside_span / length])
            if _singles_out(wider_basis[at_risk], person_at_risk):
                continue
            basis = wider_basis
        safe.append((attribute, label))
    return safe


def _singles_out(basis_rows: np.ndarray, person: np.ndarray) -> bool:
    """Returns whether some combination of the basis vectors is zero for all but one or two people.

    Such a combination is ``basis @ c``, where we can take ``c`` to be a unit vector. The basis is
    orthonormal, so the combination has a norm of 1. Let ``R`` be the rows of the basis that belong
    to two people. ``R @ c`` is their part of the combination, and has the full norm of 1 only if
    everyone else's part is zero. The largest norm that ``R @ c`` can reach is the largest singular
    value of ``R``. So the test is whether that value is 1.

    Trying every two people would be slow. But a singular value of 1 needs the squared values in
    ``R`` to sum to at least 1, so one of the two people must contribute at least 0.5. Only such
    people are tried as ``first``. ``second`` may be the same person, which tests one person alone.

    Args:
        basis_rows: The rows of the people at risk, from a matrix whose columns are orthonormal.
        person: The person to whom each of these rows belongs, numbered from 0.
    """
    squares = np.bincount(person, (basis_rows**2).sum(axis=1))
    for first in np.flatnonzero(squares >= 0.5 - TOLERANCE):
        for second in np.flatnonzero(squares[first] + squares >= 1 - TOLERANCE):
            their_rows = basis_rows[(person == first) | (person == second)]
            if np.linalg.norm(their_rows, ord=2) > 1 - TOLERANCE:
                return True
    return False


def _estimate_person_of_each_image(labels: pd.DataFrame, people: Mapping[Group, int]) -> np.ndarray:
    """Returns a made-up person number for each image, for a study that did not store the real ones.

    The check for privacy needs to know how many people are in each cell, but we know only how many
    are in each group. So the cells' head counts are estimated by least squares, to add up to the
    groups' head counts. The estimate is exact wherever subtraction gives the answer, as 50 people
    less 49 men gives one woman. Each cell's images are then dealt out in turn among that many
    made-up people.
    """
    # Head counts add up only if each person has one label. A person has one sex, but may appear
    # under several cameras. So an attribute is left out if its counts sum to more than everyone.
    totals = {
        attribute: sum(size for group, size in people.items() if group[0] == attribute)
        for attribute in labels
    }
    labels = labels[[attribute for attribute in labels if totals[attribute] <= people[EVERYONE]]]
    if labels.columns.empty:
        return np.arange(len(labels)) % people[EVERYONE]
    cell = _cell_numbers(labels)
    images_in_cell = np.bincount(cell)
    cell_labels = labels.drop_duplicates()
    groups = [group for group in people if group[0] in labels]
    in_group = [cell_labels[attribute] == label for attribute, label in groups]
    membership = np.array([np.ones(len(images_in_cell)), *in_group], float)  # [1 + groups, cells]
    sizes = np.array([people[group] for group in (EVERYONE, *groups)])

    # Start as if everyone had equally many images, and make the least change that fits the sizes.
    first_guess = images_in_cell * people[EVERYONE] / len(labels)
    correction = np.linalg.lstsq(membership, sizes - membership @ first_guess, rcond=None)[0]
    fitted = first_guess + correction
    people_in_cell = np.floor(fitted + TOLERANCE).clip(1, images_in_cell).astype(int)
    place_in_cell = pd.Series(cell).groupby(cell).cumcount().to_numpy()
    first_person = np.cumsum(people_in_cell) - people_in_cell
    return first_person[cell] + place_in_cell % people_in_cell[cell]
