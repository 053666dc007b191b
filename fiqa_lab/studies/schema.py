"""Declares every table that a study writes, with the meaning of each column.

A study (one run of ``eval``) measures how much discarding the images that a scorer rates lowest
helps a face recogniser. The table ``NAME`` is stored as ``NAME.csv``. These terms recur:

- A *mated* pair shows one person twice, and a *non-mated* pair shows two people. A pair matches if
  its similarity is above the *match threshold*.
- The *FMR* (false match rate) is the share of non-mated pairs that match. The *FNMR* (false
  non-match rate) is the share of mated pairs that do not.
- An *error-versus-reject curve* gives the FNMR as more and more images are discarded. *pAUC* is
  the area under it up to a limit. *AUC_N* is that area, scaled so that 1 means no help, and lower
  is better.
- An *attribute*, such as sex, divides the images into *groups*, such as female and male. In a row
  about the whole data set, the attribute and the group are both ``all``.
- An *aligner* finds a face and cuts it out. An *aligned* face is also turned and scaled, so that
  its eyes, nose and mouth lie at standard places. A *cropped* face is only cut out.

Rates and shares lie between 0 and 1. An undefined figure is NaN, which is stored as an empty cell.
Confidence intervals are at 95%.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

#: One row of a table, as its values by column.
Row = dict[str, Any]
#: A study's tables by name.
Tables = dict[str, pd.DataFrame]
#: Ends the title of a scorer that sees the cropped face while the recogniser sees the aligned one.
ON_CROP_SUFFIX = "_on_crop"


@dataclass(frozen=True)
class TableSchema:
    """The columns that one table may have.

    Attributes:
        row: What one row stands for.
        columns: The meaning of each column that a new study always writes, in stored order.
        optional: The meaning of each column that only some studies write.
        prefixes: The meaning of each family of columns whose names share a prefix. For example,
            the prefix ``tar_at_`` declares ``tar_at_1e-4`` and every similar column.
    """

    row: str
    columns: Mapping[str, str]
    optional: Mapping[str, str] = field(default_factory=dict)
    prefixes: Mapping[str, str] = field(default_factory=dict)

    def declares(self, column: str) -> bool:
        """Returns whether the table may have a column of this name."""
        if column in self.columns or column in self.optional:
            return True
        return column.startswith(tuple(self.prefixes))


_RECOGNIZER = {"recognizer": "The face recogniser whose errors are measured"}
_SYSTEM = _RECOGNIZER | {"aligner": "How faces were found and cropped for the recogniser"}
_SCORER = {"scorer": "The quality method, or one of its outputs"}
_SCORER_INPUTS = {
    "probe": "The recogniser from which the scorer computes its scores, if it needs one",
    "scorer_aligner": "How faces were found and cropped for the scorer",
}
_ATTRIBUTE = {"attribute": "The label that divides the images into groups, or 'all'"}
_GROUP = _ATTRIBUTE | {"group": "The attribute's value, or 'all' for all of its groups together"}
_CONVENTION = {"convention": "How the curve is drawn: 'fixed', 'refit' or 'images'"}
_LIMIT = {"limit": "The discarded share up to which the area under the curve is taken"}
_DISCARD = {"discard": "The share of all images that the quality threshold is meant to discard"}
_ACHIEVED = {"achieved": "The share really discarded, which tied or missing scores can change"}
_SET_BY = {"set_by": "What set the quality threshold: a 'share' to discard, or a 'calibration'"}
_QUALITY_THRESHOLD = _ACHIEVED | {"threshold": "The lowest quality score that is kept"} | _SET_BY
_INTERVAL = {
    "low": "The lower end of the confidence interval",
    "high": "The upper end of the confidence interval",
}
_P_VALUE = {"p_value": "The test's p-value, corrected for the number of tests"}
_VERDICT = {
    "verdict": "'shown' (significant), 'within margin' (negligible) or 'not shown either way'"
}
_DIRECTION = {
    "direction": "The sign of a significant difference. Only a study's copy for sharing has this "
    "column, where the size of the difference is withheld for privacy"
}
_DETECTOR = {"detector": "The face detector, named by the aligner that uses it, such as 'mtcnn'"}
_MEAN_SCORES = {
    "mean_aligned": "The mean score of the aligned faces",
    "mean_cropped": "The mean score of the same faces, cropped without alignment",
}
_SCORE_CHANGE = {
    "shift_sd": "How far the mean score falls when faces are not properly aligned, in standard "
    "deviations of the aligned faces' scores",
    "spearman": "The rank correlation with the aligned scores",
}


def _interval_of(column: str) -> dict[str, str]:
    """Declares the two columns that hold the confidence interval of another."""
    return {
        f"{column}_low": f"The lower end of the confidence interval of the {column}",
        f"{column}_high": f"The upper end of the confidence interval of the {column}",
    }


SCHEMA = {
    "scores": TableSchema(
        "An image under one recogniser, aligner and scorer",
        {
            "image": "The image's name in the data set",
            **_SYSTEM,
            **_SCORER,
            **_SCORER_INPUTS,
            "status": "'ok', or why the image has no score",
            "score": "The quality score, where higher is better",
            "reasons": "The faults that lower the score, worst first, joined by semicolons",
        },
        {"broken_rules": "The gate's rules that the image breaks, if this scorer's gate has rules"},
    ),
    "verification": TableSchema(
        "A group's errors under one recogniser and aligner, before any image is discarded",
        {
            **_SYSTEM,
            **_GROUP,
            "images": "The number of images in the group",
            "people": "The number of people in the group",
            "failed": "The number of images that could not be read, or had no face or embedding",
            "failed_pairs": "The number of pairs that were lost with an unusable image",
            "mated": "The number of mated pairs that were compared",
            "non_mated": "The number of non-mated pairs that were compared",
            "threshold": "The match threshold, which is set on the whole set and serves all groups",
            "target_fmr": "The FMR that the match threshold aims at, unless it aims at an FNMR",
            "fmr": "The FMR at the match threshold",
            "false_matches": "The number of non-mated pairs that match",
            "fnmr": "The FNMR at the match threshold",
            "errors": "The number of mated pairs that do not match",
            "accuracy": "The share of right decisions, cross-validated on the data set's own folds",
        },
        optional={"rank1": "The share of query images whose nearest gallery image is their person"},
        prefixes={
            "tar_at_": "The true accept rate (1 - FNMR) at one FMR, as in 'tar_at_1e-4'",
            "accuracy_": "The accuracy on one of several lists of pairs, as in 'accuracy_LIST'",
        },
    ),
    "summary": TableSchema(
        "The area under one error-versus-reject curve, up to one limit",
        {
            **_SYSTEM,
            **_SCORER,
            **_CONVENTION,
            **_GROUP,
            **_LIMIT,
            **_SCORER_INPUTS,
            "threshold": "The match threshold at the curve's start, set on the group's own pairs",
            "mated": "The number of mated pairs at the curve's start",
            "errors": "The number of those pairs that do not match",
            "fnmr0": "The FNMR at the curve's start",
            "pauc": "The area under the curve up to the limit",
            "auc_n": "pauc / (fnmr0 * limit), so that 1 means no help and lower is better",
            **_interval_of("auc_n"),
            "auc_n_best": "The lower bound on any scorer's AUC_N, for the 'fixed' convention",
            "r_b": "The relative bias R_B: this group's AUC_N over the best group's, less one",
            "p_value": "Every two of the attribute's groups are tested for a difference in AUC_N, "
            "and this is the smallest of those p-values",
            "reason": "Why the AUC_N is undefined, or rests on too little data",
            "gain_low": "The lower end of the interval of 1 - AUC_N, the gain over chance",
            "gain_high": "The upper end of that interval",
            "gain_p_value": "The corrected p-value of the gain, for the whole set only",
            "gain_verdict": "The verdict on whether the scorer differs from chance",
            **_interval_of("pauc"),
        },
    ),
    "erc": TableSchema(
        "A point of an error-versus-reject curve",
        {
            **_SYSTEM,
            **_SCORER,
            **_CONVENTION,
            **_GROUP,
            "discard": "The share of pairs discarded so far (of images, for convention 'images')",
            "fnmr": "The FNMR of the mated pairs that are left",
            "mated": "The number of mated pairs that are left",
        },
    ),
    "differences": TableSchema(
        "Two scorers in one group, or two groups under one scorer",
        {
            **_SYSTEM,
            **_SCORER,
            **_CONVENTION,
            **_GROUP,
            **_LIMIT,
            "other_scorer": "The scorer of the second curve",
            "other_group": "The group of the second curve",
            "difference": "The first curve's AUC_N less the second's",
            **_INTERVAL,
            **_P_VALUE,
            **_VERDICT,
        },
    ),
    "fairness": TableSchema(
        "One measure of how a scorer treats a group, or all of an attribute's groups",
        {
            **_SYSTEM,
            **_SCORER,
            **_GROUP,
            "measure": "What the value measures, such as 'discarded', 'fnmr' or 'sqfr'",
            **_DISCARD,
            **_LIMIT,
            "value": "The measure's value",
            **_INTERVAL,
            **_P_VALUE,
            "reason": "Why the value is undefined or untested, or which small groups it leaves out",
            **_ACHIEVED,
            **_VERDICT,
            **_SET_BY,
        },
    ),
    "resamples": TableSchema(
        "A scorer's areas on the whole set, in one bootstrap resample of the people",
        {
            **_SYSTEM,
            **_SCORER,
            **_CONVENTION,
            **_LIMIT,
            "resample": "The resample's number, from 0",
            "auc_n": "The AUC_N in this resample",
            "pauc": "The pAUC in this resample",
        },
    ),
    "thresholds": TableSchema(
        "A quality threshold at which a scorer is audited",
        {**_SYSTEM, **_SCORER, **_SET_BY, **_DISCARD, **_QUALITY_THRESHOLD},
    ),
    "gaps": TableSchema(
        "A group's discard rate against that of the other groups, at one quality threshold",
        {
            **_SYSTEM,
            **_SCORER,
            **_GROUP,
            **_DISCARD,
            "people": "The number of people in the group",
            "rate": "The share of the group's images that is discarded",
            "rate_others": "The share of the other groups' images that is discarded",
            "ratio": "rate / rate_others",
            **_interval_of("ratio"),
            **_P_VALUE,
            **_VERDICT,
            "images": "The number of images in the group",
            **_QUALITY_THRESHOLD,
        },
        optional=_DIRECTION,
    ),
    "trends": TableSchema(
        "How the discard rate changes along an ordered attribute, at one quality threshold",
        {
            **_SYSTEM,
            **_SCORER,
            **_ATTRIBUTE,
            **_DISCARD,
            "slope": "The change in the discard rate from each group to the next",
            **_interval_of("slope"),
            **_P_VALUE,
            **_VERDICT,
            **_QUALITY_THRESHOLD,
        },
        optional=_DIRECTION,
    ),
    "score_gaps": TableSchema(
        "A group's mean quality score against that of the other groups",
        {
            **_SYSTEM,
            **_SCORER,
            **_GROUP,
            "people": "The number of the group's people who have an image with a score",
            "images": "The number of the group's images that have a score",
            "mean": "The mean score of those images",
            "mean_others": "The mean score of the other groups' images",
            "shift_sd": "mean less mean_others, in standard deviations of all the study's scores",
            **_interval_of("shift_sd"),
            **_P_VALUE,
            **_VERDICT,
        },
        optional=_DIRECTION,
    ),
    "reasons": TableSchema(
        "One reason for rejecting a group's images, at one quality threshold",
        {
            **_SYSTEM,
            **_SCORER,
            **_GROUP,
            **_DISCARD,
            **_SET_BY,
            "reasons_by": "The scorer that gave the reasons",
            "reason": "The image's worst fault, or 'failed' if it has no score, or 'none'",
            "rejected": "The number of the group's images that are rejected with this reason",
            "share_of_rejected": "That number as a share of the group's rejected images",
            "share_of_images": "That number as a share of all the group's images",
        },
    ),
    "remedies": TableSchema(
        "One measure before and after a scorer is made to discard equal shares of all groups",
        {
            **_SYSTEM,
            **_SCORER,
            **_GROUP,
            **_DISCARD,
            "measure": "'auc_n' for everyone; 'discarded', 'fnmr' or 'total_failure' for a group",
            "before": "The measure with the scores as they are",
            "after": "The measure once all groups' scores are shifted towards one distribution. "
            "Tied or missing scores can leave it as it was",
            **_interval_of("change"),
            **_SET_BY,
        },
    ),
    "images": TableSchema(
        "An image or, where the data set compares sets of images, one such set",
        {
            "image": "The image's name in the data set",
            "paired": "1 if the image is compared with others, else 0",
            "counted": "1 if the image counts in discard rates, else 0, as for a duplicate",
        },
        optional={
            "person_number": "Who is in the image, as a number, for drawing the same pairs again",
            "in_gallery": "1 if the image is in the data set's gallery, else 0",
        },
        prefixes={"": "Any other column holds the data set's own labels"},
    ),
    "pairs": TableSchema(
        "A pair that was drawn at random for one group",
        {
            **_GROUP,
            "a": "The name of the first image",
            "b": "The name of the second image",
            "mated": "1 if both images show the same person, else 0",
        },
    ),
    "draws": TableSchema(
        "A group's random draw of pairs, in a study too large to list them all",
        {
            **_GROUP,
            "mated": "The number of mated pairs that were drawn",
            "non_mated": "The number of non-mated pairs that were drawn",
            "checksum": "A hash of the pairs, by which a repeated draw is checked",
            "numpy": "The version of NumPy that drew them",
        },
    ),
    "alignment": TableSchema(
        "A scorer's scores of one group's faces, aligned and merely cropped",
        {
            **_RECOGNIZER,
            **_SCORER,
            **_DETECTOR,
            **_GROUP,
            "images": "The number of images that are compared",
            "left_out": "The number of images that lack a face or a score in some variant",
            "steadiest": "The scorer whose aligned and cropped scores have the highest rank "
            "correlation. It is given only in rows about the whole set",
            "p_value": "The corrected p-value of the difference between this scorer's rank "
            "correlation and that of the steadiest scorer",
        },
        optional={  # absent if no image at all could be compared
            **_MEAN_SCORES,
            "difference": "mean_aligned less mean_cropped",
            **_interval_of("difference"),
            **_SCORE_CHANGE,
            "threshold": "The quality threshold that rejects a given share of the aligned faces. "
            "That share is the setting alignment.discard",
            "newly_rejected": "The number of faces that pass aligned, but not cropped",
            "newly_accepted": "The number of faces that pass cropped, but not aligned",
            "flipped": "The share of faces whose decision changes either way",
        },
    ),
    "sweep": TableSchema(
        "A scorer's scores of a sample of faces under one deliberate misalignment",
        {
            **_RECOGNIZER,
            **_SCORER,
            **_DETECTOR,
            "fault": "'shift', 'rotation', 'scale' or 'landmark_noise'",
            "amount": "The size of the fault, in the units of the setting alignment.sweep",
            "images": "The number of images that have a score both with and without the fault",
            "mean": "The mean score under the fault",
            **_SCORE_CHANGE,
        },
    ),
    "published": TableSchema(
        "A figure of ours that a paper also gives",
        _RECOGNIZER,
        optional={  # which of them there are depends on the paper and the data set
            "aligner": _SYSTEM["aligner"],
            **_SCORER,
            **_DETECTOR,
            "group": "The group, or 'all'",
            "auc_n": "Our AUC_N",
            "tar_at_1e-4": "Our true accept rate at an FMR of 1e-4",
            "published": "The paper's AUC_N or true accept rate",
            "rank": "The scorer's rank by our AUC_N, where 1 is best",
            "published_rank": "The scorer's rank by the paper's AUC_N",
            **_MEAN_SCORES,
            "mean_aligned_published": "The paper's mean score of aligned faces",
            "mean_cropped_published": "The paper's mean score of cropped faces",
            "same_direction": "'yes' if cropping lowers our mean score, as it does the paper's",
            "same_order_of_distances": "'yes' if this row's camera distance has the same rank as "
            "in the paper, when the distances are sorted by mean aligned score",
        },
    ),
}


def schema_of(table: str) -> TableSchema:
    """Returns the schema of the table of this name.

    Raises:
        KeyError: If no study has such a table.
    """
    if table not in SCHEMA:
        raise KeyError(f"No study has a table '{table}'. The tables are: {', '.join(SCHEMA)}.")
    return SCHEMA[table]


def table_from_rows(table: str, rows: list[Row]) -> pd.DataFrame:
    """Builds the named table with exactly its required columns, even if there are no rows.

    A value that a row lacks becomes NaN.

    Raises:
        KeyError: If a row has a key that is not one of those columns, and so would be lost.
    """
    columns = list(schema_of(table).columns)
    unknown = set().union(*rows).difference(columns)
    if unknown:
        raise KeyError(f"The table '{table}' has no column {sorted(unknown)}.")
    return pd.DataFrame(rows, columns=columns)


def check_tables(tables: Tables) -> None:
    """Checks a new study's tables against the schema.

    Stored studies are not checked, since earlier formats have fewer columns.

    Raises:
        KeyError: If a table or a column is not declared, or a required column is missing.
    """
    for name, table in tables.items():
        schema = schema_of(name)
        unknown = [column for column in table.columns if not schema.declares(str(column))]
        if unknown:
            raise KeyError(f"The table '{name}' has columns that are not declared: {unknown}.")
        missing = [column for column in schema.columns if column not in table.columns]
        if missing:
            raise KeyError(f"The table '{name}' lacks the columns {missing}.")
