"""Writes ``report.html``: one self-contained page that opens with a study's conclusions.

A study is one run of ``eval``. It tests scorers (face quality methods) with one or more systems. A
system is a recogniser (a face recognition network) with an aligner (which crops the faces).

``study_report`` decides what the page says, and the template ``report.html`` beside this file lays
it out. Every picture is embedded, so the page can be sent or viewed alone.
"""

import base64
import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import without_names
from fiqa_lab.report.demo import Tour, demo_notice
from fiqa_lab.report.drawing import Chart, EmbeddedChart, data_uri
from fiqa_lab.report.faces import BestAndWorst
from fiqa_lab.report.figures import ranking_chart
from fiqa_lab.report.pdf_fonts import small_fonts
from fiqa_lab.report.phrases import Command
from fiqa_lab.report.study_report import report_for
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.tables import DisplayTable
from fiqa_lab.report.wording import join_names
from fiqa_lab.studies.protocol import NO_PAIRS
from fiqa_lab.studies.results import Results
from fiqa_lab.studies.workers import run_jobs

#: JavaScript that scrolls to the target of a clicked link. MLflow shows the page in a frame that
#: may not follow links, not even to the page's own sections.
SCROLL_SCRIPT = (
    "onclick=e=>{const a=e.target.closest('a');"
    "if(a){e.preventDefault();document.getElementById(a.hash.slice(1)).scrollIntoView()}}"
)


def load_template(path: Path) -> jinja2.Template:
    """Returns the Jinja template in a file, set to escape every value as HTML."""
    loader = jinja2.FileSystemLoader(path.parent)
    return jinja2.Environment(loader=loader, autoescape=True).get_template(path.name)


def write_report(
    results: Results,
    out: Path,
    extremes: dict[str, BestAndWorst],
    gallery: Path | None,
    tour: Tour | None = None,
) -> None:
    """Writes ``report.html`` into the folder ``out``, and each chart into ``out/figures``.

    Args:
        extremes: The faces that each scorer rates best and worst. Empty for a page without faces.
        gallery: A PNG file that shows a few faces as each aligner crops them, if there is one.
        tour: What the page opens with, if this is the demo as a newcomer runs it.
    """
    report = report_for(results)
    figures_folder = out / "figures"
    # The rankings are saved as files, but not shown on the page.
    rankings = [
        chart for system in SystemResults.all_of(results) for chart in ranking_chart(system)
    ]
    overview_charts = list(report.overview_charts())
    contents_by_section = [(section.title, list(section.contents)) for section in report.sections()]
    on_page = [*overview_charts, *(item for _, items in contents_by_section for item in items)]
    embedded = _draw_charts(on_page, rankings, figures_folder)  # in the order of ``on_page``
    overview = list(islice(embedded, len(overview_charts)))
    sections = [(title, list(islice(embedded, len(items)))) for title, items in contents_by_section]
    # A later run may replace our charts, but must not touch a user's own pictures. So the page
    # lists the hashes of the chart files, by which that run can recognise them.
    chart_hashes = sorted(sha256(path) for path in figures_folder.glob("*.png"))
    # The page's content security policy allows only the script with this hash.
    script_hash = base64.b64encode(hashlib.sha256(SCROLL_SCRIPT.encode()).digest()).decode()

    notice = demo_notice(results)
    template = "demo.html" if notice else "report.html"
    page = load_template(Path(__file__).with_name(template)).render(
        title=report.purpose.title,
        results=results,
        header=_header_lines(results),
        answer=report.answer(),
        is_command=lambda paragraph: isinstance(paragraph, Command),
        overview=overview,
        cautions=report.cautions(),
        extra_definition=report.extra_definition,
        sections=sections,
        # Some notes end with a list of the people or images that they concern.
        notes_with_names=[note for note in results.notes if note != without_names(note)],
        chart_hashes=chart_hashes,
        demo_notice=notice,
        tour=tour,
        extremes=extremes,
        gallery=data_uri(gallery.read_bytes(), "image/png") if gallery else None,
        script=SCROLL_SCRIPT,
        script_hash=script_hash,
    )
    (out / "report.html").write_text(page, encoding="utf-8")


def _draw_charts(
    on_page: list[DisplayTable | Chart], others: list[Chart], folder: Path
) -> Iterator[DisplayTable | EmbeddedChart]:
    """Saves every chart into the folder, and returns ``on_page`` as the template takes it.

    Drawing takes most of a report's time, so the charts are spread over the cores.
    """
    charts = [item for item in on_page if isinstance(item, Chart)]
    jobs: list[Callable[[], Any]] = [partial(chart.save, folder) for chart in charts + others]
    first_picture = len(jobs)
    jobs += [chart.for_page for chart in charts]
    small_fonts()  # made here, once for all the processes
    pictures = iter(list(run_jobs(jobs))[first_picture:])
    return (next(pictures) if isinstance(item, Chart) else item for item in on_page)


def _header_lines(results: Results) -> dict[str, str]:
    """Returns the lines under the page's title, by their labels: what was studied, and when."""
    systems = SystemResults.all_of(results)
    people, images = systems[0].overall[["people", "images"]]
    scorers = results.tables["summary"]["scorer"].unique()
    source = "Source" if results.pairs == NO_PAIRS else "Recognisers"
    lines = {
        "Data": f"{results.dataset}: {images:,.0f} images of {people:,.0f} people",
        source: "; ".join(system.title for system in systems),
        "Scorers": ", ".join(_scorer_with_details(results, scorer) for scorer in scorers),
    }
    about = results.about
    if about["date"]:
        lines["Run"] = f"{about['date']}, fiqa_lab {about['version']}, seed {about['seed']}"
    return lines


def _scorer_with_details(results: Results, scorer: str) -> str:
    """Returns a scorer's name with details, as in ``norm (utility, reads arcface)``.

    The first detail is the scorer's kind. For example, ``utility`` means that it rates how useful
    an image is for recognition. "reads arcface" means that it computes its score from the output of
    the recogniser arcface.
    """
    details = []
    if scorer in results.kinds:
        details.append(results.kinds[scorer])
    summary = results.tables["summary"]
    # The column "probe" names the recogniser whose output a scorer uses, if any.
    recognizers = set(summary["probe"][summary["scorer"] == scorer].dropna()) - {""}
    if recognizers:
        details.append(f"reads {join_names(recognizers)}")
    return f"{scorer} ({', '.join(details)})" if details else scorer
