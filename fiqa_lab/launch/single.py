"""Runs one command, once its config is checked."""

from importlib import import_module

from fiqa_lab import config
from fiqa_lab.config.options import Options
from fiqa_lab.process import machines
from fiqa_lab.process.memory import release_freed_memory
from fiqa_lab.process.setup import prepare_process


def run_checked(checked: config.CheckedConfig) -> bool:
    """Sets this process up for a command, and then runs the command with ``carry_out``."""
    prepare_process()
    return carry_out(checked)


def carry_out(checked: config.CheckedConfig) -> bool:
    """Runs a command, and returns whether it did any work. Python callers come here too.

    A command does none if the user set ``reuse=true`` and its result is on disk already. Its
    ``run`` function then returns ``False``.
    """
    if isinstance(checked.options, Options):  # every command but `compare` runs networks
        # ``cfg.trainer`` holds the settings of PyTorch Lightning's Trainer. The next call edits
        # them, for instance if the GPU is unusable, so their copy in ``options`` is then renewed.
        # ``score`` looks for a GPU only once it knows that its job is large enough to need one.
        is_score = checked.command == "score"
        machines.fit_trainer_to_machine(checked.cfg.trainer, lazily=is_score)
        checked.options.trainer = config.to_builtin(checked.cfg.trainer)
    # Only now is the command imported, with its libraries, so that a typo is reported at once.
    command = import_module(f"fiqa_lab.commands.{checked.command}")
    return command.run(checked.cfg, checked.options) is not False


def run_as_job(checked: config.CheckedConfig) -> bool:
    """Runs a command like ``run_checked``, in a process that may run further jobs afterwards."""
    did_work = run_checked(checked)
    if checked.command == "eval":
        # The allocator still holds the memory that `eval` freed. Unless that goes back to the
        # system now, the next job in this process would need its own memory on top of it.
        release_freed_memory()
    return did_work
