"""What the experiments share: the data, the trained models, and running a command once."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from fiqa_lab import config

if "FIQA_LAB_TEST_DATA" not in os.environ:
    sys.exit("Set FIQA_LAB_TEST_DATA to a folder with data/lfw and weights.")
DATA, RUNS = Path(os.environ["FIQA_LAB_TEST_DATA"]), Path("runs")
os.environ.setdefault("FIQA_LAB_WEIGHTS", str(DATA / "weights"))
LFW = ("dataset=lfw", f"dataset.root={DATA}/data/lfw")
CFP = (
    "dataset=cfp",
    f"dataset.root={DATA}/data/cfp",
    f"dataset.attributes={DATA}/data/cfp/images.csv",
)
ESTIMATED = f"dataset.attributes={DATA}/data/lfw_estimated_labels.csv"
BOTH = "recognizer=[mobilefacenet,facenet_casia]"
#: Tables that name nobody.
PUBLIC = ("summary", "verification", "alignment", "sweep")


def command(*words):
    subprocess.run([sys.executable, "-m", "fiqa_lab", *words], check=True)


def trained(model):
    """A `laptop` model on the `train` people and MobileFaceNet, trained if it is missing."""
    path = RUNS / model / "model.ckpt"
    if not path.exists():
        taught = model in ("diffiqa_r", "ediffiqa")
        teacher = [f"scorer.diffiqa.weights={trained('ddpm')}"] if taught else []
        command(
            "train",
            f"model={model}",
            *LFW,
            "dataset.split=train",
            "recognizer=mobilefacenet",
            *teacher,
        )
    return path


def scorers(names):
    """Overrides for these scorers, each trained here or probing MobileFaceNet."""
    words = [f"scorer=[{','.join(names)}]"]
    for name in names:
        entry = config.load("scorer", name)
        source = entry.get("source", {})
        if "train" in source and not source.get("bundled"):
            words.append(f"scorer.{name}.weights={trained(source['train'])}")
        if "recognizer" in entry:
            words.append(f"scorer.{name}.recognizer=mobilefacenet")
    return words + ["scorer.diffiqa.repeats=1"] * ("diffiqa" in names)


def released(dataset):
    """Five published models' scores, as a third party computed them, for ``scorer=file``."""
    return f"scorer.file.path={DATA}/expected/released_scores/{dataset}.csv"


def study(name, names, *words, data=(*LFW, "dataset.split=test")):
    """Runs a study, by default on LFW's `test` people. Delete its folder in runs/ to repeat it."""
    out = RUNS / name
    if not (out / "study.json").exists():
        command("eval", *data, "pairs=all", *scorers(names), *words, f"out={out}")
    return out


def publish(out, folder, tables=PUBLIC, figures=("*",)):
    """Copies results that show no face and name nobody, rounded to keep them small."""
    folder.mkdir(exist_ok=True)
    for path in filter(Path.exists, (out / f"{name}.csv" for name in tables)):
        pd.read_csv(path).to_csv(folder / path.name, index=False, float_format="%.5g")
    for picture in (path for pattern in figures for path in out.glob(f"figures/{pattern}.png")):
        shutil.copy(picture, folder)


def markdown(table):
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def fill(readme, **blocks):
    """Replaces the text between `<!-- name -->` and `<!-- end -->` in a page."""
    text = readme.read_text()
    for name, block in blocks.items():
        before, rest = text.split(f"<!-- {name} -->\n")
        text = f"{before}<!-- {name} -->\n{block}{rest[rest.index('<!-- end -->') :]}"
    readme.write_text(text)
