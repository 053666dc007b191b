"""The file by which a grid marks a study's folder as one of its jobs."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from fiqa_lab.errors import UserError

FORMAT = 1
MARK = ".grid.json"


@dataclass
class Mark:
    """Which grid ran the study, or ``""`` if that is unknown, and whether it still lists it."""

    grid: str
    listed: bool = True

    def save(self, folder: Path) -> None:
        (folder / MARK).write_text(json.dumps({"format": FORMAT} | vars(self)))


def load(folder: Path) -> Mark | None:
    """``None`` for a study that no grid ran."""
    if not (folder / MARK).exists():
        return Mark(grid="") if _ran_in_an_unmarked_grid(folder) else None
    try:
        content = json.loads((folder / MARK).read_bytes())
        if content["format"] > FORMAT:
            raise UserError(f"{folder} was written by a newer fiqa_lab. Upgrade to use it.")
        return Mark(content["grid"], content["listed"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / MARK} is damaged. Delete it, and try again.") from error


def _ran_in_an_unmarked_grid(folder: Path) -> bool:
    """0.3.0 left no mark, but its grids set ``reuse`` in studies of format 4."""
    with suppress(OSError, ValueError, yaml.YAMLError, AttributeError):
        if json.loads((folder / "study.json").read_bytes()).get("format") == 4:
            return yaml.safe_load((folder / "config.yaml").read_bytes()).get("reuse") is True
    return False
