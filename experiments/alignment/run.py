"""Runs the alignment study on the data set LFW, and writes its tables into the README beside this.

The study compares each face's quality score when the face is aligned by its landmarks with its
score when it is only cropped to its bounding box. In the tables, FNMR is the recogniser's false
non-match rate, and AUC_N says how far a scorer lowers that (1 is no help, and lower is better).

Run it as ``python -m experiments.alignment.run``. With the argument ``detectors``, it makes only
the comparison of four face detectors.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from experiments.common import TWO_RECOGNIZERS, copy_results, fill_blocks, markdown_table, run_study
from fiqa_lab.report.alignment import mean_scores_table, paired_changes_table
from fiqa_lab.report.wording import with_interval
from fiqa_lab.studies.results import where

HERE = Path(__file__).parent
PAGE = HERE / "README.md"
DETECTORS = ("mtcnn", "retinaface", "yunet", "centerface")
FAST_SCORERS = ("serfiq", "diffiqa_r", "sdd", "swift_v2")
MOBILEFACENET = "recognizer=mobilefacenet"
#: Skips the study's sweep, in which faces are misaligned on purpose.
NO_SWEEP = "alignment.sweep_images=0"
SIMULATED_DISTANCES = "degradation=distances"
#: FaceQAN is too slow for all the images, so it has smaller studies of its own.
FACEQAN_SUBSET = "dataset.max_images=120"
SHIFT_HEADINGS = [
    "Scorer and detector",
    "Fall in score (95% confidence interval)",
    "Fall in standard deviations",
    "Rank correlation",
    "Faces newly rejected / newly accepted",
]


class StudyPlan(NamedTuple):
    """One run of the alignment study, and which of its results go into the repository.

    Attributes:
        scorers: The names of the scorers to measure.
        overrides: Further ``key=value`` settings for the ``eval`` command.
        tables: The names of the tables to copy.
        figures: The names of the figures to copy.
    """

    scorers: tuple[str, ...]
    overrides: tuple[str, ...]
    tables: tuple[str, ...] = ("alignment", "summary", "verification")
    figures: tuple[str, ...] = ("densities_mobilefacenet",)


STUDIES = {
    "detectors": StudyPlan(
        ("serfiq", "swift_v2"),
        (
            MOBILEFACENET,
            NO_SWEEP,
            f"aligner=[{','.join(f'{name},{name}_crop' for name in DETECTORS)}]",
            "dataset.max_images=1500",
        ),
        figures=(),
    ),
    "plain": StudyPlan(FAST_SCORERS, (TWO_RECOGNIZERS, NO_SWEEP)),
    "distances": StudyPlan(FAST_SCORERS, (MOBILEFACENET, NO_SWEEP, SIMULATED_DISTANCES)),
    "plain_faceqan": StudyPlan(
        ("faceqan",), (MOBILEFACENET, NO_SWEEP, FACEQAN_SUBSET), tables=("alignment",)
    ),
    "distances_faceqan": StudyPlan(
        ("faceqan",),
        (MOBILEFACENET, NO_SWEEP, SIMULATED_DISTANCES, FACEQAN_SUBSET),
        tables=("alignment",),
    ),
    "sweep": StudyPlan(
        (*FAST_SCORERS, "faceqan_quick"),
        (MOBILEFACENET, "aligner=[retinaface,retinaface_crop]", "dataset.max_images=200"),
        tables=("sweep",),
        figures=("sweep_mobilefacenet",),
    ),
}


def study_folder(name: str) -> Path:
    """Returns the folder of one of the ``STUDIES``, after running the study if that is missing."""
    plan = STUDIES[name]
    return run_study(f"alignment_{name}", plan.scorers, "experiment=alignment", *plan.overrides)


def copy_study(name: str) -> None:
    """Copies the chosen results of one of the ``STUDIES`` into a folder beside this script."""
    plan = STUDIES[name]
    copy_results(study_folder(name), HERE / name, plan.tables, plan.figures)


def joined_table(table: str, *studies: str) -> pd.DataFrame:
    """Returns the rows that these ``STUDIES`` have in the table of that name."""
    return pd.concat(pd.read_csv(study_folder(name) / f"{table}.csv") for name in studies)


def shift_table(alignment: pd.DataFrame) -> pd.DataFrame:
    """Returns how far cropping moves each scorer's scores, from rows of ``alignment.csv``."""
    table = paired_changes_table(alignment.sort_values("scorer", kind="stable"))
    # The report puts the scorer and the detector on two lines, which a Markdown cell cannot hold.
    return table.replace("\n", ", ", regex=True).set_axis(SHIFT_HEADINGS, axis=1)


