"""Which components predict errors, or differ by group: python -m experiments.components.run"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import fiqa_lab
from experiments.common import CFP, DATA, ESTIMATED, fill, markdown, study
from fiqa_lab.components.mappings import RENAMED
from fiqa_lab.components.measure import NAMES
from fiqa_lab.studies.results import Results, where

HERE = Path(__file__).parent
SCORERS, USUAL = ("components", "swift"), ("aligner=retinaface", "erc.limits=[0.2]")
FIVE = "scorer.components.mesh=false", "scorer.components.segmenter=false"
EXPOSURE = (
    "LuminanceMean",
    "UnderExposurePrevention",
    "DynamicRange",
    "UnclippedFace",
    "EyeWhiteLevel",
)
PORTRAITS = pd.read_csv(DATA / "data/frll/images.csv")


def errors_and_groups():
    groups = ESTIMATED, "groups=[sex,race_estimated]"
    lfw = study("components_lfw", SCORERS, *USUAL, "recognizer=facenet_casia", *groups)
    cfp = study(
        "components_cfp",
        SCORERS,
        *USUAL,
        "recognizer=edgeface",
        "groups=[]",
        data=(*CFP, "dataset.split=test"),
    )
    lfw, cfp, columns = Results.load(lfw).tables, Results.load(cfp).tables, {}
    for title, tables in (("LFW, FaceNet", lfw), ("CFP, EdgeFace", cfp)):
        columns[title] = {
            row.scorer: f"**{row.auc_n:.2f}**"
            if row.gain_verdict == "shown"
            else f"{row.auc_n:.2f}"
            for row in where(tables["summary"], attribute="all").itertuples()
        }
    shown = where(lfw["gaps"], verdict="shown").query("ratio > 1").sort_values("discard")
    shown = shown.drop_duplicates(["scorer", "group"], keep="last")
    gaps = shown["group"] + shown["ratio"].map(" × {:.1f}".format)
    columns["Rejects more often, on LFW"] = gaps.groupby(shown["scorer"]).agg(", ".join)
    table = (
        pd.DataFrame(columns)
        .fillna("")
        .sort_values("CFP, EdgeFace", key=lambda x: x.str.strip("*"))
    )
    return (
        table.rename(index=lambda n: n.removeprefix("components."))
        .rename_axis("Component")
        .reset_index()
    )


def measured(images, *words):
    table = fiqa_lab.score(images, *words, components=True)
    return table.rename(columns=lambda name: name.removeprefix("components."))


def agreement():
    """With real OFIQ, which saw the same photographs at 1,350 pixels."""
    theirs = pd.read_csv(DATA / "expected/ofiq/frll.csv", index_col="image")
    theirs = theirs.where(theirs >= 0).rename(columns=lambda n: RENAMED.get(n[:-7], n[:-7]))
    paths, rows = [DATA / "data/frll" / name for name in theirs.index], {}
    frontal = theirs.index.isin(PORTRAITS.query("view == 'front'")["image"])
    for title, ours in (("Mesh", measured(paths)), ("Five landmarks", measured(paths, *FIVE))):
        for name in (name for name in NAMES if name in ours and name in theirs):
            a, b = ours[name].set_axis(theirs.index), theirs[name]
            varied = min(a.nunique(), b.nunique()) > 3
            rank = f"{a.corr(b, method='spearman'):.2f}" if varied else "–"
            gaps = abs(a - b)
            rows.setdefault(name, {})[title] = (
                f"{gaps[frontal].mean():.0f} / {gaps.mean():.0f} / {rank}"
            )
    return pd.DataFrame(rows).T.fillna("").rename_axis("Component").reset_index()


def exposure():
    frontal, rows = PORTRAITS.query("view == 'front'"), []
    photos = [np.array(Image.open(DATA / "data/frll" / name)) for name in frontal["image"]]
    for title, gain in (("As taken", 1), ("Darkened to a quarter", 0.25)):
        found = measured([(photo * gain).astype("u1") for photo in photos], FIVE[1])
        for race, own in found.groupby(frontal["race"].to_numpy()):
            if len(own) >= 10:
                means = own[list(EXPOSURE)].mean().map("{:.0f}".format).to_dict()
                rows.append({"Portraits": title, "Group": f"{race} ({len(own) // 2})"} | means)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    blocks = {"errors": errors_and_groups(), "agreement": agreement(), "exposure": exposure()}
    fill(HERE / "README.md", **{name: markdown(table) for name, table in blocks.items()})
