"""Layouts whose real weights we lack, against the keys and shapes that their authors' code gives.

Each state dict is spelt out here from that description, independently of the networks.
"""

import re
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from fiqa_lab.errors import UserError
from fiqa_lab.nets.architectures import unet
from fiqa_lab.scorers.scorer import Faces
from fiqa_lab.store import checkpoint

DEPTHS = {18: (2, 2, 2, 2), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}


def bn(name, width, affine=True):
    return {
        f"{name}.{key}": (width,)
        for key in ["running_mean", "running_var"] + ["weight", "bias"] * affine
    }


def conv(name, outputs, inputs, kernel, bias=False):
    return {f"{name}.weight": (outputs, inputs, kernel, kernel)} | (
        {f"{name}.bias": (outputs,)} if bias else {}
    )


def linear(name, outputs, inputs):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def blocks(depth):
    inputs = 64
    for stage, (count, width) in enumerate(zip(DEPTHS[depth], (64, 128, 256, 512), strict=True), 1):
        for block in range(count):
            yield stage, block, inputs, width
            inputs = width


def iresnet(depth, prefix=""):
    keys = conv("conv1", 64, 3, 3) | bn("bn1", 64) | {"prelu.weight": (64,)}
    for stage, block, i, o in blocks(depth):
        at = f"layer{stage}.{block}"
        keys |= bn(f"{at}.bn1", i) | conv(f"{at}.conv1", o, i, 3) | bn(f"{at}.bn2", o)
        keys |= {f"{at}.prelu.weight": (o,)} | conv(f"{at}.conv2", o, o, 3) | bn(f"{at}.bn3", o)
        if block == 0:
            keys |= conv(f"{at}.downsample.0", o, i, 1) | bn(f"{at}.downsample.1", o)
    keys |= bn("bn2", 512) | linear("fc", 512, 25088) | bn("features", 512)
    return {prefix + key: shape for key, shape in keys.items()}


def ir(depth, middle):
    keys = (
        conv("input_layer.0", 64, 3, 3) | bn("input_layer.1", 64) | {"input_layer.2.weight": (64,)}
    )
    for number, (_, _, i, o) in enumerate(blocks(depth)):
        at = f"body.{number}.res_layer"
        keys |= bn(f"{at}.0", i) | conv(f"{at}.1", o, i, 3) | (bn(f"{at}.2", o) if middle else {})
        keys |= (
            {f"{at}.{2 + middle}.weight": (o,)}
            | conv(f"{at}.{3 + middle}", o, o, 3)
            | bn(f"{at}.{4 + middle}", o)
        )
        if i != o:
            keys |= conv(f"body.{number}.shortcut_layer.0", o, i, 1) | bn(
                f"body.{number}.shortcut_layer.1", o
            )
    return keys


def adaface():
    keys = (
        ir(100, True)
        | bn("output_layer.0", 512)
        | linear("output_layer.3", 512, 25088)
        | bn("output_layer.4", 512, False)
    )
    return {f"model.{key}": shape for key, shape in keys.items()} | {"head.kernel": (512, 10)}


def senet():
    keys = conv("conv1_7x7_s2", 64, 3, 7) | bn("conv1_7x7_s2_bn", 64)
    inputs = 64
    for stage, count, w in ((2, 3, 64), (3, 4, 128), (4, 6, 256), (5, 3, 512)):
        for block in range(1, count + 1):
            at = f"conv{stage}_{block}_"
            units = [("1x1_reduce", w, inputs, 1), ("3x3", w, w, 3), ("1x1_increase", 4 * w, w, 1)]
            for name, o, i, kernel in units + [("1x1_proj", 4 * w, inputs, 1)] * (block == 1):
                keys |= conv(at + name, o, i, kernel) | bn(f"{at}{name}_bn", o)
            keys |= conv(at + "1x1_down", w // 4, 4 * w, 1, True) | conv(
                at + "1x1_up", 4 * w, w // 4, 1, True
            )
            inputs = 4 * w
    return keys | conv("classifier", 8631, 2048, 1, True)


