"""Decides in which row of a paper's table each scorer's result stands.

A row is a scorer (a face quality method), and a column is a data set with a recogniser (a face
recognition network). The lower a value, the more the scorer cuts that recogniser's errors::

    Scorer            lfw, arcface    cfp, arcface
    norm              0.71            0.52
    mine (rate=0.1)   0.64 ± 0.02     0.47 ± 0.01
    mine (rate=0.4)   0.69            0.50

A result is one scorer's value in one column, from one study (one run of ``eval``). The results in a
cell are averaged, so they may differ only in a random seed. In the example, ``mine`` was trained
with ``rate=0.1`` under several seeds, and these share a row. ``rate=0.4`` counts as another method.

Two scorers with the same name may still differ. So results are also compared by:

- their fingerprints, which record the scorer's settings and the hashes of its files;
- their recipes, which record how fiqa_lab trained the scorer, apart from the seed;
- their path templates, which are the paths of the scorer's files before a placeholder such as
  ``${seed}`` was filled in. An example is ``{"weights": "runs/seed_${seed}/model.ckpt"}``.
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
ResultsInRow = list[ScorerResult]
#: The column of each result.
ColumnOf = Mapping[ScorerResult, TableColumn]

#: The settings that name a scorer's main file: ``weights`` for a trained network, and ``path`` for
#: a file of scores that another tool computed.
MAIN_FILE_SETTINGS = ("weights", "path")
SEED_PLACEHOLDER = re.compile(r"\$\{(train_)?seed\}")
DATASET_PLACEHOLDER = "${dataset.name}"
# What a row's label says of an input that was left at its default (see ``_NonDefaultInputs``).
DEFAULT_RECOGNIZER_LABEL = "same as column"
DEFAULT_ALIGNER_LABEL = "default"
#: The most by which rounding on another processor may change a result's AUC_N. AUC_N is the average
#: error rate while the worst images are discarded, divided by the error rate at the start.
ROUNDING_TOLERANCE = 2e-3
#: How many characters of a hash a label shows.
HASH_LENGTH_IN_LABEL = 8


def assign_rows(
    name: str, results: list[ScorerResult], column_of: ColumnOf
) -> dict[str, ResultsInRow]:
    """Splits the results of the scorers that are called ``name`` into rows.

    Returns:
        Each row's results by its label. A single row is labelled ``mine``, and several get labels
        such as ``mine (rate=0.1)``.
    """
    inputs = _NonDefaultInputs.among(results, column_of)
    rows = []
    # 1. Separate the results whose settings or inputs differ.
    for same_method in group_matching(results, inputs.are_same_method):
        # 2. Separate those whose files differ, unless they come from one training with two seeds.
        method_rows = []
        for same_training in group_matching(same_method, _files_differ_only_by_seed):
            method_rows += _split_conflicting_files(same_training, column_of)
        # 3. One scorer may have a file for each data set, such as lfw.csv and cfp.csv, which step 2
        # has put into separate rows. Join these rows again: first those with the same path
        # template, and then those whose scores were imported under the same name.
        method_rows = _join_across_datasets(method_rows, _per_dataset_path_key, column_of)
        rows += _join_across_datasets(method_rows, _score_file_key, column_of)
    # 4. Label each row with what sets it apart from the others.
    details = [_label_details(row[0], inputs) for row in rows]
    labels = distinct_labels(name, details, [str(row[0].study.folder) for row in rows])
    return dict(zip(labels, rows, strict=True))


def agree_within_rounding(results: list[ScorerResult]) -> bool:
    """Returns whether the results' values of AUC_N differ by less than ``ROUNDING_TOLERANCE``."""
    return bool(np.ptp([result.row["auc_n"] for result in results]) < ROUNDING_TOLERANCE)


