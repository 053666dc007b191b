"""A study's results, and the folder that holds them."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from math import nan
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from fiqa_lab.data.tables import read_table, write_table
from fiqa_lab.errors import NAMES_FOLLOW, UserError
from fiqa_lab.studies.provenance import flat_settings, names_hash

FORMAT = 4
MANIFEST = "study.json"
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
        about: The seed, date, version and margins; the ``training_data`` that a command to
            repair a scorer would name; the user's own ``title``; the hashes of the ``data``; all
            ``settings``; and for the ``scorers``, the entry and the training behind each.
    """

    study: str
    dataset: str
    pairs: str
    notes: list[str]
    kinds: dict[str, str]
    trained_by: dict[str, str]
    about: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        for name, table in self.tables.items():
            write_table(table, folder / f"{name}.csv")
        layouts = {
            name: {"rows": len(table), "numbers": list(table.select_dtypes("number"))}
            for name, table in self.tables.items()
        }
        content = {"format": FORMAT} | vars(self) | {"tables": layouts}
        (folder / MANIFEST).write_text(json.dumps(content, indent=1))

    @classmethod
    def load(cls, folder: Path, only: Collection[str] | None = None) -> "Results":
        """A study of any format. ``only`` spares reading the other tables of a current one."""
        if not (folder / MANIFEST).is_file():
            raise UserError(f"{folder} holds no finished study: it has no {MANIFEST}.")
        try:
            content = json.loads((folder / MANIFEST).read_bytes())
            version, layouts = content.pop("format"), content.pop("tables")
            if version > FORMAT:
                raise ValueError(f"format {version}")
            results = cls(**content)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{folder / MANIFEST} is damaged, or from a newer fiqa_lab ({error})."
            ) from error
        for name, layout in layouts.items():
            if only is None or name in only or version < FORMAT:
                results.tables[name] = _read(folder / f"{name}.csv", **layout)
        if version < 2:
            results = _from_format_1(results)
        if version < 3:
            results.notes.append(
                f"This study is of format {version}: its tests are not corrected for their number, "
                "so no claim is made from them. Run it again for verdicts."
            )
        if version < 4:
            _from_format_3(results, folder / "config.yaml")
        return results


def _read(path: Path, rows: int, numbers: list[str]) -> pd.DataFrame:
    if not rows:
        return pd.read_csv(path)
    table = read_table(path, numbers)
    columns = {column: table.numbers(column, required=False) for column in numbers}
    return table.cells.assign(**columns).reset_index(drop=True)


def _from_format_1(results: Results) -> Results:
    """Marks where its notes name people, and adds the share that each threshold discarded."""
    naming = r"^((?:Rows of|Without a row in|Images without a score in) .*?): "
    notes = [re.sub(naming, rf"\1.{NAMES_FOLLOW}", note) for note in results.notes]
    notes.append("This study is of format 1: its discard rates leave out the images that failed.")
    fairness, keys = results.tables["fairness"], ["recognizer", "aligner", "scorer", "discard"]
    overall = where(fairness, attribute="all", measure="discarded")[[*keys, "value"]]
    fairness = fairness.merge(overall.rename(columns={"value": "achieved"}), "left", keys)
    return replace(results, notes=notes, tables=results.tables | {"fairness": fairness})


def _from_format_3(results: Results, config: Path) -> None:
    """Its settings are in its config. It has no hash of its data, and no interval of pAUC."""
    try:
        stored = yaml.safe_load(config.read_bytes()) if config.exists() else {}
        settings, scorers = flat_settings(stored), list(stored.get("scorer", ()))
    except (yaml.YAMLError, AttributeError) as error:
        raise UserError(f"{config} is damaged.") from error
    images = results.tables.get("images", {}).get("image", [])
    results.about |= {
        "title": settings.get("dataset.title"),
        "data": {"hash": None, "names": names_hash(images)},
        "settings": settings,
        "scorers": {
            title: {"name": _entry_of(title, kind, scorers), "changed": {}}
            | dict.fromkeys(("origin", "train_seed"))
            for title, kind in results.kinds.items()
        },
    }
    results.about.setdefault("seed", settings.get("seed"))
    results.tables["summary"] = results.tables["summary"].assign(pauc_low=nan, pauc_high=nan)


def _entry_of(title: str, kind: str, scorers: list[str]) -> str:
    """A file's scores are called after their columns, and further outputs ``scorer.output``."""
    return "file" if kind == "external" and "file" in scorers else title.partition(".")[0]


def where(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows with these values. Unlike ``query``, it never reads a label as an expression."""
    if not values.keys() <= set(table):  # an earlier format did not measure it
        return table.iloc[:0]
    for column, value in values.items():
        table = table[table[column] == value]
    return table
