"""What applies to every data set: attribute files, splits, subsets and degradations."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.degrade import Degradation
from fiqa_lab.data.keys import folded, match_paths
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.data.tables import read_table
from fiqa_lab.errors import UserError, first_few, naming, unknown

KEYS = ("image", "identity")
#: A subset is lopsided where a kind of pair has under this much of its share of the whole list.
LEAST_KEPT_SHARE = 0.75


def label(dataset: Dataset, attributes: str | None) -> Dataset:
    """Joins the root's ``identities.csv``, then the user's file, and unifies spellings."""
    beside = dataset.root / "identities.csv" if dataset.root else None
    for path in (beside if beside and beside.is_file() else None, attributes):
        if path:
            dataset = _join(dataset, Path(path))
    return replace(dataset, images=unify_spellings(dataset.images))


def unify_spellings(images: pd.DataFrame) -> pd.DataFrame:
    images = images.copy()
    for column in images.columns.difference(KEYS):
        images[column] = _one_spelling(images[column])
    return images


def _one_spelling(labels: pd.Series) -> pd.Series:
    """``Male``, ``male`` and ``male.`` are one group, under the commoner spelling."""
    usual: dict[str, str] = {}
    counts = labels.value_counts().sort_index(ascending=False)
    spellings = counts.sort_values(ascending=False, kind="stable").index
    return labels.map({s: usual.setdefault(folded(s).removesuffix("."), s) for s in spellings})


def _join(dataset: Dataset, path: Path) -> Dataset:
    table = read_table(path, ["image"], ["identity"])
    key = "image" if "image" in table.cells else "identity"
    if key not in dataset.images:
        raise UserError(
            f"{path} is keyed by identity, but this data set has none. Key it by image."
        )
    theirs, ours = table.paths(key) if key == "image" else table.text(key), dataset.images[key]
    table.unique(theirs, key)
    if key == "image":
        rows = match_paths(theirs, ours, path)
        theirs = pd.Series(np.where(rows >= 0, ours.to_numpy()[rows], theirs), theirs.index)
    else:
        spelling = {folded(name): name for name in ours.unique()}
        theirs = theirs.where(theirs.isin(ours), theirs.map(folded).map(spelling)).fillna(theirs)
        table.unique(theirs, key)
        stripped = set(ours[~ours.isin(theirs)].str.lstrip("0"))
        table.fail(
            ~theirs.isin(ours) & theirs.isin(stripped),
            "matches nobody, but would with leading zeros, which spreadsheets drop",
            key,
        )
    strangers, unlabelled = theirs[~theirs.isin(ours)], ours[~ours.isin(theirs)].unique()
    if len(strangers) == len(theirs):
        raise UserError(
            f"No {key} of {path} is in the data set.\n"
            f"It has {first_few(theirs, 2)}; the data set has {first_few(ours.unique(), 2)}."
        )
    notes = list(dataset.notes)
    if len(strangers):
        notes.append(
            naming(f"Rows of {path.name} that match nothing: {len(strangers):,}.", strangers)
        )
    if len(unlabelled):
        note = f"Without a row in {path.name}, so in no group: {len(unlabelled):,}."
        notes.append(naming(note, unlabelled))
    columns = table.cells.drop(columns=key).set_index(theirs).reindex(ours).fillna("")
    if "identity" in columns and (columns["identity"] == "").any():
        raise UserError(f"{path} has an identity column, so it must name every image's person.")
    images = dataset.images.assign(**{name: columns[name].to_numpy() for name in columns})
    return replace(dataset, images=images, notes=notes)


def split(dataset: Dataset, name: str) -> Dataset:
    if "split" not in dataset.images:
        raise UserError(
            f"dataset.split={name} needs a 'split' column. Add one with dataset.attributes=FILE."
        )
    keep = dataset.images["split"].str.casefold() == name.casefold()
    if not keep.any():
        raise unknown("split", name, set(dataset.images["split"]) - {""})
    return dataset.select(keep.to_numpy())


def subset(
    dataset: Dataset, most: int, per_person: int, seed: int, pairing: str | None = "auto"
) -> Dataset:
    """A seeded choice of up to ``most`` images, by people, those with pairs first.

    A tenth of the people keep a tenth of a list's mated pairs, but a hundredth of its non-mated
    ones. So where the set's own list is all that a study compares, and a choice of people would
    leave it lopsided, pairs are chosen instead.

    Args:
        pairing: The name of the study's ``pairs``, or ``None`` where no list is compared, as in
            a training. Without identities, every study uses the set's own list.
    """
    chosen = dataset.select(_some_people(dataset, most, per_person, seed))
    uses_list = pairing == "official" or (pairing is not None and not dataset.has_identities)
    if uses_list and dataset.templates is None and _lost_a_kind(dataset.pairs, chosen.pairs):
        chosen = dataset.select(_some_pairs(dataset, most, seed))
    note = f"A seeded subset: {len(chosen):,} of {len(dataset):,} images."
    return replace(chosen, notes=[*dataset.notes, note])


def _some_people(dataset: Dataset, most: int, per_person: int, seed: int) -> np.ndarray:
    """Marks ``most`` images, one person after another."""
    people = dataset.people()
    usable = draw_per_person(people, per_person, seed)
    sizes = np.bincount(people[usable])
    turn = np.random.default_rng(seed).random(len(sizes)) + (sizes < 2)
    order = np.flatnonzero(usable)[np.argsort(turn[people[usable]], kind="stable")]
    return np.isin(np.arange(len(dataset)), order[:most])


def _lost_a_kind(whole: pd.DataFrame | None, part: pd.DataFrame | None) -> bool:
    """Whether mated or non-mated pairs are a much smaller share of a list's part than of all."""
    if whole is None or part is None or whole.empty:
        return False
    before = whole["mated"].value_counts(normalize=True)
    after = part["mated"].value_counts(normalize=True).reindex(before.index, fill_value=0)
    return bool((after < LEAST_KEPT_SHARE * before).any())


def _some_pairs(dataset: Dataset, most: int, seed: int) -> np.ndarray:
    """Marks ``most`` images, one listed pair after another, from each fold and kind in turn."""
    assert dataset.pairs is not None
    pairs = dataset.pairs.sample(frac=1, random_state=np.random.default_rng(seed))
    strata = [column for column in ("protocol", "fold", "mated") if column in pairs]
    turn = pairs.groupby(strata).cumcount().to_numpy()
    ends = pairs[["a", "b"]].to_numpy()[np.argsort(turn, kind="stable")]
    return np.isin(np.arange(len(dataset)), pd.unique(ends.ravel())[:most])


def degraded(dataset: Dataset, degradation: Degradation) -> Dataset:
    """Lays a simulated condition on each image, and names it in the ``condition`` column."""
    conditions = [degradation.condition(name) for name in dataset.images["image"]]
    note = f"The image faults are simulated ({', '.join(dict.fromkeys(degradation.conditions))})."
    return replace(
        dataset,
        images=dataset.images.assign(condition=[f"simulated {name}" for name in conditions]),
        degradation=degradation,
        notes=[*dataset.notes, note],
    )
