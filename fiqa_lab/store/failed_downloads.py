"""Recognises a failed download by its content, for files that have no published checksum.

A failed download is empty, cut short, or an error page that came in place of the file.
"""

import gzip
import pickle
import re
import struct
import zipfile
import zlib
from pathlib import Path

BLOCK_BYTES = 1 << 20
START_BYTES = 1024  # how much of a file is inspected, which is enough to tell text from binary data
#: Files with these suffixes are never text. Other weights files, such as JSON or XML, can be.
BINARY_SUFFIXES = {
    *(".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".tflite", ".pb", ".mat", ".npy", ".npz"),
    *(".h5", ".bin", ".zip", ".tgz", ".gz", ".tar"),
}
WEB_PAGE = re.compile(rb"<(!doctype html|html|head|body)[\s>]", re.IGNORECASE)
CONTROL_BYTE = re.compile(rb"[\x00-\x08]")  # found in binary data, and never in text
SPACE_OR_PUNCTUATION = re.compile(rb"\W")
# The bytes with which each kind of file starts.
ZIP_START = b"PK\x03\x04"  # PyTorch's files are zip archives too, since its version 1.6
OLD_PYTORCH_START = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"
GZIP_START = b"\x1f\x8b\x08"
ONNX_START = b"\x08"


def download_defect(path: Path, thorough: bool = True) -> str | None:
    """Returns why the file must be a failed download, or ``None`` if it looks sound.

    The result is a phrase to put after the file's name in a message, such as ``"is cut short"``.

    Args:
        thorough: Whether to read a gzip, ONNX or old PyTorch file to its end. That is slow, but it
            is the only way to see that such a file is cut short.
    """
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    if not start:
        return "is empty"
    if not CONTROL_BYTE.search(start):  # the file is text
        if WEB_PAGE.search(start):
            return "is a web page, perhaps a proxy's"
        # A message has spaces or punctuation. An unbroken run of letters is not taken for one.
        if path.suffix.lower() in BINARY_SUFFIXES and SPACE_OR_PUNCTUATION.search(start):
            return "is a text message, perhaps a proxy's"
    if start.startswith(ZIP_START) and not zipfile.is_zipfile(path):
        return "is cut short"
    if thorough and not _reads_to_its_end(path, start):
        return "is cut short or damaged"
    return None


def _reads_to_its_end(path: Path, start: bytes) -> bool:
    """Returns whether a file with these first bytes is whole. An unknown kind counts as whole."""
    if start.startswith(GZIP_START):
        return _is_whole_gzip(path)
    if start.startswith(OLD_PYTORCH_START):
        return _is_whole_pytorch(path)
    if start.startswith(ONNX_START) and path.suffix.lower() == ".onnx":
        return _is_whole_onnx(path)
    return True


def _is_whole_gzip(path: Path) -> bool:
    try:
        with gzip.open(path) as file:
            while file.read(BLOCK_BYTES):
                pass
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return False
    return True


def _is_whole_pytorch(path: Path) -> bool:
    import torch  # imported late, so that the command `list` starts quickly

    try:
        torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:  # it holds other objects, which is no sign of a cut download
        return True
    except (EOFError, IndexError, RuntimeError, struct.error):
        return False
    return True


def _is_whole_onnx(path: Path) -> bool:
    import onnx  # imported late, so that the command `list` starts quickly

    try:
        onnx.load_model_from_string(path.read_bytes())
    except Exception:  # protobuf's DecodeError, which onnx does not export
        return False
    return True
