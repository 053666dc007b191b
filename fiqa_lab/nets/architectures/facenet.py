"""The face recogniser FaceNet (Schroff et al., 2015), as facenet-pytorch's Inception-ResNet-v1.

We leave out its classifier and its dropout layer, and do not scale the embedding (its output
vector) to length 1. With the CASIA-WebFace weights, it matches that package's numbers.
"""

from torch import Tensor

from fiqa_lab.nets.backbone import Backbone


class FaceNet(Backbone):
    """FaceNet, from preprocessed crops, ``[N, 3, 160, 160]``, to embeddings, ``[N, 512]``."""

    stages = ("conv2d_4b", "repeat_1", "repeat_2", "block8")

    def __init__(self) -> None:
        from facenet_pytorch import InceptionResnetV1  # It takes seconds to import.

        super().__init__()
        for name, layer in InceptionResnetV1().named_children():
            if name != "dropout":
                self.add_module(name, layer)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the pooled features, ``[N, 1792]``, from all layers but the last two."""
        for layer in list(self.children())[:-2]:
            x = layer(x)
        return x.flatten(1)

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings of the pooled features, from the last two layers."""
        return self.get_submodule("last_bn")(self.get_submodule("last_linear")(features))
