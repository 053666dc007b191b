"""The report's tables of recognition errors, and of how much each scorer lowers them.

A scorer (a face quality method) discards the images that it rates worst. The tables are rounded,
labelled, and narrow enough to print. The functions named ``..._tables`` are generators, which yield
nothing if there is nothing to show. The terms are:

- A system is a recogniser (a face recognition network) with an aligner (which crops the faces).
  ``system.rows(NAME)`` gives its rows of a stored table. A "failed" image has no usable face.
- The recogniser matches two faces if their similarity reaches its match threshold. A mated pair is
  two images of one person, and a non-mated pair shows two people.
- FNMR, the false non-match rate, is the share of mated pairs that are not matched.
- FMR, the false match rate, is the share of non-mated pairs that are matched.
- AUC_N measures a scorer. Pairs are discarded, the lowest-quality first, up to a limit such as 20%.
  AUC_N is the average FNMR during that process, divided by the FNMR at the start. So 1 means that
  discarding did not help, and 0.6 that errors were 40% lower. That 40% is the scorer's gain.
- A convention is one of three ways to carry out that process. With ``fixed`` the match threshold is
  set once, and with ``refit`` and ``images`` it is set again after each step.
- An attribute, such as sex, divides people into groups, such as female and male. The attribute
  ``all`` has one group, which is everyone.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from fiqa_lab.report.findings import scorers_with_flat_curves, supported_ranking
from fiqa_lab.report.phrases import percent
from fiqa_lab.report.system_results import SystemResults, headline_area
from fiqa_lab.report.wording import (
    MISSING,
    NOT_TESTED,
    TOO_FEW_RESAMPLES,
    column_with_intervals,
    format_column,
    format_verdict,
    with_interval,
)

#: The cells of a table by the headings of their columns.
DisplayColumns = dict[str, pd.Series | list[str]]


@dataclass
class DisplayTable:
    """A table that is ready for the report's page.

    Attributes:
        cells: The text of the cells. Any text after a line break is set in smaller type.
        note: A remark below the table.
        command: A shell command to show below the note.
    """

    title: str
    cells: pd.DataFrame
    note: str = ""
    command: str = ""


def group_names(rows: pd.DataFrame) -> pd.Series:
    """Returns the name of each row's group, as in "sex: female", or "Everyone"."""
    return (rows["attribute"] + ": " + rows["group"]).where(rows["attribute"] != "all", "Everyone")


def group_labels(system: SystemResults, rows: pd.DataFrame) -> list[str]:
    """Returns the name and size of each row's group, as in "female (120 people)"."""
    groups = rows[["attribute", "group"]].to_numpy()
    return [system.group_label(attribute, group) for attribute, group in groups]


def verdict_cells(rows: pd.DataFrame, untested: str, prefix: str = "") -> list[str]:
    """Returns the outcome of each row's statistical test, as the text of a cell.

    Args:
        untested: The cell of a row without a test, which says why there is none.
        prefix: Starts the names of the two columns to use. ``gain_`` selects ``gain_verdict`` and
            ``gain_p_value``.
    """
    tests = rows[[f"{prefix}verdict", f"{prefix}p_value"]].to_numpy()
    return [format_verdict(verdict, p_value, untested) for verdict, p_value in tests]


def pivot_cells(rows: pd.DataFrame, index: list[str], headings: str) -> pd.DataFrame:
    """Turns a long table, whose column ``cell`` holds the text of each cell, into a wide one.

    Args:
        index: The columns that identify a row of the result, such as the scorer and the group.
        headings: The column whose values become the result's other columns.
    """
    cells = rows.pivot_table(
        values="cell",
        index=index,
        columns=headings,
        aggfunc="first",
        fill_value=MISSING,
        sort=False,
    )
    return cells.reset_index()


