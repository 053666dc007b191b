"""Finds and reads the columns of a gate's log, whatever its maker has called them.

A *gate* gives each photograph a quality score, and accepts or rejects it. Its *log* is a table with
one row for each photograph. The command ``score`` writes one kind of log, and every vendor another.
"""

import re
import shlex
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fiqa_lab.core.advice import DEFAULT_ADVICE
from fiqa_lab.data.groups import MIN_SHARED_PEOPLE
from fiqa_lab.data.label_tables import IMAGE_COLUMNS
from fiqa_lab.data.matching import normalize_label
from fiqa_lab.data.readers.table import IDENTITY_LOOKALIKE
from fiqa_lab.data.tables import FLAG_PADDING, FLAGS, MISSING_VALUES, TextTable
from fiqa_lab.errors import UserError, first_few, unknown_name_error
from fiqa_lab.formats.score_table import WEIGHTS_COLUMN
from fiqa_lab.store.retired import predecessors

#: The value of a setting such as ``dataset.identity`` which says that the log has no such column.
NO_COLUMN = "none"
# The usual names of each kind of column, as patterns. Words are joined by "_" in them.
SCORE_NAMES = r".*(score(?!r)|quality).*"
IMAGE_NAMES = "|".join([*IMAGE_COLUMNS, "photo", "photograph", "photo_id"])
PERSON_NAMES = r"(identity|person|subject|user|customer|applicant)(_?id)?"
ACCEPTED_NAMES = r"(is_)?(accept|accepted|pass|passed|approved)"
REJECTED_NAMES = r"(is_)?(reject|rejected)"
#: A column with such a name holds the decisions only if its cells are words like ``accepted``.
OUTCOME_NAMES = r"decision|result|outcome|verdict|status"
REASON_NAMES = r"((reject|rejection|failure)_)?reasons?"
RULES_COLUMN = "broken_rules"

#: The words for a decision, and whether each means that the photograph was accepted.
DECISION_WORDS = {
    **dict.fromkeys(("accept", "accepted", "pass", "passed", "approved"), True),
    **dict.fromkeys(("reject", "rejected", "fail", "failed", "declined", "denied"), False),
}
#: The statuses which say that a photograph could not be scored, as a pattern.
FAILURE_STATUS = r"no_?face|not_found|not_detected|error|unreadable|timeout|too_large|undefined"
#: What many tools, OFIQ among them, write in place of a score that is otherwise never negative.
FAILURE_SCORE = -1
#: Among other negative scores, -1 is in doubt if it is over this many times as common as they are.
MOST_EXCESS = 3
#: A reason that only repeats the decision, such as ``low_quality``, names no fault.
NOT_A_FAULT = (
    r"ok|(very_)?((low|poor|bad|insufficient)_)?(image_|face_)?(quality|score).*|.*threshold"
)
#: The most faults that are told apart. Free text could otherwise make a table of any size.
MOST_FAULTS = 20
OTHER_FAULTS = "other_faults"
#: The words of which gates make up their reasons. A reason of only these words names nobody.
FAULT_WORD = (
    r"too|very|not?|non|of|out|in|is|or|and|low|high|poor|bad|small|large|big|far|close|closed|open"
    r"|blur(red|ry)?|motion|focus|sharp(ness)?|nois[ey]|compress(ed|ion)|resolution|size|contrast"
    r"|dark(ness)?|bright(ness)?|light(ing)?|illumination|glare|shadows?|uneven|background"
    r"|over|under|(over|under)?expos(ed|ure)|occlu(ded|sion)|covered|cropped"
    r"|off|cent(er|re|ered|red)"
    r"|pose|yaw|pitch|roll|angle|turned|tilted|frontal|expression|neutral|(sun)?glasses|mask"
    r"|image|photo|faces?|head|eyes?|mouth|multiple|found|detected|visible|error|timeout"
)


