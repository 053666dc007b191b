"""Arranges the detailed tables and charts of the report on a study into titled sections.

A study (one run of ``eval``) tests scorers, which are face quality methods. It discards the images
that a scorer rates worst, and measures how much that lowers the errors of a *system*: a face
recognition network with an aligner, which crops the faces.

Each system gets one section about all the people together. It also gets one for each *attribute*,
which is a label such as sex that divides people into groups. The attribute ``all`` means everyone.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from fiqa_lab.report import figures, group_tables, tables
from fiqa_lab.report.drawing import Chart
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.tables import DisplayTable
from fiqa_lab.report.wording import attribute_name, format_column
from fiqa_lab.studies.results import Results


@dataclass
class ReportSection:
    """A heading on the report's page, and the tables and charts below it."""

    title: str
    contents: list[DisplayTable | Chart]


def detail_sections(results: Results) -> Iterator[ReportSection]:
    """Yields each system's sections, and then one on a paper's numbers if the study has any."""
    systems = SystemResults.all_of(results)
    for system in systems:
        yield ReportSection(system.title, list(_about_everyone(system)))
        for attribute in system.attributes:
            title = f"By {attribute_name(attribute)}"
            if len(systems) > 1:
                title += f": {system.title}"
            yield ReportSection(title, list(_about_groups(system, attribute)))
    if "published" in results.tables:
        yield ReportSection("Beside the paper", [_published_table(results.tables["published"])])


def _about_everyone(system: SystemResults) -> Iterator[DisplayTable | Chart]:
    """Yields the tables and charts of how much each scorer helps the system."""
    yield tables.verification_table(system)
    yield from tables.ranking_tables(system)
    yield from tables.auc_n_tables(system, "all")
    yield from figures.error_curve_charts(system)
    yield from group_tables.reasons_table(system, "all")
    if not system.attributes:  # otherwise each attribute's section has this chart
        yield from figures.common_threshold_chart(system, "all")


def _about_groups(system: SystemResults, attribute: str) -> Iterator[DisplayTable | Chart]:
    """Yields the tables and charts that compare the groups of one attribute."""
    is_audited = attribute in system.audited_attributes  # simulated conditions are not
    if is_audited:
        yield from group_tables.gap_tables(system, attribute)
    yield from figures.discarded_chart(system, attribute)
    yield from group_tables.reasons_table(system, attribute)
    if is_audited:
        yield from group_tables.remedy_tables(system, attribute)
    yield from group_tables.remaining_error_tables(system, attribute)
    yield from figures.common_threshold_chart(system, attribute)
    if is_audited:
        yield from group_tables.unequal_help_table(system, attribute)
    yield from tables.auc_n_tables(system, attribute)


def _published_table(published: pd.DataFrame) -> DisplayTable:
    """Returns the table of our numbers beside a paper's, to three significant digits."""
    numeric_columns = published.select_dtypes("number").columns
    rounded = {name: format_column(published[name], ".3g") for name in numeric_columns}
    cells = published.assign(**rounded).rename(columns=lambda name: name.replace("_", " "))
    note = (
        "Weights, pair lists and scales may differ from the authors', so expect the direction "
        "and the order to agree, not the digits."
    )
    return DisplayTable("Our figures and theirs", cells, note)
