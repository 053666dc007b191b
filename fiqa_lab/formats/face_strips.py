"""Reads and writes a study's strips of faces, which show what each scorer rates low and high.

A study is one run of ``eval``, and a scorer is a face quality method. Studies have had this file
since their format 7, unless they were run with ``report.faces=false``. It holds faces, which are
personal data, but no names. Nothing else in the study depends on it, so a user may delete it.
"""

import base64
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from PIL import Image

#: The file's path within a study's folder.
STRIPS_FILE = "faces/by_score.json"
#: A strip has the face at each of these percentiles of a scorer's scores. They lie closer together
#: at the low end, as that is where faces are discarded.
PERCENTILES = (0, 5, 10, 25, 50, 75, 90, 100)


class StripKey(NamedTuple):
    """Whose scores a strip shows, by the columns of the study's tables.

    Attributes:
        probe: The recogniser that the scorer reads, or ``""``.
        scorer_aligner: The aligner that found and cropped the faces.
    """

    scorer: str
    probe: str
    scorer_aligner: str


class FaceStrip(NamedTuple):
    """The faces at the ``PERCENTILES``: their scores, and one JPEG file with them side by side."""

    scores: list[float]
    jpeg: bytes


def save(strips: Mapping[StripKey, FaceStrip], folder: Path) -> None:
    """Writes the strips into a study's folder."""
    entries = [
        key._asdict() | {"scores": strip.scores, "jpeg": base64.b64encode(strip.jpeg).decode()}
        for key, strip in strips.items()
    ]
    path = folder / STRIPS_FILE
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(entries, indent=1))


def load(folder: Path) -> dict[StripKey, FaceStrip]:
    """Returns the strips in a study's folder. There are none if their file is gone or damaged."""
    strips = {}
    try:
        for entry in json.loads((folder / STRIPS_FILE).read_bytes()):
            key = StripKey(*(entry[field] for field in StripKey._fields))
            scores = [float(score) for score, _ in zip(entry["scores"], PERCENTILES, strict=True)]
            jpeg = base64.b64decode(entry["jpeg"])
            Image.open(io.BytesIO(jpeg), formats=["JPEG"]).load()  # raises if it is damaged
            strips[key] = FaceStrip(scores, jpeg)
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return strips
