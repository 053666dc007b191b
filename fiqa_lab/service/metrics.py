"""Counts the HTTP service's requests and results, for the monitoring system Prometheus.

It keeps only totals. Every label is one of our own fixed words, and never a client's.
"""

import math
from collections.abc import Sequence

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.calibration import QUANTILES
from fiqa_lab.service import schema
from fiqa_lab.service.refusals import REFUSALS

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
#: The code that a request is counted under if its client left before the answer, as in nginx.
CLIENT_LEFT = 499
DECISIONS = {True: "accepted", False: "rejected", None: "undecided"}
SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60)
#: Scores are counted in buckets that end at these quantiles of the model's reference set.
SCORE_QUANTILES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
#: Without a reference set the scores' scale is unknown, and these buckets cover the usual ones.
ANY_SCORE_BUCKETS = (-10, -5, -2, -1, -0.5, 0, 0.2, 0.4, 0.6, 0.8, 1, 2, 5, 10, 20, 40, 60, 80, 100)


class ServiceMetrics:
    """The counters of one application. Several applications in one process count apart.

    Args:
        assessor: The model, which decides the reasons and the buckets of scores.
        routes: The paths that take an image.
    """

    def __init__(self, assessor: BaseAssessor, routes: Sequence[str]) -> None:
        self._registry = CollectorRegistry()
        self._requests = self._counter("requests", "Requests, by HTTP code", "route", "code")
        self._decisions = self._counter("decisions", "Results and refusals", "decision", "status")
        self._reasons = self._counter("reasons", "Reasons given in answers", "reason")
        self._seconds = Histogram(
            "fiqa_request_duration_seconds",
            "The time from a request's headers to its answer",
            ["route"],
            buckets=SECONDS_BUCKETS,
            registry=self._registry,
        )
        self._scores = Histogram(
            "fiqa_score",
            "Quality scores",
            buckets=_score_buckets(assessor),
            registry=self._registry,
        )
        self._healthy = self._gauge("healthy", "1 if the model works, and 0 if it is broken")
        self._uploading = self._gauge("uploading", "Uploads that are still arriving")
        self._in_progress = self._gauge("in_progress", "Images being assessed or waiting")
        # A count must be seen at 0, or Prometheus misses its first rise.
        for route in routes:
            self._seconds.labels(route)
            for code in (200, CLIENT_LEFT, *(kind.code for kind in REFUSALS.values())):
                self._requests.labels(route, code)
        for reason in assessor.advice:
            self._reasons.labels(reason)

    def count_request(self, route: str, code: int, seconds: float) -> None:
        """Counts a request that has been answered with this HTTP code, or abandoned."""
        self._requests.labels(route, code).inc()
        self._seconds.labels(route).observe(seconds)

    def count_answer(self, answer: schema.Assessment | schema.Refusal) -> None:
        """Counts a decision, with its reasons and its score.

        A refusal is a decision only if the image is to blame, and it then has a reason.
        """
        if isinstance(answer, schema.Refusal):
            if not answer.reasons:
                return
        elif answer.score is not None:
            self._scores.observe(answer.score)
        self._decisions.labels(DECISIONS[answer.accept], answer.status).inc()
        for reason in answer.reasons:
            self._reasons.labels(reason).inc()

    def text(self, healthy: bool, uploading: int, in_progress: int) -> bytes:
        """Returns all the counts and the service's present state, in Prometheus's text format."""
        self._healthy.set(healthy)
        self._uploading.set(uploading)
        self._in_progress.set(in_progress)
        return generate_latest(self._registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"fiqa_{name}", meaning, labels, registry=self._registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"fiqa_{name}", meaning, registry=self._registry)


def _score_buckets(assessor: BaseAssessor) -> list[float]:
    """Returns the rising upper ends of the buckets of scores. The threshold is one of them."""
    ends: set[float] = set(ANY_SCORE_BUCKETS)
    if assessor.reference:
        scores = np.interp(SCORE_QUANTILES, QUANTILES, assessor.reference["quantiles"])
        ends = {float(f"{score:.3g}") for score in scores}
    if assessor.calibration:
        ends.add(assessor.calibration.threshold)
    return sorted(filter(math.isfinite, ends))
