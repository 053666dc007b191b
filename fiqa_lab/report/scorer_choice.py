"""The sentences of a study's answer on whether its scorer helps recognition, and at what cost.

A *scorer* rates the quality of face images, and a *quality threshold* rejects the worst. A
*recogniser* (a face recognition network) makes two kinds of error. A *false non-match* is a pair of
images of one person that it fails to match, and a *false match* takes two people for one.

A scorer's *gain* is the share by which false non-matches fall, on average, as more and more of the
worst pairs are discarded. It ranks the scorers, since it depends on no one threshold.
"""

from collections.abc import Iterator

from fiqa_lab.metrics.multiple_testing import MIN_DEFINED_RESAMPLES, NOT_SIGNIFICANT
from fiqa_lab.report import phrases
from fiqa_lab.report.conclusions import Conclusions, is_real
from fiqa_lab.report.findings import UNTESTED, Claim, Finding, Obstacle
from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.phrases import percent
from fiqa_lab.report.system_results import SystemResults, headline_area
from fiqa_lab.report.wording import join_names
from fiqa_lab.studies.quality import MOST_PLAUSIBLE_FNMR

FALSE_NON_MATCHES = "false non-matches (two images of one person that are not matched)"
FALSE_MATCHES = "false matches (two people taken for one)"


def help_paragraphs(conclusions: Conclusions) -> Iterator[str]:
    """Yields whether the scorer helps and how it compares with the others, or why none can say."""
    scorer = conclusions.scorer
    gain = conclusions.one(Claim.GAIN)
    fnmr = conclusions.one(Claim.FALSE_NON_MATCHES)
    if conclusions.obstacle:
        yield _obstacle_sentences(conclusions.system, conclusions.obstacle)
    elif scorer == known_scorers().baseline:
        yield f"{scorer} gives its scores by chance. It is only a yardstick for other scorers."
    elif fnmr and fnmr.is_significant:
        yield " ".join([*_threshold_sentences(conclusions, fnmr), *_rival_sentences(conclusions)])
    elif gain:
        yield " ".join([_gain_sentences(conclusions, gain), *_rival_sentences(conclusions)])
    else:
        yield f"This study gives no evidence that rejecting images by {scorer} helps."


def cost_paragraphs(conclusions: Conclusions) -> Iterator[str]:
    """Yields what the answer's threshold does to the recogniser's two kinds of error."""
    fnmr = conclusions.one(Claim.FALSE_NON_MATCHES)
    total_failure = conclusions.one(Claim.TOTAL_FAILURE)
    if fnmr and total_failure:
        text = (
            "At this threshold, false non-matches "
            f"{phrases.change('', fnmr.reference, fnmr.value)} of the same-person pairs that are "
            "compared."
        )
        if fnmr.direction and not fnmr.is_significant:
            text += (
                " That is too small to matter." if fnmr.is_negligible else " That may be chance."
            )
        yield (
            f"{text} If a rejected image counts as a failure too, "
            f"{percent(total_failure.estimate)} of all same-person pairs end without a match."
        )
    fmr = conclusions.one(Claim.FALSE_MATCHES)
    if fmr is None or fmr.verdict == UNTESTED:
        return
    if fmr.is_significant:
        verb = "rises to" if fmr.direction > 0 else "falls to"
        verdict = "statistically significant"
    else:
        verb = "is"
        verdict = "too small to matter" if fmr.is_negligible else "not statistically significant"
    yield (
        f"At this threshold, the rate of {FALSE_MATCHES} {verb} {phrases.ratio(fmr.estimate)} "
        f"times what it was{phrases.ratio_interval(fmr)}. That change is {verdict}."
    )


def _obstacle_sentences(system: SystemResults, obstacle: Obstacle) -> str:
    """Returns why the study cannot say whether any scorer helps."""
    if obstacle is Obstacle.NO_MATED_PAIRS:
        return (
            "This study compares no two images of one person. So it cannot tell whether rejecting "
            "images makes a recogniser miss fewer matches."
        )
    if obstacle is Obstacle.DEMO:
        return (
            "This study has too little data to tell whether fewer matches are missed: its images "
            "are simulated from a few photographs."
        )
    if obstacle is Obstacle.NO_TESTS:
        return "This study cannot tell, as an early release stored it without statistical tests."
    if obstacle is Obstacle.POOR_RECOGNITION:
        overall = system.overall
        if overall["fnmr"] > MOST_PLAUSIBLE_FNMR:
            errors = f"fails to match {percent(overall['fnmr'])} of same-person pairs"
        else:
            errors = f"decides only {percent(overall['accuracy'])} of the pairs correctly"
        return (
            f"This study cannot tell. Before any image is rejected, {system.recognizer_name} "
            f"{errors}. That is so poor that it may be set up wrongly."
        )
    summary = system.rows("summary", attribute="all")
    reasons = [reason for reason in summary["reason"].dropna() if reason]
    if not reasons and not system.has_enough_resamples:
        return (
            "This study cannot tell, because its tests were switched off: they need erc.resamples "
            f"to be at least {MIN_DEFINED_RESAMPLES}."
        )
    lack = reasons[0] if reasons else "there are too few resamples for a confidence interval"
    return f"This study has too little data to tell whether fewer matches are missed: {lack}."


