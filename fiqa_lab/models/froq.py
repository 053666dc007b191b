"""FROQ (Babnik et al., 2025): quality is the mean norm of a few of the recogniser's layers.

No weight changes. Fitting it is choosing the layers whose norms follow a pseudo-label.
"""

from dataclasses import fields

import numpy as np
import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from scipy.stats import spearmanr
from torch import Tensor
from torch.nn.functional import cosine_similarity
from tqdm import tqdm

from fiqa_lab.config.options import Count
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.models.shared.recipe import Architecture, Sampling, Schedule
from fiqa_lab.models.start import starting_network
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.nets.layer_norms import LayerNorms, observable_layers
from fiqa_lab.nets.network import Network, OwnClasses
from fiqa_lab.recognizers.recognizer import Recognizer

NOISE, DRAWS, GRID = 0.001, 10, 8


def pseudo_label(recognizer: Recognizer, face: Tensor, noise: Tensor) -> float:
    """The mean of a face's cosines with its mirror, its noisy copies and its occluded copies."""
    noisy = ((1 - NOISE) * (2 * face - 1) + NOISE * noise + 1) / 2
    side = face.shape[-1] // GRID
    occluded = face.repeat(GRID**2, 1, 1, 1)
    for copy, (y, x) in zip(occluded, np.ndindex(GRID, GRID), strict=True):
        copy[:, y * side : (y + 1) * side, x * side : (x + 1) * side] = 0
    embeddings = recognizer.embed(torch.cat([face, face.flip(3), noisy, occluded]))[1]
    cosines = cosine_similarity(embeddings[:1], embeddings[1:]).split([1, len(noise), GRID**2])
    return sum(part.mean().item() for part in cosines) / 3


def robustness(examples: Examples, label_images: Count | None = None) -> np.ndarray:
    """The pseudo-label of a seeded ``label_images`` of the training faces."""
    recognizer, rng = examples.recognizer, np.random.default_rng(examples.options.seed)
    rows = rng.permutation(np.flatnonzero(~examples.held_out))[:label_images]
    noise = torch.from_numpy(rng.standard_normal((DRAWS, 3, *[recognizer.size] * 2), "f4"))

    def labelled() -> np.ndarray:
        on_gpu = torch.cuda.is_available() and examples.options.trainer["accelerator"] != "cpu"
        device, labels = "cuda" if on_gpu else "cpu", np.full(len(examples), np.nan)
        for row in tqdm(rows, "Labelling", disable=None):
            face = to_tensor([examples.crops(row, recognizer.size)], device)
            labels[row] = pseudo_label(recognizer, face, noise.to(device))
        return labels

    return examples.cached(labelled, "froq", label_images)


def choose_layers(norms: np.ndarray, labels: np.ndarray, candidates: int) -> list[int]:
    """Columns of ``norms``, added greedily from the best ``candidates``, up to the best mean."""

    def correlation(columns: list[int]) -> float:
        return float(spearmanr(norms[:, columns].mean(1), labels).statistic)

    varying = np.flatnonzero(np.ptp(norms, axis=0) > 1e-5 * norms.mean(0)).tolist()
    left = sorted(varying, key=lambda column: -correlation([column]))[:candidates]
    chosen: list[int] = []
    while left:
        chosen.append(max(left, key=lambda column: correlation([*chosen, column])))
        left.remove(chosen[-1])
    return max((chosen[: n + 1] for n in range(len(chosen))), key=correlation, default=[])


class Froq(Model):
    """Is complete once it is made, so the Trainer has nothing to do.

    Args:
        candidates: How many of the best single layers the search may combine.
    """

    needs_labels = True
    ignores = tuple(field.name for shared in (Sampling, Schedule) for field in fields(shared))

    @staticmethod
    def build_network(recognizer: Recognizer, own_classes: OwnClasses) -> Network:
        return starting_network(Architecture(head=None), recognizer, own_classes)

    @torch.no_grad()
    def __init__(self, inputs: ModelInputs, candidates: Count) -> None:
        super().__init__(inputs)
        network, crops = self.network, self.examples.crops
        self.usable = np.isfinite(self.labels) & ~self.examples.held_out
        rows = np.flatnonzero(self.usable)
        every = LayerNorms(layers=observable_layers(network.backbone, network.size))
        norms = []
        for batch in np.split(rows, range(8, len(rows), 8)):
            faces = to_tensor([crops(row, network.size) for row in batch], "cpu")
            norms.append(every.norms(network.backbone, network.preprocess(faces)).numpy())
        chosen = choose_layers(np.concatenate(norms), self.labels[rows], candidates)
        if not chosen:
            raise UserError(f"No layer of {self.examples.recognizer.name} has a norm that varies.")
        layers = [every.layers[column] for column in chosen]
        network.head = LayerNorms(layers=layers)
        network.parts["head"] = {"name": "layer_norms", "layers": layers}
        self.examples.notes.append(f"FROQ observes {', '.join(layers)}.")

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return None

    def on_fit_start(self) -> None:
        self.trainer.should_stop = True
