"""Wraps a user's PyTorch module, or a network from the library timm, as a ``Backbone``.

A backbone has a ``trunk``, which gives features, and a ``tail``, which turns them into one vector
for each image, the embedding. A user's module is the whole trunk, and a timm network
can also be cut before its pooling.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fiqa_lab.errors import UserError
from fiqa_lab.nets.backbone import Backbone


class WrappedModule(Backbone):
    """A backbone around any module that maps images to vectors or to feature maps."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the module's output for preprocessed images, ``[N, 3, H, W]``."""
        return self.module(x)

    def tail(self, features: Tensor) -> Tensor:
        """Returns one vector for each image. Maps, ``[N, C, H, W]``, are averaged to ``[N, C]``."""
        if features.ndim == 4:
            return features.mean((2, 3))
        return features.reshape(features.shape[0], -1)


def is_timm_model(name: str) -> bool:
    """Returns whether ``name`` is one of the architectures that come with timm.

    A name with a colon, such as ``hf-hub:owner/model``, does not count. It tells timm to load the
    model's configuration from an outside source.
    """
    import timm  # It takes seconds to import.

    return ":" not in name and timm.is_model(name)


class TimmBackbone(WrappedModule):
    """One of timm's networks, without its classifier.

    Args:
        model: Its name in timm, such as ``resnet18`` or ``resnet18.a1_in1k``.
        size: The side of the input, in pixels. Only networks with a fixed input size need it.
        pretrained: Whether to fetch its published weights.
        before_pooling: Whether ``trunk`` gives the last feature maps in place of the pooled vector.
            For a vision transformer, those are its tokens, ``[N, tokens, channels]``. It has no
            effect on the few networks, such as CrossViT, that end in several maps.
    """

    module: Any

    def __init__(
        self, model: str, size: int, pretrained: bool = False, before_pooling: bool = False
    ) -> None:
        import timm

        if not is_timm_model(model):
            raise UserError(f"timm has no model '{model}'.")
        has_fixed_size = getattr(timm.get_pretrained_cfg(model), "fixed_input_size", False)
        options: dict[str, Any] = {"img_size": size} if has_fixed_size else {}
        try:
            super().__init__(timm.create_model(model, pretrained, num_classes=0, **options))
        except Exception as error:  # The model hub's errors share no base class.
            raise UserError(f"timm cannot make or fetch '{model}' ({error!r:.200}).") from error
        self.before_pooling = before_pooling and self._ends_in_one_map(size)

    @torch.no_grad()
    def _ends_in_one_map(self, size: int) -> bool:
        """Returns whether a single tensor leads into the pooling, by running a blank image."""
        features = self.module.eval().forward_features(torch.zeros(1, 3, size, size))
        self.module.train()
        return isinstance(features, Tensor)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, pooled unless ``before_pooling`` is set."""
        return self.module.forward_features(x) if self.before_pooling else self.module(x)

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings of the features that ``trunk`` gave."""
        pooled = self.module.forward_head(features) if self.before_pooling else features
        return super().tail(pooled)
