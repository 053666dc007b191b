"""Decides in which row of a paper's table each scorer's result stands.

A row is one scorer (quality method), and its cells are averaged over random seeds. So results may
share a row only if they differ in nothing but a seed, or in the data set and recogniser that make
the column. Any other difference under one name gives rows such as ``mine (rate=0.1)``.

Results are compared by their fingerprints, which record a scorer's settings and the hashes of its
files, and by their recipes, which record how a checkpoint was trained apart from the seed.
"""

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from fiqa_lab.core.provenance.differences import certain_differences
from fiqa_lab.core.provenance.fingerprint import HASH_SUFFIX, Fingerprint
from fiqa_lab.papers.collect import ScorerResult, short_path
from fiqa_lab.papers.columns import TableColumn
from fiqa_lab.papers.grouping import Settings, distinct_labels, group_by, group_matching

#: The results that stand in one row of the table.
RowResults = list[ScorerResult]
#: The column of each result.
ColumnOf = Mapping[ScorerResult, TableColumn]

#: The settings whose file may differ within a row: a checkpoint, or another tool's scores.
MAIN_FILE_SETTINGS = ("weights", "path")
SEED_PLACEHOLDER = re.compile(r"\$\{(train_)?seed\}")
DATASET_PLACEHOLDER = "${dataset.name}"
#: What a label says of a scorer that reads whichever recogniser judges it.
JUDGING_RECOGNIZER = "its judge"
#: What a label says of a scorer that rates the crops that it would get by default.
USUAL_ALIGNER = "usual"
#: Two runs of one scorer on different processors give an AUC_N that differs by less than this.
ROUNDING_TOLERANCE = 2e-3
#: How many characters of a hash a label shows.
HASH_LENGTH_IN_LABEL = 8


def assign_rows(
    name: str, results: list[ScorerResult], column_of: ColumnOf
) -> dict[str, RowResults]:
    """Splits the results of scorers with one name into rows, and returns the rows by label."""
    inputs = _ChosenInputs.among(results, column_of)
    rows = []
    for same_method in group_matching(results, inputs.are_same_method):
        method_rows = []
        for seeds in group_matching(same_method, _files_differ_only_by_seed):
            method_rows += _split_conflicting_files(seeds, column_of)
        method_rows = _join_across_datasets(method_rows, _per_dataset_path_key, column_of)
        rows += _join_across_datasets(method_rows, _score_file_key, column_of)
    details = [_label_details(row[0], inputs) for row in rows]
    labels = distinct_labels(name, details, [str(row[0].study.folder) for row in rows])
    return dict(zip(labels, rows, strict=True))


def agree_within_rounding(results: list[ScorerResult]) -> bool:
    """Returns whether the results' AUC_N, which rates the scorer, differs only by rounding."""
    return bool(np.ptp([result.row["auc_n"] for result in results]) < ROUNDING_TOLERANCE)


@dataclass
class _ChosenInputs:
    """The recognisers and aligners that the user chose as a scorer's input, each making a row.

    Many scorers read a recogniser, and by default that is the one that judges them. Such a scorer
    keeps one row across all recognisers. Likewise, a scorer keeps one row if it rates the crops of
    whichever aligner the study gives it. Only an input that departs from these makes another row.

    Attributes:
        recognizers: Those that the scorer read in some result while another recogniser judged it.
        aligners: Those that it was told to use in some result, in place of its usual one.
    """

    recognizers: set[str]
    aligners: set[str]

    @classmethod
    def among(cls, results: list[ScorerResult], column_of: ColumnOf) -> "_ChosenInputs":
        """Returns the inputs that were chosen in any of these results of one scorer."""
        recognizers = {
            result.recognizer_read
            for result in results
            if result.recognizer_read and result.recognizer_read != result.row["recognizer"]
        }
        # In a column, the usual aligners are its own, and any that the scorer gets by default.
        usual = {(column, column.aligner) for column in column_of.values()}
        requested = set()
        for result in results:
            column_and_aligner = (column_of[result], result.aligner_read)
            if result.settings.get("aligner"):
                requested.add(column_and_aligner)
            else:
                usual.add(column_and_aligner)
        return cls(recognizers, {aligner for _, aligner in requested - usual})

    def recognizer(self, result: ScorerResult) -> str:
        """Returns the recogniser that was read if it was chosen, or ``JUDGING_RECOGNIZER``."""
        if result.recognizer_read in self.recognizers:
            return result.recognizer_read
        return JUDGING_RECOGNIZER

    def aligner(self, result: ScorerResult) -> str:
        """Returns the aligner that the scorer used if it was chosen, or ``USUAL_ALIGNER``."""
        return result.aligner_read if result.aligner_read in self.aligners else USUAL_ALIGNER

    def are_same_method(self, a: ScorerResult, b: ScorerResult) -> bool:
        """Returns whether two scorers differ at most in a seed, a checkpoint or a score file."""
        if self.recognizer(a) != self.recognizer(b) or self.aligner(a) != self.aligner(b):
            return False
        crops_are_known = a.aligner_read == b.aligner_read and a.crop_settings and b.crop_settings
        if crops_are_known and a.crop_settings != b.crop_settings:
            return False
        ignored = ["seed", *_variable_file_settings(a, b)]
        if certain_differences(
            a.fingerprint.without(*ignored).differences(b.fingerprint.without(*ignored))
        ):
            return False
        if a.recognizer_read in self.recognizers:
            return not certain_differences(
                _recognizer_fingerprint(a).differences(_recognizer_fingerprint(b))
            )
        return True


