"""``report.html``: one self-contained page that opens with the findings."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from fiqa_lab.report import alignment, tables
from fiqa_lab.report.faces import Portrait
from fiqa_lab.report.figures import Figures, SystemFigures
from fiqa_lab.report.findings import DISCARD, findings, headline
from fiqa_lab.studies.results import Results, where

TITLES = {"quality": "Quality study", "bias": "Bias study", "alignment": "Alignment study"}


def _inline(path: Path) -> str:
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()


def _embedded(figures: Figures) -> list[tuple[str, str]]:
    return [(_inline(path), caption) for path, caption in figures]


def _system(results: Results, recognizer: str, aligner: str, folder: Path) -> dict[str, Any]:
    drawn = SystemFigures(results, recognizer, aligner, folder)
    errors = where(results.tables["verification"], recognizer=recognizer, aligner=aligner)
    undefined = where(drawn.summary, **headline(results)).drop_duplicates(["attribute", "group"])
    undefined = undefined[undefined["reason"] != ""]
    return {
        "title": f"{recognizer}, aligner {aligner}",
        "threshold": errors["threshold"].iloc[0],
        "verification": tables.verification(errors),
        "curves": _embedded(drawn.ranking()) + _embedded(drawn.curves()),
        "areas": {
            f"{convention}, limit {limit:g}": tables.areas(rows)
            for (convention, limit), rows in drawn.summary.groupby(
                ["convention", "limit"], sort=False
            )
        },
        "undefined": dict(zip(tables.group_names(undefined), undefined["reason"], strict=True)),
        "fairness": {
            attribute: tables.fairness(
                drawn.fairness, errors, attribute, headline(results)["limit"]
            )
            for attribute in where(drawn.fairness, measure="share")["attribute"].unique()
        },
        "groups": _embedded(drawn.groups()),
    }


def _alignment(results: Results, folder: Path) -> dict[str, Any]:
    by_recognizer = results.tables["alignment"].groupby("recognizer", sort=False)
    swept = _embedded(alignment.sweep(results, folder)) if "sweep" in results.tables else []
    scored = _embedded(alignment.densities(results, folder)) if "scores" in results.tables else []
    return {
        "figures": scored + swept,
        "tables": {name: (tables.means(rows), tables.paired(rows)) for name, rows in by_recognizer},
    }


def write_report(
    results: Results,
    out: Path,
    extremes: dict[str, tuple[list[Portrait], list[Portrait]]],
    gallery: Path | None,
) -> None:
    systems = results.tables["verification"][["recognizer", "aligner"]].drop_duplicates()
    published = results.tables.get("published")
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    page = template.render(
        title=TITLES[results.study],
        results=results,
        headline=headline(results),
        discard=f"{DISCARD:.0%}",
        findings=findings(results),
        alignment=_alignment(results, out / "figures") if "alignment" in results.tables else None,
        published=None if published is None else tables.rounded(published),
        systems=[_system(results, r, a, out / "figures") for r, a in systems.to_numpy()],
        extremes=extremes,
        gallery=gallery and _inline(gallery),
    )
    (out / "report.html").write_text(page, encoding="utf-8")
