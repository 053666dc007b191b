"""Measures how reliably an audit finds a gap between groups, on simulated people.

An audit tests whether a quality threshold discards one group more often than the others. This
script counts how often it raises a false alarm, and how often it finds a true gap, which is its
statistical power. It does so for typical audits, and for small ones with awkward scores and groups.
The tests use the same simulations.

Run it as ``python -m experiments.bias.power``. It writes its tables into ``docs/audits.md``.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, stats

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.metrics.multiple_testing import SIGNIFICANCE_LEVEL
from fiqa_lab.metrics.targets import nearest_threshold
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
def _audit_options(groups: str = "a,b,c") -> EvalOptions:
    """Returns the settings of an audit by some attributes, with few shuffles for speed."""
    overrides = ["dataset=table", f"groups=[{groups}]", "erc.shuffles=19"]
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


def _separate_groups(
    people: Sequence[int], images: Sequence[int] | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's person and group, where every person is in one group.

    Args:
        people: Each group's number of people.
        images: Each group's number of images of a person, or ``None`` for 1 to 25 at random.
    """
    group = np.repeat(np.arange(len(people)), people)
    if images is None:
        image_counts = rng.zipf(2, len(group)).clip(1, MOST_IMAGES_PER_PERSON)
    else:
        image_counts = np.repeat(images, people)
    person = np.repeat(np.arange(len(group)), image_counts)
    return person, group[person]


