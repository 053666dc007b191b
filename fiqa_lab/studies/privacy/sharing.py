"""Makes the copy of a study's results that may be handed on, as to a shared MLflow server.

A study measures how often a quality scorer discards each group's face images, and how often a face
recogniser then fails to match a person (its *errors*). A *group* is an attribute with one of its
labels, such as ``("sex", "female")``. A row about all of an attribute's groups has the label
``all``. ``schema.py`` explains the tables' columns.

The copy names no folder of this machine. Nor can a reader work out the results of just one or two
people from its tables about groups. For instance, suppose that there is only one woman. Her group
is left out, or *hidden*. The men must be hidden too, since everyone's count of discarded images
minus the men's count would be hers. ``disclosure.py`` decides which groups must be hidden, and this
module takes them out of each table.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.core.provenance.study_setup import setup_without_paths
from fiqa_lab.data.bin_names import shareable_labels
from fiqa_lab.data.groups import MIN_SHARED_PEOPLE
from fiqa_lab.data.matching import is_among
from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.errors import without_names
from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.multiple_testing import SIGNIFICANT
from fiqa_lab.store.paths import short_code, without_paths
from fiqa_lab.studies.audit.fairness import SCORE_MEASURES
from fiqa_lab.studies.pairs import ADDED_COLUMNS, stored_heading
from fiqa_lab.studies.privacy.disclosure import UNLABELLED, Disclosure, choose_disclosure
from fiqa_lab.studies.results import AUDIT_TABLES, MEASURE_TABLES, Results

#: The tables that hold no row about an image or a person. Others are shared only on request.
AGGREGATE_TABLES = (*MEASURE_TABLES, *AUDIT_TABLES, "alignment", "sweep", "published")
#: The kinds of data set that hold a user's own data, and are titled by the end of their path.
OWN_DATA_KINDS = ("pairs", "folder", "table", "comparisons", "scores", "bin", "recordio")
OWN_DATA_TITLE = "own data"
#: The measures in the table ``fairness`` that are computed from several groups together. They use
#: all of an attribute's *large* groups, which are those of at least ``MIN_PEOPLE`` people.
ACROSS_GROUPS = (*SCORE_MEASURES, "fta_dd", "fdr", "inequity_rate", "garbe", "r_b_equal_start")
#: The measures in ``fairness`` and ``remedies`` that count failures to match a person to themself.
ERROR_MEASURES = ("fnmr", "fnmr_ratio", "total_failure")
#: The tables that test whether groups differ in their discard rates or in their scores.
GAP_TABLES = ("gaps", "trends", "score_gaps")
#: The columns that say whose scores a row is about.
SCORER_KEYS = ["recognizer", "aligner", "scorer"]
#: If the copy must withhold the size of a difference from one of the ``GAP_TABLES``, it adds this
#: column, with just the sign of each significant difference.
DIRECTION_COLUMN = "direction"


def stand_in_title(title: str) -> str:
    """Returns a stand-in such as ``own data 3fa9c1`` for a title such as ``clients/acme``.

    A user's own data set is titled by the end of its path, which may be private. Different titles
    get different stand-ins.
    """
    return f"{OWN_DATA_TITLE} {short_code(title)}"


def title_for_sharing(title: str, about: dict[str, Any]) -> str:
    """Returns a data set's title, with anything that came from a path replaced by a stand-in.

    For instance, ``clients/acme (test)`` becomes ``own data 3fa9c1 (test)``. The ending in brackets
    is kept, as it only names the split (train or test, say), or says that the images were degraded.
    A title that the user chose is kept too, and so is a public name such as ``lfw``.

    Args:
        about: The study's ``Results.about``, which holds its settings and any title from the user.
    """
    settings = about["settings"]
    from_path = "/" in title or settings.get("dataset.name") in OWN_DATA_KINDS
    replaced_already = title.startswith(f"{OWN_DATA_TITLE} ") and "/" not in title
    if about.get("title") or replaced_already or not from_path:
        return without_paths(title)
    split = re.escape(str(settings.get("dataset.split") or ""))
    # This matches " (test)", " (simulated faults)" or " (test, simulated faults)".
    ending = re.search(rf"( \(({split})?(, )?(simulated faults)?\))?$", title)
    assert ending  # the pattern also matches an empty ending
    return stand_in_title(title[: ending.start()]) + ending[0]


def without_local_paths(results: Results) -> Results:
    """Returns a copy whose title, notes and ``about`` name no folder of this machine.

    ``about`` is the study's description. Its ``setup``, from which a command is written, loses
    even its relative paths, so that the command gets a placeholder for each.
    """
    about = dict(results.about)
    if "setup" in about:
        about["setup"] = setup_without_paths(about["setup"])
    return replace(
        results,
        dataset=title_for_sharing(results.dataset, results.about),
        notes=without_paths(results.notes),
        about=without_paths(about),
    )


def for_sharing(results: Results) -> Results:
    """Returns a copy of the results without paths, and without figures that single anyone out.

    Only the notes and the ``AGGREGATE_TABLES`` are made safe. The other tables, which list images,
    are unchanged: the caller decides whether to send them. New notes say what was left out.

    The copy's ``about`` gains two lists of attributes. ``with_hidden_groups`` lists those that lost
    a group. ``without_comparisons`` lists those for which the copy does not say how far a group
    differs from the rest. It also gains ``hidden_gaps``, which names each scorer and attribute that
    lost a significant finding, so that the copy cannot be mistaken for a clean audit.
    """
    notes_without_names = [without_names(note) for note in results.notes]
    results = without_local_paths(replace(results, notes=notes_without_names))
    if "without_comparisons" in results.about:  # these results are such a copy already
        return results
    plan = _SharingPlan.for_results(results)
    tables = dict(results.tables)
    for name in tables.keys() & AGGREGATE_TABLES:
        tables[name] = _shared_table(name, tables[name], plan)
    about = results.about | {
        "with_hidden_groups": sorted(plan.attributes_with_hidden_groups),
        "without_comparisons": sorted(plan.attributes_without_comparisons),
        "hidden_gaps": _hidden_gaps(results, plan),
    }
    return replace(results, notes=results.notes + _omission_notes(plan), about=about, tables=tables)


def _hidden_gaps(full: Results, plan: "_SharingPlan") -> list[dict[str, str]]:
    """Returns each system, scorer and attribute with a significant finding on a hidden group.

    A hidden group that fares better does not count if the copy shows one that fares worse: that is
    the same finding, seen from the other side. Trends name no group, and so are never hidden.
    """
    keys = [*SCORER_KEYS, "attribute"]
    gaps = full.where("gaps", verdict=SIGNIFICANT)
    shifts = full.where("score_gaps", verdict=SIGNIFICANT)
    # "harm" is above 0 for a group that is rejected more often, or gets lower scores.
    gaps = gaps.assign(harm=gaps["rate"] - gaps["rate_others"])
    shifts = shifts.assign(harm=-shifts["shift_sd"])
    findings = pd.concat([rows[[*keys, "group", "harm"]] for rows in (gaps, shifts)])
    # The results may themselves be an early release's copy, which has lost some findings already.
    left_out = [tuple(gap[key] for key in keys) for gap in full.about.get("hidden_gaps", ())]
    for subject, rows in findings.groupby(keys, sort=False):
        is_hidden = ~_is_about(rows, plan.allowed.groups)
        shows_harm = (rows["harm"][~is_hidden] > 0).any()
        is_mirror_image = (rows["harm"] < 0) & shows_harm
        if (is_hidden & ~is_mirror_image).any():
            left_out.append(subject)
    return [dict(zip(keys, values, strict=True)) for values in dict.fromkeys(left_out)]


@dataclass
class _SharingPlan:
    """What the copy may show of each of a study's groups.

    Attributes:
        people: The number of people in each group.
        allowed: Which groups may be shown, which of them with their recognition errors, and for
            which attributes a group may be compared with the rest.
        names: Each group's label in the copy. An age band such as ``17 to 22`` is renamed if only
            one or two people are 17, or 22, since the label would reveal their age.
        with_means: The groups whose mean score may be shown, by the values of ``SCORER_KEYS``. They
            include ``(attribute, UNLABELLED)`` if the mean of a group's others may be shown too.
    """

    people: dict[Group, int]
    allowed: Disclosure
    names: dict[Group, str]
    with_means: dict[tuple[str, ...], set[Group]]

    @classmethod
    def for_results(cls, results: Results) -> "_SharingPlan":
        """Makes the plan from the groups' sizes and the images' labels in a study's tables."""
        verification = results.tables["verification"]
        sizes = map(int, verification["people"])
        people = dict(zip(_group_of_each_row(verification), sizes, strict=True))
        images = results.tables.get("images", pd.DataFrame())
        if len(images):
            images = images[images["counted"] == 1]  # leaves out duplicates, for instance
        # Give each image a number for its person, and its label for each attribute.
        person = pd.factorize(images["identity"])[0] if "identity" in images else None
        labels = {}
        for attribute, _ in people:
            column = stored_heading(attribute, ADDED_COLUMNS)
            if column in images:
                labels[attribute] = images[column]
        preferred = _disadvantaged_groups(results)
        allowed = choose_disclosure(pd.DataFrame(labels), person, people, preferred)
        names = shareable_labels(people, images, person)
        return cls(people, allowed, names, _groups_with_safe_means(results, images, allowed))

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


