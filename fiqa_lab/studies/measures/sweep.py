"""Measures how quality scores change as faces are misaligned on purpose, by growing amounts.

An *aligner* turns and scales a face so that its landmarks (eyes, nose and mouth) lie at standard
places. A *fault* disturbs that: it shifts, turns or scales the result, or adds noise to the
landmarks. A *scorer* then gives the face a quality score. Some scorers use a face recogniser to do
so. The table of results therefore has separate rows for each recogniser.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from fiqa_lab.config.options import AlignmentOptions, EvalOptions
from fiqa_lab.core.aligner import Aligner, Misalignment
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.measures.cropping import score_changes
from fiqa_lab.studies.schema import table_from_rows

#: The amount of each fault that leaves a face as it is.
NO_FAULT = {"shift": 0, "rotation": 0, "scale": 1, "landmark_noise": 0}


def sweep_table(
    systems: list[System],
    has_face: np.ndarray,
    aligner: Aligner,
    dataset: Dataset,
    options: EvalOptions,
) -> pd.DataFrame:
    """Scores a sample of faces under every fault and amount, and returns the table ``sweep``.

    Each row compares one scorer's scores under one fault with its scores of the well-aligned faces.
    The table is empty if the setting ``alignment.sweep_images`` is 0.

    Args:
        systems: The study's outputs for each recogniser, from which the scorers are taken. A scorer
            is skipped if it never looks at the image, as when it reads its scores from a file.
        has_face: Marks the data set's images from which the sample may be drawn.
        aligner: The aligner whose work is disturbed.
    """
    assert options.alignment
    if not options.alignment.sweep_images:
        return table_from_rows("sweep", [])
    shuffled = np.random.default_rng(options.seed).permutation(np.flatnonzero(has_face))
    chosen = shuffled[: options.alignment.sweep_images]
    sample = dataset.select(np.isin(np.arange(len(dataset)), chosen))
    scorers = {}
    for system in systems:
        for name, rating in system.ratings.items():
            if rating.scorer.needs_pixels:
                scorers[system.recognizer, name] = rating.scorer

    # `pipeline.score` computes nothing yet, and returns a getter function. After `pipeline.run` has
    # computed everything in one pass, calling a getter returns its scores, keyed by scorer name.
    from fiqa_lab.pipeline.pipeline import Pipeline  # It imports PyTorch.

    pipeline = Pipeline(sample, options)
    clean_getters = {}
    faulty_getters = {}
    for (recognizer, name), scorer in scorers.items():
        clean_getters[recognizer, name] = pipeline.score(scorer, aligner)
        for fault, amount in _faults_and_amounts(options.alignment):
            misaligned = _misaligned(aligner, fault, amount, options.seed)
            faulty_getters[recognizer, name, fault, amount] = pipeline.score(scorer, misaligned)
    pipeline.run()

    rows = []
    person = sample.person_numbers()
    for (recognizer, name, fault, amount), faulty_getter in faulty_getters.items():
        clean = clean_getters[recognizer, name]()[name].values
        faulty = faulty_getter()[name].values
        used = np.isfinite(clean) & np.isfinite(faulty)
        # The NaN stands for a quality threshold, which none of the columns below depends on.
        changes = score_changes(clean[used], faulty[used], person[used], np.nan, options)
        rows.append(
            {
                "recognizer": recognizer,
                "scorer": name,
                "detector": aligner.name,
                "fault": fault,
                "amount": amount,
                "images": used.sum(),
                "mean": changes.get("mean_cropped", np.nan),  # the mean of `faulty`
                # The mean drop in score, in standard deviations of `clean`.
                "shift_sd": changes.get("shift_sd", np.nan),
                "spearman": changes.get("spearman", np.nan),
            }
        )
    return table_from_rows("sweep", rows)


def _faults_and_amounts(settings: AlignmentOptions) -> Iterator[tuple[str, float]]:
    """Yields each fault at each amount in rising order, including the amount that does nothing."""
    for fault, amounts in settings.sweep.items():
        for amount in sorted({NO_FAULT[fault], *amounts}):
            yield fault, amount


def _misaligned(aligner: Aligner, fault: str, amount: float, seed: int) -> Aligner:
    """Returns an aligner that makes this fault, or the same one if the amount does nothing."""
    if amount == NO_FAULT[fault]:
        return aligner
    return replace(aligner, misalignment=Misalignment(**{fault: amount}, seed=seed))
