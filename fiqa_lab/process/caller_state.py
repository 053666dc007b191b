"""Keeps a call from Python from changing, or depending on, the calling program's global state.

A command owns its process, and so do the libraries under it: they seed random generators, set
environment variables, install signal handlers and choose MLflow's store. A function that a user
calls must put all that back, also after an error. This module imports no library until it is used.
"""

import logging
import os
import random
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from fiqa_lab.errors import UserError, redacted
from fiqa_lab.process.dependency_warnings import all_loggers, only_users_logs, only_users_warnings
from fiqa_lab.process.machines import OTHER_LAUNCHERS
from fiqa_lab.process.setup import is_interrupt

#: The beginnings of the environment variables that make a process one of a distributed run.
LAUNCHER_VARIABLES = (
    *OTHER_LAUNCHERS,
    *("LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    *("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_", "SLURM_", "OMPI_", "PMI_", "LSB_", "JSM_"),
)
#: The module in which MLflow keeps the address of its store, and offers no way to read it as set.
MLFLOW_URI_MODULE = "mlflow.tracking._tracking_service.utils"
_ONE_CALL_AT_A_TIME = threading.RLock()


@contextmanager
def imports_leave_no_trace() -> Iterator[None]:
    """Undoes the changes that libraries make as they are imported in the block.

    Those are to the environment, ``sys.path``, the warning filters and existing loggers. The
    libraries' own warnings are dropped.
    """
    environment = dict(os.environ)
    path = list(sys.path)
    with only_users_warnings(), _loggers_kept():
        try:
            yield
        finally:
            _set_environment(environment)
            sys.path[:] = path


@contextmanager
def as_if_in_own_process() -> Iterator[None]:
    """Runs a block that may run or train networks, as it would run in a command's own process.

    The block starts from the libraries' default settings, and the caller's are put back afterwards.
    Threads take turns, since the settings are global.

    Raises:
        UserError: In place of an ``OSError``, which a command too reports as the user's mistake.
        KeyboardInterrupt: In place of the exit into which Lightning turns an interrupt.
    """
    with ExitStack() as stack:
        stack.enter_context(_ONE_CALL_AT_A_TIME)
        stack.enter_context(imports_leave_no_trace())
        stack.enter_context(only_users_logs())
        stack.enter_context(_signal_handlers_kept())
        stack.enter_context(_random_states_kept())
        stack.enter_context(_default_arithmetic())
        stack.enter_context(_apart_from_callers_mlflow())
        stack.enter_context(_apart_from_callers_launcher())
        try:
            yield
        except OSError as error:
            raise UserError(redacted(str(error))) from error
        except SystemExit as stop:
            if is_interrupt(stop):
                raise KeyboardInterrupt from None
            raise  # The process was told to end, as by SIGTERM.


def is_one_of_several_processes() -> bool:
    """Returns whether the calling program is itself one process of a distributed PyTorch run."""
    import torch

    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _set_environment(wanted: Mapping[str, str]) -> None:
    """Makes the environment equal to ``wanted``, and touches only the variables that differ."""
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    for name, value in wanted.items():
        if os.environ.get(name) != value:
            os.environ[name] = value


@contextmanager
def _loggers_kept() -> Iterator[None]:
    """Puts back the settings of the loggers that exist before the block."""
    settings = {
        logger: (logger.level, list(logger.handlers), logger.propagate, logger.disabled)
        for logger in (logging.root, *all_loggers())
    }
    try:
        yield
    finally:
        for logger, (level, handlers, propagate, disabled) in settings.items():
            if logger.level != level:  # Setting a level empties the cache of every logger.
                logger.setLevel(level)
            logger.handlers[:] = handlers
            logger.propagate = propagate
            logger.disabled = disabled


@contextmanager
def _signal_handlers_kept() -> Iterator[None]:
    """Puts the signal handlers back. After an interrupt, Lightning would leave Ctrl-C ignored."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():  # No other may set a handler.
            for number, handler in handlers.items():
                if handler is not None and signal.getsignal(number) != handler:
                    signal.signal(number, handler)


@contextmanager
def _random_states_kept() -> Iterator[None]:
    """Puts back the global random generators of Python, NumPy and PyTorch."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        import numpy as np
        import torch

        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            undo.callback(torch.cuda.set_device, torch.cuda.current_device())
            undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        else:  # Reading the GPUs' generators would start CUDA. They have only been seeded so far.
            undo.callback(torch.cuda.manual_seed_all, torch.initial_seed())
        if torch.backends.mps.is_available():
            undo.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        yield


@contextmanager
def _default_arithmetic() -> Iterator[None]:
    """Gives the block NumPy's and PyTorch's default modes, such as gradients and 32-bit floats."""
    import numpy as np
    import torch

    cudnn: Any = torch.backends.cudnn  # It gets its settings only at run time.
    with ExitStack() as undo:
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        undo.callback(_set_determinism, torch.get_deterministic_debug_mode())
        _set_determinism(0)
        undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        cudnn.benchmark = False
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        for device_type in ("cpu", "cuda"):
            undo.enter_context(torch.autocast(device_type, enabled=False))
        undo.enter_context(np.errstate(all="warn", under="ignore"))
        yield


def _set_determinism(mode: int) -> None:
    """Sets whether PyTorch allows (0), warns of (1) or refuses (2) unrepeatable operations."""
    import torch

    if torch.get_deterministic_debug_mode() != mode:
        torch.use_deterministic_algorithms(mode > 0, warn_only=mode == 1)


@contextmanager
def _apart_from_callers_mlflow() -> Iterator[None]:
    """Keeps the block out of the caller's MLflow run, and puts the store's address back.

    It changes the environment, which ``imports_leave_no_trace`` restores.
    """

    def chosen_address() -> object:
        return getattr(sys.modules.get(MLFLOW_URI_MODULE), "_tracking_uri", None)

    os.environ.pop("MLFLOW_RUN_ID", None)  # A command would continue that run, and then end it.
    address = chosen_address()
    try:
        yield
    finally:
        if chosen_address() != address:  # Lightning's logger sets it.
            sys.modules["mlflow"].set_tracking_uri(address)


@contextmanager
def _apart_from_callers_launcher() -> Iterator[None]:
    """Makes the block a run of its own, even if torchrun or srun started the calling program.

    It changes the environment, which ``imports_leave_no_trace`` restores.
    """
    names = [name for name in os.environ if name.startswith(LAUNCHER_VARIABLES)]
    if not names:
        yield
        return
    from pytorch_lightning.utilities import rank_zero_only  # It reads the rank as it is imported.

    for name in names:
        del os.environ[name]
    ranked: Any = rank_zero_only
    callers_rank = ranked.rank
    ranked.rank = 0
    try:
        yield
    finally:
        ranked.rank = callers_rank
