"""Hides the warnings and log messages of our dependencies, and shows those of the user's own code.

A user can do nothing about a warning from PyTorch or Lightning, and many such warnings would bury
one from their own code. So each message is kept or dropped by the package that it comes from.
"""

import inspect
import logging
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple, TextIO

#: The packages that fiqa_lab imports, followed by those that they import and that may warn or log.
#: A package that is not listed counts as the user's own.
DEPENDENCIES = {
    *("albumentations", "av", "cv2", "diffusers", "facenet_pytorch", "fastapi", "filelock"),
    *("hydra", "insightface", "jinja2", "matplotlib", "mlflow", "numpy", "omegaconf", "onnx"),
    *("onnx2torch", "onnxruntime", "pandas", "PIL", "pillow_heif", "platformdirs", "pyarrow"),
    *("pydantic", "pytorch_lightning", "requests", "scipy", "skimage", "sqlalchemy", "starlette"),
    *("timm", "torch", "torchmetrics", "torchvision", "tqdm", "uvicorn", "yaml", "fontTools"),
    *("albucore", "alembic", "antlr4", "boto3", "botocore", "databricks", "dateutil"),
    *("fsspec", "git", "google", "httpx", "huggingface_hub", "hydra_plugins", "lightning_fabric"),
    *("lightning_utilities", "opentelemetry", "pkg_resources", "pyparsing", "setuptools"),
    *("sklearn", "submitit", "sympy", "triton", "typing_extensions", "urllib3"),
    *("prometheus_client", "python_multipart"),
}
NOT_THE_USERS = {*DEPENDENCIES, *sys.stdlib_module_names, "fiqa_lab"}
#: This logger logs errors that MLflow also raises, so all its messages are dropped.
MLFLOW_STORE_LOGGER = "mlflow.store"


class _HeldWarning(NamedTuple):
    """The arguments with which ``warnings.warn_explicit`` issues a warning again."""

    message: Any  # text or a Warning
    category: type[Warning]
    filename: str
    lineno: int


def silence_dependencies() -> None:
    """Drops dependencies' warnings, and their log messages below errors, for the whole process.

    Python's ``-W`` option and ``PYTHONWARNINGS`` bring the warnings back.
    """
    if not sys.warnoptions:
        warnings.showwarning = _show_if_the_users
    _filter_loggers()


def all_loggers() -> list[logging.Logger]:
    """Returns every logger that exists, apart from the root."""
    loggers = list(logging.root.manager.loggerDict.values())
    return [logger for logger in loggers if isinstance(logger, logging.Logger)]


def _filter_loggers() -> None:
    """Drops dependencies' log messages below errors."""
    # Setting the loggers' levels would not last, as several dependencies set their own on import.
    # So every logger, present or future, gets a filter.
    logging.setLoggerClass(_FilteredLogger)
    for logger in all_loggers():
        logger.addFilter(_is_worth_logging)
    logging.getLogger(MLFLOW_STORE_LOGGER).setLevel(logging.CRITICAL)


@contextmanager
def only_users_logs() -> Iterator[None]:
    """Drops dependencies' log messages below errors, within the block only."""
    logger_class = logging.getLoggerClass()
    store_logger = logging.getLogger(MLFLOW_STORE_LOGGER)
    store_level = store_logger.level
    filtered_already = {logger for logger in all_loggers() if _is_worth_logging in logger.filters}
    _filter_loggers()
    try:
        yield
    finally:
        logging.setLoggerClass(logger_class)
        store_logger.setLevel(store_level)
        for logger in set(all_loggers()) - filtered_already:
            logger.removeFilter(_is_worth_logging)


@contextmanager
def only_users_warnings() -> Iterator[None]:
    """Drops dependencies' warnings within the block. The user's own are issued when it ends.

    Inside the block, Python's warning filters are suspended, so even under ``-W error`` a warning
    raises no exception. The user's warnings are held back. After the block they are issued again,
    and the filters then apply to them as usual.
    """
    held: list[_HeldWarning] = []

    def hold(
        message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object
    ) -> None:
        if _is_the_users(filename):
            held.append(_HeldWarning(message, category, filename, lineno))

    try:
        with warnings.catch_warnings(action="default"):
            warnings.showwarning = hold  # type: ignore[assignment]
            yield
    finally:
        for warning in held:
            warnings.warn_explicit(*warning)


def _show_if_the_users(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: TextIO | None = None,
    line: str | None = None,
) -> None:
    """Prints a warning only if it is the user's. It replaces ``warnings.showwarning``."""
    if _is_the_users(filename):
        text = warnings.formatwarning(message, category, filename, lineno, line)
        print(text, end="", file=file or sys.stderr)


def _is_the_users(filename: str) -> bool:
    """Returns whether the warning that is being shown concerns the user's own code.

    That is so in either of two cases:

    - The user's code is *blamed*: ``filename``, the file that the warning names, is theirs.
    - The user's code is the *issuer*: it called ``warnings.warn``. With ``stacklevel=2``, such a
      warning blames the caller of the user's function, which may be fiqa_lab.

    This function runs while ``warn`` is still running. So the issuer's frame and the blamed frames
    are on the current stack.
    """
    stack = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    issuer = next(frame for frame in stack if _module(frame) not in (__name__, "warnings"))
    blamed = [frame for frame in stack if frame.f_code.co_filename == filename]
    modules = [_module(frame) for frame in (issuer, *blamed)]
    return any(module and _package(module) not in NOT_THE_USERS for module in modules)


def _module(frame: FrameType) -> str | None:
    """Returns the name of the module whose code a stack frame is running."""
    return frame.f_globals.get("__name__")


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Returns whether a log message is an error, or comes from anything but a dependency."""
    return record.levelno >= logging.ERROR or _package(record.name) not in DEPENDENCIES


def _package(module: str) -> str:
    return module.partition(".")[0]


class _FilteredLogger(logging.Logger):
    """The class of every logger that is made after ``silence_dependencies``.

    Each needs its own filter, because Python does not apply a parent logger's filter to its child.
    """

    def __init__(self, name: str, level: int = logging.NOTSET) -> None:
        super().__init__(name, level)
        self.addFilter(_is_worth_logging)
