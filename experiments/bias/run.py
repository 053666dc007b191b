"""The bias study with all eight methods: python -m experiments.bias.run"""

from pathlib import Path

import pandas as pd

from experiments.common import BOTH, DATA, ESTIMATED, RUNS, fill, markdown, publish, released, study
from fiqa_lab.report.wording import with_interval
from fiqa_lab.studies.published import table_two
from fiqa_lab.studies.results import Results, where

HERE = Path(__file__).parent
EIGHT = ("brisque", "niqe", "rankiqa", "sdd", "magface", "crfiqa", "serfiq", "faceqan")
NAMES = ("swift", *EIGHT, "diffiqa_r", "norm", "file", "random")
ON_FRLL = ("swift", "swift_v1", "norm", "sdd", "crfiqa")


def ratio(gaps, scorer, group):
    row = where(gaps, scorer=scorer, group=group, discard=0.2).iloc[0]
    text = with_interval(*row[["ratio", "ratio_low", "ratio_high"]], ".1f")
    return f"**{text}**" if row["verdict"] == "shown" else text


def on_lfw():
    words = "experiment=bias", BOTH, "aligner=retinaface", "groups=[sex,race_estimated]"
    out = study("bias", NAMES, *words, ESTIMATED, released("lfw"))
    publish(out, HERE, ("remedies",), ("answer",))
    tables = Results.load(out).tables
    judged = {n: where(t, recognizer="facenet_casia") for n, t in tables.items()}
    paper = where(table_two(), recognizer="facenet").set_index(["scorer", "group"])["published"]
    areas, discards, beside = [], [], []
    for name, rows in tables["summary"].groupby("scorer", sort=False):
        rows = rows.set_index(["recognizer", "convention", "limit", "group"])

        def area(*key, rows=rows):
            return with_interval(*rows.loc[key, ["auc_n", "auc_n_low", "auc_n_high"]])

        sexes = rows.loc[[("facenet_casia", "fixed", 0.2, sex) for sex in ("female", "male")]]
        equal = where(judged["fairness"], scorer=name, attribute="sex", limit=0.2)
        unequal = equal[["value", "p_value"]].max()
        scorer = {"Scorer": f"`{name}`"}
        areas.append(
            scorer
            | {"MobileFaceNet": area("mobilefacenet", "fixed", 0.2, "all")}
            | {"FaceNet": area("facenet_casia", "fixed", 0.2, "all")}
            | {"Women / men": "{:.2f} / {:.2f}".format(*sexes["auc_n"])}
            | {"R_B at equal start (p)": "{:.0%} ({:.2f})".format(*unequal)}
        )
        groups = {"Women": "female", "Asian": "asian", "Black": "black", "White": "white"}
        discards.append(scorer | {t: ratio(judged["gaps"], name, g) for t, g in groups.items()})
        if name in EIGHT:
            for group in ("all", "male", "female"):
                scorer[f"{group.title()}, here"] = area("facenet_casia", "refit", 0.8, group)
                scorer[f"{group.title()}, paper"] = f"{paper[name, group]:.3f}"
            beside.append(scorer)
    return {"ours": areas, "discards": discards, "beside": beside}


def on_frll():
    frontal = pd.read_csv(DATA / "data/frll/images.csv", dtype=str).query("view == 'front'")
    frontal.to_csv(table := RUNS / "frll.csv", index=False)
    data = "dataset=table", f"dataset.path={table}", f"dataset.root={DATA}/data/frll"
    words = "recognizer=mobilefacenet", "aligner=retinaface", "groups=[sex,race,age]"
    gaps = Results.load(study("bias_frll", ON_FRLL, *words, data=data)).tables["gaps"]
    groups = gaps.query("group != 'male'").drop_duplicates("group")
    return [
        {"Group": f"{row.attribute}: {row.group} ({row.people:.0f})"}
        | {f"`{name}`": ratio(gaps, name, row.group) for name in ON_FRLL}
        for row in groups.itertuples()
    ]


if __name__ == "__main__":
    blocks = on_lfw() | {"frll": on_frll()}
    fill(
        HERE / "README.md", **{name: markdown(pd.DataFrame(rows)) for name, rows in blocks.items()}
    )
