"""A scorer's parameters, FLOPs and time are those of what it really runs for one face."""

import json
import subprocess
import threading
import warnings
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.nets import engine
from fiqa_lab.nets.architectures.iresnet import IResNet
from fiqa_lab.nets.backbone import Backbone
from fiqa_lab.nets.counting import count_work
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.onnx_file import OnnxRecognizer
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.faceqan import FaceQan
from fiqa_lab.scorers.norm import Norm
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.scorers.serfiq import SerFiq
from fiqa_lab.studies import costs

X = torch.rand(1, 3, 8, 8)
CROPS = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype="u1")
SHOTS = [FaceInPhoto("a", b"a"), FaceInPhoto("b", b"b")]
# By hand: 4 x 4 pixels from a plain convolution and from a depthwise one, then a linear layer.
TRUNK = 16 * 6 * 27 + 16 * 6 * 9
TAIL = 96 * 5
PARAMETERS = (6 * 27 + 6) + 6 + 6 * 9 + (96 * 5 + 5)


class Small(Backbone):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 6, 3, 2, 1), nn.PReLU(6), nn.Conv2d(6, 6, 3, 1, 1, groups=6, bias=False)
        )
        self.linear = nn.Linear(96, 5)
        self.never_run = nn.Linear(100, 100)

    def trunk(self, x):
        return self.layers(x).relu()

    def tail(self, features):
        return self.linear(features.flatten(1))


def session_of(module, example=X):
    return onnxruntime.InferenceSession(engine.to_onnx(module, example, input_names=["x"]))


def counts_of(scorer):
    cost = costs.measure_cost(scorer, CROPS, SHOTS, "cpu")
    assert cost.seconds > 0 and not cost.reason
    return cost.parameters, cost.multiply_adds


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_small_network_is_counted_as_by_hand(mode):
    network = Small()
    assert count_work(mode()(lambda: network(X))) == (PARAMETERS, TRUNK + TAIL, "")


def test_an_onnx_graph_counts_as_its_network_does_and_its_weights_only_once():
    session = session_of(Small())
    count = count_work(lambda: [session.run(None, {"x": X.numpy()}) for _ in range(3)])
    assert count == (PARAMETERS, 3 * (TRUNK + TAIL), "")


def test_iresnet_100_has_its_published_flops():
    """The README of SER-FIQ gives 24.2 GFLOPs for one embedding."""
    with torch.device("meta"):  # Drawing its random weights would take seconds.
        network = IResNet(100).eval()
        count = count_work(lambda: network(torch.zeros(1, 3, 112, 112)))
    assert 2 * count.multiply_adds / 1e9 == pytest.approx(24.2, abs=0.05)
    assert count.parameters == sum(parameter.numel() for parameter in network.parameters())


def test_transposed_convolutions_and_their_gradients_count_as_in_pytorchs_counter():
    network = nn.Sequential(nn.ConvTranspose2d(3, 4, 3, 2), nn.Conv2d(4, 2, 3))
    session = session_of(network)

    def work():
        network(X.clone().requires_grad_()).sum().backward()

    with FlopCounterMode(display=False) as counter:
        work()
    assert 2 * count_work(work).multiply_adds == counter.get_total_flops()
    forward = count_work(lambda: session.run(None, {"x": X.numpy()}))
    assert 6 * forward.multiply_adds == counter.get_total_flops()


def test_attention_is_counted():
    query = torch.rand(1, 2, 5, 8)
    key = torch.rand(1, 2, 7, 8)
    count = count_work(lambda: F.scaled_dot_product_attention(query, key, key))
    assert count.multiply_adds == 2 * (2 * 5 * 7 * 8)


def test_a_scorer_pays_for_every_pass_of_the_recogniser_that_it_reads():
    recognizer = Recognizer(Network(Small(), {"size": 8}))
    one_pass = TRUNK + TAIL
    assert counts_of(Norm(recognizer)) == (PARAMETERS, one_pass)
    distances = 10 * 10 * 5
    assert counts_of(SerFiq(recognizer, 10)) == (PARAMETERS, one_pass + 10 * TAIL + distances)
    # The face and its mirror image, and for each copy two steps forward and back, and a last pass.
    attack = FaceQan(recognizer, iterations=3, copies=4)
    assert counts_of(attack) == (PARAMETERS, (2 + 4 * (2 * 2 + 1)) * one_pass)


