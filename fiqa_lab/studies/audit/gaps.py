"""Every claim that groups are treated unequally, tested as one family.

Discard rates, their trends, and how much a scorer helps each group share one error rate of 5%.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import generator
from fiqa_lab.metrics.bias import LEAST_PEOPLE
from fiqa_lab.metrics.discards import Cells
from fiqa_lab.metrics.families import step_down, verdicts
from fiqa_lab.metrics.targets import discard_threshold
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.measures.verification import Row
from fiqa_lab.studies.protocol import Protocol

DISCARDS = (0.05, 0.1, 0.2)
CALIBRATION = "calibration"
#: Shuffling discards is cheap, so they get this many shuffles for each of the curves'.
FINER = 10
KEYS = ["recognizer", "aligner", "scorer", "attribute"]
COLUMNS = {
    "gaps": [
        *(*KEYS, "group", "discard", "people", "rate", "rate_others", "ratio", "ratio_low"),
        *("ratio_high", "p_value", "verdict", "images", "achieved", "threshold", "set_by"),
    ],
    "trends": [
        *(*KEYS, "discard", "slope", "slope_low", "slope_high", "p_value", "verdict"),
        *("achieved", "threshold", "set_by"),
    ],
}


@dataclass
class Gate:
    """One threshold on one scorer, and the samples that it discards."""

    keys: Row
    gone: np.ndarray


@dataclass
class Test:
    """Statistics in standard errors, and what to do with their p-values and critical values."""

    observed: np.ndarray
    null: np.ndarray
    conclude: Callable[[np.ndarray, np.ndarray], None]


def gates_of(system: System, protocol: Protocol) -> list[Gate]:
    found = []
    for scorer, rating in system.ratings.items():
        counted = rating.quality[protocol.counted]
        levels = [("share", share, discard_threshold(counted, share)) for share in DISCARDS]
        if rating.calibrated is not None:
            levels.append(
                (CALIBRATION, np.mean(~(counted >= rating.calibrated)), rating.calibrated)
            )
        for set_by, share, threshold in levels:
            gone = ~(rating.quality >= threshold)
            keys = system.keys | {"scorer": scorer, "discard": share, "threshold": threshold}
            keys |= {"achieved": gone[protocol.counted].mean(), "set_by": set_by}
            found.append(Gate(keys, gone))
    return found


class Gaps:
    """Gathers the tests, and then gives ``gaps.csv`` and ``trends.csv``."""

    def __init__(self, protocol: Protocol, gates: Sequence[Gate], margin: float) -> None:
        self.protocol, self.gates, self.margin = protocol, gates, margin
        shuffles = protocol.options.erc.shuffles
        self.draws = FINER * (shuffles + 1) - 1 if shuffles else 0
        self.tests: list[Test] = []
        self.rows: dict[str, list[Row]] = {"gaps": [], "trends": []}
        gone = np.column_stack([gate.gone for gate in gates])
        for attribute in protocol.attributes:
            group = np.where(protocol.counted, protocol.numbers(attribute), -1)
            if (group >= 0).any():
                self._add(attribute, Cells(gone, protocol.person, group))

    def _add(self, attribute: str, cells: Cells) -> None:
        rng = generator(self.protocol.options.seed, attribute)
        sums = cells.sums()
        shuffled = np.array(list(cells.shuffled(self.draws, rng))).reshape(-1, *sums.shape)
        self._add_ratios(attribute, cells, sums, shuffled)
        large = np.count_nonzero(cells.people >= LEAST_PEOPLE)
        if attribute in self.protocol.ordered and len(cells.groups) > 2 and large > 1:
            self._add_trend(attribute, cells, sums, shuffled)

    def _add_ratios(
        self, attribute: str, cells: Cells, sums: np.ndarray, shuffled: np.ndarray
    ) -> None:
        rates, people = cells.rates(sums), cells.people
        tested = (np.minimum(people, people.sum() - people) >= LEAST_PEOPLE)[:, None]
        observed = np.where(tested, rates.distance(), np.nan)

        def conclude(p: np.ndarray, critical: np.ndarray) -> None:
            p, (low, high) = (
                p.reshape(observed.shape),
                rates.interval(critical.reshape(observed.shape)),
            )
            with np.errstate(all="ignore"):
                ratio = np.where(tested, rates.own / rates.others, np.nan)
            columns = {"ratio": ratio, "ratio_low": low, "ratio_high": high}
            columns = {key: np.where(np.isfinite(x), x, np.nan) for key, x in columns.items()}
            columns |= {"rate": rates.own, "rate_others": rates.others, "p_value": p}
            columns["verdict"] = verdicts(p, low, high, (1 / self.margin, self.margin))
            for place, gate in enumerate(self.gates):
                for row, number in enumerate(cells.groups):
                    group = self.protocol.order[attribute][number]
                    self.rows["gaps"].append(
                        gate.keys
                        | {"attribute": attribute, "group": group}
                        | {"people": people[row], "images": int(sums[row, 0])}
                        | {key: values[row, place] for key, values in columns.items()}
                    )

        null = cells.rates(shuffled).distance().reshape(self.draws, observed.size)
        self.tests.append(Test(observed.ravel(), null, conclude))

    def _add_trend(
        self, attribute: str, cells: Cells, sums: np.ndarray, shuffled: np.ndarray
    ) -> None:
        slope, error = cells.trend(sums)

        def conclude(p: np.ndarray, critical: np.ndarray) -> None:
            low, high = slope - critical * error, slope + critical * error
            # The slope at which the first and the last group differ by the margin.
            most = 2 * cells.rate * (self.margin - 1) / (self.margin + 1) / np.ptp(cells.groups)
            with np.errstate(all="ignore"):
                verdict = verdicts(p, low / most, high / most, (-1, 1))
            columns = {"slope": slope, "slope_low": low, "slope_high": high}
            for place, gate in enumerate(self.gates):
                self.rows["trends"].append(
                    gate.keys
                    | {"attribute": attribute, "p_value": p[place], "verdict": verdict[place]}
                    | {key: values[place] for key, values in columns.items()}
                )

        with np.errstate(all="ignore"):
            self.tests.append(
                Test(abs(slope / error), abs(np.divide(*cells.trend(shuffled))), conclude)
            )

    def add_coarse(self, rows: list[Row], statistics: np.ndarray) -> None:
        """A test with the curves' fewer shuffles, after its observed value, for these rows."""

        def conclude(p: np.ndarray, critical: np.ndarray) -> None:
            for row in rows:
                row["p_value"] = p[0]

        # The observed value repeats with the others, so p keeps the floor that their number sets.
        null = np.tile(statistics, FINER)[1:, None]
        self.tests.append(Test(statistics[:1], null[: self.draws], conclude))

    def tables(self) -> dict[str, pd.DataFrame]:
        if self.tests:
            observed = np.concatenate([test.observed for test in self.tests])
            results = np.array(step_down(observed, np.hstack([test.null for test in self.tests])))
            ends = np.cumsum([len(test.observed) for test in self.tests])[:-1]
            for test, (p, critical) in zip(self.tests, np.split(results, ends, 1), strict=True):
                test.conclude(p, critical)
        return {name: pd.DataFrame(rows, columns=COLUMNS[name]) for name, rows in self.rows.items()}
