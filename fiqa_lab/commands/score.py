"""The command ``score``, which rates the faces in an image, a video, a folder or a list of paths.

An *assessor* does the work. It finds each face, and has its *scorer* rate the face's quality. Some
scorers compute that from the output of a *recogniser*, which is a face recognition network. Two
settings add to the assessor. ``calibration`` names a stored quality threshold, by which faces are
accepted or rejected. The command then also says whether the images have *drifted* from those that
the threshold was chosen on. ``components`` adds measures of single aspects, such as sharpness.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.api.score_output import claim_table, files_read
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.data.score_tables import check_suffix, write_chunks
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.score_run import is_for_the_cpu, score_inputs, score_share_of_stills
from fiqa_lab.pipeline.stages import nothing_scored_error
from fiqa_lab.process.machines import choose_device, is_main_process, may_stay_on_cpu
from fiqa_lab.process.setup import orderly_termination
from fiqa_lab.report.best_frames import KeptFrames
from fiqa_lab.report.contact_sheet import ContactSheet, is_contact_sheet
from fiqa_lab.report.drift import DriftMonitor
from fiqa_lab.report.score_summary import ScoreSummary
from fiqa_lab.report.wrapping import print_wrapped
from fiqa_lab.store.outputs import MARKERS, FileOutput, FolderOutput, file_output, folder_output

SHEET_SUFFIXES = (".jpg", ".jpeg", ".png")


@dataclass
class _Outputs:
    """What ``score`` writes. Each is written as a draft, and put in place once all are complete.

    Attributes:
        table: The table of scores.
        sheet: The contact sheet, which is one picture of all the faces, if it was asked for.
        frames: The folder for the best-scoring frames of each face in a video, if it was asked for.
    """

    table: FileOutput
    sheet: FileOutput | None
    frames: FolderOutput | None


def run(cfg: DictConfig, options: ScoreOptions) -> None:
    """Scores ``options.input``, writes the results, and prints a summary of them."""
    check_suffix(options.out)
    inputs = ScoreInputs.from_path(options.input)
    _check_options(options, inputs)
    builder = Builder(cfg)
    if not is_main_process():  # with several GPUs, the other processes score but write nothing
        assessor = builder.assessor(options.calibration, options.components)
        score_share_of_stills(assessor, inputs, options)
        return

    with orderly_termination(), ExitStack() as stack:
        outputs = _claim_outputs(stack, cfg, inputs, options)
        assessor = builder.assessor(options.calibration, options.components)
        is_light = builder.has_only_light_parts()
        seeks_gpu = not is_for_the_cpu(assessor, inputs, options, is_light)
        if seeks_gpu and may_stay_on_cpu(options.trainer):  # Otherwise it was chosen at launch.
            choose_device(options.trainer)
        drift = DriftMonitor(assessor.calibration, options)
        summary, notes = _score_and_write(assessor, inputs, options, outputs, drift, is_light)

    summary.show(options.out, assessor.calibration is not None, assessor.describe()["rules"])
    for paragraph in drift.message().paragraphs:
        print_wrapped(paragraph)
    # Tell a user who chose a recogniser if the scorer does not use one.
    chose_recognizer = builder.recognizer_names != [config.default_choice("score", "recognizer")]
    if chose_recognizer and not getattr(assessor.scorer, "recognizer", None):
        print(f"{builder.scorer_names[0]} reads no recogniser, so recognizer= has no part in this.")
    if assessor.reference:  # the stored scores of other faces, among which each score is ranked
        print(f"Percentiles are against {assessor.reference['name']}.")
    for note in notes:
        print_wrapped(note)
    if outputs.sheet:
        print(f"Contact sheet: {options.contact_sheet}")
    if outputs.frames:
        print(f"Best frames: {outputs.frames.path}, listed in {MARKERS['frames']}")


def _check_options(options: ScoreOptions, inputs: ScoreInputs) -> None:
    """Raises if the contact sheet or the best frames could not be written as asked."""
    sheet = options.contact_sheet
    if sheet and sheet.suffix.lower() not in SHEET_SUFFIXES:
        raise UserError("contact_sheet must be a .jpg or .png file.")
    if sheet and sheet.resolve() == options.out.resolve():
        raise UserError("out and contact_sheet must be two files.")
    if options.save_frames and not inputs.videos:
        raise UserError(
            f"save_frames saves the best frames of videos, and {options.input} has none."
        )


def _claim_outputs(
    stack: ExitStack, cfg: DictConfig, inputs: ScoreInputs, options: ScoreOptions
) -> _Outputs:
    """Reserves each output until ``stack`` closes, and raises if one may not be written.

    This comes before any work, so that an hour's scoring does not end in "the file exists".
    """
    overwrite = options.overwrite
    list_inputs = partial(files_read, cfg, inputs)
    table = stack.enter_context(claim_table(cfg, inputs, options))
    sheet = None
    if options.contact_sheet:
        # Even with ``overwrite``, only a file that passes ``is_contact_sheet`` is replaced.
        claim = file_output(options.contact_sheet, is_contact_sheet, overwrite, list_inputs)
        sheet = stack.enter_context(claim)
    frames = None
    if options.save_frames:
        known_files = [MARKERS["frames"]]  # frames.csv, the only file whose name is known yet
        frames = stack.enter_context(
            folder_output(options.save_frames, "frames", known_files, overwrite, list_inputs)
        )
    return _Outputs(table, sheet, frames)


def _score_and_write(
    assessor: BaseAssessor,
    inputs: ScoreInputs,
    options: ScoreOptions,
    outputs: _Outputs,
    drift: DriftMonitor,
    has_light_parts: bool,
) -> tuple[ScoreSummary, list[str]]:
    """Scores the inputs, shows each result to ``drift``, and puts every output in place.

    Returns:
        The counts of the results, and the notes to show the user.

    Raises:
        UserError: If no face could be scored. Nothing is written then.
    """
    summary = ScoreSummary()
    sheet = ContactSheet(assessor.aligner, inputs.read) if outputs.sheet else None
    kept_frames = KeptFrames(assessor, sheet, outputs.frames.draft if outputs.frames else None)

    def recorded(results: Iterator[Assessment]) -> Iterator[Assessment]:
        """Passes the results on, and adds each to ``summary`` and perhaps to the sheet."""
        for result in results:
            summary.add(result)
            if sheet and result.image not in inputs.videos:
                sheet.add(result)
            yield result

    on_best_frame = kept_frames if outputs.sheet or outputs.frames else None
    scored = score_inputs(
        assessor, inputs, options, has_light_parts=has_light_parts, on_best_frame=on_best_frame
    )
    # ``scored.results`` is a lazy iterator, which can be run through only once. ``write_chunks``
    # does that, so everything else is collected on the way: ``recorded`` fills ``summary`` and
    # ``sheet``, and ``on_best_frame`` fills ``kept_frames`` as each video is scored.
    scored.results = drift.watch(recorded(scored.results))
    write_chunks(scored.table_in_parts(), outputs.table.draft)
    if not summary.statuses["ok"]:
        raise nothing_scored_error(summary.statuses.elements(), scored.notes())

    if sheet and outputs.sheet:
        sheet.draw(outputs.sheet.draft)
    if outputs.frames:
        kept_frames.write_index()
    for output in (outputs.frames, outputs.table, outputs.sheet):
        if output:
            output.publish()
    return summary, scored.notes()
