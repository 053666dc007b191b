"""Reads the files of quality scores that other face quality tools write.

A *scorer* is a method that gives each image a quality score. These formats are recognised:

- A table with a column of image paths, in which each column of numbers is one scorer.
- The table that comes with the XQLFW data set, with the columns ``ID``, ``Num`` and ``Score``.
- The table that the OFIQ tool writes. It has a unified quality score, and *components* such as
  sharpness. Each has a *native* (raw) value, and a value *mapped* to a scale from 0 to 100.
- A list without a header. Each line has a path and then a score, as CR-FIQA writes, or a path and
  an *embedding* (a vector for the face) whose Euclidean norm is the score, as MagFace writes.
- A pickled dictionary from path to score, as FaceQAN and DifFIQA write.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.components.mappings import LATER_OFIQ_NAMES, OFIQ_MAPPINGS
from fiqa_lab.data.label_tables import IMAGE_COLUMNS
from fiqa_lab.data.tables import NoHeader, TextTable, read_lines, read_table
from fiqa_lab.errors import UserError
from fiqa_lab.formats.score_table import FIRST_COLUMNS, WEIGHTS_COLUMN
from fiqa_lab.store.pickles import read_pickle

XQLFW_COLUMNS = ("id", "num", "score")
#: A pattern for the names of quality methods that give better images lower scores. Their scores are
#: positive, so a column of negative values has probably been negated already.
LOWER_IS_BETTER_METHODS = "grafiqs|brisque|niqe|piqe"
NUMBER = r"[-+−]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN"
#: A number, perhaps wrapped as Python prints an array or a tensor: ``[0.5]`` or ``tensor(0.5)``.
WRAPPED_NUMBER = re.compile(rf"^(?:[a-z][\w.]*\()?[\[\s\"]*({NUMBER})[\]\s\"]*\)?$")
#: Matches ``.jpg,`` in the line ``faces/a.jpg,0.5``: a file's suffix, and then a comma, a semicolon
#: or a bar. No slash may follow on the line, or the match would be inside a folder's name.
SEPARATOR_AFTER_PATH = r'(\.[A-Za-z]\w{1,3}"?)\s*[,;|](?=[^/\\]*$)'

#: Scoring an image twice can give slightly different numbers, for instance in half precision. So
#: two scores of one image may differ by this share of the score.
ROUNDING_SHARE = 1e-3
#: That alone would allow almost no difference for a score near 0. So this many standard deviations
#: of all the scores are added to the score's absolute value, before the share is taken.
ROUNDING_DEVIATIONS = 10
#: A line with several numbers must have at least this many to be an embedding.
MIN_EMBEDDING_SIZE = 16

#: Later versions of OFIQ renamed some measures. This maps every name, old or new and in lower case,
#: to the old name, which we use. For example, ``headposeyawfrontal`` gives ``HeadPoseYaw``.
OFIQ_NAMES = {
    name.lower(): LATER_OFIQ_NAMES.get(name, name) for name in (*OFIQ_MAPPINGS, *LATER_OFIQ_NAMES)
}
#: The ending of a column's name tells whether it holds native or mapped values. For example, the
#: column ``Sharpness`` has no ending and is native, while ``Sharpness.scalar`` is mapped.
OFIQ_SCALES = {"": "native", "native": "native", "scalar": "mapped", "mapped": "mapped"}
UNIFIED = "UnifiedQualityScore"


def read_scores(path: Path, components: bool = False) -> pd.DataFrame:
    """Returns a file's scores as a table, with the column ``image`` and one for each scorer.

    A score that is missing, or that the tool marked as failed, is NaN.

    Args:
        path: A file in any of the formats above.
        components: Whether to take the components of OFIQ's file too, besides its unified score.

    Raises:
        UserError: If the file is malformed, or gives one image two different scores.
    """
    if path.suffix.lower() in (".pkl", ".pickle"):
        return _from_pickle(path)
    try:
        table = read_table(path, *([name] for name in IMAGE_COLUMNS), XQLFW_COLUMNS)
    except NoHeader as error:
        return _from_list(path, error)
    image_column = next((name for name in IMAGE_COLUMNS if name in table.cells), None)
    if image_column:
        images = table.paths(image_column)
    else:  # In XQLFW's table, the ID "Ann_Lee" and the Num 3 mean "Ann_Lee/Ann_Lee_0003.jpg".
        people = table.text("id")
        images = people + "/" + people + [f"_{number:04g}.jpg" for number in table.numbers("num")]
        table.cells = table.cells.drop(columns=["id", "num"])

    if set(table.cells) >= FIRST_COLUMNS:  # In the table of ``score``, these two rate nothing.
        table.cells = table.cells.drop(columns=["face_count", WEIGHTS_COLUMN], errors="ignore")
    from_ofiq = ofiq_scores(table, components)
    if from_ofiq:
        return _one_row_per_image(table, images, from_ofiq)

    # Unwrap the numbers, so that "tensor(0.5)" becomes "0.5".
    table.cells = table.cells.apply(
        lambda column: column.str.replace(WRAPPED_NUMBER.pattern, r"\1", regex=True)
    )
    scorers = [str(name) for name in table.cells if name != image_column and table.is_numeric(name)]
    if not scorers:
        raise UserError(f"{path} has no column of numbers beside {image_column or 'ID and Num'}.")
    scores = {name: table.numbers(name, required=False) for name in scorers}
    return _one_row_per_image(table, images, scores)


def direction_warnings(scores: pd.DataFrame, setting: str) -> list[str]:
    """Returns a warning for each column that the user has probably forgotten to have negated.

    That is one which is named after a method whose scores fall with quality, and is still mostly
    positive. ``setting`` is the key that lists the columns to negate.
    """
    return [
        f"{column} is taken as higher is better, but that method's own scores fall with "
        f"quality. If these do, add {shlex.quote(f'{setting}=[{column}]')}."
        for column in map(str, scores)
        if re.search(LOWER_IS_BETTER_METHODS, column.lower()) and scores[column].median() > 0
    ]


def _one_row_per_image(
    table: TextTable, images: pd.Series, columns: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Returns the table of scores, with only the first row of each image.

    Some tools list an image once for each pair that it is in. The file is refused if those rows'
    scores differ by more than rounding.
    """
    scores = pd.DataFrame(columns, images.index)
    first = scores.groupby(images).transform("first", skipna=False)
    tolerance = ROUNDING_SHARE * (first.abs() + ROUNDING_DEVIATIONS * scores.std(ddof=0))
    cell_differs = ((scores - first).abs() > tolerance) | (scores.isna() != first.isna())
    row_differs = cell_differs.any(axis=1)
    if row_differs.any():
        image = images[row_differs].iloc[0]
        table.refuse_rows(row_differs, f"'{image}' stands on an earlier line, with another score")
    return pd.DataFrame({"image": images} | columns)[~images.duplicated()]


