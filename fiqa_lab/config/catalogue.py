"""The YAML files that a user can choose from: ours in ``conf/``, and theirs in ``FIQA_LAB_CONF``.

A *group* is a folder of alternatives, such as ``scorer/``. An *entry* is one file's content, such
as that of ``scorer/norm.yaml``, which ``scorer=norm`` chooses. A *part* is an aligner (which crops
a face), a recogniser (which turns it into a vector) or a scorer (which rates its quality). A part's
entry names a class in ``_target_``, and most other keys are that class's arguments.

The group ``model`` holds the methods that ``train`` can train. A user's own model is offered as a
scorer too, so that ``scorer=NAME`` runs what ``train model=NAME`` made. A user's own *model pack*,
a folder of networks where the library insightface keeps them, is offered as an aligner and as a
recogniser.
"""

import copy
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf

from fiqa_lab.config.override import SCORER_NAME
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError, unknown_name_error
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.packs import installed_packs

#: The keys and values of one YAML file.
Entry = dict[str, Any]

#: The groups of parts. A run can choose several entries from each.
PARTS = ("aligner", "recognizer", "scorer")
GROUPS = ("experiment", "dataset", "degradation", "pairs", "rules", *PARTS, "model")
#: The keys of an entry that describe it, and are not arguments of its class.
DESCRIPTIONS = {"about", "kind", "range", "licence", "source", "native", "aligner", "recognizer"}
#: The scorer that measures single aspects of quality, such as pose and sharpness. The setting
#: ``components=true`` runs it beside the chosen scorer.
COMPONENTS_SCORER = "components"
#: The scorer, and the aligner, that are read from a bundle: a zip file from the command ``export``.
FROM_BUNDLE = "bundle"
#: The name that stands for each network's own aligner.
NATIVE = "native"
#: The data set that is only a gate's log of scores, and the scorer that gives those scores.
LOG_DATASET = "scores"
LOGGED_SCORER = "logged"
#: The groups that offer the user's own model packs, and the entry that theirs are modelled on.
PACK_GROUPS = ("aligner", "recognizer")
EXAMPLE_PACK = "buffalo_l"


def users_folder() -> Path | None:
    """Returns the folder of the user's own YAML files, if ``FIQA_LAB_CONF`` names one."""
    folder = os.environ.get("FIQA_LAB_CONF")
    return Path(folder).expanduser().resolve() if folder else None


def users_models() -> dict[str, Path]:
    """Returns the user's files in ``model/`` by name, except any with the name of one of ours."""
    packaged_models = _packaged_files("model")
    return {
        name: file for name, file in _users_files("model").items() if name not in packaged_models
    }


def users_packs(group: str) -> dict[str, Path]:
    """Returns the folders of the user's own model packs by name, if the group offers those.

    A pack is left out if a YAML file has its name, or if that name cannot be part of a key.
    """
    folders = installed_packs() if group in PACK_GROUPS else {}
    return {
        name: folder
        for name, folder in folders.items()
        if SCORER_NAME.fullmatch(name) and name not in _users_files(group) | _packaged_files(group)
    }


def choices(group: str) -> dict[str, Path]:
    """Returns a group's YAML files by name, in alphabetical order.

    Where a user's file has the name of one of ours, ours is taken. Each of the user's trainable
    methods counts as a scorer too. For a user's own model pack, the path is that of its folder.
    """
    files = users_models() if group == "scorer" else users_packs(group)
    files |= _users_files(group)
    files |= _packaged_files(group)
    return dict(sorted(files.items()))


def refuse_hidden_file(group: str, name: str) -> None:
    """Raises a ``UserError`` if the user has another entry of this name, which ours would hide."""
    theirs = _users_files(group).get(name)
    ours = _packaged_files(group).get(name)
    if theirs and ours and _read_yaml(theirs) != _read_yaml(ours):
        raise UserError(
            f"{group}={name} could mean {theirs}, or fiqa_lab's own {group} of that name.\n"
            "To use yours, rename the file, and change the name in its first line. To use "
            "fiqa_lab's, remove the file."
        )


