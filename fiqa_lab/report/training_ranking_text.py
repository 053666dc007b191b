"""Prints the ranking of a grid's trainings that ``training_ranking.py`` makes, and its limits."""

import pandas as pd

from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.report.wrapping import print_wrapped

#: Each figure's name in a heading, and what it means.
FIGURES = {
    "auc_n": (
        "AUC_N",
        "the errors of the recogniser {recognizer} as the lowest-scored faces are discarded, "
        "relative to the start; lower is better, and 1 is chance",
    ),
    "fnmr": ("FNMR", "the share of same-person pairs that it fails to match; lower is better"),
}


def print_ranking(table: pd.DataFrame) -> None:
    """Prints each group of a ranking, the series that have no figure, and how to read them."""
    print("\nThe trainings, on the people held out of them")
    for _, group in table.groupby("group"):
        _print_group(group)
    with_notes = table[table["note"] != ""]
    if len(with_notes):
        print()
    for settings, note in zip(with_notes["settings"], with_notes["note"], strict=True):
        print_wrapped(f"{settings}: {note}", "  ")

    cautions = []
    if table["group"].nunique() > 1:
        cautions.append(
            "Do not compare figures from different tables. They differ in the held-out people "
            "(whom the seed draws), the crops, the recogniser or the way of measuring."
        )
    if table["group"].notna().any():
        cautions.append(
            "These people also chose each training's epoch, and the best of several trainings is "
            "partly the luckiest. So the figures are optimistic. For a figure to report, measure "
            "your choice on other people with 'eval'."
        )
    if cautions:
        print()
    for caution in cautions:
        print_wrapped(caution)


def _print_group(group: pd.DataFrame) -> None:
    """Prints one table of series that can be compared, with a heading and a conclusion."""
    first = group.iloc[0]
    name, meaning = FIGURES[first["figure"]]
    people = first["held_out_people"]
    seeds = first["seeds"]
    pooled = f" It is the mean of {seeds} seeds, each of which holds out its own choice of people."
    print()
    print_wrapped(
        f"{name} is {meaning.format(recognizer=first['recognizer'])}. Data: {first['dataset']}. "
        f"People held out: {people:,}.{pooled if seeds > 1 else ''}"
    )
    columns = {
        "Rank": ["" if pd.isna(rank) else str(rank) for rank in group["rank"]],
        "Settings": list(group["settings"]),
        name: [_number(mean) for mean in group["mean"]],
        "Standard deviation": [_number(deviation) for deviation in group["sd"]],
        "Behind the first": [_behind(row) for _, row in group.iterrows()],
    }
    shown = [[heading, *cells] for heading, cells in columns.items() if any(cells)]
    widths = [max(map(len, column)) for column in shown]
    for cells in zip(*shown, strict=True):
        line = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        print(f"  {line}".rstrip())
    if len(group) > 1:
        print_wrapped(_conclusion(group))
    if people < MIN_PEOPLE:
        print_wrapped("Too few people were held out to trust these figures.")


def _number(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.3f}"


def _behind(row: pd.Series) -> str:
    """Returns a series' distance from the best, with its interval, and a star if significant."""
    if pd.isna(row["significant"]):
        return _number(row["behind"])
    star = " *" if row["significant"] else ""
    return f"{row['behind']:.3f} ({row['behind_low']:.3f} to {row['behind_high']:.3f}){star}"


def _conclusion(group: pd.DataFrame) -> str:
    """Returns sentences on whether the order within a group is more than noise."""
    if group["seeds"].iloc[0] == 1:
        return (
            "With one seed, this order may be noise. To measure the noise, add 'seed=[0,1,2,3,4]'."
        )
    if group["significant"].isna().all():
        return "The seeds gave equal differences, so the noise cannot be measured."
    intervals = (
        "The brackets are 95% confidence intervals, corrected for the number of comparisons."
    )
    if not group["significant"].any():
        return f"{intervals} No difference is statistically significant: this order may be noise."
    return f"{intervals} Only a difference with a star is statistically significant."
