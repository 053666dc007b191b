"""The command ``compare``, which turns the studies below a folder into a paper's table and figures.

A study is the stored result of one run of ``eval``, which measures quality methods on one data set.
The package ``fiqa_lab.papers`` does the work.
"""

import shutil
from pathlib import Path

import pandas as pd
from omegaconf import DictConfig

from fiqa_lab.config.catalogue import published_checksums
from fiqa_lab.config.options import CompareOptions
from fiqa_lab.data.tables import write_table
from fiqa_lab.papers.comparison import OUTPUT_FILES, StudyComparison
from fiqa_lab.papers.log_audits import CAPTION, audit_paragraphs, log_audits
from fiqa_lab.papers.score_results import FACES_FOLDER
from fiqa_lab.report.terminal import print_wrapped
from fiqa_lab.store.outputs import folder_output


def run(cfg: DictConfig, options: CompareOptions) -> None:
    """Writes the comparison to the folder ``options.out``, and prints its table."""
    audits = log_audits(options.input)
    if audits is not None:
        _compare_audits(audits, options)
        return
    comparison = StudyComparison(options, published_checksums("scorer"))
    with folder_output(
        options.out, "comparison", OUTPUT_FILES, options.overwrite, _no_input_files
    ) as output:
        comparison.save(output.draft)  # a temporary folder
        output.publish()  # moves its files into ``options.out``
    print(f"\n{comparison.for_terminal(shutil.get_terminal_size().columns)}")
    for note in comparison.notes():
        print_wrapped(note, "Note: ")
    print(f"Wrote the tables and figures to {options.out}.")
    if comparison.scores.strips:
        print_wrapped(
            f"{options.out / FACES_FOLDER} holds faces, which are personal data. With "
            "report.faces=false, that folder is not written."
        )
    print(f"Report: {(options.out / 'report.html').resolve()}")


def _compare_audits(audits: pd.DataFrame, options: CompareOptions) -> None:
    """Writes and prints whom each gate rejects, given the rows of several audits of logs."""
    with folder_output(
        options.out, "comparison", ["table.csv"], options.overwrite, _no_input_files
    ) as output:
        write_table(audits, output.draft / "table.csv")
        output.publish()
    for paragraph in audit_paragraphs(audits):
        print(f"\n{paragraph}")
    print()
    print_wrapped(CAPTION)
    print(f"Wrote {options.out / 'table.csv'}.")


def _no_input_files() -> list[Path]:
    """Returns an empty list, as the input files that ``folder_output`` must not overwrite."""
    return []
