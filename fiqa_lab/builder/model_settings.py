"""Reads the settings of a model that is to be trained, and hands each to the code that takes it.

A model's YAML file is one flat list of settings, but they are meant for several "receivers":

- the model's class, and its method ``build_network``;
- its labeller, the function that computes the training labels;
- the classes that all models share: ``Sampling`` (how batches are drawn), ``Schedule`` (the
  optimisation), ``Architecture`` (the network) and ``Equalizer`` (which can give groups of people,
  such as men and women, the same distribution of labels).

A setting goes to every receiver that has an argument of its name. For instance, ``epochs`` goes to
``Schedule``. A setting that no receiver takes is an error.

Two settings describe the network. ``backbone`` is its body, and ``head`` is the last layers, which
give the quality score. In a YAML file, ``_target_`` holds the import path of a class or function.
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
from fiqa_lab.process.users_code import running_users_code

#: A class or function whose arguments are filled from the settings.
Receiver = Callable[..., Any]

DEFAULT_MODEL = "fiqa_lab.models.regressor.Regressor"
#: Arguments with these names are not settings: fiqa_lab supplies an object for each.
SUPPLIED_ARGUMENTS = {
    "inputs",
    "examples",
    "teacher",
    "teachers",
    "architecture",
    "recognizer",
    "own_classes",
}
DEFAULT_SIZE = 112  # pixels
#: How images are prepared for a backbone if its YAML does not say. The mean and the standard
#: deviation are ImageNet's, for pixels in 0..255.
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
        labeller_settings: The labeller's own settings, if the YAML gives it as a dictionary, as in
            ``labeller: {_target_: mine.labels, repeats: 3}``.
        values: The settings as the receivers get them. An import path, such as that of a loss, has
            become an object, and a backbone's or head's name has become a dictionary.
        receivers: The classes and functions that take the settings.

    Raises:
        UserError: If a class cannot be imported or made, or no receiver takes some setting.
    """

    def __init__(self, cfg: DictConfig) -> None:
        self.name: str = cfg.model.name
        self.as_written = config.model_settings(cfg)
        values = dict(self.as_written)
        self.model_class = import_model_class(values.pop("_target_", DEFAULT_MODEL))
        self.labeller, self.labeller_settings = _target_and_settings(values.pop("labeller", None))
        if self.model_class.teacher_is_optional and not config.selected(cfg, "scorer"):
            self._drop_labeller_with_teacher(values)
        # Some settings are meant for the model's teacher, an existing quality method whose scores
        # become the labels. The model's YAML file lists their names, as in
        # ``for_teacher: [repeats]``. The teacher reads them straight from the config, so they are
        # removed here.
        for key in values.pop("for_teacher", ()):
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
        # The keys ``name``, ``about`` and ``kind`` normally only describe a model, so they are not
        # in ``values``. But if a receiver has an argument named ``kind``, that key is a real
        # setting, and is added.
        if self.takes("kind") and "kind" in cfg.model:
            self.values["kind"] = cfg.model.kind
            self.as_written["kind"] = cfg.model.kind
        self._refuse_unknown_settings(cfg)

    def _drop_labeller_with_teacher(self, values: config.Entry) -> None:
        """Leaves the model without a labeller, if its labeller takes a teacher.

        Raises:
            UserError: If the settings ask to equalise the labels, of which there then are none.
        """
        if self.labeller is None or "teacher" not in checks.parameters(self.labeller):
            return
        if values.get("equalize"):
            raise UserError(
                f"model.equalize changes a teacher's scores, so model={self.name} then needs a "
                "teacher. Name one, as in scorer=swift."
            )
        self.labeller = None

    def takes(self, argument: str) -> bool:
        """Whether any receiver has an argument of this name."""
        return any(argument in checks.parameters(receiver) for receiver in self.receivers)

    def bind(self, receiver: Receiver, **supplied: object) -> Callable[..., Any]:
        """Returns a ``functools.partial`` of the receiver, with its settings filled in.

        The settings are first checked against the types of the receiver's arguments.

        Args:
            receiver: The class or function to fill in.
            **supplied: Objects that are not settings, as in ``teacher=...``. Each is filled in too,
                if the receiver has an argument of that name.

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
            # The first argument of these two is not a setting. Training passes its data there.
            required = required[1:]
        missing = set(required) - SUPPLIED_ARGUMENTS - given.keys()
        if missing:
            raise UserError(f"model={self.name} needs the setting model.{min(missing)}.")
        objects = {key: value for key, value in supplied.items() if key in parameters}
        return partial(receiver, **checks.arguments(receiver, given, "model"), **objects)

    def _refuse_unknown_settings(self, cfg: DictConfig) -> None:
        """Raises ``UserError`` for a setting that would have no effect.

        That is a setting that no receiver takes, or a shared setting that the model lists in its
        class attribute ``ignores``.
        """
        known: set[str] = set()
        ignored: set[str] = set()
        for receiver in self.receivers:
            known.update(checks.parameters(receiver))
            ignored.update(getattr(receiver, "ignores", ()))
        known -= SUPPLIED_ARGUMENTS | ignored
        if self.labeller is None:
            # ``balanced`` puts rare labels into batches as often as common ones, so needs labels.
            known.discard("balanced")
        for key, value in self.values.items():
            # A preset (a named set of settings in the YAML file) cannot delete a setting, so it
            # writes null, as in ``margin: null``, to switch one off. Such a null needs no receiver.
            # This holds only for presets, whose keys lie under ``cfg.model.presets``. A key that
            # the user gives lies directly in ``cfg.model``.
            is_placeholder = value is None and key not in cfg.model
            if key not in known and not is_placeholder:
                raise unknown_name_error(f"setting of model {self.name}", key, known)


def import_model_class(import_path: str) -> type[Model]:
    """Imports a model's class, and raises ``UserError`` unless it is a subclass of ``Model``."""
    model_class = import_target(import_path)
    if not (inspect.isclass(model_class) and issubclass(model_class, Model)):
        raise UserError("model._target_ must be a subclass of fiqa_lab.models.Model.")
    return model_class


