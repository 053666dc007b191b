"""The scorer of ``dataset=scores``, which computes nothing and gives the scores in a gate's log.

A *gate* gives each photograph a quality score, and accepts or rejects it. Its *log* is a table with
one row for each photograph.
"""

from fiqa_lab.data.gate_log import GATE_NAME, GateLog
from fiqa_lab.data.score_files import direction_warnings
from fiqa_lab.errors import UserError
from fiqa_lab.scorers.scorer import Scorer


class Logged(Scorer):
    """Stands for whatever made a log's scores. Each column of scores is one of its outputs.

    It is never called, as a study takes the scores straight from ``log``.

    Args:
        log: The data set's log.
        made_by: The name of the scorer that made it, if known. The results then give that name to
            a lone column called ``score``.
    """

    needs_pixels = False

    def __init__(self, log: GateLog | None = None, made_by: str | None = None) -> None:
        if log is None:
            raise UserError("scorer=logged is only for a log: eval dataset=scores dataset.path=LOG")
        self.log = log
        self.output_names = tuple(log.scores)
        if log.scores_are_decisions:
            self.output_names = (GATE_NAME,)
        elif made_by and self.output_names == ("score",):
            self.output_names = (made_by,)
        notes = direction_warnings(log.scores, "dataset.lower_is_better")
        notes += [
            f"Lower is better in the column '{column}', so the results give its scores and "
            "thresholds with the opposite sign."
            for column in log.negated
        ]
        self.notes = tuple(notes)

    @property
    def output_titles(self) -> list[str]:
        """The name of each output in tables."""
        return list(self.output_names)

    def require_one_score(self) -> None:
        """Raises a ``UserError`` if the user chose more than one column of scores."""
        if len(self.output_names) > 1:
            raise UserError(
                "A threshold is for one kind of score, but dataset.score names several. Keep the "
                "column that the gate decides by."
            )

    def oriented(self, threshold: float) -> float:
        """Returns a threshold on the log's own scale as one on ours, where higher is better."""
        return -threshold if self.log.negated else threshold
