"""Grids: lists of data sets, seeds, checkpoints and settings, as jobs that each have a name."""

import csv
import hashlib
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from fiqa_lab import config
from fiqa_lab.config.overrides import TEXT, prepared
from fiqa_lab.errors import UserError, unknown

#: A value as typed, or the values that a grid runs through.
Settings = dict[str, str | list[str]]
COMMANDS = ("train", "eval", "compare")
MOST_JOBS = 1000
NO_DEGRADATION = ("null", "none")
#: Besides these, any setting of a scorer, recogniser, aligner or model that takes one value.
AXES = {
    *("seed", "train_seed", "model", "preset", "degradation", "pairs"),
    *("erc.fmr", "erc.starting_fnmr", "dataset.root", "dataset.path", "dataset.split"),
}
#: These values say what they are, so their jobs' names need no key.
NAMED_BY_VALUE = ("dataset", "model", "preset", "degradation", "pairs")


@dataclass
class Job:
    command: str
    name: str
    words: list[str]


def from_words(command: str, words: Sequence[str], sweeping: bool) -> Settings | None:
    """A command's settings, if a list among them makes it a grid."""
    typed = dict(word.partition("=")[::2] for word in words)
    settings: Settings = dict(typed)
    for key, value in typed.items():
        if _is_list(value) and _is_axis(command, key, typed):
            settings[key] = _items(value[1:-1])
    # Hydra's own sweep could not give each data set its own settings.
    own_settings = any(re.match(r"\+*dataset\.[^.]+\.", key) for key in typed)
    by_name = command == "eval" and own_settings and "," in typed.get("dataset", "")
    if settings == typed and not (sweeping and by_name):
        return None
    for key, value in typed.items():
        if sweeping and settings[key] == value and (swept := comma_sweep(key, value)):
            settings[key] = swept
    return settings


def comma_sweep(key: str, value: str) -> list[str] | None:
    """The values of ``key=a,b`` in a sweep. A path may hold a comma of its own."""
    if "," not in value or value[0] in "[{'\"" or key == "mlflow.uri" or "(" in value:
        return None
    values = _items(value)
    files = all(os.path.exists(os.path.expanduser(v)) or "${" in v for v in values)
    if os.path.exists(value) or (TEXT.fullmatch(key) and (key == "out" or not files)):
        return None
    return values


def _is_list(value: str) -> bool:
    return value.startswith("[") and value.endswith("]") and not os.path.exists(value)


def _items(text: str) -> list[str]:
    cells = next(csv.reader([text], quotechar="'", skipinitialspace=True), [])
    return [config.unquoted(cell.strip()) for cell in cells]


def _is_axis(command: str, key: str, typed: Mapping[str, Any]) -> bool:
    """Whether a list here means a job for each value, and is not itself the value."""
    group, *rest = key.lstrip("+").split(".")
    if command not in ("train", "eval"):
        return False
    if key in AXES or (key == "dataset" and command == "eval"):
        return True
    if group in config.PARTS and len(rest) == 2:
        methods = dict(re.findall(r"([\w-]+):\s*([\w-]+)", str(typed.get(group, ""))))
        usual = config.load(group, methods.get(rest[0], rest[0])).get(rest[1], [])
        # A list of means or deviations is one for each colour channel.
        single = isinstance(usual, str | int | float) and rest[1] not in ("mean", "std")
        return single or bool(TEXT.fullmatch(key)) or rest[1] in ("recognizer", "aligner")
    if group == "model" and len(rest) == 1 and command == "train":
        return rest[0] not in ("equalize", "milestones", "output") and not any(
            isinstance(preset.get(rest[0]), list)
            for name in config.choices("model")
            for model in [config.load("model", name)]
            for preset in (model, *model.get("presets", {}).values())
        )
    return False


def jobs(command: str, settings: Settings, case: str = "") -> list[Job]:
    """Every combination of the lists, each with a folder of its own below ``out``."""
    fixed = {key: value for key, value in settings.items() if isinstance(value, str)}
    axes = {key: value for key, value in settings.items() if isinstance(value, list)}
    axes = dict(sorted(axes.items(), key=lambda axis: (axis[0] not in NAMED_BY_VALUE, axis[0])))
    if empty := [key for key, values in axes.items() if not values]:
        raise UserError(f"The list of {empty[0]} is empty.")
    if (count := math.prod(map(len, axes.values()))) > MOST_JOBS:
        raise UserError(f"This grid has {count:,} jobs, and the most is {MOST_JOBS:,}.")
    out, names = folder_of(settings), {key: _names(key, values) for key, values in axes.items()}
    in_out = {name.removesuffix(".name") for name in re.findall(config.PLACEHOLDER, out)}
    if "dataset" in axes and any(":" in value for value in axes["dataset"]):
        in_out.discard("dataset")  # ${dataset.name} is their kind, which they may share
    found = []
    for values in product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        steps = {key: names[key][value] for key, value in chosen.items()}
        folder = Path(out, case, *(step for key, step in steps.items() if key not in in_out))
        own = fixed | chosen | {"out": str(folder), "reuse": "true"}
        if "dataset" in axes:
            own = _of_dataset(own, list(names["dataset"].values()))
        if own.get("degradation") in NO_DEGRADATION:
            del own["degradation"]
        name = "/".join(filter(None, (case, *steps.values())))
        found.append(Job(command, name, [f"{key}={value}" for key, value in own.items()]))
    return found


