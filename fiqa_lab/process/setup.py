"""How a command's process behaves: what it prints for a mistake, and how it is set up."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from fiqa_lab.errors import UserError, redacted
from fiqa_lab.process.dependency_warnings import silence_dependencies
from fiqa_lab.process.memory import collect_garbage_rarely, keep_freed_memory

CRASH_STATUS = 1
MISTAKE_STATUS = 2
INTERRUPTED_STATUS = 130  # what a shell reports for Ctrl-C
TERMINATED_STATUS = 128 + signal.SIGTERM  # what a shell reports for a process that this ended


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the process with a short message, and no traceback, on a user's mistake or on Ctrl-C.

    ``HYDRA_FULL_ERROR=1`` in the environment shows a mistake's traceback after all. Any other error
    is a fault in the code, and its traceback is printed, with passwords removed from any URLs.
    """
    try:
        yield
    except (UserError, OSError) as error:
        if os.environ.get("HYDRA_FULL_ERROR"):
            raise
        print(f"Error: {redacted(str(error))}", file=sys.stderr)
        sys.exit(MISTAKE_STATUS)
    except (KeyboardInterrupt, SystemExit) as stop:
        if not is_interrupt(stop):
            raise
        print("\nStopped. Run the same command again to resume.", file=sys.stderr)
        sys.exit(INTERRUPTED_STATUS)
    except Exception:
        if os.environ.get("HYDRA_FULL_ERROR"):
            raise
        print(redacted(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(CRASH_STATUS)


def is_interrupt(stop: KeyboardInterrupt | SystemExit) -> bool:
    """Returns whether the process is stopping because the user pressed Ctrl-C.

    During training, PyTorch Lightning catches the ``KeyboardInterrupt`` and calls ``exit(1)``. The
    interrupt is then found as that exit's context.
    """
    if isinstance(stop, KeyboardInterrupt):
        return True
    return stop.code == 1 and isinstance(stop.__context__, KeyboardInterrupt)


@contextmanager
def orderly_termination() -> Iterator[None]:
    """Makes SIGTERM, as from ``kill`` or a scheduler, end the block by ``SystemExit``.

    By default the process would end at once, and leave its unfinished files behind.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED_STATUS))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def prepare_process() -> None:
    """Hides dependencies' warnings, and has memory reused and garbage collected for speed.

    These changes affect the whole process, so only commands call this, and never the Python API.
    """
    silence_dependencies()
    keep_freed_memory()
    collect_garbage_rarely()
