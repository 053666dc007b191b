"""Reading ``conf/`` and the command line's overrides. Nothing here imports anything heavy."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fiqa_lab.errors import UserError, unknown

Entry = dict[str, Any]

GROUPS = (
    "experiment",
    "dataset",
    "degradation",
    "pairs",
    "aligner",
    "recognizer",
    "scorer",
    "model",
)
#: Values of these keys are taken as typed, where Hydra would read a sweep, a number or an error.
TEXT_KEYS = {"root", "path", "weights", "attributes", "split", "input", "out", "calibration"}
TEXT_KEYS |= {"contact_sheet", "opinions", "references", "start"}
#: The groups that take a list, and whose entries are a class's arguments.
PARTS = ("aligner", "recognizer", "scorer")
#: Where a key added with ``+`` reaches a class, which refuses it if it is unknown.
OPEN_ENDED = (*PARTS, "dataset", "model", "trainer", "hydra")
#: The Trainer's settings that detection, embedding and scoring take.
HARDWARE = ("accelerator", "devices", "num_nodes", "strategy")
#: Carries ``mlflow.uri`` past Hydra, which prints and saves overrides, passwords included.
URI_VARIABLE = "FIQA_LAB_URI_OVERRIDE"
#: Keys of an entry that describe it, and are not arguments of its class.
DESCRIPTIONS = {"about", "kind", "range", "licence", "source", "native", "aligner", "recognizer"}


def packaged(folder: str) -> Path:
    """A top-level folder of the project: inside the package in a wheel, beside it in a clone."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def folders() -> list[Path]:
    """Our ``conf/``, then the user's own."""
    own = os.environ.get("FIQA_LAB_CONF")
    return [packaged("conf"), *([Path(own).expanduser().resolve()] if own else [])]


def choices(group: str) -> dict[str, Path]:
    files = (file for folder in reversed(folders()) for file in (folder / group).glob("*.yaml"))
    return dict(sorted({file.stem: file for file in files}.items()))


def load(group: str, name: str) -> Entry:
    """One YAML file of a group, as written."""
    if name not in choices(group):
        raise unknown(group, name, choices(group))
    return cast(Entry, OmegaConf.to_container(OmegaConf.load(choices(group)[name])))


def to_builtin(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def as_list(value: Any) -> list[Any]:
    value = to_builtin(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def selected(cfg: DictConfig, group: str) -> list[str]:
    """The names chosen in a group. Settings for a name that was not chosen do not count."""
    return [name for name, entry in (cfg.get(group) or {}).items() if "about" in entry]


def entry(cfg: DictConfig, group: str, name: str) -> Entry:
    """A recogniser, aligner or scorer with the user's settings, whether chosen or implied."""
    return load(group, name) | to_builtin((cfg.get(group) or {}).get(name, {}))


def model_settings(cfg: DictConfig) -> Entry:
    """The chosen preset's settings, with the user's ``model.KEY`` overrides."""
    model = to_builtin(cfg.model)
    presets = model.pop("presets")
    if cfg.preset not in presets:
        raise unknown("preset", cfg.preset, presets)
    own = {key: value for key, value in model.items() if key not in ("name", "about", "_target_")}
    for key in own.keys() - presets[cfg.preset].keys():
        raise unknown(f"setting of model {model['name']}", key, presets[cfg.preset])
    settings = presets[cfg.preset] | own
    return settings | settings["fine_tuning"] | own if settings.get("opinions") else settings


def named_files(node: Any) -> Iterator[Path]:
    """The existing files that any of these settings name."""
    node = to_builtin(node)
    if isinstance(node, dict | list):
        for value in node.values() if isinstance(node, dict) else node:
            yield from named_files(value)
    elif isinstance(node, str) and os.path.isfile(node):
        yield Path(node)


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _quoted(text: str) -> str:
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", os.path.expanduser(_unquoted(text)))
    return QuotedString(text, Quote.single).with_quotes()


def _names(value: str) -> list[str]:
    return [name.strip(" '\"") for name in value.strip("[]").split(",") if name.strip()]


def prepare(override: str) -> str:
    """One override as the user typed it, in the form that Hydra needs."""
    key, _, value = override.partition("=")
    parts = key.lstrip("+~").split(".")
    if not parts[0].startswith(OPEN_ENDED) and key.lstrip("+") not in GROUPS:
        key = key.lstrip("+")  # a new key here would be read by nothing
    if key == "mlflow.uri" and value != "null":
        os.environ[URI_VARIABLE] = _unquoted(value)
        return f"{key}=${{oc.env:{URI_VARIABLE}}}"
    if key.lstrip("+") in set(GROUPS) - set(PARTS) and re.search(r"\[[^]]*,", value):
        raise UserError(
            f"{parts[0]} takes one name, not {value}. For a run of each: "
            f"{parts[0]}={value.strip('[]')} --multirun"
        )
    if key in GROUPS and value != "null":
        for name in _names(re.sub(r"[][]", "", value)):
            load(key, name)
    is_text = parts[-1] in TEXT_KEYS and parts[0] != "hydra" or key == "mlflow.experiment"
    if is_text and value != "null":
        value = _quoted(value)
    if key == "groups" and value != "null":
        value = f"[{','.join(map(_quoted, _names(value)))}]"
    if parts[0] in ("recognizer", "aligner") and len(parts) == 3 and key[0] not in "+~":
        # These may be implied by a scorer or by aligner=native, and so be unknown to Hydra.
        if parts[2] not in (settings := load(*parts[:2])):
            raise unknown(
                f"setting of {parts[0]} {parts[1]}", parts[2], settings.keys() - DESCRIPTIONS
            )
        key = "++" + key
    if parts[0] == "model" and len(parts) == 2 and key[0] not in "+~":
        key = "++" + key  # it stands in a preset; model_settings checks it
    return f"{key}={value}"


def search_path() -> list[str]:
    """The override that shows Hydra the user's own configs."""
    return [f"hydra.searchpath=[{_quoted(f'file://{folder}')}]" for folder in folders()[1:]]


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra is a singleton, and the program that calls ``fiqa_lab.score`` may be using it."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(packaged("conf")), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def compose(command: str, overrides: Sequence[str]) -> DictConfig:
    """A command's config, from overrides that went through ``prepare``."""
    with _own_hydra():
        try:
            cfg = hydra.compose(command, [*overrides, *search_path()])
            OmegaConf.to_container(cfg, resolve=True)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise _explain(error, command, overrides) from error
    return cfg


def _explain(error: Exception, command: str, overrides: Sequence[str]) -> UserError:
    failed = re.match(r"Could not override '([^']+)'", str(error))
    if not failed:
        return UserError(
            str(error).split("\nSee https")[0].split("\nConfig search path")[0].strip()
        )
    *above, last = failed[1].split(".")
    groups = [
        o for o in overrides if o.partition("=")[0] in GROUPS and not o.startswith(f"{last}=")
    ]
    node = to_builtin(hydra.compose(command, [*groups, *search_path()]))
    for depth, name in enumerate(above):
        if isinstance(node, dict) and name in node:
            node = node[name]
        elif depth == 1 and name in choices(above[0]):
            return UserError(f"{failed[1]} is set, but {above[0]}={name} is not chosen.")
        else:
            last, above = name, above[:depth]
            break
    where = f"setting of {'.'.join(above)}" if above else f"option of {command}"
    known = {k for k in node if k != "_target_"} if isinstance(node, dict) else set()
    return unknown(where, last, known - {"about", "kind", "range", "licence", "source"})
