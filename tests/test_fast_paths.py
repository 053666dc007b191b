"""Each fast path against the library or the plain version that it replaces."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from fiqa_lab.core.detection.areas import AreaResizer
from fiqa_lab.core.media.images import decode_image
from fiqa_lab.detectors.loaders import load_mtcnn
from fiqa_lab.nets import engine, prelu
from fiqa_lab.nets.architectures.mobilefacenet import InvertedResidual
from fiqa_lab.nets.backbone import Backbone
from fiqa_lab.nets.gradient import CosineGradient
from fiqa_lab.nets.network import Network


class Layers(Backbone):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def trunk(self, x):
        return self.layers(x)

    def tail(self, features):
        return features.flatten(1)


class Broadcast(nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow = nn.Conv2d(16, 1, 1)

    def forward(self, x):
        return x + self.narrow(x)


# Whether the hand-written backward pass covers the layer, and the layer.
LAYERS = {
    "relu": (True, lambda: nn.ReLU()),
    "relu6": (True, lambda: nn.ReLU6()),
    "clip": (True, lambda: nn.Hardtanh(-2, 3)),
    "residual": (True, lambda: InvertedResidual(16, 32, 16, 1)),
    "depthwise stride": (True, lambda: nn.Conv2d(16, 16, 3, 2, 1, groups=16)),
    "grouped stride": (True, lambda: nn.Conv2d(16, 8, 2, 3, groups=4)),
    "dense stride": (True, lambda: nn.Conv2d(16, 8, (3, 5), (2, 3), (1, 0))),
    "oblong": (True, lambda: nn.Conv2d(16, 8, (1, 7), padding=(0, 3), groups=2)),
    "global": (True, lambda: nn.Conv2d(16, 16, 11, groups=16)),
    "dilated": (False, lambda: nn.Conv2d(16, 8, 3, dilation=2)),
    "prelu": (False, lambda: nn.PReLU(16)),
    "broadcast": (False, Broadcast),
}


@pytest.mark.parametrize("size", [13, 14])
@pytest.mark.parametrize("name", LAYERS)
def test_the_cosines_gradient_equals_autograds(name, size):
    torch.manual_seed(0)
    covered, layer = LAYERS[name]
    # The small deviation drives many values past ReLU6's upper bound.
    network = Network(Layers(nn.Conv2d(3, 16, 3), layer()), {"size": size, "std": 8.0}).eval()
    x = torch.rand(3, 3, size, size, requires_grad=True)
    target = torch.randn_like(network(x))
    cosine = torch.cosine_similarity(network(x), target)
    (gradient,) = torch.autograd.grad(cosine.sum(), x)
    fast = CosineGradient(network)
    torch.testing.assert_close(fast(x.detach(), target), (cosine, gradient), atol=1e-6, rtol=1e-4)
    assert (fast._session is not None) == covered


def test_prelu_as_convolutions_is_the_same_function():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3), nn.PReLU(16), nn.Flatten(), nn.Linear(576, 5), nn.PReLU(5)
    network = nn.Sequential(*layers).requires_grad_(False)
    x = torch.randn(2, 3, 8, 8)
    network[1].weight.uniform_(-2, 2)
    graph = prelu.with_prelu_rewritten(engine.to_onnx(network, x, input_names=["x"]))
    assert [node.op_type for node in onnx.load_from_string(graph).graph.node].count("PRelu") == 1
    (found,) = onnxruntime.InferenceSession(graph).run(None, {"x": x.numpy()})
    assert found == pytest.approx(network(x).numpy(), abs=1e-5)


def test_area_resizing_equals_pytorchs():
    images = np.random.default_rng(0).integers(256, size=(2, 40, 70, 3), dtype="u1")
    which = np.array([1, 0, 1])
    boxes = np.array([[0, 0, 70, 40], [3, 9, 8, 31], [69, 39, 70, 40]])
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2).float()
    areas = AreaResizer(images)
    whole = F.interpolate(pixels, (12, 24), mode="area")
    assert areas.resize_images(12, 24) == pytest.approx(whole.numpy(), abs=1e-3)
    found = areas.resize_boxes(which, boxes, 12)
    for ours, image, (left, top, right, bottom) in zip(found, pixels[which], boxes, strict=True):
        part = F.interpolate(image[None, :, top:bottom, left:right], 12, mode="area")
        assert ours == pytest.approx(part[0].numpy(), abs=1e-3)


def assert_finds_what_facenet_pytorch_finds(images):
    import facenet_pytorch

    theirs = facenet_pytorch.MTCNN(min_face_size=40)
    for image, ours in zip(images, load_mtcnn(threshold=0).find(images, "cpu"), strict=True):
        boxes, scores, points = theirs.detect(image, landmarks=True)
        faces = np.zeros((0, 15)) if boxes is None else np.c_[boxes, scores, points.reshape(-1, 10)]
        assert ours[ours[:, 0].argsort()] == pytest.approx(
            faces[faces[:, 0].argsort()].astype("f4"), abs=0.01
        )


def test_mtcnn_on_crowds_cut_faces_and_no_face(portraits):
    crowd = np.hstack(list(portraits[:3]))
    cut = np.roll(crowd, (70, 80), (0, 1))
    assert_finds_what_facenet_pytorch_finds([crowd, np.zeros_like(crowd), cut, crowd[::-1].copy()])


def test_mtcnn_on_photographs(shared):
    paths = sorted(shared.glob("data/lfw/images/B*/*.jpg"))[:200:5]
    assert_finds_what_facenet_pytorch_finds([decode_image(path.read_bytes()) for path in paths])
