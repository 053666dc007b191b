"""Ends a grid of trainings with their ranking, on the terminal and in the grid's folder."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from fiqa_lab.config.grid import Job
from fiqa_lab.data.tables import write_table
from fiqa_lab.errors import UserError
from fiqa_lab.report.training_ranking import COLUMNS, FinishedTraining, rank_trainings
from fiqa_lab.report.training_ranking_text import print_ranking
from fiqa_lab.store.outputs import file_output
from fiqa_lab.store.pickles import checkpoint_description

RANKING_FILE = "ranking.csv"


def report_ranking(jobs: list[Job], folders: Mapping[str, Path], grid_folder: Path) -> None:
    """Prints the ranking of some jobs of ``train``, and writes it into the grid's folder.

    Args:
        jobs: The jobs.
        folders: The output folder of each job that succeeded, by the job's name. The folder of a
            failed job is not read, as it may hold the model of an earlier command.
        grid_folder: Where to write the table.
    """
    finished = []
    failed = []
    for job in jobs:
        if job.name in folders:
            folder = folders[job.name]
            content = checkpoint_description(folder / "model.ckpt")
            finished.append(FinishedTraining.from_checkpoint(job.series, folder, content))
        else:
            failed.append(job.series)
    if not finished:
        return
    table = rank_trainings(finished, failed)
    print_ranking(table)
    path = grid_folder / RANKING_FILE
    try:
        with file_output(path, _is_ranking, overwrite=True, inputs=tuple) as output:
            write_table(table, output.draft)
            output.publish()
    except UserError as error:  # The trainings are done, so this must not look like their failure.
        print(f"The ranking was not saved. {error}")
    else:
        print(f"Ranking: {path}")


def _is_ranking(path: Path) -> bool:
    """Returns whether a file has the columns of a ranking, and no others."""
    return list(pd.read_csv(path, nrows=0)) == COLUMNS
