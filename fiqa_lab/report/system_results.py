"""Gives access to the rows of a study's tables that belong to one system.

A system is a recogniser (a face recognition network) together with an aligner (which finds and
crops the faces). A study (one run of ``eval``) tests scorers (face quality methods), which reject,
or discard, the images that they rate below a quality threshold. Its tables are:

- ``verification``: the recogniser's errors before any image is discarded, for each group.
- ``summary``: each scorer's AUC_N, which is explained below.
- ``differences``: statistical tests between two scorers' AUC_N.
- ``gaps``: whether a scorer rejects one group's images more often than the other groups' images.
- ``score_gaps``: whether a scorer gives one group lower or higher scores than the others.
- ``trends``: whether rejections rise or fall along ordered groups, such as age bands.
- ``reasons``: the faults, such as blur, that the rejected images have.
- ``remedies``: for a scorer with a significant gap or trend, what would change if its scores were
  adjusted to reject the same share of every group.
- ``thresholds``: the quality thresholds at which the groups were compared.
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
from typing import NamedTuple

import pandas as pd

from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.multiple_testing import MIN_DEFINED_RESAMPLES, SIGNIFICANT
from fiqa_lab.report.wording import (
    attribute_name,
    count_of_people,
    discard_unit,
    format_share,
    join_names,
)
from fiqa_lab.studies.audit.gaps import AUDITED_SHARES, SET_BY_CALIBRATION
from fiqa_lab.studies.evidence import EXTERNAL_RECOGNIZER, NO_RECOGNIZER
from fiqa_lab.studies.protocol import NO_PAIRS
from fiqa_lab.studies.results import Results

#: A scorer without a calibration is reported at the threshold that rejects this share: 20%.
DEFAULT_DISCARD = AUDITED_SHARES[-1]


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

    @property
    def unit(self) -> str:
        """What is discarded: ``images`` or ``pairs``."""
        return discard_unit(self.convention)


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
        if self.results.pairs == NO_PAIRS:
            return "The gate's log"
        name = "No recogniser" if self.recognizer == NO_RECOGNIZER else self.recognizer
        return name if self.aligner == "none" else f"{name}, aligner {self.aligner}"

    @property
    def recognizer_name(self) -> str:
        """The recogniser as a sentence names it. One that ran in another tool has no name."""
        return "the recogniser" if self.recognizer == EXTERNAL_RECOGNIZER else self.recognizer

    @property
    def name_in_sentences(self) -> str:
        """The system as a sentence names it. Its aligner is given if the study has several."""
        has_one_aligner = self.results.tables["verification"]["aligner"].nunique() == 1
        if self.recognizer == NO_RECOGNIZER:
            return f"the aligner {self.aligner}"
        if has_one_aligner:
            return self.recognizer_name
        return f"{self.recognizer_name} and the aligner {self.aligner}"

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
    def audited_attributes(self) -> list[str]:
        """The attributes that describe people or their photographs, and not simulated faults."""
        simulated = self.results.about["simulated_attributes"]
        return [attribute for attribute in self.attributes if attribute not in simulated]

    @property
    def has_group_tests(self) -> bool:
        """Whether groups were tested at all. The setting ``erc.shuffles=0`` switches that off."""
        return self.results.about["settings"].get("erc.shuffles") != 0

    @property
    def has_enough_resamples(self) -> bool:
        """Whether the setting ``erc.resamples`` allowed the tests of how much a scorer helps."""
        resamples = self.results.about["settings"].get("erc.resamples")
        return resamples is None or resamples >= MIN_DEFINED_RESAMPLES

    @property
    def attributes_with_hidden_groups(self) -> list[str]:
        """The attributes that have hidden groups, if these results are a copy for sharing."""
        return list(self.results.about.get("with_hidden_groups", ()))

    def hidden_gaps(self, scorer: str) -> list[str]:
        """Returns the attributes in which a copy for sharing hides a scorer's significant gap."""
        return [
            gap["attribute"]
            for gap in self.results.about.get("hidden_gaps", ())
            if (gap["recognizer"], gap["aligner"], gap["scorer"])
            == (self.recognizer, self.aligner, scorer)
        ]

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

    def size_of(self, attribute: str, group: str) -> str:
        """Returns a group's size in words, as in ``120 people``."""
        people = self.rows("verification", attribute=attribute, group=group)["people"].iloc[0]
        return count_of_people(people)

    def group_label(self, attribute: str, group: str) -> str:
        """Returns a group's name with its size, as in ``female (120 people)``."""
        name = "Everyone" if attribute == "all" else group
        return f"{name} ({self.size_of(attribute, group)})"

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
            note = f"Every image has a label for {attribute_name(attribute)}"
        else:
            share = format_share(unlabelled).capitalize()
            note = f"{share} of the images have no label for {attribute_name(attribute)}"
            if attribute in self.attributes_with_hidden_groups:
                note += ", or are of a group that this copy leaves out"
        left_out = [
            self.group_label(attribute, group) for group in rows["group"] if group not in included
        ]
        if left_out:
            note += f". Left out, for {reason}: {join_names(left_out, len(left_out))}"
        return f"{note}."

    def rows_at_audited_threshold(self, table: str, **values: object) -> pd.DataFrame:
        """Returns a table's rows at one quality threshold for each scorer.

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

    def rows_significant_elsewhere(self, table: str, **values: object) -> pd.DataFrame:
        """Returns the gaps or trends that are significant, but not at the audited threshold.

        For example, a group's gap may be significant when 5% or 10% of images are rejected, but not
        at the audited 20%. Of those two rows, the one with the smaller p-value is returned.
        """
        audited = self.rows_at_audited_threshold(table, **values)
        significant = self.rows(table, verdict=SIGNIFICANT, **values)
        keys = [key for key in ("scorer", "attribute", "group") if key in significant]
        # The audited rows come first, so that they win over a duplicate at another threshold.
        ranked = significant.assign(is_other=~significant.index.isin(audited.index))
        ranked = ranked.sort_values(["is_other", "p_value"], kind="stable").drop_duplicates(keys)
        return significant.loc[ranked.index[ranked["is_other"]].sort_values()]
