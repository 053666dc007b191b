"""Decides in which column of a paper's table each scorer's result stands.

A column is one data set, judged by one recogniser with one aligner (which crops the faces). Within
a column, all scorers must have been judged on the same pairs of images in the same way. Names do
not guarantee that, so this module compares what the studies recorded. Data sets or recognisers
that differ under one name get labels that tell them apart, and other conflicts are refused.

A study's ``about["data"]`` has three hashes, of which old studies may lack the first two: ``hash``
of the data as it was used, ``source`` of the data before a seed drew a subset or simulated faults,
and ``names`` of the images' names alone.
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
from fiqa_lab.papers.collect import ScorerResult, StoredStudy, short_path
from fiqa_lab.papers.grouping import Settings, distinct_labels, group_by, group_matching

#: The words by which a data set's title says that its images were degraded on purpose.
SIMULATED = "simulated faults"
#: The settings that choose the pairs of images to compare.
PAIRING_SETTINGS = ("pairs.max_per_identity", "pairs.mated", "pairs.non_mated")
#: The columns of a study's summary that do not depend on the scorer: the match threshold, the
#: number of pairs of one person, and the error rate before any discarding.
STARTING_POINT = ["threshold", "mated", "fnmr0"]
#: The relative difference that two runs may have in those. On another processor, rounding moves a
#: pair or two across the match threshold.
STARTING_POINT_TOLERANCE = 0.01


class TableColumn(NamedTuple):
    """A column of the table: the labels of its data set, its recogniser and its aligner."""

    dataset: str
    recognizer: str
    aligner: str


def assign_columns(results: list[ScorerResult]) -> dict[ScorerResult, TableColumn]:
    """Returns the column of each result.

    Raises:
        UserError: If two studies would share a column, but did not make the same comparisons.
    """
    studies = list(dict.fromkeys(result.study for result in results))
    labels = _dataset_labels(studies)
    column_of = {
        result: TableColumn(labels[result.study], result.row["recognizer"], result.row["aligner"])
        for result in results
    }
    for column_results in group_by(results, column_of.get):
        _require_same_comparisons(column_of[column_results[0]], column_results)
    for same_name in group_by(results, lambda result: result.row["recognizer"]):
        for result, label in _recognizer_labels(group_by(same_name, column_of.get)).items():
            column_of[result] = column_of[result]._replace(recognizer=label)
    return column_of


def _dataset_labels(studies: list[StoredStudy]) -> dict[StoredStudy, str]:
    """Returns a label for each study's data set. Data sets that differ never share a label."""
    labels: dict[StoredStudy, str] = {}
    titles = _dataset_titles(studies)
    for same_title in group_by(studies, titles.get):
        datasets = []  # each is the list of the studies of one data set
        for same_selection in group_by(same_title, _image_selection):
            datasets += _split_by_content(same_selection)
        details = [[_dataset_details(dataset[0])] for dataset in datasets]
        folders = [str(dataset[0].folder) for dataset in datasets]
        distinct = distinct_labels(titles[same_title[0]], details, folders)
        for label, dataset in zip(distinct, datasets, strict=True):
            labels |= dict.fromkeys(dataset, label)
    return labels


def _dataset_titles(studies: list[StoredStudy]) -> dict[StoredStudy, str]:
    """Returns the title of each study's data set.

    A title that the user did not set comes from a path, and changes when the folder moves. So such
    studies take the title of the first one that has the same data.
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
    """Returns the user's title for the data set, or else ours, always naming simulated faults."""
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
    faults = dict.fromkeys(name for name in degradation.get("conditions", ()) if name != "clean")
    return {
        "folder": "/".join(PurePath(path).parts[-2:]) if path else None,
        "split": dataset.get("split"),
        "max_images": dataset.get("max_images"),
        "faults": first_few(faults, 2).replace(", ", "+") or None,
        "strength": degradation.get("strength"),
    }


def _image_selection(study: StoredStudy) -> str:
    """Returns a key that is equal for studies that chose the same images and simulated faults.

    Images are known by their names. If a seed draws them, the names differ from seed to seed, so
    the settings that choose them count instead.
    """
    dataset = study.settings_of("dataset")
    is_drawn = dataset.get("max_images") or "seed" in dataset
    images = _dataset_details(study) if is_drawn else study.results.about["data"]["names"]
    return repr((images, study.settings_of("degradation")))


