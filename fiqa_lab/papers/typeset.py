"""Writes a paper's table of results as LaTeX and as Markdown.

A row is a scorer (a face quality method), and a column is a data set with a recogniser (a face
recognition network). The functions take a ``TableLayout``, which holds the text of every cell. It
has either one section of rows, or a titled section for each recogniser. A "third party" row holds
scores that another tool computed.

A cell's value is *tied* if it is not significantly worse than the best in its column. Its *spread*
is its standard deviation over random seeds. The argument ``with_intervals`` says whether each cell
also gives its confidence interval.

The names in the table come from users, so they are escaped: whatever a name holds, it is printed as
text and never run as a command.
"""

import re
import unicodedata
from itertools import groupby

from fiqa_lab.papers.layout import (
    THIRD_PARTY_MARK,
    TIE_MARK,
    CellText,
    ColumnHeading,
    TableLayout,
)
from fiqa_lab.report.wording import MISSING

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

# Estimated widths, in characters.
CELL_WIDTH = 9
CELL_WIDTH_WITH_INTERVAL = 20
PAGE_COLUMN_WIDTH = 60  # one column of a two-column page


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


def latex_table(layout: TableLayout, with_intervals: bool) -> str:
    r"""Returns the table and its caption as a LaTeX float, to be included with ``\input``.

    It needs the package booktabs. If graphicx is loaded, a wide table shrinks to fit the page.
    """
    tabular = _latex_tabular(layout, with_intervals)
    caption = escape_latex(layout.caption).replace(r"AUC\_N", r"AUC$_\mathrm{N}$")
    environment = "table" if _fits_one_page_column(layout, with_intervals) else "table*"
    lines = [r"% Needs \usepackage{booktabs}. With graphicx, it shrinks to fit the page."]
    if r"\fiqachar" in tabular + caption:
        # The macro's arguments are the character (#1) and its code point (#2). A user whose font
        # has the character can define the macro beforehand, so that it prints #1.
        lines += [
            "% Shows a character's code. With a font that has it, first define it as {#1}.",
            r"\providecommand{\fiqachar}[2]{[U+#2]}",
        ]
    lines += [
        f"\\begin{{{environment}}}",
        r"\centering\small",
        f"\\caption{{{caption}}}",
        r"\label{tab:fiqa}",
        r"\smallskip",
        # The table is set in a box, which is scaled down if it is wider than the line.
        f"\\setbox0=\\hbox{{{tabular}}}",
        r"\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}"
        r"\else\usebox0\fi\else\usebox0\fi",
        f"\\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _fits_one_page_column(layout: TableLayout, with_intervals: bool) -> bool:
    """Returns whether the table is likely to fit into one column of a two-column page."""
    name_width = max(len(row.scorer) for section in layout.sections for row in section.rows)
    cell_width = CELL_WIDTH_WITH_INTERVAL if with_intervals else CELL_WIDTH
    return name_width + len(layout.sections[0].headings) * cell_width <= PAGE_COLUMN_WIDTH


def _latex_tabular(layout: TableLayout, with_intervals: bool) -> str:
    """Returns the ``tabular`` environment, with all the sections under one set of headings."""
    headings = layout.sections[0].headings
    column_count = 1 + len(headings)
    lines = [f"\\begin{{tabular}}{{{'l' * column_count}}}", r"\toprule", *_latex_headings(headings)]
    for section in layout.sections:
        lines.append(r"\midrule")
        if section.title:
            title = f"\\textit{{{escape_latex(section.title)}}}"
            lines.append(_latex_row([f"\\multicolumn{{{column_count}}}{{l}}{{{title}}}"]))
        for row in section.rows:
            scorer = escape_latex(row.scorer)
            if row.is_third_party:
                scorer += r"$^\ddagger$"
            cells = [_latex_cell(cell, with_intervals) for cell in row.cells]
            lines.append(_latex_row([scorer, *cells]))
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines)


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_headings(headings: list[ColumnHeading]) -> list[str]:
    """Returns the LaTeX lines of the headings: the data sets, and below them any recognisers.

    A data set with several recognisers is written once, across their columns, above a short rule.
    """
    upper_cells = ["Scorer"]
    rules = []
    first_column = 2  # LaTeX counts from 1, and the scorers stand in the first column
    for upper, neighbours in groupby(headings, key=lambda heading: heading.upper):
        spanned = list(neighbours)
        text = escape_latex(upper)
        if len(spanned) > 1:
            text = f"\\multicolumn{{{len(spanned)}}}{{c}}{{{text}}}"
        upper_cells.append(text)
        if spanned[0].lower:
            rules.append(f"\\cmidrule(lr){{{first_column}-{first_column + len(spanned) - 1}}}")
        first_column += len(spanned)
    lines = [_latex_row(upper_cells)]
    if rules:
        lower_cells = [escape_latex(heading.lower) for heading in headings]
        lines += [" ".join(rules), _latex_row(["", *lower_cells])]
    return lines


def _latex_cell(cell: CellText, with_interval: bool) -> str:
    """Returns a cell's value (bold if best, with a dagger if tied), spread and interval."""
    text = "--" if cell.value == MISSING else cell.value
    if cell.is_best:
        text = f"\\textbf{{{text}}}"
    if cell.is_tied:
        text += r"$^\dagger$"
    if cell.spread:
        text += f"\\,{{\\scriptsize$\\pm${cell.spread}}}"
    if with_interval and cell.interval:
        text += f" {{\\scriptsize({escape_latex(cell.interval)})}}"
    return text


def escape_markdown(text: str) -> str:
    """Returns Markdown source that shows the text on one line.

    An underscore inside a word does not start emphasis, so it is left as it is.
    """
    one_line = " ".join(text.split())
    return re.sub(r"[\\`*\[\]<>|~&$]|\b_|_\b", r"\\\g<0>", one_line)


def markdown_table(layout: TableLayout, with_intervals: bool) -> str:
    """Returns Markdown with a table for each section, followed by the caption."""
    paragraphs = []
    for section in layout.sections:
        headings = ["Scorer"]
        for heading in section.headings:
            headings.append(escape_markdown(", ".join(line for line in heading if line)))
        rows = [headings, ["---"] * len(headings)]
        for row in section.rows:
            scorer = escape_markdown(row.scorer)
            if row.is_third_party:
                scorer += f" {THIRD_PARTY_MARK}"
            rows.append([scorer, *(_markdown_cell(cell, with_intervals) for cell in row.cells)])
        if section.title:
            paragraphs.append(f"**{escape_markdown(section.title)}**")
        paragraphs.append("\n".join(f"| {' | '.join(cells)} |" for cells in rows))
    paragraphs.append(escape_markdown(layout.caption))
    return "\n\n".join(paragraphs) + "\n"


def _markdown_cell(cell: CellText, with_interval: bool) -> str:
    """Returns a cell's value (bold if best, with a dagger if tied), spread and interval."""
    text = f"**{cell.value}**" if cell.is_best else cell.value
    if cell.is_tied:
        text += TIE_MARK
    if cell.spread:
        text += f" ± {cell.spread}"
    if with_interval and cell.interval:
        text += f" ({cell.interval})"
    return text
