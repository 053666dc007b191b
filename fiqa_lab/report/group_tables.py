"""The report's tables on how each scorer (a face quality method) treats groups of people.

A scorer rejects, or discards, the images that it rates below a quality threshold. A function here
yields no table when it has nothing to show. The terms are:

- An attribute is a column of labels, such as sex, and a group is one of its values. A large group
  has enough people to be compared.
- A system is a recogniser (a face recognition network) with an aligner (which crops the faces).
  ``system.rows(NAME)`` gives the system's rows of the stored table NAME. ``system.coverage_note``
  gives a sentence on the images and groups that a table leaves out.
- A gap is a difference between one group's share of rejected images and the other groups' share. A
  trend is a steady change of that share along ordered groups, such as age bands.
- Results are stored for several quality thresholds. The column ``discard`` tells them apart, by
  the share of all images that each is meant to reject.
- The audited threshold is the one that the report shows. By default it rejects 20% of all
  images. If the user gave a threshold of their own (a calibration), it is that one.
- The recogniser compares pairs of images. FNMR is the share of same-person pairs that it fails to
  match, and FMR is the share of different-person pairs that it matches. Total failure is the share
  of same-person pairs that are either discarded or not matched.
- Pairs are discarded one after another, the lowest-quality first, by default until a fifth of them
  are gone. AUC_N is the average FNMR during that process, divided by the FNMR at the start. So 1
  means that discarding did not help, and 0.6 that errors were 40% lower on average.
"""

from collections.abc import Iterator

import pandas as pd

from fiqa_lab.data.gate_log import GATE_NAME
from fiqa_lab.report.conclusions import has_remedy
from fiqa_lab.report.findings import groups_with_few_errors, unequal_help_rows
from fiqa_lab.report.phrases import labelled, percent
from fiqa_lab.report.remedy import training_advice
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.tables import (
    DisplayColumns,
    DisplayTable,
    group_labels,
    pivot_cells,
    verdict_cells,
)
from fiqa_lab.report.wording import (
    FAULT_NAMES,
    NO_SHUFFLES,
    NOT_TESTED,
    attribute_name,
    column_with_intervals,
    format_column,
    format_share,
    join_names,
    with_interval,
)
from fiqa_lab.studies.audit.gaps import LEAST_CURVE_SHUFFLES, SET_BY_CALIBRATION
from fiqa_lab.studies.audit.reasons import FAILED, NO_REASON
from fiqa_lab.studies.results import where

#: The heading and the number format of each error rate, by its name in the table ``fairness``.
ERROR_COLUMNS = {
    "fnmr": ("FNMR", ".1%"),
    "fmr": ("FMR", ".3%"),
    "total_failure": ("Total failure", ".1%"),
}
#: The headings of the published fairness measures, each of which sums up all of an attribute's
#: groups in one number. FTA-DD compares the groups' rates of rejection, SQFR and MDG compare their
#: quality scores, and the other three compare their FMR and FNMR.
STANDARD_MEASURES = {
    "fta_dd": "FTA-DD",
    "fdr": "FDR",
    "inequity_rate": "Inequity rate",
    "garbe": "GARBE",
    "sqfr": "SQFR",
    "mdg": "MDG",
}
#: The headings of the measures for each group in the table ``remedies``.
REMEDY_HEADINGS = {"discarded": "Rejected", "fnmr": "FNMR", "total_failure": "Total failure"}


