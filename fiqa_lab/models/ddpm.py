"""DifFIQA's diffusion model (Babnik et al., 2023), which learns to undo noise and degradation."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import mse_loss

from fiqa_lab.core.seeding import generator
from fiqa_lab.data.faults.degrade import bsrgan
from fiqa_lab.models.loading import Batch, as_faces
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.nets.architectures import unet

SIZE, STEPS = 112, 100
CHECKED_STEPS, CHECKED_FACES = (4, 50), 32


def corrupt(scheduler: Any, clean: Tensor, degraded: Tensor, t: Tensor, noise: Tensor) -> Tensor:
    """The later the step, the more of the degraded image is blended in before the noise."""
    share = torch.sin(torch.pi * t / (2 * STEPS)).view(-1, 1, 1, 1)
    return scheduler.add_noise(torch.lerp(clean, degraded, share), noise, t)


class Ddpm(Model):
    used_as = "scorer", "diffiqa"

    def __init__(self, inputs: ModelInputs) -> None:
        super().__init__(inputs)
        self.scheduler = unet.scheduler()

    @staticmethod
    def build_network(widths: list[int] | None) -> Any:
        network: Any = unet.build_unet(widths)
        network.size, network.spec = SIZE, {"widths": widths}
        return network.to(memory_format=torch.channels_last)

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        clean = self.face(row, rng)
        noise = rng.standard_normal((3, SIZE, SIZE), "f4")
        return {
            "image": clean,
            "degraded": bsrgan(clean, rng),
            "t": rng.integers(STEPS),
            "noise": noise,
        }

    def _corrupted(self, image: Tensor, drawn: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        clean, degraded = (2 * as_faces(pixels) - 1 for pixels in (image, drawn["degraded"]))
        return clean, corrupt(self.scheduler, clean, degraded, drawn["t"], drawn["noise"])

    def loss(self, batch: Batch) -> Tensor:
        clean, corrupted = self._corrupted(batch.image, batch.extra)
        return mse_loss(self.network(corrupted, batch.extra["t"]), clean)

    def finish(self, folder: Path) -> dict[str, float]:
        """Restores held-out faces, and compares input and result with the clean face."""
        rows = np.random.default_rng(self.seed).permutation(self.examples.validation_rows())
        samples = [self.sample(row, generator(self.seed, int(row))) for row in rows[:CHECKED_FACES]]
        batch = {k: v.to(self.device) for k, v in torch.utils.data.default_collate(samples).items()}
        figures, rng = {}, torch.Generator().manual_seed(self.seed)
        for t in CHECKED_STEPS:
            batch["t"] = torch.full_like(batch["t"], t)
            clean, corrupted = self._corrupted(batch["image"], batch)
            noise = torch.randn(t, *clean.shape, generator=rng).to(self.device)
            restored = unet.restore(self.network, self.scheduler, corrupted, t, noise)
            for name, images in (("input", corrupted), ("restored", restored)):
                error = (images.clamp(-1, 1) - clean).square().mean((1, 2, 3))
                figures[f"psnr_t{t}/{name}"] = (10 * (4 / error).log10()).mean().item()
            rows_of_faces = [
                torch.cat(list(images[:8]), 2) for images in (clean, corrupted, restored)
            ]
            sheet = (torch.cat(rows_of_faces, 1).clamp(-1, 1) + 1) * 127.5
            folder.mkdir(exist_ok=True)
            picture = Image.fromarray(sheet.byte().permute(1, 2, 0).cpu().numpy())
            picture.save(folder / f"clean_input_restored_t{t}.png")
        return figures
