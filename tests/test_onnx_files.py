"""One recogniser, exported in the ways that users' files come: each must give its embeddings."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional as F

import fiqa_lab
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import to_onnx, to_tensor
from fiqa_lab.recognizers import scaling
from fiqa_lab.recognizers.onnx_file import OnnxRecognizer
from fiqa_lab.recognizers.samples import sample_faces

RAW = {"mean": 0.0, "std": 1.0}
FORMAT_1 = Path(__file__).parent / "formats/1/calibration.json"
WORDS = "recognizer=onnx", "recognizer.onnx.weights=mine.onnx"


@pytest.fixture
def tiny(parts):
    return parts().recognizer("tiny").network


@pytest.fixture(scope="module")
def faces():
    return to_tensor(sample_faces(112)[:5], "cpu")


def exported(network, function, example=None, free=True, **more):
    module = torch.nn.Module()
    module.network = network
    module.forward = function
    example = torch.rand(1, 3, 112, 112) if example is None else example
    axes = {"x": {0: "n"}} if free else None
    graph = to_onnx(module.eval(), example, input_names=["x"], dynamic_axes=axes, **more)
    Path("mine.onnx").write_bytes(graph)
    return Path("mine.onnx")


MEAN, STD = (torch.tensor(v).view(1, 3, 1, 1) for v in scaling.SCALINGS[3])
#: What a graph does to its input to get RGB in 0..1, and the settings that this calls for.
INPUTS = {
    "order=rgb mean=127.5 std=127.5": lambda x: (x + 1) / 2,
    "order=bgr mean=127.5 std=127.5": lambda x: (x.flip(1) + 1) / 2,
    "order=rgb mean=0.0 std=1.0": lambda x: x / 255,
    "order=bgr mean=0.0 std=255.0": lambda x: x.flip(1),
    "order=rgb mean=[123.675,116.28,103.53] std=[58.395,57.12,57.375]": lambda x: (
        (x * STD + MEAN) / 255
    ),
}


@pytest.mark.parametrize("settings", INPUTS)
def test_the_scaling_follows_from_behaviour(settings, parts):
    embed = parts().recognizer("tiny").embed
    found = scaling.find_preprocess(lambda x: embed(INPUTS[settings](x))[1], 112, None, None, None)
    assert scaling.as_settings(found) == settings


def test_edgeface_gets_its_own_scaling(shared, capsys):
    OnnxRecognizer(shared / "weights/edgeface_xs.onnx")
    assert "order=rgb mean=127.5 std=127.5" in capsys.readouterr().out


def test_a_scaling_inside_the_graph_is_found_printed_and_recorded(tiny, faces, parts, capsys):
    exported(tiny, lambda x: tiny.backbone(x * (1 / STD) + (-MEAN / STD)))
    recognizer = parts(*WORDS).recognizer("onnx")
    torch.testing.assert_close(recognizer.embed(faces)[1], tiny(faces), atol=1e-3, rtol=0)
    assert "order=rgb mean=0.0 std=1.0" in capsys.readouterr().out
    assert RAW.items() <= recognizer.fingerprint.settings.items()


def test_an_old_calibration_holds_only_where_the_old_guess_was_right(tiny, run, people, portraits):
    def decision():
        run(
            "calibrate",
            f"input={people}/p0",
            "scorer=norm",
            *WORDS,
            "target.discard=0.5",
            "overwrite=true",
        )
        (file,) = Path().rglob("calibration.json")
        stored = json.loads(file.read_text())
        guessed = {"size": None, "order": "rgb", "mean": None, "std": None}  # as format 1 held it
        probe = {"class": "fiqa_lab.recognizers.onnx_file.OnnxRecognizer"} | guessed
        probe |= stored["scorer"]["reads"]["files"]
        stored |= {
            "format": 1,
            "recognizer": "onnx",
            "scorer": {"name": "norm", "class": "fiqa_lab.scorers.norm.Norm", "recognizer": probe},
            "aligner": json.loads(FORMAT_1.read_text())["aligner"],
        }
        file.write_text(json.dumps(stored))
        return fiqa_lab.score(portraits[0], f"calibration={file}")["accept"].item()

    exported(tiny, lambda x: tiny.backbone((x - MEAN) * (1 / STD)))
    decision()
    exported(tiny, lambda x: tiny.backbone(x * (1 / STD) + (-MEAN / STD)))
    with pytest.raises(UserError, match=r"other settings \(recognizer.onnx.mean"):
        decision()


def test_an_unclear_scaling_is_refused_with_the_settings(tiny):
    path = exported(tiny, lambda x: tiny(x / 1e5))
    with pytest.raises(UserError, match=r"(?s)none of the usual.*onnx.mean.*onnx.std.*onnx.order"):
        OnnxRecognizer(path)


def test_two_scalings_that_do_equally_well_are_refused(parts):
    embed = parts().recognizer("tiny").embed

    def two_faced(x):  # takes 0..255 and 0..1 alike, but gives another embedding for each
        return -embed(x / 255)[1] if x.max() > 9 else embed(x)[1]

    with pytest.raises(UserError, match="std=1.0 and .*std=255.0 tell sample faces apart equally"):
        scaling.find_preprocess(two_faced, 112, "rgb", None, None)


def unit_and_length(x):
    return F.normalize(x), x.norm(dim=1, keepdim=True)


LAST = torch.rand(1, 112, 112, 3)
#: From a network on RGB in 0..255: a graph's function, and its example input.
FORMS = {
    "channels last": (lambda f: lambda x: f(x.permute(0, 3, 1, 2)), LAST),
    "bytes": (lambda f: lambda x: f(x.permute(0, 3, 1, 2).float()), LAST.byte()),
    "unit and length": (lambda f: lambda x: unit_and_length(f(x)), None),
    "length first": (lambda f: lambda x: (lambda e: (e.norm(dim=1), F.normalize(e)))(f(x)), None),
    "unit and raw": (lambda f: lambda x: (lambda e: (F.normalize(e), e))(f(x)), None),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_inputs_and_outputs(form, tiny, faces):
    function, example = FORMS[form]
    recognizer = OnnxRecognizer(exported(tiny, function(lambda x: tiny(x / 255)), example), **RAW)
    for found in (recognizer.embed(faces)[1], recognizer.network(faces)):
        torch.testing.assert_close(found, tiny(faces), atol=1e-3, rtol=0)


def test_half_precision(tiny, faces):
    expected = tiny(faces)
    path = exported(tiny.half(), lambda x: tiny(x / 255), torch.rand(1, 3, 112, 112).half())
    recognizer = OnnxRecognizer(path, **RAW)
    for found in (recognizer.embed(faces)[1], recognizer.network(faces)):
        assert F.cosine_similarity(found, expected).min() > 0.999


@pytest.fixture
def small():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 4, 16, 16), torch.nn.Flatten(), torch.nn.Linear(196, 6)
    return torch.nn.Sequential(*layers).requires_grad_(False)


@pytest.mark.parametrize(
    "end", [lambda e: e.reshape(1, -1), lambda e: e.reshape(1, 6), torch.squeeze]
)
def test_a_batch_that_is_only_said_to_be_free(end, small, faces):
    model = onnx.load(exported(small, lambda x: end(small(x)), free=False))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "None"
    onnx.save(model, "mine.onnx")
    found = OnnxRecognizer(Path("mine.onnx"), mean=0, std=255).embed(faces)[1]
    torch.testing.assert_close(found, small(faces))


def test_a_head_is_not_taken_for_the_length_nor_classes_for_the_embedding(small, faces):
    weights = torch.rand(6, 9)
    names = {"output_names": ["classes", "quality", "unit"]}

    def three(x):
        e = small(x)
        return e @ weights, (e @ weights[:, :1]).exp(), F.normalize(e)

    path = exported(small, three, **names)
    with pytest.raises(UserError, match="(?s)classes, quality, unit.*recognizer.onnx.output"):
        OnnxRecognizer(path, **RAW)
    found = OnnxRecognizer(path, mean=0, std=255, output="unit").embed(faces)[1]
    torch.testing.assert_close(found, F.normalize(small(faces)))


def test_weights_listed_as_inputs(small, faces, refused, people):
    path = exported(small, small.forward, keep_initializers_as_inputs=True)
    torch.testing.assert_close(OnnxRecognizer(path, mean=0, std=255).embed(faces)[1], small(faces))
    exported(small, small.forward, export_params=False)
    assert "export_params" in refused("score", f"input={people}", "scorer=norm", *WORDS)


def test_a_graph_that_fails_only_when_it_runs(small):
    model = onnx.load(exported(small, small.forward))
    for dim in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        dim.dim_param = "side"
    onnx.save(model, "mine.onnx")
    with pytest.raises(UserError, match="not an ONNX model that can run"):
        OnnxRecognizer(Path("mine.onnx"), size=64, **RAW)
    assert np.isfinite(
        OnnxRecognizer(Path("mine.onnx"), **RAW).embed(LAST.view(1, 3, 112, 112))[1]
    ).all()
