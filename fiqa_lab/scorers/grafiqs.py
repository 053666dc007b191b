"""GraFIQs (Kolf et al., 2024), which rates a face by how unfamiliar it is to a face recogniser.

Each batch norm layer of the recogniser stores the mean and variance that it saw in training. For a
poor face, the layer's input has a different mean and variance. GraFIQs takes the mismatch as a
loss, and sums the absolute values of that loss's gradient at the image. The poorer the face, the
larger that sum.

We negate the sum, so that higher is better. Apart from the sign, it matches the authors' code.
The statistics are taken for each image alone, so a score does not depend on the rest of its batch.
"""

import torch
from torch import Tensor, nn

from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import images_per_heavy_pass
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe


class GraFiqs(Probe):
    """Scores a face by GraFIQs, negated, so that every score is below 0.

    Args:
        recognizer: The face recogniser. It must still have its batch norm layers, which most ONNX
            files have merged ("folded") into their convolutions.
        stage: Where the gradient is taken. 0 is the preprocessed image, and 1 to 4 are the outputs
            of the network's four stages (groups of layers, such as a ResNet's ``layer1``).
    """

    def __init__(self, recognizer: Recognizer, stage: int = 0) -> None:
        super().__init__(recognizer)
        self.network = recognizer.network
        layers = list(self.network.backbone.modules())
        self.batch_norms = [layer for layer in layers if isinstance(layer, nn.BatchNorm2d)]
        convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
        # Folding either removes a batch norm, or leaves it with a stored mean of zero. Normally
        # almost every convolution has a batch norm. So the network counts as folded if it has
        # fewer than one intact batch norm for every two convolutions.
        unfolded = [norm for norm in self.batch_norms if norm.get_buffer("running_mean").any()]
        if not unfolded or len(unfolded) < len(convolutions) / 2:
            raise UserError(
                f"GraFIQs reads batch norm's statistics, but in {recognizer.name} they are folded "
                "into the convolutions.\nProbe another network: scorer.grafiqs.recognizer=NAME."
            )
        stages = self.network.backbone.stages
        if not 0 <= stage <= len(stages):
            raise UserError(
                f"scorer.grafiqs.stage must be 0 to {len(stages)} for {recognizer.name}."
            )
        #: The name of the submodule at whose output the gradient is taken.
        self.gradient_layer = f"backbone.{stages[stage - 1]}" if stage else "preprocess"

    def __call__(self, faces: Faces) -> Tensor:
        """Returns each face's score, ``[N]``."""
        chunks = faces.tensor.split(images_per_heavy_pass(faces.device))
        return torch.cat([self._score(chunk) for chunk in chunks])

    @torch.enable_grad()
    def _score(self, x: Tensor) -> Tensor:
        """Returns the scores of a few RGB images in 0..1, from a forward and a backward pass."""
        network = self.network.to(x.device)
        losses: list[Tensor] = []  # one [N] for each batch norm
        layer_outputs: list[Tensor] = []

        def record_loss(batch_norm: nn.Module, inputs: tuple[Tensor]) -> None:
            losses.append(_statistics_mismatch(batch_norm, inputs[0]))

        def record_output(layer: nn.Module, inputs: object, output: Tensor) -> None:
            layer_outputs.append(output)

        # During the forward pass, these hooks fill the two lists above.
        hooks = [norm.register_forward_pre_hook(record_loss) for norm in self.batch_norms]
        hooks.append(
            network.get_submodule(self.gradient_layer).register_forward_hook(record_output)
        )
        try:
            network(x.clone().requires_grad_())
        finally:
            for hook in hooks:
                hook.remove()
        # Average over the layers, and sum over the images. An image affects only its own loss, so
        # one backward pass gives every image its own gradient.
        total_loss = torch.stack(losses).mean(0).sum()
        (gradient,) = torch.autograd.grad(total_loss, layer_outputs)
        return -gradient.abs().sum((1, 2, 3))


def _statistics_mismatch(batch_norm: nn.Module, maps: Tensor) -> Tensor:
    """Returns how far each image's statistics are from those that a batch norm stores, ``[N]``.

    That is the squared error of a channel's mean plus that of its variance, averaged over the
    channels of ``maps``, ``[N, C, H, W]``.
    """
    mean = maps.mean((2, 3))
    variance = (maps - mean[..., None, None]).square().mean((2, 3))
    mean_error = mean - batch_norm.get_buffer("running_mean")
    variance_error = variance - batch_norm.get_buffer("running_var")
    return (mean_error**2 + variance_error**2).mean(1)
