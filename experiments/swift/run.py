"""Measures Swift, the default quality scorer, and writes the tables of ``checkpoints/swift.md``.

It measures only what no other experiment does: how Swift copes with faults that it never saw, whom
it discards, and whether its reasons for a low score are right. Its overall results on real
photographs belong to the leaderboard.

AUC_N says how far a scorer lowers a recogniser's false non-match rate (FNMR): 1 is no help, and
lower is better. LFW and CFP are data sets of celebrities, and FRLL is one of studio portraits.

Run it as ``python -m experiments.swift.run``.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

import fiqa_lab
from experiments.common import (
    CFP_TEST,
    DATA,
    FRLL,
    LFW_GROUPS,
    LFW_TEST,
    fill_blocks,
    markdown_table,
    released_scores,
    run_study,
)
from experiments.swift.independent_faults import FAULTS_BY_REASON
from fiqa_lab.report.wording import with_interval
from fiqa_lab.studies.results import Results, where

PAGE = Path(__file__).parents[2] / "checkpoints/swift.md"
SWIFT_VERSIONS = ("swift", "swift_v1")
#: The scorers in the two audits. The confidence intervals are corrected for all of them.
AUDITED_SCORERS = (*SWIFT_VERSIONS, "norm", "file")
#: Reasons that look so much alike that either counts as right.
EQUIVALENT_REASON = {"low_resolution": "blur", "dark": "noise"}
#: How many of LFW's people have a photograph put under each simulated fault.
DEGRADED_PEOPLE = 300
#: A face is poor if its score is below this percentile of Swift's reference faces.
POOR_PERCENTILE = 10
#: A race with fewer portraits than this is left out, as those would be of one person.
LEAST_PORTRAITS = 3


class Check(NamedTuple):
    """One row of the table of reasons.

    Attributes:
        faces: Which faces were checked, in words.
        statement: What was checked for each face, in words.
        holds: For each face, whether the statement is true.
    """

    faces: str
    statement: str
    holds: pd.Series


def study_tables(
    name: str, scorers: Sequence[str], *overrides: str, dataset: Sequence[str] = LFW_TEST
) -> dict[str, pd.DataFrame]:
    """Runs a study with the settings that all of Swift's share, and returns its tables by name."""
    shared = ("aligner=retinaface", "erc.limits=[0.2]")
    return Results.load(run_study(name, scorers, *shared, *overrides, dataset=dataset)).tables


def auc_n_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Returns each scorer's AUC_N on a whole data set, from a study's ``summary`` table."""
    rows = [
        (f"`{row.scorer}`", with_interval(row.auc_n, row.auc_n_low, row.auc_n_high, ".3f"))
        for row in where(summary, attribute="all").itertuples()
    ]
    return pd.DataFrame(rows, columns=["Scorer", "AUC_N (95% confidence interval)"])


def discard_table(gaps_by_dataset: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Returns how many times as often each version of Swift discards each group as the others.

    Women are shown with 10% and 20% of all images discarded, and races with 20%. Men are left out,
    because their ratio is just the inverse of the women's.

    Args:
        gaps_by_dataset: A study's ``gaps`` table for each data set, by the data set's title.
    """
    rows = []
    for dataset, all_gaps in gaps_by_dataset.items():
        gaps = all_gaps.query("group != 'male' and discard > 0.05")
        gaps = gaps[(gaps["attribute"] == "sex") | (gaps["discard"] == 0.2)]
        for (group, discard), group_gaps in gaps.groupby(["group", "discard"], sort=False):
            people = group_gaps["people"].iloc[0]
            cells = {
                "Data set and group (people)": f"{dataset}, {group} ({people:.0f})",
                "Share of all images discarded": f"{discard:.0%}",
            }
            for row in group_gaps[group_gaps["scorer"].isin(SWIFT_VERSIONS)].itertuples():
                text = with_interval(row.ratio, row.ratio_low, row.ratio_high)
                if row.verdict == "shown":
                    text += ", significant"
                cells[f"`{row.scorer}`"] = text
            rows.append(cells)
    return pd.DataFrame(rows)


def errors_by_sex_table(fairness: pd.DataFrame) -> pd.DataFrame:
    """Returns women's and men's discards and errors, before discarding and under each version.

    Args:
        fairness: A study's ``fairness`` table.
    """
    headings = {
        "discarded": "Images discarded, women / men",
        "fnmr": "FNMR of the rest, women / men",
        "total_failure": "Total failure, women / men",
    }
    cases = {
        "No scorer": where(fairness, scorer="swift", discard=0),
        "`swift_v1`": where(fairness, scorer="swift_v1", discard=0.2),
        "`swift`": where(fairness, scorer="swift", discard=0.2),
    }
    rows = []
    for title, case in cases.items():
        values = where(case, attribute="sex").set_index(["measure", "group"])["value"]
        cells = {"Discarded by": title}
        for measure, heading in headings.items():
            cells[heading] = f"{values[measure, 'female']:.1%} / {values[measure, 'male']:.1%}"
        rows.append(cells)
    return pd.DataFrame(rows)


