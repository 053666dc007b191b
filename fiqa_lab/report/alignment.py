"""The tables, charts and MLflow metrics that only the alignment study has.

That study (after Onaran et al.) asks how much a scorer (a face quality method) depends on the way
that a face is cut out. A detector finds each face, which is then scored twice: aligned, which means
warped so that the eyes, nose and mouth lie at standard positions, and merely cropped. This is
repeated for each recogniser (face recognition network), as some scorers use its output.

The study's table ``alignment`` has a row for each recogniser, detector, scorer and group of people.
The rows about everyone have ``attribute == "all"``. Its main columns are:

- ``difference``: the mean aligned score minus the mean cropped score. It is positive if cropping
  makes the scores fall. ``shift_sd`` is the same difference, in standard deviations.
- ``spearman``: the rank correlation of the two scores, which is 1 if the faces keep their order.
- ``flipped``: the share of faces that pass a quality threshold in one form, but not in the other.
- ``steadiest``: the name of the scorer with the highest rank correlation for this recogniser and
  detector, repeated in the row of each scorer that competes for that title. It is empty in the rows
  of scorers that do not compete, such as random scores, which never look at the face.
- ``p_value``: tests whether this row's rank correlation differs from the steadiest scorer's.

The study can also misalign faces on purpose, by growing amounts. The table ``sweep`` then gives
``shift_sd`` and ``spearman`` for each ``fault``, such as a rotation, and each ``amount`` of it.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.stats import gaussian_kde

from fiqa_lab.report.drawing import Chart, Panel, dot_plot_height, draw_dot_plot, scorer_tick_labels
from fiqa_lab.report.line_styles import LineStyle, scorer_styles, styles_in_order
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.tables import DisplayTable
from fiqa_lab.report.wording import column_with_intervals, format_column
from fiqa_lab.store.names import metric_name, safe_name
from fiqa_lab.studies.alignment import CROP_SUFFIX
from fiqa_lab.studies.results import Results, where

#: The axis label for each way in which the sweep misaligns a face.
MISALIGNMENT_LABELS = {
    "shift": "Shift, as a share of the side",
    "rotation": "Rotation, degrees",
    "scale": "Scale",
    "landmark_noise": "Landmark noise, in eye distances",
}
#: The axis label for each measure of the sweep.
SWEEP_MEASURE_LABELS = {"shift_sd": "Fall of the mean, SD", "spearman": "Rank correlation"}
#: The number of points on a density curve.
DENSITY_POINTS = 150
#: A density is estimated from a random sample of at most this many scores.
MAX_DENSITY_SAMPLE = 20_000


def competing_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the first recogniser's rows, without the scorers whose ``steadiest`` is empty."""
    rows = where(rows, recognizer=rows["recognizer"].iloc[0])
    return rows[rows["steadiest"].fillna("") != ""]


def cropping_metrics(
    results: Results, recognizer: str, detector: str, scorer: str
) -> Iterator[tuple[str, float]]:
    """Yields the MLflow name and the value of each measure of how cropping affects the scorer."""
    rows = results.where("alignment", attribute="all", scorer=scorer)
    for _, row in where(rows, recognizer=recognizer, detector=detector).iterrows():
        for measure in ("shift_sd", "spearman", "flipped"):
            yield metric_name("alignment", measure), row[measure]


def paired_changes_table(alignment: pd.DataFrame) -> pd.DataFrame:
    """Returns, as text, how cropping changes each scorer's scores and decisions on the same faces.

    Args:
        alignment: Rows of the table ``alignment``. Only those about everyone are used.
    """
    rows = where(alignment, attribute="all").dropna(subset="mean_aligned")
    newly_rejected = format_column(rows["newly_rejected"], ",.0f")
    newly_accepted = format_column(rows["newly_accepted"], ",.0f")
    return pd.DataFrame(
        {
            "Scorer": rows["scorer"] + "\n" + rows["detector"],
            "Fall when cropped": column_with_intervals(rows, "difference", ".3g"),
            "Fall, SD": format_column(rows["shift_sd"], ".2f"),
            "Rank correlation": format_column(rows["spearman"], ".2f"),
            "Newly rejected / accepted": newly_rejected + " / " + newly_accepted,
        }
    )


