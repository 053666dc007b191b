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

    # A pack has no names, and repeats an image for each pair that it is in.
    first: dict[bytes, int] = {}
    rows = np.array([first.setdefault(image, len(first)) for image in images])
    files = {f"{row:05}": image for image, row in first.items()}
    pairs = pd.DataFrame({"a": rows[::2], "b": rows[1::2], "mated": mated})
    pairs["fold"] = np.arange(len(pairs)) * FOLDS // len(pairs) + 1
    return Dataset(
        pd.DataFrame({"image": list(files)}), files.__getitem__, pairs=pairs, aligner="none"
    )


def _bytes(image: object) -> bytes:
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        return image.tobytes()
    if isinstance(image, bytes | bytearray):
        return bytes(image)
    raise TypeError(type(image))
