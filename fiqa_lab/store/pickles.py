"""Reads pickles of plain values and NumPy arrays, without running their code.

A pickle can name any function to be called as it loads. Here it may name only the few that are
needed for bytes and for NumPy's values. Each gets a safe *stand-in*, which builds nothing but
bytes, numbers, or arrays of numbers.
"""

import codecs
import io
import os
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core import multiarray, numeric

from fiqa_lab.errors import UserError
from fiqa_lab.formats.checkpoint import upgrade_content


class _Dtype:
    """Stands in for ``np.dtype``, and allows only types of numbers and booleans.

    A real dtype is unsafe to unpickle: a crafted state can make NumPy treat numbers as pointers.
    """

    def __init__(self, code: str | bytes, *_flags: object) -> None:
        # ``code`` is a type such as "f4". Python 2's pickles give it as bytes, which are decoded.
        self.dtype = np.dtype(os.fsdecode(code))
        if self.dtype.kind not in "biuf":  # boolean, integer, unsigned integer or float
            raise pickle.UnpicklingError(f"it holds an array of type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        """Takes the byte order from the state that pickle restores, and ignores the rest."""
        byte_order = state[1]
        if byte_order in (">", b">"):
            self.dtype = self.dtype.newbyteorder(">")


class _Array(np.ndarray):
    """Stands in for ``np.ndarray`` while a pickle is loaded.

    An array's pickled state includes its dtype, which by then has been loaded as a ``_Dtype``. This
    class takes the real dtype out of that, and lets NumPy restore the rest.
    """

    def __setstate__(self, state: Any) -> None:
        version, shape, stand_in, is_fortran_order, data = state
        super().__setstate__((version, shape, stand_in.dtype, is_fortran_order, data))


def _scalar(stand_in: _Dtype, data: bytes) -> object:
    """Rebuilds a pickled NumPy scalar, as a plain Python number."""
    return multiarray.scalar(stand_in.dtype, data).item()


def _array_from_buffer(data: bytes, stand_in: _Dtype, *layout: object) -> np.ndarray:
    """Rebuilds an array that was pickled with protocol 5. ``layout`` is its shape and order."""
    return numeric._frombuffer(data, stand_in.dtype, *layout)  # type: ignore[attr-defined]


#: Each name that a pickle may ask for, and what it gets instead.
ALLOWED = {
    # Pickle's protocols up to 2 store bytes as Latin-1 text, and call this to get them back.
    "_codecs.encode": lambda text, _encoding: codecs.encode(text, "latin1"),
    # A pickle never calls this class. It passes it to _reconstruct, whose stand-in ignores it.
    "numpy.ndarray": None,
    "numpy.dtype": _Dtype,
    # This makes an empty array, which pickle then fills through ``_Array.__setstate__``.
    "numpy.core.multiarray._reconstruct": lambda *_: _Array((0,), np.uint8),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array_from_buffer,
}


class _RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that knows only the names in ``ALLOWED``."""

    def find_class(self, module: str, name: str) -> Any:
        """Returns the safe stand-in for a function or class that the pickle names."""
        # NumPy 2 renamed its package `core` to `_core`.
        key = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if key not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return ALLOWED[key]


def read_pickle(path: Path) -> Any:
    """Returns the plain values and arrays in a pickle file. Python 2's strings come as bytes.

    Raises:
        UserError: If the file is damaged, or holds any other kind of object.
    """
    with path.open("rb") as file:
        try:
            return _RestrictedUnpickler(file, encoding="bytes").load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(f"{path} is not a pickle of plain data: {error}.") from error


class _CheckpointUnpickler(pickle.Unpickler):
    """Reads the plain values in a file of ``torch.save``, and its flat tensors of 64-bit integers.

    Those tensors become arrays, and other tensors ``None``. Nothing that the file names is run.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        super().__init__(io.BytesIO(archive.read(name)))
        self._archive = archive
        self._folder = name.removesuffix("data.pkl")

    def find_class(self, module: str, name: str) -> Any:
        """Returns a harmless stand-in for a function or class that the pickle names."""
        if name == "_rebuild_tensor_v2":
            return _flat_array
        if name.endswith("Storage"):  # It is only passed to ``persistent_load``.
            return name
        return lambda *_: OrderedDict()

    def persistent_load(self, pid: Any) -> np.ndarray | None:
        """Returns the integers behind a tensor, which PyTorch stores outside the pickle."""
        _, storage_class, key, *_ = pid
        if storage_class != "LongStorage":
            return None
        return np.frombuffer(self._archive.read(f"{self._folder}data/{key}"), "<i8")


def _flat_array(
    data: np.ndarray | None,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    *_: object,
) -> np.ndarray | None:
    """Stands in for the function by which PyTorch rebuilds a tensor."""
    if data is None or len(shape) != 1:
        return None
    return data[offset :: strides[0] or 1][: shape[0]]


def checkpoint_description(path: Path) -> dict[str, Any]:
    """Returns the fields of a checkpoint that ``train`` wrote, but not its network's weights.

    Unlike ``checkpoint.read``, it does not need PyTorch, which takes seconds to import.

    Raises:
        UserError: If the file is not such a checkpoint, or is from a newer release.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            return upgrade_content(_CheckpointUnpickler(archive).load(), path)
    except UserError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(f"{path} is damaged, or was not made by 'fiqa_lab train'.") from error
