"""Measures how reliably an audit finds a gap between groups, on simulated people.

An audit tests whether a quality threshold discards one group more often than the others. This
script counts how often it raises a false alarm, and how often it finds a true gap, which is its
statistical power. The tests use the same simulation.

Run it as ``python -m experiments.bias.power``. It writes its table into ``docs/audits.md``.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, stats

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.studies.audit.gaps import AUDITED_SHARES, AuditedThreshold, GapTests
from fiqa_lab.studies.audit.score_gaps import AuditedScores
from fiqa_lab.studies.protocol import StudyProtocol

PAGE = Path(__file__).parents[2] / "docs/audits.md"
#: Three made-up attributes, with each group's share of the people. Any true gap is in group 0 of a.
GROUP_SHARES = {"a": [0.3, 0.7], "b": [0.6, 0.25, 0.1, 0.05], "c": [0.2] * 5}
SCORER_COUNT = 8
MOST_IMAGES_PER_PERSON = 25
#: The share of all images that is discarded where a true gap has its stated ratio.
DISCARD_SHARE = 0.2
TRUE_RATIO = 1.5
#: The numbers of simulated audits behind each false alarm rate, and behind each power.
AUDITS_WITHOUT_GAP = 300
AUDITS_WITH_GAP = 100


@cache
def _audit_options() -> EvalOptions:
    """Returns the settings of an audit by the three attributes, with few shuffles for speed."""
    overrides = ["dataset=table", "groups=[a,b,c]", "erc.shuffles=19"]
    return checks.options(EvalOptions, config.compose("eval", overrides))


def _penalty_for_ratio(ratio: float) -> float:
    """Returns how far to lower one group's scores so that it is discarded ``ratio`` times as often.

    The scores are standard normal, and the penalty is in their standard deviations.
    """

    def ratio_error(penalty: float) -> float:
        """Returns the ratio that this penalty causes, less the ratio that is wanted."""

        def discard_error(threshold: float) -> float:
            """Returns the share that this threshold discards, less the share that is wanted."""
            group_rates = stats.norm.cdf([threshold + penalty, threshold])
            return group_rates @ GROUP_SHARES["a"] - DISCARD_SHARE

        threshold = optimize.brentq(discard_error, -3, 3)
        return stats.norm.cdf(threshold + penalty) / stats.norm.cdf(threshold) - ratio

    return optimize.brentq(ratio_error, -1, 1)


def simulated_gaps(seed: int, people: int, ratio: float = 1.0) -> dict[str, pd.DataFrame]:
    """Audits eight correlated scorers on simulated people, and returns its tables by name.

    Each person has 1 to 25 images, and a random label for each of three attributes. The tables
    are ``gaps``, ``trends`` and ``score_gaps``.

    Args:
        seed: Decides the people, their labels and their scores.
        people: How many people to simulate.
        ratio: How many times as often scorer 0 discards group 0 of attribute ``a`` as the other
            group. At 1, there is no true gap anywhere.
    """
    rng = np.random.default_rng(seed)
    image_counts = rng.zipf(2, people).clip(1, MOST_IMAGES_PER_PERSON)
    person = np.repeat(np.arange(people), image_counts)
    labels = {
        attribute: rng.choice(len(shares), people, p=shares)[person]
        for attribute, shares in GROUP_SHARES.items()
    }
    # Quality is partly the person's and partly the image's, and each scorer sees it with its own
    # noise. The weights 0.6 and 0.8 keep the variance at 1.
    true_quality = 0.6 * rng.normal(size=people)[person] + 0.8 * rng.normal(size=len(person))
    scores = 0.8 * true_quality[:, None] + 0.6 * rng.normal(size=(len(person), SCORER_COUNT))
    scores[labels["a"] == 0, 0] -= _penalty_for_ratio(ratio)

    thresholds = []
    for scorer, column in enumerate(scores.T):
        for share in AUDITED_SHARES:
            discarded = column < np.quantile(column, share)
            thresholds.append(AuditedThreshold({"scorer": scorer, "discard": share}, discarded))
    images = pd.DataFrame({"image": np.arange(len(person)), "identity": person} | labels)
    protocol = StudyProtocol(Dataset(images.astype(str), read=bytes), _audit_options())
    by_scorer = [
        AuditedScores({"scorer": number}, column) for number, column in enumerate(scores.T)
    ]
    return GapTests(protocol, thresholds, by_scorer, _audit_options().audit).tables()


def _has_significant_row(table: pd.DataFrame) -> bool:
    """Returns whether any row has the verdict for a statistically significant gap."""
    return bool((table["verdict"] == "shown").any())


def has_significant_gap(tables: dict[str, pd.DataFrame]) -> bool:
    """Returns whether an audit's tables report any statistically significant gap, of any kind."""
    return any(_has_significant_row(table) for table in tables.values())


def rows_with_true_gap(tables: dict[str, pd.DataFrame], table: str = "gaps") -> pd.DataFrame:
    """Returns a table's rows about the scorer and group that ``simulated_gaps`` marks down."""
    return tables[table].query("scorer == 0 and attribute == 'a' and group == '0'")


def main() -> None:
    """Simulates audits of three sizes, and writes their false alarms and power into the page."""
    # The tests import this module without the real data, which experiments.common demands.
    from experiments.common import fill_blocks, markdown_table

    rows = []
    for people in (300, 1000, 3000):
        false_alarms = [
            has_significant_gap(simulated_gaps(seed, people)) for seed in range(AUDITS_WITHOUT_GAP)
        ]
        with_gap = [simulated_gaps(seed, people, TRUE_RATIO) for seed in range(AUDITS_WITH_GAP)]
        row = [f"{people:,}", f"{np.mean(false_alarms):.1%}"]
        for name in ("gaps", "score_gaps"):
            found = [_has_significant_row(rows_with_true_gap(tables, name)) for tables in with_gap]
            row.append(f"{np.mean(found):.0%}")
        rows.append(row)
    headings = [
        "People in the audit",
        "Audits with a false alarm",
        f"Audits that find a true ratio of {TRUE_RATIO}",
        "Audits that find the lower scores behind it",
    ]
    fill_blocks(PAGE, power=markdown_table(pd.DataFrame(rows, columns=headings)))


if __name__ == "__main__":
    main()
