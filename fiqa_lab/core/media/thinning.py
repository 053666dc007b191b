"""Chooses which of a file's frames to score, so that there are at most ``rate`` in a second.

The time between two frames does not tell how many a second holds. A network camera's frames are
often stamped as they arrive, several at once and then none for a while. So each frame is judged by
the *pace* around it, which is the mean time between the frames just before and after it.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from fiqa_lab.core.media.images import BadImage

SECONDS_BEHIND = 1.0  # the pace is measured from this long before a frame
SECONDS_AHEAD = 0.25  # and up to the first frame that is this long after it
MAX_FRAMES_AHEAD = 32  # since those frames wait in memory
STAMP_JITTER = 0.04  # seconds by which a stretch of frames may seem shorter than it was
#: How early a frame may come and still be taken, as a share of the wanted time between frames.
EARLY_FRAME_TOLERANCE = 0.25

Frame = TypeVar("Frame")


class _Pace(NamedTuple):
    """A number of steps from one frame to the next, and the seconds that they take together."""

    steps: int
    seconds: float


def thinned(frames: Iterable[tuple[float, Frame]], rate: float) -> Iterator[tuple[float, Frame]]:
    """Yields all the frames where they keep within ``rate`` a second, and elsewhere an even choice.

    Args:
        frames: Each frame's time in seconds, which must rise, and the frame.
        rate: The most frames to yield in a second.

    Example:
        >>> [frame for _, frame in thinned(((n / 60, n) for n in range(8)), rate=30)]
        [0, 2, 4, 6]
    """
    tolerance = EARLY_FRAME_TOLERANCE / rate
    wait = 0.0  # seconds until the next frame is due
    taken_times: deque[float] = deque()
    last_time = None
    for time, frame, (steps, seconds) in _with_pace(frames):
        if last_time is not None:
            is_after_pause = time - last_time > SECONDS_BEHIND
            wait -= time - last_time if is_after_pause else seconds / steps
        last_time = time
        while taken_times and taken_times[0] <= time - 1 + tolerance:
            taken_times.popleft()
        is_within_rate = steps <= rate * (seconds + STAMP_JITTER)
        if is_within_rate or (wait <= tolerance and len(taken_times) < rate):
            # A frame that is late earns no more than the tolerance. Otherwise the next frames would
            # all be taken, to catch up.
            wait = min(max(wait, -tolerance), tolerance) + 1 / rate
            taken_times.append(time)
            yield time, frame


def _with_pace(frames: Iterable[tuple[float, Frame]]) -> Iterator[tuple[float, Frame, _Pace]]:
    """Yields each time and frame with the pace around it.

    A ``BadImage`` from ``frames`` is raised only after the frames that came before it.
    """
    remaining = iter(frames)
    ahead: deque[tuple[float, Frame]] = deque()
    times: deque[float] = deque()  # of the frames behind, the present one, and those ahead
    failure = None
    pace = None
    while True:
        try:
            while not _is_far_enough(ahead):
                ahead.append(next(remaining))
                times.append(ahead[-1][0])
        except StopIteration:
            pass
        except BadImage as error:
            failure = error
        if not ahead:
            break
        time, frame = ahead[0]
        while times[0] < time - SECONDS_BEHIND:
            times.popleft()
        # Nothing tells how long a file's last frames would have lasted. They keep the pace so far.
        if pace is None or _is_far_enough(ahead):
            pace = _pace_of(times)
        ahead.popleft()
        yield time, frame, pace
    if failure:
        raise failure


def _pace_of(times: deque[float]) -> _Pace:
    """Returns the pace of the frames at these times."""
    if len(times) > 2 and times[-1] - times[-2] > SECONDS_BEHIND:
        # A pause that lies ahead is no reason to take more than a second's frames before it.
        return _Pace(len(times) - 2, max(times[-2] - times[0], SECONDS_BEHIND))
    return _Pace(max(1, len(times) - 1), times[-1] - times[0])


def _is_far_enough(ahead: deque[tuple[float, Frame]]) -> bool:
    """Returns whether enough frames have been read to measure the pace at the first of them."""
    if not ahead:
        return False
    return len(ahead) > MAX_FRAMES_AHEAD or ahead[-1][0] - ahead[0][0] >= SECONDS_AHEAD