def _find_ofiq_columns(table: TextTable) -> dict[str, dict[str, str]]:
    """Returns the table's columns for each of OFIQ's measures, by their scale.

    For instance: ``{"Sharpness": {"native": "sharpness", "mapped": "sharpness.scalar"}}``.
    """
    columns: dict[str, dict[str, str]] = {}
    for column in table.cells:
        # Ignore punctuation, as a program may have saved "sharpness.scalar" as "sharpness_scalar".
        letters = re.sub(r"[\W_]", "", str(column))
        for ending, scale in OFIQ_SCALES.items():
            measure = OFIQ_NAMES.get(letters.removesuffix(ending))
            if measure and letters.endswith(ending):
                columns.setdefault(measure, {})[scale] = str(column)
    return columns


def ofiq_scores(table: TextTable, components: bool = False) -> dict[str, np.ndarray]:
    """Returns OFIQ's unified score as ``ofiq``, and if asked each component as ``ofiq.NAME``.

    The result is empty if the table is not OFIQ's.
    """
    columns = _find_ofiq_columns(table)
    # Any tool might call a column "sharpness". So the table is taken for OFIQ's only if it has the
    # unified score or a mapped value.
    if UNIFIED not in columns and not any("mapped" in by_scale for by_scale in columns.values()):
        return {}
    if not components and UNIFIED not in columns:
        raise UserError(
            f"{table.path} has no {UNIFIED}. For its components, add scorer.file.components=true."
        )
    scores = {}
    for measure, by_scale in columns.items():
        if measure == UNIFIED:
            scores["ofiq"] = _ofiq_unified_score(table, by_scale)
        elif components:
            if "mapped" not in by_scale:
                raise UserError(
                    f"{table.path} lacks {measure}'s value from 0 to 100, which marks failures."
                )
            scores[f"ofiq.{measure}"] = _ofiq_mapped_values(table, by_scale["mapped"])
    return scores


