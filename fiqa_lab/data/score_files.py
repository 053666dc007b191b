"""Other tools' score files, each as a table of ``image`` and one column per scorer."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.components.mappings import OFIQ, RENAMED
from fiqa_lab.data.tables import NoHeader, TextTable, read_lines, read_table
from fiqa_lab.errors import UserError
from fiqa_lab.store.pickles import read_pickle

#: What tools call the column of images, and XQLFW's header.
KEYS = ("image", "filename", "img", "path", "file", "image_path", "img_path", "image_name")
XQLFW = ("id", "num", "score")
NUMBER = r"[-+−]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN"
#: A number as Python prints an array or a tensor of one: FaceQnet's is ``[0.5]``.
WRAPPED = rf"^(?:[a-z][\w.]*\()?[\[\s\"]*({NUMBER})[\]\s\"]*\)?$"
VALUE = re.compile(WRAPPED)
#: In a list, another separator than a space after the image's suffix.
SEPARATED = r'(\.[A-Za-z]\w{1,3}"?)\s*[,;|](?=[^/\\]*$)'
ROUNDING = 1e-3  # of a score, as half precision or another batch gives
OFIQ_NAMES = {name.lower(): RENAMED.get(name, name) for name in (*OFIQ, *RENAMED)}
UNIFIED = "UnifiedQualityScore"


def read_scores(path: Path, components: bool = False) -> pd.DataFrame:
    """``components`` takes every component of OFIQ's file, besides its unified score."""
    if path.suffix.lower() in (".pkl", ".pickle"):
        return _from_pickle(path)
    try:
        table = read_table(path, *([key] for key in KEYS), XQLFW)
    except NoHeader as error:
        return _from_list(path, error)
    if key := next((key for key in KEYS if key in table.cells), None):
        images = table.paths(key)
    else:
        people = table.text("id")
        images = people + "/" + people + [f"_{n:04g}.jpg" for n in table.numbers("num")]
        table.cells = table.cells.drop(columns=["id", "num"])
    if UNIFIED in (ofiq := _ofiq_columns(table)) or any("mapped" in own for own in ofiq.values()):
        return _once_each(table, images, _ofiq(table, ofiq, components))
    table.cells = table.cells.apply(lambda cells: cells.str.replace(WRAPPED, r"\1", regex=True))
    columns = [str(name) for name in table.cells if name != key and table.is_numeric(name)]
    if not columns:
        raise UserError(f"{path} has no column of numbers beside {key or 'ID and Num'}.")
    return _once_each(table, images, {n: table.numbers(n, required=False) for n in columns})


def _once_each(table: TextTable, images: pd.Series, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Tools list an image for each pair that it is in, with scores that differ by rounding."""
    scores = pd.DataFrame(columns, images.index)
    first = scores.groupby(images).transform("first", skipna=False)
    slack = ROUNDING * (first.abs() + 10 * scores.std(ddof=0))
    differs = ((scores - first).abs() > slack) | (scores.isna() != first.isna())
    if differs.any(axis=None):
        image = images[differs.any(axis=1)].iloc[0]
        table.fail(differs.any(axis=1), f"'{image}' stands on an earlier line, with another score")
    return pd.DataFrame({"image": images} | columns)[~images.duplicated()]


def _ofiq_columns(table: TextTable) -> dict[str, dict[str, str]]:
    """Each component's ``native`` and ``mapped`` column, in the header of any version."""
    found: dict[str, dict[str, str]] = {}
    kinds = {"": "native", "native": "native", "scalar": "mapped", "mapped": "mapped"}
    for column in table.cells:
        letters = re.sub(r"[\W_]", "", str(column))  # programs rewrite a header's dots
        for suffix, kind in kinds.items():
            if letters.endswith(suffix) and (name := OFIQ_NAMES.get(letters.removesuffix(suffix))):
                found.setdefault(name, {})[kind] = str(column)
    return found


def _ofiq(
    table: TextTable, columns: dict[str, dict[str, str]], components: bool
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


def _from_list(path: Path, no_table: UserError) -> pd.DataFrame:
    """CR-FIQA's ``path score``, or MagFace's path and embedding, whose length is the score."""
    rows: dict[int, tuple[str, str, int]] = {}
    for number, line in read_lines(path):
        if line.startswith("#"):
            continue
        line = re.sub(SEPARATED, r"\1 ", line.rstrip(",;"))
        found = takewhile(bool, map(VALUE.fullmatch, line.split()[:0:-1]))
        values = [match[1] for match in found if match]
        if not values and not rows:
            raise no_table
        if not values:
            raise UserError(f"{path}, line {number}: expected a path and then its score.")
        score = values[0]
        if len(values) > 1:
            plain = [value.replace(",", ".").replace("−", "-") for value in values]
            score = str(np.linalg.norm(np.array(plain, float)))
        rows[number] = line.rsplit(None, len(values))[0].strip('"'), score, len(values)
    if not rows:
        raise UserError(f"{path} is empty.")
    table = TextTable(
        path, pd.DataFrame(rows.values(), list(rows), ["image", "score", "count"]), " "
    )
    counts = table.cells["count"]
    table.fail(counts != counts.iloc[0], f"expected {counts.iloc[0]} numbers, as on the first line")
    table.fail((counts > 1) & (counts < 16), "expected one score or a whole embedding")
    scores = table.numbers("score", required=False)
    if counts.iloc[0] > 1 and np.allclose(scores, 1, atol=1e-3):
        raise UserError(f"The embeddings in {path} have unit length, so their quality is lost.")
    return _once_each(table, table.paths("image"), {path.stem: scores})


def _from_pickle(path: Path) -> pd.DataFrame:
    """FaceQAN's and DifFIQA's dictionary of path to score."""
    content = read_pickle(path)
    try:
        scores = [float(np.asarray(value).item()) for value in content.values()]
        images = [key.decode() if isinstance(key, bytes) else str(key) for key in content]
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a dictionary of image paths and scores.") from error
    return pd.DataFrame({"image": images, path.stem: scores})