def _variable_file_settings(a: ScorerResult, b: ScorerResult) -> list[str]:
    """Returns the settings that may name a different file in two results of one row."""
    return [*MAIN_FILE_SETTINGS, *a.path_templates, *b.path_templates]


def _recognizer_fingerprint(result: ScorerResult) -> Fingerprint:
    """Returns the fingerprint of the recogniser that the scorer read, or a blank one."""
    blank = Fingerprint("recognizer", result.recognizer_read, partial=True)
    return result.study.record.parts.get(f"recognizer.{result.recognizer_read}", blank)


def _files_differ_only_by_seed(a: ScorerResult, b: ScorerResult) -> bool:
    """Returns whether two scorers' files are the same, or differ only by a training's seed."""
    return all(_file_differs_only_by_seed(a, b, key) for key in _variable_file_settings(a, b))


def _file_differs_only_by_seed(a: ScorerResult, b: ScorerResult, setting: str) -> bool:
    """Returns whether a setting names one file in both results, or two seeds of one training."""
    hash_a = a.fingerprint.files.get(setting)
    hash_b = b.fingerprint.files.get(setting)
    if hash_a == hash_b:
        return True
    if hash_a is None or hash_b is None:
        # An old study has no hash. If neither names a file, both read the published one.
        return not (a.settings.get(setting) or b.settings.get(setting))
    if setting == "weights" and (a.recipe or b.recipe):
        return a.recipe is not None and b.recipe is not None and a.recipe.matches(b.recipe)
    # If a file was made elsewhere, only a seed in its path can say that it is one of several.
    template = a.path_templates.get(setting, "")
    return template == b.path_templates.get(setting) and bool(SEED_PLACEHOLDER.search(template))


def _split_conflicting_files(results: RowResults, column_of: ColumnOf) -> list[RowResults]:
    """Returns the results as one row, or as a row for each file if they cannot all be seeds.

    They cannot if two files have the same seeds, and yet give different results in one column.
    """

    def file_hashes(result: ScorerResult) -> str:
        return repr(sorted(result.fingerprint.files.items()))

    for repeats in group_by(results, lambda result: (column_of[result], result.seeds)):
        has_several_files = len(set(map(file_hashes, repeats))) > 1
        if has_several_files and not agree_within_rounding(repeats):
            return group_by(results, file_hashes)
    return [results]


def _join_across_datasets(
    rows: list[RowResults], key: Callable[[RowResults], Hashable], column_of: ColumnOf
) -> list[RowResults]:
    """Joins the rows that share a key, since they are one scorer with a file for each data set.

    If two of those rows have results on the same data set, they are different scorers, and none of
    the rows with that key are joined.
    """
    joined = []
    for candidates in group_by(rows, key):
        datasets: list[str] = []
        for row in candidates:
            datasets += {column_of[result].dataset for result in row}
        if len(set(datasets)) == len(datasets):
            joined.append([result for row in candidates for result in row])
        else:
            joined += candidates
    return joined


def _per_dataset_path_key(row: RowResults) -> Hashable:
    """Returns a key that rows share only if their files have one path with ``${dataset.name}``."""
    templates = list(row[0].path_templates.values())
    if any(DATASET_PLACEHOLDER in template for template in templates):
        return (row[0].about["name"], *templates)
    return id(row)


def _score_file_key(row: RowResults) -> Hashable:
    """Returns a key that rows share only if they are files of scores under one scorer's name."""
    return row[0].about["name"] if row[0].is_third_party else id(row)


def _label_details(result: ScorerResult, inputs: _ChosenInputs) -> list[Settings]:
    """Returns the facts by which a label can tell a row from others, the most informative first."""
    paths = [result.settings.get(setting) for setting in MAIN_FILE_SETTINGS]
    path = next((path for path in paths if path), None)
    template = next(iter(result.path_templates.values()), None)
    scorer_settings = {
        "variant_of": result.fingerprint.name,
        **result.fingerprint.without("seed").settings,
        "recognizer": inputs.recognizer(result),
        "aligner": inputs.aligner(result),
        "from": short_path(template or path),
    }

    training_settings = {}
    data_hash = None
    if result.recipe and result.recipe.record:
        recorded = result.recipe.record.flat()
        training_settings = {k: v for k, v in recorded.items() if not k.endswith(HASH_SUFFIX)}
        data_hash = result.recipe.record.data
    elif result.recipe:
        data_hash = result.recipe.data

    recognizer_settings = result.study.settings_of(f"recognizer.{inputs.recognizer(result)}")
    input_settings = dict(result.crop_settings or {}) | recognizer_settings

    fingerprints = result.fingerprint.flat() | _recognizer_fingerprint(result).flat()
    file_hashes = {
        key.removesuffix(HASH_SUFFIX): value[:HASH_LENGTH_IN_LABEL]
        for key, value in fingerprints.items()
        if key.endswith(HASH_SUFFIX)
    }
    return [
        scorer_settings,
        training_settings,
        input_settings,
        {"training data": data_hash[:HASH_LENGTH_IN_LABEL] if data_hash else None},
        {"from": short_path(path)},
        file_hashes,
    ]
