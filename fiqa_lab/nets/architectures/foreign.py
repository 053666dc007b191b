"""Backbones from elsewhere: a user's module, or any of timm's."""

from typing import Any

from torch import Tensor, nn

from fiqa_lab.errors import UserError
from fiqa_lab.nets.backbone import Backbone


class Wrapped(Backbone):
    """A module from images to vectors, or to feature maps, which are averaged."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def trunk(self, x: Tensor) -> Tensor:
        return self.module(x)

    def tail(self, features: Tensor) -> Tensor:
        return (
            features.mean((2, 3)) if features.ndim == 4 else features.reshape(features.shape[0], -1)
        )


def is_timm_model(name: str) -> bool:
    """Whether timm itself has it. With a colon, it would fetch a description from elsewhere."""
    import timm  # seconds to import

    return ":" not in name and timm.is_model(name)


class Timm(Wrapped):
    """One of timm's networks, without its classifier, for inputs of ``size`` pixels."""

    def __init__(self, model: str, size: int, pretrained: bool = False) -> None:
        import timm

        if not is_timm_model(model):
            raise UserError(f"timm has no model '{model}'.")
        fixed = getattr(timm.get_pretrained_cfg(model), "fixed_input_size", False)
        sizes: dict[str, Any] = {"img_size": size} if fixed else {}
        try:
            super().__init__(timm.create_model(model, pretrained, num_classes=0, **sizes))
        except Exception as error:  # the hub's errors share no base class
            raise UserError(f"timm cannot make or fetch '{model}' ({error!r:.200}).") from error
