"""Writes a paper's table of results as LaTeX.

A row is a scorer (a face quality method), and a column is a data set with a recogniser (a face
recognition network). The functions take a ``TableLayout``, which holds the text of every cell. It
has either one section of rows, or a titled section for each recogniser.

A table that is too wide for the page is split into *parts*, which stand one below another. LaTeX
does not break a float across pages, so parts that are too long for one page go into several floats.
The legend follows the last part.

The names in the table come from users, so they are escaped: whatever a name holds, it is printed as
text and never run as a command.
"""

import math
import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from fiqa_lab.papers.layout import (
    ADVANTAGE_MARK,
    SCORER_HEADING,
    THIRD_PARTY_MARK,
    TIE_MARK,
    UNTESTED_MARK,
    CellText,
    RowText,
    TableLayout,
    TableText,
)
from fiqa_lab.papers.legend import results_text
from fiqa_lab.papers.splitting import Medium, TablePart, split_table
from fiqa_lab.report.text_width import character_width, wrap

#: LaTeX's name for each small Greek letter. It has none for omicron.
GREEK_NAMES = {
    "α": "alpha",
    "β": "beta",
    "γ": "gamma",
    "δ": "delta",
    "ε": "epsilon",
    "ζ": "zeta",
    "η": "eta",
    "θ": "theta",
    "ι": "iota",
    "κ": "kappa",
    "λ": "lambda",
    "μ": "mu",
    "ν": "nu",
    "ξ": "xi",
    "π": "pi",
    "ρ": "rho",
    "ς": "varsigma",
    "σ": "sigma",
    "τ": "tau",
    "υ": "upsilon",
    "φ": "phi",
    "χ": "chi",
    "ψ": "psi",
    "ω": "omega",
}
#: The Greek letters whose capitals have a LaTeX command. The other capitals look like Latin ones.
GREEK_WITH_CAPITALS = "γδθλξπσυφψω"
#: The LaTeX to write for each character that cannot be written as it is. pdfLaTeX would take such a
#: character as a command, print another in its place, or stop with an error.
LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # Braces keep these from combining with the text before them. For instance, a "[" after the "\\"
    # that ends a row would open an optional argument, and two hyphens would become a dash.
    **{character: f"{{{character}}}" for character in "[]*-`"},
    **{letter: f"$\\{name}$" for letter, name in GREEK_NAMES.items()},
    **{letter.upper(): f"$\\{GREEK_NAMES[letter].title()}$" for letter in GREEK_WITH_CAPITALS},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    TIE_MARK: r"$\dagger$",
    THIRD_PARTY_MARK: r"$\ddagger$",
    ADVANTAGE_MARK: r"\S{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "–": "--",
    "—": "---",
}
#: The characters from Unicode's Latin blocks that pdfLaTeX's default font lacks.
NOT_IN_DEFAULT_FONT = "ÐðÞþĐđĦħĸĿŀŉŊŋŦŧſĄąĘęĮįŲų«»"

#: Each mark after a value, for LaTeX's mathematics mode.
MATH_MARKS = {TIE_MARK: r"\dagger", UNTESTED_MARK: "?", ADVANTAGE_MARK: r"\S"}

#: The table is set in ``\footnotesize``. In the standard classes, a centimetre of the text's width
#: holds at least this many ems of it: their pages are wider when their type is larger.
EMS_PER_CENTIMETRE = 3.2
# Widths in ems.
COLUMN_GAP = 1
PAGE_COLUMN_WIDTH = 26  # one column of a two-column page
MARK_WIDTH = 0.45
HANGING_INDENT = 1  # before the later lines of a row's name
SYMBOL_WIDTH = 0.8  # enough for a symbol, or for a letter from outside ASCII
CODE_POINT_WIDTH = 5  # of a character that is printed as in [U+4E2D]
#: The size of a cell's standard deviation and interval, relative to that of its value.
SMALL_TYPE = 0.92

