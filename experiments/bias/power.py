"""How often an audit shows a gap, on simulated people: python -m experiments.bias.power"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, stats

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.studies.audit.gaps import DISCARDS, Gaps, Gate
from fiqa_lab.studies.protocol import Protocol

SHARES = {"a": [0.3, 0.7], "b": [0.6, 0.25, 0.1, 0.05], "c": [0.2] * 5}


@cache
def _options():
    words = ["dataset=table", "groups=[a,b,c]", "erc.shuffles=19"]
    return checks.options(EvalOptions, config.compose("eval", words))


def _shift_for(ratio):
    """How far the first group's scores must fall for that ratio, with a fifth discarded."""

    def excess(shift):
        cut = optimize.brentq(lambda t: stats.norm.cdf([t + shift, t]) @ SHARES["a"] - 0.2, -3, 3)
        return stats.norm.cdf(cut + shift) / stats.norm.cdf(cut) - ratio

    return optimize.brentq(excess, -1, 1)


def simulated_gaps(seed, people, ratio=1.0):
    """Eight related scorers and three attributes of random labels, on people of 1 to 25 images."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(people), rng.zipf(2, people).clip(1, 25))
    labels = {name: rng.choice(len(p), people, p=p)[person] for name, p in SHARES.items()}
    merit = 0.6 * rng.normal(size=people)[person] + 0.8 * rng.normal(size=len(person))
    scores = 0.8 * merit[:, None] + 0.6 * rng.normal(size=(len(person), 8))
    scores[:, 0] -= _shift_for(ratio) * (labels["a"] == 0)
    images = pd.DataFrame({"image": np.arange(len(person)), "identity": person} | labels)
    gates = [
        Gate({"scorer": k, "discard": share}, column < np.quantile(column, share))
        for k, column in enumerate(scores.T)
        for share in DISCARDS
    ]
    return Gaps(Protocol(Dataset(images.astype(str), read=bytes), _options()), gates, 1.25).tables()


def any_gap(tables):
    return any((table["verdict"] == "shown").any() for table in tables.values())


def true_gap(tables):
    return tables["gaps"].query("scorer == 0 and attribute == 'a' and group == '0'")


def main():
    from experiments.common import fill, markdown

    rows = []
    for people in (300, 1000, 3000):
        false = np.mean([any_gap(simulated_gaps(seed, people)) for seed in range(300)])
        found = [true_gap(simulated_gaps(seed, people, 1.5)) for seed in range(100)]
        power = np.mean([(gaps["verdict"] == "shown").any() for gaps in found])
        rows.append((f"{people:,}", f"{false:.1%}", f"{power:.0%}"))
    columns = "People", "Reports with a gap on random labels", "A true ratio of 1.5 is shown"
    manual = Path(__file__).parents[2] / "docs/audits.md"
    fill(manual, power=markdown(pd.DataFrame(rows, columns=columns)))


if __name__ == "__main__":
    main()
