"""A study's folder, and whether a stored study is the one at hand.

| Format | Adds |
|---|---|
| 2 | The share that each threshold discarded, with the images that failed |
| 3 | Corrected tests, and the tables of an audit |
| 4 | Its settings and hashes, the resamples, and the interval of pAUC |
| 5 | Its ``RunRecord``, and the recipe of each trained scorer |

A copy that an earlier release sent to a server has that release's number and the original's
tables, so most steps here go by what the study lacks.
"""

import csv
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from math import nan
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from fiqa_lab.core.provenance.differences import CODE, WEIGHTS, Difference, differing
from fiqa_lab.core.provenance.fingerprint import FOUND_FILES, HASH, OWN_CODE, BuiltPart, Fingerprint
from fiqa_lab.core.provenance.hashes import names_hash, sha256
from fiqa_lab.core.provenance.run_record import Recipe, RunRecord, data_differences
from fiqa_lab.errors import NAMES_FOLLOW, UserError
from fiqa_lab.formats import released
from fiqa_lab.formats.resamples import stand_in_resamples

FORMAT = 5
Tables = dict[str, pd.DataFrame]
#: Gives the recipe in a checkpoint's file, if it has one.
RecipeReader = Callable[[Path], Recipe | None]

PART_PREFIXES = ("aligner.", "recognizer.", "scorer.")
#: Keys of a part's stored settings that say where it is used or found, and not what it does.
NOT_ITS_SETTINGS = ("aligner", "recognizer", "native", "detector", "variant_of", "weights")
ONNX_SETTINGS = ("size", "order", "mean", "std")
#: The settings that a part works out for itself, so a stored ``None`` says nothing of them.
UNRESOLVED = {*(f"recognizer.onnx.{key}" for key in ONNX_SETTINGS), "scorer.prefiqs.share"}
KEYS = "recognizer aligner scorer attribute"
#: The tables and columns that format 3 added, as far as the report reads them.
ADDED_IN_FORMAT_3 = {
    "summary": "gain_low gain_high gain_p_value gain_verdict",
    "differences": "p_value verdict",
    "fairness": "verdict",
    "alignment": "steadiest p_value",
}
AUDIT_TABLES = {
    "gaps": f"{KEYS} group discard people rate rate_others ratio ratio_low ratio_high p_value "
    "verdict images achieved threshold set_by",
    "trends": f"{KEYS} discard slope slope_low slope_high p_value verdict achieved "
    "threshold set_by",
    "reasons": f"{KEYS} group discard set_by reasons_by reason rejected share_of_rejected "
    "share_of_images",
    "remedies": f"{KEYS} group discard measure before after change_low change_high",
}


def needs_every_table(stored: Collection[str]) -> bool:
    """Whether a study with these tables can be migrated only as a whole."""
    return "resamples" not in stored


def upgrade(
    content: dict[str, Any], tables: Tables, folder: Path, read_recipe: RecipeReader
) -> None:
    """Brings ``study.json``'s content and the loaded tables to the current format, in place."""
    version, stored = content["format"], content["tables"]
    if version == FORMAT:
        return
    about = content.setdefault("about", {})
    if version < 2:
        _from_format_1(content, tables)
    if version < 3:
        content["notes"].append(
            f"This study is of format {version}: its tests are not corrected for their number, "
            "so no claim is made from them. Run it again for verdicts."
        )
    about["tested"] = "gaps" in stored
    _add_empty_tests(tables, about["tested"])
    if version < 4:
        _from_format_3(content, tables, folder / "config.yaml")
    about["stand_in_resamples"] = "resamples" not in stored
    if about["stand_in_resamples"]:
        tables["resamples"] = stand_in_resamples(tables, about["data"])
    _from_format_4(content, folder, read_recipe)


def _from_format_1(content: dict[str, Any], tables: Tables) -> None:
    """Marks where its notes name people, and adds the share that each threshold discarded."""
    naming = r"^((?:Rows of|Without a row in|Images without a score in) .*?): "
    notes = [re.sub(naming, rf"\1.{NAMES_FOLLOW}", note) for note in content["notes"]]
    notes.append("This study is of format 1: its discard rates leave out the images that failed.")
    content["notes"] = notes
    fairness, keys = tables["fairness"], ["recognizer", "aligner", "scorer", "discard"]
    overall = fairness.query("attribute == 'all' and measure == 'discarded'")[[*keys, "value"]]
    tables["fairness"] = fairness.merge(overall.rename(columns={"value": "achieved"}), "left", keys)
    if "images" in tables:  # its rates counted the paired images alone
        tables["images"] = tables["images"].assign(counted=tables["images"]["paired"])


