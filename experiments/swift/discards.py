"""Audits whom each model discards: by sex on LFW, and by sex and race on FairFace.

Each model's scores, with the default detector, are written as a gate's log, which ``eval`` audits.
A photograph without a face counts as discarded. Each model has an audit of its own, as a user's
would: one audit of all the models would correct for more comparisons, and so find fewer gaps.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments.common import DATA
from experiments.swift.models import STUDIES, Model, assess, study_tables
from experiments.swift.real_faults import fairface_test, race_title
from experiments.swift.rows import Blocks, Row
from fiqa_lab.report.wording import with_interval

#: The words for each of an audit's verdicts.
VERDICTS = {
    "shown": "**significant**",
    "within margin": "too small to matter",
    "not shown either way": "not significant",
}
HEADLINE_DISCARD = 0.2


def _lfw_test() -> pd.DataFrame:
    """Returns LFW's ``test`` images, with their ``path``, ``identity`` and ``sex``."""
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'test'")
    paths = [sorted((DATA / "data/lfw/images" / name).iterdir()) for name in people["identity"]]
    return people.assign(path=paths).explode("path", ignore_index=True)


def _gaps(models: Sequence[Model], title: str, images: pd.DataFrame, *groups: str) -> pd.DataFrame:
    """Returns the ``gaps`` tables of all the models' audits of one data set.

    Men are left out, because their ratio is just the inverse of the women's.

    Args:
        models: The models to audit.
        title: The data set's name.
        images: Each image's ``path`` and ``identity``, and its labels.
        groups: The columns of labels whose groups are compared.
    """
    scores = assess(models, images["path"].tolist())["score"]
    STUDIES.mkdir(parents=True, exist_ok=True)
    tables = []
    for name in scores.columns:
        study = f"audit_{title.lower()}_{name}"
        log = STUDIES / f"{study}.csv"
        images[["identity", *groups]].assign(score=scores[name]).to_csv(log, index=False)
        settings = ("dataset=scores", f"dataset.path={log}", f"groups=[{','.join(groups)}]")
        tables.append(study_tables(study, *settings)["gaps"].assign(scorer=name, dataset=title))
    return pd.concat(tables).query("group != 'male'")


def _group_title(group: str) -> str:
    """Returns a group's label in words."""
    return "women" if group == "female" else race_title(group)


def _gap_rows(gaps: pd.DataFrame) -> list[Row]:
    """Returns how many times as often each model discards each group as the other groups."""
    rows = []
    for (dataset, discard, group), of_group in gaps.groupby(
        ["dataset", "discard", "group"], sort=False
    ):
        values = {
            gap.scorer: f"{with_interval(gap.ratio, gap.ratio_low, gap.ratio_high)}, "
            + VERDICTS[gap.verdict]
            for gap in of_group.itertuples()
        }
        title = f"{dataset}, {discard:.0%} discarded: {_group_title(group)}"
        rows.append(Row(title, values, faces=f"{of_group['images'].iloc[0]:,.0f}"))
    return rows


def _overview_rows(gaps: pd.DataFrame) -> list[Row]:
    """Returns the groups that have a significant gap at any threshold, and the most unequal one."""
    significant = {}
    widest = {}
    for name, of_model in gaps.groupby("scorer", sort=False):
        groups = of_model["dataset"] + "'s " + of_model["group"].map(_group_title)
        directions = np.where(of_model["ratio"] > 1, " (more)", " (fewer)")
        findings = (groups + directions)[of_model["verdict"] == "shown"]
        significant[name] = ", ".join(findings.unique()) or "none"
        at_headline = of_model.assign(label=groups).query("discard == @HEADLINE_DISCARD")
        gap = at_headline.iloc[np.log(at_headline["ratio"]).abs().argmax()]
        widest[name] = f"{gap['ratio']:.2f}, {gap['label']}"
    return [
        Row("Groups with a significant gap in discards", significant).in_summary(),
        Row(f"Ratio furthest from 1, with {HEADLINE_DISCARD:.0%} discarded", widest).in_summary(
            f"Ratio of discards furthest from 1, with {HEADLINE_DISCARD:.0%} discarded"
        ),
    ]


def measure(models: Sequence[Model]) -> Blocks:
    """Returns the table of each group's discards."""
    fairface = fairface_test().rename(columns={"image": "identity"})
    lfw_gaps = _gaps(models, "LFW", _lfw_test(), "sex")
    fairface_gaps = _gaps(models, "FairFace", fairface, "sex", "race")
    gaps = pd.concat([lfw_gaps, fairface_gaps], ignore_index=True)
    return {"discards": _gap_rows(gaps) + _overview_rows(gaps)}
