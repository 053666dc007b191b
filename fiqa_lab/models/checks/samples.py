"""Checks the *samples* of a user's own model: the dictionaries that its method ``sample`` returns.

A sample holds one example's pixels under ``image``, and any further values. A batch is made by
stacking the samples' values, key by key.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from fiqa_lab.errors import UserError
from fiqa_lab.models.checks.values import describe_value
from fiqa_lab.models.loading import Sample

#: NumPy's codes for the types that a tensor can hold: booleans, integers and floats.
NUMBER_KINDS = "biuf"


def checked_sample(sample: object, size: int) -> Sample:
    """Returns a sample whose values are arrays that can be stacked, with floats in 32 bits.

    Args:
        sample: What the model's ``sample`` returned.
        size: The side of the faces that the network takes, in pixels.

    Raises:
        UserError: If the sample lacks an image of that size in bytes, or a value is no number.
    """
    if not isinstance(sample, Mapping) or "image" not in sample:
        returned = describe_value(sample)
        if isinstance(sample, Mapping):
            returned = f"the keys {list(sample)}"
        raise UserError(
            f"The model's method sample returned {returned}. It must return a dictionary with "
            "the key 'image'."
        )
    arrays = {key: _as_array(key, value) for key, value in sample.items()}
    image = arrays["image"]
    if image.dtype != np.uint8 or image.shape[-3:] != (size, size, 3):
        raise UserError(
            f"The model's method sample returned {describe_value(sample['image'])} as 'image'. "
            f"That must be RGB bytes (uint8, from 0 to 255) of shape [{size}, {size}, 3], or "
            f"[K, {size}, {size}, 3] for K faces. batch.faces turns them into the network's input."
        )
    return dict(arrays)


def require_alike(samples: Iterable[Sample]) -> None:
    """Raises ``UserError`` unless all the samples have the same keys, with the same shapes."""
    first, *others = (
        {key: list(np.shape(value)) for key, value in sample.items()} for sample in samples
    )
    for other in others:
        if other != first:
            raise UserError(
                "The model's method sample must return the same keys and shapes for every row, so "
                f"that they can be stacked. It returned {first} and then {other}."
            )


def _as_array(key: str, value: object) -> np.ndarray:
    """Returns one value of a sample as an array of numbers that PyTorch can take."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in NUMBER_KINDS:
        raise UserError(
            f"The model's method sample returned {describe_value(value)} as '{key}'. Each value "
            "must be a number or an array of numbers."
        )
    # PyTorch refuses a mirrored view such as ``face[:, ::-1]``, so the array is copied in order.
    return np.array(array, np.float32 if array.dtype == np.float64 else None, order="C")
