"""Generated people whose images carry a planted fault, and a small recogniser that it disturbs.

A person is a smooth, symmetrical pattern of colours. The fault fades that pattern and lays haze and
grain over it, with a strength from 0 to 1 that is drawn for each image. A method has learnt the
fault if its scores fall as the strength rises, on people whom it never saw.

The recogniser's embedding has about the same length whatever the image, as EdgeFace's has, so a
method cannot pass by keeping the norm that it started with. Nothing is downloaded.

Tests get a ``PlantedFault`` from the fixture ``planted``.
"""

import contextlib
import io
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
import yaml
from scipy.stats import spearmanr
from torch import nn

import fiqa_lab
from fiqa_lab import cli, config
from fiqa_lab.nets.backbone import Backbone, conv
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer

SIZE = 32  # the side of every image, and of the recogniser's input, in pixels
PEOPLE = {"train": 50, "test": 15}
IMAGES_PER_PERSON = 8
RECOGNIZER_YAML = """# @package recognizer.planted
about: A small recogniser of generated people
_target_: planted.PlantedRecognizer
native: none
"""


def small_backbone(model):
    """Returns the words that shrink a model's own backbone to ``SIZE``, with random weights."""
    layout = config.load("model", model)["presets"]["laptop"]["backbone"]
    layout = {part: dict(settings, size=SIZE) for part, settings in layout.items()}
    text = yaml.safe_dump(layout, default_flow_style=True, width=1000).strip()
    return f"model.backbone={text}", "model.imagenet=null"


def _smooth_noise(rng, cells):
    """Returns about standard normal colours, ``[SIZE, SIZE, 3]``, with ``cells`` blobs a side."""
    return cv2.resize(rng.normal(size=(cells, cells, 3)), (SIZE, SIZE), None, 0, 0, cv2.INTER_CUBIC)


def images_of_a_new_person(rng):
    """Returns one person's images as RGB bytes, and the strength of the fault in each."""
    pattern = _smooth_noise(rng, 6)
    pattern = pattern + pattern[:, ::-1]
    pattern /= pattern.std()
    strengths = rng.random(IMAGES_PER_PERSON)
    images = []
    for strength in strengths:
        face = (1 - 0.8 * strength) * (pattern + 0.2 * _smooth_noise(rng, 6))
        grain = strength * _smooth_noise(rng, 16)
        haze = 0.6 * strength
        images.append((118 + 45 * (face + grain + haze)).clip(0, 255).astype(np.uint8))
    return np.stack(images), strengths


def as_faces(paths):
    """Returns image files as networks take them, ``[N, 3, SIZE, SIZE]``."""
    images = np.stack([cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths])
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


class PlantedBackbone(Backbone):
    """Three random convolutions, which tell the patterns apart without any training."""

    def __init__(self):
        super().__init__()
        layers = []
        for inputs, outputs in ((3, 16), (16, 32), (32, 32)):
            layers += [conv(inputs, outputs, 3, 2), nn.BatchNorm2d(outputs), nn.PReLU(outputs)]
        self.body = nn.Sequential(*layers)
        self.end = nn.Sequential(
            nn.Flatten(),
            nn.Linear(512, 64),
            nn.BatchNorm1d(64),
            nn.LayerNorm(64),
            nn.Linear(64, 64),
        )
        nn.init.orthogonal_(self.end[-1].weight)  # so it keeps the length that LayerNorm gives

    def trunk(self, x):
        return self.body(x)

    def tail(self, features):
        return self.end(features)


class PlantedRecognizer(Recognizer):
    """The plug-in ``recognizer=planted``. Its batch norms hold the statistics of other people."""

    def __init__(self):
        rng = np.random.default_rng(1)
        images = np.concatenate([images_of_a_new_person(rng)[0] for _ in range(30)])
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            network = Network(PlantedBackbone(), {"size": SIZE})
        faces = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
        torch.optim.swa_utils.update_bn([faces], network)
        super().__init__(network)


class PlantedFault:
    """The generated people, in a folder, with ways to train on some and to measure on the others.

    Attributes:
        root: The folder, with one folder for each person.
        conf: The folder for ``FIQA_LAB_CONF``, which defines ``recognizer=planted``.
        test: The ``path``, ``identity`` and ``strength`` of each image that training never sees.
    """

    def __init__(self, folder: Path):
        self.root = folder / "people"
        self.conf = folder / "conf"
        (self.conf / "recognizer").mkdir(parents=True)
        (self.conf / "recognizer/planted.yaml").write_text(RECOGNIZER_YAML)
        rng = np.random.default_rng(0)
        rows = []
        for split, count in PEOPLE.items():
            for identity in (f"{split}_{number}" for number in range(count)):
                (self.root / identity).mkdir(parents=True)
                for number, (image, strength) in enumerate(
                    zip(*images_of_a_new_person(rng), strict=True)
                ):
                    path = self.root / identity / f"{number}.png"
                    cv2.imwrite(str(path), image[..., ::-1])
                    rows.append((path, identity, split, strength))
        table = pd.DataFrame(rows, columns=["path", "identity", "split", "strength"])
        people = table[["identity", "split"]].drop_duplicates()
        people.to_csv(self.root / "identities.csv", index=False)
        self.test = table.query("split == 'test'").reset_index(drop=True)

    def train(self, model, *words):
        """Trains a model's default preset on the ``train`` people, and returns its checkpoint.

        Use ``words`` only to make the run smaller, or to name a teacher. ``model.views=0`` saves
        the most: degraded views take long to make, and a short run spends itself on their faults.
        """
        data = ["dataset=folder", f"dataset.root={self.root}", "dataset.split=train"]
        parts = ["recognizer=planted", "aligner=none"]
        with contextlib.redirect_stdout(io.StringIO()):
            cli.main(["train", f"model={model}", *data, *parts, f"out={model}", *words])
        return Path(model, "model.ckpt").resolve()

    def agreement(self, *words):
        """Returns how well a scorer follows the fault in the ``test`` people's images.

        It is the rank correlation of the score with minus the strength: 1 at best, 0 by chance.
        """
        scores = fiqa_lab.score(list(self.test["path"]), "aligner=none", *words)["score"]
        return spearmanr(scores, -self.test["strength"]).statistic

    def learnt(self, model, *words):
        """Trains a model as ``train`` does, and returns the ``agreement`` of its scorer."""
        weights = self.train(model, *words)
        return self.agreement(f"scorer={model}", f"scorer.{model}.weights={weights}")

    def test_faces(self):
        """Returns the ``test`` people's images as networks take them, ``[N, 3, SIZE, SIZE]``."""
        return as_faces(self.test["path"])
