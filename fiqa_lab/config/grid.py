"""Expands a grid, which is a command with lists of values, into one job for each combination.

In ``eval 'dataset=[lfw,cfp]' 'seed=[0,1]'``, each of the two lists is an *axis*. The grid has four
*jobs*, each with a folder such as ``lfw/seed_0`` below the folder that the setting ``out`` names.
Not every list is an axis: ``scorer=[norm,serfiq]`` compares two scorers within one job.

- An *override* is one ``key=value`` word.
- A *sweep* is how Hydra, the library that reads our settings, runs many jobs. It is written as
  ``seed=0,1 --multirun``.
- A *part* is a quality scorer, a face recogniser or a face aligner. Its settings have keys such as
  ``scorer.sdd.weights``, whose first word is called the *group*.
- A part or a data set can be given a name, as in ``small:sdd``. Its *kind*, here ``sdd``, is the
  YAML file that it is made from.
- A *placeholder* is a setting's name within a path, as in ``runs/${seed}``.
"""

import csv
import hashlib
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from fiqa_lab.config import catalogue
from fiqa_lab.config.override import Choice, Override, by_key, unquoted
from fiqa_lab.config.quoting import PLACEHOLDER, keys_in_placeholders
from fiqa_lab.errors import UserError, unknown_name_error

MOST_JOBS = 1000
LONGEST_FOLDER_NAME = 100  # characters
#: The setting ``degradation`` damages the images on purpose, as by blur. These values turn it off.
NO_DEGRADATION = ("null", "none")
#: A list is always an axis for these keys. ``is_axis`` has the rules for the others.
AXIS_KEYS = {
    *("seed", "train_seed", "model", "preset", "degradation", "pairs"),
    *("erc.fmr", "erc.starting_fnmr", "dataset.root", "dataset.path", "dataset.split"),
    "threshold",
}
#: The keys whose values explain themselves, so that a folder is ``lfw`` and not ``dataset_lfw``.
NAMED_BY_VALUE = ("dataset", "model", "preset", "degradation", "pairs")
#: A part's settings that take one number, or a list with one for each colour channel.
PER_CHANNEL = ("mean", "std")
#: The settings that all models share, and that take a list.
MODEL_LISTS = ("equalize", "milestones", "output")


@dataclass(frozen=True)
class Axis:
    """A setting that takes another value in each job.

    Attributes:
        override: The setting as the user wrote it.
        values: The values that it takes in turn.
    """

    override: Override
    values: list[str]


#: A grid's settings by key. Each is an override for all the jobs, or an axis.
GridSettings = dict[str, Override | Axis]


@dataclass(frozen=True)
class Job:
    """One run of a command within a grid.

    Attributes:
        command: ``train``, ``eval`` or ``compare``.
        name: Its place in the grid, such as ``lfw/seed_0``.
        overrides: All its settings, with its own folder as ``out``.
        series: Its name without the seed, such as ``lfw``, which its repeats share.
    """

    command: str
    name: str
    overrides: list[Override]
    series: str = ""


def settings_if_grid(
    command: str, overrides: Sequence[Override], is_sweep: bool
) -> GridSettings | None:
    """Returns the grid that a command line describes, or ``None`` if it is not a grid.

    Args:
        command: The command's name.
        overrides: The settings on the command line.
        is_sweep: Whether ``--multirun`` was given. If so, and the command is a grid, a list without
            brackets (``key=a,b``) is an axis too.
    """
    typed = by_key(overrides)
    settings: GridSettings = dict(typed)
    for key, override in typed.items():
        if _is_list(override) and is_axis(command, override, typed.values()):
            settings[key] = Axis(override, split_values(override.value[1:-1]))

    has_axis = any(isinstance(setting, Axis) for setting in settings.values())
    if not has_axis and not (is_sweep and _sweeps_datasets_with_own_settings(command, typed)):
        return None
    if is_sweep:
        for key, override in typed.items():
            values = swept_values(override)
            if values and not isinstance(settings[key], Axis):
                settings[key] = Axis(override, values)
    return settings


def swept_values(override: Override) -> list[str] | None:
    """Returns the values of ``key=a,b`` in a sweep, or ``None`` if it has only one value.

    A path may hold a comma of its own, as ``input=Smith,John`` does. So a path is split only if
    each piece is an existing file or holds a placeholder, and ``out`` is never split.
    """
    value = override.value
    if "," not in value or override.names_a_file or override.key == "mlflow.uri":
        return None
    if value[0] in "[{'\"" or "(" in value:  # a list, a dictionary, quoted text or `range(...)`
        return None
    values = split_values(value)
    if override.takes_text:
        all_files = all(os.path.exists(os.path.expanduser(v)) or "${" in v for v in values)
        if override.key == "out" or not all_files:
            return None
    return values


