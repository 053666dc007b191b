"""Stores which images and pairs a study used, and gives the pairs back on request.

A study compares pairs of face images, and a pair is *mated* if both show the same person. The
study's *protocol* holds the images, their groups (women, say) and the rule for choosing the pairs.
The whole data set counts as a group too, ``EVERYONE``.

With the setting ``pairs=sampled``, each group gets its own random sample of pairs, called a *draw*,
of up to 400,000 pairs by default. Normally ``pairs.csv`` lists them all, but with many groups that
would fill gigabytes. So a *large* study, one with over ``MOST_LISTED`` pairs, lists only the whole
data set's pairs there. In ``draws.csv`` it stores each draw's numbers of pairs and a checksum, so
that ``drawn_pairs`` can repeat the draw from the same seed.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.pairs import images_compared_for_group, seeded_pairs
from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.errors import UserError
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.results import Results
from fiqa_lab.studies.schema import Row, Tables, table_from_rows

#: If all the draws together have more pairs than this, only the whole data set's are listed.
MOST_LISTED = 1_000_000
#: The tables that only a study with drawn pairs can have.
PAIR_TABLES = ("pairs", "draws")
#: The columns that every study adds to the data set's own in ``images.csv``. ``paired`` says
#: whether an image is in any comparison. ``counted`` says whether it is included when the study
#: measures what share of the images a quality threshold discards. A duplicate, say, may not be.
ADDED_COLUMNS = ("paired", "counted")
#: A large study adds two more columns, which are needed to repeat a draw. ``person_number`` says
#: whom an image shows. ``in_gallery`` marks the reference images, such as mugshots, with which some
#: data sets compare all their other images.
ADDED_COLUMNS_WITH_DRAWS = (*ADDED_COLUMNS, "person_number", "in_gallery")
NOT_LISTED_NOTE = (
    "pairs.csv lists only the whole set's pairs, as there are too many with the groups'. "
    "fiqa_lab.studies.pairs.drawn_pairs(folder, attribute, group) gives any group's."
)


def protocol_tables(protocol: StudyProtocol) -> Tables:
    """Returns the tables with which the study can be repeated elsewhere.

    ``images.csv`` is always among them, and ``pairs.csv`` if pairs were drawn. A large study also
    gets ``draws.csv``, and ``NOT_LISTED_NOTE`` is then appended to ``protocol.notes``. The tables'
    keys are these names without ``.csv``.
    """
    if protocol.mode != "sampled":
        return {"images": _images_table(protocol, ADDED_COLUMNS)}
    draws = table_from_rows("draws", [_draw_row(protocol, group) for group in protocol.groups])
    total_pairs = draws["mated"].sum() + draws["non_mated"].sum()
    has_only_everyone = len(draws) == 1
    if total_pairs <= MOST_LISTED or has_only_everyone:
        listed_groups = list(protocol.groups)
        tables = {"images": _images_table(protocol, ADDED_COLUMNS)}
    else:
        listed_groups = [EVERYONE]
        tables = {"images": _images_table(protocol, ADDED_COLUMNS_WITH_DRAWS), "draws": draws}
        protocol.notes.append(NOT_LISTED_NOTE)
    names = protocol.labels["image"]
    tables["pairs"] = pd.concat(
        _with_image_names(protocol.pairs(group), group, names) for group in listed_groups
    )
    return tables


def drawn_pairs(folder: str | Path, attribute: str = "all", group: str = "all") -> pd.DataFrame:
    """Returns the pairs that a stored study drew for one group, or by default for the whole set.

    Args:
        folder: The study's folder.
        attribute: The column that defines the group, such as ``"sex"``.
        group: The group's label in that column, such as ``"female"``.

    Returns:
        Rows as in ``pairs.csv``: ``attribute``, ``group``, the images' names ``a`` and ``b``, and
        ``mated``, which is 1 if both show the same person and 0 otherwise.

    Raises:
        UserError: If the study drew no pairs, has no such group, or its draw cannot be repeated.
    """
    results = Results.load(Path(folder), only=["images", "draws"])
    if results.pairs != "sampled":
        raise UserError(f"The study in {folder} drew no pairs: it used pairs={results.pairs}.")
    if "draws" in results.tables:
        draw = results.where("draws", attribute=attribute, group=group)
        if len(draw):
            return _draw_again(draw.iloc[0], results.tables["images"], results.about["seed"])
    # The group has no row in draws.csv, so either pairs.csv lists its pairs or it does not exist.
    # The table "verification", of each group's error rates, shows which groups exist.
    results = Results.load(Path(folder), only=["pairs", "verification"])
    if results.where("verification", attribute=attribute, group=group).empty:
        raise UserError(f"The study in {folder} has no group '{group}' by '{attribute}'.")
    pairs = results.where("pairs", attribute=attribute, group=group)
    return pairs.astype({"mated": int}).reset_index(drop=True)


def stored_heading(column: str, added_columns: tuple[str, ...]) -> str:
    """Returns the heading under which ``images.csv`` holds one of the data set's own columns.

    A column is renamed if the study adds one of the same name.

    Example:
        >>> stored_heading("sex", ADDED_COLUMNS), stored_heading("paired", ADDED_COLUMNS)
        ('sex', 'paired (column)')
    """
    return f"{column} (column)" if column in added_columns else column


def _images_table(protocol: StudyProtocol, added_columns: tuple[str, ...]) -> pd.DataFrame:
    """Returns the table ``images``: the data set's labels, followed by ``added_columns``."""
    gallery = protocol.samples.gallery
    values = {
        "paired": protocol.paired,
        "counted": protocol.counted,
        "person_number": protocol.person,
        "in_gallery": np.zeros(len(protocol.person)) if gallery is None else gallery,
    }
    labels = protocol.labels.rename(columns=lambda name: stored_heading(name, added_columns))
    return labels.assign(**{name: values[name].astype(int) for name in added_columns})


