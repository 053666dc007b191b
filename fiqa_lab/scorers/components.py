"""A scorer whose outputs are the quality components of the standard ISO/IEC 29794-5.

A component measures one aspect of a portrait, such as its sharpness or the head's yaw. It has a
native value in a unit of its own, such as degrees, which is mapped to 0..100 so that higher is
better.

The formulas are in ``fiqa_lab.components``. They follow OFIQ, the standard's reference
implementation, and match its numbers when given the same landmarks (points on the face, such as the
eyes' corners). Our models for finding the landmarks differ from OFIQ's, so we do not claim to
conform to the standard.

Two of Google's MediaPipe models are optional, and each makes more components possible. The Face
Mesh finds hundreds of landmarks, where a face detector finds five. The selfie segmenter tells the
person from the background.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fiqa_lab.components.measure import COMPONENT_NAMES, NEED_SEGMENTER
from fiqa_lab.components.meter import NEEDED_MODELS, ComponentMeter, load_model
from fiqa_lab.config.options import OneOrMore
from fiqa_lab.errors import UserError, unknown_name_error
from fiqa_lab.nets.engine import map_in_threads
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.weights import WeightsSource

#: The components whose values depend on the colour of a person's skin.
DEPEND_ON_SKIN = ("LuminanceMean", "LuminanceVariance", "UnderExposurePrevention", "DynamicRange")

#: Whether to use an optional model, or which file of it. ``Components`` explains the values.
ModelChoice = bool | Literal["auto"] | Path


def skin_warning(component: str) -> str:
    """Returns the warning against rejecting photographs by one of ``DEPEND_ON_SKIN``."""
    return (
        f"{component} follows skin tone, so a threshold on it rejects people by their skin. To "
        "judge exposure, use UnclippedFace or EyeWhiteLevel."
    )


def _model_file(choice: ModelChoice, source: dict[str, Any], setting: str) -> Path | None:
    """Returns an optional model's file, after a download if need be, or ``None`` to do without it.

    Args:
        choice: ``False`` for no model, ``"auto"`` to use it only if it is on this machine, ``True``
            to download it if need be, or the path of the user's own file.
        source: Where the model comes from, as the arguments of ``WeightsSource``.
        setting: ``mesh`` or ``segmenter``, for messages.
    """
    if not choice:
        return None
    if choice == "auto":
        return WeightsSource(**source).find()
    own_file = None if choice is True else str(choice)
    return WeightsSource(**source).locate(own_file, f"scorer.components.{setting}")


def _standard_names(names: Sequence[str]) -> list[str]:
    """Returns components' names as the standard spells them, without repeats.

    For instance, ``headposeyaw`` becomes ``HeadPoseYaw``. An unknown name is an error.
    """
    spellings = {name.lower(): name for name in COMPONENT_NAMES}
    for name in names:
        if name.lower() not in spellings:
            raise unknown_name_error("component", name, COMPONENT_NAMES)
    return list(dict.fromkeys(spellings[name.lower()] for name in names))


class Components(Scorer):
    """Measures the components, and gives two outputs for each.

    For instance, ``HeadPoseYaw`` runs from 0 to 100, and ``HeadPoseYaw.native`` is the native value
    behind it. An evaluation treats the first as a quality score. It ignores the second, for which
    higher need not be better.

    Args:
        mesh: Whether to use the Face Mesh. ``true`` fetches it if need be, ``auto`` uses it if it
            is on this machine, ``false`` does without it, and a path names its file.
        segmenter: Whether to use the selfie segmenter, with the same values.
        only: The components to give. By default, it gives every one that it can compute.
        sources: Where to download the two models from, under the keys ``mesh`` and ``segmenter``.

    Attributes:
        meter: Does the measuring.
        names: The components that it gives.
        unranked: The names of the native outputs, which an evaluation ignores.
        landmarks: Which landmarks are in use: ``mesh``, or ``five`` for the face detector's.
        data_files: The files of the models in use. Their hashes go into the scorer's fingerprint,
            the record by which cached results are matched to it.
        resolved_settings: What ``mesh``, ``segmenter`` and ``only`` came to on this machine. For
            instance, ``auto`` becomes ``True`` or ``False``. These go into the fingerprint too.
    """

    thread_safe = True
    needs_torch = False
    size = 0  # It reads the whole photograph, so it needs no crop.

    def __init__(
        self,
        mesh: ModelChoice,
        segmenter: ModelChoice,
        only: OneOrMore[str] | None,
        sources: dict[str, dict[str, Any]],
    ) -> None:
        mesh_file = _model_file(mesh, sources["mesh"], "mesh")
        requested = _standard_names(only or ())
        segmenter_file = None
        if not requested or any(name in requested for name in NEED_SEGMENTER):
            segmenter_file = _model_file(segmenter, sources["segmenter"], "segmenter")

        found = {"mesh": mesh_file, "segmenter": segmenter_file}
        files = {kind: file for kind, file in found.items() if file}
        # The components that cannot be computed, each with the setting that would make it possible.
        unavailable = {name: kind for name, kind in NEEDED_MODELS.items() if kind not in files}
        for name in requested:
            if name in unavailable:
                raise UserError(
                    f"{name} needs a small download: scorer.components.{unavailable[name]}=true"
                )

        names = requested or [name for name in COMPONENT_NAMES if name not in unavailable]
        models = {
            kind: load_model(kind, file.read_bytes(), str(file)) for kind, file in files.items()
        }
        self._use(ComponentMeter(names, models))
        self.data_files = list(files.values())
        self.resolved_settings = {
            "mesh": mesh_file is not None,
            "segmenter": segmenter_file is not None,
            "only": self.names if requested else None,
        }
        self.notes = self._notes({} if requested else unavailable)

    @classmethod
    def of_meter(cls, meter: ComponentMeter) -> "Components":
        """Returns the scorer that runs a ready meter, such as the one that a gate's rules need."""
        scorer = cls.__new__(cls)
        scorer._use(meter)
        scorer.name = meter.name
        scorer.fingerprint = meter.fingerprint
        return scorer

    def _use(self, meter: ComponentMeter) -> None:
        """Sets the attributes that follow from the meter."""
        self.meter = meter
        self.names = meter.names
        self.output_names = meter.output_names
        self.unranked = meter.output_names[len(meter.names) :]
        self.landmarks = "mesh" if "mesh" in meter.models else "five"

    def _notes(self, left_out: dict[str, str]) -> tuple[str, ...]:
        """Returns what to tell the user: which landmarks are used, and any advice.

        Args:
            left_out: Maps each component that cannot be computed to the model that it lacks,
                ``mesh`` or ``segmenter``.
        """
        points = "the Face Mesh" if self.landmarks == "mesh" else "five landmarks"
        note = f"The components rest on {points}."
        if left_out:
            overrides = dict.fromkeys(f"scorer.components.{key}=true" for key in left_out.values())
            note += f" For {len(left_out)} more, add {' '.join(overrides)}"
        if len(self.names) == 1 and self.names[0] in DEPEND_ON_SKIN:
            return note, skin_warning(self.names[0])
        return (note,)

    @property
    def output_titles(self) -> list[str]:
        """The name of each output in tables, such as ``components.HeadPoseYaw``.

        No output is the main score, so none is titled by the scorer's name alone.
        """
        return [f"{self.name}.{output}" for output in self.output_names]

    def require_one_score(self) -> None:
        """Raises a ``UserError`` unless exactly one component was chosen."""
        if len(self.names) > 1:
            raise UserError(
                "The components make no single score. To list them, use score components=true.\n"
                "To score by one of them: scorer.components.only=HeadPoseYaw"
            )

    def __call__(self, faces: Faces) -> dict[str, np.ndarray]:
        """Returns each output for each face, with NaN where a component could not be measured."""
        # A shot is one detected face with its whole photograph. A single shot needs no threads.
        if len(faces.shots) > 1:
            return self.meter.outputs_of(map_in_threads(self.meter.measure, faces.shots))
        return self.meter.outputs_of([self.meter.measure(shot) for shot in faces.shots])
