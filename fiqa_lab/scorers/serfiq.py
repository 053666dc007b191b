"""SER-FIQ (Terhörst et al., 2020): a good face keeps its embedding under dropout.

Only the layers after the dropout are random, so the trunk runs once and the masks act on its
output. One seeded set of masks serves every face, which also lowers the noise between faces.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fiqa_lab.config.options import Several, Share, Whole
from fiqa_lab.errors import UserError
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe


class SerFiq(Probe):
    """Gives the raw score ``2 / (1 + exp(d))``, d being the mean distance between passes.

    The authors' later squashing, ``sigmoid(130 (q - 0.88))``, fits one MXNet model only.
    """

    def __init__(
        self, recognizer: Recognizer, passes: Several = 100, rate: Share = 0.4, seed: Whole = 0
    ) -> None:
        super().__init__(recognizer)
        self.backbone = recognizer.network.backbone
        self.passes, self.rate, self.seed = passes, rate, seed
        self.masks: Tensor | None = None

    @torch.no_grad()
    def __call__(self, faces: Faces) -> Tensor:
        features = faces.features
        if self.masks is None:
            rng = torch.Generator().manual_seed(self.seed)
            draws = torch.rand(self.passes, *features.shape[1:], generator=rng)
            self.masks = (draws >= self.rate) / (1 - self.rate)
        tails = self.backbone.to(faces.device).masked_tails(features, self.masks.to(faces.device))
        unit = F.normalize(tails, dim=2)
        distances = (2 - 2 * unit @ unit.mT).clamp(min=0).sqrt().triu(1)
        mean = distances.sum((1, 2)) / (self.passes * (self.passes - 1) / 2)
        if (mean < 1e-3).all():
            raise UserError(
                f"Dropout does not change {self.recognizer.name}, so SER-FIQ cannot work."
            )
        return 2 / (1 + mean.exp())
