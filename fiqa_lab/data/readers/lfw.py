"""Reads Labeled Faces in the Wild (LFW), and Cross-Quality LFW (XQLFW), a degraded copy of it.

Both have this layout::

    pairs.txt                           xqlfw_pairs.txt for XQLFW
    lfw/
        Ann_Lee/Ann_Lee_0001.jpg        the folder's name is the person's identity

The list of pairs has folds for cross-validation, and looks like this::

    10 300                  10 folds, each with 300 mated and 300 non-mated pairs
    Ann_Lee 1 4             a mated pair: images 1 and 4 of one person
    Ann_Lee 2 Bo_Chen 1     a non-mated pair, of two people
"""

import tarfile
from pathlib import Path

import pandas as pd

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.dataset import Dataset, FolderReader, existing_path
from fiqa_lab.data.readers.shared import (
    PAIR_LIST_HINT,
    find_below,
    find_below_or_above,
    incomplete_error,
    split_by_fold,
)
from fiqa_lab.data.tables import read_lines, split_words
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.store import outputs
from fiqa_lab.store.download import bad_archive_error, fetch
from fiqa_lab.store.files import cache_folder

#: LFW's own web page is gone, so errors point to the archive that ``conf/dataset/lfw.yaml`` names.
LFW_PAGE = "https://ndownloader.figshare.com/files/5976018"
XQLFW_PAGE = "https://martlgap.github.io/xqlfw/"
#: A glob pattern for ``NAME/NAME_0001.jpg`` or ``.png``, with the suffix in any letter case.
IMAGE_PATTERN = "*/*_[0-9][0-9][0-9][0-9].[jJpP][pPnN][gG]"
#: The folders of XQLFW's two editions: whole images, and ready-made crops.
XQLFW_EDITIONS = ("lfw_original_imgs_min_qual*/", "xqlfw_aligned_112/")


def read(root: str | None, downloads: dict[str, dict[str, str]]) -> Dataset:
    """Returns LFW's images and, if ``pairs.txt`` is found, its pairs.

    With the pairs comes a ``split`` column. It is ``test`` for the people who appear in fold 5 or
    later, and ``train`` for the others.

    Args:
        root: The unpacked data set. Without it, LFW is downloaded into the cache, once.
        downloads: The ``url`` and ``sha256`` of the two files, under ``images`` and ``pairs``.

    Raises:
        UserError: If images are missing, the list is malformed, or the download fails.
    """
    if root:
        folder = existing_path(root, "dataset.root", "the unpacked LFW")
    else:
        folder = _download_lfw(downloads)
    pair_list = find_below_or_above(folder, "pairs.txt", levels_above=1)
    return _read_layout(folder, folder, pair_list, LFW_PAGE)


def read_xqlfw(root: str | None, path: str | None = None) -> Dataset:
    """Returns XQLFW's images and pairs, with a ``split`` column as in ``read``.

    Args:
        root: The unpacked data set.
        path: The list of pairs. By default, it is sought in ``root``, in its subfolders, and in the
            three folders above it.

    Raises:
        UserError: If images or the list are missing, or the list is malformed.
    """
    folder = existing_path(root, "dataset.root", f"the unpacked XQLFW, from {XQLFW_PAGE}")
    if not path:
        nearby_list = find_below_or_above(folder, "xqlfw_pairs.txt", levels_above=3)
        path = str(nearby_list) if nearby_list else None
    pair_list = existing_path(path, "dataset.path", f"xqlfw_pairs.txt, from {XQLFW_PAGE}")
    # LFW itself may lie in the same root with the same file names, so XQLFW's folder is preferred.
    edition = find_below(folder, *XQLFW_EDITIONS, depth=3)
    return _read_layout(folder, edition or folder, pair_list, XQLFW_PAGE)


