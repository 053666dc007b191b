"""The list of the files that fiqa_lab wrote into a folder, and how to tell them without one."""

import base64
import csv
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from fiqa_lab import RECORD
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError

FORMAT = 1


def save(folder: Path, kind: str, files: dict[str, str]) -> None:
    content = {"format": FORMAT, "kind": kind, "files": files}
    (folder / RECORD).write_text(json.dumps(content, indent=1))


def load(folder: Path) -> tuple[str, dict[str, str]] | None:
    """What the folder holds, and each file's hash by name. ``None`` if nothing in it is ours."""
    if not (folder / RECORD).exists():
        return _by_content(folder)
    try:
        content = json.loads((folder / RECORD).read_bytes())
        if content["format"] > FORMAT:
            raise UserError(f"{folder} was written by a newer fiqa_lab. Upgrade to use it.")
        return content["kind"], dict(content["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / RECORD} is damaged. Delete it, and try again.") from error


def passes(test: Callable[..., object], path: Path, *arguments: object) -> bool:
    """Whether a file passes a test of its content. One that cannot be parsed does not."""
    try:
        return path.is_file() and bool(test(path, *arguments))
    except Exception:  # every format's reader has its own ways to fail on a foreign file
        return False


def _header(path: Path) -> list[str]:
    with path.open(encoding="utf-8", newline="") as file:
        return next(csv.reader(file))


def _by_content(folder: Path) -> tuple[str, dict[str, str]] | None:
    """Folders of 0.2.0 and earlier have no record, so their files must speak for themselves."""
    for kind, find in (("study", _study_files), ("model", _model_files)):
        if names := [name for name in find(folder) if not (folder / name).is_symlink()]:
            return kind, {name: sha256(folder / name) for name in names}
    return None


def _has_keys(path: Path, *keys: str) -> bool:
    return set(keys) <= yaml.safe_load(path.read_bytes()).keys()


def _holds(path: Path, text: bytes) -> bool:
    return text in path.read_bytes()


def _study_files(folder: Path) -> Iterator[str]:
    def is_table(path: Path, layout: dict) -> bool:
        with path.open(encoding="utf-8", newline="") as file:
            rows = sum(1 for _ in csv.reader(file)) - 1
        return rows == layout["rows"] and set(layout["numbers"]) <= set(_header(path))

    if not passes(_has_keys, folder / "study.json", "format", "kinds", "trained_by", "tables"):
        return
    yield "study.json"
    for name, layout in json.loads((folder / "study.json").read_bytes())["tables"].items():
        if name.isalpha() and passes(is_table, folder / f"{name}.csv", layout):
            yield f"{name}.csv"
    if passes(_has_keys, folder / "config.yaml", "study", "erc", "usual_groups", "mlflow"):
        yield "config.yaml"
    marks = b'<h2 id="reading">How to read this</h2>', b'<meta name="figures" content='
    if any(passes(_holds, folder / "report.html", mark) for mark in marks):
        yield "report.html"
        page = (folder / "report.html").read_bytes()  # it holds each picture, or its hash
        for path in (*folder.glob("figures/*.png"), *folder.glob("faces/gallery.png")):
            copy = b'base64,%b"' % base64.b64encode(path.read_bytes())
            if copy in page or sha256(path).encode() in page:
                yield path.relative_to(folder).as_posix()


def _model_files(folder: Path) -> Iterator[str]:
    finished = passes(_holds, folder / "model.ckpt", b"fiqa_lab_format")
    if finished:
        yield "model.ckpt"
        for name in ("faces/clean_input_restored_t4.png", "faces/clean_input_restored_t50.png"):
            if (folder / name).is_file():
                yield name
    if passes(_has_keys, folder / "config.yaml", "model", "preset", "memory_gb", "mlflow"):
        yield "config.yaml"
    if passes(_has_keys, folder / "labels.json", "format", "images_learnt_from"):
        yield "labels.json"
        if passes(
            lambda p: _header(p) == ["image", "view", "split", "label"], folder / "labels.csv"
        ):
            yield "labels.csv"
        if passes(_holds, folder / "labels.png", b"Matplotlib"):
            yield "labels.png"
