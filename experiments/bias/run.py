"""The bias study with all eight methods: python -m experiments.bias.run"""

from pathlib import Path

import pandas as pd

from experiments.common import BOTH, fill, markdown, publish, study
from fiqa_lab.report.wording import with_interval
from fiqa_lab.studies.published import table_two
from fiqa_lab.studies.results import where

HERE = Path(__file__).parent
EIGHT = ("brisque", "niqe", "rankiqa", "sdd", "magface", "crfiqa", "serfiq", "faceqan")
NAMES = (*EIGHT, "diffiqa_r", "norm", "random")

out = study("bias", NAMES, "experiment=bias", BOTH, "aligner=retinaface", "groups=[sex,race]")
publish(out, HERE, ("summary", "verification", "differences", "fairness"), ("erc_*", "*_sex"))

summary, fairness = pd.read_csv(out / "summary.csv"), pd.read_csv(out / "fairness.csv")
paper = where(table_two(), recognizer="facenet").set_index(["scorer", "group"])["published"]
ours, beside = [], []
for name in NAMES:
    rows = where(summary, scorer=name).set_index(["recognizer", "convention", "limit", "group"])

    def area(*key, rows=rows):
        return with_interval(*rows.loc[key, ["auc_n", "auc_n_low", "auc_n_high"]])

    sexes = rows.loc[[("facenet_casia", "fixed", 0.2, sex) for sex in ("female", "male")]]
    own = where(fairness, scorer=name, recognizer="facenet_casia", attribute="sex")
    equal = where(own, measure="r_b_equal_start", limit=0.2)
    gone = where(own, measure="discarded", discard=0.2)["value"]
    ours.append(
        {
            "Scorer": f"`{name}`",
            "MobileFaceNet": area("mobilefacenet", "fixed", 0.2, "all"),
            "FaceNet": area("facenet_casia", "fixed", 0.2, "all"),
            "Women / men": "{:.2f} / {:.2f}".format(*sexes["auc_n"]),
            "R_B (p)": f"{sexes['r_b'].max():.0%} ({sexes['p_value'].max():.2f})",
            "At equal start": f"{equal['value'].max():.0%} ({equal['p_value'].max():.2f})",
            "Discarded, women / men": "{:.0%} / {:.0%}".format(*gone),
        }
    )
    if name in EIGHT:
        row = {"Scorer": f"`{name}`"}
        for group in ("all", "male", "female"):
            row[f"{group.title()}, here"] = area("facenet_casia", "refit", 0.8, group)
            row[f"{group.title()}, paper"] = f"{paper[name, group]:.3f}"
        beside.append(row)
fill(HERE / "README.md", ours=markdown(pd.DataFrame(ours)), beside=markdown(pd.DataFrame(beside)))
