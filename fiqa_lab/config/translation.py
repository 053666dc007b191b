"""Translates the overrides that a user types into those that Hydra needs.

Our command line is more forgiving than Hydra's. A path needs no quotes, a model's setting needs no
``+``, and there are shorthands such as ``scorer=[small:sdd]`` and ``calibration=FILE``. First each
shorthand is expanded, and then each override gets the quotes and the prefix that Hydra asks for.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fiqa_lab.config import catalogue
from fiqa_lab.config.catalogue import COMPONENTS_SCORER, DESCRIPTIONS, GROUPS, PARTS
from fiqa_lab.config.entries import METHOD
from fiqa_lab.config.override import Choice, Override, by_key
from fiqa_lab.config.quoting import quoted
from fiqa_lab.errors import UserError, unknown_name_error

#: The branches of a config to which ``+`` may add a key. There a class receives the key, and
#: refuses it if it is unknown. Anywhere else, nothing would read it.
OPEN_BRANCHES = (*PARTS, "dataset", "model", "trainer", "hydra")
#: The keys that take a list of labels, which may hold any character.
LABEL_LISTS = ("groups", "model.equalize", "scorers", "curves")
#: The environment variable that carries ``mlflow.uri``, which may hold a password.
URI_VARIABLE = "FIQA_LAB_URI_OVERRIDE"
#: The data set whose ``parts`` are the data sets in a list such as ``dataset=[lfw,cfp]``.
JOINED_DATASET = "several"


def to_hydra(overrides: Sequence[Override]) -> list[Override]:
    """Returns the overrides as Hydra must get them.

    Raises:
        UserError: If an override names a scorer, a data set or a setting that does not exist.
    """
    overrides = list(overrides)
    typed = by_key(overrides)
    if "calibration" in typed and typed["calibration"].text != "null":
        # It imports NumPy, which would slow down every other start.
        from fiqa_lab.config.from_calibration import with_calibrations_parts

        path = Path(typed["calibration"].text).expanduser()
        overrides = with_calibrations_parts(overrides, path)
    if "model" in typed and typed["model"].text in catalogue.users_models():
        overrides.insert(0, Override("model.name", typed["model"].text))
    if "dataset" in typed and typed["dataset"].text.startswith("["):
        datasets = typed["dataset"].choices
        if len(datasets) > 1:
            overrides = list(_expand_joined_datasets(overrides, datasets))
    overrides = _gather_display_names(overrides)
    if "scorer" in typed and ":" in typed["scorer"].value:
        overrides = list(_expand_named_scorers(overrides, typed["scorer"].choices))
    return [_in_hydras_syntax(override) for override in overrides]


def hide_mlflow_uri(override: Override) -> Override:
    """Returns the override, with an MLflow address moved into the environment.

    Hydra and its launchers print and save overrides, and the address may hold a password. The
    override that is returned refers to the environment variable. Others are returned unchanged.
    """
    if override.key != "mlflow.uri" or override.value == "null":
        return override
    reference = f"${{oc.env:{URI_VARIABLE}}}"
    if override.value != reference:
        os.environ[URI_VARIABLE] = override.text
    return override.with_value(reference)


def _expand_joined_datasets(
    overrides: Sequence[Override], datasets: list[Choice]
) -> Iterator[Override]:
    """Yields the overrides, with ``dataset=[lfw,mine:folder]`` written as one data set of parts.

    A setting such as ``dataset.mine.root`` becomes ``dataset.parts.mine.root``.
    """
    names = [dataset.name for dataset in datasets]
    if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
        raise UserError("Give each data set a name of its own: 'dataset=[old:folder,new:folder]'.")
    shared_settings = {"title", *catalogue.load("dataset", JOINED_DATASET)}
    for override in overrides:
        group, *rest = override.key_parts
        if group != "dataset" or "~" in override.prefix:
            yield override
        elif not rest:
            yield Override("dataset", JOINED_DATASET)
            for name, kind, _ in datasets:
                if not _can_be_joined(kind):
                    raise UserError(f"dataset={kind} cannot be joined with others.")
                yield Override(f"dataset@dataset.parts.{name}", kind, prefix="+")
        elif len(rest) > 1:
            yield replace(override, key=".".join(["dataset", "parts", *rest]))
        elif rest[0] in shared_settings:
            yield override
        else:
            raise UserError(f"Say whose {rest[0]} it is, as in dataset.{names[0]}.{rest[0]}.")


def _can_be_joined(dataset: str) -> bool:
    """Returns whether a data set can be one part of a joined one.

    It cannot if it has parts itself, or if its YAML file chooses the whole run's scorers.
    """
    entry = catalogue.load("dataset", dataset)
    chooses_parts = "defaults" in entry and catalogue.is_packaged("dataset", dataset)
    return bool(entry) and dataset != JOINED_DATASET and not chooses_parts


def _gather_display_names(overrides: list[Override]) -> list[Override]:
    """Returns the overrides, with each ``names.OLD=NEW`` of ``compare`` moved into one list.

    The names cannot stay keys, as they may hold characters that Hydra's keys may not.
    """
    others = []
    renamings = []
    for override in overrides:
        if override.signed_key.startswith("names."):
            renamings.append(str(override).removeprefix("names."))
        else:
            others.append(override)
    if not renamings:
        return others
    return [Override("names", _quoted_list(renamings)), *others]


def _expand_named_scorers(
    overrides: Sequence[Override], scorers: list[Choice]
) -> Iterator[Override]:
    """Yields the overrides, with ``scorer=[norm,small:sdd]`` written out for Hydra.

    The scorer ``small`` gets a copy of ``sdd``'s settings, under ``scorer.small``.
    """
    unnamed = [scorer.kind for scorer in scorers if not scorer.is_named]
    yield Override("scorer", f"[{','.join(unnamed)}]")
    taken = set(catalogue.choices("scorer"))
    for name, kind, is_named in scorers:
        if not is_named:
            continue
        if name in taken or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
            raise UserError(
                f"'{name}' cannot name a scorer: take an unused name of letters, digits, _ and -."
            )
        taken.add(name)
        catalogue.load("scorer", kind)  # refuses a scorer that does not exist
        yield Override(f"scorer@scorer.{name}", kind, prefix="+")
        yield Override(f"scorer.{name}.{METHOD}", kind, prefix="++")
    yield from (override for override in overrides if override.signed_key != "scorer")


def _in_hydras_syntax(override: Override) -> Override:
    """Returns one override with the quotes and the prefix that Hydra needs."""
    _refuse_list_for_single_choice(override)
    value = _hydra_value(override)
    return Override(override.key, value, _hydra_prefix(override))


def _refuse_list_for_single_choice(override: Override) -> None:
    """Raises if a group that takes one entry, such as ``experiment``, is given several."""
    key = override.key
    has_several = re.search(r"\[[^]]*,", override.value)
    if key in GROUPS and key not in PARTS and has_several:
        raise UserError(
            f"{key} takes one name, not {override.value}. For a run of each: "
            f"{key}={override.value.strip('[]')} --multirun"
        )


def _hydra_value(override: Override) -> str:
    """Returns the override's value, in quotes if it is a path or other free text."""
    if override.value == "null":
        return override.value
    if override.key == "mlflow.uri":
        return hide_mlflow_uri(override).value
    if override.key in LABEL_LISTS:
        return _quoted_list(override.items)
    if override.key in GROUPS:
        for name in override.items:
            catalogue.load(override.key, name)  # refuses a name that does not exist
    if override.has_text_key or _is_path_for_a_plugin(override):
        return quoted(override.value)
    return override.value


