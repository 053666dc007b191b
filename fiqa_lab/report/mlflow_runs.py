"""A study in MLflow: a parent run with the files, and a child per combination to compare."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from fiqa_lab.errors import redacted
from fiqa_lab.report.figures import curve_of
from fiqa_lab.report.page import write_report
from fiqa_lab.store.ownership import written
from fiqa_lab.store.tracking import Run, metric_name
from fiqa_lab.studies.gaps import CALIBRATION
from fiqa_lab.studies.results import AGGREGATES, Results, where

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
        yield from ((_name(key, row), x, 0) for key, x in row.filter(like="accuracy_").items())
    for (convention, *_), rows in tables["erc"].groupby(["convention", "attribute", "group"]):
        steps = PER_MILLE if convention == "fixed" else PER_MILLE[::5]
        name, values = _name("erc", rows.iloc[0], convention), curve_of(rows).at(steps / 1000)
        yield from ((name, value, step) for value, step in zip(values, steps, strict=True))
    for _, row in tables["fairness"].iterrows():
        if row["measure"] == "fmr_ratio":
            yield _name("fmr_ratio", row, f"{row['discard']:.3g}"), row["value"], 0
        elif pd.notna(row["discard"]):
            yield _name("deployed", row, row["measure"]), row["value"], round(1000 * row["discard"])
        elif pd.notna(row["limit"]):
            yield _name(row["measure"], row, f"{row['limit']:g}"), row["value"], 0
            yield _name("p_value_equal_start", row, f"{row['limit']:g}"), row["p_value"], 0
        else:
            yield _name(row["measure"], row), row["value"], 0
    for _, row in tables.get("gaps", pd.DataFrame()).iterrows():
        level = "calibration" if row["set_by"] == CALIBRATION else f"{row['discard']:g}"
        yield _name("discard_ratio", row, level), row["ratio"], 0
    for _, row in tables.get("alignment", pd.DataFrame()).iterrows():
        for key in ("mean_aligned", "mean_cropped", "shift_sd", "spearman", "flipped"):
            yield _name("alignment", row, key), row.get(key, np.nan), 0


def _log_files(results: Results, folder: Path, parent: Run) -> None:
    """Sends the study's own files or, to a server, a copy that holds only what it may have."""
    record = written(folder)
    ours = {name: folder / name for name in (record.files if record else ())}
    if parent.local:
        _send(ours, parent)
        return
    with TemporaryDirectory() as scratch:
        copy, tables = Path(scratch), results.tables
        if parent.takes_rows and "images" in tables:
            used = ["image", "identity", *tables["verification"]["attribute"], "paired", "counted"]
            tables = tables | {"images": tables["images"].filter(dict.fromkeys(used))}
        else:
            tables = {name: table for name, table in tables.items() if name in AGGREGATES}
        replace(results, tables=tables).save(copy)
        if "config.yaml" in ours:
            text = redacted(ours["config.yaml"].read_text(encoding="utf-8"))
            (copy / "config.yaml").write_text(text, encoding="utf-8")
        if parent.takes_faces:
            _send({n: path for n, path in ours.items() if n.endswith((".html", ".png"))}, parent)
        else:
            write_report(results, copy, {}, None)
        files = (path for path in copy.rglob("*") if path.is_file())
        _send({path.relative_to(copy).as_posix(): path for path in files}, parent)


def _send(files: dict[str, Path], run: Run) -> None:
    for name, path in files.items():
        run.file(path, name.rpartition("/")[0] or None)


def log_study(results: Results, folder: Path, parent: Run) -> None:
    if not parent.takes_rows:
        results = results.for_sharing()
    shared = {"study": results.study, "dataset": results.dataset, "pairs": results.pairs}
    parent.params(shared | {f"trained_by.{name}": run for name, run in results.trained_by.items()})
    _log_files(results, folder, parent)

    tables = {
        n: t
        for n, t in results.tables.items()
        if n in ("summary", "verification", "erc", "fairness", "gaps")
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
