"""Logs a study (one run of ``eval``) to MLflow, as a parent run with children.

A study tests scorers (face quality methods) with recognisers (face recognition networks) and
aligners (which crop the faces). The parent run holds the study's conclusions, settings and files.
Each combination of a recogniser, an aligner and a scorer is a child run with its own metrics, so
that MLflow can compare them.

What is logged depends on where it goes, which three attributes of an ``MlflowRun`` describe:

- ``local``: MLflow's store is on this machine, and gets everything. Otherwise it is on a server,
  which gets no paths of local files.
- ``takes_rows``: It may get table rows about single images or people. A server needs the user's
  permission for that.
- ``takes_faces``: It may get pictures of faces. A server needs permission for that too.

``about`` is always the study's ``Results.about``: a dictionary with its settings, its seed, and
facts on each scorer. For example, a scorer's entry ``changed`` holds the settings that the user
changed.
"""

import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from fiqa_lab.report.demo import demo_notice
from fiqa_lab.report.mlflow_metrics import log_metrics
from fiqa_lab.report.page import write_report
from fiqa_lab.report.study_report import PURPOSES, StudyReport, report_for
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.wording import shorten_middle, with_settings
from fiqa_lab.store.ownership import load_verified_record
from fiqa_lab.store.paths import without_paths
from fiqa_lab.store.tracking import MlflowRun, RunName
from fiqa_lab.studies.pairs import ADDED_COLUMNS_WITH_DRAWS
from fiqa_lab.studies.privacy.sharing import (
    AGGREGATE_TABLES,
    for_sharing,
    title_for_sharing,
    without_local_paths,
)
from fiqa_lab.studies.results import Results

#: The columns that tell one child run from another.
CHILD_COLUMNS = ["recognizer", "aligner", "scorer"]
#: The settings that describe the study as a whole, and that a child does not inherit.
PARENT_ONLY_SETTINGS = ("scorers", "recognizers", "aligners", "train_seed")
#: The suffixes of the report's page and its figures.
REPORT_SUFFIXES = (".html", ".png", ".pdf", ".svg")
# Lengths in characters, beyond which a part of a run's name is shortened.
MAX_STUDY_NAME = 200
MAX_SCORER_NAME = 120
#: Explains the metrics in the description of each child run. The FNMR (false non-match rate) is the
#: share of same-person pairs that the recogniser misses. The curve ``erc`` gives it as more and
#: more is discarded, and MLflow's step 200 stands for 20% discarded. ``deployed`` gives the error
#: rates and the share discarded at each of several quality thresholds.
METRICS_HELP = (
    "A curve's step is a thousandth discarded. `erc_normalised` is the FNMR over the FNMR at the "
    "start, shown here at the limit in its name. The whole curves, `erc` and `deployed`, are under "
    "Model metrics."
)


def parent_run_name(study: str, dataset: str, about: dict[str, Any]) -> RunName:
    """Returns two names for a study's parent run: one for local use, and one without file paths.

    Args:
        study: The kind of study: ``quality``, ``bias`` or ``alignment``.
        dataset: The title of the data set.
    """
    local = _study_name(study, dataset, about)
    shared = _study_name(study, title_for_sharing(dataset, about), without_paths(about))
    return RunName(local, shared)


def _study_name(study: str, dataset: str, about: dict[str, Any]) -> str:
    """Returns a name such as ``Quality study: lfw | mine (rate=0.1) | seed 2``."""
    changed_settings = {
        scorer["name"]: scorer["changed"]
        for scorer in about["scorers"].values()
        if scorer["changed"]
    }
    parts = [f"{PURPOSES[study].title}: {dataset}"]
    parts += [with_settings(scorer, settings) for scorer, settings in changed_settings.items()]
    return _with_seed(shorten_middle(" | ".join(parts), MAX_STUDY_NAME), about)


def _with_seed(name: str, about: dict[str, Any]) -> str:
    """Returns a run's name followed by the study's seed, unless that is 0 or unknown."""
    return f"{name} | seed {about['seed']}" if about.get("seed") else name


def log_study(results: Results, folder: Path, parent: MlflowRun) -> None:
    """Logs the study stored in ``folder`` into an open parent run, and adds the children."""
    if not parent.takes_rows:
        results = for_sharing(results)  # removes all that could identify a person
    elif not parent.local:
        results = without_local_paths(results)
    report = report_for(results)

    link = f"[Open the report]({parent.page_link('artifacts/report.html')})"
    notice = demo_notice(results)
    paragraphs = [notice, link] if notice else [link]
    for question, sentences in report.answer().items():
        paragraphs.append(f"**{question}.** {_escape_markdown(' '.join(sentences))}")
    # For each network that fiqa_lab trained, a parameter gives the MLflow run of that training.
    trainings = {f"trained_by.{name}": run_id for name, run_id in results.trained_by.items()}
    _log_overview(parent, results, results.about["settings"] | trainings, "\n\n".join(paragraphs))
    _log_files(results, folder, parent)

    for _, row in results.tables["summary"].drop_duplicates(CHILD_COLUMNS).iterrows():
        _log_child(parent, report, row, f"{link}. {METRICS_HELP}")


