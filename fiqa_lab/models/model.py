"""What every trainable method shares: its optimiser, its steps and its validation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import lr_scheduler

from fiqa_lab.core.seeding import generator
from fiqa_lab.data.faults.degrade import degrade_at_random
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.shared.held_out import held_out_figures
from fiqa_lab.models.shared.recipe import Architecture, Sampling, Schedule
from fiqa_lab.models.start import starting_network
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.nets.network import Network


@dataclass
class ModelInputs:
    """What a model is made from, besides its own settings. A missing label is NaN."""

    examples: Examples
    labels: np.ndarray
    network: Network
    architecture: Architecture
    sampling: Sampling
    schedule: Schedule


class Model(LightningModule):
    """A subclass supplies ``loss``. Its constructor's further arguments are its settings.

    Attributes:
        usable: Marks the examples that it can learn from.
        weights: How often each is drawn, if not equally.
        ignores: Shared settings that mean nothing to it, and so are refused.
        used_as: A group and name, if the result is not the scorer of its own name.
    """

    needs_labels = False
    weights: np.ndarray | None = None
    ignores: tuple[str, ...] = ()
    used_as: tuple[str, str] | None = None
    build_network: Any = staticmethod(starting_network)

    def __init__(self, inputs: ModelInputs) -> None:
        super().__init__()
        self.examples, self.labels, self.network = inputs.examples, inputs.labels, inputs.network
        self.architecture, self.sampling = inputs.architecture, inputs.sampling
        self.schedule, self.seed = inputs.schedule, inputs.examples.options.seed
        self.usable = np.ones(len(self.examples), bool)

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        """An example's ``image`` as bytes. Any other key goes to the batch's ``extra``."""
        return {"image": self.face(row, rng)}

    def face(self, row: int, rng: np.random.Generator) -> np.ndarray:
        """A row's crop, mirrored and degraded as often as the settings say."""
        crop = self.examples.crops(row, self.network.size)
        if rng.random() < self.sampling.degrade:
            crop = degrade_at_random(crop, rng)
        mirrored = self.sampling.mirror and rng.random() < 0.5
        return np.ascontiguousarray(crop[:, ::-1] if mirrored else crop)

    def look_up(self, table: np.ndarray, rows: Tensor) -> Tensor:
        values = torch.from_numpy(table[rows.cpu().numpy()])
        return (values.float() if values.is_floating_point() else values).to(self.device)

    def finish(self, folder: Path) -> dict[str, float]:
        """Final figures of the best weights. Pictures of faces may go to ``folder``."""
        return {}

    @property
    def rates_faces(self) -> bool:
        return getattr(self.network, "head", None) is not None

    def configure_optimizers(self) -> Any:
        schedule, trained = self.schedule, dict(self.named_parameters())
        trained = {name: value for name, value in trained.items() if value.requires_grad}
        backbone = [value for name, value in trained.items() if name.startswith("network.backbone")]
        rest = [value for name, value in trained.items() if not name.startswith("network.backbone")]
        head_lr = schedule.head_lr
        if not head_lr and schedule.head_lr_sum:
            head_lr = schedule.head_lr_sum / self.network.widths()[0]
        groups: list[dict[str, Any]] = [
            {"params": backbone, "lr": schedule.lr},
            {"params": rest, "lr": head_lr or schedule.lr},
        ]
        optimizer = schedule.optimizer_for([group for group in groups if group["params"]])
        if schedule.milestones is not None:
            drops = lr_scheduler.MultiStepLR(optimizer, schedule.milestones, schedule.gamma)
            return [optimizer], [{"scheduler": drops, "interval": "epoch"}]
        steps = self.trainer.estimated_stepping_batches
        cosine = lr_scheduler.LambdaLR(optimizer, lambda step: warm_cosine(step / steps, steps))
        return [optimizer], [{"scheduler": cosine, "interval": "step"}]

    def on_train_epoch_start(self) -> None:
        rng = generator(self.seed, self.current_epoch, self.global_rank)
        torch.manual_seed(int(rng.integers(2**31)))
        self.train()
        if self.architecture.freeze_norm:
            for layer in self.network.backbone.modules():
                if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                    layer.eval()

    def training_step(self, batch: Batch, index: int) -> Tensor:
        loss = self.loss(batch)
        if not loss.isfinite():
            raise UserError(
                f"The loss became {loss.item()} in epoch {self.current_epoch + 1}.\n"
                "Lower model.lr and model.head_lr, and start again with overwrite=true."
            )
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.row))
        self.log("train/step_loss", loss, batch_size=len(batch.row))
        return loss

    def on_validation_epoch_start(self) -> None:
        self._losses: list[tuple[float, int]] = []

    def validation_step(self, batch: Batch, index: int) -> None:
        usable = self.look_up(self.usable, batch.row)
        if usable.any():
            self._losses.append((self.loss(batch.select(usable)).item(), int(usable.sum())))

    def on_held_out(self) -> tuple[Tensor, dict[str, float]]:
        """The network's output for the held-out faces, as ``score`` crops them, and its figures."""
        examples, outputs = self.examples, []
        rows = examples.validation_rows()
        rows = rows[examples.clean[rows]]
        for start in range(0, len(rows), 32):
            crops = [examples.crops(row, self.network.size) for row in rows[start : start + 32]]
            outputs.append(self.network(to_tensor(crops, self.device)).float().cpu())
        output = torch.cat(outputs)
        return output, held_out_figures(examples, rows, output)

    def on_validation_epoch_end(self) -> None:
        losses, sizes = zip(*self._losses, strict=True) if self._losses else ((np.nan,), (1,))
        figures = {"loss": float(np.average(losses, weights=sizes))}
        if isinstance(self.network, Network):
            figures |= self.on_held_out()[1]
        figures = {name: value for name, value in figures.items() if np.isfinite(value)}
        # With neither figure, the latest epoch counts as the best.
        choice = figures.get(self.schedule.select, figures.get("loss", -self.current_epoch))
        self.log_dict({f"val/{name}": float(value) for name, value in figures.items()})
        self.log("selection", float(choice), logger=False)


def warm_cosine(progress: float, steps: float) -> float:
    """Rises over the first twentieth of the run, then falls to zero."""
    return min(1, (progress + 1 / steps) / 0.05) * (1 + np.cos(np.pi * min(progress, 1)).item()) / 2
