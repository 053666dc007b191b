"""A study's results, and the folder that holds them."""

import json
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fiqa_lab.core.provenance.run_record import Recipe, RunRecord
from fiqa_lab.data.tables import read_table, write_table
from fiqa_lab.errors import UserError
from fiqa_lab.formats import study as study_format
from fiqa_lab.store import checkpoint
from fiqa_lab.store.layouts import History
from fiqa_lab.store.study_folders import MANIFEST

#: The tables of every study. Others depend on its kind.
MEASURES = ("verification", "summary", "erc", "differences", "fairness", "resamples")
AUDIT = ("gaps", "trends", "reasons", "remedies")
TABLES = ("scores", *MEASURES, *AUDIT, "images")


@dataclass
class Results:
    """A study's tables, and what a reader must know of them.

    Attributes:
        study: ``quality``, ``bias`` or ``alignment``.
        dataset: Its name, split and degradation, as titles show them.
        kinds: Whether each scorer rates utility for recognition or perceptual quality.
        trained_by: The MLflow run behind each recogniser or scorer that was trained here.
        about: Plain values, by these keys:

            - ``record``: all that made it, as a ``RunRecord``;
            - ``settings``: the same for people to read, with the paths of files;
            - ``data``: the ``hash`` of the data, of its ``source`` before a seed drew from it,
              and of its images' ``names``;
            - ``scorers``: for each title, its ``name`` in the settings, what the user ``changed``,
              its ``recipe`` and ``train_seed``, and as ``templates`` its paths with placeholders;
            - ``seed``, ``date``, ``version``, ``margin``, ``auc_margin``, the user's ``title``, its
              MLflow ``run_id``, and the cache's version as ``arithmetic``;
            - ``training_data``: the overrides with which a scorer could be retrained;
            - ``tested``: whether its tables hold verdicts;
            - ``stand_in_resamples``: whether its resamples were drawn to match its intervals.
    """

    study: str
    dataset: str
    pairs: str
    notes: list[str]
    kinds: dict[str, str]
    trained_by: dict[str, str]
    about: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def record(self) -> RunRecord:
        return RunRecord.from_json(self.about["record"])

    def save(self, folder: Path) -> None:
        for name, table in self.tables.items():
            write_table(table, folder / f"{name}.csv")
        layouts = {
            name: {"rows": len(table), "numbers": list(table.select_dtypes("number"))}
            for name, table in self.tables.items()
        }
        content = {"format": study_format.FORMAT} | vars(self) | {"tables": layouts}
        (folder / MANIFEST).write_text(json.dumps(content, indent=1))

    @classmethod
    def load(cls, folder: Path, only: Collection[str] | None = None) -> "Results":
        """A study of any format. ``only`` names the tables that are needed, to spare the others."""
        if not (folder / MANIFEST).is_file():
            raise UserError(f"{folder} holds no finished study: it has no {MANIFEST}.")
        try:
            content = json.loads((folder / MANIFEST).read_bytes())
            if content["format"] > study_format.FORMAT:
                raise ValueError(f"format {content['format']}")
            layouts = content["tables"]
            if only is None or study_format.needs_every_table(layouts):
                only = layouts
            tables = {n: _read(folder / f"{n}.csv", **layouts[n]) for n in layouts if n in only}
            study_format.upgrade(content, tables, folder, _recipe_of)
            del content["format"]
            return cls(**content | {"tables": tables})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{folder / MANIFEST} is damaged, or from a newer fiqa_lab ({error})."
            ) from error


def _recipe_of(weights: Path) -> Recipe | None:
    return History.of(checkpoint.read(weights)).recipe if zipfile.is_zipfile(weights) else None


def _read(path: Path, rows: int, numbers: list[str]) -> pd.DataFrame:
    if not rows:
        return pd.read_csv(path)
    table = read_table(path, numbers)
    columns = {column: table.numbers(column, required=False) for column in numbers}
    return table.cells.assign(**columns).reset_index(drop=True)


def where(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows with these values. Unlike ``query``, it never reads a label as an expression.

    Raises:
        KeyError: If the table has no such column.
    """
    for column, value in values.items():
        table = table[table[column] == value]
    return table