def _split_by_content(studies: list[StoredStudy]) -> list[list[StoredStudy]]:
    """Splits studies whose images have the same names into groups that have the same images.

    For example, a folder and its retouched copy hold the same names.
    """
    groups = group_matching(studies, _may_share_data)
    if len(groups) == 1 or all(s.results.about["data"]["source"] is not None for s in studies):
        return groups
    # A study without a hash would match any group, so the paths have to decide first.
    groups = []
    for same_path in group_by(studies, lambda study: repr(_dataset_details(study))):
        groups += group_matching(same_path, _may_share_data)
    return groups


def _may_share_data(first: StoredStudy, second: StoredStudy) -> bool:
    """Returns whether no hash that both studies have shows their data to differ."""
    keys = ["source"]
    if first.results.about["seed"] == second.results.about["seed"]:
        keys.append("hash")  # another seed may draw other images from the same source
    for key in keys:
        hashes = {study.results.about["data"][key] for study in (first, second)} - {None}
        if len(hashes) > 1:
            return False
    return True


def _require_same_comparisons(column: TableColumn, results: list[ScorerResult]) -> None:
    """Raises ``UserError`` unless the studies in one column compared the same pairs alike."""
    one_per_study = [group[0] for group in group_by(results, lambda result: result.study)]
    for position, result in enumerate(one_per_study):
        for earlier in one_per_study[:position]:
            conflict = _conflict(earlier, result)
            if conflict:
                raise UserError(
                    f"{earlier.study.folder} and {result.study.folder} both judge {column.dataset} "
                    f"by {column.recognizer}, but differ in {conflict}, so they cannot share a "
                    "column.\nCompare them apart, with a narrower input=, or give each its own "
                    "dataset.title."
                )


def _conflict(first: ScorerResult, second: ScorerResult) -> str:
    """Returns, in words, what keeps two results out of one column, or ``""`` if nothing does."""
    recorded = difference_names(certain_differences(_differences_in_judging(first, second)))
    if recorded:
        return recorded
    if first.seeds.evaluation != second.seeds.evaluation:
        return ""
    # With the same seed, the numbers before any discarding must agree too.
    starts = [list(result.row[STARTING_POINT]) for result in (first, second)]
    if np.allclose(starts[0], starts[1], rtol=STARTING_POINT_TOLERANCE, atol=0):
        return ""
    return "their pairs or errors"


def _differences_in_judging(first: ScorerResult, second: ScorerResult) -> list[Difference]:
    """Returns how two studies differ in their pairs, recogniser, its crop, or a shared aligner."""
    recognizer_key = f"recognizer.{first.row['recognizer']}"

    def judging_settings(result: ScorerResult) -> dict[str, Any]:
        recorded = result.study.record.settings
        settings = {key: recorded[key] for key in PAIRING_SETTINGS if key in recorded}
        settings["pairs"] = result.study.results.pairs
        crop = recorded.get(f"{recognizer_key}.crops", {}).get(result.row["aligner"])
        if crop:
            settings["the recogniser's crop"] = crop
        return settings

    is_partial = first.study.record.partial or second.study.record.partial
    differences = setting_differences(
        judging_settings(first), judging_settings(second), partial=is_partial
    )
    second_parts = second.study.record.parts
    for key, fingerprint in first.study.record.parts.items():
        if key in second_parts and (key == recognizer_key or fingerprint.kind == "aligner"):
            differences += fingerprint.differences(second_parts[key], key)
    return differences


def _recognizer_labels(columns: list[list[ScorerResult]]) -> dict[ScorerResult, str]:
    """Returns a label for each result's recogniser, which tells apart those that share a name.

    For example, two data sets may each be judged by a different file under the name ``onnx``.

    Args:
        columns: The results in each column whose recogniser has this one name.
    """
    name = columns[0][0].row["recognizer"]
    key = f"recognizer.{name}"

    def have_same_recognizer(column: list[ScorerResult], other: list[ScorerResult]) -> bool:
        first = column[0].study.record.parts.get(key)
        second = other[0].study.record.parts.get(key)
        if first is None or second is None:
            return True
        return not certain_differences(first.differences(second))

    recognizers = []  # each is the list of the results that one recogniser judged
    for matching_columns in group_matching(columns, have_same_recognizer):
        recognizers.append([result for column in matching_columns for result in column])
    studies = [results[0].study for results in recognizers]
    details = []
    for study in studies:
        settings = study.settings_of(key)
        details.append([{"from": short_path(settings.get("weights"))}, settings])
    labels = distinct_labels(name, details, [str(study.folder) for study in studies])
    label_of: dict[ScorerResult, str] = {}
    for label, results in zip(labels, recognizers, strict=True):
        label_of |= dict.fromkeys(results, label)
    return label_of
