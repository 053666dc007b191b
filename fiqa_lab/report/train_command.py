"""The shell command that retrains an audited scorer to reject every group equally often."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.system_results import SystemResults

#: The training data to show in a suggested command, if the study knows of no suitable data.
PLACEHOLDER_DATA = "dataset=table dataset.path=OTHER_PEOPLE.csv"


class Retraining(NamedTuple):
    """A training that gives a scorer which rejects the groups of some attributes equally often.

    Attributes:
        command: The command, quoted for a shell.
        model: The name of the model that it trains.
        keeps_scorer: Whether the new model starts from, repeats or learns from the audited scorer.
            If not, it is another method, which replaces that scorer.
        placeholders: The words in the command that the user must replace.
    """

    command: str
    model: str
    keeps_scorer: bool
    placeholders: tuple[str, ...]


def retraining(system: SystemResults, scorer: str, attributes: Sequence[str]) -> Retraining | None:
    """Returns the training that equalises a scorer's rejections, or None if none is right.

    The model to train depends on ``scorer``, and ``known_scorers.yaml`` has the names:

    - If the scorer computes its score from a recogniser's output, a new network (the student)
      learns to copy the scorer. The scorers in ``never_teachers`` are excepted.
    - Otherwise, if the scorer is itself trainable, it is trained again.
    - Otherwise a default model takes its place.
    """
    known = known_scorers()
    # The column "probe" names the recogniser whose output a scorer uses, if any.
    reads_recognizer = bool(system.rows("summary", scorer=scorer)["probe"].fillna("").iloc[0])
    if reads_recognizer and scorer not in known.never_teachers:
        overrides = [f"model={known.student_model}", f"scorer={scorer}"]
    elif scorer in known.retrainable:
        overrides = [f"model={scorer}"]
    else:
        overrides = [f"model={known.replacement_model}"]
    overrides.append(f"model.equalize=[{','.join(attributes)}]")
    # The settings that choose the training data are already quoted for the shell.
    quoted_data = system.results.about["training_data"] or PLACEHOLDER_DATA
    model = overrides[0].removeprefix("model=")
    return Retraining(
        command=f"python -m fiqa_lab train {shlex.join(overrides)} {quoted_data}",
        model=model,
        keeps_scorer=model in (known.student_model, scorer),
        placeholders=("OTHER_PEOPLE.csv",) if quoted_data == PLACEHOLDER_DATA else (),
    )


def train_command(system: SystemResults, scorer: str, attributes: Sequence[str]) -> str:
    """Returns the command of ``retraining``, or an empty text if there is none."""
    training = retraining(system, scorer, attributes)
    return training.command if training else ""
