"""EdgeFace-XS (George et al., 2024), a small face recogniser that mixes convolution and attention.

It is the network EdgeNeXt from the library timm. Its last layer, which would normally give class
scores, gives the embedding: the vector by which faces are compared.

The published weights have some layers quantised to 8 bits, which are turned into floats on loading.
The outputs have been checked only against an ONNX file that we exported ourselves, and not against
an independent reference.
"""

from typing import Any

from torch import Tensor

from fiqa_lab.nets.backbone import Backbone


class EdgeFace(Backbone):
    """EdgeFace-XS, from preprocessed crops, ``[N, 3, 112, 112]``, to embeddings, ``[N, 512]``.

    Args:
        before_pooling: Whether ``trunk`` gives the last feature maps, ``[N, 192, 3, 3]``. Otherwise
            it gives the pooled features that feed the last linear layer, ``[N, 192]``.
    """

    def __init__(self, before_pooling: bool = False) -> None:
        import timm  # It takes seconds to import.

        super().__init__()
        self.before_pooling = before_pooling
        self.model: Any = timm.create_model("edgenext_x_small", num_classes=512)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, pooled unless ``before_pooling`` is set."""
        maps = self.model.forward_features(x)
        return maps if self.before_pooling else self.model.forward_head(maps, pre_logits=True)

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings of the features that ``trunk`` gave."""
        if self.before_pooling:
            return self.model.forward_head(features)
        return self.model.head.fc(features)