def _target_and_settings(value: str | config.Entry | None) -> tuple[Receiver | None, config.Entry]:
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
    """Returns a setting's value in the form that its receiver takes.

    - A backbone or a head becomes a dictionary that describes it, so ``head: linear`` gives
      ``{"name": "linear"}``. But ``backbone: recognizer`` stays as it is, and means the face
      recogniser's backbone.
    - A value that names a class or function, such as ``loss: mine.Loss``, is imported.
    - Any other value is returned unchanged.
    """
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
    """Imports the class or function that a setting names, and gives it its own settings.

    A class gives an instance, and a function gives a ``functools.partial``.

    Raises:
        UserError: If the object cannot be made, or is a loss that does not take two arguments.
    """
    target, settings = _target_and_settings(value)
    assert target is not None
    with_settings = partial(target, **checks.arguments(target, settings, f"model.{key}"))
    try:
        with running_users_code(f"model.{key}"):
            made = with_settings() if inspect.isclass(target) else with_settings
        if key == "loss":
            inspect.signature(made).bind("scores", "labels")  # It fails unless two arguments fit.
    except TypeError as error:
        raise UserError(f"model.{key}: {error}") from error
    return made


def _named_spec(value: Any) -> config.Entry:
    """Returns a backbone or a head as a checkpoint stores it: a ``name`` and plain settings.

    Example:
        >>> _named_spec("linear")
        {'name': 'linear'}
        >>> _named_spec({"_target_": "mine.Head", "hidden": 64})
        {'name': 'mine.Head', 'hidden': 64}
    """
    if not isinstance(value, dict):
        return {"name": str(value)}
    return {"name" if key == "_target_" else key: setting for key, setting in value.items()}


def _full_backbone(value: Any) -> config.Entry:
    """Returns the setting ``backbone`` in its full form, ``{"backbone": ..., "preprocess": ...}``.

    The user may give just the architecture, and then gets ``DEFAULT_PREPROCESS``. For example,
    ``resnet18``, the name of a network in the library timm, gives::

        {"backbone": {"name": "timm", "model": "resnet18", "size": 112},
         "preprocess": DEFAULT_PREPROCESS}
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
