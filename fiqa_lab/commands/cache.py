"""``cache``: shows the cache's size, or deletes the results in it."""

import shutil

from fiqa_lab.errors import UserError
from fiqa_lab.store.files import cache_folder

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
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        cleared = bool(words) and (content != "downloads" or "all" in words)
        if cleared and folder.exists():
            shutil.rmtree(folder)
        print(f"{size / 1e6:10,.1f} MB  {folder}  ({content}){'  deleted' * cleared}")
