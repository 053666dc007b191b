"""FROQ (Babnik et al., 2025): a face's quality is how strongly it activates a few chosen layers.

The layers belong to a recogniser (a face recognition network). The score is the L2 norm of each
chosen layer's output, averaged over those layers. No weights change. Fitting FROQ only chooses the
layers: those whose norms correlate best with a pseudo-label. The pseudo-label is another estimate
of a face's quality, which is slow to compute. It measures how little the recogniser's output vector
f(x), the embedding, moves when the face x is disturbed::

    label = (cos(f(x), f(mirrored x))
             + mean cos(f(x), f(x with faint noise))       over 10 fixed draws of noise
             + mean cos(f(x), f(x with a black square))    over the 64 squares of an 8 x 8 grid
            ) / 3

The layers are ranked by the Spearman correlation of their norm with the label, and the best are
then combined greedily.

This module follows the authors' description. By default it labels only 500 images, to suit a CPU.
With ``preset=paper``, it labels them all.
"""

from dataclasses import fields

import numpy as np
import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from scipy.stats import spearmanr
from torch import Tensor
from torch.nn.functional import cosine_similarity
from tqdm import tqdm

from fiqa_lab.config.options import WholeFromOne
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.models.shared.settings import Architecture, Sampling, Schedule
from fiqa_lab.models.start import starting_network
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.nets.layer_norms import LayerNorms, observable_layers
from fiqa_lab.nets.network import Network, OwnClassLookup
from fiqa_lab.pipeline.loop import chosen_device
from fiqa_lab.process.arithmetic import full_precision
from fiqa_lab.recognizers.recognizer import Recognizer

NOISE_SHARE = 0.001  # a noisy copy is 0.999 * face + 0.001 * noise, with pixels in -1..1
NOISE_DRAWS = 10  # noisy copies of each face
GRID = 8  # squares along each side of a face
NORM_BATCH_SIZE = 8  # faces
#: A layer counts as constant if the range of its norms is below this share of their mean.
CONSTANT_NORM_TOLERANCE = 1e-5


def pseudo_label(recognizer: Recognizer, face: Tensor, noise: Tensor) -> float:
    """Returns one face's pseudo-label. It is 1 if no disturbance moves the face's embedding.

    Args:
        recognizer: The network that embeds the face and its disturbed copies.
        face: One face as RGB in 0..1, ``[1, 3, size, size]``.
        noise: Standard normal noise for each noisy copy, ``[draws, 3, size, size]``.
    """
    # The noise is mixed in on a scale of -1..1, and the result is scaled back to 0..1.
    noisy = ((1 - NOISE_SHARE) * (2 * face - 1) + NOISE_SHARE * noise + 1) / 2
    side = face.shape[-1] // GRID
    occluded = face.repeat(GRID**2, 1, 1, 1)
    for copy, (y, x) in zip(occluded, np.ndindex(GRID, GRID), strict=True):
        copy[:, y * side : (y + 1) * side, x * side : (x + 1) * side] = 0

    _, embeddings = recognizer.embed(torch.cat([face, face.flip(3), noisy, occluded]))
    cosines = cosine_similarity(embeddings[:1], embeddings[1:])
    by_disturbance = cosines.split([1, len(noisy), len(occluded)])
    return sum(values.mean().item() for values in by_disturbance) / len(by_disturbance)


def robustness(examples: Examples, label_images: WholeFromOne | None = None) -> np.ndarray:
    """Returns FROQ's pseudo-label for each face in ``examples``, or NaN for a validation face.

    The label says how robust the face's embedding is to disturbances.

    Args:
        examples: The table of training faces.
        label_images: How many faces to label, chosen at random. The others get NaN. Each face needs
            75 disturbed copies to be embedded: 1 mirrored, 10 noisy and 64 occluded. With ``None``,
            all are labelled.
    """
    recognizer = examples.recognizer
    size = recognizer.size
    rng = np.random.default_rng(examples.options.seed)
    rows = rng.permutation(np.flatnonzero(~examples.held_out))[:label_images]
    noise = torch.from_numpy(rng.standard_normal((NOISE_DRAWS, 3, size, size), np.float32))

    @full_precision()
    def compute_labels() -> np.ndarray:
        device = chosen_device(examples.options)
        labels = np.full(len(examples), np.nan)
        for row in tqdm(rows, "Labelling", disable=None):
            face = to_tensor([examples.crops(row, size)], device)
            labels[row] = pseudo_label(recognizer, face, noise.to(device))
        return labels

    return examples.cached(compute_labels, "froq", label_images)


