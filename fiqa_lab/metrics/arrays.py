"""Turns the arrays, lists, pandas columns and tensors that users hold into NumPy arrays."""

from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.errors import UserError


def as_array(values: Any, name: str) -> np.ndarray:
    """Returns the values as a NumPy array, which may share their memory. PyTorch is not imported.

    Args:
        name: The argument that held the values, for the error message.

    Raises:
        UserError: If the values are rows of unequal lengths.
    """
    if hasattr(values, "detach"):  # a tensor, on any device
        is_half_precision = values.is_floating_point() and values.element_size() < 4
        return (values.float() if is_half_precision else values).numpy(force=True)
    if isinstance(values, pd.Series) and values.dtype == object:  # Each cell may hold a vector.
        values = values.tolist()
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [as_array(value, name) for value in values]
    try:
        return np.asarray(values)
    except ValueError as error:
        raise UserError(f"The rows of {name} differ in length.") from error


def as_numbers(values: Any, name: str) -> np.ndarray:
    """Returns the values as an array of 32-bit or 64-bit floats, with NaN for a missing value.

    Raises:
        UserError: If a value is no number.
    """
    array = as_array(values, name)
    if array.dtype in (np.float32, np.float64):
        return array
    if array.dtype == object:
        array = np.where(pd.isna(array), np.nan, array)
    try:
        return array.astype(np.float32 if array.dtype == np.float16 else np.float64)
    except (ValueError, TypeError) as error:
        raise UserError(f"{name} must hold numbers, but: {error}.") from error


def as_flags(values: Any, name: str) -> np.ndarray:
    """Returns an array of booleans, from booleans or from the numbers 0 and 1.

    Raises:
        UserError: If there is any other value, such as -1 or text.
    """
    array = as_array(values, name)
    if array.dtype == bool:
        return array
    flat = pd.Series(array.ravel())
    others = flat[~flat.isin([0, 1])].head(1).tolist()
    if others:
        raise UserError(f"{name} must hold only True and False, or 1 and 0, not {others[0]!r}.")
    return array.astype(bool)


def as_labels(values: Any, name: str) -> np.ndarray:
    """Returns an array of labels, such as identities, which may be numbers or text.

    Raises:
        UserError: If a label is missing. Otherwise all such rows would count as one person.
    """
    array = as_array(values, name)
    is_missing = pd.isna(array)
    if array.dtype.kind in "OU":
        # In a list that also holds text, NumPy turns NaN into "nan".
        is_missing |= pd.Series(array.ravel()).isin(["", "nan"]).to_numpy().reshape(array.shape)
    if is_missing.any():
        raise UserError(
            f"{is_missing.sum():,} values of {name} are missing, the first in row "
            f"{np.argwhere(np.atleast_1d(is_missing))[0, 0]}. Fill them in, or drop those rows."
        )
    return array


def require_same_length(**arrays: Any) -> None:
    """Raises a ``UserError`` unless the named arrays all have equally many rows."""
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(array):,}" for name, array in arrays.items())
        raise UserError(f"The arguments must have the same length, but {lengths} rows.")
