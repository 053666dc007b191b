"""The denoising diffusion model (DDPM) behind DifFIQA (Babnik et al., 2023).

DifFIQA adds noise to a face and restores it. The less this changes the output of a face recognition
network, the better the face. This module trains the network that restores, a UNet, which
``scorer=diffiqa`` then loads.

The UNet learns to undo both noise and damage. Let x be a clean face with pixels in -1..1, and D(x)
that face after random blur, shrinking, noise and JPEG compression. (This damage is taken from
BSRGAN, a super-resolution method.) Let t be a random diffusion step from 0 to 99, where a later
step has more noise::

    w     = sin(pi * t / 200)           the share of damage, which rises from 0 to almost 1
    blend = (1 - w) * x + w * D(x)
    y     = add_noise(blend, t)         the usual Gaussian noise of diffusion step t
    loss  = mean((UNet(y, t) - x)^2)

The loss is written from the authors' description. Where we depart from the authors:

- D works at the face's own size. They first enlarge the face to 512 pixels.
- We keep no moving average of the weights, which the authors compute but never use.
- The default settings (the preset ``laptop``) are a short run for a CPU. They use a far smaller
  UNet, which predicts a correction to its input. They also divide each face's squared error by that
  of y. Otherwise the late steps, whose errors are far larger, take up the whole of a short run, and
  the UNet makes faces worse at the early steps, which are the only ones that DifFIQA uses.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import default_collate

from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.data.faults.degrade import bsrgan
from fiqa_lab.models.loading import Batch, Sample, as_network_input
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.nets.architectures import unet

if TYPE_CHECKING:
    from diffusers import DDIMScheduler  # takes seconds to import

FACE_SIZE = 112  # pixels
TRAINED_STEPS = 100  # the first, least noisy steps of the diffusion's 1,000
#: After training, the UNet is checked by restoring faces from the noise of these diffusion steps.
#: DifFIQA itself restores from step 4.
CHECKED_STEPS = (4, 50)
CHECKED_FACES = 32  # how many faces that check restores
PICTURED_FACES = 8  # how many of those faces are saved in a picture


def corrupt(
    scheduler: "DDIMScheduler", clean: Tensor, degraded: Tensor, t: Tensor, noise: Tensor
) -> Tensor:
    """Returns the UNet's input: a blend of the clean and the degraded faces, with noise added.

    The later the step, the more of the degraded face is in the blend, and the stronger the noise.

    Args:
        scheduler: Knows how much noise each step has.
        clean: The faces in -1..1, ``[B, 3, H, W]``.
        degraded: The same faces with simulated damage.
        t: Each face's diffusion step, from 0 to 99, ``[B]``.
        noise: Standard normal noise, in the shape of the faces.
    """
    degraded_share = torch.sin(torch.pi * t / (2 * TRAINED_STEPS)).view(-1, 1, 1, 1)
    return scheduler.add_noise(torch.lerp(clean, degraded, degraded_share), noise, t)


class Ddpm(Model):
    """The model that trains DifFIQA's UNet. Its network restores faces, and gives no score.

    Args:
        inputs: The faces to learn from, the UNet to train, and the settings that every model has.
        widths: The number of channels at each level of a small UNet. With ``None``, the UNet is the
            large one that the authors use.
        relative_loss: Whether each face's squared error is divided by that of the UNet's input. All
            steps then count alike, and a loss of 1 is no better than doing nothing.
    """

    used_as = "scorer", "diffiqa"  # the trained weights are loaded with scorer=diffiqa
    needs_recognizer = False
    needs_identities = False

    @staticmethod
    def build_network(widths: list[int] | None) -> nn.Module:
        """Returns a UNet of these widths with random weights."""
        network = unet.build_unet(widths)
        return network.to(memory_format=torch.channels_last)

    def __init__(
        self, inputs: ModelInputs, widths: list[int] | None, relative_loss: bool = False
    ) -> None:
        super().__init__(inputs)
        self.widths = widths
        self.relative_loss = relative_loss
        self.scheduler = unet.noise_schedule()

    @property
    def crop_size(self) -> int:
        """The side of the faces that the UNet learns on, in pixels."""
        return FACE_SIZE

    @property
    def network_spec(self) -> dict[str, Any]:
        """The arguments from which the UNet is rebuilt when its checkpoint is loaded."""
        return {"widths": self.widths}

    def sample(self, row: int, rng: np.random.Generator) -> Sample:
        """Returns one training sample, made from the face with the index ``row``.

        It holds the clean ``image``, a ``degraded`` copy, a diffusion step ``t`` and its ``noise``.
        ``loss`` finds the last three in ``batch.extra``.
        """
        clean = self.augmented_crop(row, rng)
        noise = rng.standard_normal((3, FACE_SIZE, FACE_SIZE), np.float32)
        degraded = bsrgan(clean, rng)
        t = rng.integers(TRAINED_STEPS)
        return {"image": clean, "degraded": degraded, "t": t, "noise": noise}

    def loss(self, batch: Batch) -> Tensor:
        """Returns the mean squared error of the UNet's output, plain or relative to its input's."""
        clean = _to_signed_range(batch.image)
        degraded = _to_signed_range(batch.extra["degraded"])
        t = batch.extra["t"]
        corrupted = corrupt(self.scheduler, clean, degraded, t, batch.extra["noise"])
        errors = _squared_errors(self.network(corrupted, t), clean)
        if self.relative_loss:
            errors = errors / _squared_errors(corrupted, clean)  # The noise keeps these above 0.
        return errors.mean()

    def final_figures(self, folder: Path) -> dict[str, float]:
        """Measures how well the trained UNet restores some corrupted validation faces.

        It also saves pictures of the clean, corrupted and restored faces in ``folder``.

        Returns:
            For each of ``CHECKED_STEPS``, how near the corrupted and the restored faces are to the
            clean ones, as a peak signal-to-noise ratio (PSNR) in decibels. Higher is nearer.
        """
        rows = np.random.default_rng(self.seed).permutation(self.examples.validation_rows())
        samples = [
            self.sample(row, seeded_generator(self.seed, int(row))) for row in rows[:CHECKED_FACES]
        ]
        batch = {name: values.to(self.device) for name, values in default_collate(samples).items()}
        clean = _to_signed_range(batch["image"])
        degraded = _to_signed_range(batch["degraded"])
        rng = torch.Generator().manual_seed(self.seed)
        folder.mkdir(exist_ok=True)

        figures = {}
        for step in CHECKED_STEPS:
            t = torch.full_like(batch["t"], step)
            corrupted = corrupt(self.scheduler, clean, degraded, t, batch["noise"])
            # Each step back towards the clean face adds fresh noise of its own.
            step_noise = torch.randn(step, *clean.shape, generator=rng).to(self.device)
            restored = unet.restore(self.network, self.scheduler, corrupted, step, step_noise)
            figures[f"psnr_t{step}/input"] = _mean_psnr(corrupted, clean)
            figures[f"psnr_t{step}/restored"] = _mean_psnr(restored, clean)
            _save_picture(
                [clean, corrupted, restored], folder / f"clean_input_restored_t{step}.png"
            )
        return figures

    @classmethod
    def failure_in(cls, figures: dict[str, float]) -> str | None:
        """Returns a warning if restoring took the faces no nearer to the clean ones."""
        for step in CHECKED_STEPS:
            before = figures.get(f"psnr_t{step}/input")
            after = figures.get(f"psnr_t{step}/restored")
            if before is not None and after is not None and not after > before:
                return (
                    f"Do not use this model yet: at diffusion step {step}, the faces that it "
                    "restores are no nearer to the clean ones than its input was (a PSNR of "
                    f"{after:.2f} dB against {before:.2f} dB, where higher is nearer). It may need "
                    "more images or more epochs."
                )
        return None


def _to_signed_range(pixels: Tensor) -> Tensor:
    """Converts bytes of shape ``[B, H, W, 3]`` to floats in -1..1 of shape ``[B, 3, H, W]``."""
    return 2 * as_network_input(pixels) - 1


def _squared_errors(faces: Tensor, clean: Tensor) -> Tensor:
    """Returns each face's mean squared difference from its clean version, ``[B]``."""
    return (faces - clean).square().mean((1, 2, 3))


def _mean_psnr(faces: Tensor, clean: Tensor) -> float:
    """Returns the mean peak signal-to-noise ratio, in decibels, of faces against the clean ones."""
    squared_peak = 4  # the values span 2, from -1 to 1
    squared_error = _squared_errors(faces.clamp(-1, 1), clean)
    return (10 * (squared_peak / squared_error).log10()).mean().item()


def _save_picture(batches: list[Tensor], path: Path) -> None:
    """Saves a grid with a line of faces for each batch, which is ``[B, 3, H, W]`` in -1..1."""
    lines = [torch.cat(list(faces[:PICTURED_FACES]), dim=2) for faces in batches]
    pixels = (torch.cat(lines, dim=1).clamp(-1, 1) + 1) * 127.5
    Image.fromarray(pixels.byte().permute(1, 2, 0).cpu().numpy()).save(path)
