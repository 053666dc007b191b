"""The command ``eval``, which measures how well face quality methods work on one data set.

One run of it is a *study*. An *aligner* finds and crops faces, a *recogniser* (a face recognition
network) compares them, and a *scorer* rates their quality. A scorer is good if the recogniser makes
fewer errors once the lowest-scored faces are discarded. Every chosen recogniser is tried with every
chosen aligner and every chosen scorer. A *combination* is one recogniser, one aligner and all the
scorers.

The tables and a report are written to the folder ``out``, and logged to MLflow. ``conf/eval.yaml``
lists the settings.
"""

import shlex
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.data import dataset_title, input_files
from fiqa_lab.builder.in_service import threshold_in_service
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.records import has_default_settings
from fiqa_lab.builder.study_record import describe_study, holds_study, is_folder_intact
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError
from fiqa_lab.process.machines import is_main_process
from fiqa_lab.report import demo, faces, terminal
from fiqa_lab.report.logging_once import is_logged, log_into_run, log_stored_study
from fiqa_lab.report.mlflow_runs import parent_run_name
from fiqa_lab.report.page import write_report
from fiqa_lab.store.outputs import folder_output
from fiqa_lab.store.study_folders import MANIFEST
from fiqa_lab.store.tracking import MlflowOutage, MlflowTracker
from fiqa_lab.studies.alignment import AlignmentStudy, aligners_with_crop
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
        # This kind of study compares two ways to crop: moving the eyes, nose and mouth to fixed
        # places, and just cutting out the detector's box. The call raises unless the chosen
        # aligners cover both ways. It comes first, so that nothing is downloaded in vain.
        aligners_with_crop(builder.aligner_names)
    dataset = builder.dataset(only_if_pairs=True)
    study = _build_study(dataset, builder, options)
    # The study's settings and files are described in two forms. ``this_run`` is for comparing with
    # any earlier study in ``out``, and ``about`` is a dictionary to store with the results.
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
    # The protocol says which pairs of images are compared. Mates are two images of one person.
    protocol = StudyProtocol(dataset, options, needs_mates=bool(options.alignment))
    has_images = not dataset.log and dataset.read is not None
    runs_recognizers = has_images and builder.should_run_recognizers(protocol.has_mates)
    combinations = builder.combinations(dataset, runs_recognizers)
    calibrated, notes = threshold_in_service(
        builder, combinations, options, dataset.templates is not None
    )
    protocol.notes += notes
    if has_images and not runs_recognizers:
        # With no mates, a recogniser could only show how often it matches two different people.
        protocol.notes.append(
            "Nobody has two images here, so only rejections were measured, and no recognition "
            "errors. To also see how often different people are mistaken for one another, choose a "
            "recognizer= whose weights are already on this machine."
        )
    study_class = AlignmentStudy if options.alignment else Study
    return study_class(combinations, protocol, options, calibrated)


def _run_and_publish(
    study: Study, dataset: Dataset, cfg: DictConfig, about: dict[str, Any], overwrite: bool
) -> None:
    """Runs the study inside an MLflow run, puts its files into ``out``, and logs them.

    The files are put in place before they are logged, so that they survive an outage of MLflow.

    Args:
        about: A description of the study's settings and files, which is stored with the results.
        overwrite: Whether an earlier study in ``out`` may be replaced.
    """
    options = study.options
    out = options.out
    title = _title_with_details(cfg, dataset)
    files = [MANIFEST, "config.yaml", "report.html"]
    files += [f"{name}.csv" for name in study.table_names]
    # The report can quote published results for the data set, given its name. Those do not apply
    # if the images have simulated damage or their number is limited, so the name is then withheld.
    whole_set = None if dataset.degradation or cfg.dataset.max_images else cfg.dataset.name
    inputs = partial(input_files, cfg, dataset)  # lists the files that must not be overwritten
    # Whoever runs the demo as it comes has asked no question yet, and gets a tour.
    is_first_look = dataset.is_demo and has_default_settings("eval", cfg)
    with folder_output(out, "study", files, overwrite, inputs) as output:
        demo.print_notice(dataset)
        tracker = MlflowTracker(**vars(options.mlflow))
        run_name = parent_run_name(options.study, title, about | {"seed": options.seed})
        published = False
        try:
            with tracker.run(run_name) as mlflow_run:
                study.infer()
                about["run_id"] = mlflow_run.id
                results = study.results(title, whole_set, about)
                results.save(output.draft)
                (output.draft / "config.yaml").write_text(config.as_text(cfg), encoding="utf-8")
                tour = demo.Tour.of(study, results) if is_first_look else None
                _write_report(results, study, output.draft, tour)
                output.publish()  # moves the files from the draft folder into ``out``
                published = True
                if tour:
                    demo.print_tour(tour)
                else:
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
    if not tour or not mlflow_run.local:  # a tour leaves the local MLflow for the tutorial
        terminal.print_mlflow_link(mlflow_run)
    if tour:
        demo.print_next_step()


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


def _write_report(results: Results, study: Study, folder: Path, tour: demo.Tour | None) -> None:
    """Writes the HTML report. With ``report.faces=false`` it shows no faces, for sharing."""
    if study.options.report.faces:
        best_and_worst = faces.best_and_worst_faces(study)
        gallery = faces.save_gallery(study, results.dataset, folder)
        faces.save_strips(study, folder)
        write_report(results, folder, best_and_worst, gallery, tour)
    else:
        write_report(for_sharing(results), folder, {}, None)


def _title_with_details(cfg: DictConfig, dataset: Dataset) -> str:
    """Returns the data set's title, followed by details such as ``(test, simulated faults)``."""
    details = [cfg.dataset.split] if cfg.dataset.split else []
    if dataset.has_simulated_faults:
        details.append("simulated faults")
    return dataset_title(cfg) + (f" ({', '.join(details)})" if details else "")
