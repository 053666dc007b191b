"""Finds the studies below a folder, and keeps track of which of them a grid still lists."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from fiqa_lab.core.provenance.fingerprint import digest
from fiqa_lab.formats import grid_job
from fiqa_lab.formats.grid_job import Mark

MANIFEST = "study.json"


def study_folders(root: Path) -> Iterator[Path]:
    """Each finished study at or below ``root``, once. Not MLflow's copies, nor a draft."""
    seen = set()
    for folder, inside, files in os.walk(root, followlinks=True):
        inside[:] = sorted(n for n in inside if n[0] != "." and n not in ("mlruns", "mlartifacts"))
        real = os.path.realpath(folder)
        if real in seen:
            inside.clear()
        elif MANIFEST in files:
            yield Path(folder)
        seen.add(real)


def mark_jobs(root: Path, jobs: Collection[Path], name: str | None = None) -> None:
    """Marks these folders as a grid's studies, and its others below ``root`` as no longer listed.

    A grid is the same as an earlier one if it has its ``name``, or shares a job with it. So two
    commands may fill one folder, each with jobs of its own.
    """
    finished = [job for job in jobs if (job / MANIFEST).exists()]
    earlier = [mark.grid for mark in map(grid_job.load, finished) if mark]
    is_file = name is not None
    name = name or next(filter(None, earlier), None) or digest(sorted(map(str, jobs)))
    listed = {os.path.realpath(job) for job in jobs}
    for folder in study_folders(root):
        mark = grid_job.load(folder)
        if not mark or mark.grid not in (name, *earlier) or os.path.realpath(folder) in listed:
            continue
        # Where the mark names no grid, another command may have run it, unless it is a seed.
        if mark.grid or is_file or _without_seeds(folder) in map(_without_seeds, listed):
            Mark(name, listed=False).save(folder)
    for job in finished:
        Mark(name).save(job)


def _without_seeds(folder: str | Path) -> str:
    return re.sub(r"seed_\d+", "seed", os.path.realpath(folder))


def is_listed(folder: Path) -> bool:
    """False only for a study that its grid has dropped."""
    mark = grid_job.load(folder)
    return mark is None or mark.listed
