"""A training's folder: the state of a killed run, and whether a stored run is the one at hand.

``run.json`` of format 3 holds the run's record. Format 2 holds its config and four hashes, and
format 1 its config alone. A finished model of 0.3.0 holds one hash of everything.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from fiqa_lab.core.provenance.differences import (
    CODE,
    DATA,
    WEIGHTS,
    Difference,
    differing,
    flattened,
)
from fiqa_lab.core.provenance.fingerprint import OWN_CODE, BuiltPart, digest
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.errors import UserError
from fiqa_lab.formats import released

FORMAT = 3
LABELS_FORMAT = 1
HARDWARE = ("accelerator", "devices", "num_nodes", "strategy")
#: The versions of the cache that went into the hashes of format 2.
CACHE_VERSIONS = (released.CACHE_VERSION, 3)


@dataclass(frozen=True)
class TrainingRun:
    """The training at hand: its record, and what earlier formats knew a training by.

    Attributes:
        config: The whole of it, resolved.
        defaults: Of the model's settings, as its classes have them.
        images: The hash of each image with its simulated faults.
        people: Each image's person, as a number.
    """

    record: RunRecord
    config: Mapping[str, Any]
    defaults: Mapping[str, Any]
    recognizers: list[BuiltPart]
    aligner: BuiltPart
    teachers: list[BuiltPart]
    images: list[bytes]
    people: np.ndarray


@dataclass(frozen=True)
class KilledRun:
    """A training that did not finish, set against the one at hand.

    Attributes:
        run_id: Its MLflow run, which is in ``store``.
        differences: What has changed since it began.
        labels: Where its record says nothing of its data, the labels that it saved instead.
    """

    run_id: str
    store: str
    differences: list[Difference]
    labels: Path | None = None

    def confirm(self, labels: pd.DataFrame | None) -> None:
        """Refuses to resume unless the data is known, or gives the labels that it gave then."""
        if self.labels and not _same_labels(self.labels, labels):
            raise UserError(
                f"Nothing shows that the run in {self.labels.parent} saw these images and no "
                "others.\nFinish it with fiqa_lab 0.2.0, or delete its folder 'unfinished' to "
                "start afresh."
            )


def state_text(run_id: str, store: str, record: RunRecord) -> str:
    """The content of ``run.json``."""
    state = {"format": FORMAT, "run_id": run_id, "store": store, "record": record.to_json()}
    return json.dumps(state)


def is_state(path: Path) -> bool:
    keys = json.loads(path.read_bytes()).keys()
    return {"run_id", "store"} <= keys and bool({"record", "config"} & keys)


def load_killed(path: Path, now: TrainingRun) -> KilledRun:
    """Reads ``run.json`` of any format."""
    state = json.loads(path.read_bytes())
    version, labels = state.get("format", 1), None
    if version > FORMAT:
        raise UserError(f"{path.parent} was written by a newer fiqa_lab. Upgrade to resume it.")
    if version == FORMAT:
        differences = RunRecord.from_json(state["record"]).differences(now.record)
    else:
        differences = _changed_settings(state["config"], now)
        if version == 1:
            labels = path.parents[1] / "labels.csv"
        elif not differences:  # a changed setting would change the hashes too
            differences = _changed_contents(state["contents"], now)
    return KilledRun(state["run_id"], state["store"], differences, labels)


def finished_differences(
    checkpoint: Mapping[str, Any], folder: Path, now: TrainingRun
) -> list[Difference]:
    """What has changed since the model in ``folder`` was trained."""
    if checkpoint["record"]:
        return RunRecord.from_json(checkpoint["record"]).differences(now.record)
    provenance = checkpoint["provenance"]
    if "key" not in provenance:
        return [Difference("a release that did not record them", WEIGHTS)]
    config = now.config
    if (folder / "config.yaml").exists():
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
    if changed := _changed_settings(config, now):
        return changed
    if provenance["dataset_hash"] != now.record.data:
        return [Difference("the data", DATA)]
    if provenance["key"] == released.key(_settings(config), _contents(now), now.record.data):
        return []
    if provenance["recognizer_sha256"] != now.recognizers[0].fingerprint.files.get("weights"):
        return [Difference(f"the file of recognizer.{provenance['recognizer']}.weights", WEIGHTS)]
    if config is now.config:
        return [Difference("its config.yaml is gone, and would tell which", WEIGHTS)]
    return [_files_or_code(now, list(now.record.parts))]


def recipe_summary(now: TrainingRun) -> str:
    """0.3.0's hash of a training without its seeds, so that its models and ours can be seeds."""
    settings = {k: v for k, v in _settings(now.config).items() if k.rpartition(".")[2] != "seed"}
    recognizers = list(map(released.description, now.recognizers))
    return digest(settings, recognizers, released.code(now.record.parts["model"].files))