def vgg():
    keys = {}
    inputs = 3
    for group, (count, width) in enumerate(((2, 64), (2, 128), (3, 256), (3, 512), (3, 512)), 1):
        for layer in range(1, count + 1):
            keys |= conv(f"conv{group}_{layer}", width, inputs, 3, True)
            inputs = width
    return keys | linear("fc6", 4096, 25088) | linear("fc7", 4096, 4096) | linear("fc8_m", 1, 4096)


def official_unet():
    def res(at, i, o):
        keys = linear(f"{at}.mlp.1", 2 * o, 512) | (
            conv(f"{at}.res_conv", o, i, 1, True) if i != o else {}
        )
        for block, inputs in (("block1", i), ("block2", o)):
            keys |= conv(f"{at}.{block}.proj", o, inputs, 3, True) | {
                f"{at}.{block}.norm.{k}": (o,) for k in ("weight", "bias")
            }
        return keys

    def attention(at, c, full=False):
        keys = {f"{at}.fn.norm.g": (1, c, 1, 1)} | conv(f"{at}.fn.fn.to_qkv", 384, c, 1)
        if full:
            return keys | conv(f"{at}.fn.fn.to_out", c, 128, 1, True)
        return (
            keys
            | conv(f"{at}.fn.fn.to_out.0", c, 128, 1, True)
            | {f"{at}.fn.fn.to_out.1.g": (1, c, 1, 1)}
        )

    keys = (
        conv("init_conv", 128, 3, 7, True)
        | linear("time_mlp.1", 512, 128)
        | linear("time_mlp.3", 512, 512)
    )
    for level, (a, b) in enumerate(((128, 128), (128, 256), (256, 512), (512, 1024))):
        down = f"downs.{level}"
        up = f"ups.{3 - level}"
        keys |= res(f"{down}.0", a, a) | res(f"{down}.1", a, a) | attention(f"{down}.2", a)
        keys |= conv(f"{down}.3", b, a, 3 if level == 3 else 4, True)
        keys |= res(f"{up}.0", a + b, b) | res(f"{up}.1", a + b, b) | attention(f"{up}.2", b)
        keys |= conv(f"{up}.3" + ".1" * (level > 0), a, b, 3, True)
    keys |= (
        res("mid_block1", 1024, 1024)
        | attention("mid_attn", 1024, True)
        | res("mid_block2", 1024, 1024)
    )
    return keys | res("final_res_block", 256, 128) | conv("final_conv", 3, 128, 1, True)


def save(shapes, inside=None):
    """Each tensor is one repeated number, so that the file stays small."""
    state = {
        key: torch.tensor(1.0 if key.endswith("_var") else 1e-4).expand(shape)
        for key, shape in shapes.items()
    }
    torch.save({inside: state, "step": 1} if inside else state, "weights.pth")
    return state


SDD = ir(50, False) | {"quality.1.weight": (25088,)} | linear("quality.3", 1, 25088)
OFFICIAL = {
    "arcface": ("recognizer", "arcface_r100", iresnet(100), None, 512),
    "adaface": ("recognizer", "adaface", adaface(), "state_dict", 512),
    "vggface2": ("recognizer", "vggface2", senet(), None, 2048),
    "crfiqa as recogniser": (
        "recognizer",
        "checkpoint",
        iresnet(18) | linear("qs", 1, 512),
        None,
        512,
    ),
    "magface as recogniser": (
        "recognizer",
        "checkpoint",
        iresnet(18, "module.features."),
        "state_dict",
        512,
    ),
    "sdd": ("scorer", "sdd", {f"module.{key}": shape for key, shape in SDD.items()}, None, 1),
    "crfiqa S": ("scorer", "crfiqa", iresnet(50) | linear("qs", 1, 512), None, 1),
    "crfiqa L": ("scorer", "crfiqa", iresnet(100) | linear("qs", 1, 512), None, 1),
    "magface": (
        "scorer",
        "magface",
        iresnet(100, "features.module.") | {"fc.weight": (512, 9)},
        "state_dict",
        1,
    ),
    "magface, other prefix": (
        "scorer",
        "magface",
        iresnet(18, "module.features.") | {"module.fc.weight": (512, 9)},
        "state_dict",
        1,
    ),
    "diffiqa_r": ("scorer", "diffiqa_r", iresnet(100, "base.") | linear("linear", 1, 512), None, 1),
    "ediffiqa": (
        "scorer",
        "ediffiqa",
        iresnet(18, "base_model.") | linear("mlp.l1", 1024, 512) | linear("mlp.l2", 1, 1024),
        None,
        1,
    ),
}