def split_values(text: str) -> list[str]:
    """Returns the values in ``a, b, 'c,d'``: the text is split at each comma outside quotes."""
    cells = next(csv.reader([text], quotechar="'", skipinitialspace=True), [])
    return [unquoted(cell.strip()) for cell in cells]


def is_axis(command: str, override: Override, others: Iterable[Override]) -> bool:
    """Returns whether a list for this override's key means a job for each of its values.

    It does if the setting normally takes one value, as in ``model.lr=[0.1,0.01]``. If the setting
    takes a list anyway, as in ``model.milestones=[10,20]``, the list is simply its value.

    Args:
        command: The command's name.
        override: The setting that is given a list.
        others: The command's other overrides. They show the kind of a named part: after
            ``scorer=[a:sdd]``, the key ``scorer.a.weights`` is a setting of ``sdd``.
    """
    if command not in ("train", "eval"):
        return False
    if override.signed_key in AXIS_KEYS:
        return True
    if override.signed_key == "dataset":
        return command == "eval"  # `train` joins several data sets into one
    group, *rest = override.key_segments
    if group in catalogue.PARTS and len(rest) == 2:
        name, setting = rest
        if override.takes_text:  # such a setting, like `weights`, takes a single path
            return True
        return _part_takes_one_value(group, _kind_of(group, name, others), setting)
    if group == "model" and len(rest) == 1 and command == "train":
        return _model_takes_one_value(rest[0])
    return False


def jobs(command: str, settings: GridSettings, case: str = "") -> list[Job]:
    """Returns one job for each combination of the axes' values.

    Args:
        command: The command that each job runs.
        settings: The grid.
        case: The name of a further folder between ``out`` and the jobs' folders, if any. The module
            ``grid_file`` uses it to keep apart several grids that have the same ``out``.
    """
    fixed = {key: setting for key, setting in settings.items() if isinstance(setting, Override)}
    axes = _ordered_axes(settings)
    _refuse_empty_or_huge(axes)
    folder_names = {key: _folder_names(axis) for key, axis in axes.items()}

    out = output_folder(settings)
    # Each axis adds a level of folders below `out`, unless `out` holds its placeholder already.
    keys_in_out = keys_in_placeholders(out)
    if "dataset" in axes and any(Choice.parse(value).is_named for value in axes["dataset"].values):
        # Named data sets need their own level even so. With dataset=[old:folder,new:folder], the
        # placeholder ${dataset.name} is "folder" in both jobs, which would then share one folder.
        keys_in_out.discard("dataset")

    all_jobs = []
    for values in product(*(axis.values for axis in axes.values())):
        chosen = dict(zip(axes, values, strict=True))
        names = {key: folder_names[key][value] for key, value in chosen.items()}
        folder = Path(out, case, *(name for key, name in names.items() if key not in keys_in_out))

        overrides = fixed | {key: axes[key].override.with_value(chosen[key]) for key in axes}
        # With reuse=true, a job that an earlier run has finished is not run again.
        overrides |= by_key([Override("out", str(folder)), Override("reuse", "true")])
        if "dataset" in axes:
            overrides = _for_one_dataset(overrides, list(folder_names["dataset"].values()))
        if "degradation" in overrides and overrides["degradation"].value in NO_DEGRADATION:
            del overrides["degradation"]
        job_name = "/".join(name for name in (case, *names.values()) if name)
        names.pop("seed", None)
        series = "/".join(name for name in (case, *names.values()) if name)
        all_jobs.append(Job(command, job_name, list(overrides.values()), series))
    return all_jobs


def output_folder(settings: GridSettings) -> str:
    """Returns the folder that holds a grid's jobs: ``out``, or else one named by a hash.

    The hash is of the settings, without the axes' values. So ``seed=[0,1,2]`` gets the same folder
    as an earlier ``seed=[0,1]``, and finds two of its jobs finished.
    """
    out = settings.get("out")
    if isinstance(out, Override):
        return os.path.expanduser(out.text)
    hashed = sorted(
        (key, setting.value if isinstance(setting, Override) else "")
        for key, setting in settings.items()
        if key != "overwrite"
    )
    return f"runs/grid-{hashlib.sha256(ascii(hashed).encode()).hexdigest()[:8]}"


def _is_list(override: Override) -> bool:
    """Returns whether the value is a list in brackets, and not the name of a file."""
    value = override.value
    return value.startswith("[") and value.endswith("]") and not override.names_a_file


def _sweeps_datasets_with_own_settings(command: str, typed: dict[str, Override]) -> bool:
    """Returns whether this is like ``eval dataset=lfw,cfp dataset.cfp.root=DIR``.

    Hydra's sweep cannot give each data set its own settings, so such a sweep is run as a grid.
    """
    sweeps_datasets = command == "eval" and "dataset" in typed and "," in typed["dataset"].value
    return sweeps_datasets and any(_dataset_addressed(override) for override in typed.values())


