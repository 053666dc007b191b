"""The copy of a study that may be handed on."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.data.bin_names import shared_names
from fiqa_lab.data.groups import LEAST_SHARED_PEOPLE
from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.errors import anonymous
from fiqa_lab.metrics.bias import LEAST_PEOPLE
from fiqa_lab.metrics.families import SHOWN
from fiqa_lab.store.paths import short_code, without_paths
from fiqa_lab.studies.privacy.disclosure import Disclosure, disclosure
from fiqa_lab.studies.results import AUDIT_TABLES, MEASURE_TABLES, Results

#: The tables that hold no row about an image or a person. Only these are ever shared unasked.
AGGREGATES = (*MEASURE_TABLES, *AUDIT_TABLES, "alignment", "sweep", "published")
#: The kinds of data set that are titled by the end of their path.
OWN_DATA = ("pairs", "folder", "table", "comparisons", "bin", "recordio")
OWN_DATA_TITLE = "own data"
#: The measures of ``fairness`` that set all of an attribute's large groups against each other.
ACROSS_GROUPS = (
    *("sqfr", "sqfr_median", "sqfr_lwm", "csqfr", "mdg"),
    *("fta_dd", "fdr", "inequity_rate", "garbe", "r_b_equal_start"),
)
#: The measures of ``fairness`` and ``remedies`` that rest on mated pairs.
ERROR_MEASURES = ("fnmr", "total_failure")
#: A column of ``gaps`` and ``trends`` in a copy that withholds a difference: its sign, if shown.
DIRECTION = "direction"


def shared_title(title: str) -> str:
    """What stands for a title that is the end of a path. Titles that differ stay apart."""
    return f"{OWN_DATA_TITLE} {short_code(title)}"


def title_for_sharing(title: str, about: dict[str, Any]) -> str:
    """A study's title, with any end of a path replaced, but not its split or simulated faults."""
    settings = about["settings"]
    from_path = "/" in title or settings.get("dataset.name") in OWN_DATA
    replaced_already = title.startswith(f"{OWN_DATA_TITLE} ") and "/" not in title
    if about.get("title") or replaced_already or not from_path:
        return without_paths(title)
    split = re.escape(str(settings.get("dataset.split") or ""))
    details = re.search(rf"( \(({split})?(, )?(simulated faults)?\))?$", title)
    assert details
    return shared_title(title[: details.start()]) + details[0]


def without_local_paths(results: Results) -> Results:
    """A copy whose title, notes and ``about`` name no folder of this machine."""
    return replace(
        results,
        dataset=title_for_sharing(results.dataset, results.about),
        notes=without_paths(results.notes),
        about=without_paths(results.about | {"training_data": ""}),
    )


def for_sharing(results: Results) -> Results:
    """A copy without paths, whose notes and ``AGGREGATES`` name nobody, and single nobody out."""
    results = without_local_paths(replace(results, notes=list(map(anonymous, results.notes))))
    if "without_comparisons" in results.about:  # it is such a copy, downloaded from a server
        return results
    groups = _Groups.of(results)
    tables = dict(results.tables)
    for name in tables.keys() & AGGREGATES:
        tables[name] = _shared_table(name, tables[name], groups)
    about = results.about | {
        "with_hidden_groups": sorted({attribute for attribute, _ in groups.hidden}),
        "without_comparisons": sorted(groups.attributes - groups.allowed.compared),
    }
    return replace(results, notes=results.notes + _notes(groups), about=about, tables=tables)


@dataclass
class _Groups:
    """A study's groups: their sizes, what may be shown of them, and under which names."""

    people: dict[Group, int]
    allowed: Disclosure
    names: dict[Group, str]

    @classmethod
    def of(cls, results: Results) -> "_Groups":
        rows = results.tables["verification"]
        people = dict(zip(_keys(rows), map(int, rows["people"]), strict=True))
        images = results.tables.get("images", pd.DataFrame())
        marks = ("counted", "paired")
        if len(images):
            images = images[images["counted"] == 1]
        person = pd.factorize(images["identity"])[0] if "identity" in images else None
        labels = {}
        for attribute in dict.fromkeys(attribute for attribute, _ in people):
            # The table renames a user's column that has the name of one of its own.
            column = f"{attribute} (column)" if attribute in marks else attribute
            if column in images:
                labels[attribute] = images[column]
        allowed = disclosure(pd.DataFrame(labels), person, people, _rejected_more(results))
        return cls(people, allowed, shared_names(people, images, person))

    @property
    def attributes(self) -> set[str]:
        return {attribute for attribute, _ in self.people} - {EVERYONE[0]}

    @property
    def hidden(self) -> set[Group]:
        return self.people.keys() - self.allowed.groups

    @property
    def without_errors(self) -> set[Group]:
        return self.allowed.groups - self.allowed.with_errors


def _keys(table: pd.DataFrame, column: str = "group") -> list[Group]:
    return list(zip(table["attribute"], table[column], strict=True))


def _among(table: pd.DataFrame, groups: set[Group], column: str = "group") -> np.ndarray:
    """Marks the rows of these groups."""
    return pd.MultiIndex.from_frame(table[["attribute", column]]).isin(groups)


def _rejected_more(results: Results) -> list[Group]:
    """The groups that are shown to be rejected more often, which an audit is there to report."""
    gaps = results.tables["gaps"]
    return _keys(gaps[(gaps["verdict"] == SHOWN) & (gaps["rate"] > gaps["rate_others"])])


