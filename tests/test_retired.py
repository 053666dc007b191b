"""What was made with weights that have since been retired keeps its meaning, under their name.

The first Swift stands for any retired weights. What it stored while it was called ``swift`` is
imitated by running ``swift_v1``, and writing the former name into the files.
"""

import json
import logging
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import fiqa_lab
from fiqa_lab import Assessor, config
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.retired import RETIRED_NAME

SAMPLES = Path(__file__).parent / "formats"
PATTERNS = SAMPLES / "inputs/patterns"
#: A calibration that release 0.2.0 made of the patterns with its Swift, and the table it then gave.
OLD_CALIBRATION = SAMPLES / "1/scores/swift.json"
OLD_TABLE = OLD_CALIBRATION.with_suffix(".csv")
CHECKPOINTS = packaged_folder("checkpoints")
#: The start of the SHA-256 of every retired file, as it was released.
RELEASED = {"swift_v1": "ab04d927a4af0b7e", "swift_v2": "b520d39adda64773"}


def test_retired_weights_are_the_released_files_and_each_is_a_scorer():
    files = [file for file in CHECKPOINTS.glob("*.ckpt") if RETIRED_NAME.fullmatch(file.stem)]
    assert {file.stem: sha256(file)[:16] for file in files} == RELEASED
    for file in files:
        assert config.load("scorer", file.stem)["source"]["files"] == [file.name]


@pytest.mark.parametrize(
    ("typed", "chosen"),
    [
        ([], ["swift_v1"]),
        (["scorer=swift"], ["swift_v1"]),
        (["scorer=[swift,random]", "scorer.swift.aligner=none"], ["swift_v1", "random"]),
        (["scorer=[swift,swift_v1]"], ["swift", "swift_v1"]),
        ([f"scorer.swift.weights={CHECKPOINTS / 'swift_v1.ckpt'}"], ["swift"]),
    ],
)
def test_beside_an_old_calibration_the_former_name_means_the_old_weights(typed, chosen):
    cfg = config.compose("eval", [f"calibration={OLD_CALIBRATION}", *typed])
    assert config.selected(cfg, "scorer") == chosen


def test_an_old_threshold_is_never_applied_to_the_new_weights():
    todays_weights = f"scorer.swift.weights={CHECKPOINTS / 'swift.ckpt'}"
    with pytest.raises(UserError, match="made for scorer=swift_v1, not swift"):
        fiqa_lab.score(PATTERNS, todays_weights, calibration=OLD_CALIBRATION, aligner="none")


def test_an_old_bundle_decides_as_before_and_says_what_it_holds(run, caplog):
    run("export", f"calibration={OLD_CALIBRATION}", "aligner=none", "out=new.zip")
    with zipfile.ZipFile("new.zip") as new, zipfile.ZipFile("old.zip", "w") as old:
        for name in new.namelist():
            content = new.read(name)
            old.writestr(
                name, re.sub(b"swift_v1", b"swift", content) if "json" in name else content
            )

    printed = run("score", f"input={PATTERNS}", "scorer=swift", "calibration=old.zip")
    table = pd.read_csv("scores.csv")
    assert list(table["score"]) == pytest.approx(list(pd.read_csv(OLD_TABLE)["score"]), abs=1e-3)
    assert set(table["scorer"]) == {"swift_v1"}
    assert set(table["weights_hash"]) == {"sha256:ab04d927a4af"}
    assert "run calibrate again with scorer=swift" in " ".join(printed.split())
    with caplog.at_level(logging.WARNING, "fiqa_lab"):
        assert Assessor.load("old.zip").describe()["scorer"] == "swift_v1"
    assert "The scorer in use is swift_v1" in caplog.text

    # The light install has none of these libraries.
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['yaml', 'platformdirs', 'pandas', 'torch']))"
        "\nimport fiqa_lab; print(fiqa_lab.Assessor.load('old.zip').describe()['scorer'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "swift_v1\n"


def test_an_old_study_is_not_taken_for_one_of_the_new_weights(run, refused):
    words = "eval", "dataset=folder", f"dataset.root={PATTERNS}", "aligner=none", "recognizer=tiny"
    words += "erc.starting_fnmr=0.3", "erc.resamples=0", "erc.shuffles=0"
    run(*words, "scorer=[swift_v1,random]", "out=made")
    run(*words, "scorer=[swift,random]", "out=studies/new")
    shutil.copytree("made", "studies/old")
    for file in Path("studies/old").rglob("*"):
        if file.suffix in (".csv", ".json", ".yaml"):
            file.write_text(file.read_text().replace("swift_v1", "swift"))

    old = fiqa_lab.load_study("studies/old")
    for name, table in fiqa_lab.load_study("made").tables.items():
        pd.testing.assert_frame_equal(old.tables[name], table)
    assert "stored as swift is now called swift_v1" in " ".join(old.notes)

    printed = " ".join(run("compare", "input=studies").split())
    assert "now called swift_v1" in printed and "no strips of faces" not in printed
    for file in ("table.csv", "costs.csv"):
        assert set(pd.read_csv(f"comparison/{file}")["scorer"]) == {"swift", "swift_v1", "random"}
    again = *words, "scorer=[swift,random]", "reuse=true", "out=studies/old"
    assert "now called swift_v1" in " ".join(refused(*again).split())

    # The first releases stored no hash, and only the first weights existed then.
    manifest = json.loads(Path("studies/old/study.json").read_text())
    manifest["about"]["record"]["parts"]["scorer.swift"]["files"] = {}
    Path("studies/old/study.json").write_text(json.dumps(manifest))
    assert "swift_v1" in set(fiqa_lab.load_study("studies/old").tables["summary"]["scorer"])


def test_a_log_is_audited_only_with_a_threshold_for_its_own_weights(run, refused):
    run("calibrate", f"input={PATTERNS}", "aligner=none", "target.discard=0.3", "out=new.json")
    new = fiqa_lab.score(PATTERNS, aligner="none")
    old = pd.read_csv(OLD_TABLE)
    tables = {
        "old": old,
        "new": new,
        "both": pd.concat([old.drop(columns="accept"), new]),
        "another": new.assign(weights_hash="sha256:000000000000"),
        # This is what today's tables will look like once today's weights are retired.
        "hashed": old.assign(weights_hash="sha256:ab04d927a4af"),
    }
    for name, table in tables.items():
        table.assign(site=[row % 2 for row in range(len(table))]).to_csv(f"{name}.csv", index=False)

    def audit(log, calibration="null"):
        words = "eval", "dataset=scores", f"dataset.path={log}.csv", "groups=[site]"
        return *words, f"calibration={calibration}", "erc.resamples=0", "out=a", "overwrite=true"

    def title(*log_and_calibration):
        run(*audit(*log_and_calibration))
        return list(json.loads(Path("a/study.json").read_text())["kinds"])

    assert "an earlier release wrote it" in refused(*audit("old", "new.json"))
    assert "scorer=swift_v1 with the weights" in refused(*audit("new", OLD_CALIBRATION))
    assert "made with the weights sha256:000000000000" in refused(*audit("another", "new.json"))
    assert "may mix the scores of two models" in refused(*audit("both"))
    assert title("old", OLD_CALIBRATION) == title("hashed") == ["swift_v1"]
    assert title("old") == ["swift (earlier release)"]
    assert title("new", "new.json") == ["swift"]