@pytest.mark.parametrize("case", OFFICIAL)
def test_official_layouts_load_and_run(case, parts):
    group, name, shapes, inside, width = OFFICIAL[case]
    save(shapes, inside)
    chosen = parts(f"{group}={name}", f"{group}.{name}.weights=weights.pth")
    network = (
        chosen.recognizer(name) if group == "recognizer" else chosen.scorer(name, None)
    ).network
    output = network(torch.rand(1, 3, network.size, network.size))
    assert output.numel() == width and output.isfinite().all()


def test_preprocessing_travels_with_the_weights(parts):
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    for case, expected in [("magface, other prefix", [0, 0, 1]), ("ediffiqa", [1, -1, -1])]:
        _, name, shapes, inside, _ = OFFICIAL[case]
        save(shapes, inside)
        scorer = parts(f"scorer={name}", f"scorer.{name}.weights=weights.pth").scorer(name, None)
        assert scorer.network.preprocess(red).flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("dense", ["", "_m"])
def test_a_converted_rankiqa_must_state_its_direction(dense, parts):
    save({re.sub(r"^fc[67]", rf"\g<0>{dense}", key): shape for key, shape in vgg().items()})
    words = ("scorer=rankiqa", "scorer.rankiqa.weights=weights.pth")
    with pytest.raises(UserError, match="which way"):
        parts(*words).scorer("rankiqa", None)
    network = parts(*words, "scorer.rankiqa.higher_is_better=false").scorer("rankiqa", None).network
    assert network(torch.rand(1, 3, 224, 224)) < 0  # every weight is positive


def test_the_official_unet(parts):
    state = save(
        {f"model.{key}": shape for key, shape in official_unet().items()} | {"betas": (1000,)},
        "model",
    )
    assert (len(state) - 1, sum(x.numel() for x in state.values()) - 1000) == (276, 142_872_835)
    scorer = parts("scorer=diffiqa", "scorer.diffiqa.weights=weights.pth").scorer("diffiqa", "tiny")
    assert scorer.unet(torch.rand(1, 3, 16, 16), torch.tensor([4])).shape == (1, 3, 16, 16)


@pytest.mark.parametrize("full", [False, True])
def test_attention_against_its_definition(full):
    layer = unet.Attention(8, full)
    x = torch.randn(2, 8, 3, 5)
    q, k, v = (part.reshape(2, 4, 32, 15) for part in layer.to_qkv(x).chunk(3, 1))
    if full:
        weights = (
            10 * torch.einsum("bhdi,bhdj->bhij", F.normalize(q, dim=3), F.normalize(k, dim=3))
        ).softmax(3)
        out = torch.einsum("bhij,bhdj->bhdi", weights, v)
    else:
        out = torch.einsum("bhdn,bhen,bhdm->bhem", k.softmax(3), v / 15, q.softmax(2) / 32**0.5)
    torch.testing.assert_close(layer(x), layer.to_out(out.reshape(2, 128, 3, 5)))


