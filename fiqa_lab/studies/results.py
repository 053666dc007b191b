"""The results of a study (one run of ``eval``): its tables, and the folder that stores them.

The folder holds a CSV file for each table, and ``study.json`` for everything else. ``schema.py``
says what each table and column means.

A study evaluates quality *scorers* by how much they help face *recognisers*. Its *audit* asks
whether a scorer rejects some groups of people more often than others.
"""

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
from fiqa_lab.store.study_folders import MANIFEST
from fiqa_lab.studies.retired_scorers import rename_retired_scorers
from fiqa_lab.studies.schema import Tables, schema_of

#: The tables that measure the recognisers and the scorers.
MEASURE_TABLES = ("verification", "summary", "erc", "differences", "fairness", "resamples")
#: The tables that say whether a scorer treats some groups of people worse than others.
AUDIT_TABLES = ("thresholds", "gaps", "trends", "score_gaps", "reasons", "remedies")
#: The tables of every study. Any others depend on its kind and its size.
COMMON_TABLES = ("scores", *MEASURE_TABLES, *AUDIT_TABLES, "images")


@dataclass
class Results:
    """A study's tables, with a description of the run that made them.

    Attributes:
        study: The kind of study: ``quality``, ``bias`` or ``alignment``. The last compares faces
            that are turned and scaled to a standard position with faces that are only cut out.
        dataset: The data set's title, such as ``lfw`` or ``lfw (test)``.
        pairs: Which pairs of images were compared: ``all``, ``sampled``, or the data set's
            ``official`` list. It is ``none`` for a gate's log of scores.
        notes: Cautions and explanations for the reader, as whole sentences.
        kinds: What each scorer rates, such as ``utility`` (usefulness for recognition).
        trained_by: The MLflow run behind each recogniser or scorer that fiqa_lab trained.
        about: Plain values that describe the run, under these keys:

            - ``record``: everything that decided the results, as a ``RunRecord`` in JSON form;
            - ``settings``: the run's settings for people to read, with the paths of files;
            - ``data``: three hashes, of the data as used (``hash``), of the data before any random
              subset was taken (``source``), and of its images' names (``names``);
            - ``scorers``: a dictionary for each scorer, under the name that the tables give it.
              ``name`` is the scorer's name in the settings, and ``changed`` has the settings that
              the user changed. ``recipe`` and ``train_seed`` say how it was trained. ``templates``
              has its paths that were written with a placeholder, as in ``runs/${seed}/model.ckpt``;
            - ``costs``: each scorer's time, parameters and multiply-adds, as ``costs.py`` gives
              them. The list is empty for a gate's log, and for a study from before format 7;
            - ``seed``, ``date``, fiqa_lab's ``version``, and the MLflow ``run_id``;
            - ``demo``: whether the data set exists only to show how fiqa_lab works;
            - ``title``: the user's title for the data set, if any;
            - ``arithmetic``: a version number (``cache.VERSION``) that rises whenever a release
              computes its results differently;
            - ``margin``: two groups' rates count as practically equal if their ratio lies between
              ``1 / margin`` and ``margin``;
            - ``auc_margin``: likewise, two areas under error curves count as practically equal if
              they differ by less than this;
            - ``score_margin``: likewise for two groups' mean scores, in standard deviations. It is
              ``None`` for a study from before scores were tested;
            - ``simulated_attributes``: the attributes whose groups are simulated image faults, and
              not people. They are measured, but not audited;
            - ``constant_scorers``: the scorers that give nearly every image the same score;
            - ``hidden_gaps``: in a copy for sharing, the significant findings that it leaves out.
              Each is a dictionary of ``recognizer``, ``aligner``, ``scorer`` and ``attribute``;
            - ``setup``: a ``StudySetup``, from which the command to retrain a scorer is written.
              Studies of early releases have none;
            - ``reasons_are_unverified``, only for a gate's log of its decisions: the table
              ``reasons`` then repeats that gate's words, and is no evidence of a gap's cause;
            - ``threshold_is_negated``, only if the user's threshold is on another tool's scores in
              which lower is better. The tables hold it, and those scores, with the opposite sign;
            - ``rules``, only if the user's threshold comes with rules, whose rejections count as
              the threshold's: their limits by name, or an empty dictionary if a log names none;
            - ``stored_titles``, only if scorers were renamed on loading because their weights have
              been retired: each one's name in the study's files, by its name in the tables;
            - ``tested``: whether the tables hold the verdicts of statistical tests;
            - ``stand_in_resamples``: whether the table of bootstrap results, ``resamples``, is a
              stand-in. Early releases did not store that table, so for their studies it is
              simulated from the confidence intervals.
        tables: Each table by its name in ``schema.SCHEMA``.
    """

    study: str
    dataset: str
    pairs: str
    notes: list[str]
    kinds: dict[str, str]
    trained_by: dict[str, str]
    about: dict[str, Any] = field(default_factory=dict)
    tables: Tables = field(default_factory=dict)

    @property
    def record(self) -> RunRecord:
        """The record of the settings, files and data that decided these results."""
        return RunRecord.from_json(self.about["record"])

    def where(self, table: str, /, **values: object) -> pd.DataFrame:
        """Returns the rows of the named table that have these values in these columns.

        Raises:
            KeyError: If the table or a column is unknown, or if this study lacks it.
        """
        schema = schema_of(table)
        for column in values:
            if not schema.declares(column):
                raise KeyError(f"No study has a column '{column}' in its table '{table}'.")
        if table not in self.tables:
            raise KeyError(f"This study has no table '{table}', or it was not loaded.")
        return where(self.tables[table], **values)

    def save(self, folder: Path) -> None:
        """Writes a CSV file for each table, and then ``study.json``, into an existing folder."""
        for name, table in self.tables.items():
            write_table(table, folder / f"{name}.csv")
        # A CSV file does not say which columns are numbers, so study.json does. Otherwise a label
        # such as "007" would be read back as 7.
        layouts = {
            name: {"rows": len(table), "numbers": list(table.select_dtypes("number"))}
            for name, table in self.tables.items()
        }
        # study.json gets every field of this object, with the layouts in place of the tables.
        content = {"format": study_format.FORMAT} | vars(self) | {"tables": layouts}
        (folder / MANIFEST).write_text(json.dumps(content, indent=1))

    @classmethod
    def load(cls, folder: Path, only: Collection[str] | None = None) -> "Results":
        """Reads a stored study from its folder.

        A study that an earlier release wrote is converted to today's tables, and a scorer whose
        weights have been retired since gets their present name. Its files are not changed.

        Args:
            only: The tables that are needed, to save the time of reading the others.

        Raises:
            UserError: If the folder holds no finished study, or one that cannot be read.
            KeyError: If ``only`` names a table that no study has.
        """
        for name in only or ():
            schema_of(name)
        if not (folder / MANIFEST).is_file():
            raise UserError(f"{folder} holds no finished study: it has no {MANIFEST}.")
        try:
            content = json.loads((folder / MANIFEST).read_bytes())
            if content["format"] > study_format.FORMAT:
                raise ValueError(f"format {content['format']}")
            layouts = content["tables"]
            wanted = study_format.tables_to_read(content, only)
            tables = {
                name: _read_stored_table(folder / f"{name}.csv", **layouts[name])
                for name in layouts
                if name in wanted
            }
            study_format.upgrade(content, tables, folder, _read_recipe)
            rename_retired_scorers(content, tables)
            del content["format"]
            fields = content | {"tables": tables}  # the tables take the place of their layouts
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{folder / MANIFEST} is damaged, or from a newer fiqa_lab ({error})."
            ) from error


