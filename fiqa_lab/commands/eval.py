"""``eval``: every chosen recogniser, aligner and scorer on one data set."""

from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.parts import Parts, input_files, load_checked
from fiqa_lab.pipeline.pipeline import Pipeline, is_main_process
from fiqa_lab.report import faces, terminal
from fiqa_lab.report.mlflow_runs import log_study
from fiqa_lab.report.page import TITLES, write_report
from fiqa_lab.store.outputs import folder_output
from fiqa_lab.store.tracking import Outage, Tracker, config_text
from fiqa_lab.studies import alignment, quality
from fiqa_lab.studies.curves import Settings
from fiqa_lab.studies.evidence import System, gather, scores_table
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.published import beside_published
from fiqa_lab.studies.results import MANIFEST, TABLES, Results


def run(cfg: DictConfig) -> None:
    out, parts, settings = Path(cfg.out), Parts(cfg), Settings.of(cfg)
    if not (parts.scorers and parts.recognizers and parts.aligners):
        raise UserError("A study needs at least one recognizer, one aligner and one scorer.")
    if cfg.alignment:
        alignment.detectors(parts)
    dataset = load_checked(parts)
    protocol = Protocol(dataset, cfg)
    if cfg.study == "bias" and not protocol.attributes and cfg.groups is None:
        raise UserError(
            "The bias study needs groups, and this data set has no sex or race column.\n"
            "Add labels with dataset.attributes=FILE, and name their columns with 'groups=[...]'."
        )
    if not is_main_process():
        _infer(parts, protocol)
        return

    inputs = partial(input_files, cfg, dataset)
    with folder_output(out, "study", _known_files(protocol), cfg.overwrite, inputs) as output:
        tracker, published = Tracker(**cfg.mlflow), False
        try:
            with tracker.run(f"{TITLES[cfg.study]}: {_title(cfg)}") as tracked:
                pipeline, systems, tables = _infer(parts, protocol)
                results = _measure(systems, tables, parts, protocol, settings)
                results.save(output.draft)
                (output.draft / "config.yaml").write_text(config_text(cfg), encoding="utf-8")
                _report(results, systems, pipeline, output.draft)
                output.publish()
                published = True
                terminal.summarise(results)
                print(f"\nReport: {(out / 'report.html').resolve()}")
                log_study(results, out, tracked)
        except Outage as error:
            if not published:
                raise
            raise UserError(
                f"{error}\nThe results are in {out}. "
                f"Log them later with: python -m fiqa_lab log {out}"
            ) from error
    print(f"MLflow: {terminal.ui_command(tracker.address)}")


def _known_files(protocol: Protocol) -> list[str]:
    tables = list(TABLES)
    if protocol.mode == "sampled":
        tables.append("pairs")
    if protocol.cfg.alignment:
        tables += ["alignment", "sweep"]
    return [MANIFEST, "config.yaml", "report.html", *(f"{name}.csv" for name in tables)]


def _infer(parts: Parts, protocol: Protocol) -> tuple[Pipeline, list[System], quality.Tables]:
    """All network passes, which under DDP every process shares."""
    cfg = parts.cfg
    pipeline = Pipeline(protocol.dataset, cfg)
    systems, tables = gather(parts, pipeline, protocol), {}
    if cfg.alignment and cfg.alignment.sweep_images:
        swept = alignment.sweep(systems, parts, protocol, cfg)
        tables = {"sweep": swept} if len(swept) else {}
    return pipeline, systems, tables


def _measure(
    systems: list[System],
    tables: quality.Tables,
    parts: Parts,
    protocol: Protocol,
    settings: Settings,
) -> Results:
    cfg, judged = parts.cfg, systems
    if cfg.alignment:
        tables["alignment"] = alignment.compare(systems, alignment.detectors(parts), protocol, cfg)
        judged = alignment.on_common_images(systems, alignment.detectors(parts))
    tables["scores"] = scores_table(systems, protocol)
    tables |= quality.measure(judged, protocol, settings)
    as_published = not (cfg.get("degradation") or cfg.dataset.max_images)
    if as_published and (published := beside_published(cfg.dataset.name, tables)) is not None:
        tables["published"] = published
    ratings = {name: rating.method for system in systems for name, rating in system.ratings.items()}
    networks = (
        {} if protocol.dataset.read is None else {n: parts.recognizer(n) for n in parts.recognizers}
    )
    return Results(
        study=cfg.study,
        dataset=_title(cfg),
        pairs=protocol.mode,
        notes=protocol.notes + quality.cautions(systems, tables),
        kinds={
            name: parts.entry("scorer", m.name).get("kind", "utility")
            for name, m in ratings.items()
        },
        trained_by={
            n: run for n, part in (networks | ratings).items() if (run := part.history.run_id)
        },
        tables=tables,
    )


def _report(results: Results, systems: list[System], pipeline: Pipeline, out: Path) -> None:
    cfg, gallery = pipeline.cfg, None
    if not cfg.report.faces:
        write_report(results.for_sharing(), out, {}, None)
        return
    if cfg.alignment:
        path = out / "faces" / "gallery.png"
        gallery = faces.gallery(systems, pipeline, results.dataset, path, cfg.seed)
    write_report(results, out, faces.extremes(systems, pipeline), gallery)


def _title(cfg: DictConfig) -> str:
    details = [cfg.dataset.split] if cfg.dataset.split else []
    details += ["simulated faults"] * bool(cfg.get("degradation") or cfg.dataset.name == "demo")
    return cfg.dataset.name + (f" ({', '.join(details)})" if details else "")
