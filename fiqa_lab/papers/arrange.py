"""Which entries share a cell of the table: those that differ by a seed, and by nothing else."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fiqa_lab.errors import UserError, first_few
from fiqa_lab.papers.collect import Entry, Stored
from fiqa_lab.studies.provenance import HASH, below, described

T = TypeVar("T")
FILES = ("weights", "path")
SIMULATED = "simulated faults"
#: What must agree within a column, besides the recogniser's and the aligners' own settings.
PROTOCOL = ("pairs.max_per_identity", "pairs.mated", "pairs.non_mated")


class Column(NamedTuple):
    dataset: str
    recognizer: str
    aligner: str


Cells = dict[tuple[str, Column], list[Entry]]


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return list(found.values())


def arrange(entries: list[Entry]) -> Cells:
    """Each scorer's entries in each column, one for each pair of seeds."""
    titles = _titles(list(dict.fromkeys(entry.study for entry in entries)))
    column = {e: Column(titles[e.study], e.row["recognizer"], e.row["aligner"]) for e in entries}
    for own in grouped(entries, column.get):
        _refuse_unlike_trials(column[own[0]], own)
    cells: Cells = {}
    for namesakes in grouped(entries, lambda entry: (entry.scorer, entry.external)):
        name = namesakes[0].scorer
        if namesakes[0].external and any(e.scorer == name and not e.external for e in entries):
            name += " (file)"
        for label, variant in _variants(name, namesakes, column).items():
            for own in grouped(variant, column.get):
                cells[label, column[own[0]]] = _each_run_once(label, own)
    return cells


def _differing(settings: list[Mapping[str, Any]]) -> list[str]:
    """Of the keys that all have, since releases add settings."""
    shared = [key for key in settings[0] if all(key in each for each in settings)]
    return [key for key in shared if any(each[key] != settings[0][key] for each in settings)]


def _labels(name: str, details: list[dict[str, Any]], last_resort: list[str]) -> list[str]:
    """Namesakes, each with what sets it apart."""
    if len(details) == 1:
        return [name]
    keys = _differing(list(details))
    labels = [described(name, {k.rpartition(".")[2]: each[k] for k in keys}) for each in details]
    if len(set(labels)) < len(labels):
        return [f"{label} [{more}]" for label, more in zip(labels, last_resort, strict=True)]
    return labels


def _titles(studies: list[Stored]) -> dict[Stored, str]:
    """Data sets that differ never share a title, as all of format 1's folders would."""
    found: dict[Stored, str] = {}
    for namesakes in grouped(studies, _title):
        sets = [same for some in grouped(namesakes, _source) for same in _by_content(some)]
        labels = _labels(
            _title(namesakes[0]),
            [_description(same[0]) for same in sets],
            [str(same[0].folder) for same in sets],
        )
        for label, same in zip(labels, sets, strict=True):
            found |= dict.fromkeys(same, label)
    return found


def _title(study: Stored) -> str:
    """The user's own stands alone, but simulated data is always called so."""
    own, whole = study.results.about["title"], study.results.dataset
    if own and SIMULATED in whole and "simulated" not in own.lower():
        return f"{own} ({SIMULATED})"
    return own or whole


def _description(study: Stored) -> dict[str, Any]:
    dataset, faults = below(study.settings, "dataset"), below(study.settings, "degradation")
    place = dataset.get("path") or dataset.get("root")
    conditions = dict.fromkeys(name for name in faults.get("conditions", ()) if name != "clean")
    return {
        "folder": "/".join(PurePath(place).parts[-2:]) if place else None,
        "split": dataset.get("split"),
        "max_images": dataset.get("max_images"),
        "faults": first_few(conditions, 2).replace(", ", "+") or None,
        "strength": faults.get("strength"),
    }


def _source(study: Stored) -> str:
    """Where the seed draws the images, their names cannot show that two studies share a source."""
    drawn = study.settings.get("dataset.max_images") or study.settings.get("dataset.name") == "demo"
    origin = _description(study) if drawn else study.results.about["data"]["names"]
    return repr((origin, below(study.settings, "degradation")))


def _by_content(studies: list[Stored]) -> list[list[Stored]]:
    """A folder and its retouched copy hold the same names. Only a seed may change the pixels."""
    first = studies[0].settings
    seeded = (
        first.get("dataset.max_images") or below(first, "degradation") or "dataset.seed" in first
    )
    hashed = [study for study in studies if study.results.about["data"]["hash"]]
    for same_draw in grouped(hashed, lambda s: s.results.about["seed"] if seeded else None):
        if len({study.results.about["data"]["hash"] for study in same_draw}) > 1:
            return grouped(
                studies,
                lambda s: repr(_description(s)) if seeded else s.results.about["data"]["hash"],
            )
    return [studies]


