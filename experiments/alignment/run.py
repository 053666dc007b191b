"""The alignment study, plain and at simulated distances: python -m experiments.alignment.run

With the word `detectors`, only the comparison of detectors is made.
"""

import sys
from pathlib import Path

import pandas as pd

from experiments.common import BOTH, fill, markdown, publish, study
from fiqa_lab.report.alignment import means, paired
from fiqa_lab.report.wording import with_interval
from fiqa_lab.studies.results import where

HERE = Path(__file__).parent
QUICK, ONE = ("serfiq", "diffiqa_r", "sdd", "swift"), "recognizer=mobilefacenet"
DETECTORS = "mtcnn", "retinaface", "yunet", "centerface"
NO_SWEEP, FAR = "alignment.sweep_images=0", "degradation=distances"
STUDIES = {
    "plain": (QUICK, BOTH, NO_SWEEP),
    "distances": (QUICK, ONE, NO_SWEEP, FAR),
    "plain_faceqan": (["faceqan"], ONE, NO_SWEEP, "dataset.max_images=120"),
    "distances_faceqan": (["faceqan"], ONE, NO_SWEEP, FAR, "dataset.max_images=120"),
    "sweep": (
        (*QUICK, "faceqan_quick"),
        ONE,
        "aligner=[retinaface,retinaface_crop]",
        "dataset.max_images=200",
    ),
}


def run(name):
    names, *words = STUDIES[name]
    return study(f"alignment_{name}", names, "experiment=alignment", *words)


def table(name, *studies):
    return pd.concat(pd.read_csv(run(each) / f"{name}.csv") for each in studies)


def detectors():
    crops = ",".join(f"{name},{name}_crop" for name in DETECTORS)
    words = ONE, NO_SWEEP, f"aligner=[{crops}]", "dataset.max_images=1500"
    out = study("alignment_detectors", ("serfiq", "swift"), "experiment=alignment", *words)
    publish(out, HERE / "detectors", ("alignment", "summary", "verification"), ())
    falls = paired(pd.read_csv(out / "alignment.csv").sort_values("scorer", kind="stable"))
    fnmr = pd.read_csv(out / "verification.csv").set_index("aligner")["fnmr"].map("{:.1%}".format)
    errors = pd.DataFrame(
        [(name, fnmr[name], fnmr[f"{name}_crop"]) for name in DETECTORS],
        columns=["Detector", "FNMR, aligned", "FNMR, cropped"],
    )
    fill(
        HERE / "README.md",
        detectors=markdown(falls.replace("\n", ", ", regex=True)),
        errors=markdown(errors),
    )


def main():
    for name in STUDIES:
        shown = {"sweep": ("sweep",)}.get(
            name, ("alignment",) if "faceqan" in name else ("alignment", "summary", "verification")
        )
        figure = "sweep" if name == "sweep" else "densities"
        publish(run(name), HERE / name, shown, (f"{figure}_mobilefacenet",))
    plain = where(table("alignment", "plain", "plain_faceqan"), recognizer="mobilefacenet")
    far = table("alignment", "distances", "distances_faceqan").query("attribute != 'all'")
    far = far.sort_values(["scorer", "group"], ascending=[True, False])

    errors, summary, cost = (
        table("verification", "plain"),
        where(table("summary", "plain"), limit=0.2),
        [],
    )
    for row in errors.itertuples():
        own = where(summary, recognizer=row.recognizer, aligner=row.aligner).set_index("scorer")
        cells = {"Recogniser": row.recognizer, "Aligner": row.aligner}
        cells |= {"Accuracy": f"{row.accuracy:.1%}", "FNMR": f"{row.fnmr:.1%}"}
        for scorer in ("sdd", "sdd_on_crop", "swift", "swift_on_crop"):
            area = own.reindex([scorer]).iloc[0]
            cells[f"`{scorer}`"] = with_interval(area["auc_n"], None, None)
        cost.append(cells)
    fill(
        HERE / "README.md",
        paired=markdown(
            paired(plain.sort_values("scorer", kind="stable")).replace("\n", ", ", regex=True)
        ),
        distances=markdown(means(far, far["group"])),
        cost=markdown(pd.DataFrame(cost)),
    )


if __name__ == "__main__":
    detectors()
    if sys.argv[1:] != ["detectors"]:
        main()
