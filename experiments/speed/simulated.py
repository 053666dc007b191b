"""Simulated studies, for measuring the time and memory of a large study without its photographs.

A study is one run of the ``eval`` command. ``study_in_memory`` simulates embeddings and scores, and
so runs only the statistics. ``study_on_disk`` writes tiny images and recognisers, on which the
whole command can run. The tests use both.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pandas as pd
import yaml
from onnx import helper, numpy_helper
from PIL import Image

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.studies import quality
from fiqa_lab.studies.evidence import Rating, System
from fiqa_lab.studies.protocol import StudyProtocol

# The shape of a study in memory, which follows the data set BFW (Balanced Faces in the Wild).
BFW_IMAGES = 20_000
BFW_IMAGES_PER_PERSON = 25
BFW_RACES = 4
SMALL_EMBEDDING_SIZE = 128

# The shape of a study on disk.
IMAGE_SIDE = 16  # pixels
IMAGES_PER_PERSON = 10
EMBEDDING_SIZE = 512
#: The mean of a simulated image's pixels, and the spread of a person's pattern, in grey levels.
PIXEL_MEAN = 128
PIXEL_SPREAD = 20
#: The number of labels in each column. With the intersection of sex and race, there are 50 groups.
LABEL_COUNTS = {"sex": 2, "race": 7, "age": 7, "site": 20}
FIFTY_GROUPS = "groups=[sex,race,sex*race,age,site]"


def study_in_memory(
    overrides: Sequence[str],
    recognizers: int,
    scorers: int,
    images: int = BFW_IMAGES,
    listed: int = 0,
) -> Callable[[], dict[str, pd.DataFrame]]:
    """Simulates embeddings and scores, and returns a function that computes a study's tables.

    Each person has 25 images, one of two sexes and one of four races.

    Args:
        overrides: Settings for the ``eval`` command, as ``key=value``.
        recognizers: How many recognisers to simulate. Each is noisier than the one before.
        scorers: How many scorers to simulate. The first is exact, and each further one is noisier.
        images: How many images to simulate.
        listed: How many random pairs the data set lists as its own, for ``pairs=official``.
    """
    rng = np.random.default_rng(0)
    person = np.arange(images) // BFW_IMAGES_PER_PERSON
    labels = {"identity": person, "sex": person % 2, "race": person // 2 % BFW_RACES}
    dataset = Dataset(pd.DataFrame({"image": np.arange(images)} | labels).astype(str), read=bytes)
    if listed:
        dataset.pairs = _random_pairs(person, listed, rng)
    options = checks.options(EvalOptions, config.compose("eval", ["dataset=bfw", *overrides]))

    true_quality = rng.normal(size=images)
    has_face = np.ones(images, bool)
    stand_in_scorer = SimpleNamespace(recognizer=None)
    systems = []
    for recognizer in range(recognizers):
        embeddings = _noisy_embeddings(person, true_quality, 1 + 0.15 * recognizer, rng)
        ratings = {}
        for scorer in range(scorers):
            scores = true_quality + scorer * rng.normal(size=images) / 3
            ratings[str(scorer)] = Rating(stand_in_scorer, None, None, scores)
        systems.append(System(str(recognizer), "none", embeddings, has_face, has_face, ratings))
    return lambda: quality.measure(systems, StudyProtocol(dataset, options), options.audit)


def _random_pairs(person: np.ndarray, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Returns ``count`` random pairs of two different images, given each image's person."""
    images = len(person)
    first = rng.integers(images, size=count, dtype="i4")
    second = (first + rng.integers(1, images, size=count, dtype="i4")) % images
    return pd.DataFrame({"a": first, "b": second, "mated": person[first] == person[second]})