def _ofiq_mapped_values(table: TextTable, column: str) -> np.ndarray:
    """Returns a column of values from 0 to 100, with NaN for a failure, which OFIQ writes as -1."""
    values = table.numbers(column, required=False)
    return np.where(values >= 0, values, np.nan)


def _ofiq_unified_score(table: TextTable, by_scale: dict[str, str]) -> np.ndarray:
    """Returns the unified score, with NaN for a failure.

    ``by_scale`` names the table's ``native`` column, its ``mapped`` column, or both. The native
    value is preferred, because the mapped one is rounded and so has many ties. But only the mapped
    value marks a failure clearly. Without that column, a native value of 0 is taken for a failure.
    """
    if "mapped" not in by_scale:
        native = table.numbers(by_scale["native"], required=False)
        return np.where(native != 0, native, np.nan)
    mapped = _ofiq_mapped_values(table, by_scale["mapped"])
    if "native" not in by_scale:
        return mapped
    native = table.numbers(by_scale["native"], required=False)
    return np.where(np.isnan(mapped), np.nan, native)


def _trailing_numbers(line: str) -> list[str]:
    """Returns the numbers that end a line, as text, the last one first.

    For instance, ``a.jpg 0.1 0.2`` gives ``["0.2", "0.1"]``. The line's first word is never taken
    as a number, since it belongs to the path.
    """
    numbers = []
    for word in reversed(line.split()[1:]):
        match = WRAPPED_NUMBER.fullmatch(word)
        if not match:
            break
        numbers.append(match[1])
    return numbers


def _from_list(path: Path, header_error: UserError) -> pd.DataFrame:
    """Reads a list in which each line has a path, and then either a score or an embedding.

    The scorer is named after the file. ``header_error`` is the error from trying to read the file
    as a table. It is raised if the first line does not fit a list either.
    """
    rows: list[tuple[str, str, int]] = []
    line_numbers = []
    for line_number, line in read_lines(path):
        if line.startswith("#"):
            continue
        line = re.sub(SEPARATOR_AFTER_PATH, r"\1 ", line.rstrip(",;"))
        numbers = _trailing_numbers(line)
        if not numbers and not rows:
            raise header_error
        if not numbers:
            raise UserError(f"{path}, line {line_number}: expected a path and then its score.")
        score = numbers[0]  # kept as text, so that ``TextTable`` can check and convert it below
        if len(numbers) > 1:  # The numbers are an embedding, and its norm is the score.
            embedding = [number.replace(",", ".").replace("−", "-") for number in numbers]
            score = str(np.linalg.norm(np.array(embedding, float)))
        image = line.rsplit(maxsplit=len(numbers))[0].strip('"')
        rows.append((image, score, len(numbers)))
        line_numbers.append(line_number)
    if not rows:
        raise UserError(f"{path} is empty.")

    cells = pd.DataFrame(rows, index=line_numbers, columns=["image", "score", "count"])
    table = TextTable(path, cells, separator=" ")
    counts = cells["count"]
    table.refuse_rows(
        counts != counts.iloc[0], f"expected {counts.iloc[0]} numbers, as on the first line"
    )
    is_neither = (counts > 1) & (counts < MIN_EMBEDDING_SIZE)
    table.refuse_rows(is_neither, "expected one score or a whole embedding")
    scores = table.numbers("score", required=False)
    # If the embeddings were normalised before they were saved, every score is 1.
    if counts.iloc[0] > 1 and np.allclose(scores, 1, atol=1e-3):
        raise UserError(f"The embeddings in {path} have unit length, so their quality is lost.")
    return _one_row_per_image(table, table.paths("image"), {path.stem: scores})


def _from_pickle(path: Path) -> pd.DataFrame:
    """Reads a pickled dictionary from path to score. The scorer is named after the file."""
    content = read_pickle(path)
    try:
        scores = [float(np.asarray(value).item()) for value in content.values()]
        images = [key.decode() if isinstance(key, bytes) else str(key) for key in content]
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a dictionary of image paths and scores.") from error
    return pd.DataFrame({"image": images, path.stem: scores})
