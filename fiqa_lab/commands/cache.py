"""The command ``cache``, which shows the cache's size or deletes what fiqa_lab put in it.

``cache clear`` deletes computed results, and ``cache clear all`` deletes downloads too. Neither
deletes other files in the cache's folders, or a file that was changed after it was downloaded.
"""

from pathlib import Path

from fiqa_lab import FILE_LIST
from fiqa_lab.errors import UserError
from fiqa_lab.store import outputs
from fiqa_lab.store.cache import cache_files
from fiqa_lab.store.files import cache_folder
from fiqa_lab.store.ownership import load_verified_record

#: What each folder of the cache holds, in the words that are printed.
FOLDERS = {
    "results": "detections, embeddings, scores and labels",
    "features": "feature maps",
    "networks": "networks converted for a quick start",
    "weights": "downloads",
    "lfw": "downloads",
}
BYTES_PER_MB = 1e6


def run(words: list[str]) -> None:
    """Prints a line for each folder of the cache, and clears the folders if asked to.

    Args:
        words: The arguments after ``cache``: none, ``clear``, or ``clear all``.
    """
    if words not in ([], ["clear"], ["clear", "all"]):
        raise UserError("usage: python -m fiqa_lab cache [clear [all]]")
    for name, content in FOLDERS.items():
        folder = cache_folder(name)
        holds_downloads = content == "downloads"
        our_files = _downloaded_files(folder) if holds_downloads else _result_files(folder)
        size = sum((folder / file).stat().st_size for file in our_files)
        other_files = sum(1 for path in folder.rglob("*") if path.is_file()) - len(our_files)
        line = f"{size / BYTES_PER_MB:10,.1f} MB  {folder}  ({content})"
        if "clear" in words and (not holds_downloads or "all" in words):
            outputs.remove(folder, our_files)
            line += "  deleted"
        if other_files:
            line += f"; {other_files:,} other files are not counted, and are never deleted"
        print(line)


def _result_files(folder: Path) -> list[str]:
    """Returns the names of the databases of computed results in a folder."""
    return [path.name for path in cache_files(folder)]


def _downloaded_files(folder: Path) -> list[str]:
    """Returns the names of the unchanged downloads in a folder, and of the file that lists them."""
    record = load_verified_record(folder)  # the list in FILE_LIST, less any changed or missing file
    if record and record.kind == "downloads":
        return [*record.files, FILE_LIST]
    return []
