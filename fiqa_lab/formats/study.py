"""Converts a stored study to the current format, and tells whether it equals the one about to run.

A study is one run of ``eval``. It tests how far scorers (face quality methods) lower the errors of
recognisers (face recognition networks) by discarding the images below a quality threshold. Its
folder holds ``study.json``, ``config.yaml``, and a CSV file for each table. Each format added
something:

- Format 1 is that of releases 0.1.0 and 0.2.0.
- Format 2 added the share that each threshold really discarded, counting images without a score.
- Format 3 added statistical tests with a correction for multiple comparisons. It also added the
  *audit*: four tables that show whether some groups of people are rejected more often than others.
  Formats 2 and 3 were written only between releases 0.2.0 and 0.3.0.
- Format 4 (0.3.0) added the study's settings and hashes, its bootstrap resamples, and the
  confidence interval of pAUC, the area under the curve of the error rate.
- Format 5 added a ``RunRecord``, which lists the settings, files and data that the results
  depend on. It also added each trained scorer's *recipe*, which says how it was trained. It was
  written only between releases 0.3.0 and 0.4.0.
- Format 6 (0.4.0) added the tables ``score_gaps`` and ``thresholds``, and says in every row at a
  quality threshold whether that threshold is a calibration's. It also added the *setup*, from which
  the command to retrain a scorer is written.
- Format 7 added each scorer's costs (its time, parameters and multiply-adds). A study whose report
  shows faces also has a file with a few faces for each scorer, which ``face_strips.py`` describes.
  A recipe may have ``influences``, which say which recognisers its training really used.

The conversion happens in memory, and fills in what can be recovered. Other values are left empty.

The format number can overstate what a study holds. When 0.3.0 uploaded an older study to an MLflow
server, for example, it labelled the copy as format 4 but added no tables. So some steps check which
tables are stored, and not the number.
"""

import csv
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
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
from fiqa_lab.formats.detector_settings import fill_in_added_settings
from fiqa_lab.formats.resamples import stand_in_resamples
from fiqa_lab.formats.study_format_4 import RecipeReader, upgrade_from_format_4
from fiqa_lab.formats.study_format_5 import SOURCE_TABLES, UPGRADED_TABLES, upgrade_from_format_5
from fiqa_lab.formats.study_setup import add_setup

FORMAT = 7
#: The settings that format 6 added, with their defaults.
FORMAT_6_SETTINGS = {"audit.score_margin": 0.2}
#: A study's tables, by name.
Tables = dict[str, pd.DataFrame]

#: The columns that format 3 added to each older table. Only those that a report needs are listed.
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
#: Some of format 1's notes (remarks for the reader) go on to name images or people. This matches
#: such a note up to its first colon, as in "Rows of q.csv that match no image in use: ".
NOTE_WITH_NAMES = r"^((?:Rows of|Without a row in|Images without a score in) .*?): "


def tables_to_read(content: Mapping[str, Any], wanted: Collection[str] | None) -> set[str]:
    """Returns the tables to read, so that ``upgrade`` can give the wanted ones in today's format.

    Args:
        content: The parsed ``study.json``.
        wanted: The tables that the caller needs, or ``None`` for all of them.
    """
    stored = set(content["tables"])
    # A study without the table "resamples" is so old that what it lacks is rebuilt from all others.
    if wanted is None or "resamples" not in stored:
        return stored
    if content["format"] < 6 and set(wanted) & UPGRADED_TABLES:
        return {*wanted, *SOURCE_TABLES}
    return set(wanted)


def upgrade(
    content: dict[str, Any], tables: Tables, folder: Path, read_recipe: RecipeReader
) -> None:
    """Converts a study to the current format, by changing ``content`` and ``tables`` in place.

    Args:
        content: The parsed ``study.json``.
        tables: Those of the study's tables that were loaded.
        folder: The study's folder.
        read_recipe: Given the path of a scorer's checkpoint, returns the recipe in it, if any.
    """
    fill_in_added_settings(content.get("about"))
    if content["format"] < 5:
        _upgrade_to_format_5(content, tables, folder, read_recipe)
    if content["format"] < 6:
        upgrade_from_format_5(content, tables)
    if content["format"] == 5:  # Earlier formats do not say how the faces were cropped.
        add_setup(content["about"])
    if content["format"] < 7:
        content["about"]["costs"] = []


