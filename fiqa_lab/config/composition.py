"""Composes a command's config from its YAML files and the user's overrides, and checks it.

An *override* is a ``key=value`` word. It either changes a setting, as ``seed=1`` does, or chooses a
YAML file (an *entry*) from a folder of alternatives (a *group*), as ``scorer=norm`` does.
*Composing* is Hydra's word for merging the command's own file, the chosen entries and the overrides
into one tree of settings. A *part* is a quality scorer, a face recogniser or a face aligner.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fiqa_lab.config import catalogue, checks, entries
from fiqa_lab.config.catalogue import GROUPS, PARTS
from fiqa_lab.config.options import OPTIONS, CompareOptions, Options
from fiqa_lab.config.override import Override, parse_overrides
from fiqa_lab.config.presets import fill_in_preset_defaults
from fiqa_lab.config.quoting import quoted
from fiqa_lab.config.translation import to_hydra
from fiqa_lab.config.unused import UnchosenPartError, refuse_unused_settings
from fiqa_lab.errors import UserError, unknown_name_error
from fiqa_lab.store.files import packaged_folder

COMPOSITION_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)
#: The keys of an entry that are not suggested in place of a mistyped one.
NOT_SUGGESTED = {"_target_", "about", "range", "licence"}
#: Marks our entries in Hydra's store, which the calling program may be using too.
PROVIDER = "fiqa_lab"
#: What Hydra itself keeps in that store.
HYDRAS_ENTRIES = ("hydra", "_dummy_empty_config_.yaml")
_STORE_IN_USE = threading.RLock()


@dataclass(frozen=True)
class CheckedConfig:
    """All that a command needs to start.

    Attributes:
        command: The command's name, such as ``eval``.
        cfg: The whole composed config, from which data sets, parts and models are built.
        options: The command's own settings, as a typed object.
    """

    command: str
    cfg: DictConfig
    options: Options | CompareOptions


def configure(command: str, overrides: Sequence[Override]) -> CheckedConfig:
    """Composes a command's config from the user's overrides, checks it, and returns it.

    ``compose`` and ``check`` each do one of those two steps alone.

    Raises:
        UserError: If a setting is unknown, has the wrong type, or would have no effect.
    """
    in_hydras_syntax = to_hydra(command, overrides)
    try:
        return check(command, _compose(command, in_hydras_syntax), in_hydras_syntax)
    except UnchosenPartError as error:
        raise UserError(f"{error}{_replaced_choice_advice(command, overrides, error)}") from None


def _replaced_choice_advice(
    command: str, overrides: Sequence[Override], error: UnchosenPartError
) -> str:
    """Returns what to do if the part was chosen, but a later override replaced that choice."""
    group = error.group
    choosing = [override for override in overrides if override.signed_key == group]
    names = list(dict.fromkeys(name for override in choosing for name in override.items))
    if len(choosing) < 2 or error.name not in names:
        return ""
    times = "twice" if len(choosing) == 2 else f"{len(choosing)} times"
    cause = f" {group} was given {times}, and only the last, {choosing[-1]}, counts."
    if command not in ("eval", "train"):
        return f"{cause} Give it once."
    return (
        f"{cause}\nTo use them all, end with one list: '{group}=[{','.join(names)}]', or in "
        f"Python {group}={names}."
    )


def compose(command: str, words: Sequence[str]) -> DictConfig:
    """Returns a command's config, unchecked, from ``key=value`` words as a user types them."""
    return _compose(command, to_hydra(command, parse_overrides(words)))


def check(command: str, cfg: DictConfig, overrides: Sequence[Override]) -> CheckedConfig:
    """Checks a config that was composed from ``overrides``, and returns it with typed options.

    The settings of parts are not checked here. That needs their classes, which take seconds to
    import, so it is done when the parts are built.
    """
    if command == "train":  # Hydra's sweeps compose their configs without ``_compose``.
        fill_in_preset_defaults(cfg)
    options = checks.options(OPTIONS[command], cfg)
    if command != "compare":  # ``compare`` runs no network, so it has no parts to check.
        refuse_unused_settings(command, cfg, overrides)
        for group in PARTS:
            for name in entries.selected(cfg, group):
                catalogue.refuse_hidden_file(group, entries.method_of(cfg, group, name))
    return CheckedConfig(command, cfg, options)


