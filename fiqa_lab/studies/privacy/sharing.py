"""Makes the copy of a study's results that may be handed on, as to a shared MLflow server.

The copy names no folder of this machine, and its summary tables hold no figure from which those of
one or two people could be worked out. A *group* is an attribute with one of its labels, such as
``("sex", "female")``. ``disclosure.py`` decides which groups must be *hidden*, and this module
takes them out of each table. ``schema.py`` explains the tables' columns.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.data.bin_names import shareable_labels
from fiqa_lab.data.groups import MIN_SHARED_PEOPLE
from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.errors import without_names
from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.multiple_testing import SIGNIFICANT
from fiqa_lab.store.paths import short_code, without_paths
from fiqa_lab.studies.audit.fairness import SCORE_MEASURES
from fiqa_lab.studies.pairs import ADDED_COLUMNS, stored_heading
from fiqa_lab.studies.privacy.disclosure import Disclosure, choose_disclosure
from fiqa_lab.studies.results import AUDIT_TABLES, MEASURE_TABLES, Results

#: The tables that hold no row about an image or a person. Only these are ever shared unasked.
AGGREGATE_TABLES = (*MEASURE_TABLES, *AUDIT_TABLES, "alignment", "sweep", "published")
#: The kinds of data set that hold a user's own data, and are titled by the end of their path.
OWN_DATA_KINDS = ("pairs", "folder", "table", "comparisons", "bin", "recordio")
OWN_DATA_TITLE = "own data"
#: The measures in the table ``fairness`` that depend on all of an attribute's large groups.
ACROSS_GROUPS = (*SCORE_MEASURES, "fta_dd", "fdr", "inequity_rate", "garbe", "r_b_equal_start")
#: The measures in ``fairness`` and ``remedies`` that count failures to match a person to themself.
ERROR_MEASURES = ("fnmr", "total_failure")
#: The column that a copy adds to ``gaps`` and ``trends`` when it withholds a difference's size.
#: It holds the sign of each significant difference.
DIRECTION_COLUMN = "direction"


def stand_in_title(title: str) -> str:
    """Returns a stand-in such as ``own data 3fa9c1`` for a title that is the end of a path.

    Different titles get different stand-ins.
    """
    return f"{OWN_DATA_TITLE} {short_code(title)}"


def title_for_sharing(title: str, about: dict[str, Any]) -> str:
    """Returns a data set's title with any part that came from a path replaced by a stand-in.

    A title that the user chose is kept, and so is an ending such as ``(test, simulated faults)``.

    Args:
        about: The study's ``Results.about``.
    """
    settings = about["settings"]
    from_path = "/" in title or settings.get("dataset.name") in OWN_DATA_KINDS
    replaced_already = title.startswith(f"{OWN_DATA_TITLE} ") and "/" not in title
    if about.get("title") or replaced_already or not from_path:
        return without_paths(title)
    split = re.escape(str(settings.get("dataset.split") or ""))
    ending = re.search(rf"( \(({split})?(, )?(simulated faults)?\))?$", title)
    assert ending  # the pattern also matches an empty ending
    return stand_in_title(title[: ending.start()]) + ending[0]


def without_local_paths(results: Results) -> Results:
    """Returns a copy whose title, notes and ``about`` name no folder of this machine."""
    return replace(
        results,
        dataset=title_for_sharing(results.dataset, results.about),
        notes=without_paths(results.notes),
        about=without_paths(results.about | {"training_data": ""}),
    )


def for_sharing(results: Results) -> Results:
    """Returns a copy without paths, whose notes and ``AGGREGATE_TABLES`` tables single nobody out.

    The other tables, which list images, are unchanged: the caller decides whether to send them.
    Notes, and two keys of ``about``, say what was left out.
    """
    notes_without_names = [without_names(note) for note in results.notes]
    results = without_local_paths(replace(results, notes=notes_without_names))
    if "without_comparisons" in results.about:  # it is such a copy, downloaded from a server
        return results
    plan = _SharingPlan.for_results(results)
    tables = dict(results.tables)
    for name in tables.keys() & AGGREGATE_TABLES:
        tables[name] = _shared_table(name, tables[name], plan)
    about = results.about | {
        "with_hidden_groups": sorted(plan.attributes_with_hidden_groups),
        "without_comparisons": sorted(plan.attributes_without_comparisons),
    }
    return replace(results, notes=results.notes + _omission_notes(plan), about=about, tables=tables)


@dataclass
class _SharingPlan:
    """What the copy may show of each of a study's groups.

    Attributes:
        people: The number of people in each group.
        allowed: The groups, errors and comparisons that may be shown.
        names: Each group's label in the copy. A bin such as ``17 to 22`` is renamed if one of its
            ends is the value of only one or two people.
    """

    people: dict[Group, int]
    allowed: Disclosure
    names: dict[Group, str]

    @classmethod
    def for_results(cls, results: Results) -> "_SharingPlan":
        """Makes the plan from the groups' sizes and the images' labels in a study's tables."""
        verification = results.tables["verification"]
        sizes = map(int, verification["people"])
        people = dict(zip(_group_of_each_row(verification), sizes, strict=True))
        images = results.tables.get("images", pd.DataFrame())
        if len(images):
            images = images[images["counted"] == 1]
        person = pd.factorize(images["identity"])[0] if "identity" in images else None
        labels = {}
        for attribute, _ in people:
            column = stored_heading(attribute, ADDED_COLUMNS)
            if column in images:
                labels[attribute] = images[column]
        preferred = _groups_rejected_more_often(results)
        allowed = choose_disclosure(pd.DataFrame(labels), person, people, preferred)
        return cls(people, allowed, shareable_labels(people, images, person))

    @property
    def attributes(self) -> set[str]:
        """All the attributes by which the study formed groups."""
        return {attribute for attribute, _ in self.people} - {EVERYONE[0]}

    @property
    def hidden_groups(self) -> set[Group]:
        """The groups that are left out of the copy."""
        return self.people.keys() - self.allowed.groups

    @property
    def groups_with_hidden_errors(self) -> set[Group]:
        """The groups that are shown, but without their recognition errors."""
        return self.allowed.groups - self.allowed.with_errors

    @property
    def attributes_with_hidden_groups(self) -> set[str]:
        """The attributes of which at least one group is left out."""
        return {attribute for attribute, _ in self.hidden_groups}

    @property
    def attributes_without_comparisons(self) -> set[str]:
        """The attributes for which the copy does not say how far a group differs from the rest."""
        return self.attributes - self.allowed.compared_attributes


