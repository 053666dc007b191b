"""Decides what the report on each kind of study says: its answer, cautions, charts and tables.

A study is one run of ``eval``. The web page, the terminal and MLflow all get their content from a
``StudyReport``, so none of them needs to know the kind of study. A new kind with tables of its own
needs a subclass here, and a line in ``report_class``. The terms are:

- The answer is the part of the report that gives the study's conclusions in plain words.
- A scorer is a face quality method. It is helpful if discarding the images that it rates worst
  significantly lowers the errors of a system.
- A system is a recogniser (a face recognition network) with an aligner (which crops the faces).
- A gap is a difference in how often a scorer rejects the images of two groups of people. A trend is
  such a difference along ordered groups, such as age bands.
- A calibration is a stored quality threshold, below which images are rejected. If the user gives
  the study one, the study also looks for gaps at that threshold.
- The audited system is the one system whose gaps the answer describes.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from fiqa_lab.errors import without_names
from fiqa_lab.report import alignment, figures, rejections, remedy, scorer_choice
from fiqa_lab.report.drawing import Chart
from fiqa_lab.report.sections import ReportSection, detail_sections
from fiqa_lab.report.system_results import SystemResults, headline_area
from fiqa_lab.report.tables import group_names
from fiqa_lab.report.wording import join_names
from fiqa_lab.studies.alignment import CROP_SUFFIX
from fiqa_lab.studies.audit.gaps import SET_BY_CALIBRATION
from fiqa_lab.studies.results import Results

#: The sentences that answer each question, in the order of reading.
Answer = dict[str, list[str]]


class StudyPurpose(NamedTuple):
    """How the report differs for each value of the setting ``study``.

    Attributes:
        title: The heading of its report.
        asks_who_is_rejected: Whether its answer covers gaps between groups, and what to do.
    """

    title: str
    asks_who_is_rejected: bool


#: The purpose for each value of the setting ``study``.
PURPOSES = {
    "quality": StudyPurpose("Quality study", asks_who_is_rejected=True),
    "bias": StudyPurpose("Bias study", asks_who_is_rejected=True),
    "alignment": StudyPurpose("Alignment study", asks_who_is_rejected=False),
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

    def answer(self) -> Answer:
        """Returns the study's conclusions in plain words.

        They claim only what is statistically significant after correcting for the number of tests.
        """
        lead, *others = self._systems_by_relevance()
        sentences = {"Which scorer to use": list(scorer_choice.choice_sentences(lead, others))}
        # "tested" is false for studies saved by early releases, which made no statistical tests.
        if self.purpose.asks_who_is_rejected and self.results.about["tested"]:
            audited = self._audited_system()
            scorer = scorer_choice.main_scorer(audited)
            who = list(rejections.rejection_sentences(audited, scorer))
            if audited.title != lead.title:
                who.insert(0, f"This is with {audited.title}.")
            sentences["Who is rejected most"] = who
            sentences["What to do"] = list(remedy.advice_sentences(audited, scorer))
        return sentences

    def overview_charts(self) -> Iterator[Chart]:
        """Yields the chart that stands under the answer, if there is anything to draw."""
        return figures.overview_chart(self._audited_system())

    def cautions(self) -> list[str]:
        """Returns warnings: the study's notes, without people's names, and any lack of data."""
        cautions = [without_names(note) for note in self.results.notes]
        for system in self._systems_by_relevance():
            # "mated" counts the pairs of images that show one person. The cautions are about the
            # errors on such pairs, so they do not apply if there are none.
            if system.overall["mated"]:
                cautions += _small_sample_cautions(system)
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

    def _systems_by_relevance(self) -> list[SystemResults]:
        """Returns the ``judging_systems``, with the most informative first.

        Those with a calibration come first. After that, a system for which some scorer is helpful
        comes before one for which none is.
        """

        def sort_key(system: SystemResults) -> tuple[bool, bool]:
            return not _has_calibration(system), not scorer_choice.helpful_scorers(system)

        return sorted(self.judging_systems(), key=sort_key)

    def _audited_system(self) -> SystemResults:
        """Returns the one system for which the answer says who is rejected.

        That is the first system for which the user gave a calibration. Failing that, it is the
        first with a significant gap or trend, or else the first of ``_systems_by_relevance``.
        """
        systems = self._systems_by_relevance()
        if _has_calibration(systems[0]):
            return systems[0]
        for system in systems:
            # The table "remedies" has rows only where a gap or trend is significant.
            if not system.rows("remedies").empty:
                return system
        return systems[0]


class AlignmentReport(StudyReport):
    """The report on a study that scores each face twice: aligned, and merely cropped.

    An aligned face is warped so that its eyes, nose and mouth lie at standard positions.
    """

    # NAME stands for a scorer. The tables list ``sdd_on_crop`` beside ``sdd``, for example.
    extra_definition = "NAME_on_crop rates the crop while the recogniser sees the aligned face."
    has_gallery = True

    def answer(self) -> Answer:
        """Returns which scorer cropping disturbs least, followed by the usual conclusions."""
        sentences = list(alignment.cropping_sentences(self.results))
        return {"Which scorer minds cropping least": sentences} | super().answer()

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
    """Returns a study's conclusions: a few plain sentences under each of a few questions."""
    return report_for(results).answer()


def _has_calibration(system: SystemResults) -> bool:
    return not system.rows("gaps", set_by=SET_BY_CALIBRATION).empty


def _small_sample_cautions(system: SystemResults) -> Iterator[str]:
    """Yields cautions where AUC_N, the measure of how much a scorer helps, has too little data.

    The table ``summary`` holds the AUC_N for everyone (the attribute ``all``) and for each group.
    Where there is too little data, its column ``reason`` says what is lacking. The AUC_N for
    everyone gets its own caution, and the groups are listed together in another.
    """
    # A study can compute AUC_N in several ways, called conventions. Only the main one counts here.
    rows = system.rows("summary", convention=headline_area(system.results).convention)
    rows = rows[rows["reason"].fillna("") != ""].drop_duplicates(["attribute", "group"])
    for reason in rows[rows["attribute"] == "all"]["reason"]:
        yield f"With {system.title}, read AUC_N with care: {reason}."
    small_groups = rows[rows["attribute"] != "all"]
    if not small_groups.empty:
        names = join_names(group_names(small_groups), len(small_groups))
        yield f"With {system.title}, too few pairs or errors for an AUC_N: {names}."
