"""Decides what the report on each kind of study says: its answer, cautions, charts and tables.

A study is one run of ``eval``. The web page, the terminal and MLflow all get their content from a
``StudyReport``, so none of them needs to know the kind of study. A new kind with tables of its own
needs a subclass here, and a line in ``report_class``. The terms are:

- The answer is the part of the report that gives the study's conclusions in plain words.
- A scorer is a face quality method.
- A system is a recogniser (a face recognition network) with an aligner (which crops the faces).
- A calibration is a stored quality threshold, below which images are rejected.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from fiqa_lab.errors import without_names
from fiqa_lab.report import alignment
from fiqa_lab.report.answer import Answer, answer_for
from fiqa_lab.report.conclusions import Conclusions, conclude
from fiqa_lab.report.cropping_answer import cropping_answer
from fiqa_lab.report.drawing import Chart
from fiqa_lab.report.findings import scorers_with_flat_curves, unequal_help_rows
from fiqa_lab.report.overview import overview_chart
from fiqa_lab.report.phrases import group_named, percent
from fiqa_lab.report.sections import ReportSection, detail_sections
from fiqa_lab.report.system_results import SystemResults, headline_area
from fiqa_lab.report.wording import join_names
from fiqa_lab.studies.alignment import CROP_SUFFIX
from fiqa_lab.studies.results import Results


class StudyPurpose(NamedTuple):
    """How the report differs for each value of the setting ``study``.

    Attributes:
        title: The heading of its report.
    """

    title: str


#: The purpose for each value of the setting ``study``.
PURPOSES = {
    "quality": StudyPurpose("Quality study"),
    "bias": StudyPurpose("Bias study"),
    "alignment": StudyPurpose("Alignment study"),
}


class StudyReport:
    """The content of the report on a quality or bias study. Subclasses add to it for other kinds.

    Attributes:
        extra_definition: A sentence that the page adds to its definitions of terms.
        has_gallery: Whether the page shows a few faces as each aligner crops them.
    """

    extra_definition = ""
    has_gallery = False

    def __init__(self, results: Results) -> None:
        self.results = results
        self.purpose = PURPOSES[results.study]

    @cached_property
    def conclusions(self) -> Conclusions:
        """The findings on the one scorer and threshold that the answer is about."""
        return conclude(self.judging_systems())

    def answer(self) -> Answer:
        """Returns the study's conclusions, as findings and in plain words."""
        return answer_for(self.conclusions, self.judging_systems())

    def overview_charts(self) -> Iterator[Chart]:
        """Yields the chart that goes with the answer, if there is anything to draw."""
        return overview_chart(self.conclusions)

    def cautions(self) -> list[str]:
        """Returns warnings: the study's notes, without people's names, and any lack of data."""
        cautions = [without_names(note) for note in self.results.notes]
        for system in self.judging_systems():
            # "mated" counts the pairs of images that show one person. The cautions are about the
            # errors on such pairs, so they do not apply if there are none.
            if system.overall["mated"]:
                cautions += _small_sample_cautions(system)
                cautions += flat_curve_cautions(system)
        return cautions

    def sections(self) -> Iterator[ReportSection]:
        """Yields the sections of detailed tables and charts."""
        return detail_sections(self.results)

    def extra_metrics(self, recognizer: str, aligner: str, scorer: str) -> list[tuple[str, float]]:
        """Returns the names and values of the MLflow metrics that only this kind of study has."""
        return []

    def judging_systems(self) -> list[SystemResults]:
        """Returns the systems on which the answer may be based. By default, these are all."""
        return SystemResults.all_of(self.results)


