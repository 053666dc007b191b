"""Computes the gradient of a cosine similarity with respect to an image's pixels.

The cosine is between the image's embedding (the vector that a face recognition network gives for
it) and a fixed embedding, the *target*. The quality method FaceQAN follows this gradient many times
for each face, to see how easily small changes to the image can move its embedding.
"""

import copy
from functools import cached_property

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from fiqa_lab.nets import engine
from fiqa_lab.nets.network import Network


def _was_converted_from_onnx(module: nn.Module) -> bool:
    """Returns whether a module, or a part of it, was converted to PyTorch from an ONNX file.

    ``torch.fx`` cannot trace such a module, and exporting it back to ONNX may fail.
    """
    return any(isinstance(layer, torch.fx.GraphModule) for layer in module.modules())


def with_batch_norm_folded(module: nn.Module) -> nn.Module:
    """Returns a faster copy of a module, with each batch norm merged into its convolution.

    The copy is frozen, and holds its weights in PyTorch's channels-last memory format.
    """
    from torch.fx.experimental.optimization import fuse

    module = copy.deepcopy(module).eval().requires_grad_(False)
    if not _was_converted_from_onnx(module):  # An ONNX exporter has done the folding already.
        module = fuse(module, inplace=True).requires_grad_(False)
    return module.to(memory_format=torch.channels_last)


class CosineGradient:
    """Gives the cosine between a network's embedding and a target, and its gradient at the image.

    On a CPU it runs in onnxruntime, provided that our module ``nets/backward.py`` can write the
    gradient of each of the network's layers in ONNX. Otherwise it runs in PyTorch.

    Args:
        network: A network that returns embeddings, not quality scores.
    """

    def __init__(self, network: Network) -> None:
        self.network = network

    def __call__(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each image's cosine, ``[N]``, and that cosine's gradient, ``[N, 3, H, W]``.

        Args:
            x: RGB images in 0..1, ``[N, 3, H, W]``.
            target: The embedding to compare each image with, ``[N, D]``.
        """
        if x.device.type == "cpu" and not engine.RUNS_AS_DEFINED.get() and self._session:
            return self._in_onnxruntime(self._session, x, target)
        return self._in_pytorch(x, target)

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession | None:
        """A session that computes one image's cosine and gradient, or ``None`` if none can."""
        if _was_converted_from_onnx(self.network):
            return None
        from fiqa_lab.nets import backward  # It imports onnx, which is slow.

        example = torch.zeros(1, 3, self.network.size, self.network.size)
        graph = engine.to_onnx(self.network.cpu(), example, input_names=["x"])
        try:
            return engine.session_on_device(backward.with_cosine_gradient(graph), threads=1)
        except backward.NoGradientRule:
            return None

    @staticmethod
    def _in_onnxruntime(
        session: onnxruntime.InferenceSession, x: Tensor, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the cosines and gradients, computed for one image at a time on each core."""
        images = x.contiguous().numpy()
        unit_targets = nn.functional.normalize(target).numpy()
        cosines = np.empty((len(x), 1), "f4")
        gradients = np.empty_like(images)

        def fill_row(index: int) -> None:
            row = slice(index, index + 1)
            inputs = {"x": images[row], "target": unit_targets[row]}
            cosines[row], gradients[row] = session.run(None, inputs)

        engine.map_in_threads(fill_row, range(len(x)))
        return torch.from_numpy(cosines[:, 0]), torch.from_numpy(gradients)

    @cached_property
    def _folded_network(self) -> nn.Module:
        return with_batch_norm_folded(self.network)

    def _in_pytorch(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the cosines and gradients, computed by autograd on a few images at a time."""
        network = self.network if engine.RUNS_AS_DEFINED.get() else self._folded_network
        network = network.to(x.device)
        chunk_size = engine.images_per_heavy_pass(x.device)
        cosines = []
        gradients: list[Tensor] = []
        for images, targets in zip(x.split(chunk_size), target.split(chunk_size), strict=True):
            images = images.detach().contiguous(memory_format=torch.channels_last)
            with torch.enable_grad():
                cosine = torch.cosine_similarity(network(images.requires_grad_()), targets)
                gradients += torch.autograd.grad(cosine.sum(), images)
            cosines.append(cosine.detach())
        return torch.cat(cosines), torch.cat(gradients)
