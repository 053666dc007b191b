"""A study's results in words, claiming no more than the intervals and tests support."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.errors import first_few
from fiqa_lab.studies.alignment import ON_CROP
from fiqa_lab.studies.results import Results, where

LEVEL = 0.05
DISCARD = 0.2
PEOPLE_TO_NAME_A_GROUP = 30


def listing(names: Any) -> str:
    *most, last = map(str, names)
    return f"{', '.join(most)} and {last}" if most else last


def with_interval(value: float, low: float, high: float, form: str = ".2f") -> str:
    if pd.isna(value):
        return "–"
    return f"{value:{form}}" + (f" ({low:{form}} to {high:{form}})" if pd.notna(low) else "")


def with_intervals(rows: pd.DataFrame, key: str, form: str = ".2f") -> list[str]:
    spans = rows[[key, f"{key}_low", f"{key}_high"]].to_numpy()
    return [with_interval(value, low, high, form) for value, low, high in spans]


def headline(results: Results) -> dict[str, Any]:
    """The convention and limit that the words speak of: the first of each."""
    first = results.tables["summary"].iloc[0]
    return {"convention": first["convention"], "limit": first["limit"]}


def findings(results: Results) -> dict[str, list[str]]:
    """Sentences under a heading for each recogniser and aligner."""
    found = {}
    if "alignment" in results.tables:
        found["Cropped against aligned"] = list(_alignment(results))
    for (recognizer, aligner), rows in results.tables["verification"].groupby(
        ["recognizer", "aligner"], sort=False
    ):
        own = {
            name: where(results.tables[name], recognizer=recognizer, aligner=aligner)
            for name in ("summary", "differences", "fairness")
        }
        summary = where(own["summary"], **headline(results))
        sentences = [_baseline(rows.iloc[0])]
        sentences += _ranking(
            where(summary, attribute="all"), where(own["differences"], **headline(results))
        )
        # In the alignment study, groups serve the table of means and would bury its findings.
        for attribute in rows["attribute"].unique()[1:] if results.study != "alignment" else ():
            fairness = where(own["fairness"], attribute=attribute)
            sentences += _groups(
                where(rows, attribute=attribute), where(summary, attribute=attribute), fairness
            )
            sentences += _discards(attribute, fairness, rows)
        found[f"{recognizer}, aligner {aligner}"] = sentences
    return found


def _baseline(row: pd.Series) -> str:
    text = f"Fold accuracy is {row['accuracy']:.2%}. " if pd.notna(row["accuracy"]) else ""
    if len(each := row.filter(like="accuracy_").dropna()):
        named = (f"{x:.2%} on {key.partition('_')[2].upper()}" for key, x in each.items())
        text = f"Fold accuracy is {listing(named)}. "
    text += f"At threshold {row['threshold']:.3f}"
    if pd.notna(row["fmr"]):
        text += f" (FMR {100 * row['fmr']:.3g}%, {row['false_matches']:,.0f} false matches)"
    text += f" it rejects {row['fnmr']:.2%} of {row['mated']:,.0f} mated pairs."
    if row["failed"]:
        text += f" {row['failed']:,.0f} of {row['images']:,.0f} images failed"
        text += ", so their pairs are left out."
    return text


def _ranking(rows: pd.DataFrame, differences: pd.DataFrame) -> Iterator[str]:
    ranked = rows.dropna(subset="auc_n").sort_values("auc_n")
    if ranked.empty:
        yield f"No scorer can be judged: {rows['reason'].iloc[0]}."
        return
    best = ranked.iloc[0]
    area = with_interval(best["auc_n"], best["auc_n_low"], best["auc_n_high"])
    text = f"{best['scorer']} has {'the lowest AUC_N,' if len(ranked) > 1 else 'AUC_N'} {area}"
    if best["auc_n"] < 1:
        limit, gain = best["limit"], 1 - best["auc_n"]
        text += f": discarding up to {limit:.0%} lowers the FNMR by {gain:.0%} on average"
    yield text + (f". Read this with care: {best['reason']}." if best["reason"] else ".")

    pairs = where(differences, attribute="all")
    pairs = pairs[(pairs["scorer"] == best["scorer"]) | (pairs["other_scorer"] == best["scorer"])]
    rivals = pairs["other_scorer"].where(pairs["scorer"] == best["scorer"], pairs["scorer"])
    clear = (pairs["low"] > 0) | (pairs["high"] < 0)
    clauses = [f"clearly beats {listing(rivals[clear])}"] if clear.any() else []
    clauses += [f"cannot be told apart from {listing(rivals[~clear])}"] if not clear.all() else []
    if clauses:
        yield f"It {', but '.join(clauses)}."
    ranked = ranked[ranked["scorer"] != "random"]
    harmful = ranked["auc_n_low"] > 1
    if harmful.any():
        yield (
            f"Worse than chance: {listing(ranked['scorer'][harmful])}. Discarding by such a score "
            "raises the FNMR. Most likely its lower values are the better ones."
        )
    idle = ranked[~(ranked["auc_n_high"] < 1) & ~harmful]
    if len(idle):
        yield f"Not shown to beat chance here: {listing(idle['scorer'])}."


def _groups(errors: pd.DataFrame, summary: pd.DataFrame, fairness: pd.DataFrame) -> Iterator[str]:
    attribute = errors["attribute"].iloc[0]
    defined = summary.dropna(subset="auc_n")["group"].unique()
    reasons = summary[~summary["group"].isin(defined)].drop_duplicates("group")
    left_out = first_few(reasons["group"], 8)
    if len(defined) < 2:
        yield f"By {attribute}, no comparison is possible: too few pairs or errors for {left_out}."
        return
    rates = errors[errors["group"].isin(defined)]
    listed = listing(f"{row.fnmr:.1%} for {row.group}" for row in rates.itertuples())
    yield f"By {attribute}, the recogniser's own FNMR at the common threshold is {listed}." + (
        f" Too few pairs or errors: {left_out}." if left_out else ""
    )

    equal = where(fairness, measure="r_b_equal_start", limit=summary["limit"].iloc[0])
    verdicts: dict[str, list[str]] = {}
    for scorer, rows in summary.groupby("scorer", sort=False):
        level = where(equal, scorer=scorer).dropna(subset="value")
        p, p_level = rows["p_value"].min(), level["p_value"].min()
        if p_level <= LEVEL:
            least, most = (
                level.loc[pick(level["value"]), "group"]
                for pick in (pd.Series.idxmax, pd.Series.idxmin)
            )
            yield (
                f"{scorer} helps {least} less than {most} even from an equal starting FNMR (R_B "
                f"{level['value'].max():.0%}, p = {p_level:.3f}). One test in 20 fires by chance."
            )
        elif p <= LEVEL:
            kind = "explained" if pd.notna(p_level) else "open"
            verdicts.setdefault(kind, []).append(
                f"{scorer} (R_B {rows['r_b'].max():.0%}, p = {p:.3f})"
            )
        else:
            verdicts.setdefault("chance" if pd.notna(p) else "untested", []).append(str(scorer))
    texts = {
        "explained": "For {1}, the gap by {0} is more than chance, but not once the groups start "
        "from the same FNMR: the recogniser's unequal errors can explain it.",
        "open": "For {1}, the gap by {0} is more than chance, but there are too few errors to tell "
        "the scorer's part from the recogniser's.",
        "chance": "For {1}, the gap in AUC_N by {0} is no more than chance would give.",
        "untested": "For {1}, the gap by {0} could not be tested.",
    }
    yield from (texts[kind].format(attribute, listing(names)) for kind, names in verdicts.items())


def _discards(attribute: str, fairness: pd.DataFrame, sizes: pd.DataFrame) -> Iterator[str]:
    large = where(sizes, attribute=attribute).query(f"people >= {PEOPLE_TO_NAME_A_GROUP}")["group"]
    rows = where(fairness, measure="discarded", discard=DISCARD)
    failed = where(fairness, measure="failed_share").set_index(["scorer", "group"])["value"]

    def share(row: Any) -> str:
        text, own = f"{row.value:.0%} of {row.group}", failed.get((row.scorer, row.group), 0)
        return f"{text} ({own:.0%} without a face or a score)" if own >= 0.005 else text

    gaps: dict[str, list[str]] = {}
    for scorer, own in rows[rows["group"].isin(large)].groupby("scorer", sort=False):
        least, most = own.sort_values("value").iloc[[0, -1]].itertuples()
        if most.low > least.high:
            gap = f"{scorer} discards {share(most)} against {share(least)}"
            gaps.setdefault(f"{most.achieved:.0%}", []).append(gap)
    for achieved, clauses in gaps.items():
        yield f"With {achieved} of all images discarded, by {attribute}: {'; '.join(clauses)}."


def _alignment(results: Results) -> Iterator[str]:
    overall = where(results.tables["alignment"], attribute="all").dropna(subset="shift_sd")
    if overall.empty:
        yield "No image has a score in every variant."
        return
    first = overall.iloc[0]
    yield f"{first['images']:,.0f} images are compared; {first['left_out']:,.0f} failed somewhere."
    for scorer, rows in where(overall, recognizer=first["recognizer"]).groupby(
        "scorer", sort=False
    ):
        effect = np.select(
            [rows["difference_low"] > 0, rows["difference_high"] < 0], ["falls", "rises"], "moves"
        )
        shifts = (
            f"{verb} by {abs(row.shift_sd):.2f} SD with {row.detector} (rank correlation "
            f"{row.spearman:.2f}, {row.flipped:.0%} of decisions flip)"
            for verb, row in zip(effect, rows.itertuples(), strict=True)
        )
        yield f"Without alignment, {scorer} {listing(shifts)}."
    yield f"Below, NAME{ON_CROP} rates the crop while the recogniser sees the aligned face."
