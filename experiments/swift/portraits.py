"""Measures how Swift treats dark and pale skin in one studio, as shot and underexposed.

The portraits are the frontal views of the Face Research Lab London set (FRLL), two of each person.
The underexposure is simulated: each *stop* halves the linear light of the whole photograph. No
noise is added, and the face is detected again.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image

from experiments.common import FRLL
from experiments.detectors.scenes import darkened
from experiments.swift.models import POOR_PERCENTILE, Model, assess
from experiments.swift.real_faults import race_title
from experiments.swift.rows import Blocks, Row, resampled_row, share_row, weighted_means
from experiments.swift.simulated_faults import lfw_photographs

EXPOSURES = {0: "as shot", 2: "two stops under", 3: "three stops under"}
HEADLINE_STOPS = (0, 2)
#: Each model's quality threshold rejects this share of all the frontal portraits, as shot.
REJECTED_SHARE = 0.05
#: A race with fewer people than this has no row of its own.
LEAST_PEOPLE = 2


def _underexposed(portraits: pd.DataFrame, stops: int) -> list[np.ndarray]:
    """Returns the portraits as RGB bytes, with less light."""
    pixels = (np.array(Image.open(FRLL / name)) for name in portraits["image"])
    return [darkened(portrait, stops).round().astype("u1") for portrait in pixels]


def _gap_row(title: str, scores: pd.DataFrame, portraits: pd.DataFrame) -> Row:
    """Returns the mean score of Black people's portraits less that of White people's."""
    is_black = (portraits["race"] == "black").to_numpy()
    is_white = (portraits["race"] == "white").to_numpy()
    are_compared = is_black | is_white
    compared = scores[are_compared]

    def gap(weights: np.ndarray) -> pd.Series:
        """Returns each model's gap in one resample."""
        black = weighted_means(compared, weights * is_black[are_compared])
        return black - weighted_means(compared, weights * is_white[are_compared])

    return resampled_row(title, gap, portraits["identity"][are_compared], ".2f")


def _spread_row(title: str, scores: pd.DataFrame, people: pd.Series) -> Row:
    """Returns the standard deviation of each model's scores, by which to judge its gaps."""

    def spread(weights: np.ndarray) -> pd.Series:
        """Returns each model's standard deviation in one resample."""
        return (weighted_means(scores**2, weights) - weighted_means(scores, weights) ** 2) ** 0.5

    return resampled_row(title, spread, people, ".2f")


def _rejection_rows(scores_by_stops: dict[int, pd.DataFrame], portraits: pd.DataFrame) -> list[Row]:
    """Returns the shares of Black and White people's portraits that a strict threshold rejects.

    A portrait without a score is rejected. The intervals take the threshold as fixed.
    """
    thresholds = scores_by_stops[0].quantile(REJECTED_SHARE)
    rows = []
    for stops, scores in scores_by_stops.items():
        is_rejected = ~scores.ge(thresholds)
        for race in ("black", "white"):
            title = f"Rejected, {EXPOSURES[stops]}: {race_title(race)}"
            of_race = is_rejected[portraits["race"] == race]
            rows.append(share_row(title, of_race, portraits["identity"]))
    return rows


def _good_portrait_rows(results: pd.DataFrame, portraits: pd.DataFrame) -> list[Row]:
    """Returns how often the portraits, as shot, get a reason or a poor score, by race."""
    people = portraits["identity"]
    statements = {
        "Any reason": results["reasons"] != "",
        f"Below percentile {POOR_PERCENTILE}": ~(results["percentile"] >= POOR_PERCENTILE),
    }
    rows = []
    for statement, holds in statements.items():
        rows.append(share_row(f"{statement}: all", holds, people))
        for race, of_race in holds.groupby(portraits["race"]):
            if people[of_race.index].nunique() < LEAST_PEOPLE:
                continue
            row = share_row(f"{statement}: {race_title(str(race))}", of_race, people)
            if statement == "Any reason":
                row = row.in_summary(f"Good portraits with a reason: {race_title(str(race))}")
            rows.append(row)
    return rows


def measure(models: Sequence[Model]) -> Blocks:
    """Returns the tables of the studio portraits."""
    portraits = pd.read_csv(FRLL / "images.csv").query("view == 'front'").reset_index()
    results = {stops: assess(models, _underexposed(portraits, stops)) for stops in EXPOSURES}
    scores_by_stops = {stops: table["score"] for stops, table in results.items()}
    gaps = []
    for stops, scores in scores_by_stops.items():
        row = _gap_row(f"Mean score, Black less White, {EXPOSURES[stops]}", scores, portraits)
        gaps.append(row.in_summary(f"FRLL: {row.title}") if stops in HEADLINE_STOPS else row)
    news = assess(models, lfw_photographs())["score"]
    for title, scores, people in (
        ("these portraits, as shot", scores_by_stops[0], portraits["identity"]),
        ("LFW's news photographs", news, news.index.to_series()),
    ):
        gaps.append(_spread_row(f"Standard deviation of the scores of {title}", scores, people))
    return {
        "good_portraits": _good_portrait_rows(results[0], portraits),
        "skin": gaps + _rejection_rows(scores_by_stops, portraits),
    }
