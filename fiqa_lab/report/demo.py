"""Words the opening of a study on the demo data, for its page and for the terminal.

A study is one run of ``eval``. It tests scorers (face quality methods) by how far the errors of a
recogniser (a face recognition network) fall when the lowest-scoring images are discarded.

The demo is a data set of a few faces, which exists only to show how fiqa_lab works. Every study on
it opens with a *notice* that says so, and then gives its usual answer. But someone who runs
``eval`` without changing a setting has asked no question, and gets a *tour* first: some faces with
their scores, the error curve, and the command to try next. The tour only describes these images,
since so few people cannot support a test. ``demo.html`` lays out the notice and the tour.
"""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from fiqa_lab.data.dataset import Dataset
from fiqa_lab.metrics.erc import Curve
from fiqa_lab.report import faces
from fiqa_lab.report.drawing import figure_style, label_as_percent, svg_data_uri
from fiqa_lab.report.figures import curve_of
from fiqa_lab.report.line_styles import COLOURS
from fiqa_lab.report.system_results import SystemResults, headline_area
from fiqa_lab.report.terminal import print_wrapped
from fiqa_lab.report.wording import count_of_people
from fiqa_lab.studies.results import Results
from fiqa_lab.studies.study import Study

NEXT_STEP = "Next, score a folder of your own photographs. Replace 'photos' by its path:"
NEXT_ARGUMENTS = "-m fiqa_lab score input=photos out=scores.csv"
#: The shares of the pairs that are discarded at the points that the tour marks on the curve.
MARKED_DISCARDS = np.array([0, 0.2, 0.4])
#: The curve is drawn until this share of the pairs is discarded.
LAST_DISCARD = 0.6
#: The axis of error rates ends at this multiple of the highest rate, to leave room for labels.
HEADROOM = 1.3
#: The width and height of the chart, in inches. Its text is still legible when it fits a phone.
CHART_SIZE = (4.6, 2.35)
CHART_FONT_SIZE = 10.5  # in points


def demo_notice(results: Results) -> str:
    """Returns the sentences that say that a study is a demo, or "" if it is on other data."""
    if not results.about.get("demo"):
        return ""
    people, images = SystemResults.all_of(results)[0].overall[["people", "images"]]
    return _notice(images, people)


def print_notice(dataset: Dataset) -> None:
    """Prints that a study on this data set is a demo, if it is. This needs no results yet."""
    if dataset.is_demo:
        print_wrapped(_notice(len(dataset), len(set(dataset.person_numbers()))))
        print(flush=True)


def _notice(images: int, people: int) -> str:
    return (
        f"This is a demo on a few faces: {images:,.0f} images of {count_of_people(people)}, "
        "under simulated conditions. "
        "That is enough to see how fiqa_lab works, and too few to judge any method."
    )