def _read_recipe(weights: Path) -> Recipe | None:
    """Returns how the model in a weights file was trained, if fiqa_lab trained it."""
    if not zipfile.is_zipfile(weights):  # our checkpoints are zip archives
        return None
    # The first imports PyTorch, which only the studies of early releases need.
    from fiqa_lab.store import checkpoint
    from fiqa_lab.store.history import TrainingHistory

    return TrainingHistory.from_content(checkpoint.read(weights)).recipe


def _read_stored_table(path: Path, rows: int, numbers: list[str]) -> pd.DataFrame:
    """Reads a table of ``rows`` rows. Only the columns named in ``numbers`` become numbers."""
    if not rows:  # ``read_table`` refuses a table without rows
        return pd.read_csv(path)
    table = read_table(path, numbers)  # requires those columns, and reads every cell as text
    columns = {column: table.numbers(column, required=False) for column in numbers}
    return table.cells.assign(**columns).reset_index(drop=True)


def where(table: pd.DataFrame, /, **values: object) -> pd.DataFrame:
    """Returns the rows that have these values in these columns.

    Unlike ``DataFrame.query``, it never reads a user's label as an expression.

    Raises:
        KeyError: If the table has no such column.

    Example:
        >>> table = pd.DataFrame({"group": ["female", "male"], "rate": [0.2, 0.1]})
        >>> where(table, group="male")["rate"].tolist()
        [0.1]
    """
    for column, value in values.items():
        if column not in table.columns:
            raise KeyError(f"The table has no column '{column}', only {list(table.columns)}.")
        table = table[table[column] == value]
    return table
