"""What a study stores of its images and drawn pairs, and how to get those pairs back.

Each group has its own draw of up to 400,000 pairs, so with many groups they would fill gigabytes.
A large study therefore lists only the whole set's pairs. Of each group's draw it stores the sizes
and a checksum, and ``drawn_pairs`` repeats the draw.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.pairs import compared_within, seeded_pairs
from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.errors import UserError
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.results import Results, where

MOST_LISTED = 1_000_000  # pairs; with more, those of the groups are not listed
PAIR_TABLES = ("pairs", "draws")
#: The columns that ``images.csv`` has for us, and not from the data set.
MARKS = ("paired", "counted")
MARKS_WITH_DRAWS = (*MARKS, "person_number", "in_gallery")
NOT_LISTED = (
    "pairs.csv lists only the whole set's pairs, as there are too many with the groups'. "
    "fiqa_lab.studies.pairs.drawn_pairs(folder, attribute, group) gives any group's."
)


def protocol_tables(protocol: Protocol) -> dict[str, pd.DataFrame]:
    """Enough to repeat the study elsewhere: who was paired and, if they were drawn, which pairs."""
    if protocol.mode != "sampled":
        return {"images": _images(protocol, MARKS)}
    draws = pd.DataFrame([_draw_row(protocol, group) for group in protocol.groups])
    total = draws["mated"].sum() + draws["non_mated"].sum()
    if total <= MOST_LISTED or len(draws) == 1:
        listed = list(protocol.groups)
        tables = {"images": _images(protocol, MARKS)}
    else:
        listed = [EVERYONE]
        tables = {"images": _images(protocol, MARKS_WITH_DRAWS), "draws": draws}
        protocol.notes.append(NOT_LISTED)
    names = protocol.labels["image"]
    tables["pairs"] = pd.concat(_named(protocol.pairs(group), group, names) for group in listed)
    return tables


def drawn_pairs(folder: str | Path, attribute: str = "all", group: str = "all") -> pd.DataFrame:
    """The pairs that a study drew for one group, or for the whole set, as rows of ``pairs.csv``."""
    results = Results.load(Path(folder), only=["images", "draws"])
    if results.pairs != "sampled":
        raise UserError(f"The study in {folder} drew no pairs: it used pairs={results.pairs}.")
    if "draws" in results.tables:
        draw = where(results.tables["draws"], attribute=attribute, group=group)
        if len(draw):
            return _draw_again(draw.iloc[0], results.tables["images"], results.about["seed"])
    tables = Results.load(Path(folder), only=["pairs", "verification"]).tables
    if where(tables["verification"], attribute=attribute, group=group).empty:
        raise UserError(f"The study in {folder} has no group '{group}' by '{attribute}'.")
    pairs = where(tables["pairs"], attribute=attribute, group=group)
    return pairs.astype({"mated": int}).reset_index(drop=True)


def _images(protocol: Protocol, marks: tuple[str, ...]) -> pd.DataFrame:
    gallery = protocol.samples.gallery
    columns = {
        "paired": protocol.paired,
        "counted": protocol.counted,
        "person_number": protocol.person,
        "in_gallery": np.zeros(len(protocol.person)) if gallery is None else gallery,
    }
    labels = protocol.labels.rename(columns={name: _renamed(name) for name in marks})
    return labels.assign(**{name: columns[name].astype(int) for name in marks})


def _renamed(column: str) -> str:
    """The heading of a data set's column that has the name of one of ours."""
    return f"{column} (column)"


def _draw_row(protocol: Protocol, group: Group) -> dict[str, object]:
    pairs = protocol.pairs(group)
    mated = int(pairs["mated"].sum())
    return {
        "attribute": group[0],
        "group": group[1],
        "mated": mated,
        "non_mated": len(pairs) - mated,
        "checksum": _checksum(pairs),
        "numpy": np.__version__,
    }


def _checksum(pairs: pd.DataFrame) -> str:
    return content_hash(pairs[["a", "b"]].to_numpy("<i4").tobytes()).hex()


def _named(pairs: pd.DataFrame, group: Group, names: pd.Series) -> pd.DataFrame:
    """Pairs of row numbers as rows of ``pairs.csv``."""
    return pd.DataFrame(
        {"attribute": group[0], "group": group[1]}
        | {side: names.array.take(pairs[side].to_numpy()) for side in "ab"}
        | {"mated": pairs["mated"].astype(int)}
    )


def _draw_again(draw: pd.Series, images: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Repeats one row of ``draws.csv``, and makes sure that the pairs are the study's."""
    attribute, label = draw["attribute"], draw["group"]
    members = images["paired"].to_numpy(bool)
    if (attribute, label) != EVERYONE:
        column = _renamed(attribute) if attribute in MARKS_WITH_DRAWS else attribute
        gallery = images["in_gallery"].to_numpy(bool)
        members = members & compared_within(label, images[column].to_numpy(), gallery)
    person = images["person_number"].to_numpy(int)
    pairs = seeded_pairs(person, members, int(draw["mated"]), int(draw["non_mated"]), seed)
    if _checksum(pairs) != draw["checksum"]:
        raise UserError(
            "Drawing these pairs again does not give the study's. Either images.csv was changed, "
            f"or NumPy {np.__version__} draws differently: the study used {draw['numpy']}."
        )
    return _named(pairs, (attribute, label), images["image"])
