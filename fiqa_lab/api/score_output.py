"""Reserves the file for a table of scores, for the command ``score`` and for ``fiqa_lab.score``."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from pathlib import Path

import pandas as pd
from omegaconf import DictConfig

from fiqa_lab.builder.data import input_files
from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.data.score_tables import read_first_row
from fiqa_lab.formats.folder import file_passes
from fiqa_lab.formats.score_table import row_readers
from fiqa_lab.pipeline.score_table import has_score_columns
from fiqa_lab.store.outputs import FileOutput, file_output


def claim_table(
    cfg: DictConfig, inputs: ScoreInputs, options: ScoreOptions
) -> AbstractContextManager[FileOutput]:
    """Reserves ``options.out``. Even with ``overwrite``, only a table of scores is replaced."""
    list_inputs = partial(files_read, cfg, inputs)
    return file_output(options.out, _is_score_table, options.overwrite, list_inputs)


def files_read(cfg: DictConfig, inputs: ScoreInputs) -> Iterator[Path]:
    """Lists the files that a run reads, which no output may replace."""
    return chain(input_files(cfg), inputs.files())


def _is_score_table(path: Path) -> bool:
    """Returns whether the file is a table that this or an earlier version of ``score`` wrote."""

    def has_our_columns(file: Path, read_row: Callable[[Path], pd.DataFrame]) -> bool:
        return has_score_columns(read_row(file))

    # Two readers are tried. One takes the format from the file's suffix. The other reads CSV,
    # because old versions wrote CSV whatever the suffix.
    readers = row_readers(read_first_row)
    # ``file_passes`` returns ``has_our_columns(path, reader)``, or False if that call raises.
    return any(file_passes(has_our_columns, path, reader) for reader in readers)