def as_word(text: str) -> str:
    """Returns a text in lower case, with its words joined by ``_``.

    Example:
        >>> as_word("No face!")
        'no_face'
    """
    return re.sub(r"[\W_]+", "_", normalize_label(text)).strip("_")


def _as_words(cells: pd.Series) -> pd.Series:
    """Returns ``as_word`` of each cell. It is quick for a column that repeats a few values."""
    return cells.map({text: as_word(text) for text in cells.unique()})


def columns_named(table: TextTable, pattern: str) -> list[str]:
    """Returns the columns whose whole name fits a pattern, in any spelling of its spaces."""
    return [str(name) for name in table.cells if re.fullmatch(pattern, as_word(str(name)))]


def chosen_column(table: TextTable, name: str) -> str:
    """Returns the column that the user named, in any letter case, or raises a ``UserError``."""
    column = name.strip().lower()
    if column not in table.cells:
        raise unknown_name_error(f"column of {table.path.name}", name, table.cells.columns)
    return column


def _choose_error(table: TextTable, problem: str, key: str, columns: Iterable[str]) -> UserError:
    """Returns the error that asks the user to name one of these columns in a setting."""
    columns = list(columns)
    example = shlex.quote(f"dataset.{key}={columns[0]}")
    return UserError(
        f"{table.path} {problem}: {first_few(columns, 8)}.\nName the right one, as in {example}."
    )


def score_columns(table: TextTable, decision_column: str | None) -> list[str]:
    """Returns the one column that holds the quality scores, going by the columns' names.

    In a log that has no scores, it is the column of decisions.

    Raises:
        UserError: If there is no such column, or there are several.
    """
    if {"score", "scorer"} <= set(table.cells):  # as in the table that ``score`` writes
        return ["score"]
    named = [name for name in columns_named(table, SCORE_NAMES) if table.is_numeric(name)]
    if len(named) > 1:
        error = _choose_error(table, "has several columns of scores", "score", named)
        listed = shlex.quote(f"dataset.score=[{','.join(named)}]")
        raise UserError(f"{error} To compare them all, give a list: {listed}.")
    if named:
        return named
    if decision_column:
        return [decision_column]
    numeric = [str(name) for name in table.cells if table.is_numeric(str(name))]
    if not numeric:
        raise UserError(f"{table.path} has no column of numbers, and so no scores.")
    raise _choose_error(table, "has no column called score. These hold numbers", "score", numeric)


def identity_column(table: TextTable, setting: str | None) -> str | None:
    """Returns the column that names each row's person, or ``None`` if there is none.

    Raises:
        UserError: If a column may be that one. To overlook it would make the tests count one
            person's attempts as so many people.
    """
    if setting:
        return None if setting.lower() == NO_COLUMN else chosen_column(table, setting)
    if "identity" in table.cells:
        return "identity"
    named = columns_named(table, PERSON_NAMES)
    if len(named) == 1:
        return named[0]
    images = columns_named(table, IMAGE_NAMES)
    # A column in which no value is repeated makes no difference, even if it does name people.
    doubtful = named or [
        str(name)
        for name, cells in table.cells.items()
        if re.search(IDENTITY_LOOKALIKE, str(name))
        and name not in images
        and cells[cells != ""].duplicated().any()
    ]
    if doubtful:
        problem = "has no column identity, but one of these may say who is in each photograph"
        error = _choose_error(table, problem, "identity", doubtful)
        raise UserError(f"{error} If none does, add dataset.identity={NO_COLUMN}.")
    return None


