"""Whose face a video's results are of, however the video is passed, and what that costs."""

import io
import tracemalloc

import cv2
import numpy as np
import pytest
from videos import encoded

import fiqa_lab
from fiqa_lab import Assessment, Assessor
from fiqa_lab.core.detection.tracks import BestFrames, best_of_subject
from fiqa_lab.core.media.sources import StillBytes


@pytest.fixture(scope="module")
def assessor():
    return Assessor.load()


def scene(subject, bystander):
    canvas = np.tile(np.linspace(30, 220, 560).astype("u1")[None, :, None], (240, 1, 3))
    if subject is not None:
        canvas[20:220, 170:370] = subject[:200, :200]
    canvas[40:200, 420:550] = bystander[20:180, 35:165]
    return canvas


@pytest.fixture
def clip(portraits):
    """A bystander is in all eight frames. The blurred subject is in five, and least so in one."""
    blurs = [4, 4, 2.5, 4, 4]
    subjects = [*(cv2.GaussianBlur(portraits[0], (0, 0), blur) for blur in blurs), *[None] * 3]
    return encoded([scene(subject, portraits[1]) for subject in subjects], rate=10)


def test_assess_rates_the_subject_however_the_video_comes(clip, assessor, tmp_path):
    (path := tmp_path / "upload").write_bytes(clip)
    results = list(assessor.track(path))
    assert max(results, key=lambda result: result.score).box[0] > 400  # the bystander's
    for video in (path, clip, io.BytesIO(clip)):
        result = assessor.assess(video)
        assert result.frame == 2 and 170 < result.box[0] < 270
    scores = pytest.approx([result.score for result in results], abs=1e-4)
    assert [result.score for result in assessor.stream([clip])] == scores
    assert list(fiqa_lab.score([clip])["score"]) == scores
    assert assessor.assess(StillBytes(clip)).status == "unreadable"  # as a server takes it


def test_neither_a_patient_bystander_nor_a_passer_by_is_the_subject():
    pixels = np.zeros((400, 600, 3), "u1")

    def frames(count, track, box):
        return [(Assessment("v", "ok", 1, face=0, box=box, time=0, track=track), pixels)] * count

    bystander = frames(600, 0, (500, 150, 580, 230))
    subject = frames(30, 1, (240, 140, 360, 260))
    passer_by = frames(4, 2, (200, 100, 400, 300))
    assert best_of_subject(bystander + subject + passer_by).track == 1


def test_a_track_outlasts_a_change_of_size_and_a_restart_of_the_clock(portraits, assessor):
    large = scene(portraits[0], portraits[1])
    small = cv2.resize(large, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA)
    results = list(assessor.track(encoded([large] * 2, "mpegts") + encoded([small] * 2, "mpegts")))
    assert [(result.frame, result.track) for result in results] == list(np.ndindex(4, 2))


def test_a_track_outlasts_the_steps_of_a_time_lapse_but_not_a_pause(portraits, assessor):
    sharp = scene(portraits[0], portraits[1])
    blurred = scene(cv2.GaussianBlur(portraits[0], (0, 0), 4), portraits[1])
    lapse = encoded([blurred, blurred, sharp, blurred], stamps=[0, 2, 5, 7])
    assert assessor.assess(lapse).frame == 2
    assert [result.track for result, _ in assessor.best_frames(lapse)] == [0, 1]
    alone = scene(None, portraits[1])
    live = [(0, sharp), (2, b"junk"), (4, sharp), (6, alone), (8, sharp), (90, alone)]
    assert sorted(result.track for result, _ in assessor.best_frames(live)) == [0, 1, 2, 3]


def test_an_empty_room_is_searched_seldom_but_a_newcomer_is_seen_at_once(
    portraits, assessor, monkeypatch
):
    detector = assessor.aligner.detector
    find = detector.find
    searches = []
    monkeypatch.setattr(detector, "find", lambda *a, **k: searches.append(1) or find(*a, **k))
    occupied = scene(None, portraits[1])
    empty = np.tile(occupied[:1], (240, 1, 1))
    grain = np.random.default_rng(0).integers(5, size=(4, *empty.shape), dtype="u1")
    results = assessor.track([*(empty + grain), occupied])
    next(results)
    searches.clear()
    assert [next(results).status for _ in range(3)] == ["no_face"] * 3 and not searches
    assert next(results).status == "ok"


@pytest.mark.parametrize("part", [None, lambda result, pixels: pixels[:8, :8].copy()])
def test_a_crowds_best_frames_come_back_whole_from_bounded_memory(part, monkeypatch):
    monkeypatch.setattr("fiqa_lab.core.media.shelf.MEMORY_BYTES", 10**6)
    scores = np.random.default_rng(0).normal(size=(100, 60))
    best = BestFrames(1, 0.5, part)
    tracemalloc.start()
    for n, frame_scores in enumerate(scores):
        pixels = np.full((300, 400, 3), n, "u1")
        for track, score in enumerate(frame_scores):
            result = Assessment("v", "ok", score, frame=n, time=n / 10, track=track)
            assert not list(best.add(result, pixels))
    chosen = [(result.frame, pixels.min(), pixels.max()) for result, pixels in best.finish()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert chosen == [(n, n, n) for n in scores.argmax(0)]
    assert peak < 3 * 10**6  # the chosen frames take 16 MB
