"""Runs a command through ``hydra.main``, for the features that only Hydra's command line offers.

Those are sweeps, flags such as ``--help``, and Hydra's own settings. A *sweep* runs one *job* for
each value in ``seed=0,1 --multirun``. An *override* is one ``key=value`` word. Here ``typed``
always holds the overrides as the user typed them, and ``to_hydra`` adds the quotes and the ``+``
signs that Hydra needs. The setting ``out`` is the file or folder that a command writes.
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
from fiqa_lab.launch.single import run_checked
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
    call_hydra(command, to_hydra(typed), flags, _task(command, typed))


def run_sweep(command: str, typed: Sequence[Override], flags: Sequence[str]) -> None:
    """Runs a command once for each combination of the values in its ``key=a,b`` overrides.

    ``to_hydra`` takes the value of ``input=a.jpg,b.jpg`` for one path, and quotes it as
    ``'a.jpg,b.jpg'``, which Hydra would not sweep. If both files exist, it is changed here to
    ``'a.jpg','b.jpg'``.
    """
    typed_by_key = {override.key: override for override in typed}  # `to_hydra` may add a prefix
    overrides = []
    for override in to_hydra(typed):
        as_typed = typed_by_key.get(override.key)
        paths = grid.swept_values(as_typed) if as_typed and as_typed.takes_text else None
        overrides.append(override.with_value(",".join(map(quoted, paths))) if paths else override)
    call_hydra(command, overrides, flags, _task(command, typed))


def _task(command: str, typed: Sequence[Override]) -> Callable[[DictConfig], None]:
    """Returns the function that Hydra calls with each job's config, to check it and run it."""
    original_argv = sys.argv

    def task(cfg: DictConfig) -> None:
        # `call_hydra` replaced sys.argv, which Lightning runs again to start more processes.
        sys.argv = original_argv
        job = HydraConfig.get()
        if job.mode == RunMode.MULTIRUN:
            _give_job_its_own_output(command, cfg, typed, job.job.num)
        with plain_errors():
            overrides = config.parse_overrides(job.overrides.task)
            run_checked(composition.check(command, cfg, overrides))

    return task


def _give_job_its_own_output(
    command: str, cfg: DictConfig, typed: Sequence[Override], number: int
) -> None:
    """Changes ``cfg.out``, so that the jobs of a sweep do not write over each other.

    Job 3 of ``eval`` or ``train`` writes to the folder ``out/3``, unless ``out`` already differs
    between jobs, as ``runs/${seed}`` does. Job 3 of another command writes to ``scores-3.csv`` in
    place of ``scores.csv``.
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
        if "(" in override.value or grid.swept_values(override)  # as in range(3), or 0,1,2
    }
    if "out" not in typed_by_key or not swept_keys:
        return False
    unresolved = cast(config.Entry, OmegaConf.to_container(cfg, resolve=False))
    return swept_keys <= keys_in_placeholders(unresolved["out"])
