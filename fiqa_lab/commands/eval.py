"""The command ``eval``, which runs a study: it judges quality scorers on one data set.

Every chosen face recogniser is tried with every chosen aligner (a way to find and crop faces) and
every chosen scorer. The tables and a report are written to the folder ``out``, and logged to
MLflow. ``conf/eval.yaml`` lists the settings.
"""

import shlex
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.data import dataset_title, input_files, training_overrides
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.study_record import describe_study, holds_study, is_folder_intact
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.core.calibration import Calibration
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError
from fiqa_lab.formats import calibration as calibration_format
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.report import faces, terminal
from fiqa_lab.report.logging_once import is_logged, log_into_run, log_stored_study
from fiqa_lab.report.mlflow_runs import parent_run_name
from fiqa_lab.report.page import write_report
from fiqa_lab.store.outputs import folder_output
from fiqa_lab.store.study_folders import MANIFEST
from fiqa_lab.store.tracking import MlflowOutage, MlflowTracker
from fiqa_lab.studies.alignment import AlignmentStudy, aligners_with_crop
from fiqa_lab.studies.evidence import CalibratedScorer, Combination
from fiqa_lab.studies.privacy.sharing import for_sharing
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.results import Results
from fiqa_lab.studies.study import Study


def run(cfg: DictConfig, options: EvalOptions) -> bool:
    """Runs the study that ``cfg`` describes, and returns whether there was anything to do.

    There is nothing to do if ``reuse`` is set, and ``out`` and MLflow hold this study already.
    """
    builder = Builder(cfg)
    if options.alignment:
        aligners_with_crop(
            builder.aligner_names
        )  # refuses a wrong choice before weights are sought
    dataset = builder.dataset(only_if_pairs=True)
    study = _build_study(dataset, builder, options)
    this_run, about = describe_study(builder, study)
    overwrite = options.overwrite
    if options.reuse and holds_study(options.out, this_run, overwrite):
        if is_folder_intact(options.out):
            return _log_if_missing(options)
        print(f"{options.out} has lost or changed some of its files, so the study runs again.")
        overwrite = True
    if is_main_process():
        _run_and_publish(study, dataset, cfg, about, overwrite)
    else:  # with several GPUs, the other processes only help to run the networks
        study.infer()
    return True


def _build_study(dataset: Dataset, builder: Builder, options: EvalOptions) -> Study:
    """Loads the chosen recognisers, aligners and scorers, and returns a study that has not run."""
    protocol = StudyProtocol(dataset, options, needs_mates=bool(options.alignment))
    runs_recognizers = builder.should_run_recognizers(protocol.has_mates)
    combinations = builder.combinations(dataset, runs_recognizers)
    calibrated = None
    if options.calibration:
        calibration = calibration_format.load(options.calibration)
        calibrated = _find_calibrated_scorer(calibration, combinations, builder)
    if not runs_recognizers:
        protocol.notes.append(
            "No recogniser ran, as none is downloaded just for its false matches."
        )
    study_class = AlignmentStudy if options.alignment else Study
    return study_class(combinations, protocol, options, calibrated)


def _run_and_publish(
    study: Study, dataset: Dataset, cfg: DictConfig, about: dict[str, Any], overwrite: bool
) -> None:
    """Runs the study inside an MLflow run, puts its files into ``out``, and logs them.

    The files are put in place before they are logged, so that they survive an outage of MLflow.

    Args:
        about: The record of what made the study, for ``Results.about``.
        overwrite: Whether an earlier study in ``out`` may be replaced.
    """
    options = study.options
    out = options.out
    title = _title_with_details(cfg, dataset)
    files = [MANIFEST, "config.yaml", "report.html"]
    files += [f"{name}.csv" for name in study.table_names]
    # Only a whole and undegraded data set can be compared with a paper's figures.
    whole_set = None if dataset.degradation or cfg.dataset.max_images else cfg.dataset.name
    inputs = partial(input_files, cfg, dataset)
    with folder_output(out, "study", files, overwrite, inputs) as output:
        tracker = MlflowTracker(**vars(options.mlflow))
        run_name = parent_run_name(options.study, title, about | {"seed": options.seed})
        published = False
        try:
            with tracker.run(run_name) as mlflow_run:
                study.infer()
                about |= {
                    "training_data": training_overrides(cfg, dataset),
                    "run_id": mlflow_run.id,
                }
                results = study.results(title, whole_set, about)
                results.save(output.draft)
                (output.draft / "config.yaml").write_text(config.as_text(cfg), encoding="utf-8")
                _write_report(results, study, output.draft)
                output.publish()
                published = True
                terminal.print_summary(results)
                print(f"\nReport: {(out / 'report.html').resolve()}")
                log_into_run(mlflow_run, results, out)
        except MlflowOutage as error:
            if not published:
                raise
            raise UserError(
                f"{error}\nThe results are in {out}. "
                f"Log them later with: python -m fiqa_lab log {shlex.quote(str(out))}"
            ) from error
    terminal.print_mlflow_link(mlflow_run)


def _log_if_missing(options: EvalOptions) -> bool:
    """Logs the finished study in ``out`` if MLflow lacks it, and returns whether it did."""
    if is_main_process():
        tracker = MlflowTracker(**vars(options.mlflow))
        if not is_logged(tracker, options.out):
            print(f"{options.out} is finished, but not in MLflow. Logging it.")
            terminal.print_mlflow_link(
                log_stored_study(tracker, Results.load(options.out), options.out)
            )
            return True
    print(f"{options.out} is done already.")
    return False


def _find_calibrated_scorer(
    calibration: Calibration, combinations: list[Combination], builder: Builder
) -> CalibratedScorer:
    """Finds the scorer and aligner that a stored quality threshold was chosen for.

    On any other scorer or crop, the threshold means nothing.

    Raises:
        UserError: If the study has no such pair. It says how the likeliest one differs.
    """
    candidates = [pair for combination in combinations for pair in combination.scorers]
    # Scorers of the right name come first, since the first mismatch is the one that is reported.
    candidates.sort(key=lambda pair: pair[0].name != calibration.scorer.name)
    mismatches = []
    for scorer, aligner in candidates:
        try:
            builder.check_calibration(calibration, scorer, aligner)
            scorer.require_one_score()
            return CalibratedScorer(scorer, aligner, calibration.threshold)
        except UserError as error:
            mismatches.append(error)
    raise mismatches[0]


def _write_report(results: Results, study: Study, folder: Path) -> None:
    """Writes the report with example faces or, with ``report.faces=false``, one for sharing."""
    if study.options.report.faces:
        best_and_worst = faces.best_and_worst_faces(study)
        gallery = faces.save_gallery(study, results.dataset, folder)
        write_report(results, folder, best_and_worst, gallery)
    else:
        write_report(for_sharing(results), folder, {}, None)


def _title_with_details(cfg: DictConfig, dataset: Dataset) -> str:
    """Returns the data set's title, followed by details such as ``(test, simulated faults)``."""
    details = [cfg.dataset.split] if cfg.dataset.split else []
    if dataset.has_simulated_faults:
        details.append("simulated faults")
    return dataset_title(cfg) + (f" ({', '.join(details)})" if details else "")
