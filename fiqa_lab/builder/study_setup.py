"""Records a study's setup: the settings with which ``train`` can make the study's parts again.

A study is one run of ``eval``. Its parts are scorers (face quality methods), recognisers (face
recognition networks) and aligners (face detectors with a way to crop). If a scorer rejects some
groups of people more often than others, the report writes a training command from the setup.
"""

import os
from collections.abc import Iterator

import numpy as np
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.data import load_dataset
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.records import DATASET_PATHS
from fiqa_lab.config.catalogue import users_folder
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.provenance.study_setup import (
    STUDY_ONLY_SETTINGS,
    CropSetup,
    ScorerUse,
    SetupEntry,
    StudySetup,
)
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.matching import is_among
from fiqa_lab.errors import UserError, redacted
from fiqa_lab.store.paths import without_paths
from fiqa_lab.studies.evidence import Combination
from fiqa_lab.studies.study import Study

#: A training needs this many people with several images: two to learn from, and one to validate on.
FEWEST_TRAINING_PEOPLE = 3


def describe_setup(builder: Builder, study: Study) -> StudySetup:
    """Returns the setup of a study whose parts ``builder`` has made."""
    cfg = builder.cfg
    uses = [use for combination in study.combinations for use in _uses(builder, combination)]
    parts = {part for use in uses for part in _parts_of(use)}
    entries = {}
    for group, name in sorted(parts):
        kind = config.method_of(cfg, group, name)
        entries[f"{group}.{name}"] = _changes(cfg, group, kind, builder.entry(group, name))
    if cfg.get("degradation"):
        faults = config.to_builtin(cfg.degradation)
        entries["degradation"] = SetupEntry(kind="", settings=faults, paths={})
    if _has_training_split(builder, study.protocol.dataset):
        settings = config.to_builtin(cfg.dataset)
        settings = {key: settings[key] for key in settings if key not in STUDY_ONLY_SETTINGS}
        entries["dataset"] = _changes(cfg, "dataset", cfg.dataset.name, settings)
    folder = users_folder()
    return StudySetup(config_folder=str(folder) if folder else None, entries=entries, uses=uses)


def _uses(builder: Builder, combination: Combination) -> Iterator[ScorerUse]:
    """Yields the use of each of a combination's scorers, unless the data set has no images."""
    judge, judges_aligner = combination.recognizer_and_aligner or (None, None)
    recognizer = judge.name if judge else builder.recognizer_names[0]
    for scorer, aligner in combination.scorers:
        if aligner is None:
            continue
        probe = scorer.recognizer.name if scorer.recognizer else None
        yield ScorerUse(
            recognizer=recognizer,
            recognizer_crop=_crop_of(judges_aligner) if judges_aligner else None,
            can_fine_tune=judge is None or judge.has_own_network,
            aligner=combination.aligner,
            scorer=scorer.name,
            scorer_crop=_crop_of(aligner),
            probe=None if probe == recognizer else probe,
        )


def _parts_of(use: ScorerUse) -> Iterator[tuple[str, str]]:
    """Yields the group and the name of each part that takes part in one use of a scorer."""
    yield "scorer", use["scorer"]
    yield "recognizer", use["recognizer"]
    if use["probe"]:
        yield "recognizer", use["probe"]
    for crop in (use["scorer_crop"], use["recognizer_crop"]):
        if crop:
            yield "aligner", crop["aligner"]
            yield "aligner", crop["detector"]


def _crop_of(aligner: Aligner) -> CropSetup:
    if aligner.detector.name == config.FROM_BUNDLE:  # The bundle holds all of its settings.
        name = config.FROM_BUNDLE
        return CropSetup(aligner=name, detector=name, box=None, square=False)
    return CropSetup(
        aligner=aligner.name, detector=aligner.detector.name, box=aligner.box, square=aligner.square
    )


def _changes(cfg: DictConfig, group: str, kind: str, settings: config.Entry) -> SetupEntry:
    """Returns the settings that differ from the YAML file ``GROUP/KIND.yaml``.

    A setting that the file computes from others counts as changed, as it may come out differently
    in a training. One that just repeats the run's seed does not, since the training gets that seed.
    """
    defaults = config.load(group, kind)
    entry = SetupEntry(kind=kind, settings={}, paths={})
    for key, value in settings.items():
        default = cfg.seed if defaults.get(key) == "${seed}" else defaults.get(key)
        if key in defaults and value == default:
            continue
        if isinstance(value, str) and redacted(value) != value:  # It holds a password.
            entry["paths"][key] = None
        elif _is_path(group, key, value):
            entry["paths"][key] = os.path.abspath(value)  # The command may be run from anywhere.
        elif any(config.named_files(value)) or without_paths(value) != value:  # a list of paths
            entry["paths"][key] = value
        else:
            entry["settings"][key] = value
    return entry


def _is_path(group: str, key: str, value: object) -> bool:
    """Returns whether a setting's value is the path of one file or folder."""
    if not isinstance(value, str) or key in config.DESCRIPTIONS or not os.path.exists(value):
        return False
    # A word such as "mean" may be a folder's name by chance.
    takes_path = key == "weights" or (group == "dataset" and key in DATASET_PATHS)
    return takes_path or os.path.isfile(value) or os.sep in value


def _has_training_split(builder: Builder, audited: Dataset) -> bool:
    """Returns whether the data set has a ``train`` split of other people, fit to train on."""
    cfg = builder.cfg
    split = str(cfg.dataset.get("split") or "train").casefold()
    if split == "train" or audited.read is None or audited.templates is not None:
        return False
    training_cfg = cfg.copy()
    training_cfg.dataset.split = "train"
    training_cfg.dataset.max_images = None
    try:
        training = load_dataset(training_cfg, builder.datasets_read)
    except UserError:
        return False
    if (
        training.has_identities
        and is_among(training.images["identity"], audited.images["identity"]).any()
    ):
        return False
    images_per_person = np.bincount(training.person_numbers())
    return bool((images_per_person > 1).sum() >= FEWEST_TRAINING_PEOPLE)
