"""Finds the stored studies below a folder, and tracks which of them still belong to a grid.

A *study* is one run of the command ``eval``, stored in a folder. A *grid* is a batch of studies,
called its *jobs*, such as one for each of three seeds. A grid is either defined in a file, or
*typed* on the command line.

If a grid is edited and run again, the folders of the jobs that it dropped stay on disk. So a
*mark*, a small file in each folder, names the grid and says whether the grid still lists that job.
The command ``compare`` then leaves the dropped jobs out.
"""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from fiqa_lab.core.provenance.fingerprint import stable_hash
from fiqa_lab.formats import grid_job
from fiqa_lab.formats.grid_job import GridMark

#: The file that describes a study, and whose presence shows that the study is finished.
MANIFEST = "study.json"
#: The folders in which MLflow keeps its own copies of studies.
MLFLOW_FOLDERS = ("mlruns", "mlartifacts")


def find_study_folders(root: Path) -> Iterator[Path]:
    """Yields the folder of each finished study at or below ``root``.

    Symbolic links are followed, but a study that several paths lead to is yielded only once.
    MLflow's copies are skipped, and so are hidden folders, which hold unfinished drafts.
    """
    visited = set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        # Changing this list in place decides where the walk goes next.
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith(".") and name not in MLFLOW_FOLDERS
        )
        real_path = os.path.realpath(folder)
        if real_path in visited:
            subfolders.clear()
        elif MANIFEST in files:
            yield Path(folder)
        visited.add(real_path)


def mark_jobs(root: Path, jobs: Collection[Path], name: str | None = None) -> None:
    """Marks a grid's finished jobs as listed, and its earlier jobs below ``root`` as dropped.

    For instance, if a grid ran the seeds 0, 1 and 2, and is now run with 0 and 1, the study of seed
    2 is marked as dropped. Other grids' studies below ``root`` are left alone.

    A study belongs to this grid if its mark has the grid's name. The grid may have run under other
    names before, so any name that the marks of its present ``jobs`` have counts too.

    Args:
        jobs: The folders of all the jobs that the grid has now.
        name: The grid's name if it came from a file, or ``None`` if it was typed as a command.
    """
    finished_jobs = [job for job in jobs if (job / MANIFEST).exists()]
    earlier_names = [mark.grid for mark in map(grid_job.load, finished_jobs) if mark]
    from_file = name is not None
    if not name:
        # A typed grid has no name of its own. It keeps one that its jobs were marked with before,
        # or else is named by a hash of its jobs.
        name = next(filter(None, earlier_names), None) or stable_hash(sorted(map(str, jobs)))
    job_paths = {os.path.realpath(job) for job in jobs}
    for folder in find_study_folders(root):
        mark = grid_job.load(folder)
        if not mark or mark.grid not in (name, *earlier_names):
            continue
        if os.path.realpath(folder) in job_paths:
            continue
        # A study from release 0.3.0 has the name "" in its mark, so it may be another grid's. To be
        # safe, a typed grid drops it only if its path differs from a job's in nothing but the seed.
        needs_same_path = not mark.grid and not from_file
        if not needs_same_path or _without_seeds(folder) in map(_without_seeds, job_paths):
            GridMark(name, listed=False).save(folder)
    for job in finished_jobs:
        GridMark(name).save(job)


def _without_seeds(folder: str | Path) -> str:
    """Returns a folder's real path, with each part such as ``seed_3`` reduced to ``seed``."""
    return re.sub(r"seed_\d+", "seed", os.path.realpath(folder))


def is_listed(folder: Path) -> bool:
    """Returns whether a study still counts, which it does unless its grid has dropped it."""
    mark = grid_job.load(folder)
    return mark is None or mark.listed
