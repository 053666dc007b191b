"""Computes how far scorers (face quality methods) agree on the order of a data set's images.

The measure is Spearman's rank correlation, on the images that both scorers scored. It is 1 if they
order the images alike, and about 0 if their orders are unrelated. Scorers from different studies
(runs of ``eval``) are joined by the images' names.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from fiqa_lab.papers.collect import ScorerResult
from fiqa_lab.papers.grouping import group_by
from fiqa_lab.papers.layout import CellText, ColumnHeading, RowText, TableSection, TableText
from fiqa_lab.papers.score_sets import ScoreSet
from fiqa_lab.report.wording import MISSING, format_number

#: Two scorers get no correlation if they have fewer images than this in common.
MIN_COMMON_IMAGES = 10
#: With more scorers than this, columns are headed by the rows' numbers, and not by their names.
MAX_NAMED_COLUMNS = 6


@dataclass
class Correlations:
    """The correlations between the scorers of one data set. Each array is ``[scorers, scorers]``.

    Attributes:
        labels: The scorers' names.
        spearman: The mean correlation over all pairs of two scorers' runs, or NaN if there is none.
            A scorer has a run for each seed.
        run_pairs: The number of those pairs.
        images: The fewest images that any of those pairs has in common.
    """

    dataset: str
    labels: list[str]
    spearman: np.ndarray
    run_pairs: np.ndarray
    images: np.ndarray

    def records(self) -> Iterator[dict[str, object]]:
        """Yields the rows of ``correlations.csv``, one for each two scorers."""
        for pair in combinations(range(len(self.labels)), 2):
            yield {
                "dataset": self.dataset,
                "scorer": self.labels[pair[0]],
                "other_scorer": self.labels[pair[1]],
                "spearman": self.spearman[pair],
                "images": self.images[pair],
                "run_pairs": self.run_pairs[pair],
            }

    def text(self) -> TableText:
        """Returns the lower triangle as a table, with its caption and its legend."""
        names = self.labels
        headings = names[:-1]
        legend = []
        if len(names) > MAX_NAMED_COLUMNS:
            names = [f"({number}) {name}" for number, name in enumerate(names, start=1)]
            headings = [f"({number})" for number in range(1, len(names))]
            legend.append("A column's number is that of a row.")
        rows = []
        for row, name in enumerate(names):
            cells = [CellText(format_number(value, ".2f")) for value in self.spearman[row, :row]]
            cells += [CellText("")] * (len(headings) - row)
            rows.append(RowText(name, False, "", cells))
        if len(names) <= MAX_NAMED_COLUMNS:
            del rows[0]  # It has no values, and no number to explain.

        below = np.tril_indices(len(names), -1)
        if (self.run_pairs[below] > 1).any():
            legend.append("With several seeds, a value is the mean over the pairs of seeds.")
        if np.isnan(self.spearman[below]).any():
            legend.append(
                f"A dash ({MISSING}) means that a scorer gave all the images one score, or that "
                f"the two have under {MIN_COMMON_IMAGES} images in common. Images that were "
                "simulated or degraded with different seeds count as different images."
            )
        counts = sorted(set(self.images[below].tolist()) - {0})
        how_many = " to ".join(dict.fromkeys(f"{count:,}" for count in counts[:1] + counts[-1:]))
        caption = (
            f"Spearman's rank correlation between two scorers' scores of {self.dataset}, on the "
            f"{how_many} images that both scored. 1 means that they put the images in the same "
            "order, and 0 that their orders are unrelated."
        )
        section = TableSection("", list(map(ColumnHeading, headings)), rows)
        return TableText([section], " ".join(caption.split()), legend)


def correlations_by_dataset(sets: list[ScoreSet]) -> list[Correlations]:
    """Returns the correlations on each data set that has at least two scorers."""
    by_dataset = group_by(sets, lambda each: each.dataset)
    return [_correlate(same_dataset) for same_dataset in by_dataset if len(same_dataset) > 1]


def _pixel_seed(result: ScorerResult) -> int | None:
    """Returns the study's seed if that decides what an image of a given name looks like."""
    study = result.study
    is_simulated = study.settings_of("degradation") or "seed" in study.settings_of("dataset")
    return result.seeds.evaluation if is_simulated else None


def _correlate(sets: list[ScoreSet]) -> Correlations:
    """Returns the correlations between the scorers of one data set."""
    shape = (len(sets), len(sets))
    sums = np.zeros(shape)
    run_pairs = np.zeros(shape, int)
    images = np.full(shape, np.inf)
    runs = [(number, run) for number, each in enumerate(sets) for run in each.runs]
    for same_pixels in group_by(runs, lambda numbered: _pixel_seed(numbered[1].results[0])):
        owners = [number for number, _ in same_pixels]
        scores = pd.concat([run.scores for _, run in same_pixels], axis=1, ignore_index=True)
        scores = scores.dropna(how="all")  # pandas is much faster if no score is missing
        spearman = scores.corr("spearman", MIN_COMMON_IMAGES).to_numpy()
        is_scored = scores.notna().to_numpy(float)
        in_common = is_scored.T @ is_scored
        for first, second in np.argwhere(np.isfinite(spearman)):
            pair = owners[first], owners[second]
            sums[pair] += spearman[first, second]
            run_pairs[pair] += 1
            images[pair] = min(images[pair], in_common[first, second])
    means = np.divide(sums, run_pairs, out=np.full(shape, np.nan), where=run_pairs > 0)
    fewest_images = np.where(run_pairs > 0, images, 0).astype(int)
    labels = [each.label for each in sets]
    return Correlations(sets[0].dataset, labels, means, run_pairs, fewest_images)
