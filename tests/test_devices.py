"""The code that a GPU takes, against the CPU's.

Without CUDA it runs on PyTorch's lazy device. That computes on the CPU, but like a GPU it
refuses to mix its tensors with the CPU's.
"""

import functools
import logging

import numpy as np
import pytest
import torch
import torch._lazy.ts_backend
from pytorch_lightning.accelerators import CUDAAccelerator

import fiqa_lab
from fiqa_lab.core.warp import warp
from fiqa_lab.detectors import mtcnn
from fiqa_lab.detectors.loaders import load_mtcnn
from fiqa_lab.detectors.warp import warp_batch
from fiqa_lab.pipeline import loop
from fiqa_lab.pipeline.isolation import isolated

start_lazy_device = functools.cache(torch._lazy.ts_backend.init)


@pytest.fixture
def device():
    if torch.cuda.is_available():
        yield torch.device("cuda", 0)
        return
    start_lazy_device()

    def slices(x, rows, dim=0):
        starts = range(0, x.shape[dim], rows)
        return tuple(x.narrow(dim, start, min(rows, x.shape[dim] - start)) for start in starts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "split", slices)  # its own leaves the pieces on the CPU
        yield torch.device("lazy")


def test_a_batched_warp_equals_opencvs(device, portraits):
    def matrix(zoom, degrees, x, y):
        a = zoom * np.exp(1j * np.radians(degrees))
        return np.array([[a.real, -a.imag, x], [a.imag, a.real, y]])

    # Plain, antialiased, enlarged, across two borders, antialiased more, and wholly outside.
    cases = [(0.8, 10, -20, -40), (0.4, -30, 0, 30), (3, 0, -200, -250), (1, 45, 50, 40)]
    matrices = [matrix(*case) for case in (*cases, (0.22, 170, 70, 60), (1, 0, 900, 0))]
    images = [image[: 200 - 9 * number] for number, image in enumerate(portraits[:6])]
    expected = np.stack([warp(*pair, 64) for pair in zip(images, matrices, strict=True)])
    found = warp_batch(images, matrices, 64, device).cpu().numpy()
    assert expected[:5].any((1, 2, 3)).all() and np.abs(found.astype(int) - expected).max() <= 1


def test_a_crop_does_not_depend_on_the_other_faces_of_its_batch(device, portraits):
    matrices = [np.array([[zoom, 0.1, -9.3], [-0.1, zoom, 4.7]]) for zoom in (0.8, 0.9, 1.1, 2.3)]
    images = portraits[:4]
    together = warp_batch(images, matrices, 112, device).cpu()
    for image, matrix, crop in zip(images, matrices, together, strict=True):
        assert torch.equal(warp_batch([image], [matrix], 112, device).cpu()[0], crop)


def test_mtcnn_searches_one_small_image_on_the_cpu(portraits):
    detector = load_mtcnn()
    (expected,) = detector.find(portraits[:1], "cpu")
    (found,) = detector.find(portraits[:1], "meta")  # This device cannot compute anything.
    assert len(found) and np.array_equal(found, expected)


def test_a_call_from_python_does_not_announce_the_gpus(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # Lightning sets it, so restore it after.
    logger = logging.getLogger(CUDAAccelerator.__module__)
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    # A command that an earlier test ran has silenced this logger for good, with a filter.
    monkeypatch.setattr(logger, "filters", [])
    caplog.set_level(logging.INFO, logger.name)
    with isolated():
        CUDAAccelerator.set_nvidia_flags(local_rank=0)
    assert not caplog.messages
    CUDAAccelerator.set_nvidia_flags(local_rank=0)
    assert "CUDA_VISIBLE_DEVICES" in caplog.text


@pytest.mark.parametrize(
    ("scorer", "aligner", "tolerance"),
    [
        ("swift", "mtcnn", 0.02),
        ("serfiq", "mtcnn_crop", 0.002),
        ("faceqan_quick", "retinaface", 0.02),
        ("grafiqs", "scrfd", 0.02),
        ("brisque", "mtcnn", 0.02),
        ("norm", "none", 1e-4),
    ],
)
def test_scores_equal_the_cpus(scorer, aligner, tolerance, device, shared, portraits, monkeypatch):
    def scores():
        words = f"scorer={scorer}", f"aligner={aligner}", "trainer.accelerator=cpu"
        return list(
            fiqa_lab.score(list(portraits[:3]), "recognizer=mobilefacenet", *words)["score"]
        )

    expected = scores()
    monkeypatch.setattr(mtcnn, "MIN_GPU_PIXELS", 0)
    monkeypatch.setattr(loop._PlaceholderModule, "device", device)
    monkeypatch.setattr("fiqa_lab.pipeline.score_run.SMALL_JOB_STILLS", 0)
    monkeypatch.setattr("fiqa_lab.pipeline.score_run.is_one_cpu_process", lambda options: False)
    assert scores() == pytest.approx(expected, rel=tolerance)
