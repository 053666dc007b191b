"""Reads the YAML file of the ``grid`` command, which lists trainings, studies and tables to make.

The file has *steps*, which run in order. Each step is one command with its settings: ``train``,
``eval`` (whose result is a *study*), or ``compare``, which makes a table of studies. For example::

    out: runs/paper
    steps:
      studies:
        command: eval
        seed: [0, 1]
        cases:
          clean: {dataset: cfp}
          blurred: {dataset: lfw, degradation: mild}
      table:
        command: compare

A list such as ``seed: [0, 1]`` is an *axis*: the command is run once for each value. The *cases*
are named sets of further settings, and the command is run for each of those too. Each run is a
*job*, so the step ``studies`` has four jobs: two seeds times two cases.

A job gets its settings as *overrides*, the ``key=value`` words of a command line.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from fiqa_lab.config import grid
from fiqa_lab.config.grid import Axis, GridSettings, Job
from fiqa_lab.config.override import Override, by_key
from fiqa_lab.errors import UserError, unknown_name_error

STEP_COMMANDS = ("train", "eval", "compare")
FILE_KEYS = ("out", "steps")


@dataclass(frozen=True)
class Step:
    """Jobs that run one command, and can run side by side.

    Attributes:
        folder: Where the step's results and logs go.
        jobs: One or more jobs.
    """

    folder: Path
    jobs: list[Job]


class _TextLoader(yaml.SafeLoader):
    """A YAML loader that reads every value as text, as the command line does: 007 stays 007."""

    # These resolvers guess a value's type from its text. Only the one for YAML's key `<<` is kept,
    # which merges another mapping in.
    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}


def read_steps(path: Path, overrides: Sequence[Override]) -> list[Step]:
    """Returns the steps of a grid file, in order.

    Args:
        path: The YAML file.
        overrides: The settings on the command line. ``out`` replaces the file's, ``steps`` chooses
            some of its steps, and any other goes to every training and study.
    """
    content = _read(path)
    command_line = by_key(overrides)
    if "out" in command_line:
        out = command_line.pop("out").value
    else:
        out = content.get("out", f"runs/{path.stem}")
    out = os.path.expanduser(_fill_in(out, out=""))  # ``out`` cannot refer to itself

    written_steps = _require_mapping(content.get("steps"), f"{path}: steps")
    chosen = list(written_steps)
    if "steps" in command_line:
        chosen = grid.split_values(command_line.pop("steps").value.strip("[]"))
    missing = set(chosen) - written_steps.keys()
    if missing:
        raise unknown_name_error("step", min(missing), written_steps)
    return [
        _read_step(path, name, written, out, command_line)
        for name, written in written_steps.items()
        if name in chosen
    ]


def _read(path: Path) -> dict[str, Any]:
    """Returns the file's content, with every value as text."""
    try:
        content = _require_mapping(yaml.load(path.read_bytes(), _TextLoader), str(path))
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    extra_keys = content.keys() - set(FILE_KEYS)
    if extra_keys:
        raise unknown_name_error(f"key of {path}", min(extra_keys), FILE_KEYS)
    return content


def _read_step(
    path: Path, name: str, written: object, out: str, command_line: dict[str, Override]
) -> Step:
    """Returns one step, with the jobs of all its cases.

    Args:
        path: The file, for error messages.
        name: The step's name.
        written: What the file has under that name.
        out: The folder of the whole grid.
        command_line: The overrides from the command line that go to trainings and studies.
    """
    step_values = dict(_require_mapping(written, f"{path}: step {name}"))
    command = step_values.pop("command", "")
    if command not in STEP_COMMANDS:
        raise unknown_name_error(f"command of step {name}", str(command), STEP_COMMANDS)
    folder = Path(out, _require_folder_name(name))
    # A step without cases is treated as having one, with no name and no further settings.
    cases = _require_mapping(step_values.pop("cases", {"": {}}), f"{path}: cases of step {name}")

    jobs = []
    for case, case_values in cases.items():
        values = dict(step_values)
        if case_values:
            values |= _require_mapping(case_values, f"{path}: case {case}")
        if "mlflow.uri" in values:
            raise UserError("Give mlflow.uri on the command line, or as MLFLOW_TRACKING_URI.")
        settings: GridSettings = {"out": Override("out", str(folder))}
        settings |= _grid_settings(command, values, out)
        case_folder = _require_folder_name(case) if case else ""
        if command == "compare":
            jobs.append(_compare_job(settings, case_folder, out))
        else:
            jobs += grid.jobs(command, settings | command_line, case_folder)
    named_jobs = [
        replace(
            job, name=f"{name}/{job.name}".rstrip("/"), series=f"{name}/{job.series}".rstrip("/")
        )
        for job in jobs
    ]
    return Step(folder, named_jobs)


