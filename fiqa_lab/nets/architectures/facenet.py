"""The face recogniser FaceNet (Schroff et al., 2015), an Inception-ResNet-v1 network.

The layers come from the package facenet-pytorch. We leave out the classifier and the dropout layer,
and do not scale the embedding (the output vector) to unit length. With the weights that were
trained on the data set CASIA-WebFace, our embeddings otherwise match that package's.
"""

from torch import Tensor

from fiqa_lab.nets.backbone import Backbone


class FaceNet(Backbone):
    """FaceNet, from preprocessed crops, ``[N, 3, 160, 160]``, to embeddings, ``[N, 512]``.

    Args:
        before_pooling: Whether ``trunk`` gives the last feature maps, ``[N, 1792, 3, 3]``.
            Otherwise it gives their means, ``[N, 1792]``.
    """

    #: The last layer of each of four sections. The quality method GraFIQs can take gradients there.
    stages = ("conv2d_4b", "repeat_1", "repeat_2", "block8")

    def __init__(self, before_pooling: bool = False) -> None:
        from facenet_pytorch import InceptionResnetV1  # It takes seconds to import.

        super().__init__()
        self.before_pooling = before_pooling
        for name, layer in InceptionResnetV1().named_children():
            if name != "dropout":
                self.add_module(name, layer)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, pooled unless ``before_pooling`` is set."""
        for layer in list(self.children())[:-3]:  # The last three pool and make the embedding.
            x = layer(x)
        return x if self.before_pooling else self._pool(x)

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings of the features that ``trunk`` gave."""
        pooled = self._pool(features) if self.before_pooling else features
        return self.get_submodule("last_bn")(self.get_submodule("last_linear")(pooled))

    def _pool(self, maps: Tensor) -> Tensor:
        """Returns the mean of each channel, ``[N, 1792]``."""
        return self.get_submodule("avgpool_1a")(maps).flatten(1)
