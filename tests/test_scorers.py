"""The contract that every scorer keeps, and each against its plain transcription."""

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import fiqa_lab
from experiments.speed import baselines
from fiqa_lab import config
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.data.faults.degrade import apply_step, blur_step
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import to_onnx, to_tensor
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers import niqe
from fiqa_lab.scorers.scorer import Faces
from fiqa_lab.scorers.serfiq import SerFiq

# Those that need training are under the same contract in test_training.py.
READY = [
    name
    for name in config.choices("scorer")
    if name not in ("file", "bundle", "logged", "random")
    and (
        "train" not in (source := config.load("scorer", name).get("source", {}))
        or source.get("bundled")
    )
]


@pytest.fixture(scope="module")
def crops(portraits):
    return np.stack(
        [Image.fromarray(portraits[i][40:160, 40:160]).resize((112, 112)) for i in (0, 1, 4)]
    )


def scores(scorer, crops):
    return scorer.outputs_for_crops(crops, ())["score"]


@pytest.mark.parametrize("name", READY)
def test_a_score_depends_on_its_image_alone(name, parts, crops, portraits, request):
    photos = [Photo.of(portraits[i]) for i in (0, 1, 4)]
    if name in ("brisque", "niqe", "components"):
        request.getfixturevalue("shared")
    faces = [found[0] for found in parts().aligner("mtcnn").detector(photos)]
    shots = [FaceInPhoto("", bytes([i]), photos[i], faces[i]) for i in range(3)]

    def outputs(scorer, rows):
        found = scorer.outputs_for_crops(crops[rows], [shots[i] for i in rows])
        return np.column_stack(list(found.values()))

    scorer, again = (parts(f"scorer={name}").scorer(name, "tiny") for _ in range(2))
    together = outputs(scorer, [0, 1, 2])
    alone = np.concatenate([outputs(again, [i]) for i in (2, 0, 1)])
    assert np.isfinite(together[:, 0]).all() and len(set(together[:, 0])) == 3
    assert together[[2, 0, 1]] == pytest.approx(alone, rel=2e-3, nan_ok=True)


@pytest.mark.parametrize(
    "name", ["norm", "serfiq", "faceqan_quick", "grafiqs", "brisque", "niqe", "swift"]
)
def test_heavy_blur_lowers_the_score(name, parts, reference_crops):
    crops, _ = reference_crops
    scorer = parts(f"scorer={name}").scorer(name, "mobilefacenet")
    blurred = np.stack([apply_step(crop, blur_step(4), seeded_generator(0)) for crop in crops])
    sharp, soft = (scores(scorer, x) for x in (crops, blurred))
    assert np.sum(soft < sharp) >= 9


