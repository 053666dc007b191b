"""Which column of the table each entry stands in: its data set, recogniser and aligner."""

from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from fiqa_lab.core.provenance.differences import Difference, certain, differing, names_of
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.papers.collect import ScorerResult, Stored, short_path
from fiqa_lab.papers.grouping import distinct_labels, grouped, matched

SIMULATED = "simulated faults"
#: The settings that choose the pairs.
PAIRING = ("pairs.max_per_identity", "pairs.mated", "pairs.non_mated")
#: Another processor moves a pair or two across the threshold.
TOLERANCE = 0.01


class Column(NamedTuple):
    dataset: str
    recognizer: str
    aligner: str


def columns_of(entries: list[ScorerResult]) -> dict[ScorerResult, Column]:
    """Each entry's column. Within one, every scorer was judged on the same comparisons."""
    titles = _titles(list(dict.fromkeys(entry.study for entry in entries)))
    column = {e: Column(titles[e.study], e.row["recognizer"], e.row["aligner"]) for e in entries}
    for own in grouped(entries, column.get):
        _refuse_other_comparisons(column[own[0]], own)
    for namesakes in grouped(entries, lambda entry: entry.row["recognizer"]):
        for entry, label in _judges(grouped(namesakes, column.get)).items():
            column[entry] = column[entry]._replace(recognizer=label)
    return column


def _titles(studies: list[Stored]) -> dict[Stored, str]:
    """A title for each study's data set. Data sets that differ never share one."""
    found: dict[Stored, str] = {}
    title = {study: _title(study) for study in studies}
    # A title that comes from a path changes when the folder moves, and the data does not.
    untitled = [
        s for s in studies if s.results.about["data"]["source"] and not s.results.about["title"]
    ]
    for same in grouped(untitled, lambda s: (s.results.about["data"]["source"], _listing(s))):
        title |= dict.fromkeys(same, title[same[0]])
    for namesakes in grouped(studies, title.get):
        sets = [same for some in grouped(namesakes, _listing) for same in _by_content(some)]
        details = [[_description(same[0])] for same in sets]
        folders = [str(same[0].folder) for same in sets]
        labels = distinct_labels(title[namesakes[0]], details, folders)
        for label, same in zip(labels, sets, strict=True):
            found |= dict.fromkeys(same, label)
    return found


def _title(study: Stored) -> str:
    """The user's own title stands alone, but simulated data is always called so."""
    own, whole = study.results.about["title"], study.results.dataset
    if own and SIMULATED in whole and "simulated" not in own.lower():
        return f"{own} ({SIMULATED})"
    return own or whole


def _description(study: Stored) -> dict[str, Any]:
    """What a label may say of a data set."""
    dataset, faults = study.settings_of("dataset"), study.settings_of("degradation")
    place = dataset.get("path") or dataset.get("root")
    conditions = dict.fromkeys(name for name in faults.get("conditions", ()) if name != "clean")
    return {
        "folder": "/".join(PurePath(place).parts[-2:]) if place else None,
        "split": dataset.get("split"),
        "max_images": dataset.get("max_images"),
        "faults": first_few(conditions, 2).replace(", ", "+") or None,
        "strength": faults.get("strength"),
    }


def _listing(study: Stored) -> str:
    """Which images and faults a study has: by their names, unless the seed draws the images."""
    dataset = study.settings_of("dataset")
    is_drawn = dataset.get("max_images") or "seed" in dataset
    images = _description(study) if is_drawn else study.results.about["data"]["names"]
    return repr((images, study.settings_of("degradation")))


def _by_content(studies: list[Stored]) -> list[list[Stored]]:
    """Splits studies of one listing, as a folder and its retouched copy hold the same names."""
    groups = matched(studies, _may_share_data)
    if len(groups) == 1:
        return groups
    # Where a study has no hash to go by, its path says which of the groups it belongs to.
    unhashed = any(study.results.about["data"]["source"] is None for study in studies)
    places = grouped(studies, lambda study: repr(_description(study)) if unhashed else "")
    return [group for same_place in places for group in matched(same_place, _may_share_data)]


def _may_share_data(a: Stored, b: Stored) -> bool:
    """Whether no hash tells their data apart. Only the seed may change the images."""
    same_seed = a.results.about["seed"] == b.results.about["seed"]
    for key in ("source", "hash") if same_seed else ("source",):
        hashes = {study.results.about["data"][key] for study in (a, b)} - {None}
        if len(hashes) > 1:
            return False
    return True


def _refuse_other_comparisons(column: Column, entries: list[ScorerResult]) -> None:
    """Scorers can be set side by side only on the same pairs, compared in the same way."""
    studies = [own[0] for own in grouped(entries, lambda entry: entry.study)]
    for number, entry in enumerate(studies):
        for earlier in studies[:number]:
            what = names_of(certain(_differences_in_judging(earlier, entry)))
            if not what and earlier.seeds[0] == entry.seeds[0]:
                start = ["threshold", "mated", "fnmr0"]
                same = np.allclose(list(earlier.row[start]), list(entry.row[start]), TOLERANCE, 0)
                what = "" if same else "their pairs or errors"
            if what:
                raise UserError(
                    f"{earlier.study.folder} and {entry.study.folder} both judge {column.dataset} "
                    f"by {column.recognizer}, but differ in {what}, so they cannot share a column."
                    "\nCompare them apart, with a narrower input=, or give each its own "
                    "dataset.title."
                )


def _differences_in_judging(a: ScorerResult, b: ScorerResult) -> list[Difference]:
    """In the pairs, the recogniser and its crop, and any detector that both studies used."""
    first, second = a.study.record, b.study.record
    judge = f"recognizer.{a.row['recognizer']}"

    def settings(entry: ScorerResult) -> dict[str, Any]:
        own = entry.study.record.settings
        found = {key: own[key] for key in PAIRING if key in own}
        found["pairs"] = entry.study.results.pairs
        if crop := own.get(f"{judge}.crops", {}).get(entry.row["aligner"]):
            found["the recogniser's crop"] = crop
        return found

    found = differing(settings(a), settings(b), partial=first.partial or second.partial)
    for key, part in first.parts.items():
        if key in second.parts and (key == judge or part.kind == "aligner"):
            found += part.differences(second.parts[key], key)
    return found


def _judges(columns: list[list[ScorerResult]]) -> dict[ScorerResult, str]:
    """Labels for recognisers of one name, such as two ONNX files that each judge one data set."""
    name = columns[0][0].row["recognizer"]
    prefix = f"recognizer.{name}"

    def same(a: list[ScorerResult], b: list[ScorerResult]) -> bool:
        first, second = (own[0].study.record.parts.get(prefix) for own in (a, b))
        return not (first and second and certain(first.differences(second)))

    judges = [[entry for own in group for entry in own] for group in matched(columns, same)]
    details = []
    for first, *_ in judges:
        settings = first.study.settings_of(prefix)
        details.append([{"from": short_path(settings.get("weights"))}, settings])
    labels = distinct_labels(name, details, [str(own[0].study.folder) for own in judges])
    return {entry: label for label, own in zip(labels, judges, strict=True) for entry in own}
