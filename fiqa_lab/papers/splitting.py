"""Splits a table that is too wide for its page or screen into parts, to stand one below another.

Every part repeats the first column, which names the scorers (face quality methods), and has some of
the other columns. Headings and names may take several lines, but a value is never broken. The
columns of one data set stay in one part if they fit.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from fiqa_lab.papers.layout import (
    MEAN_HEADINGS,
    SCORER_HEADING,
    CellText,
    ColumnHeading,
    TableSection,
)
from fiqa_lab.report.text_width import Measure

#: A long heading widens its column, so that it takes about this many lines and no more.
HEADING_LINES = 3
#: A heading is not wrapped if it takes no more than this share of the width.
SHORT_HEADING_SHARE = 0.14
#: Nor is a phrase in a heading, such as "FMR 0.001,", if it takes no more than this share.
SHORT_PHRASE_SHARE = 0.15
#: Long names may claim this share of the width, before the columns of values get theirs.
NAMES_SHARE = 0.25


@dataclass(frozen=True)
class Medium:
    """Where a table is shown. All widths are in the unit of ``measure``.

    Attributes:
        width: The most that a part may take.
        gap: The space between two columns.
        measure: Returns the width of a heading or a name.
        cell_width: Returns the width of a cell, with its marks.
    """

    width: float
    gap: float
    measure: Measure
    cell_width: Callable[[CellText], float]


class TablePart(NamedTuple):
    """Some neighbouring columns of a table.

    Attributes:
        sections: The table's sections, with only these columns.
        label_width: The width to which the first column is to be wrapped.
        widths: The width of each other column, to which its heading is to be wrapped.
    """

    sections: list[TableSection]
    label_width: float
    widths: list[float]


def split_table(sections: Sequence[TableSection], medium: Medium) -> list[TablePart]:
    """Returns the fewest parts that fit the medium, each about as wide as the others.

    Args:
        sections: The whole table. Its sections all have the same headings.
    """
    rows = [row for section in sections for row in section.rows]
    headings = sections[0].headings
    labels = [SCORER_HEADING, *(row.label for row in rows)]

    def widest(texts: Sequence[str]) -> float:
        return max(map(medium.measure, texts), default=0)

    def widest_word(texts: Sequence[str]) -> float:
        return widest(" ".join(texts).split())

    # 1. Find how narrow each column can be. If the longest name and the longest word of a heading
    # do not fit side by side, each gets half of the room, or what the other leaves.
    room = medium.width - medium.gap
    cell_widths = [
        max(medium.cell_width(row.cells[index]) for row in rows) for index in range(len(headings))
    ]
    heading_word = max(map(widest_word, headings))
    room_for_label = room - max(*cell_widths, min(heading_word, room / 2))
    wanted_by_label = max(widest_word(labels), min(widest(labels), NAMES_SHARE * medium.width))
    label_width = max(min(wanted_by_label, room_for_label), medium.measure(SCORER_HEADING))
    least_widths = []
    for heading, cell_width in zip(headings, cell_widths, strict=True):
        wanted = max(widest_word(heading), widest(heading) / HEADING_LINES)
        phrases = map(medium.measure, re.split("(?<=,) ", heading.lower))
        wanted = max(
            [wanted, *(each for each in phrases if each <= SHORT_PHRASE_SHARE * medium.width)]
        )
        if widest(heading) <= SHORT_HEADING_SHARE * medium.width:
            wanted = widest(heading)
        least_widths.append(max(cell_width, min(wanted, room - label_width)))

    # 2. Share the columns out among the parts.
    room_for_columns = medium.width - label_width
    needs = [width + medium.gap for width in least_widths]
    runs = _inseparable_runs(headings, needs, room_for_columns)
    spans = [
        slice(runs[span][0][0], runs[span][-1][-1] + 1)
        for span in _even_spans(
            [sum(needs[index] for index in run) for run in runs], room_for_columns
        )
    ]
    spare_room = [
        max(0, room_for_columns - sum(least_widths[span]) - medium.gap * len(headings[span]))
        for span in spans
    ]

    # 3. Give the spare room to the names, which are equally wide in all parts, and then to the
    # headings.
    for_label = min(*spare_room, max(0, widest(labels) - label_width))
    parts: list[TablePart] = []
    for span, spare in zip(spans, spare_room, strict=True):
        for_heading = (spare - for_label) / len(headings[span])
        widths = [
            max(least, min(least + for_heading, widest(heading)))
            for least, heading in zip(least_widths[span], headings[span], strict=True)
        ]
        narrowed = [section.with_columns(range(span.start, span.stop)) for section in sections]
        if parts:  # A triangle of values has blank rows, which only the first part needs to name.
            narrowed = list(map(_without_blank_rows, narrowed))
        parts.append(TablePart(narrowed, label_width + for_label, widths))
    return parts


def _without_blank_rows(section: TableSection) -> TableSection:
    rows = [row for row in section.rows if any(cell.value for cell in row.cells)]
    return replace(section, rows=rows)


def _inseparable_runs(
    headings: Sequence[ColumnHeading], widths: list[float], room: float
) -> list[list[int]]:
    """Returns the indices of the columns, in runs that each fit the room and are to stay together.

    A run has the columns below one upper heading, such as a data set's, or an even share of them if
    they are too wide. All the means and mean ranks form one run if they fit.
    """
    runs = []
    for _, neighbours in groupby(range(len(headings)), lambda index: headings[index].upper):
        indices = list(neighbours)
        runs += [indices[span] for span in _even_spans([widths[each] for each in indices], room)]
    last_headings = tuple(ColumnHeading(headings[run[0]].upper) for run in runs[-2:])
    if last_headings == MEAN_HEADINGS and sum(widths[runs[-2][0] :]) <= room:
        runs[-2:] = [runs[-2] + runs[-1]]
    return runs


def _even_spans(widths: list[float], room: float) -> list[slice]:
    """Divides columns into the fewest runs that fit the room, with the widest as narrow as can be.

    Example:
        >>> _even_spans([1, 1, 1, 1], 3)
        [slice(0, 2, None), slice(2, 4, None)]
    """
    spans = _filled_spans(widths, room)
    while True:
        just_too_little = max(sum(widths[span]) for span in spans) - 1e-6
        tighter = _filled_spans(widths, min(room, just_too_little))
        if len(tighter) > len(spans) or tighter == spans:
            return spans
        spans = tighter


def _filled_spans(widths: list[float], room: float) -> list[slice]:
    """Divides columns into runs, each as long as fits the room, and of at least one column."""
    spans = []
    start = 0
    for end in range(1, len(widths) + 1):
        if end == len(widths) or sum(widths[start : end + 1]) > room:
            spans.append(slice(start, end))
            start = end
    return spans


def _part_title(section: TableSection, number: int, count: int) -> str:
    """Returns the title of a section in part ``number`` (from 1) of ``count``, or ``""``."""
    if count == 1:
        return section.title
    position = f"part {number} of {count}"
    return f"{section.title}, {position}" if section.title else position.capitalize()


def titled_parts(sections: Sequence[TableSection], medium: Medium) -> list[tuple[str, TablePart]]:
    """Returns each section's parts in turn, with their titles. Each part holds one section."""
    titled = []
    for section in sections:
        parts = split_table([section], medium)
        for number, part in enumerate(parts, start=1):
            titled.append((_part_title(section, number, len(parts)), part))
    return titled