def _threshold_sentences(conclusions: Conclusions, fnmr: Finding) -> Iterator[str]:
    """Yields that the threshold changes the false non-matches significantly, and then the gain.

    The answer on a calibration gives no size of a gain, since that spans many other thresholds.
    """
    verb = "lowers" if fnmr.direction < 0 else "raises"
    yield (
        f"Rejecting the images that {fnmr.scorer} rates worst {verb} {_errors(conclusions)}. At "
        "this answer's threshold, that is statistically significant."
    )
    gain = conclusions.one(Claim.GAIN)
    if gain is None or not gain.is_significant:
        return
    if gain.direction == fnmr.direction:  # a positive gain is a fall in errors
        yield "Other thresholds have the opposite effect."
    if not conclusions.is_calibrated:
        yield _gain_size(conclusions.system, gain)


def _gain_sentences(conclusions: Conclusions, gain: Finding) -> str:
    """Returns how the scorer changes the false non-matches over many thresholds, if it does."""
    rejecting = f"rejecting the images that {conclusions.scorer} rates worst"
    errors = _errors(conclusions)
    if conclusions.helps:
        text = f"Over a range of thresholds, {rejecting} lowers {errors}."
        verdict = "That is statistically significant."
    elif conclusions.harms:
        text = f"Over a range of thresholds, {rejecting} raises {errors}."
        verdict = "That is statistically significant, so it does worse than chance."
    elif gain.is_negligible:
        text = f"Over a range of thresholds, {rejecting} hardly changes {errors}."
        verdict = "That average effect is too small to matter."
    else:
        text = f"There is no evidence that {rejecting} lowers {errors}."
        verdict = "The effect is not statistically significant."
    if conclusions.is_calibrated:
        return f"{text} {verdict}"
    return f"{text} {_gain_size(conclusions.system, gain)} {verdict}"


def _errors(conclusions: Conclusions) -> str:
    return f"{conclusions.system.recognizer_name}'s {FALSE_NON_MATCHES}"


def _gain_size(system: SystemResults, gain: Finding) -> str:
    """Returns the size of a gain, which is worded as a rise in errors if it is negative."""
    area = headline_area(system.results)
    if gain.direction < 0:
        size = f"rise by {percent(-gain.estimate)}"
        ends = phrases.interval(percent(-gain.high), percent(-gain.low))
    else:
        size = f"fall by {percent(gain.estimate)}"
        ends = phrases.interval(percent(gain.low), percent(gain.high))
    return (
        f"Averaged over all the thresholds that discard up to {percent(area.limit)} of the "
        f"{area.unit}, they {size} {ends}."
    )


def _rival_sentences(conclusions: Conclusions) -> Iterator[str]:
    """Yields how the scorer compares with each of the others, if there are any."""
    if conclusions.better_scorers:
        verb = "does" if len(conclusions.better_scorers) == 1 else "do"
        yield f"{join_names(conclusions.better_scorers)} {verb} significantly better."
    if not conclusions.helps:
        has_rivals = sum(map(is_real, conclusions.system.scorers)) > 1
        if has_rivals and not conclusions.helpful_scorers:
            yield "No other scorer helps significantly."
        return
    leads = conclusions.all(Claim.LEAD)
    beaten = [lead.other for lead in leads if lead.is_significant and lead.direction > 0]
    equals = [lead.other for lead in leads if lead.is_negligible]
    undecided = [lead.other for lead in leads if lead.verdict == NOT_SIGNIFICANT]
    if beaten:
        yield f"{conclusions.scorer} does significantly better than {join_names(beaten)}."
    if equals:
        yield f"Its difference from {join_names(equals)} is too small to matter."
    if undecided:
        yield f"Its difference from {join_names(undecided)} is not statistically significant."
