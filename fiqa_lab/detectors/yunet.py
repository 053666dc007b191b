"""YuNet from its publisher's ONNX file."""

from pathlib import Path

from fiqa_lab.core.detection import yunet
from fiqa_lab.detectors.networks import OnnxNetwork, runs


class YuNet(yunet.YuNet):
    def __init__(self, weights: Path, threshold: float = 0.7, max_side: int = 640) -> None:
        super().__init__(network := OnnxNetwork(weights, "a YuNet detector"), threshold, max_side)
        if not runs(self):
            raise network.refusal
