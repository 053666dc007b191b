"""From the words that a user types to Hydra's overrides."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fiqa_lab import config
from fiqa_lab.config import GROUPS, PARTS
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.errors import UserError, unknown

if TYPE_CHECKING:
    from fiqa_lab.core.calibration import Calibration

#: These values are taken as typed, where Hydra would read a sweep, a number or an error.
TEXT = re.compile(
    r"input|out|calibration|contact_sheet|save_frames|mlflow\.experiment"
    r"|dataset(\.parts\.\w+)?\.(root|path|attributes|split|title)"
    r"|\w+\.[^.]+\.weights|scorer\.file\.path|model(\..+)?\.(opinions|references|start)"
)
#: Where a key added with ``+`` reaches a class, which refuses it if it is unknown.
OPEN_ENDED = (*PARTS, "dataset", "model", "trainer", "hydra")
#: Carries ``mlflow.uri`` past Hydra, which prints and saves overrides, passwords included.
URI_VARIABLE = "FIQA_LAB_URI_OVERRIDE"


def prepared(words: Sequence[str]) -> list[str]:
    """The user's overrides, after those that a calibration or a model's file name implies."""
    typed = {key: config.unquoted(value) for key, _, value in (w.partition("=") for w in words)}
    implied: list[str] = []
    if typed.get("calibration", "null") != "null":
        from fiqa_lab.formats.calibration import load  # NumPy would slow every other start

        stored = load(path := Path(typed["calibration"]).expanduser())
        name = stored.scorer.name
        now = config.bundled_as("scorer", stored.scorer.files.get("weights"))
        if now and f"scorer.{name}.weights" not in typed:
            stored.scorer = replace(stored.scorer, name=now)
            if typed.get("scorer") == name:
                words, typed["scorer"] = [w for w in words if not w.startswith("scorer=")], now
        # A setting that the user typed stands, and the calibration then checks it.
        own = tuple(f"++{key.lstrip('+')}=" for key in typed)
        implied += [w for w in _of_calibration(stored, path, typed) if not w.startswith(own)]
    if typed.get("model") in config.own_models():
        implied.append(f"model.name={typed['model']}")
    if typed.get("dataset", "").startswith("[") and len(_names(typed["dataset"])) > 1:
        words = list(_of_several(words, _names(typed["dataset"])))
    if renamed := [word.removeprefix("names.") for word in words if word.startswith("names.")]:
        # A list, since a name may hold what Hydra's keys may not.
        words = [word for word in words if not word.startswith("names.")]
        implied.append(f"names=[{','.join(map(config.quoted, renamed))}]")
    if ":" in typed.get("scorer", ""):
        words = list(_of_named_scorers(words, _names(typed["scorer"])))
    return [_prepare(word) for word in (*implied, *words)]


def _of_several(words: Sequence[str], listed: list[str]) -> Iterator[str]:
    """``dataset=[lfw,mine:folder]`` makes parts, with settings like ``dataset.mine.root``."""
    kinds = {name.partition(":")[0]: name.rpartition(":")[2] for name in listed}
    if len(kinds) < len(listed) or not all(map(str.isidentifier, kinds)):
        raise UserError("Give each data set a name of its own: 'dataset=[old:folder,new:folder]'.")
    for word in words:
        key = word.partition("=")[0].lstrip("+").split(".")
        if key == ["dataset"]:
            yield "dataset=several"
            for name, kind in kinds.items():
                if kind in ("demo", "several") or not config.load("dataset", kind):
                    raise UserError(f"dataset={kind} cannot be joined with others.")
                yield f"+dataset@dataset.parts.{name}={kind}"
        elif key[0] == "dataset" and len(key) > 2:
            yield word.replace("dataset.", "dataset.parts.", 1)
        elif key[0] == "dataset" and key[1] not in ("title", *config.load("dataset", "several")):
            raise UserError(
                f"Say whose {key[1]} it is, as in dataset.{next(iter(kinds))}.{key[1]}."
            )
        else:
            yield word


def _of_named_scorers(words: Sequence[str], listed: list[str]) -> Iterator[str]:
    """``scorer=[norm,small:sdd]`` adds a scorer ``small``, with settings like ``sdd``'s."""
    named = [name.partition(":")[::2] for name in listed if ":" in name]
    yield f"scorer=[{','.join(name for name in listed if ':' not in name)}]"
    taken = set(config.choices("scorer"))
    for name, method in named:
        if name in taken or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
            raise UserError(
                f"'{name}' cannot name a scorer: take an unused name of letters, digits, _ and -."
            )
        taken.add(name)
        config.load("scorer", method)
        yield f"+scorer@scorer.{name}={method}"
        yield f"++scorer.{name}.{config.METHOD}={method}"
    yield from (word for word in words if not word.startswith("scorer="))


