"""Reads the settings of a trainable method, and hands each to the code that takes it.

A model's YAML is one flat list of settings, but they are meant for several receivers: the model's
class, the function that builds its network, its labeller (the function that computes the training
labels), and the dataclasses of settings that all models share. A setting goes to every receiver
that has an argument of its name. A setting that none of them takes is an error.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.source_code import import_target
from fiqa_lab.config import checks
from fiqa_lab.errors import UserError, unknown_name_error
from fiqa_lab.models.model import Model
from fiqa_lab.models.shared.equalize import Equalizer
from fiqa_lab.models.shared.settings import Architecture, Sampling, Schedule
from fiqa_lab.nets.architectures.foreign import is_timm_model

#: A class or function whose arguments are filled from the settings.
Receiver = Callable[..., Any]

DEFAULT_MODEL = "fiqa_lab.models.regressor.Regressor"
#: Arguments with these names are not settings: fiqa_lab supplies an object for each.
SUPPLIED_ARGUMENTS = {"inputs", "examples", "teacher", "architecture", "recognizer", "own_classes"}
DEFAULT_SIZE = 112  # pixels
#: The input of a backbone whose YAML gives none: ImageNet's scaling, for pixels in 0..255.
DEFAULT_PREPROCESS = {
    "size": DEFAULT_SIZE,
    "mean": [123.675, 116.28, 103.53],
    "std": [58.395, 57.12, 57.375],
}


class ModelSettings:
    """The settings of the model that a config chooses, and the receivers that take them.

    Args:
        cfg: The config of the ``train`` command.

    Attributes:
        name: The name by which ``model=`` chose the model.
        model_class: The class that the YAML names as ``_target_``.
        labeller: The function or class that the YAML names as ``labeller``, if any.
        as_written: The settings as the YAML and the command line give them.
        labeller_settings: The settings that stand inside ``labeller``, beside its ``_target_``.
        values: The settings as the receivers get them, with a loss made into an object and with
            the backbone and the head written out in full.
        receivers: The classes and functions that take the settings.

    Raises:
        UserError: If a class cannot be imported or made, or no receiver takes some setting.
    """

    def __init__(self, cfg: DictConfig) -> None:
        self.name: str = cfg.model.name
        self.as_written = config.model_settings(cfg)
        values = dict(self.as_written)
        self.model_class = _model_class(values.pop("_target_", DEFAULT_MODEL))
        self.labeller, self.labeller_settings = _import_target(values.pop("labeller", None))
        for key in values.pop("for_teacher", ()):  # the teacher's own YAML reads these settings
            del values[key]
        self.values = {
            key: _resolved_value(key, value)
            for key, value in (self.labeller_settings | values).items()
        }

        self.receivers: list[Receiver] = [
            self.model_class,
            self.model_class.build_network,
            Sampling,
            Schedule,
        ]
        if self.labeller:
            self.receivers += [self.labeller, Equalizer]
        if self.takes("architecture"):
            self.receivers.append(Architecture)
        # ``kind`` normally describes the trained scorer. It is a setting if a receiver takes it.
        if self.takes("kind") and "kind" in cfg.model:
            self.values["kind"] = cfg.model.kind
            self.as_written["kind"] = cfg.model.kind
        self._refuse_unknown_settings(cfg)

    def takes(self, argument: str) -> bool:
        """Whether any receiver has an argument of this name."""
        return any(argument in checks.parameters(receiver) for receiver in self.receivers)

    def bind(self, receiver: Receiver, **supplied: object) -> Callable[..., Any]:
        """Returns the receiver with its settings filled in, after checking them against its types.

        Args:
            receiver: The class or function to fill in.
            **supplied: Objects that are passed too, each only if the receiver has such an argument.

        Raises:
            UserError: If a setting that it requires is missing, or has the wrong type.
        """
        parameters = checks.parameters(receiver)
        given = {key: value for key, value in self.values.items() if key in parameters}
        required = [
            name
            for name, parameter in parameters.items()
            if parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
        ]
        is_labelling_function = receiver is self.labeller and not inspect.isclass(receiver)
        if receiver is self.model_class or is_labelling_function:
            # The first argument, whatever its name, gets the inputs or the examples later.
            required = required[1:]
        missing = set(required) - SUPPLIED_ARGUMENTS - given.keys()
        if missing:
            raise UserError(f"model={self.name} needs the setting model.{min(missing)}.")
        objects = {key: value for key, value in supplied.items() if key in parameters}
        return partial(receiver, **checks.arguments(receiver, given, "model"), **objects)

    def _refuse_unknown_settings(self, cfg: DictConfig) -> None:
        """Raises ``UserError`` for a setting that no receiver takes, or that one ``ignores``."""
        known: set[str] = set()
        ignored: set[str] = set()
        for receiver in self.receivers:
            known.update(checks.parameters(receiver))
            ignored.update(getattr(receiver, "ignores", ()))
        known -= SUPPLIED_ARGUMENTS | ignored
        if self.labeller is None:
            known.discard("balanced")  # it draws by the labels
        for key, value in self.values.items():
            # A preset may hold a null for a setting that only another stage of training takes.
            is_placeholder = value is None and key not in cfg.model
            if key not in known and not is_placeholder:
                raise unknown_name_error(f"setting of model {self.name}", key, known)


def _model_class(import_path: str) -> type[Model]:
    """Imports a model's class, and raises ``UserError`` unless it is a subclass of ``Model``."""
    model_class = import_target(import_path)
    if not (inspect.isclass(model_class) and issubclass(model_class, Model)):
        raise UserError("model._target_ must be a subclass of fiqa_lab.models.model.Model.")
    return model_class


