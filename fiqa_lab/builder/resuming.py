"""The folder that lets a killed training continue, if nothing that decides the model changed."""

import pandas as pd

from fiqa_lab.core.provenance.differences import values_of, with_cause
from fiqa_lab.errors import UserError
from fiqa_lab.formats import training as training_format
from fiqa_lab.formats.folder import passes
from fiqa_lab.formats.training import KilledRun, TrainingRun
from fiqa_lab.store import outputs
from fiqa_lab.store.files import private
from fiqa_lab.store.tracking import MlflowRun

WORK = "unfinished"
STATE = "run.json"  # which shows that the other files are ours
FILES = ("best.ckpt", "last.ckpt", STATE)


class Unfinished:
    """Takes up the killed run in an output folder, or makes way for a new one.

    Args:
        store: The address of the MLflow store that this run logs to.
    """

    def __init__(
        self, output: outputs.FolderOutput, now: TrainingRun, store: str, overwrite: bool
    ) -> None:
        self.folder = output.path / WORK
        self._record, self._store, self._draft = now.record, store, output.draft
        self._killed: KilledRun | None = None
        outputs.refuse_inputs([self.folder / name for name in FILES], output.inputs)
        if not passes(training_format.is_state, self.folder / STATE):
            if self.folder.is_file() or any(self.folder.glob("*")):
                raise UserError(
                    f"{self.folder} is not from fiqa_lab, and training needs that name for its "
                    "own work. Choose another out=."
                )
            return

        killed = training_format.load_killed(self.folder / STATE, now)
        changed = killed.differences
        if changed and self.resumes and not overwrite:
            raise UserError(
                f"{output.path} holds an unfinished run with {with_cause(changed)}."
                f"{values_of(changed)}\nUndo the change to resume it, choose another out=, or add "
                "overwrite=true to start afresh."
            )
        if changed or not self.resumes:
            self.remove()
        else:
            self._killed = killed

    @property
    def resumes(self) -> bool:
        return (self.folder / "last.ckpt").exists()

    @property
    def run_id(self) -> str | None:
        """The MLflow run to continue, if it is in this run's store."""
        return self._killed.run_id if self._killed and self._killed.store == self._store else None

    def confirm(self, labels: pd.DataFrame | None) -> None:
        """Refuses to resume if the labels show that the data has changed."""
        if self._killed:
            self._killed.confirm(labels)

    def mark(self, run: MlflowRun) -> None:
        """Claims the folder for this run."""
        state = training_format.state_text(run.id, self._store, self._record)
        (self._draft / STATE).write_text(state)
        (self._draft / STATE).replace(private(self.folder) / STATE)

    def remove(self) -> None:
        outputs.remove(self.folder, FILES)
