"""What ``calibrate`` prints: what a threshold does to these images, and to new people's."""

import pandas as pd

from fiqa_lab.report import tables
from fiqa_lab.report.findings import with_interval
from fiqa_lab.report.terminal import say
from fiqa_lab.store.calibration import Calibration


def describe(calibration: Calibration) -> None:
    here, new = pd.DataFrame(calibration.effects), pd.DataFrame(calibration.held_out)
    everyone, target = here.iloc[0], calibration.target
    text = (
        f"Accept a face when {calibration.scorer['name']} is at least {calibration.threshold:.6g}. "
        f"That discards {everyone['discard']:.1%} of these {everyone['images']:,} images"
    )
    if everyone["failed"]:
        text += f", including the {everyone['failed_share']:.1%} without a face or a score"
    if target.get("discard", 0) - everyone["discard"] >= 1 / everyone["images"]:
        text += (
            f". Equal scores leave together, and the next step would pass {target['discard']:.1%}"
        )
    say(f"{text}.")
    columns = {
        "Group": tables.group_names(here),
        "People": here["people"],
        "Images": here["images"],
        "Failed": tables.text(here["failed_share"], ".1%"),
        "Discarded": tables.text(here["discard"], ".1%"),
    }
    _print(columns)

    text = "To expect on new people, with 95% intervals. Nobody is judged at a threshold that "
    text += "they helped to choose."
    columns = {"Group": tables.group_names(new), "Discarded": _spans(new, "discard", ".1%")}
    if calibration.recognizer:
        text += (
            f" The FNMR is {calibration.recognizer}'s, at its threshold of "
            f"{calibration.match_threshold:.3f}."
        )
        columns["FNMR before"] = _spans(new, "fnmr_before", ".2%")
        columns["FNMR after"] = _spans(new, "fnmr_after", ".2%")
    say(text)
    _print(columns)


def _spans(rows: pd.DataFrame, key: str, form: str) -> list[str]:
    spans = rows[[key, f"{key}_low", f"{key}_high"]].to_numpy()
    return [with_interval(value, low, high, form) for value, low, high in spans]


def _print(columns: dict[str, object]) -> None:
    print(pd.DataFrame(columns).to_string(index=False), end="\n\n")
