"""Tells the user's own code from that of libraries, and reports where an exception arose in it."""

import site
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from fiqa_lab.errors import UserError

#: The folder of fiqa_lab's own source files.
PACKAGE_FOLDER = Path(__file__).parents[1]
READ_ONLY_ADVICE = (
    "The arrays of the examples are read-only, as training and validation still need them. Change "
    "a copy, as from examples.embeddings.copy()."
)


@cache
def _library_folders() -> list[Path]:
    """Returns the folders of Python itself, of the installed packages and of fiqa_lab."""
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    return [*map(Path, installed), PACKAGE_FOLDER]


def is_library_file(file: str | None) -> bool:
    """Returns whether a source file is Python's, an installed package's or fiqa_lab's."""
    return file is not None and any(map(Path(file).is_relative_to, _library_folders()))


def is_fiqa_labs(definition: object) -> bool:
    """Returns whether fiqa_lab defines a class, a function or a method."""
    return str(getattr(definition, "__module__", "")).startswith("fiqa_lab.")


def describe_error(error: BaseException) -> str:
    """Returns an exception's type and text, and the lines of the user's code that led to it."""
    summary = "".join(traceback.format_exception_only(error)).strip()
    return f"{summary}\n{''.join(traceback.format_list(_users_frames(error)))}".rstrip()


def arose_in_users_code(error: BaseException) -> bool:
    """Returns whether an exception passed through the user's own code."""
    return bool(_users_frames(error))


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Returns the calls in an exception's traceback that are in the user's own files."""
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        # Frozen, generated and compiled modules of libraries name files that do not exist.
        if frame.line and not is_library_file(frame.filename)
    ]


@contextmanager
def running_users_code(what: str) -> Iterator[None]:
    """Turns an exception in the user's own code into a ``UserError`` with its file and line.

    An exception that never passed through the user's code is left as it is.

    Args:
        what: Starts the message, as in ``"The labeller"``.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if not arose_in_users_code(error):
            raise
        message = f"{what} failed with {describe_error(error)}"
        if isinstance(error, ValueError) and "read-only" in str(error):
            message += f"\n{READ_ONLY_ADVICE}"
        raise UserError(message) from error