def mean_scores_table(alignment: pd.DataFrame, groups: Iterable[str]) -> pd.DataFrame:
    """Returns the mean scores as "ALIGNED → CROPPED", laid out as Table 1 of Onaran et al.

    The result has a row for each scorer and group, and a column for each detector.

    Args:
        alignment: Rows of the table ``alignment``.
        groups: The name to show for the group of each of those rows.
    """
    aligned = format_column(alignment["mean_aligned"], "#.3g")
    cropped = format_column(alignment["mean_cropped"], "#.3g")
    cells = (aligned + " → " + cropped).to_numpy()
    rows = alignment.assign(Scorer=alignment["scorer"], Group=list(groups), cell=cells)
    table = rows.pivot_table(
        values="cell", index=["Scorer", "Group"], columns="detector", aggfunc="first", sort=False
    )
    return table.reset_index()


def alignment_tables(results: Results) -> Iterator[DisplayTable]:
    """Yields two tables for each recogniser: the changes that cropping makes, and mean scores."""
    # The table "verification" counts each group's people, for each system (a recogniser with one
    # way of cutting out faces). The counts are the same for all systems, so the first is used.
    system = SystemResults.all_of(results)[0]
    counted = system.rows("verification")
    counted_groups = set(zip(counted["attribute"], counted["group"], strict=True))
    # For each attribute, such as sex, the note says how many images have no label.
    note = " ".join(
        system.coverage_note(attribute, list(counted["group"])) for attribute in system.attributes
    )

    def label(attribute: str, group: str) -> str:
        """Returns a group's name, with its number of people if that is known."""
        has_size = (attribute, group) in counted_groups
        return system.group_label(attribute, group) if has_size else group

    for recognizer, rows in results.tables["alignment"].groupby("recognizer", sort=False):
        if rows["images"].any():
            title = f"The same faces, paired, with {recognizer}"
            yield DisplayTable(title, paired_changes_table(rows), "A negative fall is a rise.")
            title = f"Mean scores, aligned and then cropped, with {recognizer}"
            labels = map(label, rows["attribute"], rows["group"])
            yield DisplayTable(title, mean_scores_table(rows, labels), note)


def rank_correlation_chart(results: Results) -> Iterator[Chart]:
    """Yields the chart of each scorer's rank correlation, with a panel for each detector."""
    rows = competing_rows(results.where("alignment", attribute="all"))
    rows = rows.sort_values("spearman", ascending=False)
    if rows.empty:
        return
    yield Chart(
        name="answer",
        title=f"Cropped against aligned, on {results.dataset}",
        caption=f"How well each scorer keeps its order of {rows['images'].max():,.0f} faces when "
        "they are cropped and not aligned. 1 is unchanged.",
        panels=[
            Panel(f"With {detector}", partial(_draw_rank_correlations, detector_rows))
            for detector, detector_rows in rows.groupby("detector")
        ],
        height=dot_plot_height(rows["scorer"].nunique()),
        tick_text=" ".join(rows["scorer"]),
    )


def _draw_rank_correlations(rows: pd.DataFrame, ax: Axes) -> None:
    """Draws each scorer's rank correlation as a dot at the end of a line from zero."""
    # ``draw_dot_plot`` takes rows of (value, low, high). It draws a dot at the value, and a line
    # from low to high. Here that line runs from 0 to the dot.
    stems = np.column_stack([rows["spearman"], np.zeros(len(rows)), rows["spearman"]])
    draw_dot_plot(ax, scorer_tick_labels(rows["scorer"]), stems)
    ax.set_xlabel("Rank correlation")
    ax.set_xlim(min(0, stems.min() - 0.05), 1.04)  # with room for the outermost dots


