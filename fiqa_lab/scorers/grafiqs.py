"""GraFIQs (Kolf et al., 2024): a poor face pulls batch norm's statistics from their trained values.

The score is the negated sum of absolute gradients of that mismatch. Statistics are taken per
image and losses summed, so a batch gives exactly the scores of its single images.
"""

import torch
from torch import Tensor, nn

from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import chunk
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe


class GraFiqs(Probe):
    """GraFIQs, on any recogniser whose batch norm is not folded.

    Args:
        stage: Where the gradient is taken: 0 is the normalised image, 1 to 4 the stages' outputs.
    """

    def __init__(self, recognizer: Recognizer, stage: int = 0) -> None:
        super().__init__(recognizer)
        self.network = recognizer.network
        self.norms = [m for m in self.network.backbone.modules() if isinstance(m, nn.BatchNorm2d)]
        convolutions = sum(isinstance(m, nn.Conv2d) for m in self.network.backbone.modules())
        trained = sum(bool(norm.get_buffer("running_mean").any()) for norm in self.norms)
        if 2 * trained < convolutions or not trained:
            raise UserError(
                f"GraFIQs reads batch norm's statistics, but in {recognizer.name} they are folded "
                "into the convolutions.\nProbe another network: scorer.grafiqs.recognizer=NAME."
            )
        stages = self.network.backbone.stages
        if not 0 <= stage <= len(stages):
            raise UserError(
                f"scorer.grafiqs.stage must be 0 to {len(stages)} for {recognizer.name}."
            )
        self.point = f"backbone.{stages[stage - 1]}" if stage else "preprocess"

    def __call__(self, faces: Faces) -> Tensor:
        rows = chunk(faces.device)
        return torch.cat([self._score(x) for x in faces.tensor.split(rows)])

    @torch.enable_grad()
    def _score(self, x: Tensor) -> Tensor:
        network, losses, points = self.network.to(x.device), [], []

        def mismatch(norm: nn.Module, inputs: tuple[Tensor]) -> None:
            mean = inputs[0].mean((2, 3))
            variance = (inputs[0] - mean[..., None, None]).square().mean((2, 3))
            gaps = mean - norm.get_buffer("running_mean"), variance - norm.get_buffer("running_var")
            losses.append((gaps[0] ** 2 + gaps[1] ** 2).mean(1))

        hooks = [norm.register_forward_pre_hook(mismatch) for norm in self.norms]
        point = network.get_submodule(self.point)
        hooks.append(point.register_forward_hook(lambda _m, _i, output: points.append(output)))
        try:
            network(x.clone().requires_grad_())
        finally:
            for hook in hooks:
                hook.remove()
        (gradient,) = torch.autograd.grad(torch.stack(losses).mean(0).sum(), points)
        return -gradient.abs().sum((1, 2, 3))
