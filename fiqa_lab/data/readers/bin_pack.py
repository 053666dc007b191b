"""insightface's ``.bin`` packs: a pickle of two aligned images and a flag for each pair."""

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import Dataset, existing_path
from fiqa_lab.errors import UserError
from fiqa_lab.store.pickles import read_pickle

PAGE = "https://github.com/deepinsight/insightface/tree/master/recognition/_datasets_"
FOLDS = 10


def read(path: str | None) -> Dataset:
    file = existing_path(
        path,
        "dataset.path",
        f"a pack such as calfw.bin, which comes with the training sets of {PAGE}",
    )
    try:
        encoded, flags = read_pickle(file)
        images = [_bytes(image) for image in encoded]
        mated = np.array(flags, dtype=bool).reshape(-1)
    except (TypeError, ValueError) as error:
        raise UserError(f"{file} is not a pack of encoded images and flags.") from error
    if not images or len(images) != 2 * len(mated):
        raise UserError(
            f"{file} has {len(images):,} images for {len(mated):,} pairs, not two for each."
        )

    # A pack has no names, and repeats an image for each pair that it is in. Tools that unpack it
    # name each by its position, so an image has the name of its first, and the others as aliases.
    positions = [f"{position:05}.jpg" for position in range(len(images))]
    first: dict[bytes, str] = {}
    names = [first.setdefault(*pair) for pair in zip(images, positions, strict=True)]
    files = {name: image for image, name in first.items()}
    rows = pd.Index(files).get_indexer(names)
    pairs = pd.DataFrame({"a": rows[::2], "b": rows[1::2], "mated": mated})
    pairs["fold"] = np.arange(len(pairs)) * FOLDS // len(pairs) + 1
    aliases = {other: name for other, name in zip(positions, names, strict=True) if other != name}
    table = pd.DataFrame({"image": list(files)})
    return Dataset(table, files.__getitem__, pairs=pairs, aligner="none", aliases=aliases)


def _bytes(image: object) -> bytes:
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        return image.tobytes()
    if isinstance(image, bytes | bytearray):
        return bytes(image)
    raise TypeError(type(image))
