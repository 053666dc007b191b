"""Simulated embeddings, scores and images, for measuring a study at full size."""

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
from fiqa_lab.studies.protocol import Protocol

SIDE = 16  # of a simulated image, in pixels
IMAGES_PER_PERSON = 10
EMBEDDING_SIZE = 512
#: The number of labels in each column. With the intersection of sex and race, there are 50 groups.
LABELS = {"sex": 2, "race": 7, "age": 7, "site": 20}
FIFTY_GROUPS = "groups=[sex,race,sex*race,age,site]"


def study(overrides, recognizers, scorers, images=20_000, listed=0):
    """A function that computes all tables, for people of 25 images in BFW's groups."""
    rng, person = np.random.default_rng(0), np.arange(images) // 25
    labels = {"identity": person, "sex": person % 2, "race": person // 2 % 4}
    dataset = Dataset(pd.DataFrame({"image": np.arange(images)} | labels).astype(str), read=bytes)
    if listed:
        a = rng.integers(images, size=listed, dtype="i4")
        b = (a + rng.integers(1, images, size=listed, dtype="i4")) % images
        dataset.pairs = pd.DataFrame({"a": a, "b": b, "mated": person[a] == person[b]})
    options = checks.options(EvalOptions, config.compose("eval", ["dataset=bfw", *overrides]))
    merit = rng.normal(size=images)
    found, systems = np.ones(images, bool), []
    for number in range(recognizers):
        noise = rng.normal(size=(images, 128)) * (1 + 0.15 * number) * np.exp(-0.3 * merit)[:, None]
        unit = unit_length(rng.normal(size=(images // 25, 128))[person] + noise).astype("f4")
        method = SimpleNamespace(recognizer=None)
        ratings = {
            str(k): Rating(method, None, None, merit + k * rng.normal(size=images) / 3)
            for k in range(scorers)
        }
        systems.append(System(str(number), "none", unit, found, found, ratings))
    return lambda: quality.measure(systems, Protocol(dataset, options), options.audit)


def bfw_sized_study():
    """As ``experiment=bias`` does it: two conventions, three limits, intervals and p-values."""
    return study(["experiment=bias"], recognizers=3, scorers=8)


def study_on_disk(folder, images, recognizers=1):
    """Writes images, labels, scores and recognisers, and returns the overrides that `eval` needs.

    A person is a random pattern, and an image is that pattern under noise. The score in
    ``scores.csv`` follows the noise, and is lower for one sex, so the study has gaps to report.
    ``FIQA_LAB_CONF`` must name the folder ``conf`` in ``folder``, which describes the recognisers.
    """
    rng = np.random.default_rng(0)
    person = np.arange(images) // IMAGES_PER_PERSON
    people = person[-1] + 1
    patterns = rng.normal(size=(people, SIDE, SIDE, 3))
    merit = rng.normal(size=images)
    names = [f"person_{who:05}/photo_{row:06}.png" for row, who in enumerate(person)]
    for name, who, level in zip(names, person, 1.5 * np.exp(-0.4 * merit), strict=True):
        pixels = 128 + 20 * (patterns[who] + level * rng.normal(size=(SIDE, SIDE, 3)))
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)

    table = pd.DataFrame({"image": names, "identity": [f"person_{who}" for who in person]})
    for column, count in LABELS.items():
        labels = np.array([f"{column}_{number}" for number in range(count)])
        table[column] = rng.choice(labels, people)[person]
    table.to_csv(folder / "images.csv", index=False)
    score = merit + rng.normal(size=images) - 0.3 * (table["sex"] == "sex_0")
    pd.DataFrame({"image": names, "theirs": score}).to_csv(folder / "scores.csv", index=False)

    words = ["dataset=table", f"dataset.path={folder}/images.csv", "aligner=none"]
    words += ["scorer=[norm,file,random]", f"scorer.file.path={folder}/scores.csv"]
    entries = [f"linear{number}" for number in range(recognizers)]
    (conf := folder / "conf/recognizer").mkdir(parents=True)
    for entry in entries:
        weights = folder / f"{entry}.onnx"
        onnx.save(linear_recognizer(rng), weights)
        settings = config.load("recognizer", "onnx") | {"weights": str(weights)}
        text = yaml.safe_dump(settings | {"mean": 128, "std": 20})
        (conf / f"{entry}.yaml").write_text(f"# @package recognizer.{entry}\n{text}")
    return [*words, f"recognizer=[{','.join(entries)}]"]


def linear_recognizer(rng):
    """An ONNX model that embeds a simulated image by a random projection of its pixels."""
    weights = rng.normal(size=(3 * SIDE * SIDE, EMBEDDING_SIZE)).astype(np.float32)
    nodes = [
        helper.make_node("Flatten", ["image"], ["pixels"]),
        helper.make_node("MatMul", ["pixels", "weights"], ["embedding"]),
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["N", 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, ["N", EMBEDDING_SIZE])],
        [numpy_helper.from_array(weights, "weights")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