class AlignmentReport(StudyReport):
    """The report on a study that scores each face twice: aligned, and merely cropped.

    An aligned face is warped so that its eyes, nose and mouth lie at standard positions.
    """

    # NAME stands for a scorer. The tables list ``sdd_on_crop`` beside ``sdd``, for example.
    extra_definition = (
        "A scorer whose name ends in _on_crop rates the cropped face, while the recogniser gets "
        "the aligned one."
    )
    has_gallery = True

    def answer(self) -> Answer:
        """Returns which scorer cropping disturbs least, and then which helps recognition most."""
        return cropping_answer(self.results, self.conclusions, super().answer())

    def overview_charts(self) -> Iterator[Chart]:
        """Yields the chart of how alike each scorer ranks the aligned and the cropped faces."""
        return alignment.rank_correlation_chart(self.results)

    def sections(self) -> Iterator[ReportSection]:
        """Yields the section on alignment, followed by the usual sections.

        Its charts show the distributions of the scores (``densities``), and how the scores change
        as faces are misaligned on purpose by growing amounts (``sweeps``).
        """
        tables = alignment.alignment_tables(self.results)
        densities = alignment.density_charts(self.results)
        sweeps = alignment.sweep_charts(self.results)
        yield ReportSection("Alignment", [*tables, *densities, *sweeps])
        yield from super().sections()

    def extra_metrics(self, recognizer: str, aligner: str, scorer: str) -> list[tuple[str, float]]:
        """Returns the MLflow metrics of how much cropping changes this scorer's scores."""
        return list(alignment.cropping_metrics(self.results, recognizer, aligner, scorer))

    def judging_systems(self) -> list[SystemResults]:
        """Returns only the systems that align the faces.

        Recognisers are trained on aligned faces, so their errors on mere crops are no fair test of
        a scorer.
        """
        return [
            system
            for system in super().judging_systems()
            if not system.aligner.endswith(CROP_SUFFIX)
        ]


def report_class(table_names: Collection[str]) -> type[StudyReport]:
    """Returns the class that reports on a study with these tables."""
    return AlignmentReport if "alignment" in table_names else StudyReport


def report_for(results: Results) -> StudyReport:
    """Returns the content of the report on these results."""
    return report_class(results.tables)(results)


def study_answer(results: Results) -> Answer:
    """Returns a study's conclusions: its findings, and the words that are made from them."""
    return report_for(results).answer()


def _small_sample_cautions(system: SystemResults) -> Iterator[str]:
    """Yields cautions where AUC_N, the measure of how much a scorer helps, has too little data.

    The table ``summary`` holds the AUC_N for everyone (the attribute ``all``) and for each group.
    Where there is too little data, its column ``reason`` says what is lacking. The AUC_N for
    everyone gets its own caution, and the groups are listed together in another. That leaves out a
    group whose help was measured in the other way, at an equal start, which needs fewer pairs.
    """
    # A study can compute AUC_N in several ways, called conventions. Only the main one counts here.
    rows = system.rows("summary", convention=headline_area(system.results).convention)
    rows = rows[rows["reason"].fillna("") != ""].drop_duplicates(["attribute", "group"])
    name = system.name_in_sentences
    for reason in rows[rows["attribute"] == "all"]["reason"]:
        yield f"With {name}, there is too little data to test a scorer's help: {reason}."
    groups = [
        group_named(group, attribute)
        for attribute, group in rows[["attribute", "group"]].to_numpy()
        if attribute != "all" and group not in set(unequal_help_rows(system, attribute)["group"])
    ]
    if groups:
        yield (
            f"With {name}, there are too few pairs or errors to measure how much a scorer helps "
            f"among the images {join_names(groups, len(groups))}."
        )


def flat_curve_cautions(system: SystemResults) -> Iterator[str]:
    """Yields a caution if some scorers' AUC_N is 1 only because their worst scores are tied."""
    scorers = scorers_with_flat_curves(system)
    if scorers:
        area = headline_area(system.results)
        yield (
            f"With {system.name_in_sentences}, AUC_N cannot judge {join_names(scorers)}. Images "
            "with equal scores, or with none, are discarded together. The worst of them already "
            f"take over {percent(area.limit)} of the {area.unit} with them, which is as far as "
            "AUC_N looks. Set a larger erc.limits."
        )
