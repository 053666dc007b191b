"""The data set that a config names, and the files that a command reads."""

from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig

from fiqa_lab import checks, config
from fiqa_lab.builder.sources import imported
from fiqa_lab.data import labels
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.degrade import Degradation
from fiqa_lab.data.inputs import from_input
from fiqa_lab.errors import UserError
from fiqa_lab.settings import Count


def load_dataset(cfg: DictConfig) -> Dataset:
    settings = config.to_builtin(cfg.dataset)
    attributes, split, most = (settings.pop(key) for key in ("attributes", "split", "max_images"))
    most = checks.checked(Count | None, most, "dataset.max_images")
    if cfg.get("input"):
        dataset = from_input(cfg.input)
    else:
        reader = imported(settings.pop("_target_"))
        own = {k: v for k, v in settings.items() if k not in {"name", "about", "usual_fmr"}}
        dataset = reader(**checks.arguments(reader, own, "dataset"))
    dataset = labels.label(dataset, attributes)
    if split:
        dataset = labels.split(dataset, split)
    if most and most < len(dataset):
        dataset = labels.subset(dataset, most, cfg.pairs.max_per_identity, cfg.seed)
    if cfg.get("degradation"):
        if dataset.read is None:
            raise UserError("A degradation needs images, and this data set has none.")
        faults = checks.arguments(Degradation, config.to_builtin(cfg.degradation), "degradation")
        dataset = labels.degraded(dataset, Degradation(**faults, seed=cfg.seed))
    return dataset


def input_files(cfg: DictConfig, dataset: Dataset | None = None) -> Iterator[Path]:
    """The files that a command reads: those that its settings name, and the data set's."""
    outputs = ("out", "contact_sheet")
    yield from config.named_files(
        {k: v for k, v in config.to_builtin(cfg).items() if k not in outputs}
    )
    if dataset is not None:
        yield from dataset.files()
