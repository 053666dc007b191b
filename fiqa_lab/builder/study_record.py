"""What a study records of what made it, and whether a folder holds that very study."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from fiqa_lab import config
from fiqa_lab.builder import records
from fiqa_lab.builder.parts import Builder
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.provenance.differences import WEIGHTS, Difference, names_of, values_of
from fiqa_lab.core.provenance.fingerprint import HASH, BuiltPart
from fiqa_lab.core.provenance.hashes import names_hash, sha256
from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.formats import study as study_format
from fiqa_lab.formats.study import StudyRun
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store import cache
from fiqa_lab.store.ownership import recorded, unchanged
from fiqa_lab.studies.results import MANIFEST, Results
from fiqa_lab.studies.study import Study


def describe_study(builder: Builder, study: Study) -> tuple[StudyRun, dict[str, Any]]:
    """The study's record, and the entries of ``Results.about`` that are known before it runs."""
    cfg, dataset = builder.cfg, study.protocol.dataset
    data = records.hash_data(cfg, dataset)
    used = [builder.built(part) for part in _parts(study)]
    parts = records.with_what_they_read(used)
    fingerprints = records.own_fingerprints(parts)
    record = RunRecord(fingerprints, data.content, data.columns, _settings(cfg, study))

    crops = [f"aligner.{built.part.name}" for built in used if isinstance(built.part, Aligner)]
    entries = {key: _entry(cfg, *key.split(".")) for key in (*parts, *crops)}
    settings = records.readable_settings(cfg, record, entries)
    whole_config = config.to_builtin(cfg) | {group: {} for group in config.PARTS} | _chosen(cfg)
    for key, entry in entries.items():
        group, name = key.split(".")
        whole_config[group][name] = entry
    if not config.uses_train_seed(cfg):
        del whole_config["train_seed"]

    scorers = [built for built in parts.values() if isinstance(built.part, Scorer)]
    names = names_hash(dataset.images["image"])
    about = {
        "title": cfg.dataset.get("title"),
        "data": {"hash": data.content, "source": data.source, "names": names},
        "record": record.to_json(),
        "settings": settings | {"calibration": cfg.calibration},
        "arithmetic": cache.VERSION,
        "scorers": {
            title: _about_scorer(cfg, built)
            for built in scorers
            for title in built.part.output_titles
        },
    }
    return StudyRun(record, whole_config, parts, dataset.templates is None), about


def _parts(study: Study) -> Iterator[Any]:
    """Every scorer, judge and aligner of the study."""
    for combination in study.combinations:
        for pair in (*combination.scorers, combination.judge or ()):
            yield from (part for part in pair if part is not None)


def _entry(cfg: DictConfig, group: str, name: str) -> config.Entry:
    """A part's entry, which for a scorer that the user named says which scorer it is."""
    entry, method = config.entry(cfg, group, name), config.method_of(cfg, group, name)
    return entry if method == name else entry | {config.METHOD: method}


def _chosen(cfg: DictConfig) -> dict[str, list[str]]:
    return {f"{group}s": config.selected(cfg, group) for group in config.PARTS}


def _settings(cfg: DictConfig, study: Study) -> dict[str, Any]:
    """The run's own settings, and which crops and recognisers each part was given."""
    settings = records.run_settings(cfg) | _chosen(cfg)
    if not config.uses_train_seed(cfg):
        del settings["train_seed"]
    if settings.pop("calibration"):
        settings[f"calibration{HASH}"] = sha256(Path(cfg.calibration))
    crops: dict[str, dict[str, Any]] = defaultdict(dict)
    for combination in study.combinations:
        judge = None
        if combination.judge:
            judge, aligner = combination.judge
            crops[f"recognizer.{judge.name}.crops"][combination.aligner] = records.crop_settings(
                aligner
            )
        for scorer, crop in combination.scorers:
            if crop:
                crops[f"scorer.{scorer.name}.crops"][crop.name] = records.crop_settings(crop)
            if scorer.recognizer not in (None, judge):
                settings[f"scorer.{scorer.name}.recognizer"] = scorer.recognizer.name
    return settings | crops


def _about_scorer(cfg: DictConfig, built: BuiltPart) -> dict[str, Any]:
    """What names a scorer in MLflow, and what tells ``compare`` its seeds."""
    name, history = built.part.name, built.part.history
    usual, entry = config.defaults(cfg, "scorer", name), config.entry(cfg, "scorer", name)
    as_typed: Any = OmegaConf.to_container(cfg.scorer[name])  # placeholders are not filled in
    changed = {
        key: entry[key]
        for key, value in as_typed.items()
        if key not in ("seed", config.METHOD) and (key not in usual or value != usual[key])
    }
    paths = {key: str(as_typed[key]) for key in built.paths}
    templates = {key: path for key, path in paths.items() if re.search(config.PLACEHOLDER, path)}
    train_seed = history.seed if "weights" in paths else None
    if train_seed is None:
        filled = re.findall(config.PLACEHOLDER, " ".join(templates.values()))
        train_seed = next((cfg[key] for key in ("train_seed", "seed") if key in filled), None)
    return {
        "name": name,
        "changed": changed,
        "recipe": history.recipe.to_json() if history.recipe else None,
        "train_seed": train_seed,
        "templates": templates,
    }


def holds_study(out: Path, now: StudyRun, overwrite: bool) -> bool:
    """Whether ``out`` holds this very study, even with files missing.

    Raises:
        UserError: If it holds another study, unless that may be overwritten.
    """
    if not (out / MANIFEST).exists():
        return False
    about = Results.load(out, only=()).about
    changed = study_format.differences(about, out, now)
    if about["arithmetic"] != cache.VERSION:
        changed.append(Difference("fiqa_lab's version", WEIGHTS))
    if changed and not overwrite:
        raise records.outdated(
            f"{out} holds a study that differs in {names_of(changed)}.{values_of(changed)}"
        )
    return not changed


def is_whole(out: Path) -> bool:
    """Whether every file that was written into ``out`` is there, and no table was edited."""
    record = recorded(out)
    return record is not None and all(
        unchanged(out, name, checksum) if name.endswith(".csv") else (out / name).exists()
        for name, checksum in record.files.items()
    )
