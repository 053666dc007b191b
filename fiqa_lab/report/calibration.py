"""What ``calibrate`` prints: what a threshold does to these images, and to new people's."""

import pandas as pd

from fiqa_lab.core.calibration import Calibration
from fiqa_lab.metrics.support import LEAST_PAIRS
from fiqa_lab.report import tables
from fiqa_lab.report.terminal import say
from fiqa_lab.report.wording import with_intervals


def describe(calibration: Calibration) -> None:
    rows = pd.DataFrame(calibration.effects)
    everyone, target = rows.iloc[0], calibration.target
    text = (
        f"Accept a face when {calibration.scorer.name} is at least {calibration.threshold:.6g}. "
        f"That discards {everyone['discard']:.1%} of these {everyone['images']:,} images"
    )
    if everyone["failed"]:
        text += f", including the {everyone['failed_share']:.1%} without a face or a score"
    if target.get("discard", 0) - everyone["discard"] >= 1 / everyone["images"]:
        text += (
            f". Equal scores leave together, and the next step would pass {target['discard']:.1%}"
        )
    text += ". Brackets are 95% intervals for new people."
    columns = {
        "Group": tables.group_names(rows),
        "People": rows["people"],
        "Images": rows["images"],
        "Failed": tables.text(rows["failed_share"], ".1%"),
        "Discarded": with_intervals(rows, "discard", ".1%"),
    }
    say(text)
    _print(columns)
    if not calibration.recognizer:
        return

    text = f"The FNMR of {calibration.recognizer}, at similarity {calibration.match_threshold:.3f}"
    if "fnmr" in target:
        text += ", with each tenth of the people judged at the threshold that the others chose"
    say(f"{text}:")
    errors = {
        when.title(): with_intervals(rows, f"fnmr_{when}", ".2%") for when in ("before", "after")
    }
    _print({"Group": columns["Group"]} | errors)
    if rows[["fnmr_before", "fnmr_after"]].isna().any(axis=None):
        say(f"An FNMR over fewer than {LEAST_PAIRS} mated pairs is undefined.")


def _print(columns: dict[str, object]) -> None:
    print(pd.DataFrame(columns).to_string(index=False), end="\n\n")
