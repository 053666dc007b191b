"""The result tables as people read them: rounded, labelled, and narrow enough to print."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fiqa_lab.report.remedy import train_command
from fiqa_lab.report.system import DISCARD, SystemResults
from fiqa_lab.report.wording import headline, number, share, verdict, with_interval, with_intervals
from fiqa_lab.studies.audit.gaps import CALIBRATION
from fiqa_lab.studies.audit.reasons import FAILED, NONE
from fiqa_lab.studies.results import where


@dataclass
class DisplayTable:
    """A cell's second line is set smaller."""

    title: str
    cells: pd.DataFrame
    note: str = ""
    command: str = ""


def text(values: pd.Series, form: str) -> pd.Series:
    return values.map(lambda value: number(value, form)).astype("str")


def group_names(rows: pd.DataFrame) -> pd.Series:
    return (rows["attribute"] + ": " + rows["group"]).where(rows["attribute"] != "all", "Everyone")


def _labels(system: SystemResults, rows: pd.DataFrame) -> list[str]:
    return [system.label(*keys) for keys in rows[["attribute", "group"]].to_numpy()]


def _verdicts(rows: pd.DataFrame, prefix: str = "") -> list[str]:
    pairs = rows[[f"{prefix}verdict", f"{prefix}p_value"]].to_numpy()
    return [verdict(name, p) for name, p in pairs]


def _scorers(rows: pd.DataFrame) -> list[str]:
    return [
        f"{scorer}\nrejecting {achieved:.0%}{', calibrated' if by == CALIBRATION else ''}"
        for scorer, achieved, by in rows[["scorer", "achieved", "set_by"]].to_numpy()
    ]


def verification(system: SystemResults) -> Iterator[DisplayTable]:
    rows = system("verification")
    failed = ("\n" + text(rows["failed"] / rows["images"], ".1%") + " failed").where(
        rows["failed"] > 0, ""
    )
    cells = {
        "Group": group_names(rows),
        "People": text(rows["people"], ",.0f"),
        "Images": text(rows["images"], ",.0f") + failed,
    }
    for rate, wrong, pairs in (("fnmr", "errors", "mated"), ("fmr", "false_matches", "non_mated")):
        if rows[rate].notna().any():
            counts = text(rows[wrong], ",.0f") + " of " + text(rows[pairs], ",.0f")
            cells[rate.upper()] = (
                text(rows[rate], ".3%" if rate == "fmr" else ".2%") + "\n" + counts
            )
    if "rank1" in rows:
        cells["Rank 1"] = text(rows["rank1"], ".1%")
    notes = [system.coverage(a, list(rows["group"])) for a in system.attributes]
    yield DisplayTable(
        "Before discarding", pd.DataFrame(cells), " ".join([baseline(system), *notes])
    )


def baseline(system: SystemResults) -> str:
    row, parts = system.overall, []
    if len(each := row.filter(like="accuracy_").dropna()):
        named = (f"{x:.2%} on {str(key).partition('_')[2].upper()}" for key, x in each.items())
        parts.append(f"Fold accuracy is {' and '.join(named)}.")
    elif pd.notna(row["accuracy"]):
        parts.append(f"Fold accuracy is {row['accuracy']:.2%}.")
    if pd.notna(row["threshold"]):
        rates = [f"{k.upper()} {100 * row[k]:.3g}%" for k in ("fmr", "fnmr") if pd.notna(row[k])]
        parts.append(f"Match threshold {row['threshold']:.3f}: {', '.join(rates)}.")
    if pd.notna(row["tar_at_1e-4"]):
        parts.append(f"TAR at FAR 1e-4 is {row['tar_at_1e-4']:.2%}.")
    if row["failed"]:
        parts.append(f"{row['failed']:,.0f} of {row['images']:,.0f} images failed.")
    return " ".join(parts)


