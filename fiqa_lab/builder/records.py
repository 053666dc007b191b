"""What the records of a study and of a training share: the data's hashes, and the settings."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig, open_dict
from pandas.util import hash_pandas_object

from fiqa_lab import config
from fiqa_lab.builder.data import load_dataset
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.provenance.differences import flattened
from fiqa_lab.core.provenance.fingerprint import BuiltPart, Fingerprint
from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError, redacted
from fiqa_lab.pipeline.photos import Photos

#: These say how or where a command runs, and change no result.
RUNTIME = {
    *("out", "overwrite", "reuse", "mlflow", "cache", "cache_features_gb"),
    *("batch_size", "workers", "memory_gb", "trainer"),
}
#: Keys of a data set's YAML that describe it, and keys that say where it lies.
DATASET_DESCRIPTIONS = ("about", "licence", "downloads", "usual_fmr", "_target_")
DATASET_PATHS = ("root", "path", "attributes")
#: Keys of a part's YAML that the settings for people to read leave out.
NOT_SHOWN = ("about", "kind", "range", "licence", "source", "_target_", "layouts")
#: How many images show whether two subsets were drawn from the same data set.
SAMPLED_IMAGES = 1000


@dataclass(frozen=True)
class DataHashes:
    """Hashes of a run's data set.

    Attributes:
        images: Of each image, with its simulated faults.
        content: Of all of those, and of the labels and pairs.
        columns: The names of the labels' columns, which ``content`` leaves out.
        source: Of the data before the seed drew a subset or faults, so the same for every seed.
    """

    images: list[bytes]
    content: str
    columns: list[str]
    source: str


def hash_data(cfg: DictConfig, dataset: Dataset) -> DataHashes:
    """Reads every image, and leaves the files' hashes in ``dataset`` to spare a second reading."""
    photos = Photos(dataset)
    dataset.hashes = photos.content
    content = _hash(photos.digests, dataset.images, dataset.pairs, dataset.templates)
    source = content
    if dataset.demo:  # which the seed simulates whole
        source = "demo"
    elif _is_subset(cfg):
        source = _hash_of_whole_set(cfg)
    elif dataset.degradation:
        source = _hash(photos.content, dataset.images.drop(columns="condition"), dataset.pairs)
    return DataHashes(photos.digests, content, list(dataset.images), source)


def _hash(images: Iterable[bytes], *tables: pd.DataFrame | None) -> str:
    digest = hashlib.sha256(b"".join(images))
    for table in tables:
        if table is not None:
            digest.update(hash_pandas_object(table, index=False).to_numpy().tobytes())
    return digest.hexdigest()[:16]


def _is_subset(cfg: DictConfig) -> bool:
    settings = flattened(config.to_builtin(cfg.dataset))
    return any(value for key, value in settings.items() if key.endswith("max_images"))


def _hash_of_whole_set(cfg: DictConfig) -> str:
    """Of all labels and pairs, but only a fixed sample of the images: a subset is to save time."""
    whole = cfg.copy()
    with open_dict(whole):
        whole.pop("degradation", None)
        for entry in (whole.dataset, *whole.dataset.get("parts", {}).values()):
            entry.max_images = None
    dataset = load_dataset(whole)
    step = -(-len(dataset) // SAMPLED_IMAGES)
    sample = dataset.select(np.arange(len(dataset)) % step == 0)
    return _hash(Photos(sample).content, dataset.images, dataset.pairs)


def run_settings(cfg: DictConfig) -> dict[str, Any]:
    """The settings that change a result, besides the parts' and the paths of the data."""
    skipped = {*RUNTIME, *config.PARTS, "model"}
    if cfg.groups is not None:
        skipped.add("usual_groups")
    settings = {key: value for key, value in config.to_builtin(cfg).items() if key not in skipped}
    settings["dataset"] = _without(settings["dataset"], (*DATASET_DESCRIPTIONS, *DATASET_PATHS))
    return flattened(settings)


def _without(dataset: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """A data set's settings less these, and likewise for each data set that it joins."""
    own = {key: value for key, value in dataset.items() if key not in keys}
    if "parts" in own:
        own["parts"] = {name: _without(part, keys) for name, part in own["parts"].items()}
    return own


def crop_settings(aligner: Aligner) -> dict[str, Any]:
    """A crop as a record holds it. Its detector is a part of its own."""
    return {"aligner": aligner.name, "box": aligner.box, "square": aligner.square}


def with_what_they_read(parts: Iterable[BuiltPart]) -> dict[str, BuiltPart]:
    """The parts, their probes and their detectors, each under its overrides' prefix."""
    found = {}
    for built in parts:
        for each in filter(None, (built, built.reads)):
            if not isinstance(each.part, Aligner):
                found[f"{each.fingerprint.kind}.{each.part.name}"] = each
    return found


def own_fingerprints(parts: Mapping[str, BuiltPart]) -> dict[str, Fingerprint]:
    """Each part's fingerprint less what it reads, which a record lists as a part of its own."""
    return {key: replace(built.fingerprint, reads=None) for key, built in parts.items()}


def readable_settings(
    cfg: DictConfig, record: RunRecord, entries: Mapping[str, config.Entry]
) -> dict[str, Any]:
    """A record by override, for people to read, with the paths and choices behind it.

    Args:
        entries: The config's entry for each part, by its overrides' prefix.
    """
    typed = {"dataset": _without(config.to_builtin(cfg.dataset), DATASET_DESCRIPTIONS)}
    for prefix, entry in entries.items():
        typed[prefix] = {key: value for key, value in entry.items() if key not in NOT_SHOWN}
    recorded = {key: value for key, value in record.flat().items() if ".crops." not in key}
    settings = flattened(typed) | recorded
    return {k: redacted(v) if isinstance(v, str) else v for k, v in settings.items()}


def outdated(what: str) -> UserError:
    """The refusal to replace a result that is not the one asked for."""
    return UserError(
        f"{what}\nAdd overwrite=true, which repeats only what is out of date, or choose another "
        "out=."
    )
