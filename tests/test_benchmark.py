"""Checks the benchmark's set-up, which no other test runs."""

import os

import cv2
import pandas as pd
import pytest


@pytest.mark.skipif("FIQA_LAB_TEST_DATA" not in os.environ, reason="needs FIQA_LAB_TEST_DATA")
def test_the_benchmarks_untrained_diffusion_model_can_be_loaded(monkeypatch, tmp_path):
    # Importing the benchmark would otherwise set this variable for all later tests.
    monkeypatch.setenv("FIQA_LAB_WEIGHTS", str(tmp_path))
    from experiments.speed.bench import save_untrained_diffusion_model
    from fiqa_lab import config
    from fiqa_lab.builder.parts import Builder

    weights = tmp_path / "ddpm.ckpt"
    save_untrained_diffusion_model(weights)
    overrides = ["scorer=diffiqa", f"scorer.diffiqa.weights={weights}", "recognizer=tiny"]
    scorer = Builder(config.compose("eval", overrides)).scorer("diffiqa", "tiny")
    assert scorer.history.caution is None


def test_the_peer_gives_lightqnets_reference_scores(shared):
    from experiments.speed.peer import PeerPipeline

    peer = PeerPipeline(shared / "weights")
    for name, expected in pd.read_csv(shared / "expected/lightqnet.csv").to_numpy():
        crop = cv2.resize(cv2.imread(str(shared / "expected/crops" / name)), (96, 96))
        assert peer.score_crop(crop) == pytest.approx(expected, abs=0.01)
        photo = shared / "data/lfw/images" / name[:-9] / name.replace(".png", ".jpg")
        assert peer(photo.read_bytes()) == pytest.approx(expected, abs=0.1)