def _two_phones(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's person and phone. Phone 0 took a fifth of 150 people's images."""
    person, _ = _separate_groups([150], None, rng)
    return person, rng.choice(2, len(person), p=[0.2, 0.8])


SEVEN_GROUPS = [10, 12, 15, 20, 30, 60, 150]
TWO_PHONES = "150 people, who share two phones"
ONE_IMAGE_EACH = "10 and 140 people, with 1 image each"
#: Each returns the images' people and groups in one kind of small audit.
DESIGNS: dict[str, Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]] = {
    ONE_IMAGE_EACH: partial(_separate_groups, [10, 140], [1, 1]),
    "15 people with 6 images, 135 with 1": partial(_separate_groups, [15, 135], [6, 1]),
    "60 people with 6 images, 540 with 1": partial(_separate_groups, [60, 540], [6, 1]),
    "15 people with 1 image, 100 with 6": partial(_separate_groups, [15, 100], [1, 6]),
    "12 people with 8 images, 12 with 1": partial(_separate_groups, [12, 12], [8, 1]),
    "15 people with 3 images, 15 with 2": partial(_separate_groups, [15, 15], [3, 2]),
    "7 groups of 10 to 150 people, with 1 to 10 images by group": partial(
        _separate_groups, SEVEN_GROUPS, [10, 1, 6, 2, 4, 1, 1]
    ),
    TWO_PHONES: _two_phones,
}
#: Each turns standard normal qualities into scores of one shape.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Normal": lambda quality: quality,
    "Skewed": lambda quality: np.exp(0.5) - np.exp(-quality),  # log-normal, with a mean of 0
    "Heavy tails": lambda quality: np.sinh(1.5 * quality),
    "Two values, 3% low": lambda quality: 1.0 * (quality > stats.norm.ppf(0.03)),
    "Two values, 40% low": lambda quality: 1.0 * (quality > stats.norm.ppf(0.4)),
    "1 to 5": lambda quality: 1.0 + np.digitize(quality, [-1.9, -1.3, -0.6, 0.3]),
}
#: The correlations between the qualities of one person's images, which the audits take in turn.
CORRELATIONS = (0.2, 0.5, 0.8)
#: How far a new phone lowers the scores, in their standard deviations.
PHONE_PENALTY = 0.9
SMALL_AUDITS = 400


def small_audit(
    seed: int,
    design: str,
    shape: str,
    penalty: float = 0,
    spread: float = 1,
    tests: Sequence[str] = ("gaps", "score_gaps"),
) -> dict[str, pd.DataFrame]:
    """Audits one scorer by one attribute on few simulated people, and returns its tables by name.

    Args:
        design: A key of ``DESIGNS``.
        shape: A key of ``SHAPES``.
        penalty: How many standard deviations are taken off the scores of group 0.
        spread: The factor by which the scores of group 0 are multiplied.
        tests: Whether to test rejections, scores or both. One alone has a lower bar to clear.
    """
    rng = np.random.default_rng([seed, list(DESIGNS).index(design), list(SHAPES).index(shape)])
    person, group = DESIGNS[design](rng)
    correlation = CORRELATIONS[seed % len(CORRELATIONS)]
    quality = np.sqrt(correlation) * rng.normal(size=person.max() + 1)[person]
    quality += np.sqrt(1 - correlation) * rng.normal(size=len(person))
    scores = SHAPES[shape](quality)
    scores = np.where(group == 0, spread * scores - penalty * scores.std(), scores)

    thresholds = [
        AuditedThreshold({"discard": share}, scores < nearest_threshold(scores, share))
        for share in (AUDITED_SHARES if "gaps" in tests else [0])
    ]
    by_scorer = [AuditedScores({}, scores)] if "score_gaps" in tests else []
    images = pd.DataFrame({"image": np.arange(len(person)), "identity": person, "a": group})
    options = _audit_options("a:each")
    protocol = StudyProtocol(Dataset(images.astype(str), read=bytes), options, needs_mates=False)
    return GapTests(protocol, thresholds, by_scorer, options.audit).tables()


def has_small_p_value(*tables: pd.DataFrame) -> bool:
    """Returns whether any row is statistically significant, even if it is too small to matter."""
    return any((table["p_value"] <= SIGNIFICANCE_LEVEL).any() for table in tables)


def _small_audits_table() -> pd.DataFrame:
    """Returns the false alarms of small audits, with a row a design and a column a shape."""

    def false_alarms(design: str, shape: str, tests: Sequence[str]) -> str:
        audits = (small_audit(seed, design, shape, tests=tests) for seed in range(SMALL_AUDITS))
        return f"{np.mean([has_small_p_value(*tables.values()) for tables in audits]):.1%}"

    rows = []
    for design in DESIGNS:
        row = {"Groups": design}
        row |= {shape: false_alarms(design, shape, ["gaps", "score_gaps"]) for shape in SHAPES}
        rows.append(row | {"Normal, rejections alone": false_alarms(design, "Normal", ["gaps"])})
    return pd.DataFrame(rows)


def _score_test_table() -> pd.DataFrame:
    """Returns how often small audits find a shift in mean score, if one group's scores change."""

    def found(design: str, shape: str, penalty: float, spread: float) -> str:
        audits = (small_audit(seed, design, shape, penalty, spread) for seed in range(SMALL_AUDITS))
        return f"{np.mean([has_small_p_value(tables['score_gaps']) for tables in audits]):.0%}"

    lower = f"is {PHONE_PENALTY} standard deviations lower"
    cases = {
        f"A phone with a fifth of 150 people's images {lower}": (TWO_PHONES, PHONE_PENALTY, 1),
        f"A group of 10 in 150 people {lower}": (ONE_IMAGE_EACH, PHONE_PENALTY, 1),
        "That group has the same mean, but three times the spread": (ONE_IMAGE_EACH, 0, 3),
    }
    shapes = ("Normal", "Skewed", "Heavy tails")
    return pd.DataFrame(
        {"The truth": name} | {shape: found(design, shape, penalty, spread) for shape in shapes}
        for name, (design, penalty, spread) in cases.items()
    )


def _power_table() -> pd.DataFrame:
    """Returns the false alarms and the power of typical audits of three sizes."""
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
    return pd.DataFrame(rows, columns=headings)


def main() -> None:
    """Simulates all the audits, and writes their false alarms and power into the page."""
    # The tests import this module without the real data, which experiments.common demands.
    from experiments.common import fill_blocks, markdown_table

    fill_blocks(PAGE, power=markdown_table(_power_table()))
    fill_blocks(PAGE, small_audits=markdown_table(_small_audits_table()))
    fill_blocks(PAGE, score_test=markdown_table(_score_test_table()))


if __name__ == "__main__":
    main()
