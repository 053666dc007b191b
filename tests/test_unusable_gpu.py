"""A GPU that the driver lists and PyTorch cannot use. Only what asks the driver is replaced."""

import os
from pathlib import Path

import pandas as pd
import pytest
import torch

import fiqa_lab
from fiqa_lab import cli, config
from fiqa_lab.api import scoring
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.loop import chosen_device

pytestmark = pytest.mark.skipif(
    not torch.version.cuda or torch.cuda.is_available(),
    reason="needs PyTorch's CUDA build, on a machine without a GPU",
)
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020)"
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.setenv(NVML_CHECK, "1")  # as Lightning's import leaves it
    monkeypatch.setattr(scoring._LAST, "_kept", None)
    # A small job never looks for a GPU, so every job here counts as large.
    monkeypatch.setattr("fiqa_lab.pipeline.score_run.SMALL_JOB_STILLS", 0)


@pytest.fixture
def old_driver(monkeypatch):
    def start_cuda():
        raise RuntimeError(f"{TOO_OLD}. Please update your GPU driver by downloading a new one.")

    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 1)
    monkeypatch.setattr(torch._C, "_cuda_init", start_cuda)


@pytest.fixture
def cards(monkeypatch):
    """Puts in cards of these compute capabilities, under a driver that works."""

    def put_in(*capabilities, built_for=CUDA_13):
        monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda card: f"Card {card}")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)

    return put_in


def chosen(**settings):
    from fiqa_lab.process.devices import choose_accelerator

    trainer = {"accelerator": "auto", "devices": 1} | settings
    choose_accelerator(trainer)
    return trainer["accelerator"]


def test_work_outside_the_trainer_goes_to_the_chosen_card(cards):
    cards((9, 0), (9, 0))

    def device(*words):
        return str(chosen_device(config.configure("train", config.parse_overrides(words)).options))

    assert device() == "cuda:0"
    assert device("trainer.devices=[1]") == "cuda:1"
    assert device("trainer.accelerator=cpu") == "cpu"


@pytest.mark.parametrize("nvml_check", ["0", "1"])  # is_available() is false, and true
def test_score_uses_the_cpu_and_says_why(nvml_check, old_driver, people, run, capsys):
    os.environ[NVML_CHECK] = nvml_check
    cli.main(["score", f"input={people / 'p0'}", "cache=false"])
    (line,) = (line for line in capsys.readouterr().err.splitlines() if "CPU" in line)
    assert line.startswith("Using the CPU, because") and line.endswith(f"{TOO_OLD}.")
    expected = [result.score for result in fiqa_lab.Assessor.load().stream(people / "p0")]
    assert list(pd.read_csv("scores.csv")["score"]) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "words, result",
    [
        ("train model.epochs=1 out=m", "m/model.ckpt"),
        ("train model.epochs=1 out=m trainer.accelerator=cpu", "m/model.ckpt"),
        ("eval scorer=norm erc.resamples=0 report.faces=false out=s", "s/summary.csv"),
        ("calibrate target.discard=0.25", "calibration.json"),
    ],
)
def test_the_other_commands_run(words, result, old_driver, people, run, fresh_cache):
    run(*words.split(), "dataset=folder", f"dataset.root={people}", "recognizer=tiny")
    assert Path(result).exists()


@pytest.mark.parametrize("fault", ["driver", "card"])
def test_python_uses_the_cpu_and_says_why_once(fault, request, cards, portraits, caplog):
    expected = fiqa_lab.Assessor.load().assess(portraits[0]).score
    if fault == "driver":
        request.getfixturevalue("old_driver")
    else:
        cards((6, 1))
    environment = dict(os.environ)
    for _ in range(2):
        table = fiqa_lab.score(portraits[0], cache=True)
        assert table["score"].item() == pytest.approx(expected, abs=0.02)
    (message,) = (record.message for record in caplog.records if record.name == "fiqa_lab")
    assert (TOO_OLD if fault == "driver" else "Card 0 (compute capability 6.1)") in message
    assert dict(os.environ) == environment


def test_an_assessor_says_nothing_of_a_gpu(old_driver, portraits, caplog):
    assert fiqa_lab.Assessor.load().assess(portraits[0]).status == "ok" and not caplog.messages


@pytest.mark.parametrize(
    "word", ["accelerator=gpu", "accelerator=cuda", "devices=[0]", "devices=-1"]
)
def test_asking_for_the_gpu_is_refused(word, old_driver, refused, portraits):
    message = refused("score", "input=.", f"trainer.{word}")
    assert TOO_OLD in message and f"leave trainer.{word.partition('=')[0]} out" in message
    with pytest.raises(UserError, match="too old"):
        fiqa_lab.score(portraits[0], f"trainer.{word}")


def test_asking_for_a_gpu_that_is_not_there_is_refused(refused, cards):
    assert "finds none" in refused("score", "input=.", "trainer.accelerator=gpu")
    assert "no Apple GPU" in refused("score", "input=.", "trainer.accelerator=mps")
    cards((8, 6))
    for devices in ("2", "[1]"):
        assert "finds 1 GPU" in refused("score", "input=.", f"trainer.devices={devices}")


@pytest.mark.parametrize("card", [(6, 1), (7, 0), (7, 5), (8, 0), (8, 9), (9, 0), (10, 3), (12, 1)])
def test_the_cards_passed_over_are_those_that_pytorch_warns_of(card, cards):
    cards(card)
    built = (75, 80, 86, 90, 100, 120)
    runs = any(torch.cuda._code_compatible_with_device(10 * card[0] + card[1], b) for b in built)
    assert chosen() == ("auto" if runs else "cpu")


def test_only_the_cards_in_use_count(cards):
    cards((8, 6), (6, 1))
    assert (chosen(), chosen(devices=[0])) == ("auto", "auto")
    assert (chosen(devices=2), chosen(devices="auto")) == ("cpu", "cpu")
    with pytest.raises(UserError, match="no kernels for the Card 1"):
        chosen(devices=[1])


def test_a_newer_card_and_amds_are_kept(cards):
    cards((13, 0))
    assert chosen() == "auto"
    cards((13, 0), built_for=["sm_90a", "sm_120"])
    assert chosen() == "cpu"
    cards((9, 4), built_for=["gfx90a", "gfx942"])
    assert chosen() == "auto"
