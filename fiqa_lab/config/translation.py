"""Translates the overrides (``key=value`` words) that a user types into those that Hydra needs.

Hydra is the library that builds a run's config from YAML files. Our command line is more forgiving
than Hydra's. ``to_hydra`` first expands our shorthands, and then gives each override the quotes and
the prefix that Hydra asks for.

- A *group* is a folder of alternative YAML files, such as ``scorer/``. ``scorer=sdd`` chooses the
  file ``sdd.yaml`` there. A file's content is called an *entry*.
- A *part* is a quality scorer, a face recogniser or a face aligner. Its settings have keys such as
  ``scorer.sdd.weights``.
- To use one file twice with different settings, a user names each copy, as in
  ``scorer=[small:sdd,large:sdd]``. Here ``small`` is a *name*, and the file ``sdd`` is its *kind*.

In Hydra's syntax:

- a plain ``key=value`` must name a key that exists;
- the prefix ``+`` adds a new key, ``++`` adds or replaces one, and ``~`` deletes one;
- ``+group@place=file`` loads a group's file at another place in the config.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fiqa_lab.config import catalogue
from fiqa_lab.config.catalogue import (
    COMPONENTS_SCORER,
    DESCRIPTIONS,
    FROM_BUNDLE,
    GROUPS,
    LOG_DATASET,
    LOGGED_SCORER,
    PARTS,
)
from fiqa_lab.config.entries import DEFAULT_TEACHER, METHOD
from fiqa_lab.config.override import SCORER_NAME, Choice, Override, by_key
from fiqa_lab.config.quoting import quoted
from fiqa_lab.errors import UserError, unknown_name_error

#: The top-level keys under which ``+`` may add a new key. Their settings are passed to a class,
#: such as a scorer's, which refuses any unknown one. Elsewhere a new key would go unnoticed.
OPEN_BRANCHES = (*PARTS, "dataset", "model", "trainer", "hydra")
#: The keys that take a list of names, such as those of a table's columns or of scorers. A name may
#: hold characters that are special to Hydra, so each is put in quotes.
LABEL_LISTS = ("groups", "dataset.score", "model.equalize", "scorers", "curves")
#: The environment variable that carries ``mlflow.uri``, which may hold a password.
URI_VARIABLE = "FIQA_LAB_URI_OVERRIDE"
#: The YAML file of a data set that joins others, its *members*, as in ``dataset=[lfw,cfp]``.
JOINED_DATASET = "several"


def to_hydra(command: str, overrides: Sequence[Override]) -> list[Override]:
    """Returns a command's overrides in Hydra's syntax, with these shorthands expanded.

    - ``calibration=FILE`` loads a stored quality threshold. It also chooses the scorer and any
      other parts with which that threshold was computed, unless the data set is a log of scores.
    - ``model=NAME``, for a user's own model, also sets ``model.name``.
    - ``model=NAME`` also sets ``scorer=``, if the model's preset has a ``default_teacher``.
    - ``dataset=[lfw,cfp]`` becomes one joined data set.
    - ``names.OLD=NEW`` renames something in a table of results. All of these become one list.
    - ``scorer=[small:sdd]`` becomes a copy of ``sdd`` under the name ``small``.

    Raises:
        UserError: If an override names a scorer, a data set or a setting that does not exist.
    """
    overrides = list(overrides)
    typed = by_key(overrides)
    if command != "calibrate" and any(each.key_segments[0] == "rules" for each in overrides):
        raise UserError(
            f"{command} takes no rules of its own. Give them to calibrate, which stores them with "
            "its threshold, and then name that file here with calibration=FILE."
        )
    if "dataset" in typed and typed["dataset"].items == [LOG_DATASET]:
        overrides = _with_logged_scorer(overrides)
    elif "calibration" in typed and typed["calibration"].text != "null":
        # This module is imported only when needed, because it loads NumPy, which is slow.
        from fiqa_lab.config.from_calibration import with_calibrations_parts

        path = Path(typed["calibration"].text).expanduser()
        overrides = with_calibrations_parts(overrides, path, command)
        typed = by_key(overrides)
    if "model" in typed and typed["model"].text in catalogue.users_models():
        overrides.insert(0, Override("model.name", typed["model"].text))
    if command == "train" and "model" in typed and "scorer" not in typed:
        overrides = _with_default_teacher(overrides)
    if "dataset" in typed and typed["dataset"].text.startswith("["):
        members = typed["dataset"].choices
        if len(members) > 1:
            overrides = list(_expand_joined_datasets(overrides, members))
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


def _with_logged_scorer(overrides: list[Override]) -> list[Override]:
    """Returns the overrides for a log of scores, on which no other scorer can run."""
    for override in overrides:
        if override.key_segments[0] == "scorer" and override.items != [LOGGED_SCORER]:
            raise UserError(
                f"dataset={LOG_DATASET} takes its scores from the log in dataset.path, and has no "
                f"images to score. Leave out {override.key}=.\nChoose the log's column of scores "
                "with dataset.score=, and add a file of labels with dataset.attributes=."
            )
    return [Override("scorer", LOGGED_SCORER), *overrides]


def _with_default_teacher(overrides: list[Override]) -> list[Override]:
    """Returns a training's overrides, with ``scorer=`` set to its preset's ``default_teacher``.

    The teacher is the scorer that labels the training faces. The one in the ``defaults`` list of
    the model's YAML file stays the teacher in these cases:

    - The preset has no ``default_teacher``.
    - The user gives a setting that is meant for another teacher. That is a key such as
      ``scorer.NAME.weights``, or one that the model lists under ``for_teacher``.
    - The jobs of a sweep would need different teachers, which one ``scorer=`` cannot give them.

    A ``default_teacher`` of ``"[]"`` means no scorer. A key ``scorer.NAME.KEY`` then chooses NAME.
    """
    typed = by_key(overrides)
    presets = typed["preset"].items if "preset" in typed else [catalogue.default_preset()]
    models = [catalogue.load("model", name) for name in typed["model"].items]
    teachers = {
        model.get("presets", {}).get(preset, {}).get(DEFAULT_TEACHER)
        for model in models
        for preset in presets
    }
    if len(teachers) != 1 or None in teachers:
        return overrides
    (teacher,) = teachers
    passed_on = {key for model in models for key in model.get("for_teacher", ())}
    for override in overrides:
        group, *rest = override.key_segments
        if teacher == "[]" and group == "scorer" and rest:
            return [Override("scorer", rest[0]), *overrides]
        if group.startswith("scorer") and rest[:1] != [teacher]:
            return overrides
        if group == "model" and passed_on.intersection(rest):
            return overrides
    return [Override("scorer", teacher), *overrides]


def _expand_joined_datasets(
    overrides: Sequence[Override], members: list[Choice]
) -> Iterator[Override]:
    """Yields the overrides, with a list of data sets rewritten as one data set that joins them.

    For instance, ``dataset=[lfw,mine:folder] dataset.mine.root=photos`` lists LFW and a data set
    called ``mine``, of the kind ``folder``. It becomes::

        dataset=several
        +dataset@dataset.parts.lfw=lfw
        +dataset@dataset.parts.mine=folder
        dataset.parts.mine.root=photos

    Here ``dataset.parts`` holds the members, and has nothing to do with parts such as scorers.
    """
    names = [member.name for member in members]
    if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
        raise UserError("Give each data set a name of its own: 'dataset=[old:folder,new:folder]'.")
    shared_settings = {"title", *catalogue.load("dataset", JOINED_DATASET)}
    for override in overrides:
        group, *rest = override.key_segments
        if group != "dataset" or "~" in override.prefix:
            yield override
        elif not rest:  # the list itself
            yield Override("dataset", JOINED_DATASET)
            for name, kind, _ in members:
                if not _can_be_joined(kind):
                    raise UserError(f"dataset={kind} cannot be joined with others.")
                yield Override(f"dataset@dataset.parts.{name}", kind, prefix="+")
        elif len(rest) > 1:  # one member's setting
            yield replace(override, key=".".join(["dataset", "parts", *rest]))
        elif rest[0] in shared_settings:  # a setting of the joined data set
            yield override
        else:
            raise UserError(f"Say whose {rest[0]} it is, as in dataset.{names[0]}.{rest[0]}.")


def _can_be_joined(dataset: str) -> bool:
    """Returns whether a kind of data set can be a member of a joined one.

    These kinds cannot:

    - one whose YAML file is empty;
    - ``several``, the joined data set itself;
    - one of our own whose file has a Hydra ``defaults`` list, such as ``demo``, because that list
      chooses the scorers of the whole run. A user's file may have such a list for other reasons,
      so it is allowed.
    """
    entry = catalogue.load("dataset", dataset)
    chooses_scorers = "defaults" in entry and catalogue.is_packaged("dataset", dataset)
    return bool(entry) and dataset != JOINED_DATASET and not chooses_scorers


def _gather_display_names(overrides: list[Override]) -> list[Override]:
    """Returns the overrides, with all those of the form ``names.OLD=NEW`` moved into one list.

    They tell the command ``compare`` to show a scorer, recogniser or data set under another name.
    ``OLD`` cannot stay in a key, as it may hold characters that Hydra does not allow there. So
    ``names.a=A names.b=B`` becomes one override, ``names``, with the items ``a=A`` and ``b=B``.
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
    """Yields the overrides, with each named scorer loaded as a copy of its kind's YAML file.

    For instance, ``scorer=[norm,small:sdd]`` becomes these three, of which the last records the
    file that ``small`` was made from::

        scorer=[norm]
        +scorer@scorer.small=sdd
        ++scorer.small.variant_of=sdd
    """
    unnamed = [scorer.kind for scorer in scorers if not scorer.is_named]
    yield Override("scorer", f"[{','.join(unnamed)}]")
    taken = set(unnamed)
    for name, kind, is_named in scorers:
        if not is_named:
            continue
        # A bundle's scorer may keep the name that it was exported under, as in swift:bundle.
        is_another_scorers = name in catalogue.choices("scorer") and kind != FROM_BUNDLE
        if name in taken or is_another_scorers or not SCORER_NAME.fullmatch(name):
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
    is_flag = override.value.lower() in ("true", "false", "yes", "no")
    if override.key in LABEL_LISTS or (override.key == "dataset.lower_is_better" and not is_flag):
        return _quoted_list(override.items)
    if override.key in GROUPS:
        for name in override.items:
            catalogue.load(override.key, name)  # refuses a name that does not exist
    if override.takes_text or _is_path_for_a_plugin(override):
        return quoted(override.value)
    return override.value


