"""Measures each model's size, and its time beside the baseline's.

The models take turns on each photograph, and processor time is counted. So the ratio of two times
holds on a busy machine too. Set ``OMP_NUM_THREADS=1``, as idle threads would count as working.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from PIL import Image

import fiqa_lab
from experiments.swift.models import Model
from experiments.swift.rows import Blocks, Row, resampled_row, weighted_means
from experiments.swift.simulated_faults import lfw_photographs

BYTES_PER_MEGABYTE = 1e6


def _time_row(
    title: str, assessors: dict[str, fiqa_lab.Assessor], calls: Sequence[dict[str, object]]
) -> Row:
    """Returns each model's time over the last one's, for these arguments of ``assess``."""
    rng = np.random.default_rng(0)
    timings = []
    for arguments in calls:
        seconds_by_model = {}
        for name in rng.permutation(list(assessors)):  # The first finds the processor's cache cold.
            start = time.process_time()
            assessors[name].assess(**arguments)
            seconds_by_model[name] = time.process_time() - start
        timings.append(seconds_by_model)
    seconds = pd.DataFrame(timings)[list(assessors)]

    def ratios(weights: np.ndarray) -> pd.Series:
        """Returns the ratios of the mean times in one resample."""
        means = weighted_means(seconds, weights)
        return means / means.iloc[-1]

    row = resampled_row(title, ratios, seconds.index.to_series(), ".2f")
    return replace(row, values=row.values | {seconds.columns[-1]: "1"}, differences={})


def measure(models: Sequence[Model]) -> Blocks:
    """Returns the table of sizes and times."""
    assessors = {model.name: fiqa_lab.Assessor.load(*model.overrides) for model in models}
    photographs = [np.array(Image.open(path)) for path in lfw_photographs()]
    faces = assessors[models[-1].name].stream(photographs)
    whole = [{"image": image} for image in photographs]
    detected = [
        {"image": image, "face": face.landmarks}
        for image, face in zip(photographs, faces, strict=True)
        if face.status == "ok"
    ]
    sizes = {
        model.name: f"{model.file.stat().st_size / BYTES_PER_MEGABYTE:.2f} MB" for model in models
    }
    return {
        "costs": [
            Row("Size of the file", sizes).in_summary(),
            _time_row("Relative time to crop and score a face", assessors, detected).in_summary(),
            _time_row("Relative time to find, crop and score a face", assessors, whole),
        ]
    }