def _upgrade_to_format_5(
    content: dict[str, Any], tables: Tables, folder: Path, read_recipe: RecipeReader
) -> None:
    """Converts a study of format 1 to 4 to format 5. It takes the arguments of ``upgrade``."""
    version = content["format"]
    stored_tables = content["tables"]
    about = content.setdefault("about", {})  # facts about the run, such as its settings and seed
    if version < 2:
        _upgrade_from_format_1(content, tables)
    if version < 3:
        content["notes"].append(
            f"This study is of format {version}: its tests are not corrected for their number, "
            "so no claim is made from them. Run it again for verdicts."
        )
    # Format 3 added the tests and the audit together. So a study holds the results of statistical
    # tests exactly if it has the audit's table "gaps".
    about["tested"] = "gaps" in stored_tables
    _add_empty_tests(tables, has_audit=about["tested"])
    if version < 4:
        _upgrade_from_format_3(content, tables, folder / "config.yaml")
    # If the bootstrap resamples were not stored, stand-ins are simulated from the stored intervals.
    about["stand_in_resamples"] = "resamples" not in stored_tables
    if about["stand_in_resamples"]:
        tables["resamples"] = stand_in_resamples(tables, about["data"])
    upgrade_from_format_4(content, folder, read_recipe)


def _upgrade_from_format_1(content: dict[str, Any], tables: Tables) -> None:
    """Adds what format 2 introduced: a marker in the notes, and the share really discarded.

    A note is a remark for the reader, and may end with a list of people or images. The marker
    ``NAMES_FOLLOW`` goes before that list, so that the names can be cut off before sharing.
    """
    notes = [re.sub(NOTE_WITH_NAMES, rf"\1.{NAMES_FOLLOW}", note) for note in content["notes"]]
    notes.append("This study is of format 1: its discard rates leave out the images that failed.")
    content["notes"] = notes

    # "discard" is the share that a threshold was meant to discard. The share that it did discard is
    # in the row about everyone, and is copied into a new column of every row, "achieved".
    fairness = tables["fairness"]
    keys = ["recognizer", "aligner", "scorer", "discard"]
    overall = fairness.query("attribute == 'all' and measure == 'discarded'")[[*keys, "value"]]
    achieved = overall.rename(columns={"value": "achieved"})
    tables["fairness"] = fairness.merge(achieved, how="left", on=keys)
    # The column "counted" marks the images that count in discard rates. In format 1, those were
    # the images that are in a pair, which the column "paired" marks.
    if "images" in tables:
        tables["images"] = tables["images"].assign(counted=tables["images"]["paired"])


def _add_empty_tests(tables: Tables, has_audit: bool) -> None:
    """Adds the columns and tables of format 3 that are missing, without any values.

    Even a study of format 3 or 4 can lack such a column, if none of its rows was tested.
    """
    for name in TEST_COLUMNS.keys() & tables.keys():
        missing = [column for column in TEST_COLUMNS[name].split() if column not in tables[name]]
        tables[name] = tables[name].assign(**dict.fromkeys(missing, nan))
    if not has_audit:
        for name, columns in AUDIT_COLUMNS.items():
            tables[name] = pd.DataFrame(columns=columns.split())


