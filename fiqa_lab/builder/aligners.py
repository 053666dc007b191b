"""Chooses the aligner (a face detector and a way to crop) for each network that a run uses.

A network here is a scorer, which rates a face's quality, or a recogniser, which compares faces. An
aligner either cuts out the detector's box, or turns and scales the face to put its landmarks (the
eyes, nose and mouth) at fixed places. The user can name one aligner for all networks, as in
``aligner=mtcnn``.

A network works best on the kind of crop that it was trained on, though. So the default,
``aligner=native``, gives each network the aligner that it was trained with.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fiqa_lab import config
from fiqa_lab.builder.factory import PartFactory
from fiqa_lab.config.catalogue import NATIVE
from fiqa_lab.core.aligner import DATASET_ALIGNERS, Aligner
from fiqa_lab.errors import UserError
from fiqa_lab.scorers.scorer import Scorer

if TYPE_CHECKING:  # It imports PyTorch, which scoring may not need.
    from fiqa_lab.recognizers.recognizer import Recognizer

#: The aligner for a network that has none of its own. It needs no download.
DEFAULT_ALIGNER = "mtcnn"
#: The aligner that uses the landmarks that come with a data set, and runs no detector.
GIVEN_LANDMARKS = "landmarks"


class AlignerChooser:
    """Makes the aligners of one run, and keeps track of which ones it has used.

    Args:
        factory: Holds the config, and makes the detectors.
    """

    def __init__(self, factory: PartFactory) -> None:
        self._factory = factory
        self._used: set[str] = set()

    def choose(
        self, name: str, network: Scorer | Recognizer | None, dataset_aligner: str | None
    ) -> Aligner:
        """Returns the aligner that ``aligner=name`` means for a network.

        Any name but ``native`` means the aligner of that name. ``native`` means the first of these
        that there is:

        1. ``dataset_aligner``. It is skipped if it is ``landmarks`` and the network was trained on
           crops of the detector's box, because landmarks give no box.
        2. The network's own aligner, with the crop settings that it had in the network's training.
        3. ``DEFAULT_ALIGNER``.

        Args:
            name: The aligner that the user chose.
            network: The scorer or recogniser that will see the crops, if there is one.
            dataset_aligner: The aligner that the data set asks for, such as one that takes its
                images whole because they are cropped already.
        """
        if name != NATIVE:
            return self._make(name)
        native = network.native if network and network.native else DEFAULT_ALIGNER
        if dataset_aligner == GIVEN_LANDMARKS:
            needs_box = self._factory.entry("aligner", native).get("box") is not None
            if not needs_box:
                return self._make(dataset_aligner)
        elif dataset_aligner:
            return self._make(dataset_aligner)
        if network and network.history.aligner == native:  # Its checkpoint records the crop.
            return self._make(native, network.history.crop)
        return self._make(native)

    def without_scorers_crop(
        self, aligner: Aligner, recognizer: Recognizer, scorer: Scorer
    ) -> Aligner:
        """Returns a recogniser's own aligner, less any crop settings that are only the scorer's.

        A calibration restores its scorer's crop as overrides of the aligner's settings. If that
        crop came from the scorer's training, the recogniser did not have it in ``calibrate``.
        """
        if scorer.history.aligner != aligner.name or aligner.name in DATASET_ALIGNERS:
            return aligner
        own_crop = recognizer.history.crop if recognizer.history.aligner == aligner.name else None
        return self._make(aligner.name, own_crop, ignored=scorer.history.crop)

    def _make(
        self,
        name: str,
        trained_crop: config.Entry | None = None,
        ignored: config.Entry | None = None,
    ) -> Aligner:
        """Returns the named aligner.

        Args:
            name: Its name in the config.
            trained_crop: The crop settings that a network was trained with: ``box``, the factor by
                which the detector's box is enlarged, and ``square``, whether that box is made
                square. They win over the aligner's YAML file, and the user's overrides win over
                both.
            ignored: Overrides with these keys and values are left out.
        """
        aligners = self._factory.cfg.get("aligner") or {}
        overrides = config.to_builtin(aligners.get(name, {}))
        overrides = dict(item for item in overrides.items() if item not in (ignored or {}).items())
        entry = config.load("aligner", name) | (trained_crop or {}) | overrides
        detector_name = entry.get("detector", name)  # An aligner may borrow another's detector.
        self._used |= {name, detector_name}
        detector = self._factory.detector(detector_name)
        return Aligner(name, detector, entry.get("box"), entry.get("square", False))

    def refuse_unused_settings(self) -> None:
        """Raises a ``UserError`` if the user gave settings for an aligner that is not in use.

        For instance, ``aligner.yunet.box=1.2`` would have no effect in a run that only uses
        ``mtcnn``.
        """
        cfg = self._factory.cfg
        # ``cfg.aligner`` has a key for each aligner that the user chose or gave a setting for.
        unused = set(cfg.aligner) - set(config.selected(cfg, "aligner")) - self._used - {NATIVE}
        if unused:
            name = min(unused)
            used = ", ".join(sorted(self._used - {NATIVE})) or "no aligner"
            raise UserError(
                f"aligner.{name} has settings, but this run uses {used}. Add aligner={name}."
            )
