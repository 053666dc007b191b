"""The result tables as people read them: rounded, labelled, and as text."""

import pandas as pd

from fiqa_lab.report.findings import DISCARD, with_interval, with_intervals
from fiqa_lab.studies.results import where


def text(values: pd.Series, form: str) -> pd.Series:
    return values.map(lambda value: "–" if pd.isna(value) else f"{value:{form}}").astype("str")


def group_names(rows: pd.DataFrame) -> pd.Series:
    return (rows["attribute"] + ": " + rows["group"]).where(rows["attribute"] != "all", "Everyone")


def verification(rows: pd.DataFrame) -> pd.DataFrame:
    forms = {
        "people": ("People", ",.0f"),
        "images": ("Images", ",.0f"),
        "failed": ("Failed", ",.0f"),
        "mated": ("Mated", ",.0f"),
        "non_mated": ("Non-mated", ",.0f"),
        "fmr": ("FMR", ".3%"),
        "fnmr": ("FNMR", ".2%"),
        "errors": ("Errors", ",.0f"),
        "accuracy": ("Fold accuracy", ".2%"),
        "tar_at_1e-4": ("TAR at FAR 1e-4", ".2%"),
        "rank1": ("Rank 1", ".1%"),
    }
    known = rows.dropna(axis=1, how="all")
    shown = {title: text(rows[key], form) for key, (title, form) in forms.items() if key in known}
    return pd.DataFrame({"Group": group_names(rows)} | shown)


def areas(summary: pd.DataFrame) -> pd.DataFrame:
    """The paper's Table II for one convention and limit, without the groups that are undefined."""
    table: dict[str, dict[str, str]] = {}
    for name, rows in summary.groupby(group_names(summary), sort=False):
        if rows["auc_n"].isna().all() and name != "Everyone":
            continue
        cells = table[str(name)] = {}
        for row in rows.itertuples():
            cell = with_interval(row.auc_n, row.auc_n_low, row.auc_n_high)
            if pd.notna(row.r_b):
                tested = f", p = {row.p_value:.3f}" if pd.notna(row.p_value) else ""
                cell += f"\nR_B {row.r_b:.1%}{tested}" if row.r_b else "\nbest group"
            cells[row.scorer] = cell
        cells["Starting FNMR"] = f"{row.fnmr0:.2%}\n{row.errors:,.0f} errors at {row.threshold:.3f}"
        if rows["auc_n_best"].notna().any():
            cells["Best possible"] = f"{rows['auc_n_best'].max():.2f}"
    return pd.DataFrame(table).fillna("–").rename_axis("Scorer").reset_index()


def fairness(rows: pd.DataFrame, sizes: pd.DataFrame, attribute: str, limit: float) -> pd.DataFrame:
    rows = where(rows, attribute=attribute)
    images = where(sizes, attribute=attribute).set_index("group")["images"]
    before = images / images.sum()
    table: dict[str, dict[str, str]] = {}
    for scorer, own in rows.groupby("scorer", sort=False):
        discarded = where(own, measure="discarded", discard=DISCARD)
        cells = table[scorer] = {"All images ": f"{discarded['achieved'].iloc[0]:.0%}"}
        after = where(own, measure="share", discard=DISCARD).set_index("group")["value"]
        after = text(after / after.sum(), ".1%")
        failed = where(own, measure="failed_share").set_index("group")["value"]
        for row in discarded.itertuples():
            details = f"share {before[row.group]:.1%} → {after[row.group]}"
            if failed.get(row.group):
                details = f"{failed[row.group]:.1%} failed; {details}"
            cells[row.group] = f"{with_interval(row.value, row.low, row.high, '.0%')}\n{details}"
        for measure in ("sqfr", "mdg"):
            value = where(own, measure=measure)[["value"]].max()
            cells[f"{measure.upper()} "] = text(value, ".3f").iloc[0]
        equal = where(own, measure="r_b_equal_start", limit=limit)
        gap, p = (
            text(equal[[key]].max(), form).iloc[0]
            for key, form in (("value", ".1%"), ("p_value", ".3f"))
        )
        gap = "too few errors" if gap == "–" else gap
        cells["R_B at equal start"] = gap if p == "–" else f"{gap}\np = {p}"
    return pd.DataFrame(table).T.rename_axis("Scorer").reset_index(allow_duplicates=True)


def means(alignment: pd.DataFrame) -> pd.DataFrame:
    """The alignment paper's Table 1, for every group."""
    table: dict[tuple[str, str], dict[str, str]] = {}
    for name, row in zip(group_names(alignment), alignment.itertuples(), strict=True):
        cells = table.setdefault((row.scorer, name), {"Scorer": row.scorer, "Group": name})
        for variant, mean in (("cropped", row.mean_cropped), ("aligned", row.mean_aligned)):
            cells[f"{row.detector} {variant}"] = "–" if pd.isna(mean) else f"{mean:#.3g}"
    return pd.DataFrame(table.values())


def paired(alignment: pd.DataFrame) -> pd.DataFrame:
    rows = where(alignment, attribute="all")
    return pd.DataFrame(
        {
            "Scorer": rows["scorer"],
            "Detector": rows["detector"],
            "Aligned − cropped": with_intervals(rows, "difference", ".3g"),
            "Shift, SD": text(rows["shift_sd"], ".2f"),
            "Rank correlation": text(rows["spearman"], ".2f"),
            "Newly rejected": text(rows["newly_rejected"], ",.0f"),
            "Newly accepted": text(rows["newly_accepted"], ",.0f"),
        }
    )


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(
        **{name: text(table[name], ".3g") for name in table.select_dtypes("number")}
    )
