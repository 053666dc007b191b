"""``eval``: every chosen recogniser, aligner and scorer on one data set."""

import shlex
from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.data import dataset_title, input_files, training_words
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.study_record import describe_study, holds_study, is_whole
from fiqa_lab.config import checks
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.calibration import Calibration
from fiqa_lab.errors import UserError
from fiqa_lab.formats import calibration as calibration_format
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.report import faces, terminal
from fiqa_lab.report.logging_once import is_logged, log_into, log_stored
from fiqa_lab.report.mlflow_runs import parent_name
from fiqa_lab.report.page import write_report
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store.outputs import folder_output
from fiqa_lab.store.tracking import MlflowTracker, Outage
from fiqa_lab.studies.alignment import AlignmentStudy, detectors
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.results import MANIFEST, Results
from fiqa_lab.studies.sharing import for_sharing
from fiqa_lab.studies.study import Study


def run(cfg: DictConfig) -> bool:
    """Returns whether there was anything to do."""
    options, builder = checks.options(EvalOptions, cfg), Builder(cfg)
    if options.alignment:
        detectors(builder.aligners)  # before any weights are sought
    dataset, out = builder.dataset(if_mated=True), options.out
    protocol = Protocol(dataset, options, needs_mates=bool(options.alignment))
    judged = builder.judges(protocol.has_mates)
    kind = AlignmentStudy if options.alignment else Study
    study = kind(builder.combinations(dataset, judged), protocol, options)
    if options.calibration:
        study.calibrated = _calibrated(calibration_format.load(options.calibration), study, builder)
    if not judged:
        protocol.notes.append(
            "No recogniser ran, as none is downloaded just for its false matches."
        )
    now, about = describe_study(builder, study)
    overwrite = options.overwrite
    if options.reuse and holds_study(out, now, overwrite):
        if is_whole(out):
            return _finish_logging(options)
        print(f"{out} has lost or changed some of its files, so the study runs again.")
        overwrite = True
    if not is_main_process():
        study.infer()
        return True

    files = [MANIFEST, "config.yaml", "report.html", *(f"{n}.csv" for n in study.table_names)]
    inputs, title = partial(input_files, cfg, dataset), _title(cfg)
    whole_set = None if dataset.degradation or cfg.dataset.max_images else cfg.dataset.name
    with folder_output(out, "study", files, overwrite, inputs) as output:
        tracker, published = MlflowTracker(**vars(options.mlflow)), False
        try:
            with tracker.run(
                parent_name(options.study, title, about | {"seed": options.seed})
            ) as tracked:
                study.infer()
                about |= {"training_data": training_words(cfg, dataset), "run_id": tracked.id}
                results = study.results(title, whole_set, about)
                results.save(output.draft)
                (output.draft / "config.yaml").write_text(config.as_text(cfg), encoding="utf-8")
                _report(results, study, output.draft)
                output.publish()
                published = True
                terminal.summarise(results)
                print(f"\nReport: {(out / 'report.html').resolve()}")
                log_into(tracked, results, out)
        except Outage as error:
            if not published:
                raise
            raise UserError(
                f"{error}\nThe results are in {out}. "
                f"Log them later with: python -m fiqa_lab log {shlex.quote(str(out))}"
            ) from error
    terminal.point_to_mlflow(tracked)
    return True


def _finish_logging(options: EvalOptions) -> bool:
    """Logs a finished study if MLflow lacks it, and returns whether it did."""
    if is_main_process():
        tracker = MlflowTracker(**vars(options.mlflow))
        if not is_logged(tracker, options.out):
            print(f"{options.out} is finished, but not in MLflow. Logging it.")
            terminal.point_to_mlflow(log_stored(tracker, Results.load(options.out), options.out))
            return True
    print(f"{options.out} is done already.")
    return False


def _calibrated(
    calibration: Calibration, study: Study, builder: Builder
) -> tuple[Scorer, Aligner | None, float]:
    """The scorer and crop that it was made for. On any other, its threshold means nothing."""
    rated = [pair for combination in study.combinations for pair in combination.scorers]
    errors = []
    for scorer, aligner in sorted(rated, key=lambda p: p[0].name != calibration.scorer.name):
        try:
            builder.check_calibration(calibration, scorer, aligner)
            scorer.require_one_score()
            return scorer, aligner, calibration.threshold
        except UserError as error:
            errors.append(error)
    raise errors[0]


def _report(results: Results, study: Study, out: Path) -> None:
    if study.options.report.faces:
        write_report(
            results, out, faces.extremes(study), faces.gallery(study, results.dataset, out)
        )
    else:
        write_report(for_sharing(results), out, {}, None)


def _title(cfg: DictConfig) -> str:
    details = [cfg.dataset.split] if cfg.dataset.split else []
    if cfg.get("degradation") or cfg.dataset.name == "demo":
        details.append("simulated faults")
    return dataset_title(cfg) + (f" ({', '.join(details)})" if details else "")
