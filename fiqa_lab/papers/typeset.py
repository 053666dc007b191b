"""The table as LaTeX and as Markdown. In both, a name is text, whatever it holds."""

import re
import unicodedata
from itertools import groupby

from fiqa_lab.papers.layout import THIRD_PARTY, TIE, Figure, Layout, Part
from fiqa_lab.report.wording import MISSING

#: What pdfLaTeX would run, or set as another sign, with its default font.
SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-`"},  # after \\ or beside each other, they mean more
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    TIE: r"$\dagger$",
    THIRD_PARTY: r"$\ddagger$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "–": "--",
    "—": "---",
}
GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi _ pi rho
varsigma sigma tau upsilon phi chi psi omega"""
SIGNS |= {chr(ord("α") + n): f"$\\{name}$" for n, name in enumerate(GREEK.split()) if name != "_"}
SIGNS |= {name.upper(): SIGNS[name].title() for name in "γδθλξπσυφψω"}
#: Letters that the default font lacks, though they are Latin.
BEYOND_THE_FONT = "ÐðÞþĐđĦħĸĿŀŉŊŋŦŧſĄąĘęĮįŲų«»"
WIDEST = 60  # characters that fit one column of a two-column page


def latex_text(text: str) -> str:
    """A letter that pdfLaTeX cannot set would stop it, so that appears as its code point."""

    def sign(character: str) -> str:
        if character.isspace():
            return " "
        latin = character.isascii() or "¡" <= character <= "ž" or character in "‘’“”…"
        if character in SIGNS or (
            latin and character.isprintable() and character not in BEYOND_THE_FONT
        ):
            return SIGNS.get(character, character)
        return (
            f"\\fiqachar{{{character if character.isprintable() else ''}}}{{{ord(character):04X}}}"
        )

    # One hyphen between letters is safe, and keeps the source readable.
    return re.sub(
        r"(?<=\w)\{-\}(?=\w)", "-", "".join(map(sign, unicodedata.normalize("NFC", text)))
    )


def _latex_figure(figure: Figure, with_interval: bool) -> str:
    text = "--" if figure.value == MISSING else figure.value
    if figure.best:
        text = f"\\textbf{{{text}}}"
    if figure.tied:
        text += r"$^\dagger$"
    if figure.spread:
        text += f"\\,{{\\scriptsize$\\pm${figure.spread}}}"
    if with_interval and figure.interval:
        text += f" {{\\scriptsize({latex_text(figure.interval)})}}"
    return text


def _latex_headings(part: Part) -> list[str]:
    above, rules, place = ["Scorer"], [], 2
    for name, same in groupby(part.headings, key=lambda heading: heading[0]):
        span = len(list(same))
        text = latex_text(name)
        above.append(f"\\multicolumn{{{span}}}{{c}}{{{text}}}" if span > 1 else text)
        if part.headings[place - 2][1]:
            rules.append(f"\\cmidrule(lr){{{place}-{place + span - 1}}}")
        place += span
    lines = [" & ".join(above) + r" \\"]
    if rules:
        below = (latex_text(name) for _, name in part.headings)
        lines += [" ".join(rules), " & ".join(["", *below]) + r" \\"]
    return lines


def latex(layout: Layout, with_intervals: bool) -> str:
    """A float for ``\\input``. It needs booktabs, and with graphicx it shrinks to fit the page."""
    count = len(layout.parts[0].headings)
    lines = [
        f"\\begin{{tabular}}{{l{'l' * count}}}",
        r"\toprule",
        *_latex_headings(layout.parts[0]),
    ]
    for part in layout.parts:
        lines.append(r"\midrule")
        if part.title:
            lines.append(
                f"\\multicolumn{{{count + 1}}}{{l}}{{\\textit{{{latex_text(part.title)}}}}} \\\\"
            )
        for name, external, figures in part.rows:
            scorer = latex_text(name) + (r"$^\ddagger$" if external else "")
            cells = (_latex_figure(figure, with_intervals) for figure in figures)
            lines.append(" & ".join([scorer, *cells]) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}"]
    width = max(len(row[0]) for part in layout.parts for row in part.rows)
    width += count * (20 if with_intervals else 9)
    kind = "table" if width <= WIDEST else "table*"
    body = "\n".join(lines)
    caption = latex_text(layout.caption).replace(r"AUC\_N", r"AUC$_\mathrm{N}$")
    fallback = ""
    if r"\fiqachar" in body + caption:
        fallback = (
            "% Shows a character's code. With a font that has it, first define it as {#1}.\n"
            "\\providecommand{\\fiqachar}[2]{[U+#2]}\n"
        )
    return (
        f"% Needs \\usepackage{{booktabs}}. With graphicx, it shrinks to fit the page.\n{fallback}"
        f"\\begin{{{kind}}}\n\\centering\\small\n\\caption{{{caption}}}\n\\label{{tab:fiqa}}\n\\smallskip\n"
        f"\\setbox0=\\hbox{{{body}}}\n"
        "\\ifdim\\wd0>\\linewidth\\ifdefined\\resizebox\\resizebox{\\linewidth}{!}{\\usebox0}"
        "\\else\\usebox0\\fi\\else\\usebox0\\fi\n"
        f"\\end{{{kind}}}\n"
    )


def markdown_text(text: str) -> str:
    """An underscore within a word is no emphasis, and is left as it is."""
    return re.sub(r"[\\`*\[\]<>|~&$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _markdown_figure(figure: Figure, with_interval: bool) -> str:
    text = f"**{figure.value}**" if figure.best else figure.value
    text += TIE if figure.tied else ""
    text += f" ± {figure.spread}" if figure.spread else ""
    return f"{text} ({figure.interval})" if with_interval and figure.interval else text


def markdown(layout: Layout, with_intervals: bool) -> str:
    blocks = []
    for part in layout.parts:
        headings = (", ".join(filter(None, heading)) for heading in part.headings)
        rows = [["Scorer", *map(markdown_text, headings)], ["---"] * (len(part.headings) + 1)]
        for name, external, figures in part.rows:
            scorer = markdown_text(name) + (f" {THIRD_PARTY}" if external else "")
            rows.append([scorer, *(_markdown_figure(figure, with_intervals) for figure in figures)])
        if part.title:
            blocks.append(f"**{markdown_text(part.title)}**")
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join([*blocks, markdown_text(layout.caption)]) + "\n"
