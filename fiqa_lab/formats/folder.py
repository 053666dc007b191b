"""Reads and writes the record of which files fiqa_lab wrote into an output folder.

A command may replace or delete only those files, and never a user's own. The record (format 1)
gives each file's SHA-256 hash by its name. It also gives the kind of folder, such as ``study`` for
the results of the command ``eval``, or ``model`` for those of ``train``.

Releases up to 0.2.0 wrote no record. In their folders, each file has to be recognised by its
content, such as by keys that those releases always wrote. Any other file is taken for the user's.
"""

import base64
import csv
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from fiqa_lab import FILE_LIST
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError

FORMAT = 1
#: Each ``report.html`` of ours holds one of these texts, depending on its release.
REPORT_MARKERS = (b'<h2 id="reading">How to read this</h2>', b'<meta name="figures" content=')
#: The pictures of sample faces that ``train`` saved if the model was a diffusion model.
SAMPLE_PICTURES = ("faces/clean_input_restored_t4.png", "faces/clean_input_restored_t50.png")
LABELS_HEADER = ["image", "view", "split", "label"]


def save(folder: Path, kind: str, files: dict[str, str]) -> None:
    """Writes the record into a folder. ``files`` gives each file's hash by its relative name."""
    content = {"format": FORMAT, "kind": kind, "files": files}
    (folder / FILE_LIST).write_text(json.dumps(content, indent=1))


def load(folder: Path) -> tuple[str, dict[str, str]] | None:
    """Returns a folder's kind, and the hash of each file that fiqa_lab wrote into it, by name.

    Returns ``None`` if the folder has neither a record nor any file that can be recognised.

    Raises:
        UserError: If the record is damaged, or is from a newer release.
    """
    if not (folder / FILE_LIST).exists():
        return _recognise_by_content(folder)
    try:
        content = json.loads((folder / FILE_LIST).read_bytes())
        if content["format"] > FORMAT:
            raise UserError(f"{folder} was written by a newer fiqa_lab. Upgrade to use it.")
        return content["kind"], dict(content["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / FILE_LIST} is damaged. Delete it, and try again.") from error


def file_passes(test: Callable[..., object], path: Path, *arguments: object) -> bool:
    """Returns whether the file exists and ``test(path, *arguments)`` is true, without raising."""
    try:
        return path.is_file() and bool(test(path, *arguments))
    except Exception:  # every format's reader has its own ways to fail on a foreign file
        return False


def _recognise_by_content(folder: Path) -> tuple[str, dict[str, str]] | None:
    """Returns the kind and the files' hashes of a folder that has no record, or else ``None``.

    A symbolic link is always taken for the user's, as fiqa_lab writes none.
    """
    for kind, find_files in (("study", _study_files), ("model", _model_files)):
        names = [name for name in find_files(folder) if not (folder / name).is_symlink()]
        if names:
            return kind, {name: sha256(folder / name) for name in names}
    return None


def _study_files(folder: Path) -> Iterator[str]:
    """Yields the names of the files in a folder that an early release's ``eval`` wrote."""
    if not file_passes(_has_keys, folder / "study.json", "format", "kinds", "trained_by", "tables"):
        return
    yield "study.json"
    for name, layout in json.loads((folder / "study.json").read_bytes())["tables"].items():
        # A name of letters, digits and underscores cannot be a path that leads out of the folder.
        if name.isidentifier() and file_passes(_has_layout, folder / f"{name}.csv", layout):
            yield f"{name}.csv"
    if file_passes(_has_keys, folder / "config.yaml", "study", "erc", "usual_groups", "mlflow"):
        yield "config.yaml"
    if any(file_passes(_contains, folder / "report.html", marker) for marker in REPORT_MARKERS):
        yield "report.html"
        yield from _pictures_in_report(folder)


def _pictures_in_report(folder: Path) -> Iterator[str]:
    """Yields the name of each picture whose content, or whose hash, appears in ``report.html``."""
    page = (folder / "report.html").read_bytes()
    for path in (*folder.glob("figures/*.png"), *folder.glob("faces/gallery.png")):
        embedded_copy = b'base64,%b"' % base64.b64encode(path.read_bytes())
        if embedded_copy in page or sha256(path).encode() in page:
            yield path.relative_to(folder).as_posix()


def _model_files(folder: Path) -> Iterator[str]:
    """Yields the names of the files in a folder that an early release's ``train`` wrote."""
    if file_passes(_contains, folder / "model.ckpt", b"fiqa_lab_format"):
        yield "model.ckpt"
        for name in SAMPLE_PICTURES:
            if (folder / name).is_file():
                yield name
    if file_passes(_has_keys, folder / "config.yaml", "model", "preset", "memory_gb", "mlflow"):
        yield "config.yaml"
    if file_passes(_has_keys, folder / "labels.json", "format", "images_learnt_from"):
        yield "labels.json"
        if file_passes(lambda path: _csv_header(path) == LABELS_HEADER, folder / "labels.csv"):
            yield "labels.csv"
        if file_passes(_contains, folder / "labels.png", b"Matplotlib"):
            yield "labels.png"


def _has_keys(path: Path, *keys: str) -> bool:
    """Returns whether a YAML or JSON file has all these keys at its top level."""
    return set(keys) <= yaml.safe_load(path.read_bytes()).keys()


def _contains(path: Path, text: bytes) -> bool:
    return text in path.read_bytes()


def _has_layout(path: Path, layout: dict[str, Any]) -> bool:
    """Returns whether a CSV file matches ``layout``, its description in ``study.json``.

    ``layout["rows"]`` is the number of rows that the file must have below its header, and
    ``layout["numbers"]`` names the numeric columns, which must all be present.
    """
    with path.open(encoding="utf-8", newline="") as file:
        rows = sum(1 for _ in csv.reader(file)) - 1
    return rows == layout["rows"] and set(layout["numbers"]) <= set(_csv_header(path))


def _csv_header(path: Path) -> list[str]:
    with path.open(encoding="utf-8", newline="") as file:
        return next(csv.reader(file))