def _noisy_embeddings(
    person: np.ndarray, true_quality: np.ndarray, noise_level: float, rng: np.random.Generator
) -> np.ndarray:
    """Returns an embedding of length 1 for each image: its person's random vector, plus noise.

    The noise has the standard deviation ``noise_level`` at a quality of 0, and less above that.
    """
    images = len(person)
    noise = rng.normal(size=(images, SMALL_EMBEDDING_SIZE))
    noise = noise * noise_level * np.exp(-0.3 * true_quality)[:, None]
    centres = rng.normal(size=(images // BFW_IMAGES_PER_PERSON, SMALL_EMBEDDING_SIZE))
    return unit_length(centres[person] + noise).astype("f4")


def bfw_sized_study() -> Callable[[], dict[str, pd.DataFrame]]:
    """Returns a function that computes all statistics of ``experiment=bias``, at its real size."""
    return study_in_memory(["experiment=bias"], recognizers=3, scorers=8)


def study_on_disk(folder: Path, images: int, recognizers: int = 1) -> list[str]:
    """Writes images, labels, scores and recognisers, and returns the overrides that ``eval`` needs.

    A person is a random pattern, and an image is that pattern under noise. The score in
    ``scores.csv`` follows the noise, and is lower for one sex, so the study has gaps to report.

    Args:
        folder: Where to write. Set ``FIQA_LAB_CONF`` to its subfolder ``conf``, which describes the
            recognisers, before you run ``eval``.
        images: How many images to write.
        recognizers: How many recognisers to write.
    """
    rng = np.random.default_rng(0)
    person = np.arange(images) // IMAGES_PER_PERSON
    people = person[-1] + 1
    patterns = rng.normal(size=(people, IMAGE_SIDE, IMAGE_SIDE, 3))
    true_quality = rng.normal(size=images)
    noise_levels = 1.5 * np.exp(-0.4 * true_quality)
    names = [f"person_{number:05}/photo_{row:06}.png" for row, number in enumerate(person)]
    for name, number, noise_level in zip(names, person, noise_levels, strict=True):
        noise = noise_level * rng.normal(size=(IMAGE_SIDE, IMAGE_SIDE, 3))
        pixels = PIXEL_MEAN + PIXEL_SPREAD * (patterns[number] + noise)
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)

    table = pd.DataFrame({"image": names, "identity": [f"person_{number}" for number in person]})
    for column, count in LABEL_COUNTS.items():
        labels = np.array([f"{column}_{number}" for number in range(count)])
        table[column] = rng.choice(labels, people)[person]
    table.to_csv(folder / "images.csv", index=False)

    penalty = np.where(table["sex"] == "sex_0", 0.3, 0.0)
    scores = true_quality + rng.normal(size=images) - penalty
    pd.DataFrame({"image": names, "theirs": scores}).to_csv(folder / "scores.csv", index=False)

    recognizer_names = _write_recognizers(folder, recognizers, rng)
    return [
        "dataset=table",
        f"dataset.path={folder}/images.csv",
        "aligner=none",
        "scorer=[norm,file,random]",
        f"scorer.file.path={folder}/scores.csv",
        f"recognizer=[{','.join(recognizer_names)}]",
    ]


def _write_recognizers(folder: Path, count: int, rng: np.random.Generator) -> list[str]:
    """Writes linear recognisers, each as an ONNX file with its YAML, and returns their names."""
    config_folder = folder / "conf/recognizer"
    config_folder.mkdir(parents=True)
    names = [f"linear{number}" for number in range(count)]
    for name in names:
        weights = folder / f"{name}.onnx"
        onnx.save(linear_recognizer(rng), weights)
        settings = config.load("recognizer", "onnx")
        settings = settings | {"weights": str(weights), "mean": PIXEL_MEAN, "std": PIXEL_SPREAD}
        text = f"# @package recognizer.{name}\n{yaml.safe_dump(settings)}"
        (config_folder / f"{name}.yaml").write_text(text)
    return names


def linear_recognizer(rng: np.random.Generator) -> onnx.ModelProto:
    """Returns an ONNX model that embeds a simulated image by a random projection of its pixels."""
    weights = rng.normal(size=(3 * IMAGE_SIDE * IMAGE_SIDE, EMBEDDING_SIZE)).astype(np.float32)
    nodes = [
        helper.make_node("Flatten", ["image"], ["pixels"]),
        helper.make_node("MatMul", ["pixels", "weights"], ["embedding"]),
    ]
    floats = onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("image", floats, ["N", 3, IMAGE_SIDE, IMAGE_SIDE])],
        [helper.make_tensor_value_info("embedding", floats, ["N", EMBEDDING_SIZE])],
        [numpy_helper.from_array(weights, "weights")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