def scorers(system: SystemResults) -> Iterator[DisplayTable]:
    if (rows := system.ranking).empty:
        return
    best, area = rows["scorer"].iloc[0], headline(system.results)
    tests = system.against(best)
    cells = {"Scorer": rows["scorer"], "AUC_N": text(rows["auc_n"], ".3f")}
    if system.results.about["tested"]:
        spans = zip(1 - rows["auc_n"], rows["gain_low"], rows["gain_high"], strict=True)
        cells["Gain"] = [with_interval(*span, ".0%") for span in spans]
        cells["Differs from chance"] = _verdicts(rows, "gain_")
        cells[f"Differs from {best}"] = [
            verdict(*tests[name][["verdict", "p_value"]]) if name in tests else ""
            for name in rows["scorer"]
        ]
    note = f"The {area['convention']} convention, up to {area['limit']:.0%} discarded."
    yield DisplayTable(
        "How much each scorer helps", pd.DataFrame(cells), f"{note} {system.label('all', 'all')}."
    )
    if len(rows := system("fairness", measure="fmr_ratio")):
        spans = rows[["value", "low", "high"]].to_numpy()
        cells = {"Scorer": rows["scorer"], "Discarded": text(rows["achieved"], ".0%")}
        cells["FMR after, over before"] = [with_interval(*span) for span in spans]
        cells["A change is"] = _verdicts(rows)
        yield DisplayTable("What discarding does to false matches", pd.DataFrame(cells))


