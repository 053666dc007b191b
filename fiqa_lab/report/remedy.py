"""The sentences of a study's answer that say what to do. ``conclusions.py`` chooses the action.

A *scorer* (a face quality method) rejects the images that it rates below a quality threshold, so
that a *recogniser* (a face recognition network) makes fewer errors. A *calibration* is such a
threshold that the user has in service. An *attribute*, such as sex, divides people into *groups*.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fiqa_lab.report import phrases
from fiqa_lab.report.conclusions import Action, Conclusions
from fiqa_lab.report.findings import Claim, Obstacle
from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.phrases import Command, by_attributes, labelled
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.train_command import retraining
from fiqa_lab.report.wording import join_names
from fiqa_lab.studies.protocol import NO_PAIRS


def advice_paragraphs(conclusions: Conclusions) -> Iterator[str]:
    """Yields the main advice, and then any on the recogniser and on what is still unknown."""
    action = conclusions.action
    if action is not Action.NONE:
        yield from _ADVISERS[action](conclusions)
    if conclusions.better_scorers and action is not Action.SWITCH:
        yield f"Or try {conclusions.better_scorers[0]}, which helps more, and audit that."
    if action in (Action.STOP, Action.CHANGE_THRESHOLD):
        return
    if conclusions.all(Claim.GAP) and not conclusions.system.has_group_tests:
        yield "To test whether all groups are treated equally, run again without erc.shuffles=0."
    if action is Action.NONE or not (conclusions.helps or conclusions.better_scorers):
        yield _advice_to_learn_more(conclusions)
    false_matches = conclusions.one(Claim.FALSE_MATCHES)
    if false_matches and false_matches.is_significant and false_matches.direction > 0:
        yield (
            "Since false matches rise, set the recogniser's match threshold on the images that "
            "are accepted, and not on all images."
        )


class TrainingAdvice(NamedTuple):
    """How to train a scorer for equal rejections.

    Attributes:
        sentences: What the command does and how to use it, or why there is none.
        command: The shell command, or an empty text.
    """

    sentences: str
    command: str = ""


def training_advice(system: SystemResults, scorer: str, attribute: str) -> TrainingAdvice:
    """Returns how to train a scorer that rejects the attribute's groups equally often."""
    training = retraining(system, scorer, [attribute])
    if training is None:
        return TrainingAdvice(
            f"fiqa_lab cannot retrain {scorer} from what this study holds, so ask whoever made it."
        )
    what = f"a version of {scorer} for equal rejections"
    if not training.keeps_scorer:
        what = f"another method, {training.model}, for equal rejections, to replace {scorer}"
    text = f"The command below trains {what}. It must learn from other people than these."
    if training.placeholders:
        text += f" Replace {join_names(training.placeholders)} with your own."
    return TrainingAdvice(f"{text} Audit the result, as it may fall short.", training.command)


def _stop(conclusions: Conclusions) -> Iterator[str]:
    text = f"Do not reject images by {conclusions.scorer} as it is."
    if conclusions.harms:
        text += " Check whether its lower scores are meant to be the better ones."
    else:
        text += " Its scores are so alike that no poor image stands out."
    yield text


def _change_threshold(conclusions: Conclusions) -> Iterator[str]:
    yield (
        f"Do not reject images by {conclusions.scorer} at this threshold, since it adds errors. "
        "The error curve in the report's details shows which thresholds lower them."
    )


def _check_threshold(conclusions: Conclusions) -> Iterator[str]:
    text = "Most of these images are rejected, so first find out why."
    if conclusions.rejects_none:
        text = "This threshold rejects none of these images, so they cannot show what it does."
        if conclusions.is_calibrated:
            yield f"{text} Audit a stricter one, or add the images that were turned away."
        else:
            yield f"{text} Name a score above the lowest with 'threshold=', and audit that."
    elif conclusions.is_calibrated:
        yield (
            f"{text} If they are like the images that you meet in service, and you do not mean to "
            "be so strict, choose the threshold again on such images."
        )
    else:
        yield (
            "Most of these images are rejected, because many share a low score or have none. So no "
            "threshold can pick out only the worst. Use finer scores if you can, and see in "
            "scores.csv which images got no score, and why."
        )


def _improve_photographs(conclusions: Conclusions) -> Iterator[str]:
    gap = conclusions.unequal.gaps[0]
    yield (
        f"Look at the rejected images {phrases.group_of(gap)}, and check them for "
        f"{conclusions.cause.main_fault}. If the fault is real, improve how those photographs are "
        "taken: raising their scores would only let poor ones through. If they look fine, the gap "
        "comes from the software."
    )


