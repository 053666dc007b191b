"""``score``: one scorer's results for an image, a video, a folder or a list of paths."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from omegaconf import DictConfig
from PIL import Image

from fiqa_lab.builder.data import input_files
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config import checks
from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.media.images import open_photo
from fiqa_lab.core.reasons import ADVICE
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.data.score_tables import check_suffix, read_first_row, write_parts
from fiqa_lab.data.tables import write_table
from fiqa_lab.errors import UserError
from fiqa_lab.formats.folder import passes
from fiqa_lab.formats.score_table import row_readers
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.pipeline.scoring import (
    BOX,
    DECISION,
    MOMENT,
    ScoringPass,
    best_of_each_folder,
    score_table,
    scorers_notes,
)
from fiqa_lab.pipeline.stages import nothing_scored
from fiqa_lab.pipeline.videos import with_videos
from fiqa_lab.report.contact_sheet import SIZE, draw_contact_sheet, is_contact_sheet
from fiqa_lab.report.terminal import say
from fiqa_lab.store.outputs import MARKERS, file_output, folder_output

COLUMNS = {"image", "status", "score", "percentile", "scorer", "aligner", "probe"}
OPTIONAL_COLUMNS = {"face", *BOX, *DECISION, *MOMENT, "confidence", "reasons", "turned"}
ROWS_AT_ONCE = 5000  # so that an hour of video takes no more memory than three minutes


def run(cfg: DictConfig) -> None:
    options = checks.options(ScoreOptions, cfg)
    check_suffix(options.out)
    inputs, out, sheet = ScoreInputs.at(options.input), options.out, options.contact_sheet
    if sheet and sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UserError("contact_sheet must be a .jpg or .png file.")
    if sheet and sheet.resolve() == out.resolve():
        raise UserError("out and contact_sheet must be two files.")
    if options.save_frames and not inputs.videos:
        raise UserError(
            f"save_frames saves the best frames of videos, and {options.input} has none."
        )
    builder = Builder(cfg)
    if not is_main_process():
        _stills(builder.assessor(options.calibration, options.components), inputs, options)
        return

    read, overwrite = partial(input_files, cfg, inputs.dataset), options.overwrite
    with ExitStack() as claims:
        table = claims.enter_context(file_output(out, _is_score_table, overwrite, read))
        picture = saved = None
        if sheet:
            picture = claims.enter_context(file_output(sheet, is_contact_sheet, overwrite, read))
        if options.save_frames:
            claim = folder_output(
                options.save_frames, "frames", [MARKERS["frames"]], overwrite, read
            )
            saved = claims.enter_context(claim)
        assessor = builder.assessor(options.calibration, options.components)
        scored, tally = _stills(assessor, inputs, options), _Tally()
        frames = _KeptFrames(assessor, inputs, saved.draft if saved else None)
        keep = frames.keep if sheet or saved else None
        results = with_videos(
            scored.assessments() if scored else (), inputs, assessor, options, keep
        )
        write_parts(_table_parts(tally.counted(results), assessor, inputs, options), table.draft)
        notes = [*inputs.dataset.notes, *(scored.notes if scored else ()), *scorers_notes(assessor)]
        if not tally.statuses["ok"]:
            raise nothing_scored(tally.statuses.elements(), notes)
        if picture:
            shown = [*(scored.assessments() if scored else ()), *frames.results]
            draw_contact_sheet(shown, frames.crop, picture.draft)
        if saved:
            frames.write_index()
        for output in (saved, table, picture):
            if output:
                output.publish()

    tally.summarise(out, decided=assessor.calibration is not None)
    if not getattr(assessor.scorer, "recognizer", None) and builder.recognizers != ["arcface"]:
        print(f"{builder.scorers[0]} reads no recogniser, so recognizer= has no part in this.")
    if assessor.reference:
        print(f"Percentiles are against {assessor.reference['name']}.")
    for note in notes:
        say(note)
    if sheet:
        print(f"Contact sheet: {sheet}")
    if saved:
        print(f"Best frames: {saved.path}, listed in {MARKERS['frames']}")


def _stills(
    assessor: BaseAssessor, inputs: ScoreInputs, options: ScoreOptions
) -> ScoringPass | None:
    stills = inputs.stills
    return ScoringPass(assessor, stills, options, options.faces == "all") if len(stills) else None


def _table_parts(
    results: Iterator[Assessment],
    assessor: BaseAssessor,
    inputs: ScoreInputs,
    options: ScoreOptions,
) -> Iterator[pd.DataFrame]:
    """The table of results, a few thousand rows at a time."""
    tabled = partial(
        score_table, assessor, every_face=options.faces == "all", videos=bool(inputs.videos)
    )
    if options.best:
        yield best_of_each_folder(tabled(results), inputs.videos)
        return
    yield tabled(islice(results, ROWS_AT_ONCE))
    while rows := list(islice(results, ROWS_AT_ONCE)):
        yield tabled(rows)


def _is_score_table(path: Path) -> bool:
    """Whether ``score`` wrote this file."""
    return any(passes(_has_our_columns, path, reader) for reader in row_readers(read_first_row))


def _has_our_columns(path: Path, read_row: Callable[[Path], pd.DataFrame]) -> bool:
    first = read_row(path)
    outputs = f"{first['scorer'].item()}.", "components."
    own = {name for name in first if not name.startswith(outputs)}
    return COLUMNS <= own <= COLUMNS | OPTIONAL_COLUMNS


class _KeptFrames:
    """The tracks' best frames: as crops for a sheet, and as files in any ``folder``."""

    def __init__(self, assessor: BaseAssessor, inputs: ScoreInputs, folder: Path | None) -> None:
        self.assessor, self.inputs, self.folder = assessor, inputs, folder
        self.results: list[Assessment] = []
        self._crops: dict[int, np.ndarray] = {}

    def keep(self, result: Assessment, pixels: np.ndarray) -> None:
        self.results.append(result)
        self._crops[id(result)] = self.assessor.aligner.crop(pixels, result.as_face(), SIZE)
        if self.folder:
            (path := self.folder / self._file(result)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, compress_level=1)

    def _file(self, result: Assessment) -> str:
        """A listed path may begin anywhere, and its frames must still lie inside the folder."""
        path = Path(result.image)
        parts = ("up" if part == ".." else part for part in path.parts[bool(path.anchor) :])
        return f"{'/'.join(parts)}_track{result.track}_frame{result.frame}.png"

    def crop(self, result: Assessment, size: int) -> np.ndarray:
        if id(result) in self._crops:
            return self._crops[id(result)]
        assert self.inputs.dataset.read
        photo = open_photo(self.inputs.dataset.read(result.image))
        return self.assessor.aligner.crop(photo, result.as_face(), size)

    def write_index(self) -> None:
        assert self.folder
        table = score_table(self.assessor, self.results, every_face=True, videos=True)
        table.insert(0, "file", list(map(self._file, self.results)))
        write_table(table, self.folder / MARKERS["frames"])