def _disadvantaged_groups(results: Results) -> list[Group]:
    """Returns the groups whose images are discarded significantly more often than the others'.

    These are the study's main findings. So if only one of two groups can be shown, these win. For
    an attribute that has no such group, those with significantly lower scores take their place.
    """
    gaps = results.where("gaps", verdict=SIGNIFICANT)
    rejected = gaps[gaps["rate"] > gaps["rate_others"]]
    shifts = results.where("score_gaps", verdict=SIGNIFICANT)
    lower = shifts[(shifts["shift_sd"] < 0) & ~shifts["attribute"].isin(rejected["attribute"])]
    return _group_of_each_row(rejected) + _group_of_each_row(lower)


def _groups_with_safe_means(
    results: Results, images: pd.DataFrame, allowed: Disclosure
) -> dict[tuple[str, ...], set[Group]]:
    """Returns the groups whose mean score may be shown, for each scorer in ``score_gaps``.

    Only images with a score count in a mean. If all but one of a group's people have no score, the
    group's mean is that person's. So the check is repeated on each scorer's scored images.

    Args:
        images: The rows of the table ``images`` on which ``allowed`` was decided.
    """
    safe_by_mask: dict[bytes, set[Group]] = {}  # most scorers fail on the same images
    safe: dict[tuple[str, ...], set[Group]] = {}
    for scorer in results.tables["score_gaps"][SCORER_KEYS].drop_duplicates().to_numpy():
        has_score = _has_score(results, images, dict(zip(SCORER_KEYS, scorer, strict=True)))
        if has_score is None:
            safe[tuple(scorer)] = set()
            continue
        if has_score.tobytes() not in safe_by_mask:
            safe_by_mask[has_score.tobytes()] = allowed.among(has_score)
        safe[tuple(scorer)] = safe_by_mask[has_score.tobytes()]
    return safe


