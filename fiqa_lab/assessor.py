"""``fiqa_lab.Assessor``, which rates faces, and the ways to load one."""

import os
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Self, cast

from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.errors import UserError
from fiqa_lab.formats import bundle


class Assessor(BaseAssessor):
    """Finds the face in an image, scores it, and says whether to accept it.

    Make one with ``Assessor.load``. It runs on the CPU, writes nothing, and may be shared among
    threads.
    """

    @classmethod
    def load(cls, *file_and_overrides: str | os.PathLike[str], **settings: object) -> Self:
        """Returns an assessor that is ready to use. Without arguments, it has the default scorer.

        Args:
            file_and_overrides: A bundle or a calibration's file, if there is one, and then any of
                the ``score`` command's overrides, such as ``"scorer.sdd.weights=model.ckpt"``.
            settings: Overrides whose keys have no dot, such as ``scorer="norm"``. A bundle takes
                only ``threads``, the number of cores that one call may use.

        Raises:
            UserError: If a file cannot be loaded, or a setting is wrong.
        """
        words = [os.fspath(word) for word in file_and_overrides]
        if words and _is_bundle(words[0]):
            loaded = _from_bundle(words, settings)
        else:
            loaded = _from_settings(words, settings)
        return cls(
            loaded.aligner,
            loaded.scorer,
            loaded.calibration,
            loaded.reference,
            loaded.components,
            loaded.terms,
        )


def _is_bundle(word: str) -> bool:
    """Whether this word names a bundle. A missing zip file counts, so that it is reported."""
    path = Path(word).expanduser()
    named_like_one = path.suffix.lower() == ".zip" and "=" not in word
    return zipfile.is_zipfile(path) or named_like_one


def _from_bundle(words: list[str], settings: dict[str, object]) -> BaseAssessor:
    if len(words) > 1 or settings.keys() - {"threads"}:
        raise UserError("A bundle takes no setting but threads. To change it, export again.")
    return bundle.load(Path(words[0]).expanduser(), cast(int | None, settings.get("threads")))


def _from_settings(words: list[str], settings: dict[str, object]) -> BaseAssessor:
    if not find_spec("hydra"):
        raise UserError(
            "The light install loads only bundles, as in Assessor.load('gate.zip').\n"
            "Make one in the whole framework: export calibration=FILE out=gate.zip"
        )
    from fiqa_lab.api import load_assessor  # which imports PyTorch and Hydra

    return load_assessor(*words, **settings)
