"""The sentences in a report that answer the question "Which scorer to use".

A *recogniser* is a face recognition network. It makes a *false rejection* when it fails to match a
*mated* pair, that is, two images of one person. A *scorer* rates the quality of face images.

To judge a scorer, pairs are discarded one after another, the lowest-quality first, until a limit (a
fifth, by default). AUC_N is the average rate of false rejections during that process, divided by
the rate at the start. So 1 means that discarding did not help, and 0.6 that errors were 40% lower
on average. Those 40% are the scorer's *gain*.

A *system* is a recogniser with one way of cropping faces. ``system.ranking`` has a row for each
scorer, the lowest AUC_N first. A test's verdict ``SIGNIFICANT`` means statistically significant,
and ``WITHIN_MARGIN`` means that a difference is known to be too small to matter.

A name that ends in ``ON_CROP_SUFFIX`` is a scorer that was given unaligned faces as an experiment:
they were cut out, but not turned and scaled to the usual position. It is never recommended.
"""

from collections.abc import Iterator

from fiqa_lab.metrics.multiple_testing import SIGNIFICANT, WITHIN_MARGIN
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.wording import join_names, with_interval
from fiqa_lab.studies.alignment import ON_CROP_SUFFIX
from fiqa_lab.studies.audit.gaps import SET_BY_CALIBRATION
from fiqa_lab.studies.results import where


def helpful_scorers(system: SystemResults) -> list[str]:
    """Returns the scorers that are significantly better than chance, the best first."""
    rows = where(system.ranking, gain_verdict=SIGNIFICANT)
    return [name for name in rows[rows["auc_n"] < 1]["scorer"] if not name.endswith(ON_CROP_SUFFIX)]


def leading_scorers(system: SystemResults) -> list[str]:
    """Returns the best helpful scorer, and the helpful ones that are not significantly worse."""
    helpful = helpful_scorers(system)
    if not helpful:
        return []
    tests = system.tests_against(helpful[0])
    return [name for name in helpful if name not in tests or tests[name]["verdict"] != SIGNIFICANT]


def main_scorer(system: SystemResults) -> str | None:
    """Returns the scorer that the report's conclusions are about, or ``None`` if none stands out.

    If the user gave a calibration (a stored quality threshold) to be checked, it is that
    calibration's scorer. Otherwise it is the best helpful scorer, or else the only scorer.
    """
    # The table "gaps" has rows for each quality threshold that was checked, a calibration's too.
    calibrated = system.rows("gaps", set_by=SET_BY_CALIBRATION)
    if not calibrated.empty:
        return str(calibrated["scorer"].iloc[0])
    helpful = helpful_scorers(system)
    if helpful:
        return helpful[0]
    return system.scorers[0] if len(system.scorers) == 1 else None


def choice_sentences(lead: SystemResults, others: list[SystemResults]) -> Iterator[str]:
    """Yields the sentences that say which scorer to use with the report's main system, ``lead``.

    A further sentence follows for each system in ``others`` that is better served by another
    scorer.
    """
    yield from _ranking_sentences(lead)
    leaders = leading_scorers(lead)
    if not leaders:
        return
    for system in others:
        other_leaders = leading_scorers(system)
        if other_leaders and leaders[0] not in other_leaders:
            yield f"With {system.title}, {other_leaders[0]} does best instead."


def _ranking_sentences(system: SystemResults) -> Iterator[str]:
    """Yields which scorer helps most and which do harm, or why the study cannot say."""
    ranking = system.ranking
    if not system.overall["mated"]:  # the data set has no mated pair
        yield (
            "These images cannot tell. No person appears twice, so no error of recognition can be "
            "measured: only who is rejected."
        )
        return
    if ranking.empty:
        yield f"No scorer can be judged: {system.rows('summary')['reason'].iloc[0]}."
        return
    if not system.results.about["tested"]:  # early releases stored no statistical tests
        yield f"{ranking['scorer'].iloc[0]} has the lowest error, but this study holds no test."
        return

    helpful = helpful_scorers(system)
    if ranking["auc_n_low"].isna().all():  # no AUC_N has a confidence interval
        yield "Nothing was tested, as there are too few resamples or people for an interval."
    elif not helpful:
        errors = system.overall["errors"]
        yield (
            f"No scorer is shown to help {system.recognizer} here, which makes {errors:,.0f} false "
            "rejections (failing to match two images of one person)."
        )
    else:
        yield _gain_sentence(system, helpful[0])
        yield from _rival_sentence(system, helpful[0])

    harmful = where(ranking, gain_verdict=SIGNIFICANT).query("auc_n > 1")["scorer"]
    if not harmful.empty:
        yield (
            f"Worse than chance: {join_names(harmful)}. Discarding by such a score adds errors. "
            "Most likely its lower values are the better ones."
        )


def _gain_sentence(system: SystemResults, best: str) -> str:
    """Returns by how much the best scorer lowers the false rejections."""
    row = where(system.ranking, scorer=best).iloc[0]
    gain = with_interval(1 - row["auc_n"], row["gain_low"], row["gain_high"], ".0%")
    discarded = "images" if row["convention"] == "images" else "pairs"
    return (
        f"{best} does best. As it discards up to {row['limit']:.0%} of the worst {discarded}, "
        f"{system.recognizer}'s false rejections (failing to match two images of one person) fall "
        f"by {gain} on average. Brackets give the range that the data allow."
    )


def _rival_sentence(system: SystemResults, best: str) -> Iterator[str]:
    """Yields how the best scorer compares with each of the others, if there are any."""
    tests = system.tests_against(best)
    rivals_by_verdict: dict[str, list[str]] = {}
    for name in system.ranking["scorer"]:
        if name in tests and not name.endswith(ON_CROP_SUFFIX):
            rivals_by_verdict.setdefault(tests[name]["verdict"], []).append(name)
    margin = system.results.about["auc_margin"]
    phrases = {
        SIGNIFICANT: "is shown to beat",
        WITHIN_MARGIN: f"is within {100 * margin:g} points of",
    }
    clauses = [
        f"{phrases.get(verdict, 'cannot be told apart from')} {join_names(rivals)}"
        for verdict, rivals in rivals_by_verdict.items()
    ]
    if clauses:
        yield f"It {'; it '.join(clauses)}."
