"""``score_inputs``, the one function behind both the ``score`` command and ``fiqa_lab.score``.

An *assessor* does the work: it finds the faces in an image, has its *scorer* rate their quality,
and may accept or reject them. Its result for one face is an ``Assessment``. *Stills* are the inputs
that are images, and not videos.
"""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pandas as pd

from fiqa_lab.config.options import RuntimeOptions, ScoreOptions
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.media.sources import ImageSource
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.pipeline.isolation import isolated
from fiqa_lab.pipeline.score_table import best_of_each_folder, score_table
from fiqa_lab.pipeline.scoring import ScoringPass
from fiqa_lab.pipeline.stages import notes_on_unused_bits
from fiqa_lab.pipeline.videos import BestFrameCallback, with_videos
from fiqa_lab.process.machines import is_one_cpu_process, may_stay_on_cpu
from fiqa_lab.scorers.scorer import Scorer, notes_of

#: A table is made in parts of this many rows, so that a long video takes no more memory.
ROWS_IN_A_PART = 5000
#: One core scores about this many stills in the time that PyTorch and Lightning take to start.
SMALL_JOB_STILLS = 500


@dataclass
class ScoreRun:
    """The results of scoring some inputs. They can be read only once, as videos are scored lazily.

    Attributes:
        assessor: What scores them.
        inputs: The images and videos.
        options: The settings of ``score``.
        results: One assessment for each scored face, in the inputs' order. An image without a face
            gets one too.
        image_notes: Sentences for the user about the still images.
    """

    assessor: BaseAssessor
    inputs: ScoreInputs
    options: ScoreOptions
    results: Iterator[Assessment]
    image_notes: list[str]

    def table(self) -> pd.DataFrame:
        """Returns the table of results.

        With ``options.best``, it has only each folder's best image and each video's best frames.
        """
        table = self._tabulate(self.results)
        return best_of_each_folder(table, self.inputs.videos) if self.options.best else table

    def table_in_parts(self) -> Iterator[pd.DataFrame]:
        """Yields the same table a few thousand rows at a time. An empty table is yielded too."""
        if self.options.best:  # the best of a folder is known only at the end
            yield self.table()
            return
        yield self._tabulate(islice(self.results, ROWS_IN_A_PART))
        while results := list(islice(self.results, ROWS_IN_A_PART)):
            yield self._tabulate(results)

    def notes(self) -> list[str]:
        """Returns all that the user should be told, such as which files were skipped.

        Call it after the results are read, as a scorer may add notes while it scores.
        """
        scorers_notes = notes_of(self.assessor.scorer, self.assessor.components)
        return [*self.inputs.dataset.notes, *self.image_notes, *scorers_notes]

    def _tabulate(self, results: Iterable[Assessment]) -> pd.DataFrame:
        every_face = self.options.faces == "all"
        return score_table(self.assessor, results, every_face, videos=bool(self.inputs.videos))


def is_small_job(inputs: ScoreInputs, options: RuntimeOptions, has_light_parts: bool) -> bool:
    """Returns whether to score on the CPU at once, without starting Lightning or seeking a GPU.

    Videos do not count, as they are always scored on the CPU. The answer does not depend on what is
    in the cache, so a command takes the same path each time that it is run.

    Args:
        has_light_parts: Whether the networks are quick on a CPU, and need no PyTorch there.
    """
    few_stills = len(inputs.dataset) - len(inputs.videos) <= SMALL_JOB_STILLS
    return has_light_parts and few_stills and may_stay_on_cpu(options.trainer)


def score_inputs(
    assessor: BaseAssessor,
    inputs: ScoreInputs,
    options: ScoreOptions,
    *,
    is_small: bool = False,
    in_users_program: bool = False,
    on_best_frame: BestFrameCallback | None = None,
) -> ScoreRun:
    """Scores images and videos.

    Args:
        assessor: Finds, scores and judges the faces.
        inputs: The images and videos.
        options: The settings of ``score``.
        is_small: The answer of ``is_small_job``. A small job runs without Lightning's Trainer.
        in_users_program: Whether this is a call from Python, and not a command. A command runs the
            networks through a ``Pipeline``. A call from Python does so only if the settings need
            it, because a pipeline makes other threads wait. The results are the same.
        on_best_frame: If given, it is called for the best frames of each face in a video.
    """
    stills = inputs.stills
    scored: ScoringPass | _DirectPass
    if not len(stills) or (in_users_program and not _needs_pipeline(assessor, options, is_small)):
        scored = _DirectPass(assessor, stills, options)
    else:
        # ``isolated`` keeps the Trainer's warnings and random draws out of the user's program.
        with isolated() if in_users_program else nullcontext():
            scored = ScoringPass(assessor, stills, options, options.faces == "all", is_small)
    results = with_videos(scored.assessments(), inputs, assessor, options, on_best_frame)
    return ScoreRun(assessor, inputs, options, results, scored.notes)


class _DirectPass:
    """The assessments of a data set's images, made by the assessor itself without Lightning.

    Making this object runs the networks.

    Attributes:
        notes: Sentences for the user. They name any 16-bit images whose values are all so low that
            they look nearly black, as when a camera's 12 bits are stored unscaled.
    """

    def __init__(self, assessor: BaseAssessor, dataset: Dataset, options: ScoreOptions) -> None:
        with_unused_bits = []

        def on_open(name: str, photo: Photo) -> None:
            if photo.underfilled:  # a 16-bit image that leaves its top bits unused
                with_unused_bits.append(name)

        assert dataset.read
        sources = (
            ImageSource(name, partial(dataset.read, name), on_open=on_open)
            for name in dataset.images["image"]
        )
        self._results = list(assessor.stream(sources, options.faces, options.batch_size))
        self.notes = notes_on_unused_bits(with_unused_bits)

    def assessments(self) -> Iterator[Assessment]:
        """Returns an iterator over the results, in the data set's order."""
        return iter(self._results)


def _needs_pipeline(assessor: BaseAssessor, options: ScoreOptions, is_small: bool) -> bool:
    """Returns whether the settings ask for something that only a ``Pipeline`` offers.

    That is the cache, a GPU, several processes, or a scorer that needs no pixels, such as one that
    looks up each image's name in a file of ready-made scores.
    """
    assert isinstance(assessor.scorer, Scorer)
    is_on_one_cpu = is_small or is_one_cpu_process(options.trainer)
    return options.cache or not is_on_one_cpu or not assessor.scorer.needs_pixels
