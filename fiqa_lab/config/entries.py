"""Reads settings out of a composed config: the one that Hydra made from YAML files and overrides.

A *part* is an aligner (which crops faces), a recogniser (which compares them) or a scorer (which
rates their quality). Its *group* is ``aligner``, ``recognizer`` or ``scorer``.

Each chosen part has an *entry*, the dictionary of its settings. For the scorer called ``sdd``, that
is ``cfg["scorer"]["sdd"]``. The entry starts as a copy of ``sdd.yaml``, and the user's
``key=value`` arguments (*overrides*) change it. The user can also give a scorer a name of their
own: ``scorer=[small:sdd]`` makes an entry called ``small`` from ``sdd.yaml``.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from fiqa_lab.config.catalogue import Entry, load
from fiqa_lab.config.presets import HELD_OUT_KEY
from fiqa_lab.errors import unknown_name_error, without_password

#: A renamed scorer keeps its original name under this key. With ``scorer=[small:sdd]``, the entry
#: ``small`` has ``variant_of: sdd``.
METHOD = "variant_of"
#: The keys of a model's entry that describe it, and are not settings.
MODEL_DESCRIPTIONS = ("name", "about", "kind", HELD_OUT_KEY)
#: The key of a preset that names the scorer to learn from, if the user names none. It only decides
#: the value of ``scorer=``, and is not a setting of the model.
DEFAULT_TEACHER = "default_teacher"


def to_builtin(node: Any) -> Any:
    """Returns a config, or a branch of one, as dictionaries and lists with ``${...}`` filled in."""
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def selected(cfg: DictConfig, group: str) -> list[str]:
    """Returns the names that are chosen in a group, such as those in ``scorer=[norm,swift]``."""
    # Every part's YAML file has the key `about`. An entry without it was not chosen: it exists only
    # because an override such as aligner.mtcnn.KEY=VALUE made it.
    return [name for name, settings in (cfg.get(group) or {}).items() if "about" in settings]


def method_of(cfg: DictConfig, group: str, name: str) -> str:
    """Returns the name of a part's YAML file: ``sdd`` for ``sdd``, and also for ``small:sdd``."""
    return (cfg.get(group) or {}).get(name, {}).get(METHOD, name)


def defaults(cfg: DictConfig, group: str, name: str) -> Entry:
    """Returns a part's settings as its YAML file has them, without the user's overrides."""
    return load(group, method_of(cfg, group, name))


def entry(cfg: DictConfig, group: str, name: str) -> Entry:
    """Returns a part's settings, with the user's overrides.

    It also works for a part that the user did not choose, but that another part needs.
    """
    composed = to_builtin((cfg.get(group) or {}).get(name, {}))
    settings = {key: value for key, value in composed.items() if key != METHOD}
    return defaults(cfg, group, name) | settings


def model_settings(cfg: DictConfig | Entry) -> Entry:
    """Returns the settings of the model that is to be trained, as one flat dictionary.

    A model's YAML file may have ``presets``: named sets of settings, such as ``laptop`` and
    ``paper``. The result is merged from up to three layers, of which the later ones win:

    1. the preset that ``cfg["preset"]`` names;
    2. the settings under ``fine_tuning``, but only if the model is to learn from human ratings,
       whose file the setting ``opinions`` names;
    3. the keys outside ``presets`` in the YAML file, and the user's ``model.KEY=VALUE``.
    """
    model = to_builtin(cfg["model"])
    outside_presets = {key: value for key, value in model.items() if key not in MODEL_DESCRIPTIONS}
    presets = outside_presets.pop("presets", {cfg["preset"]: {}})
    if cfg["preset"] not in presets:
        raise unknown_name_error("preset", cfg["preset"], presets)
    # Merge layers 1 and 3 first, since either may hold ``opinions`` or ``fine_tuning``.
    preset = {key: value for key, value in presets[cfg["preset"]].items() if key != DEFAULT_TEACHER}
    settings = preset | outside_presets
    fine_tuning = settings.pop("fine_tuning", {})
    if not settings.get("opinions"):
        return settings
    # Layer 3 must win over layer 2, so it is merged in once more, at the end. That would bring back
    # its key ``fine_tuning``, if it has one, so the key is removed there too.
    outside_presets.pop("fine_tuning", None)
    return settings | fine_tuning | outside_presets


def uses_train_seed(cfg: DictConfig) -> bool:
    """Returns whether any setting holds the placeholder ``${train_seed}``.

    In a path such as ``runs/${train_seed}/model.ckpt``, it picks one of several trained models.
    """
    return "${train_seed}" in str(OmegaConf.to_container(cfg))


def named_files(node: Any) -> Iterator[Path]:
    """Yields each existing file whose path is a value, at any depth, in these settings."""
    node = to_builtin(node)
    if isinstance(node, dict):
        node = list(node.values())
    if isinstance(node, list):
        for value in node:
            yield from named_files(value)
    elif isinstance(node, str | Path) and os.path.isfile(node):
        yield Path(node)


def as_text(cfg: DictConfig) -> str:
    """Returns the config as YAML to save beside results, without MLflow's password."""
    saved = cfg.copy()
    saved.mlflow.uri = without_password(cfg.mlflow.uri) if cfg.mlflow.uri else cfg.mlflow.uri
    return OmegaConf.to_yaml(saved, resolve=True)
