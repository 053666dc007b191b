"""Writes a paper's table of results as Markdown, and as aligned text for a terminal.

A row is a scorer (a face quality method), and a column is a data set with a recogniser (a face
recognition network). The functions take a ``TableLayout``, which holds the text of every cell. The
argument ``with_intervals`` says whether each cell also gives its confidence interval.
"""

import re
from collections.abc import Sequence
from itertools import zip_longest

from fiqa_lab.papers.layout import SCORER_HEADING, CellText, TableLayout, TableText
from fiqa_lab.papers.legend import results_text
from fiqa_lab.papers.splitting import Medium, TablePart, titled_parts
from fiqa_lab.report.text_width import terminal_width, wrap

#: The heading of the Markdown column that says which recogniser each scorer reads or learnt from.
USE_HEADING = "Its recogniser"
#: A terminal may have no bold type, so there this follows the lowest value.
TERMINAL_BEST_MARK = "*"

# Widths in characters.
MARKDOWN_WIDTH = 120  # about what a rendered page holds
MARKDOWN_GAP = 3
MIN_TERMINAL_WIDTH = 40
TERMINAL_GAP = "  "
HANGING_INDENT = "  "  # before the later lines of a row's name


def _cell(cell: CellText, with_interval: bool, best_format: str) -> str:
    """Returns a cell's value, marks, standard deviation and interval.

    Args:
        best_format: How to write the lowest value, for which ``{}`` stands.
    """
    text = best_format.format(cell.value) if cell.is_best else cell.value
    text += cell.marks
    if cell.spread:
        text += f" ± {cell.spread}"
    if with_interval and cell.interval:
        text += f" ({cell.interval})"
    return text


def escape_markdown(text: str) -> str:
    """Returns Markdown source that shows the text on one line.

    An underscore inside a word does not start emphasis, so it is left as it is.
    """
    one_line = " ".join(text.split())
    return re.sub(r"[\\`*\[\]<>|~&$]|\b_|_\b", r"\\\g<0>", one_line)


def markdown_table(layout: TableLayout, with_intervals: bool) -> str:
    """Returns the table of results as Markdown."""
    return as_markdown(results_text(layout, with_intervals))


def as_markdown(table: TableText) -> str:
    """Returns Markdown with a table for each part of each section, the caption and the legend."""
    with_intervals = table.with_intervals
    medium = Medium(
        MARKDOWN_WIDTH,
        MARKDOWN_GAP,
        terminal_width,
        lambda cell: len(_cell(cell, with_intervals, "{}")),
    )
    paragraphs = []
    for title, part in titled_parts(table.sections, medium):
        (section,) = part.sections
        has_uses = any(row.use for row in section.rows)
        headings = [SCORER_HEADING, USE_HEADING] if has_uses else [SCORER_HEADING]
        headings += map(str, section.headings)
        lines = [list(map(escape_markdown, headings)), ["---"] * len(headings)]
        for row in section.rows:
            names = [row.marked_name, row.use] if has_uses else [row.marked_name]
            cells = [_cell(cell, with_intervals, "**{}**") for cell in row.cells]
            lines.append([*map(escape_markdown, names), *cells])
        if title:
            paragraphs.append(f"**{escape_markdown(title)}**")
        paragraphs.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    paragraphs.append(escape_markdown(table.caption))
    if table.legend:
        paragraphs.append("\n".join(f"- {escape_markdown(entry)}" for entry in table.legend))
    return "\n\n".join(paragraphs) + "\n"


def terminal_table(layout: TableLayout, with_intervals: bool, width: int) -> str:
    """Returns the table of results for a terminal with this number of columns."""
    return as_aligned_text(results_text(layout, with_intervals, TERMINAL_BEST_MARK), width)


def as_aligned_text(table: TableText, width: int) -> str:
    """Returns a table in aligned columns, with its caption and legend, for a terminal.

    Args:
        width: The terminal's number of columns. A wider table is split into parts.
    """
    width = max(width, MIN_TERMINAL_WIDTH)

    def cell_text(cell: CellText) -> str:
        return _cell(cell, table.with_intervals, "{}" + TERMINAL_BEST_MARK)

    medium = Medium(
        width - len(HANGING_INDENT),
        len(TERMINAL_GAP),
        terminal_width,
        lambda cell: len(cell_text(cell)),
    )
    paragraphs = []
    for title, part in titled_parts(table.sections, medium):
        rows = [list(map(cell_text, row.cells)) for row in part.sections[0].rows]
        paragraphs.append([*wrap(title, width, terminal_width), *_aligned_lines(part, rows)])
    paragraphs.append(wrap(table.caption, width, terminal_width))
    explanations = []
    for entry in table.legend:
        explanations += _hanging(entry, width - len(HANGING_INDENT))
    paragraphs.append(explanations)
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


def _hanging(text: str, width: float) -> list[str]:
    """Returns the text wrapped to the width, with an indent added to every line but the first."""
    lines = wrap(text, width, terminal_width)
    return [*lines[:1], *(HANGING_INDENT + line for line in lines[1:])]


def _aligned_lines(part: TablePart, cells: list[list[str]]) -> list[str]:
    """Returns the lines of one part: its headings, a rule, and its rows.

    Args:
        cells: The text of each row's cells.
    """
    (section,) = part.sections
    # Each heading has its data set above its recogniser, so they are wrapped one after the other.
    headings = list(zip(section.headings, part.widths, strict=True))
    datasets = [wrap(heading.upper, width, terminal_width) for heading, width in headings]
    recognizers = [wrap(heading.lower, width, terminal_width) for heading, width in headings]
    head = _side_by_side([[SCORER_HEADING], *datasets]) + _side_by_side([[], *recognizers])
    body = []
    for row, texts in zip(section.rows, cells, strict=True):
        body += _side_by_side([_hanging(row.label, part.label_width), *([text] for text in texts)])

    widths = [int(max(map(terminal_width, column))) for column in zip(*head, *body, strict=True)]
    rule = ["-" * width for width in widths]
    lines = []
    for line in (*head, rule, *body):
        padded = [
            text + " " * int(width - terminal_width(text))
            for text, width in zip(line, widths, strict=True)
        ]
        lines.append(TERMINAL_GAP.join(padded).rstrip())
    return lines


def _side_by_side(columns: list[list[str]]) -> list[Sequence[str]]:
    """Turns each column's lines into each line's columns, with ``""`` where a column has ended."""
    return list(zip_longest(*columns, fillvalue=""))