def register_users_configs() -> list[str]:
    """Registers the user's own models with Hydra, and returns an override to find their files.

    The user's YAML files are in the folder that ``FIQA_LAB_CONF`` names. A file ``model/NAME.yaml``
    there describes a model to train. ``scorer=NAME`` should run the trained model without a second
    file, so a scorer's entry is derived from the model's file and registered under that name.
    So are the entries of the user's own model packs, which have no YAML file at all.

    Returns:
        The override that adds the folder to Hydra's search path, in a list. The list is empty if
        the environment variable is not set.
    """
    derived = {group: catalogue.users_packs(group) for group in catalogue.PACK_GROUPS}
    derived["scorer"] = catalogue.users_models()
    store = ConfigStore.instance()
    for group, names in derived.items():
        # An entry from an earlier call would hide a YAML file that has taken its name since.
        for key, stored in list(store.repo.get(group, {}).items()):
            is_ours = getattr(stored, "provider", None) == PROVIDER
            if is_ours and key.removesuffix(".yaml") not in names:
                del store.repo[group][key]
        for name in names:
            entry = catalogue.load(group, name)
            store.store(name, entry, group=group, package=f"{group}.{name}", provider=PROVIDER)
    folder = catalogue.users_folder()
    return [f"hydra.searchpath=[{quoted(f'file://{folder}')}]"] if folder else []


def _compose(command: str, overrides: Sequence[Override]) -> DictConfig:
    """Returns the config for overrides in Hydra's syntax, or raises a ``UserError`` to say why."""
    try:
        cfg = _run_hydras_loader(command, overrides)
        OmegaConf.to_container(cfg, resolve=True)  # finds any ${...} that cannot be filled in
    except COMPOSITION_ERRORS as error:
        _refuse_unknown_keys(command, overrides)
        first_paragraph = str(error).strip().partition("\n\n")[0]
        raise UserError(first_paragraph) from error
    if command == "train":
        fill_in_preset_defaults(cfg)
    return cfg


def _run_hydras_loader(command: str, overrides: Sequence[Override]) -> DictConfig:
    """Returns the composed config, without Hydra's own settings."""
    # hydra.compose would take over the one global Hydra, which the calling program may be using.
    setup_globals()
    loader = ConfigLoaderImpl(create_config_search_path(str(packaged_folder("conf"))))
    with _own_config_store():
        words = [*map(str, overrides), *register_users_configs()]
        cfg = loader.load_configuration(command, words, RunMode.RUN, from_shell=False)
    return OmegaConf.masked_copy(cfg, [str(key) for key in cfg if key != "hydra"])


@contextmanager
def _own_config_store() -> Iterator[None]:
    """Sets aside the entries that the calling program has put into Hydra's one global store.

    Hydra would merge an entry called ``train`` or ``model/sdd`` into our file of that name. Our own
    entries are gone after the block, so the program never sees them either.
    """
    store = ConfigStore.instance()
    with _STORE_IN_USE:
        programs_entries = store.repo
        store.repo = {name: programs_entries[name] for name in HYDRAS_ENTRIES}
        try:
            yield
        finally:
            store.repo = programs_entries


def _refuse_unknown_keys(command: str, overrides: Sequence[Override]) -> None:
    """Raises a clearer error than Hydra's, if composing failed because of a mistyped key.

    The keys that exist are found by composing again, with only the overrides that choose entries.
    """
    # An override chooses an entry in two cases. Either its key, with any + or ~ in front
    # (``signed_key``), is exactly a group's name. Or its key holds Hydra's @, which says where to
    # put the entry: +scorer@scorer.small=sdd loads the scorer sdd as ``scorer.small``.
    choosing = [
        override for override in overrides if override.signed_key in GROUPS or "@" in override.key
    ]
    try:
        settings = OmegaConf.to_container(_run_hydras_loader(command, choosing))
    except COMPOSITION_ERRORS:
        return
    for override in overrides:
        is_setting = override.key not in GROUPS and not override.key.startswith("hydra")
        if is_setting and not override.prefix:  # a key with + or ~ before it need not exist
            _refuse_unknown_key(command, override, settings)


def _refuse_unknown_key(command: str, override: Override, settings: object) -> None:
    """Raises if the override's dotted key is not in the nested dictionary ``settings``.

    The error names the first segment of the key that is missing, and suggests the nearest one. For
    ``erc.fmrr=0.01``, it says that ``erc`` has no ``fmrr``, and suggests ``fmr``.
    """
    segments = override.key_segments
    branch = settings
    for depth, name in enumerate(segments):
        children = branch if isinstance(branch, dict) else {}
        if name in children:
            branch = children[name]
            continue
        group = segments[0]
        if depth == 1 and group in PARTS and name in catalogue.choices(group):
            raise UnchosenPartError(f"{override.key} is set", group, name)
        what = f"setting of {'.'.join(segments[:depth])}" if depth else f"option of {command}"
        raise unknown_name_error(what, name, {str(key) for key in children} - NOT_SUGGESTED)
