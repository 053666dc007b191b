"""The command line: ``python -m fiqa_lab COMMAND [key=value ...]``.

Each command is imported only when it is run, so that ``--help`` and typos are answered at once.

The commands' summaries below use these words:

- A *recogniser* is a face recognition network. An *aligner* finds and crops a face, and a *scorer*
  rates the face's quality. A *one-pass* scorer needs only one run of a network for each face.
- A *study* is one run of ``eval``. It measures each combination of the chosen recognisers, aligners
  and scorers.
- A *gate* is an aligner and a scorer, with a quality threshold that accepts or rejects each face. A
  *bundle* is a zip file that holds a gate, and runs without PyTorch.
- The file of ``grid`` is a YAML file that lists ``train``, ``eval`` and ``compare`` commands.
"""

import io
import sys
from collections.abc import Sequence
from importlib import import_module

from fiqa_lab.errors import unknown_name_error
from fiqa_lab.process import installation
from fiqa_lab.process.setup import plain_errors, prepare_process

#: The commands that have a YAML file in ``conf/``, whose settings ``key=value`` words can change.
CONFIGURED_COMMANDS = {
    "eval": "Run a study: recognisers x aligners x scorers on one data set",
    "train": "Train a quality model or a recogniser",
    "score": "Score an image, a video, a folder or a list of paths",
    "calibrate": "Choose a quality threshold on your data",
    "export": "Write a gate as a bundle, or a one-pass scorer as an ONNX file",
    "compare": "Make a paper's table and figures from a folder of studies",
}
#: The commands that read their own arguments.
PLAIN_COMMANDS = {
    "grid": "Run the trainings, studies and tables of a file: grid FILE [key=value ...]",
    "serve": "Assess images over HTTP: serve [bundle=FILE]",
    "list": "Show data sets, recognisers, aligners, scorers and models",
    "cache": "Show the cache's size; 'cache clear' deletes its results",
    "log": "Log a finished study's folder to MLflow",
}
COMMANDS = CONFIGURED_COMMANDS | PLAIN_COMMANDS
USAGE = "\n".join(
    [
        "usage: python -m fiqa_lab COMMAND [key=value ...]\n",
        *(f"  {name:10} {summary}" for name, summary in COMMANDS.items()),
        "\n'COMMAND --help' shows a command's settings. To begin:",
        "  python -m fiqa_lab score input=photos out=scores.csv",
    ]
)
LIGHT_USAGE = (
    "usage: fiqa-lab serve bundle=FILE [key=value ...]\n\n"
    "This is the light install, which runs bundles. 'serve --help' shows the settings.\n"
    "The other commands, such as score, calibrate and export, need the full install."
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command that the arguments name. By default they are the process's own."""
    if arguments is None:
        arguments = sys.argv[1:]
    clash = installation.clash_warning()
    if clash:
        print(f"Warning: {clash}", file=sys.stderr)
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(LIGHT_USAGE if installation.is_light_install() else USAGE)
        return
    if arguments[0] == "--version":
        versions = installation.installed_versions()
        lines = [f"{name} {version}" for name, version in versions.items()]
        print("\n".join(lines) or "fiqa_lab runs from a folder, and is not installed.")
        return
    command, *words = arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    with plain_errors():
        _run(command, words)


def _run(command: str, words: list[str]) -> None:
    """Runs one command with the words that follow its name."""
    if command not in COMMANDS:
        raise unknown_name_error("command", command, COMMANDS)
    # The light install is fiqa_lab without Hydra and PyTorch. Only `serve` works in it.
    if command == "serve":
        from fiqa_lab.commands import serve

        serve.run(words)
        return
    installation.require_full_install(f"The command {command}")

    if command in CONFIGURED_COMMANDS:
        from fiqa_lab.launch.command_line import run_command

        run_command(command, words)
    elif "-h" in words or "--help" in words:
        print(PLAIN_COMMANDS[command])
    elif command == "grid":
        from fiqa_lab.launch.command_line import run_grid_command

        run_grid_command(words)
    else:
        prepare_process()
        import_module(f"fiqa_lab.commands.{command}").run(words)
