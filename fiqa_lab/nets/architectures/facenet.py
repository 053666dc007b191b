"""The face recogniser FaceNet (Schroff et al., 2015), an Inception-ResNet-v1 network.

The layers come from the package facenet-pytorch. We leave out the classifier and the dropout layer,
and do not scale the embedding (the output vector) to unit length. With the weights that were
trained on the data set CASIA-WebFace, our embeddings otherwise match that package's.
"""

from torch import Tensor

from fiqa_lab.nets.backbone import Backbone


class FaceNet(Backbone):
    """FaceNet, from preprocessed crops, ``[N, 3, 160, 160]``, to embeddings, ``[N, 512]``."""

    #: The last layer of each of four sections. The quality method GraFIQs can take gradients there.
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
