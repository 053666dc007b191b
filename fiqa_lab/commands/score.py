"""``score``: one scorer's results for an image, a folder or a list of paths."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from fiqa_lab import checks
from fiqa_lab.builder.data import input_files
from fiqa_lab.builder.parts import Builder
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import Assessor
from fiqa_lab.core.images import open_photo
from fiqa_lab.core.reasons import ADVICE
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.inputs import from_input
from fiqa_lab.data.tables import write_table
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.pipeline.scoring import BOX, DECISION, ScoringPass, best_of_each_folder, score_table
from fiqa_lab.report.contact_sheet import draw_contact_sheet, is_contact_sheet
from fiqa_lab.report.terminal import say
from fiqa_lab.settings import ScoreOptions
from fiqa_lab.store.outputs import file_output

COLUMNS = {"image", "status", "score", "percentile", "scorer", "aligner", "probe"}
OPTIONAL_COLUMNS = {"face", *BOX, *DECISION, "confidence", "reasons", "turned"}


def run(cfg: DictConfig) -> None:
    options = checks.options(ScoreOptions, cfg)
    dataset, out, sheet = from_input(options.input), options.out, options.contact_sheet
    if sheet and sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise UserError("contact_sheet must be a .jpg or .png file.")
    if sheet and sheet.resolve() == out.resolve():
        raise UserError("out and contact_sheet must be two files.")
    builder, every_face = Builder(cfg), options.faces == "all"
    if not is_main_process():
        ScoringPass(
            builder.assessor(options.calibration, options.components), dataset, options, every_face
        )
        return

    inputs = partial(input_files, cfg, dataset)
    claim = partial(file_output, overwrite=options.overwrite, inputs=inputs)
    with ExitStack() as claims:
        outputs = [claims.enter_context(claim(out, _is_score_table))]
        if sheet:
            outputs.append(claims.enter_context(claim(sheet, is_contact_sheet)))
        assessor = builder.assessor(options.calibration, options.components)
        scored = ScoringPass(assessor, dataset, options, every_face)
        table = score_table(assessor, scored.assessments(), every_face)
        if table["score"].isna().all():
            raise scored.detection.nothing_scored([*dataset.notes, *scored.notes])
        write_table(best_of_each_folder(table) if options.best else table, outputs[0].draft)
        if sheet:
            draw_contact_sheet(
                scored.assessments(), partial(_crop, assessor, dataset), outputs[1].draft
            )
        for output in outputs:
            output.publish()

    _summarise(table, out)
    if not table["probe"].iloc[0] and builder.recognizers != ["arcface"]:
        print(f"{builder.scorers[0]} reads no recogniser, so recognizer= has no part in this.")
    if assessor.reference:
        print(f"Percentiles are against {assessor.reference['name']}.")
    for note in (*dataset.notes, *scored.notes, *getattr(assessor.components, "notes", ())):
        say(note)
    if sheet:
        print(f"Contact sheet: {sheet}")


def _crop(assessor: Assessor, dataset: Dataset, result: Assessment, size: int) -> np.ndarray:
    assert dataset.read
    return assessor.aligner.crop(open_photo(dataset.read(result.image)), result.as_face(), size)


def _is_score_table(path: Path) -> bool:
    first = pd.read_csv(path, nrows=1, dtype=str)
    outputs = f"{first['scorer'].item()}.", "components."
    own = {name for name in first if not name.startswith(outputs)}
    return COLUMNS <= own <= COLUMNS | OPTIONAL_COLUMNS


def _summarise(table: pd.DataFrame, out: Path) -> None:
    counts = ", ".join(f"{n:,} {status}" for status, n in table["status"].value_counts().items())
    print(f"Wrote {out}: {counts}. Higher is better.")
    if table["score"].count() > 9 and table["score"].nunique() == 1:
        print("Every face has the same score: check the images and the scorer's weights.")
    if turned := (table["turned"] > 0).sum():
        print(f"{turned:,} faces lay on their side or upside down, and were turned to be scored.")
    if "accept" in table:
        print(f"Accepted: {table['accept'].sum():,} of {len(table):,}.")
    poor = table[~table["accept"]] if "accept" in table else table
    first = pd.Series([reasons.partition(";")[0] for reasons in poor["reasons"] if reasons])
    if len(first):
        print(f"First reasons{' of those rejected' if 'accept' in table else ''}:")
        for reason, count in first.value_counts().items():
            print(f"{count:>7,} {reason:<15}{ADVICE[str(reason)]}")
