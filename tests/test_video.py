"""Videos, animated GIFs and live streams: tracks, times and best frames."""

import tracemalloc
from fractions import Fraction
from itertools import count, islice
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab import Assessment, Assessor
from fiqa_lab.core.detection.tracks import BestFrames
from fiqa_lab.core.media.images import BadImage
from fiqa_lab.core.media.video import video_frames


@pytest.fixture(scope="module")
def assessor():
    return Assessor.load()


def picture(*faces, blur=0):
    """Portraits at their left edges, on a background that stays."""
    canvas = np.tile(np.linspace(30, 220, 480).astype("u1")[None, :, None], (240, 1, 3))
    for portrait, x in faces:
        canvas[30:190, x : x + 130] = portrait[20:180, 35:165]
    return cv2.GaussianBlur(canvas, (0, 0), blur) if blur else canvas


def write(path, frames, times=None, rotation=0, codec="libx264", **options):
    with av.open(path, "w", options=options) as file:
        stream = file.add_stream(codec, 10, options={"crf": "12", "preset": "veryfast"})
        stream.height, stream.width = frames[0].shape[:2]
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = round(1000 * times[number]) if times else number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


@pytest.fixture
def two_people(portraits):
    """One walks, and is sharp in frame 6 alone. The other comes in at frame 4."""
    return [
        picture((portraits[0], 8 * n), *[(portraits[1], 340)] * (n >= 4), blur=2.0 * (n != 6))
        for n in range(12)
    ]