def _compare_job(settings: GridSettings, case: str, out: str) -> Job:
    """Returns a job of ``compare``, which by default makes a table of all the studies in the grid.

    The table is made anew each time, so it may overwrite the earlier one.

    Args:
        settings: The step's settings. ``settings["out"]`` is the step's folder, such as
            ``runs/paper/table``.
        case: The name of the job's folder within the step's, or an empty text.
        out: The folder of the whole grid, such as ``runs/paper``. It is the default ``input``.
    """
    folder = Path(grid.output_folder(settings), case)
    defaults = [Override("input", out), Override("overwrite", "true")]
    # The ``isinstance`` is only for the type checker: ``compare`` has no axes to filter out.
    written = [setting for setting in settings.values() if isinstance(setting, Override)]
    # If a key is given twice, the later override wins.
    overrides = by_key([*defaults, *written, Override("out", str(folder))])
    return Job("compare", case, list(overrides.values()))


def _grid_settings(command: str, values: dict[str, Any], out: str) -> GridSettings:
    """Returns a step's YAML values as overrides and axes, by key.

    Not every list is an axis. If a setting takes a list anyway, as in
    ``model.milestones: [10, 20]``, the list is simply its value. An empty value becomes ``null``.

    Args:
        out: The folder of the whole grid, which replaces ``${out}`` in a value.
    """
    flat = dict(_with_dotted_keys(values))
    # Each setting as a user would write it on the command line.
    as_typed = {key: _as_override(key, value) for key, value in flat.items()}
    settings: GridSettings = {}
    for key, value in flat.items():
        override = as_typed[key]
        # ``is_axis`` needs the other settings to look up what this one takes. For example, only
        # ``scorer=[a:sdd]`` shows that ``scorer.a.KEY`` is a setting of the scorer ``sdd``.
        if not isinstance(value, list):
            settings[key] = override.with_value(_fill_in(value, out) or "null")
        elif grid.is_axis(command, override, as_typed.values()):
            settings[key] = Axis(override, [_fill_in(str(item), out) for item in value])
        else:
            settings[key] = override
    return settings


def _with_dotted_keys(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value with its full key, so that ``erc: {fmr: 0.01}`` gives ``erc.fmr``."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _with_dotted_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _as_override(key: str, value: str | list[Any]) -> Override:
    """Returns a key and its YAML value as they would be typed on the command line."""
    text = f"[{','.join(map(str, value))}]" if isinstance(value, list) else value
    return Override.parse(f"{key}={text}")


def _fill_in(text: str, out: str) -> str:
    """Returns the text with ``${oc.env:NAME}`` and ``${out}`` replaced by their values."""

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UserError(f"This grid needs the environment variable {match[1]}.")
        return os.environ[match[1]]

    return re.sub(r"\$\{oc\.env:(\w+)\}", variable, text).replace("${out}", out)


def _require_mapping(node: object, where: str) -> dict[str, Any]:
    """Returns the node if it is a mapping with at least one key, and raises otherwise."""
    if not isinstance(node, dict) or not node:
        raise UserError(f"{where} must hold names with their settings.")
    return node


def _require_folder_name(name: str) -> str:
    """Returns the name if it is safe as a folder's, and raises otherwise."""
    if not re.fullmatch(r"\w[\w.+ -]*", name):
        raise UserError(f"'{name}' cannot name a folder. Use letters, digits, _ and -.")
    return name