def _upgrade_from_format_3(content: dict[str, Any], tables: Tables, config_file: Path) -> None:
    """Adds what format 4 introduced: the settings, taken from the study's config, and its scorers.

    The data's hash and pAUC's confidence interval cannot be recovered, and stay empty.
    """
    config = _read_config(config_file)
    settings = released.recorded_settings(config)
    configured_scorers = list(config.get("scorer", ()))
    kind_by_title = content["kinds"]  # each scorer's kind, which is "external" for imported scores

    def name_in_config(title: str) -> str:
        # A scorer's title in the tables may differ from its name in the config. The scorer "file"
        # imports scores, which are titled by their column in the imported file. And a scorer with
        # several outputs has titles such as "components.sharpness".
        is_from_file = kind_by_title[title] == "external" and "file" in configured_scorers
        return "file" if is_from_file else title.partition(".")[0]

    image_names = tables["images"]["image"] if "images" in tables else []
    content["about"] |= {
        "title": settings.get("dataset.title"),
        "data": {"hash": None, "names": names_hash(image_names)},
        "settings": settings,
        "scorers": {
            title: {
                "name": name_in_config(title),
                # The older formats did not record the rest.
                "changed": {},  # the scorer's settings that the user changed
                "origin": None,  # which training its weights came from
                "train_seed": None,
            }
            for title in kind_by_title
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
        record: The settings, files and data that its results depend on. A stored study of format 5
            or later is compared with this alone. The other fields are needed only for format 4.
        config: Its whole config, with placeholders such as ``${seed}`` filled in. It also covers
            what the user did not name, such as a recogniser's default aligner (which crops faces).
        parts: Its scorers, recognisers and aligners, by keys such as ``scorer.swift``.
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
    # A finished study from before format 6 stays finished, unless the user changes a new setting.
    record = replace(record, settings=FORMAT_6_SETTINGS | dict(record.settings))
    if not record.partial:  # Whole records came with format 5. Older ones are partly rebuilt.
        return record.differences(now.record)
    if record.data is None:  # Formats 1 to 3 recorded no hashes, of the data or of the weights.
        return [Difference("a release that did not record them", WEIGHTS)]

    # The rest is for format 4. First come the settings and hashes that it recorded.
    changed_settings = setting_differences(
        FORMAT_6_SETTINGS | about["settings"], _settings_as_in_format_4(now)
    )
    changes = [_describe_changed_hash(difference) for difference in changed_settings]
    # It failed to record a few settings, but those are in its config.
    stored_config = _read_config(folder / "config.yaml")
    for built in now.parts.values():
        before = released.unrecorded_settings(built, stored_config)
        changes += setting_differences(before, released.unrecorded_settings(built, now.config))

    # Last comes the data. Format 4 did not record the names of the data set's columns of labels.
    # They are read from images.csv if possible, and otherwise assumed to be unchanged.
    stored_columns = now.record.columns
    if now.has_image_rows and (folder / "images.csv").exists():
        header = _column_names(folder / "images.csv")
        stored_columns = header[: len(now.record.columns or ())]  # our own columns follow these
    stored_data = (record.data, stored_columns)  # the data's hash, and its columns' names
    present_data = (now.record.data, now.record.columns)
    return changes + data_differences(stored_data, present_data)


def _settings_as_in_format_4(now: StudyRun) -> dict[str, Any]:
    """Returns the settings and the hashes of files that 0.3.0 would have stored for this study."""
    settings = released.recorded_settings(now.config)
    for prefix, built in now.parts.items():
        files = built.fingerprint.files
        if "weights" in files:
            settings[f"{prefix}.weights{HASH_SUFFIX}"] = files["weights"]
        # Release 0.3.0 stored one joint hash of two things: the code of a user's plug-in, and any
        # files that the part loads but no setting names, such as an ONNX model's separate data.
        code_and_data = list(released.plug_in_hashes(files).values())
        if FOUND_FILES in files:
            code_and_data.append(files[FOUND_FILES].split())
        if code_and_data:
            settings[f"{prefix}.{OWN_CODE}{HASH_SUFFIX}"] = released.versioned_hash(code_and_data)
    # It also stored the hash of the file that any other setting names, except for ``dataset.*``.
    for key, value in list(settings.items()):
        if isinstance(value, str) and not key.startswith("dataset."):
            for path in released.files_named_in(value):
                settings.setdefault(key + HASH_SUFFIX, sha256(path))
    return settings


def _describe_changed_hash(difference: Difference) -> Difference:
    """Rewords a changed hash for the user. Any other difference is returned as it is.

    For example, ``scorer.mine.weights_sha256`` becomes "the file of scorer.mine.weights".
    """
    if not difference.what.endswith(HASH_SUFFIX):
        return difference
    key = difference.what.removesuffix(HASH_SUFFIX)
    part, _, name = key.rpartition(".")
    if name == OWN_CODE:
        return Difference(f"the code or the data files of {part}", CODE)
    return Difference(f"the file of {key}", WEIGHTS)


def _column_names(path: Path) -> list[str]:
    """Returns the header of an ``images.csv``, which starts with the data set's own columns.

    Two changes that were made on writing are undone. A name that clashed with one of our columns
    got the suffix " (column)". A name that a spreadsheet would run as a formula got an apostrophe
    in front.
    """
    with path.open(encoding="utf-8", newline="") as file:
        return [name.removesuffix(" (column)").removeprefix("'") for name in next(csv.reader(file))]
