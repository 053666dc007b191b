"""Converts a study from format 5, which no release wrote, to format 6 (release 0.4.0).

A study is one run of ``eval``. It audits scorers (face quality methods) at several quality
thresholds: those that discard 5%, 10% and 20% of the images, and any that the user stored in a
*calibration*. The column ``set_by`` tells the two kinds apart. Format 6 adds:

- the table ``score_gaps``, which tests the groups' mean scores. It gets no rows here;
- the table ``thresholds``, which lists the audited thresholds;
- the column ``set_by`` in the tables ``fairness`` and ``remedies``;
- five keys in ``about``, the study's description: ``demo``, ``score_margin``,
  ``simulated_attributes``, ``constant_scorers`` and ``hidden_gaps``.

All stored rows stay, and so do their verdicts.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

#: The tables that are rebuilt from each other, and the stored ones that must be read for that.
UPGRADED_TABLES = {"thresholds", "fairness", "remedies"}
SOURCE_TABLES = ("fairness", "gaps", "trends", "reasons", "remedies")

SCORER_KEYS = ["recognizer", "aligner", "scorer"]
THRESHOLD_COLUMNS = [*SCORER_KEYS, "set_by", "discard", "achieved", "threshold"]
SCORE_GAP_COLUMNS = [
    *(*SCORER_KEYS, "attribute", "group", "people", "images", "mean", "mean_others"),
    *("shift_sd", "shift_sd_low", "shift_sd_high", "p_value", "verdict"),
]
#: The shares to discard at which format 5 audited a scorer, and those at which it filled the table
#: ``fairness``. A calibration added its own share to both, but to the second only if it was new.
AUDITED_SHARES = (0.05, 0.1, 0.2)
FAIRNESS_SHARES = np.arange(11) / 20
#: Matches the note on nearly constant scorers, and captures their names.
CONSTANT_NOTE = r"(.+) gives? nearly every image the same score\."
#: Matches the attribute ``condition``, alone or in an intersection such as ``sex*condition``.
CONDITION_ATTRIBUTE = r"(^|\*)\s*condition\s*($|[*:])"


def upgrade_from_format_5(content: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    """Adds what format 6 introduced to a parsed ``study.json`` and its tables, in place."""
    about = content["about"]
    about["demo"] = about["settings"].get("dataset.name") == "demo"
    about["score_margin"] = None
    about["simulated_attributes"] = _simulated_attributes(content, tables)
    about["constant_scorers"] = _constant_scorers(content)
    tables["score_gaps"] = pd.DataFrame(columns=SCORE_GAP_COLUMNS)
    if "summary" in tables:  # The interval of the gain could pass 100%, which no gain can.
        gain_high = tables["summary"]["gain_high"]
        tables["summary"] = tables["summary"].assign(gain_high=gain_high.mask(gain_high > 1, 1))
    if not tables.keys() >= set(SOURCE_TABLES):  # the caller wants none of the tables below
        return
    about["hidden_gaps"] = _hidden_gaps(tables)
    thresholds = _thresholds(tables, has_audit=about["tested"])
    calibrations = thresholds[thresholds["set_by"] == "calibration"]
    tables["thresholds"] = thresholds
    tables["fairness"] = _fairness_with_set_by(tables["fairness"], calibrations)
    # A scorer's remedy was measured at its calibration if it had one.
    is_calibrated = _matches(tables["remedies"], calibrations, SCORER_KEYS)
    tables["remedies"] = _with_set_by(tables["remedies"], is_calibrated)


def _matches(table: pd.DataFrame, others: pd.DataFrame, keys: list[str]) -> np.ndarray:
    """Marks the table's rows that agree with some row of ``others`` in all of ``keys``."""
    known = set(others[keys].itertuples(index=False, name=None))
    return np.array([row in known for row in table[keys].itertuples(index=False, name=None)], bool)


def _with_set_by(table: pd.DataFrame, is_calibrated: np.ndarray) -> pd.DataFrame:
    """Returns the table with the column ``set_by``, which is empty in rows without a threshold."""
    set_by = np.where(is_calibrated, "calibration", "share")
    return table.assign(set_by=np.where(table["discard"].isna(), "", set_by))