#: The lines of the table's type that one float may have. An A4 page in 12-point type holds 49.
LINES_PER_FLOAT = 47
#: The room that a part's rules and the space below it take, in lines.
RULE_LINES = 2.5
#: A caption has larger type than the table, and so takes this many times the room.
CAPTION_SCALE = 1.5


class _Block(NamedTuple):
    """Some LaTeX source, and the height that it prints to, in lines."""

    source: str
    height: float


def escape_latex(text: str) -> str:
    r"""Returns LaTeX source that prints the text.

    pdfLaTeX stops with an error at a character that it cannot print. So such a character is wrapped
    in the macro ``\fiqachar``, which by default prints the character's Unicode code point.

    Example:
        >>> print(escape_latex("a_b & 5%"))
        a\_b \& 5\%
    """
    escaped = "".join(map(_escape_latex_character, unicodedata.normalize("NFC", text)))
    # One hyphen between letters needs no braces, and the source reads better without them.
    return re.sub(r"(?<=\w)\{-\}(?=\w)", "-", escaped)


def _escape_latex_character(character: str) -> str:
    """Returns the LaTeX for one character: its escape, itself, or the macro for a missing one."""
    if character.isspace():
        return " "
    if character in LATEX_ESCAPES:
        return LATEX_ESCAPES[character]
    is_latin = character.isascii() or "¡" <= character <= "ž" or character in "‘’“”…"
    if is_latin and character.isprintable() and character not in NOT_IN_DEFAULT_FONT:
        return character
    printable = character if character.isprintable() else ""
    return f"\\fiqachar{{{printable}}}{{{ord(character):04X}}}"


def _text_width(text: str) -> float:
    """Returns about how wide a text is in LaTeX's default font, in ems."""
    width = 0.0
    for character in text:
        if character.isascii() and (character.isalnum() or character in " .,:;()[]'-/"):
            width += character_width(character, "cmr10")
        elif r"\fiqachar" in _escape_latex_character(character):
            width += CODE_POINT_WIDTH
        else:
            width += SYMBOL_WIDTH
    return width


def latex_table(layout: TableLayout, with_intervals: bool, text_width: float) -> str:
    """Returns the table of results as LaTeX, for a page whose text is so many centimetres wide."""
    table = results_text(layout, with_intervals)._replace(sections=layout.aligned_sections)
    return as_latex(table, text_width, "tab:fiqa")


def as_latex(table: TableText, text_width: float, label: str) -> str:
    r"""Returns a table, its caption and its legend as LaTeX floats, to include with ``\input``.

    It needs the package booktabs.

    Args:
        text_width: The width of the page's text, in centimetres.
        label: The name by which LaTeX refers to the table.
    """
    with_intervals = table.with_intervals
    width = EMS_PER_CENTIMETRE * text_width
    medium = Medium(
        width - HANGING_INDENT,
        COLUMN_GAP,
        _text_width,
        lambda cell: _cell_width(cell, with_intervals),
    )
    parts = split_table(table.sections, medium)
    widest = max(part.label_width + sum(part.widths) + len(part.widths) for part in parts)
    is_narrow = widest + HANGING_INDENT <= PAGE_COLUMN_WIDTH

    caption_text = table.caption
    legend_text = " ".join(table.legend)
    line_width = min(width, PAGE_COLUMN_WIDTH) if is_narrow else width
    caption_height = math.ceil(CAPTION_SCALE * _text_width(caption_text) / line_width)
    legend = _Block(
        f"\\parbox{{\\linewidth}}{{\\raggedright {escape_latex(legend_text)}}}",
        math.ceil(_text_width(legend_text) / line_width),
    )
    first, *later = _fill_floats(parts, legend, with_intervals, LINES_PER_FLOAT - caption_height)

    environment = "table" if is_narrow else "table*"
    title = escape_latex(caption_text).replace(r"AUC\_N", r"AUC$_\mathrm{N}$")
    floats = [_float(environment, f"\\caption{{{title}}}\n\\label{{{label}}}", first)]
    # This is no \caption, which would give the same table another number.
    continued = rf"\centering\tablename~\ref{{{label}}}, continued\par"
    floats += [_float(environment, continued, tabulars) for tabulars in later]

    lines = [f"% Needs \\usepackage{{booktabs}}. Made for a text width of {text_width:g} cm."]
    if any(r"\fiqachar" in source for source in floats):
        # The macro's arguments are the character (#1) and its code point (#2). A user whose font
        # has the character can define the macro beforehand, so that it prints #1.
        lines += [
            "% Shows a character's code. With a font that has it, first define it as {#1}.",
            r"\providecommand{\fiqachar}[2]{[U+#2]}",
        ]
    return "\n".join([*lines, *floats]) + "\n"


