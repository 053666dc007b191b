"""Draws the curve that ``fiqa_lab.erc`` returns, without pyplot and its list of open figures."""

from io import BytesIO
from typing import cast

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fiqa_lab.report.drawing import PNG_DPI, label_as_percent
from fiqa_lab.report.figures import discard_axis_label

FIGURE_SIZE = (5.5, 3.6)  # inches
#: The axis ends at this discarded share, or at the limit if that is larger. Beyond it, few pairs
#: are left and the curve is erratic.
LEAST_SHOWN_SHARE = 0.5


class _NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        picture = BytesIO()
        self.savefig(picture, format="png", dpi=PNG_DPI)
        return picture.getvalue()


def draw_curve(
    table: pd.DataFrame, convention: str, limit: float, label: str, ax: Axes | None
) -> Figure:
    """Draws an error-versus-reject curve on ``ax`` or on a new figure, and returns the figure.

    Args:
        table: The curve's points, in the columns ``discard`` and ``fnmr``.
        limit: The discarded share at which the area ends. A dotted line marks it.
    """
    if ax is None:
        ax = _NotebookFigure(FIGURE_SIZE, layout="constrained").subplots()
    end = max(LEAST_SHOWN_SHARE, limit)
    shown = table.iloc[: table["discard"].searchsorted(end) + 1]
    style = "steps-post" if convention == "fixed" else "default"
    ax.plot(shown["discard"], shown["fnmr"], drawstyle=style, label=label)
    ax.axvline(limit, color="grey", linestyle=":", linewidth=1)
    # The axis starts at 0, and stays free to grow for further curves.
    ax.update_datalim([(0, 0)])
    ax.lines[-2].sticky_edges.y.append(0)
    ax.autoscale_view()
    ax.set(xlim=(0, end), xlabel=discard_axis_label(convention), ylabel="FNMR")
    label_as_percent(ax.xaxis, ax.yaxis)
    for text in ax.legend().get_texts():
        text.set_parse_math(False)  # A label with dollar signs is text.
    return cast(Figure, ax.get_figure(root=True))
