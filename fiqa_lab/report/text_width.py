"""Measures how wide a text is when printed, and wraps it without breaking its words.

A *measure* is a function from a text to its width. There is one for each medium, with its own unit.
An *em* is the size of the type, so 12 points in a 12-point font.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from matplotlib import font_manager

from fiqa_lab.report.pdf_fonts import MAIN_FONT

Measure = Callable[[str], float]

#: The width of a digit in ems, in the fonts that come with Matplotlib. cmr10 is LaTeX's own.
DIGIT_WIDTHS = {MAIN_FONT: 0.64, "cmr10": 0.5}
#: Where a name such as ``runs/my_model.ckpt`` may be broken, if it is longer than a whole line.
AFTER_SEPARATOR = re.compile(r"(?<=[_/=+.,\\-])")


def terminal_width(text: str) -> float:
    """Returns the number of a terminal's columns that the text fills.

    Example:
        >>> terminal_width("ab日本")
        6
    """
    visible = [character for character in text if not unicodedata.combining(character)]
    wide = [character for character in visible if unicodedata.east_asian_width(character) in "WF"]
    return len(visible) + len(wide)


@cache
def character_width(character: str, font_name: str) -> float:
    """Returns a character's width in ems, in one of ``DIGIT_WIDTHS``. A missing one counts as 1."""
    font = font_manager.get_font(font_manager.findfont(font_name))
    if not font.get_char_index(ord(character)):
        return 1
    font.set_size(100, 72)  # any size would do, as only the ratio to a digit counts
    advance = font.load_char(ord(character)).linearHoriAdvance
    digit_advance = font.load_char(ord("0")).linearHoriAdvance
    return DIGIT_WIDTHS[font_name] * advance / digit_advance


def sans_width(text: str) -> float:
    """Returns a text's width in ems in the figures' font. Few browsers' fonts are wider."""
    return sum(character_width(character, MAIN_FONT) for character in text)


def wrap(text: str, width: float, measure: Measure) -> list[str]:
    """Returns the text as lines of at most this width.

    Lines end at spaces. Only a word that is longer than a whole line is broken, and then after a
    separator such as ``_`` if it has one.

    Example:
        >>> wrap("to be long_winded", 8, len)
        ['to be', 'long_', 'winded']
    """

    def fits(line: str) -> bool:
        return measure(line) <= width + 1e-9  # the width may be a measure, less a rounding error

    lines: list[str] = []
    for word in text.split():
        if lines and fits(f"{lines[-1]} {word}"):
            lines[-1] += f" {word}"
            continue
        lines.append("")
        for segment in AFTER_SEPARATOR.split(word):
            for piece in [segment] if fits(segment) else segment:
                if lines[-1] and not fits(lines[-1] + piece):
                    lines.append("")
                lines[-1] += piece
    return lines
