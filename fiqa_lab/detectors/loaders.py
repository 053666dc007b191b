"""Builds each face detector from its publisher's weights.

MTCNN, YuNet, CenterFace, SCRFD and RetinaFace are five published face detectors. Each has a YAML
file in ``conf/aligner``, which names one of these functions and gives its arguments:

- ``weights``: the publisher's file.
- ``threshold``: the confidence threshold, from 0 to 1, below which a detection is dropped.
- ``max_side``: a larger photograph is first shrunk to this many pixels on its longer side.
- ``quick``: whether the search may take shortcuts.
- ``poor_light``: whether the search also brightens shadows, to find dark faces.

The last two are off unless the YAML file says otherwise, so a user's copy of an older file keeps
its detections.
"""

from pathlib import Path
from typing import TypeVar

import numpy as np

from fiqa_lab.core.detection.centerface import CenterFace
from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.core.detection.retinaface import RetinaFace
from fiqa_lab.core.detection.scrfd import PIXEL_MEAN, PIXEL_STD, SCRFD
from fiqa_lab.core.detection.yunet import YuNet
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.detectors.mtcnn import BatchedMTCNN
from fiqa_lab.detectors.networks import OnnxNetwork, TorchNetwork
from fiqa_lab.detectors.rescaling import rescaled_graph
from fiqa_lab.errors import UserError
from fiqa_lab.store.conversions import LoadedModule, StoredEngine
from fiqa_lab.store.packs import PixelScaling, pixel_scaling

#: The project Face-Detector-1MB publishes a weights file with the same file name and tensor names
#: as RetinaFace's. It would load, but was trained with other activation functions and anchor boxes.
#: So it is refused, and this is the start of its SHA-256.
RETINAFACE_LOOKALIKE_HASH = "ed6fa7d45a5179f0"
#: The shape of a blank image on which each ONNX detector is tested as it is loaded. The size is
#: unusual on purpose, so that a network that takes only one size fails the test.
TRIAL_IMAGE_SHAPE = (96, 160, 3)
SCRFD_SCALING = PixelScaling(PIXEL_MEAN, PIXEL_STD)
SomeDetector = TypeVar("SomeDetector", bound=Detector)


def load_mtcnn(
    threshold: float = 0.9,
    min_face: int = 40,
    max_side: int = 640,
    quick: bool = False,
    poor_light: bool = False,
) -> BatchedMTCNN:
    """Returns MTCNN with the weights that come inside the package facenet-pytorch.

    ``min_face`` is the size of the smallest face to seek, in pixels after any shrinking.
    """
    return _with_poor_light(BatchedMTCNN(threshold, min_face, max_side, quick), poor_light)


def load_yunet(
    weights: Path,
    threshold: float = 0.7,
    max_side: int = 640,
    quick: bool = False,
    poor_light: bool = False,
) -> YuNet:
    """Returns YuNet from its ONNX file.

    Raises:
        UserError: If the file is not a YuNet detector in ONNX.
    """
    network = OnnxNetwork(weights, "a YuNet detector")
    detector = _checked(YuNet(network, threshold, max_side, quick), network)
    return _with_poor_light(detector, poor_light)


def load_centerface(
    weights: Path, threshold: float = 0.35, max_side: int = 640, poor_light: bool = False
) -> CenterFace:
    """Returns CenterFace from its ONNX file.

    Raises:
        UserError: If the file is not a CenterFace detector in ONNX.
    """
    network = OnnxNetwork(weights, "a CenterFace detector")
    detector = _checked(CenterFace(network, threshold, max_side), network)
    return _with_poor_light(detector, poor_light)


def load_scrfd(weights: Path, threshold: float = 0.5, poor_light: bool = False) -> SCRFD:
    """Returns SCRFD from its ONNX file.

    The networks in some SCRFD files can run on images of any size, so that is tried first. The
    others take only 640 x 640 pixels, and the detector then cuts a larger image into such tiles.

    Raises:
        UserError: If the file is not an SCRFD detector in ONNX, or gives no landmarks (the
            positions of the eyes, nose and mouth).
    """
    return _with_poor_light(_scrfd(weights, threshold, SCRFD_SCALING), poor_light)


def load_pack_detector(
    weights: Path, threshold: float = 0.5, mean: float | None = None, std: float | None = None
) -> SCRFD:
    """Returns the SCRFD detector of a model pack, which is a folder of insightface's networks.

    The network gets ``(pixels - mean) / std``. insightface is asked for either that is ``None``.

    Raises:
        UserError: As for ``load_scrfd``.
    """
    if mean is None or std is None:
        scaling = pixel_scaling(weights, "detection")
        mean = scaling.mean if mean is None else mean
        std = std or scaling.std
    detector = _scrfd(weights, threshold, PixelScaling(mean, std))
    detector.resolved_settings = {"mean": mean, "std": std}
    return _with_poor_light(detector, poor_light=True)


def _scrfd(weights: Path, threshold: float, scaling: PixelScaling) -> SCRFD:
    """Returns SCRFD from a file whose network wants its pixels with this ``scaling``."""
    for tiled in (False, True):
        network = OnnxNetwork(weights, "an SCRFD detector with landmarks", any_size=not tiled)
        network.graph = rescaled_graph(network.graph, SCRFD_SCALING, scaling)
        detector = SCRFD(network, threshold, tiled=tiled)
        if _can_run(detector):
            return detector
    raise network.wrong_file_error


def load_retinaface(
    weights: Path, threshold: float = 0.5, max_side: int = 640, poor_light: bool = False
) -> RetinaFace:
    """Returns RetinaFace from a weights file of GitHub's biubug6/Pytorch_Retinaface.

    The names of the file's tensors tell whether its backbone is MobileNet or ResNet-50.

    Raises:
        UserError: If the file holds another network's weights.
    """
    if sha256(weights).startswith(RETINAFACE_LOOKALIKE_HASH):
        raise UserError(
            f"{weights} is Face-Detector-1MB's file, which needs another network.\n"
            "Replace it with biubug6/Pytorch_Retinaface's file of the same name."
        )
    network = TorchNetwork(StoredEngine(_retinaface_module, weights, "retinaface"))
    return _with_poor_light(RetinaFace(network, threshold, max_side), poor_light)


def _retinaface_module(weights: Path) -> LoadedModule:
    """Builds RetinaFace's network in PyTorch, which is imported only now."""
    from fiqa_lab.nets.architectures.retinaface import RetinaFaceNet
    from fiqa_lab.store import checkpoint

    state = checkpoint.published_state_dict(checkpoint.read(weights))
    module = RetinaFaceNet("resnet50" if "body.conv1.weight" in state else "mobilenet")
    checkpoint.load_strictly(module, state, weights, "RetinaFace")
    return LoadedModule(module, size=None)


def _with_poor_light(detector: SomeDetector, poor_light: bool) -> SomeDetector:
    """Sets whether the detector's search seeks dark faces, and returns the detector."""
    detector.poor_light = poor_light
    return detector


def _checked(detector: SomeDetector, network: OnnxNetwork) -> SomeDetector:
    """Returns the detector, or raises a ``UserError`` if its network's file is of another kind."""
    if not _can_run(detector):
        raise network.wrong_file_error
    return detector


def _can_run(detector: Detector) -> bool:
    """Returns whether the detector can search a blank image without raising an error."""
    try:
        detector.find([np.zeros(TRIAL_IMAGE_SHAPE, "u1")], "cpu")
    except Exception:  # onnxruntime's errors share no base class
        return False
    return True