def _import_target(value: str | config.Entry | None) -> tuple[Receiver | None, config.Entry]:
    """Imports the class or function that a setting names, and returns it with its own settings.

    Args:
        value: An import path, or a dictionary with the path as ``_target_`` and any settings. If
            it is empty, nothing is imported.
    """
    if not value:
        return None, {}
    settings = {"_target_": value} if isinstance(value, str) else dict(value)
    if "_target_" not in settings:
        raise UserError(f"{value} must name its class or function with _target_.")
    return import_target(settings.pop("_target_")), settings


def _resolved_value(key: str, value: Any) -> Any:
    """Returns a setting as its receiver wants it: written out in full, or made into an object."""
    if key == "backbone" and value != "recognizer":
        return _full_backbone(value)
    if key == "head" and value:
        return _named_spec(value)
    has_target = isinstance(value, dict) and "_target_" in value
    is_import_path = key == "loss" and "." in str(value)
    if has_target or is_import_path:
        return _make_object(key, value)
    return value


def _make_object(key: str, value: str | config.Entry) -> object:
    """Returns an object of the class that a setting names, or its function with settings filled in.

    Raises:
        UserError: If the object cannot be made, or is a loss that does not take two arguments.
    """
    target, settings = _import_target(value)
    assert target is not None
    with_settings = partial(target, **checks.arguments(target, settings, f"model.{key}"))
    try:
        made = with_settings() if inspect.isclass(target) else with_settings
        if key == "loss":
            inspect.signature(made).bind("scores", "labels")
    except TypeError as error:
        raise UserError(f"model.{key}: {error}") from error
    return made


def _named_spec(value: Any) -> config.Entry:
    """Returns a backbone or a head as a checkpoint stores it: a ``name`` and plain settings.

    The YAML may give just the name, or give a user's class as ``_target_``.
    """
    if not isinstance(value, dict):
        return {"name": str(value)}
    return {"name" if key == "_target_" else key: setting for key, setting in value.items()}


def _full_backbone(value: Any) -> config.Entry:
    """Expands any short form of ``model.backbone`` to a ``backbone`` and its ``preprocess``.

    The short forms are a name, such as that of a model in the library timm, and a user's class.
    """
    is_full_form = isinstance(value, dict) and "backbone" in value
    layout = dict(value) if is_full_form else {"backbone": value}
    layout.setdefault("preprocess", DEFAULT_PREPROCESS)
    backbone = layout["backbone"]
    if isinstance(backbone, str) and is_timm_model(backbone):
        size = layout["preprocess"].get("size", DEFAULT_SIZE)
        layout["backbone"] = {"name": "timm", "model": backbone, "size": size}
    else:
        layout["backbone"] = _named_spec(backbone)
    return layout
