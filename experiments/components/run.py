"""Measures the quality components on real faces, and writes the tables of the README beside this.

The components of ISO/IEC 29794-5 are separate measures of light, pose and framing, each from 0 to
100. OFIQ is the standard's reference software. AUC_N says how far discarding by a component lowers
a recogniser's errors: 1 is no help, and lower is better. The studio portraits are those of the Face
Research Lab London set (FRLL).

Run it as ``python -m experiments.components.run``.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import fiqa_lab
from experiments.common import (
    CFP_TEST,
    DATA,
    FRLL,
    LFW_GROUPS,
    fill_blocks,
    markdown_table,
    run_study,
)
from fiqa_lab.components.mappings import LATER_OFIQ_NAMES
from fiqa_lab.components.measure import COMPONENT_NAMES
from fiqa_lab.studies.results import Results, where

PAGE = Path(__file__).parent / "README.md"
SCORERS = ("components", "swift_v2")
STUDY_OVERRIDES = ("aligner=retinaface", "erc.limits=[0.2]")
#: These switch off the two optional networks: for dense landmarks, and for the background.
NO_MESH = "scorer.components.mesh=false"
NO_SEGMENTER = "scorer.components.segmenter=false"
#: What stands before a component's name in the names of scorers and of columns.
PREFIX = "components."
EXPOSURE_COMPONENTS = [
    "LuminanceMean",
    "UnderExposurePrevention",
    "DynamicRange",
    "UnclippedFace",
    "EyeWhiteLevel",
]
FRONTAL_PORTRAITS = pd.read_csv(FRLL / "images.csv").query("view == 'front'")
FRONTAL_PORTRAITS_PER_PERSON = 2
#: A race with fewer portraits than this is left out of the table on exposure.
LEAST_PORTRAITS = 10
#: A rank correlation is given only if both sides have at least this many different values.
LEAST_DISTINCT_VALUES = 4


def auc_n_cells(summary: pd.DataFrame) -> dict[str, str]:
    """Returns each scorer's AUC_N as text, in bold if it differs significantly from chance."""
    cells = {}
    for row in where(summary, attribute="all").itertuples():
        text = f"{row.auc_n:.2f}"
        cells[row.scorer] = f"**{text}**" if row.gain_verdict == "shown" else text
    return cells


def rejected_group_cells(gaps: pd.DataFrame) -> pd.Series:
    """Returns, for each scorer, the groups that it rejects significantly more often, as text.

    Each group has its ratio of rejection rates, from the highest threshold at which the gap is
    significant.
    """
    significant = where(gaps, verdict="shown").query("ratio > 1").sort_values("discard")
    significant = significant.drop_duplicates(["scorer", "group"], keep="last")
    texts = significant["group"] + significant["ratio"].map(" × {:.1f}".format)
    return texts.groupby(significant["scorer"]).agg(", ".join)


def error_table() -> pd.DataFrame:
    """Returns how well each component predicts errors, and which groups it rejects more often."""
    lfw_folder = run_study(
        "components_lfw", SCORERS, *STUDY_OVERRIDES, "recognizer=facenet_casia", *LFW_GROUPS
    )
    cfp_overrides = (*STUDY_OVERRIDES, "recognizer=edgeface", "groups=[]")
    cfp_folder = run_study("components_cfp", SCORERS, *cfp_overrides, dataset=CFP_TEST)
    lfw = Results.load(lfw_folder).tables
    cfp = Results.load(cfp_folder).tables

    cfp_heading = "AUC_N on CFP, recogniser EdgeFace"
    columns = {
        "AUC_N on LFW, recogniser FaceNet": auc_n_cells(lfw["summary"]),
        cfp_heading: auc_n_cells(cfp["summary"]),
        "Groups that it rejects more often, on LFW": rejected_group_cells(lfw["gaps"]),
    }
    table = pd.DataFrame(columns).fillna("")
    table = table.sort_values(cfp_heading, key=lambda cells: cells.str.strip("*"))
    table = table.drop(index="swift_v2")  # Swift's page has its figures.
    table = table.rename(index=lambda scorer: scorer.removeprefix(PREFIX))
    return table.rename_axis("Component").reset_index()


def measure_components(images: Sequence[Path | np.ndarray], *overrides: str) -> pd.DataFrame:
    """Returns a table with a row for each image, and a column under each component's name."""
    table = fiqa_lab.score(images, *overrides, components=True)
    return table.rename(columns=lambda name: name.removeprefix(PREFIX))


def ofiq_values() -> pd.DataFrame:
    """Returns OFIQ's published values for each studio portrait, under our names of the components.

    OFIQ saw the portraits at 1,350 pixels. Its failures, which it writes as negative, become NaN.
    """

    def our_name(heading: str) -> str:
        """Returns our name of the component in one of OFIQ's columns."""
        name = heading.removesuffix(".mapped")
        return LATER_OFIQ_NAMES.get(name, name)

    values = pd.read_csv(DATA / "expected/ofiq/frll.csv", index_col="image")
    return values.where(values >= 0).rename(columns=our_name)


def agreement_cell(measured: pd.Series, reference: pd.Series) -> str:
    """Returns three figures on how well two sets of one component's values agree, as text.

    They are the mean absolute difference on the frontal portraits, that on all portraits, and the
    rank correlation on all portraits. Both series are indexed by the portraits' names.
    """
    differences = abs(measured - reference)
    is_frontal = reference.index.isin(FRONTAL_PORTRAITS["image"])
    correlation = "–"
    if min(measured.nunique(), reference.nunique()) >= LEAST_DISTINCT_VALUES:
        correlation = f"{measured.corr(reference, method='spearman'):.2f}"
    return f"{differences[is_frontal].mean():.0f} / {differences.mean():.0f} / {correlation}"


def agreement_table() -> pd.DataFrame:
    """Returns how well each component agrees with OFIQ, with and without the optional networks."""
    reference = ofiq_values()
    paths = [FRLL / name for name in reference.index]
    variants = {
        "With the optional networks": (),
        "With only the detector's five landmarks": (NO_MESH, NO_SEGMENTER),
    }
    rows: dict[str, dict[str, str]] = {}
    for heading, overrides in variants.items():
        measured = measure_components(paths, *overrides).set_axis(reference.index)
        for name in COMPONENT_NAMES:
            if name in measured and name in reference:
                rows.setdefault(name, {})[heading] = agreement_cell(measured[name], reference[name])
    return pd.DataFrame(rows).T.fillna("").rename_axis("Component").reset_index()


def exposure_table() -> pd.DataFrame:
    """Returns each race's mean exposure components, as photographed and after a darkening."""
    photos = [np.array(Image.open(FRLL / name)) for name in FRONTAL_PORTRAITS["image"]]
    rows = []
    for title, brightness in (("As taken", 1), ("Darkened to a quarter", 0.25)):
        darkened = [(photo * brightness).astype("u1") for photo in photos]
        measured = measure_components(darkened, NO_SEGMENTER)
        for race, values in measured.groupby(FRONTAL_PORTRAITS["race"].to_numpy()):
            if len(values) >= LEAST_PORTRAITS:
                people = len(values) // FRONTAL_PORTRAITS_PER_PERSON
                cells = values[EXPOSURE_COMPONENTS].mean().map("{:.0f}".format).to_dict()
                rows.append({"Portraits": title, "Race (people)": f"{race} ({people})"} | cells)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    fill_blocks(
        PAGE,
        errors=markdown_table(error_table()),
        agreement=markdown_table(agreement_table()),
        exposure=markdown_table(exposure_table()),
    )
