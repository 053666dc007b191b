"""EdgeFace (George et al., 2024): timm's EdgeNeXt, whose classifier gives the embedding."""

from typing import Any

from torch import Tensor

from fiqa_lab.nets.backbone import Backbone


class EdgeFace(Backbone):
    def __init__(self) -> None:
        import timm  # seconds to import

        super().__init__()
        self.model: Any = timm.create_model("edgenext_x_small", num_classes=512)

    def trunk(self, x: Tensor) -> Tensor:
        """Up to the last linear layer, where its dropout is."""
        return self.model.forward_head(self.model.forward_features(x), pre_logits=True)

    def tail(self, features: Tensor) -> Tensor:
        return self.model.head.fc(features)
