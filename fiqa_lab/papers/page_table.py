"""Fits a paper's table of results to the web page of ``compare``, on a screen and on A4."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fiqa_lab.papers.layout import CellText, TableSection
from fiqa_lab.papers.splitting import Medium, TablePart, titled_parts
from fiqa_lab.report.text_width import AFTER_SEPARATOR, sans_width

# The page's table, in ems of its type. comparison.html must agree with these.
PAGE_TABLE_WIDTH = 56  # what an A4 page holds
PHONE_TABLE_WIDTH = 22  # a part that is wider than this is listed scorer by scorer on a phone
LONGEST_PHONE_WORD = 18  # a longer word may not fit on a phone's line in a bold title
PAGE_COLUMN_GAP = 1.2
BOLD_WIDENING = 1.15  # the width of bold type over that of plain type
SMALL_TYPE = 0.85  # the size of a confidence interval


class PagePart(NamedTuple):
    """One of the tables on the comparison's page."""

    title: str
    table: TablePart
    fits_phone: bool


def page_parts(sections: list[TableSection]) -> Iterator[PagePart]:
    """Yields the page's tables, each of which fits on A4."""

    def bold_width(text: str) -> float:
        return BOLD_WIDENING * sans_width(text)

    def cell_width(cell: CellText) -> float:
        spread = f" ± {cell.spread}" if cell.spread else ""
        first_line = bold_width(cell.value) + bold_width(cell.marks) + sans_width(spread)
        return max(first_line, SMALL_TYPE * sans_width(f"({cell.interval})"))

    medium = Medium(PAGE_TABLE_WIDTH, PAGE_COLUMN_GAP, bold_width, cell_width)
    for title, part in titled_parts(sections, medium):
        width = part.label_width + sum(part.widths) + PAGE_COLUMN_GAP * len(part.widths)
        (section,) = part.sections
        headings = [each._replace(lower=_tie_numbers(each.lower)) for each in section.headings]
        tied = part._replace(sections=[replace(section, headings=headings)])
        yield PagePart(title, tied, fits_phone=width <= PHONE_TABLE_WIDTH)


def _tie_numbers(heading: str) -> str:
    """Returns a heading in which a line cannot end between "FMR" or "limit" and its number."""
    return re.sub(r"\b(FMR|limit) (?=\d)", "\\1\N{NO-BREAK SPACE}", heading)


def unbreakable_pieces(text: str) -> list[str]:
    """Returns a text cut after each separator, such as ``/``, in any word too long for a phone."""
    pieces = [""]
    for word in re.split(r"(\s)", text):
        is_too_long = sans_width(word) > LONGEST_PHONE_WORD
        first, *others = AFTER_SEPARATOR.split(word) if is_too_long else [word]
        pieces[-1] += first
        pieces += others
    return pieces
