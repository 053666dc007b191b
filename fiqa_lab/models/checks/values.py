"""Words for the values that a user's code returned, for use in error messages."""

import numpy as np
from torch import Tensor


def describe_value(value: object) -> str:
    """Returns what kind of thing a value is, with the shape and type of a tensor or an array.

    Example:
        >>> describe_value(np.zeros((2, 3), np.uint8))
        'a NumPy array of shape [2, 3] and type uint8'
        >>> describe_value((1, 2))
        'a value of type tuple'
    """
    if isinstance(value, Tensor | np.ndarray):
        kind = "a tensor" if isinstance(value, Tensor) else "a NumPy array"
        element_type = str(value.dtype).removeprefix("torch.")
        return f"{kind} of shape {list(value.shape)} and type {element_type}"
    return "None" if value is None else f"a value of type {type(value).__name__}"
