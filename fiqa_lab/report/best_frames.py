"""Keeps the best frames of the faces in videos, for a contact sheet and for ``save_frames``."""

from pathlib import Path

import numpy as np
from PIL import Image

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.media.images import open_photo
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.data.tables import write_table
from fiqa_lab.pipeline.score_table import score_table
from fiqa_lab.report.contact_sheet import FACE_SIZE
from fiqa_lab.store.outputs import MARKERS


class KeptFrames:
    """The best frames of each track, which is one face followed through a video.

    A video is read only once. So as each best frame passes, its face is cropped for the contact
    sheet, and the whole frame is saved.

    Args:
        assessor: Crops the faces.
        inputs: The images and videos that are being scored.
        folder: Where to save the frames, if anywhere.

    Attributes:
        results: The assessment of each frame that was kept.
    """

    def __init__(self, assessor: BaseAssessor, inputs: ScoreInputs, folder: Path | None) -> None:
        self.assessor = assessor
        self.inputs = inputs
        self.folder = folder
        self.results: list[Assessment] = []
        self._crops: dict[int, np.ndarray] = {}  # by the id() of their results

    def keep(self, result: Assessment, pixels: np.ndarray) -> None:
        """Keeps one best frame, whose ``pixels`` are RGB bytes of shape ``[H, W, 3]``."""
        self.results.append(result)
        self._crops[id(result)] = self.assessor.aligner.crop(pixels, result.as_face(), FACE_SIZE)
        if self.folder:
            path = self.folder / _file_name(result)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, compress_level=1)

    def crop(self, result: Assessment, size: int) -> np.ndarray:
        """Returns the face of a kept frame, or of a still image, which is read again for it."""
        if id(result) in self._crops:
            return self._crops[id(result)]
        assert self.inputs.dataset.read
        photo = open_photo(self.inputs.dataset.read(result.image))
        return self.assessor.aligner.crop(photo, result.as_face(), size)

    def write_index(self) -> None:
        """Writes a table of the saved frames and their scores into their folder."""
        assert self.folder
        table = score_table(self.assessor, self.results, every_face=True, videos=True)
        table.insert(0, "file", [_file_name(result) for result in self.results])
        write_table(table, self.folder / MARKERS["frames"])


def _file_name(result: Assessment) -> str:
    """Returns the relative path under which a frame is saved, which begins with its video's.

    A video's path may be absolute, or hold ``..``. Its root is dropped and each ``..`` becomes
    ``up``, so that the frame cannot land outside the folder.
    """
    video = Path(result.image)
    parts = video.relative_to(video.anchor).parts
    safe_path = "/".join("up" if part == ".." else part for part in parts)
    return f"{safe_path}_track{result.track}_frame{result.frame}.png"
