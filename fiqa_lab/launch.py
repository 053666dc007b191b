"""Runs a configured command through Hydra: once, as a sweep, or as the jobs of a grid."""

import os
import re
import shlex
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from fiqa_lab import RECORD, config, machines
from fiqa_lab.cli import plain_errors, settle_process
from fiqa_lab.config import grid
from fiqa_lab.config.checks import check
from fiqa_lab.config.overrides import TEXT, prepared
from fiqa_lab.errors import Problems, UserError, redacted
from fiqa_lab.memory import release_freed_memory
from fiqa_lab.store.files import packaged
from fiqa_lab.store.study_folders import mark_jobs

SWEEP_FLAGS = {"-m", "--multirun"}
OUTCOME = "outcome.txt"  # in a job's folder of logs: the only way back from another machine
RAN, REUSED = "ran", "done already"


def run_configured(command: str, words: list[str]) -> None:
    argv = [sys.argv[0], command, *words]
    if "--overrides" in words[:-1]:  # MLproject can pass only one string
        at = words.index("--overrides")
        words = [*words[:at], *shlex.split(words[at + 1]), *words[at + 2 :]]
    settings, flags = _split(words)
    sweeping = bool(SWEEP_FLAGS & set(flags))
    own, launcher = _for_launcher(settings)
    if set(flags) <= SWEEP_FLAGS and (lists := grid.from_words(command, own, sweeping)):
        fixed = re.split(config.PLACEHOLDER, f"{grid.folder_of(lists)}/", maxsplit=1)[0]
        folder = Path(fixed.rpartition("/")[0])  # above any placeholder
        jobs = grid.jobs(command, lists)
        _run_steps([(folder, jobs)], launcher, partial(_mark_studies, folder, jobs))
        if command == "eval":
            print(f"For the table: python -m fiqa_lab compare {shlex.quote(f'input={folder}')}")
        return
    overrides = prepared(settings)
    if sweeping:
        overrides = [_swept_paths(override, settings) for override in overrides]
    else:
        check(command, config.compose(command, overrides), overrides)
    sys.argv = [argv[0], *overrides, *config.own_configs(), *flags]

    def task(cfg: DictConfig) -> None:
        sys.argv = argv  # Lightning starts its other processes with these
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            _place_in_sweep(command, cfg)
        with plain_errors():
            check(command, cfg, HydraConfig.get().overrides.task)
            _run(command, cfg)

    hydra.main(str(packaged("conf")), command, version_base="1.3")(task)()


def run_file(words: list[str]) -> None:
    if not words or not Path(words[0]).expanduser().is_file():
        raise UserError("usage: python -m fiqa_lab grid FILE [key=value ...], with a YAML file")
    settings, flags = _split(words[1:])
    if set(flags) - SWEEP_FLAGS:
        raise UserError(f"grid takes no {flags[0]}.")
    own, launcher = _for_launcher(settings)
    file = Path(words[0]).expanduser()
    steps = list(grid.from_file(file, own))

    def mark() -> None:
        """The whole file says which studies count, whichever of its steps are run."""
        # A step that is not run may lack its environment variables.
        with suppress(UserError):
            whole = list(grid.from_file(file, [w for w in own if not w.startswith("steps=")]))
            jobs = [job for _, step in whole for job in step]
            _mark_studies(whole[0][0].parent, jobs, name=file.name)

    _run_steps(steps, launcher, mark)


def _mark_studies(root: Path, jobs: list[grid.Job], name: str | None = None) -> None:
    """Lets ``compare`` tell the grid's studies from those that it ran once and has dropped."""
    folders = []
    for job in (job for job in jobs if job.command == "eval"):
        out = next(word for word in job.words if word.startswith("out=")).removeprefix("out=")
        folders.append(Path(_composed(job).out if "${" in out else out))
    if (folders or name) and machines.is_first_task():
        mark_jobs(root, folders, name)


def _split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    flags = [word for word in words if "=" not in word or word[0] == "-"]
    if flags and not flags[0].startswith("-"):
        raise UserError(f"'{flags[0]}' is not of the form key=value, as in input=photos.")
    return [word for word in words if word not in flags], flags


def _for_launcher(words: Sequence[str]) -> tuple[list[str], list[str]]:
    hydras = [word for word in words if re.match(r"[+~]*hydra[./]", word)]
    return grid.without_password([word for word in words if word not in hydras]), hydras


def _swept_paths(override: str, typed: Sequence[str]) -> str:
    """Paths are taken as typed, unless each part between their commas is a file."""
    key = override.partition("=")[0]
    value = dict(word.partition("=")[::2] for word in typed).get(key, "")
    if TEXT.fullmatch(key) and (paths := grid.comma_sweep(key, value)):
        return f"{key}={','.join(map(config.quoted, paths))}"
    return override