def gap_tables(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    """Yields the tables that test whether the attribute's groups are treated equally.

    Gaps and trends are given at the audited threshold. Any that are significant only at another
    threshold get a table of their own. The table on scores depends on no threshold.
    """
    note = system.coverage_note(attribute, list(system.rows("verification")["group"]))
    for table, title, make_cells in (
        ("gaps", "Is any group rejected more often?", _gap_cells),
        ("trends", f"Do rejections follow {attribute_name(attribute)}?", _trend_cells),
    ):
        audited = system.rows_at_audited_threshold(table, attribute=attribute)
        if not audited.empty:
            yield DisplayTable(title, make_cells(system, audited), note)
        elsewhere = system.rows_significant_elsewhere(table, attribute=attribute)
        if not elsewhere.empty:
            title = f"{table.capitalize()} that are significant only at another threshold"
            yield DisplayTable(title, make_cells(system, elsewhere))
    yield from _score_gap_table(system, attribute)


def _verdicts(system: SystemResults, rows: pd.DataFrame) -> list[str]:
    """Returns the outcome of each row's test between groups, or why there was no test."""
    return verdict_cells(rows, NOT_TESTED if system.has_group_tests else NO_SHUFFLES)


def _gap_cells(system: SystemResults, gaps: pd.DataFrame) -> pd.DataFrame:
    gaps = _in_order_of_scorers(system, gaps)
    rates = format_column(gaps["rate"], ".1%")
    columns: DisplayColumns = {
        "Scorer": _scorers_with_thresholds(system, gaps),
        "Group": group_labels(system, gaps),
        "Rejected": rates + "\nothers " + format_column(gaps["rate_others"], ".1%"),
        "Times as often": column_with_intervals(gaps, "ratio"),
        "The gap is": _verdicts(system, gaps),
    }
    return pd.DataFrame(columns)


def _trend_cells(system: SystemResults, trends: pd.DataFrame) -> pd.DataFrame:
    trends = _in_order_of_scorers(system, trends)
    columns: DisplayColumns = {
        "Scorer": _scorers_with_thresholds(system, trends),
        "From each group to the next": column_with_intervals(trends, "slope", "+.1%"),
        "The trend is": _verdicts(system, trends),
    }
    return pd.DataFrame(columns)


def _score_gap_table(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    """Yields the table that compares each group's mean score with that of the other groups."""
    rows = _in_order_of_scorers(system, system.rows("score_gaps", attribute=attribute))
    if rows.empty:
        return
    others = "\nothers " + format_column(rows["mean_others"], ".4g")
    columns: DisplayColumns = {
        "Scorer": rows["scorer"],
        "Group": group_labels(system, rows),
        "Mean score": format_column(rows["mean"], ".4g") + others,
        "Difference, in standard deviations": column_with_intervals(rows, "shift_sd", "+.2f"),
        "The difference is": _verdicts(system, rows),
    }
    note = "This holds whatever the threshold. Images without a score are left out."
    yield DisplayTable("Does any group get lower scores?", pd.DataFrame(columns), note)


def _in_order_of_scorers(system: SystemResults, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values(
        "scorer", key=lambda names: names.map(system.scorers.index), kind="stable"
    )


def _scorers_with_thresholds(system: SystemResults, rows: pd.DataFrame) -> list[str]:
    """Returns a cell for each row, with the scorer's name above a line such as "rejecting 20%".

    The column ``achieved`` is the share of all images that the row's threshold really rejects.
    """
    yours = "your threshold and rules, " if "rules" in system.results.about else "your threshold, "
    labels = []
    for scorer, achieved, set_by in rows[["scorer", "achieved", "set_by"]].to_numpy():
        whose = yours if set_by == SET_BY_CALIBRATION else ""
        labels.append(f"{scorer}\n{whose}rejecting {percent(achieved)}")
    return labels


def _scorer_cells(system: SystemResults) -> dict[str, str]:
    """Returns, by each scorer's name, the cell that gives it with its audited threshold."""
    rows = system.rows_at_audited_threshold("thresholds")
    cells = dict(zip(rows["scorer"], _scorers_with_thresholds(system, rows), strict=True))
    return {scorer: cells.get(scorer, scorer) for scorer in system.scorers}


def reasons_table(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    """Yields the table of which faults, such as blur, each group's rejected images have.

    An image counts only under its worst fault. With the attribute ``all``, the whole data set is
    one group.
    """
    rows = system.rows_at_audited_threshold("reasons", attribute=attribute)
    if rows.empty:
        return
    reason_names = FAULT_NAMES | {NO_REASON: "no fault named", FAILED: "no face or score"}
    scorer_cells = _scorer_cells(system)
    lines = []
    for (scorer, group), reasons in rows.groupby(["scorer", "group"], sort=False):
        reasons = reasons.sort_values("rejected", ascending=False)
        label = system.group_label(attribute, str(group))
        names = reasons["reason"].replace(reason_names).str.replace("_", " ")
        shares = reasons["share_of_rejected"].map(format_share)
        lines.append(
            {
                "Scorer": scorer_cells[str(scorer)],
                "Images rejected": f"{reasons['rejected'].sum():,.0f}\n{label}",
                "Their worst faults": ", ".join(names + " (" + shares + ")"),
            }
        )
    note = f"The faults are as {rows['reasons_by'].iloc[0]} estimates them."
    if "rules" in system.results.about:
        note = (
            "An image that breaks one of the gate's rules counts under that rule. Any other faults "
            f"are as {rows['reasons_by'].iloc[0]} estimates them."
        )
    if system.results.about.get("reasons_are_unverified"):
        note = "The faults are as the gate's log names them. They were not checked."
    if attribute != "all":
        all_groups = list(system.rows("verification")["group"])
        note += f" {system.coverage_note(attribute, all_groups)}"
    yield DisplayTable("Why are they rejected?", pd.DataFrame(lines), note)


def remaining_error_tables(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    """Yields two tables on the images that pass the audited threshold.

    The first has each group's error rates, and the second has the ``STANDARD_MEASURES``.
    """
    # Each row holds the ``value`` of one ``measure``, for one scorer and group.
    audited = system.rows_at_audited_threshold("fairness", attribute=attribute)
    note = system.coverage_note(attribute, system.large_groups(attribute))
    yield from _error_rate_table(system, attribute, audited, note)
    if attribute in system.audited_attributes:
        # The measures that compare scores do not depend on a threshold, and so have no "discard".
        rows = system.rows("fairness", attribute=attribute)
        compares_scores = rows["discard"].isna() & (rows["scorer"] != GATE_NAME)  # it has none
        rows = rows[rows.index.isin(audited.index) | compares_scores]
        yield from _standard_measures_table(system, rows, note)


def _error_rate_table(
    system: SystemResults, attribute: str, rows: pd.DataFrame, note: str
) -> Iterator[DisplayTable]:
    """Yields the error rates of the large groups, from rows of the table ``fairness``."""
    rates = rows.pivot_table("value", ["scorer", "group"], "measure", sort=False).reset_index()
    # ``pivot_table`` drops a measure that is NaN throughout, so its column is put back.
    rates = rates.reindex(columns=["scorer", "group", *rows["measure"].unique()])
    rates = rates[rates["group"].isin(system.large_groups(attribute))]
    rate_columns = {}
    for measure, (heading, spec) in ERROR_COLUMNS.items():
        if measure in rates and rates[measure].notna().any():
            rate_columns[heading] = format_column(rates[measure], spec)
    if rate_columns:
        labels = group_labels(system, rates.assign(attribute=attribute))
        scorers = rates["scorer"].map(_scorer_cells(system))
        columns = {"Scorer": scorers, "Group": labels, **rate_columns}
        yield DisplayTable("Which errors are left?", pd.DataFrame(columns), note)


def _standard_measures_table(
    system: SystemResults, rows: pd.DataFrame, note: str
) -> Iterator[DisplayTable]:
    """Yields each scorer's ``STANDARD_MEASURES``, from rows of the table ``fairness``."""
    rows = where(rows, group="all").dropna(subset="value")
    scorers = rows["scorer"].map(_scorer_cells(system))
    rows = rows.assign(Scorer=scorers, heading=rows["measure"].map(STANDARD_MEASURES))
    rows = rows.dropna(subset="heading")
    if not rows.empty:
        values = rows.pivot_table("value", "Scorer", "heading", sort=False)
        cells = values.apply(format_column, spec=".3f").reset_index()
        note = f"No statistical test goes with these measures. {note}"
        yield DisplayTable("The standard measures", cells, note)


def unequal_help_table(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    """Yields the table that names, for each scorer, the group whose errors it lowers least.

    The measure is R_B = (the group's AUC_N / the best group's AUC_N) - 1. So AUC_N of 0.6 against
    0.5 gives 20%. "At equal start" means that all groups have the same FNMR before anything is
    discarded. For that, the similarity that counts as a match is set separately for each group. A
    group's higher error rate then does not count against the scorer.
    """
    rows = unequal_help_rows(system, attribute)
    if rows.empty:
        return
    helped_least = rows.loc[rows.groupby("scorer", sort=False)["value"].idxmax()]
    shuffles = system.results.about["settings"].get("erc.shuffles", LEAST_CURVE_SHUFFLES)
    too_few_shuffles = f"not tested\nerc.shuffles is under {LEAST_CURVE_SHUFFLES}"
    untested = too_few_shuffles if shuffles < LEAST_CURVE_SHUFFLES else NOT_TESTED
    columns = {
        "Scorer": helped_least["scorer"],
        "Helped least": group_labels(system, helped_least),
        "R_B at equal start": format_column(helped_least["value"], ".0%"),
        "The difference is": verdict_cells(helped_least, untested),
    }
    note = "This is about recognition errors, and says nothing of who is rejected. "
    note += system.coverage_note(attribute, list(rows["group"]))
    without_auc_n = rows["group"][rows["group"].isin(groups_with_few_errors(system, attribute))]
    if not without_auc_n.empty:
        names = [labelled(group, attribute) for group in without_auc_n.unique()]
        note += (
            f" The images {join_names(names, len(names))} have enough errors for this comparison, "
            "which starts every group at the same FNMR. They have too little data for the table "
            "of AUC_N, in which each group's match threshold is set on its own pairs of different "
            "people."
        )
    yield DisplayTable("Does a scorer help one group less?", pd.DataFrame(columns), note)


def remedy_tables(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    """Yields a table for each scorer with a significant gap or trend, on how a repair would work.

    Only a gap or trend at the audited threshold counts, since that is where the repair is measured.
    The repair is to adjust the scores so that every group is rejected equally often. The table
    gives each group's rates before and after that, and the command that trains such a scorer.
    There is no table if the repair fails, as it does for tied or missing scores.
    """
    remedies = system.rows("remedies", attribute=attribute)
    large_groups = system.large_groups(attribute)
    for scorer, rows in remedies.groupby("scorer", sort=False):
        if not has_remedy(system, str(scorer), attribute):
            continue
        groups = rows[rows["group"].isin(large_groups)].dropna(subset="before")
        before = format_column(groups["before"], ".1%")
        after = format_column(groups["after"], ".1%")
        groups = groups.assign(
            Group=group_labels(system, groups),
            heading=groups["measure"].map(REMEDY_HEADINGS),
            cell=before + " → " + after,
        )
        note = _auc_n_change_note(where(rows, measure="auc_n").iloc[0])
        note += system.coverage_note(attribute, large_groups)
        training = training_advice(system, str(scorer), attribute)
        yield DisplayTable(
            title=f"What would equal rejections cost {scorer}?",
            cells=pivot_cells(groups, ["Group"], "heading"),
            note=f"{note} {training.sentences}",
            command=training.command,
        )


def _auc_n_change_note(row: pd.Series) -> str:
    """Returns the note below a table of ``remedy_tables``, ending with a space.

    The note says that the table shows the rates before and after the repair, and what share of all
    images is rejected. It adds the AUC_N before and after, if that is known.

    Args:
        row: The scorer's row of the table ``remedies`` whose measure is ``auc_n``.
    """
    note = (
        "Each cell gives a rate now, and then with the groups' scores made equal. Both times, "
        f"{percent(row['discard'])} of all images are rejected. "
    )
    if pd.notna(row["before"]):
        difference = row["after"] - row["before"]
        change = with_interval(difference, row["change_low"], row["change_high"], "+.3f")
        note += (
            f"AUC_N would go from {row['before']:.3f} to {row['after']:.3f}, a change of {change}. "
        )
    return note
