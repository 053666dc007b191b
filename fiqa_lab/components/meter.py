"""Rates chosen components of detected faces. It needs no PyTorch, so a bundle can hold it."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from fiqa_lab.components.mappings import to_quality_scale
from fiqa_lab.components.measure import NEED_MESH, NEED_SEGMENTER, TfLiteModel, native_values
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.provenance.fingerprint import Fingerprint

#: Ends the name of an output that holds a native value, as in ``HeadPoseYaw.native``.
NATIVE_SUFFIX = ".native"
#: The optional model that each component needs, if it needs one.
NEEDED_MODELS = dict.fromkeys(NEED_MESH, "mesh") | dict.fromkeys(NEED_SEGMENTER, "segmenter")
#: For each optional model, the side of its input in pixels, and the layer that gives its result.
MODEL_LAYOUTS = {"mesh": (192, "conv2d_21"), "segmenter": (256, "")}


def load_model(kind: str, content: bytes, origin: str) -> TfLiteModel:
    """Returns the ``mesh`` or the ``segmenter`` from the bytes of the file ``origin``."""
    return TfLiteModel(content, origin, *MODEL_LAYOUTS[kind])


class ComponentMeter:
    """Gives each face a rating from 0 to 100 for each component, and the native value behind it.

    Args:
        names: The components.
        models: The optional models to use, under the keys ``mesh`` and ``segmenter``.

    Attributes:
        checksums: The SHA-256 of each of those models' files.
        output_names: The names of the ratings, followed by those of the native values.
    """

    name = "components"
    size = 0  # It reads the whole photograph, so it needs no crop.
    thread_safe = True

    def __init__(self, names: Sequence[str], models: Mapping[str, TfLiteModel]) -> None:
        self.names = list(names)
        self.models = dict(models)
        self.checksums = {
            kind: hashlib.sha256(model.content).hexdigest() for kind, model in models.items()
        }
        self.output_names = (*names, *(name + NATIVE_SUFFIX for name in names))
        self.fingerprint = Fingerprint("scorer", self.name, {"only": self.names}, self.checksums)

    def measure(self, shot: FaceInPhoto) -> dict[str, float]:
        """Returns the native value of each component that can be measured on one face."""
        if shot.photo is None or shot.face is None:
            return {}
        mesh = self.models.get("mesh")
        segmenter = self.models.get("segmenter")
        # Reading ``all_faces`` can start another search, so it is passed only if it is needed.
        all_faces = shot.all_faces if "SingleFacePresent" in self.names else ()
        return native_values(shot.photo, shot.face, all_faces, mesh, segmenter)

    def outputs_of(self, measurements: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
        """Returns each output, ``[N]``, for N results of ``measure``. NaN marks a missing value."""
        ratings = {}
        natives = {}
        for name in self.names:
            values = np.array([measured.get(name, np.nan) for measured in measurements])
            values = np.where(np.isfinite(values), values, np.nan)
            ratings[name] = to_quality_scale(name, values)
            natives[name + NATIVE_SUFFIX] = values
        return ratings | natives

    def outputs_for_crops(
        self, crops: np.ndarray, shots: Sequence[FaceInPhoto]
    ) -> dict[str, np.ndarray]:
        """Returns each output, ``[N]``, for the faces in ``shots``. The crops are not used."""
        return self.outputs_of([self.measure(shot) for shot in shots])