def _draw_row(protocol: StudyProtocol, group: Group) -> Row:
    """Returns a group's row of the table ``draws``."""
    attribute, label = group
    pairs = protocol.pairs(group)
    mated = int(pairs["mated"].sum())
    return {
        "attribute": attribute,
        "group": label,
        "mated": mated,
        "non_mated": len(pairs) - mated,
        "checksum": _checksum(pairs),
        "numpy": np.__version__,
    }


def _checksum(pairs: pd.DataFrame) -> str:
    """Returns a hash of the pairs' row numbers that is the same on every machine."""
    return content_hash(pairs[["a", "b"]].to_numpy("<i4").tobytes()).hex()


def _with_image_names(pairs: pd.DataFrame, group: Group, names: pd.Series) -> pd.DataFrame:
    """Turns a group's pairs of row numbers into rows of ``pairs.csv``, which name the images."""
    attribute, label = group
    return pd.DataFrame(
        {
            "attribute": attribute,
            "group": label,
            "a": names.array.take(pairs["a"].to_numpy()),
            "b": names.array.take(pairs["b"].to_numpy()),
            "mated": pairs["mated"].astype(int),
        }
    )


def _draw_again(draw: pd.Series, images: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Repeats the draw in one row of ``draws.csv``, and checks that it gives the study's pairs."""
    attribute = draw["attribute"]
    label = draw["group"]
    members = images["paired"].to_numpy(bool)
    if (attribute, label) != EVERYONE:
        label_of_each_image = images[stored_heading(attribute, ADDED_COLUMNS_WITH_DRAWS)].to_numpy()
        gallery = images["in_gallery"].to_numpy(bool)
        # A group's pairs are drawn from its own images, and from any gallery images with no label.
        members = members & images_compared_for_group(label, label_of_each_image, gallery)
    person = images["person_number"].to_numpy(int)
    pairs = seeded_pairs(person, members, int(draw["mated"]), int(draw["non_mated"]), seed)
    if _checksum(pairs) != draw["checksum"]:
        raise UserError(
            "Drawing these pairs again does not give the study's. Either images.csv was changed, "
            f"or NumPy {np.__version__} draws differently: the study used {draw['numpy']}."
        )
    return _with_image_names(pairs, (attribute, label), images["image"])
