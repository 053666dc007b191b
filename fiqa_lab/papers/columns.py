"""Decides in which column of a paper's table each scorer's result stands.

A row is a scorer (a face quality method), and a column is a data set with a recogniser (a face
recognition network) and its aligner (which finds and crops the faces)::

    Scorer            lfw, arcface    cfp, arcface
    norm              0.71            0.52
    mine (rate=0.1)   0.64 ± 0.02     0.47 ± 0.01
    mine (rate=0.4)   0.69            0.50

A result is one scorer's value in one column, from one study (one run of ``eval``). The value comes
from the recogniser's errors on pairs of images. So a column is fair only if all its studies
compared the same pairs in the same way. Names do not guarantee that, so this module checks what the
studies recorded. Two data sets or recognisers that share a name get separate columns, such as
``lfw (split=train)`` and ``lfw (split=test)``. Other conflicts are refused.

A study may use a random subset of a data set, or add simulated faults such as blur. It records
three hashes of its data in ``study.results.about["data"]``. Old studies may lack the first two:

- ``hash``: of the data as it was used.
- ``source``: of the data before the study's seed drew a subset or faults.
- ``names``: of the images' names alone.
"""

from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from fiqa_lab.core.provenance.differences import (
    Difference,
    certain_differences,
    difference_names,
    setting_differences,
)
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.papers.collect import Criterion, ScorerResult, StoredStudy, short_path
from fiqa_lab.papers.grouping import Settings, distinct_labels, group_by, group_matching
from fiqa_lab.report.fault_names import CLEAN, degradation_name

#: The words by which a data set's title says that its images were degraded on purpose.
SIMULATED = "simulated faults"
#: What a label says of a data set's setting that was not set. Others are left out.
WORDS_FOR_UNSET = {"split": "all splits", "max_images": "all images"}
#: The settings that choose the pairs of images to compare.
PAIRING_SETTINGS = ("pairs.max_per_identity", "pairs.mated", "pairs.non_mated")
#: The numbers in a result that do not depend on the scorer.
STARTING_POINT = [
    "threshold",  # the similarity above which the recogniser accepts a pair
    "mated",  # the number of pairs that show one person twice
    "fnmr0",  # the share of those pairs that is wrongly rejected, with all images kept
]
#: The share by which those numbers may differ between two studies. On another processor, rounding
#: changes the recogniser's decision on a pair or two.
STARTING_POINT_TOLERANCE = 0.01


class TableColumn(NamedTuple):
    """A column of the table: the labels of its data set, its recogniser and its aligner.

    A table with several false match rates or limits has a column for each, named by ``criterion``.
    """

    dataset: str
    recognizer: str
    aligner: str
    criterion: Criterion = Criterion()

    def at(self, criterion: Criterion) -> "TableColumn":
        """Returns the column of the same data set and recogniser for another criterion."""
        return self._replace(criterion=criterion)


def assign_columns(results: list[ScorerResult]) -> dict[ScorerResult, TableColumn]:
    """Returns the column of each result.

    Raises:
        UserError: If two studies would share a column, but did not make the same comparisons.
    """
    studies = list(dict.fromkeys(result.study for result in results))
    labels = _dataset_labels(studies)
    column_of = {
        result: TableColumn(
            labels[result.study], result.row["recognizer"], result.row["aligner"], result.criterion
        )
        for result in results
    }
    for column_results in group_by(results, column_of.get):
        _require_same_comparisons(column_of[column_results[0]], column_results)
    # Different recognisers may have the same name in different columns. Relabel those.
    for same_name in group_by(results, lambda result: result.row["recognizer"]):
        for result, label in _recognizer_labels(group_by(same_name, column_of.get)).items():
            column_of[result] = column_of[result]._replace(recognizer=label)
    return column_of


def _dataset_labels(studies: list[StoredStudy]) -> dict[StoredStudy, str]:
    """Returns a label for each study's data set. Data sets that differ never share a label.

    The label is the data set's title, followed by details if another data set has that title too.
    """
    labels: dict[StoredStudy, str] = {}
    titles = _dataset_titles(studies)
    for same_title in group_by(studies, titles.get):
        datasets = []  # each is the list of the studies of one data set
        for same_selection in group_by(same_title, _image_selection):
            datasets += _split_by_content(same_selection)
        # `distinct_labels` takes a list of dictionaries for each data set. Here one is enough.
        details = [[_dataset_details(dataset[0])] for dataset in datasets]
        folders = [str(dataset[0].folder) for dataset in datasets]  # shown if no detail differs
        distinct = distinct_labels(titles[same_title[0]], details, folders, _dataset_label)
        for label, dataset in zip(distinct, datasets, strict=True):
            labels |= dict.fromkeys(dataset, label)
    return labels


