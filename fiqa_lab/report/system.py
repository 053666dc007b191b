"""One recogniser and aligner's part of a study's tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fiqa_lab.metrics.bias import LEAST_PEOPLE
from fiqa_lab.metrics.families import SHOWN
from fiqa_lab.report.wording import headline, listing, share
from fiqa_lab.studies.audit.gaps import CALIBRATION, DISCARDS
from fiqa_lab.studies.evidence import NO_RECOGNIZER
from fiqa_lab.studies.results import Results, where
from fiqa_lab.studies.sharing import DIRECTION

DISCARD = DISCARDS[-1]


def is_rejected_more(gap: Any) -> bool:
    """Whether a row of the gaps has the higher rate. A shared copy may hold only the direction."""
    return bool(gap.rate > gap.rate_others or getattr(gap, DIRECTION, 0) > 0)


def is_rising(trend: Any) -> bool:
    """Whether a row of the trends slopes upwards. A shared copy may hold only the direction."""
    return bool(trend.slope > 0 or getattr(trend, DIRECTION, 0) > 0)


@dataclass
class SystemResults:
    results: Results
    recognizer: str
    aligner: str

    @classmethod
    def all_of(cls, results: Results) -> list["SystemResults"]:
        keys = results.tables["verification"][["recognizer", "aligner"]].drop_duplicates()
        return [cls(results, recognizer, aligner) for recognizer, aligner in keys.to_numpy()]

    def __call__(self, table: str, **values: object) -> pd.DataFrame:
        rows = self.results.tables[table]
        return where(rows, recognizer=self.recognizer, aligner=self.aligner, **values)

    @property
    def title(self) -> str:
        judge = "No recogniser" if self.recognizer == NO_RECOGNIZER else self.recognizer
        return judge if self.aligner == "none" else f"{judge}, aligner {self.aligner}"

    @cached_property
    def overall(self) -> pd.Series:
        return self("verification", attribute="all").iloc[0]

    @cached_property
    def scorers(self) -> list[str]:
        return list(self("summary")["scorer"].unique())

    @cached_property
    def attributes(self) -> list[str]:
        return list(self("verification")["attribute"].unique()[1:])

    @property
    def with_hidden_groups(self) -> list[str]:
        """The attributes of which this copy, being for sharing, leaves out some groups or all."""
        return list(self.results.about.get("with_hidden_groups", ()))

    def hidden_gaps(self, scorer: str | None) -> list[tuple[str, str]]:
        """Each scorer and attribute with a gap that is shown, but only for groups left out."""
        found = []
        remedies = self("remedies", scorer=scorer) if scorer else self("remedies")
        # Every gap or trend that is shown has a remedy, and everyone's row of that stays.
        for row in where(remedies, measure="auc_n").itertuples():
            keys = {"scorer": row.scorer, "attribute": row.attribute, "verdict": SHOWN}
            if self("gaps", **keys).empty and self("trends", **keys).empty:
                found.append((str(row.scorer), str(row.attribute)))
        return found

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The scorers that have an AUC_N, the best first."""
        rows = self("summary", attribute="all", **headline(self.results))
        return rows.dropna(subset="auc_n").sort_values("auc_n", kind="stable")

    def against(self, scorer: str) -> dict[str, pd.Series]:
        """The test of each other scorer's AUC_N against this one's."""
        pairs = self("differences", attribute="all", **headline(self.results))
        return {
            row["other_scorer"] if row["scorer"] == scorer else row["scorer"]: row
            for _, row in pairs.iterrows()
            if scorer in (row["scorer"], row["other_scorer"])
        }

    def large_groups(self, attribute: str) -> list[str]:
        rows = self("verification", attribute=attribute)
        return list(rows["group"][rows["people"] >= LEAST_PEOPLE])

    def label(self, attribute: str, group: str) -> str:
        """A group with its size."""
        people = self("verification", attribute=attribute, group=group)["people"].iloc[0]
        name = "Everyone" if attribute == "all" else group
        return f"{name} ({people:,.0f} {'person' if people == 1 else 'people'})"

    def coverage(self, attribute: str, shown: list[str], why: str = "too little data") -> str:
        """Says whom a table or figure of these groups does not show."""
        rows = self("verification", attribute=attribute)
        unlabelled = 1 - rows["images"].sum() / self.overall["images"]
        text = f"{share(unlabelled).capitalize()} of the images have no {attribute} label."
        if attribute in self.with_hidden_groups:
            text = text.removesuffix(".") + ", or are of a group that this copy leaves out."
        if unlabelled == 0:
            text = f"Every image is labelled by {attribute}."
        if left_out := [self.label(attribute, g) for g in rows["group"] if g not in shown]:
            text += f" Left out, for {why}: {listing(left_out, len(left_out))}."
        return text

    def in_service(self, table: str, **values: object) -> pd.DataFrame:
        """Each scorer's rows at its calibration's threshold, or without one at ``DISCARD``."""
        if (rows := self(table, **values)).empty:
            return rows
        calibrated = rows["set_by"] == CALIBRATION
        usual = (rows["discard"] == DISCARD) & ~rows["scorer"].isin(rows["scorer"][calibrated])
        return rows[calibrated | usual]

    def telling(self, table: str, **values: object) -> pd.DataFrame:
        """Those rows, and any other threshold's where only that shows a gap."""
        if (main := self.in_service(table, **values)).empty:
            return main
        keys = [key for key in ("scorer", "attribute", "group") if key in main]
        shown = self(table, verdict=SHOWN, **values).sort_values("p_value", kind="stable")
        firsts = pd.concat([where(main, verdict=SHOWN), shown]).drop_duplicates(keys)
        return self(table).loc[main.index.union(firsts.index)]
