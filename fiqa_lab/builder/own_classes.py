"""Decides which of a user's own classes a checkpoint may load, and what it may be used as.

A backbone is the body of a network, and a head is its last layers, which give the quality score.

A checkpoint stores the import path of such a class, as in ``mine.Convolutions``. Importing whatever
it names would let a stranger's checkpoint run any code. So a class is imported only if the user
also names it in the YAML file of one of their own models. Those files are in the folder that the
environment variable ``FIQA_LAB_CONF`` gives.
"""

from collections.abc import Callable, Iterator

from torch import nn

from fiqa_lab import config
from fiqa_lab.builder.source_code import import_target
from fiqa_lab.errors import UserError, unknown_name_error
from fiqa_lab.nets.network import BACKBONES, HEADS


def import_own_class(path: str) -> Callable[..., nn.Module]:
    """Returns the backbone or head class at an import path.

    Raises:
        UserError: If that path is not named in the YAML file of any of the user's models.
    """
    allowed: set[str] = set()
    for model in config.users_models():
        allowed.update(_backbones_and_heads(config.load("model", model)))
    if path not in allowed:
        error = unknown_name_error("backbone or head", path, {*allowed, *BACKBONES, *HEADS})
        raise UserError(
            f"{error}\nA class of your own must be named in a model's YAML in FIQA_LAB_CONF, so "
            "that a checkpoint cannot choose what code runs. If you wrote this class or trust it, "
            "give it as 'backbone' or 'head' in a file model/NAME.yaml in that folder."
        )
    return import_target(path)


def own_model_recognizes(name: str) -> bool:
    """Returns whether the user has a model of this name that trains a recogniser.

    The model's class says so. Its import path is taken from the user's YAML file, and never from
    the checkpoint, which only gives the ``name``.
    """
    if name not in config.users_models():
        return False
    from fiqa_lab.builder.model_settings import DEFAULT_MODEL, import_model_class  # needs Lightning

    # Composing the config also reads any file of ours that the user's file builds on.
    model = config.to_builtin(config.compose("train", [f"model={name}"]).model)
    return import_model_class(model.get("_target_", DEFAULT_MODEL)).makes_recognizer()


def _backbones_and_heads(settings: object) -> Iterator[str]:
    """Yields the name or import path of each backbone and head in a model's YAML, at any depth."""
    if not isinstance(settings, dict):
        return
    for key, value in settings.items():
        path = value.get("_target_") if isinstance(value, dict) else value
        if key in ("backbone", "head") and isinstance(path, str):
            yield path
        yield from _backbones_and_heads(value)