def test_score_follows_each_face_and_saves_its_best_frame(run, two_people, portraits, monkeypatch):
    Path("in").mkdir()
    write("in/b.mp4", two_people)
    for name in "ac":
        Image.fromarray(portraits[0]).save(f"in/{name}.png")
    monkeypatch.setattr("fiqa_lab.pipeline.score_run.ROWS_IN_A_PART", 7)
    run("score", "input=in")
    table = pd.read_csv("scores.csv")
    assert list(table["image"].drop_duplicates()) == ["a.png", "b.mp4", "c.png"]
    video = table.dropna(subset="frame")
    frames = video.groupby("track")["frame"].agg(list)
    assert frames[0] == list(range(12)) and frames[1][0] in (4, 5, 6) and len(frames) == 2
    assert (video.query("track == 1")["x1"] > 330).all()
    assert list(video["time"]) == pytest.approx(list(video["frame"] / 10))
    assert list(fiqa_lab.score("in")["score"]) == pytest.approx(list(table["score"]), abs=1e-4)

    words = "score", "input=in", "best=true", "save_frames=in/best", "contact_sheet=sheet.png"
    for _ in range(2):  # the second run does not take the saved frames for photographs
        run(*words, "overwrite=true")
        best = pd.read_csv("scores.csv")
        assert list(best["image"]) == ["a.png", "b.mp4", "b.mp4"]
    assert list(best["frame"][1:]) == [6, 6] and list(best["track"][1:]) == [0, 1]
    assert list(best["score"][1:]) == list(video.groupby("track")["score"].max())
    saved = Path("in/best", pd.read_csv("in/best/frames.csv")["file"][0])
    assert np.abs(np.array(Image.open(saved), int) - two_people[6]).mean() < 3
    assert len(fiqa_lab.score("in/best")) == 2


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_a_phones_rotation_and_uneven_times(rotation, portraits, assessor):
    upright = picture((portraits[0], 20))
    times = [0, 0.05, 0.4, 0.45, 1.2]
    write("phone.mov", [np.rot90(upright, -rotation // 90)] * 5, times, rotation)
    shown = list(assessor.watch("phone.mov"))
    assert [result.time for result, _ in shown] == pytest.approx(times, abs=1e-3)
    assert {(result.track, result.turned) for result, _ in shown} == {(0, 0)}
    assert np.abs(shown[0][1].astype(int) - upright).mean() < 3
    # OpenCV's player is a second opinion on which way the tag turns.
    theirs = cv2.VideoCapture("phone.mov").read()[1][..., ::-1]
    assert np.abs(theirs.astype(int) - upright).mean() < 3


def test_a_sideways_video_without_a_tag_is_followed(portraits, assessor):
    results = list(assessor.track([np.rot90(picture((portraits[0], 5 * n))) for n in range(4)]))
    assert [(result.track, result.turned) for result in results] == [(0, 270)] * 4


def test_an_animated_gif_is_a_video_and_a_still_one_is_not(two_people, assessor):
    first, *rest = map(Image.fromarray, (two_people[n][:, :240] for n in (0, 6, 7)))
    first.save("moving.gif", save_all=True, append_images=rest, duration=[200, 50, 100])
    first.save("still.gif")
    table = fiqa_lab.score(["moving.gif", "still.gif"])
    assert list(table["time"][:3]) == [0, 0.2, 0.25] and table["frame"].isna().sum() == 1
    assert assessor.assess("moving.gif").frame == 1


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.gif"])
def test_a_truncated_file_gives_what_it_has(name):
    noise = np.random.default_rng(0).integers(256, size=(40, 64, 64, 3), dtype="u1")
    if name == "a.gif":
        first, *rest = map(Image.fromarray, noise)
        first.save(name, save_all=True, append_images=rest, duration=100)
    else:
        write(name, noise, codec="mpeg4" if name == "a.avi" else "libx264", movflags="faststart")
    assert [moment.number for moment in video_frames(name, 30, 10**6)] == list(range(40))
    assert [moment.number for moment in video_frames(name, 5, 10**6)] == list(range(0, 40, 2))
    with pytest.raises(BadImage, match="too_large"):
        next(video_frames(name, 30, 1000))
    Path(name).write_bytes((data := Path(name).read_bytes())[: len(data) * 2 // 3])
    *rows, last = Assessor.load(aligner="none").track(name)
    assert 10 < len(rows) < 40 and {row.status for row in rows} == {"ok"}
    assert (last.status, last.frame) == ("truncated", None)


def test_bad_videos_get_a_status(portraits, two_people):
    Path("empty.mp4").touch()
    write("real.mp4", two_people[:2])
    Path("list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    write("nobody.webm", [picture()] * 3, codec="libvpx-vp9")
    table = fiqa_lab.score(["empty.mp4", "list.mp4", "absent.mp4", "nobody.webm"], best=True)
    assert list(table["status"]) == ["unreadable"] * 3 + ["no_face"]


def test_a_track_outlasts_a_blink_but_not_an_absence_or_a_cut(portraits, assessor):
    here = picture((portraits[0], 100))
    empty = picture()
    other_scene = 255 - empty
    other_scene[30:190, 100:230] = portraits[1][20:180, 35:165]
    live = [(0, here), (0.1, empty), (0.2, b"junk"), (0.3, here), (2, here), (2.1, other_scene)]
    results = list(assessor.track(live))
    assert [result.track for result in results] == [0, None, None, 0, 1, 2]
    assert [result.status for result in results[:3]] == ["ok", "no_face", "unreadable"]


def test_an_endless_stream_is_read_lazily(portraits, assessor):
    numbers = count()
    camera = (picture((portraits[0], 100)) for _ in numbers)
    assert [result.frame for result in islice(assessor.track(camera), 3)] == [0, 1, 2]
    assert next(numbers) == 3


def test_best_frames_are_apart_and_take_flat_memory():
    scores = np.random.default_rng(0).normal(size=6000)
    best = BestFrames(3, gap=2)
    tracemalloc.start()
    for n, value in enumerate(scores):
        result = Assessment("v", "ok", value, frame=n, time=n / 10, track=0)
        assert not list(best.add(result, np.ones(10_000, "u1")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = []
    for n in np.argsort(-scores)[:50]:
        expected += [n] if all(abs(n - other) >= 20 for other in expected) else []
    assert [result.frame for result, _ in best.finish()] == expected[:3] and peak < 300_000

    rising = BestFrames(3, gap=0.5)
    for n in range(30):
        list(rising.add(Assessment("v", "ok", n, frame=n, time=n / 10, track=0), None))
    assert [result.frame for result, _ in rising.finish()] == [29, 24, 19]
