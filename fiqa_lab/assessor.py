"""``fiqa_lab.Assessor``, which rates faces, and the ways to load one.

A *scorer* is a method that gives a face a quality score. A *calibration* is a file with a threshold
on that score. A *bundle* is a zip file from the ``export`` command, which holds all the networks
and the threshold. The *light install* is fiqa_lab without PyTorch and Hydra, and loads only
bundles.
"""

import os
from pathlib import Path
from typing import Self, cast

from fiqa_lab.core.advice import DEFAULT_ADVICE, AdviceLike, notes_on_missing, read_advice
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.media.sources import log_notes
from fiqa_lab.errors import UserError
from fiqa_lab.formats import bundle
from fiqa_lab.process.installation import is_light_install
from fiqa_lab.store.retired import load_bundle, retirement_notes


class Assessor(BaseAssessor):
    """Finds the face in an image, scores it, and says whether to accept it.

    Make one with ``Assessor.load``. It runs on the CPU, and may be shared among threads. It writes
    nothing about any image. Unless it comes from a bundle, loading it keeps its converted networks
    in the cache, so that the next program starts quickly.
    """

    @classmethod
    def load(
        cls,
        *file_and_overrides: str | os.PathLike[str],
        advice: AdviceLike | None = None,
        **settings: object,
    ) -> Self:
        """Returns an assessor that is ready to use. Without arguments, it has the default scorer.

        Args:
            file_and_overrides: The path of a bundle or a calibration, if you have one, comes first.
                The rest are *overrides*: ``key=value`` strings that change a setting, as on the
                command line of ``score``. An example is ``"scorer.sdd.weights=model.ckpt"``.
            advice: Your own sentences for the results' ``advice``, as for another language. It is a
                dictionary from reasons to sentences, or the path of a JSON file that holds one. A
                warning of the logger ``fiqa_lab`` names any reasons that stay in English.
            settings: Overrides as keyword arguments, such as ``scorer="norm"``, for keys without a
                dot. A bundle takes only ``threads``, the number of cores that one call may use.

        Raises:
            UserError: If a file cannot be loaded, or a setting is wrong.
        """
        sentences = None if advice is None else read_advice(advice)
        words = [os.fspath(word) for word in file_and_overrides]
        if words and _is_bundle(words[0]):
            loaded = _from_bundle(words, settings)
        else:
            loaded = _from_settings(words, settings)
        # ``loaded`` is a ``BaseAssessor``, so an instance of this class is made from its parts.
        assessor = cls(
            loaded.aligner,
            loaded.scorer,
            loaded.calibration,
            loaded.reference,
            loaded.components,
            loaded.terms,
        )
        if sentences is not None:
            assessor.advice |= sentences
            log_notes(notes_on_missing(sentences, DEFAULT_ADVICE))
        return assessor


def _is_bundle(word: str) -> bool:
    """Returns whether this argument of ``Assessor.load`` is the path of a bundle.

    An override such as ``calibration=a.zip`` does not count, unless a file has that very name.
    """
    path = Path(word).expanduser()
    return bundle.names_a_bundle(path) and ("=" not in word or os.path.exists(path))


def _from_bundle(words: list[str], settings: dict[str, object]) -> BaseAssessor:
    """Loads the bundle at the path ``words[0]``, and refuses any setting but ``threads``."""
    if len(words) > 1 or settings.keys() - {"threads"}:
        raise UserError("A bundle takes no setting but threads. To change it, export again.")
    assessor = load_bundle(Path(words[0]).expanduser(), cast(int | None, settings.get("threads")))
    log_notes(retirement_notes(assessor.scorer.fingerprint))
    return assessor


def _from_settings(words: list[str], settings: dict[str, object]) -> BaseAssessor:
    """Builds an assessor from a calibration or overrides, if any. This needs the full install."""
    if is_light_install():
        raise UserError(
            "The light install loads only bundles, as in Assessor.load('gate.zip').\n"
            "Make one in the full install: export calibration=FILE out=gate.zip"
        )
    from fiqa_lab.builder.assessors import load_assessor  # which imports Hydra

    return load_assessor(*words, **settings)
