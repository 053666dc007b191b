"""Reads and writes ``.grid.json``, which marks a study's folder as one job of a grid.

A grid is a command that runs a study (one run of ``eval``) for each combination of some settings.
Each such run is a *job*, and the file in its folder is its *mark*. If the user removes a
combination and runs the grid again, the old study stays on disk, and its mark says that it is no
longer ``listed``. The command ``compare`` then leaves it out.

Marks exist since release 0.4.0 of fiqa_lab. Release 0.3.0 wrote none, so its jobs are recognised by
the other files in their folders.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from fiqa_lab.errors import UserError

FORMAT = 1  # the version of the mark's file format
MARK_FILE = ".grid.json"
#: The version number that release 0.3.0 wrote under ``format`` in each study's ``study.json``.
STUDY_FORMAT_OF_0_3_0 = 4


@dataclass
class GridMark:
    """The content of ``.grid.json``.

    Attributes:
        grid: The name of the grid that ran the study, or ``""`` if that is unknown.
        listed: Whether the study is still one of that grid's jobs.
    """

    grid: str
    listed: bool = True

    def save(self, folder: Path) -> None:
        """Writes the mark into a study's folder."""
        (folder / MARK_FILE).write_text(json.dumps({"format": FORMAT} | vars(self)))


def load(folder: Path) -> GridMark | None:
    """Returns the mark of a study's folder, or ``None`` if no grid ran the study.

    Raises:
        UserError: If the mark is damaged, or is from a newer release.
    """
    path = folder / MARK_FILE
    if not path.exists():
        return GridMark(grid="") if _ran_in_grid_of_0_3_0(folder) else None
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT:
            raise UserError(f"{folder} was written by a newer fiqa_lab. Upgrade to use it.")
        return GridMark(content["grid"], content["listed"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Delete it, and try again.") from error


def _ran_in_grid_of_0_3_0(folder: Path) -> bool:
    """Returns whether the study seems to be a job of a grid of release 0.3.0.

    Those grids left no mark, but they set ``reuse=true`` in the config of every job.
    """
    try:
        study = json.loads((folder / "study.json").read_bytes())
        if study.get("format") != STUDY_FORMAT_OF_0_3_0:
            return False
        return yaml.safe_load((folder / "config.yaml").read_bytes()).get("reuse") is True
    except (OSError, ValueError, yaml.YAMLError, AttributeError):
        return False
