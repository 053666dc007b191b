"""DifFIQA (Babnik et al., 2023), which rates a face by how well it survives a diffusion model.

It adds a little noise to the face, and lets a diffusion model (a network that removes noise step by
step) restore it. A face recogniser then turns each version into a vector, its embedding. A good
face keeps nearly the same embedding when it is noisy, restored or mirrored.

Our diffusion network, noising and restoration give the same outputs as the authors' own classes. We
differ in two ways: we skip repeated runs of a network that cannot change the score, and we allow
any recogniser.

With the small diffusion model that ``train model=ddpm`` gives by default, the score is no more
useful than the comparison with the mirror image alone, which is the scorer ``mirror``.
"""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from fiqa_lab.config.options import WholeFromOne, WholeFromZero
from fiqa_lab.errors import UserError
from fiqa_lab.nets.architectures import unet
from fiqa_lab.nets.backbone import weights_under
from fiqa_lab.nets.engine import images_per_heavy_pass
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe
from fiqa_lab.store import checkpoint
from fiqa_lab.store.history import TrainingHistory

#: The side of the images that the diffusion model works on, in pixels.
DIFFUSION_SIZE = 112
#: How many altered versions ("views") of a face are compared with it. ``DifFiqa`` lists them.
VIEW_COUNT = 5


class DifFiqa(Probe):
    """Scores a face by the mean cosine between its embedding and those of five altered views of it.

    The five views are the noisy face, the restored face, the mirror image, the noisy mirror image
    and the restored mirror image. The best possible score is 1.

    Args:
        recognizer: Gives the embeddings.
        weights: The diffusion model: a checkpoint from ``train model=ddpm`` (a denoising diffusion
            probabilistic model), or the authors' ``diff_pretrain.pt``.
        repeats: How many draws of noise to average over.
        step: How much noise is added, as a step from 1 (hardly any) to 999 (only noise). As in the
            authors' code, the restoration then treats the noisy face as being at ``step - 1``.
        seed: Seeds the noise. Each image gets its own noise, from this seed and the image's hash.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        weights: Path,
        repeats: WholeFromOne = 10,
        step: WholeFromOne = 5,
        seed: WholeFromZero = 0,
    ) -> None:
        super().__init__(recognizer)
        content = checkpoint.read(weights)
        self.history = TrainingHistory.from_content(content)
        if self.history.model == "ddpm":
            self.unet = unet.build_unet(**content["architecture"])
            state = content["state_dict"]
        elif self.history.model is None:  # It was not trained here, so it is the authors' file.
            self.unet = unet.OfficialUNet()
            # The file's entry "model" is a state dict, in which the UNet's keys start "model.".
            published = checkpoint.published_state_dict(content, inside="model")
            state = weights_under("model.", published)
        else:
            raise UserError(f"{weights} holds a {self.history.model} model, not ddpm.")
        checkpoint.load_strictly(self.unet, state, weights, "DifFIQA's diffusion model")
        self.schedule = unet.noise_schedule()
        self.size = DIFFUSION_SIZE
        self.repeats = repeats
        self.step = step
        self.seed = seed

    @torch.no_grad()
    def __call__(self, faces: Faces) -> Tensor:
        """Returns each face's score, ``[N]``."""
        x = faces.tensor
        # ``clean`` holds the embeddings of the unaltered faces. ``faces.embeddings`` does not
        # resize the crops, so it serves only if the recogniser takes the diffusion model's size.
        clean = faces.embeddings if self.recognizer.size == DIFFUSION_SIZE else self._embed(x)
        # The N faces and then their N mirror images, with pixels in -1..1.
        images = torch.cat([x, x.flip(3)]) * 2 - 1
        targets = clean.repeat(2, 1)  # A mirror image, too, is compared with the unaltered face.
        chunk_size = images_per_heavy_pass(faces.device)
        cosine_sums = torch.zeros_like(targets[:, 0])
        for repeat in range(self.repeats):
            noise = self._draw_noise(faces, repeat)
            chunks = zip(
                images.split(chunk_size),
                noise.split(chunk_size, 1),
                targets.split(chunk_size),
                strict=True,
            )
            cosine_sums += torch.cat([self._noisy_plus_restored_cosine(*chunk) for chunk in chunks])
        # Add each mirror image's two cosines to its face's two, and average over the repeats.
        four_noised_views = cosine_sums.view(2, -1).sum(0) / self.repeats
        mirror_view = cosine_similarity(clean, self._embed(x.flip(3)))
        return (four_noised_views + mirror_view) / VIEW_COUNT

    def _embed(self, x: Tensor) -> Tensor:
        """Returns the embeddings of RGB images in 0..1, resized to suit the recogniser."""
        if self.recognizer.size != DIFFUSION_SIZE:
            x = torch.nn.functional.interpolate(x, self.recognizer.size, mode="bilinear")
        _, embeddings = self.recognizer.embed(x)
        return embeddings

    def _draw_noise(self, faces: Faces, repeat: int) -> Tensor:
        """Returns the noise for the faces and their mirror images, ``[step, 2N, 3, H, W]``.

        Each image needs ``step`` draws: one to make it noisy, and the rest for its restoration.
        """
        shape = (self.step, 2, *faces.tensor.shape[1:])
        # ``draw`` calls the lambda once for each face, with that face's generator. "f4" is float32.
        by_face = faces.draw((self.seed, repeat), lambda rng: rng.standard_normal(shape, "f4"))
        # From [N, step, 2, ...] to [step, 2, N, ...], so that all faces precede all mirror images.
        return by_face.permute(1, 2, 0, 3, 4, 5).flatten(1, 2)

    def _noisy_plus_restored_cosine(self, x: Tensor, noise: Tensor, target: Tensor) -> Tensor:
        """Adds noise to images, restores them, and returns a sum of two cosines for each, ``[N]``.

        One cosine is between the noisy image's embedding and ``target``. The other is between the
        restored image's embedding and ``target``.

        Args:
            x: Images in -1..1, ``[N, 3, H, W]``.
            noise: ``[step, N, 3, H, W]``. ``noise[0]`` is added to the images. The rest is the
                fresh noise that the restoration mixes in as it steps back.
            target: The embedding to compare each image with, ``[N, D]``.
        """
        noisy = self.schedule.add_noise(x, noise[0], torch.tensor([self.step]))
        noisy = noisy.contiguous(memory_format=torch.channels_last)
        denoiser = self.unet.to(x.device)
        restored = unet.restore(denoiser, self.schedule, noisy, self.step - 1, noise[1:])
        noisy_cosine = cosine_similarity(self._embed((noisy + 1) / 2), target)
        restored_cosine = cosine_similarity(self._embed((restored + 1) / 2), target)
        return noisy_cosine + restored_cosine
