"""Runs the commands ``train`` and ``eval`` from Python: ``fiqa_lab.train`` and ``evaluate``.

An *override* is a ``key=value`` word that changes a setting. A command normally runs in the
caller's process. For several devices it runs in a new one, because Lightning would otherwise start
the caller's whole script again for each device, and cannot do so in a notebook at all.
"""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any, TextIO, cast

from fiqa_lab import config
from fiqa_lab.api.models import TrainedModel
from fiqa_lab.api.studies import FinishedStudy, load_study
from fiqa_lab.config import Override, grid
from fiqa_lab.config.keywords import as_overrides
from fiqa_lab.config.options import Options
from fiqa_lab.config.override import by_key
from fiqa_lab.config.translation import hide_mlflow_uri
from fiqa_lab.core.media.sources import log_notes
from fiqa_lab.errors import UserError, without_names
from fiqa_lab.launch.single import carry_out
from fiqa_lab.launch.transcript import Transcript
from fiqa_lab.process.caller_state import as_if_in_own_process, is_one_of_several_processes
from fiqa_lab.process.machines import asks_for_one_device
from fiqa_lab.process.setup import INTERRUPTED_STATUS, MISTAKE_STATUS

#: How much of a crashed process's last output goes into the error, in characters.
CRASH_OUTPUT_LENGTH = 4000


def train(*overrides: object, verbose: bool = False, **settings: object) -> TrainedModel:
    """Trains a quality model or a recogniser, as the command ``train`` does.

    It writes the same folder and the same MLflow run. If ``out`` holds this very model already,
    that model is returned, and an interrupted training is resumed. Pass ``overwrite=True`` to
    replace what is there. Notes and cautions are logged as warnings of the logger ``fiqa_lab``.

    Args:
        overrides: The command's settings as strings, such as ``"dataset.root=people"``.
        verbose: Whether to print what the command prints, such as a line for each epoch.
        settings: Its settings as keywords, such as ``model="sdd"`` or ``out=Path("runs/sdd")``. A
            dictionary sets the keys below its own, as in ``trainer={"devices": 2}``.

    Raises:
        UserError: If a setting or the data is wrong, or ``out`` holds another model. Also if a list
            asks for several trainings, as ``seed=[0, 1]`` does.
    """
    with as_if_in_own_process():
        checked, notes = _run("train", overrides, settings, verbose)
        # Not earlier: these import PyTorch, Lightning and MLflow.
        from fiqa_lab.builder.model_settings import ModelSettings
        from fiqa_lab.commands.train import model_cautions, overrides_to_load
        from fiqa_lab.store import checkpoint

        path = checked.options.out.absolute() / "model.ckpt"
        saved = checkpoint.read(path)
        model_class = ModelSettings(checked.cfg).model_class
    # For a model that was finished earlier, the command prints no cautions.
    notes = list(dict.fromkeys([*notes, *model_cautions(saved, model_class)]))
    log_notes(map(without_names, notes))
    is_scorer = bool(saved["reference"])  # Only a scorer stores percentiles of its scores.
    words = overrides_to_load(model_class, saved["model"], path, is_scorer)
    return TrainedModel(saved["model"], path, saved["held_out"], words, notes, saved["run_id"])


def evaluate(*overrides: object, verbose: bool = False, **settings: object) -> FinishedStudy:
    """Runs a study of how much quality scorers help recognisers, as the command ``eval`` does.

    It writes the same folder and the same MLflow runs. If ``out`` holds this very study already,
    that study is returned. Pass ``overwrite=True`` to replace what is there. The study's cautions
    are logged as warnings of the logger ``fiqa_lab``.

    Args:
        overrides: The command's settings as strings, such as ``"dataset.root=people"``.
        verbose: Whether to print what the command prints.
        settings: Its settings as keywords, such as ``scorer=["swift", "norm"]``. A dictionary sets
            the keys below its own, as in ``erc={"fmr": 0.01}``.

    Raises:
        UserError: If a setting or the data is wrong, or ``out`` holds another study. Also if a list
            asks for several studies, as ``dataset=["lfw", "cfp"]`` does.
    """
    with as_if_in_own_process():
        checked, _ = _run("eval", overrides, settings, verbose)
        study = load_study(checked.options.out)
    log_notes(study.notes)
    return study


