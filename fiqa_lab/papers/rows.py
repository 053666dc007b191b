"""Which row of the table each entry stands in. Only what differs by a seed alone shares one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fiqa_lab.core.provenance.differences import certain
from fiqa_lab.core.provenance.fingerprint import HASH, Fingerprint
from fiqa_lab.papers.collect import ScorerResult, short_path
from fiqa_lab.papers.columns import Column
from fiqa_lab.papers.grouping import distinct_labels, grouped, matched

#: The settings whose file may differ within a row: a checkpoint, or another tool's scores.
MAIN_FILES = ("weights", "path")
SEED_IN_PATH, DATA_SET_IN_PATH = r"\$\{(train_)?seed\}", "${dataset.name}"
OWN_JUDGE, USUAL_CROP = "its judge", "usual"
#: Two runs of one scorer on two processors give an AUC_N within this.
ROUNDING = 2e-3


def rows_of(
    name: str, entries: list[ScorerResult], column: Mapping[ScorerResult, Column]
) -> dict[str, list[ScorerResult]]:
    """The rows of the scorers that have this name, by their labels."""
    inputs = _Inputs.of(entries, column)
    rows = []
    for one_method in matched(entries, inputs.same_method):
        by_file = [
            row
            for seeds in matched(one_method, _are_seeds)
            for row in _without_rivals(seeds, column)
        ]
        rows += _joined_across_data_sets(by_file, column)
    details = [_details(row[0], inputs) for row in rows]
    labels = distinct_labels(name, details, [str(row[0].study.folder) for row in rows])
    return dict(zip(labels, rows, strict=True))


def agree(entries: list[ScorerResult]) -> bool:
    """Whether their figures differ by no more than rounding."""
    return bool(np.ptp([entry.row["auc_n"] for entry in entries]) < ROUNDING)


@dataclass
class _Inputs:
    """The recognisers and crops that set a scorer's rows apart, by what it did read.

    A scorer that reads whichever recogniser judges it keeps one row across recognisers, and so
    does one whose crop follows the study's.

    Attributes:
        probes: Those that some entry read while another recogniser judged it.
        crops: Those that some entry was told to take in place of the one that it would have had.
    """

    probes: set[str]
    crops: set[str]

    @classmethod
    def of(cls, entries: list[ScorerResult], column: Mapping[ScorerResult, Column]) -> "_Inputs":
        probes = {e.probe for e in entries if e.probe and e.probe != e.row["recognizer"]}
        told = [entry for entry in entries if entry.settings.get("aligner")]
        usual = {(column[e], e.crop) for e in entries if not e.settings.get("aligner")}
        usual |= {(each, each.aligner) for each in column.values()}
        return cls(probes, {e.crop for e in told if (column[e], e.crop) not in usual})

    def probe(self, entry: ScorerResult) -> str:
        return entry.probe if entry.probe in self.probes else OWN_JUDGE

    def crop(self, entry: ScorerResult) -> str:
        return entry.crop if entry.crop in self.crops else USUAL_CROP

    def same_method(self, a: ScorerResult, b: ScorerResult) -> bool:
        """Whether they differ in nothing but a seed and their checkpoint or file of scores."""
        if (self.probe(a), self.crop(a)) != (self.probe(b), self.crop(b)):
            return False
        if a.crop == b.crop and a.box and b.box and a.box != b.box:
            return False
        left_out = "seed", *MAIN_FILES, *a.templates, *b.templates
        pairs = [(a.fingerprint.without(*left_out), b.fingerprint.without(*left_out))]
        if a.probe in self.probes:
            pairs.append((_probe_of(a), _probe_of(b)))
        return not any(certain(first.differences(second)) for first, second in pairs)


def _probe_of(entry: ScorerResult) -> Fingerprint:
    unknown = Fingerprint("recognizer", entry.probe, partial=True)
    return entry.study.record.parts.get(f"recognizer.{entry.probe}", unknown)


def _are_seeds(a: ScorerResult, b: ScorerResult) -> bool:
    """Whether their files are the same, or differ by the seed of their training alone."""
    return all(_same_file(a, b, key) for key in {*MAIN_FILES, *a.templates, *b.templates})


def _same_file(a: ScorerResult, b: ScorerResult, key: str) -> bool:
    first, second = a.fingerprint.files.get(key), b.fingerprint.files.get(key)
    if first == second:
        return True
    if first is None or second is None:  # a study that does not say read the published file
        return not (a.settings.get(key) or b.settings.get(key))
    if key == "weights" and (a.recipe or b.recipe):
        return a.recipe is not None and b.recipe is not None and a.recipe.matches(b.recipe)
    # Of a file from elsewhere, only its path can say that it is one of several seeds.
    template = a.templates.get(key, "")
    return template == b.templates.get(key) and re.search(SEED_IN_PATH, template) is not None


def _without_rivals(
    entries: list[ScorerResult], column: Mapping[ScorerResult, Column]
) -> list[list[ScorerResult]]:
    """One row, unless two files claim the same seed and disagree. Then each file is a row."""

    def files(entry: ScorerResult) -> str:
        return repr(sorted(entry.fingerprint.files.items()))

    for run in grouped(entries, lambda entry: (column[entry], entry.seeds)):
        if len(set(map(files, run))) > 1 and not agree(run):
            return grouped(entries, files)
    return [entries]


def _joined_across_data_sets(
    rows: list[list[ScorerResult]], column: Mapping[ScorerResult, Column]
) -> list[list[ScorerResult]]:
    """Joins rows that are one scorer with a file for each data set.

    Those are checkpoints from one path with ``${dataset.name}``, and score files under one name.
    Two rows that meet on any data set are two scorers.
    """

    def by_path(row: list[ScorerResult]) -> object:
        templates = list(row[0].templates.values())
        is_per_set = any(DATA_SET_IN_PATH in template for template in templates)
        return (row[0].about["name"], *templates) if is_per_set else id(row)

    def by_name(row: list[ScorerResult]) -> object:
        return row[0].about["name"] if row[0].external else id(row)

    for key in (by_path, by_name):
        joined = []
        for candidates in grouped(rows, key):
            sets = [name for row in candidates for name in {column[e].dataset for e in row}]
            if len(set(sets)) == len(sets):
                joined.append([entry for row in candidates for entry in row])
            else:
                joined += candidates
        rows = joined
    return rows


def _details(entry: ScorerResult, inputs: _Inputs) -> list[dict[str, Any]]:
    """What a row's label may say, the most telling first."""
    own = {"variant_of": entry.fingerprint.name, **entry.fingerprint.without("seed").settings}
    own |= {"recognizer": inputs.probe(entry), "aligner": inputs.crop(entry)}
    path = next(filter(None, map(entry.settings.get, MAIN_FILES)), None)
    template = next(iter(entry.templates.values()), None)
    training = entry.recipe.record.flat() if entry.recipe and entry.recipe.record else {}
    data = entry.recipe and (entry.recipe.record.data if entry.recipe.record else entry.recipe.data)
    hashes = entry.fingerprint.flat() | _probe_of(entry).flat()
    return [
        own | {"from": short_path(template or path)},
        {key: value for key, value in training.items() if not key.endswith(HASH)},
        dict(entry.box or {}) | entry.study.settings_of(f"recognizer.{inputs.probe(entry)}"),
        {"training data": data and data[:8]},
        {"from": short_path(path)},
        {key.removesuffix(HASH): value[:8] for key, value in hashes.items() if key.endswith(HASH)},
    ]