@dataclass
class Tour:
    """What a newcomer sees first.

    Attributes:
        scorer: The name of the scorer whose scores, reasons and curve these are.
        portraits: The data set's example images, from the highest score down.
        curve: The share of the pairs of one person that the recogniser fails to match, as the
            lowest-scoring pairs are discarded.
    """

    scorer: str
    portraits: list[faces.Portrait]
    curve: Curve

    @classmethod
    def of(cls, study: Study, results: Results) -> "Tour":
        """Makes the tour from the first scorer of a finished study, which must give reasons."""
        system = SystemResults.all_of(results)[0]
        scorer = system.scorers[0]
        scores = system.rows("scores", scorer=scorer).dropna(subset="score")
        examples = scores[scores["image"].isin(study.protocol.dataset.demo_examples)]
        examples = examples.sort_values("score", ascending=False)
        photos = study.pipeline.photos
        row_by_name = {name: row for row, name in enumerate(photos.names)}
        pictures = [photos.load(row_by_name[name]) for name in examples["image"]]
        portraits = faces.portraits_of(examples, pictures)
        convention = headline_area(results).convention
        points = system.rows("erc", scorer=scorer, attribute="all", convention=convention)
        return cls(scorer, portraits, curve_of(points))

    @property
    def curve_sentence(self) -> str:
        """One sentence that reads the marked points off the curve, whichever way it runs."""
        at_first, sooner, later = map(_percent, self.curve.fnmr_at(MARKED_DISCARDS))
        return (
            f"Here a face recogniser fails to match {at_first} of the pairs that show the same "
            f"person, {sooner} once the lowest-scoring {MARKED_DISCARDS[1]:.0%} of those pairs are "
            f"discarded, and {later} once {MARKED_DISCARDS[2]:.0%} are."
        )

    @property
    def chart(self) -> str:
        """The curve as a picture in a ``data:`` address, with the sentence's points marked."""
        discards = np.append(self.curve.discard[self.curve.discard < LAST_DISCARD], LAST_DISCARD)
        rates = self.curve.fnmr_at(discards)
        marked_rates = self.curve.fnmr_at(MARKED_DISCARDS)
        with figure_style(), rc_context({"font.size": CHART_FONT_SIZE}):
            figure = Figure(CHART_SIZE, layout="constrained")
            ax = figure.subplots()
            ax.fill_between(discards, rates, step="post", color=COLOURS[0], alpha=0.12, lw=0)
            ax.step(discards, rates, where="post", color=COLOURS[0], lw=2, clip_on=False)
            ax.plot(MARKED_DISCARDS, marked_rates, "o", color=COLOURS[0], ms=7, clip_on=False)
            for point in zip(MARKED_DISCARDS, marked_rates, strict=True):
                label = _percent(point[1])
                ax.annotate(label, point, (4, 6), textcoords="offset points", weight="bold")
            ax.set(xlim=(0, LAST_DISCARD), ylim=(0, HEADROOM * rates.max() or None))
            ax.set(xlabel="Pairs discarded, lowest scores first", ylabel="Failures to match")
            ax.locator_params(nbins=4)
            label_as_percent(ax.xaxis, ax.yaxis)
            return svg_data_uri(figure)

    @property
    def next_step(self) -> str:
        """The sentences that introduce ``next_command``."""
        return NEXT_STEP

    @property
    def next_command(self) -> str:
        """The command to try next, for the page, which must name no folder of this machine."""
        python = _python_as_typed()
        return _next_command(Path("python") if python.is_absolute() else python)


def print_tour(tour: Tour) -> None:
    """Prints the scores of the best and the worst example, and what the curve says."""
    best, *_, worst = (f"{face.score} ({', '.join(face.reasons)})" for face in tour.portraits)
    examples = (
        f"The report shows {len(tour.portraits)} of the images, with quality scores from {best} "
        f"down to {worst}."
    )
    print_wrapped(examples.replace("−", "-"))  # not every terminal can print a true minus sign
    print()
    print_wrapped(tour.curve_sentence)


def print_next_step() -> None:
    """Prints the command to try after the tour."""
    print()
    print_wrapped(NEXT_STEP)
    print(f"  {_next_command(_python_as_typed())}")


def _percent(rate: float) -> str:
    """Returns a rate such as 0.023 as "2.3%". Only a rate of exactly 0 is written "0%"."""
    return f"{rate:.1%}" if rate else "0%"


def _next_command(python: Path) -> str:
    return f"{shlex.quote(str(python))} {NEXT_ARGUMENTS}"


def _python_as_typed() -> Path:
    """Returns the shortest way to start this Python from the current folder.

    That is not always ``python``: ``make demo`` also runs in an environment that is not activated.
    """
    running = Path(sys.executable)
    on_path = shutil.which("python")
    if on_path and Path(on_path).parent == running.parent:
        return Path("python")
    if running.parent.parent.is_relative_to(Path.cwd()):
        return running.relative_to(Path.cwd())
    return running
