"""Reads other tools' pickles of plain values and NumPy arrays, without running their code."""

import codecs
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core import multiarray, numeric

from fiqa_lab.errors import UserError


class _Dtype:
    """Stands in for a dtype, whose own unpickling can be told that numbers are pointers."""

    def __init__(self, code: str | bytes, *_flags: object) -> None:
        self.dtype = np.dtype(os.fsdecode(code))
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[1] in (">", b">"):
            self.dtype = self.dtype.newbyteorder(">")


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, kind, fortran, data = state
        super().__setstate__((version, shape, kind.dtype, fortran, data))


ALLOWED = {
    "_codecs.encode": lambda text, _encoding: codecs.encode(text, "latin1"),
    "numpy.ndarray": None,  # only ever named, as _reconstruct's first argument
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array((0,), np.uint8),
    "numpy.core.multiarray.scalar": lambda kind, data: multiarray.scalar(kind.dtype, data).item(),
    "numpy.core.numeric._frombuffer": lambda data, kind, *layout: numeric._frombuffer(  # type: ignore[attr-defined]
        data, kind.dtype, *layout
    ),
}


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if key not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return ALLOWED[key]


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _Restricted(file, encoding="bytes").load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise UserError(f"{path} is not a pickle of plain data: {error}.") from error
