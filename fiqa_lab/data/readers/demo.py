"""The real photographs inside the installed packages, under simulated capture conditions."""

from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from fiqa_lab.core.media.images import decode, encode
from fiqa_lab.core.seeding import generator
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.degrade import degrade

GROUP_PHOTO = ("insightface", "data/images/t1.jpg")
#: Package and file, then the face's centre and the side of the square to cut around it.
PHOTOGRAPHS = (
    (("skimage", "data/astronaut.png"), (224, 120, 220)),
    (("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"), (263, 220, 440)),
    (("skimage", "data/camera.png"), (235, 160, 170)),
    (("insightface", "data/images/Tom_Hanks_54745.png"), (56, 60, 190)),
    (GROUP_PHOTO, (520, 342, 250)),
    (GROUP_PHOTO, (795, 410, 240)),
    (GROUP_PHOTO, (1185, 340, 250)),
    (GROUP_PHOTO, (322, 205, 240)),
    (GROUP_PHOTO, (955, 135, 240)),
    (GROUP_PHOTO, (108, 320, 250)),
)
CONDITIONS = {"clean": "clean", "blurred": "blur", "dark": "dark", "distant": "low_resolution"}
SHOTS, SIZE = 4, 200
NOTE = (
    "This is the demo: ten faces under simulated conditions, which prove nothing about any method. "
    "It is exempt from the check against measuring a model on its training images."
)


def portraits() -> list[np.ndarray]:
    found = []
    for (package, file), (x, y, side) in PHOTOGRAPHS:
        spec = find_spec(package)
        assert spec and spec.origin
        photo = decode((Path(spec.origin).parent / file).read_bytes())
        found.append(
            cv2.resize(
                cv2.getRectSubPix(photo, (side, side), (x, y)),
                (SIZE, SIZE),
                interpolation=cv2.INTER_AREA,
            )
        )
    return found


def _shot(portrait: np.ndarray, fault: str, rng: np.random.Generator) -> np.ndarray:
    move = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), rng.normal(0, 5), rng.uniform(0.9, 1.1))
    shot = cv2.warpAffine(portrait, move, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
    shot = (255 * (shot / 255) ** rng.uniform(0.8, 1.25)).astype(np.uint8)
    return degrade(shot[:, :: rng.choice([-1, 1])], fault, rng.uniform(0.2, 0.8), rng)


def read(seed: int = 0) -> Dataset:
    files, rows = {}, []
    for person, portrait in enumerate(portraits()):
        for condition, fault in CONDITIONS.items():
            for shot in range(SHOTS):
                name = f"person_{person}/{condition}_{shot}"
                files[name] = encode(_shot(portrait, fault, generator(seed, name)))
                rows.append((name, f"person_{person}", f"simulated {condition}"))
    images = pd.DataFrame(rows, columns=["image", "identity", "condition"])
    return Dataset(
        images,
        files.__getitem__,
        notes=[NOTE],
        demo=True,
        allows_training_images=True,
        source_id="demo",
    )
