"""Checks settings against the type annotations of the class or function that takes them."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

from omegaconf import DictConfig
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from fiqa_lab.config.catalogue import Entry
from fiqa_lab.config.entries import to_builtin
from fiqa_lab.errors import UserError, unknown_name_error

T = TypeVar("T")
#: What a value must be, in plain words. The key is the first word of pydantic's name for the error,
#: such as ``int`` for ``int_parsing``.
EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
}


def options(options_class: type[T], cfg: DictConfig) -> T:
    """Returns a command's settings as an object of ``options_class``, with each one checked."""
    return checked(options_class, to_builtin(cfg))


def arguments(function: Callable[..., object], settings: Entry, where: str) -> Entry:
    """Returns settings as keyword arguments for a class or a function, each of its declared type.

    Args:
        function: The class or function that will be called with them.
        settings: The values from the config, by argument name.
        where: Their place in the config, such as ``scorer.serfiq``, for error messages.

    Raises:
        UserError: If a setting is not an argument of ``function``, or a value has the wrong type.
    """
    declared = parameters(function)
    takes_any_key = any(parameter.kind == parameter.VAR_KEYWORD for parameter in declared.values())
    converted = {}
    for key, value in settings.items():
        if key not in declared and not takes_any_key:
            raise unknown_name_error(f"setting of {where.replace('.', ' ')}", key, declared)
        is_annotated = key in declared and declared[key].annotation is not inspect.Parameter.empty
        # A user's class often declares `size: int = None`, so None is let through unchecked.
        is_users_none = value is None and not function.__module__.startswith("fiqa_lab.")
        if is_annotated and not is_users_none:
            converted[key] = checked(declared[key].annotation, value, f"{where}.{key}")
        else:
            converted[key] = value
    return converted


def parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Returns the parameters of a class or a function by name, with their annotations evaluated.

    An annotation cannot be evaluated if its type is imported only under ``TYPE_CHECKING``. Then all
    the parameters are returned without annotations.
    """
    try:
        return dict(inspect.signature(function, eval_str=True).parameters)
    except NameError:
        unevaluated = inspect.signature(function).parameters
        return {
            name: parameter.replace(annotation=parameter.empty)
            for name, parameter in unevaluated.items()
        }


def checked(annotation: Any, value: object, key: str = "") -> Any:
    """Returns the value converted to the type ``annotation``. As a bool, ``"no"`` is ``False``.

    If ``annotation`` is a user's class that pydantic cannot check, the value is returned as it is.

    Raises:
        UserError: If the value cannot be converted. The message calls the setting ``key``, or
            ``key.size`` if the value is a dictionary whose entry ``size`` is wrong.
    """
    try:
        return TypeAdapter(annotation).validate_python(value)
    except PydanticUserError:
        return value
    except ValidationError as error:
        raise _in_plain_words(error, value, key) from None


def _in_plain_words(errors: ValidationError, value: object, key: str) -> UserError:
    """Returns pydantic's first error as one that names the setting and says what it takes."""
    error = errors.errors()[0]
    for name in error["loc"]:  # the path from the whole value down to the wrong one
        if isinstance(value, dict) and name in value:
            key = f"{key}.{name}".lstrip(".")
            value = value[name]
    if error["type"] == "literal_error":
        # pydantic lists the choices of a Literal in one string, such as "'a', 'b' or 'c'".
        allowed = re.findall("'(.*?)'", error["ctx"]["expected"])
        return unknown_name_error(key, str(error["input"]), allowed)
    # Our own validators raise an exception whose text says what they expect. pydantic keeps that
    # exception under ["ctx"]["error"].
    expected = error.get("ctx", {}).get("error") or EXPECTED.get(error["type"].partition("_")[0])
    if error["type"] == "string_type" and isinstance(value, int | float):
        return UserError(f"{key} must be text, not {value}. Put it in quotes: \"{key}='...'\".")
    if expected:
        return UserError(f"{key} must be {expected}, not {value}.")
    return UserError(f"{key}: {error['msg']}, not {value}.")
