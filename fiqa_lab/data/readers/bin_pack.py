"""Reads the ``.bin`` packs in which the insightface project distributes lists of face pairs.

A pack, such as ``calfw.bin``, is one pickled tuple of two lists::

    images      2N encoded images, already cropped; pair i is the images 2i and 2i + 1
    flags       N booleans, true if the pair is mated, that is, shows one person

It holds no names and no identities, and repeats an image for each pair that the image is in.
"""

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import Dataset, existing_path
from fiqa_lab.data.readers.shared import INSIGHTFACE_DATA_PAGE
from fiqa_lab.errors import UserError
from fiqa_lab.store.pickles import read_pickle

#: The pairs are cut, in their order, into this many folds for cross-validation.
FOLD_COUNT = 10


def read(path: str | None) -> Dataset:
    """Returns the distinct images and the pairs of the pack at ``path``.

    An image is named after its position in the pack, as it is by other tools that unpack such
    files. We keep a repeated image only once. If it stands at the positions 12 and 40, it is called
    ``00012.jpg``, and ``00040.jpg`` becomes an alias for it. So quality scores that another tool
    stored under either name can still be found.

    Raises:
        UserError: If the file is missing, or is not such a pack.
    """
    file = existing_path(
        path,
        "dataset.path",
        f"a pack such as calfw.bin, which comes with the training sets of {INSIGHTFACE_DATA_PAGE}",
    )
    try:
        stored_images, flags = read_pickle(file)
        images = [_as_bytes(image) for image in stored_images]
        mated = np.array(flags, dtype=bool).reshape(-1)
    except (TypeError, ValueError) as error:
        raise UserError(f"{file} is not a pack of encoded images and flags.") from error
    if not images or len(images) != 2 * len(mated):
        raise UserError(
            f"{file} has {len(images):,} images for {len(mated):,} pairs, not two for each."
        )

    name_by_image: dict[bytes, str] = {}  # an image is its bytes, so repeats share one key
    aliases = {}
    for position, image in enumerate(images):
        position_name = f"{position:05}.jpg"
        if image in name_by_image:
            aliases[position_name] = name_by_image[image]
        else:
            name_by_image[image] = position_name
    image_by_name = {name: image for image, name in name_by_image.items()}

    # ``table`` has a row for each distinct image. ``rows`` gives that row for each of the pack's 2N
    # positions.
    table = pd.DataFrame({"image": list(image_by_name)})
    rows = pd.Index(image_by_name).get_indexer([name_by_image[image] for image in images])
    pairs = pd.DataFrame({"a": rows[::2], "b": rows[1::2], "mated": mated})
    pairs["fold"] = np.arange(len(pairs)) * FOLD_COUNT // len(pairs) + 1
    read_image = image_by_name.__getitem__
    # The faces are already cropped, so no aligner is needed to find them and cut them out.
    return Dataset(table, read_image, pairs=pairs, aligner="none", aliases=aliases)


def _as_bytes(image: object) -> bytes:
    """Returns an encoded image as bytes. Some packs hold it as an array of ``uint8``."""
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        return image.tobytes()
    if isinstance(image, bytes | bytearray):
        return bytes(image)
    raise TypeError(type(image))
