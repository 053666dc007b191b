"""Runs the jobs of a grid, which is a command with lists of values, such as ``eval seed=[0,1]``.

- A *job* is one run of the command, with one value from each list. The example has two jobs.
- An *override* is one setting, written as ``key=value``. The override ``out`` names a job's folder.
- A *step* is a set of jobs that can run side by side. A command line makes one step. A *grid file*
  lists several steps, to be run in order.
- A *study* is the result of one ``eval`` job. The command ``compare`` makes a table of studies.

The library Hydra starts the jobs, so that one of its *launchers* can send them to a cluster. A
finished job is skipped, so repeating the command runs only what is missing. Trainings end with a
ranking, even if some jobs failed.
"""

import os
import re
import shlex
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from fiqa_lab import FILE_LIST, config
from fiqa_lab.config import Override, grid
from fiqa_lab.config.grid import GridSettings, Job
from fiqa_lab.config.grid_file import Step, read_steps
from fiqa_lab.config.override import by_key
from fiqa_lab.config.quoting import PLACEHOLDER, quoted
from fiqa_lab.errors import Problems, UserError, redacted
from fiqa_lab.launch.single import run_as_job, run_checked
from fiqa_lab.launch.sweeps import call_hydra
from fiqa_lab.process import machines
from fiqa_lab.store.study_folders import mark_jobs

#: The file, among a job's logs, that holds its outcome. A job on another machine has no other way
#: to report back.
OUTCOME_FILE = "outcome.txt"
#: The two good outcomes. Any other is the text of an error.
RAN = "ran"
REUSED = "done already"


def run_grid(command: str, settings: GridSettings, hydra_overrides: list[Override]) -> None:
    """Runs the grid that one command line describes."""
    # The grid's folder is the part of `out` up to the last "/" before any placeholder: `runs/a` for
    # out=runs/a/${seed}/b. The added "/" keeps the whole path if there is no placeholder.
    before_placeholder = re.split(PLACEHOLDER, f"{grid.output_folder(settings)}/", maxsplit=1)[0]
    folder = Path(before_placeholder.rpartition("/")[0])
    jobs = grid.jobs(command, settings)
    _run_steps([Step(folder, jobs)], folder, hydra_overrides, lambda: _mark_studies(folder, jobs))
    if command == "eval":
        print(f"For the table: python -m fiqa_lab compare {shlex.quote(f'input={folder}')}")


def run_grid_file(file: Path, overrides: list[Override], hydra_overrides: list[Override]) -> None:
    """Runs the steps of a grid file, or those that ``steps=`` among the overrides chooses."""

    def mark_studies_of_every_step() -> None:
        """Records which studies the file lists, even in steps that ``steps=`` leaves out."""
        without_choice = [override for override in overrides if override.signed_key != "steps"]
        # A step that is left out may use an environment variable that is not set. Reading the whole
        # file then fails, and nothing is recorded.
        with suppress(UserError):
            steps = read_steps(file, without_choice)
            jobs = [job for step in steps for job in step.jobs]
            grid_folder = steps[0].folder.parent  # each step's folder lies directly in it
            _mark_studies(grid_folder, jobs, grid_name=file.name)

    chosen = read_steps(file, overrides)
    if not chosen:
        raise UserError("steps= names no step.")
    _run_steps(chosen, chosen[0].folder.parent, hydra_overrides, mark_studies_of_every_step)


def _mark_studies(root: Path, jobs: Sequence[Job], grid_name: str | None = None) -> None:
    """Records on disk which studies below ``root`` belong to the grid as it is now.

    Suppose that the user ran ``seed=[0,1,2]``, and now runs ``seed=[0,1]``. The folder of seed 2 is
    still there, but it is marked as dropped, so that ``compare`` leaves it out.

    Args:
        grid_name: The name of the grid file, if the grid came from one.
    """
    folders = [_output_folder(job) for job in jobs if job.command == "eval"]
    # Under SLURM, several processes run this same code, and only the first may write.
    if (folders or grid_name) and machines.is_first_task():
        mark_jobs(root, folders, grid_name)


def _output_folder(job: Job) -> Path:
    """Returns the folder that a job writes."""
    out = by_key(job.overrides)["out"].value
    # A placeholder such as ${seed} is filled in only when the job's config is built.
    return _configure(job).options.out if "${" in out else Path(out)


def _configure(job: Job) -> config.CheckedConfig:
    """Returns a job's config, or raises a ``UserError`` if one of its settings is wrong."""
    return config.configure(job.command, job.overrides)


def _run_steps(
    steps: Sequence[Step],
    folder: Path,
    hydra_overrides: list[Override],
    mark_studies: Callable[[], None],
) -> None:
    """Checks every job's settings, and then runs the steps one after another.

    Args:
        steps: What to run. If a job fails, its step finishes and the later ones do not start.
        folder: The folder of the whole grid.
        hydra_overrides: The settings of Hydra's launcher.
        mark_studies: Records the grid's studies. It is called first, and after each step.
    """
    problems = Problems()
    for step in steps:
        for job in step.jobs:
            with problems.collect():
                _configure(job)
    problems.raise_if_any()

    # If the grid was started by the command `mlflow run`, this variable names one MLflow run to log
    # to. It is removed, since each job needs an MLflow run of its own.
    os.environ.pop("MLFLOW_RUN_ID", None)
    outcomes: dict[str, str] = {}
    mark_studies()
    for step in steps:
        if step.jobs[0].command == "compare":
            _make_tables(step)
            continue
        outcomes |= _launch(step, hydra_overrides)
        mark_studies()
        if not set(outcomes.values()) <= {RAN, REUSED}:
            break
    _rank_trainings(steps, outcomes, folder)
    _stop_if_any_failed(outcomes)
    counts = Counter(outcomes.values())
    print(f"\nJobs: {counts[RAN]} ran, and {counts[REUSED]} were done already.")


