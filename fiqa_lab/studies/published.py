"""Puts two papers' results beside ours, if a study used the same data set and methods as a paper.

- Babnik and Štruc, "Assessing Bias in Face Image Quality Assessment", used the data sets BFW and
  IJB-C. ``published_bias.csv`` is their Table II. It gives AUC_N: a recogniser's average error
  rate while image pairs are discarded, the lowest-quality first, divided by its error rate at the
  start. So 1 means that discarding did not help, and lower is better.
- Onaran, Sarıtaş and Ekenel, "Impact of Face Alignment on Face Image Quality", compared the scores
  of *cropped* faces, which are only cut out, with those of *aligned* faces, which are also turned
  and scaled to put the eyes at fixed places. ``published_alignment.csv`` is their Table 1. It also
  has the approximate mean scores that their text quotes for Figures 4 and 5.

A *study* is one run of ``eval``, which evaluates quality *scorers* with face *recognisers*. The
*true accept rate* is the share of same-person pairs that a recogniser matches. The *false accept
rate* is the share of different-person pairs that it matches.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.studies.results import where
from fiqa_lab.studies.schema import Tables

#: Babnik and Štruc's Table I: the true accept rate on IJB-C at a false accept rate of 1e-4.
TAR_ON_IJBC = {"arcface_r100": 0.953, "vggface2": 0.862, "facenet": 0.753}
# Babnik and Štruc do not say exactly how they computed AUC_N, so these two values are our guesses.
# "refit" means that the similarity needed for a match is set again after each step of discarding.
BIAS_PAPER_CONVENTION = "refit"
BIAS_PAPER_LIMIT = 0.8  # the discarded share up to which the area is taken


def bias_paper_areas() -> pd.DataFrame:
    """Returns Babnik and Štruc's Table II, with a row for each recogniser, scorer and group."""
    wide = pd.read_csv(Path(__file__).with_name("published_bias.csv"))
    return wide.melt(["recognizer", "scorer"], var_name="group", value_name="published")


def published_table(dataset: str, tables: Tables) -> pd.DataFrame | None:
    """Returns our figures beside a paper's, or ``None`` if no paper gives any of them.

    Args:
        dataset: The name of the data set. The comparison holds only if the study used all of its
            images, and added no simulated damage.
        tables: The study's tables.
    """
    if "alignment" in tables:
        table = _beside_alignment_paper(dataset, tables["alignment"])
    elif dataset == "bfw":
        table = _beside_bfw_areas(tables["summary"])
    elif dataset == "ijbc":
        table = _beside_ijbc_accept_rates(tables["verification"])
    else:
        return None
    return table if len(table) else None


def _beside_bfw_areas(summary: pd.DataFrame) -> pd.DataFrame:
    """Joins our AUC_N on BFW to the paper's, and ranks the scorers by each."""
    measured = where(summary, convention=BIAS_PAPER_CONVENTION, limit=BIAS_PAPER_LIMIT)
    table = measured[["recognizer", "aligner", "scorer", "group", "auc_n"]].merge(
        bias_paper_areas()
    )
    ranks = table.groupby(["recognizer", "aligner", "group"])[["auc_n", "published"]].rank()
    return table.assign(rank=ranks["auc_n"], published_rank=ranks["published"])


def _beside_ijbc_accept_rates(verification: pd.DataFrame) -> pd.DataFrame:
    """Joins our true accept rates on IJB-C to the paper's, for the recognisers that it used."""
    table = where(verification, attribute="all")[["recognizer", "aligner", "tar_at_1e-4"]]
    table = table.assign(published=table["recognizer"].map(TAR_ON_IJBC))
    return table.dropna(subset="published")


def _beside_alignment_paper(dataset: str, alignment: pd.DataFrame) -> pd.DataFrame:
    """Joins our mean scores to the paper's, and says whether cropping lowers ours too.

    The values themselves cannot be compared, as the paper rescales the scores of the methods
    SER-FIQ and SDD-FIQA. The data set SCface has photographs from three distances. There the table
    also ranks the distances by their aligned faces' mean score, and says whether our rank for each
    is the same as the paper's.
    """
    published = pd.read_csv(Path(__file__).with_name("published_alignment.csv"))
    published = published[published["dataset"] == dataset].drop(columns="dataset")
    shared_keys = ["scorer", "detector", "group"]
    measured = alignment[["recognizer", *shared_keys, "mean_aligned", "mean_cropped"]]
    table = measured.merge(published, on=shared_keys, suffixes=("", "_published"))
    # In the paper, cropping always lowers the mean score. So we agree wherever it lowers ours.
    table["same_direction"] = np.where(table["mean_aligned"] > table["mean_cropped"], "yes", "no")
    if dataset == "scface" and len(table):  # its groups are distances from the camera
        by_setting = table.groupby(["recognizer", "scorer", "detector"])
        ranks = by_setting[["mean_aligned", "mean_aligned_published"]].rank()
        ranks_agree = ranks.nunique(axis=1) == 1  # the two columns are our rank and the paper's
        table["same_order_of_distances"] = np.where(ranks_agree, "yes", "no")
    return table
