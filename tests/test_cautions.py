"""Reports and papers' tables give the true reason for what they lack, and charts stay readable."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from fiqa_lab.data.groups import build_attribute
from fiqa_lab.papers.figures import PaperFigures
from fiqa_lab.papers.plain_text import markdown_table, terminal_table
from fiqa_lab.papers.typeset import latex_table
from fiqa_lab.report import group_tables
from fiqa_lab.report.drawing import PANEL_WIDTH, Chart, figure_style
from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.line_styles import scorer_styles
from fiqa_lab.report.study_report import report_for
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.tables import ranking_tables
from fiqa_lab.studies.privacy.sharing import for_sharing
from tests import made_up_studies, test_audit_tables
from tests.test_audit_tables import MERIT, PERSON, SITE, study
from tests.test_compare_marks import RESAMPLES, layout_of, three_scorers


def study_with(monkeypatch, settings, **arguments):
    """Returns the simulated study of 100 people, run with these settings of ``erc``."""
    options = test_audit_tables.options("site").erc
    for key, value in settings.items():
        monkeypatch.setattr(options, key, value)
    results = study(**arguments)
    results.about["settings"] = {f"erc.{key}": value for key, value in settings.items()}
    return results


def answer_text(results):
    results.about["scorers"] = {}
    sections = report_for(results).answer().sections
    return " ".join(text for paragraphs in sections.values() for text in paragraphs)


def test_tests_that_are_switched_off_are_not_blamed_on_the_data(monkeypatch):
    results = study_with(monkeypatch, {"shuffles": 0, "resamples": 0}, site=SITE)
    text = answer_text(results)
    assert "by site were not tested, because erc.shuffles=0" in text
    assert "they need erc.resamples to be at least 20" in text
    assert "too little data" not in text and "more people" not in text
    (system,) = SystemResults.all_of(results)
    tables = [*group_tables.gap_tables(system, "site"), *ranking_tables(system)]
    cells = {cell for table in tables for cell in table.cells.to_numpy().ravel()}
    assert {cell for cell in cells if "not tested" in cell} == {
        "not tested\nerc.shuffles is 0",
        "not tested\nerc.resamples is too low",
    }


def test_one_group_is_told_from_small_groups():
    text = answer_text(study(recognizes=False, site="north", camera=np.where(PERSON < 5, "a", "b")))
    assert "There is only one group by site," in text
    assert "too little data to compare the groups by camera." in text


def test_no_caution_denies_the_help_that_a_table_measures(monkeypatch):
    # At this FMR a group needs 2,500 pairs of different people. The 24 in the south have 2,484.
    site = np.select([PERSON < 24, PERSON < 27], ["south", "tiny"], "north")
    results = study_with(monkeypatch, {"fmr": 0.004}, site=site)
    assert results.where("summary", group="south")["auc_n"].isna().all()
    (caution,) = (text for text in report_for(results).cautions() if "scorer helps" in text)
    assert "tiny" in caution and "south" not in caution
    (table,) = group_tables.unequal_help_table(SystemResults.all_of(results)[0], "site")
    assert "labelled south have enough errors for this comparison" in table.note

    rows = results.tables["fairness"]
    rows.loc[rows["measure"] == "r_b_equal_start", "verdict"] = "shown"
    assert "significantly worse at finding the images that cause errors" in answer_text(results)


def test_a_copy_tells_of_a_hidden_gap_but_not_of_a_mirror_image():
    site = np.select([PERSON == 0, PERSON < 26, PERSON < 46], ["lone", "south", "north"], "west")
    results = study(MERIT - 2.5 * (site == "south"), recognizes=False, site=site)
    copy = for_sharing(results)
    shifts = results.tables["score_gaps"]
    is_hidden = ~shifts["group"].isin(copy.tables["gaps"]["group"])
    is_hidden &= shifts["verdict"] == "shown"
    assert is_hidden.any() and (shifts["shift_sd"][is_hidden] > 0).all()
    assert "this copy leaves out some groups by site." in answer_text(copy)
    assert "Among those left out" not in answer_text(copy)
    shifts.loc[is_hidden, "shift_sd"] *= -1  # the hidden group now fares worse
    assert "Among those left out" in answer_text(for_sharing(results))


@pytest.mark.parametrize("name", ["sex", "sex:each", "sex*site"])
def test_a_spelling_of_missing_is_no_label(name):
    missing = ["N/A", "n/a", "#N/A", "NULL", "NaN", "-", "?", "<NA>", ""]
    labels = ["NA", "female", "none", "unknown"]
    table = pd.DataFrame({"sex": labels + missing, "site": "x"})
    attribute = build_attribute(name, table, np.arange(len(table)))
    assert [label.removesuffix(" & x") for label in attribute.order] == labels
    assert list(attribute.labels[len(labels) :]) == [""] * len(missing)


def test_a_minus_beside_a_plus_is_a_label():
    table = pd.DataFrame({"mask": ["+", "-", "?"]})
    assert build_attribute("mask", table, np.arange(3)).order == ["+", "-"]


def test_charts_keep_names_whole_and_figures_clear_of_the_line():
    names = ["American Indian or Alaska Native", "Native Hawaiian or Other Pacific Islander", "x"]
    report = report_for(study(MERIT, site=np.array(names)[PERSON % 3]))
    (chart,) = report.overview_charts()
    with figure_style():
        figure = Figure((PANEL_WIDTH, chart.height), layout="tight")
        ax = figure.subplots()
        chart.panels[0].draw(ax)
        figure.draw_without_rendering()
    ticks = ax.get_yticklabels()
    assert [tick.get_text().split() for tick in ticks] == [name.split() for name in names]
    boxes = [artist.get_window_extent() for artist in (*ticks, *ax.texts, *ax.lines)]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(0 <= box.x0 <= box.x1 <= figure.bbox.x1 for box in boxes)

    parts = [part for section in report.sections() for part in section.contents]
    panels = [panel for part in parts if isinstance(part, Chart) for panel in part.panels]
    assert any("\n" in panel.wrapped_title for panel in panels)
    assert all(panel.wrapped_title.split() == panel.title.split() for panel in panels)


@pytest.mark.parametrize("flaw", [{"fnmr": 0.77}, {"accuracy": 0.8}])
def test_a_paper_claims_nothing_where_verification_is_poor(flaw):
    rng = np.random.default_rng(0)
    values = {"poor": 0.1, "close": 0.5, "good": 0.9, "extra": 0.05}  # the opposite order
    draws = {name: rng.normal(value, 0.01, RESAMPLES) for name, value in values.items()}
    broken = made_up_studies.study("broken", "r", values, draws)
    broken.results.tables["verification"] = broken.results.tables["verification"].assign(**flaw)
    sound = [three_scorers("east"), three_scorers("west")]
    layout = layout_of([broken, *sound])
    table = layout.to_frame()
    in_broken = table["dataset"] == "broken"
    assert set(table["why_untested"][in_broken]) == {"verification is poor"}
    assert set(table["verdict"][in_broken]) == {"untested"}
    # The other columns, the means and the order are just as they would be without that study.
    pd.testing.assert_frame_equal(
        table[~in_broken].reset_index(drop=True), layout_of(sound).to_frame()
    )
    assert layout.board.scorers[-1] == "extra"
    texts = markdown_table(layout, False), terminal_table(layout, False, 99)
    for text in (*texts, latex_table(layout, False, 12)):
        assert "Caution: verification is poor in broken with r." in " ".join(text.split())


def test_a_lone_poor_column_keeps_its_caution_on_the_page_and_in_the_figures(run):
    Path("in").mkdir()
    made_up_studies.study("broken", "r", {"a": 0.5}, fnmr=0.77).results.save(Path("in"))
    assert "check the recogniser's preprocessing" in " ".join(run("compare", "input=in").split())
    for name in ("report.html", "figures/erc.svg", "figures/ranking.svg"):
        assert "verification is poor" in Path("comparison", name).read_text()


def test_a_paper_does_not_call_a_scorer_worse_for_its_tied_scores():
    draws = {"good": np.linspace(0.4, 0.6, RESAMPLES), "coarse": np.ones(RESAMPLES)}
    layout = layout_of([made_up_studies.study("east", "r", {"good": 0.5, "coarse": 1.0}, draws)])
    assert set(layout.to_frame()["verdict"]) == {"untested"}
    assert "the same score" in markdown_table(layout, False)


def test_the_scorers_in_a_figure_differ_in_colour():
    rng = np.random.default_rng(0)
    names = [*known_scorers().style_order, "mine", "theirs"]
    for _ in range(50):
        styles = scorer_styles(map(str, rng.choice(names, 8, replace=False)))
        assert len({style["color"] for style in styles.values()}) == 8
    # Only the curves that are drawn compete for colours.
    layout = layout_of([made_up_studies.study("east", "r", dict.fromkeys(names, 0.5))])
    styles = PaperFigures(layout, ["brisque", "swift"]).styles
    assert styles["swift"] == scorer_styles(["swift"])["swift"]
    assert styles["brisque"]["color"] != styles["swift"]["color"]


def test_too_few_shuffles_for_r_b_are_not_blamed_on_the_data(monkeypatch):
    (system,) = SystemResults.all_of(study_with(monkeypatch, {"shuffles": 19}, site=SITE))
    (table,) = group_tables.unequal_help_table(system, "site")
    assert list(table.cells["The difference is"]) == ["not tested\nerc.shuffles is under 99"]
