"""A study's results, and the folder that holds them."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from fiqa_lab.data.tables import read_table, write_table
from fiqa_lab.errors import UserError
from fiqa_lab.store.files import atomic

FORMAT = 1
MANIFEST = "study.json"
TABLES = (
    *("scores", "verification", "summary", "erc", "differences", "fairness", "images", "pairs"),
    *("alignment", "sweep", "published"),
)
#: Everything that a study may write.
OUTPUTS = (
    MANIFEST,
    "report.html",
    "config.yaml",
    "figures",
    "faces",
    *(f"{t}.csv" for t in TABLES),
)


@dataclass
class Results:
    """Attributes:
    study: ``quality``, ``bias`` or ``alignment``.
    dataset: Its name, split and degradation, as titles show them.
    kinds: Whether each scorer rates utility for recognition or perceptual quality.
    trained_by: The MLflow run behind each recogniser or scorer that was trained here.
    """

    study: str
    dataset: str
    pairs: str
    notes: list[str]
    kinds: dict[str, str]
    trained_by: dict[str, str]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        """Replaces any earlier study. The manifest comes last, and so marks a whole one."""
        for path in (folder / name for name in OUTPUTS):
            if path.is_dir():
                for picture in path.glob("*.png"):
                    picture.unlink()
            else:
                path.unlink(missing_ok=True)
        for name, table in self.tables.items():
            write_table(table, folder / f"{name}.csv")
        layouts = {
            name: {"rows": len(table), "numbers": list(table.select_dtypes("number"))}
            for name, table in self.tables.items()
        }
        with atomic(folder / MANIFEST) as partial:
            partial.write_text(
                json.dumps({"format": FORMAT} | vars(self) | {"tables": layouts}, indent=1)
            )

    @classmethod
    def load(cls, folder: Path) -> "Results":
        if not (folder / MANIFEST).is_file():
            raise UserError(f"{folder} holds no finished study: it has no {MANIFEST}.")
        content = json.loads((folder / MANIFEST).read_bytes())
        if content.pop("format") > FORMAT:
            raise UserError(f"{folder} was written by a newer fiqa_lab. Upgrade to read it.")
        tables = {}
        for name, layout in content.pop("tables").items():
            if not layout["rows"]:
                tables[name] = pd.read_csv(folder / f"{name}.csv")
                continue
            table = read_table(folder / f"{name}.csv", layout["numbers"])
            numbers = {
                column: table.numbers(column, required=False) for column in layout["numbers"]
            }
            tables[name] = table.cells.assign(**numbers).reset_index(drop=True)
        return cls(**content, tables=tables)


def where(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows with these values. Unlike ``query``, it never reads a label as an expression."""
    for column, value in values.items():
        table = table[table[column] == value]
    return table