@dataclass
class _NonDefaultInputs:
    """The recognisers and aligners that a scorer was given in place of its default ones.

    A scorer has up to two inputs besides the image. An aligner finds the face and crops it. And
    some scorers, such as ``norm``, compute their score from the output of a recogniser.

    By default that recogniser is the column's, so ``norm`` uses arcface in arcface's columns and
    facenet in facenet's. This is one method, and gets one row. But if the user makes ``norm`` use
    arcface in a column of facenet, that is another method. It gets the row
    ``norm (recognizer=arcface)``, which then takes every result in which ``norm`` used arcface,
    including those in arcface's own columns.

    Aligners are treated alike: the default may vary from column to column within one row, and only
    an aligner that the user set in its place gives another row.

    Attributes:
        recognizers: The recognisers that the scorer used in another recogniser's column.
        aligners: The aligners that the user set for the scorer, where they were not the default.
    """

    recognizers: set[str]
    aligners: set[str]

    @classmethod
    def among(cls, results: list[ScorerResult], column_of: ColumnOf) -> "_NonDefaultInputs":
        """Returns the non-default inputs that occur in any of these results of one scorer."""
        recognizers = {
            result.input_recognizer
            for result in results
            if result.input_recognizer and result.input_recognizer != result.row["recognizer"]
        }
        # The user may have named an aligner that the scorer would have got anyway. So collect the
        # (column, aligner) pairs that count as defaults. They are each column's own aligner, and
        # any aligner that the scorer got in that column when the user named none.
        defaults = {(column, column.aligner) for column in column_of.values()}
        set_by_user = set()
        for result in results:
            column_and_aligner = (column_of[result], result.input_aligner)
            if result.settings.get("aligner"):
                set_by_user.add(column_and_aligner)
            else:
                defaults.add(column_and_aligner)
        return cls(recognizers, {aligner for _, aligner in set_by_user - defaults})

    def recognizer_label(self, result: ScorerResult) -> str:
        """Returns the name of the scorer's recogniser, or a label for the default one."""
        if result.input_recognizer in self.recognizers:
            return result.input_recognizer
        return DEFAULT_RECOGNIZER_LABEL

    def aligner_label(self, result: ScorerResult) -> str:
        """Returns the name of the scorer's aligner, or a label for a default one."""
        if result.input_aligner in self.aligners:
            return result.input_aligner
        return DEFAULT_ALIGNER_LABEL

    def are_same_method(self, a: ScorerResult, b: ScorerResult) -> bool:
        """Returns whether two results' scorers have the same inputs and settings.

        Their seeds and their main files may differ. ``assign_rows`` compares the files next.
        """
        if self.recognizer_label(a) != self.recognizer_label(b):
            return False
        if self.aligner_label(a) != self.aligner_label(b):
            return False

        # One aligner can be set to cut crops of different sizes or shapes.
        both_record_crop = a.crop_settings and b.crop_settings
        same_aligner = a.input_aligner == b.input_aligner
        if same_aligner and both_record_crop and a.crop_settings != b.crop_settings:
            return False

        # Old studies recorded fewer settings. So only "certain" differences count, which are those
        # in a setting that both studies recorded.
        ignored = ["seed", *_variable_file_settings(a, b)]
        differences = a.fingerprint.without(*ignored).differences(b.fingerprint.without(*ignored))
        if certain_differences(differences):
            return False

        # A non-default recogniser must be the same network in both, and not just have one name.
        if a.input_recognizer in self.recognizers:
            return not certain_differences(
                _recognizer_fingerprint(a).differences(_recognizer_fingerprint(b))
            )
        return True


def _variable_file_settings(a: ScorerResult, b: ScorerResult) -> list[str]:
    """Returns the names of the settings whose file may differ between two results of one row.

    One row may have a file for each seed or data set. That is allowed for ``MAIN_FILE_SETTINGS``,
    and for any setting whose path was typed with a placeholder.
    """
    return [*MAIN_FILE_SETTINGS, *a.path_templates, *b.path_templates]


def _recognizer_fingerprint(result: ScorerResult) -> Fingerprint:
    """Returns the fingerprint of the recogniser that the scorer used, or a blank one."""
    blank = Fingerprint("recognizer", result.input_recognizer, partial=True)
    return result.study.record.parts.get(f"recognizer.{result.input_recognizer}", blank)


def _files_differ_only_by_seed(a: ScorerResult, b: ScorerResult) -> bool:
    """Returns whether two scorers' files are the same, or differ only by a training's seed."""
    return all(_file_differs_only_by_seed(a, b, key) for key in _variable_file_settings(a, b))


