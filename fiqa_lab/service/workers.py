"""Runs the assessments in threads, so that neither a long one nor an abandoned one blocks the rest.

A portrait takes milliseconds, but a crowd can take half a minute, and a file's size does not tell
which it is. So there are two *lanes*, each with a place for every worker::

    queue --> quick lane --(takes long)--> slow lane

If the slow lane is full, a long job stays in the quick lane until another job wants its place. It
is then stopped, and begins again once the slow lane has room. It is not just paused, since it would
hold its decoded pixels meanwhile.
"""

import asyncio
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.supervision import Stopped, supervised_by
from fiqa_lab.service.limits import Limits
from fiqa_lab.service.memory import MemoryBudget
from fiqa_lab.service.refusals import Refused

#: A job takes long once it has run for this many seconds, and for twice as long as is usual.
LONG_SECONDS = 0.5
LONG_TIMES_USUAL = 2
#: The usual time is the median of this many recent jobs, which suits a slow model or machine too.
RECENT_JOBS = 21
#: How often a long job in the quick lane looks whether it should leave, in seconds.
REVIEW_SECONDS = 0.05
#: The memory for decoding and searching. It is enough for each worker to search a crowd.
BYTES_PER_WORKER = 165_000_000
LEAST_BYTES = 2 * BYTES_PER_WORKER

#: Assesses one upload. It may be stopped part way, and called again.
Work = Callable[[], list[Assessment]]


class _Attempt:
    """One run of a job in a thread, which begins at once. It is that thread's ``Supervisor``.

    Attributes:
        results: The job's results, which are none if it was stopped.
    """

    def __init__(self, work: Work, threads: Executor, memory: MemoryBudget) -> None:
        self._memory = memory
        self._must_stop = False
        self.results = asyncio.get_running_loop().run_in_executor(threads, self._run, work)

    def _run(self, work: Work) -> list[Assessment]:
        try:
            with suppress(Stopped), supervised_by(self):
                return work()
            return []
        finally:
            self._memory.release(self)

    async def ends_within(self, seconds: float) -> bool:
        await asyncio.wait([self.results], timeout=seconds)
        return self.results.done()

    def stop(self) -> None:
        self._must_stop = True

    def check_in(self) -> None:
        if self._must_stop:
            raise Stopped

    def large_step(self, peak_bytes: int, kept_bytes: int) -> AbstractContextManager[None]:
        return self._memory.step(self, peak_bytes, kept_bytes, self.check_in)


class _QuickLane:
    """A semaphore that can give a freed place to the smallest upload, instead of the oldest.

    Attributes:
        waiting: The size of each upload that waits, by the event that tells it of its turn.
    """

    def __init__(self, places: int) -> None:
        self._free_places = places
        self.waiting: dict[asyncio.Event, int] = {}

    async def enter(self, size: int) -> None:
        if self._free_places:
            self._free_places -= 1
            return
        turn = asyncio.Event()
        self.waiting[turn] = size
        try:
            await turn.wait()
        except asyncio.CancelledError:
            if turn.is_set():  # it had just been given a place
                self.leave()
            else:
                del self.waiting[turn]
            raise

    def leave(self, to_smallest: bool = False) -> None:
        if not self.waiting:
            self._free_places += 1
            return
        oldest = next(iter(self.waiting))
        turn = min(self.waiting, key=self.waiting.__getitem__) if to_smallest else oldest
        del self.waiting[turn]
        turn.set()


class Workers:
    """The threads that assess images, and their queue. Only the event loop's thread calls it.

    Attributes:
        in_progress: How many images are being assessed or are waiting.
    """

    def __init__(self, limits: Limits) -> None:
        self.in_progress = 0
        self._limits = limits
        self._quick_lane = _QuickLane(limits.workers)
        self._slow_lane = asyncio.Semaphore(limits.workers)
        self._stopped_jobs = 0  # which wait for the slow lane
        self._recent_seconds = deque([0.0] * RECENT_JOBS, RECENT_JOBS)
        self._memory = MemoryBudget(max(LEAST_BYTES, limits.workers * BYTES_PER_WORKER))
        # There are threads for each lane, and as many for the jobs that are still stopping.
        self._threads = ThreadPoolExecutor(3 * limits.workers, "assess")

    def refuse_if_full(self) -> None:
        """Raises ``Refused`` if every worker and every place in the queue is taken."""
        if self.in_progress >= self._limits.workers + self._limits.queue:
            raise Refused("busy", "The queue is full. Try again.")

    async def run(self, work: Work, size: int) -> list[Assessment]:
        """Runs the work on an upload of ``size`` bytes in its turn. Cancelling stops the work.

        Raises:
            Refused: If the queue is full.
        """
        self.refuse_if_full()
        self.in_progress += 1
        try:
            return await self._first_attempt(work, size) or await self._second_attempt(work)
        finally:
            self.in_progress -= 1

    async def _first_attempt(self, work: Work, size: int) -> list[Assessment]:
        """Returns the job's results, or none if it took long and had to make way."""
        await self._quick_lane.enter(size)
        with self._attempt(work) as attempt:
            try:
                await self._stay_in_quick_lane(attempt)
            finally:
                # Crowds tend to come together, and would each have a turn before a portrait.
                self._quick_lane.leave(to_smallest=not attempt.results.done())
            if attempt.results.done() or self._slow_lane.locked():
                attempt.stop()
                return await attempt.results
            async with self._slow_lane:
                return await attempt.results

    async def _stay_in_quick_lane(self, attempt: _Attempt) -> None:
        """Returns once the attempt has ended, or takes long and can or must leave the lane."""
        seconds = max(LONG_SECONDS, LONG_TIMES_USUAL * statistics.median(self._recent_seconds))
        while not await attempt.ends_within(seconds):
            if self._quick_lane.waiting or not self._slow_lane.locked():
                return
            seconds = REVIEW_SECONDS

    async def _second_attempt(self, work: Work) -> list[Assessment]:
        """Waits for the slow lane, and returns the job's results. Half the queue may wait so."""
        if 2 * self._stopped_jobs >= self._limits.queue:
            raise Refused("busy", "Too many images that take long are waiting. Try again.")
        self._stopped_jobs += 1
        try:
            await self._slow_lane.acquire()
        finally:
            self._stopped_jobs -= 1
        try:
            with self._attempt(work) as attempt:
                return await attempt.results
        finally:
            self._slow_lane.release()

    @contextmanager
    def _attempt(self, work: Work) -> Iterator[_Attempt]:
        """Begins the work in a thread. If the block ends first, the work is stopped."""
        began = time.monotonic()
        attempt = _Attempt(work, self._threads, self._memory)
        try:
            yield attempt
            if attempt.results.result():
                self._recent_seconds.append(time.monotonic() - began)
        finally:
            attempt.stop()
            attempt.results.cancel()
