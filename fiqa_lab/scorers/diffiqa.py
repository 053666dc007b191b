"""DifFIQA (Babnik et al., 2023): a good face keeps its embedding through noise and restoration."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from fiqa_lab.config.options import Count, Whole
from fiqa_lab.errors import UserError
from fiqa_lab.nets.architectures import unet
from fiqa_lab.nets.backbone import under
from fiqa_lab.nets.engine import chunk
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe
from fiqa_lab.store import checkpoint
from fiqa_lab.store.layouts import History

SIZE = 112


class DifFiqa(Probe):
    """The mean cosine to five views: noisy, restored, mirrored, and the mirror's two.

    Args:
        weights: A checkpoint of ``train model=ddpm``, or the authors' ``diff_pretrain.pt``.
        step: Noise is added at this step, and restoration starts one below, as in their code.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        weights: Path,
        repeats: Count = 10,
        step: Count = 5,
        seed: Whole = 0,
    ) -> None:
        super().__init__(recognizer)
        content = checkpoint.read(weights)
        self.history = History.of(content)
        if self.history.model == "ddpm":
            self.unet, state = unet.build_unet(**content["architecture"]), content["state_dict"]
        elif self.history.model is None:
            self.unet = unet.OfficialUNet()
            state = under("model.", checkpoint.tensors(content, inside="model"))
        else:
            raise UserError(f"{weights} holds a {self.history.model} model, not ddpm.")
        checkpoint.load_strictly(self.unet, state, weights, "DifFIQA's diffusion model")
        self.steps = unet.scheduler()
        self.size, self.repeats, self.step, self.seed = SIZE, repeats, step, seed

    def _embed(self, x: Tensor) -> Tensor:
        if self.recognizer.size != SIZE:
            x = torch.nn.functional.interpolate(x, self.recognizer.size, mode="bilinear")
        return self.recognizer.embed(x)[1]

    @torch.no_grad()
    def __call__(self, faces: Faces) -> Tensor:
        x = faces.tensor
        clean = faces.embeddings if self.recognizer.size == SIZE else self._embed(x)
        views, targets = torch.cat([x, x.flip(3)]) * 2 - 1, clean.repeat(2, 1)
        rows, total = chunk(faces.device), torch.zeros_like(targets[:, 0])
        shape = (self.step, 2, *x.shape[1:])
        for repeat in range(self.repeats):
            noise = faces.draw((self.seed, repeat), lambda rng: rng.standard_normal(shape, "f4"))
            noise = noise.permute(1, 2, 0, 3, 4, 5).flatten(1, 2)  # step, then view
            parts = zip(views.split(rows), noise.split(rows, 1), targets.split(rows), strict=True)
            total += torch.cat([self._disturb(*part) for part in parts])
        mirror = cosine_similarity(clean, self._embed(x.flip(3)))
        return (total.view(2, -1).sum(0) / self.repeats + mirror) / 5

    def _disturb(self, x: Tensor, noise: Tensor, target: Tensor) -> Tensor:
        """The similarity of the noisy image plus that of the restored one."""
        noisy = self.steps.add_noise(x, noise[0], torch.tensor([self.step]))
        noisy = noisy.contiguous(memory_format=torch.channels_last)
        restored = unet.restore(self.unet.to(x.device), self.steps, noisy, self.step - 1, noise[1:])
        first, second = (self._embed((view + 1) / 2) for view in (noisy, restored))
        return cosine_similarity(first, target) + cosine_similarity(second, target)
