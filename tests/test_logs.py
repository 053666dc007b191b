"""A gate's log is audited without images or pairs, at the threshold that is in service."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fiqa_lab import UserError, config
from fiqa_lab.builder.in_service import threshold_in_service
from fiqa_lab.builder.parts import Builder
from fiqa_lab.data.readers import scores
from fiqa_lab.data.score_tables import write_chunks
from fiqa_lab.metrics.cells import Cells
from fiqa_lab.studies.results import Results

BUNDLE = Path(__file__).parent / "formats/bundle/1.zip"  # scorer grey, from 0 to 255; threshold 100
LOG = "dataset=scores", "dataset.path=log.csv"
AUDIT = "eval", *LOG, "groups=[sex]", "erc.shuffles=19"


@pytest.fixture
def log():
    """A simulated vendor's log of 200 people with three attempts each. Women score lower."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(200), 3)
    quality = (rng.normal(60, 12, 200)[person] + rng.normal(0, 5, 600) - 12 * (person % 2)).round()
    quality[::40] = np.nan
    return pd.DataFrame(
        {
            "User ID": [f"{number:04}" for number in person],
            "sex": np.where(person % 2, "female", "male"),
            "age": 20 + person % 50,
            "face_quality": quality,
            "result": np.where(quality >= 45, "Accepted", "Rejected"),
            "reason": np.select(
                [quality < 35, quality < 45], ["Too dark, blur", "low quality"], ""
            ),
        }
    )


def prepared(table, *words):
    """Returns the data set, the audited threshold and the notes, without running the study."""
    table.to_csv("log.csv", index=False)
    checked = config.configure("eval", config.parse_overrides([*LOG, *words]))
    builder = Builder(checked.cfg)
    dataset = builder.dataset()
    audited, notes = threshold_in_service(builder, builder.combinations(dataset), checked.options)
    return dataset, audited and audited.threshold, " ".join([*dataset.notes, *notes])


def refusal(table, *words):
    with pytest.raises(UserError) as error:
        prepared(table, *words)
    return str(error.value)


def test_a_vendors_log_from_the_command_to_mlflow(log, run, refused, mlflow, monkeypatch):
    monkeypatch.setattr("fiqa_lab.pipeline.pipeline.Pipeline.run", None)  # no network may run
    log.to_csv("log.csv", index=False)
    printed = run(*AUDIT, "threshold=45", "out=audit")
    study = Results.load(Path("audit"))
    rejected = log["result"] == "Rejected"
    gaps = study.where("gaps", set_by="calibration").set_index("group")
    assert gaps["rate"].to_dict() == pytest.approx(rejected.groupby(log["sex"]).mean().to_dict())
    assert set(gaps["threshold"]) == {45} and list(gaps["people"]) == [100, 100]
    assert gaps.at["female", "p_value"] <= 0.05
    everyone = study.where("verification", attribute="all").iloc[0]
    assert list(everyone[["recognizer", "mated", "non_mated", "failed"]]) == ["none", 0, 0, 15]
    why = study.where("reasons", set_by="calibration", attribute="all").set_index("reason")
    counts = log["reason"].value_counts()
    expected = {"too_dark": counts["Too dark, blur"], "failed": 15, "none": counts["low quality"]}
    assert why["rejected"].to_dict() == expected

    page = re.sub(r"data:[^\"']+", "", Path("audit/report.html").read_text())
    params = json.dumps([tracked.data.params for tracked in mlflow.runs()])
    assert "arcface" not in (printed + page + params).lower() and "image/jpeg" not in page
    assert "too dark" in page and "too dark" not in printed  # listed, but not taken as the cause
    run(*AUDIT, "dataset.score=result", "report.faces=false", "out=audits/decisions")
    assert Results.load(Path("audits/decisions")).tables["score_gaps"].empty
    assert "Recognisers" not in page and "No recogniser" not in printed + page
    shutil.copytree("audit", "audits/scores")
    assert f"rejects {rejected.mean():.1%} of all" in run("compare", "input=audits")
    compared = pd.read_csv("comparison/table.csv")
    assert list(compared["study"]) == ["decisions"] * 2 + ["scores"] * 2
    assert list(compared["rate"]) == pytest.approx(2 * list(gaps["rate"]))
    assert "done already" in run(*AUDIT, "threshold=45", "out=audit", "reuse=true")
    log.assign(face_quality=log["face_quality"] + 0.5).to_csv("log.csv", index=False)
    assert "differs" in refused(*AUDIT, "threshold=45", "out=audit", "reuse=true")
    assert "The log's labels are: sex, age" in refused("eval", *LOG)