def _place_in_sweep(command: str, cfg: DictConfig) -> None:
    """Job n writes to ``out/n``, unless ``out`` itself names all that the sweep varies."""
    written = OmegaConf.to_container(cfg)["out"]  # type: ignore[index, call-overload]
    named = {name.removesuffix(".name") for name in re.findall(config.PLACEHOLDER, written)}
    typed = dict(word.partition("=")[::2] for word in sys.argv[2:] if word[0] != "-")
    swept = {key for key, value in typed.items() if "(" in value or grid.comma_sweep(key, value)}
    out, job = Path(cfg.out), str(HydraConfig.get().job.num)
    if command not in ("eval", "train"):
        suffix = "".join(out.suffixes[-2:]) if out.suffix in (".gz", ".bz2", ".xz") else out.suffix
        cfg.out = str(out.with_name(f"{out.name.removesuffix(suffix)}-{job}{suffix}"))
        return
    cfg.reuse = True
    if not ("out" in typed and swept and swept <= named):
        cfg.out = str(out / job)


def _run(command: str, cfg: DictConfig) -> bool:
    """Whether the command had anything to do."""
    settle_process()
    if "trainer" in cfg:
        machines.settle(cfg.trainer)
    ran = import_module(f"fiqa_lab.commands.{command}").run(cfg) is not False
    if command == "eval":
        # A grid's next job would start on top of it, and so would PyTorch's own exit.
        release_freed_memory()
    return ran


def _composed(job: grid.Job) -> DictConfig:
    cfg = config.compose(job.command, overrides := prepared(job.words))
    check(job.command, cfg, overrides)
    return cfg


def _run_steps(
    steps: list[tuple[Path, list[grid.Job]]], launcher: list[str], mark: Callable[[], None]
) -> None:
    """Every job's settings are checked before any starts. A step waits for the one before.

    Args:
        mark: Marks the grid's studies. It is called before the first step, and after each.
    """
    problems = Problems()
    for job in (job for _, jobs in steps for job in jobs):
        with problems.note():
            _composed(job)
    problems.stop()
    os.environ.pop("MLFLOW_RUN_ID", None)  # `mlflow run` has made one run, and here are many
    outcomes: dict[str, str] = {}
    mark()
    for folder, jobs in steps:
        if jobs[0].command == "compare":
            for job in jobs if machines.is_first_task() else ():
                _run(job.command, _composed(job))
            continue
        outcomes |= _sweep(jobs, folder / ".jobs" / time.strftime("%Y-%m-%d_%H-%M-%S"), launcher)
        mark()
        if failed := [f"{n}: {text}" for n, text in outcomes.items() if text not in (RAN, REUSED)]:
            raise UserError(
                "\n".join([f"{len(failed)} of {len(outcomes)} jobs failed.", *failed])
                + "\nThe same command runs what is missing."
            )
    counts = Counter(outcomes.values())
    print(f"\nJobs: {counts[RAN]} ran, and {counts[REUSED]} were done already.")


def _sweep(jobs: list[grid.Job], logs: Path, launcher: list[str]) -> dict[str, str]:
    for stale in logs.glob(f"*/{OUTCOME}"):  # of a run within the same second
        stale.unlink()
    where = f"hydra.sweep.dir={config.quoted(str(logs))}"
    sys.argv = [
        sys.argv[0],
        f"job=range({len(jobs)})",
        *launcher,
        where,
        *config.own_configs(),
        "-m",
    ]

    def task(cfg: DictConfig) -> None:
        _run_job(jobs, cfg.job, Path(HydraConfig.get().runtime.output_dir))

    hydra.main(str(packaged("conf")), "grid", version_base="1.3")(task)()
    files = {job.name: logs / str(number) / OUTCOME for number, job in enumerate(jobs)}
    return {
        name: file.read_text("utf-8") if file.exists() else f"it stopped; see {logs}."
        for name, file in files.items()
    }


def _run_apart(job: grid.Job, out: Path) -> str:
    """Runs a job as a command of its own, and gives its outcome."""

    def written_at() -> int | None:
        return (out / RECORD).stat().st_mtime_ns if (out / RECORD).exists() else None

    before = written_at()
    status = subprocess.call([sys.executable, "-m", "fiqa_lab", job.command, *job.words])
    if status:
        return f"it ended with status {status}."
    return REUSED if before and before == written_at() else RAN


def _run_job(jobs: list[grid.Job], number: int, logs: Path) -> None:
    job = jobs[number]
    print(f"\n== {job.name} ({number + 1} of {len(jobs)}) ==", flush=True)
    try:
        cfg = _composed(job)
        if cfg.trainer.devices == cfg.trainer.num_nodes == 1 and not machines.is_a_task():
            outcome = RAN if _run(job.command, cfg) else REUSED
        else:  # Lightning can start its other processes only once, and from the command line
            outcome = _run_apart(job, Path(cfg.out))
    except (UserError, OSError) as error:
        print(f"Error: {(outcome := redacted(str(error)))}", file=sys.stderr)
    (logs / OUTCOME).write_text(outcome, "utf-8")