def _shared_table(name: str, table: pd.DataFrame, groups: _Groups) -> pd.DataFrame:
    """A table less what it must not show, with the groups under their shared names."""
    if table.empty:
        return table
    table = table.reset_index(drop=True)
    if "attribute" not in table:
        if "group" in table:
            return table[~table["group"].isin([label for _, label in groups.hidden])]
        return table
    if name in WITHHOLD:
        table = WITHHOLD[name](table, groups)
    whole_attributes = {(attribute, EVERYONE[1]) for attribute in groups.attributes}
    for column in table.columns.intersection(["group", "other_group"]):
        keep = _among(table, groups.allowed.groups | (whole_attributes - groups.hidden), column)
        if name == "remedies":
            keep |= (table["measure"] == "auc_n").to_numpy()  # everyone's, whatever its label
        table = table[keep]
        labels = [groups.names.get(key, key[1]) for key in _keys(table, column)]
        table = table.assign(**{column: pd.array(labels, dtype="str")})
    return table


def _blank(table: pd.DataFrame, rows: Any, columns: list[str]) -> pd.DataFrame:
    """The table with these cells undefined."""
    return table.assign(**{name: table[name].mask(rows) for name in columns if name in table})


def _with_direction(table: pd.DataFrame, difference: pd.Series, withheld: Any) -> pd.DataFrame:
    if not withheld.any():
        return table
    return table.assign(**{DIRECTION: np.sign(difference).where(table["verdict"] == SHOWN)})


def _gaps(table: pd.DataFrame, groups: _Groups) -> pd.DataFrame:
    """A group's rate and the others' add up to that of all labelled images."""
    withheld = ~table["attribute"].isin(groups.allowed.compared)
    table = _with_direction(table, table["rate"] - table["rate_others"], withheld)
    return _blank(table, withheld, ["rate_others", "ratio", "ratio_low", "ratio_high"])


def _trends(table: pd.DataFrame, groups: _Groups) -> pd.DataFrame:
    """A slope is a weighted sum of every group's rate, and so gives a hidden one's."""
    withheld = table["attribute"].isin([attribute for attribute, _ in groups.hidden])
    table = _with_direction(table, table["slope"], withheld)
    return _blank(table, withheld, ["slope", "slope_low", "slope_high"])


def _fairness(table: pd.DataFrame, groups: _Groups) -> pd.DataFrame:
    """A share is of all labelled images, and a measure across groups counts hidden ones too."""
    reason = table["reason"].fillna("").astype(str)
    partly_hidden = groups.hidden | groups.without_errors
    large = [group[0] for group in partly_hidden if groups.people[group] >= LEAST_PEOPLE]
    small = [group[0] for group in partly_hidden if groups.people[group] < LEAST_PEOPLE]
    counts_small = ~reason.str.startswith("leaves out") & (table["measure"] != "r_b_equal_start")
    counts_hidden = table["attribute"].isin(large) | (table["attribute"].isin(small) & counts_small)
    dropped = table["measure"].isin(ACROSS_GROUPS) & counts_hidden
    dropped |= (table["measure"] == "share") & ~table["attribute"].isin(groups.allowed.compared)
    table = table.assign(reason=reason.str.replace(":.*", "", regex=True))  # small groups follow
    table = _blank(table, _among(table, groups.without_errors), ["reason"])  # it counts errors
    return _error_measures(table[~dropped], groups)


def _error_measures(table: pd.DataFrame, groups: _Groups) -> pd.DataFrame:
    rows = table["measure"].isin(ERROR_MEASURES) & _among(table, groups.without_errors)
    return _blank(table, rows, ["value", "before", "after"])


def _verification(table: pd.DataFrame, groups: _Groups) -> pd.DataFrame:
    columns = ["fnmr", "errors", "rank1", *table.filter(like="tar_at_")]
    return _blank(table, _among(table, groups.without_errors), columns)


def _summary(table: pd.DataFrame, groups: _Groups) -> pd.DataFrame:
    """A group with an AUC_N has errors of many people, at a threshold of its own."""
    rows = _among(table, groups.without_errors) & table["auc_n"].isna()
    table = table.assign(reason=table["reason"].astype(object).mask(rows, "too little data"))
    return _blank(table, rows, ["threshold", "errors", "fnmr0"])


#: For each table, what takes out the figures from which a hidden one could be worked out.
WITHHOLD = {
    "gaps": _gaps,
    "trends": _trends,
    "fairness": _fairness,
    "remedies": _error_measures,
    "verification": _verification,
    "summary": _summary,
}


def _notes(groups: _Groups) -> list[str]:
    """Tells the reader what this copy leaves out."""
    small = [group for group in groups.hidden if groups.people[group] < LEAST_SHARED_PEOPLE]
    notes = []
    if small:
        notes.append(
            f"Groups of under {LEAST_SHARED_PEOPLE} people are left out of this copy, as they "
            f"could identify someone: {len(small)}."
        )
    if len(groups.hidden) > len(small):
        notes.append(
            "Larger groups are left out of this copy, with any measure across groups that counts "
            "them, where subtraction would give the figures of one or two people: "
            f"{len(groups.hidden) - len(small)}."
        )
    for attribute in sorted(groups.attributes - groups.allowed.compared):
        notes.append(
            f"This copy does not say by how much a group by {attribute} differs from the others, "
            "as subtraction would then give the figures of one or two people."
        )
    if groups.without_errors:
        notes.append(
            "Groups are shown without their false rejections where those would give the errors of "
            f"one or two people: {len(groups.without_errors)}."
        )
    if any(groups.names[group] != group[1] for group in groups.allowed.groups):
        notes.append(
            "Where a bin's least or greatest value is that of one or two people, this copy does "
            "not give it. Bins are numbered from the lowest values up."
        )
    return notes