def _has_score(results: Results, images: pd.DataFrame, scorer: dict[str, str]) -> np.ndarray | None:
    """Marks the rows of ``images`` that a scorer gave a score, or returns ``None`` if unknown.

    Args:
        scorer: The scorer's values of ``SCORER_KEYS``.
    """
    failed = results.where("fairness", attribute=EVERYONE[0], measure="failed_share", **scorer)
    if (failed["value"] == 0).all():
        return np.ones(len(images), bool)
    # Without identities, nobody can tell how many people the images with a score show.
    if "scores" not in results.tables or "identity" not in images:
        return None
    scores = results.where("scores", **scorer)
    # The table "scores" lists single images, whereas "images" may list sets of them (templates).
    if not is_among(images["image"], scores["image"]).all():
        return None
    return is_among(images["image"], scores["image"][scores["score"].notna()]).to_numpy()


def _shared_table(name: str, table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Returns a table without what it must not show, and with its groups renamed for sharing."""
    if table.empty:
        return table
    table = table.reset_index(drop=True)
    if "attribute" not in table:
        if "group" in table:  # the table `published` names its groups by their labels alone
            return table[~table["group"].isin([label for _, label in plan.hidden_groups])]
        return table
    if name in _WITHHOLD_BY_TABLE:
        table = _WITHHOLD_BY_TABLE[name](table, plan)
    # Rows about a whole attribute, such as ("sex", "all"), stay. But the user's data may have a
    # real group with the label "all". If that group is hidden, all rows with its label go.
    whole_attributes = {(attribute, EVERYONE[1]) for attribute in plan.attributes}
    visible = plan.allowed.groups | (whole_attributes - plan.hidden_groups)
    for column in table.columns.intersection(["group", "other_group"]):
        keep = _is_about(table, visible, column)
        if name == "remedies":  # its measure "auc_n" is of the whole data set, so it is always safe
            keep |= (table["measure"] == "auc_n").to_numpy()
        table = table[keep]
        labels = [plan.names.get(group, group[1]) for group in _group_of_each_row(table, column)]
        table = table.assign(**{column: pd.array(labels, dtype="str")})
    return table


def _blank_cells(
    table: pd.DataFrame, rows: pd.Series | np.ndarray, columns: list[str]
) -> pd.DataFrame:
    """Returns the table with NaN in the marked rows of these columns. It may lack some columns."""
    return table.assign(**{name: table[name].mask(rows) for name in columns if name in table})


def _with_direction(
    table: pd.DataFrame, difference: pd.Series, withheld: pd.Series
) -> pd.DataFrame:
    """Returns the table with a column that holds the sign of each significant ``difference``.

    A reader then still learns which way a difference goes when its size is blanked. The column is
    added only if ``withheld`` marks some row.
    """
    if not withheld.any():
        return table
    return table.assign(
        **{DIRECTION_COLUMN: np.sign(difference).where(table["verdict"] == SIGNIFICANT)}
    )


def _withhold_from_gaps(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Blanks the comparisons in the table ``gaps``, for attributes where they are not safe.

    Each row compares a group's discard rate, ``rate``, with that of the attribute's other groups,
    ``rate_others``. The two together give the discards among all images that have a label for the
    attribute. Subtracting those from everyone's gives the discards among the images without a
    label, which may be one person's. So ``rate_others`` goes, and so does the ratio of the rates.
    """
    withheld = ~table["attribute"].isin(plan.allowed.compared_attributes)
    table = _with_direction(table, table["rate"] - table["rate_others"], withheld)
    return _blank_cells(table, withheld, ["rate_others", "ratio", "ratio_low", "ratio_high"])


def _withhold_from_score_gaps(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Blanks the means in the table ``score_gaps`` that would give one or two people's scores.

    A mean times its number of images is a sum of scores, and sums can be subtracted just as counts
    can. So ``mean_others`` and the shift go in the same cases as ``rate_others`` in ``gaps``.
    """
    safe = [plan.with_means[tuple(scorer)] for scorer in table[SCORER_KEYS].to_numpy()]
    rows = list(zip(_group_of_each_row(table), safe, strict=True))
    shows_mean = pd.Series([group in groups for group, groups in rows])
    shows_mean &= table["people"] >= MIN_SHARED_PEOPLE
    shows_others = pd.Series([(group[0], UNLABELLED) in groups for group, groups in rows])
    withheld = ~(shows_mean & shows_others)
    # The rows of hidden groups are dropped later, so they need no direction.
    table = _with_direction(
        table, table["shift_sd"], withheld & _is_about(table, plan.allowed.groups)
    )
    table = _blank_cells(table, ~shows_mean, ["mean"])
    return _blank_cells(
        table, withheld, ["mean_others", "shift_sd", "shift_sd_low", "shift_sd_high"]
    )


def _withhold_from_trends(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Blanks the slope of the discard rate along an attribute, such as age, if a group is hidden.

    A slope is a weighted sum of all the groups' rates. With the rates that are shown, it would give
    the hidden group's rate.
    """
    withheld = table["attribute"].isin(plan.attributes_with_hidden_groups)
    table = _with_direction(table, table["slope"], withheld)
    return _blank_cells(table, withheld, ["slope", "slope_low", "slope_high"])


def _withhold_from_fairness(table: pd.DataFrame, plan: _SharingPlan) -> pd.DataFrame:
    """Returns the table ``fairness`` without the rows and texts that would reveal a hidden figure.

    A measure across groups, such as the Gini coefficient of their discard rates, is dropped if a
    *concealed* group went into it: one that is hidden, or whose errors are. The column ``reason``,
    which explains a value in words, loses any names of groups and counts of hidden errors.
    """
    reason = table["reason"].fillna("").astype(str)
    concealed = plan.hidden_groups | plan.groups_with_hidden_errors
    # The attributes that have a large concealed group, and those that have a small one.
    with_large_concealed = [group[0] for group in concealed if plan.people[group] >= MIN_PEOPLE]
    with_small_concealed = [group[0] for group in concealed if plan.people[group] < MIN_PEOPLE]
    # Large groups go into every measure across groups. Small groups are taken to go in too, unless
    # the row's reason starts with "leaves out". The measure r_b_equal_start never uses them.
    uses_small = ~reason.str.startswith("leaves out") & (table["measure"] != "r_b_equal_start")
    uses_concealed = table["attribute"].isin(with_large_concealed)
    uses_concealed |= table["attribute"].isin(with_small_concealed) & uses_small
    dropped = table["measure"].isin(ACROSS_GROUPS) & uses_concealed
    # The measure "share" is a group's kept images divided by those of all the attribute's groups.
    # It reveals that total, and so, by subtraction, the number of kept images without a label.
    may_compare = table["attribute"].isin(plan.allowed.compared_attributes)
    dropped |= (table["measure"] == "share") & ~may_compare
    # A reason may read "leaves out groups of under 10 people: NAMES", or "only 3 errors".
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
    """Blanks the error counts in the table ``summary``, for the groups whose errors are hidden.

    A row that has a value in ``auc_n``, the area under the group's curve of errors, is left whole.
    It is safe for two reasons. That area exists only if many people have errors. And the row's
    errors are counted at the group's own match threshold (the similarity that the recogniser
    demands), so they are not a part of everyone's count, and cannot be subtracted from it.
    """
    rows = _is_about(table, plan.groups_with_hidden_errors) & table["auc_n"].isna()
    table = table.assign(reason=table["reason"].astype(object).mask(rows, "too little data"))
    return _blank_cells(table, rows, ["threshold", "errors", "fnmr0"])


#: For each table, the function that removes figures from which a hidden one could be worked out.
_WITHHOLD_BY_TABLE = {
    "gaps": _withhold_from_gaps,
    "trends": _withhold_from_trends,
    "score_gaps": _withhold_from_score_gaps,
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
