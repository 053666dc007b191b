"""The answer of the alignment study: which scorer is least affected when faces are only cropped.

That study scores each face twice. Once it is *aligned*, which means warped so that the eyes, nose
and mouth lie at standard positions, and once it is merely *cropped*. A *detector* finds the face
for both. The *steadiest* scorer (face quality method) is the one whose two rankings of the faces
agree best. ``alignment.py`` explains the table that holds these results.
"""

from collections.abc import Iterator

import pandas as pd

from fiqa_lab.metrics.multiple_testing import NOT_SIGNIFICANT, SIGNIFICANCE_LEVEL, SIGNIFICANT
from fiqa_lab.report import phrases
from fiqa_lab.report.alignment import competing_rows
from fiqa_lab.report.answer import Answer
from fiqa_lab.report.conclusions import Conclusions
from fiqa_lab.report.findings import UNTESTED, Claim, Finding
from fiqa_lab.report.phrases import Headline
from fiqa_lab.report.scorer_choice import help_paragraphs
from fiqa_lab.report.wording import format_number, join_names
from fiqa_lab.studies.results import Results

SUBJECT = "Each face was scored twice: aligned to a standard position, and only cropped."
HEADING = "Which scorer is least affected by cropping?"


def cropping_answer(results: Results, conclusions: Conclusions, usual: Answer) -> Answer:
    """Returns the alignment study's answer.

    Args:
        conclusions: The conclusions that any other study would draw from the aligned faces.
        usual: The answer that such a study would give. It leads if the user gave a threshold.
    """
    overall = results.where("alignment", attribute="all").dropna(subset=["shift_sd", "spearman"])
    by_detector = _findings_by_detector(overall)
    found = [finding for of_detector in by_detector for finding in of_detector]
    discard = results.about["settings"].get("alignment.discard")
    paragraphs = [" ".join(_detector_sentences(of_detector)) for of_detector in by_detector]
    if by_detector:
        paragraphs.append(_basis_sentences(overall.iloc[0], discard))
    else:
        paragraphs.append("Too few images have a score in every form, or their scores do not vary.")
    if conclusions.is_calibrated:
        sections = usual.sections | {HEADING: [SUBJECT, *paragraphs]}
        return Answer(usual.findings + found, usual.subject, usual.headlines, sections)
    on_help = [finding for finding in usual.findings if finding.claim in (Claim.GAIN, Claim.LEAD)]
    sections = {
        HEADING: paragraphs,
        "With aligned faces, which helps recognition most?": list(help_paragraphs(conclusions)),
    }
    headlines = list(_headlines(by_detector[0])) if by_detector else []
    return Answer(found + on_help, SUBJECT, headlines, sections)


def _findings_by_detector(overall: pd.DataFrame) -> list[list[Finding]]:
    """Returns each detector's findings, given the rows about everyone of the table ``alignment``.

    Each list starts with three on the steadiest scorer: its ``STEADINESS``, ``FLIPPED`` and
    ``CROPPING_SHIFT``. The other scorers' ``STEADINESS`` follows, from the highest down.
    """
    if overall.empty:
        return []
    by_detector = []
    for _, rows in competing_rows(overall).groupby("detector", sort=False):
        rows = rows.sort_values("spearman", ascending=False, kind="stable")
        is_steadiest = rows["scorer"] == rows["steadiest"]
        best = rows[is_steadiest].iloc[0]
        found = [
            _finding(Claim.STEADINESS, best, "spearman"),
            _finding(Claim.FLIPPED, best, "flipped"),
            _finding(Claim.CROPPING_SHIFT, best, "shift_sd"),
        ]
        for _, row in rows[~is_steadiest].iterrows():
            verdict = SIGNIFICANT if row["p_value"] <= SIGNIFICANCE_LEVEL else NOT_SIGNIFICANT
            if pd.isna(row["p_value"]):
                verdict = UNTESTED
            found.append(_finding(Claim.STEADINESS, row, "spearman", verdict))
        by_detector.append(found)
    return by_detector


def _finding(claim: Claim, row: pd.Series, column: str, verdict: str = UNTESTED) -> Finding:
    system = (row["recognizer"], row["detector"])
    return Finding(
        claim, *system, row["scorer"], row[column], verdict=verdict, other=row["steadiest"]
    )


def _detector_sentences(found: list[Finding]) -> Iterator[str]:
    """Yields how cropping affects one detector's steadiest scorer, and how the others compare."""
    steadiest, flipped, shift, *others = found
    opening = f"With the detector {steadiest.aligner}, "
    if others:
        opening += f"{steadiest.scorer} is the least affected. Its"
    else:
        opening += f"{steadiest.scorer}'s"
    yield (
        f"{opening} two rankings of the faces have a rank correlation of "
        f"{_correlation(steadiest)}, where 1 is the same order. Cropping changes "
        f"{phrases.percent(flipped.estimate)} of its decisions to accept or reject, and "
        f"{'lowers' if shift.estimate > 0 else 'raises'} its mean score by "
        f"{phrases.deviations(abs(shift.estimate))} standard deviations."
    )
    openings = {
        SIGNIFICANT: "The rank correlation is significantly lower for",
        NOT_SIGNIFICANT: "The difference is not statistically significant for",
        UNTESTED: "The difference could not be tested for",
    }
    for verdict, words in openings.items():
        names = [f"{one.scorer} ({_correlation(one)})" for one in others if one.verdict == verdict]
        if names:
            yield f"{words} {join_names(names)}."


def _basis_sentences(row: pd.Series, discard: float | None) -> str:
    """Returns which images and which threshold the findings rest on."""
    text = f"This rests on {row['images']:,.0f} images."
    if row["left_out"]:
        text += f" It leaves out {row['left_out']:,.0f} without a face or a score in some form."
    if discard is not None:
        text += (
            f" Decisions are made at the threshold that rejects {phrases.percent(discard)} of the "
            "aligned faces."
        )
    return text


def _headlines(found: list[Finding]) -> Iterator[Headline]:
    """Yields the large figures on one detector's steadiest scorer."""
    steadiest, flipped, *_ = found
    yield Headline(
        _correlation(steadiest),
        f"is the rank correlation between {steadiest.scorer}'s scores of aligned and of cropped "
        f"faces, with {steadiest.aligner}",
    )
    yield Headline(phrases.percent(flipped.estimate), "of its decisions change with cropping")


def _correlation(finding: Finding) -> str:
    return format_number(finding.estimate, ".2f")
