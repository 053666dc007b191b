"""``report.html``: one self-contained page that opens with the answer."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import anonymous
from fiqa_lab.report import alignment, figures, tables
from fiqa_lab.report.faces import Portrait
from fiqa_lab.report.findings import answer, audited, judges
from fiqa_lab.report.style import Chart
from fiqa_lab.report.system import SystemResults
from fiqa_lab.report.tables import DisplayTable
from fiqa_lab.report.wording import listing
from fiqa_lab.studies.results import Results

TITLES = {"quality": "Quality study", "bias": "Bias study", "alignment": "Alignment study"}
#: MLflow shows the page in a frame that may not follow links, not even to its own parts.
SCRIPT = (
    "onclick=e=>{const a=e.target.closest('a');"
    "if(a){e.preventDefault();document.getElementById(a.hash.slice(1)).scrollIntoView()}}"
)


@dataclass
class Section:
    title: str
    parts: Iterable[DisplayTable | Chart]


def cautions(results: Results) -> list[str]:
    """The study's notes, and once for each recogniser, what it has too little data for."""
    found = list(map(anonymous, results.notes))
    for system in judges(results):
        rows = system("summary", convention=results.tables["summary"]["convention"].iloc[0])
        rows = rows[rows["reason"].fillna("") != ""].drop_duplicates(["attribute", "group"])
        if not system.overall["mated"]:
            continue
        for row in rows[rows["attribute"] == "all"].itertuples():
            found.append(f"With {system.title}, read AUC_N with care: {row.reason}.")
        if len(small := rows[rows["attribute"] != "all"]):
            names = listing(tables.group_names(small), len(small))
            found.append(f"With {system.title}, too few pairs or errors for an AUC_N: {names}.")
    return found


def _sections(results: Results) -> Iterator[Section]:
    if "alignment" in results.tables:
        drawn = alignment.tables, alignment.densities, alignment.sweep
        yield Section("Alignment", chain.from_iterable(each(results) for each in drawn))
    systems = SystemResults.all_of(results)
    for system in systems:
        parts: list[Iterable[Any]] = [tables.verification(system), tables.scorers(system)]
        parts += [tables.areas(system, "all"), figures.curves(system)]
        parts += [tables.reasons(system, "all")]
        if not system.attributes:
            parts.append(figures.deployed(system, "all"))
        yield Section(system.title, chain(*parts))
        for attribute in system.attributes:
            kinds = (
                *(tables.gaps, figures.discarded, tables.reasons, tables.remedies, tables.errors),
                *(figures.deployed, tables.unequal_help, tables.areas),
            )
            title = f"By {attribute}" + (f": {system.title}" if len(systems) > 1 else "")
            yield Section(title, [part for kind in kinds for part in kind(system, attribute)])
    if (published := results.tables.get("published")) is not None:
        note = (
            "Weights, pair lists and scales may differ from the authors', so expect the direction "
            "and the order to agree, not the digits."
        )
        cells = tables.rounded(published).rename(columns=lambda name: name.replace("_", " "))
        yield Section("Beside the paper", [DisplayTable("Our figures and theirs", cells, note)])


def _about(results: Results) -> dict[str, str]:
    systems, about = SystemResults.all_of(results), results.about
    people, images = systems[0].overall[["people", "images"]]
    scorers = []
    for scorer, rows in results.tables["summary"].groupby("scorer", sort=False):
        kind = [results.kinds[str(scorer)]] if scorer in results.kinds else []
        probes = [f"reads {listing(p)}"] if (p := set(rows["probe"].dropna()) - {""}) else []
        scorers.append(f"{scorer} ({', '.join(kind + probes)})" if kind + probes else str(scorer))
    found = {
        "Data": f"{results.dataset}: {images:,.0f} images of {people:,.0f} people",
        "Recognisers": "; ".join(system.title for system in systems),
        "Scorers": ", ".join(scorers),
    }
    if about["date"]:
        found["Run"] = f"{about['date']}, fiqa_lab {about['version']}, seed {about['seed']}"
    return found


def write_report(
    results: Results,
    out: Path,
    extremes: dict[str, tuple[list[Portrait], list[Portrait]]],
    gallery: Path | None,
) -> None:
    def shown(part: DisplayTable | Chart) -> Any:
        if isinstance(part, DisplayTable):
            return part
        part.save(out / "figures")
        return part.for_page()

    for system in SystemResults.all_of(results):
        for chart in figures.ranking(system):
            chart.save(out / "figures")
    if "alignment" in results.tables:
        picture = alignment.overview(results)
    else:
        picture = figures.overview(audited(results))
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    page = template.render(
        title=TITLES[results.study],
        results=results,
        about=_about(results),
        answer=answer(results),
        picture=list(map(shown, picture)),
        cautions=cautions(results),
        sections=[(s.title, list(map(shown, s.parts))) for s in _sections(results)],
        named=[note for note in results.notes if note != anonymous(note)],
        hashes=sorted(map(sha256, out.glob("figures/*.png"))),  # after all are drawn
        extremes=extremes,
        gallery=gallery
        and "data:image/png;base64," + base64.b64encode(gallery.read_bytes()).decode(),
        script=SCRIPT,
        script_hash=base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode(),
    )
    (out / "report.html").write_text(page, encoding="utf-8")
