"""Measures the reasons that a strict gate gives, where most rejected faces have only slight faults.

python -m experiments.rules.reasons          # prints two tables for FRLL
python -m experiments.rules.reasons train    # prints the first table for LFW's train people
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from PIL import Image

from experiments.common import markdown_table
from experiments.rules.run import frontal_portraits, train_portraits
from experiments.swift.independent_faults import FAULTS_BY_REASON
from fiqa_lab import Assessor
from fiqa_lab.core.advice import LOW_QUALITY
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.rejections import rejection_reasons

SCORERS = ("swift", "swift_open")
REJECTED_SHARE = 0.25  # of the unchanged portraits
STRONGEST_FAULT = 0.2  # on a scale from 0 to 1
#: Faults that look alike count as the same.
SAME_FAULT = {"low_resolution": "blur"}


def reasons_at(result: Assessment, threshold: float) -> tuple[str, ...]:
    """Returns the reasons that a gate without rules gives for a face that is in the frame."""
    if result.score is not None and result.score >= threshold:
        return ()
    return rejection_reasons(result, threshold, [], has_slipped_out=False)


def with_faults(
    assessor: Assessor, pictures: list[Image.Image], clean: list[Assessment], threshold: float
) -> Iterator[tuple[str, Assessment]]:
    """Gives each accepted portrait each kind of fault, mildly. Yields those then scored too low."""
    rng = np.random.default_rng(0)
    for picture, before in zip(pictures, clean, strict=True):
        if reasons_at(before, threshold):
            continue
        for fault, ways in FAULTS_BY_REASON.items():
            add_fault = ways[rng.integers(len(ways))]
            result = assessor.assess(
                add_fault(picture, before, STRONGEST_FAULT * rng.random(), rng)
            )
            if result.score is not None and result.score < threshold:
                yield fault, result


def first_reason_rows(
    scorer: str, rejected: list[tuple[str, Assessment]], threshold: float
) -> Iterator[dict[str, object]]:
    """Yields how often the first reason is the added fault, for clear and slight faults."""
    for title, is_clear in (("0.5 or more", True), ("under 0.5", False)):
        pairs = [
            (fault, reasons_at(result, threshold)[0])
            for fault, result in rejected
            if bool(result.reasons) == is_clear
        ]
        table = pd.DataFrame(pairs, columns=["fault", "reason"]).replace(SAME_FAULT)
        right = (table["fault"] == table["reason"]).sum()
        general = (table["reason"] == LOW_QUALITY).sum()
        yield {
            "Scorer": f"`{scorer}`",
            "Highest cost": title,
            "Rejected": len(table),
            "That fault first": right,
            "Another fault first": len(table) - right - general,
            f"`{LOW_QUALITY}`": general,
        }


def main(task: str = "frll") -> None:
    """Runs one of the two tasks in the module's description."""
    portraits = frontal_portraits()
    if task == "train":
        pictures = [Image.fromarray(portrait.pixels) for portrait in train_portraits()]
    else:
        pictures = [Image.open(path).convert("RGB") for path in portraits["path"]]
    rows = []
    dark = portraits.groupby("race").size().to_frame("Portraits")
    for scorer in SCORERS:
        assessor = Assessor.load(scorer=scorer)
        clean = list(assessor.stream(pictures))
        scores = np.array([result.score for result in clean], float)
        threshold = float(np.quantile(scores, REJECTED_SHARE))
        rejected = list(with_faults(assessor, pictures, clean, threshold))
        rows += first_reason_rows(scorer, rejected, threshold)
        if task != "train":
            # Each portrait is rejected here, by a threshold above its own score.
            told = ["dark" in reasons_at(each, (each.score or 0) + 0.5) for each in clean]
            dark[f"Told `dark` by `{scorer}`"] = (
                portraits.assign(told=told).groupby("race")["told"].sum()
            )
    print(markdown_table(pd.DataFrame(rows)))
    if task != "train":
        print(markdown_table(dark.reset_index()))


if __name__ == "__main__":
    main(*sys.argv[1:])
