"""Reading ``conf/`` and the user's own YAML files. Nothing here imports anything heavy."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError, unknown, without_password
from fiqa_lab.store.files import packaged

Entry = dict[str, Any]

#: The groups that take a list, and whose entries are a class's arguments.
PARTS = ("aligner", "recognizer", "scorer")
GROUPS = ("experiment", "dataset", "degradation", "pairs", *PARTS, "model")
#: Keys of an entry that describe it, and are not arguments of its class.
DESCRIPTIONS = {"about", "kind", "range", "licence", "source", "native", "aligner", "recognizer"}
#: In a scorer that the user has named, as in ``scorer=[small:sdd]``: the scorer that it is.
METHOD = "variant_of"
#: The settings that a path may hold, as in ``runs/${seed}/model.ckpt``.
PLACEHOLDER = r"\$\{(seed|train_seed|preset|model\.name|dataset\.name)\}"


def _own_folder() -> Path | None:
    own = os.environ.get("FIQA_LAB_CONF")
    return Path(own).expanduser().resolve() if own else None


def _files(folder: Path | None, group: str) -> dict[str, Path]:
    return {file.stem: file for file in (folder / group).glob("*.yaml")} if folder else {}


def own_models() -> dict[str, Path]:
    ours = _files(packaged("conf"), "model")
    return {n: file for n, file in _files(_own_folder(), "model").items() if n not in ours}


def choices(group: str) -> dict[str, Path]:
    """A group's files by name. A user's own model is a scorer too."""
    found = own_models() if group == "scorer" else {}
    found |= _files(_own_folder(), group) | _files(packaged("conf"), group)
    return dict(sorted(found.items()))


def load(group: str, name: str) -> Entry:
    """One YAML file of a group, as written."""
    if not (file := choices(group).get(name)):
        raise unknown(group, name, choices(group))
    try:
        content = cast(Entry, OmegaConf.to_container(OmegaConf.load(file)))
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {error}") from error
    if file.parent.name == group:
        return content
    return {
        "about": content.get("about", "A method of your own"),
        "kind": content.get("kind", "utility"),
        "_target_": "fiqa_lab.scorers.learned.Learned",
        "model": name,
        "source": {"train": name},
    } | dict.fromkeys(("aligner", "weights"))


def to_builtin(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def selected(cfg: DictConfig, group: str) -> list[str]:
    """The names chosen in a group. Settings for a name that was not chosen do not count."""
    return [name for name, entry in (cfg.get(group) or {}).items() if "about" in entry]


def method_of(cfg: DictConfig, group: str, name: str) -> str:
    """The name of the YAML file behind a name, which may be one that the user gave."""
    return (cfg.get(group) or {}).get(name, {}).get(METHOD, name)


def defaults(cfg: DictConfig, group: str, name: str) -> Entry:
    """That YAML file, as written."""
    return load(group, method_of(cfg, group, name))


def is_packaged(group: str, name: str) -> bool:
    """Whether the YAML file is one of ours, and no plug-in's."""
    return name in _files(packaged("conf"), group)


def weights_source(entry: Entry) -> Entry:
    """Where a part's weights come from. A plug-in's own setting may be called ``source`` too."""
    source = entry.get("source")
    return source if "weights" in entry and isinstance(source, dict) else {}


def bundled_as(group: str, checksum: str | None) -> str | None:
    """The name under which weights with this hash ship with fiqa_lab, if they do."""
    for name in _files(packaged("conf"), group) if checksum else ():
        source = weights_source(load(group, name))
        files = source["files"] if source.get("bundled") else []
        if any(sha256(packaged("checkpoints") / file) == checksum for file in files):
            return name
    return None


def uses_train_seed(cfg: DictConfig) -> bool:
    """Whether any path holds that placeholder."""
    return "${train_seed}" in str(OmegaConf.to_container(cfg))


def entry(cfg: DictConfig, group: str, name: str) -> Entry:
    """A recogniser, aligner or scorer with the user's settings, whether chosen or implied."""
    own = to_builtin((cfg.get(group) or {}).get(name, {}))
    return defaults(cfg, group, name) | {key: value for key, value in own.items() if key != METHOD}