def is_quoted_for_hydra(override: Override) -> bool:
    """Returns whether ``to_hydra`` itself sees to any quotes that the override's value needs."""
    return override.key in LABEL_LISTS or override.takes_text or _is_path_for_a_plugin(override)


def _quoted_list(items: Sequence[str]) -> str:
    return f"[{','.join(quoted(item) for item in items)}]"


def _is_path_for_a_plugin(override: Override) -> bool:
    """Guesses whether the value is a path, for a key that is not one of our known path settings.

    A plug-in (a user's own class) may take a path under any key, as in
    ``scorer.mine.table=a/b.csv``. The value counts as a path if it holds a slash or names an
    existing file. But a number never counts as a path, and nor does any value of a setting whose
    default in the part's YAML file is neither text nor null.
    """
    group, *rest = override.key_segments
    if group not in (*PARTS, "model", "dataset") or not rest:
        return False
    if override.value.startswith(("[", "{", "$")):  # a list, a dictionary or a reference
        return False
    if override.value.replace(".", "", 1).isdigit():  # There may well be a folder called 1.
        return False
    if "/" not in override.value and not override.names_a_file:
        return False
    default = None
    if group in PARTS and rest[0] in catalogue.choices(group):
        default = catalogue.load(group, rest[0]).get(rest[-1])
    return isinstance(default, str | None)