def _float(environment: str, caption_source: str, contents: list[str]) -> str:
    """Returns one float: its caption, and below that each of the contents."""
    lines = [
        f"\\begin{{{environment}}}",
        caption_source,
        f"\\smallskip\\centering\\footnotesize\\setlength{{\\tabcolsep}}{{{COLUMN_GAP / 2:g}em}}",
        "\n\\par\\medskip\n".join(contents),
        f"\\end{{{environment}}}",
    ]
    return "\n".join(lines)


def _fill_floats(
    parts: list[TablePart], legend: _Block, with_intervals: bool, room: float
) -> list[list[str]]:
    """Returns the ``tabular`` environments of each float, with the legend after the last.

    A part that does not fit into the rest of a float starts the next one. If it is too long even
    for that, or is the first part, it is cut, between two sections if possible, and its
    headings are repeated.

    Args:
        room: The lines that the first float has beside its caption.
    """
    floats: list[list[str]] = [[]]
    for part in parts:
        head = _headings(part)
        rows = list(_rows(part, with_intervals))
        while rows:
            count = len(rows)
            while count > 1 and _tabular(part, head, rows[:count]).height > room:
                count -= 1
            titles = [title for title, _ in rows]
            if count < len(rows):
                count = titles.index(titles[count]) or count  # back to where that section starts
            tabular = _tabular(part, head, rows[:count])
            fits_whole = count == len(rows) and tabular.height <= room
            if fits_whole or not floats[-1]:
                floats[-1].append(tabular.source)
                room -= tabular.height
                rows = rows[count:]
            if rows:
                floats.append([])
                room = LINES_PER_FLOAT - CAPTION_SCALE
    if legend.height > room:
        floats.append([])
    floats[-1].append(legend.source)
    return floats


def _tabular(part: TablePart, head: _Block, rows: list[tuple[str, _Block]]) -> _Block:
    """Returns a ``tabular`` environment with these rows, each given with its section's title."""
    column_count = 1 + len(part.widths)
    lines = [f"\\begin{{tabular}}{{@{{}}{'l' * column_count}@{{}}}}", r"\toprule", head.source]
    height = RULE_LINES + head.height
    for title, section_rows in groupby(rows, key=lambda row: row[0]):
        lines.append(r"\midrule")
        if title:
            title_lines = wrap(title, part.label_width + sum(part.widths), _text_width)
            text = f"\\itshape {_stacked(list(map(escape_latex, title_lines)), 't')}"
            lines.append(_latex_row([f"\\multicolumn{{{column_count}}}{{@{{}}l}}{{{text}}}"]))
            height += len(title_lines) + 0.5  # the rule takes half a line
        for _, row in section_rows:
            lines.append(row.source)
            height += row.height
    lines += [r"\bottomrule", r"\end{tabular}"]
    # The table is set in a box. On a narrower page than it was made for, graphicx scales that down.
    source = (
        "\\setbox0=\\hbox{" + "\n".join(lines) + "}\n"
        r"\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}"
        r"\else\usebox0\fi\else\usebox0\fi"
    )
    return _Block(source, height)


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stacked(lines: list[str], position: str) -> str:
    """Returns LaTeX that sets lines one above another, aligned by the top (t) or the bottom (b)."""
    if len(lines) <= 1:
        return "".join(lines)
    body = r"\\".join(lines)
    return f"\\begin{{tabular}}[{position}]{{@{{}}l@{{}}}}{body}\\end{{tabular}}"