def verification_table(system: SystemResults) -> DisplayTable:
    """Returns each group's size and error rates before any image is discarded.

    Verification is the task of deciding whether two images show the same person.
    """
    rows = system.rows("verification")
    failed = "\n" + format_column(rows["failed"] / rows["images"], ".1%") + " failed"
    columns = {
        "Group": group_names(rows),
        "People": format_column(rows["people"], ",.0f"),
        "Images": format_column(rows["images"], ",.0f") + failed.where(rows["failed"] > 0, ""),
    }
    if rows["fnmr"].notna().any():
        columns["FNMR"] = _rate_cells(rows["fnmr"], ".2%", rows["errors"], rows["mated"])
    if rows["fmr"].notna().any():
        columns["FMR"] = _rate_cells(rows["fmr"], ".3%", rows["false_matches"], rows["non_mated"])
    # Some studies also look up each image among reference images of many people. "rank1" is how
    # often the most similar reference image shows the right person.
    if "rank1" in rows:
        columns["Rank 1"] = format_column(rows["rank1"], ".1%")
    notes = [baseline_summary(system)]
    for attribute in system.attributes:
        notes.append(system.coverage_note(attribute, list(rows["group"])))
    return DisplayTable("Before discarding", pd.DataFrame(columns), " ".join(notes))


def _rate_cells(rates: pd.Series, spec: str, errors: pd.Series, pairs: pd.Series) -> pd.Series:
    """Returns a two-line cell for each error rate, such as "1.20%" above "36 of 3,000"."""
    counts = format_column(errors, ",.0f") + " of " + format_column(pairs, ",.0f")
    return format_column(rates, spec) + "\n" + counts


def baseline_summary(system: SystemResults) -> str:
    """Returns a few sentences on how well the system recognises before any image is discarded.

    Undefined numbers are left out. Beside the FMR and the FNMR, there are two that papers quote:

    - Fold accuracy is the share of pairs that are decided correctly, with the match threshold
      chosen by cross-validation.
    - "TAR at FAR 1e-4" (true accept rate at that false accept rate) is the share of mated pairs
      that are matched when the FMR is 1e-4.
    """
    row = system.overall
    sentences = []
    # A benchmark with several lists of pairs has a column "accuracy_LIST" for each.
    accuracies = []
    for column, accuracy in row.filter(like="accuracy_").dropna().items():
        pair_list = str(column).partition("_")[2]
        accuracies.append(f"{accuracy:.2%} on {pair_list.upper()}")
    if accuracies:
        sentences.append(f"Fold accuracy is {' and '.join(accuracies)}.")
    elif pd.notna(row["accuracy"]):
        sentences.append(f"Fold accuracy is {row['accuracy']:.2%}.")
    if pd.notna(row["threshold"]):
        defined = [rate for rate in ("fmr", "fnmr") if pd.notna(row[rate])]
        rates = ", ".join(f"{rate.upper()} {100 * row[rate]:.3g}%" for rate in defined)
        sentences.append(f"Match threshold {row['threshold']:.3f}: {rates}.")
    if pd.notna(row["tar_at_1e-4"]):
        sentences.append(f"TAR at FAR 1e-4 is {row['tar_at_1e-4']:.2%}.")
    if row["failed"]:
        sentences.append(f"{row['failed']:,.0f} of {row['images']:,.0f} images failed.")
    return " ".join(sentences)


def ranking_tables(system: SystemResults) -> Iterator[DisplayTable]:
    """Yields a table that ranks the scorers by AUC_N, and those of how each changes the errors."""
    if system.ranking.empty:
        return
    yield _ranking_table(system)
    for rate, errors in (("FNMR", "false non-matches"), ("FMR", "false matches")):
        rows = system.rows_at_audited_threshold("fairness", measure=f"{rate.lower()}_ratio")
        if not rows.empty:
            yield _error_ratio_table(rows, rate, errors, _untested_cell(system))