def test_our_own_table_gives_the_audit_that_its_images_give(run, people):
    run("calibrate", f"input={people}", "target.discard=0.3", "out=gate.json")
    run("score", f"input={people}", "calibration=gate.json", "out=log.csv")
    shared = "groups=[team]", "calibration=gate.json", "report.faces=false", "erc.shuffles=19"
    run("eval", *LOG, f"dataset.attributes={people}/identities.csv", *shared, "out=log")
    images = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "erc.resamples=0"
    run("eval", *images, *shared, "out=images")
    for name in ("gaps", "reasons"):
        from_log, from_images = (
            pd.read_csv(f"{out}/{name}.csv").filter(regex="^(?!recog|align|p_value|ratio_|verdict)")
            for out in ("log", "images")
        )
        assert len(from_log)
        pd.testing.assert_frame_equal(from_log, from_images, atol=1e-5)


@pytest.mark.parametrize("suffix", ["csv.gz", "tsv", "parquet", "feather", "json", "jsonl"])
def test_every_format_that_score_writes(suffix):
    table = pd.DataFrame(
        {
            "image": ["007", "=a.jpg", "=a.jpg", "b.jpg", "v.mp4", "v.mp4"],
            "status": ["ok", "ok", "ok", "no_face", "ok", "ok"],
            "score": [0.1 + 0.2, 2, 9, np.nan, 1, 3],
            "frame": pd.array([None, None, None, None, 0, 1], "Int64"),
            "face": pd.array([0, 0, 1, None, 0, 0], "Int64"),
            "accept": [False, True, True, False, False, True],
            "scorer": "swift",
            "reasons": ["blur;dark", "", "", "dark", "", ""],
        }
    )
    write_chunks([table], Path(f"log.{suffix}"))
    dataset = scores.read(f"log.{suffix}")
    assert list(dataset.images["image"]) == ["007", "=a.jpg", "b.jpg", "v.mp4"]
    np.testing.assert_array_equal(dataset.log.only_scores, [0.1 + 0.2, 2, np.nan, 3])
    assert list(dataset.log.accepted) == [0, 1, 0, 1] and dataset.log.status[2] == "no_face"
    assert list(dataset.log.reasons) == ["blur;dark", "", "dark", ""]


def test_an_untidy_file_reads_as_a_clean_one(log):
    log = log.assign(face_quality=log["face_quality"] + 0.25)
    clean, _, _ = prepared(log)
    text = log.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    header, _, rows = text.partition("\n")
    text = f"Quality log, March\n\n{header}\n;;(years);(0-100);;\n{rows};;;;;\n{header}\n---\n"
    Path("untidy.csv").write_text(text + "Total;;;31000;;\n")
    with pytest.raises(UserError, match="line 608: this row sums up the others"):
        scores.read("untidy.csv")
    Path("untidy.csv").write_text(text, "utf-8-sig")
    untidy = scores.read("untidy.csv")
    pd.testing.assert_frame_equal(untidy.log.scores, clean.log.scores)
    assert untidy.images.drop(columns="image").equals(clean.images.drop(columns="image"))


def test_lower_is_better(log):
    reverse = log.assign(face_quality=100 - log["face_quality"])
    assert "dataset.lower_is_better=true" in refusal(reverse, "threshold=55")
    for setting in ("true", "[Face_Quality]"):
        dataset, threshold, _ = prepared(
            reverse, "threshold=55", f"dataset.lower_is_better={setting}"
        )
        assert list(dataset.log.only_scores >= threshold) == list(log["result"] == "Accepted")


def test_numbers_that_stand_for_failures_are_no_scores():
    status = ["ok", "No face", "ok", "low_quality"]
    table = pd.DataFrame({"score": [5, 0, -1, 9], "status": status})
    dataset, _, notes = prepared(table, "dataset.lower_is_better=true")
    np.testing.assert_array_equal(dataset.log.only_scores, [-5, np.nan, np.nan, -9])
    assert "could not be scored: 2" in notes
    dataset, _, _ = prepared(pd.DataFrame({"score": [-2, -1, 0]}))
    assert list(dataset.log.only_scores) == [-2, -1, 0]


