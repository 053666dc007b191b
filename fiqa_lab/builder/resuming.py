"""The folder that lets a killed training continue, on the same settings and the same data only."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.record import content_hash, outdated
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.tables import read_table
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.models.method import Method
from fiqa_lab.pipeline.photos import Photos
from fiqa_lab.settings import HARDWARE
from fiqa_lab.store import checkpoint, outputs
from fiqa_lab.store.cache import cache_key
from fiqa_lab.store.files import private, sha256
from fiqa_lab.store.ownership import passes
from fiqa_lab.store.tracking import Run
from fiqa_lab.studies.provenance import flat_settings

FORMAT = 2
WORK = "unfinished"
FILES = ("best.ckpt", "last.ckpt", "run.json")  # the last one shows that the others are ours
MAY_CHANGE = {"out", "overwrite", "reuse", "cache", "batch_size", "workers", "memory_gb", "mlflow"}
#: Where classes live is no setting.
WIRING = {"_target_", "labeller", "for_teacher"}


def _decisive(stored: config.Entry) -> config.Entry:
    """The settings that decide the model, out of a whole config."""
    model = config.model_settings(stored) | {"name": stored["model"]["name"]}
    own = model.get("labeller")
    model |= own if isinstance(own, dict) else {}
    if model.get("head_lr"):
        model.pop("head_lr_sum", None)
    trainer = {f"trainer.{k}": v for k, v in stored["trainer"].items() if k not in HARDWARE}
    settings = stored | {"model": {k: v for k, v in model.items() if k not in WIRING}}
    return flat_settings(settings) | trainer


def _contents(dataset: Dataset, method: Method, cfg: DictConfig) -> dict[str, str]:
    """Hashes of what the settings only point to."""
    teachers = [teacher.scorer.fingerprint for teacher in method.teachers]
    first, *further = (recognizer.fingerprint for recognizer in method.recognizers)
    named = config.named_files([config.model_settings(cfg), cfg.get("scorer")])
    return {
        "images": cache_key(b"".join(Photos(dataset).digests).hex()),
        "identities": cache_key(dataset.people().tolist()),
        "weights": cache_key(first, method.aligner.fingerprint, teachers + further),
        "model's files": cache_key([sha256(path) for path in named], method.code),
    }


def model_record(cfg: DictConfig, dataset: Dataset, method: Method) -> dict[str, str]:
    """``key`` stands for all that decides the model, and ``recipe`` for that less its seeds."""
    data = content_hash(dataset)  # first, as it keeps the files' hashes
    settings, contents = training_settings(cfg), _contents(dataset, method, cfg)
    unseeded = {key: value for key, value in settings.items() if key.rpartition(".")[2] != "seed"}
    weights = [recognizer.fingerprint for recognizer in method.recognizers]
    return {
        "dataset_hash": data,
        "key": cache_key(settings, contents, data),
        "recipe": _digest(unseeded, weights, method.code),
    }


def _digest(*parts: object) -> str:
    """Unlike a key of the cache, it outlasts a release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def training_settings(cfg: DictConfig) -> dict[str, Any]:
    return _decisive(config.to_builtin(cfg))


def is_trained(out: Path, key: str, overwrite: bool) -> bool:
    """Whether ``out`` holds this very model. One that is out of date goes only with consent."""
    if not (path := out / "model.ckpt").exists():
        return False
    content = checkpoint.read(path)
    done = checkpoint.is_ours(content) and content.get("provenance", {}).get("key") == key
    if not (done or overwrite):
        raise outdated(out, "a model of other settings, weights or data")
    return done


def _is_state(path: Path) -> bool:
    return {"run_id", "store", "config"} <= json.loads(path.read_bytes()).keys()


class Unfinished:
    """Takes up the killed run in an output folder, or makes way for a new one.

    Attributes:
        run_id: The MLflow run to continue, if it is in ``store``.
    """

    def __init__(
        self,
        output: outputs.FolderOutput,
        dataset: Dataset,
        method: Method,
        cfg: DictConfig,
        store: str,
        overwrite: bool,
    ) -> None:
        self.folder, self.run_id, self._unverified = output.path / WORK, None, False
        settings = {k: v for k, v in config.to_builtin(cfg).items() if k not in MAY_CHANGE}
        self._now = {"config": settings, "contents": _contents(dataset, method, cfg)}
        self._store, self._draft = store, output.draft
        outputs.refuse_inputs([self.folder / name for name in FILES], output.inputs)
        if not passes(_is_state, self.folder / "run.json"):
            if self.folder.is_file() or any(self.folder.glob("*")):
                raise UserError(
                    f"{self.folder} is not from fiqa_lab, and training needs that name for its "
                    "own work. Choose another out=."
                )
            return

        before = json.loads((self.folder / "run.json").read_bytes())
        if before.get("format", 1) > FORMAT:
            raise UserError(f"{self.folder} was written by a newer fiqa_lab. Upgrade to resume it.")
        changes = {
            "settings": _changed(_decisive(before["config"]), _decisive(settings)),
            "data": _changed(before.get("contents", self._now["contents"]), self._now["contents"]),
        }
        what = next((what for what, keys in changes.items() if keys), None)
        if what and self.resumes and not overwrite:
            raise UserError(
                f"{output.path} holds an unfinished run with other {what} "
                f"({first_few(changes[what], 8)}).\nRestore them to resume it, choose another "
                "out=, or add overwrite=true to start afresh."
            )
        if what or not self.resumes:
            self.remove()
            return
        self._unverified = "contents" not in before
        self.run_id = before["run_id"] if before["store"] == store else None

    @property
    def resumes(self) -> bool:
        return (self.folder / "last.ckpt").exists()

    def confirm(self, labels: pd.DataFrame | None) -> None:
        """Format 1 has no hashes of its data, so only its labels can show that it is the same."""
        if self._unverified and not passes(_same_labels, self.folder.parent / "labels.csv", labels):
            raise UserError(
                f"Nothing shows that the run in {self.folder} saw these images and no others.\n"
                "Finish it with fiqa_lab 0.2.0, or delete that folder to start afresh."
            )

    def mark(self, run: Run) -> None:
        state = {"format": FORMAT, "run_id": run.id, "store": self._store} | self._now
        (self._draft / "run.json").write_text(json.dumps(state))
        (self._draft / "run.json").replace(private(self.folder) / "run.json")

    def remove(self) -> None:
        outputs.remove(self.folder, FILES)


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A setting that a release has added is no change while it is off."""
    shared = [key for key in before if key in now and before[key] != now[key]]
    return shared + [
        k for k, value in (before | now).items() if value and (k in before) != (k in now)
    ]


def _same_labels(path: Path, labels: pd.DataFrame) -> bool:
    saved = read_table(path, ["image", "label"])
    return list(saved.cells["image"]) == list(labels["image"]) and np.allclose(
        saved.numbers("label", required=False), labels["label"], atol=1e-3, equal_nan=True
    )
