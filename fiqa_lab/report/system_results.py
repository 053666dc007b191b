"""Gives access to the rows of a study's tables that belong to one system.

A system is a recogniser (a face recognition network) together with an aligner (which finds and
crops the faces). A study (one run of ``eval``) tests scorers (face quality methods), which reject,
or discard, the images that they rate below a quality threshold. Its tables are:

- ``verification``: the recogniser's errors before any image is discarded, for each group.
- ``summary``: each scorer's AUC_N, which is explained below.
- ``differences``: statistical tests between two scorers' AUC_N.
- ``gaps``: whether a scorer rejects one group's images more often than the other groups' images.
- ``trends``: whether rejections rise or fall along ordered groups, such as age bands.
- ``reasons``: the faults, such as blur, that the rejected images have.
- ``remedies``: for a scorer with a significant gap or trend, what would change if its scores were
  adjusted to reject the same share of every group.
- ``fairness``: further measures of how a scorer treats the groups, with one value in each row.

To find AUC_N, image pairs are discarded one after another, the lowest-quality first, by default
until a fifth of them are gone. AUC_N is the average error rate during that process, divided by the
error rate at the start. So 1 means that discarding did not help, and 0.6 that errors were 40% lower
on average.

Gaps, trends and reasons are given at several quality thresholds: those that reject 5%, 10% and 20%
of all images, and any that the user stored with ``calibrate`` (a calibration).

An attribute is a column of labels, such as sex, and a group is one of its values, such as female.
The rows about everyone have the attribute ``all``. The column ``verdict`` holds the outcome of a
statistical test, such as ``SIGNIFICANT``.

The tables may come from a *copy for sharing*. That is a version of the study for other people to
see, without the groups and numbers that could identify a person.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, cast

import pandas as pd

from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.multiple_testing import SIGNIFICANT
from fiqa_lab.report.wording import format_share, join_names
from fiqa_lab.studies.audit.gaps import AUDITED_SHARES, SET_BY_CALIBRATION
from fiqa_lab.studies.evidence import NO_RECOGNIZER
from fiqa_lab.studies.privacy.sharing import DIRECTION_COLUMN
from fiqa_lab.studies.results import Results, where

#: A scorer without a calibration is reported at the threshold that rejects this share: 20%.
DEFAULT_DISCARD = AUDITED_SHARES[-1]


class GapRow(Protocol):
    """A row of the table ``gaps``: one group's rejections at one quality threshold.

    Attributes:
        discard: The share of all images that the threshold was meant to reject.
        achieved: The share of all images that it did reject.
        set_by: How the threshold was set: by that share, or ``SET_BY_CALIBRATION``.
        people: The number of people in the group.
        images: The number of images in the group.
        rate: The share of the group's images that are rejected.
        rate_others: That share for the attribute's other groups. A copy for sharing may hold NaN.
        ratio: ``rate / rate_others``. Its confidence interval is ``ratio_low`` to ``ratio_high``.
    """

    scorer: str
    attribute: str
    group: str
    discard: float
    achieved: float
    set_by: str
    people: int
    images: int
    rate: float
    rate_others: float
    ratio: float
    ratio_low: float
    ratio_high: float


class TrendRow(Protocol):
    """A row of the table ``trends``.

    Attributes:
        slope: The change in the share of rejected images from each group to the next.
    """

    scorer: str
    attribute: str
    slope: float


def gap_rows(gaps: pd.DataFrame) -> list[GapRow]:
    """Returns rows of the table ``gaps`` as objects."""
    return cast(list[GapRow], list(gaps.itertuples()))


def trend_rows(trends: pd.DataFrame) -> list[TrendRow]:
    """Returns rows of the table ``trends`` as objects."""
    return cast(list[TrendRow], list(trends.itertuples()))


def is_rejected_more(gap: GapRow) -> bool:
    """Returns whether the group is rejected more often than the others.

    A copy for sharing may withhold the others' rate, and give only the sign of the difference.
    """
    return bool(gap.rate > gap.rate_others or getattr(gap, DIRECTION_COLUMN, 0) > 0)


def is_rising(trend: TrendRow) -> bool:
    """Returns whether rejections rise from each group to the next.

    A copy for sharing may withhold the slope, and give only its sign.
    """
    return bool(trend.slope > 0 or getattr(trend, DIRECTION_COLUMN, 0) > 0)


def of_scorer(rows: pd.DataFrame, scorer: str | None) -> pd.DataFrame:
    """Returns one scorer's rows, or all the rows if ``scorer`` is ``None``."""
    return where(rows, scorer=scorer) if scorer else rows


