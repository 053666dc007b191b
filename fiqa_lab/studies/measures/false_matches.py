"""Whether discarding changes the FMR: it rises if the images that stay are the more alike."""

from collections.abc import Iterator, Sequence

import numpy as np

from fiqa_lab.data.population import EVERYONE
from fiqa_lab.metrics import resampling
from fiqa_lab.metrics.bias import LEAST_FALSE_MATCHES
from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.families import Claims, verdicts
from fiqa_lab.studies.audit.gaps import DISCARDS, Gate
from fiqa_lab.studies.measures.curves import Settings
from fiqa_lab.studies.measures.verification import Row, Trial

#: A row for the FMR after discarding over that before, and each person's influence on it.
Shift = tuple[Row, np.ndarray]


def _pull(a: np.ndarray, b: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """How each image's weight moves the logarithm of the share of these pairs that is kept."""
    both = kept[a] & kept[b]
    each = both / both.sum() - 1 / len(both)
    return np.bincount(a, each, len(kept)) + np.bincount(b, each, len(kept))


def fmr_influence(comparisons: Comparisons, threshold: float, kept: np.ndarray) -> np.ndarray:
    """The same for the FMR after discarding over the FMR before, by person."""
    hardest, members = comparisons.hardest, comparisons.members
    false = hardest[hardest.similarity > np.float64(threshold)]
    if comparisons.complete:
        everything = _pull(hardest.a, hardest.b, kept)
    else:
        everything = 2 * ((members & kept) / np.sum(members & kept) - members / members.sum())
    return np.bincount(comparisons.person, _pull(false.a, false.b, kept) - everything)


def fmr_shifts(trial: Trial, gates: list[Gate]) -> Iterator[Shift]:
    """For each scorer at the largest share and at a calibration's threshold."""
    comparisons = trial.comparisons[EVERYONE]
    before = comparisons.rates(trial.threshold)[0]
    for gate in (g for g in gates if g.keys["discard"] not in DISCARDS[:-1]):
        after = comparisons.rates(trial.threshold, ~gate.gone)[0]
        if after > 0 and before * comparisons.non_mated >= LEAST_FALSE_MATCHES:
            row = trial.keys(EVERYONE) | gate.keys
            row |= {"measure": "fmr_ratio", "value": after / before}
            yield row, fmr_influence(comparisons, trial.threshold, ~gate.gone)


def fmr_rows(shifts: Sequence[Shift], settings: Settings, margin: float) -> list[Row]:
    """Tests them as one family."""
    if not shifts:
        return []
    rows, influence = [row for row, _ in shifts], np.array([pull for _, pull in shifts])
    values, people = np.log([row["value"] for row in rows]), np.arange(influence.shape[1])
    draws = resampling.bootstrap(
        lambda weights: values + influence @ (weights - 1),
        people,
        settings.resamples,
        settings.seed,
    )
    claims = Claims.of(values, draws.reshape(-1, len(rows)))
    low, high = np.exp(claims.low), np.exp(claims.high)
    verdict = verdicts(claims.p_value, low, high, (1 / margin, margin))
    return [
        row | {"low": low[i], "high": high[i], "p_value": claims.p_value[i], "verdict": verdict[i]}
        for i, row in enumerate(rows)
    ]