@pytest.mark.parametrize(
    "backbone, size",
    [
        ({"name": "mobilefacenet"}, 112),
        ({"name": "iresnet", "depth": 18}, 112),
        ({"name": "adaface", "depth": 18}, 112),
        ({"name": "senet50"}, 224),
        ({"name": "facenet"}, 160),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else "",
)
def test_serfiq_equals_whole_passes_on_every_recogniser(backbone, size):
    torch.manual_seed(0)
    recognizer = Recognizer(Network(backbone, {"size": size}))
    recognizer.embed = torch.no_grad()(recognizer.network.embed)
    faces = Faces(
        np.random.default_rng(0).integers(256, size=(1, size, size, 3), dtype="u1"), recognizer
    )
    for layer in recognizer.network.modules():  # random weights need their own statistics
        layer.momentum = 1
    recognizer.network.train()(torch.rand(4, 3, size, size))
    recognizer.network.eval()
    scorer = SerFiq(recognizer, passes=4)
    found = scorer(faces).item()
    assert found == pytest.approx(
        baselines.serfiq(recognizer.network, faces.tensor, scorer.masks), abs=1e-3
    )


def test_faceqan_and_grafiqs_equal_their_transcriptions(parts, crops):
    chosen = parts("scorer=[faceqan,grafiqs]")
    network = chosen.recognizer("tiny").network
    for name, plain, tolerance in (
        ("faceqan", baselines.faceqan, {"abs": 0.03}),
        ("grafiqs", baselines.grafiqs, {"rel": 1e-3}),
    ):
        scorer = chosen.scorer(name, "tiny")
        torch.manual_seed(0)
        expected = [plain(network, x[None]) for x in to_tensor(crops, "cpu")]
        assert scorer(Faces(crops, scorer.recognizer)).numpy() == pytest.approx(
            expected, **tolerance
        )


def test_grafiqs_takes_any_stage_and_refuses_folded_batch_norm(parts, reference_crops):
    scores = []
    for stage in range(5):
        scorer = parts("scorer=grafiqs", f"scorer.grafiqs.stage={stage}").scorer(
            "grafiqs", "mobilefacenet"
        )
        scores.append(scorer(Faces(reference_crops[0][:1], scorer.recognizer)).item())
    assert len(set(scores)) == 5 and max(scores) < 0
    with pytest.raises(UserError, match="folded"):
        parts("scorer=grafiqs").scorer("grafiqs", "facenet_casia")


def test_scene_statistics_against_their_transcriptions_and_on_flat_images(shared, parts, crops):
    chosen = parts("scorer=[brisque,niqe]", "scorer.niqe.size=200")
    large = np.array(Image.fromarray(crops[0]).resize((200, 200)))
    for name, plain, image in (
        ("brisque", baselines.brisque, crops[0]),
        ("niqe", baselines.niqe, large),
    ):
        scorer = chosen.scorer(name, None)
        scores = scorer(Faces(np.stack([image, np.full_like(image, 128), np.zeros_like(image)])))
        assert (
            scores[0] == pytest.approx(plain(scorer, image), abs=0.1) and np.isnan(scores[1:]).all()
        )


def test_niqe_fits_a_folder(parts, tmp_path):
    rng = np.random.default_rng(0)
    grain = [
        apply_step(rng.integers(256, size=(384, 384, 3), dtype="u1"), blur_step(0.7), rng)
        for _ in range(5)
    ]
    for number, image in enumerate(grain[:4]):
        Image.fromarray(image).save(f"{number}.png")
    scorer = parts("scorer=niqe", f"scorer.niqe.weights={tmp_path}").scorer("niqe", None)
    alike = grain[4][:112, :112]
    scores = scorer(Faces(np.stack([alike, apply_step(alike, blur_step(2), rng)])))
    assert scores[0] > -30 > 3 * scores[1]
    with pytest.raises(UserError, match="at least 37"):
        niqe.fit_pristine(grain[:1])


def test_norm_refuses_a_graph_that_scales_its_output(parts):
    class Unit(torch.nn.Sequential):
        def forward(self, x):
            return torch.nn.functional.normalize(super().forward(x))

    with open("unit.onnx", "wb") as file:
        file.write(
            to_onnx(Unit(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 4)), torch.rand(1, 3, 8, 8))
        )
    with pytest.raises(UserError, match="one length"):
        stated = "recognizer.onnx.mean=0", "recognizer.onnx.std=255"
        parts("recognizer=onnx", "recognizer.onnx.weights=unit.onnx", *stated).scorer(
            "norm", "onnx"
        )


@pytest.mark.parametrize("opset", [11, 20])
def test_an_arcface_shaped_onnx_file_supports_dropout_and_gradients(
    opset, parts, crops, monkeypatch
):
    monkeypatch.setattr("fiqa_lab.nets.engine.OPSET", opset)
    torch.manual_seed(0)
    network = Network({"name": "iresnet", "depth": 18}, {}).eval().requires_grad_(False)
    with open("arcface.onnx", "wb") as file:
        names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
        file.write(to_onnx(network.backbone, torch.rand(1, 3, 112, 112), **names))
    chosen = parts(
        "recognizer=arcface",
        "recognizer.arcface.weights=arcface.onnx",
        "scorer=[serfiq,faceqan_quick]",
        "scorer.serfiq.passes=4",
    )
    faces = Faces(crops[:1], chosen.recognizer("arcface"))
    dropout = chosen.scorer("serfiq", "arcface")
    found = dropout(faces).item()
    assert found == pytest.approx(
        baselines.serfiq(network, faces.tensor, dropout.masks.view(4, 512, 7, 7)), abs=1e-4
    )
    expected = baselines.faceqan(network, faces.tensor, copies=1)
    assert chosen.scorer("faceqan_quick", "arcface")(faces).item() == pytest.approx(
        expected, abs=0.01
    )


def test_seeded_noise_follows_the_image_through_any_batch(people):
    one, many = (
        fiqa_lab.score(people, scorer="faceqan_quick", recognizer="tiny", batch_size=size)["score"]
        for size in (1, 32)
    )
    assert list(one) == pytest.approx(list(many), abs=5e-3)


def test_export_names_the_default_aligner_if_the_recogniser_has_none(run):
    run("export", "scorer=norm", "recognizer=tiny", "recognizer.tiny.native=null", "out=norm.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("norm.onnx").metadata_props}
    assert metadata["aligner"] == "mtcnn"