def _retrain(conclusions: Conclusions) -> Iterator[str]:
    remedy = conclusions.remedy
    assert remedy is not None
    text = (
        "Compare the groups' photographs by eye. If they are equally good, retrain the scorer so "
        f"that its scores no longer differ {by_attributes([remedy.attribute])}. With the same "
        "share of all images rejected, rejections of those "
        f"{labelled(remedy.group, remedy.attribute)} {phrases.change('would', *remedy.rejected)}."
    )
    if remedy.fnmr:
        text += (
            " Among that group's accepted images, false non-matches "
            f"{phrases.change('would', *remedy.fnmr)}."
        )
    yield text
    training = training_advice(conclusions.system, conclusions.scorer, remedy.attribute)
    yield training.sentences
    if training.command:
        yield Command(training.command)


def _examine_rejections(conclusions: Conclusions) -> Iterator[str]:
    main = [*conclusions.unequal.gaps, *conclusions.unequal.trends][0]
    text = (
        f"Compare the rejected images of the groups {by_attributes([main.attribute])}, to find "
        "the cause."
    )
    if conclusions.cause.failed_share > 0:
        text += " Start with those that got no score, as no change to the scores can help them."
    yield text


def _ask_for_results(conclusions: Conclusions) -> Iterator[str]:
    yield (
        f"Before relying on {conclusions.scorer}, ask for the full results, which say whom it "
        f"treats unequally {by_attributes(conclusions.unequal.hidden)}."
    )


def _examine_scores(conclusions: Conclusions) -> Iterator[str]:
    gap = conclusions.unequal.score_gaps[0]
    yield (
        f"Find out how the images {phrases.group_of(gap)} differ from the others. A gap in scores "
        "can become a gap in rejections, so audit again if you change the threshold, and when you "
        "have more images."
    )


def _switch(conclusions: Conclusions) -> Iterator[str]:
    yield (
        f"Consider {conclusions.better_scorers[0]} in place of {conclusions.scorer}. Choose a "
        "threshold for it with 'calibrate', and audit that before you switch."
    )


def _use(conclusions: Conclusions) -> Iterator[str]:
    is_settled = conclusions.has_every_group and conclusions.rejects_equally
    if conclusions.is_calibrated:
        text = "If you can afford to reject that share of images, keep this threshold."
    else:
        text = (
            f"Use {conclusions.scorer}. Choose its threshold on your own images with 'calibrate', "
            "and audit that threshold with 'calibration='."
        )
    for finding in conclusions.all(Claim.UNEQUAL_HELP):
        text += f" Expect less benefit for the images {phrases.group_of(finding)}."
    if conclusions.all(Claim.GAP) and conclusions.system.has_group_tests and not is_settled:
        text += " To settle whether it rejects all groups equally, audit more people."
    yield text


def _advice_to_learn_more(conclusions: Conclusions) -> str:
    """Returns what it would take to learn whether rejecting images helps recognition."""
    goal = "To learn whether this threshold helps recognition"
    if conclusions.system.results.pairs == NO_PAIRS:  # a log, which has no images
        return f"{goal}, run a study on the photographs themselves, with several of each person."
    if conclusions.obstacle is Obstacle.NO_MATED_PAIRS:
        return f"{goal}, run a study with several photographs of each person."
    if conclusions.obstacle is Obstacle.DEMO:
        return f"{goal}, run a study on your own photographs."
    if conclusions.obstacle is Obstacle.NO_TESTS:
        return f"{goal}, run the study again."
    if conclusions.obstacle is Obstacle.POOR_RECOGNITION:
        return (
            "Check the recogniser's preprocessing, the aligner and the labels of identity. If the "
            "images really are that hard, the report's details still compare the scorers."
        )
    if not conclusions.system.has_enough_resamples:
        return f"{goal}, run the study again with a larger erc.resamples, such as 400."
    gain = conclusions.one(Claim.GAIN)
    fnmr = conclusions.one(Claim.FALSE_NON_MATCHES)
    if fnmr and fnmr.is_negligible and conclusions.helps:
        return "This threshold hardly changes the recogniser's errors, so audit a stricter one."
    if conclusions.scorer == known_scorers().baseline or (gain and gain.is_negligible):
        return "To lower the recogniser's errors, try other scorers."
    return f"{goal}, measure more people, with several images of each."


_ADVISERS = {
    Action.STOP: _stop,
    Action.CHANGE_THRESHOLD: _change_threshold,
    Action.CHECK_THRESHOLD: _check_threshold,
    Action.IMPROVE_PHOTOGRAPHS: _improve_photographs,
    Action.RETRAIN: _retrain,
    Action.EXAMINE_REJECTIONS: _examine_rejections,
    Action.ASK_FOR_RESULTS: _ask_for_results,
    Action.EXAMINE_SCORES: _examine_scores,
    Action.SWITCH: _switch,
    Action.USE: _use,
}
