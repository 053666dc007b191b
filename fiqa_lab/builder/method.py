"""A trainable method from its YAML. Each setting goes to whichever class names it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.fingerprints import defaults_of, fingerprint_of, plain
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.sources import code_hashes, imported
from fiqa_lab.config import checks
from fiqa_lab.errors import UserError, unknown
from fiqa_lab.models.examples import Teacher
from fiqa_lab.models.model import Model
from fiqa_lab.models.shared.equalize import Equalizer
from fiqa_lab.models.shared.method import Method
from fiqa_lab.models.shared.recipe import Architecture, Sampling, Schedule
from fiqa_lab.nets.architectures.foreign import is_timm_model

REGRESSOR = "fiqa_lab.models.regressor.Regressor"
#: Arguments that are objects from elsewhere, and no settings.
SUPPLIED = {"inputs", "examples", "teacher", "architecture", "recognizer", "own_classes"}
IMAGENET = {"size": 112, "mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}


def build_method(builder: Builder, ready_crops: str | None) -> Method:
    """Checks every setting, and builds the network, before any image is read."""
    cfg = builder.cfg
    settings = config.model_settings(cfg)
    as_written = dict(settings)
    model = imported(settings.pop("_target_", REGRESSOR))
    if not (inspect.isclass(model) and issubclass(model, Model)):
        raise UserError("model._target_ must be a subclass of fiqa_lab.models.model.Model.")
    labeller, own = _target(settings.pop("labeller", None))
    for key in settings.pop("for_teacher", ()):
        del settings[key]
    settings = _with_objects(own | settings)
    takers = [
        model,
        model.build_network,
        Sampling,
        Schedule,
        *([labeller, Equalizer] if labeller else []),
    ]
    wanted = {name for taker in takers for name in checks.parameters(taker)}
    if "kind" in wanted and "kind" in cfg.model:  # which otherwise describes the scorer
        settings["kind"] = as_written["kind"] = cfg.model.kind
    if "architecture" in wanted:
        takers.append(Architecture)
    _refuse_idle(builder, settings, takers, labeller is not None)
    if model.needs_labels and not labeller:
        raise UserError(f"model={cfg.model.name} needs a labeller, as in 'labeller: mine.labels'.")

    def bound(taker: Callable[..., Any], **supplied: Any) -> Callable[..., Any]:
        accepted = checks.parameters(taker)
        given = {key: value for key, value in settings.items() if key in accepted}
        required = [
            n for n, p in accepted.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD
        ]
        if taker is model or (taker is labeller and not inspect.isclass(taker)):
            del required[:1]  # it is given later, whatever its name
        if absent := set(required) - SUPPLIED - given.keys():
            raise UserError(f"model={cfg.model.name} needs the setting model.{min(absent)}.")
        objects = {key: value for key, value in supplied.items() if key in accepted}
        return partial(taker, **checks.arguments(taker, given, "model"), **objects)

    make_model, sampling, schedule = bound(model), bound(Sampling)(), bound(Schedule)()
    architecture = bound(Architecture)()
    if architecture.head is None and not model.used_as:
        raise UserError("A scorer needs a model.head. After one output, 'linear' only rescales it.")
    taught = "teacher" in wanted and not settings.get("references")
    # Several recognisers can only teach through labels of their own.
    names = builder.recognizers if labeller and not taught else [builder.one("recognizer")]
    recognizers = [builder.recognizer(name) for name in names or [builder.one("recognizer")]]
    recognizer, crop = recognizers[0], builder.one("aligner")
    aligner, *others = (builder.aligner(crop, each, ready_crops) for each in recognizers)
    if any(other.fingerprint != aligner.fingerprint for other in others):
        raise UserError("These recognisers have different crops of their own. Name one aligner=.")
    if taught and not builder.scorers:
        raise UserError(f"model={cfg.model.name} needs a teacher. Name one, as in scorer=norm.")
    if taught and cfg.dataset.name == "demo":
        builder.one("scorer")  # its own list of scorers is not the user's choice of teachers
    teachers = []
    for name in builder.scorers if taught else ():
        scorer = builder.scorer(name, recognizer.name)
        scorer.require_one_score()
        teachers.append(
            Teacher(scorer, builder.scorer_aligner(scorer, crop, recognizer, ready_crops))
        )
    builder.refuse_idle_aligners()
    labellers = [bound(labeller, teacher=each) for each in teachers]
    if labeller and not teachers:
        labellers = [bound(labeller, teacher=None)]
    if inspect.isclass(labeller):
        labellers = [make() for make in labellers]
    torch.manual_seed(cfg.seed)
    objects = {"architecture": architecture, "own_classes": builder.own_class}
    network = bound(model.build_network, recognizer=recognizer, **objects)()
    code = [model, labeller, *builder.own_classes_used, *filter(callable, settings.values())]
    defaults = defaults_of(*takers) | {
        key: plain(value)
        for taker in (Sampling, Schedule, Architecture)
        for key, value in vars(taker()).items()
    }
    fingerprint = fingerprint_of(
        kind="model",
        name=cfg.model.name,
        given=own | as_written,
        packaged=_packaged_settings(cfg),
        defaults=defaults,
        resolved={},
        files=code_hashes(*filter(None, code)),
    )
    return Method(
        name=cfg.model.name,
        make_model=make_model,
        network=network,
        labellers=labellers,
        teachers=teachers,
        recognizers=recognizers,
        equalizer=bound(Equalizer)(),
        aligner=aligner,
        architecture=architecture,
        sampling=sampling,
        schedule=schedule,
        settings=vars(sampling) | vars(schedule) | vars(architecture) | as_written,
        defaults=defaults,
        fingerprint=fingerprint,
    )


def _packaged_settings(cfg: DictConfig) -> config.Entry:
    """The settings of this preset and stage as our YAML has them. Empty for a user's own model."""
    if not config.is_packaged("model", cfg.model.name):
        return {}
    model = config.load("model", cfg.model.name)
    model.pop("defaults", None)
    if config.model_settings(cfg).get("opinions"):  # they choose RankIQA's second stage
        model["opinions"] = True
    return config.model_settings({"model": model, "preset": cfg.preset})