def _simulated_attributes(
    content: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> list[str]:
    """Returns the attributes that name the simulated faults of the demo, or of ``degradation``."""
    settings = content["about"]["settings"]
    is_simulated = (
        content["about"]["demo"]
        or any(key.startswith("degradation.") for key in settings)
        or content["dataset"].endswith("simulated faults)")
    )
    if not is_simulated:
        return []
    if "verification" in tables:
        attributes = list(tables["verification"]["attribute"].unique())
    else:  # that table was not read, so the names come from the settings
        groups = settings.get("groups")
        listed = settings.get("usual_groups", []) if groups is None else groups
        attributes = [str(name).strip().lower() for name in np.atleast_1d(listed)]
    return [name for name in attributes if re.search(CONDITION_ATTRIBUTE, name)]


def _constant_scorers(content: Mapping[str, Any]) -> list[str]:
    """Returns the scorers that a note names as giving nearly every image the same score."""
    for note in content["notes"]:
        match = re.fullmatch(CONSTANT_NOTE, note)
        if match:  # A name may hold a comma itself, so the known names are sought in the list.
            return [name for name in content["kinds"] if f", {name}, " in f", {match[1]}, "]
    return []


def _hidden_gaps(tables: Mapping[str, pd.DataFrame]) -> list[dict[str, str]]:
    """Returns each scorer and attribute whose significant gaps a copy for sharing left out.

    The table ``remedies`` has an AUC_N row for each scorer and attribute with a significant gap or
    trend. That row names no group, so a copy for sharing kept it. If the copy has no significant
    row to go with it, the finding was left out.
    """
    keys = [*SCORER_KEYS, "attribute"]
    remedied = tables["remedies"].query("measure == 'auc_n'")
    for name in ("gaps", "trends"):
        remedied = remedied[~_matches(remedied, tables[name].query("verdict == 'shown'"), keys)]
    return [dict(zip(keys, row, strict=True)) for row in remedied[keys].to_numpy()]


def _thresholds(tables: Mapping[str, pd.DataFrame], has_audit: bool) -> pd.DataFrame:
    """Returns the table ``thresholds``.

    The table ``gaps`` holds all of it, but has no rows in a study without groups. The shares then
    come from ``fairness``, and the thresholds' own values stay empty.

    Args:
        has_audit: Whether the study is recent enough to have taken a calibration.
    """
    if len(tables["gaps"]):
        return tables["gaps"][THRESHOLD_COLUMNS].drop_duplicates(ignore_index=True)
    keys = [*SCORER_KEYS, "discard"]
    overall = tables["fairness"].query("attribute == 'all'")
    steps = overall.query("measure == 'discarded'")
    # A calibration shows in a share of its own, in the table "reasons", or in a second FMR ratio at
    # 20%. One that discarded exactly a multiple of 5% may have left no such trace.
    is_calibrated = ~steps["discard"].isin(FAIRNESS_SHARES).to_numpy() & has_audit
    is_calibrated |= _matches(steps, tables["reasons"].query("set_by == 'calibration'"), keys)
    ratios = overall.query("measure == 'fmr_ratio'")
    is_calibrated |= _matches(
        steps, ratios[ratios.duplicated(keys) | (ratios["discard"] != 0.2)], keys
    )
    by_share = steps[steps["discard"].isin(AUDITED_SHARES)].assign(set_by="share")
    by_calibration = steps[is_calibrated].assign(set_by="calibration")
    rows = pd.concat([by_share, by_calibration], ignore_index=True)
    return rows.assign(threshold=np.nan)[THRESHOLD_COLUMNS]


def _fairness_with_set_by(fairness: pd.DataFrame, calibrations: pd.DataFrame) -> pd.DataFrame:
    """Returns the table ``fairness`` with the column ``set_by``.

    If a calibration discarded exactly a multiple of 5%, one row served both it and that share. Such
    a row is now repeated for the calibration, at the end of the table.

    Args:
        calibrations: The rows of the table ``thresholds`` that come from a calibration.
    """
    keys = [*SCORER_KEYS, "discard"]
    at_calibration = _matches(fairness, calibrations, keys)
    serves_both = at_calibration & fairness["discard"].isin(FAIRNESS_SHARES).to_numpy()
    # The FMR ratio always had rows of its own: one at 20%, followed by one for the calibration.
    is_ratio = (fairness["measure"] == "fmr_ratio").to_numpy()
    is_first_ratio = is_ratio & ~fairness.duplicated([*keys, "measure"]).to_numpy()
    is_share = np.where(is_ratio, is_first_ratio & (fairness["discard"] == 0.2), serves_both)
    labelled = _with_set_by(fairness, at_calibration & ~is_share)
    repeated = labelled[serves_both & ~is_ratio].assign(set_by="calibration")
    return pd.concat([labelled, repeated], ignore_index=True)
