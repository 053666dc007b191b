"""A model states the terms of all that it learnt from, wherever it goes."""

import json
import zipfile
from pathlib import Path

import onnx
import pytest
from mlflow.models import Model

from fiqa_lab import config
from fiqa_lab.builder.terms import DATA_TERMS, terms_of_bundled_models, terms_of_checkpoint
from fiqa_lab.store import checkpoint
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.history import TrainingHistory

PATTERNS = Path(__file__).parent / "formats/inputs/patterns"
#: What each bundled scorer says that it learnt from, if it says.
CHAINS = {
    name: chain
    for name in config.choices("scorer")
    if (chain := config.weights_source(config.load("scorer", name)).get("learnt_from"))
}


@pytest.mark.parametrize("scorer", CHAINS)
def test_a_stated_chain_has_all_that_the_checkpoint_recorded(scorer):
    content = checkpoint.read(packaged_folder("checkpoints") / f"{scorer}.ckpt")
    recorded = {title for title in content["terms"] if title != "its starting weights"}
    assert recorded | {f"aligner {content['aligner']}"} <= set(CHAINS[scorer])
    for source in CHAINS[scorer]:
        group, name = source.rsplit(" ", 1)
        assert group == "starting weights" or name in (
            DATA_TERMS if group == "dataset" else config.choices(group)
        )


def test_list_and_both_kinds_of_export_state_the_chain(run):
    listed = run("list", "terms")
    assert all(f"{title}: {text}" in listed for title, text in terms_of_bundled_models().items())

    run("export", "scorer=swift_v2", "out=gate.zip")
    terms = json.loads(zipfile.ZipFile("gate.zip").read("gate.json"))["terms"]
    assert "MS-Celeb-1M" in terms["scorer swift_v2, from recognizer mobilefacenet"]
    assert "WIDER FACE" in terms["scorer swift_v2, from aligner retinaface"]
    assert (
        "ImageNet" in terms["scorer swift_v2, from starting weights mobilenetv3_large_100.ra_in1k"]
    )
    assert "does not say" in terms.pop("aligner mtcnn")

    run("export", "scorer=swift_v2", "out=scorer.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("scorer.onnx").metadata_props}
    assert json.loads(metadata["terms"]) == terms


def test_a_student_carries_the_chains_of_its_teacher_and_its_start_into_mlflow(run, mlflow):
    start = packaged_folder("checkpoints") / "swift_v2.ckpt"
    run(
        *("train", "model=diffiqa_r", "scorer=swift", f"model.start={start}", "recognizer=tiny"),
        *("dataset=folder", f"dataset.root={PATTERNS}", "aligner=none", "model.epochs=1"),
        *("model.epoch_size=8", "out=m"),
    )
    terms = Model.load(f"runs:/{mlflow.runs()[0].info.run_id}/model").metadata["terms"]
    for source in CHAINS["swift"]:
        assert f"scorer diffiqa_r, from scorer swift, from {source}" in terms
    for source in CHAINS["swift_v2"]:
        assert f"scorer diffiqa_r, from its starting weights, from {source}" in terms


def test_a_teacher_that_an_earlier_release_named_is_not_todays_model_of_that_name():
    history = TrainingHistory(model="diffiqa_r", terms={"scorer swift": None})
    text = terms_of_checkpoint("mine", history, checksum="0")["mine, from scorer swift"]
    assert "swift_v1 (Research only; learnt from LFW)" in text


def test_a_bundle_of_the_open_swift_states_its_whole_chain_with_fairfaces_credit(run):
    printed = run("export", "scorer=swift_open", "out=gate.zip")
    terms = json.loads(zipfile.ZipFile("gate.zip").read("gate.json"))["terms"]
    facts = {
        "dataset fairface": ("Kärkkäinen and Joo", "CC BY 4.0", "altered"),
        "scorer lightqnet": ("MIT", "MS-Celeb-1M"),
        "recognizer mobilefacenet": ("Apache-2.0", "MS-Celeb-1M"),
        "aligner retinaface": ("MIT", "WIDER FACE"),
        "starting weights mobilenetv3_large_100.ra_in1k": ("Apache-2.0", "ImageNet-1k"),
    }
    assert all(text in printed for text in terms.values())
    for source, words in facts.items():
        text = terms.pop(f"scorer swift_open, from {source}")
        assert all(word in text for word in words)
    assert terms.keys() == {"scorer swift_open", "aligner mtcnn"}
