"""Checks on where a command will write, made before any long work."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from fiqa_lab.errors import UserError


def claim(paths: Iterable[Path], folder: Path, overwrite: bool) -> None:
    """Makes sure that ``folder`` can be written, and that no earlier result would be lost."""
    for path in paths:
        if path.exists() and not overwrite:
            raise UserError(f"{path} exists already. Choose another out=, or add overwrite=true.")
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to {folder}: {error.strerror}. Choose another out=."
        ) from error


def claim_file(name: str, overwrite: bool) -> Path:
    path = Path(name)
    if path.is_dir():
        raise UserError(f"{path} is a folder, but this command writes one file. Name that file.")
    claim([path], path.parent, overwrite)
    return path
