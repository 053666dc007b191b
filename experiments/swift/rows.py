"""Turns the models' results into rows of a table, with 95% confidence intervals.

Results come as a table with a row for each image and a column for each model. The last model is the
*baseline*. Each other model's difference from it is *paired*: both are worked out on the same
bootstrap resamples of the people. These intervals are not corrected for the number of rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fiqa_lab.metrics.resampling import bootstrap, percentile_interval, share_interval
from fiqa_lab.report.wording import MISSING, with_interval

RESAMPLES = 1000
SEED = 0


@dataclass(frozen=True)
class Row:
    """One measure of all the models, as text.

    Attributes:
        title: What is measured.
        values: Each model's figure, by the model's name.
        differences: Each model's figure less the baseline's, by the model's name.
        faces: How many faces the figures rest on.
        headline: The row's title in the summary, or nothing if the summary leaves it out.
    """

    title: str
    values: dict[str, str]
    differences: dict[str, str] = field(default_factory=dict)
    faces: str = ""
    headline: str = ""

    def in_summary(self, headline: str = "") -> "Row":
        """Returns the row, marked for the summary under this title, or else under its own."""
        return replace(self, headline=headline or self.title)


#: The rows of several tables, by the name of each table's block in the model card.
Blocks = dict[str, list[Row]]


def row_from_draws(title: str, estimates: pd.Series, draws: pd.DataFrame, spec: str) -> Row:
    """Returns a row with percentile intervals of each figure and of its paired difference.

    Args:
        title: What is measured.
        estimates: Each model's figure, by its name, with the baseline last.
        draws: Those figures in each resample, ``[resamples, models]``.
        spec: The format of a number, such as ``.2f``.
    """

    def text(estimate: float, resampled: pd.Series) -> str:
        """Returns one figure with its interval."""
        return with_interval(estimate, *percentile_interval(resampled.to_numpy(), estimate), spec)

    *others, baseline = estimates.index
    values = {name: text(estimates[name], draws[name]) for name in estimates.index}
    differences = {
        name: text(estimates[name] - estimates[baseline], draws[name] - draws[baseline])
        for name in others
    }
    return Row(title, values, differences)


def resampled_row(
    title: str, statistic: Callable[[np.ndarray], pd.Series], people: pd.Series, spec: str
) -> Row:
    """Returns the row of any statistic, with intervals from resamples of the people.

    Args:
        title: What is measured.
        statistic: Returns each model's figure, given how often each image counts, ``[images]``.
        people: Each image's person.
        spec: The format of a number.
    """
    estimates = statistic(np.ones(len(people)))
    draws = bootstrap(
        lambda weights: statistic(weights).to_numpy(), pd.factorize(people)[0], RESAMPLES, SEED
    )
    row = row_from_draws(title, estimates, pd.DataFrame(draws, columns=estimates.index), spec)
    return replace(row, faces=f"{len(people):,}")


def weighted_means(values: pd.DataFrame, weights: np.ndarray) -> pd.Series:
    """Returns each column's weighted mean, without its missing values. With none, it is NaN."""
    numbers = values.to_numpy(float)
    with np.errstate(invalid="ignore"):
        means = weights @ np.nan_to_num(numbers) / (weights @ np.isfinite(numbers))
    return pd.Series(means, values.columns)


def share_row(
    title: str, holds: pd.DataFrame, people: pd.Series, counts: pd.DataFrame | None = None
) -> Row:
    """Returns the share of the images for which something holds under each model.

    A share's own interval is the binomial one that audits use, which allows for several images of
    one person. Unlike a bootstrap interval, it does not shrink to a point at 0% or 100%.

    Args:
        title: What is measured.
        holds: True or false for each image and model.
        people: The person of each image, by the index of ``holds``. It may have further images.
        counts: Whether each image counts for each model. By default, all do.
    """
    if holds.empty:
        return Row(title, dict.fromkeys(holds.columns, MISSING), faces="0")
    marks = holds.astype(float)
    if counts is not None:
        marks = marks.where(counts)
    people = people.loc[marks.index]
    row = resampled_row(title, lambda weights: weighted_means(marks, weights), people, ".0%")
    values = {name: _share_text(marks[name].dropna(), people) for name in marks.columns}
    sizes = [f"{size:,}" for size in marks.count()]
    return replace(
        row, values=values, faces=sizes[0] if len(set(sizes)) == 1 else " / ".join(sizes)
    )


def _share_text(marks: pd.Series, people: pd.Series) -> str:
    """Returns the mean of one model's ones and zeros, with its interval."""
    if marks.empty:
        return MISSING
    low, high = share_interval(marks.to_numpy()[:, None], pd.factorize(people.loc[marks.index])[0])
    return with_interval(marks.mean(), low[0], high[0], ".0%")


def as_table(rows: Sequence[Row], baseline: str) -> pd.DataFrame:
    """Returns the rows under their headings, without any column that none of them fills."""
    table = pd.DataFrame(
        {"Measure": row.title, "Faces": row.faces}
        | {_heading(name): text for name, text in row.values.items()}
        | {f"`{name}` less `{baseline}`": text for name, text in row.differences.items()}
        for row in rows
    ).fillna("")
    return table.loc[:, (table != "").any()]


def _heading(name: str) -> str:
    """Returns a model's name as code. Any other heading has a space, and stays as it is."""
    return name if " " in name else f"`{name}`"


def summary(blocks: Blocks) -> list[Row]:
    """Returns the rows that are marked for the summary, with only the models' own figures."""
    return [
        Row(row.headline, row.values) for rows in blocks.values() for row in rows if row.headline
    ]
