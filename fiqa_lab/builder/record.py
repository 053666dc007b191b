"""What a study records of its settings and inputs, for MLflow, for ``compare`` and for reruns."""

import hashlib
import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from pandas.util import hash_pandas_object

from fiqa_lab import config
from fiqa_lab.builder.parts import Builder
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.pipeline.photos import Photos
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store import checkpoint
from fiqa_lab.store.cache import VERSION, cache_key
from fiqa_lab.store.files import sha256
from fiqa_lab.studies.provenance import HASH, below, flat_settings, names_hash
from fiqa_lab.studies.results import MANIFEST, Results
from fiqa_lab.studies.study import Study


def study_record(builder: Builder, study: Study) -> dict[str, Any]:
    """The entries of ``Results.about`` that are known before the study runs."""
    cfg, dataset = builder.cfg, study.protocol.dataset
    scorers = {s.name: s for each in study.combinations for s, _ in each.scorers}
    settings = _settings(cfg, study)
    return {
        "title": cfg.dataset.get("title"),
        "data": {"hash": content_hash(dataset), "names": names_hash(dataset.images["image"])},
        "settings": settings,
        "arithmetic": VERSION,
        "scorers": {
            title: _of_scorer(cfg, scorer, below(settings, f"scorer.{name}"))
            for name, scorer in scorers.items()
            for title in scorer.output_titles
        },
    }


def content_hash(dataset: Dataset) -> str:
    """Of the pixels as they are scored, so with any simulated fault, and of labels and pairs."""
    photos = Photos(dataset)
    dataset.hashes = photos.content  # spares the study a second reading
    digest = hashlib.sha256(b"".join(photos.digests))
    for table in (dataset.images, dataset.pairs, dataset.templates):
        if table is not None:
            digest.update(hash_pandas_object(table, index=False).to_numpy().tobytes())
    return digest.hexdigest()[:16]


def _settings(cfg: DictConfig, study: Study) -> dict[str, Any]:
    """With those of the parts that are only implied, and the hash of every file that is read."""
    recipes: dict[tuple[str, str], dict[str, Any]] = {}
    for each in study.combinations:
        parts: list[tuple[Any, Any]] = [*each.scorers, *filter(None, [each.judge])]
        for part, aligner in parts:
            group = "scorer" if isinstance(part, Scorer) else "recognizer"
            recipes[group, part.name] = part.fingerprint
            if probe := getattr(part, "recognizer", None):
                recipes["recognizer", probe.name] = probe.fingerprint
            if aligner:
                detector = config.load("aligner", aligner.name).get("detector", aligner.name)
                recipes["aligner", aligner.name] = {}
                recipes["aligner", detector] = aligner.detector.fingerprint
    tree = config.to_builtin(cfg) | {group: {} for group in config.PARTS}
    for (group, name), recipe in recipes.items():
        entry = tree[group][name] = config.entry(cfg, group, name)
        if method := (cfg.get(group) or {}).get(name, {}).get(config.METHOD):
            entry[config.METHOD] = method
        if "weights" in recipe:
            entry[f"weights{HASH}"] = recipe["weights"]
        if code := [recipe[key] for key in ("code", "imports", "weights_data") if key in recipe]:
            entry[f"code{HASH}"] = cache_key(code)
    if "${train_seed}" not in str(OmegaConf.to_container(cfg)):
        del tree["train_seed"]
    settings = flat_settings(tree) | {f"{g}s": config.selected(cfg, g) for g in config.PARTS}
    for key, value in list(settings.items()):
        # A data set's own files are in its hash, and may be gigabytes.
        if isinstance(value, str) and not key.startswith("dataset."):
            for path in config.named_files(value):
                settings.setdefault(f"{key}{HASH}", sha256(path))
    return settings


def _of_scorer(cfg: DictConfig, scorer: Scorer, settings: dict[str, Any]) -> dict[str, Any]:
    """``origin`` is shared by checkpoints that differ by the seed of their training alone."""
    usual = config.defaults(cfg, "scorer", scorer.name)
    written: Any = OmegaConf.to_container(cfg.scorer[scorer.name])
    changed = {
        key: value
        for key, value in settings.items()
        if key in usual and key != "seed" and written[key] != usual[key]
    }
    found = {"name": scorer.name, "changed": changed, "origin": None, "train_seed": None}
    if scorer.history.run_id and settings.get("weights"):
        made = checkpoint.read(Path(settings["weights"])).get("provenance", {})
        found |= {"origin": made.get("recipe"), "train_seed": made.get("seed")}
    for template in (str(written[key]) for key in changed if f"{key}{HASH}" in settings):
        if filled := re.findall(config.PLACEHOLDER, template):
            found["origin"] = template
            seeds = [cfg[key] for key in ("train_seed", "seed") if key in filled]
            if seeds and found["train_seed"] is None:
                found["train_seed"] = seeds[0]
    return found


def is_done(out: Path, record: dict[str, Any], overwrite: bool) -> bool:
    """Whether ``out`` holds this very study. One that is out of date goes only with consent."""
    if not (out / MANIFEST).exists():
        return False
    before = Results.load(out, only=()).about
    settings = before["settings"], record["settings"]
    changed = [
        key.removesuffix(HASH)
        for key in {**settings[0], **settings[1]}
        if settings[0].get(key) != settings[1].get(key)
    ]
    if before["data"] != record["data"]:
        changed.append("the data")
    if before.get("arithmetic") != record["arithmetic"]:
        changed.append("fiqa_lab's version")
    if changed and not overwrite:
        raise outdated(out, f"a study that differs in {first_few(dict.fromkeys(changed))}")
    return not changed


def outdated(out: Path, what: str) -> UserError:
    return UserError(
        f"{out} holds {what}.\nAdd overwrite=true, which repeats only what is out of date, or "
        "choose another out=."
    )
