"""The two studies' published figures, set beside ours wherever the setting is theirs.

``published_bias.csv`` is Table II of Babnik and Štruc. ``published_alignment.csv`` is Table 1 of
Onaran, Sarıtaş and Ekenel, with the rough means that their text gives for Figures 4 and 5.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.studies.quality import Tables

TAR_ON_IJBC = {"arcface_r100": 0.953, "vggface2": 0.862, "facenet": 0.753}  # Table I, at FAR 1e-4


def table_two() -> pd.DataFrame:
    wide = pd.read_csv(Path(__file__).with_name("published_bias.csv"))
    return wide.melt(["recognizer", "scorer"], var_name="group", value_name="published")


def beside_published(dataset: str, tables: Tables) -> pd.DataFrame | None:
    """Our figures and the paper's for a whole, undegraded data set that a paper used."""
    if "alignment" in tables:
        found = _alignment(dataset, tables["alignment"])
    elif dataset == "bfw":
        ours = tables["summary"].query("convention == 'refit' and limit == 0.8")
        found = ours[["recognizer", "aligner", "scorer", "group", "auc_n"]].merge(table_two())
        ranks = found.groupby(["recognizer", "aligner", "group"])[["auc_n", "published"]].rank()
        found = found.assign(rank=ranks["auc_n"], published_rank=ranks["published"])
    elif dataset == "ijbc":
        ours = tables["verification"].query("attribute == 'all'")
        found = ours[["recognizer", "aligner", "tar_at_1e-4"]]
        found = found.assign(published=found["recognizer"].map(TAR_ON_IJBC)).dropna(
            subset="published"
        )
    else:
        return None
    return found if len(found) else None


def _alignment(dataset: str, ours: pd.DataFrame) -> pd.DataFrame:
    """The scales differ, as the paper squashes SER-FIQ and divides SDD-FIQA: compare direction."""
    theirs = pd.read_csv(Path(__file__).with_name("published_alignment.csv"))
    theirs = theirs[theirs.pop("dataset") == dataset]
    keys = ["recognizer", "scorer", "detector", "group"]
    both = ours[[*keys, "mean_aligned", "mean_cropped"]].merge(
        theirs, on=keys[1:], suffixes=("", "_published")
    )
    # In the paper every cropped mean is the lower one, including those it only shows as a plot.
    both["same_direction"] = np.where(both["mean_aligned"] > both["mean_cropped"], "yes", "no")
    if dataset == "scface" and len(both):
        ranks = both.groupby(keys[:3])[["mean_aligned", "mean_aligned_published"]].rank()
        both["same_order_of_distances"] = np.where(ranks.nunique(axis=1) == 1, "yes", "no")
    return both
