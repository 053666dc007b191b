"""Keeps the best frames that the command ``score`` finds in videos.

A face's best frames are those in which it gets the highest quality scores. They are needed for the
contact sheet (one picture of many faces, in order of quality), and for the option ``save_frames``,
which saves each as an image file.
"""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.data.tables import write_table
from fiqa_lab.pipeline.score_table import score_table
from fiqa_lab.report.contact_sheet import FACE_SIZE, ContactSheet
from fiqa_lab.store.outputs import MARKERS


class KeptFrames:
    """The best frames of each track, which is one face followed through a video.

    A video is decoded only once, and whole frames are too large to hold on to. So each best frame
    is passed to this object while its pixels are at hand. Its face is cropped for the contact
    sheet, and the frame is saved.

    Args:
        assessor: The object that scores the faces. Its ``aligner`` crops them.
        sheet: The contact sheet, if there is to be one.
        folder: Where to save the frames, if anywhere.

    Attributes:
        results: The score and the face's position for each frame that was saved.
    """

    def __init__(
        self, assessor: BaseAssessor, sheet: ContactSheet | None, folder: Path | None
    ) -> None:
        self.assessor = assessor
        self.sheet = sheet
        self.folder = folder
        self.results: list[Assessment] = []
        self._saved: dict[tuple[str, int | None], Path] = {}  # by their video and frame number

    def part(self, result: Assessment, pixels: np.ndarray) -> np.ndarray:
        """Returns a whole frame if frames are saved, and otherwise just the face's crop."""
        return pixels if self.folder else self._cropped(result, pixels)

    def __call__(self, result: Assessment, part: np.ndarray) -> None:
        """Keeps one best frame, given what the method ``part`` returned for it."""
        if self.sheet:
            self.sheet.add(result, self._cropped(result, part) if self.folder else part)
        if not self.folder:
            return
        self.results.append(result)
        path = self.folder / _file_name(result)
        path.parent.mkdir(parents=True, exist_ok=True)
        first_path = self._saved.setdefault((result.image, result.frame), path)
        if path == first_path:
            Image.fromarray(part).save(path, compress_level=1)
        else:  # another face's best frame too, and copying is far quicker than encoding
            shutil.copyfile(first_path, path)

    def _cropped(self, result: Assessment, pixels: np.ndarray) -> np.ndarray:
        return self.assessor.aligner.crop(pixels, result.as_face(), FACE_SIZE)

    def write_index(self) -> None:
        """Writes a table of the saved frames and their scores into their folder."""
        assert self.folder
        table = score_table(self.assessor, self.results, every_face=True, videos=True)
        table.insert(0, "file", [_file_name(result) for result in self.results])
        # The table's file, frames.csv, also marks the folder as complete.
        write_table(table, self.folder / MARKERS["frames"])


def _file_name(result: Assessment) -> str:
    """Returns the relative path for a saved frame, as in ``clips/a.mp4_track0_frame12.png``.

    It begins with the video's path, which may be absolute, or hold ``..``. The root is dropped and
    each ``..`` becomes ``up``, so that the frame cannot land outside the folder.
    """
    video = Path(result.image)
    parts = video.relative_to(video.anchor).parts
    safe_path = "/".join("up" if part == ".." else part for part in parts)
    return f"{safe_path}_track{result.track}_frame{result.frame}.png"
