"""``score_inputs``, the one function behind both the ``score`` command and ``fiqa_lab.score``.

An *assessor* does the work: it finds the faces in an image, has its *scorer* rate their quality,
and may accept or reject them. Its result for one face is an ``Assessment``. *Stills* are the inputs
that are images, and not videos.

Images are scored, and their results passed on, a few thousand at a time. So the memory that a run
takes does not depend on the number of its images.
"""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import pandas as pd
from tqdm import tqdm

from fiqa_lab.config.options import RuntimeOptions, ScoreOptions
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.media.sources import ImageSource
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.pipeline.best import best_of_each_folder
from fiqa_lab.pipeline.isolation import isolated
from fiqa_lab.pipeline.photos import progress_bar
from fiqa_lab.pipeline.score_table import score_table
from fiqa_lab.pipeline.scoring import ScoringPass
from fiqa_lab.pipeline.stages import notes_on_unused_bits
from fiqa_lab.pipeline.videos import BestFrameCallback, with_videos
from fiqa_lab.process.machines import is_one_cpu_process, may_stay_on_cpu
from fiqa_lab.scorers.bundle import ScorerFromBundle
from fiqa_lab.scorers.scorer import Scorer, notes_of
from fiqa_lab.store.disk_list import DiskList

#: Stills are scored in parts of this many, and the table is made in parts of this many rows.
STILLS_IN_A_PART = 4096
ROWS_IN_A_PART = 5000
#: One core scores about this many stills in the time that PyTorch and Lightning take to start.
SMALL_JOB_STILLS = 500


@dataclass
class ScoreRun:
    """The results of scoring some inputs. They can be read only once, as reading computes them.

    Attributes:
        assessor: What scores them.
        inputs: The images and videos.
        options: The settings of ``score``.
        results: One assessment for each scored face, in the inputs' order. An image without a face
            gets one too.
        underfilled: The names of the 16-bit images so far whose values are all so low that they
            look nearly black, as when a camera's 12 bits are stored unscaled.
    """

    assessor: BaseAssessor
    inputs: ScoreInputs
    options: ScoreOptions
    results: Iterator[Assessment]
    underfilled: DiskList[str]

    def table_in_parts(self) -> Iterator[pd.DataFrame]:
        """Yields the table of results a few thousand rows at a time. An empty one is yielded too.

        With ``options.best``, it has only each folder's best image and each video's best frames.
        """
        rows = self.results
        if self.options.best:
            rows = best_of_each_folder(rows, self.inputs.videos)
        yield self._tabulate(islice(rows, ROWS_IN_A_PART))
        while results := list(islice(rows, ROWS_IN_A_PART)):
            yield self._tabulate(results)

    def table(self) -> pd.DataFrame:
        """Returns the same table in one piece."""
        return pd.concat(self.table_in_parts(), ignore_index=True)

    def notes(self) -> list[str]:
        """Returns all that the user should be told, such as which files were skipped.

        Call it after the results are read, as a scorer may add notes while it scores.
        """
        scorers_notes = notes_of(self.assessor.scorer, self.assessor.components)
        return [*self.inputs.notes, *notes_on_unused_bits(self.underfilled), *scorers_notes]

    def _tabulate(self, results: Iterable[Assessment]) -> pd.DataFrame:
        every_face = self.options.faces == "all"
        return score_table(self.assessor, results, every_face, videos=bool(self.inputs.videos))


