"""Converts a stored study to the current format, and tells whether it is the study about to run.

A study is one run of ``eval``. Its folder holds ``study.json``, ``config.yaml``, and a CSV file for
each table. Each format added something:

- Format 1 is that of releases 0.1.0 and 0.2.0.
- Format 2 added the share that each threshold really discarded, counting the images that failed.
- Format 3 added tests that are corrected for their number, and the tables of an audit of which
  groups are rejected. Formats 2 and 3 were written only between 0.2.0 and 0.3.0.
- Format 4 (0.3.0) added the study's settings and hashes, its bootstrap resamples, and the interval
  of pAUC, the area under the error curve.
- Format 5 (0.4.0) added the ``RunRecord`` of all that decided the results, and the recipe by which
  each trained scorer was made.

The conversion happens in memory, and fills in what can be recovered. Other values are left empty.
Where an earlier release sent a copy of an older study to a server, the copy has that release's
format number but the original's tables. So several steps go by which tables a study lacks.
"""

import csv
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from fiqa_lab.core.provenance.differences import CODE, WEIGHTS, Difference, setting_differences
from fiqa_lab.core.provenance.fingerprint import FOUND_FILES, HASH_SUFFIX, OWN_CODE, BuiltPart
from fiqa_lab.core.provenance.hashes import names_hash, sha256
from fiqa_lab.core.provenance.run_record import RunRecord, data_differences
from fiqa_lab.errors import NAMES_FOLLOW, UserError
from fiqa_lab.formats import released
from fiqa_lab.formats.resamples import stand_in_resamples
from fiqa_lab.formats.study_format_4 import RecipeReader, upgrade_from_format_4

FORMAT = 5
#: A study's tables, by name.
Tables = dict[str, pd.DataFrame]

#: The columns that format 3 added to each older table, as far as the report reads them.
TEST_COLUMNS = {
    "summary": "gain_low gain_high gain_p_value gain_verdict",
    "differences": "p_value verdict",
    "fairness": "verdict",
    "alignment": "steadiest p_value",
}
_AUDIT_KEYS = "recognizer aligner scorer attribute"
#: The columns of each table that format 3 added.
AUDIT_COLUMNS = {
    "gaps": f"{_AUDIT_KEYS} group discard people rate rate_others ratio ratio_low ratio_high "
    "p_value verdict images achieved threshold set_by",
    "trends": f"{_AUDIT_KEYS} discard slope slope_low slope_high p_value verdict achieved "
    "threshold set_by",
    "reasons": f"{_AUDIT_KEYS} group discard set_by reasons_by reason rejected share_of_rejected "
    "share_of_images",
    "remedies": f"{_AUDIT_KEYS} group discard measure before after change_low change_high",
}
#: Matches the start of a note of format 1 that goes on to name images or people.
NOTE_WITH_NAMES = r"^((?:Rows of|Without a row in|Images without a score in) .*?): "


def needs_every_table(stored: Collection[str]) -> bool:
    """Returns whether ``upgrade`` needs every table loaded, given the stored tables' names."""
    return "resamples" not in stored


def upgrade(
    content: dict[str, Any], tables: Tables, folder: Path, read_recipe: RecipeReader
) -> None:
    """Converts a study to the current format, by changing ``content`` and ``tables`` in place.

    Args:
        content: The parsed ``study.json``.
        tables: Those of the study's tables that were loaded.
        read_recipe: Returns how the checkpoint in a file was trained, if it says.
    """
    version = content["format"]
    stored_tables = content["tables"]
    if version == FORMAT:
        return
    about = content.setdefault("about", {})
    if version < 2:
        _upgrade_from_format_1(content, tables)
    if version < 3:
        content["notes"].append(
            f"This study is of format {version}: its tests are not corrected for their number, "
            "so no claim is made from them. Run it again for verdicts."
        )
    about["tested"] = "gaps" in stored_tables
    _add_empty_tests(tables, has_audit=about["tested"])
    if version < 4:
        _upgrade_from_format_3(content, tables, folder / "config.yaml")
    about["stand_in_resamples"] = "resamples" not in stored_tables
    if about["stand_in_resamples"]:
        tables["resamples"] = stand_in_resamples(tables, about["data"])
    upgrade_from_format_4(content, folder, read_recipe)


def _upgrade_from_format_1(content: dict[str, Any], tables: Tables) -> None:
    """Marks where notes start to name people, and adds the share that each threshold discarded."""
    notes = [re.sub(NOTE_WITH_NAMES, rf"\1.{NAMES_FOLLOW}", note) for note in content["notes"]]
    notes.append("This study is of format 1: its discard rates leave out the images that failed.")
    content["notes"] = notes

    fairness = tables["fairness"]
    keys = ["recognizer", "aligner", "scorer", "discard"]
    overall = fairness.query("attribute == 'all' and measure == 'discarded'")[[*keys, "value"]]
    achieved = overall.rename(columns={"value": "achieved"})
    tables["fairness"] = fairness.merge(achieved, how="left", on=keys)
    if "images" in tables:  # format 1's rates counted only the images that are in a pair
        tables["images"] = tables["images"].assign(counted=tables["images"]["paired"])


def _add_empty_tests(tables: Tables, has_audit: bool) -> None:
    """Adds any of format 3's columns and tables that are missing, without values.

    Formats 3 and 4 can lack such a column too, if no row had a test.
    """
    for name in TEST_COLUMNS.keys() & tables.keys():
        missing = [column for column in TEST_COLUMNS[name].split() if column not in tables[name]]
        tables[name] = tables[name].assign(**dict.fromkeys(missing, nan))
    if not has_audit:
        for name, columns in AUDIT_COLUMNS.items():
            tables[name] = pd.DataFrame(columns=columns.split())


