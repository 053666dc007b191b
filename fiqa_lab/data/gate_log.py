"""What a gate's log says about each photograph, and whether a quality threshold fits that log.

A *gate* gives each photograph a quality score, and rejects it if the score is below the *quality
threshold*, if there is no score, or if it breaks one of the gate's *rules*. Its *log* is a table
with one row for each photograph.
"""

import math
import shlex
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.provenance.hashes import hash_for_table
from fiqa_lab.core.reasons import REASONS
from fiqa_lab.errors import UserError
from fiqa_lab.formats.score_table import WEIGHTS_COLUMN
from fiqa_lab.store.retired import predecessors

#: A threshold may decide a few rows differently than the gate did, as when the scores were rounded
#: for the log. This is the most that it may, as a share of the rows that either of them rejects.
MOST_DISAGREEMENT = 0.05
#: A threshold that needs this many decimals is left as the log has it.
MOST_DECIMALS = 16
#: What the results call the scorer, if a log has decisions and no scores.
GATE_NAME = "the gate"


@dataclass
class GateLog:
    """The scores and decisions in a log. Each array has one item for each of the data set's rows.

    Attributes:
        path: The log's file.
        scores: A column for each kind of score, with NaN for a failure. Higher is always better.
        negated: The columns whose scores were negated for that, as lower is better in the file.
        status: Why a row has no score, such as ``no_face``. It is empty if the log does not say.
        reasons: Each photograph's faults, such as ``"blur;dark"``, if the log names any.
        decision_column: The name of the column that says what the gate decided, if there is one.
        accepted: 1 where the gate accepted the photograph, 0 where it rejected it, and else NaN.
        origin: What the log says it was made by, under the keys ``scorer``, ``aligner``,
            ``probe`` (the recogniser that the scorer reads) and ``weights_hash``. Any of them may
            be missing.
        predates_hashes: Whether it is a table of the command ``score`` without ``weights_hash``.
        broken_rules: The rules that each photograph broke, such as ``"max_faces;max_roll"``, if the
            log says.
        explains_every_rejection: Whether our gate wrote it, which names slight faults too.
    """

    path: Path
    scores: pd.DataFrame
    negated: list[str]
    status: np.ndarray
    reasons: np.ndarray | None
    decision_column: str | None
    accepted: np.ndarray
    origin: dict[str, str]
    predates_hashes: bool = False
    broken_rules: np.ndarray | None = None
    explains_every_rejection: bool = False

    def scorer_title(self, calibrated: str | None) -> str | None:
        """Returns what to call the scorer that made the log, if that is known.

        It is the name in the log, unless that name has since passed to newer weights.

        Args:
            calibrated: The name of the scorer whose calibration is being audited, if any.
        """
        name = self.origin.get("scorer")
        if name is None:
            return calibrated
        earlier_models = predecessors(name)
        logged_hash = self.origin.get(WEIGHTS_COLUMN)
        for model in earlier_models:
            is_calibrated = logged_hash is None and model.name == calibrated
            if is_calibrated or logged_hash == hash_for_table(model.checksum):
                return model.name
        return f"{name} (earlier release)" if earlier_models and self.predates_hashes else name

    def select(self, keep: np.ndarray) -> "GateLog":
        """Returns the log of the rows that ``keep`` marks."""
        return replace(
            self,
            scores=self.scores[keep].reset_index(drop=True),
            status=self.status[keep],
            reasons=None if self.reasons is None else self.reasons[keep],
            accepted=self.accepted[keep],
            broken_rules=None if self.broken_rules is None else self.broken_rules[keep],
        )

    @property
    def only_scores(self) -> np.ndarray:
        """The scores of a log that has one kind of score."""
        (column,) = self.scores
        return self.scores[column].to_numpy()

    @property
    def keeps_rules(self) -> np.ndarray:
        """Marks the rows that are not known to have broken a rule."""
        if self.broken_rules is None or self.scores_are_decisions:
            return np.ones(len(self.status), bool)
        return self.broken_rules == ""

    @property
    def scores_are_decisions(self) -> bool:
        """Whether the decisions stand in for scores: 1 for accepted, and 0 for rejected."""
        return list(self.scores) == [self.decision_column]

    @property
    def has_measured_faults(self) -> bool:
        """Whether the reasons are from one of our scorers, which measure faults in every image.

        A gate may give a reason for each rejection, whatever its true cause. Such reasons
        cannot show that a group's photographs are worse.
        """
        if self.reasons is None or "scorer" not in self.origin or self.explains_every_rejection:
            return False
        return set(";".join(pd.unique(self.reasons)).split(";")) <= {*REASONS, ""}

    def as_logged(self, score: float) -> str:
        """Returns one of ``only_scores``, or a threshold on them, as the file would write it."""
        return f"{-score if self.negated else score:z.10g}"

    def threshold_of_decisions(self) -> float | None:
        """Returns the threshold that best repeats the gate's decisions, if the log shows one.

        That takes one kind of score, and both accepted and rejected rows. Of the numbers that
        decide every row alike, it is one with the fewest decimals.

        Raises:
            UserError: If the accepted rows have the worse scores.
        """
        if len(self.scores.columns) > 1 or not {0, 1} <= set(np.unique(self.accepted)):
            return None
        rows = pd.DataFrame({"score": self.only_scores, "accepted": self.accepted})
        rows = rows[self.keeps_rules].dropna()
        means = rows.groupby("accepted")["score"].mean()
        if 1 not in means:
            return None
        if 0 in means and means[1] < means[0]:
            direction, setting = ("higher", "false") if self.negated else ("lower", "true")
            raise UserError(
                f"In {self.path}, the rows that the gate accepted have {direction} scores than "
                f"those that it rejected. If {direction} is better, set "
                f"dataset.lower_is_better={setting}.\nIf the column '{self.decision_column}' is "
                "about something else, add dataset.decision=none."
            )
        # Raising the threshold past a score wrongly rejects the accepted rows that have this score,
        # and rightly rejects the others. The running total is lowest at the best threshold.
        cost_of_passing = (2 * rows["accepted"] - 1).groupby(rows["score"]).sum()
        lowest_accepted = float((cost_of_passing.cumsum() - cost_of_passing).idxmin())
        rejected = self.only_scores[self.keeps_rules & (self.only_scores < lowest_accepted)]
        return _shortest_number(above=rejected.max(initial=-np.inf), at_most=lowest_accepted)

    def check_threshold(self, threshold: float) -> list[str]:
        """Checks that an audit at this threshold would be about the gate that wrote the log.

        Returns:
            Notes for the reader of the audit.

        Raises:
            UserError: If the threshold rejects no row or every row, or if it often decides
                differently than the gate did.
        """
        best_fit = self.threshold_of_decisions()
        passes = self.keeps_rules & (self.only_scores >= threshold)
        if passes.all() or not passes.any():
            raise self._nothing_to_compare_error(threshold, bool(passes.all()))
        is_decided = ~np.isnan(self.accepted)
        differs = is_decided & (passes != self.accepted)
        if not differs.any():
            return []
        finding = (
            f"A threshold of {self.as_logged(threshold)} disagrees with the column "
            f"'{self.decision_column}' of {self.path.name} in {differs.sum():,} of "
            f"{is_decided.sum():,} rows: it rejects {np.sum(differs & ~passes):,} that the gate "
            f"accepted, and accepts {np.sum(differs & passes):,} that the gate rejected."
        )
        rejected_by_either = is_decided & (~passes | (self.accepted == 0))
        if differs.sum() <= MOST_DISAGREEMENT * rejected_by_either.sum():
            return [f"{finding} The audit follows the threshold."]
        lines = [finding, "So it is not the rule that this gate used."]
        if best_fit is not None and np.any(
            (self.only_scores >= best_fit)[self.keeps_rules] != passes[self.keeps_rules]
        ):
            lines.append(
                f"The threshold that fits its decisions best is {self.as_logged(best_fit)}."
            )
        if (self.accepted == 0).any():
            setting = shlex.quote(f"dataset.score={self.decision_column}")
            lines.append(f"To audit what the gate decided, give {setting}, and no threshold.")
        else:
            lines.append("The log holds only accepted photographs. Ask for the rejected ones too.")
        lines.append("To audit this threshold all the same, add dataset.decision=none.")
        raise UserError("\n".join(lines))

    def _nothing_to_compare_error(self, threshold: float, accepts_all: bool) -> UserError:
        """Returns the error for a threshold that treats all the log's rows alike."""
        ends = sorted(map(self.as_logged, np.nanquantile(self.only_scores, [0, 1])), key=float)
        cause = "Check that the threshold is for these scores."
        if accepts_all:
            cause = (
                "If the log holds only the photographs that were accepted, it cannot show whom the "
                f"gate rejects: ask for the rejected ones too. Otherwise, {cause.lower()}"
            )
        how_many = "no" if accepts_all else "every"
        return UserError(
            f"A threshold of {self.as_logged(threshold)} rejects {how_many} "
            f"row of {self.path}, whose scores run from {ends[0]} to {ends[1]}.\n{cause}"
        )


def _shortest_number(above: float, at_most: float) -> float:
    """Returns the highest of the numbers with the fewest decimals between two limits.

    Example:
        >>> _shortest_number(above=-5.6391, at_most=-5.624382973)
        -5.63
    """
    exact = Decimal(str(at_most))
    for decimals in range(MOST_DECIMALS):
        number = math.floor(exact.scaleb(decimals)) / 10**decimals
        if number > above:
            return number
    return at_most
