"""FaceQnet (Hernandez-Ortega et al., 2019): quality is the similarity to the person's best image.

The original picks that image with ICAO-compliance software. Here it is listed in a table
(``model.references``) or is the one that another scorer rates highest.
"""

import numpy as np
import pandas as pd

from fiqa_lab.data.keys import match_paths
from fiqa_lab.data.tables import read_table
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.regressor import min_max


def similarity_to_best(
    unit: np.ndarray, person: np.ndarray, source: np.ndarray, merit: np.ndarray
) -> np.ndarray:
    """NaN for the best image and its views, which would be compared with themselves."""
    best = pd.Series(merit).dropna().groupby(person[~np.isnan(merit)]).idxmax()
    reference = best.reindex(person, fill_value=-1).to_numpy()
    similarity = np.einsum("ij,ij->i", unit, unit[reference])
    return np.where((reference >= 0) & (reference != source), similarity, np.nan)


def faceqnet_labels(
    examples: Examples, teacher: Teacher | None, references: str | None = None
) -> np.ndarray:
    if references:
        table = read_table(references, ["image"])
        rows = match_paths(table.paths("image"), examples.names[examples.clean], references)
        twice = pd.Series(examples.person[rows], table.cells.index).where(rows >= 0).dropna()
        table.fail(twice.duplicated(), "is a second reference for its person", "image")
        examples.counts["unmatched_references"] = int(np.sum(rows < 0))
        merit = np.where(np.isin(np.arange(len(examples)), rows), 1.0, np.nan)
    else:
        assert teacher
        merit = examples.scores(teacher, examples.clean & examples.has_mate)
    return min_max(similarity_to_best(examples.unit, examples.person, examples.source, merit))
