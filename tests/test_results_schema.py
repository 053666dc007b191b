"""The declared tables and columns of a study's results."""

from pathlib import Path

import pandas as pd
import pytest

from fiqa_lab.studies import quality
from fiqa_lab.studies.results import COMMON_TABLES, Results, where
from fiqa_lab.studies.schema import SCHEMA, check_tables, table_from_rows

PROJECT = Path(__file__).parents[1]
FORMATS = PROJECT / "tests/formats"
STORED = sorted(str(path.parent.relative_to(FORMATS)) for path in FORMATS.rglob("study.json"))


def test_every_table_and_column_is_in_the_manual_and_has_a_meaning():
    manual = "".join(page.read_text() for page in (PROJECT / "docs").rglob("*.md"))
    assert set(COMMON_TABLES) <= set(SCHEMA)
    for name, schema in SCHEMA.items():
        assert f"{name}.csv" in manual
        assert not [key for key in schema.columns | schema.optional if f"`{key}`" not in manual]
        assert not set(schema.columns) & set(schema.optional)
        for meaning in (schema.row, *(schema.columns | schema.optional | schema.prefixes).values()):
            assert meaning and "\n" not in meaning


@pytest.mark.parametrize("folder", STORED)
def test_stored_studies_of_every_format_hold_only_declared_columns(folder):
    for name, table in Results.load(FORMATS / folder).tables.items():
        assert [column for column in table if not SCHEMA[name].declares(column)] == [], name


def test_selecting_by_an_unknown_table_or_column_raises():
    results = Results.load(FORMATS / "3/study")
    summary = results.tables["summary"]
    overall = results.where("summary", attribute="all")
    assert len(overall) and overall.equals(summary[summary["attribute"] == "all"])
    with pytest.raises(KeyError, match="No study has a table 'sumary'"):
        results.where("sumary")
    with pytest.raises(KeyError, match="No study has a table 'sumary'"):
        Results.load(FORMATS / "3/study", only=["sumary"])
    with pytest.raises(KeyError, match="No study has a column 'atribute'"):
        results.where("summary", atribute="all")
    with pytest.raises(KeyError, match="no column 'atribute'"):
        where(summary, scorer="one that leaves no rows", atribute="all")


def test_selecting_by_what_is_declared_but_absent_raises():
    results = Results.load(FORMATS / "3/study")
    with pytest.raises(KeyError, match="This study has no table 'alignment'"):
        results.where("alignment")
    with pytest.raises(KeyError, match="no column 'rank1'"):
        results.where("verification", rank1=1)


def test_tables_are_checked_against_the_schema():
    gaps = table_from_rows("gaps", [{"scorer": "norm"}])
    check_tables(
        {"gaps": gaps, "images": pd.DataFrame(columns=["image", "paired", "counted", "x"])}
    )
    with pytest.raises(KeyError, match="not declared.*extra"):
        check_tables({"gaps": gaps.assign(extra=1)})
    with pytest.raises(KeyError, match="lacks.*ratio"):
        check_tables({"gaps": gaps.drop(columns="ratio")})
    with pytest.raises(KeyError, match="No study has a table"):
        check_tables({"gap": gaps})
    with pytest.raises(KeyError, match="no column.*extra"):
        table_from_rows("gaps", [{"scorer": "norm"}, {"extra": 1}])


def test_a_new_study_with_an_undeclared_column_is_not_stored(run, people, monkeypatch):
    measure = quality.measure

    def with_an_extra_column(*arguments):
        tables = measure(*arguments)
        return tables | {"summary": tables["summary"].assign(extra=1)}

    monkeypatch.setattr(quality, "measure", with_an_extra_column)
    words = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "scorer=random"
    with pytest.raises((KeyError, SystemExit)) as stop:
        run("eval", *words, "aligner=none", "erc.fmr=0.1", "erc.resamples=0", "out=study")
    assert "not declared" in f"{stop.value} {stop.value.__context__}"
    assert not Path("study/study.json").exists()
