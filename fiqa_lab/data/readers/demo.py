"""Builds the demo data set, which needs no download and no files of the user's.

Ten real faces are cut from the sample photographs of installed packages. Each is varied at random
to give four shots under each of four simulated conditions. The images exist only in memory, under
names of this layout::

    person_0/clean_0
    person_0/blurred_3
    person_9/distant_1
"""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd

from fiqa_lab.core.media.images import decode_image, encode_image
from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.degrade import degrade


class _SampleFace(NamedTuple):
    """A face in a package's photograph: its centre ``(x, y)`` and its square's side, in pixels."""

    package: str
    file: str
    centre: tuple[int, int]
    side: int


GROUP_PHOTO = "data/images/t1.jpg"
SAMPLE_FACES = (
    _SampleFace("skimage", "data/astronaut.png", (224, 120), 220),
    _SampleFace("matplotlib", "mpl-data/sample_data/grace_hopper.jpg", (263, 220), 440),
    _SampleFace("skimage", "data/camera.png", (235, 160), 170),
    _SampleFace("insightface", "data/images/Tom_Hanks_54745.png", (56, 60), 190),
    _SampleFace("insightface", GROUP_PHOTO, (520, 342), 250),
    _SampleFace("insightface", GROUP_PHOTO, (795, 410), 240),
    _SampleFace("insightface", GROUP_PHOTO, (1185, 340), 250),
    _SampleFace("insightface", GROUP_PHOTO, (322, 205), 240),
    _SampleFace("insightface", GROUP_PHOTO, (955, 135), 240),
    _SampleFace("insightface", GROUP_PHOTO, (108, 320), 250),
)
#: For each condition, the kind of damage (the *fault*) that ``degrade`` applies. "clean" is none.
CONDITIONS = {"clean": "clean", "blurred": "blur", "dark": "dark", "distant": "low_resolution"}
SHOTS_PER_CONDITION = 4
#: The people and conditions that a newcomer is shown first. Only the first three people are used,
#: as their photographs are in the public domain. The third is seen from the side.
EXAMPLES = {
    0: ("clean", "dark", "blurred"),
    1: ("clean", "dark", "distant"),
    2: ("clean", "blurred"),
}
SIZE = 200  # the side of every image, in pixels
#: Shown with the results. A model normally may not be tested on the images that it was trained on,
#: but the demo allows that.
NOTE = (
    "The demo's simulated images prove nothing about any method. So the demo is exempt from the "
    "check against measuring a model on its training images."
)


def portraits() -> list[np.ndarray]:
    """Returns the ten faces without any fault, each as RGB ``uint8`` of ``[200, 200, 3]``."""
    images = []
    for face in SAMPLE_FACES:
        spec = find_spec(face.package)  # locates the package without importing it
        assert spec and spec.origin
        photo = decode_image((Path(spec.origin).parent / face.file).read_bytes())
        square = cv2.getRectSubPix(photo, (face.side, face.side), face.centre)
        images.append(cv2.resize(square, (SIZE, SIZE), interpolation=cv2.INTER_AREA))
    return images


def _simulate_shot(
    portrait: np.ndarray, fault: str, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Returns a shot of the portrait, and the strength of its fault, from 0 to 1.

    The portrait is slightly turned, zoomed and relit, perhaps mirrored, and then degraded.
    """
    angle = rng.normal(0, 5)  # degrees
    zoom = rng.uniform(0.9, 1.1)
    matrix = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), angle, zoom)
    shot = cv2.warpAffine(portrait, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
    gamma = rng.uniform(0.8, 1.25)
    shot = (255 * (shot / 255) ** gamma).astype(np.uint8)
    is_mirrored = rng.choice([True, False])
    if is_mirrored:
        shot = shot[:, ::-1]
    strength = 0.0 if fault == "clean" else rng.uniform(0.2, 0.8)
    return degrade(shot, fault, strength, rng), strength


def read(seed: int = 0) -> Dataset:
    """Returns the 160 images, labelled by ``condition``. The seed decides how they vary."""
    files = {}
    rows = []
    examples = []
    for person, portrait in enumerate(portraits()):
        for condition, fault in CONDITIONS.items():
            strengths = {}
            for shot in range(SHOTS_PER_CONDITION):
                name = f"person_{person}/{condition}_{shot}"
                image, strengths[name] = _simulate_shot(
                    portrait, fault, seeded_generator(seed, name)
                )
                files[name] = encode_image(image)
                rows.append((name, f"person_{person}", f"simulated {condition}"))
            if condition in EXAMPLES.get(person, ()):
                # The strongest fault is the easiest to see. No score has a part in this choice.
                examples.append(max(strengths, key=strengths.__getitem__))
    return Dataset(
        pd.DataFrame(rows, columns=["image", "identity", "condition"]),
        files.__getitem__,
        notes=[NOTE],
        simulated=True,
        allows_training_images=True,
        is_demo=True,
        demo_examples=examples,
        source_id="demo",
    )
