"""Makes the record of a study (one run of ``eval``), and compares it with a folder of results.

A study compares scorers, which are methods that rate a face's quality. It also uses recognisers
(face recognition networks) and aligners (face detectors with a way to crop). All three are called
*parts*. The keys of a part's settings share a *prefix*: for ``scorer.sdd.weights`` it is
``scorer.sdd``. A part's *entry* is the dictionary of its settings: its YAML file, after the user's
changes.

The record holds all that decides the study's results: a hash of the data, the study's own settings,
and each part's fingerprint (its settings, and the hashes of its files). If an output folder holds
an equal record, the study need not run again.

A path in a setting may hold a placeholder, as in ``runs/${train_seed}/model.ckpt``. That lets one
command evaluate the models that were trained with several seeds.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from fiqa_lab import config
from fiqa_lab.builder import records
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.study_setup import describe_setup
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.provenance.differences import (
    WEIGHTS,
    Difference,
    changed_value_lines,
    difference_names,
)
from fiqa_lab.core.provenance.fingerprint import HASH_SUFFIX, BuiltPart
from fiqa_lab.core.provenance.hashes import names_hash, sha256
from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.formats import study as study_format
from fiqa_lab.formats.study import StudyRun
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store import cache
from fiqa_lab.store.ownership import is_unchanged, load_record
from fiqa_lab.store.study_folders import MANIFEST
from fiqa_lab.studies.results import Results
from fiqa_lab.studies.retired_scorers import retitling_notes
from fiqa_lab.studies.study import Study


def describe_study(builder: Builder, study: Study) -> tuple[StudyRun, dict[str, Any]]:
    """Describes a study before it runs. This reads every image, to hash it.

    Returns:
        Two things. The ``StudyRun`` holds the study's record, config and parts, for a comparison
        with an earlier study. The dictionary holds the first keys of ``Results.about``, the
        description that is saved with the results.
    """
    cfg = builder.cfg
    dataset = study.protocol.dataset
    hashes = records.hash_data(cfg, dataset, builder.datasets_read)
    used = [builder.built_part(part) for part in _parts_of(study)]
    # The record lists an aligner's detector in place of the aligner itself.
    parts = records.parts_for_record(used)
    fingerprints = records.fingerprints_for_record(parts)
    record = RunRecord(fingerprints, hashes.content, hashes.columns, _study_settings(cfg, study))

    # A bundle's aligner has no YAML file of its own. Its settings are inside the bundle.
    aligners = [
        f"aligner.{built.part.name}"
        for built in used
        if isinstance(built.part, Aligner) and built.part.detector.name != config.FROM_BUNDLE
    ]
    entries = {prefix: _entry_of(cfg, prefix) for prefix in (*parts, *aligners)}
    settings = records.readable_settings(cfg, record, entries)
    scorers = {}
    for built in parts.values():
        if isinstance(built.part, Scorer):
            for title in built.part.output_titles:
                scorers[title] = _about_scorer(cfg, built)
    about = {
        "title": cfg.dataset.get("title"),
        "data": {
            "hash": hashes.content,
            "source": hashes.source,  # of the data before any random subset or simulated fault
            "names": names_hash(dataset.images["image"]),
        },
        "record": record.to_json(),
        "settings": settings | {"calibration": cfg.calibration},
        "arithmetic": cache.VERSION,  # It rises when a release changes how results are computed.
        "scorers": scorers,
        "setup": describe_setup(builder, study),
    }
    # Some data sets compare templates, which are sets of images of one person. The study's
    # images.csv then has a row for each template, and not for each image.
    has_image_rows = dataset.templates is None
    return StudyRun(record, _whole_config(cfg, entries), parts, has_image_rows), about


def _parts_of(study: Study) -> Iterator[Scorer | Recognizer | Aligner]:
    """Yields each scorer, recogniser and aligner of a study, once for each time that it is used."""
    for combination in study.combinations:
        for scorer, aligner in combination.scorers:
            yield scorer
            if aligner is not None:
                yield aligner
        if combination.recognizer_and_aligner:
            yield from combination.recognizer_and_aligner


def _entry_of(cfg: DictConfig, prefix: str) -> config.Entry:
    """Returns the entry of the part with this prefix.

    The user can rename a scorer: ``scorer=[small:sdd]`` runs ``sdd`` under the name ``small``. The
    entry then gets a further key, which holds the original name.
    """
    group, name = prefix.split(".")
    entry = config.entry(cfg, group, name)
    method = config.method_of(cfg, group, name)
    return entry if method == name else entry | {config.METHOD: method}


def _chosen_names(cfg: DictConfig) -> dict[str, list[str]]:
    """Returns the user's choices, under the keys ``aligners``, ``recognizers`` and ``scorers``."""
    names = {f"{group}s": config.selected(cfg, group) for group in config.PARTS}
    if names["scorers"] == [config.LOGGED_SCORER]:  # A log has no images to crop or to recognise.
        return names | {"aligners": [], "recognizers": []}
    return names


def _whole_config(cfg: DictConfig, entries: Mapping[str, config.Entry]) -> dict[str, Any]:
    """Returns the config as a dictionary, with a section for each part that the study really uses.

    The sections come from ``entries``, which is keyed by prefix. They include parts that the user
    did not name, such as the aligner that a recogniser uses by default. ``train_seed`` is left out
    if no setting refers to it, and ``threshold`` if it is not set.
    """
    whole = config.to_builtin(cfg) | {group: {} for group in config.PARTS} | _chosen_names(cfg)
    for prefix, entry in entries.items():
        group, name = prefix.split(".")
        whole[group][name] = entry
    if not config.uses_train_seed(cfg):
        del whole["train_seed"]
    if cfg.threshold is None:
        del whole["threshold"]
    return whole