def folder_of(settings: Settings) -> str:
    """Without ``out``, one that the same command finds again, even if its lists have grown."""
    if isinstance(out := settings.get("out"), str):
        return os.path.expanduser(config.unquoted(out))
    decisive = sorted(
        (key, value if isinstance(value, str) else "")
        for key, value in settings.items()
        if key != "overwrite"
    )
    return f"runs/grid-{hashlib.sha256(ascii(decisive).encode()).hexdigest()[:8]}"


def _names(key: str, values: list[str]) -> dict[str, str]:
    """A folder's name for each value, which stays the same when the list grows."""
    names = []
    for value in values:
        if key == "dataset":
            name = value.partition(":")[0]
        elif key in NAMED_BY_VALUE:
            name = "clean" if key == "degradation" and value in NO_DEGRADATION else value
        elif TEXT.fullmatch(key) and key != "dataset.split":
            path = re.sub(config.PLACEHOLDER, "", value).removesuffix("/model.ckpt")
            name = "_".join(part for part in Path(path).parts if part not in ("/", ".", ".."))
        else:
            name = f"{key.rpartition('.')[2]}_{value}"
        names.append(re.sub(r"[^\w.+-]", "_", name).lstrip(".")[-100:] or "_")
    if twice := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
        hint = " Name each, as in 'dataset=[old:folder,new:folder]'." if key == "dataset" else ""
        raise UserError(f"Two values of {key} would both be called '{twice[0]}'.{hint}")
    return dict(zip(values, names, strict=True))


def _of_dataset(settings: dict[str, str], listed: list[str]) -> dict[str, str]:
    """``dataset.lfw.root`` is the root of ``lfw`` alone, and ``dataset.split`` is everyone's."""
    name, _, kind = settings["dataset"].partition(":")
    shared, own = {"dataset.title": name} if kind else {}, {"dataset": kind or name}
    for key, value in settings.items():
        if not (match := re.fullmatch(r"(\+*dataset\.)([^.]+)\.(.+)", key)):
            shared[key] = value
        elif match[2] not in listed:
            raise unknown("data set of this grid", match[2], listed)
        elif match[2] == name:
            own[match[1] + match[3]] = value
    return shared | own


def from_file(path: Path, words: Sequence[str]) -> Iterator[tuple[Path, list[Job]]]:
    """Each step's folder and jobs. ``words`` choose ``steps``, or go to trainings and studies."""
    try:
        content = yaml.load(path.read_bytes(), _Text)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    typed = dict(word.partition("=")[::2] for word in words)
    content = _mapping(content, str(path))
    if strange := content.keys() - {"out", "steps"}:
        raise unknown(f"key of {path}", min(strange), ("out", "steps"))
    out = _filled(typed.pop("out", content.get("out", f"runs/{path.stem}")), "")
    out = os.path.expanduser(out)
    steps = _mapping(content.get("steps"), f"{path}: steps")
    chosen = _items(typed.pop("steps").strip("[]")) if "steps" in typed else list(steps)
    if strange := set(chosen) - steps.keys():
        raise unknown("step", min(strange), steps)
    for name in (name for name in steps if name in chosen):
        step = dict(_mapping(steps[name], f"{path}: step {name}"))
        if (command := step.pop("command", "")) not in COMMANDS:
            raise unknown(f"command of step {name}", str(command), COMMANDS)
        folder, found = Path(out, _plain_name(name)), []
        cases = _mapping(step.pop("cases", {"": {}}), f"{path}: cases of step {name}")
        for case, own in cases.items():
            if "mlflow.uri" in (own := step | _mapping(own, f"{path}: case {case}", True)):
                raise UserError("Give mlflow.uri on the command line, or as MLFLOW_TRACKING_URI.")
            settings = {"out": str(folder)} | _settings(command, own, out)
            if command == "compare":  # its table is made anew from the studies each time
                settings = {"input": out, "overwrite": "true"} | settings
                settings["out"] = str(Path(folder_of(settings), case and _plain_name(case)))
                found.append(Job(command, case, [f"{k}={v}" for k, v in settings.items()]))
            else:
                settings |= typed
                found += jobs(command, settings, case and _plain_name(case))
        for job in found:
            job.name = "/".join(filter(None, (name, job.name)))
        yield folder, found


class _Text(yaml.SafeLoader):
    """Leaves every value as it was written, as on the command line: 007 stays 007."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # for <<


def _mapping(node: Any, where: str, may_be_empty: bool = False) -> dict[str, Any]:
    if not (isinstance(node, dict) and node) and not (may_be_empty and not node):
        raise UserError(f"{where} must hold names with their settings.")
    return node or {}


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+ -]*", name):
        raise UserError(f"'{name}' cannot name a folder. Use letters, digits, _ and -.")
    return name


def _filled(text: str, out: str) -> str:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UserError(f"This grid needs the environment variable {match[1]}.")
        return os.environ[match[1]]

    return re.sub(r"\$\{oc\.env:(\w+)\}", variable, text).replace("${out}", out)


def _settings(command: str, step: dict[str, Any], out: str) -> Settings:
    found: Settings = {}
    for key, value in step.items():
        if isinstance(value, dict):
            found |= _settings(command, {f"{key}.{k}": v for k, v in value.items()}, out)
        elif not isinstance(value, list):
            found[key] = _filled(value, out) or "null"
        elif _is_axis(command, key, step):
            found[key] = [_filled(str(each), out) for each in value]
        else:
            found[key] = f"[{','.join(map(str, value))}]"
    return found


def without_password(words: Sequence[str]) -> list[str]:
    """A launcher saves its jobs on disk, so the address of MLflow travels in the environment."""
    return [prepared([word])[0] if word.startswith("mlflow.uri=") else word for word in words]
