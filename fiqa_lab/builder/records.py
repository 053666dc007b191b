"""Helps to make the record of a run, whether that is a study (a run of ``eval``) or a training.

A record holds all that decides the run's results, so that a rerun can compare records and tell
whether its work is done already. It has hashes of the data, the run's own settings, and a
fingerprint of each part.

A part is a scorer (a quality method), a recogniser (a face recognition network) or a face detector.
Its fingerprint is its settings and the hashes of its files. The record lists a part under its
prefix, which is how the part's settings start: ``scorer.sdd`` for ``scorer.sdd.weights=FILE``.

A ``BuiltPart`` holds the object itself in ``part``, its ``fingerprint``, and in ``reads`` any other
part that it depends on. Some scorers depend on a recogniser, and an aligner (a way to crop faces)
depends on a detector.
"""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig, open_dict
from pandas.util import hash_pandas_object

from fiqa_lab import config
from fiqa_lab.builder.data import DatasetsRead, load_dataset
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.hash_list import HashList
from fiqa_lab.core.provenance.differences import flatten_settings
from fiqa_lab.core.provenance.fingerprint import BuiltPart, Fingerprint
from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError, redacted
from fiqa_lab.pipeline.photos import Photos

#: The options that say how or where a command runs, and change no result.
RUNTIME_OPTIONS = {
    *("out", "overwrite", "reuse", "mlflow", "cache", "cache_features_gb"),
    *("batch_size", "workers", "memory_gb", "trainer", "costs"),
}
#: The keys of a data set's YAML file that only describe it, or name its reader.
DATASET_DESCRIPTIONS = ("about", "licence", "downloads", "usual_fmr", "_target_")
#: The keys of a data set's YAML file that say where its files lie.
DATASET_PATHS = ("root", "path", "attributes")
#: The keys of a part's YAML file that ``readable_settings`` leaves out.
HIDDEN_PART_KEYS = ("about", "kind", "range", "licence", "source", "_target_", "layouts")
#: The most images that are hashed to tell whether two subsets were drawn from the same data set.
SAMPLED_IMAGES = 1000
#: How many hexadecimal digits of a data set's hash are kept.
HASH_LENGTH = 16
#: A table is hashed this many rows at a time, since hashing copies its text.
ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class DataHashes:
    """The hashes of a run's data set.

    Attributes:
        images: A hash for each image. It covers the file, any fault (such as blur) that is
            simulated on the image, and the face's position if the data set supplies that.
        content: One hash of all those images, their labels, and any list of pairs to compare.
        columns: The column names of the table of images, such as ``identity`` and ``sex``. They
            are kept because ``content`` covers only the table's cells.
        source: A hash of the data before any random step: before a subset was drawn, and before
            faults were simulated. So two runs that differ only in their seed have the same
            ``source``, even if their ``content`` differs.
    """

    images: Sequence[bytes]
    content: str
    columns: list[str]
    source: str


def hash_data(
    cfg: DictConfig, dataset: Dataset, read_before: DatasetsRead, remember: bool = False
) -> DataHashes:
    """Returns the hashes of a data set, for which it reads every image.

    It also stores each file's hash in ``dataset.hashes``, so that later steps need not hash it
    again. ``read_before`` is as in ``load_dataset``. With ``remember``, the files' hashes are
    cached, and a file that has not changed since an earlier run is not read.
    """
    photos = Photos(dataset, remember)
    dataset.hashes = photos.file_hashes
    # ``digests`` are the hashes that ``DataHashes.images`` describes. ``templates`` says which
    # images are pooled and compared as one, in the data sets that do so.
    content = _combined_hash(photos.digests, dataset.images, dataset.pairs, dataset.templates)
    if dataset.source_id:  # A generated data set, such as the demo, names its own source.
        source = dataset.source_id
    elif _is_subset(cfg):
        source = _hash_of_whole_set(cfg, read_before, remember)
    elif dataset.degradation:
        labels = dataset.images.drop(columns="condition")  # That column names each image's fault.
        source = _combined_hash(photos.file_hashes, labels, dataset.pairs)
    else:
        source = content
    return DataHashes(photos.digests, content, list(dataset.images), source)


def _combined_hash(image_hashes: HashList, *tables: pd.DataFrame | None) -> str:
    """Returns one hash of the images' hashes and of the cells of any tables."""
    digest = hashlib.sha256(image_hashes.joined)
    for table in tables:
        if table is None:
            continue
        for start in range(0, len(table), ROWS_AT_ONCE):
            rows = table.iloc[start : start + ROWS_AT_ONCE]
            digest.update(hash_pandas_object(rows, index=False).to_numpy().tobytes())
    return digest.hexdigest()[:HASH_LENGTH]


def _is_subset(cfg: DictConfig) -> bool:
    """Returns whether ``max_images`` is set for the data set, or for any that it is joined from."""
    settings = flatten_settings(config.to_builtin(cfg.dataset))
    return any(value for key, value in settings.items() if key.endswith("max_images"))