def _dataset_addressed(override: Override) -> str | None:
    """Returns ``lfw`` for a key such as ``dataset.lfw.root``, and ``None`` for any other key."""
    group, *rest = override.key_segments
    return rest[0] if group == "dataset" and len(rest) > 1 else None


def _kind_of(group: str, name: str, overrides: Iterable[Override]) -> str:
    """Returns ``sdd`` for the name ``small`` if an override says ``small:sdd``, else the name."""
    for override in overrides:
        if override.signed_key == group:
            for choice in override.choices:
                if choice.name == name:
                    return choice.kind.strip()
    return name


def _part_takes_one_value(group: str, kind: str, setting: str) -> bool:
    """Returns whether a part's setting takes one value, to judge by its default."""
    default = catalogue.load(group, kind).get(setting)
    # A part uses a single recogniser or aligner. A default of null would not show that.
    if setting in ("recognizer", "aligner"):
        return True
    return isinstance(default, str | int | float) and setting not in PER_CHANNEL


def _model_takes_one_value(setting: str) -> bool:
    """Returns whether ``model.SETTING`` takes one value.

    We assume that it does, unless it is in ``MODEL_LISTS`` or any model's YAML file gives it a
    list. That includes the file's presets, which are named sets of settings.
    """
    if setting in MODEL_LISTS:
        return False
    for name in catalogue.choices("model"):
        model = catalogue.load("model", name)
        for defaults in (model, *model.get("presets", {}).values()):
            if isinstance(defaults.get(setting), list):
                return False
    return True


def _ordered_axes(settings: GridSettings) -> dict[str, Axis]:
    """Returns the axes in the order of their folders: ``NAMED_BY_VALUE`` first, then by key."""
    axes = {key: setting for key, setting in settings.items() if isinstance(setting, Axis)}
    order = sorted(axes, key=lambda key: (key not in NAMED_BY_VALUE, key))
    return {key: axes[key] for key in order}


def _refuse_empty_or_huge(axes: dict[str, Axis]) -> None:
    for key, axis in axes.items():
        if not axis.values:
            raise UserError(f"The list of {key} is empty.")
    count = math.prod(len(axis.values) for axis in axes.values())
    if count > MOST_JOBS:
        raise UserError(f"This grid has {count:,} jobs, and the most is {MOST_JOBS:,}.")


def _folder_names(axis: Axis) -> dict[str, str]:
    """Returns the name of a folder for each of an axis's values, or raises if two would clash."""
    key = axis.override.signed_key
    names = [_folder_name(axis.override.with_value(value)) for value in axis.values]
    # Some file systems ignore case.
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            message = f"Two values of {key} would both be called '{name}'."
            if key == "dataset":
                message += " Name each, as in 'dataset=[old:folder,new:folder]'."
            raise UserError(message)
    return dict(zip(axis.values, names, strict=True))


def _folder_name(override: Override) -> str:
    """Returns the name of the folder for one value of an axis, such as ``lfw`` or ``seed_0``.

    The name does not depend on the axis's other values, so it stays the same when the list grows.
    """
    key = override.signed_key
    value = override.value
    if key == "dataset":
        name = Choice.parse(value).name
    elif key == "degradation" and value in NO_DEGRADATION:
        name = "clean"
    elif key in NAMED_BY_VALUE:
        name = value
    elif override.takes_text and not override.prefix and key != "dataset.split":  # a path
        # For instance, runs/small/${seed}/model.ckpt becomes runs_small.
        path = re.sub(PLACEHOLDER, "", value).removesuffix("/model.ckpt")
        name = "_".join(piece for piece in Path(path).parts if piece not in ("/", ".", ".."))
    else:
        name = f"{key.rpartition('.')[2]}_{value}"
    safe_name = re.sub(r"[^\w.+-]", "_", name).lstrip(".")
    return safe_name[-LONGEST_FOLDER_NAME:] or "_"


def _for_one_dataset(overrides: dict[str, Override], datasets: list[str]) -> dict[str, Override]:
    """Returns a job's overrides, without those that are meant for the grid's other data sets.

    In the job for ``lfw``, ``dataset.lfw.root`` becomes ``dataset.root``, and ``dataset.cfp.root``
    is dropped. A key that names no data set, such as ``dataset.split``, holds for all of them.

    Args:
        overrides: The job's overrides, of which ``dataset`` has this job's value.
        datasets: The names of all the grid's data sets.
    """
    dataset = Choice.parse(overrides["dataset"].value)
    shared = [Override("dataset.title", dataset.name)] if dataset.is_named else []
    specific = [Override("dataset", dataset.kind)]
    for override in overrides.values():
        addressed = _dataset_addressed(override)
        if addressed is None:
            shared.append(override)
        elif addressed not in datasets:
            raise unknown_name_error("data set of this grid", addressed, datasets)
        elif addressed == dataset.name:
            specific.append(
                replace(override, key=".".join(["dataset", *override.key_segments[2:]]))
            )
    return by_key([*shared, *specific])
