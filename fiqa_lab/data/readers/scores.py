"""Reads a gate's log of quality scores, so that the gate can be audited without any images.

A *gate* gives each photograph a quality score, and accepts or rejects it. Its log has one row for
each photograph::

    image,identity,sex,score,accepted,reasons
    1.jpg,ann,female,0.83,yes,
    2.jpg,bo,male,0.12,no,blur
    3.jpg,bo,male,,no,

Only the scores are needed, and an empty one is a failure. Any other column is an attribute, by
which groups of people can be compared. The table that the command ``score`` writes is such a log.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from fiqa_lab.data import log_columns
from fiqa_lab.data.dataset import Dataset, existing_path
from fiqa_lab.data.gate_log import GateLog
from fiqa_lab.data.readers.table import refuse_respelt_identities
from fiqa_lab.data.score_files import ofiq_scores
from fiqa_lab.data.score_tables import read_any_table
from fiqa_lab.data.tables import MISSING_VALUES, TextTable
from fiqa_lab.errors import UserError, with_names
from fiqa_lab.formats.score_table import WEIGHTS_COLUMN, predates_weights_column

#: The columns in which the command ``score`` describes its result. They label no group of people.
RESULT_COLUMNS = (
    *("status", "percentile", "outside_calibration", "scorer", "aligner", "probe", "confidence"),
    *("turned", "face", "x1", "y1", "x2", "y2", "frame", "time", "track", WEIGHTS_COLUMN),
    "face_count",
)
#: The first cell of a row that a spreadsheet's user has added below the data, in lower case.
SUMMARY_ROW = r"(grand )?(totals?|sum|average|mean):?"
#: A cell that is empty, only draws a line, or gives a unit in brackets.
NO_VALUE = r"[-=`_]*|\(.*\)|\[.*\]"
#: What stands for the image or the person in a row that does not name it.
UNNAMED = r"line \d+"


def read(
    path: str | None,
    score: list[str] | None = None,
    lower_is_better: bool | list[str] = False,
    identity: str | None = None,
    decision: str | None = None,
    minus_one_is_failure: bool | None = None,
) -> Dataset:
    """Returns a data set with the log's rows, and no way to read an image.

    Args:
        path: The log: a text table, or any file that the command ``score`` writes.
        score: The columns of scores. By default, the one is found by its name.
        lower_is_better: Whether a lower score is better, or the columns in which it is.
        identity: The column that names each row's person, or ``none``.
        decision: The column that says whether the gate accepted each photograph, or ``none``.
        minus_one_is_failure: Whether a score of -1 marks a photograph that could not be scored. By
            default, it does if no other score is negative.

    Raises:
        UserError: If the file is malformed, has no score, or leaves a column's meaning in doubt.
    """
    file = existing_path(path, "dataset.path", "a table with a score for each photograph")
    table = read_any_table(file)
    _keep_rows_of_photographs(table)
    notes = _keep_one_face_of_each_photograph(table)
    decision_column, accepted = log_columns.decisions(table, decision)
    status = log_columns.failure_statuses(table)
    scores = _read_scores(table, score, decision_column, accepted)
    for column in scores.columns.drop(decision_column, errors="ignore"):
        is_stand_in, found = log_columns.stand_in_scores(
            table, scores[column], status, minus_one_is_failure
        )
        scores.loc[is_stand_in, column] = np.nan
        notes += found
    empty_columns = scores.columns[scores.isna().all()]
    if len(empty_columns):
        raise UserError(f"The column '{empty_columns[0]}' of {file} holds no score.")
    negated = _columns_to_negate(table, scores, lower_is_better)
    scores[negated] *= -1
    reasons = log_columns.reasons(table)
    origin = log_columns.origin(table)
    is_old = predates_weights_column(table.cells)
    log = GateLog(file, scores, negated, status, reasons, decision_column, accepted, origin, is_old)
    log.broken_rules = log_columns.broken_rules(table)
    log.explains_every_rejection = {"accept", "face_count"} <= set(table.cells)

    not_labels = [
        *scores,
        decision_column,
        log_columns.RULES_COLUMN,
        *log_columns.columns_named(table, log_columns.REASON_NAMES),
    ]
    if origin:
        not_labels += RESULT_COLUMNS
    images = _labels(table, identity, not_labels)
    return _without_repeats(Dataset(images, notes=notes, log=log))


def with_people(dataset: Dataset) -> Dataset:
    """Returns a log's data set with an ``identity`` column, and a note if it had none.

    It also takes the names from the faults that few people have. Call it once any file of labels
    has been added, as that may name the people.
    """
    dataset = _without_rare_faults(dataset)
    if dataset.has_identities:
        return dataset
    names = dataset.images["image"]
    note = (
        "Nothing says who is in each photograph, so each is taken as one person. If people made "
        "several attempts, a gap can look more certain than it is: add a column identity."
    )
    if names.duplicated().any():
        note += " Rows with the same image name are taken as attempts by one person."
    images = dataset.images.assign(identity=names)
    return replace(dataset, images=images, notes=[*dataset.notes, note])


def _without_rare_faults(dataset: Dataset) -> Dataset:
    """Returns a log's data set without the reasons that may be free text about one person."""
    log = dataset.log
    assert log
    if log.reasons is None:
        return dataset
    people = np.full(len(dataset), np.nan)
    if dataset.has_identities:
        identity = dataset.images["identity"]
        is_unknown = identity.str.fullmatch(UNNAMED) | (identity == dataset.images["image"])
        people = identity.mask(is_unknown).to_numpy()
    reasons = log_columns.without_rare_faults(log.reasons, people)
    notes = list(dataset.notes)
    if not dataset.has_identities and any(log_columns.OTHER_FAULTS in text for text in reasons):
        notes.append(
            "A reason in unusual words may be about one person, so it is listed under other "
            "faults. With a column identity, the reasons that several people have keep their names."
        )
    return replace(dataset, log=replace(log, reasons=reasons), notes=notes)