def decisions(table: TextTable, setting: str | None) -> tuple[str | None, np.ndarray]:
    """Returns the column of the gate's decisions, and its cells: 1 for accepted, 0 for rejected.

    An empty cell gives NaN. If there is no such column, its name is ``None`` and all are NaN.
    """
    if setting:
        candidates = [] if setting.lower() == NO_COLUMN else [chosen_column(table, setting)]
    else:
        candidates = columns_named(table, f"{ACCEPTED_NAMES}|{REJECTED_NAMES}")
        candidates += columns_named(table, OUTCOME_NAMES)
    for column in candidates:
        cells = table.cells[column].str.lower().str.replace(FLAG_PADDING, "", regex=True)
        words = _as_words(cells)
        is_filled = ~cells.isin(MISSING_VALUES)
        is_guess = not setting and re.fullmatch(OUTCOME_NAMES, column)
        accepted = words.map(DECISION_WORDS).astype(float)
        if is_guess and not (accepted == 1).any():
            continue
        accepted = accepted.mask(words.str.contains(FAILURE_STATUS), 0)
        flags = words.map(FLAGS).astype(float)
        says_rejected = re.fullmatch(REJECTED_NAMES, as_word(column))
        accepted = accepted.fillna(1 - flags if says_rejected else flags)
        table.refuse_rows(
            is_filled & accepted.isna(),
            "is neither accepted nor rejected. Correct it, or add dataset.decision=none",
            column,
        )
        if is_filled.any():
            return column, accepted.to_numpy()
    return None, np.full(len(table.cells), np.nan)


def failure_statuses(table: TextTable) -> np.ndarray:
    """Returns each row's status if that says it could not be scored, and else an empty text."""
    if "status" not in table.cells:
        return np.full(len(table.cells), "", object)
    words = _as_words(table.cells["status"])
    return words.where(words.str.contains(FAILURE_STATUS), "").to_numpy(object)


def stand_in_scores(
    table: TextTable, scores: pd.Series, status: np.ndarray, minus_one_is_failure: bool | None
) -> tuple[np.ndarray, list[str]]:
    """Marks the numbers in a column that stand for a failure and are no scores, and gives notes.

    Those are the numbers in rows whose ``status`` names a failure, and -1 if
    ``minus_one_is_failure``. By default, that holds if no other score is negative.

    Raises:
        UserError: If that is not given, other scores are negative, and -1 stands out among them.
    """
    is_stand_in = (status != "") & scores.notna().to_numpy()
    is_minus_one = (scores == FAILURE_SCORE).to_numpy() & ~is_stand_in
    others = scores[~is_stand_in & ~is_minus_one]
    count = int(is_minus_one.sum())
    notes = []
    if minus_one_is_failure is None and count and (others < 0).any():
        if _stands_out(count, others):
            raise UserError(
                f"In {table.path}, {count:,} rows have a {scores.name} of exactly -1, which many "
                "tools write when they cannot score a photograph. But it may be a real score here, "
                f"since other scores are negative too: {np.sum(others < 0):,} of them, down to "
                f"{others.min():g}.\nIf -1 marks a failure, add dataset.minus_one_is_failure=true. "
                "If it is a score, add dataset.minus_one_is_failure=false."
            )
        notes.append(
            f"Rows whose {scores.name} of -1 counts as a real score, as others are negative too: "
            f"{count:,}. If -1 marks a failure, add dataset.minus_one_is_failure=true."
        )
    elif minus_one_is_failure is not False:
        is_stand_in |= is_minus_one
    if is_stand_in.any():
        cause = f"their {scores.name} is -1 or " if (is_stand_in & is_minus_one).any() else ""
        notes.append(
            f"Rows that count as failures, as {cause}their status says that they could not be "
            f"scored: {is_stand_in.sum():,}."
        )
    return is_stand_in, notes


def _stands_out(count: int, others: pd.Series) -> bool:
    """Returns whether ``count`` rows of -1 are far more than the scores beside -1 would suggest."""
    sides = [others[others.between(FAILURE_SCORE, FAILURE_SCORE + 1)]]
    if (others < FAILURE_SCORE).any():
        sides.append(others[others.between(FAILURE_SCORE - 1, FAILURE_SCORE)])
    usual = min(side.value_counts().to_numpy().max(initial=1) for side in sides)
    return bool(count > MOST_EXCESS * usual)


