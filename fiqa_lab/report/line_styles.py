"""Chooses the colour, dash and marker of each line in a figure.

Lines differ in dash and marker as well as in colour, so they can be told apart when printed in
grey. A style is a dictionary of keyword arguments for Matplotlib's ``plot``.
"""

import zlib
from collections.abc import Iterable
from itertools import product
from typing import Any

from fiqa_lab.report.known_scorers import known_scorers

LineStyle = dict[str, Any]
#: A solid line, or an offset with the alternating lengths of the strokes and the spaces.
Dash = str | tuple[int, tuple[float, ...]]

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#7a5230")
#: The grey dotted line with which the others are compared, such as that of random scores, of no
#: change, or of all groups together.
REFERENCE_STYLE: LineStyle = {"color": "#777777", "linestyle": ":"}

# Successive lines take the next dash and the next marker, each in a cycle. Groups of people have 3
# dashes and 7 markers. These counts share no factor, so all 21 combinations come up before any
# repeats. The same holds for the 5 dashes and 11 markers of scorers (face quality methods).
GROUP_DASHES = ("-", "--", "-.")
GROUP_MARKERS = "os^Dvx+"
SCORER_DASHES: tuple[Dash, ...] = (
    "-",
    (0, (4, 1.5)),
    (0, (5, 1.2, 1, 1.2)),
    (0, (2, 1)),
    (0, (9, 2)),
)
SCORER_MARKERS = "os^DvP<X>*p"

#: A scorer that is not built in never has a solid line, and its markers are hollow.
CUSTOM_DASHES = (*SCORER_DASHES[1:], (0, (5, 1, 1, 1, 1, 1)), (0, (3, 3)))
CUSTOM_LOOKS = list(product(CUSTOM_DASHES, SCORER_MARKERS))  # a look is a (dash, marker) pair
#: The distance between the markers on a line, as a share of the axes' diagonal.
MARKER_SPACING = 0.2


def scorer_styles(names: Iterable[str]) -> dict[str, LineStyle]:
    """Returns a style for each scorer, chosen by its name so that it is the same in every figure.

    A built-in scorer's style follows from its position in ``known_scorers.yaml``. A user's own
    scorer gets its style from a hash of its name. If two of those names hash to the same style, the
    one that is later in the alphabet takes the next free style. There are more scorers than
    colours, so a scorer may also give way to another in its colour, but keeps its dash and marker.
    """
    names = list(names)
    known = known_scorers()
    styles = {known.baseline: REFERENCE_STYLE}  # the baseline is the scorer ``random``
    taken: set[int] = set()
    for name in sorted(set(names) - {known.baseline}):
        if name in known.style_order:
            position = known.style_order.index(name)
            dash = SCORER_DASHES[position % len(SCORER_DASHES)]
            marker = SCORER_MARKERS[position % len(SCORER_MARKERS)]
            fill = "auto"
        else:
            position = _free_custom_look(name, taken)
            taken.add(position)
            dash, marker = CUSTOM_LOOKS[position]
            fill = "white"
        # The markers start at one of five offsets, so that those of close curves do not overlap.
        first_marker = 0.05 + 0.03 * (position % 5)
        styles[name] = {
            "color": COLOURS[position % len(COLOURS)],
            "linestyle": dash,
            "marker": marker,
            "markerfacecolor": fill,
            "markevery": (first_marker, MARKER_SPACING),
        }
    # Built-in scorers have the first claim to a colour, in the order of their list.
    claimants = dict.fromkeys(name for name in [*known.style_order, *styles] if name in styles)
    _separate_colours([styles[name] for name in claimants if name != known.baseline])
    return {name: styles[name] for name in names}


def _separate_colours(styles: list[LineStyle]) -> None:
    """Gives an unused colour to each style that repeats an earlier one's, while any is left."""
    wanted = [style["color"] for style in styles]
    unused = [colour for colour in COLOURS if colour not in wanted]
    for number, style in enumerate(styles):
        if unused and style["color"] in wanted[:number]:
            style["color"] = unused.pop(0)


def _free_custom_look(name: str, taken: set[int]) -> int:
    """Returns the index in ``CUSTOM_LOOKS`` that the name hashes to, or the next one not taken."""
    position = zlib.crc32(name.encode()) % len(CUSTOM_LOOKS)
    while position in taken and len(taken) < len(CUSTOM_LOOKS):
        position = (position + 1) % len(CUSTOM_LOOKS)
    return position


def styles_in_order(names: Iterable[str]) -> dict[str, LineStyle]:
    """Returns a style for each name, such as a group's, by its order. The name ``all`` is grey."""
    styles = dict.fromkeys(names, REFERENCE_STYLE)
    coloured = [name for name in styles if name != "all"]
    for position, name in enumerate(coloured):
        styles[name] = {
            "color": COLOURS[position % len(COLOURS)],
            "linestyle": GROUP_DASHES[position % len(GROUP_DASHES)],
            "marker": GROUP_MARKERS[position % len(GROUP_MARKERS)],
            "markevery": MARKER_SPACING,
        }
    return styles
