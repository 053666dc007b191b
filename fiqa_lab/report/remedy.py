"""What a reader can do about a study's findings."""

import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.metrics.families import SHOWN, WITHIN
from fiqa_lab.report.system import SystemResults, is_rejected_more
from fiqa_lab.report.wording import listing, number
from fiqa_lab.studies.audit.reasons import FAILED, NONE
from fiqa_lab.studies.results import where

OTHER_PEOPLE = "dataset=table dataset.path=OTHER_PEOPLE.csv"
RETRAINED = ("swift", "sdd", "faceqnet")


def train_command(system: SystemResults, scorer: str, attributes: list[str]) -> str:
    """Retrains the scorer, or distils it, or else puts a Swift in its place."""
    model = [f"model={scorer if scorer in RETRAINED else 'swift'}"]
    if system("summary", scorer=scorer)["probe"].fillna("").iloc[0] and scorer != "diffiqa":
        model = ["model=diffiqa_r", f"scorer={scorer}"]
    data = system.results.about["training_data"] or OTHER_PEOPLE
    words = shlex.join([*model, f"model.equalize=[{','.join(attributes)}]"])
    return f"python -m fiqa_lab train {words} {data}"  # the data's words are quoted already


def in_photographs(system: SystemResults, gap: Any) -> tuple[float, str]:
    """How much of a group's excess of rejections has a reason, and the chief one, if known."""
    keys = {key: getattr(gap, key) for key in ("scorer", "attribute", "discard", "set_by")}
    faults = system("reasons", **keys)
    if faults.empty or not hasattr(gap, "rate") or not is_rejected_more(gap):
        return 0, ""
    if gap.attribute in system.with_hidden_groups or np.isnan(gap.rate_others):
        return _against_everyone_else(system, gap)
    others = system("gaps", **keys)["images"].sum() - gap.images
    weights = np.where(faults["group"] == gap.group, 1 / gap.images, -1 / others)
    excess = (
        (faults["rejected"] * weights * (faults["reason"] != NONE)).groupby(faults["reason"]).sum()
    )
    return _explained(excess, gap.rate - gap.rate_others)


def _against_everyone_else(system: SystemResults, gap: Any) -> tuple[float, str]:
    """The same in a copy that lacks some other groups, from everyone's reasons less the group's."""
    keys = {key: getattr(gap, key) for key in ("scorer", "discard", "set_by")}
    everyone = system("reasons", attribute="all", **keys).set_index("reason")["rejected"]
    rows = system("reasons", attribute=gap.attribute, group=gap.group, **keys)
    own = rows.set_index("reason")["rejected"].reindex(everyone.index, fill_value=0)
    excess = own / gap.images - (everyone - own) / (system.overall["images"] - gap.images)
    if not excess.sum() > 0:
        return 0, ""
    return _explained(excess.where(excess.index != NONE, 0), excess.sum())


def _explained(excess: pd.Series, gap: float) -> tuple[float, str]:
    """The share of a gap that each reason's excess of rejections adds up to, and the chief one."""
    chief = str(excess.idxmax()).replace(FAILED, "no face found").replace("_", " ")
    return float(np.clip(excess.sum() / gap, 0, 1)), chief


def advice(system: SystemResults, scorer: str | None, equals: list[str], gap: Any) -> Iterator[str]:
    """``equals`` are the scorers that may be the best; ``gap`` is a row of the gaps or trends."""
    if gap and (cause := in_photographs(system, gap))[0] >= 0.5:
        scorer = gap.scorer
        yield (
            f"Mend how the photographs of {gap.group} are taken, starting with '{cause[1]}'. "
            "Equalising the scores would only let the poor ones through."
        )
    elif gap:
        scorer, unequal, lead = gap.scorer, set(system("remedies")["scorer"]), "Retrain"
        if spare := [name for name in equals if name not in unequal]:
            yield f"Prefer {spare[0]}: it is not shown to help less, nor to reject unequally."
            lead = "Or retrain"
        yield f"{lead} {_price(system, gap.scorer, gap.attribute)}"
    elif hidden := system.hidden_gaps(scorer):
        scorer, attribute = hidden[0]
        yield (
            f"Before relying on {scorer}, ask for the full results, which say whom it rejects "
            f"unequally by {attribute}, and what a repair would cost."
        )
    elif scorer and scorer in equals:
        gaps = system.in_service("gaps", scorer=scorer)
        settled = gaps.empty or (gaps["verdict"] == WITHIN).all()
        settled = settled and not system.with_hidden_groups
        yield f"Use {scorer}, with a threshold that 'calibrate' sets on your own images." + (
            "" if settled else " To settle whether it treats groups equally, audit more people."
        )
    elif scorer and equals:
        yield f"Consider {listing(equals, 3)} in place of {scorer}."
    elif system.overall["mated"]:
        yield "Measure on more people, with several images of each, before relying on a scorer."
    else:
        yield "To learn whether rejecting helps recognition, add a second image of many people."
    raised = system("fairness", measure="fmr_ratio", verdict=SHOWN)
    raised = raised[raised["value"] > 1]
    if len(own := where(raised, scorer=scorer) if scorer else raised):
        row = own.iloc[-1]
        yield (
            f"Discarding {row['achieved']:.0%} by {row['scorer']} raises false matches (two people "
            f"taken for one) by {row['value'] - 1:.0%}, so set the match threshold afterwards."
        )


def _price(system: SystemResults, scorer: str, attribute: str) -> str:
    rows = system("remedies", scorer=scorer, attribute=attribute)
    text = f"{scorer} for equal rejections by {attribute}"
    area = where(rows, measure="auc_n").iloc[0]
    rates = where(rows, measure="discarded").set_index("group")
    if (rates := rates[rates.index.isin(system.large_groups(attribute))]).empty:
        return f"{text}."
    group = rates["before"].idxmax()
    before, after = rates.loc[group, ["before", "after"]]
    text += f": those of {group} would go from {before:.0%} to {after:.0%}"
    errors = where(rows, measure="fnmr", group=group).iloc[0]
    if errors[["before", "after"]].notna().all() and area[["before", "after"]].notna().all():
        text += (
            f", their false rejections among the images kept from {errors['before']:.1%} to "
            f"{errors['after']:.1%}, and the overall fall in false rejections from "
            f"{number(1 - area['before'], '.0%')} to {number(1 - area['after'], '.0%')}"
        )
    return f"{text}. The report gives the command."