def in_parts(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yields a whole table in the parts that ``ScoreRun.table_in_parts`` gives."""
    for start in range(0, max(1, len(table)), ROWS_IN_A_PART):
        yield table.iloc[start : start + ROWS_IN_A_PART]


def is_for_the_cpu(
    assessor: BaseAssessor, inputs: ScoreInputs, options: RuntimeOptions, has_light_parts: bool
) -> bool:
    """Returns whether to score on the CPU at once, without starting Lightning or seeking a GPU.

    That is so for a small job, in which videos do not count, as they are always scored on the CPU.
    It is also so for a bundle, whose networks cannot use a GPU. The answer does not depend on what
    is in the cache, so a command takes the same path each time that it is run.

    Args:
        has_light_parts: Whether the networks are quick on a CPU, and need no PyTorch there.
    """
    scorer = assessor.scorer
    detector = assessor.aligner.detector
    is_bundle = isinstance(scorer, ScorerFromBundle) and scorer.aligner.detector is detector
    is_small = has_light_parts and inputs.still_count <= SMALL_JOB_STILLS
    return (is_small or is_bundle) and may_stay_on_cpu(options.trainer)


def score_inputs(
    assessor: BaseAssessor,
    inputs: ScoreInputs,
    options: ScoreOptions,
    *,
    has_light_parts: bool = False,
    in_users_program: bool = False,
    on_best_frame: BestFrameCallback | None = None,
) -> ScoreRun:
    """Returns the run that scores these images and videos, as its results are read.

    Args:
        assessor: Finds, scores and judges the faces.
        inputs: The images and videos.
        options: The settings of ``score``.
        has_light_parts: Whether the networks need no PyTorch on a CPU. A job that stays there, in
            one process, then runs without Lightning's Trainer.
        in_users_program: Whether this is a call from Python, and not a command. A command runs the
            networks through a ``Pipeline``. A call from Python does so only if the settings need
            it, because a pipeline makes other threads wait. The results are the same.
        on_best_frame: If given, it is called for the best frames of each face in a video.
    """
    assert isinstance(assessor.scorer, Scorer)
    stays_on_cpu = is_for_the_cpu(assessor, inputs, options, has_light_parts)
    is_on_one_cpu = stays_on_cpu or is_one_cpu_process(options.trainer)
    # Only a pipeline has the cache, a GPU and several processes, or can run a scorer that needs no
    # pixels, such as one that looks up each image's name in a file of ready-made scores.
    needs_pipeline = options.cache or not is_on_one_cpu or not assessor.scorer.needs_pixels
    is_direct = in_users_program and not needs_pipeline
    needs_no_torch = has_light_parts and is_on_one_cpu and may_stay_on_cpu(options.trainer)
    without_lightning = stays_on_cpu or needs_no_torch
    part_size = None if assessor.scorer.needs_all_images else STILLS_IN_A_PART
    underfilled: DiskList[str] = DiskList()

    def score_part(part: Dataset, progress: tqdm | None) -> ScoringPass | _DirectPass:
        if is_direct:
            return _DirectPass(assessor, part, options)
        every_face = options.faces == "all"
        # ``isolated`` keeps the Trainer's warnings and random draws out of the user's program.
        with isolated() if in_users_program else nullcontext():
            return ScoringPass(assessor, part, options, every_face, without_lightning, progress)

    def score_stills() -> Iterator[Assessment]:
        for part, progress in _parts_with_progress(inputs, part_size, is_quiet=is_direct):
            scored = score_part(part, progress)
            underfilled.extend(scored.underfilled)
            yield from scored.assessments()

    results = score_stills()
    if inputs.videos:
        # All the stills come first, since any other processes must not wait for a video's end.
        results = with_videos(DiskList(results), inputs, assessor, options, on_best_frame)
    return ScoreRun(assessor, inputs, options, results, underfilled)


def score_share_of_stills(
    assessor: BaseAssessor, inputs: ScoreInputs, options: ScoreOptions
) -> None:
    """Does the work of a process other than the first, which hands its results to the first."""
    stills = replace(inputs, names=DiskList(inputs.still_names()), videos={})
    for _ in score_inputs(assessor, stills, options).results:
        pass


def _parts_with_progress(
    inputs: ScoreInputs, size: int | None, is_quiet: bool
) -> Iterator[tuple[Dataset, tqdm | None]]:
    """Yields each part of the stills, with one progress bar for all if there are several."""
    count = inputs.still_count
    if is_quiet or size is None or count <= size:
        yield from ((part, None) for part in inputs.stills_in_parts(size))
        return
    with progress_bar(range(count), "Faces", delay=1) as progress:
        done = 0
        for part in inputs.stills_in_parts(size):
            yield part, progress
            done += len(part)
            progress.update(done - progress.n)  # for the images that were in the cache


class _DirectPass:
    """The assessments of a data set's images, made by the assessor itself without Lightning.

    Making this object runs the networks.

    Attributes:
        underfilled: The names of the 16-bit images that leave their top bits unused.
    """

    def __init__(self, assessor: BaseAssessor, dataset: Dataset, options: ScoreOptions) -> None:
        self.underfilled: list[str] = []

        def on_open(name: str, photo: Photo) -> None:
            if photo.underfilled:
                self.underfilled.append(name)

        assert dataset.read
        sources = (
            ImageSource(name, partial(dataset.read, name), on_open=on_open)
            for name in dataset.images["image"]
        )
        self._results = list(assessor.stream(sources, options.faces, options.batch_size))

    def assessments(self) -> Iterator[Assessment]:
        """Returns an iterator over the results, in the data set's order."""
        return iter(self._results)
