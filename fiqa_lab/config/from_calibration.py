"""Turns ``calibration=FILE`` into the overrides (``key=value`` words) that it implies.

A *calibration* is a threshold on a quality score. It is valid only for the *parts* that it was made
with: the *scorer* that gave the scores, any face *recogniser* that the scorer uses, and the
*aligner* that found and cropped the faces. Its file holds a *fingerprint* of each part, which is
the part's name, its settings and its files' hashes. Here those become overrides such as
``scorer=sdd``, so that the user need not type them again.

The file may instead be a *bundle*, the zip file that ``export`` writes. That holds the scorer and
the aligner themselves, so the overrides then choose those, and no YAML file of theirs is needed.

A *study*, which is a run of ``eval``, also has a recogniser that compares the faces. The
calibration's aligner is for the scorer alone. That recogniser gets the crops that it got in
``calibrate``, so that both commands count the same errors.

If a part uses another part, its fingerprint holds the other's fingerprint in the field ``reads``.
So ``scorer.reads`` describes the scorer's recogniser, and ``aligner.reads`` the face detector.

The overrides of single settings get the prefix ``++``. That tells Hydra, the config library, to set
the key whether or not it exists yet.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fiqa_lab.config import catalogue
from fiqa_lab.config.catalogue import FROM_BUNDLE, NATIVE
from fiqa_lab.config.override import SCORER_NAME, Override, by_key
from fiqa_lab.core.aligner import DATASET_ALIGNERS
from fiqa_lab.core.calibration import Calibration
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.errors import UserError
from fiqa_lab.formats import bundle
from fiqa_lab.store.retired import load_calibration, retired_model


def with_calibrations_parts(
    overrides: Sequence[Override], path: Path, command: str
) -> list[Override]:
    """Returns the overrides that the calibration in ``path`` implies, followed by the user's.

    A setting that the user typed is kept. If it contradicts the calibration, that is reported as an
    error later, when the parts are built.
    """
    is_study = command == "eval"
    calibration = load_calibration(path)
    overrides = _with_retired_name(calibration, overrides)
    if bundle.names_a_bundle(path):
        return _with_bundles_parts(calibration, overrides, path, is_study)
    typed = by_key(overrides)
    recognizers_aligner = _recognizers_own_aligner(calibration, typed) if is_study else None
    if recognizers_aligner:
        typed.pop("aligner", None)  # It does not choose the scorer's aligner.
    # These are the keys that the user set. The prefix "~" deletes a key instead of setting it.
    typed_keys = {override.key for override in overrides if "~" not in override.prefix}

    implied = []
    parts = []
    for choice, fingerprints in _parts_to_restore(calibration, typed, command):
        if choice.key == "aligner" and recognizers_aligner:
            implied += _separate_aligners(calibration, choice, recognizers_aligner, overrides)
        elif choice.key not in typed:
            implied.append(choice)
        parts += fingerprints
    for part in parts:
        # A part takes the run's seed, through `seed: ${seed}` in its YAML file. If the user typed
        # a seed, the calibration's seed is left out, or the part would get that one instead.
        settings = _settings_of(part.without("seed") if "seed" in typed else part)
        files = _files_of(part, calibration, path.parent)
        implied += [override for override in (*settings, *files) if override.key not in typed_keys]
    return [*implied, *overrides]


def _recognizers_own_aligner(calibration: Calibration, typed: dict[str, Override]) -> str | None:
    """Returns the aligner for a study's recogniser, or ``None`` if it shares the scorer's.

    Args:
        typed: The user's overrides, by their keys. An aligner that the user names is for every
            network, except that ``native`` leaves the scorer its calibrated crops.
    """
    if "aligner" in typed:
        return NATIVE if typed["aligner"].items == [NATIVE] else None
    scorers_aligner = calibration.aligner.name
    if scorers_aligner in DATASET_ALIGNERS:  # The faces come located, so nothing detects them.
        return None
    choice = calibration.aligner_choice or _likely_aligner_choice(calibration)
    if choice in (scorers_aligner, FROM_BUNDLE):
        return None
    # The file may come from anyone, and may name an aligner whose YAML file only they have.
    if not isinstance(choice, str) or choice not in catalogue.choices("aligner"):
        raise UserError(
            f"The calibration gave its recogniser aligner={choice}, which is not known here. Add "
            "aligner=native to give the recogniser the crops that it was trained on."
        )
    return choice


def _likely_aligner_choice(calibration: Calibration) -> str:
    """Returns what ``aligner=`` probably was in ``calibrate``, for a file that does not say.

    If a scorer that comes with fiqa_lab had another aligner than its own, the user named that one.
    A scorer that only reads a recogniser had that recogniser's crops, whatever they were. Nothing
    else gives a choice away, so the default is then assumed.
    """
    weights = calibration.scorer.files.get("weights")
    used = calibration.aligner.name
    if calibration.scorer.reads and not weights:
        return used
    scorer = catalogue.name_of_bundled_weights("scorer", weights)
    was_named = scorer and catalogue.load("scorer", scorer).get("native", used) != used
    return used if was_named else NATIVE


def _separate_aligners(
    calibration: Calibration, for_scorer: Override, for_others: str, overrides: Sequence[Override]
) -> list[Override]:
    """Returns the overrides that give the calibration's scorer one aligner, and the rest another.

    Any that the user typed in ``overrides`` is left out.
    """
    typed = by_key(overrides)
    name = calibration.scorer.name
    implied = [Override("aligner", for_others)]
    # The scorer may run under other names, as in scorer=[small:sdd].
    scorers = [name]
    if "scorer" in typed:
        scorers = [each.name for each in typed["scorer"].choices if each.kind == name]
    implied += [Override(f"scorer.{each}.aligner", for_scorer.value, "++") for each in scorers]
    return [override for override in implied if override.key not in typed]


def _with_bundles_parts(
    calibration: Calibration, overrides: Sequence[Override], path: Path, is_study: bool
) -> list[Override]:
    """Returns the user's overrides, with those that choose a bundle's own scorer and aligner.

    For a bundle of ``swift`` and ``mtcnn``, these are ``scorer=[swift:bundle]``,
    ``scorer.swift.path=PATH`` and ``aligner=[bundle]``. The user may name the two, alone or among
    others, and ``swift`` and ``mtcnn`` then mean the bundle's. In a study whose recogniser has
    crops of its own, ``aligner`` names those, and ``scorer.swift.aligner`` is the bundle's.

    Raises:
        UserError: If the user chose only other scorers or aligners, or changed a setting of these.
    """
    name = calibration.scorer.name
    if not SCORER_NAME.fullmatch(name):  # A bundle may come from anyone, and Hydra reads this name.
        name = "gate"
    typed = by_key(overrides)
    own_parts = [
        ("scorer", name, f"{name}:{FROM_BUNDLE}"),
        ("aligner", calibration.aligner.name, FROM_BUNDLE),
    ]
    # A path with a slash gets its quotes later, and must not have them twice.
    implied = [Override(f"scorer.{name}.path", path.absolute().as_posix())]
    recognizers_aligner = _recognizers_own_aligner(calibration, typed) if is_study else None
    for group, own_name, choice in own_parts:
        for override in overrides:
            if override.key.startswith(f"{group}.{own_name}."):
                raise UserError(
                    f"{override.key} cannot be set, as {path} holds that {group} with all its "
                    "settings. Leave it out, or export another bundle."
                )
        if group == "aligner" and recognizers_aligner:
            implied.append(Override(group, recognizers_aligner))
            if recognizers_aligner != NATIVE:
                implied.append(Override(f"scorer.{name}.aligner", FROM_BUNDLE, "++"))
            continue
        chosen = typed[group].items if group in typed else [own_name]
        items = [choice if item in (own_name, FROM_BUNDLE) else item for item in chosen]
        # With aligner=native, each network gets its own aligner, and so this scorer the bundle's.
        if choice not in items and NATIVE not in items:
            with_others = ""
            if group == "scorer":
                listed = ",".join([own_name, *chosen])
                with_others = f"\nThe command eval can study them together: 'scorer=[{listed}]'."
            raise UserError(
                f"{path} holds {group}={own_name}, and its threshold means nothing for "
                f"{typed[group]}. Leave {group}= out.{with_others}"
            )
        implied.append(Override(group, f"[{','.join(items)}]"))
    others = [each for each in overrides if each.signed_key not in ("scorer", "aligner")]
    return [*implied, *others]


def _with_retired_name(calibration: Calibration, overrides: Sequence[Override]) -> list[Override]:
    """Returns the user's overrides, in which a retired scorer's former name means that scorer.

    Suppose that a release gives the scorer ``x`` new weights, and keeps the old ones as ``x_v1``. A
    command with a calibration of the old weights may still say ``scorer=[x,norm]`` or
    ``scorer.x.aligner=mtcnn``, and ``x`` is then replaced by ``x_v1``. Nothing is replaced if the
    user also chooses ``x_v1``, as one does to compare the two. If the user gives ``x`` a file of
    weights, it is the calibration's scorer that is renamed, in place, back to ``x``.
    """
    retired = retired_model(calibration.scorer)
    if retired is None:
        return list(overrides)
    old = retired.former_name
    new = retired.name
    typed = by_key(overrides)
    choices = typed["scorer"].choices if "scorer" in typed else []
    if any(override.key == f"scorer.{old}.weights" for override in overrides):
        calibration.scorer = replace(calibration.scorer, name=old)
        return list(overrides)
    if any(choice.kind == new for choice in choices):
        return list(overrides)

    def renamed(override: Override) -> Override:
        if override.key.startswith(f"scorer.{old}."):
            return replace(override, key=override.key.replace(f".{old}.", f".{new}.", 1))
        if override.key != "scorer":
            return override
        # The name must end an item, as it does in "x", "[x,norm]" and "[mine:x]".
        item = rf"(?<![\w-]){re.escape(old)}(?![\w:-])"
        return override.with_value(re.sub(item, new, override.value))

    return [renamed(override) for override in overrides]


def _parts_to_restore(
    calibration: Calibration, typed: dict[str, Override], command: str
) -> Iterator[tuple[Override, list[Fingerprint]]]:
    """Yields the calibration's scorer, recogniser and aligner, unless the user chose others.

    Each comes as the override that chooses it, and the fingerprints that hold its settings.

    Args:
        typed: The overrides that the user typed, by their keys. A list of parts that includes the
            calibration's, as ``scorer=[sdd,norm]`` may, does not count as choosing another.
    """

    def allows(key: str, name: str) -> bool:
        return key not in typed or name in typed[key].items

    scorer = calibration.scorer
    if allows("scorer", scorer.name):
        yield Override("scorer", scorer.name), [scorer]
        recognizer = scorer.reads
        own_setting = f"scorer.{scorer.name}.recognizer"
        key = own_setting if own_setting in typed else "recognizer"
        if recognizer and recognizer.name and allows(key, recognizer.name):
            yield Override("recognizer", recognizer.name), [recognizer]

    aligner = calibration.aligner
    detector = aligner.reads
    # If the calibration's data set came with its faces located, there is no detector to restore.
    # New images may be whole photographs, so they get the default aligner, unless the user says
    # otherwise. But ``export`` reads no images, and its bundle can have no other aligner.
    if detector is None or (aligner.name in DATASET_ALIGNERS and command != "export"):
        return
    if detector.name == FROM_BUNDLE:  # The threshold was chosen anew for a bundle's own parts.
        yield Override("aligner", FROM_BUNDLE), []
    elif allows("aligner", aligner.name):
        # A detector has no YAML file of its own. Its settings are in the file of the aligner that
        # is named after it. Another aligner can share them by naming that one under "detector".
        detector_name = catalogue.load("aligner", aligner.name).get("detector", aligner.name)
        yield Override("aligner", aligner.name), [aligner, replace(detector, name=detector_name)]


def _settings_of(part: Fingerprint) -> Iterator[Override]:
    """Yields an override for each of a part's settings that differs from its YAML file's."""
    defaults = catalogue.load(part.kind, part.name)
    if part.kind == "aligner":
        # Most aligners' YAML files leave `square` out, and then the Python class's default applies.
        defaults.setdefault("square", False)
    for key, value in part.settings.items():
        text = json.dumps(value, ensure_ascii=False)
        # A calibration may come from anyone, so it must not make Hydra run anything. Hydra would
        # evaluate a ${...} in a value, and would import and call whatever `_target_` names.
        is_safe = "{" not in text and key.isidentifier() and key != "_target_"
        if is_safe and value != defaults.get(key):
            yield Override(f"{part.kind}.{part.name}.{key}", text, prefix="++")


def _files_of(part: Fingerprint, calibration: Calibration, folder: Path) -> Iterator[Override]:
    """Yields an override for each of a part's files, such as its weights, that still exists.

    Args:
        calibration: Its ``files`` maps a key such as ``scorer.sdd.weights`` to a relative path.
        folder: The folder of the calibration's file, from which those paths start.
    """
    for key, relative_path in calibration.files.items():
        file = folder / relative_path
        if key.startswith(f"{part.kind}.{part.name}.") and file.exists():
            yield Override(key, str(file), prefix="++")
