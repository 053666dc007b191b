"""The shell command that retrains an audited scorer to reject every group equally often."""

import shlex

from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.system_results import SystemResults

#: The training data to show in a suggested command, if the study knows of no suitable data.
PLACEHOLDER_DATA = "dataset=table dataset.path=OTHER_PEOPLE.csv"


def train_command(system: SystemResults, scorer: str, attributes: list[str]) -> str:
    """Returns the shell command that trains a scorer to reject the attributes' groups equally.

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
    return f"python -m fiqa_lab train {shlex.join(overrides)} {quoted_data}"
