"""Labeled Faces in the Wild, and XQLFW, which shares its layout."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.dataset import (
    WITH_PAIR_LIST,
    Dataset,
    Folder,
    existing_path,
    locate,
    locate_near,
    missing,
)
from fiqa_lab.data.tables import cells_of, read_lines
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.store import outputs
from fiqa_lab.store.download import bad_archive, fetch
from fiqa_lab.store.files import cache_folder

#: Its own page is gone. This is the archive that ``conf/dataset/lfw.yaml`` fetches.
LFW_PAGE = "https://ndownloader.figshare.com/files/5976018"
XQLFW_PAGE = "https://martlgap.github.io/xqlfw/"
FIRST_TEST_FOLD = 5


def read(root: str | None, downloads: dict[str, dict[str, str]]) -> Dataset:
    folder = existing_path(root, "dataset.root", "the unpacked LFW") if root else _fetch(downloads)
    return _read_tree(folder, folder, locate_near(folder, "pairs.txt", 1), LFW_PAGE)


def read_xqlfw(root: str | None, path: str | None = None) -> Dataset:
    folder = existing_path(root, "dataset.root", f"the unpacked XQLFW, from {XQLFW_PAGE}")
    path = path or str(locate_near(folder, "xqlfw_pairs.txt", 3) or "")
    pairs = existing_path(path, "dataset.path", f"xqlfw_pairs.txt, from {XQLFW_PAGE}")
    # LFW itself may lie beside it, with the same names.
    edition = locate(folder, "lfw_original_imgs_min_qual*/", "xqlfw_aligned_112/", depth=3)
    return _read_tree(folder, edition or folder, pairs, XQLFW_PAGE)


def _fetch(sources: dict[str, dict[str, str]]) -> Path:
    pairs, images = sources["pairs"], sources["images"]
    with outputs.downloads(cache_folder("lfw")) as output:
        fetch(pairs["url"], "pairs.txt", output, pairs["sha256"])
        if not (output.path / "images").exists():
            archive = fetch(images["url"], "lfw.tgz", output, images["sha256"])
            try:
                with tarfile.open(archive) as tar:
                    tar.extractall(output.draft / "images", filter="data")
            except tarfile.TarError as error:
                fault = "is damaged, or is no tar archive"
                raise bad_archive(archive, images["url"], output, fault) from error
            (output.draft / archive.name).unlink(missing_ok=True)
        if any(output.draft.iterdir()):
            output.publish(keep_earlier=True)
    return output.path


def _read_tree(root: Path, edition: Path, pair_list: Path | None, page: str) -> Dataset:
    if not (first := locate(edition, "*/*_[0-9][0-9][0-9][0-9].[jJpP][pPnN][gG]")):
        raise UserError(f"{missing('NAME/NAME_0001.jpg', root, page)}{WITH_PAIR_LIST}")
    folder = first.parents[1]
    listing = list_folder(folder, pair_list=pair_list)
    listing.keep_only(r"[^/]+/[^/]+", "not directly in a person's folder")
    names = listing.found
    images = pd.DataFrame({"image": names, "identity": [name.split("/")[0] for name in names]})
    ready = "none" if "aligned_112" in folder.resolve().name else None
    dataset = Dataset(images, Folder(folder), aligner=ready, root=root, notes=listing.notes)
    if pair_list is None:
        dataset.notes.append("No pairs.txt was found, so there is no fold accuracy.")
        return dataset
    listed = parse_pairs(pair_list)
    stems = pd.Index([Path(name).stem for name in names])
    a, b = stems.get_indexer(listed["a"]), stems.get_indexer(listed["b"])
    if absent := sorted({*listed["a"][a < 0], *listed["b"][b < 0]}):
        what = f"images that {pair_list.name} names ({first_few(absent)})"
        raise missing(what, folder, page, listing.notes)
    dataset.pairs = listed.assign(a=a, b=b)
    images["split"] = split_by_fold(images["identity"], dataset.pairs)
    return dataset


def split_by_fold(identities: pd.Series, pairs: pd.DataFrame) -> np.ndarray:
    """Each image's split: ``test`` for everyone whom a pair of the later folds shows."""
    late = pairs[pairs["fold"] >= FIRST_TEST_FOLD]
    tested = identities.isin(identities.iloc[np.r_[late["a"], late["b"]]])
    return np.where(tested, "test", "train")


def parse_pairs(path: Path) -> pd.DataFrame:
    """LFW's list: ``folds n``, then for each fold n mated and n non-mated lines."""
    lines = [(number, cells_of(line)) for number, line in read_lines(path)]
    header = lines[0][1] if lines else []
    if len(header) != 2 or not all(word.isdecimal() and int(word) for word in header):
        raise UserError(f"{path} must start with its folds and pairs per fold, as in '10 300'.")
    folds, size = map(int, header)
    if len(lines) - 1 != 2 * folds * size:
        raise UserError(f"{path} announces {2 * folds * size} pairs but holds {len(lines) - 1}.")
    rows = []
    for index, (number, words) in enumerate(lines[1:]):
        mated = len(words) == 3
        if mated:
            words.insert(2, words[0])
        if len(words) != 4 or not (words[1].isdecimal() and words[3].isdecimal()):
            raise UserError(f"{path}, line {number}: expected 'name i j' or 'name i name j'.")
        a, b = (f"{name}_{int(n):04}" for name, n in (words[:2], words[2:]))
        rows.append((a, b, mated, index // (2 * size) + 1))
    return pd.DataFrame(rows, columns=["a", "b", "mated", "fold"])
