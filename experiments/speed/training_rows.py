"""Measures the memory that a training's tables take, for a million images with four views each.

Run it as ``python -m experiments.speed.training_rows table pcnet``, with ``folder`` or ``table``,
and a model. It works only on Linux.

Making millions of degraded views is very slow, so this makes none. It reads a **simulated** list of
images, builds the table of training faces, labels it, makes the model and shuffles an epoch, all as
``train`` does. But the faces, the files' hashes, the embeddings and a teacher's scores are made up.
An embedding has one value, since real ones lie on disk. Nothing is trained or validated.
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from experiments.speed.memory import PEAK_MEMORY, read_megabytes
from experiments.speed.training import IMAGES_PER_PERSON, write_crops
from fiqa_lab import config
from fiqa_lab.builder.method import build_method, training_dataset
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config import checks
from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.detection.face import ROW_LENGTH
from fiqa_lab.core.hash_list import HashList
from fiqa_lab.core.seeding import CONTENT_HASH_BYTES
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.loading import EpochOrder
from fiqa_lab.models.shared import preparation
from fiqa_lab.models.shared.embedding import LazyEmbeddings
from fiqa_lab.process.memory import keep_freed_memory

IMAGES = 1_000_000
VIEWS = 4


def write_list(folder: Path, dataset: str) -> list[str]:
    """Writes a data set whose people's folders all link to one, and returns its overrides."""
    overrides = write_crops(folder, IMAGES_PER_PERSON, dataset)
    (first,) = (folder / "crops").iterdir()
    files = os.listdir(first)
    with (folder / "crops.csv").open("a") as table:
        for person in range(1, IMAGES // IMAGES_PER_PERSON):
            identity = f"n{person:06}"
            first.with_name(identity).symlink_to(first)
            table.writelines(f"{identity}/{file},{identity}\n" for file in files)
    return overrides


def prepare_training(overrides: list[str]) -> None:
    """Does what ``train`` does before its first step, with made-up results for the images."""
    rng = np.random.default_rng(0)
    rows = IMAGES * (VIEWS + 1)
    cfg = config.compose("train", overrides)
    builder = Builder(cfg)
    method = build_method(builder, "none")
    dataset = training_dataset(builder)
    found = preparation._FoundFaces(
        usable=np.ones(IMAGES, bool),
        images=replace(dataset, hashes=HashList(rng.bytes(CONTENT_HASH_BYTES * IMAGES))),
        faces=np.ones((IMAGES, ROW_LENGTH), np.float32),
        embeddings=[],
        failed_images=0,
        copy_notes=[],
    )
    with (
        patch.object(preparation, "_find_faces", lambda *_: found),
        patch.object(LazyEmbeddings, "unit", rng.random((rows, 1), np.float32)),
        patch.object(Examples, "scores", lambda _, __, at: np.where(at, rng.random(rows), np.nan)),
    ):
        model = method.model_for(dataset, checks.options(TrainOptions, cfg))
    usable = np.flatnonzero(model.usable)
    next(iter(EpochOrder(usable, len(usable), seed=0)))


def main(dataset: str, model: str) -> None:
    """Prints the peak memory for this kind of data set and this model."""
    keep_freed_memory()  # as the command does
    with tempfile.TemporaryDirectory() as scratch:
        data = write_list(Path(scratch), dataset)
        sys.path.insert(0, scratch)
        os.environ["FIQA_LAB_CONF"] = f"{scratch}/conf"
        prepare_training([f"model={model}", f"model.views={VIEWS}", "cache=false", *data])
    print(f"| `{model}` | `{dataset}` | {read_megabytes(PEAK_MEMORY):,.0f} MB |")


if __name__ == "__main__":
    main(*sys.argv[1:])
