"""Reads the real faults of training images from the data set's table, if it grades any.

A column such as ``fault_blur`` holds each image's *grade* for that reason: 0 if the image does not
have the fault, 1 if it is mild, 2 if it is clear, and 3 if it is severe. An empty cell is unknown.
"""

import numpy as np
import pandas as pd

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples

COLUMN_PREFIX = "fault_"
UNKNOWN = -1
MILD = 1
CLEAR = 2
SEVERE = 3


def fault_grades(examples: Examples) -> np.ndarray:
    """Returns each original image's grade for each of ``REASONS``, ``[images, reasons]``."""
    return grades_in(examples.crops.table.images.images)


def grades_in(images: pd.DataFrame) -> np.ndarray:
    """Returns the grades in a data set's table, ``[images, reasons]``, or ``UNKNOWN``.

    Raises:
        UserError: If a cell of a reason's column is neither empty nor a grade.

    Example:
        >>> grades_in(pd.DataFrame({"image": ["a", "b"], "fault_blur": ["2", ""]}))[:, :2].tolist()
        [[2, -1], [-1, -1]]
    """
    grades = np.full((len(images), len(REASONS)), UNKNOWN, np.int8)
    for number, reason in enumerate(REASONS):
        column = COLUMN_PREFIX + reason
        if column not in images:
            continue
        cells = images[column]
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
        is_wrong = (cells != "") & ~values.isin(range(SEVERE + 1))
        if is_wrong.any():
            row = images[is_wrong].iloc[0]
            raise UserError(
                f"The column {column} has “{row[column]}” for {row['image']}. A grade must be 0 "
                "(absent), 1 (mild), 2 (clear) or 3 (severe), or be left empty if it is unknown."
            )
        grades[:, number] = values.fillna(UNKNOWN)
    return grades


def grade_notes(images: pd.DataFrame) -> list[str]:
    """Returns sentences on which of a table's columns of faults are learnt from, and which not."""
    columns = [name for name in images if name.startswith(COLUMN_PREFIX)]
    known = [name for name in columns if name.removeprefix(COLUMN_PREFIX) in REASONS]
    notes = []
    if known:
        graded = (images[known] != "").any(axis=1).sum()
        notes.append(f"Real faults are learnt from {graded:,} graded images: {', '.join(known)}.")
    notes += [
        f"The column {name} is not learnt from, as it names none of the reasons, which are: "
        f"{', '.join(REASONS)}."
        for name in columns
        if name not in known
    ]
    return notes
