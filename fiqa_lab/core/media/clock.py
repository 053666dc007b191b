"""Gives each frame of a video a time that moves forwards, whatever its time stamp says.

A *stamp* is the time that a file or a camera states for a frame. Stamps go missing, repeat, jump
for a frame or two, and start again where recordings were joined. A frame whose stamp cannot be
right comes one usual *step*, the time between two frames, after the frame before it. A pause from
which the stamps carry on is taken to be real, as cameras that record only motion leave those.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import median_low
from typing import TypeVar

STEPS_REMEMBERED = 9  # the usual step is the median of this many
#: A step is suspect if it is this many usual steps or more. It is a fault if one of the next
#: ``FRAMES_AHEAD`` stamps falls back into it.
LONG_STEP = 1.5
FRAMES_AHEAD = 8
#: Programs that may not repeat a stamp add one tick of their clock instead. So in a file, a step of
#: up to this many seconds is a repeat, if it is also under half the usual step.
MAX_TICK = 0.0011
#: After a fault, the stamps may go back to an earlier clock. They have done so if that clock puts
#: the frame within this many seconds of the last one, and fits better than the present clock.
MAX_RETURN = 1.0
CLOCKS_REMEMBERED = 4

Item = TypeVar("Item")


class Clock:
    """Turns the stamps of successive frames into times that always rise. All are in seconds.

    Args:
        step: The usual time between frames, until the stamps show another.
        start: The first frame's time, or ``None`` to keep its stamp.
        tick: The longest step that may be a repeat.

    Attributes:
        step: The usual time between frames, of late.
    """

    def __init__(self, step: float, start: float | None = None, tick: float = 0) -> None:
        self.step = step
        self._start = start
        self._tick = tick
        self._time: float | None = None
        self._steps = deque([step] * (STEPS_REMEMBERED // 2), STEPS_REMEMBERED)
        # A clock is what must be added to a stamp to give a time. An earlier clock is remembered
        # if it was the first, or has timed a frame since it was set.
        self._offset: float | None = None
        self._earlier_offsets: deque[float] = deque(maxlen=CLOCKS_REMEMBERED)

    def advance(self, stamp: float | None, max_pause: float = math.inf) -> float:
        """Returns the next frame's time. A step of over ``max_pause`` counts as a fault."""
        last = self._time
        if last is None:
            self._time = (stamp or 0) if self._start is None else self._start
        else:
            self._time = last + self.step
        if stamp is None:
            return self._time
        if last is None or self._offset is None:
            self._offset = self._time - stamp
            self._earlier_offsets.append(self._offset)
            return self._time
        offset = self._best_offset(stamp, last)
        step = stamp + offset - last
        if min(self._tick, self.step / 2) < step <= max_pause:
            self._time = stamp + offset
            self._offset = offset
            if offset not in self._earlier_offsets:
                self._earlier_offsets.append(offset)
            self._steps.append(step)
            self.step = median_low(self._steps)
        else:
            self._offset = self._time - stamp
        return self._time

    def step_to(self, stamp: float | None) -> float:
        """Returns how long after the last frame a stamp lies, or 0 if that is unknown."""
        if stamp is None or self._time is None or self._offset is None:
            return 0
        return stamp + self._best_offset(stamp, self._time) - self._time

    def _best_offset(self, stamp: float, last: float) -> float:
        """Returns the clock by which a stamp comes nearest to one usual step after ``last``."""
        assert self._offset is not None
        near = [old for old in self._earlier_offsets if abs(stamp + old - last) < MAX_RETURN]
        offsets = [self._offset, *near]
        return min(offsets, key=lambda offset: abs(stamp + offset - last - self.step))


def timed(
    stamped: Iterable[tuple[float | None, Item]], step: float, max_pause: float = math.inf
) -> Iterator[tuple[float, Item]]:
    """Yields each of a file's frames with its time in seconds, from 0.

    Args:
        stamped: Each frame's stamp or ``None``, and the frame. After a long step, a few frames are
            read ahead to tell a pause from a stamp that is wrong.
        step: The time between frames that the file states.
        max_pause: A longer step is a fault, even if the stamps carry on from it.

    Example:
        >>> stamps = [100, 101, 9000, 103, 0, 1, 1, None, 10, 11]
        >>> [time for time, _ in timed(zip(stamps, "abcdefghij"), step=1)]
        [0, 1, 2, 3, 4, 5, 6, 7, 15, 16]
    """
    clock = Clock(step, start=0, tick=MAX_TICK)
    remaining = iter(stamped)
    ahead = deque(islice(remaining, 1))
    while ahead:
        stamp, frame = ahead.popleft()
        step = clock.step_to(stamp)
        if step >= LONG_STEP * clock.step:
            ahead.extend(islice(remaining, FRAMES_AHEAD - len(ahead)))
            if any(0 < clock.step_to(later) < step for later, _ in ahead):
                stamp = None
        yield clock.advance(stamp, max_pause), frame
        if not ahead:
            ahead.extend(islice(remaining, 1))
