"""Keeps dependencies' warnings and log messages from the user, and lets plug-ins' through."""

import inspect
import logging
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

#: What fiqa_lab imports, and then what those import and may warn or log. Any other is heard.
DEPENDENCIES = {
    *("albumentations", "av", "cv2", "diffusers", "facenet_pytorch", "fastapi", "filelock"),
    *("hydra", "insightface", "jinja2", "matplotlib", "mlflow", "numpy", "omegaconf", "onnx"),
    *("onnx2torch", "onnxruntime", "pandas", "PIL", "pillow_heif", "platformdirs", "pyarrow"),
    *("pydantic", "pytorch_lightning", "requests", "scipy", "skimage", "sqlalchemy", "starlette"),
    *("timm", "torch", "torchmetrics", "torchvision", "tqdm", "uvicorn", "yaml"),
    *("albucore", "alembic", "antlr4", "boto3", "botocore", "databricks", "dateutil", "fontTools"),
    *("fsspec", "git", "google", "httpx", "huggingface_hub", "hydra_plugins", "lightning_fabric"),
    *("lightning_utilities", "opentelemetry", "pkg_resources", "pyparsing", "setuptools"),
    *("sklearn", "submitit", "sympy", "triton", "typing_extensions", "urllib3"),
}
NOT_THE_USERS = {*DEPENDENCIES, *sys.stdlib_module_names, "fiqa_lab"}


def silence_dependencies() -> None:
    """Drops dependencies' warnings, and their log messages below errors, for the whole process.

    Python's ``-W`` option and ``PYTHONWARNINGS`` bring the warnings back.
    """
    if not sys.warnoptions:
        warnings.showwarning = _show_if_the_users
    # Levels would not do: several dependencies set their own when they are imported.
    logging.setLoggerClass(_FilteredLogger)
    for logger in list(logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            logger.addFilter(_is_worth_logging)
    logging.getLogger("mlflow.store").setLevel(logging.CRITICAL)  # it logs what it then raises


@contextmanager
def only_users_warnings() -> Iterator[None]:
    """Drops the block's warnings, but for the user's own, which are issued again as it ends.

    So the calling program's filters apply to those, and cannot make an error of any other.
    """
    held: list[tuple[Any, type[Warning], str, int]] = []

    def hold(
        message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any
    ) -> None:
        if _is_the_users(filename):
            held.append((message, category, filename, lineno))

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
    file: Any = None,
    line: str | None = None,
) -> None:
    if _is_the_users(filename):
        text = warnings.formatwarning(message, category, filename, lineno, line)
        print(text, end="", file=file or sys.stderr)


def _is_the_users(filename: str) -> bool:
    """Whether the user's code issued the warning being shown, or is the file that it points at.

    The file alone cannot tell: with ``stacklevel=2``, a plug-in's warning points at our call.
    """
    stack = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    issuer = next(f for f in stack if f.f_globals.get("__name__") not in (__name__, "warnings"))
    pointed_at = [frame for frame in stack if frame.f_code.co_filename == filename]
    modules = [frame.f_globals.get("__name__") for frame in (issuer, *pointed_at)]
    return any(module and _package(module) not in NOT_THE_USERS for module in modules)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or _package(record.name) not in DEPENDENCIES


def _package(module: str) -> str:
    return module.partition(".")[0]


class _FilteredLogger(logging.Logger):
    """A logger that has the filter from the start, as a parent's filter does not reach it."""

    def __init__(self, name: str, level: int = logging.NOTSET) -> None:
        super().__init__(name, level)
        self.addFilter(_is_worth_logging)
