"""``score calibration=`` compares new images with the calibration's, and says if they drifted."""

import json
import logging
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import fisher_exact

import fiqa_lab
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.calibration import NO_ALIGNER, Baseline, Calibration, reference_set
from fiqa_lab.data.likely_people import likely_people
from fiqa_lab.formats.baseline import baseline_of_old_bundle
from fiqa_lab.metrics.drift import effective_size, fisher_p_value
from fiqa_lab.metrics.targets import discard_threshold
from fiqa_lab.report.drift import DriftMonitor
from fiqa_lab.store.retired import load_calibration

SAMPLES = Path(__file__).parent / "formats"
STORED = [
    path
    for path in sorted([*SAMPLES.rglob("*.json"), *SAMPLES.glob("bundle/*.zip")])
    if path.suffix == ".zip" or '"match_threshold"' in path.read_text()
]


def simulated(rng, people, each=1, mean=0.0, spread=1.0):
    """Returns simulated scores, half of whose variance is the person's, and the images' paths."""
    own = np.repeat(rng.normal(size=people), each)
    scores = mean + spread * (own + rng.normal(size=people * each)) / np.sqrt(2)
    return scores, [f"p{person}/{n}.jpg" for person in range(people) for n in range(each)]


def calibrated(scores, paths):
    threshold = discard_threshold(scores, 0.1)
    size = effective_size(scores, threshold, likely_people(paths), np.nanvar(scores))
    baseline = Baseline(np.mean(~(scores >= threshold)), np.isnan(scores).mean(), size)
    reference = reference_set("simulated", scores)
    known = threshold, NO_ALIGNER, NO_ALIGNER, None, {"discard": 0.1}, None, [], reference
    return Calibration(*known, baseline=baseline)


def results(scores, paths, **fields):
    return [
        Assessment(path, "no_face") if np.isnan(score) else Assessment(path, "ok", score, **fields)
        for score, path in zip(scores, paths, strict=True)
    ]


def compare(calibration, assessments, **options):
    """Returns whether drift is found, and all that is said."""
    options = SimpleNamespace(**{"seed": 0, "best": False, "faces": "central"} | options)
    monitor = DriftMonitor(calibration, options)
    list(monitor.watch(map(calibration.decide, assessments)))
    message = monitor.message()
    return message.has_drifted, " ".join(message.paragraphs)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ((40, 1), (2000, 1)),
        ((500, 1), (25, 1)),
        ((15, 20), (500, 1)),
        ((500, 1), (12, 30)),
        ((500, 1), (3, 40)),
    ],
)
def test_the_same_population_seldom_raises_an_alarm(before, now, rng):
    alarms = [
        compare(calibrated(*simulated(rng, *before)), results(*simulated(rng, *now)))[0]
        for _ in range(40)
    ]
    assert sum(alarms) <= 1


def test_fishers_test_is_scipys(rng):
    for most in (3, 12, 100, 5000):
        for counts in rng.integers(most, size=(40, 2, 2)).tolist():
            expected = fisher_exact(counts).pvalue
            assert fisher_p_value(counts) == pytest.approx(expected, rel=1e-6, abs=1e-200)


def test_the_effective_size_is_that_of_the_textbook(rng):
    scores, paths = simulated(rng, 400, each=9)
    size = effective_size(scores, -1.3, likely_people(paths))
    assert size == pytest.approx(3600 / (1 + 8 * 0.5), rel=0.15)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["Ann_Lee_0001.jpg", "Ann_Lee_0002.jpg", "bo (1).png", "bo (2).png"], [[0, 0, 1, 1]]),
        (["17_1.jpg", "17_2.jpg", "18_1.jpg"], [[0, 0, 1]]),
        (["a/x.jpg", "a/y.jpg", "b/x.jpg"], [[0, 0, 1]]),
        (["101.jpg", "102.jpg", "201.jpg"], []),
        (["day/IMG_1.jpg", "day/IMG_2.jpg"], []),
        (["april/x.jpg", "april/y.jpg", "bo/x.jpg", "cy/x.jpg"], [[0, 0, 1, 2]]),
        (["2001/x.jpg", "2001/y.jpg", "2002/x.jpg"], [[0, 0, 1]]),
        (["ann/2027-01-01/x.jpg", "ann/2027-01-02/x.jpg", "bo/2027-01-01/x.jpg"], [[0, 0, 1]]),
        (["2027-01-01/ann/x.jpg", "2027-01-01/ann/y.jpg", "2027-01-01/bo/x.jpg"], [[0, 0, 1]]),
        (["day1/ann_1.jpg", "day2/ann_2.jpg", "day2/bo_1.jpg"], [[0, 0, 1]]),
    ],
)
def test_people_are_guessed_from_paths(paths, expected):
    assert [guess.tolist() for guess in likely_people(paths)] == expected