def areas(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    """The bias paper's Table II, a column for each convention and limit."""
    rows = system("summary", attribute=attribute).dropna(subset="auc_n")
    if rows.empty:
        return
    gaps = ("\nR_B " + text(rows["r_b"], ".0%")).where(rows["r_b"] > 0, "")
    rows = rows.assign(Group=_labels(system, rows), cell=with_intervals(rows, "auc_n") + gaps)
    note = "Each interval is a 95% interval on its own, and no test."
    if attribute != "all":
        note += f" {system.coverage(attribute, list(rows['group']))}"
    for convention, own in rows.groupby("convention", sort=False):
        own = own.assign(Scorer=own["scorer"], limit="Up to " + text(own["limit"], ".0%"))
        cells = own.pivot_table("cell", ["Scorer", "Group"], "limit", "first", "–", sort=False)
        yield DisplayTable(f"AUC_N, {convention}", cells.reset_index(), note)


def gaps(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    if len(rows := system.telling("gaps", attribute=attribute)):
        rows = rows.sort_values("scorer", key=lambda s: s.map(system.scorers.index), kind="stable")
        cells = {
            "Scorer": _scorers(rows),
            "Group": _labels(system, rows),
            "Rejected": text(rows["rate"], ".1%") + "\nothers " + text(rows["rate_others"], ".1%"),
            "Times as often": with_intervals(rows, "ratio"),
            "A gap is": _verdicts(rows),
        }
        note = system.coverage(attribute, list(rows["group"]))
        yield DisplayTable("Is any group rejected more often?", pd.DataFrame(cells), note)
    if len(rows := system.telling("trends", attribute=attribute)):
        cells = {
            "Scorer": _scorers(rows),
            "From each group to the next": with_intervals(rows, "slope", "+.1%"),
        }
        cells["A trend is"] = _verdicts(rows)
        yield DisplayTable(f"Do rejections follow {attribute}?", pd.DataFrame(cells), note)


def reasons(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    if (rows := system.in_service("reasons", attribute=attribute)).empty:
        return
    words = {NONE: "no fault named", FAILED: "no face or score"}
    cells = []
    for (scorer, group), own in rows.groupby(["scorer", "group"], sort=False):
        own = own.sort_values("rejected", ascending=False)
        label = system.label(attribute, str(group))
        named = own["reason"].replace(words).str.replace("_", " ")
        cells.append(
            {"Scorer": scorer, "Rejected": f"{own['rejected'].sum():,.0f} images\n{label}"}
            | {"Of which": ", ".join(own["share_of_rejected"].map(share) + " " + named)}
        )
    note = (
        f"By each image's first reason, as {rows['reasons_by'].iloc[0]} estimates it. Where a "
        "gap lies in those with no fault named, the photographs do not visibly explain it."
    )
    if attribute != "all":
        note += f" {system.coverage(attribute, list(system('verification')['group']))}"
    yield DisplayTable("Why are they rejected?", pd.DataFrame(cells), note)


def errors(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    rows, levels = (
        system("fairness", attribute=attribute),
        system.in_service("gaps", attribute=attribute),
    )
    level = dict(levels[["scorer", "discard"]].to_numpy())
    served = np.isclose(
        rows["discard"].astype(float), [level.get(s, DISCARD) for s in rows["scorer"]]
    )
    every, rows = rows[served | rows["discard"].isna()], rows[served]
    values = rows.pivot_table("value", ["scorer", "group"], "measure", sort=False).reset_index()
    values = values.reindex(columns=["scorer", "group", *rows["measure"].unique()])
    large = system.large_groups(attribute)
    note = f"With {DISCARD:.0%} of all images discarded"
    note += ", or at a calibration's threshold. " if set(level.values()) - {DISCARD} else ". "
    note += system.coverage(attribute, large)
    own = values[values["group"].isin(large)]
    forms = {
        "fnmr": ("FNMR", ".1%"),
        "fmr": ("FMR", ".3%"),
        "total_failure": ("Total failure", ".1%"),
    }
    known = {
        t: text(own[k], form) for k, (t, form) in forms.items() if k in own and own[k].notna().any()
    }
    if known:
        names = {"Scorer": own["scorer"], "Group": _labels(system, own.assign(attribute=attribute))}
        yield DisplayTable("Which errors are left?", pd.DataFrame(names | known), note)

    whole = where(every, group="all").dropna(subset="value")
    names = {"fta_dd": "FTA-DD", "fdr": "FDR", "inequity_rate": "Inequity rate", "garbe": "GARBE"}
    whole = whole.assign(
        Scorer=whole["scorer"], name=whole["measure"].map(names | {"sqfr": "SQFR", "mdg": "MDG"})
    )
    if len(whole := whole.dropna(subset="name")):
        cells = whole.pivot_table("value", "Scorer", "name", sort=False).apply(text, form=".3f")
        yield DisplayTable(
            "The standard measures",
            cells.reset_index(),
            f"These describe, and test nothing. {note}",
        )


def unequal_help(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    limit = headline(system.results)["limit"]
    rows = system("fairness", attribute=attribute, measure="r_b_equal_start", limit=limit)
    if not system.results.about["tested"] or (rows := rows.dropna(subset="value")).empty:
        return
    worst = rows.loc[rows.groupby("scorer", sort=False)["value"].idxmax()]
    cells = {"Scorer": worst["scorer"], "Helped least": _labels(system, worst)}
    cells |= {
        "R_B at equal start": text(worst["value"], ".0%"),
        "Unequal help is": _verdicts(worst),
    }
    note = "This is about recognition errors, and says nothing of who is rejected. "
    note += system.coverage(attribute, list(rows["group"]))
    yield DisplayTable("Does a scorer help one group less?", pd.DataFrame(cells), note)


def remedies(system: SystemResults, attribute: str) -> Iterator[DisplayTable]:
    if (every := system("remedies", attribute=attribute)).empty:
        return
    large = system.large_groups(attribute)
    titles = {"discarded": "Rejected", "fnmr": "FNMR", "total_failure": "Total failure"}
    for scorer, rows in every.groupby("scorer", sort=False):
        area, own = where(rows, measure="auc_n").iloc[0], rows[rows["group"].isin(large)]
        own = own.dropna(subset="before").assign(Group=_labels(system, own.dropna(subset="before")))
        change = text(own["before"], ".1%") + " → " + text(own["after"], ".1%")
        cells = own.assign(cell=change, name=own["measure"].map(titles))
        note = f"Now, and with equal rejections, at {area['discard']:.0%} of all images. "
        if pd.notna(area["before"]):
            span = with_interval(
                area["after"] - area["before"], area["change_low"], area["change_high"], "+.3f"
            )
            note += f"AUC_N would go from {area['before']:.3f} to {area['after']:.3f}: {span}. "
        yield DisplayTable(
            f"What would equal rejections cost {scorer}?",
            cells.pivot_table("cell", "Group", "name", "first", "–", sort=False).reset_index(),
            f"{note}{system.coverage(attribute, large)} To train such a model, on other people:",
            train_command(system, str(scorer), [attribute]),
        )


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(
        **{name: text(table[name], ".3g") for name in table.select_dtypes("number")}
    )