def _group_of_each_row(table: pd.DataFrame, label_column: str = "group") -> list[Group]:
    return list(zip(table["attribute"], table[label_column], strict=True))


def _is_about(table: pd.DataFrame, groups: set[Group], label_column: str = "group") -> np.ndarray:
    """Marks the table's rows that are about one of these groups."""
    return pd.MultiIndex.from_frame(table[["attribute", label_column]]).isin(groups)


def _groups_rejected_more_often(results: Results) -> list[Group]:
    """Returns the groups that are rejected significantly more often, which an audit must report."""
    significant = results.where("gaps", verdict=SIGNIFICANT)
    return _group_of_each_row(significant[significant["rate"] > significant["rate_others"]])


def _shared_table(name: str, table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Returns a table without what it must not show, and with the groups' shared labels."""
    if table.empty:
        return table
    table = table.reset_index(drop=True)
    if "attribute" not in table:
        if "group" in table:  # the table `published` names its groups by their labels alone
            return table[~table["group"].isin([label for _, label in plan.hidden_groups])]
        return table
    if name in _WITHHOLD_BY_TABLE:
        table = _WITHHOLD_BY_TABLE[name](table, plan)
    # A row about all of an attribute's groups has the label "all", but so might a hidden group.
    whole_attributes = {(attribute, EVERYONE[1]) for attribute in plan.attributes}
    visible = plan.allowed.groups | (whole_attributes - plan.hidden_groups)
    for column in table.columns.intersection(["group", "other_group"]):
        keep = _is_about(table, visible, column)
        if name == "remedies":  # its rows of AUC_N are about everyone, whatever their label
            keep |= (table["measure"] == "auc_n").to_numpy()
        table = table[keep]
        labels = [plan.names.get(group, group[1]) for group in _group_of_each_row(table, column)]
        table = table.assign(**{column: pd.array(labels, dtype="str")})
    return table


def _blank_cells(
    table: pd.DataFrame, rows: pd.Series | np.ndarray, columns: list[str]
) -> pd.DataFrame:
    """Returns the table with NaN in the marked rows of these columns, as far as it has them."""
    return table.assign(**{name: table[name].mask(rows) for name in columns if name in table})


def _with_direction(
    table: pd.DataFrame, difference: pd.Series, withheld: pd.Series
) -> pd.DataFrame:
    """Adds the sign of each significant difference, if any row's difference is to be withheld."""
    if not withheld.any():
        return table
    return table.assign(
        **{DIRECTION_COLUMN: np.sign(difference).where(table["verdict"] == SIGNIFICANT)}
    )


def _withhold_from_gaps(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Blanks the other groups' discard rate, and the ratios to it, where they must not be shown.

    With the group's own rate, they give the total of all labelled images, and so of the unlabelled.
    """
    withheld = ~table["attribute"].isin(plan.allowed.compared_attributes)
    table = _with_direction(table, table["rate"] - table["rate_others"], withheld)
    return _blank_cells(table, withheld, ["rate_others", "ratio", "ratio_low", "ratio_high"])


def _withhold_from_trends(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Blanks the slopes of attributes with a hidden group.

    A slope is a weighted sum of every group's discard rate, and so would give the hidden one's.
    """
    withheld = table["attribute"].isin(plan.attributes_with_hidden_groups)
    table = _with_direction(table, table["slope"], withheld)
    return _blank_cells(table, withheld, ["slope", "slope_low", "slope_high"])


def _withhold_from_fairness(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Drops the measures that depend on something hidden, and the reasons that would reveal it."""
    reason = table["reason"].fillna("").astype(str)
    concealed = plan.hidden_groups | plan.groups_with_hidden_errors
    with_large_concealed = [group[0] for group in concealed if plan.people[group] >= MIN_PEOPLE]
    with_small_concealed = [group[0] for group in concealed if plan.people[group] < MIN_PEOPLE]
    # A measure across groups counts every large group. Its reason says if it leaves out the small
    # ones, and r_b_equal_start never counts them.
    counts_small = ~reason.str.startswith("leaves out") & (table["measure"] != "r_b_equal_start")
    counts_concealed = table["attribute"].isin(with_large_concealed)
    counts_concealed |= table["attribute"].isin(with_small_concealed) & counts_small
    dropped = table["measure"].isin(ACROSS_GROUPS) & counts_concealed
    # A group's share is a share of all labelled images, and so gives their total.
    may_compare = table["attribute"].isin(plan.allowed.compared_attributes)
    dropped |= (table["measure"] == "share") & ~may_compare
    # A reason names small groups after its colon, and may also count a group's errors.
    table = table.assign(reason=reason.str.replace(":.*", "", regex=True))
    table = _blank_cells(table, _is_about(table, plan.groups_with_hidden_errors), ["reason"])
    return _withhold_error_measures(table[~dropped], plan)


def _withhold_error_measures(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Blanks the values of ``ERROR_MEASURES`` for the groups whose errors are hidden."""
    rows = table["measure"].isin(ERROR_MEASURES) & _is_about(table, plan.groups_with_hidden_errors)
    return _blank_cells(table, rows, ["value", "before", "after"])


def _withhold_from_verification(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Blanks every figure that counts failures to match, for the groups whose errors are hidden."""
    columns = ["fnmr", "errors", "rank1", *table.filter(like="tar_at_")]
    return _blank_cells(table, _is_about(table, plan.groups_with_hidden_errors), columns)


def _withhold_from_summary(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Blanks the error counts of the groups whose errors are hidden, unless they have an area.

    An area (``auc_n``) needs errors of many people, and is taken at the group's own match
    threshold. Such a row therefore reveals nobody.
    """
    rows = _is_about(table, plan.groups_with_hidden_errors) & table["auc_n"].isna()
    table = table.assign(reason=table["reason"].astype(object).mask(rows, "too little data"))
    return _blank_cells(table, rows, ["threshold", "errors", "fnmr0"])


#: For each table, the function that removes figures from which a hidden one could be worked out.
_WITHHOLD_BY_TABLE = {
    "gaps": _withhold_from_gaps,
    "trends": _withhold_from_trends,
    "fairness": _withhold_from_fairness,
    "remedies": _withhold_error_measures,
    "verification": _withhold_from_verification,
    "summary": _withhold_from_summary,
}


def _omission_notes(plan: _SharingPlan) -> list[str]:
    """Returns the notes that tell a reader what this copy leaves out."""
    small = [group for group in plan.hidden_groups if plan.people[group] < MIN_SHARED_PEOPLE]
    notes = []
    if small:
        notes.append(
            f"Groups of under {MIN_SHARED_PEOPLE} people are left out of this copy, as they "
            f"could identify someone: {len(small)}."
        )
    if len(plan.hidden_groups) > len(small):
        notes.append(
            "Larger groups are left out of this copy, with any measure across groups that counts "
            "them, where subtraction would give the figures of one or two people: "
            f"{len(plan.hidden_groups) - len(small)}."
        )
    for attribute in sorted(plan.attributes_without_comparisons):
        notes.append(
            f"This copy does not say by how much a group by {attribute} differs from the others, "
            "as subtraction would then give the figures of one or two people."
        )
    if plan.groups_with_hidden_errors:
        notes.append(
            "Groups are shown without their false rejections where those would give the errors of "
            f"one or two people: {len(plan.groups_with_hidden_errors)}."
        )
    if any(plan.names[group] != group[1] for group in plan.allowed.groups):
        notes.append(
            "Where a bin's least or greatest value is that of one or two people, this copy does "
            "not give it. Bins are numbered from the lowest values up."
        )
    return notes
