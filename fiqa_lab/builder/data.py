"""The data set that a config names, and the files that a command reads."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.sources import imported
from fiqa_lab.config import checks
from fiqa_lab.config.options import Count
from fiqa_lab.data import labels
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.degrade import Degradation
from fiqa_lab.data.inputs import from_input
from fiqa_lab.data.joined import join
from fiqa_lab.errors import UserError
from fiqa_lab.studies.sharing import OWN_DATA, shared_title

SHARED = ("attributes", "split", "max_images")


def load_dataset(cfg: DictConfig) -> Dataset:
    settings = config.to_builtin(cfg.dataset)
    if parts := settings.get("parts"):
        dataset = join(
            {
                name: _read(
                    cfg, own | {k: own[k] or settings[k] for k in SHARED}, f"dataset.{name}"
                )
                for name, own in parts.items()
            }
        )
    else:
        dataset = _read(cfg, settings, "dataset")
    if cfg.get("degradation"):
        if dataset.read is None:
            raise UserError("A degradation needs images, and this data set has none.")
        faults = checks.arguments(Degradation, config.to_builtin(cfg.degradation), "degradation")
        dataset = labels.degraded(dataset, Degradation(**faults, seed=cfg.seed))
    return dataset


def _read(cfg: DictConfig, settings: config.Entry, where: str) -> Dataset:
    attributes, split, most = (settings.pop(key) for key in SHARED)
    most = checks.checked(Count | None, most, f"{where}.max_images")
    try:
        if cfg.get("input"):
            dataset = from_input(cfg.input)
        else:
            reader = imported(settings.pop("_target_"))
            own = {
                k: v
                for k, v in settings.items()
                if k not in {"name", "about", "title", "usual_fmr"}
            }
            dataset = reader(**checks.arguments(reader, own, "dataset"))
        dataset = labels.label(dataset, attributes)
        if split:
            dataset = labels.split(dataset, split)
    except UserError as error:  # readers name their settings as if they were alone
        error.args = (
            re.sub(rf"\bdataset(?=\.({'|'.join([*settings, *SHARED])})\b)", where, str(error)),
        )
        raise
    if most and most < len(dataset):
        pairing = None if "model" in cfg else cfg.pairs.name  # a training compares no list
        dataset = labels.subset(dataset, most, cfg.pairs.max_per_identity, cfg.seed, pairing)
    return dataset


def dataset_name(cfg: DictConfig) -> str:
    """Without any path, for files that are handed on."""
    return str(
        cfg.dataset.get("title") or " and ".join(cfg.dataset.get("parts") or [cfg.dataset.name])
    )


def dataset_title(cfg: DictConfig, local: bool = True) -> str:
    """The user's title, or a public set's name, or the end of the path of one's own.

    Unless it is for ``local`` use, a code stands for that end.
    """
    path = cfg.dataset.get("path") or cfg.dataset.get("root")
    if cfg.dataset.name in OWN_DATA and path and not cfg.dataset.get("title"):
        end = "/".join(Path(path).resolve().parts[1:][-2:])
        return end if local else shared_title(end)
    return dataset_name(cfg)


def training_words(cfg: DictConfig, dataset: Dataset) -> str:
    """How ``train`` would name this data set's ``train`` people, if a study has none of them."""
    if not dataset.read or str(cfg.dataset.split).lower() != "test":
        return ""
    settings = {"dataset": cfg.dataset.name}
    for group, name in (
        ("dataset", cfg.dataset.name),
        ("recognizer", config.selected(cfg, "recognizer")[0]),
    ):
        usual, key = (
            config.load(group, name),
            "dataset" if group == "dataset" else f"{group}.{name}",
        )
        own = (
            config.to_builtin(cfg.dataset) if group == "dataset" else config.entry(cfg, group, name)
        )
        settings[group] = name
        settings |= {f"{key}.{k}": v for k, v in own.items() if v != usual.get(k) and k != "title"}
    settings["dataset.split"] = "train"
    return shlex.join(f"{key}={value}" for key, value in settings.items())


def input_files(cfg: DictConfig, dataset: Dataset | None = None) -> Iterator[Path]:
    """The files that a command reads: those that its settings name, and the data set's."""
    outputs = ("out", "contact_sheet", "save_frames")
    yield from config.named_files(
        {k: v for k, v in config.to_builtin(cfg).items() if k not in outputs}
    )
    if dataset is not None:
        yield from dataset.files()