@pytest.mark.parametrize(
    ("sizes", "people"),
    [
        ([236, 3, 1, 2], 4),  # one much photographed person among others
        ([300] * 10, 10),
        ([200, 200, 200], 600),  # three cameras
        ([2000, 3, 1, 2], 2003),  # a main folder, and a few people's
    ],
)
def test_a_large_folder_is_a_person_only_among_people(sizes, people):
    paths = [f"f{folder}/{n}.jpg" for folder, size in enumerate(sizes) for n in range(size)]
    (guess,) = likely_people(paths)
    assert guess.max() + 1 == people


def test_a_calibration_on_a_few_people_does_not_rule_out_drift(rng):
    calibration = calibrated(*simulated(rng, 3, each=40))
    same = rng.choice(calibration.reference["quantiles"], 200)
    has_drifted, text = compare(calibration, results(same, map(str, range(200))))
    assert not has_drifted and "chosen on too few people" in text and "No drift" not in text


def test_a_significant_but_small_change_is_no_drift(rng):
    calibration = calibrated(*simulated(rng, 20000))
    has_drifted, text = compare(calibration, results(*simulated(rng, 20000, mean=-0.09)))
    assert not has_drifted and "At calibration: 10.0%. No drift" in text


def test_each_kind_of_change_is_named_with_its_true_figures(rng):
    before, paths = simulated(rng, 800)
    calibration = calibrated(before, paths)
    lower, _ = simulated(rng, 800, mean=-0.7)
    costs = {"cost_low_resolution": 2.0, "cost_blur": 1.0}
    _, text = compare(calibration, results(lower, paths, outputs=costs))
    assert f"rejected rose from 10.0% to {np.mean(lower < calibration.threshold):.1%}" in text
    assert f"median score fell from {np.median(before):.2f} to {np.median(lower):.2f}" in text
    assert (
        "wrong with the rejected images: low resolution (100% of them)." in text
        and "vary" not in text
    )
    _, text = compare(calibration, results(before + 0.7, paths, outputs=costs))
    assert "rejected fell" in text and "score rose" in text and "wrong with" not in text
    _, text = compare(calibration, results(before * 1.6, paths))
    assert "vary more" in text and "median" not in text
    _, text = compare(calibration, results(np.where(np.arange(800) % 10, before, np.nan), paths))
    assert "without a face or a score rose from 0.0% to 10.0%" in text and "no face found" in text
    black = [Assessment(path, "no_face", reasons=("dark",)) for path in paths]
    assert "darkness (100% of them)" in compare(calibration, black)[1]


def test_one_of_three_cameras_going_dark_is_found(rng):
    calibration = calibrated(*simulated(rng, 500))
    scores = np.concatenate([simulated(rng, 200, mean=mean)[0] for mean in (0, -2, 0)])
    paths = [f"camera {n // 200}/IMG_{n}.jpg" for n in range(600)]
    assert compare(calibration, results(scores, paths))[0]
    scores = np.concatenate([simulated(rng, 25, mean=mean)[0] for mean in (0, -6)])
    assert compare(calibration, results(scores, paths[:50]))[0]  # It fails halfway through a day.


