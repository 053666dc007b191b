"""Checks settings against the types that take them, and refuses those that nothing would read."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from omegaconf import DictConfig
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from fiqa_lab import config
from fiqa_lab.config.options import HARDWARE, OPTIONS
from fiqa_lab.errors import UserError, unknown

T = TypeVar("T")
KINDS = {"int": "a whole number", "float": "a number", "bool": "true or false", "string": "text"}


def checked(kind: Any, value: Any, key: str = "") -> Any:
    """The value as that type, or an error that names the setting and what it takes."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except PydanticUserError:  # a type of the user's that cannot be checked
        return value
    except ValidationError as errors:
        error = errors.errors()[0]
    for part in error["loc"]:
        if isinstance(value, dict) and part in value:
            key, value = f"{key}.{part}".lstrip("."), value[part]
    if error["type"] == "literal_error":
        raise unknown(key, str(error["input"]), re.findall("'(.*?)'", error["ctx"]["expected"]))
    what = error.get("ctx", {}).get("error") or KINDS.get(error["type"].partition("_")[0])
    if what:
        raise UserError(f"{key} must be {what}, not {value}.")
    raise UserError(f"{key}: {error['msg']}, not {value}.")


def parameters(maker: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(maker, eval_str=True).parameters)
    except NameError:  # annotations that are imported for type checkers only
        found = inspect.signature(maker).parameters
        return {name: p.replace(annotation=p.empty) for name, p in found.items()}


def arguments(maker: Callable[..., Any], settings: config.Entry, where: str) -> config.Entry:
    """Settings as a class's or a function's arguments, each of the type that it declares."""
    accepted, found = parameters(maker), {}
    for key, value in settings.items():
        if key not in accepted and all(p.kind != p.VAR_KEYWORD for p in accepted.values()):
            raise unknown(f"setting of {where.replace('.', ' ')}", key, accepted)
        kind = accepted[key].annotation if key in accepted else inspect.Parameter.empty
        # Users' classes often leave the None out of an optional setting's type.
        lenient = value is None and not maker.__module__.startswith("fiqa_lab.")
        unchecked = lenient or kind is inspect.Parameter.empty
        found[key] = value if unchecked else checked(kind, value, f"{where}.{key}")
    return found


def options(kind: type[T], cfg: DictConfig) -> T:
    return checked(kind, config.to_builtin(cfg))


def check(command: str, cfg: DictConfig, overrides: Sequence[str]) -> None:
    """All that can be checked without importing a network."""
    options(OPTIONS[command], cfg)
    if command == "compare":
        return
    if command not in ("eval", "train") and any(config.METHOD in e for e in cfg.scorer.values()):
        raise UserError(f"{command} takes a scorer by its own name, as in scorer=sdd.")
    _check_chosen(cfg)
    if (parts := cfg.get("dataset", {}).get("parts")) is not None and not (
        parts and "model" in cfg
    ):
        raise UserError(
            "A list such as 'dataset=[lfw,cfp]' is for train, which joins them, and for eval, "
            "which runs each."
        )
    named = [override.partition("=")[0].lstrip("+") for override in overrides]
    for idle, reason in list(_idle(cfg)):
        if keys := [key for key in named if key == idle or key.startswith(f"{idle}.")]:
            raise UserError(f"{keys[0]} would have no effect: {reason}.")


def _check_chosen(cfg: DictConfig) -> None:
    scorers = [config.entry(cfg, "scorer", name) for name in config.selected(cfg, "scorer")]
    for group in config.PARTS:
        used = {*config.selected(cfg, group), *filter(None, (s.get(group) for s in scorers))}
        if group == "scorer" and cfg.get("components"):
            used.add("components")
        used |= {config.defaults(cfg, group, name).get("detector") for name in used}
        # Which aligners `native` means is known only once the networks are loaded.
        if "native" not in used and (idle := set(cfg.get(group) or {}) - used):
            name = min(idle)
            raise UserError(f"{group}.{name} has settings, but {group}={name} is not chosen.")


def _idle(cfg: DictConfig) -> Iterator[tuple[str, str]]:
    """The keys that this config's other settings leave unread, each with the reason."""
    if "model" in cfg:
        yield from _idle_in_training(cfg)
    else:
        for key in set(cfg.trainer) - set(HARDWARE):
            yield f"trainer.{key}", f"outside training, Lightning takes {', '.join(HARDWARE)}"
    if cfg.get("input") and "dataset" in cfg:
        for key in ("dataset.root", "dataset.path", "pairs", "erc.fmr", "erc.starting_fnmr"):
            yield key, "input= takes unlabelled photographs in place of a data set"
        if cfg.dataset.name != "folder":
            yield "dataset", "input= takes unlabelled photographs in place of a data set"
    if "train_seed" in cfg and not config.uses_train_seed(cfg):
        yield "train_seed", "no path holds ${train_seed}, which a shell leaves in single quotes"
    if cfg.get("alignment") and not cfg.alignment.sweep_images:
        yield "alignment.sweep", "alignment.sweep_images is 0"


def _idle_in_training(cfg: DictConfig) -> Iterator[tuple[str, str]]:
    model = config.model_settings(cfg)
    for preset in set(cfg.model.get("presets", ())) - {cfg.preset}:
        yield f"model.presets.{preset}", f"the preset is {cfg.preset}"
    if "presets" not in cfg.model:
        yield "preset", f"{cfg.model.name} has no presets"
    for key in (
        ("pairs.mated", "pairs.non_mated") if cfg.pairs.name in ("auto", "all") else ["pairs"]
    ):
        yield key, "training validates on all pairs"
    if model.get("references"):
        yield "scorer", "model.references names the best images"
    if "repeats" in model.get("for_teacher", ()):
        if config.selected(cfg, "scorer") != ["diffiqa"]:
            yield "model.repeats", "only scorer=diffiqa has repeats"
        elif cfg.scorer.diffiqa.repeats != model["repeats"]:
            yield "model.repeats", "scorer.diffiqa.repeats is set too"
    if not model.get("milestones"):
        yield "model.gamma", "model.milestones names no epoch"
    if model.get("tune") == 0 and (model.get("head_lr") or model.get("head_lr_sum")):
        yield "model.lr", "model.tune is 0, so only the head learns, at model.head_lr"
    if model.get("head_lr"):
        yield "model.head_lr_sum", "model.head_lr is set too"
    if model.get("standardise"):
        yield "model.output", "model.standardise sets the scale from the labels"
    if model.get("start") and model.get("imagenet"):
        yield "model.imagenet", "model.start gives the weights"
    if model.get("start") and "imagenet" not in model:
        yield "model.backbone", "model.start gives the network"
    if "imagenet" in model and not (model["imagenet"] or model.get("start")):
        yield "model.tune", "from random weights, every layer must learn"
    if not model.get("opinions"):
        yield "model.fine_tuning", "model.opinions is not set"
