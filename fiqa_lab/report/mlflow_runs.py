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
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from fiqa_lab.report.answer import Answer
from fiqa_lab.report.demo import demo_notice
from fiqa_lab.report.mlflow_metrics import log_metrics
from fiqa_lab.report.page import write_report
from fiqa_lab.report.phrases import Command
from fiqa_lab.report.run_names import RunFacets, mark_for_naming, name_runs
from fiqa_lab.report.study_report import StudyReport, report_for
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.train_command import page_without_paths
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
#: Explains the main metrics in the description of each child run.
METRICS_HELP = """\
This run measures one scorer. In a metric's name, `0.2` means that 20% is discarded, starting with \
the lowest quality.

- `auc_n`: how often the recogniser fails to match a person, on average while that share is \
discarded, compared with discarding nothing. Lower is better, and 1 means that it does not help.
- `erc_normalised`: the same comparison once all of that share is discarded.
- `erc` and `deployed`: whole curves, drawn in the tab Model metrics, where step 200 means 20% \
discarded. A curve has no single value, so tables show NaN for it."""


def parent_run_name(study: str, dataset: str, about: dict[str, Any]) -> RunName:
    """Returns two names for a study's parent run: one for local use, and one without file paths.

    Args:
        study: The kind of study: ``quality``, ``bias`` or ``alignment``.
        dataset: The title of the data set.
    """
    names = []
    for title, its_about in (
        (dataset, about),
        (title_for_sharing(dataset, about), without_paths(about)),
    ):
        params = its_about["settings"] | {"study": study, "dataset": title}
        names.append(_name_alone(params, its_about))
    return RunName(*names)


def _name_alone(params: dict[str, Any], about: dict[str, Any]) -> str:
    """Returns the name that a run has until it is compared with the experiment's other runs."""
    as_text = {key: str(value) for key, value in params.items()}
    return RunFacets(as_text, _changed_settings(params, about)).name()


def _changed_settings(params: dict[str, Any], about: dict[str, Any]) -> list[str]:
    """Returns the keys of those scorers' settings among ``params`` that the user changed."""
    keys = [
        f"scorer.{scorer['name']}.{setting}"
        for scorer in about["scorers"].values()
        for setting in scorer["changed"]
    ]
    return [key for key in params if key in keys]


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
    paragraphs += _markdown_paragraphs(report.answer())
    # For each network that fiqa_lab trained, a parameter gives the MLflow run of that training.
    trainings = {f"trained_by.{name}": run_id for name, run_id in results.trained_by.items()}
    _log_overview(parent, results, results.about["settings"] | trainings, "\n\n".join(paragraphs))
    _log_files(results, folder, parent)

    for _, row in results.tables["summary"].drop_duplicates(CHILD_COLUMNS).iterrows():
        _log_child(parent, report, row, f"{link}. {METRICS_HELP}")
    name_runs(parent)


def _markdown_paragraphs(answer: Answer) -> Iterator[str]:
    """Yields a study's conclusions as Markdown, in which an indented paragraph is code."""
    yield _escape_markdown(answer.subject)
    for heading, paragraphs in answer.sections.items():
        yield f"**{heading}**"
        for paragraph in paragraphs:
            if isinstance(paragraph, Command):
                yield textwrap.indent(paragraph, "    ")
            else:
                yield _escape_markdown(paragraph)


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
    mark_for_naming(run, _changed_settings(params, results.about))


def _log_child(parent: MlflowRun, report: StudyReport, row: pd.Series, description: str) -> None:
    """Logs the child run for one recogniser, aligner and scorer, which ``row`` names."""
    results = report.results
    recognizer, aligner, scorer = row[CHILD_COLUMNS]
    params = _child_settings(row, results.about)
    # "probe" is the recogniser whose output the scorer uses. "scorer_aligner" is the aligner that
    # crops the faces for the scorer, which need not be the one that crops them for "recognizer".
    for column in ("probe", "scorer_aligner", *CHILD_COLUMNS):
        params[column] = row[column]
    for column in CHILD_COLUMNS:
        # If fiqa_lab trained that network, give the ID of the training's MLflow run.
        if row[column] in results.trained_by:
            params[f"{column}_run"] = results.trained_by[row[column]]

    name = _name_alone(params | {"study": results.study, "dataset": results.dataset}, results.about)
    with parent.tracker.run(name, parent=parent) as child:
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
            if "report.html" in report_files:  # Its training commands may hold paths.
                page = report_files.pop("report.html").read_text(encoding="utf-8")
                (copy / "report.html").write_text(page_without_paths(page), encoding="utf-8")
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