def _dataset_titles(studies: list[StoredStudy]) -> dict[StoredStudy, str]:
    """Returns the title of each study's data set.

    If the user set no title, one is made from the data's path, and so changes when the data is
    moved. Studies from before and after the move belong in one column. So all untitled studies of
    the same data take the title of the first such study.
    """

    def source_hash(study: StoredStudy) -> str | None:
        return study.results.about["data"]["source"]

    titles = {study: _dataset_title(study) for study in studies}
    untitled = [
        study for study in studies if source_hash(study) and not study.results.about["title"]
    ]
    for same_data in group_by(untitled, lambda s: (source_hash(s), _image_selection(s))):
        titles |= dict.fromkeys(same_data, titles[same_data[0]])
    return titles


def _dataset_title(study: StoredStudy) -> str:
    """Returns the user's title for the data set, or else the automatic one.

    If faults were simulated, the title always says so, as in ``My photos (simulated faults)``.
    """
    users_title = study.results.about["title"]
    full_title = study.results.dataset
    if not users_title:
        return full_title
    if SIMULATED in full_title and "simulated" not in users_title.lower():
        return f"{users_title} ({SIMULATED})"
    return users_title


def _dataset_details(study: StoredStudy) -> Settings:
    """Returns the facts by which a label can tell the study's data set from another."""
    dataset = study.settings_of("dataset")
    degradation = study.settings_of("degradation")
    path = dataset.get("path") or dataset.get("root")
    conditions = degradation.get("conditions", ())
    strength = degradation.get("strength")
    preset = degradation_name(conditions, strength)  # such as "mild", which implies the strength
    faults = dict.fromkeys(name for name in conditions if name != CLEAN)
    return {
        "folder": "/".join(PurePath(path).parts[-2:]) if path else None,
        "split": dataset.get("split"),
        "max_images": dataset.get("max_images"),
        "faults": preset or first_few(faults, 2).replace(", ", "+") or CLEAN,  # as in "blur+noise"
        "strength": None if preset else strength,
    }


def _dataset_label(title: str, details: Settings) -> str:
    """Returns a data set's title, followed by some of its ``_dataset_details`` in plain words.

    Example:
        >>> _dataset_label("lfw", {"split": None, "faults": "blur", "strength": [0.1, 0.6]})
        'lfw (all splits, blur, strength 0.1 to 0.6)'
    """
    words = []
    for key, value in details.items():
        if value is None:
            words.append(WORDS_FOR_UNSET.get(key, ""))
        elif key == "faults":
            words.append(str(value))
        elif key == "strength":
            words.append(f"strength {' to '.join(f'{end:g}' for end in np.unique([value]))}")
        else:
            words.append(f"{key}={value}")
    return f"{title} ({', '.join(filter(None, words))})" if any(words) else title


def _image_selection(study: StoredStudy) -> str:
    """Returns a key that is equal for studies that chose the same images and simulated faults.

    The key normally holds the hash of the images' names. But a setting like ``max_images=1000``
    picks images at random. Studies with different seeds then have different images, yet belong in
    one column. For those, the key holds the data set's folder and settings instead.
    """
    dataset = study.settings_of("dataset")
    is_drawn = dataset.get("max_images") or "seed" in dataset
    images = _dataset_details(study) if is_drawn else study.results.about["data"]["names"]
    return repr((images, study.settings_of("degradation")))


def _split_by_content(studies: list[StoredStudy]) -> list[list[StoredStudy]]:
    """Splits studies that chose the same image names into groups whose pixels are the same too.

    For example, a folder and a retouched copy of it hold the same names, but are two data sets.
    """
    groups = group_matching(studies, _may_share_data)
    if len(groups) == 1 or all(s.results.about["data"]["source"] is not None for s in studies):
        return groups
    # Here the data has several versions, and some old study lacks the hash that tells which version
    # it used. So start again, and first split the studies by their data's folder and settings.
    groups = []
    for same_path in group_by(studies, lambda study: repr(_dataset_details(study))):
        groups += group_matching(same_path, _may_share_data)
    return groups


def _may_share_data(first: StoredStudy, second: StoredStudy) -> bool:
    """Returns whether two studies may have the same data. A missing hash counts as a match."""
    keys = ["source"]
    if first.results.about["seed"] == second.results.about["seed"]:
        keys.append("hash")  # the same seed on the same source must give the same images
    for key in keys:
        hashes = {study.results.about["data"][key] for study in (first, second)} - {None}
        if len(hashes) > 1:
            return False
    return True


