"""Runs the bias study on the data set LFW, and writes its tables into the README beside this.

The study, after Babnik and Štruc, asks whom each quality scorer discards, and how much it helps a
face recogniser for each group. AUC_N measures that help: 1 is none, and lower is better. R_B, the
relative bias, is how much higher one group's AUC_N is than the best group's.

Run it as ``python -m experiments.bias.run``.
"""

from pathlib import Path

import pandas as pd

from experiments.common import (
    FRLL,
    LFW_GROUPS,
    RUNS,
    TWO_RECOGNIZERS,
    copy_results,
    fill_blocks,
    markdown_table,
    released_scores,
    run_study,
)
from fiqa_lab.report.wording import with_interval
from fiqa_lab.studies.published import bias_paper_areas
from fiqa_lab.studies.results import Results, where

HERE = Path(__file__).parent
PAPER_SCORERS = ("brisque", "niqe", "rankiqa", "sdd", "magface", "crfiqa", "serfiq", "faceqan")
#: The version of Swift that is measured. Swift's own page has its figures for LFW with FaceNet.
SWIFT = "swift_v2"
LFW_SCORERS = (SWIFT, *PAPER_SCORERS, "diffiqa_r", "norm", "file", "random")
PORTRAIT_SCORERS = (SWIFT, "swift_v1", "norm", "sdd", "crfiqa")
#: The leaderboard gives the overall AUC_N with FaceNet of these scorers, and of the released ones.
ON_LEADERBOARD = ("brisque", "niqe", "serfiq", "norm", "random")
FACENET = "facenet_casia"
#: The share of all images that is discarded in the tables of who is discarded.
DISCARD_SHARE = 0.2
#: The convention of the curve, and the share of pairs up to which its area is taken.
USUAL_AREA = {"convention": "fixed", "limit": 0.2}
PAPER_AREA = {"convention": "refit", "limit": 0.8}


def lfw_tables() -> dict[str, pd.DataFrame]:
    """Runs the study on LFW, copies two results beside this script, and returns all its tables."""
    overrides = ("experiment=bias", TWO_RECOGNIZERS, "aligner=retinaface", *LFW_GROUPS)
    folder = run_study("bias", LFW_SCORERS, *overrides, released_scores("lfw"))
    copy_results(folder, HERE, tables=["remedies"], figures=["answer"])
    return Results.load(folder).tables


def portrait_gaps() -> pd.DataFrame:
    """Audits the frontal portraits of the Face Research Lab London set, and returns ``gaps``."""
    frontal = pd.read_csv(FRLL / "images.csv", dtype=str).query("view == 'front'")
    listing = RUNS / "frll.csv"
    frontal.to_csv(listing, index=False)
    dataset = ("dataset=table", f"dataset.path={listing}", f"dataset.root={FRLL}")
    overrides = ("recognizer=mobilefacenet", "aligner=retinaface", "groups=[sex,race,age]")
    folder = run_study("bias_frll", PORTRAIT_SCORERS, *overrides, dataset=dataset)
    return Results.load(folder).tables["gaps"]


def ratio_cell(gaps: pd.DataFrame, scorer: str, group: str) -> str:
    """Returns how many times as often a scorer discards a group, in bold if that is significant."""
    row = where(gaps, scorer=scorer, group=group, discard=DISCARD_SHARE).iloc[0]
    text = with_interval(row["ratio"], row["ratio_low"], row["ratio_high"], ".1f")
    return f"**{text}**" if row["verdict"] == "shown" else text


def auc_n_cell(summary: pd.DataFrame, **keys: object) -> str:
    """Returns the AUC_N, with its confidence interval, of the row that has these values."""
    row = where(summary, **keys).iloc[0]
    return with_interval(row["auc_n"], row["auc_n_low"], row["auc_n_high"])


