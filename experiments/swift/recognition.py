"""Measures how far each model lowers a recogniser's errors, by the leaderboard's protocol.

AUC_N says how far discarding lowers the false non-match rate (FNMR): 1 is no help, and lower is
better. LFW and CFP are data sets of celebrities. Faces are aligned with the detector RetinaFace.
"""

from collections.abc import Sequence

import pandas as pd

from experiments.common import CFP_TEST, LFW_TEST
from experiments.swift.models import Model, study_overrides, study_tables
from experiments.swift.rows import RESAMPLES, Blocks, Row, row_from_draws
from fiqa_lab.studies.results import where

#: The settings of ``experiments/leaderboard/grid.yaml``.
PROTOCOL = ("aligner=retinaface", "pairs=all", "erc.limits=[0.2]", f"erc.resamples={RESAMPLES}")
PRICE_DISCARD = 0.2
PRICE_MEASURES = {
    "discarded": "Images discarded",
    "fnmr": "FNMR of the rest",
    "total_failure": "Total failure",
}


def _area_row(title: str, tables: dict[str, pd.DataFrame], names: list[str]) -> Row:
    """Returns each named model's AUC_N in a study, with its paired difference from the last."""
    areas = where(tables["summary"], attribute="all").set_index("scorer")["auc_n"]
    draws = tables["resamples"].pivot(index="resample", columns="scorer", values="auc_n")
    return row_from_draws(title, areas[names], draws, ".3f")


def _price_rows(fairness: pd.DataFrame, names: list[str]) -> list[Row]:
    """Returns women's and men's discards and errors, without a scorer and under each model.

    Args:
        fairness: A study's ``fairness`` table.
        names: The models' names.
    """
    cases = {"No scorer": where(fairness, scorer=names[0], discard=0)}
    cases |= {name: where(fairness, scorer=name, discard=PRICE_DISCARD) for name in names}
    rows = []
    for measure, title in PRICE_MEASURES.items():
        for sex, people in {"female": "women", "male": "men"}.items():
            values = {}
            for name, case in cases.items():
                (cell,) = where(case, attribute="sex", group=sex, measure=measure).itertuples()
                values[name] = f"{cell.value:.1%}"
            rows.append(Row(f"{title}: {people}", values))
    return rows


def measure(models: Sequence[Model]) -> Blocks:
    """Runs three studies, and returns the tables of AUC_N and of the price of equal discards."""
    names = [model.name for model in models]
    shared = (*PROTOCOL, *study_overrides(models))
    by_edgeface = (*shared, "recognizer=edgeface", "groups=[]")
    # The table of the price has no tests, so no labels are shuffled.
    by_sex = ("groups=[sex]", "erc.shuffles=0")
    cfp = study_tables("cfp", *CFP_TEST, *by_edgeface)
    lfw = study_tables("lfw", *LFW_TEST, *shared, "recognizer=facenet_casia", *by_sex)
    unseen = study_tables("unseen", *LFW_TEST, *by_edgeface, "degradation=unseen")
    return {
        "areas": [
            _area_row("AUC_N on CFP, with EdgeFace", cfp, names).in_summary(),
            _area_row("AUC_N on LFW, with FaceNet", lfw, names).in_summary(),
            _area_row("AUC_N on LFW under unseen simulated faults, with EdgeFace", unseen, names),
        ],
        "price": _price_rows(lfw["fairness"], names),
    }
