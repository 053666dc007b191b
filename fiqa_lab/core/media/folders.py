"""Lists the photographs in a folder tree, and says what else is there and why it is skipped."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fiqa_lab import FILE_LIST
from fiqa_lab.core.media.containers import Content, content_of
from fiqa_lab.errors import UserError, with_names

#: A file with one of these suffixes is listed even if it is damaged, so that the results say so.
#: A file with an unknown suffix is listed if its content is an image's or a video's.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".jp2", ".j2k", ".avif", ".heic", ".heif", ".hif"),
}
# The patterns below match the whole name of a file or a folder, in lower case.
#: Cameras' raw files. Most of them open as a TIFF, but that gives only a small preview.
CAMERA_RAW = re.compile(
    r".*\.(dng|cr[23w]|nef|nrw|arw|sr[2fw]|raf|orf|rw[2l]|pef|3fr|iiq|erf|[kd]cr)"
)
#: Where network drives, photo managers and cameras keep small copies.
THUMBNAILS = re.compile(
    r"@eadir|@__thumb|_*thumb(nail)?s|__thumb|@transcode|.*\.lrdata"
    r"|(eh)?thumbs(_vista)?\.db|.*\.(thm|lrv)|syno(file|photo)[_:](thumb|film).*"
)
#: Recycle bins and snapshots.
DELETED = re.compile(
    r"[#@]recycle|\$recycle\.bin|recycler|network trash folder|#snapshot|@recently-snapshot"
)
#: Hidden files, and the folders of operating systems and network drives.
SYSTEM = re.compile(r"\..*|__macosx|system volume information|lost\+found|@tmp|@sharebin")


@dataclass
class Listing:
    r"""The images in a folder tree and all that was skipped, as paths from the tree's root.

    A file's name may hold bytes that are not valid UTF-8, which a table of results could not store.
    Each such byte is written as an escape, as in ``caf\xe9.jpg``. ``file_path`` and ``read_file``
    in the module ``images`` undo that.

    Attributes:
        images: The images' paths.
        skipped: The other paths, by the reason for skipping them, such as ``thumbnails``. A folder
            that is skipped whole is listed once, ending in ``/``.
    """

    images: list[str] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def notes(self) -> list[str]:
        """Returns a note for each reason to skip, with the number of paths and a few examples."""
        return notes_on_skipped({reason: sorted(names) for reason, names in self.skipped.items()})

    def keep_only(self, pattern: str, reason: str) -> None:
        """Moves each image whose path does not match the regex ``pattern`` to ``skipped``."""
        images = self.images
        self.images = []
        for name in images:
            if re.fullmatch(pattern, name):
                self.images.append(name)
            else:
                self.skipped[reason].append(name)


def notes_on_skipped(skipped: Mapping[str, Iterable[str]]) -> list[str]:
    """Returns a note for each reason to skip, given its sorted paths, which are read twice."""
    return [
        with_names(f"Skipped {_count_in_words(skipped[reason])}: {reason}.", skipped[reason])
        for reason in sorted(skipped)
    ]


def no_images_error(root: Path, notes: Iterable[str]) -> UserError:
    """Returns the error for a folder without images, with the notes on what it holds instead."""
    return UserError("\n".join([f"There are no images in {root}.", *notes]))


def storable_name(name: str) -> str:
    """Returns a file's name with an escape for each byte that is not valid UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _count_in_words(names: Iterable[str]) -> str:
    """Returns how many of the names are files and folders, as in ``3 files and 1 folder``."""
    counts = Counter("folder" if name.endswith("/") else "file" for name in names)
    phrases = []
    for noun in ("file", "folder"):
        count = counts[noun]
        if count:
            plural = "s" if count > 1 else ""
            phrases.append(f"{count:,} {noun}{plural}")
    return " and ".join(phrases)


def list_subfolders(root: Path, subfolders: Iterable[str]) -> Listing:
    """Lists the images in the named folders of ``root``, folder by folder, as paths from ``root``.

    Raises:
        UserError: If one of the folders is missing or holds no images.
    """
    combined = Listing()
    for subfolder in subfolders:
        listing = list_folder(root / subfolder)
        combined.images += [f"{subfolder}/{name}" for name in listing.images]
        for reason, names in listing.skipped.items():
            combined.skipped[reason] += [f"{subfolder}/{name}" for name in names]
    return combined


def list_folder(root: Path, videos: bool = False, pair_list: Path | None = None) -> Listing:
    """Lists the images in a folder and all its subfolders, sorted by path.

    Args:
        root: The folder.
        videos: Whether to list videos among the images, instead of skipping them.
        pair_list: A data set's file that lists the pairs of images to compare. The caller reads
            it, so it is not reported as skipped.

    Raises:
        UserError: If the folder is missing or holds no images.
    """
    if not root.is_dir():
        raise UserError(f"There is no folder {root}.")
    listing = Listing()
    for name, reason in walk_folder(root, videos, pair_list):
        if reason:
            listing.skipped[reason].append(name)
        else:
            listing.images.append(name)
    if not listing.images:
        raise no_images_error(root, listing.notes)
    listing.images.sort()
    return listing


