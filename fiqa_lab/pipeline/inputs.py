"""What ``score`` takes: paths, folders, lists of paths, and images in memory."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fiqa_lab.data.dataset import Dataset, Folder, existing_path
from fiqa_lab.data.images import encode, find_images, to_rgb
from fiqa_lab.data.tables import read_lines
from fiqa_lab.errors import UserError


def from_input(value: str | None) -> Dataset:
    """A folder tree, a text file of paths that start from its own folder, or one image."""
    path = existing_path(value, "input", "an image, a folder, or a text file of paths")
    root, names = path.parent, [path.name]
    if path.is_dir():
        root, names = path, find_images(path)
    elif path.suffix.lower() in (".txt", ".lst", ".list"):
        names = [line.strip('"').replace("\\", "/") for _, line in read_lines(path)]
        if not names:
            raise UserError(f"{path} lists no images.")
        # A list made by `find > elsewhere/list.txt` starts from the current folder instead.
        if not any((root / name).exists() for name in names):
            root = Path()
    return Dataset(pd.DataFrame({"image": names}), Folder(root))


def from_objects(images: Any) -> Dataset:
    if isinstance(images, str | os.PathLike):
        return from_input(os.path.expanduser(images))
    single = isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4)
    if single or not isinstance(images, Iterable):
        images = [images]
    names, held = [], {}
    for index, image in enumerate(images):
        if isinstance(image, str | os.PathLike):
            names.append(os.fspath(image))
        else:
            names.append(f"<image {index}>")
            held[names[-1]] = _checked(image, index)
    if not names:
        raise UserError("There are no images to score.")

    def read(name: str) -> bytes:
        return encode(to_rgb(held[name])) if name in held else Path(name).expanduser().read_bytes()

    return Dataset(pd.DataFrame({"image": names}), read)


def _checked(image: Any, index: int) -> Image.Image:
    """Floats or channels-first arrays would quietly yield no face, so they are refused."""
    if isinstance(image, Image.Image):
        return image
    shaped = (
        isinstance(image, np.ndarray) and image.shape[2:] in ((), (3,), (4,)) and image.ndim > 1
    )
    if not (shaped and image.dtype == np.uint8 and image.size):
        found = f"{getattr(image, 'dtype', '')} {tuple(getattr(image, 'shape', ()))}"
        raise UserError(
            f"Image {index} is a {type(image).__name__} ({found.strip()}). Pass a path, a PIL "
            "image, or a NumPy uint8 array of RGB in 0..255 with shape (height, width, 3)."
        )
    return Image.fromarray(image)