def _refuse_unlike_trials(column: Column, entries: list[Entry]) -> None:
    """Scorers can be set side by side only on the same comparisons."""

    def protocol(entry: Entry) -> dict[str, Any]:
        parts = f"recognizer.{column.recognizer}.", "aligner."
        own = {
            key.removesuffix(HASH): value
            for key, value in entry.study.settings.items()
            if (key.startswith(parts) or key in PROTOCOL) and not key.endswith(".weights")
        }
        return own | {"pairs": entry.study.results.pairs}

    for a in (some[0] for some in grouped(entries, lambda entry: entry.study)):
        peers = (entry for entry in entries if entry.seeds[0] == a.seeds[0])
        first, same_seed = entries[0], next(peers)
        changed = _differing([protocol(first), protocol(a)])
        start = ["threshold", "mated", "fnmr0"]
        # Another processor moves a pair or two across the threshold.
        same = np.allclose(list(same_seed.row[start]), list(a.row[start]), rtol=0.01, atol=0)
        if changed or not same:
            raise UserError(
                f"{(first if changed else same_seed).study.folder} and {a.study.folder} both judge "
                f"{column.dataset} by {column.recognizer}, but differ in "
                f"{first_few(changed) or 'their pairs or errors'}, so they cannot share a column.\n"
                "Compare them apart, with a narrower input=, or give each its own dataset.title."
            )


def _variants(
    name: str, entries: list[Entry], column: dict[Entry, Column]
) -> dict[str, list[Entry]]:
    """One row for each setting of a scorer, and for each way in which it was trained."""
    keys = _differing([_own_settings(entry) for entry in entries])

    def variant(entry: Entry, by_file: bool) -> str:
        origin = _file_of(entry) if by_file else _origin(entry)
        return repr(([_own_settings(entry)[key] for key in keys], origin))

    rows = []
    for some in grouped(entries, lambda entry: variant(entry, by_file=False)):
        runs = grouped(some, lambda entry: (column[entry], entry.seeds))
        if any(len(set(map(_file_of, run))) > 1 and not _agree(run) for run in runs):
            rows += grouped(some, lambda entry: variant(entry, by_file=True))
        else:
            rows.append(some)
    details = [
        {key: _own_settings(row[0])[key] for key in keys} | {"from": _place(row[0])} for row in rows
    ]
    labels = _labels(name, details, [str(row[0].study.folder) for row in rows])
    return dict(zip(labels, rows, strict=True))


def _own_settings(entry: Entry) -> dict[str, Any]:
    """With those of a recogniser that it was told to read."""
    found = {"variant_of": entry.record["name"]} | entry.settings
    if probe := found.get("recognizer"):
        found |= {
            f"{probe}.{k}": v for k, v in below(entry.study.settings, f"recognizer.{probe}").items()
        }
    files = {key.removesuffix(HASH) for key in found if key.endswith(HASH)} | {*FILES}
    return {
        key.removesuffix(HASH): value[:8] if key.endswith(HASH) else value
        for key, value in found.items()
        if key not in ("seed", *files, *(file + HASH for file in FILES))
    }


def _file_of(entry: Entry) -> str | None:
    """What a checkpoint or a file of scores is known by, in whichever format."""
    run = entry.study.results.trained_by.get(entry.scorer)
    known = (entry.settings.get(key) for key in (*(file + HASH for file in FILES), *FILES))
    return next(filter(None, (run, *known)), None)


def _origin(entry: Entry) -> str | None:
    """Another tool has a file for each data set, and they are all one scorer's."""
    if entry.external:
        return None
    if entry.record.get("origin") or entry.scorer in entry.study.results.trained_by:
        return entry.record.get("origin") or _file_of(entry)
    return _file_of(entry) if _place(entry) else None  # a published file, where we look for it


def _place(entry: Entry) -> str | None:
    origin = entry.record.get("origin") or ""
    path = origin if "${" in origin else next(filter(None, map(entry.settings.get, FILES)), None)
    return path and "/".join(PurePath(path.removesuffix("/model.ckpt")).parts[-3:])


def _agree(entries: list[Entry]) -> bool:
    return bool(np.ptp([entry.row["auc_n"] for entry in entries]) < 2e-3)


def _each_run_once(label: str, entries: list[Entry]) -> list[Entry]:
    """A scorer that stands in the study of each checkpoint has still run with one seed."""
    runs = grouped(entries, lambda entry: entry.seeds)
    for run in runs:
        if not _agree(run):
            raise UserError(
                f"{first_few(entry.study.folder for entry in run)} give {label} different results "
                "with the same settings and seed, as two releases can. Move the older one away."
            )
    # The one with the most resamples of its own has the best test.
    return [max(run, key=lambda entry: np.isfinite(entry.pauc_errors).sum()) for run in runs]
