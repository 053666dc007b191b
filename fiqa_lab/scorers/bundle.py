"""The scorer inside a bundle, for the commands ``score`` and ``eval``.

A *bundle* is the zip file that the command ``export`` writes. It holds a scorer, which rates a
face's quality, an aligner, which finds and crops the face, and perhaps a quality threshold. The
commands run the very networks that a gate in service runs, and need no other file for that.
"""

from functools import partial
from typing import cast

import numpy as np

from fiqa_lab.components.meter import ComponentMeter
from fiqa_lab.core.assessor import CAUTION
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats import bundle
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.history import DeferredHistory, TrainingHistory
from fiqa_lab.store.pickles import checkpoint_description
from fiqa_lab.store.retired import load_bundle, retirement_notes


class ScorerFromBundle(Scorer):
    """Runs the scorer of a bundle. Like a gate in service, it runs on the CPU.

    Args:
        path: The bundle.

    Attributes:
        graph: The bundle's scorer, which is one ONNX network.
        aligner: The bundle's face detector and crop.
        meter: Measures the components that the bundle's rules limit, if they limit any.
        terms: The licence terms of the bundle's models, and any warning against using them.
    """

    thread_safe = True
    needs_torch = False

    def __init__(self, path: str | None) -> None:
        from fiqa_lab.data.dataset import existing_path  # which imports pandas

        self.path = existing_path(path, "scorer.bundle.path", "a zip file from the command export")
        assessor = load_bundle(self.path)
        assert isinstance(assessor.scorer, bundle.GraphScorer)
        self.graph = assessor.scorer
        self.size = self.graph.size
        self.output_names = self.graph.output_names
        self.meter = cast(ComponentMeter | None, assessor.components)
        self.terms = assessor.terms
        self.notes = retirement_notes(self.graph.fingerprint)
        if CAUTION in self.terms:
            self.notes += (self.terms[CAUTION],)
        read_history = partial(_training_images, self.weights_hash)
        self.history = DeferredHistory(read_history, reference=assessor.reference)
        self.aligner = assessor.aligner
        # Detections are cached under the detector's fingerprint, which the file's hash decides.
        self.aligner.detector.name = "bundle"
        files = {"path": sha256(self.path)}
        self.aligner.detector.fingerprint = Fingerprint("aligner", "bundle", files=files)

    @property
    def weights_hash(self) -> str | None:
        """The SHA-256 of the weights that the bundle was exported from, if its scorer had any."""
        return self.graph.fingerprint.files.get("weights")

    def __call__(self, faces: Faces) -> dict[str, np.ndarray]:
        """Returns the scores, ``[N]``, and any costs of faults, by their output names."""
        return self.graph.outputs_for_crops(np.ascontiguousarray(faces.pixels), faces.shots)


def _training_images(weights_hash: str | None) -> TrainingHistory:
    """Returns a history with only the images that a scorer was trained on, if they are known.

    A bundle does not list them. So they are known only for weights that come with fiqa_lab.
    """
    for file in packaged_folder("checkpoints").glob("*.ckpt"):
        if sha256(file) == weights_hash:
            history = TrainingHistory.from_content(checkpoint_description(file))
            return TrainingHistory(trained_on=history.trained_on)
    return TrainingHistory()