def _headings(part: TablePart) -> _Block:
    """Returns a part's headings: the data sets, and below them any recognisers.

    A data set with several recognisers is written once, across their columns, above a short rule.
    """
    columns = list(zip(part.sections[0].headings, part.widths, strict=True))
    upper_cells = [SCORER_HEADING]
    upper_height = 1
    rules = []
    first_column = 2  # LaTeX counts from 1, and the scorers stand in the first column
    for upper, neighbours in groupby(columns, key=lambda column: column[0].upper):
        spanned, widths = zip(*neighbours, strict=True)
        lines = wrap(upper, sum(widths), _text_width)
        upper_height = max(upper_height, len(lines))
        text = _stacked(list(map(escape_latex, lines)), "b")
        last_column = first_column + len(spanned) - 1
        if len(spanned) > 1:
            edge = "@{}" if last_column == len(columns) + 1 else ""
            text = f"\\multicolumn{{{len(spanned)}}}{{c{edge}}}{{{text}}}"
        upper_cells.append(text)
        if spanned[0].lower:
            rules.append(f"\\cmidrule(lr){{{first_column}-{last_column}}}")
        first_column += len(spanned)
    if not rules:
        return _Block(_latex_row(upper_cells), upper_height)
    lower = [wrap(heading.lower, width, _text_width) for heading, width in columns]
    lower_cells = [_stacked(list(map(escape_latex, lines)), "t") for lines in lower]
    source = [_latex_row(upper_cells), " ".join(rules), _latex_row(["", *lower_cells])]
    return _Block("\n".join(source), upper_height + max(map(len, lower)) + 0.5)


def _rows(part: TablePart, with_intervals: bool) -> Iterator[tuple[str, _Block]]:
    """Yields each row of a part, with the title of its section."""
    for section in part.sections:
        for row in section.rows:
            label = _label_lines(row, part.label_width)
            cells = [_latex_cell(cell, with_intervals) for cell in row.cells]
            yield section.title, _Block(_latex_row([_stacked(label, "t"), *cells]), len(label))


def _label_lines(row: RowText, width: float) -> list[str]:
    """Returns the LaTeX for each line of a row's name and its recognisers."""
    lines = [escape_latex(line) for line in wrap(row.label, width, _text_width)]
    return [*lines[:1], *(f"\\quad {line}" for line in lines[1:])]


def _cell_width(cell: CellText, with_interval: bool) -> float:
    """Returns about how wide ``_latex_cell`` prints, in ems."""
    small = f" ±{cell.spread}" if cell.spread else ""
    if with_interval and cell.interval:
        small += f" ({cell.interval})"
    bold = MARK_WIDTH if cell.is_best else 0  # bold digits are wider by about one mark in all
    marks = MARK_WIDTH * len(cell.marks)
    return _text_width(cell.value) + bold + marks + SMALL_TYPE * _text_width(small)


def _latex_cell(cell: CellText, with_interval: bool) -> str:
    """Returns a cell's value (bold if it is the lowest), marks, standard deviation and interval."""
    text = escape_latex(cell.value)
    if cell.is_best:
        text = f"\\textbf{{{text}}}"
    if cell.marks:
        marks = "".join(MATH_MARKS[mark] for mark in cell.marks)
        text += f"$^{{{marks}}}$" if len(cell.marks) > 1 else f"$^{marks}$"
    if cell.spread:
        text += f"\\,{{\\scriptsize$\\pm${cell.spread}}}"
    if with_interval and cell.interval:
        text += f" {{\\scriptsize({escape_latex(cell.interval)})}}"
    return text