def _study_settings(cfg: DictConfig, study: Study) -> dict[str, Any]:
    """Returns the settings for a study's record.

    They are the settings that can change a result and belong to no part, with three additions:

    - the hash of the calibration file (a stored quality threshold), in place of its path;
    - how the faces were cropped for each scorer and recogniser, under ``PREFIX.crops``;
    - the name of the recogniser that a scorer uses, if it is not the one under evaluation.
    """
    settings = records.run_settings(cfg) | _chosen_names(cfg)
    if not config.uses_train_seed(cfg):  # No setting holds ${train_seed}, so it has no effect.
        del settings["train_seed"]
    if cfg.threshold is None:  # The records of studies from before that setting lack it too.
        del settings["threshold"]
    del settings["calibration"]  # The file's content counts, and its path does not.
    if cfg.calibration:
        settings[f"calibration{HASH_SUFFIX}"] = sha256(Path(cfg.calibration))
    crops: dict[str, dict[str, object]] = defaultdict(dict)
    for combination in study.combinations:
        recognizer = None
        if combination.recognizer_and_aligner:
            recognizer, its_aligner = combination.recognizer_and_aligner
            key = f"recognizer.{recognizer.name}.crops"
            crops[key][combination.aligner] = records.crop_settings(its_aligner)
        for scorer, aligner in combination.scorers:
            if aligner:
                crops[f"scorer.{scorer.name}.crops"][aligner.name] = records.crop_settings(aligner)
            if scorer.recognizer is not None and scorer.recognizer is not recognizer:
                settings[f"scorer.{scorer.name}.recognizer"] = scorer.recognizer.name
    return settings | crops


def _about_scorer(cfg: DictConfig, built: BuiltPart) -> dict[str, Any]:
    """Returns a description of one scorer, to be saved with the results.

    MLflow names the scorer's run from it. The ``compare`` command uses it to find the models that
    differ only in their training seed, and to average their results.

    Returns:
        A dictionary with these keys.

        - ``name``: the scorer's name.
        - ``changed``: its settings that differ from its YAML file, apart from ``seed``.
        - ``recipe``: how its weights were trained, leaving out the seed, if that is known.
        - ``train_seed``: the seed of that training, if that is known.
        - ``templates``: its paths that hold a placeholder, as they were typed, such as
          ``runs/${train_seed}/model.ckpt``. They have nothing to do with a data set's templates.
    """
    name = built.part.name
    history = built.part.history
    defaults = config.defaults(cfg, "scorer", name)
    entry = config.entry(cfg, "scorer", name)
    as_typed: Any = OmegaConf.to_container(cfg.scorer[name])  # Placeholders are not filled in.
    changed = {}
    for key, value in as_typed.items():
        is_default = key in defaults and value == defaults[key]
        if not is_default and key not in ("seed", config.METHOD):
            changed[key] = entry[key]
    paths = {key: str(as_typed[key]) for key in built.paths}
    templates = {key: path for key, path in paths.items() if re.search(config.PLACEHOLDER, path)}
    # If the user gave a file of weights, take the training seed that is stored in that file.
    # Failing that, take the seed that fills a placeholder in the paths.
    train_seed = history.seed if "weights" in paths else None
    if train_seed is None:
        train_seed = _seed_in_paths(cfg, templates)
    return {
        "name": name,
        "changed": changed,
        "recipe": history.recipe.to_json() if history.recipe else None,
        "train_seed": train_seed,
        "templates": templates,
    }


def _seed_in_paths(cfg: DictConfig, paths: Mapping[str, str]) -> int | None:
    """Returns the seed that fills a placeholder in these paths, or ``None`` if no seed does.

    That is ``cfg.train_seed`` if a path holds ``${train_seed}``, and otherwise ``cfg.seed`` if a
    path holds ``${seed}``.
    """
    placeholders = re.findall(config.PLACEHOLDER, " ".join(paths.values()))
    for key in ("train_seed", "seed"):
        if key in placeholders:
            return cfg[key]
    return None


def holds_study(out: Path, current: StudyRun, overwrite: bool) -> bool:
    """Returns whether the results in a folder are from a study that equals ``current``.

    It does not check that all their files are still there. ``is_folder_intact`` does that.

    Args:
        out: The output folder.
        current: The study that is about to run, from ``describe_study``.
        overwrite: Whether another study in that folder may be replaced.

    Raises:
        UserError: If the folder holds another study, and ``overwrite`` is not set.
    """
    if not (out / MANIFEST).exists():
        return False
    about = Results.load(out, only=()).about
    differences = study_format.study_differences(about, out, current)
    if about["arithmetic"] != cache.VERSION:  # The stored results were computed in another way.
        # ``WEIGHTS`` is the kind of difference that is reported without its old and new values.
        differences.append(Difference("fiqa_lab's version", WEIGHTS))
    if differences and not overwrite:
        renamings = "".join(f"\n{note}" for note in retitling_notes(about))
        raise records.outdated_result_error(
            f"{out} holds a study that differs in {difference_names(differences)}."
            f"{changed_value_lines(differences)}{renamings}"
        )
    return not differences


def is_folder_intact(out: Path) -> bool:
    """Returns whether a folder still has every file that we wrote, with no CSV file edited."""
    written = load_record(out)  # the folder's list of its files, with their checksums
    if written is None:
        return False
    for name, checksum in written.files.items():
        is_intact = (
            is_unchanged(out, name, checksum) if name.endswith(".csv") else (out / name).exists()
        )
        if not is_intact:
            return False
    return True
