"""Prints a paragraph to the terminal, wrapped to its width."""

import shutil
import textwrap

MAX_LINE_WIDTH = 110  # characters


def print_wrapped(text: str, bullet: str = "") -> None:
    """Prints a paragraph as ``wrapped_paragraph`` lays it out."""
    print(wrapped_paragraph(text, bullet))


def wrapped_paragraph(text: str, bullet: str = "") -> str:
    """Returns a paragraph, wrapped to the terminal's width.

    Args:
        bullet: Goes before the first line. The other lines are indented by its length.
    """
    width = min(shutil.get_terminal_size().columns, MAX_LINE_WIDTH)
    indent = " " * len(bullet)
    wrapper = textwrap.TextWrapper(
        width, bullet, indent, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(text)