def _names(value: str) -> list[str]:
    return [name.strip(" '\"") for name in re.sub(r"[][]", "", value).split(",") if name.strip()]


def _is_text(key: str, value: str) -> bool:
    """A plug-in's setting is text where it looks like a path, and its YAML gives no number."""
    group, *rest = key.split(".")
    if TEXT.fullmatch(key):
        return True
    if group not in (*PARTS, "model", "dataset") or not rest or value.startswith(("[", "{", "$")):
        return False
    known = group in PARTS and rest[0] in config.choices(group)
    default = config.load(group, rest[0]).get(rest[-1]) if known else None
    pathlike = "/" in value or os.path.exists(value)
    return pathlike and isinstance(default, str | None)


def _value(key: str, value: str) -> str:
    if key == "mlflow.uri":
        if value != (reference := f"${{oc.env:{URI_VARIABLE}}}"):
            os.environ[URI_VARIABLE] = config.unquoted(value)
        return reference
    if key in ("groups", "model.equalize", "scorers", "curves"):
        return f"[{','.join(map(config.quoted, _names(value)))}]"
    if key in GROUPS:
        for name in _names(value):
            config.load(key, name)  # which refuses a name that does not exist
    return config.quoted(value) if _is_text(key, value) else value


def _prepare(word: str) -> str:
    key, _, value = word.partition("=")
    name = key.lstrip("+~")
    parts = name.split(".")
    if not parts[0].startswith(OPEN_ENDED) and name not in GROUPS:
        key = key.lstrip("+")  # a new key here would be read by nothing
    if name in GROUPS and name not in PARTS and re.search(r"\[[^]]*,", value):
        raise UserError(
            f"{name} takes one name, not {value}. For a run of each: "
            f"{name}={value.strip('[]')} --multirun"
        )
    if value != "null":
        value = _value(name, value)
    implied = parts[0] in ("recognizer", "aligner") or parts[:2] == ["scorer", "components"]
    if key == name and implied and len(parts) == 3:
        # These may be implied by another setting, and so be unknown to Hydra.
        if parts[2] not in (settings := config.load(*parts[:2])):
            known = settings.keys() - config.DESCRIPTIONS
            raise unknown(f"setting of {parts[0]} {parts[1]}", parts[2], known)
        key = f"++{key}"
    if key == name and ((parts[0] == "model" and len(parts) == 2) or key == "dataset.title"):
        key = f"++{key}"  # it stands in a preset, or is left at its default
    return f"{key}={value}"


def _of_calibration(stored: "Calibration", path: Path, typed: dict[str, str]) -> Iterator[str]:
    """Its scorer, probe and aligner with their settings, except where the user names others."""
    scorer, aligner, probe = stored.scorer, stored.aligner, stored.scorer.reads
    chosen = []
    if typed.get("scorer", scorer.name) == scorer.name:
        yield f"scorer={scorer.name}"
        chosen.append(scorer)
        named = typed.get(f"scorer.{scorer.name}.recognizer") or typed.get("recognizer")
        if probe and probe.name and named in (None, probe.name):
            yield f"recognizer={probe.name}"
            chosen.append(probe)
    # Ready crops belonged to the calibration's data set, and say nothing of these images.
    is_ready = aligner.name in ("none", "landmarks")
    if typed.get("aligner", aligner.name) == aligner.name and aligner.reads and not is_ready:
        yield f"aligner={aligner.name}"
        detector = config.load("aligner", aligner.name).get("detector", aligner.name)
        chosen += [aligner, replace(aligner.reads, name=detector)]
    for part in chosen:
        # The user's own `seed` reaches each part through its YAML.
        yield from _settings_of(part.without("seed") if "seed" in typed else part)
        for setting, file in stored.files.items():
            is_its = setting.startswith(f"{part.kind}.{part.name}.")
            if is_its and (path.parent / file).exists():
                yield f"++{setting}={path.parent / file}"


def _settings_of(part: Fingerprint) -> Iterator[str]:
    """The overrides that give a part the settings of this fingerprint."""
    entry = config.load(part.kind, part.name)
    unset = {"square": False} if part.kind == "aligner" else {}
    for key, value in part.settings.items():
        text = json.dumps(value, ensure_ascii=False)
        # A file must not bring in interpolations or classes.
        is_safe = "{" not in text and key.isidentifier() and key != "_target_"
        if is_safe and value != (unset | entry).get(key):
            yield f"++{part.kind}.{part.name}.{key}={text}"