def _require_same_comparisons(column: TableColumn, results: list[ScorerResult]) -> None:
    """Raises ``UserError`` unless a column's studies compared the same pairs in the same way."""
    one_per_study = [group[0] for group in group_by(results, lambda result: result.study)]
    for position, result in enumerate(one_per_study):
        for earlier in one_per_study[:position]:
            conflict = _conflict(earlier, result)
            if conflict:
                raise UserError(
                    f"The studies {earlier.study.folder} and {result.study.folder} both measure "
                    f"the recogniser {column.recognizer} on {column.dataset}, so they belong in "
                    f"one column. But they differ in {conflict}, so their scorers cannot be "
                    "compared.\nSet input= to a folder that holds only one of them. Or, for two "
                    "columns, run them again with a different dataset.title for each."
                )


def _conflict(first: ScorerResult, second: ScorerResult) -> str:
    """Returns, in words, what keeps two results out of one column, or ``""`` if nothing does."""
    # A difference is "certain" if both studies recorded the setting. Old ones recorded less.
    differences = certain_differences(_differences_in_recognition(first, second))
    what_differs = difference_names(differences)
    if what_differs:
        return what_differs
    if first.seeds.evaluation != second.seeds.evaluation:
        return ""  # Different seeds may draw different pairs, so there is nothing more to check.
    # The same seed draws the same pairs, so the numbers that no scorer affects must agree too.
    starts = [list(result.row[STARTING_POINT]) for result in (first, second)]
    if np.allclose(starts[0], starts[1], rtol=STARTING_POINT_TOLERANCE, atol=0):
        return ""
    return "the pairs of images that they compared, or the recogniser's errors on those"


def _differences_in_recognition(first: ScorerResult, second: ScorerResult) -> list[Difference]:
    """Returns how two results' studies differ in the way that they measured recognition errors.

    This covers the choice of pairs, the recogniser's settings and files, the way in which faces
    were cropped for the recogniser, and any aligner that both studies used.
    """
    recognizer_key = f"recognizer.{first.row['recognizer']}"

    def recognition_settings(result: ScorerResult) -> dict[str, Any]:
        recorded = result.study.record.settings
        settings = {key: recorded[key] for key in PAIRING_SETTINGS if key in recorded}
        settings["pairs"] = result.study.results.pairs
        crop = recorded.get(f"{recognizer_key}.crops", {}).get(result.row["aligner"])
        if crop:
            settings["the recogniser's crop"] = crop
        return settings

    # A "partial" record is from an old release, and may lack some settings.
    is_partial = first.study.record.partial or second.study.record.partial
    differences = setting_differences(
        recognition_settings(first), recognition_settings(second), partial=is_partial
    )
    # "parts" holds a fingerprint (settings and file hashes) of each scorer, recogniser and aligner.
    second_parts = second.study.record.parts
    for key, fingerprint in first.study.record.parts.items():
        if key in second_parts and (key == recognizer_key or fingerprint.kind == "aligner"):
            differences += fingerprint.differences(second_parts[key], key)
    return differences


def _recognizer_labels(columns: list[list[ScorerResult]]) -> dict[ScorerResult, str]:
    """Returns a label for each result's recogniser, to tell apart recognisers that share a name.

    For example, two studies may each load another file under the name ``onnx``. The labels are then
    ``onnx (from=a.onnx)`` and ``onnx (from=b.onnx)``.

    Args:
        columns: A list of results for each column. All these columns' recognisers have one name.
    """
    name = columns[0][0].row["recognizer"]
    key = f"recognizer.{name}"

    def have_same_recognizer(column: list[ScorerResult], other: list[ScorerResult]) -> bool:
        first = column[0].study.record.parts.get(key)
        second = other[0].study.record.parts.get(key)
        if first is None or second is None:
            return True
        return not certain_differences(first.differences(second))

    recognizers = []  # for each distinct recogniser, the results in its columns
    for matching_columns in group_matching(columns, have_same_recognizer):
        recognizers.append([result for column in matching_columns for result in column])
    studies = [results[0].study for results in recognizers]
    details = []
    for study in studies:
        settings = study.settings_of(key)
        # Tell them apart by their weights file if that is enough, and else by other settings too.
        details.append([{"from": short_path(settings.get("weights"))}, settings])
    labels = distinct_labels(name, details, [str(study.folder) for study in studies])
    label_of: dict[ScorerResult, str] = {}
    for label, results in zip(labels, recognizers, strict=True):
        label_of |= dict.fromkeys(results, label)
    return label_of