def _rank_trainings(steps: Sequence[Step], outcomes: dict[str, str], folder: Path) -> None:
    """Prints and saves the ranking of those jobs of ``train`` that were started, if any were."""
    jobs = [job for step in steps for job in step.jobs]
    trainings = [job for job in jobs if job.command == "train" and job.name in outcomes]
    if trainings and machines.is_first_task():
        from fiqa_lab.launch.ranking import report_ranking  # Its libraries are slow to import.

        succeeded = [job for job in trainings if outcomes[job.name] in (RAN, REUSED)]
        report_ranking(trainings, {job.name: _output_folder(job) for job in succeeded}, folder)


def _make_tables(step: Step) -> None:
    """Runs a step of ``compare`` in this process, as it is too quick to be worth a launcher."""
    if machines.is_first_task():  # of the processes that SLURM started, only one writes
        for job in step.jobs:
            run_checked(_configure(job))


def _stop_if_any_failed(outcomes: dict[str, str]) -> None:
    failures = [
        f"{name}: {outcome}" for name, outcome in outcomes.items() if outcome not in (RAN, REUSED)
    ]
    if failures:
        heading = f"{len(failures)} of {len(outcomes)} jobs failed."
        raise UserError("\n".join([heading, *failures, "The same command runs what is missing."]))


def _launch(step: Step, hydra_overrides: list[Override]) -> dict[str, str]:
    """Runs a step's jobs through Hydra's launcher, and returns their outcomes by name.

    Hydra gets only the jobs' numbers, and not their settings. It calls ``task`` with ``cfg.job``
    set to 0, 1, 2 and so on, perhaps on other machines. Each call runs that job and writes its
    outcome to a file, which is read here afterwards.
    """
    jobs = step.jobs
    logs = step.folder / ".jobs" / time.strftime("%Y-%m-%d_%H-%M-%S")
    for stale in logs.glob(f"*/{OUTCOME_FILE}"):  # left by a run within the same second
        stale.unlink()

    def task(cfg: DictConfig) -> None:
        job = jobs[cfg.job]
        print(f"\n== {job.name} ({cfg.job + 1} of {len(jobs)}) ==", flush=True)
        outcome_file = Path(HydraConfig.get().runtime.output_dir, OUTCOME_FILE)
        outcome_file.write_text(_run_job(job), "utf-8")

    overrides = [
        Override("job", f"range({len(jobs)})"),
        *hydra_overrides,
        Override("hydra.sweep.dir", quoted(str(logs))),
    ]
    call_hydra("grid", overrides, ["--multirun"], task)

    outcomes = {}
    for number, job in enumerate(jobs):
        file = logs / str(number) / OUTCOME_FILE
        outcomes[job.name] = (
            file.read_text("utf-8") if file.exists() else f"it stopped; see {logs}."
        )
    return outcomes


def _run_job(job: Job) -> str:
    """Runs one job, and returns its outcome: ``RAN``, ``REUSED`` or the text of an error."""
    try:
        checked = _configure(job)
        trainer = checked.cfg.trainer
        if trainer.devices == trainer.num_nodes == 1 and not machines.is_one_of_several_tasks():
            return RAN if run_as_job(checked) else REUSED
        # This job needs several processes. Lightning starts each of them by repeating this
        # process's command line, which here would be the whole grid. It also starts them only once
        # in a process's life. So the job is run as a command of its own.
        return _run_in_subprocess(job, checked.options.out)
    except (UserError, OSError) as error:
        message = redacted(str(error))
        print(f"Error: {message}", file=sys.stderr)
        return message
    except Exception as error:  # A crash of one job must not cost the others their ranking.
        print(redacted(traceback.format_exc()), end="", file=sys.stderr)
        return redacted(f"it crashed with {error!r}. Its traceback is above.")


def _run_in_subprocess(job: Job, out: Path) -> str:
    """Runs a job as a command of its own, and returns its outcome.

    The job counts as ``REUSED`` if it left the earlier result in its folder ``out`` untouched.
    """
    written_before = _last_written(out)
    words = [str(override) for override in job.overrides]
    status = subprocess.call([sys.executable, "-m", "fiqa_lab", job.command, *words])
    if status:
        return f"it ended with status {status}."
    is_untouched = written_before is not None and written_before == _last_written(out)
    return REUSED if is_untouched else RAN


def _last_written(out: Path) -> int | None:
    """Returns when a result was last put into this folder, in nanoseconds, if one ever was."""
    record = out / FILE_LIST  # this file is written anew with each result
    return record.stat().st_mtime_ns if record.exists() else None
