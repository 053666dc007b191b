"""Shares a budget of memory among the images that are being assessed at the same time.

Decoding or searching a large photograph takes hundreds of megabytes for a moment. Each such *step*
waits until it fits beside the other images. A step that can never fit runs when no other does.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fiqa_lab.process.memory import trim_allocator

#: How often a step that waits for memory asks whether it is still wanted, in seconds.
CHECK_IN_SECONDS = 0.05


@dataclass
class _Account:
    """The bytes that one image has kept from its steps, and those of the step that it is in."""

    kept_bytes: int = 0
    step_bytes: int = 0
    is_waiting: bool = False


class MemoryBudget:
    """The memory that the images' large steps may take together. Threads may share it."""

    def __init__(self, total_bytes: int) -> None:
        self._total_bytes = total_bytes
        self._accounts: dict[object, _Account] = {}  # by their owners, the oldest first
        self._changed = threading.Condition()

    @contextmanager
    def step(
        self, owner: object, peak_bytes: int, kept_bytes: int, check_in: Callable[[], None]
    ) -> Iterator[None]:
        """Waits until there is memory for a step, and reserves it while the block runs.

        Args:
            owner: Stands for the image.
            peak_bytes: The memory that the step takes.
            kept_bytes: How much of that stays reserved until ``release`` is called.
            check_in: Is called while the step waits, and may raise an error to end the wait.
        """
        with self._changed:
            account = self._accounts.setdefault(owner, _Account())
            account.is_waiting = True
            while not self._may_begin(account, peak_bytes):
                self._changed.wait(CHECK_IN_SECONDS)
                check_in()
            account.is_waiting = False
            account.step_bytes = peak_bytes
        try:
            yield
        finally:
            trim_allocator()
            with self._changed:
                account.step_bytes = 0
                account.kept_bytes += kept_bytes
                self._changed.notify_all()

    def release(self, owner: object) -> None:
        """Frees all that an image has kept, once it is finished or stopped."""
        with self._changed:
            if self._accounts.pop(owner, None):
                trim_allocator()
                self._changed.notify_all()

    def _may_begin(self, account: _Account, peak_bytes: int) -> bool:
        """Returns whether a step may begin now.

        The oldest image goes first, and even over the budget if no other step is running. So
        images can never all wait for each other, and none waits for ever.
        """
        accounts = list(self._accounts.values())
        in_steps = sum(each.step_bytes for each in accounts)
        kept = sum(each.kept_bytes for each in accounts)
        fits = in_steps + kept + peak_bytes <= self._total_bytes
        oldest = accounts[0]
        if account is oldest:
            return fits or not in_steps
        return fits and not oldest.is_waiting
