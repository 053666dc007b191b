"""A study's answer in plain words, claiming only what a corrected test has shown."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fiqa_lab.metrics.families import LEVEL, SHOWN, WITHIN
from fiqa_lab.report.remedy import advice, in_photographs
from fiqa_lab.report.system import SystemResults, is_rejected_more, is_rising
from fiqa_lab.report.wording import listing, with_interval
from fiqa_lab.studies.alignment import CROP, ON_CROP
from fiqa_lab.studies.audit.gaps import CALIBRATION
from fiqa_lab.studies.results import Results, where


def judges(results: Results) -> list[SystemResults]:
    """The systems that the answer speaks of, the one with the most to say first."""
    systems = SystemResults.all_of(results)
    if "alignment" in results.tables:  # a recogniser that sees the crop is no fair judge
        systems = [system for system in systems if not system.aligner.endswith(CROP)]
    return sorted(systems, key=lambda s: (s("gaps", set_by=CALIBRATION).empty, _helpful(s).empty))


def audited(results: Results) -> SystemResults:
    """The first judge, unless only another shows a gap."""
    systems = judges(results)
    shown = (system for system in systems if len(system("remedies")))
    return systems[0] if len(systems[0]("gaps", set_by=CALIBRATION)) else next(shown, systems[0])


def _helpful(system: SystemResults) -> pd.DataFrame:
    rows = where(system.ranking, gain_verdict=SHOWN)
    return rows[(rows["auc_n"] < 1) & ~rows["scorer"].str.endswith(ON_CROP)]


def subject(system: SystemResults) -> str | None:
    """The scorer that the answer is about: the calibrated one, or the best, or the only one."""
    for rows in (system("gaps", set_by=CALIBRATION), _helpful(system)):
        if len(rows):
            return str(rows["scorer"].iloc[0])
    return system.scorers[0] if len(system.scorers) == 1 else None


def answer(results: Results) -> dict[str, list[str]]:
    """A few sentences under each of a few questions."""
    system, *others = judges(results)
    found = {}
    if "alignment" in results.tables:
        found["Which scorer minds cropping least"] = list(_alignment(results))
    found["Which scorer to use"] = [*_choice(system), *_second_opinions(system, others)]
    if results.study != "alignment" and results.about["tested"]:
        scorer = subject(chosen := audited(results))
        found["Who is rejected most"] = list(_rejections(chosen, scorer))
        found["What to do"] = list(
            advice(chosen, scorer, _equals(chosen), _to_repair(chosen, scorer))
        )
        if chosen.title != system.title:
            found["Who is rejected most"].insert(0, f"This is with {chosen.title}.")
    return found


def _equals(system: SystemResults) -> list[str]:
    """The best scorer, and the helpful ones that it is not shown to beat."""
    helpful = list(_helpful(system)["scorer"])
    tests = system.against(helpful[0]) if helpful else {}
    return [name for name in helpful if name not in tests or tests[name]["verdict"] != SHOWN]


def _choice(system: SystemResults) -> Iterator[str]:
    ranking, helpful = system.ranking, _helpful(system)
    if not system.overall["mated"]:
        yield (
            "These images cannot tell. No person appears twice, so no error of recognition can be "
            "measured: only who is rejected."
        )
        return
    if ranking.empty:
        yield f"No scorer can be judged: {system('summary')['reason'].iloc[0]}."
        return
    if not system.results.about["tested"]:
        yield f"{ranking['scorer'].iloc[0]} has the lowest error, but this study holds no test."
        return
    if ranking["auc_n_low"].isna().all():
        yield "Nothing was tested, as there are too few resamples or people for an interval."
    elif helpful.empty:
        errors = system.overall["errors"]
        yield (
            f"No scorer is shown to help {system.recognizer} here, which makes {errors:,.0f} false "
            "rejections (failing to match two images of one person)."
        )
    else:
        best = helpful.iloc[0]
        gain = with_interval(1 - best["auc_n"], best["gain_low"], best["gain_high"], ".0%")
        yield (
            f"{best['scorer']} does best. As it discards up to {best['limit']:.0%} of the worst "
            f"{'images' if best['convention'] == 'images' else 'pairs'}, {system.recognizer}'s "
            f"false rejections (failing to match two images of one person) fall by {gain} on "
            "average. Brackets give the range that the data allow."
        )
        yield from _rivals(system, best["scorer"])
    harmful = where(ranking, gain_verdict=SHOWN).query("auc_n > 1")["scorer"]
    if len(harmful):
        yield (
            f"Worse than chance: {listing(harmful)}. Discarding by such a score adds errors. Most "
            "likely its lower values are the better ones."
        )


def _rivals(system: SystemResults, best: str) -> Iterator[str]:
    tests = system.against(best)
    tests = {name: tests[name] for name in system.ranking["scorer"] if name in tests}
    by_verdict: dict[str, list[str]] = {}
    for name, row in tests.items():
        if not name.endswith(ON_CROP):
            by_verdict.setdefault(row["verdict"], []).append(name)
    margin = system.results.about["auc_margin"]
    phrases = {SHOWN: "is shown to beat", WITHIN: f"is within {100 * margin:g} points of"}
    clauses = [
        f"{phrases.get(verdict, 'cannot be told apart from')} {listing(names)}"
        for verdict, names in by_verdict.items()
    ]
    if clauses:
        yield f"It {'; it '.join(clauses)}."


def _second_opinions(first: SystemResults, others: list[SystemResults]) -> Iterator[str]:
    chosen = _equals(first)[:1]
    for system in others:
        if chosen and (equals := _equals(system)) and chosen[0] not in equals:
            yield f"With {system.title}, {equals[0]} does best instead."


def _at(row: Any) -> str:
    if row.set_by == CALIBRATION:
        return f"At your calibration's threshold, which rejects {row.achieved:.0%} of all images"
    return f"Set to reject {row.achieved:.0%} of all images"


def _shown_gaps(system: SystemResults) -> pd.DataFrame:
    """The surest first. A group that is spared counts only if none is shown to bear the cost."""
    if (shown := where(system.telling("gaps"), verdict=SHOWN)).empty:
        return shown
    harmed = shown.apply(is_rejected_more, axis=1)
    borne = harmed.groupby([shown["scorer"], shown["attribute"]]).transform("any")
    return shown[harmed | ~borne].sort_values("ratio_low", ascending=False)


def _to_repair(system: SystemResults, scorer: str | None) -> Any:
    """The row of the gap, or else of the trend, that the answer leads with."""
    for rows in (_shown_gaps(system), system("trends", verdict=SHOWN)):
        if len(own := where(rows, scorer=scorer) if scorer else rows):
            return next(own.itertuples())
    return None


def _rejections(system: SystemResults, scorer: str | None) -> Iterator[str]:
    if not system.attributes and not system.with_hidden_groups:
        yield "No groups were compared. Name columns of labels, as in 'groups=[sex,age]'."
        return
    shown = _shown_gaps(system)
    own = where(shown, scorer=scorer) if scorer else shown
    if len(own):
        yield from _gap(system, next(own.itertuples()), own)
    elif system.attributes:
        yield _no_gap(system, scorer)
    yield from _left_out(system)
    named = own["scorer"].iloc[0] if len(own) else None
    if len(rest := shown[shown["scorer"] != named]):
        worst = rest.drop_duplicates("scorer").itertuples()
        clauses = (f"{row.scorer} ({row.group}, {_times(row)})" for row in worst)
        yield f"Other scorers are shown to reject a group unequally: {listing(clauses, 4)}."
    trends = where(system.telling("trends"), verdict=SHOWN)
    for row in (where(trends, scorer=scorer) if scorer else trends).head(2).itertuples():
        way = "more" if is_rising(row) else "less"
        yield f"{row.scorer} is shown to reject {way} as {row.attribute} rises."
    yield from _unequal_help(system)


def _left_out(system: SystemResults) -> Iterator[str]:
    """What a copy for sharing does not show."""
    if system.with_hidden_groups:
        yield f"This copy leaves out groups by {listing(system.with_hidden_groups)}."
    if hidden := system.hidden_gaps(None):
        clauses = (f"{scorer} by {attribute}" for scorer, attribute in hidden)
        yield f"Among those, a gap is shown for {listing(clauses, 4)}."


def _times(row: Any) -> str:
    if pd.isna(row.rate_others):  # a copy for sharing withholds it
        return "more often" if is_rejected_more(row) else "less often"
    return "far more often" if pd.isna(row.ratio) else f"{row.ratio:.1f} times as often"


def _gap(system: SystemResults, row: Any, shown: pd.DataFrame) -> Iterator[str]:
    groups = system("verification", attribute=row.attribute)["group"]
    others = groups[groups != row.group]
    rest = f"the other groups by {row.attribute}"
    if len(others) == 1 and row.attribute not in system.with_hidden_groups:
        rest = others.iloc[0]
    span = "" if pd.isna(row.ratio) else with_interval(row.ratio, row.ratio_low, row.ratio_high)
    times = f"{span} times as often" if span else _times(row)
    comparison = f" against {row.rate_others:.0%} of {rest}: {times}"
    if pd.isna(row.rate_others):
        comparison = f": {times} than those of {rest}"
    yield (
        f"{_at(row)}, {row.scorer} rejects {row.rate:.0%} of the images of "
        f"{system.label(row.attribute, row.group)}{comparison}. This gap is shown: chance does not "
        "explain it."
    )
    failed = system(
        "fairness",
        scorer=row.scorer,
        attribute=row.attribute,
        group=row.group,
        measure="failed_share",
    )
    if (share := failed["value"].max()) >= 0.005:
        yield f"That includes the {share:.0%} of their images without a face or a score."
    part, fault = in_photographs(system, row)
    if part >= 0.05:
        yield f"About {part:.0%} of the gap is in photographs with a fault, chiefly {fault}."
    elif fault:
        yield "Hardly any of the gap is in photographs with a fault that can be named."
    more = where(shown, scorer=row.scorer).drop_duplicates(["attribute", "group"]).iloc[1:]
    if len(more):
        clauses = (f"{r.group} ({r.attribute}, {_times(r)})" for r in more.itertuples())
        yield f"A gap is also shown for {listing(clauses, 4)}."


def _no_gap(system: SystemResults, scorer: str | None) -> str:
    rows = system.in_service("gaps", scorer=scorer) if scorer else system.in_service("gaps")
    who, by = scorer or "any scorer", listing(system.attributes)
    if system.with_hidden_groups:
        by += " in this copy"
    if rows.empty or (tested := rows.dropna(subset="p_value")).empty:
        return f"Nothing is shown either way: the groups by {by} are too small to test."
    if (tested["verdict"] == WITHIN).all():
        margin = system.results.about["margin"]
        text = (
            f"With {who}, each group by {by} is shown to be rejected between {1 / margin:.2f} and "
            f"{margin:g} times as often as the others, the margin that this study allows."
        )
        small = rows[rows["p_value"].isna()]["group"]
        return text + (f" Too small to test: {listing(small)}." if len(small) else "")
    row: Any = next(tested.sort_values("ratio_low", ascending=False).itertuples())
    text = (
        f"No gap by {by} is shown for {who}, but neither is equal treatment. {_at(row)}, "
        f"{row.scorer} rejects {row.rate:.0%} of {system.label(row.attribute, row.group)}"
    )
    if pd.isna(row.rate_others):
        return f"{text}."
    return (
        f"{text} against {row.rate_others:.0%} of the others: "
        f"{with_interval(row.ratio, row.ratio_low, row.ratio_high)} times as often."
    )


def _unequal_help(system: SystemResults) -> Iterator[str]:
    limit = system("summary")["limit"].iloc[0]
    rows = system("fairness", measure="r_b_equal_start", limit=limit, verdict=SHOWN)
    clauses = [
        f"{scorer} helps {own['group'][own['value'].idxmax()]} less than "
        f"{own['group'][own['value'].idxmin()]}"
        for (scorer, _), own in rows.groupby(["scorer", "attribute"], sort=False)
    ]
    if clauses:
        yield f"It is shown that {listing(clauses, 3)} in recognition, from an equal start."


def _alignment(results: Results) -> Iterator[str]:
    overall = where(results.tables["alignment"], attribute="all").dropna(subset="shift_sd")
    if overall.empty:
        yield "Too few images have a score in every variant, or their scores do not vary."
        return
    rows = where(overall, recognizer=overall["recognizer"].iloc[0])
    rows = rows[rows["steadiest"].fillna("") != ""]
    for detector, own in rows.groupby("detector", sort=False):
        best: Any = next(where(own, scorer=own["steadiest"].iloc[0]).itertuples())
        rivals = own[own["scorer"] != best.scorer].sort_values("spearman", ascending=False)
        text = (
            f"With {detector}, {best.scorer} minds least. Without alignment it keeps the order of "
            f"the faces with a rank correlation of {best.spearman:.2f} (1 is unchanged), "
            f"{best.flipped:.0%} of its decisions flip, and its mean score "
            f"{'falls' if best.shift_sd > 0 else 'rises'} by {abs(best.shift_sd):.2f} standard "
            "deviations."
        )
        named = rivals["scorer"] + rivals["spearman"].map(" ({:.2f})".format).astype(str)
        if (behind := rivals["p_value"] <= LEVEL).any():
            text += f" Shown to mind more: {listing(named[behind])}."
        if not behind.all():
            text += f" It cannot be told apart from {listing(named[~behind])}."
        yield text
    first = overall.iloc[0]
    yield f"{first['images']:,.0f} images are compared; {first['left_out']:,.0f} failed somewhere."
