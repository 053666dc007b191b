"""The command line. Arguments are checked before anything heavy is imported."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from fiqa_lab.chatter import silence_dependencies
from fiqa_lab.errors import UserError, redacted, unknown
from fiqa_lab.memory import keep_freed_memory

#: Commands that take Hydra overrides, and those that take plain words.
CONFIGURED = {
    "eval": "Run a study: recognisers x aligners x scorers on one data set",
    "train": "Train a quality model or a recogniser",
    "score": "Score an image, a video, a folder or a list of paths",
    "calibrate": "Choose a quality threshold on your data",
    "export": "Write a gate as a bundle, or a one-pass scorer as an ONNX file",
    "compare": "Make a paper's table and figures from a folder of studies",
}
PLAIN = {
    "grid": "Run the trainings, studies and tables of a file: grid FILE [key=value ...]",
    "serve": "Assess images over HTTP: serve [bundle=FILE]",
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
def plain_errors() -> Iterator[None]:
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
    silence_dependencies()
    keep_freed_memory()


def main(arguments: Sequence[str] | None = None) -> None:
    command, *words = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    with plain_errors():
        if command in ("-h", "--help", "help"):
            print(USAGE)
        elif command not in CONFIGURED | PLAIN:
            raise unknown("command", command, CONFIGURED | PLAIN)
        elif command == "serve":  # it has its own help, and runs in the light install
            import_module("fiqa_lab.commands.serve").run(words)
        elif not find_spec("hydra"):
            raise UserError(f"{command} needs the whole framework, and this is the light install.")
        elif command in CONFIGURED:
            import_module("fiqa_lab.launch").run_configured(command, words)
        elif {"-h", "--help"} & set(words):
            print(PLAIN[command])
        elif command == "grid":
            import_module("fiqa_lab.launch").run_file(words)
        else:
            settle_process()
            import_module(f"fiqa_lab.commands.{command}").run(words)
