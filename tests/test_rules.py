"""A gate's rules, and the reasons for its rejections, wherever a gate decides."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab import Assessor, cli
from fiqa_lab.components.measure import COMPONENT_NAMES
from fiqa_lab.core.advice import DEFAULT_ADVICE, RULE_ADVICE
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.calibration import Baseline, reference_set
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.framing import Framing, Scene
from fiqa_lab.core.rejections import rejection_reasons
from fiqa_lab.core.rules import COMPONENT_REASONS, RULE_NAMES, broken_rules
from fiqa_lab.errors import UserError
from fiqa_lab.formats import calibration as calibration_format
from fiqa_lab.report.wording import FAULT_NAMES
from fiqa_lab.studies.results import Results

PROJECT = Path(__file__).parents[1]
QUICK = "erc.resamples=0", "erc.shuffles=0", "report.faces=false", "costs=never"
RULES = {"max_faces": 1, "min_margin": 0, "min_eye_distance": 32, "max_roll": 20, "HeadPoseYaw": 40}
# What is done to a portrait, with the rule that it then breaks and the reason that is given.
FAULTS = {
    "two": ("max_faces", "several_faces"),
    "behind": ("max_faces", "several_faces"),
    "chin": ("min_margin", "out_of_frame"),
    "side": ("min_margin", "out_of_frame"),
    "small": ("min_eye_distance", "too_far"),
    "tilted": ("max_roll", "tilted"),
    "sideways": ("max_roll", "sideways"),
}


def tilted(image, degrees):
    return np.array(Image.fromarray(image).rotate(degrees, Image.BICUBIC))


def altered(portrait, other):
    """Returns a portrait of 400 pixels, as it is, blurred, and with each of ``FAULTS``."""
    behind = portrait.copy()
    behind[:110, :100] = other[50:270:2, 100:300:2]
    return {
        "good": portrait,
        "soft": cv2.blur(portrait, (3, 3)),
        "blurred": cv2.blur(portrait, (15, 15)),
        "two": np.hstack([portrait, other]),
        "behind": behind,
        "chin": portrait[:265],
        "side": portrait[:, 165:],
        "small": cv2.resize(portrait, (110, 110), interpolation=cv2.INTER_AREA),
        "tilted": tilted(portrait, 32),
        "sideways": np.rot90(portrait),
    }


@pytest.fixture(scope="module")
def made(tmp_path_factory, portraits):
    """A folder with ``photos`` of two people, and their ``gate.json`` and ``gate.zip``."""
    root = tmp_path_factory.mktemp("rules")
    photos = root / "photos"
    photos.mkdir()
    first, second = (cv2.resize(portrait, (400, 400)) for portrait in portraits[:2])
    for person, pair in enumerate([(first, second), (second, first)]):
        for name, image in altered(*pair).items():
            Image.fromarray(image).save(photos / f"{name}_{person}.png")
    Image.new("RGB", (99, 99), "grey").save(photos / "empty_0.png")
    # 14 of the 21 images break a rule and one has no face, so this leaves two to the threshold.
    settings = "rules=enrolment", "rules.headposeyaw=40", "target.discard=0.81"
    cli.main(["calibrate", f"input={photos}", *settings, f"out={root}/gate.json"])
    cli.main(["export", f"calibration={root}/gate.json", f"out={root}/gate.zip"])
    return root


@pytest.fixture(scope="module")
def gate(made):
    return Assessor.load(made / "gate.zip")


@pytest.fixture(scope="module")
def results(made, gate):
    return {result.image: result for result in gate.stream(made / "photos")}


def kind_of(name):
    return name.partition("_")[0]


def test_each_rule_catches_its_fault_and_says_what_to_do(gate, results):
    assert gate.describe()["rules"] == RULES
    for name, result in results.items():
        kind = kind_of(name)
        assert result.accept == (kind in ("good", "soft")), name
        assert result.face_count == {"two": 2, "behind": 2, "empty": 0}.get(kind, 1), name
        assert result.advice == tuple(DEFAULT_ADVICE[reason] for reason in result.reasons)
        assert bool(result.advice) != result.accept
        if kind in FAULTS:
            assert (result.broken_rules[0], result.reasons[0]) == FAULTS[kind], name
        else:
            assert not result.broken_rules, name
    assert results["empty_0.png"].reasons == ("no_face",)
    assert gate.assess(b"not a picture").reasons == ("unreadable",)


def test_the_calibration_counts_rejections_by_rules_in_its_target(made, results):
    calibration = calibration_format.load(made / "gate.json")
    (everyone,) = calibration.effects
    assert everyone["discard"] == calibration.baseline.rejected == pytest.approx(17 / 21)
    assert (everyone["rules_share"], everyone["failed"]) == (pytest.approx(14 / 21), 1)
    lowest_accepted = min(result.score for result in results.values() if result.accept)
    assert calibration.threshold == pytest.approx(lowest_accepted, abs=1e-4)


@pytest.mark.parametrize("file", ["gate.json", "gate.zip"])
def test_score_decides_as_the_bundle_does(made, results, file):
    table = fiqa_lab.score(made / "photos", calibration=made / file, cache=True)
    assert list(table["accept"]) == [result.accept for result in results.values()]
    assert list(table["face_count"]) == [result.face_count for result in results.values()]
    for column in ("reasons", "broken_rules"):
        assert list(table[column]) == [";".join(getattr(each, column)) for each in results.values()]


def test_audits_of_the_photographs_and_of_the_log_count_the_rules(made, results, run, refused):
    names = list(results)
    team = pd.Series(["a" if kind_of(name) in ("two", "good") else "b" for name in names])
    pd.DataFrame({"image": names, "team": team}).to_csv("labels.csv", index=False)
    rejected = pd.Series([not result.accept for result in results.values()])
    bundle = f"calibration={made}/gate.zip"
    log = fiqa_lab.score(made / "photos", calibration=made / "gate.zip")
    log.to_csv("log.csv", index=False)
    log.drop(columns="broken_rules").to_csv("decisions.csv", index=False)
    log.drop(columns=["broken_rules", "accept"]).to_csv("bare.csv", index=False)
    of_log = "dataset=scores", "dataset.attributes=labels.csv", "groups=[team]"
    of_photos = "dataset=table", f"dataset.root={made}/photos", "groups=[team]", "recognizer=tiny"
    for out, words in {
        "photos": (*of_photos, "dataset.path=labels.csv", bundle),
        "log": (*of_log, "dataset.path=log.csv"),
        "decisions": (*of_log, "dataset.path=decisions.csv", bundle),
    }.items():
        printed = " ".join(run("eval", *words, *QUICK, f"out={out}").split())
        assert "together with the rules rejects 81%" in printed
        study = Results.load(Path(out))
        gaps = study.where("gaps", set_by="calibration")
        assert list(gaps["rate"]) == pytest.approx(list(rejected.groupby(team).mean()))
        reasons = study.where("reasons", set_by="calibration", group="a")
        assert dict(zip(reasons["reason"], reasons["rejected"], strict=True)) == {
            "several_faces": 2
        }
    scores = Results.load(Path("photos")).where("scores")
    assert list(scores["broken_rules"].fillna("")) == list(log["broken_rules"])
    assert "does not say which" in refused("eval", *of_log, "dataset.path=bare.csv", bundle)


def test_a_fixed_threshold_has_its_error_rates_measured_with_the_rules(run, people):
    data = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "erc.starting_fnmr=0.3"
    run("calibrate", *data, "target.threshold=-1000", "rules.max_roll=20", "erc.resamples=0")
    calibration = calibration_format.load(Path("calibration.json"))
    assert (calibration.threshold, calibration.rules) == (-1000, {"max_roll": 20})
    decisions = fiqa_lab.score(people, calibration="calibration.json")
    everyone = calibration.effects[0]
    assert 0 < everyone["discard"] == pytest.approx(1 - decisions["accept"].mean())

    # The same pairs, counted by hand.
    vectors = fiqa_lab.embed(people, recognizer="tiny")
    assert list(vectors.names) == list(decisions["image"])
    unit = vectors.embeddings / np.linalg.norm(vectors.embeddings, axis=1, keepdims=True)
    person = decisions["image"].str[:2].to_numpy()
    kept = decisions["accept"].to_numpy(bool)
    is_counted = np.triu(person[:, None] == person, 1) & kept[:, None] & kept
    errors = (unit @ unit.T)[is_counted] <= calibration.match_threshold + 1e-6
    assert everyone["fnmr_after"] == pytest.approx(errors.mean())


def test_a_gate_without_rules_still_names_a_face_that_is_out_of_frame(made):
    strict = Assessor.load(made / "gate.zip")
    strict.calibration = replace(strict.calibration, rules={}, threshold=1000)
    for name in ("side_0.png", "side_1.png"):
        reasons = strict.assess(made / "photos" / name).reasons
        assert reasons[0] == "out_of_frame" and "pose" not in reasons


def test_a_face_that_was_found_elsewhere_keeps_the_rules_too(made, gate, results):
    for name in ("good_0.png", "two_0.png", "small_0.png"):
        ours = results[name]
        given = gate.assess(made / "photos" / name, face=ours.landmarks)
        assert (given.face_count, given.broken_rules) == (ours.face_count, ours.broken_rules)


def test_the_best_frame_is_one_that_keeps_the_rules(made, gate):
    frames = [np.array(Image.open(made / f"photos/{name}_0.png")) for name in ("behind", "blurred")]
    lenient = Assessor.load(made / "gate.zip")
    lenient.calibration = replace(gate.calibration, threshold=-1000)
    of_subject = [result for result in lenient.track(frames) if result.face == 0]
    assert of_subject[0].score > of_subject[1].score and not of_subject[0].accept
    best = [result for result, _ in lenient.best_frames(frames) if result.face == 0]
    assert [(result.frame, result.accept) for result in best] == [(1, True)]


def test_yunet_sees_a_tilt_and_a_bundle_holds_the_mesh(shared, made, run):
    settings = "aligner=yunet", "rules.max_roll=20", "rules.MouthClosed=1", "target.threshold=-1000"
    run("calibrate", f"input={made}/photos/good_0.png", *settings)
    run("export", "calibration=calibration.json", "out=gate.zip")
    assert "components/mesh.tflite" in zipfile.ZipFile("gate.zip").namelist()
    gate = Assessor.load("gate.zip")
    for person in (0, 1):
        portrait = np.array(Image.open(made / f"photos/good_{person}.png"))
        found = [gate.assess(tilted(portrait, degrees)) for degrees in (-32, -5, 5, 32, 180)]
        assert [result.accept for result in found] == [False, True, True, False, False]
        assert all(result.components["MouthClosed"] > 1 for result in found)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rules=enrollment"], "Did you mean 'enrolment'"),
        (["rules.max_face=1"], "Did you mean 'max_faces'"),
        (["rules.max_faces=0"], "from 1 to"),
        (["rules.HeadPoseYaw=true"], "lowest rating"),
        (["rules=enrolment", "aligner=none"], "Rules need a detected face"),
        (["rules=enrolment"], "break max_faces"),
        (["rules.min_eye_distance=900"], "Every face breaks a rule"),
        (["target.discard=null", "target.threshold=1000"], "rejects every image"),
    ],
)
def test_rules_that_cannot_work_are_refused(made, refused, words, message):
    assert message in refused("calibrate", f"input={made}/photos", "target.discard=0.2", *words)
    assert not Path("calibration.json").exists()


def test_only_calibrate_takes_rules(refused):
    assert "Give them to calibrate" in refused("export", "rules=enrolment", "out=gate.zip")


@pytest.mark.parametrize("rules", [{"max_smile": 1}, {"max_roll": "20"}, {"EyesOpen": 50}])
def test_a_bundle_with_a_rule_that_cannot_be_applied_is_refused(made, rules):
    with zipfile.ZipFile(made / "gate.zip") as source, zipfile.ZipFile("edited.zip", "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            if name == "gate.json":
                content = json.dumps(json.loads(content) | {"rules": rules})
            copy.writestr(name, content)
    with pytest.raises(UserError, match="damaged"):
        Assessor.load("edited.zip")


def test_the_stored_sample_keeps_its_rules():
    calibration = calibration_format.load(PROJECT / "tests/formats/6/rules.json")
    assert calibration.rules == RULES and calibration.baseline.by_rules_alone > 0
    assert calibration_format.load(PROJECT / "tests/formats/5/calibration.json").rules == {}


def test_the_framing_of_a_face_worked_by_hand():
    # The eyes are 90 apart, and the mouth is 100 below them. The face is 190 wide, from y = 30.
    points = [(155, 100), (245, 100), (200, 150), (165, 200), (235, 200)]
    face = Face(np.array([0, 0, 1, 1, 1, *np.ravel(points)], float))
    assert Framing.of(face, Scene(400, 400, 1)) == pytest.approx((1, 30 / 190, 90, 0, False))
    assert Framing.of(face, Scene(400, 257, 1)).margin == pytest.approx(-38 / 190)
    assert Framing.of(face, Scene(400, 257, 1)).has_slipped_out
    # A rule that cannot be measured is broken.
    unknown = broken_rules({"max_faces": 1, "EyesOpen": 1}, face, Scene(400, 400, None), {})
    assert list(unknown) == ["max_faces", "EyesOpen"]


@pytest.mark.parametrize(
    ("shortfall", "costs", "expected"),
    [
        (0.1, {"blur": 0.3, "pose": 0.2}, ("blur",)),
        (0.4, {"blur": 0.3, "pose": 0.2}, ("blur", "pose")),
        (0.1, {"blur": 0.6, "pose": 0.9, "noise": 0.3}, ("pose", "blur")),
        (3.0, {"blur": 0.3}, ("low_quality",)),
        (0.1, {"dark": 0.4, "blur": 0.02}, ("low_quality",)),  # which may be only dark skin
        (0.1, {"dark": 0.8}, ("dark",)),
        (0.1, {}, ("low_quality",)),
    ],
)
def test_reasons_are_judged_against_the_threshold(shortfall, costs, expected):
    outputs = {f"cost_{fault}": cost for fault, cost in costs.items()}
    result = Assessment("a", "ok", score=1 - shortfall, outputs=outputs)
    assert rejection_reasons(result, 1, [], has_slipped_out=False) == expected
    passing = replace(result, score=1)
    assert rejection_reasons(passing, 1, ["tilted"], has_slipped_out=False) == ("tilted",)


def test_an_edited_threshold_keeps_the_share_of_the_rules():
    reference = reference_set("even", np.linspace(0, 1, 1001))
    baseline = Baseline(rejected=0.4, failed=0, effective_size=1000, by_rules_alone=0.2)
    assert baseline.at_threshold(0.2, reference) is baseline
    # The rules rejected a quarter of the faces that passed.
    assert baseline.at_threshold(0.6, reference).rejected == pytest.approx(0.6 + 0.4 / 4)


def test_the_sentences_can_be_replaced(made, caplog):
    sentence = "Gehen Sie näher an die Kamera."
    Path("de.json").write_text(json.dumps({"too_far": sentence}, ensure_ascii=False), "utf-8")
    gate = Assessor.load(made / "gate.zip", advice="de.json")
    assert gate.assess(made / "photos/small_0.png").advice[0] == sentence
    assert "stay in English: blur" in caplog.text
    for wrong, message in [({"too_fra": "x"}, "too_far"), ({"blur": " "}, "must be a sentence")]:
        with pytest.raises(UserError, match=message):
            Assessor.load(made / "gate.zip", advice=wrong)


def test_every_rule_and_reason_has_its_words():
    assert set(COMPONENT_REASONS) == set(COMPONENT_NAMES)
    assert (
        {*COMPONENT_REASONS.values(), *RULE_ADVICE} <= FAULT_NAMES.keys() <= DEFAULT_ADVICE.keys()
    )
    manual = (PROJECT / "docs/rules.md").read_text()
    assert all(f"`{name}`" in manual for name in RULE_NAMES)
    assert all(f"| `{reason}` | {text} |" in manual for reason, text in DEFAULT_ADVICE.items())
