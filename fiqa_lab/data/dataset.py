"""The ``Dataset`` class, which holds face images with their labels and any pairs to compare.

A pair of images is *mated* if both show one person. Some data sets compare *templates* instead of
single images. A template is a set of images of one person. A face recogniser computes a vector for
each image, and those vectors are *pooled* (averaged) into one for the template.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.hash_list import HashList
from fiqa_lab.core.media.images import file_path, read_file
from fiqa_lab.core.media.stamps import file_stamp
from fiqa_lab.data.faults.degrade import Degradation
from fiqa_lab.data.gate_log import GateLog
from fiqa_lab.errors import UserError

#: A function that takes an image's name, and returns the bytes of its file, such as a JPEG.
#: If it has a method ``stamp``, as ``FolderReader`` does, ``train`` need not read a file twice.
ImageReader = Callable[[str], bytes]
#: A table of people's attributes. If a data set's root folder has it, it is read automatically.
IDENTITIES_FILE = "identities.csv"
#: Ends the note on a table or folder of images that does not name their people.
NO_IDENTITIES_NOTE = "so each image is taken as one person."


@dataclass
class Dataset:
    """Face images with their labels, and the list of pairs to compare if one came with them.

    Attributes:
        images: One row for each image, all text. The columns are ``image`` (a unique name),
            ``identity`` (the person) if that is known, and any attributes such as ``sex``.
        read: Returns an image's encoded bytes, given its name. It is ``None`` if the data set is
            only a table of comparisons that were made elsewhere, or a log.
        pairs: The data set's own list of pairs. The columns are ``a`` and ``b`` (row numbers in
            ``images``, or template numbers if there are ``templates``), ``mated``, and perhaps
            ``fold`` (for cross-validation), ``protocol`` (which of several lists) and
            ``similarity``.
        templates: A table that assigns the images to templates, with one row for each image. The
            columns are ``template`` (a number from 0), ``weight`` (the image's weight in pooling)
            and ``media`` (the photograph or video that it is from). Through ``media``, all frames
            of a video together count as much as one photograph.
        faces: Each image's face, if faces were located in advance, ``[images, 15]``. A row holds
            the box (4 numbers), the detector's confidence, and ``x, y`` of five landmarks.
        gallery: A mask of the reference images, such as mugshots, that all others are compared
            with, ``[images]``.
        aligner: The name of the *aligner*, the way to find and crop faces, that these images need.
            For instance, it is ``none`` if they are crops already. It is ignored if the user
            chooses a particular aligner.
        degradation: Applies simulated faults, such as blur, to each image after it is read.
        notes: Sentences about the data that anyone who reads the results must know.
        root: The folder in which an ``identities.csv`` of attributes may lie.
        simulated: Whether all images are random variations of a few photographs, as in the demo.
            They resemble each other by design, so they are not searched for duplicates.
        allows_training_images: Whether a model may be measured on this data set although it was
            trained on it.
        is_demo: Whether it exists only to show how fiqa_lab works. Reports then open by saying so.
        demo_examples: The names of the images of a demo that a newcomer is shown first.
        source_id: A fixed name, such as ``demo``, for a data set that is generated from a seed.
            Runs are normally known to share a data set by its hash. But generated images change
            with the seed, so this name is used in place of the hash.
        hashes: The hash of each image's file, if an earlier pass has read them.
        constituents: If several data sets were joined into this one, each of them by its name. The
            images' names then start with that name, as in ``lfw/Ann_Lee/Ann_Lee_0001.jpg``.
        aliases: A dict from the name that another tool's score file may give an image to that
            image's name in ``images``.
        log: The scores and decisions, if the data set is only a gate's log of them. Its images'
            names need not be unique then.
    """

    images: pd.DataFrame
    read: ImageReader | None = None
    pairs: pd.DataFrame | None = None
    templates: pd.DataFrame | None = None
    faces: np.ndarray | None = None
    gallery: np.ndarray | None = None
    aligner: str | None = None
    degradation: Degradation | None = None
    notes: list[str] = field(default_factory=list)
    root: Path | None = None
    simulated: bool = False
    allows_training_images: bool = False
    is_demo: bool = False
    demo_examples: list[str] = field(default_factory=list)
    source_id: str | None = None
    hashes: Sequence[bytes] | None = None
    constituents: dict[str, "Dataset"] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    log: GateLog | None = None

    def __len__(self) -> int:
        return len(self.images)

    @property
    def has_identities(self) -> bool:
        """Whether each image is labelled with its person."""
        return "identity" in self.images

    @property
    def has_simulated_faults(self) -> bool:
        """Whether the images' faults are simulated, by a degradation or by the data set itself."""
        return self.degradation is not None or self.simulated

    def files(self) -> Iterator[Path]:
        """Yields the path of ``identities.csv``, whether or not it exists, and the images' paths.

        These are the files that a command must never overwrite. Images without a file of their own,
        such as those inside one large archive, are left out.
        """
        for constituent in self.constituents.values():
            yield from constituent.files()
        if self.root:
            yield self.root / IDENTITIES_FILE
        if isinstance(self.read, FolderReader):
            yield from (file_path(self.read.root, name) for name in self.images["image"])

    def person_numbers(self) -> np.ndarray:
        """Returns the number of each image's person, from 0, ``[images]``.

        Without an ``identity`` column, people are inferred from the mated pairs: if A is mated with
        B, and B with C, all three are one person. If there are no pairs of images either, each
        image counts as a different person.
        """
        if self.has_identities:
            return pd.factorize(self.images["identity"], sort=True)[0]
        if self.pairs is None or self.templates is not None:
            return np.arange(len(self))
        mated = self.pairs[self.pairs["mated"]]
        from scipy.sparse import coo_array, csgraph  # not earlier: scoring does without SciPy

        links = coo_array((np.ones(len(mated)), (mated["a"], mated["b"])), (len(self), len(self)))
        return csgraph.connected_components(links, directed=False)[1]

    def constituent_numbers(self) -> np.ndarray:
        """Returns each image's index in ``constituents``, or all 0 if no data sets were joined."""
        numbers = np.zeros(len(self), int)
        for number, name in enumerate(self.constituents):
            numbers[self.images["image"].str.startswith(f"{name}/")] = number
        return numbers

    def select(self, keep: np.ndarray) -> "Dataset":
        """Returns the data set of the images marked in ``keep``, with the pairs among them.

        A template stays as long as one of its images does. Pairs and templates are numbered anew.
        """
        if keep.all():
            return self
        pairs = self.pairs
        templates = self.templates
        is_kept = keep  # marks whatever the pairs refer to: images, or templates
        if templates is not None:
            kept_images_by_template = np.bincount(templates["template"], keep)
            is_kept = kept_images_by_template > 0
            templates = templates[keep].reset_index(drop=True)
            # A kept item's new number is the count of kept items before it.
            templates["template"] = (np.cumsum(is_kept) - 1)[templates["template"]]
        if pairs is not None:
            pairs = pairs[is_kept[pairs["a"]] & is_kept[pairs["b"]]].reset_index(drop=True)
            new_number = (np.cumsum(is_kept) - 1).astype(np.int32)
            pairs = pairs.assign(a=new_number[pairs["a"]], b=new_number[pairs["b"]])
        return replace(
            self,
            images=self.images[keep].reset_index(drop=True),
            pairs=pairs,
            templates=templates,
            faces=None if self.faces is None else self.faces[keep],
            gallery=None if self.gallery is None else self.gallery[keep],
            hashes=None if self.hashes is None else HashList.of(self.hashes)[np.asarray(keep)],
            log=self.log.select(keep) if self.log else None,
        )


@dataclass
class FolderReader:
    """Reads images whose names are the paths of files, starting from the folder ``root``."""

    root: Path

    def __call__(self, name: str) -> bytes:
        """Returns the bytes of the named image's file."""
        return read_file(self.root, name)

    def stamp(self, name: str) -> bytes | None:
        """Returns bytes that change whenever the named image does, or ``None`` if none can tell."""
        return file_stamp(file_path(self.root, name))


@dataclass(frozen=True)
class ReadOptions:
    """What a command asks of a reader. A reader gets it if it has the argument ``read_options``.

    Attributes:
        needs_identities: Whether images that are not labelled by person are an error.
        cache: Whether the reader may keep in the cache what takes it long to find out.
    """

    needs_identities: bool = True
    cache: bool = False


USUAL_READING = ReadOptions()


def existing_path(value: str | None, key: str, what: str) -> Path:
    """Returns the path that a setting names, once it is known to exist.

    Args:
        value: The setting's value.
        key: The setting's name, such as ``dataset.root``, for the error message.
        what: What the path should lead to, such as "the images' folder", for the error message.

    Raises:
        UserError: If the setting is empty, or nothing exists at its path.
    """
    if not value:
        raise UserError(f"Set {key} to {what}.")
    if not Path(value).exists():
        raise UserError(f"{key}: {value} does not exist. It should be {what}.")
    return Path(value)