def _hydra_prefix(override: Override) -> str:
    """Returns the prefix with which Hydra accepts a valid key, and refuses a mistyped one.

    Most keys get none, so that Hydra checks that they exist. A key that is valid, but may be
    missing from the config, gets ``++``. A ``+`` that the user typed turns Hydra's check off, so it
    is kept only for a group, or under ``OPEN_BRANCHES``, where a class checks the key instead.
    """
    segments = override.key_segments
    prefix = override.prefix
    if not segments[0].startswith(OPEN_BRANCHES) and override.key not in GROUPS:
        prefix = prefix.lstrip("+")
    if prefix:
        return prefix

    # Some parts can run although the user did not choose them: a recogniser or an aligner that
    # another part needs, and the scorer that components=true adds. Such a part's keys are not in
    # the config, where Hydra would look for them. So they are checked here, against its YAML file.
    can_be_implied = segments[0] in ("recognizer", "aligner")
    can_be_implied |= segments[:2] == ["scorer", COMPONENTS_SCORER]
    if can_be_implied and len(segments) == 3:
        group, name, setting = segments
        entry = catalogue.load(group, name)
        if setting not in entry:
            raise unknown_name_error(
                f"setting of {group} {name}", setting, entry.keys() - DESCRIPTIONS
            )
        return "++"

    # Three more kinds of valid key may be missing from the config. A key such as model.lr may
    # appear only in a preset, as model.presets.paper.lr, or only as a default argument of the
    # model's class. dataset.title is optional. And a rule may be added, which is checked later.
    is_model_setting = segments[0] == "model" and len(segments) == 2
    is_rule = segments[0] == "rules" and len(segments) == 2
    if is_model_setting or is_rule or override.key == "dataset.title":
        return "++"
    return ""
