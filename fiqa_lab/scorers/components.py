"""The components of ISO/IEC 29794-5 as a scorer's named outputs. They claim no conformance."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from fiqa_lab.components.mappings import mapped
from fiqa_lab.components.measure import NAMES, NEED_MESH, NEED_SEGMENTER, TfLite, native_values
from fiqa_lab.config.options import OneOrMore
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.errors import UserError, unknown
from fiqa_lab.nets.engine import across_cores
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.weights import Source

NATIVE = ".native"
FOLLOW_SKIN_TONE = ("LuminanceMean", "LuminanceVariance", "UnderExposurePrevention", "DynamicRange")
Wanted = bool | Literal["auto"] | Path


def _file(wanted: Wanted, source: dict[str, Any], key: str) -> Path | None:
    if wanted == "auto":
        return Source(**source).find()
    named = None if wanted is True else str(wanted)
    return Source(**source).locate(named, f"scorer.components.{key}") if wanted else None


class Components(Scorer):
    """Each component from 0 to 100, and its native value, which a study does not rank by.

    Args:
        mesh: The Face Mesh's file; ``true`` fetches it, and ``auto`` uses it if it is here.
        segmenter: The same for the selfie segmenter.
        only: The components that are wanted; by default, all that can be computed.
    """

    thread_safe = True
    size = 0  # it reads the photograph, and no crop

    def __init__(
        self,
        mesh: Wanted,
        segmenter: Wanted,
        only: OneOrMore[str] | None,
        sources: dict[str, dict[str, Any]],
    ) -> None:
        dense = _file(mesh, sources["mesh"], "mesh")
        spelling, names = {name.lower(): name for name in NAMES}, []
        for name in only or ():
            if name.lower() not in spelling:
                raise unknown("component", name, NAMES)
            names.append(spelling[name.lower()])
        unused = names and NEED_SEGMENTER[0] not in names
        person = None if unused else _file(segmenter, sources["segmenter"], "segmenter")
        lacking = dict.fromkeys(() if dense else NEED_MESH, "mesh")
        lacking |= dict.fromkeys(() if person else NEED_SEGMENTER, "segmenter")
        if name := next((name for name in names if name in lacking), ""):
            raise UserError(
                f"{name} needs a small download: scorer.components.{lacking[name]}=true"
            )
        self.names = list(dict.fromkeys(names)) or [name for name in NAMES if name not in lacking]
        self.unranked = tuple(name + NATIVE for name in self.names)
        self.output_names = (*self.names, *self.unranked)
        self.data_files = [path for path in (dense, person) if path]
        self.resolved_settings = {
            "mesh": dense is not None,
            "segmenter": person is not None,
            "only": self.names if only else None,
        }
        self.mesh = TfLite(dense, 192, "conv2d_21") if dense else None
        self.segmenter = TfLite(person, 256) if person else None
        self.landmarks = "mesh" if dense else "five"
        note = f"The components rest on {'the Face Mesh' if dense else 'five landmarks'}."
        if lacking and not only:
            keys = dict.fromkeys(f"scorer.components.{key}=true" for key in lacking.values())
            note += f" For {len(lacking)} more, add {' '.join(keys)}"
        self.notes = (note,)
        if len(self.names) == 1 and self.names[0] in FOLLOW_SKIN_TONE:
            self.notes += (
                f"{self.names[0]} follows skin tone, so a threshold on it rejects people by their "
                "skin. To judge exposure, use UnclippedFace or EyeWhiteLevel.",
            )

    @property
    def output_titles(self) -> list[str]:
        return [f"{self.name}.{output}" for output in self.output_names]

    def require_one_score(self) -> None:
        if len(self.names) > 1:
            raise UserError(
                "The components make no single score. To list them, use score components=true.\n"
                "To score by one of them: scorer.components.only=HeadPoseYaw"
            )

    def __call__(self, faces: Faces) -> dict[str, np.ndarray]:
        def measure(shot: FaceInPhoto) -> dict[str, float]:
            if shot.photo is None or shot.face is None:
                return {}
            return native_values(shot.photo, shot.face, shot.everyone, self.mesh, self.segmenter)

        each = across_cores if len(faces.shots) > 1 else map
        rows = list(each(measure, faces.shots))
        native = {name: np.array([row.get(name, np.nan) for row in rows]) for name in self.names}
        native = {name: np.where(np.isfinite(x), x, np.nan) for name, x in native.items()}
        outputs = {name: mapped(name, values) for name, values in native.items()}
        return outputs | {name + NATIVE: values for name, values in native.items()}
