"""A scorer that computes nothing, but looks up the scores that another tool wrote into a file.

A *scorer* gives each face image a quality score, where higher is better. This one matches the
file's rows to the images by their paths.

One such tool is OFIQ, the reference software for the standard on face image quality (ISO/IEC
29794-5). OFIQ writes one overall score, called the *unified* score. It also writes *components*,
which rate single properties such as sharpness.
"""

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import existing_path
from fiqa_lab.data.matching import match_paths, normalize_label
from fiqa_lab.data.score_files import direction_warnings, read_scores
from fiqa_lab.errors import UserError, unknown_name_error, with_names
from fiqa_lab.scorers.scorer import Faces, Scorer


class File(Scorer):
    """Looks each image up in a score file. Each column of scores becomes one output of the scorer.

    Args:
        path: The score file.
        lower_is_better: The names of the columns in which a lower score means a better image. They
            are negated.
        components: Whether to take OFIQ's scores of single properties, besides its overall score.

    Attributes:
        table: The file's scores, indexed by its paths, and negated where that was asked for.
    """

    needs_pixels = False

    def __init__(
        self, path: str | None, lower_is_better: list[str] | None = None, components: bool = False
    ) -> None:
        self.path = existing_path(path, "scorer.file.path", "another tool's score file")
        self.table = read_scores(self.path, components).set_index("image")
        if components and not any(name.startswith("ofiq.") for name in self.table):
            raise UserError(f"scorer.file.components is set, but {self.path} has none of OFIQ's.")

        # Names are compared in a normal form, so that the user need not match their case.
        columns = {normalize_label(column): column for column in self.table.columns}
        to_negate = {normalize_label(name): name for name in lower_is_better or []}
        for key, name in to_negate.items():
            if key not in columns:
                raise unknown_name_error(f"column of {self.path.name}", name, self.table.columns)
            self.table[columns[key]] *= -1
        self._is_negated = bool(to_negate)
        self._direction_warnings = direction_warnings(self.table, "scorer.file.lower_is_better")
        self.output_names = tuple(self.table.columns)

    @property
    def output_titles(self) -> list[str]:
        """The name of each output in tables, which is its column's name in the file."""
        return list(self.output_names)

    def require_one_score(self) -> None:
        """Raises a ``UserError`` if the file has more than one column of scores."""
        if len(self.output_names) > 1:
            raise UserError(f"One scorer is needed here, but {self.path} has several columns.")

    def oriented(self, threshold: float) -> float:
        """Returns a threshold on the file's own scale as one on ours, where higher is better."""
        return -threshold if self._is_negated else threshold

    def __call__(self, faces: Faces) -> dict[str, np.ndarray]:
        """Returns each column's score for every image of the data set, or NaN if it has none.

        A scorer with ``needs_pixels = False`` is called with the whole data set at once, and not in
        batches. So ``faces.shots`` has an entry for every image. The call also sets ``notes``, to
        tell the user of the rows and images that found no match.
        """
        names = pd.Series([shot.name for shot in faces.shots])
        # If a data set holds one image under several names, we keep one name, but the file may use
        # another (an alias). This series maps each alias to the name that we keep.
        aliases = pd.Series(faces.aliases, dtype=str)
        aliases = aliases[aliases.isin(names)]
        # Two parallel lists: every path that a row may give, and the image that each path means.
        known_paths = [*names, *aliases.index]
        image_of_path = np.array([*names, *aliases])

        # For each row of the file, the position of its path in ``known_paths``, or -1.
        matches = match_paths(self.table.index, known_paths, self.path)
        is_matched = matches >= 0
        image_of_row = image_of_path[matches[is_matched]]
        # If several rows mean one image, the first score counts. Then order the rows as the images.
        scores = self.table[is_matched].groupby(image_of_row).first().reindex(names)

        unmatched_rows = self.table.index[~is_matched]
        unscored_images = names[scores.isna().any(axis=1).to_numpy()]
        file_name = self.path.name
        mismatches = {
            f"Rows of {file_name} that match no image in use": unmatched_rows,
            f"Images without a score in {file_name}, which are discarded first": unscored_images,
        }
        mismatch_notes = [
            with_names(f"{title}: {len(paths):,}.", paths)
            for title, paths in mismatches.items()
            if len(paths)
        ]
        self.notes = (*self._direction_warnings, *mismatch_notes)
        return {str(column): scores[column].to_numpy(dtype=float) for column in scores}
