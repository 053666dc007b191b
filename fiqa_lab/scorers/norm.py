"""The length of the raw embedding, which margin-trained recognisers grow with quality."""

import torch
from torch import Tensor, nn

from fiqa_lab.errors import UserError
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe


class Norm(Probe):
    thread_safe = True

    def __init__(self, recognizer: Recognizer) -> None:
        super().__init__(recognizer)
        greys = torch.tensor([0.2, 0.8]).view(2, 1, 1, 1).expand(2, 3, self.size, self.size)
        if recognizer.opaque and recognizer.embed(greys)[1].norm(dim=1).std() < 1e-5:
            raise UserError(
                f"scorer=norm needs raw embeddings, but {recognizer.name}'s all have one length."
            )

    def __call__(self, faces: Faces) -> Tensor:
        return faces.embeddings.norm(dim=1)

    def one_pass(self) -> nn.Module:
        source = self.recognizer.network
        return Network(source.backbone, source.parts["preprocess"], {"name": "norm"})
