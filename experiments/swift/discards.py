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
from fiqa_lab.models.shared.grades import CLEAR, SEVERE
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
    return pd.concat(tables, ignore_index=True).query("group != 'male'")


def _group_title(group: str) -> str:
    """Returns a group's label in words."""
    return {"female": "women", "male": "men"}.get(group) or race_title(group)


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


def _significant_groups(gaps: pd.DataFrame) -> dict[str, str]:
    """Returns each model's groups that have a significant gap at any threshold, in words."""
    groups = gaps["dataset"] + "'s " + gaps["group"].map(_group_title)
    findings = (groups + np.where(gaps["ratio"] > 1, " (more)", " (fewer)")).where(
        gaps["verdict"] == "shown"
    )
    by_model = findings.groupby(gaps["scorer"].to_numpy(), sort=False)
    return {str(name): ", ".join(found.dropna().unique()) or "none" for name, found in by_model}


def _widest_gaps(gaps: pd.DataFrame) -> dict[str, str]:
    """Returns each model's ratio that is furthest from 1 at ``HEADLINE_DISCARD``, in words."""
    widest = {}
    for name, of_model in gaps.query("discard == @HEADLINE_DISCARD").groupby("scorer", sort=False):
        gap = of_model.iloc[np.log(of_model["ratio"]).abs().argmax()]
        widest[str(name)] = f"{gap['ratio']:.2f}, {gap['dataset']}'s {_group_title(gap['group'])}"
    return widest


def _profile_rows(fairface: pd.DataFrame) -> list[Row]:
    """Returns the share of each of FairFace's groups whose pose is graded as severe."""
    is_severe = fairface["fault_pose"] == SEVERE
    rows = []
    for column in ("sex", "race"):
        for group, marks in is_severe.groupby(fairface[column]):
            share = {"Severely turned": f"{marks.mean():.0%}"}
            rows.append(Row(_group_title(str(group)), share, faces=str(len(marks))))
    return rows


def measure(models: Sequence[Model]) -> Blocks:
    """Returns the tables of each group's discards, and of how often its heads are turned."""
    fairface = fairface_test().rename(columns={"image": "identity"})
    unturned = fairface[fairface["fault_pose"] < CLEAR].reset_index()
    lfw_gaps = _gaps(models, "LFW", _lfw_test(), "sex")
    fairface_gaps = _gaps(models, "FairFace", fairface, "sex", "race")
    gaps = pd.concat([lfw_gaps, fairface_gaps], ignore_index=True)
    unturned_gaps = _gaps(models, "FairFace", unturned, "sex", "race")
    widest = f"Ratio of discards furthest from 1, with {HEADLINE_DISCARD:.0%} discarded"
    overview = [
        Row("Groups with a significant gap in discards", _significant_groups(gaps)),
        Row("The same on FairFace, without turned heads", _significant_groups(unturned_gaps)),
        Row(widest, _widest_gaps(gaps)),
    ]
    return {
        "discards": _gap_rows(gaps) + [row.in_summary() for row in overview],
        "profiles": _profile_rows(fairface),
    }
