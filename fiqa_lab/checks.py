"""Refuses what Hydra lets through: wrong kinds of value, and settings that nothing would read."""

from collections.abc import Iterator, Sequence
from typing import Any

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.errors import UserError, unknown

#: The least value of each setting that counts something.
COUNTS = dict.fromkeys(("seed", "resamples", "shuffles", "workers", "sweep_images", "views"), 0)
COUNTS |= dict.fromkeys(("batch_size", "max_images", "epochs", "mated", "copies", "repeats"), 1)
COUNTS |= {"iterations": 1, "step": 1, "passes": 2, "max_per_identity": 2}
#: Hydra reads "no" and "off" as text, which would count as true.
SWITCHES = {"overwrite", "cache", "best", "report.faces", "scorer.rankiqa.higher_is_better"}
SWITCHES |= {"mlflow.upload_faces", "mlflow.upload_rows"}
CHOICES = {"study": ("quality", "bias", "alignment"), "model.loss": ("l1", "l2", "smooth_l1")}


def check(cfg: DictConfig, overrides: Sequence[str]) -> None:
    settings, switches = config.to_builtin(cfg), set(SWITCHES)
    if "model" in cfg:
        settings["model"] = config.model_settings(cfg)
        preset = cfg.model.presets[cfg.preset]
        switches |= {f"model.{key}" for key, value in preset.items() if isinstance(value, bool)}
    for key, value in _leaves(settings):
        _check_value(key, value, switches)
    _check_chosen(cfg)
    named = [override.partition("=")[0].lstrip("+") for override in overrides]
    for idle, reason in _idle(cfg):
        for key in named:
            if key == idle or key.startswith(f"{idle}."):
                raise UserError(f"{key} would have no effect: {reason}.")


def _leaves(settings: config.Entry, above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{above}{key}.")
        elif value is not None:
            yield f"{above}{key}", value


def _check_value(key: str, value: Any, switches: set[str]) -> None:
    name = key.rpartition(".")[2]
    if name.endswith("_gb") and not (isinstance(value, int | float) and value >= 0):
        raise UserError(f"{key} must be a number of gigabytes from 0, not {value}.")
    if name in COUNTS and not (isinstance(value, int) and value >= COUNTS[name]):
        raise UserError(f"{key} must be a whole number from {COUNTS[name]}, not {value}.")
    if key in switches and value not in (True, False):
        raise UserError(f"{key} must be true or false, not {value}.")
    if key in CHOICES and value not in CHOICES[key]:
        raise unknown(key, str(value), CHOICES[key])


def _check_chosen(cfg: DictConfig) -> None:
    scorers = [config.entry(cfg, "scorer", name) for name in config.selected(cfg, "scorer")]
    for group in ("recognizer", "aligner", "scorer"):
        used = {*config.selected(cfg, group), *filter(None, (s.get(group) for s in scorers))}
        used |= {config.load(group, name).get("detector") for name in used}
        if "native" in used:  # which aligners that means is known once the networks are loaded
            continue
        for name in set(cfg.get(group) or {}) - used:
            raise UserError(f"{group}.{name} has settings, but {group}={name} is not chosen.")


def _idle(cfg: DictConfig) -> Iterator[tuple[str, str]]:
    """The keys that this config's other settings leave unread, each with the reason."""
    if "model" in cfg:
        yield from _idle_in_training(cfg)
    else:
        for key in set(cfg.trainer) - set(config.HARDWARE):
            yield (
                f"trainer.{key}",
                f"outside training, Lightning takes {', '.join(config.HARDWARE)}",
            )
    if cfg.get("input") and "dataset" in cfg:
        for key in ("dataset.root", "dataset.path", "pairs", "erc.fmr", "erc.starting_fnmr"):
            yield key, "input= takes unlabelled photographs in place of a data set"
        if cfg.dataset.name != "folder":
            yield "dataset", "input= takes unlabelled photographs in place of a data set"
    if cfg.get("alignment") and not cfg.alignment.sweep_images:
        yield "alignment.sweep", "alignment.sweep_images is 0"


def _idle_in_training(cfg: DictConfig) -> Iterator[tuple[str, str]]:
    model, name = config.model_settings(cfg), cfg.model.name
    for preset in set(cfg.model.presets) - {cfg.preset}:
        yield f"model.presets.{preset}", f"the preset is {cfg.preset}"
    for key in ("pairs.mated", "pairs.non_mated"):
        yield key, "training validates on all pairs"
    if cfg.pairs.name not in ("auto", "all"):
        yield "pairs", "training validates on all pairs"
    if "defaults" not in config.load("model", name):
        yield "scorer", f"{name} has no teacher"
    if model.get("references"):
        yield "scorer", "model.references names the best images"
    if "label_images" in model and config.selected(cfg, "scorer") != ["diffiqa"]:
        yield "model.repeats", "only scorer=diffiqa has repeats"
    elif "label_images" in model and cfg.scorer.diffiqa.repeats != model["repeats"]:
        yield "model.repeats", "scorer.diffiqa.repeats is set too"
    if not model["milestones"]:
        yield "model.gamma", "model.milestones names no epoch"
    if model.get("tune") == 0 and model.get("head_lr"):
        yield "model.lr", "model.tune is 0, so only the head learns, at model.head_lr"
    if model.get("standardise"):
        yield "model.output", "model.standardise sets the scale from the labels"
    if model.get("start") and model.get("imagenet"):
        yield "model.imagenet", "model.start gives the weights"
    if model.get("start") and "imagenet" not in model:
        yield "model.backbone", "model.start gives the network"
    if model.get("opinions"):
        for key in ("model.levels", "model.margin"):
            yield key, "model.opinions replaces the ranking stage"
    else:
        yield "model.fine_tuning", "model.opinions is not set"
