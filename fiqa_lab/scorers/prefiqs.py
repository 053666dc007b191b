"""PreFIQs (Kolf et al., 2026): a good face keeps its embedding when the recogniser is pruned.

The score is ``1 - D / 2``, D being the distance between the two unit embeddings.
"""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.config.options import Share
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import Engine, to_tensor
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.recognizers.samples import sample_faces
from fiqa_lab.scorers.scorer import Faces, Probe

#: The paper's share first. It suits an iresnet100, and breaks a compact network.
#: Too small a one is no better: EdgeFace's smallest tenth does not move its embeddings at all.
SHARES = (0.4, 0.3, 0.2, 0.1)
#: The least mean cosine between sample faces' two embeddings at which the network still works.
INTACT = 0.9


def pruned(network: Network, share: float) -> Network:
    """A copy with the smallest of its convolution and linear weights at zero, by one threshold."""
    network = copy.deepcopy(network).cpu().requires_grad_(False)
    weights = [m.weight for m in network.backbone.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    if not weights:
        raise UserError("PreFIQs prunes convolutions and linear layers, and this network has none.")
    sizes = torch.cat([weight.abs().flatten() for weight in weights]).numpy()
    threshold = float(np.quantile(sizes, share, method="lower", overwrite_input=True))
    for weight in weights:
        weight[weight.abs() <= threshold] = 0
    return network


def agreement(embeddings: Tensor, others: Tensor) -> Tensor:
    return 1 - (F.normalize(embeddings) - F.normalize(others)).norm(dim=1) / 2


class BothNetworks(nn.Module):
    """The whole method, for export."""

    def __init__(self, whole: Network, thinned: Network) -> None:
        super().__init__()
        self.whole, self.thinned = whole, thinned

    def forward(self, x: Tensor) -> Tensor:
        return agreement(self.whole(x), self.thinned(x))


class PreFiqs(Probe):
    """PreFIQs, on any recogniser's network.

    Args:
        share: Of the weights, how many go. By default, the first of ``SHARES`` that leaves the
            network ``INTACT``.
    """

    thread_safe = True

    def __init__(self, recognizer: Recognizer, share: Share | None = None) -> None:
        super().__init__(recognizer)
        samples = to_tensor(sample_faces(self.size), "cpu")
        whole = recognizer.network.cpu()(samples).detach()
        for self.share in [share] if share else SHARES:
            self.thinned = pruned(recognizer.network, self.share)
            cosine = F.cosine_similarity(whole, self.thinned(samples)).mean().item()
            if cosine >= INTACT:
                break
        self.resolved_settings = {"share": self.share}
        self.engine = Engine(self.thinned, self.size)
        note = f"PreFIQs prunes {self.share:.0%} of {recognizer.name}'s weights."
        if cosine < INTACT:
            note += (
                f" That breaks it: sample faces keep a cosine of {cosine:.2f} with their own "
                "embeddings. Lower scorer.prefiqs.share."
            )
        self.notes = (note,)

    def __call__(self, faces: Faces) -> Tensor:
        return agreement(faces.embeddings, *self.engine(faces.tensor))

    def one_pass(self) -> nn.Module:
        return BothNetworks(self.recognizer.network, self.thinned)