def lfw_test_photographs() -> list[Path]:
    """Returns the first photograph of each of LFW's ``test`` people."""
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'test'")["identity"]
    return [min((DATA / "data/lfw/images" / name).iterdir()) for name in people]


def is_right_reason(given: str, expected: str) -> bool:
    """Returns whether a reason is the expected one, or one that looks just like it."""
    return EQUIVALENT_REASON.get(given, given) == EQUIVALENT_REASON.get(expected, expected)


def simulated_fault_outcomes() -> pd.DataFrame:
    """Puts good photographs under simulated faults, and returns whether Swift names each fault.

    Returns:
        A row for each fault that made a face poor. ``fault`` is the reason that Swift should give,
        and ``is_right`` says whether that was its first reason.
    """
    assessor = fiqa_lab.Assessor.load()
    rng = np.random.default_rng(0)
    rows = []
    for number, path in enumerate(rng.permutation(lfw_test_photographs())[:DEGRADED_PEOPLE]):
        image = Image.open(path)
        clean = assessor.assess(image)
        if clean.percentile is None or clean.percentile < POOR_PERCENTILE:
            continue
        for reason, faults in FAULTS_BY_REASON.items():
            add_fault = faults[number % len(faults)]
            strength = rng.random()
            degraded = assessor.assess(add_fault(image, clean, strength, rng))
            if degraded.status == "ok" and degraded.percentile < POOR_PERCENTILE:
                first_reason = degraded.reasons[0] if degraded.reasons else "none"
                rows.append((reason, is_right_reason(first_reason, reason)))
    return pd.DataFrame(rows, columns=["fault", "is_right"])


def simulated_fault_checks() -> list[Check]:
    """Returns how often the first reason is right, for each simulated fault and for all."""
    outcomes = simulated_fault_outcomes()
    statement = "The first reason is right"
    checks = [
        Check(f"Simulated fault: {fault}", statement, rows["is_right"])
        for fault, rows in outcomes.groupby("fault", sort=False)
    ]
    return [*checks, Check("All simulated faults", statement, outcomes["is_right"])]


def profile_check() -> Check:
    """Returns how often Swift's first reason is ``pose``, for photographs of profiles."""
    images = pd.read_csv(DATA / "data/cfp/images.csv")
    profiles = images.query("split == 'test' and pose == 'profile'")
    scores = fiqa_lab.score([DATA / "data/cfp" / name for name in profiles["image"]])
    is_pose = scores.query("status == 'ok'")["reasons"].str.startswith("pose")
    return Check("CFP's profiles with a face found", "The first reason is `pose`", is_pose)


def portrait_checks() -> list[Check]:
    """Returns how often Swift finds fault with good studio portraits, by race."""
    portraits = pd.read_csv(FRLL / "images.csv").query("view == 'front'")
    scores = fiqa_lab.score([FRLL / name for name in portraits["image"]])
    faces = "FRLL's frontal portraits"
    statements = {
        "It gets any reason": scores["reasons"] != "",
        f"It is below percentile {POOR_PERCENTILE}": scores["percentile"] < POOR_PERCENTILE,
    }
    checks = []
    for statement, holds in statements.items():
        for race, holds_for_race in holds.groupby(portraits["race"].to_numpy()):
            if len(holds_for_race) >= LEAST_PORTRAITS:
                checks.append(Check(f"{faces}: {race}", statement, holds_for_race))
    is_dark = scores["reasons"].str.contains("dark")
    return [*checks, Check(faces, "It gets the reason `dark`", is_dark)]


def reason_table() -> pd.DataFrame:
    """Returns every check of Swift's reasons, with the share of the faces for which it holds."""
    rows = [
        (check.faces, len(check.holds), check.statement, f"{check.holds.mean():.0%}")
        for check in (*simulated_fault_checks(), profile_check(), *portrait_checks())
    ]
    headings = ["Faces", "Number of faces", "What is checked for each face", "Share of the faces"]
    return pd.DataFrame(rows, columns=headings)


def main() -> None:
    """Runs three studies and the checks of the reasons, and writes four tables into the page."""
    cfp_overrides = (released_scores("cfp"), "recognizer=edgeface", "groups=[sex]")
    lfw_overrides = (released_scores("lfw"), "recognizer=facenet_casia", *LFW_GROUPS)
    unseen_overrides = ("recognizer=edgeface", "degradation=unseen", "groups=[]")
    cfp = study_tables("swift_cfp", AUDITED_SCORERS, *cfp_overrides, dataset=CFP_TEST)
    lfw = study_tables("swift_lfw", AUDITED_SCORERS, *lfw_overrides)
    unseen_faults = study_tables("swift_unseen", SWIFT_VERSIONS, *unseen_overrides)
    fill_blocks(
        PAGE,
        areas=markdown_table(auc_n_table(unseen_faults["summary"])),
        discards=markdown_table(discard_table({"LFW": lfw["gaps"], "CFP": cfp["gaps"]})),
        price=markdown_table(errors_by_sex_table(lfw["fairness"])),
        reasons=markdown_table(reason_table()),
    )


if __name__ == "__main__":
    main()
