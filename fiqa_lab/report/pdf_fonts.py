"""Makes Matplotlib write PDF files faster, by giving it a small copy of the main font.

A PDF embeds the letters that it uses. Matplotlib cuts them out of the font anew for each file,
which for a font of 6,000 letters takes longer than drawing the figure. So the common letters are
cut out once, and each PDF takes its letters from those. The figures look the same.
"""

import atexit
import shutil
import string
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from fontTools import subset
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.text import Text

MAIN_FONT = "DejaVu Sans"
#: The characters of the small fonts. A text with any other character keeps its whole font.
COMMON_CHARACTERS = frozenset(string.printable + "−–…×±·’")


@cache
def small_fonts() -> dict[str, Path]:
    """Returns the small copies of the main font, regular and bold, by the whole fonts' paths.

    The first call makes them, in a folder that is deleted when the process ends.
    """
    folder = Path(tempfile.mkdtemp(prefix="fiqa_lab_fonts_"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    options = subset.Options(glyph_names=True, notdef_outline=True, legacy_kern=True)
    options.drop_tables += ["FFTM", "MATH"]  # a timestamp, and the layout of formulas
    copies = {}
    for weight in ("normal", "bold"):
        whole = str(findfont(FontProperties(family=MAIN_FONT, weight=weight)))
        copies[whole] = folder / f"{weight}.ttf"
        subsetter = subset.Subsetter(options)
        subsetter.populate(text="".join(COMMON_CHARACTERS))
        with subset.load_font(whole, options) as font:
            subsetter.subset(font)
            font.save(copies[whole])
    return copies


@contextmanager
def with_small_fonts(figure: Figure) -> Iterator[None]:
    """Sets a finished figure's texts in the small fonts where they can be, within the block."""
    originals = {}
    for text in figure.findobj(Text):
        font = text.get_fontproperties()
        small_file = small_fonts().get(str(findfont(font)))
        if small_file and COMMON_CHARACTERS.issuperset(text.get_text()):
            originals[text] = font
            small = font.copy()
            small.set_file(small_file)
            text.set_fontproperties(small)
    try:
        yield
    finally:
        for text, font in originals.items():
            text.set_fontproperties(font)