def load(group: str, name: str) -> Entry:
    """Returns one entry of a group as its file has it, with no ``${...}`` filled in.

    Raises:
        UserError: If the group has no such entry, or the file is not valid YAML.
    """
    files = choices(group)
    if name not in files:
        raise unknown_name_error(group, name, files)
    if files[name].is_dir():
        return _entry_for_pack(group, name)
    content = _read_yaml(files[name])
    if files[name].parent.name != group:  # it is in the user's model/, but a scorer was asked for
        return _scorer_for_model(name, content)
    return content


def default_choice(command: str, group: str) -> str | list[str] | None:
    """Returns the name or names that a command takes from a group, unless the user chooses others.

    They stand in the ``defaults`` list of the command's YAML file, such as ``conf/score.yaml``.
    """
    for item in _read_yaml(packaged_folder("conf") / f"{command}.yaml")["defaults"]:
        if isinstance(item, dict) and group in item:
            return item[group]
    return None


def default_preset() -> str:
    """Returns the preset that the command ``train`` takes, unless the user chooses another."""
    return _read_yaml(packaged_folder("conf") / "train.yaml")["preset"]


def is_packaged(group: str, name: str) -> bool:
    """Returns whether an entry ships with fiqa_lab, as opposed to being the user's own."""
    return name in _packaged_files(group)


def weights_source(entry: Entry) -> Entry:
    """Returns the entry's ``source``, a dictionary that says where its weights file comes from.

    The result is empty unless the entry also has the key ``weights``. In an entry without weights,
    ``source`` may mean something else, such as an argument of the user's own class.
    """
    source = entry.get("source")
    if "weights" in entry and isinstance(source, dict):
        return source
    return {}


def name_of_bundled_weights(group: str, checksum: str | None) -> str | None:
    """Returns the name of the entry whose weights ship with fiqa_lab and have this SHA-256."""
    if not checksum:
        return None
    for name in _packaged_files(group):
        source = weights_source(load(group, name))
        if not source.get("bundled"):
            continue
        if any(
            sha256(packaged_folder("checkpoints") / file) == checksum for file in source["files"]
        ):
            return name
    return None


def published_checksums(group: str) -> dict[str, str | None]:
    """Returns the entries whose weights others publish, each with that file's SHA-256 if known.

    An entry whose YAML file cannot be read is left out.
    """
    checksums = {}
    for name in choices(group):
        with suppress(UserError):
            source = weights_source(load(group, name))
            if source.get("url") or source.get("page"):
                is_archive = str(source.get("url")).endswith(".zip")
                checksums[name] = source.get("member_sha256" if is_archive else "sha256")
    return checksums


def _packaged_files(group: str) -> dict[str, Path]:
    return _yaml_files(packaged_folder("conf") / group)


def _users_files(group: str) -> dict[str, Path]:
    folder = users_folder()
    return _yaml_files(folder / group) if folder else {}


def _yaml_files(folder: Path) -> dict[str, Path]:
    return {file.stem: file for file in folder.glob("*.yaml")}


def _read_yaml(file: Path) -> Entry:
    """Returns a YAML file's content, which the caller may change."""
    return copy.deepcopy(_parsed_yaml(file, file.read_bytes()))


@cache
def _parsed_yaml(file: Path, content: bytes) -> Entry:
    """Parses a file, which is slow. ``content`` serves only as a key of the cache."""
    try:
        return cast(Entry, OmegaConf.to_container(OmegaConf.load(file)))
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {error}") from error


def _entry_for_pack(group: str, name: str) -> Entry:
    """Returns the entry of the detector or the recogniser in a user's own model pack."""
    entry = load(group, EXAMPLE_PACK)
    if "native" in entry:
        entry["native"] = name
    return entry | {
        "about": f"From your own model pack {name}",
        "licence": (
            f"Your own model pack {name}, under the terms of its source and data. Any of "
            "insightface's networks in it are for non-commercial research only."
        ),
        "source": {"pack": name, "task": entry["source"]["task"]},
    }


def _scorer_for_model(name: str, model: Entry) -> Entry:
    """Returns the entry of a scorer that runs the checkpoints of a user's trainable method."""
    return {
        "about": model.get("about", "A method of your own"),
        "kind": model.get("kind", "utility"),  # by default, it rates usefulness for recognition
        "_target_": "fiqa_lab.scorers.learned.Learned",
        "model": name,
        "source": {"train": name},  # its weights come from ``train model=NAME``
        "aligner": None,
        "weights": None,
    }