def reasons(table: TextTable) -> np.ndarray | None:
    """Returns each row's faults as in ``"blur;too_dark"``, or ``None`` if the log names none.

    They may hold free text about a person, until ``without_rare_faults`` has removed it.
    """
    columns = columns_named(table, REASON_NAMES)
    if not columns:
        return None
    cells = table.cells[columns[0]]
    joined = {text: ";".join(_faults_in(str(text))) for text in cells.unique()}
    return cells.map(joined).to_numpy(object) if any(joined.values()) else None


def broken_rules(table: TextTable) -> np.ndarray | None:
    """Returns the rules that each row broke, as in ``"max_faces;max_roll"``, if the log says."""
    if RULES_COLUMN not in table.cells:
        return None
    cells = table.cells[RULES_COLUMN]
    joined = {text: ";".join(re.findall(r"\w+", str(text))) for text in cells.unique()}
    return cells.map(joined).mask(cells.str.lower().isin(MISSING_VALUES), "").to_numpy(object)


def without_rare_faults(reasons: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Returns the reasons, with ``OTHER_FAULTS`` in place of each fault that few people have.

    Such a fault may be free text about one person, which must not reach a report that is shared.

    Args:
        reasons: Each row's faults, as in ``"blur;too_dark"``.
        people: Each row's person, or NaN if that is unknown. The unknown rows may all be attempts
            by one person, so they count only for a fault that is made of ``FAULT_WORD``.
    """
    texts = pd.Series(reasons)
    rows = pd.DataFrame({"fault": texts.str.split(";"), "person": people}).explode("fault")
    person = rows[rows["fault"] != ""].groupby("fault")["person"]
    unknown_rows = person.size() - person.count()
    names_nobody = unknown_rows.index.str.fullmatch(f"(?:{FAULT_WORD})(?:_(?:{FAULT_WORD}))*")
    counts = person.nunique() + unknown_rows.where(names_nobody, 0)
    named = {"", *DEFAULT_ADVICE, *counts[counts >= MIN_SHARED_PEOPLE].nlargest(MOST_FAULTS).index}
    joined = {
        text: ";".join(
            dict.fromkeys(each if each in named else OTHER_FAULTS for each in text.split(";"))
        )
        for text in texts.unique()
    }
    return texts.map(joined).to_numpy(object)


def _faults_in(text: str) -> list[str]:
    """Returns the faults in a cell: ``["too_dark", "blur"]`` for ``Too dark, blur``."""
    items = [item.strip() for item in re.split("[;,|]", text.lower())]
    words = [as_word(item) for item in items if item not in MISSING_VALUES]
    return [word for word in words if word and not re.fullmatch(NOT_A_FAULT, word)]


def origin(table: TextTable) -> dict[str, str]:
    """Returns the scorer, aligner and recogniser (``probe``) that the log says it was made by.

    The hash of the scorer's weights is included too, under its column's name.

    Raises:
        UserError: If the log mixes several, since one threshold cannot suit them all.
    """
    if "scorer" not in table.cells:
        return {}
    found = {}
    for column in table.cells.columns.intersection(["scorer", "aligner", "probe", WEIGHTS_COLUMN]):
        names = [name for name in table.cells[column].unique() if name]
        if len(names) > 1:
            raise UserError(
                f"{table.path} mixes scores of different origins: its column {column} holds "
                f"{first_few(names)}.\nThey are not on one scale, so audit each in its own file."
            )
        if names:
            found[column] = names[0]
    name = found.get("scorer", "")
    if WEIGHTS_COLUMN in found and predecessors(name):
        hashes = table.cells.loc[table.cells["scorer"] != "", WEIGHTS_COLUMN]
        if (hashes == "").any():
            raise UserError(
                f"{table.path} may mix the scores of two models: some rows have no "
                f"{WEIGHTS_COLUMN}, as those of an earlier release do, and {name} was another "
                "model then.\nThey are not on one scale, so audit each in its own file."
            )
    return found
