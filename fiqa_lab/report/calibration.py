"""Prints what the command ``calibrate`` found: a quality threshold, and its effect on each group.

A scorer (a face quality method) rates each image, and the images below the threshold are discarded.
The user gives a ``target``: a share of images to ``discard``, an ``fnmr``, or the ``threshold``.
FNMR is the share of mated pairs (two images of one person) that the recogniser (the face
recognition network) fails to match. The recogniser has a threshold of its own, ``match_threshold``:
it matches two images if their similarity is above that.

A ``Calibration`` holds the threshold that was chosen, and its ``effects``: a first row about
everyone, and then a row for each group of people, such as women. An image has "failed" if it has no
face or no score.
"""

import pandas as pd

from fiqa_lab.core.calibration import Calibration
from fiqa_lab.metrics.support import MIN_PAIRS
from fiqa_lab.report.tables import DisplayColumns, group_names
from fiqa_lab.report.terminal import print_wrapped
from fiqa_lab.report.wording import column_with_intervals, format_column


def print_calibration(calibration: Calibration, shares_by_rule: dict[str, float]) -> None:
    """Prints the threshold, how much of each group it discards, and the FNMR if it was measured.

    ``shares_by_rule`` holds the share of the images that breaks each rule, unless that is 0.
    """
    effects = pd.DataFrame(calibration.effects)
    print_wrapped(_threshold_summary(calibration, everyone=effects.iloc[0]))
    by_rules = {}
    if calibration.rules:
        by_rules["Broke a rule"] = format_column(effects["rules_share"], ".1%")
    _print_table(
        {
            "Group": group_names(effects),
            "People": effects["people"],
            "Images": effects["images"],
            "Failed": format_column(effects["failed_share"], ".1%"),
            **by_rules,
            "Discarded": column_with_intervals(effects, "discard", ".1%"),
        }
    )
    if calibration.rules:
        shares = pd.Series([shares_by_rule.get(rule, 0.0) for rule in calibration.rules])
        _print_table(
            {
                "Rule": list(calibration.rules),
                "Limit": [f"{limit:g}" for limit in calibration.rules.values()],
                "Images that break it": format_column(shares, ".1%"),
            }
        )
    if calibration.recognizer:
        _print_fnmr(calibration, effects)


def _threshold_summary(calibration: Calibration, everyone: pd.Series) -> str:
    """Returns a few sentences on the threshold, and on the share of all images that it discards."""
    text = f"Accept a face when {calibration.scorer.name} is at least {calibration.threshold:.6g}"
    if calibration.rules:
        text += ", and it keeps the rules below"
    text += f". That discards {everyone['discard']:.1%} of these {everyone['images']:,} images"
    included = []
    if everyone["failed"]:
        included.append(f"the {everyone['failed_share']:.1%} without a face or a score")
    if everyone.get("rules_share"):
        included.append(f"the {everyone['rules_share']:.1%} that break a rule")
    if included:
        text += f", including {' and '.join(included)}"
    # Images with equal scores are kept or discarded together. So a tie can leave the discarded
    # share short of the target, if discarding the tied images too would exceed it. The text says so
    # when the shortfall is one image or more.
    target_share = calibration.target.get("discard", 0)
    if target_share - everyone["discard"] >= 1 / everyone["images"]:
        text += f". Equal scores leave together, and the next step would pass {target_share:.1%}"
    # The intervals say what to expect if the threshold is applied to other people than these.
    return f"{text}. Brackets are 95% intervals for new people."


def _print_fnmr(calibration: Calibration, effects: pd.DataFrame) -> None:
    """Prints each group's FNMR before and after the images below the threshold are discarded."""
    text = f"The FNMR of {calibration.recognizer}, at similarity {calibration.match_threshold:.3f}"
    # A quality threshold that was tuned to reach an FNMR looks too good on the people it was tuned
    # on. So for such a target, the FNMR comes from cross-validation: the threshold is chosen on
    # nine tenths of the people, and is measured on the remaining tenth, for each tenth in turn.
    if "fnmr" in calibration.target:
        text += ", with each tenth of the people judged at the threshold that the others chose"
    print_wrapped(f"{text}:")
    _print_table(
        {
            "Group": group_names(effects),
            "Before": column_with_intervals(effects, "fnmr_before", ".2%"),
            "After": column_with_intervals(effects, "fnmr_after", ".2%"),
        }
    )
    if effects[["fnmr_before", "fnmr_after"]].isna().any(axis=None):
        print_wrapped(f"An FNMR over fewer than {MIN_PAIRS} mated pairs is undefined.")


def _print_table(columns: DisplayColumns) -> None:
    print(pd.DataFrame(columns).to_string(index=False), end="\n\n")