def _refuse_idle(
    builder: Builder, settings: config.Entry, takers: list[Any], has_labels: bool
) -> None:
    model, name = builder.cfg.model, builder.cfg.model.name
    wanted = {key for taker in takers for key in checks.parameters(taker)}
    known = wanted - SUPPLIED - {key for taker in takers for key in getattr(taker, "ignores", ())}
    if not has_labels:
        known.discard("balanced")
    # A preset may hold an empty place for the setting of another stage.
    if idle := [k for k, v in settings.items() if k not in known and (v is not None or k in model)]:
        raise unknown(f"setting of model {name}", idle[0], known)
    # The demo brings its own list of scorers, which the user did not ask for.
    of_demo = builder.cfg.dataset.name == "demo" and len(builder.scorers) > 1
    if builder.scorers and "teacher" not in wanted and not of_demo:
        raise UserError(f"scorer would have no effect: {name} has no teacher.")


def _target(value: str | config.Entry | None) -> tuple[Any, config.Entry]:
    """What an import path or a ``_target_`` names, and the settings beside it."""
    settings = {"_target_": value} if isinstance(value, str) else dict(value or {})
    if value and "_target_" not in settings:
        raise UserError(f"{value} must name its class or function with _target_.")
    return imported(settings.pop("_target_")) if value else None, settings


def _with_objects(settings: config.Entry) -> config.Entry:
    """Makes a loss, or any other ``_target_``, and writes a backbone and a head out in full."""
    found = dict(settings)
    for key, value in settings.items():
        named = isinstance(value, dict) and "_target_" in value
        if key == "backbone" and value != "recognizer":
            found[key] = _layout(value)
        elif key == "head" and value:
            found[key] = _spec(value)
        elif named or (key == "loss" and "." in str(value)):
            maker, own = _target(value)
            made = partial(maker, **checks.arguments(maker, own, f"model.{key}"))
            try:
                found[key] = made() if inspect.isclass(maker) else made
                if key == "loss":
                    inspect.signature(found[key]).bind("scores", "labels")
            except TypeError as error:
                raise UserError(f"model.{key}: {error}") from error
    return found


def _spec(value: Any) -> config.Entry:
    """A backbone or head as a checkpoint stores it: a name, and plain settings."""
    if not isinstance(value, dict):
        return {"name": str(value)}
    return {"name" if key == "_target_" else key: setting for key, setting in value.items()}


def _layout(value: Any) -> config.Entry:
    layout = dict(value) if isinstance(value, dict) and "backbone" in value else {"backbone": value}
    layout.setdefault("preprocess", IMAGENET)
    body = layout["backbone"]
    if isinstance(body, str) and is_timm_model(body):
        size = layout["preprocess"].get("size", 112)
        return layout | {"backbone": {"name": "timm", "model": body, "size": size}}
    return layout | {"backbone": _spec(body)}
