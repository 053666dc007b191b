"""The code that a GPU takes, against the CPU's. Without CUDA, it runs on a fake GPU."""

import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning.accelerators import CUDAAccelerator

import fiqa_lab
from fiqa_lab import config
from fiqa_lab.core.warp import warp
from fiqa_lab.detectors import mtcnn
from fiqa_lab.detectors.loaders import load_mtcnn
from fiqa_lab.detectors.warp import warp_batch
from fiqa_lab.nets.engine import to_onnx, to_tensor
from fiqa_lab.pipeline.isolation import isolated
from fiqa_lab.process.arithmetic import full_precision
from fiqa_lab.recognizers.samples import sample_faces
from fiqa_lab.scorers.scorer import Faces
from fiqa_lab.store import checkpoint
from tests.fake_cuda import gpu_work, real_or_fake_cuda
from tests.short_trainings import PreparedTraining, short_training


@pytest.fixture
def device():
    with real_or_fake_cuda() as gpu:
        yield gpu


def test_the_device_is_as_strict_as_cuda(device):
    x = torch.ones(2, 2, device=device)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2)
    with pytest.raises((TypeError, RuntimeError)):
        x.numpy()
    with torch.autocast("cuda"):  # The CPU's rules would leave the second in half precision.
        assert [(x @ x).dtype, (x @ x).exp().dtype] == [torch.float16, torch.float32]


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
        ("components", "yunet", 0.1),
        ("norm", "none", 1e-4),
    ],
)
def test_scores_equal_the_cpus(scorer, aligner, tolerance, shared, portraits, monkeypatch):
    words = [f"scorer={scorer}", f"aligner={aligner}", "recognizer=mobilefacenet"]
    if scorer == "components":
        words.append("scorer.components.only=InterEyeDistance")

    def scores(accelerator):
        table = fiqa_lab.score(list(portraits[:3]), *words, f"trainer.accelerator={accelerator}")
        return list(table["score"])

    expected = scores("cpu")
    monkeypatch.setattr(mtcnn, "MIN_GPU_PIXELS", 0)
    with real_or_fake_cuda():
        before = gpu_work()
        assert scores("gpu") == pytest.approx(expected, rel=tolerance)
        assert gpu_work() > before


@pytest.mark.parametrize("aligner", ["mtcnn", "retinaface"])
def test_hard_searches_equal_the_cpus(aligner, shared, parts, portraits, monkeypatch):
    face = portraits[0]
    images = [face, np.rot90(face), face // 12, np.hstack(portraits[:2]), np.zeros_like(face)]
    detector = parts(f"aligner={aligner}").aligner(aligner).detector
    expected = detector(images, "cpu", thorough=True)
    monkeypatch.setattr(mtcnn, "MIN_GPU_PIXELS", 0)
    with real_or_fake_cuda() as gpu, full_precision():
        found = detector(images, str(gpu), thorough=True)
    assert all(expected[:4])
    for faces, on_cpu in zip(found, expected, strict=True):
        np.testing.assert_allclose([f.row for f in faces], [f.row for f in on_cpu], atol=1)


def assert_scores_anywhere(scorer):
    """Checks a scorer's outputs on the GPU against the CPU's, and then on the CPU again."""
    crops = sample_faces(scorer.size)[:3]
    expected = scorer.outputs_for(Faces(crops, scorer.recognizer))
    with real_or_fake_cuda() as gpu, full_precision():
        crops_on_gpu = torch.from_numpy(crops).to(gpu)
        found = scorer.outputs_for(Faces(crops_on_gpu, scorer.recognizer, str(gpu)))
        again = scorer.outputs_for(Faces(crops, scorer.recognizer))  # as for a video after stills
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=0.01, atol=1e-3)
        np.testing.assert_allclose(again[name], values, rtol=1e-4, atol=1e-6)


def tiny_as_onnx_file(parts):
    """Exports the bundled recogniser, and returns the settings that load the file."""
    network = parts().recognizer("tiny").network
    example = torch.zeros(2, 3, network.size, network.size)
    graph = to_onnx(network, example, input_names=["x"], dynamic_axes={"x": {0: "n"}})
    Path("tiny.onnx").write_bytes(graph)
    settings = "weights=tiny.onnx", "mean=0", "std=255"
    return ["recognizer=onnx", *(f"recognizer.onnx.{setting}" for setting in settings)]


def untrained_checkpoint(name, people):
    """Saves a model's network as it is before its first step, and returns the file's name."""
    more = ["model.label_images=4"] if name == "froq" else []
    model = PreparedTraining(*short_training(name, people, *more, steps=1)).model
    weights = model.network.state_dict()
    fields = {"model": name, "architecture": model.network_spec, "state_dict": weights}
    sample = checkpoint.read(Path(__file__).parent / "formats/checkpoint/3.ckpt")
    torch.save(sample | fields, "model.ckpt")
    return "model.ckpt"


#: The scorers that read no crop. A bundle and the components are tested through ``score``.
WITHOUT_CROPS = {"bundle", "components", "file", "logged", "random"}


@pytest.mark.parametrize("name", sorted(set(config.choices("scorer")) - WITHOUT_CROPS))
def test_every_scorer_gives_the_cpus_scores(name, parts, people, request):
    settings = config.load("scorer", name)
    source = settings.get("source", {})
    words = [f"scorer={name}", "recognizer=tiny"]
    if "url" in source:
        request.getfixturevalue("shared")
    elif source and not source.get("bundled"):
        words.append(f"scorer.{name}.weights={untrained_checkpoint(source['train'], people)}")
    words += [f"scorer.{name}.{key}=2" for key in ("repeats", "copies") if key in settings]
    builder = parts(*words)
    assert_scores_anywhere(builder.scorer(name, "tiny"))


@pytest.mark.parametrize("name", ["mobilefacenet", "facenet_casia", "edgeface", "onnx"])
def test_a_recogniser_gives_the_cpus_embeddings(name, shared, parts):
    words = [f"recognizer={name}"]
    if name == "onnx":
        words = tiny_as_onnx_file(parts)
    recognizer = parts(*words).recognizer(name)
    faces = to_tensor(sample_faces(recognizer.size)[:2], "cpu")
    _, expected = recognizer.embed(faces)
    with real_or_fake_cuda() as gpu, full_precision():
        _, found = recognizer.embed(faces.to(gpu))
        assert found.device == gpu
        torch.testing.assert_close(found.cpu(), expected, atol=1e-3, rtol=1e-3)
        # Dropout, gradients and training use the PyTorch network, which may be a converted one.
        found = recognizer.network.to(gpu)(faces.to(gpu))
        torch.testing.assert_close(found.cpu(), expected, atol=1e-2, rtol=1e-2)
