"""SCRFD from its publisher's ONNX file."""

from pathlib import Path

from fiqa_lab.core.detection import scrfd
from fiqa_lab.detectors.networks import OnnxNetwork, runs


class SCRFD(scrfd.SCRFD):
    def __init__(self, weights: Path, threshold: float = 0.5) -> None:
        for tiled in (False, True):
            network = OnnxNetwork(weights, "an SCRFD detector with landmarks", any_size=not tiled)
            super().__init__(network, threshold, tiled=tiled)
            if runs(self):
                return
        raise network.refusal
