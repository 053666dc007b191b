"""RetinaFace with weights in biubug6's layout."""

from pathlib import Path

from fiqa_lab.core.detection import retinaface
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.detectors.networks import TorchNetwork
from fiqa_lab.errors import UserError
from fiqa_lab.nets.architectures.retinaface import RetinaFaceNet
from fiqa_lab.store import checkpoint

# Face-Detector-1MB's file has the same name and keys, but other activations and anchors.
LOOKALIKE = "ed6fa7d45a5179f0"


class RetinaFace(retinaface.RetinaFace):
    """The weights decide between the MobileNet and the ResNet-50 body."""

    def __init__(self, weights: Path, threshold: float = 0.5, max_side: int = 640) -> None:
        if sha256(weights).startswith(LOOKALIKE):
            raise UserError(
                f"{weights} is Face-Detector-1MB's file, which needs another network.\n"
                "Replace it with biubug6/Pytorch_Retinaface's file of the same name."
            )
        state = checkpoint.tensors(checkpoint.read(weights))
        net = RetinaFaceNet("resnet50" if "body.conv1.weight" in state else "mobilenet")
        checkpoint.load_strictly(net, state, weights, "RetinaFace")
        super().__init__(TorchNetwork(net), threshold, max_side)