def discard_table(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Returns how many times as often each scorer discards each of LFW's groups as the others.

    Swift is left out, because its own page has its figures.
    """
    gaps = where(tables["gaps"], recognizer=FACENET)
    headings = {
        "female": "Women",
        "asian": "Asian people",
        "black": "Black people",
        "white": "White people",
    }
    rows = []
    for scorer in tables["summary"]["scorer"].unique():
        if scorer != SWIFT:
            cells = {title: ratio_cell(gaps, scorer, group) for group, title in headings.items()}
            rows.append({"Scorer": f"`{scorer}`"} | cells)
    return pd.DataFrame(rows)


def portrait_table(gaps: pd.DataFrame) -> pd.DataFrame:
    """Returns how many times as often each scorer discards each group of the studio portraits.

    Men are left out, because their ratio is just the inverse of the women's.
    """
    rows = []
    for row in gaps.query("group != 'male'").drop_duplicates("group").itertuples():
        title = f"{row.attribute}: {row.group} ({row.people:.0f})"
        cells = {f"`{scorer}`": ratio_cell(gaps, scorer, row.group) for scorer in PORTRAIT_SCORERS}
        rows.append({"Group (people)": title} | cells)
    return pd.DataFrame(rows)


def auc_n_table(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Returns how much each scorer helps each recogniser, and how that differs between sexes."""
    by_sex = where(
        tables["fairness"], recognizer=FACENET, attribute="sex", limit=USUAL_AREA["limit"]
    )
    rows = []
    for scorer, summary in where(tables["summary"], **USUAL_AREA).groupby("scorer", sort=False):
        if scorer == SWIFT:
            with_facenet = "on Swift's page"
        elif scorer in ON_LEADERBOARD or scorer.startswith("released_"):
            with_facenet = "on the leaderboard"
        else:
            with_facenet = auc_n_cell(summary, recognizer=FACENET, group="all")
        with_mobilefacenet = auc_n_cell(summary, recognizer="mobilefacenet", group="all")
        auc_n = where(summary, recognizer=FACENET).set_index("group")["auc_n"]
        # Only R_B's rows have a limit. The sex that is helped more has an R_B of 0.
        r_b = where(by_sex, scorer=scorer)[["value", "p_value"]].max()
        rows.append(
            {
                "Scorer": f"`{scorer}`",
                "AUC_N with MobileFaceNet": with_mobilefacenet,
                "AUC_N with FaceNet": with_facenet,
                "AUC_N with FaceNet, women / men": f"{auc_n['female']:.2f} / {auc_n['male']:.2f}",
                "R_B at equal start (p-value)": f"{r_b['value']:.0%} ({r_b['p_value']:.2f})",
            }
        )
    return pd.DataFrame(rows)


def paper_comparison_table(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Returns our AUC_N with FaceNet beside that in the paper's Table II, for its eight scorers."""
    published = where(bias_paper_areas(), recognizer="facenet").set_index(["scorer", "group"])[
        "published"
    ]
    summary = where(tables["summary"], recognizer=FACENET, **PAPER_AREA)
    rows = []
    for scorer in summary["scorer"].unique():
        if scorer not in PAPER_SCORERS:
            continue
        cells = {"Scorer": f"`{scorer}`"}
        for group, title in {"all": "Everyone", "male": "Men", "female": "Women"}.items():
            cells[f"{title}, our study"] = auc_n_cell(summary, scorer=scorer, group=group)
            cells[f"{title}, the paper"] = f"{published[scorer, group]:.3f}"
        rows.append(cells)
    return pd.DataFrame(rows)


def main() -> None:
    """Runs both studies, and writes their four tables into the page."""
    tables = lfw_tables()
    fill_blocks(
        HERE / "README.md",
        ours=markdown_table(auc_n_table(tables)),
        discards=markdown_table(discard_table(tables)),
        beside=markdown_table(paper_comparison_table(tables)),
        frll=markdown_table(portrait_table(portrait_gaps())),
    )


if __name__ == "__main__":
    main()
