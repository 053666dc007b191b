"""Removes this machine's paths from whatever is shared, as they can reveal a user's name."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import PurePath, PureWindowsPath
from typing import Any

from fiqa_lab.errors import redacted

#: A regular expression for the start of a path that leads outside the current folder.
PATH_START = "|".join(
    (
        r"(?:file|sqlite):/",  # a URI of a local file
        r"/(?=\S)",  # /home
        r"~[\w.\-]*[/\\]",  # ~/ or ~user/
        r"(?:\.[/\\])?\.\.[/\\]",  # ../
        r"[A-Za-z]:[/\\]",  # a Windows drive
        r"\\\\",  # a Windows network share
    )
)
#: Finds such a path within a text, such as ``mine (weights=/home/me/a.ckpt, rate=0.1) | seed 2``.
#: A path may hold spaces, so a space does not end it.
PATH_IN_TEXT = re.compile(
    r"(?<![^\s=(\[,'\"])"  # It begins the text, or follows a space, a quote, =, (, [ or a comma.
    rf"(?:{PATH_START}).*?"
    r"(?=, [\w.]+="  # It ends before the next setting, such as ", rate=",
    r"|\)? \| "  # or before " | " or ") | ", where the next part of a run's name begins,
    r"|$)",  # or at the end of the line.
    re.MULTILINE,
)
#: A path's last part is kept only if it has one of these endings. A dot alone does not show that it
#: is a file: ``/home/j.smith`` is a folder, and would reveal a name.
FILE_ENDINGS = {
    *(".csv", ".tsv", ".txt", ".json", ".yaml", ".zip", ".bin", ".rec", ".db"),
    *(".ckpt", ".pt", ".pth", ".onnx", ".safetensors", ".pb", ".tflite", ".mat"),
}
CODE_LENGTH = 6  # hexadecimal digits


def short_code(text: str) -> str:
    """Returns a short hash, which tells texts apart without showing them."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:CODE_LENGTH]


def without_paths(value: Any) -> Any:
    """Returns a copy of any nested value, without folders in its paths or passwords in its URLs.

    ``/home/me/q.csv`` becomes ``folder-CODE/q.csv``, where ``CODE`` is a short hash of the folder.
    So equal paths stay equal, and different ones stay different. A relative path below the current
    folder stays as it was typed.
    """
    if isinstance(value, Mapping):
        return {without_paths(key): without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_paths(item) for item in value]
    if isinstance(value, tuple):
        return tuple(without_paths(item) for item in value)
    if isinstance(value, PurePath):
        return without_paths(str(value))
    if not isinstance(value, str):
        return value
    if re.match(PATH_START, value):  # A text that starts like a path is taken for one whole path.
        return _stand_in(value)
    without_passwords = redacted(value)
    return PATH_IN_TEXT.sub(lambda match: _stand_in(match[0]), without_passwords)


def _stand_in(text: str) -> str:
    """Returns ``folder-CODE/NAME`` for a file's path, or just ``folder-CODE`` for any other path.

    A path counts as a file's only if it has one of ``FILE_ENDINGS``.
    """
    path = PureWindowsPath(text)  # which reads both kinds of slash
    if path.suffix.lower() in FILE_ENDINGS:
        return f"folder-{short_code(str(path.parent))}/{path.name}"
    return f"folder-{short_code(str(path))}"
