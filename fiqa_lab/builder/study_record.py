"""Makes the record of a study (one run of ``eval``), and compares it with a folder of results.

The record holds all that decides the study's results: a hash of its data, its own settings, and the
fingerprint (the settings and files' hashes) of each part, that is, each scorer, recogniser and
detector. A part is filed under the prefix of its overrides, such as ``scorer.sdd``.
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
from fiqa_lab.studies.study import Study


def describe_study(builder: Builder, study: Study) -> tuple[StudyRun, dict[str, Any]]:
    """Describes a study before it runs. This reads every image, to hash it.

    Returns:
        The study's record with its config and its parts, to compare with an earlier study; and the
        entries of ``Results.about``, the description that is saved with the results, that are known
        at this point.
    """
    cfg = builder.cfg
    dataset = study.protocol.dataset
    hashes = records.hash_data(cfg, dataset)
    used = [builder.built_part(part) for part in _parts_of(study)]
    parts = records.parts_for_record(used)
    fingerprints = records.fingerprints_for_record(parts)
    record = RunRecord(fingerprints, hashes.content, hashes.columns, _study_settings(cfg, study))

    aligners = [f"aligner.{built.part.name}" for built in used if isinstance(built.part, Aligner)]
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
            "source": hashes.source,
            "names": names_hash(dataset.images["image"]),
        },
        "record": record.to_json(),
        "settings": settings | {"calibration": cfg.calibration},
        "arithmetic": cache.VERSION,  # It rises when a release computes its figures differently.
        "scorers": scorers,
    }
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
    """Returns a part's settings in the config.

    If the user gave a scorer a name of their own, as in ``scorer=[small:sdd]``, they also say which
    scorer it is.
    """
    group, name = prefix.split(".")
    entry = config.entry(cfg, group, name)
    method = config.method_of(cfg, group, name)
    return entry if method == name else entry | {config.METHOD: method}


def _chosen_names(cfg: DictConfig) -> dict[str, list[str]]:
    """Returns the user's choices, under the keys ``aligners``, ``recognizers`` and ``scorers``."""
    return {f"{group}s": config.selected(cfg, group) for group in config.PARTS}


def _whole_config(cfg: DictConfig, entries: Mapping[str, config.Entry]) -> dict[str, Any]:
    """Returns the config with the settings of just the parts in use, taken from ``entries``.

    Those include parts that the user did not choose, such as a network's own aligner.
    """
    whole = config.to_builtin(cfg) | {group: {} for group in config.PARTS} | _chosen_names(cfg)
    for prefix, entry in entries.items():
        group, name = prefix.split(".")
        whole[group][name] = entry
    if not config.uses_train_seed(cfg):
        del whole["train_seed"]
    return whole


def _study_settings(cfg: DictConfig, study: Study) -> dict[str, Any]:
    """Returns the settings for a study's record.

    They are the run's own settings, the crops that each part saw, and the recogniser of any scorer
    that reads another one than the recogniser under evaluation.
    """
    settings = records.run_settings(cfg) | _chosen_names(cfg)
    if not config.uses_train_seed(cfg):
        del settings["train_seed"]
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
    """Returns what MLflow needs to name a scorer's run, and ``compare`` needs to average its seeds.

    Returns:
        ``name``, the scorer's name; ``changed``, its settings that differ from its YAML file;
        ``recipe``, how its checkpoint was trained apart from the seed; ``train_seed``, that seed;
        and ``templates``, its paths that hold a placeholder such as ``${seed}``, as they were
        typed.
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
    """Returns the seed that fills the paths' ``${train_seed}``, or else their ``${seed}``."""
    placeholders = re.findall(config.PLACEHOLDER, " ".join(paths.values()))
    for key in ("train_seed", "seed"):
        if key in placeholders:
            return cfg[key]
    return None


def holds_study(out: Path, current: StudyRun, overwrite: bool) -> bool:
    """Returns whether a folder holds the results of this very study, even with some files missing.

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
    if about["arithmetic"] != cache.VERSION:
        differences.append(Difference("fiqa_lab's version", WEIGHTS))
    if differences and not overwrite:
        raise records.outdated_result_error(
            f"{out} holds a study that differs in {difference_names(differences)}."
            f"{changed_value_lines(differences)}"
        )
    return not differences


def is_folder_intact(out: Path) -> bool:
    """Returns whether a folder still has every file written into it, with no table edited."""
    written = load_record(out)
    if written is None:
        return False
    for name, checksum in written.files.items():
        is_intact = (
            is_unchanged(out, name, checksum) if name.endswith(".csv") else (out / name).exists()
        )
        if not is_intact:
            return False
    return True