def test_the_diffusion_schedule_and_its_reverse_step():
    steps = unet.noise_schedule()
    level = steps.alphas_cumprod.double()
    assert level[[0, 5, 99]].tolist() == pytest.approx(
        [0.99995872, 0.99967947, 0.97209274], abs=1e-6
    )
    y = torch.rand(1, 3, 4, 4)
    noise = torch.randn(4, 1, 3, 4, 4)
    times = []
    found = unet.restore(lambda x, t: times.append(t.item()) or 1.5 * x, steps, y, 4, noise)
    for t in range(4, 0, -1):
        clean = (1.5 * y).clamp(-1, 1)
        now = level[t]
        before = level[t - 1]
        variance = (1 - now / before) * (1 - before) / (1 - now)
        direction = (y - now.sqrt() * clean) / (1 - now).sqrt()
        y = (
            before.sqrt() * clean
            + (1 - before - variance).sqrt() * direction
            + variance.sqrt() * noise[t - 1]
        )
    assert times == [4, 3, 2, 1, 0]
    torch.testing.assert_close(found, (1.5 * y).clamp(-1, 1), atol=1e-3, rtol=0)


def test_retinaface_with_the_resnet_body(parts, portraits):
    from torchvision.models import resnet50

    keys = {
        f"body.{k}": v.shape
        for k, v in resnet50().state_dict().items()
        if k[:3] != "fc." and v.ndim
    }
    units = [(f"fpn.output{i + 1}", 256, 512 << i, 1) for i in range(3)] + [
        (f"fpn.merge{i}", 256, 256, 3) for i in (1, 2)
    ]
    for i in range(3):
        context = [
            ("conv3X3", 128, 256),
            ("conv5X5_1", 64, 256),
            ("conv5X5_2", 64, 64),
            ("conv7X7_2", 64, 64),
            ("conv7x7_3", 64, 64),
        ]
        units += [(f"ssh{i + 1}.{name}", outputs, inputs, 3) for name, outputs, inputs in context]
        for head, outputs in (("ClassHead", 4), ("BboxHead", 8), ("LandmarkHead", 20)):
            keys |= conv(f"{head}.{i}.conv1x1", outputs, 256, 1, True)
    for name, outputs, inputs, kernel in units:
        keys |= conv(f"{name}.0", outputs, inputs, kernel) | bn(f"{name}.1", outputs)
    save({f"module.{key}": shape for key, shape in keys.items()})
    detector = (
        parts("aligner=retinaface_r50", "aligner.retinaface_r50.weights=weights.pth")
        .aligner("retinaface_r50")
        .detector
    )
    (output,) = detector.network(torch.rand(1, 3, 64, 96).numpy(), "cpu")
    assert output.shape == (1, 2 * (96 + 24 + 6), 15)


def test_loading_is_strict_and_never_runs_code(parts):
    shapes = iresnet(18)
    del shapes["fc.bias"]
    save(shapes | {"extra.weight": (1,)})
    words = ("recognizer=arcface_r100", "recognizer.arcface_r100.weights=weights.pth")
    with pytest.raises(
        UserError, match="missing: backbone.fc.bias; unexpected: backbone.extra.weight"
    ):
        parts(*words).recognizer("arcface_r100")
    torch.save({"state_dict": Faces([])}, "weights.pth")
    with pytest.raises(UserError, match="read safely"):
        parts(*words).recognizer("arcface_r100")


class Unpickled:
    """Leaves a trace if it is ever made again."""

    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_file_may_name_a_class_but_never_call_one():
    torch.save({"callbacks": {Unpickled: 1, Faces: 2}, "w": torch.ones(2)}, "weights.pth")
    assert checkpoint.read(Path("weights.pth"))["w"].tolist() == [1, 1]
    torch.save({"callbacks": Unpickled(), "w": torch.ones(2)}, "weights.pth")
    with pytest.raises(UserError, match="read safely"):
        checkpoint.read(Path("weights.pth"))
    assert not Path("ran").exists()