def _keep_rows_of_photographs(table: TextTable) -> None:
    """Drops the rows that would pass for failures, but are no photographs. Refuses a row of totals.

    Those are rules such as ``---``, units such as ``(years)``, and the header again, as where
    several days' logs were joined.
    """
    cells = table.cells
    first_cells = cells.iloc[:, 0].str.lower()
    table.refuse_rows(
        first_cells.tail(3).str.fullmatch(SUMMARY_ROW), "this row sums up the others. Remove it"
    )
    is_dropped = first_cells == cells.columns[0]
    is_dropped |= cells.apply(lambda column: column.str.fullmatch(NO_VALUE)).all(axis=1)
    table.cells = cells[~is_dropped]


def _keep_one_face_of_each_photograph(table: TextTable) -> list[str]:
    """Drops the rows that ``score`` writes for further faces and frames, and returns a note if so.

    A gate judges a photograph by its most prominent face, and a video by its best face.
    """
    cells = table.cells
    if not {"image", "score", "scorer", "face"} <= set(cells):
        return []
    is_kept = ~(table.numbers("face", required=False) > 0)
    if "frame" in cells:
        scores = pd.Series(table.numbers("score", required=False), cells.index).fillna(-np.inf)
        is_video = (cells["frame"] != "").groupby(cells["image"]).transform("any")
        # A frame that broke no rule beats any that did.
        keeps_rules = cells.get(log_columns.RULES_COLUMN, "") == ""
        frames = pd.DataFrame({"keeps_rules": keeps_rules, "score": scores})
        best_first = frames.sort_values(list(frames), ascending=False).index
        is_best = cells.index.isin(cells["image"][best_first].drop_duplicates().index)
        is_kept = np.where(is_video, is_best, is_kept)
    table.cells = cells[is_kept]
    if is_kept.all():
        return []
    return [
        "As in a gate, a photograph counts by its most prominent face, and a video by its best. "
        f"Rows of other faces and frames, which are left out: {np.sum(~is_kept):,}."
    ]


def _read_scores(
    table: TextTable, chosen: list[str] | None, decision_column: str | None, accepted: np.ndarray
) -> pd.DataFrame:
    """Returns the chosen columns of scores, or else the one that the log's header points to."""
    if chosen:
        columns = [log_columns.chosen_column(table, name) for name in chosen]
    else:
        from_ofiq = ofiq_scores(table)
        if from_ofiq:
            return pd.DataFrame(from_ofiq)
        columns = log_columns.score_columns(table, decision_column)
    return pd.DataFrame(
        {
            column: accepted if column == decision_column else table.numbers(column, required=False)
            for column in columns
        }
    )


def _columns_to_negate(
    table: TextTable, scores: pd.DataFrame, lower_is_better: bool | list[str]
) -> list[str]:
    """Returns the columns of ``scores`` that the setting ``lower_is_better`` stands for."""
    if isinstance(lower_is_better, bool):
        return list(scores) if lower_is_better else []
    named = {log_columns.chosen_column(table, name) for name in lower_is_better}
    return [str(column) for column in scores if column in named]


def _labels(table: TextTable, identity: str | None, not_labels: list[object]) -> pd.DataFrame:
    """Returns each row's ``image``, its ``identity`` if that is known, and its attributes.

    A row that does not name its image, or its person, is named after its line, as in ``line 7``.
    """
    cells = table.cells
    lines = "line " + cells.index.to_series().astype(str)
    image_columns = log_columns.columns_named(table, log_columns.IMAGE_NAMES)
    image_column = "image" if "image" in cells else next(iter(image_columns), None)
    keys = {"image": lines}
    if image_column:
        names = cells[image_column].mask(cells[image_column] == "", lines)
        keys["image"] = TextTable(table.path, names.to_frame()).paths(image_column)
    person_column = log_columns.identity_column(table, identity)
    if person_column:
        people = cells[person_column]
        keys["identity"] = people.mask(people.str.lower().isin(MISSING_VALUES), lines)
        refuse_respelt_identities(table, keys["identity"], person_column)
    used = [*not_labels, image_column, person_column, "identity"]
    attributes = cells.drop(columns=used, errors="ignore")
    return pd.concat([pd.DataFrame(keys), attributes], axis=1).reset_index(drop=True)


def _without_repeats(dataset: Dataset) -> Dataset:
    """Returns the data set with one row for a photograph that was logged several times.

    Rows are of one photograph if they have the same image name, person and scores. But a name that
    also comes with other scores, as ``selfie.jpg`` might, tells nothing, and all its rows are kept.
    """
    assert dataset.log
    keys = dataset.images.filter(["image", "identity"])
    name_number = keys.groupby(list(keys), sort=False).ngroup()
    score_count = dataset.log.scores.groupby(name_number).transform("nunique", dropna=False)
    is_repeat = (name_number.duplicated() & (score_count == 1).all(axis=1)).to_numpy()
    if not is_repeat.any():
        return dataset
    note = (
        "A photograph counts once, however often it was logged. Rows that repeat an earlier "
        f"image and score, and are left out: {is_repeat.sum():,}."
    )
    notes = [*dataset.notes, with_names(note, keys["image"][is_repeat].unique())]
    return replace(dataset.select(~is_repeat), notes=notes)
