"""``cache``: shows the cache's size, or deletes what fiqa_lab put in it."""

from pathlib import Path

from fiqa_lab import RECORD
from fiqa_lab.errors import UserError
from fiqa_lab.store import outputs
from fiqa_lab.store.cache import cache_files
from fiqa_lab.store.files import cache_folder
from fiqa_lab.store.ownership import written

FOLDERS = {
    "results": "detections, embeddings, scores and labels",
    "features": "feature maps",
    "weights": "downloads",
    "lfw": "downloads",
}


def run(words: list[str]) -> None:
    if words not in ([], ["clear"], ["clear", "all"]):
        raise UserError("usage: python -m fiqa_lab cache [clear [all]]")
    for name, content in FOLDERS.items():
        folder = cache_folder(name)
        ours = _downloads(folder) if content == "downloads" else _results(folder)
        size = sum((folder / file).stat().st_size for file in ours)
        others = sum(path.is_file() for path in folder.rglob("*")) - len(ours)
        line = f"{size / 1e6:10,.1f} MB  {folder}  ({content})"
        if words and (content != "downloads" or "all" in words):
            outputs.remove(folder, ours)
            line += "  deleted"
        if others:
            line += f"; {others:,} other files are not counted, and are never deleted"
        print(line)


def _results(folder: Path) -> list[str]:
    return [path.name for path in cache_files(folder)]


def _downloads(folder: Path) -> list[str]:
    record = written(folder)
    return [*record.files, RECORD] if record and record.kind == "downloads" else []