def _model(config: Mapping[str, Any]) -> dict[str, Any]:
    """The chosen preset's settings under the model's own."""
    model = {k: v for k, v in config["model"].items() if k not in ("name", "about", "kind")}
    preset = model.pop("presets", {config["preset"]: {}})[config["preset"]]
    settings = preset | model
    model.pop("fine_tuning", None)
    fine_tuning = settings.pop("fine_tuning", {})
    return settings | fine_tuning | model if settings.get("opinions") else settings


def _decisive_model(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those, with the labeller's and without the classes' paths."""
    model = _model(config) | {"name": config["model"]["name"]}
    if isinstance(model.get("labeller"), dict):
        model |= model["labeller"]
    if model.get("head_lr"):
        model.pop("head_lr_sum", None)
    return {k: v for k, v in model.items() if k not in ("_target_", "labeller", "for_teacher")}


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that 0.3.0 hashed."""
    trainer = {f"trainer.{k}": v for k, v in config["trainer"].items() if k not in HARDWARE}
    return released.flat_settings({**config, "model": _decisive_model(config)}) | trainer


def _changed_settings(before: Mapping[str, Any], now: TrainingRun) -> list[Difference]:
    """Compares two configs. A setting that one of them lacks has its default there."""

    def complete(config: Mapping[str, Any]) -> dict[str, Any]:
        settings = _settings(config) | flattened(
            {**now.defaults, **_decisive_model(config)}, "model"
        )
        if all("labeller" in _model(each) for each in (before, now.config)):
            settings["model.labeller"] = _model(config)["labeller"]
        if "kind" in now.defaults:
            settings["model.kind"] = config["model"].get("kind", now.defaults["kind"])
        for built in (*now.recognizers, *now.teachers):
            settings |= released.hidden_settings(built, config)
        return {key: value for key, value in settings.items() if value is not None}

    return differing(complete(before), complete(now.config))


def _contents(now: TrainingRun, version: int = released.CACHE_VERSION) -> dict[str, str]:
    """The four hashes of what the settings only point to."""
    first, *further = map(released.description, now.recognizers)
    teachers = list(map(released.description, now.teachers))
    named = released.named_files([_model(now.config), now.config.get("scorer")])
    values = {
        "images": [b"".join(now.images).hex()],
        "identities": [now.people.tolist()],
        "weights": [first, released.description(now.aligner), teachers + further],
        "model's files": [list(map(sha256, named)), released.code(now.record.parts["model"].files)],
    }
    return {name: released.key(*each, version=version) for name, each in values.items()}


def _changed_contents(before: Mapping[str, str], now: TrainingRun) -> list[Difference]:
    candidates = [_contents(now, version) for version in CACHE_VERSIONS]
    changed = [name for name in before if all(before[name] != each[name] for each in candidates)]
    others = [key for key in now.record.parts if key != "model"]
    words = {
        "images": Difference("the images", DATA),
        "identities": Difference("the identities", DATA),
        "weights": _files_or_code(now, others),
        "model's files": _files_or_code(now, ["model"]),
    }
    return [words[name] for name in changed]


def _files_or_code(now: TrainingRun, parts: list[str]) -> Difference:
    """For a hash that stands for several parts' files and code, and cannot tell which changed."""
    if plug_ins := [key for key in parts if OWN_CODE in now.record.parts[key].files]:
        return Difference(f"the code of {' or '.join(plug_ins)}, or a file that is read", CODE)
    return Difference("a file that is read, such as weights", WEIGHTS)


def _same_labels(path: Path, labels: pd.DataFrame | None) -> bool:
    if labels is None or not path.exists():
        return False
    saved = pd.read_csv(path, dtype={"image": str})
    return list(saved["image"]) == list(labels["image"]) and np.allclose(
        saved["label"], labels["label"], atol=1e-3, equal_nan=True
    )
