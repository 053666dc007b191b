"""What a reader can do about a study's findings."""

import shlex
from collections.abc import Iterator

from fiqa_lab.metrics.families import SHOWN, WITHIN
from fiqa_lab.report.system import SystemResults
from fiqa_lab.report.wording import listing, number
from fiqa_lab.studies.results import where

OTHER_PEOPLE = "dataset=table dataset.path=OTHER_PEOPLE.csv"
RETRAINED = ("swift", "sdd", "faceqnet")


def train_command(system: SystemResults, scorer: str, attributes: list[str]) -> str:
    """Retrains the scorer, or distils it, or else puts a Swift in its place."""
    model = [f"model={scorer if scorer in RETRAINED else 'swift'}"]
    if system("summary", scorer=scorer)["probe"].fillna("").iloc[0] and scorer != "diffiqa":
        model = ["model=diffiqa_r", f"scorer={scorer}"]
    data = system.results.about.get("training_data") or OTHER_PEOPLE
    equalize = shlex.quote(f"model.equalize=[{','.join(attributes)}]")
    return f"python -m fiqa_lab train {' '.join(model)} {equalize} {data}"


def advice(system: SystemResults, scorer: str | None, equals: list[str]) -> Iterator[str]:
    """``equals`` are the scorers that may be the best."""
    cures = system("remedies", scorer=scorer) if scorer else system("remedies")
    if len(cures):
        scorer = cures["scorer"].iloc[0]
        yield _price(system, str(scorer), cures["attribute"].iloc[0])
        unequal = set(system("remedies")["scorer"])
        if spare := [name for name in equals if name not in unequal]:
            yield f"Or use {spare[0]}: it may help as much, and no gap is shown for it."
    elif scorer and scorer in equals:
        gaps = system.in_service("gaps", scorer=scorer)
        settled = gaps.empty or (gaps["verdict"] == WITHIN).all()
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
    raised = raised[raised["value"] > 1] if len(raised) else raised
    if len(own := where(raised, scorer=scorer) if scorer else raised):
        row = own.iloc[-1]
        yield (
            f"Discarding {row['achieved']:.0%} by {row['scorer']} raises false matches (two people "
            f"taken for one) by {row['value'] - 1:.0%}, so set the match threshold afterwards."
        )


def _price(system: SystemResults, scorer: str, attribute: str) -> str:
    rows = system("remedies", scorer=scorer, attribute=attribute)
    text = f"Retrain with equal rejections by {attribute}"
    area = where(rows, measure="auc_n").iloc[0]
    rates = where(rows, measure="discarded").set_index("group")
    if (rates := rates[rates.index.isin(system.large_groups(attribute))]).empty:
        return f"{text}."
    group = rates["before"].idxmax()
    before, after = rates.loc[group, ["before", "after"]]
    text += f": those of {group} would go from {before:.0%} to {after:.0%}"
    errors = where(rows, measure="fnmr", group=group).iloc[0]
    if not errors[["before", "after"]].isna().any():
        text += (
            f", their false rejections among the images kept from {errors['before']:.1%} to "
            f"{errors['after']:.1%}, and {scorer}'s overall gain from "
            f"{number(1 - area['before'], '.0%')} to {number(1 - area['after'], '.0%')}"
        )
    return f"{text}. The report gives the command."
