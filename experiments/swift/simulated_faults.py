"""Checks Swift's reasons on photographs of the data set LFW under simulated faults.

All models see the same degraded photographs. A face counts for a model if the fault made it poor:
that model rates it poor with the fault, and not without. So the models' counts differ.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import fiqa_lab
from experiments.common import DATA
from experiments.swift.independent_faults import FAULTS_BY_REASON
from experiments.swift.independent_lighting import LIGHT_AND_COLOUR_FAULTS
from experiments.swift.models import POOR_PERCENTILE, Model, assess, found_by_all
from experiments.swift.real_faults import SAME_AS_BLUR
from experiments.swift.rows import SEED, Blocks, share_row

PEOPLE = 300
#: Reasons that look so much alike that either counts as right.
EQUIVALENT_REASON = SAME_AS_BLUR | {"dark": "noise"}


def lfw_photographs() -> list[Path]:
    """Returns the first photograph of each of ``PEOPLE`` of LFW's ``test`` people."""
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'test'")["identity"]
    drawn = np.random.default_rng(SEED).permutation(people)[:PEOPLE]
    return [min((DATA / "data/lfw/images" / name).iterdir()) for name in drawn]


def _degraded_results(models: Sequence[Model], paths: Sequence[Path]) -> pd.DataFrame:
    """Returns the results of ``assess`` under each fault, indexed by the fault and the photograph.

    The baseline's detector says where each face is, and so where a fault is placed.
    """
    faces = list(fiqa_lab.Assessor.load(*models[-1].overrides).stream(paths))
    results = {}
    for reason, faults in (FAULTS_BY_REASON | LIGHT_AND_COLOUR_FAULTS).items():
        rng = np.random.default_rng([SEED, *reason.encode()])
        degraded = []
        for number, (path, face) in enumerate(zip(paths, faces, strict=True)):
            add_fault = faults[number % len(faults)]
            with Image.open(path) as image:
                degraded.append(np.array(add_fault(image, face, rng.random(), rng)))
        results[reason] = assess(models, degraded)
    return pd.concat(results, names=["fault", "photograph"])


def measure(models: Sequence[Model]) -> Blocks:
    """Returns how often the first reason names a simulated fault."""
    paths = lfw_photographs()
    clean = assess(models, paths)
    clean = clean[found_by_all(clean)]
    results = _degraded_results(models, [paths[row] for row in clean.index])
    results = results[found_by_all(results)]
    cases = results.index.to_frame()
    fault = cases["fault"]
    people = cases["photograph"]
    was_good = clean["percentile"].iloc[people].to_numpy() >= POOR_PERCENTILE
    made_poor = (results["percentile"] < POOR_PERCENTILE) & was_good

    def is_right(equivalents: dict[str, str]) -> pd.DataFrame:
        """Returns whether each first reason is the fault, or is equivalent to it."""
        return results["first_reason"].replace(equivalents).eq(fault.replace(equivalents), axis=0)

    lenient = is_right(EQUIVALENT_REASON)
    rows = [
        share_row(f"`{name}`", lenient[fault == name], people, made_poor)
        for name in FAULTS_BY_REASON
    ]
    is_damage = fault.isin(list(FAULTS_BY_REASON))
    together = share_row("Those seven together", lenient[is_damage], people, made_poor)
    rows.append(together.in_summary("First reason right: seven simulated faults"))
    title = "Those seven, if `dark` and `noise` must be told apart"
    rows.append(share_row(title, is_right(SAME_AS_BLUR)[is_damage], people, made_poor))
    # These faults seldom make a face poor, so they are also measured on all faces.
    for name in LIGHT_AND_COLOUR_FAULTS:
        rows.append(share_row(f"`{name}`", lenient[fault == name], people, made_poor))
        rows.append(share_row(f"`{name}`, whatever the score", lenient[fault == name], people))
    is_pose = results["first_reason"][fault == "uneven_light"] == "pose"
    rows.append(share_row("`uneven_light` wrongly called `pose`", is_pose, people, made_poor))
    return {"simulated": rows}
