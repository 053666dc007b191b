"""CenterFace from its publisher's ONNX file."""

from pathlib import Path

from fiqa_lab.core.detection import centerface
from fiqa_lab.detectors.networks import OnnxNetwork, runs


class CenterFace(centerface.CenterFace):
    def __init__(self, weights: Path, threshold: float = 0.35, max_side: int = 640) -> None:
        network = OnnxNetwork(weights, "a CenterFace detector")
        super().__init__(network, threshold, max_side)
        if not runs(self):
            raise network.refusal
