"""The steps that prepare any data set after it is read. Each returns a new ``Dataset``.

The steps add *attributes* (columns of labels, such as sex or age), select a split or a random
subset, and add *faults* (simulated image damage, such as blur). An *identity* is a person's name.

Some data sets come with their own *pair list*: the pairs of images that a face recogniser should
compare. A pair is *mated* if both images show one person, and *non-mated* otherwise. Each pair may
belong to a ``fold`` for cross-validation, and to a ``protocol``, if the data set has several lists.
A few data sets pair *templates*, which are sets of images of one person, in place of images.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import IDENTITIES_FILE, NO_IDENTITIES_NOTE, Dataset, FolderReader
from fiqa_lab.data.faults.degrade import Degradation
from fiqa_lab.data.label_tables import read_labels
from fiqa_lab.data.matching import is_among, is_in_training_folder, match_paths, normalize_label
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.data.tables import TextTable
from fiqa_lab.errors import UserError, first_few, unknown_name_error, with_names

#: The columns that name an image or a person. All others are attributes.
KEY_COLUMNS = ("image", "identity")
#: A subset's pair list is *lopsided* if either kind of pair keeps less than this fraction of its
#: share. If half of the whole list is non-mated, at least 0.75 * 50% of the subset's list must be.
MIN_SHARE_RATIO = 0.75


def with_attributes(dataset: Dataset, attributes: str | None) -> Dataset:
    """Returns the data set with the attributes from its ``identities.csv`` and the user's file.

    Where both files have a column, the user's wins. Labels such as ``Male`` and ``male`` are then
    given one spelling.

    Args:
        dataset: A data set, in whose root folder an ``identities.csv`` may lie.
        attributes: The path of a table that ``read_labels`` can read, or ``None``.

    Raises:
        UserError: If a file is malformed, or matches nothing in the data set.
    """
    if dataset.root and (dataset.root / IDENTITIES_FILE).is_file():
        dataset = join_attributes(dataset, dataset.root / IDENTITIES_FILE)
    if attributes:
        dataset = join_attributes(dataset, Path(attributes))
    return replace(dataset, images=unify_spellings(dataset.images))


def unify_spellings(images: pd.DataFrame) -> pd.DataFrame:
    """Returns a copy of the table in which each attribute spells each of its labels one way."""
    images = images.copy()
    for column in images.columns.difference(KEY_COLUMNS):
        images[column] = _commonest_spelling(images[column])
    return images


def _commonest_spelling(labels: pd.Series) -> pd.Series:
    """Replaces variants such as ``Male``, ``male`` and ``male.`` by the commonest of them."""
    counts = labels.value_counts().sort_index(ascending=False)  # so that lower case wins a tie
    commonest_first = counts.sort_values(ascending=False, kind="stable").index
    chosen: dict[str, str] = {}
    replacements = {}
    for spelling in commonest_first:
        normal_form = normalize_label(spelling).removesuffix(".")
        # The first spelling to arrive with this normal form is the commonest, and stays chosen.
        replacements[spelling] = chosen.setdefault(normal_form, spelling)
    return labels.map(replacements)


def join_attributes(dataset: Dataset, path: Path) -> Dataset:
    """Adds a table's columns to the data set, matching its rows by image or else by identity.

    An image without a row gets empty labels. Whatever is left unmatched goes into the notes.
    """
    table = read_labels(path)
    key = "image" if "image" in table.cells else "identity"
    if key not in dataset.images and dataset.log:
        # As in dataset=folder, the log's image ``ann/1.jpg`` is taken to show the person ``ann``.
        folders = dataset.images["image"].str.extract(r"([^/]+)/[^/]+$")[0]
        if folders.notna().all():
            dataset = replace(dataset, images=dataset.images.assign(identity=folders))
    if key not in dataset.images:
        raise UserError(
            f"{path} is keyed by identity, but this data set has none. Key it by image."
        )
    dataset_keys = dataset.images[key]
    notes = list(dataset.notes)
    if key == "image":
        file_keys, doubts = _match_images(table, dataset)
        notes += doubts
    else:
        file_keys = _match_identities(table, dataset_keys)

    unmatched = file_keys[~is_among(file_keys, dataset_keys)]
    unlabelled = dataset_keys[~is_among(dataset_keys, file_keys)].unique()
    if len(unmatched) == len(file_keys):
        raise UserError(
            f"No {key} of {path} is in the data set.\nIt has {first_few(file_keys, 2)}; "
            f"the data set has {first_few(dataset_keys.unique(), 2)}."
        )
    if len(unmatched):
        note = f"Rows of {path.name} that match nothing: {len(unmatched):,}."
        notes.append(with_names(note, unmatched))
    if len(unlabelled):
        note = f"Without a row in {path.name}, so its columns are unknown: {len(unlabelled):,}."
        notes.append(with_names(note, unlabelled))

    labels_by_key = table.cells.drop(columns=key).set_index(file_keys)
    columns = labels_by_key.reindex(dataset_keys).fillna("")  # a row for each image, in order
    if "identity" in columns and (columns["identity"] == "").any():
        raise UserError(f"{path} has an identity column, so it must name every image's person.")
    if "identity" in columns:
        notes = [note for note in notes if not note.endswith(NO_IDENTITIES_NOTE)]
    images = dataset.images.assign(**{name: columns[name].array for name in columns})
    return replace(dataset, images=images, notes=notes)


def _match_images(table: TextTable, dataset: Dataset) -> tuple[pd.Series, list[str]]:
    """Returns the table's image paths, each replaced by the name that it matches, and any notes.

    FairFace has both ``train/1.jpg`` and ``val/1.jpg``, so a row about a training folder never
    matches an image that is known to lie in a folder for testing, nor the other way round.
    """
    paths = table.paths("image")
    table.require_unique(paths, "image")
    names = dataset.images["image"].drop_duplicates()  # A log may repeat a name.
    if is_among(paths, names).all():  # The usual case, which is quick even for a million names.
        return paths, []
    folder = dataset.read.root.resolve().name if isinstance(dataset.read, FolderReader) else ""
    image_splits = is_in_training_folder(f"{folder}/" + names)
    path_splits = is_in_training_folder(paths)
    in_other_split = path_splits.notna() & ~path_splits.isin(image_splits)
    in_other_split &= image_splits.notna().all() & ~is_among(paths, names)
    if in_other_split.all():
        raise UserError(
            f"{table.path} is about another split's images. It has {first_few(paths, 2)}; the "
            f"data set has {first_few((f'{folder}/' + names.head(2)).str.lstrip('/'))}."
        )
    rows = np.full(len(paths), -1)
    rows[~in_other_split] = match_paths(paths[~in_other_split], names, table.path)
    matched = pd.Series(np.where(rows >= 0, names.to_numpy()[rows], paths), paths.index)
    # Only a bare file name is in doubt. A person's folder tells the images of two splits apart.
    is_in_doubt = path_splits.notna() & (rows >= 0) & ~matched.str.contains("/")
    if image_splits.notna().any() or not is_in_doubt.any():
        return matched, []
    note = (
        f"The paths in {table.path.name} lead through a folder such as train or val, which the "
        "images' names lack, so they were matched by file name alone. Check that the images come "
        "from that folder, as another split may use the same file names."
    )
    return matched, [note]


def _match_identities(table: TextTable, identities: pd.Series) -> pd.Series:
    """Returns the table's identities, each replaced by the one of ``identities`` that it matches.

    Letter case and spacing are overlooked. The table is refused if it has lost leading zeros, as
    when it says ``7`` for the person ``007``.
    """
    written = table.text("identity")
    table.require_unique(written, "identity")
    by_normal_form = {normalize_label(identity): identity for identity in identities.unique()}
    respelt = written.map(normalize_label).map(by_normal_form)
    # An exact match is kept. Failing that, the data set's spelling is used if it has the same
    # normal form. A name that matches nobody stays as it was written.
    matched = written.where(is_among(written, identities), respelt).fillna(written)
    table.require_unique(matched, "identity")
    # Take the people who got no row, and strip their leading zeros: "007" becomes "7".
    unlabelled_without_zeros = identities[~is_among(identities, matched)].str.lstrip("0")
    table.refuse_rows(
        ~is_among(matched, identities) & is_among(matched, unlabelled_without_zeros),
        "matches nobody, but would with leading zeros, which spreadsheets drop",
        "identity",
    )
    return matched


def select_split(dataset: Dataset, name: str) -> Dataset:
    """Returns the data set of the images whose ``split`` column holds ``name``, such as ``test``.

    Raises:
        UserError: If there is no such column, or no image has that split in any letter case.
    """
    if "split" not in dataset.images:
        raise UserError(
            f"dataset.split={name} needs a 'split' column. Add one with dataset.attributes=FILE."
        )
    keep = dataset.images["split"].str.casefold() == name.casefold()
    if not keep.any():
        raise unknown_name_error("split", name, set(dataset.images["split"]) - {""})
    return dataset.select(keep.to_numpy())


def seeded_subset(
    dataset: Dataset, most: int, per_person: int, seed: int, pairing: str | None = "auto"
) -> Dataset:
    """Returns a random subset of the images, chosen person by person.

    People with several images come first, since only they give mated pairs.

    Choosing by person can make the pair list lopsided. If one person in ten is kept, so is one
    mated pair in ten. But a non-mated pair needs both of its people, so only one in a hundred is
    kept. If that happens, and the pair list is what will be compared, the images are chosen pair by
    pair instead. That is not done if the list pairs templates, as its pairs then name no images.

    Args:
        dataset: The whole data set.
        most: The most images to keep.
        per_person: The most images to keep of one person, when people are chosen.
        seed: Seeds the choice.
        pairing: The setting ``pairs``, which says which pairs will be compared. The pair list is
            used if this is ``official``, or if the data set has no identities. ``None`` means that
            the list is not used in any case, as in training.
    """
    chosen = dataset.select(_choose_by_person(dataset, most, per_person, seed))
    uses_list = pairing == "official" or (pairing is not None and not dataset.has_identities)
    if uses_list and dataset.templates is None and _is_lopsided(chosen.pairs, dataset.pairs):
        chosen = dataset.select(_choose_by_pair(dataset, most, seed))
    note = f"A seeded subset: {len(chosen):,} of {len(dataset):,} images."
    return replace(chosen, notes=[*dataset.notes, note])


def _choose_by_person(dataset: Dataset, most: int, per_person: int, seed: int) -> np.ndarray:
    """Returns a mask of up to ``most`` images, taking one random person after another."""
    person = dataset.person_numbers()
    is_candidate = draw_per_person(person, per_person, seed)
    image_counts = np.bincount(person[is_candidate])
    sort_key = np.random.default_rng(seed).random(len(image_counts))
    sort_key[image_counts < 2] += 1  # people with a single image come last
    # Each candidate image is sorted by its person's key, so a person's images stay together.
    candidates = np.flatnonzero(is_candidate)
    order = candidates[np.argsort(sort_key[person[is_candidate]], kind="stable")]
    return np.isin(np.arange(len(dataset)), order[:most])


def _is_lopsided(subset_pairs: pd.DataFrame | None, all_pairs: pd.DataFrame | None) -> bool:
    """Returns whether mated or non-mated pairs are much rarer in a subset than among all."""
    if all_pairs is None or subset_pairs is None or all_pairs.empty:
        return False
    before = all_pairs["mated"].value_counts(normalize=True)
    after = subset_pairs["mated"].value_counts(normalize=True).reindex(before.index, fill_value=0)
    return bool((after < MIN_SHARE_RATIO * before).any())


def _choose_by_pair(dataset: Dataset, most: int, seed: int) -> np.ndarray:
    """Returns a mask of up to ``most`` images, taking one random listed pair after another.

    The pairs are sorted into piles by protocol, by fold, and by whether they are mated. One pair is
    taken from each pile in turn, so that the subset's list stays balanced.
    """
    assert dataset.pairs is not None
    shuffled = dataset.pairs.sample(frac=1, random_state=np.random.default_rng(seed))
    strata = [column for column in ("protocol", "fold", "mated") if column in shuffled]
    turn = shuffled.groupby(strata).cumcount().to_numpy()  # each pair's place in its pile, from 0
    pair_rows = shuffled[["a", "b"]].to_numpy()[np.argsort(turn, kind="stable")]
    image_rows = pd.unique(pair_rows.ravel())  # each image once, in the order of its first pair
    return np.isin(np.arange(len(dataset)), image_rows[:most])


def with_degradation(dataset: Dataset, degradation: Degradation) -> Dataset:
    """Returns the data set with a simulated fault for each image.

    The new column ``condition`` names each image's fault, as in ``simulated blur``. No image is
    changed here: ``degradation`` is stored, and is applied whenever an image is loaded.
    """
    conditions = [degradation.condition(name) for name in dataset.images["image"]]
    distinct_conditions = dict.fromkeys(degradation.conditions)
    note = f"The image faults are simulated ({', '.join(distinct_conditions)})."
    images = dataset.images
    if "condition" in images and not dataset.simulated:
        images = images.rename(columns={"condition": "original_condition"})
        note += " The data's own column 'condition' is called 'original_condition' here."
    return replace(
        dataset,
        images=images.assign(condition=[f"simulated {name}" for name in conditions]),
        degradation=degradation,
        notes=[*dataset.notes, note],
    )
