"""How an embedding's cosine with a target changes with the image, by the fastest exact way."""

import copy
from functools import cached_property

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from fiqa_lab.nets import backward, engine
from fiqa_lab.nets.network import Network


def _from_onnx(module: nn.Module) -> bool:
    """Such a graph cannot be traced again, and may not export again."""
    return any(isinstance(layer, torch.fx.GraphModule) for layer in module.modules())


def fold(module: nn.Module) -> nn.Module:
    """A frozen, channels-last copy with each batch norm folded into the convolution before it."""
    from torch.fx.experimental.optimization import fuse

    module = copy.deepcopy(module).eval().requires_grad_(False)
    if not _from_onnx(module):  # whose exporter has done the folding
        module = fuse(module, inplace=True).requires_grad_(False)
    return module.to(memory_format=torch.channels_last)


class CosineGradient:
    """Runs in onnxruntime on a CPU where ``backward`` covers the network, and else in PyTorch."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def __call__(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's cosine with its row of ``target``, and that cosine's gradient."""
        if x.device.type != "cpu" or not (session := self._session):
            return self._autograd(x, target)
        images, units = x.contiguous().numpy(), nn.functional.normalize(target).numpy()
        cosine, gradient = np.empty((len(x), 1), "f4"), np.empty_like(images)

        def fill(row: int) -> None:
            one = slice(row, row + 1)
            cosine[one], gradient[one] = session.run(None, {"x": images[one], "target": units[one]})

        engine.across_cores(fill, range(len(x)))
        return torch.from_numpy(cosine[:, 0]), torch.from_numpy(gradient)

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession | None:
        if _from_onnx(self.network):
            return None
        example = torch.zeros(1, 3, self.network.size, self.network.size)
        graph = engine.to_onnx(self.network.cpu(), example, input_names=["x"])
        try:
            return engine.session(backward.with_cosine_gradient(graph), threads=1)
        except backward.NoRule:
            return None

    @cached_property
    def _folded(self) -> nn.Module:
        return fold(self.network)

    def _autograd(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        net, rows = self._folded.to(x.device), engine.chunk(x.device)
        cosines, gradients = [], []
        for images, targets in zip(x.split(rows), target.split(rows), strict=True):
            images = images.detach().contiguous(memory_format=torch.channels_last)
            with torch.enable_grad():
                cosine = torch.cosine_similarity(net(images.requires_grad_()), targets)
                gradients += torch.autograd.grad(cosine.sum(), images)
            cosines.append(cosine.detach())
        return torch.cat(cosines), torch.cat(gradients)