def _file_differs_only_by_seed(a: ScorerResult, b: ScorerResult, setting: str) -> bool:
    """Returns whether two results' files for a setting are equal, or differ only by a seed.

    Two files differ only by a seed if they come from the same training, run with two seeds.
    """
    hash_a = a.fingerprint.files.get(setting)
    hash_b = b.fingerprint.files.get(setting)
    if hash_a == hash_b:
        return True
    if hash_a is None or hash_b is None:
        # An old study stored no hash. If the user gave a path in neither study, then both used the
        # scorer's default file, such as its authors' weights.
        return not (a.settings.get(setting) or b.settings.get(setting))
    if setting == "weights" and (a.recipe or b.recipe):
        return a.recipe is not None and b.recipe is not None and a.recipe.matches(b.recipe)
    # A file that fiqa_lab did not train has no recipe. The only evidence is then that both paths
    # come from one template with a seed in it, such as "theirs/seed_${seed}.pt".
    template = a.path_templates.get(setting, "")
    return template == b.path_templates.get(setting) and bool(SEED_PLACEHOLDER.search(template))


def _split_conflicting_files(results: ResultsInRow, column_of: ColumnOf) -> list[ResultsInRow]:
    """Returns the results as one row or, if two of their files conflict, as a row for each file.

    As far as the records show, these results differ in nothing but their seeds. So two of them with
    the same seeds should have the same value in a column. If they have different files and
    different values, the files conflict: they differ in something that was not recorded.
    """

    def file_hashes(result: ScorerResult) -> str:
        return repr(sorted(result.fingerprint.files.items()))

    for repeats in group_by(results, lambda result: (column_of[result], result.seeds)):
        has_several_files = len(set(map(file_hashes, repeats))) > 1
        if has_several_files and not agree_within_rounding(repeats):
            return group_by(results, file_hashes)
    return [results]


def _join_across_datasets(
    rows: list[ResultsInRow], key: Callable[[ResultsInRow], Hashable], column_of: ColumnOf
) -> list[ResultsInRow]:
    """Joins the rows that belong to one scorer with a separate file for each data set.

    For example, a row from ``scores/lfw.csv`` and a row from ``scores/cfp.csv`` become one row.

    Args:
        key: Gives equal values for the rows that may be joined. If two such rows have results on
            the same data set, they are different scorers, and no row with that key is joined.
    """
    joined = []
    for candidates in group_by(rows, key):
        datasets: list[str] = []
        for row in candidates:
            datasets_of_row = {column_of[result].dataset for result in row}
            datasets.extend(datasets_of_row)
        if len(set(datasets)) == len(datasets):  # no data set occurs in two rows
            joined.append([result for row in candidates for result in row])
        else:
            joined += candidates
    return joined


def _per_dataset_path_key(row: ResultsInRow) -> Hashable:
    """Returns a key for joining rows whose files come from one template with ``${dataset.name}``.

    An example of such a template is ``runs/${dataset.name}/model.ckpt``.
    """
    templates = list(row[0].path_templates.values())
    if any(DATASET_PLACEHOLDER in template for template in templates):
        return (row[0].about["name"], *templates)
    return id(row)  # a unique key, so this row is joined to no other


def _score_file_key(row: ResultsInRow) -> Hashable:
    """Returns a key for joining rows whose scores were imported from files under the same name."""
    if row[0].is_third_party:  # another tool computed its scores
        return row[0].about["name"]
    return id(row)  # a unique key, so this row is joined to no other


def _label_details(result: ScorerResult, inputs: _NonDefaultInputs) -> list[Settings]:
    """Returns the facts that a row's label may show, as dictionaries in order of preference.

    A label shows only the facts in which the rows differ. It draws on a later dictionary only if
    the earlier ones leave two rows with the same label.
    """
    paths = [result.settings.get(setting) for setting in MAIN_FILE_SETTINGS]
    path = next((path for path in paths if path), None)
    template = next(iter(result.path_templates.values()), None)
    scorer_settings = {
        "variant_of": result.fingerprint.name,  # such as "norm", whatever the user called it
        **result.fingerprint.without("seed").settings,
        "recognizer": inputs.recognizer_label(result),
        "aligner": inputs.aligner_label(result),
        "from": short_path(template or path),
    }

    # A recipe from an old release has no record of its settings, and at most a hash of its data.
    training_settings = {}
    data_hash = None
    if result.recipe and result.recipe.record:
        recorded = result.recipe.record.flat()
        training_settings = {k: v for k, v in recorded.items() if not k.endswith(HASH_SUFFIX)}
        data_hash = result.recipe.record.data
    elif result.recipe:
        data_hash = result.recipe.data

    # Only a non-default recogniser adds its settings. For the default one, this looks up
    # "recognizer.same as column", and finds nothing.
    recognizer_settings = result.study.settings_of(f"recognizer.{inputs.recognizer_label(result)}")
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
        {"from": short_path(path)},  # the actual path, for rows that share a template
        file_hashes,
    ]