@pytest.mark.parametrize(
    "path",
    [
        "week/2027-01-0{day}/{n}z.jpg",
        "2027/01/0{day}/IMG_{n}.jpg",
        "C:\\in\\0{day}.01.2027\\{n}.jpg",
        "in/{day} Jan 2027/visitor{n}x.jpg",
        "in/Batch {day}/photo ({n}).jpg",
        "in/IMG_2027010{day}_{n}.jpg",
    ],
)
@pytest.mark.parametrize(("means", "each"), [((0, 0, 0, 0, -2, -2, -2), 40), ((0, -3, -3), 15)])
def test_days_are_not_taken_for_people(path, means, each, rng):
    calibration = calibrated(*simulated(rng, 300))
    scores = np.concatenate([simulated(rng, each, mean=mean)[0] for mean in means])
    paths = [path.format(day=1 + n // each, n=n) for n in range(len(scores))]
    found = compare(calibration, results(scores, paths))
    assert found[0] and found == compare(calibration, results(scores, map(str, range(len(paths)))))


@pytest.mark.parametrize("folders", [3, 7, 20])
def test_folders_that_hide_a_change_are_said_to_count_as_people(folders, rng):
    calibration = calibrated(*simulated(rng, 300))
    scores = rng.normal(np.repeat(np.where(np.arange(folders) < 3, -3, 0), 40))
    paths = [f"town{n // 40}/{n}.jpg" for n in range(len(scores))]
    has_drifted, text = compare(calibration, results(scores, paths))
    assert not has_drifted and "counted the images in one folder" in text
    assert "there is drift" in text and "batch_1" in text
    assert compare(calibration, results(scores, [p.replace("town", "batch_") for p in paths]))[0]


def test_a_handful_a_video_and_a_burst_say_nothing(rng):
    calibration = calibrated(*simulated(rng, 500))
    poor = rng.normal(-4, 1, 600)
    frames = [Assessment("v.mp4", "ok", s, frame=n, track=n // 200) for n, s in enumerate(poor)]
    empty_frames = [Assessment("v.mp4", "no_face", frame=n) for n in range(600, 900)]
    burst = np.repeat(poor[:4], 100) + rng.normal(0, 0.02, 400)
    for batch in (
        results(poor[:8], "abcdefgh"),
        frames + empty_frames,
        results(burst, [f"{n}.jpg" for n in range(400)]),
    ):
        has_drifted, text = compare(calibration, batch)
        assert not has_drifted and "too few" in text and "folder" not in text
    crowd = [replace(frame, track=frame.frame // 10) for frame in frames]
    assert compare(calibration, crowd)[0] and not compare(calibration, crowd, best=True)[0]


def test_faces_in_the_background_do_not_count(rng):
    scores, paths = simulated(rng, 300)
    batch = results(scores, paths, face=0) + results(scores - 3, paths, face=1)
    has_drifted, text = compare(calibrated(scores, paths), batch, faces="all")
    assert not has_drifted and "10.0% of 300 images" in text


def test_a_threshold_that_was_edited_by_hand_is_no_drift(rng):
    scores, paths = simulated(rng, 1000)
    calibration = replace(calibrated(scores, paths), threshold=float(np.median(scores)))
    has_drifted, text = compare(calibration, results(scores, paths))
    assert not has_drifted and "At calibration: about 50.0%" in text


@pytest.mark.parametrize("path", STORED, ids=lambda path: str(path.relative_to(SAMPLES)))
def test_every_stored_calibration_and_bundle_serves(path):
    calibration = load_calibration(path)
    same = np.random.default_rng(0).choice(calibration.reference["quantiles"], 400)
    same[: round(400 * (calibration.baseline.failed or 0))] = np.nan
    paths = [f"{n}.jpg" for n in range(400)]
    has_drifted, text = compare(
        calibration, results(np.random.default_rng(0).permutation(same), paths)
    )
    assert not has_drifted and "At calibration" in text
    if calibration.baseline.effective_size >= 10:
        assert compare(calibration, results(calibration.threshold - 1 - same**2, paths))[0]


def test_format_1_counted_its_failures_apart():
    baseline = load_calibration(SAMPLES / "1/calibration.json").baseline
    assert (baseline.rejected, baseline.failed) == pytest.approx((61 / 160, 19 / 160))


@pytest.mark.parametrize("count", [5, 30, 90, 3000])
def test_an_old_bundle_never_overstates_its_size(count, rng):
    scores = rng.normal(size=count).astype("f4")
    manifest = {"threshold": 0.0, "target": {"fnmr": 0.01}, "reference": reference_set("", scores)}
    baseline = baseline_of_old_bundle(manifest)
    assert min(count, 100) / 2 <= baseline.effective_size <= count
    assert baseline.failed is None
    assert baseline.rejected == pytest.approx(np.mean(scores < 0), abs=0.005 + 1 / count)


def test_the_command_a_bundle_and_python_agree(run, refused, rng, caplog):
    for folder, level in (("old", 150), ("same", 150), ("dark", 90)):
        Path(folder).mkdir()
        for number, grey in enumerate(rng.normal(level, 25, 80).clip(0, 250)):
            pixels = (grey + rng.integers(0, 5, (8, 8, 3))).astype("uint8")
            Image.fromarray(pixels).save(f"{folder}/{number}.png")
    greys = "scorer=bundle", f"scorer.bundle.path={SAMPLES / 'bundle/1.zip'}"
    run("calibrate", "input=old", *greys, "target.discard=0.1", "out=gate.json")
    run("export", "calibration=gate.json", "out=gate.zip")
    for gate in ("gate.json", "gate.zip"):
        printed = run("score", "input=dark", f"calibration={gate}", "overwrite=true")
        rejected = 1 - pd.read_csv("scores.csv")["accept"].mean()
        with caplog.at_level(logging.WARNING, "fiqa_lab"):
            caplog.clear()
            fiqa_lab.score("same", calibration=gate)
            assert not caplog.messages
            fiqa_lab.score("dark", calibration=gate)
        (warning,) = caplog.messages
        assert f"rose from 10.0% to {rejected:.1%}" in warning and warning in " ".join(
            printed.split()
        )
    for number, path in enumerate(sorted(Path("dark").iterdir())):
        Path("towns", "abcd"[number % 4]).mkdir(parents=True, exist_ok=True)
        path.rename(Path("towns", "abcd"[number % 4], path.name))
    with caplog.at_level(logging.WARNING, "fiqa_lab"):
        fiqa_lab.score("towns", calibration="gate.json")
    assert "If each shows a different person, there is drift" in caplog.messages[-1]
    with zipfile.ZipFile("gate.zip") as bundle:
        stored = json.loads(bundle.read("gate.json"))["baseline"]
    content = json.loads(Path("gate.json").read_text())
    assert stored == content["baseline"]
    content["baseline"]["effective_size"] = 0
    Path("gate.json").write_text(json.dumps(content))
    assert "impossible" in refused("score", "input=dark", "calibration=gate.json")
