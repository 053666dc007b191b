"""Gives the scorers of a stored study the names that their weights have today.

A study is one run of ``eval``, and a scorer is a face quality method. If a scorer's weights were
retired after the study ran (see ``store/retired.py``), its name now means another model. Its
results must not pass for that model's, so they take the retired weights' name as they are loaded.

Only the scorer's *title*, which is what the tables call it, and its fingerprint's name change. The
study's settings still say what the user typed.
"""

from collections.abc import Mapping
from typing import Any

from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.store.retired import RetiredModel, predecessors, retired_model
from fiqa_lab.studies.schema import ON_CROP_SUFFIX, Tables

#: The columns of any table that hold a scorer's title.
TITLE_COLUMNS = ("scorer", "other_scorer", "reasons_by", "steadiest")


def rename_retired_scorers(content: dict[str, Any], tables: Tables) -> None:
    """Renames each scorer whose weights have been retired, by changing both arguments in place.

    The study gains a note on each. Its ``about`` gains ``stored_titles``, which has each new title
    with the title that the study's files hold.

    Args:
        content: The parsed ``study.json``, in the current format.
        tables: Those of the study's tables that were loaded.
    """
    about = content["about"]
    for title, scorer in list(about["scorers"].items()):
        stored = about["record"]["parts"].get(f"scorer.{scorer['name']}")
        retired = _retired_since(Fingerprint.from_json(stored)) if stored else None
        if retired is None:
            continue
        stored |= {"name": retired.name, "files": stored["files"] | {"weights": retired.checksum}}
        if "setup" in about:  # A command that is written from it would name the newer model.
            uses = about["setup"]["uses"]
            about["setup"]["uses"] = [use for use in uses if use["scorer"] != scorer["name"]]
        # A title that the user chose stays, and so does one whose replacement is taken.
        if title == retired.former_name and retired.name not in about["scorers"]:
            _retitle(content, tables, title, retired.name)
            about.setdefault("stored_titles", {})[retired.name] = title
            content["notes"].append(_retitling_note(title, retired.name))


def retitling_notes(about: Mapping[str, Any]) -> list[str]:
    """Returns a note on each scorer that was renamed as a study was loaded, given its ``about``."""
    return [_retitling_note(old, new) for new, old in about.get("stored_titles", {}).items()]


def _retitling_note(stored_title: str, title: str) -> str:
    """Returns the sentences that say why a stored study's scorer has another title today."""
    return (
        f"The scorer that an earlier release stored as {stored_title} is now called {title}. "
        f"Today's {stored_title} is a newer model, and gives other results."
    )


def _retired_since(scorer: Fingerprint) -> RetiredModel | None:
    """Returns the retired weights that a stored scorer ran under their former name, if it did."""
    candidates = predecessors(scorer.name)
    if not candidates:
        return None
    # Studies have held the hash of the weights since a scorer first got its second weights.
    return retired_model(scorer) if "weights" in scorer.files else candidates[0]


def _retitle(content: dict[str, Any], tables: Tables, old: str, new: str) -> None:
    """Replaces one scorer's title wherever a study holds it, apart from its notes."""
    titles = {old: new, old + ON_CROP_SUFFIX: new + ON_CROP_SUFFIX}
    for table in tables.values():
        for column in table.columns.intersection(TITLE_COLUMNS):
            table[column] = table[column].replace(titles)

    about = content["about"]
    for holder, key in ((content, "kinds"), (content, "trained_by"), (about, "scorers")):
        holder[key] = {titles.get(title, title): value for title, value in holder[key].items()}
    about["constant_scorers"] = [titles.get(title, title) for title in about["constant_scorers"]]
    for entry in (*about["costs"], *about.get("hidden_gaps", ())):
        entry["scorer"] = titles.get(entry["scorer"], entry["scorer"])
