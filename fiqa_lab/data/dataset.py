"""What every reader returns."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fiqa_lab.core.media.images import file_path, read_file
from fiqa_lab.data.faults.degrade import Degradation
from fiqa_lab.errors import UserError

Reader = Callable[[str], bytes]
WITH_PAIR_LIST = (
    "\nImages with a list of pairs, as in CALFW and CPLFW, are dataset=pairs dataset.path=LIST "
    "dataset.root=FOLDER. insightface's packs of them are dataset=bin."
)


@dataclass
class Dataset:
    """Images with their labels, and whatever protocol came with them.

    Attributes:
        images: ``image`` (a unique name), ``identity`` where known, and attributes, all text.
        read: An image's encoded bytes, by name. ``None`` for a table of comparisons.
        pairs: The set's own list: ``a`` and ``b`` (row numbers), ``mated``, and perhaps
            ``fold`` and ``similarity``. With ``templates``, the rows are templates.
        templates: One row per image: ``template`` (a row number), ``media`` and ``weight``.
        faces: One row per image, in a detector's layout, where faces were located in advance.
        hashes: Of each image's file, where an earlier pass has read them.
        gallery: Marks the enrolled images that the others are matched against.
        aligner: Stands in for each network's own aligner under ``aligner=native``.
        notes: What a reader of the results must know.
        root: The folder where an ``identities.csv`` may lie.
        demo: Whether the seed simulates every image, faults included, from a few photographs.
            Such images resemble each other by design, so they are not searched for copies.
        allows_training_images: Whether a model may be measured on this data set although it was
            trained on it.
        source_id: A fixed text that identifies the data in a run's record, whatever the seed. If
            it is ``None``, the images are hashed instead.
        parts: The data sets that it was joined from, by the prefix of their images' names.
        aliases: Other names under which other tools know some images, each with our name.
    """

    images: pd.DataFrame
    read: Reader | None = None
    pairs: pd.DataFrame | None = None
    templates: pd.DataFrame | None = None
    faces: np.ndarray | None = None
    gallery: np.ndarray | None = None
    aligner: str | None = None
    degradation: Degradation | None = None
    notes: list[str] = field(default_factory=list)
    root: Path | None = None
    demo: bool = False
    allows_training_images: bool = False
    source_id: str | None = None
    hashes: list[bytes] | None = None
    parts: dict[str, "Dataset"] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def has_identities(self) -> bool:
        return "identity" in self.images

    @property
    def has_simulated_faults(self) -> bool:
        """Whether the images' faults are simulated, by a degradation or by the data set itself."""
        return self.degradation is not None or self.demo

    def files(self) -> Iterator[Path]:
        """The images' files, where each has its own, and the labels beside them."""
        for part in self.parts.values():
            yield from part.files()
        if self.root:
            yield self.root / "identities.csv"
        if isinstance(self.read, Folder):
            yield from (file_path(self.read.root, name) for name in self.images["image"])

    def people(self) -> np.ndarray:
        """A number per image. Without identities, mated pairs connect a person's images."""
        if self.has_identities:
            return pd.factorize(self.images["identity"], sort=True)[0]
        if self.pairs is None or self.templates is not None:
            return np.arange(len(self))
        mated = self.pairs[self.pairs["mated"]]
        links = coo_array((np.ones(len(mated)), (mated["a"], mated["b"])), (len(self), len(self)))
        return connected_components(links, directed=False)[1]

    def part_numbers(self) -> np.ndarray:
        """For each image, the place of its data set among ``parts``."""
        if not self.parts:
            return np.zeros(len(self), int)
        return pd.Index(self.parts).get_indexer(self.images["image"].str.partition("/")[0])

    def select(self, keep: np.ndarray) -> "Dataset":
        """The images marked in ``keep``, and the listed pairs that lie among them."""
        if keep.all():
            return self
        pairs, templates, rows = self.pairs, self.templates, keep
        if templates is not None:
            rows = np.bincount(templates["template"], keep) > 0
            templates = templates[keep].reset_index(drop=True)
            templates["template"] = (np.cumsum(rows) - 1)[templates["template"]]
        if pairs is not None:
            pairs = pairs[rows[pairs["a"]] & rows[pairs["b"]]].reset_index(drop=True)
            number = (np.cumsum(rows) - 1).astype(np.int32)
            pairs = pairs.assign(a=number[pairs["a"]], b=number[pairs["b"]])
        return replace(
            self,
            images=self.images[keep].reset_index(drop=True),
            pairs=pairs,
            templates=templates,
            faces=None if self.faces is None else self.faces[keep],
            gallery=None if self.gallery is None else self.gallery[keep],
            hashes=self.hashes and list(compress(self.hashes, keep)),
        )


@dataclass
class Folder:
    """Reads images that are files below ``root``."""

    root: Path

    def __call__(self, name: str) -> bytes:
        return read_file(self.root, name)


def existing_path(value: str | None, key: str, what: str) -> Path:
    """A path that the user must name and that must exist."""
    if not value:
        raise UserError(f"Set {key} to {what}.")
    if not Path(value).exists():
        raise UserError(f"{key}: {value} does not exist. It should be {what}.")
    return Path(value)


def locate(root: Path, *patterns: str, depth: int = 9) -> Path | None:
    """The shallowest match of a marker, as archives often unpack with extra folder levels."""
    folders = [root]
    for _ in range(depth + 1):
        for pattern in patterns:
            found = (path for folder in folders for path in sorted(folder.glob(pattern)))
            if match := next((path for path in found if not path.name.startswith(".")), None):
                return match
        below = (entry for folder in folders for entry in os.scandir(folder) if entry.is_dir())
        folders = sorted(Path(e) for e in below if not e.name.startswith((".", "__MACOSX")))
    return None


def locate_near(root: Path, pattern: str, levels: int) -> Path | None:
    """A list below ``root``, or else in a folder up to ``levels`` above, where it came with it."""
    above = (path for folder in root.resolve().parents[:levels] for path in folder.glob(pattern))
    return locate(root, pattern) or next(above, None)


def require(root: Path, *patterns: str, page: str) -> Path:
    if not (found := locate(root, *patterns)):
        raise missing(" or ".join(patterns), root, page)
    return found


def missing(what: str, root: Path, page: str, notes: Sequence[str] = ()) -> UserError:
    """The error for an incomplete data set. Its ``notes`` on skipped files may show the cause."""
    message = (
        f"Looked for {what} in {root} and the folders below it, without success.\n"
        f"Get the whole data set from {page}, unpack it, and point dataset.root at it."
    )
    return UserError("\n".join([message, *notes]))
