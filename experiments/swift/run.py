"""The figures of Swift's card: python -m experiments.swift.run"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import fiqa_lab
from experiments.common import CFP, DATA, ESTIMATED, fill, markdown, released, study
from experiments.swift.spoilers import SPOILERS
from fiqa_lab.report.wording import with_interval
from fiqa_lab.studies.results import Results, where

CARD = Path(__file__).parents[2] / "checkpoints/swift.md"
BOTH = ("swift", "swift_v1")
USUAL = ("aligner=retinaface", "erc.limits=[0.2]")
FACENET, CFP_TEST = "recognizer=facenet_casia", (*CFP, "dataset.split=test")
#: These may stand for each other.
ALIKE = {"low_resolution": "blur", "dark": "noise"}
FACES = 300


def studies():
    compared = (*BOTH, "norm", "file")
    groups = ESTIMATED, "groups=[sex,race_estimated]"
    folders = {
        "CFP, EdgeFace": study(
            "swift_cfp",
            compared,
            *USUAL,
            released("cfp"),
            "recognizer=edgeface",
            "groups=[sex]",
            data=CFP_TEST,
        ),
        "LFW, FaceNet": study("swift_lfw", compared, *USUAL, released("lfw"), FACENET, *groups),
        "LFW under unseen faults, EdgeFace": study(
            "swift_unseen", BOTH, *USUAL, "recognizer=edgeface", "degradation=unseen", "groups=[]"
        ),
    }
    return {title: Results.load(folder).tables for title, folder in folders.items()}


def areas(found):
    columns = {}
    for title, tables in found.items():
        rows = where(tables["summary"], attribute="all").set_index("scorer")
        spans = rows[["auc_n", "auc_n_low", "auc_n_high"]].iterrows()
        columns[title] = {name: with_interval(*span, ".3f") for name, span in spans}
    table = pd.DataFrame(columns).fillna("–")
    return table.rename(index="`{}`".format).rename_axis("Scorer").reset_index()


def discards(found):
    rows = []
    for title in ("LFW, FaceNet", "CFP, EdgeFace"):
        gaps = found[title]["gaps"].query("group != 'male' and discard > 0.05")
        gaps = gaps[(gaps["attribute"] == "sex") | (gaps["discard"] == 0.2)]
        for (group, discard), own in gaps.groupby(["group", "discard"], sort=False):
            cells = {
                "Group": f"{title[:3]}, {group} ({own['people'].iloc[0]:.0f})",
                "Discarded": f"{discard:.0%}",
            }
            for row in own[own["scorer"].isin(BOTH)].itertuples():
                ratio = with_interval(row.ratio, row.ratio_low, row.ratio_high)
                cells[f"`{row.scorer}`"] = ratio + (", shown" if row.verdict == "shown" else "")
            rows.append(cells)
    return pd.DataFrame(rows)


def price(found):
    rows, fairness = [], where(found["LFW, FaceNet"]["fairness"], attribute="sex")
    for title, scorer, discard in (
        ("Nothing", "swift", 0),
        *((f"By `{s}`", s, 0.2) for s in BOTH[::-1]),
    ):
        own = where(fairness, scorer=scorer, discard=discard).set_index(["measure", "group"])[
            "value"
        ]
        names = {
            "discarded": "Discarded",
            "fnmr": "FNMR of the rest",
            "total_failure": "Total failure",
        }
        pairs = {
            name: f"{own[key, 'female']:.1%} / {own[key, 'male']:.1%}"
            for key, name in names.items()
        }
        rows.append({"Discarding": title} | pairs)
    return pd.DataFrame(rows)


def photographs(split):
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == @split")["identity"]
    return [min((DATA / "data/lfw/images" / name).iterdir()) for name in people]


def first_reasons(split="test"):
    """Of faces that a fault pushes below percentile 10: how many, and how many get its reason."""
    assessor, rng, rows = fiqa_lab.Assessor.load(), np.random.default_rng(0), []
    for number, path in enumerate(rng.permutation(photographs(split))[:FACES]):
        image = Image.open(path)
        if ((clean := assessor.assess(image)).percentile or 0) < 10:
            continue
        for kind, ways in SPOILERS.items():
            result = assessor.assess(ways[number % 3](image, clean, rng.random(), rng))
            if result.status == "ok" and result.percentile < 10:
                first = (*result.reasons, "none")[0]
                rows.append(
                    (kind, number % 3, first, ALIKE.get(first, first) == ALIKE.get(kind, kind))
                )
    return pd.DataFrame(rows, columns=["kind", "way", "first", "right"])


def reasons():
    found = first_reasons()
    groups = [*found.groupby("kind", sort=False), ("all of them", found)]
    rows = [
        (f"Simulated: {kind}", len(own), "The first reason is right", own["right"].mean())
        for kind, own in groups
    ]
    cfp = pd.read_csv(DATA / "data/cfp/images.csv").query("split == 'test' and pose == 'profile'")
    table = fiqa_lab.score([DATA / "data/cfp" / name for name in cfp["image"]]).query(
        "status == 'ok'"
    )
    rows.append(
        (
            f"CFP's profiles with a face found, of {len(cfp)}",
            len(table),
            "`pose` is first",
            table["reasons"].str.startswith("pose").mean(),
        )
    )
    frll = pd.read_csv(DATA / "data/frll/images.csv").query("view == 'front'")
    table = fiqa_lab.score([DATA / "data/frll" / name for name in frll["image"]])
    races = [(race, own) for race, own in table.groupby(frll["race"].to_numpy()) if len(own) > 2]
    for measure, marks in {
        "Any reason": table["reasons"] != "",
        "Below percentile 10": table["percentile"] < 10,
    }.items():
        rows += [
            (f"FRLL's frontal portraits: {race}", len(own), measure, marks[own.index].mean())
            for race, own in races
        ]
    rows.append(
        (
            "FRLL's frontal portraits",
            len(table),
            "`dark`",
            table["reasons"].str.contains("dark").mean(),
        )
    )
    table = pd.DataFrame(rows, columns=["Faces", "Number", "Measure", "Share"])
    return table.assign(Share=table["Share"].map("{:.0%}".format))


def main():
    found = studies()
    tables = {"areas": areas(found), "discards": discards(found), "price": price(found)}
    fill(
        CARD, **{name: markdown(table) for name, table in (tables | {"reasons": reasons()}).items()}
    )


if __name__ == "__main__":
    main()