def test_minus_one_among_other_negative_scores_is_never_taken_silently(log):
    quality = log["face_quality"].fillna(-1)
    for stray in ([-3.2], [-2] * 12):  # an odd score, and a second code for a failure
        table = pd.DataFrame({"score": [*quality, *stray]})
        assert "15 rows have a score of exactly -1" in refusal(table)
    for setting, failures in (("true", 15), ("false", 0)):
        dataset, _, _ = prepared(table, f"dataset.minus_one_is_failure={setting}")
        assert np.isnan(dataset.log.only_scores).sum() == failures
    dataset, _, _ = prepared(table.assign(status=np.where(table["score"] == -2, "error", "ok")))
    assert np.isnan(dataset.log.only_scores).sum() == 27
    signed = np.random.default_rng(0).normal(0, 2, 2000)
    for decimals in (0, 1, 2):
        dataset, _, notes = prepared(pd.DataFrame({"score": signed.round(decimals)}))
        assert not np.isnan(dataset.log.only_scores).any() and "counts as a real score" in notes
    assert "exactly -1" in refusal(pd.DataFrame({"score": [*signed, *[-1] * 20]}))


@pytest.mark.parametrize(
    ("rejected", "accepted", "expected"),
    [
        (-5.6391, -5.624382973, "-5.63"),
        (0.2899, 0.29, "0.29"),
        (55.37, 54.81, "55"),
        (1, -0.4, "0"),
    ],
)
def test_a_threshold_from_decisions_is_a_short_number(rejected, accepted, expected):
    table = pd.DataFrame({"score": [rejected, accepted], "accepted": [0, 1]})
    dataset, threshold, notes = prepared(table, f"dataset.lower_is_better={accepted < rejected}")
    assert notes.endswith(f"It is {expected}.")
    assert list(dataset.log.only_scores >= threshold) == [False, True]


def test_a_reason_keeps_its_name_only_if_three_people_have_it():
    texts = ["Ticket for Jane Doe; blur"] * 3 + ["code 17"] * 3 + ["Eyes covered"] * 3 + [""]
    table = pd.DataFrame({"image": list("abcdefghij"), "score": range(10), "reason": texts})
    people = list("jjjklmnopq")

    def names(table, *words):
        return list(prepared(table, *words)[0].log.reasons[::3])

    expected = ["other_faults;blur", "code_17", "eyes_covered", ""]
    assert names(table.assign(user=people)) == expected
    assert names(table.assign(user=["", "", "", *people[3:]])) == expected
    table[["image"]].assign(identity=people).to_csv("labels.csv", index=False)
    assert names(table, "dataset.attributes=labels.csv") == expected
    assert names(table.assign(user=list("jjjklmnnoq")))[2] == "other_faults"
    # Without people, any three rows may be one person's.
    assert names(table) == ["other_faults;blur", "other_faults", "eyes_covered", ""]
    assert "With a column identity" in prepared(table)[2]


def test_doubtful_columns_are_asked_about(log):
    two = log.assign(match_score=0.5)
    assert "several columns of scores: face_quality, match_score" in refusal(two)
    both = "dataset.score=[face_quality,match_score]"
    assert list(prepared(two, both)[0].log.scores) == ["face_quality", "match_score"]
    assert "one kind of score" in refusal(two, both, "threshold=45")
    unnamed = log.rename(columns={"face_quality": "fq"}).drop(columns="result")
    assert "These hold numbers: user id, age, fq" in refusal(unnamed)
    badge = log.rename(columns={"User ID": "badge_id"})
    assert "dataset.identity=badge_id" in refusal(badge)
    assert prepared(badge, "dataset.identity=badge_id")[0].images["identity"].nunique() == 200
    assert "each is taken as one person" in prepared(badge, "dataset.identity=none")[2]


def test_a_name_that_is_logged_twice():
    names = ["a.jpg", "a.jpg", "selfie.jpg", "selfie.jpg", "selfie.jpg"]
    table = pd.DataFrame({"image": names, "score": [1, 1, 2, 2, 3]})
    Path("labels.csv").write_text("image,sex\nall/a.jpg,f\nall/selfie.jpg,m\n")
    dataset, _, notes = prepared(table, "dataset.attributes=labels.csv")
    assert list(dataset.log.only_scores) == [1, 2, 2, 3] and "left out: 1" in notes
    assert list(dataset.images["sex"]) == list("fmmm")
    assert list(dataset.person_numbers()) == [0, 1, 1, 1]
    assert len(prepared(table.assign(identity=list("vwxyz")))[0]) == 5


