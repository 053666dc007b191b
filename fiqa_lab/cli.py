"""The command line. Arguments are checked before anything heavy is imported."""

import ctypes
import logging
import os
import platform
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.checks import check
from fiqa_lab.errors import UserError, redacted, unknown
from fiqa_lab.overrides import prepared
from fiqa_lab.store.files import packaged

#: Commands that take Hydra overrides, and those that take plain words.
CONFIGURED = {
    "eval": "Run a study: recognisers x aligners x scorers on one data set",
    "train": "Train a quality model or a recogniser",
    "score": "Score an image, a folder or a list of paths",
    "calibrate": "Choose a quality threshold on your data",
    "export": "Write a one-pass scorer as an ONNX file",
}
PLAIN = {
    "list": "Show data sets, recognisers, aligners, scorers and models",
    "cache": "Show the cache's size; 'cache clear' deletes its results",
    "log": "Log a finished study's folder to MLflow",
}
USAGE = "\n".join(
    [
        "usage: python -m fiqa_lab COMMAND [key=value ...]\n",
        *(f"  {name:10} {text}" for name, text in (CONFIGURED | PLAIN).items()),
        "\n'COMMAND --help' shows a command's settings. To begin:",
        "  python -m fiqa_lab score input=photos out=scores.csv",
    ]
)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        if os.environ.get("HYDRA_FULL_ERROR"):
            raise
        print(f"Error: {redacted(str(error))}", file=sys.stderr)
        sys.exit(2)
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning answers an interrupt with a silent exit(1).
        trapped = stop.args == (1,) and isinstance(stop.__context__, KeyboardInterrupt)
        if isinstance(stop, SystemExit) and not trapped:
            raise
        print("\nStopped. Run the same command again to resume.", file=sys.stderr)
        sys.exit(130)


def settle_process() -> None:
    """Keeps dependencies' chatter off the terminal, and freed memory at hand."""
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    logging.getLogger("mlflow.store").setLevel(logging.CRITICAL)  # it logs what it then raises
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor is mapped and zeroed afresh, which costs a fifth of a pass.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def _task(command: str, argv: list[str], cfg: DictConfig) -> None:
    sys.argv = argv  # Lightning starts its other processes with these
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        out, job = Path(cfg.out), str(HydraConfig.get().job.num)
        cfg.out = str(
            out / job if command in ("eval", "train") else out.with_stem(f"{out.stem}-{job}")
        )
    with _plain_errors():
        check(command, cfg, HydraConfig.get().overrides.task)
        settle_process()
        import_module(f"fiqa_lab.commands.{command}").run(cfg)


def _run_configured(command: str, words: list[str]) -> None:
    argv = [sys.argv[0], command, *words]
    if "--overrides" in words[:-1]:  # MLproject can pass only one string
        at = words.index("--overrides")
        words = [*words[:at], *shlex.split(words[at + 1]), *words[at + 2 :]]
    overrides = prepared([word for word in words if "=" in word and word[0] != "-"])
    flags = [word for word in words if "=" not in word or word[0] == "-"]
    if flags and not flags[0].startswith("-"):
        raise UserError(f"'{flags[0]}' is not of the form key=value, as in input=photos.")
    if not {"-m", "--multirun"} & set(flags):
        check(command, config.compose(command, overrides), overrides)
    sys.argv = [argv[0], *overrides, *config.own_configs(), *flags]

    def task(cfg: DictConfig) -> None:
        _task(command, argv, cfg)

    hydra.main(str(packaged("conf")), command, version_base="1.3")(task)()


def main(arguments: Sequence[str] | None = None) -> None:
    command, *words = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with _plain_errors():
        if command in ("-h", "--help", "help"):
            print(USAGE)
        elif command in CONFIGURED:
            _run_configured(command, words)
        elif command not in PLAIN:
            raise unknown("command", command, CONFIGURED | PLAIN)
        elif {"-h", "--help"} & set(words):
            print(PLAIN[command])
        else:
            settle_process()
            import_module(f"fiqa_lab.commands.{command}").run(words)
