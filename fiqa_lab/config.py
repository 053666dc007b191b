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
TEXT_KEYS |= {"contact_sheet", "opinions", "references", "start", "uri"}
#: The least value of each setting that counts something.
COUNTS = dict.fromkeys(("seed", "resamples", "shuffles", "workers", "sweep_images", "views"), 0)
COUNTS |= dict.fromkeys(("batch_size", "max_images", "epochs", "mated", "copies", "repeats"), 1)
COUNTS |= {"iterations": 1, "step": 1, "passes": 2, "max_per_identity": 2}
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


def plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def as_list(value: Any) -> list[Any]:
    value = plain(value)
    return value if isinstance(value, list) else [] if value is None else [value]


def selected(cfg: DictConfig, group: str) -> list[str]:
    """The names chosen in a group. Settings for a name that was not chosen do not count."""
    return [name for name, entry in (cfg.get(group) or {}).items() if "about" in entry]


def entry(cfg: DictConfig, group: str, name: str) -> Entry:
    """A recogniser, aligner or scorer with the user's settings, whether chosen or implied."""
    return load(group, name) | plain((cfg.get(group) or {}).get(name, {}))


def model_settings(cfg: DictConfig) -> Entry:
    """The chosen preset's settings, with the user's ``model.KEY`` overrides."""
    model = plain(cfg.model)
    presets = model.pop("presets")
    if cfg.preset not in presets:
        raise unknown("preset", cfg.preset, presets)
    own = {key: value for key, value in model.items() if key not in ("name", "about", "_target_")}
    for key in own.keys() - presets[cfg.preset].keys():
        raise unknown(f"setting of model {model['name']}", key, presets[cfg.preset])
    return presets[cfg.preset] | own


def _quoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", os.path.expanduser(text))
    return QuotedString(text, Quote.single).with_quotes()


def _names(value: str) -> list[str]:
    return [name.strip(" '\"") for name in value.strip("[]").split(",") if name.strip()]


def prepare(override: str) -> str:
    """One override as the user typed it, in the form that Hydra needs."""
    key, _, value = override.partition("=")
    parts = key.lstrip("+~").split(".")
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
    check(cfg)
    return cfg


def check(cfg: DictConfig) -> None:
    """Refuses what Hydra lets through: wrong counts, and settings that nothing would read."""
    _check_numbers(plain(cfg))
    if "model" in cfg:
        model_settings(cfg)
    scorers = [entry(cfg, "scorer", name) for name in selected(cfg, "scorer")]
    for group in ("recognizer", "aligner"):
        used = {*selected(cfg, group), *filter(None, (scorer.get(group) for scorer in scorers))}
        used |= {load(group, name).get("detector") for name in used}
        for name in set(cfg.get(group) or {}) - used if "native" not in used else ():
            raise UserError(f"{group}.{name} has settings, but {group}={name} is not chosen.")


def _check_numbers(settings: Entry, above: str = "") -> None:
    for key, value in settings.items():
        if isinstance(value, dict) and key != "presets":
            _check_numbers(value, f"{above}{key}.")
        elif key.endswith("_gb") and not (isinstance(value, int | float) and value >= 0):
            raise UserError(f"{above}{key} must be a number of gigabytes from 0, not {value}.")
        elif key in COUNTS and not (
            value is None or isinstance(value, int) and value >= COUNTS[key]
        ):
            raise UserError(f"{above}{key} must be a whole number from {COUNTS[key]}, not {value}.")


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
    node = plain(hydra.compose(command, [*groups, *search_path()]))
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
