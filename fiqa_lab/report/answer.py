"""Puts a study's conclusions into words: the *answer* that opens its report.

An answer is about one scorer (a face quality method) at one quality threshold, and says which. The
web page, the terminal and MLflow all show this same object.
"""

from dataclasses import dataclass, field

import numpy as np

from fiqa_lab.core.rules import as_settings
from fiqa_lab.data.gate_log import GATE_NAME
from fiqa_lab.report import phrases
from fiqa_lab.report.conclusions import Conclusions, is_real
from fiqa_lab.report.elsewhere import elsewhere_paragraphs
from fiqa_lab.report.findings import Claim, Finding, quality_thresholds, scorers_with_flat_curves
from fiqa_lab.report.headlines import headlines
from fiqa_lab.report.phrases import Headline, percent
from fiqa_lab.report.rejections import rejection_paragraphs
from fiqa_lab.report.remedy import advice_paragraphs
from fiqa_lab.report.scorer_choice import cost_paragraphs, help_paragraphs
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.wrapping import wrapped_paragraph
from fiqa_lab.studies.evidence import EXTERNAL_RECOGNIZER, NO_RECOGNIZER

HELP_HEADING = "Does it help recognition?"


@dataclass(frozen=True, repr=False)
class Answer:
    """A study's conclusions, as data and in words.

    Attributes:
        findings: The claims that the words are made from.
        subject: A sentence or two that say which scorer and threshold the answer is about.
        headlines: The large figures.
        sections: The paragraphs under each heading, in the order of reading. A paragraph that is a
            ``phrases.Command`` is a shell command.
    """

    findings: list[Finding]
    subject: str
    headlines: list[Headline] = field(default_factory=list)
    sections: dict[str, list[str]] = field(default_factory=dict)

    def __repr__(self) -> str:
        """Returns the words, wrapped for a terminal. A command stays on one line, to be copied."""
        lines = [wrapped_paragraph(self.subject)]
        for heading, paragraphs in self.sections.items():
            lines += ["", heading]
            for paragraph in paragraphs:
                is_command = isinstance(paragraph, phrases.Command)
                lines.append(
                    f"    {paragraph}" if is_command else wrapped_paragraph(paragraph, "  ")
                )
        return "\n".join(lines)


def answer_for(conclusions: Conclusions, systems: list[SystemResults]) -> Answer:
    """Returns the whole answer of a study that asks whether a scorer helps, and whom it rejects.

    Args:
        systems: All the recognisers and aligners on which the answer could have been based.
    """
    sections = {HELP_HEADING: [*help_paragraphs(conclusions), *cost_paragraphs(conclusions)]}
    if conclusions.threshold:
        sections["Whose images does it reject?"] = list(rejection_paragraphs(conclusions))
    sections["What to do"] = list(advice_paragraphs(conclusions))
    sections["Elsewhere in this study"] = list(elsewhere_paragraphs(conclusions, systems))
    return Answer(
        conclusions.findings,
        _subject(conclusions),
        list(headlines(conclusions)),
        {heading: paragraphs for heading, paragraphs in sections.items() if paragraphs},
    )


def _subject(conclusions: Conclusions) -> str:
    """Returns the answer's scorer, recogniser and threshold, and the share that is rejected."""
    system = conclusions.system
    threshold = conclusions.threshold
    if conclusions.scorer == GATE_NAME and threshold:
        share = percent(threshold.achieved)
        return f"This answer is about the gate's decisions. It rejects {share} of all images."
    text = f"This answer is about the scorer {conclusions.scorer}"
    if _did_best(conclusions):
        text += ", which did best in this study"
    if system.recognizer not in (NO_RECOGNIZER, EXTERNAL_RECOGNIZER):
        text += f", with the recogniser {system.name_in_sentences}"
    elif len(SystemResults.all_of(system.results)) > 1:
        text += f", with {system.name_in_sentences}"
    if threshold is None:
        return f"{text}."
    rejects = f"rejects {percent(threshold.achieved)} of all images"
    if not np.isfinite(threshold.threshold):
        return f"{text}. The quality threshold {rejects}."
    spread = _spread_of_thresholds(conclusions)
    score = phrases.threshold_score(threshold.threshold, spread)
    rules = system.results.about.get("rules") if threshold.is_calibrated else None
    if rules is not None:
        limits = f" ({as_settings(rules)})" if rules else ""
        text += f", and the gate's rules{limits}, whose rejections count as the scorer's here"
        rejects = f"together with the rules {rejects}"
    if threshold.is_calibrated and system.results.about.get("threshold_is_negated"):
        as_given = phrases.threshold_score(-threshold.threshold, spread)
        return (
            f"{text}. The quality threshold, {as_given}, "
            f"{rejects}. Its lower scores are the better ones, so the tables give its scores and "
            "thresholds with the opposite sign."
        )
    if threshold.is_calibrated:
        return f"{text}. The quality threshold, {score}, {rejects}."
    text += f". You gave no quality threshold, so the study chose {score}, which {rejects}."
    if percent(threshold.achieved) != percent(threshold.discard):
        text += f" It aimed at {percent(threshold.discard)}, but some scores are tied or missing."
    return text


def _did_best(conclusions: Conclusions) -> bool:
    """Returns whether the scorer was chosen for its gain, which every rival's is known to trail."""
    ranked = [gain.scorer for gain in conclusions.all(Claim.GAIN) if is_real(gain.scorer)]
    is_chosen = conclusions.helps and not conclusions.is_calibrated
    are_all_ranked = not scorers_with_flat_curves(conclusions.system)
    return is_chosen and are_all_ranked and len(ranked) > 1 and ranked[0] == conclusions.scorer


def _spread_of_thresholds(conclusions: Conclusions) -> float:
    """Returns how far apart the scorer's thresholds lie, which shows how many digits matter."""
    thresholds = quality_thresholds(conclusions.system, conclusions.scorer)
    scores = [each.threshold for each in thresholds if np.isfinite(each.threshold)]
    return max(scores) - min(scores)