def _escape_markdown(text: str) -> str:
    """Writes Markdown's special characters as HTML entities, so that users' labels stay text."""
    return re.sub(r"[\\`*_\[\]<>&|~#!]", lambda match: f"&#{ord(match[0])};", text)


def _log_overview(
    run: MlflowRun, results: Results, params: dict[str, Any], description: str
) -> None:
    """Logs a parent's or child's description and ``params``, and the study's kind and data."""
    study_params = {"study": results.study, "dataset": results.dataset, "pairs": results.pairs}
    data_hash = results.about["data"]["hash"]
    if data_hash:
        study_params["dataset_hash"] = data_hash
        run.log_dataset(results.dataset, data_hash, "evaluation")
    run.log_params(params | study_params)
    run.set_description(description)


def _log_child(parent: MlflowRun, report: StudyReport, row: pd.Series, description: str) -> None:
    """Logs the child run for one recogniser, aligner and scorer, which ``row`` names."""
    results = report.results
    recognizer, aligner, scorer = row[CHILD_COLUMNS]
    changed_settings = results.about["scorers"].get(scorer, {}).get("changed", {})
    scorer_name = shorten_middle(with_settings(scorer, changed_settings), MAX_SCORER_NAME)
    name = " | ".join([scorer_name, recognizer, aligner, results.dataset])

    params = _child_settings(row, results.about)
    # "probe" is the recogniser whose output the scorer uses. "scorer_aligner" is the aligner that
    # crops the faces for the scorer, which need not be the one that crops them for "recognizer".
    for column in ("probe", "scorer_aligner", *CHILD_COLUMNS):
        params[column] = row[column]
    for column in CHILD_COLUMNS:
        # If fiqa_lab trained that network, give the ID of the training's MLflow run.
        if row[column] in results.trained_by:
            params[f"{column}_run"] = results.trained_by[row[column]]

    with parent.tracker.run(_with_seed(name, results.about), parent=parent) as child:
        _log_overview(child, results, params, description)
        log_metrics(child, report, SystemResults(results, recognizer, aligner), scorer)


def _child_settings(row: pd.Series, about: dict[str, Any]) -> dict[str, Any]:
    """Returns the study's settings that apply to one child run.

    ``row`` names the child's scorer and recogniser. The settings of any others are left out.
    """
    scorer = about["scorers"].get(row["scorer"], {})
    # The column "probe" names the recogniser whose output the scorer uses, if any.
    names_in_use = {"scorer": {scorer.get("name")}, "recognizer": {row["recognizer"], row["probe"]}}
    settings = {}
    for key, value in about["settings"].items():
        # A scorer's or recogniser's keys have the form KIND.NAME.SETTING, as in "scorer.mine.rate".
        part_kind, _, rest = key.partition(".")
        part_name = rest.partition(".")[0]
        is_of_other_part = part_kind in names_in_use and part_name not in names_in_use[part_kind]
        if key not in PARENT_ONLY_SETTINGS and not is_of_other_part:
            settings[key] = value
    if scorer.get("train_seed") is not None:
        settings["train_seed"] = scorer["train_seed"]
    return settings


def _log_files(results: Results, folder: Path, parent: MlflowRun) -> None:
    """Uploads the study's files. A server gets a copy with only what it is allowed to have."""
    # The folder holds a record of the files that fiqa_lab wrote into it. Only those are uploaded,
    # and none of the user's own.
    record = load_verified_record(folder)
    study_files = {name: folder / name for name in record.files} if record else {}
    if parent.local:
        _upload(study_files, parent)
        return
    with TemporaryDirectory() as scratch:
        copy = Path(scratch)
        replace(results, tables=_tables_for_server(results, parent.takes_rows)).save(copy)
        if "config.yaml" in study_files:
            parent.log_file(study_files["config.yaml"])  # ``log_file`` takes the paths out of it.
        if parent.takes_faces:
            report_files = {
                name: path for name, path in study_files.items() if name.endswith(REPORT_SUFFIXES)
            }
            _upload(report_files, parent)
        else:  # the stored report shows faces, so a new one is written without them
            write_report(results, copy, extremes={}, gallery=None)
        copied_files = [path for path in copy.rglob("*") if path.is_file()]
        _upload({path.relative_to(copy).as_posix(): path for path in copied_files}, parent)


def _tables_for_server(results: Results, takes_rows: bool) -> dict[str, pd.DataFrame]:
    """Returns the tables that a server may have.

    Args:
        takes_rows: Whether it may have rows about single images. If so, it gets every table, but
            of the table ``images`` only the columns that the study used. If not, it gets only the
            tables that sum up many images.
    """
    tables = results.tables
    if takes_rows and "images" in tables:
        used = [
            "image",
            "identity",
            *tables["verification"]["attribute"],  # the labels that define groups, such as sex
            *ADDED_COLUMNS_WITH_DRAWS,  # the columns that the study itself added
        ]
        return tables | {"images": tables["images"].filter(dict.fromkeys(used))}
    return {name: table for name, table in tables.items() if name in AGGREGATE_TABLES}


def _upload(files: dict[str, Path], run: MlflowRun) -> None:
    """Uploads files by their relative names, so ``figures/a.png`` goes into ``figures``."""
    for name, path in files.items():
        subfolder = name.rpartition("/")[0]
        run.log_file(path, subfolder or None)
