"""Videos among ``score``'s inputs. They run on the CPU, frame after frame, and are not cached."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.detection.tracks import AssessedFrame, BestFrames
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.pipeline.photos import progress

#: Is shown each track's best frames.
Keeper = Callable[[Assessment, np.ndarray], None]


def with_videos(
    stills: Iterable[Assessment],
    inputs: ScoreInputs,
    assessor: BaseAssessor,
    options: ScoreOptions,
    keep: Keeper | None = None,
) -> Iterator[Assessment]:
    """The results of the stills, and those of the videos in their places among them."""
    waiting = iter(stills)
    result = next(waiting, None)
    for name in inputs.dataset.images["image"]:
        if name in inputs.videos:
            shown = assessor.watch(inputs.videos[name], options.video.rate, name)
            yield from _of_video(progress(shown, "Video", " rows", delay=2), options, keep)
            continue
        while result:
            yield result
            if not ((result := next(waiting, None)) and result.face):  # the next image begins
                break


def _of_video(
    shown: Iterable[AssessedFrame], options: ScoreOptions, keep: Keeper | None
) -> Iterator[Assessment]:
    best, chosen = BestFrames(options.video.best_frames, options.video.gap), []

    def choose(ended: Iterable[AssessedFrame]) -> None:
        for result, pixels in ended:
            chosen.append(result)
            if keep and pixels is not None:
                keep(result, pixels)

    for result, pixels in shown:
        if options.best or keep:
            choose(best.add(result, pixels))
        if not options.best:
            yield result
    choose(best.finish())
    if options.best:
        yield from sorted(chosen, key=lambda r: np.inf if r.track is None else r.track)