def _download_lfw(downloads: dict[str, dict[str, str]]) -> Path:
    """Returns the cache folder of LFW, after fetching and unpacking whatever it still lacks."""
    pairs = downloads["pairs"]
    images = downloads["images"]
    with outputs.downloads_output(cache_folder("lfw")) as output:
        # New files go into a draft folder, and move into the cache only when they are whole.
        fetch(pairs["url"], "pairs.txt", output, pairs["sha256"])
        if not (output.path / "images").exists():
            archive = fetch(images["url"], "lfw.tgz", output, images["sha256"])
            try:
                with tarfile.open(archive) as tar:
                    tar.extractall(output.draft / "images", filter="data")
            except tarfile.TarError as error:
                problem = "is damaged, or is no tar archive"
                raise bad_archive_error(archive, images["url"], output, problem) from error
            (output.draft / archive.name).unlink(missing_ok=True)
        if any(output.draft.iterdir()):
            output.publish(keep_earlier=True)  # files that are in the cache already stay there
    return output.path


def _read_layout(root: Path, search_folder: Path, pair_list: Path | None, page: str) -> Dataset:
    """Returns the data set of images in LFW's layout.

    Args:
        root: The folder that the user named.
        search_folder: The folder, in or equal to ``root``, below which the images are sought.
        pair_list: The list of pairs, if there is one.
        page: The web page that an error about missing files points to.
    """
    some_image = find_below(search_folder, IMAGE_PATTERN)
    if not some_image:
        raise UserError(f"{incomplete_error('NAME/NAME_0001.jpg', root, page)}{PAIR_LIST_HINT}")
    folder = some_image.parents[1]
    listing = list_folder(folder, pair_list=pair_list)
    listing.keep_only(r"[^/]+/[^/]+", "not directly in a person's folder")
    names = listing.images
    images = pd.DataFrame({"image": names, "identity": [name.split("/")[0] for name in names]})

    notes = list(listing.notes)
    pairs = None
    if pair_list is None:
        notes.append("No pairs.txt was found, so there is no fold accuracy.")
    else:
        listed = parse_pairs(pair_list)
        stems = pd.Index([Path(name).stem for name in names])
        # The row in ``images`` of each pair's two images, or -1 for an image that is missing.
        a = stems.get_indexer(listed["a"])
        b = stems.get_indexer(listed["b"])
        absent = sorted({*listed["a"][a < 0], *listed["b"][b < 0]})
        if absent:
            what = f"images that {pair_list.name} names ({first_few(absent)})"
            raise incomplete_error(what, folder, page, listing.notes)
        pairs = listed.assign(a=a, b=b)
        images["split"] = split_by_fold(images["identity"], pairs)
    is_cropped = "aligned_112" in folder.resolve().name
    # The aligner "none" uses ready-made crops as they are. ``None`` leaves the choice of face
    # detector to the run's settings.
    aligner = "none" if is_cropped else None
    return Dataset(images, FolderReader(folder), pairs, aligner=aligner, notes=notes, root=root)


def parse_pairs(path: Path) -> pd.DataFrame:
    """Reads a list of pairs in LFW's format.

    Returns:
        A table with ``a`` and ``b`` (file names without a suffix, such as ``Ann_Lee_0001``),
        ``mated``, and ``fold`` (from 1).

    Raises:
        UserError: If a line is malformed, or the number of pairs is not what the header says.
    """
    lines = [(number, split_words(line)) for number, line in read_lines(path)]
    header = lines[0][1] if lines else []
    if len(header) != 2 or not all(word.isdecimal() and int(word) > 0 for word in header):
        raise UserError(f"{path} must start with its folds and pairs per fold, as in '10 300'.")
    fold_count = int(header[0])
    fold_size = 2 * int(header[1])  # the header counts the pairs of one kind
    pair_lines = lines[1:]
    if len(pair_lines) != fold_count * fold_size:
        raise UserError(
            f"{path} announces {fold_count * fold_size} pairs but holds {len(pair_lines)}."
        )
    rows = []
    for index, (line_number, words) in enumerate(pair_lines):
        mated = len(words) == 3
        if mated:
            words.insert(2, words[0])  # "name i j" is short for "name i name j"
        if len(words) != 4 or not (words[1].isdecimal() and words[3].isdecimal()):
            raise UserError(f"{path}, line {line_number}: expected 'name i j' or 'name i name j'.")
        a = f"{words[0]}_{int(words[1]):04}"
        b = f"{words[2]}_{int(words[3]):04}"
        rows.append((a, b, mated, index // fold_size + 1))
    return pd.DataFrame(rows, columns=["a", "b", "mated", "fold"])
