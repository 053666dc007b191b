"""Turns assessments into the table that the command ``score`` writes, with one row for each face.

An *assessor* finds faces and has its *scorer* rate their quality, and an *assessment* is its result
for one face. Besides the score, a scorer may give further outputs. The assessor may also measure
*quality components*, which are single aspects such as sharpness or pose.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.provenance.hashes import hash_for_table
from fiqa_lab.data.log_columns import RULES_COLUMN
from fiqa_lab.formats.score_table import WEIGHTS_COLUMN
from fiqa_lab.scorers.components import Components
from fiqa_lab.scorers.scorer import Scorer

#: ``percentile`` is the percentage of a reference set of faces that score lower.
RESULT_COLUMNS = ["image", "status", "score", "percentile"]
VIDEO_COLUMNS = ["frame", "time", "track"]
FACE_COLUMNS = ["face", "x1", "y1", "x2", "y2"]
#: These need a *calibration*, which is a stored quality threshold. ``outside_calibration`` says
#: whether the score lies outside the range of the scores on which that threshold was chosen.
DECISION_COLUMNS = ["accept", "outside_calibration"]
#: What made the scores. ``aligner`` found and cropped the faces. Some scorers compute their score
#: from the output of a face recognition network, and ``probe`` names that network.
ORIGIN_COLUMNS = ["scorer", "aligner", "probe"]
#: The detector's confidence that this is a face, the face's faults (such as blur), the degrees by
#: which it lay turned in the image (0, 90, 180 or 270), and how many faces the image shows.
DETAIL_COLUMNS = ["confidence", "reasons", "turned", "face_count"]


def score_table(
    assessor: BaseAssessor, results: Iterable[Assessment], every_face: bool, videos: bool = False
) -> pd.DataFrame:
    """Returns the results as a table, whose columns and their types do not depend on the results.

    Args:
        assessor: What made the results. If it has a calibration, ``DECISION_COLUMNS`` are included.
            If that has rules, so is ``RULES_COLUMN``, which names those that a face breaks.
        results: One for each row.
        every_face: Whether to include each face's number and box.
        videos: Whether to include each face's number and box, and also its frame, its time and its
            track. A track is one face, followed from frame to frame.
    """
    scorer = assessor.scorer
    assert isinstance(scorer, Scorer)
    has_boxes = every_face or videos
    has_rules = bool(assessor.describe()["rules"])
    outputs = _further_outputs(scorer)
    components = _component_outputs(assessor)

    def cells(result: Assessment) -> tuple[object, ...]:
        row: list[object] = [result.image, result.status, result.score, result.percentile]
        if videos:
            row += [result.frame, result.time, result.track]
        if has_boxes:
            box = [round(x, 1) for x in result.box] if result.box else [np.nan] * 4
            row += [result.face, *box]
        if assessor.calibration:
            row += [result.accept, result.outside_calibration]
        if has_rules:
            row.append(";".join(result.broken_rules))
        row += [result.confidence, ";".join(result.reasons), result.turned, result.face_count]
        row += [result.outputs.get(name) for name in outputs.values()]
        row += [result.components.get(name) for name in components.values()]
        return tuple(row)

    first_columns = list(RESULT_COLUMNS)
    last_columns = [*DETAIL_COLUMNS, *outputs, *components]
    numbers = ["score", "percentile", "confidence", *outputs, *components]
    # Int64 is the type of whole numbers that may be missing.
    dtypes: dict[str, object] = dict.fromkeys(numbers, float)
    dtypes |= dict.fromkeys(["turned", "face_count"], "Int64")
    dtypes |= dict.fromkeys(["image", "status", "reasons"], "str")
    if videos:
        first_columns += VIDEO_COLUMNS
        dtypes |= {"frame": "Int64", "time": float, "track": "Int64"}
    if has_boxes:
        first_columns += FACE_COLUMNS
        dtypes |= dict.fromkeys(FACE_COLUMNS, float) | {"face": "Int64"}
    if assessor.calibration:
        first_columns += DECISION_COLUMNS
        dtypes |= dict.fromkeys(DECISION_COLUMNS, bool)
    if has_rules:
        first_columns.append(RULES_COLUMN)
        dtypes[RULES_COLUMN] = "str"

    table = pd.DataFrame(map(cells, results), columns=[*first_columns, *last_columns])
    table = table.astype(dtypes).assign(
        scorer=scorer.name,
        aligner=assessor.aligner.name,
        probe=scorer.recognizer.name if scorer.recognizer else "",
    )
    table = table[[*first_columns, *ORIGIN_COLUMNS, *last_columns]]
    if isinstance(assessor.components, Components):
        # Components are measured from points on the face (landmarks). This column says whether
        # those were the detector's "five", or a dense "mesh".
        table[f"{assessor.components.name}.landmarks"] = assessor.components.landmarks
    table[WEIGHTS_COLUMN] = hash_for_table(scorer.weights_hash) if scorer.weights_hash else ""
    return table


def has_score_columns(first_row: pd.DataFrame) -> bool:
    """Returns whether a table, given its first row, has just the columns of a ``score_table``."""
    # Further outputs and components have columns such as ``components.sharpness``. Any are allowed.
    output_prefixes = (f"{first_row['scorer'].item()}.", "components.")
    columns = {name for name in first_row if not name.startswith(output_prefixes)}
    required = {*RESULT_COLUMNS, *ORIGIN_COLUMNS}
    optional = {*VIDEO_COLUMNS, *FACE_COLUMNS, *DECISION_COLUMNS, *DETAIL_COLUMNS}
    allowed = required | optional | {RULES_COLUMN, WEIGHTS_COLUMN}
    return required <= columns <= allowed


def _further_outputs(scorer: Scorer) -> dict[str, str]:
    """Returns the scorer's further outputs, as ``{column's name: output's name}``.

    A column is usually named ``SCORER.OUTPUT``, after both the scorer and the output.

    The first output is left out, as it is the score. So are any *costs*, the outputs that say how
    serious a fault such as blur is. The column ``reasons`` names the main faults instead.
    """
    outputs = zip(scorer.output_titles[1:], scorer.output_names[1:], strict=True)
    return {column: name for column, name in outputs if name not in scorer.cost_names}


def _component_outputs(assessor: BaseAssessor) -> dict[str, str]:
    """Returns the assessor's components, as ``{column's name: component's name}``."""
    components = assessor.components
    if not isinstance(components, Components):
        return {}
    return dict(zip(components.output_titles, components.output_names, strict=True))
