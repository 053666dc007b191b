"""A study in MLflow: a parent run with the files, and a child per combination to compare."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.report.figures import curve_of
from fiqa_lab.report.findings import answer
from fiqa_lab.report.page import TITLES, write_report
from fiqa_lab.report.style import shortened
from fiqa_lab.report.system import DISCARD
from fiqa_lab.report.wording import described
from fiqa_lab.store.ownership import written
from fiqa_lab.store.paths import without_paths
from fiqa_lab.store.tracking import MlflowRun, RunName, metric_name
from fiqa_lab.studies.audit.gaps import CALIBRATION
from fiqa_lab.studies.pairs import MARKS_WITH_DRAWS
from fiqa_lab.studies.results import Results, where
from fiqa_lab.studies.sharing import AGGREGATES, for_sharing, title_for_sharing, without_local_paths

Tables = dict[str, pd.DataFrame]
Points = Iterator[tuple[str, float, int]]
PER_MILLE = np.arange(0, 951, 10)  # steps must be integers; erc.csv has the exact curves
COMBINATION = ["recognizer", "aligner", "scorer"]
AREAS = ("auc_n", "auc_n_low", "auc_n_high", "pauc", "r_b")
MEASURED = ("summary", "verification", "erc", "fairness", "gaps")
OF_THE_WHOLE = ("scorers", "recognizers", "aligners", "train_seed")
DEPLOYED = ("discarded", "fmr", "fnmr")
LEGEND = (
    "A curve's step is a thousandth discarded. `erc_normalised` is the FNMR over the FNMR at the "
    "start, shown here at the limit in its name. The whole curves, `erc` and `deployed`, are under "
    "Model metrics."
)


def _name(measure: str, row: pd.Series, *settings: object) -> str:
    """As in ``auc_n/fixed/0.2`` for everyone, and ``by_sex/female/auc_n/fixed/0.2`` for a group."""
    group = [] if row["attribute"] == "all" else [f"by_{row['attribute']}", row["group"]]
    return metric_name(*group, measure, *settings)


def _values(tables: Tables) -> Points:
    """The few figures that people compare. The parent's tables have the rest."""
    for _, row in tables["summary"].iterrows():
        area = row["convention"], f"{row['limit']:g}"
        keys = (*AREAS, "pauc_low", "pauc_high") if row["attribute"] == "all" else AREAS
        yield from ((_name(key, row, *area), row[key], 0) for key in keys)
    for _, row in where(tables["verification"], attribute="all").iterrows():
        yield from ((key, row[key], 0) for key in ("fmr", "fnmr", "accuracy", "failed"))
    for _, row in where(_deployed(tables), discard=DISCARD).iterrows():
        yield _name("at_discard", row, f"{DISCARD:g}", row["measure"]), row["value"], 0
    for _, row in tables["gaps"].iterrows():
        level = "calibration" if row["set_by"] == CALIBRATION else f"{row['discard']:g}"
        yield _name("discard_ratio", row, level), row["ratio"], 0
    for _, row in tables.get("alignment", pd.DataFrame()).iterrows():
        if row["attribute"] == "all":
            for key in ("shift_sd", "spearman", "flipped"):
                yield _name("alignment", row, key), row[key], 0


def _deployed(tables: Tables) -> pd.DataFrame:
    return tables["fairness"][tables["fairness"]["measure"].isin(DEPLOYED)]


def _normalised(tables: Tables) -> Points:
    """It ends at the limit in its name, so the last point, which MLflow shows, is as labelled."""
    limit = tables["summary"]["limit"].iloc[0]
    steps = np.unique(np.r_[np.arange(0, 1000 * limit, 5), 1000 * limit].round())
    for convention, rows in where(tables["erc"], attribute="all").groupby("convention", sort=False):
        curve, name = curve_of(rows), metric_name("erc_normalised", convention, f"{limit:g}")
        if curve.fnmr[0] > 0 and np.isfinite(values := curve.at(steps / 1000)).all():
            yield from zip(repeat(name), values / curve.fnmr[0], steps)


def _whole_curves(tables: Tables) -> Points:
    for (convention, *_), rows in tables["erc"].groupby(["convention", "attribute", "group"]):
        steps = PER_MILLE if convention == "fixed" else PER_MILLE[::5]
        name = _name("erc", rows.iloc[0], convention)
        yield from zip(repeat(name), curve_of(rows).at(steps / 1000), steps)
    for _, row in _deployed(tables).iterrows():
        yield _name("deployed", row, row["measure"]), row["value"], round(1000 * row["discard"])


def _log_metrics(tables: Tables, run: MlflowRun) -> None:
    """A page lists metrics as they were logged: the headline, its curve, and the groups last."""
    headline, *others = _values(tables)
    run.metrics([headline])
    run.metrics(_normalised(tables))
    run.metrics(sorted(others, key=lambda point: point[0].startswith("by_")))
    run.curves(_whole_curves(tables), end=1000)


