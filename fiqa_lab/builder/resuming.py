"""Lets a killed training continue, provided that its settings, data and weights are unchanged.

While it runs, a training keeps a work folder inside its output folder. The work folder holds
PyTorch Lightning's checkpoints and a state file, and is removed once the training has finished.

The state file holds the training's record: its settings, and the hashes of its data and weights. It
also names the training's run in MLflow, the service in which the metrics are logged.
"""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fiqa_lab.core.provenance.differences import cause_and_names, changed_value_lines
from fiqa_lab.errors import UserError
from fiqa_lab.formats import training as training_format
from fiqa_lab.formats.folder import file_passes
from fiqa_lab.formats.training import KilledRun, TrainingRun
from fiqa_lab.models.shared.kept_labels import KeptLabels
from fiqa_lab.store import outputs
from fiqa_lab.store.files import make_private_folder
from fiqa_lab.store.tracking import MlflowRun

WORK_FOLDER_NAME = "unfinished"
#: A valid state file also proves that fiqa_lab made the folder, and so may delete its checkpoints.
STATE_FILE = "run.json"
WORK_FILES = ("best.ckpt", "last.ckpt", STATE_FILE)


def kept_labels(out: Path, training: TrainingRun) -> KeptLabels:
    """Returns the place for the labels of a training that writes to the folder ``out``."""
    return KeptLabels(training.record, (out / WORK_FOLDER_NAME / "last.ckpt").exists())


class WorkFolder:
    """The folder in which a training keeps what it needs to resume.

    If the folder holds a killed training, the constructor decides what becomes of it:

    - If it never finished an epoch, it is deleted.
    - If its record equals the new training's record, it is kept, to be resumed.
    - If the records differ, it is deleted when ``overwrite`` is set, and otherwise that is an
      error.

    Args:
        output: The training's output folder.
        training: The training that is about to start.
        store: The address of the MLflow store that this training logs to.
        overwrite: Whether a killed training with another record may be deleted.

    Attributes:
        path: The work folder.

    Raises:
        UserError: If someone else's file or folder is already at ``path``, or if the folder holds a
            killed training with another record and ``overwrite`` is not set.
    """

    def __init__(
        self, output: outputs.FolderOutput, training: TrainingRun, store: str, overwrite: bool
    ) -> None:
        self.path = output.path / WORK_FOLDER_NAME
        self._record = training.record
        self._store = store
        self._draft_folder = output.draft
        # The work files get overwritten and deleted, so none may be an input of this training.
        outputs.refuse_inputs([self.path / name for name in WORK_FILES], output.inputs)
        self._killed = self._find_resumable_run(training, overwrite)

    def _find_resumable_run(self, training: TrainingRun, overwrite: bool) -> KilledRun | None:
        """Returns the killed training to resume, if any. It deletes one that is not resumed."""
        state_file = self.path / STATE_FILE
        has_state_file = file_passes(training_format.is_run_file, state_file)
        if not has_state_file:
            if self.path.is_file() or any(self.path.glob("*")):
                raise UserError(
                    f"{self.path} is not from fiqa_lab, and training needs that name for its "
                    "own work. Choose another out=."
                )
            return None

        killed = training_format.load_killed(state_file, training)
        differences = killed.differences
        if self.has_checkpoint and not differences:
            return killed
        if self.has_checkpoint and not overwrite:
            raise UserError(
                f"{self.path.parent} holds an unfinished run with {cause_and_names(differences)}."
                f"{changed_value_lines(differences)}\n"
                "Undo the change to resume it, choose another out=, or "
                "add overwrite=true to start afresh."
            )
        self.remove()
        return None

    @property
    def has_checkpoint(self) -> bool:
        """Whether the folder holds a finished epoch that training can resume from."""
        return (self.path / "last.ckpt").exists()

    @property
    def run_id(self) -> str | None:
        """The MLflow run to continue: the killed training's, if it logged to the same store."""
        if self._killed and self._killed.store == self._store:
            return self._killed.run_id
        return None

    def require_same_data(self, labels: Iterable[pd.DataFrame]) -> None:
        """Raises ``UserError`` if the training to resume may have used other data than this one.

        This matters only if an old release of fiqa_lab started that training, as its record then
        has no hash of the data. In that case, the labels that it saved are compared with
        ``labels``, which are those of the new training, in parts. It may have none.
        """
        if self._killed and self._killed.labels:
            parts = list(labels)
            self._killed.require_same_data(pd.concat(parts) if parts else None)

    def write_state(self, run: MlflowRun) -> None:
        """Creates the folder with its state file, which makes this training resumable."""
        # The file is written elsewhere and then moved, so that a kill cannot leave half of it.
        draft = self._draft_folder / STATE_FILE
        draft.write_text(training_format.run_file_text(run.id, self._store, self._record))
        draft.replace(make_private_folder(self.path) / STATE_FILE)

    def remove(self) -> None:
        """Deletes the checkpoints and the state file, and the folder if nothing else is in it."""
        outputs.remove(self.path, WORK_FILES)