def test_the_logged_decisions_give_and_check_the_threshold(log):
    assert prepared(log)[1] == 45
    message = refusal(log, "threshold=50")
    stricter = log["face_quality"].between(45, 49).sum()
    assert f"rejects {stricter} that the gate accepted" in message and "best is 45" in message
    assert prepared(log, "threshold=50", "dataset.decision=none")[1] == 50

    log.loc[log["face_quality"].idxmax(), "result"] = "Rejected"
    _, threshold, notes = prepared(log)
    assert threshold == 45 and "accepts 1 that the gate rejected" in notes
    log.loc[log["age"] > 60, "result"] = "Rejected"  # a further rule
    assert "dataset.score=result" in refusal(log)
    dataset, threshold, _ = prepared(log, "dataset.score=result")
    assert list(dataset.log.only_scores >= threshold) == list(log["result"] == "Accepted")
    flags = pd.DataFrame({"sex": ["f", "m"], "rejected": [1, 0]})
    assert list(prepared(flags)[0].log.only_scores) == [0, 1]


def test_a_log_of_only_accepted_rows_clears_no_gate(log):
    accepted = log[log["result"] == "Accepted"]
    assert "only the photographs that were accepted" in refusal(accepted, "threshold=45")
    _, threshold, notes = prepared(accepted)
    assert threshold is None and "cannot show whom the gate rejects" in notes
    assert "rejects every row" in refusal(log, "threshold=450")


def test_a_calibration_must_be_for_the_logs_scorer(monkeypatch):
    monkeypatch.setattr("fiqa_lab.formats.bundle.CpuNetwork", None)  # no network may be loaded
    table = pd.DataFrame({"score": [90, 100, 110]})
    gate = f"calibration={BUNDLE}"
    assert prepared(table.assign(scorer="grey", aligner="none"), gate)[1] == 100
    assert "taken to be the calibration's, grey" in prepared(table, gate)[2]
    assert "made by scorer=swift" in refusal(table.assign(scorer="swift"), gate)
    assert "made by aligner=yunet" in refusal(table.assign(scorer="grey", aligner="yunet"), gate)
    assert "mixes scores" in refusal(table.assign(scorer=list("aab")))
    assert "from another scorer" in refusal(pd.DataFrame({"score": [90, 500, 900]}), gate)
    assert "either calibration= or threshold=" in refusal(table, gate, "threshold=1")


def test_guesses_point_to_the_right_command(log, refused):
    guess = "eval", "dataset=table", "dataset.path=log.csv", "scorer=file", "recognizer=tiny"
    for table in (log, log.assign(image=log.index)):
        table.to_csv("log.csv", index=False)
        assert " ".join(LOG) in refused(*guess, "scorer.file.path=log.csv")
    assert "Leave out scorer=" in refused(*AUDIT, "scorer=file", "scorer.file.path=log.csv")
    assert "can only be audited" in refused("calibrate", *LOG, "target.discard=0.1")
    assert "only for a log" in refused("score", "input=log.csv", "scorer=logged")


def test_a_typed_threshold_on_a_score_file(run, refused):
    Path("pairs.csv").write_text("a,b,mated,similarity\nx,y,1,.9\nx,z,0,.4\nz,w,1,.3\n")
    Path("theirs.csv").write_text("image,blur\nx,1\ny,2\nz,7\nw,3\n")
    Path("labels.csv").write_text("image,sex\nx,f\ny,f\nz,m\nw,m\n")
    data = "dataset=comparisons", "dataset.path=pairs.csv", "dataset.attributes=labels.csv"
    words = "eval", *data, "groups=[sex]", "scorer.file.path=theirs.csv", "threshold=3"
    printed = run(*words, "scorer.file.lower_is_better=[blur]", "out=audit")
    typed = next(word for word in words if word.startswith("threshold=")).partition("=")[2]
    assert f"The quality threshold, {typed}, rejects" in " ".join(printed.split())
    assert list(Results.load(Path("audit")).where("gaps", set_by="calibration")["rate"]) == [0, 0.5]
    assert "one scorer" in refused(*words, "scorer=[file,random]")


def test_a_large_logs_shuffles_vary_as_draws_without_replacement_do():
    rng = np.random.default_rng(0)
    sizes = np.array([7, 901, 12_000, 17_095])
    count = sizes.sum()
    cells = Cells(np.arange(count), np.repeat(range(4), sizes))
    values = np.column_stack([np.ones(count), np.sort(rng.exponential(size=count))])
    deals = np.array(list(cells.by_shuffled_group(values, 3_950, rng)))
    assert len(deals) == 3_950 and (deals[:, :, 0] == sizes).all()
    np.testing.assert_allclose(deals[:, :, 1].sum(1), values[:, 1].sum())
    deviation = np.sqrt(sizes * (count - sizes) / (count - 1) * values[:, 1].var())
    z_scores = (deals[:, :, 1] - sizes * values[:, 1].mean()) / deviation
    np.testing.assert_allclose(z_scores.mean(0), 0, atol=0.06)
    np.testing.assert_allclose(z_scores.std(0), 1, atol=0.05)
