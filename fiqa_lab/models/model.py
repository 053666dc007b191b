"""What every trainable method shares: its network, optimiser, batches and validation."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

from fiqa_lab.data.degrade import degrade_at_random, generator
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.validation import NormalizedAUC
from fiqa_lab.models.examples import Examples, validation_rows
from fiqa_lab.models.loading import Order, Samples, balancing_weights
from fiqa_lab.models.start import starting_network
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.nets.network import Network

Batch = dict[str, Tensor]
OPTIMIZERS: dict[str, Any] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
}
#: Settings that a preset may leave out.
OPTIONAL = {
    "start": None,  # a checkpoint to continue from
    "output": (1.0, 0.0),  # the spread and centre of the scores, so that a head works at unit scale
    "head_lr": None,
    "accumulate": 1,
    "gamma": 0.1,
    "freeze_norm": False,
    "degrade": 0.0,  # the share of faces that get a random fault
    "balanced": False,
    "validation_size": None,  # images behind the validation loss
    "select": "auc_n",
    "half": False,  # whether kernels are stored in half precision
}


def as_image(pixels: Tensor) -> Tensor:
    """A batch of RGB bytes, with any leading axes, as [N, 3, H, W] in 0..1."""
    return pixels.flatten(0, -4).permute(0, 3, 1, 2) / 255


class Model(LightningModule):
    """A subclass supplies ``loss``, and narrows ``usable`` or sets ``labels`` if it needs to.

    Attributes:
        settings: The preset in its YAML.
        usable: Marks the rows that it can learn from.
        labels: A pseudo-label for each row, NaN where there is none.
    """

    network: Network
    labels: np.ndarray | None = None
    used_as: tuple[str, str] | None = None  # a group and name, if not the scorer of its own name

    def __init__(self, examples: Examples, settings: dict[str, Any]) -> None:
        super().__init__()
        self.examples, self.settings = examples, SimpleNamespace(**OPTIONAL | settings)
        self.seed: int = examples.cfg.seed
        self.usable = np.ones(len(examples.person), bool)
        self.network = self.build()
        self.auc_n = NormalizedAUC(
            starting_fnmr=examples.cfg.validation.starting_fnmr, sync_on_compute=False
        )

    def build(self) -> Any:
        return starting_network(self.examples.recognizer, self.settings)

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        return {"image": self.face(row, rng)}

    def face(self, row: int, rng: np.random.Generator) -> np.ndarray:
        """A row's crop, mirrored and degraded as often as the settings say."""
        crop = self.examples.crops(row, self.network.size)
        if rng.random() < self.settings.degrade:
            crop = degrade_at_random(crop, rng)
        return np.ascontiguousarray(
            crop[:, ::-1] if self.settings.mirror and rng.random() < 0.5 else crop
        )

    def look_up(self, table: np.ndarray, rows: Tensor) -> Tensor:
        values = torch.from_numpy(table[rows.cpu().numpy()]).to(self.device)
        return values.float() if values.is_floating_point() else values

    def finish(self, folder: Path) -> dict[str, float]:
        """Final figures of the best weights. Pictures of faces may go to ``folder``."""
        return {}

    @property
    def rates_faces(self) -> bool:
        return getattr(self.network, "head", None) is not None

    def train_dataloader(self) -> DataLoader:
        rows = np.flatnonzero(self.usable & ~self.examples.held_out)
        processes = self.trainer.world_size
        if len(rows) < 2 * processes:
            raise UserError(f"Only {len(rows)} images are left for this model to learn from.")
        order = Order(
            rows, self.settings.epoch_size or len(rows), self.seed, self.global_rank, processes
        )
        if self.settings.balanced and self.labels is not None:
            order.weights = balancing_weights(self.labels[rows])
        # The recipe's batch is shared among processes, and batch norm cannot take a rest of one.
        size = min(max(1, self.settings.batch_size // processes), len(order))
        return self._loader(order, size, drop_last=True)

    def val_dataloader(self) -> DataLoader:
        """Every process validates on everything: shares would have to be padded with repeats."""
        keys = [(-1, 0, int(row)) for row in validation_rows(self.examples)]
        keys = keys[: self.settings.validation_size]
        return self._loader(keys, min(32, self.settings.batch_size), drop_last=False)

    def _loader(self, keys: Any, size: int, drop_last: bool) -> DataLoader:
        workers = self.examples.cfg.workers
        return DataLoader(
            Samples(self.sample, self.seed),
            size,
            sampler=keys,
            num_workers=workers,
            drop_last=drop_last,
            generator=torch.Generator(),  # or starting an epoch would shift the dropout's draws
            # Workers inherit the decoded data and the networks, which could not be pickled.
            multiprocessing_context="fork" if workers else None,
        )

    def configure_optimizers(self) -> Any:
        settings, trained = self.settings, dict(self.named_parameters())
        trained = {name: value for name, value in trained.items() if value.requires_grad}
        backbone = [value for name, value in trained.items() if name.startswith("network.backbone")]
        rest = [value for name, value in trained.items() if not name.startswith("network.backbone")]
        groups = [
            {"params": backbone, "lr": settings.lr},
            {"params": rest, "lr": settings.head_lr or settings.lr},
        ]
        options = dict(settings.optimizer)
        optimizer = OPTIMIZERS[options.pop("name")]([g for g in groups if g["params"]], **options)
        schedule: lr_scheduler.LRScheduler
        if settings.milestones is None:
            steps = self.trainer.estimated_stepping_batches
            schedule = lr_scheduler.LambdaLR(
                optimizer, lambda step: warm_cosine(step / steps, steps)
            )
        else:
            schedule = lr_scheduler.MultiStepLR(optimizer, settings.milestones, settings.gamma)
        every = "step" if settings.milestones is None else "epoch"
        return [optimizer], [{"scheduler": schedule, "interval": every}]

    def on_train_epoch_start(self) -> None:
        rng = generator(self.seed, self.current_epoch, self.global_rank)
        torch.manual_seed(int(rng.integers(2**31)))
        self.train()
        if self.settings.freeze_norm:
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
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(batch["row"]))
        self.log("train/step_loss", loss)
        return loss

    def on_validation_epoch_start(self) -> None:
        self._losses: list[tuple[float, int]] = []

    def validation_step(self, batch: Batch, index: int) -> None:
        usable = self.look_up(self.usable, batch["row"])
        if usable.any():
            loss = self.loss({key: value[usable] for key, value in batch.items()})
            self._losses.append((loss.item(), int(usable.sum())))

    def rate_held_out(self) -> tuple[Tensor, float]:
        """The held-out people's scores, on plain crops as ``score`` sees them, and their AUC_N."""
        examples, scores = self.examples, []
        rows = validation_rows(examples)
        self.auc_n.reset()
        for part in torch.from_numpy(rows[examples.clean[rows]]).split(32):
            crops = [examples.crops(row, self.network.size) for row in part.tolist()]
            scores.append(self.network(to_tensor(crops, self.device)))
            known = (self.look_up(table, part) for table in (examples.embeddings, examples.person))
            self.auc_n.update(*known, scores[-1])
        return torch.cat(scores), self.auc_n.compute().item()

    def on_validation_epoch_end(self) -> None:
        losses, sizes = zip(*self._losses, strict=True) if self._losses else ((np.nan,), (1,))
        figures = {"val/loss": np.average(losses, weights=sizes)}
        if self.rates_faces:
            figures["val/auc_n"] = self.rate_held_out()[1]
        figures = {name: value for name, value in figures.items() if np.isfinite(value)}
        by_area = self.settings.select == "auc_n" and "val/auc_n" in figures
        # With neither figure, the latest epoch counts as the best.
        choice = figures["val/auc_n"] if by_area else figures.get("val/loss", -self.current_epoch)
        self.log_dict(figures)
        self.log("selection", float(choice), logger=False)


def warm_cosine(progress: float, steps: float) -> float:
    """Rises over the first twentieth of the run, then falls to zero."""
    return min(1, (progress + 1 / steps) / 0.05) * (1 + np.cos(np.pi * min(progress, 1)).item()) / 2
