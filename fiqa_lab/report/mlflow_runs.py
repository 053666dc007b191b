"""A study in MLflow: a parent run with the files, and a child per combination to compare."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from fiqa_lab.report.figures import curve_of
from fiqa_lab.report.page import without_faces
from fiqa_lab.store.tracking import Run, metric_name
from fiqa_lab.studies.results import MANIFEST, Results, where

Points = Iterator[tuple[str, float, int]]
PER_MILLE = np.arange(0, 951, 10)  # steps must be integers; erc.csv has the exact curves
COMBINATION = ["recognizer", "aligner", "scorer"]
AREAS = ("auc_n", "auc_n_low", "auc_n_high", "pauc", "r_b", "p_value")


def _name(measure: str, row: pd.Series, *settings: object) -> str:
    """As in ``auc_n/fixed/0.2`` for everyone, and ``by_sex/female/auc_n/fixed/0.2`` for a group."""
    group = [] if row["attribute"] == "all" else [f"by_{row['attribute']}", row["group"]]
    return metric_name(*group, measure, *settings)


def _points(tables: dict[str, pd.DataFrame]) -> Points:
    for _, row in tables["summary"].iterrows():
        yield from (
            (_name(key, row, row["convention"], f"{row['limit']:g}"), row[key], 0) for key in AREAS
        )
    for _, row in tables["verification"].iterrows():
        for key in ("threshold", "fmr", "fnmr", "accuracy", "failed", "tar_at_1e-4", "rank1"):
            yield _name(key, row), row.get(key, np.nan), 0
    for (convention, *_), rows in tables["erc"].groupby(["convention", "attribute", "group"]):
        steps = PER_MILLE if convention == "fixed" else PER_MILLE[::5]
        name, values = _name("erc", rows.iloc[0], convention), curve_of(rows).at(steps / 1000)
        yield from ((name, value, step) for value, step in zip(values, steps, strict=True))
    for _, row in tables["fairness"].iterrows():
        if pd.notna(row["discard"]):
            yield _name("deployed", row, row["measure"]), row["value"], round(1000 * row["discard"])
        elif pd.notna(row["limit"]):
            yield _name(row["measure"], row, f"{row['limit']:g}"), row["value"], 0
            yield _name("p_value_equal_start", row, f"{row['limit']:g}"), row["p_value"], 0
        else:
            yield _name(row["measure"], row), row["value"], 0
    for _, row in tables.get("alignment", pd.DataFrame()).iterrows():
        for key in ("mean_aligned", "mean_cropped", "shift_sd", "spearman", "flipped"):
            yield _name("alignment", row, key), row.get(key, np.nan), 0


def log_study(results: Results, folder: Path, parent: Run) -> None:
    shared = {"study": results.study, "dataset": results.dataset, "pairs": results.pairs}
    parent.params(shared | {f"trained_by.{name}": run for name, run in results.trained_by.items()})
    files = [MANIFEST, "config.yaml", *(f"{name}.csv" for name in results.tables)]
    for path in filter(Path.exists, (folder / name for name in files)):
        parent.file(path)
    for subfolder in ("figures", "faces") if parent.takes_faces else ("figures",):
        for picture in (folder / subfolder).glob("*.png"):
            parent.file(picture, subfolder)
    if (folder / "report.html").exists():
        page = (folder / "report.html").read_text(encoding="utf-8")
        with TemporaryDirectory() as scratch:
            copy = Path(scratch, "report.html")
            copy.write_text(page if parent.takes_faces else without_faces(page), encoding="utf-8")
            parent.file(copy)

    tables = {
        n: t
        for n, t in results.tables.items()
        if n in ("summary", "verification", "erc", "fairness")
    }
    if "alignment" in results.tables:
        tables["alignment"] = results.tables["alignment"].rename(columns={"detector": "aligner"})
    for _, row in tables["summary"].drop_duplicates(COMBINATION).iterrows():
        keys = row[COMBINATION].to_dict()
        own = {n: where(t, **{k: v for k, v in keys.items() if k in t}) for n, t in tables.items()}
        title = f"{keys['scorer']} | {keys['recognizer']} | {keys['aligner']}"
        with parent.tracker.run(title, parent=parent) as child:
            made = {
                f"{k}_run": results.trained_by[v]
                for k, v in keys.items()
                if v in results.trained_by
            }
            child.params(keys | row[["probe", "scorer_aligner"]].to_dict() | shared | made)
            child.metrics(_points(own))