def _quoted_list(items: Sequence[str]) -> str:
    return f"[{','.join(quoted(item) for item in items)}]"


def _is_path_for_a_plugin(override: Override) -> bool:
    """Returns whether the override seems to give a path to a user's own class.

    We do not know that class's keys. So a value counts as a path if it holds a slash or names an
    existing file, and the setting's default is text or null.
    """
    group, *rest = override.key_parts
    if group not in (*PARTS, "model", "dataset") or not rest:
        return False
    if override.value.startswith(("[", "{", "$")):  # a list, a dictionary or a reference
        return False
    if "/" not in override.value and not override.names_a_file:
        return False
    default = None
    if group in PARTS and rest[0] in catalogue.choices(group):
        default = catalogue.load(group, rest[0]).get(rest[-1])
    return isinstance(default, str | None)


def _hydra_prefix(override: Override) -> str:
    """Returns the prefix with which Hydra accepts a valid key, and refuses a mistyped one."""
    parts = override.key_parts
    prefix = override.prefix
    if not parts[0].startswith(OPEN_BRANCHES) and override.key not in GROUPS:
        prefix = prefix.lstrip("+")
    if prefix:
        return prefix

    # A part can be in use without being chosen, as an aligner's detector is. Hydra then lacks its
    # entry, so the key is checked here.
    can_be_implied = parts[0] in ("recognizer", "aligner")
    can_be_implied |= parts[:2] == ["scorer", COMPONENTS_SCORER]
    if can_be_implied and len(parts) == 3:
        group, name, setting = parts
        entry = catalogue.load(group, name)
        if setting not in entry:
            raise unknown_name_error(
                f"setting of {group} {name}", setting, entry.keys() - DESCRIPTIONS
            )
        return "++"

    # These keys are not in the YAML file: a model's are inside its presets, or have defaults.
    is_model_setting = parts[0] == "model" and len(parts) == 2
    if is_model_setting or override.key == "dataset.title":
        return "++"
    return ""
