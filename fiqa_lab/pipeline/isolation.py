"""Lets PyTorch and Lightning run inside a user's program, without changing that program's state."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fiqa_lab.process.dependency_warnings import only_users_warnings
from fiqa_lab.process.libraries import is_torch_imported

#: The loggers on which Lightning announces the devices that it has found.
LIGHTNING_ANNOUNCEMENTS = (
    "pytorch_lightning.utilities.rank_zero",
    "pytorch_lightning.accelerators.cuda",
)
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def isolated() -> Iterator[None]:
    """Runs a block that builds networks or a Trainer, and hides its effects from the caller.

    - Only one thread is in such a block at a time, as the set-up touches global state.
    - PyTorch's random number generator is put back afterwards.
    - Warnings from fiqa_lab's dependencies are dropped, as are Lightning's messages about the
      devices that it found. Warnings from the user's own code still show.
    """
    this_thread = threading.get_ident()
    loggers = [logging.getLogger(name) for name in LIGHTNING_ANNOUNCEMENTS]

    def is_from_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != this_thread

    with _ONE_AT_A_TIME, only_users_warnings(), ExitStack() as undo:
        if is_torch_imported():  # If it is not, the caller has no generator yet.
            import torch

            undo.enter_context(torch.random.fork_rng(devices=[]))
        # Drop only this thread's messages. Other threads may be running the user's own Trainer.
        for logger in loggers:
            logger.addFilter(is_from_another_thread)
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeFilter(is_from_another_thread)
