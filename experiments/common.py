"""What the experiments share: their data, running studies, and writing tables into the manual.

The experiments need real photographs and weights, in the folder that ``FIQA_LAB_TEST_DATA`` names.
Importing this module ends the program if that variable is not set. The photographs are mostly of
two data sets, LFW (Labeled Faces in the Wild) and CFP (Celebrities in Frontal-Profile).

A study is one run of the ``eval`` command, and an override is one of its ``key=value`` arguments.
Trained models and studies are kept in ``runs/``, and are made only if they are missing there.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fiqa_lab import config

if "FIQA_LAB_TEST_DATA" not in os.environ:
    sys.exit("Set FIQA_LAB_TEST_DATA to a folder with data/lfw and weights.")
DATA = Path(os.environ["FIQA_LAB_TEST_DATA"])
RUNS = Path("runs")
os.environ.setdefault("FIQA_LAB_WEIGHTS", str(DATA / "weights"))

#: The overrides that select a data set, or only the people of it whom no model was trained on.
LFW = ("dataset=lfw", f"dataset.root={DATA}/data/lfw")
LFW_TEST = (*LFW, "dataset.split=test")
CFP_TEST = (
    "dataset=cfp",
    f"dataset.root={DATA}/data/cfp",
    f"dataset.attributes={DATA}/data/cfp/images.csv",
    "dataset.split=test",
)
#: The overrides that compare LFW's people by sex, and by a race that a classifier estimated.
LFW_GROUPS = (
    f"dataset.attributes={DATA}/data/lfw_estimated_labels.csv",
    "groups=[sex,race_estimated]",
)
TWO_RECOGNIZERS = "recognizer=[mobilefacenet,facenet_casia]"
#: The folder of the Face Research Lab London set (FRLL), which holds studio portraits.
FRLL = DATA / "data/frll"
#: The models that learn from the scorer ``diffiqa``, which needs a trained ``ddpm`` in turn.
TAUGHT_BY_DIFFIQA = ("diffiqa_r", "ediffiqa")


def run_command(*arguments: str) -> None:
    """Runs ``python -m fiqa_lab`` with these arguments in a new process, and raises if it fails."""
    subprocess.run([sys.executable, "-m", "fiqa_lab", *arguments], check=True)


def trained_checkpoint(model: str) -> Path:
    """Returns the path of a model's checkpoint, after training the model if that is missing.

    The model is trained with the ``laptop`` preset, on LFW's ``train`` people, for the recogniser
    MobileFaceNet.
    """
    path = RUNS / model / "model.ckpt"
    if path.exists():
        return path
    overrides = [f"model={model}", *LFW, "dataset.split=train", "recognizer=mobilefacenet"]
    if model in TAUGHT_BY_DIFFIQA:
        overrides.append(f"scorer.diffiqa.weights={trained_checkpoint('ddpm')}")
    run_command("train", *overrides)
    return path


def scorer_overrides(scorers: Sequence[str]) -> list[str]:
    """Returns the overrides that select these scorers, and trains any that lack weights.

    A scorer that computes its score from a recogniser is told to read MobileFaceNet.
    """
    overrides = [f"scorer=[{','.join(scorers)}]"]
    for name in scorers:
        settings = config.load("scorer", name)
        source = settings.get("source", {})
        if "train" in source and not source.get("bundled"):
            overrides.append(f"scorer.{name}.weights={trained_checkpoint(source['train'])}")
        if "recognizer" in settings:
            overrides.append(f"scorer.{name}.recognizer=mobilefacenet")
    if "diffiqa" in scorers:
        overrides.append("scorer.diffiqa.repeats=1")
    return overrides


def released_scores(dataset: str) -> str:
    """Returns the override that gives ``scorer=file`` the scores of five published models.

    A third party computed those scores, for the data sets ``lfw`` and ``cfp``.
    """
    return f"scorer.file.path={DATA}/expected/released_scores/{dataset}.csv"


def run_study(
    name: str, scorers: Sequence[str], *overrides: str, dataset: Sequence[str] = LFW_TEST
) -> Path:
    """Runs a study on all pairs of a data set, unless it was run before, and returns its folder.

    Args:
        name: The name of the study's folder in ``runs/``. Delete that folder to repeat the study.
        scorers: The names of the scorers to measure.
        overrides: Any further settings for ``eval``.
        dataset: The overrides that select the data set.
    """
    folder = RUNS / name
    if not (folder / "study.json").exists():
        selected = scorer_overrides(scorers)
        run_command("eval", *dataset, "pairs=all", *selected, *overrides, f"out={folder}")
    return folder


def copy_results(
    study: Path, target: Path, tables: Sequence[str], figures: Sequence[str] = ()
) -> None:
    """Copies some of a study's tables and figures into the repository.

    Numbers are rounded to keep the files small, and a file that the study lacks is skipped. Choose
    only results that show no face and name nobody.

    Args:
        study: The study's folder.
        target: The folder to copy into.
        tables: The names of CSV files, without their suffix.
        figures: The names of PNG files in the study's ``figures/``, without their suffix.
    """
    target.mkdir(exist_ok=True)
    for name in tables:
        path = study / f"{name}.csv"
        if path.exists():
            pd.read_csv(path).to_csv(target / path.name, index=False, float_format="%.5g")
    for name in figures:
        path = study / "figures" / f"{name}.png"
        if path.exists():
            shutil.copy(path, target)


def markdown_table(table: pd.DataFrame) -> str:
    """Returns a table's headings and rows as Markdown, without its index."""
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def fill_blocks(page: Path, **blocks: str) -> None:
    """Rewrites the generated blocks of a Markdown page.

    Args:
        page: The file to change.
        blocks: The new text of each block, by its name. A block is what stands between the line
            ``<!-- name -->`` and the next ``<!-- end -->``.
    """
    text = page.read_text()
    for name, block in blocks.items():
        marker = f"<!-- {name} -->\n"
        before, rest = text.split(marker)
        after = rest[rest.index("<!-- end -->") :]
        text = before + marker + block + after
    page.write_text(text)