class _Tally:
    """What is said of the results, counted as they pass."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.reasons: Counter[str] = Counter()
        self.scores: set[float] = set()  # no more than tells whether all are the same
        self.accepted = self.turned = 0

    def counted(self, results: Iterable[Assessment]) -> Iterator[Assessment]:
        for result in results:
            self.statuses[result.status] += 1
            self.reasons.update(() if result.accept else result.reasons[:1])
            self.accepted += bool(result.accept)
            self.turned += bool(result.turned)
            if result.score is not None and len(self.scores) < 2:
                self.scores.add(result.score)
            yield result

    def summarise(self, out: Path, decided: bool) -> None:
        counts = ", ".join(f"{n:,} {status}" for status, n in self.statuses.most_common())
        print(f"Wrote {out}: {counts}. Higher is better.")
        if self.statuses["ok"] > 9 and len(self.scores) == 1:
            print("Every face has the same score: check the images and the scorer's weights.")
        if self.turned:
            print(f"Sideways or upside down, and scored upright: {self.turned:,}.")
        if decided:
            print(f"Accepted: {self.accepted:,} of {self.statuses.total():,}.")
        if self.reasons:
            print(f"First reasons{' of those rejected' if decided else ''}:")
            for reason, count in self.reasons.most_common():
                print(f"{count:>7,} {reason:<15}{ADVICE[reason]}")
