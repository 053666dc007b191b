"""Takes this machine's paths out of whatever is handed on."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import PurePath, PureWindowsPath
from typing import Any

from fiqa_lab.errors import redacted

#: How a path starts if it names folders outside the current one.
PATH_START = "|".join(
    (
        r"(?:file|sqlite):/",
        r"/(?=\S)",
        r"~[\w.\-]*[/\\]",
        r"(?:\.[/\\])?\.\.[/\\]",
        r"[A-Za-z]:[/\\]",
        r"\\\\",
    )
)
#: A path may hold spaces, so in a text it lasts to the next setting, part of a name, or line.
PATH_IN_TEXT = re.compile(
    rf"(?<![^\s=(\[,'\"])(?:{PATH_START}).*?(?=, [\w.]+=|\)? \| |$)", re.MULTILINE
)
#: Only these endings show that a name is a file's: ``j.smith`` may be a home folder.
FILE_ENDINGS = {
    *(".csv", ".tsv", ".txt", ".json", ".yaml", ".zip", ".bin", ".rec", ".db"),
    *(".ckpt", ".pt", ".pth", ".onnx", ".safetensors", ".pb", ".tflite", ".mat"),
}
CODE_LENGTH = 6


def short_code(text: str) -> str:
    """A few characters that tell texts apart without showing them."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:CODE_LENGTH]


def without_paths(value: Any) -> Any:
    """A copy of any nested value, less the folders in its paths and the passwords in its addresses.

    ``/home/me/q.csv`` becomes ``folder-CODE/q.csv``. Equal paths stay equal, and others apart.
    A path below the current folder stays as it was typed.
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
    if re.match(PATH_START, value):
        return _stand_in(value)
    return PATH_IN_TEXT.sub(lambda found: _stand_in(found[0]), redacted(value))


def _stand_in(text: str) -> str:
    path = PureWindowsPath(text)  # which reads both kinds of slash
    if path.suffix.lower() in FILE_ENDINGS:
        return f"folder-{short_code(str(path.parent))}/{path.name}"
    return f"folder-{short_code(str(path))}"
