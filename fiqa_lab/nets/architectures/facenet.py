"""FaceNet: facenet-pytorch's Inception-ResNet-v1, without its classifier and its unit scaling."""

from torch import Tensor

from fiqa_lab.nets.backbone import Backbone


class FaceNet(Backbone):
    stages = ("conv2d_4b", "repeat_1", "repeat_2", "block8")

    def __init__(self) -> None:
        from facenet_pytorch import InceptionResnetV1  # seconds to import

        super().__init__()
        for name, layer in InceptionResnetV1().named_children():
            if name != "dropout":
                self.add_module(name, layer)

    def trunk(self, x: Tensor) -> Tensor:
        for layer in list(self.children())[:-2]:
            x = layer(x)
        return x.flatten(1)

    def tail(self, features: Tensor) -> Tensor:
        return self.get_submodule("last_bn")(self.get_submodule("last_linear")(features))