def _untested_cell(system: SystemResults) -> str:
    """Returns the cell for a change in errors that has no test, with the reason."""
    return NOT_TESTED if system.has_enough_resamples else TOO_FEW_RESAMPLES


def _ranking_table(system: SystemResults) -> DisplayTable:
    """Returns each scorer's AUC_N, tested against chance and against the best scorer."""
    rows = system.ranking
    best = rows["scorer"].iloc[0]
    tests = system.tests_against(best)
    untested = _untested_cell(system)
    columns: DisplayColumns = {
        "Scorer": rows["scorer"],
        "AUC_N": format_column(rows["auc_n"], ".3f"),
    }
    if system.results.about["tested"]:  # The results of early releases have no statistical tests.
        # Older studies stored verdicts on too little data.
        is_supported = rows.index.isin(supported_ranking(system).index)
        gains = rows.assign(
            gain=1 - rows["auc_n"],
            gain_low=rows["gain_low"].where(is_supported),
            gain_p_value=rows["gain_p_value"].where(is_supported),
        )
        columns["Gain"] = column_with_intervals(gains, "gain", ".0%")
        columns["Its difference from chance is"] = verdict_cells(gains, untested, "gain_")
        if len(rows) > 1 and is_supported[0]:
            columns[f"Its difference from {best} is"] = [""] + [
                format_verdict(tests[name]["verdict"], tests[name]["p_value"]) if ok else NOT_TESTED
                for name, ok in zip(rows["scorer"][1:], is_supported[1:], strict=True)
            ]
    area = headline_area(system.results)  # the convention and the limit of these AUC_N
    note = (
        f"The {area.convention} convention, up to {area.limit:.0%} discarded. "
        f"{system.group_label('all', 'all')}."
    )
    cells = pd.DataFrame(columns)
    is_flat = cells["Scorer"].isin(scorers_with_flat_curves(system))
    cells[is_flat] = cells[is_flat].replace(NOT_TESTED, "not tested\ntied or missing scores")
    return DisplayTable("How much each scorer helps", cells, note)


def _error_ratio_table(rows: pd.DataFrame, rate: str, errors: str, untested: str) -> DisplayTable:
    """Returns the table of each scorer's error rate after discarding, divided by that before."""
    ratios = rows[["value", "low", "high"]].to_numpy()
    columns = {
        "Scorer": rows["scorer"],
        "Images rejected": rows["achieved"].map(percent),  # the actual share, not the target
        f"{rate} after, divided by {rate} before": [with_interval(*ratio) for ratio in ratios],
        "The change is": verdict_cells(rows, untested),
    }
    return DisplayTable(f"What discarding does to {errors}", pd.DataFrame(columns))


def auc_n_tables(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    """Yields tables of the AUC_N of each scorer and group: one table for each convention.

    A table has a column for each limit. A cell's second line gives the relative bias R_B, which is
    how much higher the group's AUC_N is than the best group's: 0.6 against 0.5 gives 20%. The
    layout is that of Table II in Babnik and Štruc, "Assessing Bias in Face Image Quality
    Assessment".
    """
    rows = system.rows("summary", attribute=attribute).dropna(subset="auc_n")
    if rows.empty:
        return
    r_b_lines = ("\nR_B " + format_column(rows["r_b"], ".0%")).where(rows["r_b"] > 0, "")
    rows = rows.assign(
        Scorer=rows["scorer"],
        Group=group_labels(system, rows),
        heading="Up to " + format_column(rows["limit"], ".0%"),
        cell=column_with_intervals(rows, "auc_n") + r_b_lines,
    )
    note = "The 95% confidence intervals are not corrected for their number, so they test nothing."
    if attribute != "all":
        note += f" {system.coverage_note(attribute, list(rows['group']))}"
    for convention, convention_rows in rows.groupby("convention", sort=False):
        cells = pivot_cells(convention_rows, ["Scorer", "Group"], "heading")
        yield DisplayTable(f"AUC_N, {convention}", cells, note)