def _hash_of_whole_set(cfg: DictConfig, read_before: DatasetsRead, remember: bool) -> str:
    """Returns a hash of the data set that a subset was drawn from, without any simulated faults.

    It covers all labels and pairs, but at most ``SAMPLED_IMAGES`` evenly spaced images. The user
    asked for a subset to save time, and reading every image would undo that saving.
    """
    whole_cfg = cfg.copy()
    with open_dict(whole_cfg):  # This allows keys to be removed from the config.
        whole_cfg.pop("degradation", None)
        # A data set that is joined from several has their settings under the key ``parts``.
        for settings in (whole_cfg.dataset, *whole_cfg.dataset.get("parts", {}).values()):
            settings.max_images = None
    dataset = load_dataset(whole_cfg, read_before)
    spacing = math.ceil(len(dataset) / SAMPLED_IMAGES)
    sample = dataset.select(np.arange(len(dataset)) % spacing == 0)
    return _combined_hash(Photos(sample, remember).file_hashes, dataset.images, dataset.pairs)


def run_settings(cfg: DictConfig) -> dict[str, Any]:
    """Returns the run's settings that can change a result, under keys such as ``dataset.split``.

    The settings of the parts, and of any model that is trained, are left out, as their fingerprints
    hold those. So are the paths of the data, as the data's hashes are recorded instead.
    """
    skipped = {*RUNTIME_OPTIONS, *config.PARTS, "model"}
    # ``groups`` names the attributes, such as sex, by which results are broken down.
    # ``usual_groups`` is only its default, and so has no effect once the user sets ``groups``.
    if cfg.groups is not None:
        skipped.add("usual_groups")
    settings = {key: value for key, value in config.to_builtin(cfg).items() if key not in skipped}
    settings["dataset"] = _without_keys(
        settings["dataset"], (*DATASET_DESCRIPTIONS, *DATASET_PATHS)
    )
    return flatten_settings(settings)


def has_default_settings(command: str, cfg: DictConfig) -> bool:
    """Returns whether a command's config is the default, but for its seed and how it runs."""
    defaults = config.compose(command, [f"seed={cfg.seed}"])
    chosen = _without_keys(config.to_builtin(cfg), RUNTIME_OPTIONS)
    return chosen == _without_keys(config.to_builtin(defaults), RUNTIME_OPTIONS)


def _without_keys(dataset: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """Returns a data set's settings without these keys.

    A data set that is joined from several has their settings under the key ``parts``, and the keys
    are removed there too.
    """
    kept = {key: value for key, value in dataset.items() if key not in keys}
    if "parts" in kept:
        kept["parts"] = {name: _without_keys(part, keys) for name, part in kept["parts"].items()}
    return kept


def crop_settings(aligner: Aligner) -> dict[str, object]:
    """Returns the settings by which an aligner crops a face, without those of its detector.

    ``box`` is the crop's size as a multiple of the detected box, or ``None`` if the face is aligned
    by its landmarks. ``square`` says whether that box is cut to a square instead of stretched.
    """
    return {"aligner": aligner.name, "box": aligner.box, "square": aligner.square}


def parts_for_record(parts: Iterable[BuiltPart]) -> dict[str, BuiltPart]:
    """Returns the parts to list in a record, by prefix, given scorers, recognisers and aligners.

    A scorer's recogniser is listed besides the scorer, and an aligner's detector is listed instead
    of the aligner. For instance, the scorer ``norm`` alone might give the keys ``scorer.norm`` and
    ``recognizer.arcface``.
    """
    by_prefix = {}
    for part in parts:
        for built in (part, part.reads):
            if built and not isinstance(built.part, Aligner):
                by_prefix[f"{built.fingerprint.kind}.{built.part.name}"] = built
    return by_prefix


def fingerprints_for_record(parts: Mapping[str, BuiltPart]) -> dict[str, Fingerprint]:
    """Returns each part's fingerprint, by prefix, with its field ``reads`` emptied.

    That field holds the fingerprint of a scorer's recogniser, which the record has under the
    recogniser's own prefix already.
    """
    return {prefix: replace(built.fingerprint, reads=None) for prefix, built in parts.items()}


def readable_settings(
    cfg: DictConfig, record: RunRecord, entries: Mapping[str, config.Entry]
) -> dict[str, Any]:
    """Returns a run's settings for people to read, under keys such as ``dataset.root``.

    They are the record's settings and hashes, plus what a record leaves out, such as the paths of
    the data and of the weights. Passwords are taken out of any URL.

    Args:
        cfg: The run's config.
        record: The run's record.
        entries: Each part's settings in the config, by prefix.
    """
    configured = {"dataset": _without_keys(config.to_builtin(cfg.dataset), DATASET_DESCRIPTIONS)}
    for prefix, entry in entries.items():
        configured[prefix] = {key: entry[key] for key in entry if key not in HIDDEN_PART_KEYS}
    # Leave out the record's ``crops`` keys, which say how the faces were cropped for each network.
    recorded = {key: value for key, value in record.flat().items() if ".crops." not in key}
    settings = flatten_settings(configured) | recorded
    return {
        key: redacted(value) if isinstance(value, str) else value for key, value in settings.items()
    }


def outdated_result_error(explanation: str) -> UserError:
    """Returns the error for an output folder that holds another result than the one asked for.

    Args:
        explanation: A sentence on what differs. The advice on what to do is added to it.
    """
    return UserError(
        f"{explanation}\nAdd overwrite=true, which repeats only what is out of date, or choose "
        "another out=."
    )