def model_settings(cfg: DictConfig | Entry) -> Entry:
    """The chosen preset's settings, under the model's own and the user's ``model.KEY``."""
    model = {
        k: v for k, v in to_builtin(cfg["model"]).items() if k not in ("name", "about", "kind")
    }
    presets = model.pop("presets", {cfg["preset"]: {}})
    if cfg["preset"] not in presets:
        raise unknown("preset", cfg["preset"], presets)
    settings = presets[cfg["preset"]] | model
    model.pop("fine_tuning", None)
    fine_tuning = settings.pop("fine_tuning", {})  # RankIQA's second stage
    return settings | fine_tuning | model if settings.get("opinions") else settings


def leaves(node: Any) -> Iterator[Any]:
    node = to_builtin(node)
    if not isinstance(node, dict | list):
        yield node
        return
    for value in node.values() if isinstance(node, dict) else node:
        yield from leaves(value)


def named_files(node: Any) -> Iterator[Path]:
    """The existing files that any of these settings name."""
    return (Path(x) for x in leaves(node) if isinstance(x, str | Path) and os.path.isfile(x))


def as_text(cfg: DictConfig) -> str:
    """The resolved config, fit to be saved beside results."""
    shown = cfg.copy()
    shown.mlflow.uri = cfg.mlflow.uri and without_password(cfg.mlflow.uri)
    return OmegaConf.to_yaml(shown, resolve=True)


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def quoted(text: str) -> str:
    """Text as Hydra must get it to take it as typed, but for a ``PLACEHOLDER``."""
    text = os.path.expanduser(unquoted(text))
    literal = os.path.exists(text)

    def escaped(match: re.Match[str]) -> str:
        filled_in = not literal and re.match(PLACEHOLDER, text[match.end(1) :])
        return 2 * match[1] + ("${" if filled_in else "\\${")

    text = re.sub(r"(\\*)\$\{", escaped, text)
    return QuotedString(text, Quote.single).with_quotes()


def own_configs() -> list[str]:
    """Shows Hydra the user's own models as scorers, and gives the override for their folder."""
    for name in own_models():
        node = load("scorer", name)
        ConfigStore.instance().store(name, node, group="scorer", package=f"scorer.{name}")
    folder = _own_folder()
    return [f"hydra.searchpath=[{quoted(f'file://{folder}')}]"] if folder else []


def _composed(command: str, overrides: Sequence[str]) -> DictConfig:
    # Not hydra.compose, which would take over the one Hydra that the calling program may be using.
    setup_globals()
    loader = ConfigLoaderImpl(create_config_search_path(str(packaged("conf"))))
    cfg = loader.load_configuration(command, [*overrides, *own_configs()], RunMode.RUN, False)
    return OmegaConf.masked_copy(cfg, [str(key) for key in cfg if key != "hydra"])


def compose(command: str, overrides: Sequence[str]) -> DictConfig:
    """A command's config, from prepared overrides."""
    try:
        cfg = _composed(command, overrides)
        OmegaConf.to_container(cfg, resolve=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        _refuse_unknown_keys(command, overrides)
        raise UserError(str(error).strip().partition("\n\n")[0]) from error
    return cfg


def _refuse_unknown_keys(command: str, overrides: Sequence[str]) -> None:
    keys = [override.partition("=")[0] for override in overrides]
    choosing = [o for o, key in zip(overrides, keys, strict=True) if key in GROUPS or "@" in key]
    try:
        tree = OmegaConf.to_container(_composed(command, choosing))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError):
        return
    for key in (k for k in keys if k not in GROUPS and not k.startswith(("+", "~", "hydra"))):
        node, parts = tree, key.split(".")
        for depth, name in enumerate(parts):
            known = {str(k) for k in node} if isinstance(node, dict) else set()
            if name in known:
                node = cast(Entry, node)[name]
            elif depth == 1 and parts[0] in PARTS and name in choices(parts[0]):
                raise UserError(f"{key} is set, but {parts[0]}={name} is not chosen.")
            else:
                where = f"setting of {'.'.join(parts[:depth])}" if depth else f"option of {command}"
                raise unknown(where, name, known - {"_target_", "about", "range", "licence"})