def detector_error_table() -> pd.DataFrame:
    """Returns the recogniser's FNMR with each detector, on aligned faces and on cropped ones."""
    fnmr = joined_table("verification", "detectors").set_index("aligner")["fnmr"]
    rows = [(name, f"{fnmr[name]:.1%}", f"{fnmr[f'{name}_crop']:.1%}") for name in DETECTORS]
    headings = ["Detector", "FNMR on aligned faces", "FNMR on cropped faces"]
    return pd.DataFrame(rows, columns=headings)


def distance_table() -> pd.DataFrame:
    """Returns each scorer's mean score at each simulated distance, aligned and then cropped."""
    rows = joined_table("alignment", "distances", "distances_faceqan").query("attribute != 'all'")
    # Reverse alphabetical order happens to be near, middle, far.
    rows = rows.sort_values(["scorer", "group"], ascending=[True, False])
    table = mean_scores_table(rows, rows["group"])
    detector_headings = [f"`{detector}`: aligned → cropped" for detector in table.columns[2:]]
    return table.set_axis(["Scorer", "Distance", *detector_headings], axis=1)


def recognition_table() -> pd.DataFrame:
    """Returns how well each recogniser does with each aligner, and how much two scorers help it.

    A scorer named ``NAME_on_crop`` rates the cropped face, while the recogniser gets the aligned
    one.
    """
    summary = where(joined_table("summary", "plain"), limit=0.2)
    rows = []
    for errors in joined_table("verification", "plain").itertuples():
        cells = {
            "Recogniser": errors.recognizer,
            "Aligner": errors.aligner,
            "Accuracy": f"{errors.accuracy:.1%}",
            "FNMR": f"{errors.fnmr:.1%}",
        }
        areas = where(summary, recognizer=errors.recognizer, aligner=errors.aligner)
        auc_n = areas.set_index("scorer")["auc_n"]
        for scorer in ("sdd", "sdd_on_crop", "swift_v2", "swift_v2_on_crop"):
            value = auc_n.get(scorer, float("nan"))
            cells[f"AUC_N of `{scorer}`"] = with_interval(value, None, None)
        rows.append(cells)
    return pd.DataFrame(rows)


def write_detector_comparison() -> None:
    """Runs the study of four detectors, and writes its two tables into the page."""
    copy_study("detectors")
    fill_blocks(
        PAGE,
        detectors=markdown_table(shift_table(joined_table("alignment", "detectors"))),
        errors=markdown_table(detector_error_table()),
    )


def write_other_studies() -> None:
    """Runs all the studies but that of four detectors, and writes their tables into the page."""
    for name in STUDIES:
        if name != "detectors":
            copy_study(name)
    undegraded = joined_table("alignment", "plain", "plain_faceqan")
    fill_blocks(
        PAGE,
        paired=markdown_table(shift_table(where(undegraded, recognizer="mobilefacenet"))),
        distances=markdown_table(distance_table()),
        cost=markdown_table(recognition_table()),
    )


if __name__ == "__main__":
    write_detector_comparison()
    if sys.argv[1:] != ["detectors"]:
        write_other_studies()