def _run(
    command: str, words: Sequence[object], settings: Mapping[str, object], verbose: bool
) -> tuple[config.CheckedConfig, list[str]]:
    """Runs a command once, and returns its config and the notes that it printed."""
    overrides = [hide_mlflow_uri(override) for override in as_overrides(words, settings)]
    _refuse_grid(command, overrides)
    if command == "eval":
        _refuse_two_models_of_one_name(overrides)
    checked = config.configure(command, overrides)
    options = checked.options
    assert isinstance(options, Options)
    if options.trainer["num_nodes"] != 1:
        raise UserError(
            "A call from Python runs on one machine. For trainer.num_nodes, use the command: "
            f"python -m fiqa_lab {command} ..."
        )
    runs_here = asks_for_one_device(options.trainer) and not is_one_of_several_processes()
    has_unsaved_code = _names_callers_script(config.to_builtin(checked.cfg))
    if has_unsaved_code and not runs_here:
        raise UserError(
            "With several devices, other processes must import your class, and cannot from "
            "__main__. Move it into a module of its own."
        )

    switches = {}
    if has_unsaved_code and not hasattr(sys.modules["__main__"], "__file__"):
        # A notebook's code has no file to hash, so stored results could be from an earlier edit.
        switches = {"cache": False, "reuse": False}
    elif not options.overwrite and all(override.key != "reuse" for override in overrides):
        switches = {"reuse": True}  # A notebook's cell is often run again.
    checked.cfg.update(switches)
    checked = replace(checked, options=replace(options, **cast(Any, switches)))

    transcript = Transcript(sys.stdout, verbose)
    if runs_here:
        with redirect_stdout(cast(TextIO, transcript)):
            carry_out(checked)
    else:
        # The default ``out`` holds the time, which would be another in the new process.
        overrides += as_overrides([], switches | {"out": options.out.absolute()})
        _run_in_new_process(command, overrides, transcript)
    return checked, transcript.notes()


def _refuse_grid(command: str, overrides: list[Override]) -> None:
    """Raises if a list asks for a run for each of its values, since a call returns one result."""
    grid_settings = grid.settings_if_grid(command, overrides, is_sweep=False) or {}
    for key, setting in grid_settings.items():
        if isinstance(setting, grid.Axis):
            raise UserError(
                f"{setting.override} asks for a grid, with a run for each value, but a call from "
                f"Python makes one run. Give one value of {key}. For several, call the function in "
                f"a loop with another out each time, or use: python -m fiqa_lab {command} ..."
            )


def _refuse_two_models_of_one_name(overrides: list[Override]) -> None:
    """Raises if a scorer is given two files of weights, of which only the last would be studied."""
    last = by_key(overrides)
    for override in overrides:
        match override.key_segments:
            case ["scorer", name, "weights"] if override != last[override.signed_key]:
                raise UserError(
                    f"{override.key} was given twice, and only the last would count. To compare "
                    f"two models of one method, name them: scorer=['a:{name}', 'b:{name}'], with "
                    "the settings scorer.a.weights and scorer.b.weights."
                )


def _names_callers_script(settings: object) -> bool:
    """Returns whether any setting names a class or function of the running script or notebook."""
    if isinstance(settings, dict):
        return any(map(_names_callers_script, settings.values()))
    return isinstance(settings, str) and settings.startswith("__main__.")


def _run_in_new_process(command: str, overrides: list[Override], transcript: Transcript) -> None:
    """Runs ``python -m fiqa_lab COMMAND``, and raises here whatever error ends it."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),  # for the user's classes
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8",
        "HYDRA_FULL_ERROR": "",
    }
    arguments = [sys.executable, "-m", "fiqa_lab", command, *map(str, overrides)]
    with (
        TemporaryFile() as errors,
        subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=errors, env=environment, encoding="utf-8"
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                transcript.write(line)
        except BaseException:
            process.terminate()
            raise
        status = process.wait()
        errors.seek(0)
        error_output = errors.read().decode(errors="replace")
    if status == INTERRUPTED_STATUS:
        raise KeyboardInterrupt
    if status == MISTAKE_STATUS:
        raise UserError(f"\n{error_output}".rpartition("\nError: ")[2].strip())
    if status:
        raise RuntimeError(
            f"The process of {command} ended with the status {status}:\n"
            f"{error_output[-CRASH_OUTPUT_LENGTH:]}"
        )
