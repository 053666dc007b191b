"""The base class of every trainable method: its optimiser, its training step and its validation.

A method subclasses ``Model`` and supplies a loss. The model's network usually learns to give a face
a quality score, which says how useful the face is to a recogniser (a face recognition network).
These terms are used:

- The network has a *backbone*, which turns a face into a feature map and then into a vector, the
  *embedding*. Usually a *head* follows, which turns one of those two into the score.
- A *row* is one face in ``Examples``, the table of training faces.
- A *label* is the quality that a face should get. A function called the *labeller* computes it.
- Some people are *held out* from training, and each epoch is validated on their faces.
- A *figure* is a named number that measures the model, such as its validation loss.
- The *shared settings* are those that every method has, such as ``lr`` and ``batch_size``. A
  method's YAML file in ``conf/model/`` gives them, beside the method's own settings.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim import lr_scheduler

from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.data.faults.degrade import degrade_at_random
from fiqa_lab.data.faults.training_faults import STANDARD_FAULTS, FaultSet
from fiqa_lab.errors import UserError
from fiqa_lab.models.checks import loss as loss_checks
from fiqa_lab.models.checks.parameters import check_optimised
from fiqa_lab.models.checks.samples import checked_sample
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.loading import Batch, Sample
from fiqa_lab.models.shared.held_out import held_out_figures
from fiqa_lab.models.shared.settings import Architecture, Sampling, Schedule
from fiqa_lab.models.start import starting_network
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.nets.network import Network
from fiqa_lab.process.arithmetic import full_precision
from fiqa_lab.process.users_code import is_fiqa_labs, running_users_code

#: The name of the logged figure by which the best epoch is kept. Lower is better.
SELECTION_METRIC = "selection"
HELD_OUT_BATCH_SIZE = 32  # faces
WARM_UP_SHARE = 0.05  # of all training steps
#: Stands for the setting ``recognizer=checkpoint``, which loads a trained network as a recogniser.
AS_RECOGNIZER = ("recognizer", "checkpoint")


@dataclass
class ModelInputs:
    """Everything that a model is made from, besides its own settings.

    A subclass of ``Model`` takes this as its first argument, and passes it on to ``Model``.

    Attributes:
        examples: The faces to learn from and to validate on.
        labels: One label for each row of ``examples``, ``[N]``. Higher is better, and a missing
            label is NaN. All are NaN if the method has no labeller.
        network: The network to train, as the model's ``build_network`` made it.
        architecture: The settings that describe the network.
        sampling: The settings that describe the batches.
        schedule: The settings that describe the optimisation.
    """

    examples: Examples
    labels: np.ndarray
    network: Network
    architecture: Architecture
    sampling: Sampling
    schedule: Schedule


class Model(LightningModule):
    """A trainable method: a LightningModule that holds a ``network`` and the ``examples``.

    Subclass it when your loss needs more than a score and a label, and name the subclass as
    ``_target_`` in the model's YAML. A loss that only compares each face's score with its label
    needs no subclass, as the default class, ``Regressor``, does that.

    - Supply ``loss(batch)``.
    - Let the constructor take ``inputs``, to pass on, and then your own settings. Each key of the
      YAML goes to the argument of its name, and is checked against that argument's type.
    - If the loss reads the embedding (the backbone's output vector), set
      ``build_network = staticmethod(embedding_network)``. By default, layers that do not affect
      the score are frozen, and those may include the embedding's last layers.
    - For an augmentation of your own, override ``augmented_crop`` or ``sample``.
    - Any module that the constructor assigns to an attribute, such as a second head, learns at the
      rate ``head_lr``. A killed run resumes with it, but the checkpoint holds only ``network``.

    For example, this model learns to predict the length of the recogniser's embedding::

        class PredictsLength(Model):
            def __init__(self, inputs: ModelInputs, weight: float = 1.0) -> None:
                super().__init__(inputs)
                self.weight = weight

            def loss(self, batch: Batch) -> Tensor:
                errors = self.network(batch.faces) - batch.embedding.norm(dim=1)
                return self.weight * errors.square().mean()

    Args:
        inputs: The examples, labels, network and shared settings, which become attributes.

    Attributes:
        network: The network that is trained and saved. It takes RGB faces in 0..1,
            ``[B, 3, size, size]``, and returns scores, ``[B]``, or embeddings if it has no head.
        examples: The table of faces, with N rows.
        labels: Each row's label, ``[N]``, or NaN where it has none.
        seed: The run's random seed.
        usable: A mask of the rows that the loss can be computed on, ``[N]``. By default those
            are all rows, or with ``needs_labels`` all that have a label.
        draw_weights: How often each row is drawn in relation to the others, ``[N]``. With
            ``None``, all are drawn equally often.
        needs_labels: A class attribute that says whether the loss needs a label for every example.
            The YAML must then name a labeller, and the rows without a label are left out.
        learns_to_recognize: A class attribute that says whether the loss teaches the network's
            embedding to tell people apart. The checkpoint then loads as ``recognizer=checkpoint``.
        teacher_is_optional: A class attribute that says whether the model can do without its
            labeller's teacher. If so, that labeller is used only if ``scorer=`` names a teacher.
        ignores: A class attribute with the shared settings that mean nothing to this model, such as
            ``("mirror",)``. A user who sets one gets an error.
        used_as: A class attribute that says how users load the trained weights, if they serve
            another scorer. With ``("scorer", "diffiqa")``, they type ``scorer=diffiqa``. With
            ``None``, they type ``scorer=NAME``, where NAME is the model's own name, or
            ``recognizer=checkpoint`` if the network has no head.
        build_network: A static method that makes ``network``. Its arguments are filled in by name.
            It may ask for ``architecture`` (the settings of the network), ``recognizer``,
            ``own_classes`` (a function that returns a user's backbone or head class by name), and
            any settings of the YAML.
        needs_recognizer: A class attribute. With ``False``, no recogniser is loaded. That suits
            only a model that gives no scores, as scores are validated on a recogniser's errors.
        needs_identities: A class attribute. With ``False``, the images need not be labelled by
            person, and any folder of faces will do.
        reads_embeddings: A class attribute that only saves time. Faces are normally embedded when
            their embeddings are first read. With ``True``, that is done while the faces are found,
            and is shared among all the GPUs.
        reads_fault_grades: A class attribute that only saves time. With ``True``, a wrong cell in
            a column such as ``fault_blur`` is refused before any image is read.
        view_faults: A class attribute with the simulated faults that ``model.views`` draws from.
    """

    needs_labels = False
    learns_to_recognize = False
    teacher_is_optional = False
    draw_weights: np.ndarray | None = None
    ignores: tuple[str, ...] = ()
    used_as: tuple[str, str] | None = None
    build_network: Callable[..., nn.Module] = staticmethod(starting_network)
    needs_recognizer = True
    needs_identities = True
    reads_embeddings = False
    reads_fault_grades = False
    view_faults: FaultSet = STANDARD_FAULTS

    def __init__(self, inputs: ModelInputs) -> None:
        super().__init__()
        self.examples = inputs.examples
        self.labels = inputs.labels
        self.network = inputs.network
        self.architecture = inputs.architecture
        self.sampling = inputs.sampling
        self.schedule = inputs.schedule
        self.seed = inputs.examples.options.seed
        self.usable = np.ones(len(self.examples), bool)
        if self.needs_labels:
            self.usable = ~np.isnan(self.labels)
        # Each validation batch of the current epoch adds its loss and its number of rows.
        self._validation_losses: list[tuple[float, int]] = []

    @classmethod
    def makes_recognizer(cls) -> bool:
        """Returns whether the class declares, in either way, that it trains a recogniser."""
        return cls.learns_to_recognize or cls.used_as == AS_RECOGNIZER

    def loss(self, batch: Batch) -> Tensor:
        """Returns the mean loss of a batch as a scalar. Every subclass that learns supplies it.

        It is called for validation too, with ``self.training`` false, on batches of any size.
        """
        raise NotImplementedError

    def sample(self, row: int, rng: np.random.Generator) -> Sample:
        """Returns one row's data for a batch. Override it to crop differently or to add data.

        Args:
            row: A row of ``examples``.
            rng: The source of every random choice, which makes the sample repeatable.

        Returns:
            A dictionary whose ``image`` is RGB bytes, ``[size, size, 3]``, where ``size`` is
            ``crop_size``. For K faces it is ``[K, size, size, 3]``. Any other key holds a number or
            an array of numbers, and those are stacked into the batch's ``extra``.
        """
        return {"image": self.augmented_crop(row, rng)}

    @property
    def has_own_samples(self) -> bool:
        """Whether the user wrote ``sample`` or ``augmented_crop``."""
        return not (is_fiqa_labs(self.sample) and is_fiqa_labs(self.augmented_crop))

    def checked_sample(self, row: int, rng: np.random.Generator) -> Sample:
        """Returns ``sample(row, rng)``, or raises ``UserError`` if a user's own is wrong."""
        if not self.has_own_samples:
            return self.sample(row, rng)
        with running_users_code("The model's method sample"):
            sample = self.sample(row, rng)
        return checked_sample(sample, self.crop_size)

    def augmented_crop(self, row: int, rng: np.random.Generator) -> np.ndarray:
        """Returns a row's face as RGB bytes, ``[size, size, 3]``, perhaps degraded and mirrored.

        The setting ``degrade`` is the share of faces that get random damage, such as blur. With the
        setting ``mirror``, half of the faces are mirrored.
        """
        crop = self.examples.crops(row, self.crop_size)
        if rng.random() < self.sampling.degrade:
            crop = degrade_at_random(crop, rng)
        if self.sampling.mirror and rng.random() < 0.5:
            crop = crop[:, ::-1]
        return np.ascontiguousarray(crop)

    def look_up(self, table: np.ndarray, rows: Tensor) -> Tensor:
        """Returns ``table[rows]`` as a tensor on the model's device, with floats as float32."""
        values = torch.from_numpy(table[rows.cpu().numpy()])
        if values.is_floating_point():
            values = values.float()
        return values.to(self.device)

    def finish_network(self) -> None:
        """Makes any last change to the weights of the best epoch, before they are saved."""

    def final_figures(self, folder: Path) -> dict[str, float]:
        """Returns any further figures to store in the checkpoint, by name.

        It is called once after training, when the model holds the weights of its best epoch. By
        default, a recogniser gives its figures on the held-out people, and any other model none.

        Args:
            folder: Where it may write pictures of faces. The folder may not exist yet.
        """
        is_recognizer = isinstance(self.network, Network) and not self.is_scorer
        if is_recognizer and self.examples.held_out.any():
            _, figures = self.evaluate_held_out()
            return figures
        return {}

    @classmethod
    def failure_in(cls, figures: dict[str, float]) -> str | None:
        """Returns a warning if the result of ``final_figures`` shows that the training failed.

        A model that gives scores needs none, as it is judged by how much those help a recogniser.
        """
        return None

    @property
    def crop_size(self) -> int:
        """The side of the square faces that the network takes, in pixels."""
        return self.network.size

    @property
    def network_spec(self) -> dict[str, Any]:
        """The plain description, stored in the checkpoint, from which the network is rebuilt."""
        return self.network.spec

    @property
    def is_scorer(self) -> bool:
        """Whether the network gives quality scores, which it does if it has a head."""
        return getattr(self.network, "head", None) is not None

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Returns the optimiser and the schedule of its learning rates, for Lightning.

        If the setting ``milestones`` lists epochs, the rates drop at each of them. If it is
        ``None``, the rates follow ``warm_cosine``.
        """
        schedule = self.schedule
        optimizer = schedule.optimizer_for(self._parameter_groups())
        if schedule.milestones is not None:
            drops = lr_scheduler.MultiStepLR(optimizer, schedule.milestones, schedule.gamma)
            return {
                "optimizer": optimizer,
                "lr_scheduler": {"scheduler": drops, "interval": "epoch"},
            }
        steps = self.trainer.estimated_stepping_batches
        cosine = lr_scheduler.LambdaLR(optimizer, lambda step: warm_cosine(step / steps, steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cosine, "interval": "step"}}

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """Splits the trainable parameters into the backbone's and the rest, each with its rate."""
        backbone: list[nn.Parameter] = []
        rest: list[nn.Parameter] = []
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                group = backbone if name.startswith("network.backbone") else rest
                group.append(parameter)

        schedule = self.schedule
        head_lr = schedule.head_lr
        if not head_lr and schedule.head_lr_sum:
            # A head with more inputs needs a lower rate. So ``head_lr_sum`` is divided by the
            # number of values in the feature map.
            feature_map_size, _ = self.network.widths()
            head_lr = schedule.head_lr_sum / feature_map_size
        groups = [(backbone, schedule.lr), (rest, head_lr or schedule.lr)]
        return [{"params": parameters, "lr": rate} for parameters, rate in groups if parameters]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Keeps the names of the recognisers read so far, as a resumed run may read none again."""
        checkpoint["recognizers_read"] = sorted(self.examples.recognizers_read)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restores those names. If an earlier release kept none, every recogniser counts."""
        every = [one.recognizer.name for one in self.examples.embedded]
        self.examples.recognizers_read.update(checkpoint.get("recognizers_read", every))

    def on_train_epoch_start(self) -> None:
        """Seeds PyTorch and, with ``freeze_norm``, freezes the backbone's batch norm statistics.

        A seed for each epoch gives a resumed run the same dropout as an unbroken one.
        """
        rng = seeded_generator(self.seed, self.current_epoch, self.global_rank)
        torch.manual_seed(int(rng.integers(2**31)))
        self.train()
        if self.architecture.freeze_norm:
            for layer in self.network.backbone.modules():
                if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                    layer.eval()

    def training_step(self, batch: Batch, index: int) -> Tensor:
        """Returns the loss of a batch, and logs it.

        Raises:
            UserError: If the loss fails, is NaN or infinite, or is not one number with a gradient.
        """
        if index == 0 and self.global_step == 0:
            loss = self._first_loss(batch)
        else:
            loss = self._checked_loss(batch)
        if not loss.isfinite():
            self._refuse_missing_labels(batch)
            raise self._not_finite_error(loss)
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.row))
        self.log("train/step_loss", loss, batch_size=len(batch.row))
        return loss

    def _checked_loss(self, batch: Batch) -> Tensor:
        """Returns ``loss(batch)``, or raises ``UserError`` if that fails or is not one number."""
        with running_users_code("The loss"):
            loss = self.loss(batch)
        loss_checks.require_scalar(loss)
        return loss

    def _first_loss(self, batch: Batch) -> Tensor:
        """Returns the loss of the run's first batch, with checks that are too slow for them all."""
        is_missing = np.isnan(self.labels[self.usable & ~self.examples.held_out])
        if is_missing.any() and not is_missing.all():
            # The first missing label might come up only hours later, so one is tried now.
            labels = batch.label.clone()
            labels[0] = torch.nan
            self._refuse_missing_labels(replace(batch, label=labels))
        with loss_checks.BroadcastWatch():
            loss = self._checked_loss(batch)
        loss_checks.require_gradient(loss)
        return loss

    def _refuse_missing_labels(self, batch: Batch) -> None:
        """Raises ``UserError`` if a user's loss fails on a batch only because labels are NaN."""
        if is_fiqa_labs(self.loss):
            return
        if loss_checks.is_learnable(self, partial(self._checked_loss, batch)):
            return
        labels = self.labels
        known = labels[~np.isnan(labels)]
        stand_in = float(known[0]) if len(known) else 1.0
        self.labels = np.nan_to_num(labels, nan=stand_in)  # the loss may look labels up itself
        complete = replace(batch, label=batch.label.nan_to_num(stand_in))
        works_with_labels = loss_checks.is_learnable(self, partial(self._checked_loss, complete))
        self.labels = labels
        if works_with_labels and len(known) < len(labels):
            raise loss_checks.missing_labels_error(labels)

    def _not_finite_error(self, loss: Tensor) -> UserError:
        """Returns the error for a loss that is NaN or infinite, though not for lack of labels."""
        overflow = ""
        if self.trainer.precision == "16-mixed":  # It skips only steps whose gradient overflows.
            overflow = (
                "\nFirst try trainer.precision=bf16-mixed or 32: with 16-mixed, any value above "
                "65,504 inside the network has this effect."
            )
        if self.global_step == 0:
            return UserError(
                f"The loss is {loss.item()} before any weight has changed, so the learning rate is "
                f"not the cause. {loss_checks.NAN_ADVICE}{overflow}"
            )
        other_cause = (
            "" if is_fiqa_labs(self.loss) else f"\nIf that does not help: {loss_checks.NAN_ADVICE}"
        )
        return UserError(
            f"The loss became {loss.item()} in epoch {self.current_epoch + 1}.\n"
            f"Lower model.lr and model.head_lr, and start again with overwrite=true.{other_cause}"
            f"{overflow}"
        )

    def on_after_backward(self) -> None:
        """Checks the gradients of the run's first batch.

        Raises:
            UserError: If one is NaN or infinite, or is that of a layer in a plain Python list.
        """
        if self.global_step or self.trainer.fit_loop.epoch_loop.batch_idx:
            return
        # Under ``16-mixed``, the first steps overflow on purpose, to find the scale of the loss.
        scales_loss = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        gradients = (parameter.grad for parameter in self.parameters())
        if not scales_loss and not loss_checks.all_finite(gradients):
            raise UserError(
                "The first batch's loss is finite, but its gradient is not, so the learning rate "
                f"is not the cause. {loss_checks.NAN_ADVICE} torch.where does not hide such a "
                "value from the gradient."
            )
        note = check_optimised(self, self.trainer.optimizers)
        if note:
            self.print(f"Note: {note}")
        is_unused = [
            parameter.grad is None
            for name, parameter in self.named_parameters()
            if name.startswith("network.head.") and parameter.requires_grad
        ]
        if is_unused and all(is_unused):
            self.print(
                "Note: The first batch's loss does not depend on the network's score. If no later "
                "one does, the head never learns, and the scores will mean nothing. To train only "
                "a recogniser, set 'head: null' in the model's YAML file."
            )

    def on_validation_epoch_start(self) -> None:
        """Forgets the validation losses of the previous epoch."""
        self._validation_losses = []

    def validation_step(self, batch: Batch, index: int) -> None:
        """Records the loss on the ``usable`` rows of a batch of held-out faces."""
        usable = self.look_up(self.usable, batch.row)
        if usable.any():
            loss = self._checked_loss(batch.select(usable))
            self._validation_losses.append((loss.item(), int(usable.sum())))

    @full_precision()
    def evaluate_held_out(self) -> tuple[Tensor, dict[str, float]]:
        """Returns the network's output for each held-out face, and its figures by name."""
        rows, output = self.validation_outputs()
        return output, held_out_figures(self.examples, rows, output)

    @full_precision()
    def validation_outputs(self) -> tuple[np.ndarray, Tensor]:
        """Runs the network on the faces of ``examples.validation_rows``.

        The faces are undegraded. They are cropped as the command ``score`` would crop them, and the
        network runs in the same precision as there.

        Returns:
            The faces' rows, and the network's output for each, on the CPU.
        """
        examples = self.examples
        rows = examples.validation_rows()
        rows = rows[examples.clean[rows]]
        outputs = []
        for start in range(0, len(rows), HELD_OUT_BATCH_SIZE):
            batch_rows = rows[start : start + HELD_OUT_BATCH_SIZE]
            crops = [examples.crops(row, self.crop_size) for row in batch_rows]
            outputs.append(self.network(to_tensor(crops, self.device)).float().cpu())
        return rows, torch.cat(outputs)

    def on_validation_epoch_end(self) -> None:
        """Logs the epoch's validation figures, and the figure that picks the best epoch."""
        figures = {"loss": self._mean_validation_loss()}
        # Another kind of network, such as one that restores images, has only its loss.
        if isinstance(self.network, Network):
            _, measured = self.evaluate_held_out()
            figures |= measured
        figures = {name: value for name, value in figures.items() if np.isfinite(value)}
        self.log_dict({f"val/{name}": float(value) for name, value in figures.items()})

        # The epoch with the lowest ``selection`` is kept. That is the figure named in the setting
        # ``select``, or the loss if that figure is undefined. If the loss is undefined too,
        # ``selection`` is minus the epoch's number, so that the last epoch wins.
        fallback = figures.get("loss", -self.current_epoch)
        selection = figures.get(self.schedule.select, fallback)
        self.log(SELECTION_METRIC, float(selection), logger=False)

    def _mean_validation_loss(self) -> float:
        """Returns this epoch's mean loss per validation row, or NaN if no row was usable."""
        if not self._validation_losses:
            return np.nan
        losses, sizes = zip(*self._validation_losses, strict=True)
        return float(np.average(losses, weights=sizes))


def warm_cosine(progress: float, steps: float) -> float:
    """Returns the factor on the learning rate: a short linear rise, then a cosine fall to 0.

    Args:
        progress: The share of the training steps that are done, from 0 to 1.
        steps: The number of steps in the whole run. During the rise, one step (``1 / steps``) is
            added to ``progress``, so that the first step's rate is not 0.

    Example:
        >>> warm_cosine(0.5, steps=1000)
        0.5
    """
    rise = min(1, (progress + 1 / steps) / WARM_UP_SHARE)
    return rise * (1 + np.cos(np.pi * min(progress, 1)).item()) / 2