def test_an_onnx_recogniser_and_its_pytorch_copy_are_one_set_of_weights():
    graph = engine.to_onnx(Small(), X, input_names=["x"], dynamic_axes={"x": {0: "n"}})
    Path("small.onnx").write_bytes(graph)
    recognizer = OnnxRecognizer(Path("small.onnx"), mean=127.5, std=127.5)
    recognizer.name = "small"
    parameters, multiply_adds = counts_of(SerFiq(recognizer, 10))
    # For speed, the graph that runs has two factors in place of each slope of its PReLU.
    assert parameters - PARAMETERS in (0, 6)
    assert multiply_adds == TRUNK + TAIL + 10 * TAIL + 10 * 10 * 5


def in_a_thread():
    thread = threading.Thread(target=Small(), args=(X,))
    thread.start()
    thread.join()


def in_opencv():
    graph = engine.to_onnx(nn.Conv2d(3, 1, 1), X)
    network = cv2.dnn.readNetFromONNX(np.frombuffer(graph, "u1"))
    network.setInput(X.numpy())
    return network.forward


def in_fixed_batches():
    batch = X.repeat(4, 1, 1, 1)
    session = session_of(Small(), batch)
    return lambda: session.run(None, {"x": batch.numpy()})


@pytest.mark.parametrize(
    "make_other_work, reason",
    [
        (lambda: in_a_thread, "threads"),
        (lambda: lambda: subprocess.run(["true"], check=True), "subprocess"),
        (in_opencv, "cv2.dnn"),
        (in_fixed_batches, "fixed size"),
        (lambda: lambda: torch.cdist(X[0], X[0]), "cdist"),
    ],
)
def test_work_that_cannot_be_counted_gives_no_number_and_not_a_low_one(make_other_work, reason):
    network = Small()
    other_work = make_other_work()
    count = count_work(lambda: (network(X), other_work()))
    assert count[:2] == (None, None) and reason in count.reason


def test_weights_that_are_not_parameters_are_not_taken_for_none():
    network = Small()
    with warnings.catch_warnings(action="ignore"):
        frozen = torch.jit.freeze(torch.jit.trace(nn.Linear(5, 3).eval(), torch.ones(1, 5)))
    assert count_work(lambda: frozen(network(X)))[:2] == (None, TRUNK + TAIL + 15)


@pytest.mark.parametrize("seconds, batch_size", [(0.001, 8), (2.0, 1)])
def test_a_first_call_is_never_timed(seconds, batch_size, monkeypatch):
    clock = [0.0]
    sizes_seen = set()

    class SlowToStart(Scorer):
        def __call__(self, faces):
            count = len(faces.pixels)
            clock[0] += seconds * count + (0 if count in sizes_seen else 60)
            sizes_seen.add(count)
            return np.zeros(count)

    fake = SimpleNamespace(perf_counter=lambda: clock[0], process_time=lambda: clock[0] / 2)
    monkeypatch.setattr(costs, "time", fake)
    cost = costs.measure_cost(SlowToStart(), CROPS, SHOTS, "cpu")
    assert (cost.seconds, cost.cpu_seconds) == pytest.approx((seconds, seconds / 2))
    assert cost.batch_size == batch_size
    assert cost.parameters is None and "no network" in cost.reason


def test_a_scorer_that_fails_while_it_is_measured_gets_a_reason_without_its_message():
    class Fails(Scorer):
        def __call__(self, faces):
            raise ValueError("a private name")

    cost = costs.measure_cost(Fails(), CROPS, SHOTS, "cpu")
    assert cost == costs.ScorerCost(reason="it raised ValueError while it was measured")


def test_a_study_measures_once_for_each_machine(run, fresh_cache, monkeypatch):
    measured = []
    measure = costs.measure_cost
    monkeypatch.setattr(costs, "measure_cost", lambda *args: measured.append(1) or measure(*args))
    monkeypatch.setattr("fiqa_lab.report.page._draw_charts", lambda items, *_: iter(()))
    patterns = Path(__file__).parent / "formats/inputs/patterns"

    def study(*words):
        data = "dataset=folder", f"dataset.root={patterns}", "recognizer=tiny", "aligner=none"
        quick = "erc.resamples=0", "erc.shuffles=0", "report.faces=false", "overwrite=true"
        printed = run("eval", *data, *quick, "scorer=[norm,random]", "out=o", *words)
        return json.loads(Path("o/study.json").read_text())["about"]["costs"], printed

    assert study("costs=never")[0][0]["seconds"] is None and not measured
    first, _ = study()
    norm, random = first
    assert (norm["scorer"], norm["probe"]) == ("norm", "tiny") and norm["multiply_adds"] > 1e6
    assert random["seconds"] is None and "does not look" in random["reason"]
    assert study()[0] == first and len(measured) == 1
    assert "done already" in study("costs=again", "reuse=true")[1]
    study("costs=again")
    assert len(measured) == 2
    monkeypatch.setattr(costs, "_processor", lambda: "Another")
    assert "CPU Another" in study()[0][0]["machine"]
