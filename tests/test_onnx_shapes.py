"""The shapes that onnxruntime is given on a GPU, where each change of shape costs about 100 ms.

The sessions here claim to run on CUDA, and compute on the CPU.
"""

from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

import fiqa_lab
from fiqa_lab.detectors import networks
from fiqa_lab.nets.engine import CUDA_PROVIDER, to_onnx, to_tensor
from fiqa_lab.recognizers.onnx_file import OnnxRecognizer
from fiqa_lab.recognizers.samples import sample_faces
from tests.fake_cuda import real_or_fake_cuda

CPU_PROVIDER = "CPUExecutionProvider"


@pytest.fixture
def gpu_sessions(monkeypatch):
    """The sessions that were opened on CUDA. Each has the ``shapes`` of its runs, in order."""
    opened = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers):
            super().__init__(graph, options, providers=[CPU_PROVIDER])
            self.shapes = []
            if CUDA_PROVIDER in providers[0]:
                opened.append(self)

        def get_providers(self):
            return [CUDA_PROVIDER, CPU_PROVIDER] if self in opened else [CPU_PROVIDER]

        def run(self, names, inputs, options=None):
            self.shapes += [x.shape for x in inputs.values()]
            return super().run(names, inputs, options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA_PROVIDER])
    return opened


def plans(sessions):
    """Returns how often CUDA would have planned: at a session's first run, and at each change."""
    return sum(len(list(groupby(session.shapes))) for session in sessions)


def small_onnx_file(free_axes, batch_size=1):
    """Writes a network from images to vectors, and returns its path."""
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    example = torch.zeros(batch_size, 3, 112, 112)
    axes = {"x": free_axes}
    graph = to_onnx(nn.Sequential(*layers), example, input_names=["x"], dynamic_axes=axes)
    Path("mine.onnx").write_bytes(graph)
    return Path("mine.onnx")


@pytest.mark.parametrize(("free_axes", "batch_size"), [({0: "n"}, 32), ({}, 3)])
def test_a_recogniser_gets_only_full_batches(free_axes, batch_size, gpu_sessions):
    recognizer = OnnxRecognizer(small_onnx_file(free_axes, 3), mean=127.5, std=127.5)
    faces = to_tensor(sample_faces(112), "cpu").repeat(4, 1, 1, 1)
    for count in (32, 1, 31, 40):
        expected = recognizer.embed(faces[:count])
        with real_or_fake_cuda() as gpu:
            found = [output.cpu() for output in recognizer.embed(faces[:count].to(gpu))]
        torch.testing.assert_close(found, expected)
    (session,) = gpu_sessions
    assert set(session.shapes) == {(batch_size, 3, 112, 112)}


def test_the_cpu_is_given_no_repeats(gpu_sessions, monkeypatch):
    """That holds too if onnxruntime has fallen back on the CPU, since CUDA did not load."""
    recognizer = OnnxRecognizer(small_onnx_file({0: "n"}), mean=127.5, std=127.5)
    monkeypatch.setattr(onnxruntime.InferenceSession, "get_providers", lambda _: [CPU_PROVIDER])
    with real_or_fake_cuda() as gpu:
        recognizer.embed(torch.rand(5, 3, 112, 112).to(gpu))
    assert [shape[0] for shape in gpu_sessions[0].shapes] == [4, 1]


def test_failures_cache_hits_and_a_last_batch_change_no_shape(portraits, gpu_sessions, fresh_cache):
    onnx = f"weights={small_onnx_file({0: 'n'})}", "mean=127.5", "std=127.5"
    words = "scorer=norm", "recognizer=onnx", *(f"recognizer.onnx.{word}" for word in onnx)
    images = [*portraits[:3], b"no image", np.zeros((99, 99, 3), "u1"), *portraits[3:7]]
    expected = fiqa_lab.score(images, *words, "trainer.accelerator=cpu")
    assert not gpu_sessions and (expected["status"] != "ok").sum() == 2
    with real_or_fake_cuda():
        fiqa_lab.score(images[1:3], *words, cache=True, batch_size=4)
        found = fiqa_lab.score(images, *words, cache=True, batch_size=4)
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-3)
    shapes = [shape for session in gpu_sessions for shape in session.shapes]
    assert shapes == [(32, 3, 112, 112)] * 3


def test_a_detector_has_a_session_for_each_recent_large_shape(gpu_sessions):
    network = networks.OnnxNetwork(small_onnx_file({}), "a detector")

    def run(*widths):
        for width in widths:
            x = np.random.default_rng(width).random((1, 3, 512, width), "f4")
            np.testing.assert_array_equal(network(x, "cuda:0"), network(x, "cpu"))

    run(128, 160, 128)
    assert not gpu_sessions
    run(512, 544, 160, 512, 576, 544, 608, 512)
    assert plans(gpu_sessions) == 4
    run(640, 512, 672, 512, 704, 512, 736, 512)  # The usual shape keeps its session.
    assert plans(gpu_sessions) == 8 and len(gpu_sessions) == networks.MAX_GPU_SESSIONS


@pytest.mark.parametrize(("aligner", "planned"), [("yunet", 0), ("scrfd", 1)])
def test_portraits_of_many_sizes_need_one_plan_at_most(
    aligner, planned, shared, parts, portraits, gpu_sessions
):
    detector = parts(f"aligner={aligner}").aligner(aligner).detector
    sizes = [(200 + 20 * number, 300 - 20 * number) for number in range(6)]
    images = list(map(cv2.resize, portraits, sizes))
    for found, expected in zip(detector(images, "cuda:0"), detector(images, "cpu"), strict=True):
        np.testing.assert_allclose([f.row for f in found], [f.row for f in expected], atol=1e-3)
    assert plans(gpu_sessions) == planned


def test_a_bundle_stays_on_the_cpu(portraits, gpu_sessions):
    bundle = min((Path(__file__).parent / "formats").rglob("*.zip"))
    words = "scorer=bundle", f"scorer.bundle.path={bundle}"
    expected = fiqa_lab.score(portraits[:2], *words, "trainer.accelerator=cpu")["score"]
    with real_or_fake_cuda():
        found = fiqa_lab.score(portraits[:2], *words, "trainer.accelerator=gpu")["score"]
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert not gpu_sessions
