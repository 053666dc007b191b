"""The kinds of photograph that the benchmark times, each as a list of JPEG files' bytes.

The faces are those of the ``test`` people of two data sets: LFW, of news photographs, and FairFace,
of tightly cropped ones from Flickr. The large photographs are simulated from LFW's small ones.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import skimage.data
from PIL import Image, ImageOps

from experiments.common import DATA

SELFIE = (1280, 720)  # width and height, in pixels
PHONE = (3000, 4000)
GRAIN = 3  # the standard deviation of a simulated sensor's noise, in grey levels
#: Photographs that come with scikit-image, and show no person.
SCENES = ("coffee", "rocket", "brick", "grass", "gravel")


def lfw_paths() -> list[Path]:
    """Returns the first photograph of each of 100 people of LFW."""
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'test'")["identity"]
    return [min((DATA / "data/lfw/images" / name).iterdir()) for name in people[:700:7]]


def kinds_of_photograph() -> dict[str, list[bytes]]:
    """Returns the JPEG files of each kind, by the kind's description."""
    rng = np.random.default_rng(0)
    lfw = lfw_paths()
    fairface = pd.read_csv(DATA / "data/fairface/images.csv").query("split == 'test'")["image"]
    portraits = [Image.open(path) for path in lfw[:20]]
    scenes = [Image.fromarray(getattr(skimage.data, name)()).convert("RGB") for name in SCENES]
    return {
        "LFW, 250 pixels": [path.read_bytes() for path in lfw],
        "FairFace's tight crops": [
            (DATA / "data/fairface" / name).read_bytes() for name in fairface[:1900:19]
        ],
        "A 720p selfie": [_enlarged(portrait, SELFIE, rng) for portrait in portraits],
        "12 megapixels": [_enlarged(portrait, PHONE, rng) for portrait in portraits[:6]],
        "720p, no face": [_enlarged(scene, SELFIE, rng) for scene in scenes],
    }


def _enlarged(image: Image.Image, size: tuple[int, int], rng: np.random.Generator) -> bytes:
    """Returns a JPEG of this width and height, which the middle of a small image fills.

    It is given a sensor's grain, without which it would decode faster than a real photograph.
    """
    pixels = np.array(ImageOps.fit(image, size))
    grain = GRAIN * rng.standard_normal((*pixels.shape[:2], 1), "f4")
    file = io.BytesIO()
    Image.fromarray((pixels + grain).clip(0, 255).astype("u1")).save(file, "JPEG", quality=92)
    return file.getvalue()
