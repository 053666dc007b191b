"""Another tool's scores, matched to the images by their paths."""

import re
import shlex

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import existing_path
from fiqa_lab.data.keys import folded, match_paths
from fiqa_lab.data.score_files import read_scores
from fiqa_lab.errors import UserError, naming, unknown
from fiqa_lab.scorers.scorer import Faces, Scorer

#: Methods whose own scores are positive, and lower for better images.
FALLING = "grafiqs|brisque|niqe|piqe"


class File(Scorer):
    """Looks each image up in a score file.

    Args:
        path: The score file.
        lower_is_better: Columns to negate, such as another tool's BRISQUE.
        components: Takes every component of OFIQ's file, besides its unified score.
    """

    needs_pixels = False

    def __init__(
        self, path: str | None, lower_is_better: list[str] | None = None, components: bool = False
    ) -> None:
        self.path = existing_path(path, "scorer.file.path", "another tool's score file")
        self.table = read_scores(self.path, components).set_index("image")
        if components and not any(name.startswith("ofiq.") for name in self.table):
            raise UserError(f"scorer.file.components is set, but {self.path} has none of OFIQ's.")
        columns = {folded(column): column for column in self.table.columns}
        for name in {folded(name): name for name in lower_is_better or []}.values():
            if folded(name) not in columns:
                raise unknown(f"column of {self.path.name}", name, self.table.columns)
            self.table[columns[folded(name)]] *= -1
        self.doubts = [
            f"{column} is taken as higher is better, but that method's own scores fall with "
            f"quality. If these do, add {shlex.quote(f'scorer.file.lower_is_better=[{column}]')}."
            for name, column in columns.items()
            if re.search(FALLING, name) and self.table[column].median() > 0
        ]
        self.output_names = tuple(self.table.columns)

    @property
    def output_titles(self) -> list[str]:
        return list(self.output_names)

    def require_one_score(self) -> None:
        if len(self.output_names) > 1:
            raise UserError(f"One scorer is needed here, but {self.path} has several columns.")

    def __call__(self, faces: Faces) -> dict[str, np.ndarray]:
        names = pd.Series([shot.name for shot in faces.shots])
        aliases = pd.Series(faces.aliases, dtype=str)
        aliases = aliases[aliases.isin(names)]
        rows = match_paths(self.table.index, [*names, *aliases.index], self.path)
        meant = np.array([*names, *aliases])[rows[rows >= 0]]
        scores = self.table[rows >= 0].groupby(meant).first().reindex(names)
        strangers, unrated = self.table.index[rows < 0], names[scores.isna().any(axis=1).to_numpy()]
        findings = {
            f"Rows of {self.path.name} that match no image in use": strangers,
            f"Images without a score in {self.path.name}, which are discarded first": unrated,
        }
        counted = (naming(f"{t}: {len(x):,}.", x) for t, x in findings.items() if len(x))
        self.notes = (*self.doubts, *counted)
        return {str(column): scores[column].to_numpy(dtype=float) for column in scores}