def _upgrade_from_format_3(content: dict[str, Any], tables: Tables, config_file: Path) -> None:
    """Adds the settings from the study's config. The data's hash and pAUC's interval stay empty."""
    config = _read_config(config_file)
    settings = released.recorded_settings(config)
    configured_scorers = list(config.get("scorer", ()))

    def name_in_config(title: str) -> str:
        # In the tables, scores from a file are titled by their column in that file, and a scorer's
        # further outputs are titled "SCORER.OUTPUT".
        is_from_file = content["kinds"][title] == "external" and "file" in configured_scorers
        return "file" if is_from_file else title.partition(".")[0]

    image_names = tables["images"]["image"] if "images" in tables else []
    content["about"] |= {
        "title": settings.get("dataset.title"),
        "data": {"hash": None, "names": names_hash(image_names)},
        "settings": settings,
        "scorers": {
            title: {
                "name": name_in_config(title),
                "changed": {},
                "origin": None,
                "train_seed": None,
            }
            for title in content["kinds"]
        },
    }
    content["about"].setdefault("seed", settings.get("seed"))
    tables["summary"] = tables["summary"].assign(pauc_low=nan, pauc_high=nan)


def _read_config(path: Path) -> dict[str, Any]:
    """Returns the content of a study's ``config.yaml``, which is empty if the file is gone."""
    try:
        return dict(yaml.safe_load(path.read_bytes())) if path.exists() else {}
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged.") from error


@dataclass(frozen=True)
class StudyRun:
    """The study that is about to run, with all that is needed to compare it with a stored one.

    Attributes:
        record: All that decides its results. Format 5 is compared by this alone.
        config: Its whole config, resolved, including the parts that other settings only imply.
        parts: Its scorers, recognisers and aligners, by ``KIND.NAME``.
        has_image_rows: Whether the rows of its ``images.csv`` are single images, and not templates
            (sets of images that are compared as one).
    """

    record: RunRecord
    config: Mapping[str, Any]
    parts: Mapping[str, BuiltPart]
    has_image_rows: bool


def study_differences(about: Mapping[str, Any], folder: Path, now: StudyRun) -> list[Difference]:
    """Returns how the study about to run differs from the one in ``folder``: empty if it does not.

    A study from before format 4 always differs, as it recorded too little to tell.

    Args:
        about: The stored study's ``Results.about``, converted to the current format.
    """
    record = RunRecord.from_json(about["record"])
    if not record.partial:  # format 5
        return record.differences(now.record)
    if record.data is None:  # formats 1 to 3
        return [Difference("a release that did not record them", WEIGHTS)]

    changed_settings = setting_differences(about["settings"], _settings_as_in_format_4(now))
    changes = [_describe_changed_hash(difference) for difference in changed_settings]
    stored_config = _read_config(folder / "config.yaml")
    for built in now.parts.values():
        before = released.unrecorded_settings(built, stored_config)
        changes += setting_differences(before, released.unrecorded_settings(built, now.config))

    # Format 4 did not record the names of the data set's columns, but its images.csv has them.
    stored_columns = now.record.columns
    if now.has_image_rows and (folder / "images.csv").exists():
        stored_columns = _column_names(folder / "images.csv")[: len(now.record.columns or ())]
    stored_data = (record.data, stored_columns)
    return changes + data_differences(stored_data, (now.record.data, now.record.columns))


def _settings_as_in_format_4(now: StudyRun) -> dict[str, Any]:
    """Returns the settings and the hashes of files that 0.3.0 would have stored for this study."""
    settings = released.recorded_settings(now.config)
    for prefix, built in now.parts.items():
        files = built.fingerprint.files
        if "weights" in files:
            settings[f"{prefix}.weights{HASH_SUFFIX}"] = files["weights"]
        # One hash stood for a part's code and for the data files that it found for itself.
        code_and_data = list(released.plug_in_hashes(files).values())
        if FOUND_FILES in files:
            code_and_data.append(files[FOUND_FILES].split())
        if code_and_data:
            settings[f"{prefix}.{OWN_CODE}{HASH_SUFFIX}"] = released.versioned_hash(code_and_data)
    for key, value in list(settings.items()):
        if isinstance(value, str) and not key.startswith("dataset."):
            for path in released.files_named_in(value):
                settings.setdefault(key + HASH_SUFFIX, sha256(path))
    return settings


def _describe_changed_hash(difference: Difference) -> Difference:
    """Rewords a difference in a hash as one in a file or in code. Any other stays as it is."""
    if not difference.what.endswith(HASH_SUFFIX):
        return difference
    key = difference.what.removesuffix(HASH_SUFFIX)
    part, _, name = key.rpartition(".")
    if name == OWN_CODE:
        return Difference(f"the code or the data files of {part}", CODE)
    return Difference(f"the file of {key}", WEIGHTS)


def _column_names(path: Path) -> list[str]:
    """Returns the header of an ``images.csv``, which starts with the data set's own columns.

    Those get their original names back: the suffix that avoided a clash with one of our columns,
    and the apostrophe that kept a spreadsheet from running a name as a formula, are removed.
    """
    with path.open(encoding="utf-8", newline="") as file:
        return [name.removesuffix(" (column)").removeprefix("'") for name in next(csv.reader(file))]
