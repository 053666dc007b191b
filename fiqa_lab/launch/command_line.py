"""Reads the words after a command's name, and starts one run, a Hydra sweep or a grid.

An *override* is a ``key=value`` word that changes a setting. Sweeps and grids both run a command
once for each of several values. A *sweep* is Hydra's way, written ``seed=0,1 --multirun``. A *grid*
is ours, written ``seed=[0,1]``, and names each job's folder after its values.
"""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fiqa_lab import config
from fiqa_lab.config import Override, grid
from fiqa_lab.config.translation import hide_mlflow_uri
from fiqa_lab.errors import UserError
from fiqa_lab.launch.grids import run_grid, run_grid_file
from fiqa_lab.launch.single import run_checked
from fiqa_lab.launch.sweeps import run_sweep, run_through_hydra

SWEEP_FLAGS = {"-m", "--multirun"}


@dataclass(frozen=True)
class CommandLine:
    """The words after a command's name, sorted by what they are for.

    Attributes:
        overrides: Our own settings, such as ``seed=1``.
        hydra_overrides: Hydra's settings, such as ``hydra/launcher=submitit_slurm``.
        flags: Hydra's flags with their arguments, such as ``--multirun`` or ``--cfg job``.
    """

    overrides: list[Override]
    hydra_overrides: list[Override]
    flags: list[str]

    @classmethod
    def parse(cls, words: Sequence[str]) -> "CommandLine":
        """Sorts the words, and raises if one is neither an override nor a flag."""
        overrides = []
        hydra_overrides = []
        flags: list[str] = []
        for word in words:
            belongs_to_flag = bool(flags) and "=" not in word  # such as "job" in "--cfg job"
            if word.startswith("-") or belongs_to_flag:
                flags.append(word)
            elif "=" not in word:
                raise UserError(f"'{word}' is not of the form key=value, as in input=photos.")
            elif re.match(r"[+~]*hydra[./]", word):  # in Hydra, + adds a key and ~ removes one
                hydra_overrides.append(Override.parse(word))
            else:
                overrides.append(hide_mlflow_uri(Override.parse(word)))
        return cls(overrides, hydra_overrides, flags)

    @property
    def is_sweep(self) -> bool:
        """Whether ``--multirun`` was given."""
        return any(flag in SWEEP_FLAGS for flag in self.flags)

    @property
    def other_flags(self) -> list[str]:
        """The flags besides ``--multirun``, such as ``--help``."""
        return [flag for flag in self.flags if flag not in SWEEP_FLAGS]


def run_command(command: str, words: Sequence[str]) -> None:
    """Runs ``eval``, ``train`` or another command that takes overrides, from the words after it."""
    line = CommandLine.parse(_unpack_mlproject_overrides(words))
    all_overrides = [*line.overrides, *line.hydra_overrides]
    # For several GPUs, Lightning starts more processes by running sys.argv again. An MLflow
    # address may hold a password, which Hydra would print and save. So parsing has moved the
    # address into an environment variable, and the new sys.argv only refers to that variable.
    sys.argv = [sys.argv[0], command, *map(str, all_overrides), *line.flags]

    grid_settings = None
    if not line.other_flags:  # a flag such as --help is for Hydra to handle, so no grid is run
        grid_settings = grid.settings_if_grid(command, line.overrides, line.is_sweep)
    if grid_settings:
        run_grid(command, grid_settings, line.hydra_overrides)
    elif line.is_sweep:
        run_sweep(command, all_overrides, line.flags)
    elif line.flags or line.hydra_overrides:
        run_through_hydra(command, all_overrides, line.flags)
    else:
        run_checked(config.configure(command, line.overrides))


def run_grid_command(words: Sequence[str]) -> None:
    """Runs ``grid FILE [key=value ...]``, from the words after ``grid``."""
    if not words or not Path(words[0]).expanduser().is_file():
        raise UserError("usage: python -m fiqa_lab grid FILE [key=value ...], with a YAML file")
    line = CommandLine.parse(words[1:])
    if line.other_flags:
        raise UserError(f"grid takes no {line.other_flags[0]}.")
    run_grid_file(Path(words[0]).expanduser(), line.overrides, line.hydra_overrides)


def _unpack_mlproject_overrides(words: Sequence[str]) -> list[str]:
    """Returns the words, with ``--overrides "a=1 b=2"`` replaced by ``a=1`` and ``b=2``.

    ``mlflow run`` can pass its overrides only as one string.
    """
    if "--overrides" not in words[:-1]:
        return list(words)
    position = words.index("--overrides")
    unpacked = shlex.split(words[position + 1])
    return [*words[:position], *unpacked, *words[position + 2 :]]
