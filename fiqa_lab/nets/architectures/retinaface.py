"""RetinaFace with a MobileNet or a ResNet-50 body, keyed as biubug6/Pytorch_Retinaface."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.nets.backbone import conv


def unit(
    inputs: int, outputs: int, kernel: int, slope: float | None, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    layers = nn.Sequential(conv(inputs, outputs, kernel, stride, groups), nn.BatchNorm2d(outputs))
    return layers if slope is None else layers.append(nn.LeakyReLU(slope))


def mobilenet_body() -> nn.ModuleDict:
    stages = {
        "stage1": [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1)],
        "stage2": [(128, 2)] + [(128, 1)] * 5,
        "stage3": [(256, 2), (256, 1)],
    }
    body, inputs = nn.ModuleDict(), 8
    for name, units in stages.items():
        layers = [unit(3, 8, 3, 0.1, stride=2)] if name == "stage1" else []
        for width, stride in units:
            layers.append(
                unit(inputs, inputs, 3, 0.1, stride, inputs) + unit(inputs, width, 1, 0.1)
            )
            inputs = width
        body[name] = nn.Sequential(*layers)
    return body


def resnet_body() -> nn.ModuleDict:
    from torchvision.models import resnet50  # seconds to import

    return nn.ModuleDict(dict(list(resnet50().named_children())[:-2]))


class Context(nn.Module):
    def __init__(self, width: int, slope: float) -> None:
        super().__init__()
        quarter = width // 4
        self.conv3X3 = unit(width, width // 2, 3, None)
        self.conv5X5_1 = unit(width, quarter, 3, slope)
        self.conv5X5_2 = unit(quarter, quarter, 3, None)
        self.conv7X7_2 = unit(quarter, quarter, 3, slope)
        self.conv7x7_3 = unit(quarter, quarter, 3, None)

    def forward(self, x: Tensor) -> Tensor:
        shared = self.conv5X5_1(x)
        wide = self.conv7x7_3(self.conv7X7_2(shared))
        return torch.cat([self.conv3X3(x), self.conv5X5_2(shared), wide], 1).relu()


class RetinaFaceNet(nn.Module):
    """RGB in 0..255 to one row per anchor: score, four box offsets, ten landmark offsets."""

    def __init__(self, body: str) -> None:
        super().__init__()
        make, inputs, width, slope = {
            "mobilenet": (mobilenet_body, (64, 128, 256), 64, 0.1),
            "resnet50": (resnet_body, (512, 1024, 2048), 256, 0.0),
        }[body]
        self.body = make()
        self.fpn = nn.ModuleDict(
            {f"output{i}": unit(n, width, 1, slope) for i, n in enumerate(inputs, 1)}
            | {f"merge{i}": unit(width, width, 3, slope) for i in (1, 2)}
        )
        self.ssh1, self.ssh2, self.ssh3 = (Context(width, slope) for _ in range(3))
        self.ClassHead, self.BboxHead, self.LandmarkHead = (
            nn.ModuleList(nn.ModuleDict({"conv1x1": nn.Conv2d(width, 2 * n, 1)}) for _ in range(3))
            for n in (2, 4, 10)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x.flip(1) - x.new_tensor([104, 117, 123]).view(1, 3, 1, 1)
        maps = []
        for layer in self.body.values():
            x = layer(x)
            maps.append(x)
        p1, p2, p3 = (self.fpn[f"output{i}"](m) for i, m in enumerate(maps[-3:], 1))
        p2 = self.fpn["merge2"](p2 + F.interpolate(p3, p2.shape[2:]))
        p1 = self.fpn["merge1"](p1 + F.interpolate(p2, p1.shape[2:]))
        levels = [self.ssh1(p1), self.ssh2(p2), self.ssh3(p3)]

        def rows(heads: nn.ModuleList, columns: int) -> Tensor:
            outputs = (
                head.get_submodule("conv1x1")(level).permute(0, 2, 3, 1)
                for head, level in zip(heads, levels, strict=True)
            )
            return torch.cat([out.reshape(out.shape[0], -1, columns) for out in outputs], 1)

        score = rows(self.ClassHead, 2).softmax(2)[..., 1:]
        return torch.cat([score, rows(self.BboxHead, 4), rows(self.LandmarkHead, 10)], 2)