def choose_layers(norms: np.ndarray, labels: np.ndarray, candidates: int) -> list[int]:
    """Returns the columns of ``norms`` whose mean correlates best with the labels.

    The search is greedy. It shortlists the layers that are best on their own. It then adds them to
    a set one at a time, always the layer that gives the set the highest Spearman correlation. If it
    adds 7, 2 and 5 in that order, it returns the best of ``[7]``, ``[7, 2]`` and ``[7, 2, 5]``. The
    result is empty if no layer's norm varies from face to face.

    Args:
        norms: The norm of each layer's output for each face, ``[N, layers]``.
        labels: Each face's pseudo-label, ``[N]``.
        candidates: How many layers to shortlist.
    """

    def correlation(columns: list[int]) -> float:
        return float(spearmanr(norms[:, columns].mean(1), labels).statistic)

    varies = np.ptp(norms, axis=0) > CONSTANT_NORM_TOLERANCE * norms.mean(0)
    ranked = sorted(np.flatnonzero(varies).tolist(), key=lambda column: -correlation([column]))
    remaining = ranked[:candidates]
    added: list[int] = []
    while remaining:
        best = max(remaining, key=lambda column: correlation([*added, column]))
        added.append(best)
        remaining.remove(best)
    growing_sets = [added[:count] for count in range(1, len(added) + 1)]
    return max(growing_sets, key=correlation, default=[])


class Froq(Model):
    """The model that fits FROQ. Its constructor chooses the layers, so there is nothing to train.

    Args:
        inputs: The examples, their pseudo-labels, and a copy of the recogniser as the network.
        candidates: How many of the best single layers the search may combine.

    Raises:
        UserError: If no layer's norm varies from face to face.
    """

    needs_labels = True
    # Nothing is trained, so the settings for batches and for the optimiser mean nothing here. A
    # user who gives one gets an error.
    ignores = tuple(field.name for field in fields(Sampling) + fields(Schedule))

    @staticmethod
    def build_network(recognizer: Recognizer, own_classes: OwnClassLookup) -> Network:
        """Returns a copy of the recogniser. The constructor adds the head that gives the score."""
        return starting_network(Architecture(head=None), recognizer, own_classes)

    @torch.no_grad()
    def __init__(self, inputs: ModelInputs, candidates: WholeFromOne) -> None:
        super().__init__(inputs)
        network = self.network
        self.usable = np.isfinite(self.labels) & ~self.examples.held_out
        rows = np.flatnonzero(self.usable)
        all_layers = LayerNorms(layers=observable_layers(network.backbone, network.size))
        columns = choose_layers(self._norms(all_layers, rows), self.labels[rows], candidates)
        if not columns:
            raise UserError(f"No layer of {self.examples.recognizer.name} has a norm that varies.")

        layers = [all_layers.layers[column] for column in columns]
        network.head = LayerNorms(layers=layers)
        # The checkpoint stores this description, from which the head is rebuilt.
        network.module_specs["head"] = {"name": "layer_norms", "layers": layers}
        self.examples.notes.append(f"FROQ observes {', '.join(layers)}.")

    def _norms(self, layer_norms: LayerNorms, rows: np.ndarray) -> np.ndarray:
        """Returns each layer's norm for the faces in these rows, ``[faces, layers]``."""
        network = self.network
        norms = []
        for batch_rows in np.split(rows, range(NORM_BATCH_SIZE, len(rows), NORM_BATCH_SIZE)):
            faces = to_tensor([self.examples.crops(row, network.size) for row in batch_rows], "cpu")
            norms.append(layer_norms.norms(network.backbone, network.preprocess(faces)).numpy())
        return np.concatenate(norms)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """Returns no optimiser, since no weight changes."""
        return None

    def on_fit_start(self) -> None:
        """Tells Lightning to stop before the first epoch."""
        self.trainer.should_stop = True