def walk_folder(
    root: Path, videos: bool = False, pair_list: Path | None = None
) -> Iterator[tuple[str, str | None]]:
    """Yields the paths of a ``Listing`` one by one, unsorted, each with any reason to skip it.

    The arguments are those of ``list_folder``.
    """
    result_paths: set[Path] = set()
    real_pair_list = pair_list.resolve() if pair_list else None
    pair_lists_folder = real_pair_list.parent if real_pair_list else None

    def walk(
        folder: Path, real_folder: Path, prefix: str, ancestors: frozenset[Path]
    ) -> Iterator[tuple[str, str | None]]:
        """Yields the paths in a folder and its subfolders.

        ``real_folder`` is its path without symbolic links, and ``prefix`` its path from the root,
        such as ``a/b/``. ``ancestors`` are the real paths of the folders above it, so that a link
        back to one of them is not followed for ever.
        """
        if real_folder in ancestors:
            yield prefix, "a link to a folder above"
            return
        result_paths.update(_result_paths(folder, is_root=not prefix))
        holds_pair_list = real_folder == pair_lists_folder
        for entry in _entries(folder):
            name = prefix + storable_name(entry.name)
            # An entry knows its own kind, so the disk is asked only about a link's target.
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if is_folder:
                name += "/"
            # Other code reads these, so they are not reported as skipped: fiqa_lab's list of the
            # files that it wrote here, the table of who is in each image, and the pair list.
            if entry.name == FILE_LIST or name == "identities.csv":
                continue
            if holds_pair_list and real_folder / entry.name == real_pair_list:
                continue
            if result_paths and Path(entry) in result_paths:
                yield name, "fiqa_lab's own results"
                continue
            reason = _reason_to_skip(entry, is_folder, videos)
            if is_folder and not reason:
                path = folder / entry.name
                real_path = path.resolve() if entry.is_symlink() else real_folder / entry.name
                yield from walk(path, real_path, name, ancestors | {real_folder})
            else:
                yield name, reason

    yield from walk(root, root.resolve(), "", frozenset())


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Yields a folder's entries without holding them all, as there may be millions."""
    with os.scandir(folder) as entries:
        yield from entries


def _reason_to_skip(entry: os.DirEntry[str], is_folder: bool, videos: bool) -> str | None:
    """Returns why a file or folder is skipped, in words for the user, or ``None`` to take it."""
    name = entry.name.lower()
    if THUMBNAILS.fullmatch(name):
        return "thumbnails"
    if DELETED.fullmatch(name):
        return "recycle bins and snapshots"
    if SYSTEM.fullmatch(name):
        return "hidden, or the system's"
    if is_folder:
        return None if os.access(entry, os.R_OK | os.X_OK) else "no permission to read"
    is_plain_file = entry.is_file(follow_symlinks=False)
    if not is_plain_file and os.path.exists(entry) and not entry.is_file():
        return "not images"  # such as a pipe, whose reading would never end
    suffix = os.path.splitext(name)[1]
    if suffix in IMAGE_SUFFIXES:
        return None
    if CAMERA_RAW.fullmatch(name):
        return "camera raw files, which must be developed first"
    content = content_of(Path(entry))
    if content is Content.OTHER:
        return "not images"
    if content in (Content.STILL, Content.ANIMATION) or videos:
        return None
    return "videos, which only score takes"


def _result_paths(folder: Path, is_root: bool) -> set[Path]:
    """Returns the paths in a folder that are fiqa_lab's own results, and so are not to be scored.

    In each folder that it writes to, fiqa_lab keeps a hidden list of its files (``FILE_LIST``).
    Listed files, such as a report's figures, are results. So is MLflow's folder ``mlruns``. The
    list also says what ``kind`` of folder this is, and two kinds may hold photographs to score:

    - ``downloads``: its files never count as results.
    - ``frames``, saved from a video: its files do not count as results if ``is_root``, which means
      that the user asked for this folder itself, and not for one above it.
    """
    paths = {folder / "mlruns"} if os.path.exists(folder / "mlflow.db") else set()
    with suppress(OSError, ValueError, KeyError):
        record = json.loads((folder / FILE_LIST).read_bytes())
        are_requested_frames = is_root and record["kind"] == "frames"
        if record["kind"] != "downloads" and not are_requested_frames:
            paths |= {folder / name for name in record["files"]}
    return paths
