"""The result of ``fiqa_lab.train``."""

from dataclasses import dataclass
from pathlib import Path

from fiqa_lab.errors import without_names
from fiqa_lab.report.wrapping import wrapped_paragraph


@dataclass(frozen=True, repr=False)
class TrainedModel:
    """A finished training.

    Attributes:
        name: The method that was trained, such as ``sdd``.
        checkpoint: The file with the model's weights.
        metrics: Its figures on the people who were held out of training, such as ``auc_n``.
        overrides: The settings that load it, as in ``fiqa_lab.score("photos", *model.overrides)``.
        notes: Sentences on the data, and on any reason to doubt the model or its figures.
        run_id: The MLflow run that holds the figures of each epoch.
    """

    name: str
    checkpoint: Path
    metrics: dict[str, float]
    overrides: tuple[str, ...]
    notes: list[str]
    run_id: str

    def __repr__(self) -> str:
        lines = [f"A trained {self.name} model, in {self.checkpoint}"]
        if self.metrics:
            figures = ", ".join(f"{name} {value:.3f}" for name, value in self.metrics.items())
            lines.append(f"On the held-out people: {figures}")
        lines += [wrapped_paragraph(without_names(note), "Note: ") for note in self.notes]
        return "\n".join(lines)
