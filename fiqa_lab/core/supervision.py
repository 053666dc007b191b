"""Lets a server stop the work on one image part way, or make it wait for memory.

A thread cannot be stopped from outside. So the code that decodes and searches a photograph *checks
in* often with the thread's *supervisor*, and announces each step that takes much memory. A thread
has no supervisor unless the HTTP service gives it one, and these functions then do nothing.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol

#: A step that takes fewer bytes than this never waits for memory.
LARGE_STEP_BYTES = 25_000_000


class Stopped(BaseException):
    """Raised by a supervisor to end the work. Decoders would catch a plain ``Exception``."""


class Supervisor(Protocol):
    """Decides whether and when the work on one image goes on."""

    def check_in(self) -> None:
        """Raises ``Stopped`` if the work is to end. It never waits."""

    def large_step(self, peak_bytes: int, kept_bytes: int) -> AbstractContextManager[None]:
        """Returns a context that begins once there is memory for a step."""


_supervisor: ContextVar[Supervisor | None] = ContextVar("supervisor", default=None)


@contextmanager
def supervised_by(supervisor: Supervisor) -> Iterator[None]:
    """Gives this thread a supervisor while the block runs."""
    token = _supervisor.set(supervisor)
    try:
        yield
    finally:
        _supervisor.reset(token)


def is_supervised() -> bool:
    """Returns whether this thread has a supervisor."""
    return _supervisor.get() is not None


def check_in() -> None:
    """Raises ``Stopped`` if this thread's supervisor wants the work to end."""
    supervisor = _supervisor.get()
    if supervisor:
        supervisor.check_in()


def step(peak_bytes: int, kept_bytes: int = 0) -> AbstractContextManager[None]:
    """Checks in, and returns the context in which to run a step. Steps must not be nested.

    Args:
        peak_bytes: About how much memory the step takes while it runs.
        kept_bytes: How much of that stays in use until the image is finished.
    """
    check_in()
    supervisor = _supervisor.get()
    if supervisor and peak_bytes >= LARGE_STEP_BYTES:
        return supervisor.large_step(peak_bytes, kept_bytes)
    return nullcontext()
