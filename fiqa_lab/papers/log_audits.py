"""Sets several audits of logs side by side, such as those of one gate in successive months.

A *log* is a table of the quality scores that a gate gave. Its audit, which is one run of ``eval``,
tests whom the gate's threshold rejects. It measures no recognition errors, so the usual table of
``compare``, which ranks scorers by those, has nothing to show for it.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from fiqa_lab.report.wording import format_verdict, with_interval
from fiqa_lab.store.study_folders import find_study_folders, is_listed
from fiqa_lab.studies.audit.gaps import AUDITED_SHARES, SET_BY_CALIBRATION
from fiqa_lab.studies.protocol import NO_PAIRS
from fiqa_lab.studies.results import Results

CAPTION = (
    "A ratio is a group's share of rejected photographs divided by that of the other groups, with "
    "its confidence interval. Each audit has its own tests: no difference between audits is tested."
)


def log_audits(root: Path | None) -> pd.DataFrame | None:
    """Returns the rows of ``gaps`` from each audit below a folder, after a column ``study``.

    They are the rows at the threshold in service. An audit without one gives those at the
    threshold that rejects a fifth. The result is ``None`` unless every study there is of a log.
    """
    if root is None or not root.is_dir():
        return None
    folders = list(find_study_folders(root))
    tables = []
    for folder in list(filter(is_listed, folders)) or folders:
        results = Results.load(folder, ["gaps"])
        if results.pairs != NO_PAIRS:
            return None
        rows = results.where("gaps", set_by=SET_BY_CALIBRATION)
        if rows.empty:
            rows = results.where("gaps", discard=AUDITED_SHARES[-1])
        name = folder.resolve().name if folder == root else os.path.relpath(folder, root)
        table = rows.drop(columns=["recognizer", "aligner"])
        table.insert(0, "study", name)
        tables.append(table)
    return pd.concat(tables, ignore_index=True) if tables else None


def audit_paragraphs(audits: pd.DataFrame) -> Iterator[str]:
    """Yields a heading and a table of the groups for each audit and scorer in ``log_audits``."""
    for (study, scorer), rows in audits.groupby(["study", "scorer"], sort=False):
        first = rows.iloc[0]
        in_service = first["set_by"] == SET_BY_CALIBRATION
        which = "the threshold in service" if in_service else "a trial threshold"
        heading = (
            f"{study}: {scorer} at {which}, {first['threshold']:.4g}, rejects "
            f"{first['achieved']:.1%} of all photographs."
        )
        verdicts = map(format_verdict, rows["verdict"], rows["p_value"])
        table = pd.DataFrame(
            {
                "Group": rows["attribute"] + ": " + rows["group"],
                "Rejected": rows["rate"].map("{:.1%}".format),
                "Ratio": list(map(with_interval, rows.ratio, rows.ratio_low, rows.ratio_high)),
                "Verdict": [
                    verdict.partition("\n")[0] for verdict in verdicts
                ],  # without its p-value
            }
        )
        yield f"{heading}\n{table.to_string(index=False)}"
