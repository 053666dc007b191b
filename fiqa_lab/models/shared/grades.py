"""Reads the real faults of training images from the data set's table, if it grades any.

A column such as ``fault_blur`` holds each image's *grade* for that reason: 0 if the image does not
have the fault, 1 if it is mild, 2 if it is clear, and 3 if it is severe. An empty cell is unknown.
"""

import re

import numpy as np
import pandas as pd

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.data.tables import FLAG_PADDING, MISSING_VALUES
from fiqa_lab.errors import UserError

COLUMN_PREFIX = "fault_"
UNKNOWN = -1
MILD = 1
CLEAR = 2
SEVERE = 3
_GRADE_BY_TEXT = {str(grade): grade for grade in range(SEVERE + 1)}
# The word "none" is refused, as it may mean an absent fault as well as a missing grade.
_GRADE_BY_TEXT |= {text: UNKNOWN for text in MISSING_VALUES if text != "none"}


def _reason_named_by(column: str) -> str | None:
    """Returns what follows ``fault_`` in a column's name, however its words are separated.

    Example:
        >>> _reason_named_by("fault low-resolution"), _reason_named_by("sex")
        ('low_resolution', None)
    """
    name = re.sub(r"[\s_-]+", "_", column)
    return name.removeprefix(COLUMN_PREFIX) if name.startswith(COLUMN_PREFIX) else None


def _graded_columns(images: pd.DataFrame) -> dict[str, int]:
    """Returns the columns that grade a reason, each with that reason's place in ``REASONS``."""
    named = {column: _reason_named_by(column) for column in images.columns}
    return {column: REASONS.index(name) for column, name in named.items() if name in REASONS}


def _grades_of_column(images: pd.DataFrame, column: str) -> np.ndarray:
    """Returns one column's grades, ``[images]``. A spreadsheet may have written 2 as 2.0."""
    spelling_numbers, spellings = pd.factorize(images[column])
    grades = []
    for spelling in spellings:
        text = re.sub(FLAG_PADDING, "", spelling.lower())
        if text not in _GRADE_BY_TEXT:
            image = images.loc[images[column] == spelling, "image"].iloc[0]
            raise UserError(
                f"The column {column} has “{spelling}” for {image}. A grade must be 0 (absent), "
                "1 (mild), 2 (clear) or 3 (severe), or be left empty if it is unknown."
            )
        grades.append(_GRADE_BY_TEXT[text])
    return np.array(grades, np.int8)[spelling_numbers]


def grades_in(images: pd.DataFrame) -> np.ndarray:
    """Returns the grades in a data set's table, ``[images, reasons]``, or ``UNKNOWN``.

    Raises:
        UserError: If a cell of a reason's column is neither empty nor a grade.

    Example:
        >>> grades_in(pd.DataFrame({"image": ["a", "b"], "fault_blur": ["2", ""]}))[:, :2].tolist()
        [[2, -1], [-1, -1]]
    """
    grades = np.full((len(images), len(REASONS)), UNKNOWN, np.int8)
    for column, reason in _graded_columns(images).items():
        # Joined data sets may spell one reason's column in two ways, each for its own images.
        grades[:, reason] = np.maximum(grades[:, reason], _grades_of_column(images, column))
    return grades


def are_graded(grades: np.ndarray) -> np.ndarray:
    """Returns whether each image has any known grade, ``[images]``."""
    return (grades != UNKNOWN).any(1)


def grade_notes(images: pd.DataFrame, grades: np.ndarray) -> list[str]:
    """Returns sentences on which of a table's columns of faults are learnt from, and which not.

    Args:
        images: The data set's table.
        grades: The ``grades_in`` that table.
    """
    known = _graded_columns(images)
    graded = are_graded(grades).sum()
    notes = []
    if graded:
        notes.append(f"Real faults are learnt from {graded:,} graded images: {', '.join(known)}.")
    elif known:
        notes.append(f"No real faults are learnt, as no image has a grade in {', '.join(known)}.")
    notes += [
        f"The column {column} is not learnt from, as it names none of the reasons, which are: "
        f"{', '.join(REASONS)}."
        for column in images.columns
        if _reason_named_by(column) and column not in known
    ]
    return notes