def density_charts(results: Results) -> Iterator[Chart]:
    """Yields, for each recogniser, the distributions of the aligned and the cropped scores.

    Only the images in which every detector found a face are counted.
    """
    if "scores" not in results.tables:  # removed from results that are meant for sharing
        return
    for recognizer, rows in results.tables["alignment"].groupby("recognizer", sort=False):
        scores = results.where("scores", recognizer=recognizer)
        # The status "undefined" means that a face was found, but the scorer gave it no number.
        failed_images = scores[~scores["status"].isin(["ok", "undefined"])]["image"]
        scores = scores[~scores["image"].isin(failed_images)].dropna(subset="score")
        legend = {}
        for detector, style in styles_in_order(rows["detector"]).items():
            legend[detector] = style
            legend[detector + CROP_SUFFIX] = style | {"linestyle": ":"}
        yield Chart(
            name=f"densities_{safe_name(recognizer)}",
            title=f"Scores on {results.dataset}",
            caption="The distributions of the scores, dotted for cropped faces. A scorer that "
            f"needs a recogniser uses {recognizer}.",
            panels=[
                Panel(scorer, partial(_draw_densities, where(scores, scorer=scorer), legend))
                for scorer in rows["scorer"].unique()
            ],
            legend=legend,
        )


def _draw_densities(rows: pd.DataFrame, styles: dict[str, LineStyle], ax: Axes) -> None:
    """Draws the distribution of one scorer's scores for each way of cutting out the face.

    Args:
        styles: The line style for each way, such as ``mtcnn`` (aligned) and ``mtcnn_crop``.
    """
    for aligner, style in styles.items():
        scores = where(rows, aligner=aligner)["score"]
        if scores.nunique() > 1:
            sample = scores.sample(min(len(scores), MAX_DENSITY_SAMPLE), random_state=0)
            x = np.linspace(scores.min(), scores.max(), DENSITY_POINTS)
            ax.plot(x, gaussian_kde(sample)(x), **style)
    ax.set(xlabel="Score", ylabel="Density", yticks=[], ylim=(0, None))


def sweep_charts(results: Results) -> Iterator[Chart]:
    """Yields, for each recogniser, how the scores respond to growing amounts of misalignment.

    A chart has a row of panels for each measure, and a column for each kind of misalignment.
    """
    if "sweep" not in results.tables:
        return
    for recognizer, rows in results.tables["sweep"].groupby("recognizer", sort=False):
        styles = scorer_styles(rows["scorer"])
        faults = rows["fault"].unique()
        image_count = f"{rows['images'].max():,.0f}"
        yield Chart(
            name=f"sweep_{safe_name(recognizer)}",
            title=f"Controlled misalignment of {image_count} images of {results.dataset}",
            caption=f"{image_count} faces are misaligned on purpose. First, how far their mean "
            "score falls, in standard deviations (SD). Then, how well they keep their order.",
            panels=[
                Panel("", partial(_draw_sweep, rows, fault, measure, styles))
                for measure in SWEEP_MEASURE_LABELS
                for fault in faults
            ],
            legend=styles,
            columns=len(faults),
        )


def _draw_sweep(
    rows: pd.DataFrame, fault: str, measure: str, styles: dict[str, LineStyle], ax: Axes
) -> None:
    """Draws one measure against the amount of one kind of misalignment, for each scorer."""
    for scorer, points in where(rows, fault=fault).groupby("scorer", sort=False):
        ax.plot(points["amount"], points[measure], **styles[str(scorer)] | {"markevery": 1})
    # The panels of one measure share a range, which covers every kind of misalignment.
    low = rows[measure].min()
    high = rows[measure].max()
    if high > low:
        padding = (high - low) / 20
        ax.set_ylim(low - padding, high + padding)
    ax.set(xlabel=MISALIGNMENT_LABELS[fault], ylabel=SWEEP_MEASURE_LABELS[measure])
