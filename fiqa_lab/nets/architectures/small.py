"""The small network behind Swift, tiny and LightQNet: timm's MobileNetV3 with a new end."""

from torch import Tensor, nn

from fiqa_lab.nets.backbone import Backbone, State, conv

BODIES = {"small": ("mobilenetv3_small_100", 96, 32), "large": ("mobilenetv3_large_100", 112, 16)}


class Small(Backbone):
    """MobileNetV3's first five stages, and a learnt pooling.

    Args:
        size: The input's side, which fixes the size of the last feature map.
        width: Channels of that map.
        embedding: Values in the output.
        body: MobileNetV3-Small or -Large.
    """

    def __init__(self, size: int, width: int, embedding: int, body: str = "small") -> None:
        import timm  # seconds to import

        super().__init__()
        self.architecture, channels, stride = BODIES[body]
        source = timm.create_model(self.architecture, num_classes=0)
        self.conv_stem, self.bn1 = source.get_submodule("conv_stem"), source.get_submodule("bn1")
        self.blocks = nn.Sequential(*list(source.get_submodule("blocks").children())[:5])
        self.widen = nn.Sequential(conv(channels, width, 1), nn.BatchNorm2d(width), nn.Hardswish())
        side = -(-size // stride)
        pool = nn.Conv2d(width, width, side, groups=width, bias=False)
        nn.init.constant_(pool.weight, 1 / side**2)  # an average, until it learns where to look
        self.end = nn.Sequential(pool, nn.Flatten(), nn.Linear(width, embedding))

    def load_body(self, state: State) -> None:
        """Takes MobileNetV3's own layers from ``state``, and leaves the new end as it is."""
        own = self.state_dict()
        body = (key for key in own if not key.startswith(("widen", "end")))
        self.load_state_dict(own | {key: state[key] for key in body})

    def trunk(self, x: Tensor) -> Tensor:
        return self.widen(self.blocks(self.bn1(self.conv_stem(x))))

    def tail(self, features: Tensor) -> Tensor:
        return self.end(features)


def imagenet_weights(architecture: str, tag: str) -> State:
    """timm's weights of this tag, from Hugging Face."""
    import timm

    return timm.create_model(f"{architecture}.{tag}", pretrained=True).state_dict()
