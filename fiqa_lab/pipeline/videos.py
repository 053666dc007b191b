"""Scores the videos among the inputs of the command ``score``.

An *assessor* finds faces and rates their quality, and gives one result, an ``Assessment``, for each
face in each frame. A video is scored on the CPU, frame after frame, and its results are not cached.
Each face in it is followed from frame to frame as a *track*, and a track's *best frames* are those
in which that face scores highest.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.detection.tracks import AssessedFrame, BestFrames
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.pipeline.photos import progress_bar


class BestFrameCallback(Protocol):
    """Takes each track's best frames, or as much of them as it needs."""

    def part(self, result: Assessment, pixels: np.ndarray) -> np.ndarray:
        """Returns what is to be kept of a frame, as RGB bytes, until its track has ended."""

    def __call__(self, result: Assessment, part: np.ndarray) -> None:
        """Takes one of a track's best results, and that part of its frame."""


def with_videos(
    still_results: Iterable[Assessment],
    inputs: ScoreInputs,
    assessor: BaseAssessor,
    options: ScoreOptions,
    on_best_frame: BestFrameCallback | None = None,
) -> Iterator[Assessment]:
    """Yields the results of all the inputs in order, scoring each video when its turn comes.

    Args:
        still_results: The results of the still images (all inputs but the videos), in order.
        inputs: All the inputs.
        assessor: Scores the videos.
        options: The user's settings. If ``options.best`` is true, a video yields only each track's
            best frames.
        on_best_frame: If given, it is called for each track's best frames.
    """
    remaining = iter(still_results)
    upcoming = next(remaining, None)  # the next result of a still image that is not yet yielded
    for name in inputs.names:
        if name in inputs.videos:
            frames = assessor.watch(inputs.videos[name], options.video.rate, name)
            frames_with_bar = progress_bar(frames, "Video", " rows", delay=2)
            yield from _video_results(frames_with_bar, options, on_best_frame)
            continue
        # Yield all the results of this image, one for each face. Its further faces are numbered 1,
        # 2 and so on, so a result whose ``face`` is 0 or None begins the next image.
        while upcoming:
            yield upcoming
            upcoming = next(remaining, None)
            if upcoming is None or not upcoming.face:
                break


def _video_results(
    frames: Iterable[AssessedFrame], options: ScoreOptions, on_best_frame: BestFrameCallback | None
) -> Iterator[Assessment]:
    """Yields one video's results: all of them, or with ``options.best`` each track's best."""
    part = on_best_frame.part if on_best_frame else None
    best_frames = BestFrames(options.video.best_frames, options.video.gap, part)
    best_results = []

    def collect(chosen_frames: Iterable[AssessedFrame]) -> None:
        """Keeps these best frames' results, and passes each frame to ``on_best_frame``.

        A result that only reports a failure, such as a truncated file, has no pixels to pass.
        """
        for result, pixels in chosen_frames:
            best_results.append(result)
            if on_best_frame and pixels is not None:
                on_best_frame(result, pixels)

    for result, pixels in frames:
        if options.best or on_best_frame:
            # ``add`` returns the best frames of any tracks that have just ended.
            collect(best_frames.add(result, pixels if on_best_frame else None))
        if not options.best:
            yield result
    collect(best_frames.finish())
    if options.best:
        # A result without a track is a failure, such as a truncated file, and comes last.
        yield from sorted(best_results, key=lambda r: math.inf if r.track is None else r.track)
