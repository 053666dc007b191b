"""Simulated embeddings and scores, for timing the statistics at full size."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from fiqa_lab import checks, config
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.settings import EvalOptions
from fiqa_lab.studies import quality
from fiqa_lab.studies.evidence import Rating, System
from fiqa_lab.studies.protocol import Protocol


def study(overrides, recognizers, scorers, images=20_000, listed=0):
    """A function that computes all tables, for people of 25 images in BFW's groups."""
    rng, person = np.random.default_rng(0), np.arange(images) // 25
    labels = {"identity": person, "sex": person % 2, "race": person // 2 % 4}
    dataset = Dataset(pd.DataFrame({"image": np.arange(images)} | labels).astype(str), read=bytes)
    if listed:
        a = rng.integers(images, size=listed, dtype="i4")
        b = (a + rng.integers(1, images, size=listed, dtype="i4")) % images
        dataset.pairs = pd.DataFrame({"a": a, "b": b, "mated": person[a] == person[b]})
    options = checks.options(EvalOptions, config.compose("eval", ["dataset=bfw", *overrides]))
    merit = rng.normal(size=images)
    found, systems = np.ones(images, bool), []
    for number in range(recognizers):
        noise = rng.normal(size=(images, 128)) * (1 + 0.15 * number) * np.exp(-0.3 * merit)[:, None]
        unit = unit_length(rng.normal(size=(images // 25, 128))[person] + noise).astype("f4")
        method = SimpleNamespace(recognizer=None)
        ratings = {
            str(k): Rating(method, None, None, merit + k * rng.normal(size=images) / 3)
            for k in range(scorers)
        }
        systems.append(System(str(number), "none", unit, found, found, ratings))
    return lambda: quality.measure(systems, Protocol(dataset, options), options.audit)


def bfw_sized_study():
    """As ``experiment=bias`` does it: two conventions, three limits, intervals and p-values."""
    return study(["experiment=bias"], recognizers=3, scorers=8)
