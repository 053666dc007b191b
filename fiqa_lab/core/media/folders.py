"""The photographs in a folder tree, and a count of everything else in it."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fiqa_lab import RECORD
from fiqa_lab.core.media.images import is_image
from fiqa_lab.errors import UserError, naming

#: A file with one of these gets a row even if it is damaged. Any other is judged by its content.
SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".jp2", ".j2k", ".avif", ".heic", ".heif", ".hif"),
}
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".ogv"),
}
#: Most open as a TIFF, but only to give a small preview.
RAW = re.compile(r".*\.(dng|cr[23w]|nef|nrw|arw|sr[2fw]|raf|orf|rw[2l]|pef|3fr|iiq|erf|[kd]cr)")
#: Where NAS boxes, photo managers and cameras keep small copies.
THUMBNAILS = re.compile(
    r"@eadir|@__thumb|_*thumb(nail)?s|__thumb|@transcode|.*\.lrdata"
    r"|(eh)?thumbs(_vista)?\.db|.*\.(thm|lrv)|syno(file|photo)[_:](thumb|film).*"
)
DELETED = re.compile(
    r"[#@]recycle|\$recycle\.bin|recycler|network trash folder|#snapshot|@recently-snapshot"
)
SYSTEM = re.compile(r"\..*|__macosx|system volume information|lost\+found|@tmp|@sharebin")


@dataclass
class Listing:
    """Relative paths, sorted.

    A byte that is not UTF-8 becomes its escape, which ``read_file`` undoes: tables need real text.

    Attributes:
        skipped: Everything else, by the reason. A folder stands for all in it, and ends in ``/``.
    """

    found: list[str] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def notes(self) -> list[str]:
        return [
            naming(f"Skipped {_count(names)}: {reason}.", sorted(names))
            for reason, names in sorted(self.skipped.items())
        ]

    def keep_only(self, pattern: str, reason: str) -> None:
        """Skips, for that reason, the images whose whole path does not match the pattern."""
        images = self.found
        self.found = []
        for name in images:
            if re.fullmatch(pattern, name):
                self.found.append(name)
            else:
                self.skipped[reason].append(name)


def _count(names: list[str]) -> str:
    folders = sum(name.endswith("/") for name in names)
    counts = {"file": len(names) - folders, "folder": folders}
    return " and ".join(f"{n:,} {what}{'s' if n > 1 else ''}" for what, n in counts.items() if n)


def list_subfolders(root: Path, subfolders: Iterable[str]) -> Listing:
    """The images of some of ``root``'s folders, one folder after another, as paths from it."""
    whole = Listing()
    for subfolder in subfolders:
        part = list_folder(root / subfolder)
        whole.found += [f"{subfolder}/{name}" for name in part.found]
        for reason, names in part.skipped.items():
            whole.skipped[reason] += [f"{subfolder}/{name}" for name in names]
    return whole


def list_folder(root: Path, videos: bool = False, pair_list: Path | None = None) -> Listing:
    """The images below ``root``, and with ``videos`` those too.

    ``pair_list`` is a file that the caller reads itself, and so does not count as skipped.
    """
    if not root.is_dir():
        raise UserError(f"There is no folder {root}.")
    listing, ours = Listing(), set()
    real_pair_list = pair_list.resolve() if pair_list else None

    def walk(folder: Path, prefix: str, above: frozenset[Path]) -> None:
        if (real := folder.resolve()) in above:
            listing.skipped["a link to a folder above"].append(prefix)
            return
        ours.update(_our_results(folder, is_root=not prefix))
        for entry in os.scandir(folder):
            name = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
            name += "/" if os.path.isdir(entry) else ""
            if entry.name == RECORD or name == "identities.csv":  # both are read
                continue
            if real_pair_list and real / entry.name == real_pair_list:
                continue
            if ours and Path(entry) in ours:
                listing.skipped["fiqa_lab's own results"].append(name)
            elif reason := _why_skipped(entry, name.endswith("/"), videos):
                listing.skipped[reason].append(name)
            elif name.endswith("/"):
                walk(Path(entry), name, above | {real})
            else:
                listing.found.append(name)

    walk(root, "", frozenset())
    if not listing.found:
        raise UserError("\n".join([f"There are no images in {root}.", *listing.notes]))
    listing.found.sort()
    return listing


def _why_skipped(entry: os.DirEntry[str], is_folder: bool, videos: bool) -> str | None:
    name = entry.name.lower()
    if THUMBNAILS.fullmatch(name):
        return "thumbnails"
    if DELETED.fullmatch(name):
        return "recycle bins and snapshots"
    if SYSTEM.fullmatch(name):
        return "hidden, or the system's"
    if is_folder:
        return None if os.access(entry, os.R_OK | os.X_OK) else "no permission to read"
    if os.path.exists(entry) and not entry.is_file():
        return "not images"  # reading a pipe would never end
    if (suffix := os.path.splitext(name)[1]) in SUFFIXES:
        return None
    if suffix in VIDEO_SUFFIXES:
        return None if videos else "videos, which only score takes"
    if RAW.fullmatch(name):
        return "camera raw files, which must be developed first"
    return None if is_image(Path(entry)) else "not images"


def _our_results(folder: Path, is_root: bool) -> set[Path]:
    """The figures of a study or a model in this folder, and MLflow's copies, are no photographs."""
    ours = {folder / "mlruns"} if (folder / "mlflow.db").exists() else set()
    with suppress(OSError, ValueError, KeyError):
        record = json.loads((folder / RECORD).read_bytes())
        if record["kind"] != "downloads" and not (is_root and record["kind"] == "frames"):
            ours |= {folder / name for name in record["files"]}
    return ours
