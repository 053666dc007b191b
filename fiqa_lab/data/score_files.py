"""Other tools' score files, each as a table of ``image`` and one column per scorer."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.components.mappings import OFIQ, RENAMED
from fiqa_lab.data.tables import Table, read_lines, read_table
from fiqa_lab.errors import UserError
from fiqa_lab.store.pickles import read_pickle

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan"
OFIQ_NAMES = {name.lower(): RENAMED.get(name, name) for name in (*OFIQ, *RENAMED)}
UNIFIED = "UnifiedQualityScore"


def read_scores(path: Path, components: bool = False) -> pd.DataFrame:
    """``components`` takes every component of OFIQ's file, besides its unified score."""
    if path.suffix.lower() in (".pkl", ".pickle"):
        return _from_pickle(path)
    if path.suffix.lower() in (".txt", ".list") and (listed := _from_list(path)) is not None:
        return listed
    table = read_table(path, ["image"], ["filename"])
    key = "image" if "image" in table.cells else "filename"
    images = table.paths(key)
    table.unique(images, key)
    if UNIFIED in (ofiq := _ofiq_columns(table)) or any("mapped" in own for own in ofiq.values()):
        return pd.DataFrame({"image": images} | _ofiq(table, ofiq, components))
    columns = [name for name in table.cells if name != key and table.is_numeric(name)]
    if not columns:
        raise UserError(f"{path} has no column of numbers beside {key}.")
    return pd.DataFrame({"image": images} | {n: table.numbers(n, required=False) for n in columns})


def _ofiq_columns(table: Table) -> dict[str, dict[str, str]]:
    """Each component's ``native`` and ``mapped`` column, in the header of any version."""
    found: dict[str, dict[str, str]] = {}
    kinds = {"": "native", "native": "native", "scalar": "mapped", "mapped": "mapped"}
    for column in table.cells:
        name, _, suffix = str(column).partition(".")
        if name in OFIQ_NAMES and suffix in kinds:
            found.setdefault(OFIQ_NAMES[name], {})[kinds[suffix]] = str(column)
    return found


def _ofiq(
    table: Table, columns: dict[str, dict[str, str]], components: bool
) -> dict[str, np.ndarray]:
    """The unified score's native value, which ties less, and each component from 0 to 100.

    A failure is mapped to -1, and its native value then means nothing.
    """
    if not components and UNIFIED not in columns:
        raise UserError(
            f"{table.path} has no {UNIFIED}. For its components, add scorer.file.components=true."
        )
    found = {}
    for name, own in columns.items() if components else [(UNIFIED, columns[UNIFIED])]:
        if "mapped" in own:
            values = table.numbers(own["mapped"], required=False)
            scored = values >= 0
        elif name != UNIFIED:
            raise UserError(
                f"{table.path} lacks {name}'s value from 0 to 100, which marks failures."
            )
        if name == UNIFIED and "native" in own:
            values = table.numbers(own["native"], required=False)
            scored = scored if "mapped" in own else values != 0
        found["ofiq" if name == UNIFIED else f"ofiq.{name}"] = np.where(scored, values, np.nan)
    return found


def _from_list(path: Path) -> pd.DataFrame | None:
    """CR-FIQA's ``path score``, or MagFace's path and embedding, whose length is the score."""
    rows: list[tuple[str, float, int]] = []
    line_numbers = []
    for number, line in read_lines(path):
        words = line.split()
        count = next((i for i, w in enumerate(words[:0:-1]) if not re.fullmatch(NUMBER, w)), None)
        count = len(words) - 1 if count is None else count
        if not count and not rows:
            return None  # a header: this is a table
        if not count:
            raise UserError(f"{path}, line {number}: expected a path and then its score.")
        values = np.array(words[-count:], dtype=float)
        score = values[0] if count == 1 else np.linalg.norm(values)
        rows.append((line.rsplit(None, count)[0], float(score), count))
        line_numbers.append(number)
    table = Table(path, pd.DataFrame(rows, line_numbers, ["image", "score", "count"]))
    if table.cells.empty:
        raise UserError(f"{path} is empty.")
    counts = table.cells["count"]
    table.fail(counts != counts.iloc[0], f"expected {counts.iloc[0]} numbers, as on the first line")
    table.fail((counts > 1) & (counts < 16), "expected one score or a whole embedding")
    table.unique(table.cells["image"], "image")
    if counts.iloc[0] > 1 and np.allclose(table.cells["score"], 1, atol=1e-3):
        raise UserError(f"The embeddings in {path} have unit length, so their quality is lost.")
    return pd.DataFrame({"image": table.cells["image"], path.stem: table.cells["score"]})


def _from_pickle(path: Path) -> pd.DataFrame:
    """FaceQAN's and DifFIQA's dictionary of path to score."""
    content = read_pickle(path)
    try:
        scores = [float(np.asarray(value).item()) for value in content.values()]
        images = [key.decode() if isinstance(key, bytes) else str(key) for key in content]
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a dictionary of image paths and scores.") from error
    return pd.DataFrame({"image": images, path.stem: scores})