def _add_empty_tests(tables: Tables, has_audit: bool) -> None:
    """Later formats, too, lack a column where no row had a test."""
    for name in ADDED_IN_FORMAT_3.keys() & tables.keys():
        lacking = [key for key in ADDED_IN_FORMAT_3[name].split() if key not in tables[name]]
        tables[name] = tables[name].assign(**dict.fromkeys(lacking, nan))
    if not has_audit:
        tables |= {name: pd.DataFrame(columns=keys.split()) for name, keys in AUDIT_TABLES.items()}


def _from_format_3(content: dict[str, Any], tables: Tables, config_file: Path) -> None:
    """Its settings are in its config. It has no hash of its data, and no interval of pAUC."""
    config = _config(config_file)
    settings, chosen = released.flat_settings(config), list(config.get("scorer", ()))

    def entry_of(title: str) -> str:
        # A file's scores are called after their columns, and further outputs `scorer.output`.
        from_file = content["kinds"][title] == "external" and "file" in chosen
        return "file" if from_file else title.partition(".")[0]

    names = tables["images"]["image"] if "images" in tables else []
    content["about"] |= {
        "title": settings.get("dataset.title"),
        "data": {"hash": None, "names": names_hash(names)},
        "settings": settings,
        "scorers": {
            title: {"name": entry_of(title), "changed": {}, "origin": None, "train_seed": None}
            for title in content["kinds"]
        },
    }
    content["about"].setdefault("seed", settings.get("seed"))
    tables["summary"] = tables["summary"].assign(pauc_low=nan, pauc_high=nan)


def _config(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(path.read_bytes())) if path.exists() else {}
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged.") from error


def _from_format_4(content: dict[str, Any], folder: Path, read_recipe: RecipeReader) -> None:
    """Rebuilds as much of its record as its settings hold."""
    about, settings = content["about"], content["about"]["settings"]
    for key in ("date", "version", "margin", "auc_margin", "arithmetic", "run_id"):
        about.setdefault(key, None)
    about.setdefault("training_data", "")
    drawn = any(key.startswith(("degradation.", "dataset.seed")) for key in settings)
    drawn = drawn or bool(settings.get("dataset.max_images"))
    about["data"]["source"] = None if drawn else about["data"]["hash"]

    prefixes = {".".join(key.split(".")[:2]) for key in settings if key.startswith(PART_PREFIXES)}
    prefixes |= {f"scorer.{scorer['name']}" for scorer in about["scorers"].values()}
    parts = {prefix: _part(prefix, settings) for prefix in sorted(prefixes)}
    for title, scorer in about["scorers"].items():
        prefix = f"scorer.{scorer['name']}"
        weights = _still_there(folder, f"{prefix}.weights", settings) if scorer["origin"] else None
        _add_origin(scorer, prefix, settings, read_recipe(weights) if weights else None)
        parts[prefix] = _with_named_file(
            parts[prefix], prefix, settings, content["trained_by"].get(title)
        )
    others = {key: value for key, value in settings.items() if not key.startswith(PART_PREFIXES)}
    about["record"] = RunRecord(parts, about["data"]["hash"], None, others, partial=True).to_json()


def _part(prefix: str, stored: Mapping[str, Any]) -> Fingerprint:
    kind, name = prefix.split(".")
    own = {k.removeprefix(f"{prefix}."): v for k, v in stored.items() if k.startswith(f"{prefix}.")}
    name = own.get("variant_of", name)
    files = {key.removesuffix(HASH): value for key, value in own.items() if key.endswith(HASH)}
    skipped = {*NOT_ITS_SETTINGS, *files, *(key + HASH for key in files)}
    if name == "file":
        skipped.add("path")
    if name == "components":
        skipped |= {
            "mesh",
            "segmenter",
            "only",
            *(key for key in own if key.startswith("sources.")),
        }
    settings = {
        key: value
        for key, value in own.items()
        if key not in skipped and not (value is None and f"{kind}.{name}.{key}" in UNRESOLVED)
    }
    if OWN_CODE in files:  # one hash of its code and its data files, unlike either of today's
        files["code and data"] = files.pop(OWN_CODE)
    return Fingerprint(kind, name, settings, files, partial=True)


