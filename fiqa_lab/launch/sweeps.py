"""Runs a command through ``hydra.main``, for the features that only Hydra's command line offers.

Those are sweeps, flags such as ``--help``, and Hydra's own settings. A *sweep* runs a command
several times, and each run is a *job*. For example, ``seed=0,1 --multirun`` makes two jobs. The
setting ``out`` is the file or folder that a command writes.

An *override* is one ``key=value`` word of the command line. The argument ``typed`` always holds the
overrides as the user typed them. ``to_hydra`` rewrites them in Hydra's stricter syntax, which wants
quotes around some values, and a ``+`` before a key that the config does not have yet.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from fiqa_lab import config
from fiqa_lab.config import Override, composition, grid
from fiqa_lab.config.override import by_key
from fiqa_lab.config.quoting import keys_in_placeholders, quoted
from fiqa_lab.config.translation import to_hydra
from fiqa_lab.launch.single import run_as_job
from fiqa_lab.process.setup import plain_errors
from fiqa_lab.store.files import packaged_folder

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")


def call_hydra(
    config_name: str,
    overrides: Sequence[Override],
    flags: Sequence[str],
    task: Callable[[DictConfig], None],
) -> None:
    """Has Hydra compose a config from ``conf/``, and call ``task`` with it, once for each job.

    Args:
        config_name: The YAML file, without its suffix.
        overrides: In Hydra's syntax.
        flags: Hydra's flags, such as ``--multirun``.
        task: Runs one job.
    """
    words = [*map(str, overrides), *composition.register_users_configs(), *flags]
    sys.argv = [sys.argv[0], *words]  # the only place from which Hydra takes them
    hydra.main(str(packaged_folder("conf")), config_name, version_base="1.3")(task)()


def run_through_hydra(command: str, typed: Sequence[Override], flags: Sequence[str]) -> None:
    """Runs a command that has one of Hydra's flags or settings, and is not a sweep."""
    config.configure(command, typed)  # reports a mistake in plainer words than Hydra would
    call_hydra(command, to_hydra(command, typed), flags, _task(command, typed))


def run_sweep(command: str, typed: Sequence[Override], flags: Sequence[str]) -> None:
    """Runs a command once for each combination of the values in its ``key=a,b`` overrides.

    Paths need care, as they may contain commas. ``to_hydra`` treats ``input=a.jpg,b.jpg`` as a
    single path and quotes it whole, so Hydra would run only one job. If both files exist, this
    function quotes each by itself, as ``'a.jpg','b.jpg'``, which makes two jobs.
    """
    # Overrides are matched by their bare key, since `to_hydra` may put a `+` before it.
    typed_by_key = {override.key: override for override in typed}
    overrides = []
    for override in to_hydra(command, typed):
        as_typed = typed_by_key.get(override.key)
        # ``paths`` is None unless the setting takes a path or free text, and lists several values.
        paths = grid.swept_values(as_typed) if as_typed and as_typed.takes_text else None
        overrides.append(override.with_value(",".join(map(quoted, paths))) if paths else override)
    call_hydra(command, overrides, flags, _task(command, typed))


def _task(command: str, typed: Sequence[Override]) -> Callable[[DictConfig], None]:
    """Returns the function that Hydra calls with each job's config, to check it and run it."""
    original_argv = sys.argv

    def task(cfg: DictConfig) -> None:
        # Undo `call_hydra`'s change to sys.argv. To train in several processes, Lightning starts
        # each of them with the command line that it finds there.
        sys.argv = original_argv
        job = HydraConfig.get()
        if job.mode == RunMode.MULTIRUN:
            _give_job_its_own_output(command, cfg, typed, job.job.num)
        with plain_errors():
            overrides = config.parse_overrides(job.overrides.task)
            run_as_job(composition.check(command, cfg, overrides))

    return task


def _give_job_its_own_output(
    command: str, cfg: DictConfig, typed: Sequence[Override], number: int
) -> None:
    """Changes ``cfg.out``, so that the jobs of a sweep do not write over each other.

    With ``out=runs``, job 3 of ``eval`` or ``train`` writes to the folder ``runs/3``. An ``out``
    that already differs between jobs, such as ``runs/${seed}``, is kept. Other commands write a
    file: with ``out=scores.csv``, job 3 writes to ``scores-3.csv``.
    """
    out = Path(cfg.out)
    if command not in ("eval", "train"):
        suffix = "".join(out.suffixes[-2:]) if out.suffix in COMPRESSED_SUFFIXES else out.suffix
        cfg.out = str(out.with_name(f"{out.name.removesuffix(suffix)}-{number}{suffix}"))
        return
    cfg.reuse = True  # so that running the sweep again skips the jobs that have finished
    if not _out_tells_jobs_apart(cfg, typed):
        cfg.out = str(out / str(number))


def _out_tells_jobs_apart(cfg: DictConfig, typed: Sequence[Override]) -> bool:
    """Returns whether the user's ``out`` has a placeholder for every setting that is swept."""
    typed_by_key = by_key(typed)
    swept_keys = {
        key
        for key, override in typed_by_key.items()
        # A sweep is written as a function, seed=range(3), or as a list, seed=0,1,2.
        if "(" in override.value or grid.swept_values(override)
    }
    if "out" not in typed_by_key or not swept_keys:
        return False
    unresolved = cast(config.Entry, OmegaConf.to_container(cfg, resolve=False))
    return swept_keys <= keys_in_placeholders(unresolved["out"])