def _log_files(results: Results, folder: Path, parent: MlflowRun) -> None:
    """Sends the study's own files or, to a server, a copy that holds only what it may have."""
    record = written(folder)
    ours = {name: folder / name for name in (record.files if record else ())}
    if parent.local:
        _send(ours, parent)
        return
    with TemporaryDirectory() as scratch:
        copy, tables = Path(scratch), results.tables
        if parent.takes_rows and "images" in tables:
            used = ["image", "identity", *tables["verification"]["attribute"], *MARKS_WITH_DRAWS]
            tables = tables | {"images": tables["images"].filter(dict.fromkeys(used))}
        else:
            tables = {name: table for name, table in tables.items() if name in AGGREGATES}
        replace(results, tables=tables).save(copy)
        if "config.yaml" in ours:
            parent.file(ours["config.yaml"])
        if parent.takes_faces:
            _send(
                {
                    n: path
                    for n, path in ours.items()
                    if n.endswith((".html", ".png", ".pdf", ".svg"))
                },
                parent,
            )
        else:
            write_report(results, copy, {}, None)
        files = (path for path in copy.rglob("*") if path.is_file())
        _send({path.relative_to(copy).as_posix(): path for path in files}, parent)


def _send(files: dict[str, Path], run: MlflowRun) -> None:
    for name, path in files.items():
        run.file(path, name.rpartition("/")[0] or None)


def _plain(text: str) -> str:
    """Users' labels stay text in Markdown."""
    return re.sub(r"[\\`*_\[\]<>&|~#!]", lambda mark: f"&#{ord(mark[0])};", text)


def _with_seed(name: str, about: dict[str, Any]) -> str:
    return f"{name} | seed {about['seed']}" if about.get("seed") else name


def _scorer_name(title: str, about: dict[str, Any]) -> str:
    return described(title, about["scorers"].get(title, {}).get("changed", {}))


def parent_name(study: str, dataset: str, about: dict[str, Any]) -> RunName:
    """The name of a study's run, with its paths and without."""
    shared = _study_name(study, title_for_sharing(dataset, about), without_paths(about))
    return RunName(_study_name(study, dataset, about), shared)


def _study_name(study: str, dataset: str, about: dict[str, Any]) -> str:
    changed = {s["name"]: s["changed"] for s in about["scorers"].values() if s["changed"]}
    name = " | ".join([f"{TITLES[study]}: {dataset}", *map(described, changed, changed.values())])
    return _with_seed(shortened(name, 200), about)


def _settings_of(row: pd.Series, about: dict[str, Any]) -> dict[str, Any]:
    """The study's settings, less those of the scorers and recognisers of other children."""
    scorer = about["scorers"].get(row["scorer"], {})
    own = {"scorer": {scorer.get("name")}, "recognizer": {row["recognizer"], row["probe"]}}
    found = {}
    for key, value in about["settings"].items():
        group, name, *_ = f"{key}.".split(".")
        if key not in OF_THE_WHOLE and (group not in own or name in own[group]):
            found[key] = value
    if scorer.get("train_seed") is not None:
        found["train_seed"] = scorer["train_seed"]
    return found


def _introduce(run: MlflowRun, results: Results, params: dict[str, Any], text: str) -> None:
    shared = {"study": results.study, "dataset": results.dataset, "pairs": results.pairs}
    if content := results.about["data"]["hash"]:
        shared["dataset_hash"] = content
        run.dataset(results.dataset, content, "evaluation")
    run.params(params | shared)
    run.describe(text)


def log_study(results: Results, folder: Path, parent: MlflowRun) -> None:
    if not parent.takes_rows:
        results = for_sharing(results)
    elif not parent.local:
        results = without_local_paths(results)
    link = f"[Open the report]({parent.page('artifacts/report.html')})"
    findings = (f"**{q}.** {_plain(' '.join(text))}" for q, text in answer(results).items())
    trained = {f"trained_by.{name}": run for name, run in results.trained_by.items()}
    _introduce(parent, results, results.about["settings"] | trained, "\n\n".join([link, *findings]))
    _log_files(results, folder, parent)
    tables = {name: table for name, table in results.tables.items() if name in MEASURED}
    if "alignment" in results.tables:
        tables["alignment"] = results.tables["alignment"].rename(columns={"detector": "aligner"})
    for _, row in tables["summary"].drop_duplicates(COMBINATION).iterrows():
        keys = row[COMBINATION].to_dict()
        own = {n: where(t, **{k: v for k, v in keys.items() if k in t}) for n, t in tables.items()}
        scorer = shortened(_scorer_name(row["scorer"], results.about), 120)
        name = " | ".join([scorer, row["recognizer"], row["aligner"], results.dataset])
        made = {
            f"{k}_run": results.trained_by[v] for k, v in keys.items() if v in results.trained_by
        }
        params = _settings_of(row, results.about) | row[["probe", "scorer_aligner"]].to_dict()
        with parent.tracker.run(_with_seed(name, results.about), parent=parent) as child:
            _introduce(child, results, params | keys | made, f"{link}. {LEGEND}")
            _log_metrics(own, child)
