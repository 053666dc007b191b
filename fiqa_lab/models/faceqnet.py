"""FaceQnet (Hernandez-Ortega et al., 2019): a face is good if it resembles its person's best image.

A person's best image is called their reference. If the reference is nearly perfect, then a low
similarity to it must be the other image's fault. With f(x) the embedding vector that a face
recognition network gives for the face x::

    label = cos(f(x), f(reference)), scaled to 0..1 over the data set

This module only computes these labels. The model ``Regressor`` learns to predict them, by the
squared error. The labels are for a table of N training faces. Each *row* of that table is either an
original (*clean*) image or an artificially degraded copy of one.

This is our variant. The authors pick each reference with software that checks the ICAO's rules for
passport photographs. Here the references are listed in a file (``model.references``), or else each
is the image that another quality method, the teacher, rates highest.

The preset ``paper`` freezes the recognition network, and trains only new output layers on its
embeddings. The default preset, ``laptop``, is a short run for a CPU. It adds the degraded copies,
also trains the recognition network's last layers, and predicts the score from that network's last
feature map.
"""

import numpy as np
import pandas as pd

from fiqa_lab.data.matching import match_paths
from fiqa_lab.data.tables import read_table
from fiqa_lab.metrics.comparisons import cosines
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.regressor import min_max_scaled


def similarity_to_best(
    unit: np.ndarray, person: np.ndarray, source: np.ndarray, merit: np.ndarray
) -> np.ndarray:
    """Returns each row's cosine with the best image of its person, ``[N]``.

    The result is NaN for a person who has no best image. It is also NaN for the best image and its
    degraded copies, which would be compared with themselves.

    Args:
        unit: The embeddings, scaled to unit length, ``[N, D]``.
        person: The number of each row's person, ``[N]``.
        source: For a degraded copy, the row of its original. For an original, its own row. ``[N]``.
        merit: A rating of each row, ``[N]``. A person's best image is their highest-rated row. A
            row that is rated NaN cannot be chosen.
    """
    candidates = pd.Series(merit).dropna()
    best_row_of_person = candidates.groupby(person[~np.isnan(merit)]).idxmax()
    reference = best_row_of_person.reindex(person, fill_value=-1).to_numpy()
    similarity = cosines(unit, np.arange(len(unit)), reference)
    return np.where((reference >= 0) & (reference != source), similarity, np.nan)


def faceqnet_labels(
    examples: Examples, teacher: Teacher | None, references: str | None = None
) -> np.ndarray:
    """Returns FaceQnet's label for each row, in 0..1 or NaN, ``[N]``.

    Args:
        examples: The table of training faces.
        teacher: The quality method that picks each person's best image. It is needed only without
            ``references``.
        references: The path of a table, such as a CSV file, whose column ``image`` names each
            person's best image.
    """
    if references:
        merit = np.where(_listed_references(examples, references), 1.0, np.nan)
    else:
        assert teacher
        # Only an original image can be the reference, and only if its person has another image.
        merit = examples.scores(teacher, examples.clean & examples.has_mate)
    similarity = similarity_to_best(examples.unit, examples.person, examples.source, merit)
    return min_max_scaled(similarity)


def _listed_references(examples: Examples, path: str) -> np.ndarray:
    """Returns a mask of the rows whose images are named in the file at ``path``.

    The number of the file's lines that match no image is added to ``examples.counts``.

    Raises:
        UserError: If the file names two images of one person.
    """
    table = read_table(path, ["image"])
    rows = match_paths(table.paths("image"), examples.names[examples.clean], path)  # -1: no match
    # The person on each line of the file, leaving out the lines that match no image.
    person_of_line = pd.Series(examples.person[rows], table.cells.index).where(rows >= 0).dropna()
    table.refuse_rows(person_of_line.duplicated(), "is a second reference for its person", "image")
    examples.counts["unmatched_references"] = int(np.sum(rows < 0))
    return np.isin(np.arange(len(examples)), rows)