def _with_named_file(
    part: Fingerprint, prefix: str, settings: Mapping[str, Any], run_id: str | None
) -> Fingerprint:
    """Before format 4, a checkpoint is known by its MLflow run, and any other file by its path."""
    files = dict(part.files)
    for key in ("weights", "path"):
        if path := settings.get(f"{prefix}.{key}"):
            files.setdefault(key, run_id or path)
    if run_id and not settings:  # its config is gone
        files["weights"] = run_id
    return replace(part, files=files)


def _still_there(folder: Path, key: str, settings: Mapping[str, Any]) -> Path | None:
    """The file that a setting named, by its path from here or from any folder above the study."""
    for start in (Path(), *folder.resolve().parents):
        path = start / (settings.get(key) or "")
        if path.is_file() and sha256(path) == settings.get(key + HASH):
            return path
    return None


def _add_origin(
    scorer: dict[str, Any], prefix: str, settings: Mapping[str, Any], recipe: Recipe | None
) -> None:
    """Replaces ``origin``: a path with a placeholder, or else a recipe's hash without its data's.

    Args:
        recipe: From the checkpoint itself, which says more than either.
    """
    origin = scorer.pop("origin")
    is_template = origin is not None and "${" in origin
    if origin and not is_template and not recipe:
        recipe = Recipe(None, origin, None)
    files = [key for key in scorer["changed"] if f"{prefix}.{key}{HASH}" in settings]
    scorer["templates"] = {files[-1]: origin} if is_template else {}
    scorer["recipe"] = recipe.to_json() if recipe else None


@dataclass(frozen=True)
class StudyRun:
    """The study at hand: its record, and what earlier formats knew a study by.

    Attributes:
        config: The whole of it, resolved, with the entries of the parts that are only implied.
        parts: By their overrides' prefix.
        has_image_rows: Whether ``images.csv`` lists the images, and not templates of them.
    """

    record: RunRecord
    config: Mapping[str, Any]
    parts: Mapping[str, BuiltPart]
    has_image_rows: bool


def differences(about: Mapping[str, Any], folder: Path, now: StudyRun) -> list[Difference]:
    """What has changed since the study in ``folder`` ran. ``about`` is its ``Results.about``."""
    record = RunRecord.from_json(about["record"])
    if not record.partial:
        return record.differences(now.record)
    if record.data is None:
        return [Difference("a release that did not record them", WEIGHTS)]
    found = list(map(_in_words, differing(about["settings"], _settings_of_format_4(now))))
    config = _config(folder / "config.yaml")
    for built in now.parts.values():
        before = released.hidden_settings(built, config)
        found += differing(before, released.hidden_settings(built, now.config))
    columns = now.record.columns
    if now.has_image_rows and (folder / "images.csv").exists():
        columns = _columns(folder / "images.csv")[: len(columns or ())]
    return found + data_differences((record.data, columns), (now.record.data, now.record.columns))


def _settings_of_format_4(now: StudyRun) -> dict[str, Any]:
    settings = released.flat_settings(now.config)
    for prefix, built in now.parts.items():
        files = built.fingerprint.files
        if "weights" in files:
            settings[f"{prefix}.weights{HASH}"] = files["weights"]
        code = list(released.code(files).values())
        if FOUND_FILES in files:
            code.append(files[FOUND_FILES].split())
        if code:
            settings[f"{prefix}.{OWN_CODE}{HASH}"] = released.key(code)
    for key, value in list(settings.items()):
        if isinstance(value, str) and not key.startswith("dataset."):
            for path in released.named_files(value):
                settings.setdefault(key + HASH, sha256(path))
    return settings


def _in_words(difference: Difference) -> Difference:
    """Names the file or the code, where it is a hash that differs."""
    if not difference.what.endswith(HASH):
        return difference
    key = difference.what.removesuffix(HASH)
    part, _, name = key.rpartition(".")
    if name == OWN_CODE:
        return Difference(f"the code or the data files of {part}", CODE)
    return Difference(f"the file of {key}", WEIGHTS)


def _columns(path: Path) -> list[str]:
    """The data set's own columns come first, some of them renamed to make way for ours."""
    with path.open(encoding="utf-8", newline="") as file:
        return [name.removesuffix(" (column)").removeprefix("'") for name in next(csv.reader(file))]