class AreaSettings(NamedTuple):
    """The two settings that define an AUC_N, which is an area under the curve of error rates.

    Attributes:
        convention: How that curve is computed. A recogniser matches two faces if their similarity
            is above a match threshold. ``fixed`` sets that threshold once. ``refit`` and ``images``
            set it again as data is discarded, to keep the rate of false matches the same.
            ``images`` discards single images, and the other two discard pairs of images.
        limit: The share discarded, from 0 to 1, up to which the error is averaged.
    """

    convention: str
    limit: float


def headline_area(results: Results) -> AreaSettings:
    """Returns the settings of the report's main AUC_N: the first, if the study has several."""
    first = results.tables["summary"].iloc[0]
    return AreaSettings(first["convention"], first["limit"])


@dataclass
class SystemResults:
    """The part of a study's results that belongs to one recogniser and one aligner."""

    results: Results
    recognizer: str
    aligner: str

    @classmethod
    def all_of(cls, results: Results) -> list["SystemResults"]:
        """Returns every system of a study, in the order of its tables."""
        names = results.tables["verification"][["recognizer", "aligner"]].drop_duplicates()
        return [cls(results, recognizer, aligner) for recognizer, aligner in names.to_numpy()]

    def rows(self, table: str, **values: object) -> pd.DataFrame:
        """Returns this system's rows of the named table whose columns have the given values."""
        return self.results.where(table, recognizer=self.recognizer, aligner=self.aligner, **values)

    @property
    def title(self) -> str:
        """The system's name for a reader: its recogniser, and its aligner if it has one."""
        name = "No recogniser" if self.recognizer == NO_RECOGNIZER else self.recognizer
        return name if self.aligner == "none" else f"{name}, aligner {self.aligner}"

    @cached_property
    def overall(self) -> pd.Series:
        """The row of ``verification`` about everyone: counts of people, images and errors."""
        return self.rows("verification", attribute="all").iloc[0]

    @cached_property
    def scorers(self) -> list[str]:
        """The names of the scorers that were tested with this system."""
        return list(self.rows("summary")["scorer"].unique())

    @cached_property
    def attributes(self) -> list[str]:
        """The attributes whose groups are compared. ``all``, which comes first, is left out."""
        return list(self.rows("verification")["attribute"].unique()[1:])

    @property
    def attributes_with_hidden_groups(self) -> list[str]:
        """The attributes that have hidden groups, if these results are a copy for sharing."""
        return list(self.results.about.get("with_hidden_groups", ()))

    def hidden_gaps(self, scorer: str | None) -> list[tuple[str, str]]:
        """Returns each (scorer, attribute) whose significant gaps this copy for sharing hides.

        Args:
            scorer: The only scorer to consider, or ``None`` for all.
        """
        # A hidden gap leaves a trace in the table "remedies". That table has an AUC_N row for each
        # scorer and attribute with a significant gap or trend. The row names no group, so a copy
        # for sharing keeps it. If "gaps" and "trends" show nothing significant for that scorer and
        # attribute, the finding must have been hidden.
        remedies = of_scorer(self.rows("remedies", measure="auc_n"), scorer)
        hidden = []
        for row in remedies.itertuples():
            significant = {"scorer": row.scorer, "attribute": row.attribute, "verdict": SIGNIFICANT}
            if self.rows("gaps", **significant).empty and self.rows("trends", **significant).empty:
                hidden.append((str(row.scorer), str(row.attribute)))
        return hidden

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The scorers' ``summary`` rows about everyone, from the lowest AUC_N up, without NaNs."""
        rows = self._headline_rows("summary")
        return rows.dropna(subset="auc_n").sort_values("auc_n", kind="stable")

    def tests_against(self, scorer: str) -> dict[str, pd.Series]:
        """Returns, by each other scorer's name, the test of its AUC_N against this scorer's."""
        tests = {}
        for _, row in self._headline_rows("differences").iterrows():
            if row["scorer"] == scorer:
                tests[row["other_scorer"]] = row
            elif row["other_scorer"] == scorer:
                tests[row["scorer"]] = row
        return tests

    def _headline_rows(self, table: str) -> pd.DataFrame:
        """Returns a table's rows about everyone, for the AUC_N that the report leads with."""
        area = headline_area(self.results)
        return self.rows(table, attribute="all", convention=area.convention, limit=area.limit)

    def large_groups(self, attribute: str) -> list[str]:
        """Returns the attribute's groups that have enough people to be compared."""
        rows = self.rows("verification", attribute=attribute)
        return list(rows["group"][rows["people"] >= MIN_PEOPLE])

    def group_label(self, attribute: str, group: str) -> str:
        """Returns a group's name with its size, as in ``female (120 people)``."""
        people = self.rows("verification", attribute=attribute, group=group)["people"].iloc[0]
        name = "Everyone" if attribute == "all" else group
        return f"{name} ({people:,.0f} {'person' if people == 1 else 'people'})"

    def coverage_note(
        self, attribute: str, included: list[str], reason: str = "too little data"
    ) -> str:
        """Returns a note on the unlabelled images and the groups that a table or chart leaves out.

        Args:
            included: The attribute's groups that the table or chart does show.
            reason: Why the other groups are left out.
        """
        rows = self.rows("verification", attribute=attribute)
        unlabelled = 1 - rows["images"].sum() / self.overall["images"]
        if unlabelled == 0:
            note = f"Every image is labelled by {attribute}"
        else:
            share = format_share(unlabelled).capitalize()
            note = f"{share} of the images have no {attribute} label"
            if attribute in self.attributes_with_hidden_groups:
                note += ", or are of a group that this copy leaves out"
        left_out = [
            self.group_label(attribute, group) for group in rows["group"] if group not in included
        ]
        if left_out:
            note += f". Left out, for {reason}: {join_names(left_out, len(left_out))}"
        return f"{note}."

    def rows_at_audited_threshold(self, table: str, **values: object) -> pd.DataFrame:
        """Returns the rows of ``gaps``, ``trends`` or ``reasons`` at one threshold for each scorer.

        That threshold, on which the report concentrates, is called the audited one. It comes from
        the scorer's calibration if there is one. Otherwise it rejects 20% of all images.
        """
        rows = self.rows(table, **values)
        if rows.empty:
            return rows
        is_calibrated = rows["set_by"] == SET_BY_CALIBRATION
        has_calibration = rows["scorer"].isin(rows["scorer"][is_calibrated])
        is_default = (rows["discard"] == DEFAULT_DISCARD) & ~has_calibration
        return rows[is_calibrated | is_default]

    def rows_to_report(self, table: str, **values: object) -> pd.DataFrame:
        """Returns the rows of ``gaps`` or ``trends`` that a reader should see.

        These are the ``rows_at_audited_threshold``, plus a row for each gap or trend that is
        significant only at other thresholds. For example, a group's gap may be significant when 5%
        or 10% of images are rejected, but not at the audited 20%. Of the rows for 5% and 10%, the
        one with the smaller p-value is then added.
        """
        audited = self.rows_at_audited_threshold(table, **values)
        if audited.empty:
            return audited
        keys = [key for key in ("scorer", "attribute", "group") if key in audited]
        significant = self.rows(table, verdict=SIGNIFICANT, **values)
        significant = significant.sort_values("p_value", kind="stable")
        # The audited rows come first, so that they win over a duplicate at another threshold.
        chosen = pd.concat([where(audited, verdict=SIGNIFICANT), significant]).drop_duplicates(keys)
        return self.rows(table).loc[audited.index.union(chosen.index)]
