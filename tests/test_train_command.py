"""The retraining command in a report makes the audited scorer, recogniser, crops and data again."""

import copy
import html
import json
import random
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fiqa_lab import config
from fiqa_lab.commands import eval as eval_command
from fiqa_lab.commands import train as train_command
from fiqa_lab.config.writing import written_names, written_override
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats.study_setup import add_setup
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.report.train_command import page_without_paths, retraining
from fiqa_lab.store import checkpoint
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.studies.privacy.sharing import without_local_paths
from fiqa_lab.studies.results import Results

SAMPLES = Path(__file__).parent / "formats"
FOLDER = "Ann's $files, 2024; [new]"
ODD_COLUMNS = ["site, as stated", 'the "old" desk', "owner's", "size [cm]"]
PLUG_INS = """
import numpy as np, torch
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Scorer

class Bright(Scorer):
    size = 16
    output_names = ("score", "spread")
    def __init__(self, table=None, note="", bands=(), extra=0.5): ...
    def __call__(self, faces):
        return {"score": faces.pixels.mean((1, 2, 3)), "spread": faces.pixels.std((1, 2, 3))}

class Closed(Recognizer):
    size = 16
    def __init__(self): ...
    def embed(self, x):
        return x, x.flatten(1)
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A folder with an awkward name: 60 people's simulated images, labels, weights and plug-ins."""
    root = tmp_path / FOLDER
    rng = np.random.default_rng(0)
    rows = []
    for person in range(60):
        (root / f"images/p{person}").mkdir(parents=True)
        look = rng.integers(0, 120, (4, 4, 3)) + 100 * (person % 2)
        for number in range(2):
            pixels = (look + rng.integers(0, 30, look.shape)).astype("uint8")
            Image.fromarray(pixels).resize((32, 32)).save(root / f"images/p{person}/{number}.png")
        labels = {"sex": "fm"[person % 2], "race": "ab"[person // 2 % 2], "age": 10 + person}
        labels |= dict.fromkeys(ODD_COLUMNS, labels["sex"])
        rows.append(
            {"identity": f"p{person}", "split": "train" if person < 40 else "test"} | labels
        )
    pd.DataFrame(rows).to_csv(root / "labels.csv", index=False)
    for name, box in (("swift", 1.45), ("tiny", 1.1)):  # Each asks for a crop that no YAML gives.
        content = checkpoint.read(packaged_folder("checkpoints") / f"{name}.ckpt")
        content |= {"aligner": "mtcnn_crop", "trained_on": content["trained_on"].numpy()}
        content["provenance"]["crop"] = {"box": box, "square": True}
        checkpoint.save(root / f"{name}.ckpt", **content)
    yamls = {
        "scorer/bright": "_target_: retrained.Bright\ntable: null\nnote: plain\nbands: []",
        "recognizer/closed": "_target_: retrained.Closed",
        "recognizer/second": "_target_: fiqa_lab.recognizers.recognizer.FromWeights\n"
        "native: mtcnn_square\nweights: null\nsource: {}",
    }
    for name, text in yamls.items():
        path = root / f"conf/{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# @package {name.replace('/', '.')}\nabout: Mine\n{text}\n")
    (root / "retrained.py").write_text(PLUG_INS)
    monkeypatch.syspath_prepend(root)
    monkeypatch.setenv("FIQA_LAB_CONF", f"{FOLDER}/conf")
    monkeypatch.setattr("fiqa_lab.models.start._load_mobilenet_body", lambda *_: None)  # a download
    yield root
    sys.modules.pop("retrained", None)


class Built(BaseException):
    """Stops a command once it has made and checked its parts."""


@pytest.fixture
def build(run, monkeypatch):
    """Starts a command, and returns what it passed to its describing function, and the result."""

    def command(name, *words):
        module = eval_command if name == "eval" else train_command
        function = "describe_study" if name == "eval" else "describe_training"
        describe = getattr(module, function)

        def stop(*arguments):
            raise Built(*arguments, describe(*arguments) if name == "eval" else None)

        with monkeypatch.context() as patch, pytest.raises(Built) as built:
            patch.setattr(module, function, stop)
            run(name, *words)
        return built.value.args

    return command


@pytest.fixture
def as_printed(monkeypatch, tmp_path):
    """Hands a command's words to a function, in another folder and with only its own variables."""

    def call(function, command):
        words = shlex.split(command)
        (tmp_path / "elsewhere").mkdir(exist_ok=True)
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path / "elsewhere")
            patch.delenv("FIQA_LAB_CONF", raising=False)
            if "=" in words[0]:
                patch.setenv(*words.pop(0).split("=", 1))
            assert words[:4] == ["python", "-m", "fiqa_lab", "train"]
            return function(*words[3:])

    return call


DATA = (
    "dataset=folder",
    f"dataset.root={FOLDER}/images",
    f"dataset.attributes={FOLDER}/labels.csv",
)
SCORERS = [
    ["scorer=norm"],
    ["scorer=[norm]", "scorer.norm.aligner=mtcnn_crop"],
    ["scorer=[a-1:serfiq,serfiq]", "scorer.a-1.rate=0.25", "scorer.a-1.seed=7"],
    ["scorer=serfiq", "scorer.serfiq.recognizer=tiny", "scorer.serfiq.passes=3"],
    ["scorer=[mine:swift]", f"scorer.mine.weights={FOLDER}/swift.ckpt"],
    ["scorer=swift"],
    ["scorer=swift_v1", "scorer.swift_v1.native=mtcnn_square"],
    ["scorer=[quick:faceqan_quick]"],
    [
        "scorer=bright",
        f"scorer.bright.table={FOLDER}/labels.csv",
        r"scorer.bright.note='it\'s 1, or 2'",
        "scorer.bright.bands=[1,'2',{a:null}]",
        "+scorer.bright.extra=1e-7",
    ],
]
RECOGNIZERS = [
    ["recognizer=tiny"],
    ["recognizer=tiny", f"recognizer.tiny.weights={FOLDER}/tiny.ckpt"],
    [
        "recognizer=[second,tiny]",
        f"recognizer.second.weights={FOLDER}/tiny.ckpt",
        "recognizer.tiny.native=mtcnn_crop",
    ],
]
ALIGNERS = [
    [],
    ["aligner.mtcnn.min_face=24"],
    ["aligner=none", "aligner.none.box=0.9"],
    ["aligner=[mtcnn_crop,none]", "aligner.mtcnn_crop.box=1.3", "aligner.mtcnn.threshold=0.8"],
]
FAULTS = [[], [], ["degradation=mild"], ["degradation=mixed", "degradation.strength=[0.3,0.4]"]]
GROUPS = ["sex", "age:18:40", "sex*race", *ODD_COLUMNS]


def stored(about):
    """Returns results without tables, whose description has been through JSON."""
    about = json.loads(json.dumps(about))
    return Results("quality", "", "all", [], {}, {}, about)


def as_format_5(results, has_split):
    about = {key: copy.deepcopy(value) for key, value in results.about.items() if key != "setup"}
    about["training_data"] = "dataset=folder" if has_split else ""
    add_setup(about)
    return stored(about)


def assert_reproduces(method, scorer, aligner, recognizer):
    assert [judge.fingerprint for judge in method.recognizers] == [recognizer.fingerprint]
    if method.teachers:
        (teacher,) = method.teachers
        assert teacher.scorer.fingerprint == scorer.fingerprint  # with the recogniser that it reads
        assert teacher.aligner.fingerprint == aligner.fingerprint
        return
    assert method.name == scorer.fingerprint.name
    assert method.aligner.fingerprint == aligner.fingerprint
    start = method.architecture.start or packaged_folder("checkpoints") / "swift.ckpt"
    assert sha256(Path(start)) == scorer.fingerprint.files["weights"]


@pytest.mark.parametrize("seed", range(len(SCORERS)))
def test_the_command_makes_the_audited_parts_again(seed, files, build, as_printed):
    rng = random.Random(seed)
    faults = rng.choice(FAULTS)
    has_split = rng.random() < 0.7
    groups = rng.sample(GROUPS, 2)
    words = [*SCORERS[seed % len(SCORERS)], *rng.choice(RECOGNIZERS), *rng.choice(ALIGNERS)]
    words += [*DATA, *faults, f"seed={rng.choice([0, 3])}", written_names("groups", groups)]
    builder, study, (_, about) = build("eval", *words, *["dataset.split=test"] * has_split)
    results = stored(about | {"seed": builder.cfg.seed})
    combination = rng.choice(study.combinations)
    recognizer, _ = combination.recognizer_and_aligner
    scorer, aligner = rng.choice(combination.scorers)
    assert study.protocol.attributes == groups

    def training_from(results):
        system = SystemResults(results, recognizer.name, combination.aligner)
        return retraining(system, scorer.name, groups)

    training = training_from(results)
    assert training.keeps_scorer
    assert training.placeholders == (() if has_split else ("OTHER_PEOPLE.csv",))
    others = pd.read_csv(files / "labels.csv").query("split == 'train'")
    images = [others.assign(image="images/" + others["identity"] + f"/{n}.png") for n in (0, 1)]
    pd.concat(images).to_csv(files / "others.csv", index=False)
    table = shlex.quote(str(files / "others.csv"))
    command = training.command.replace("OTHER_PEOPLE.csv", table)
    _, dataset, method, _ = as_printed(build, command)
    assert_reproduces(method, scorer, aligner, recognizer)
    assert method.name == training.model and method.equalizer.columns == groups
    assert set(dataset.images["identity"]) == set(others["identity"])
    assert dataset.degradation == study.protocol.dataset.degradation

    shared = training_from(without_local_paths(results))
    assert "Ann" not in shared.command + json.dumps(without_local_paths(results).about["setup"])
    assert set(re.findall(r"PATH_TO_\w+|OTHER_PEOPLE.csv", shared.command)) == {
        *shared.placeholders
    }
    page = page_without_paths(f"<pre>{html.escape(training.command)}</pre>")
    assert page == f"<pre>{html.escape(shared.command)}</pre>"

    older = training_from(as_format_5(results, has_split))  # It is either right or not given.
    if older:
        command = older.command.replace("OTHER_PEOPLE.csv", table).removeprefix(
            "FIQA_LAB_CONF=PATH_TO_FIQA_LAB_CONF "
        )
        _, _, method, _ = build(*shlex.split(command)[3:])
        assert_reproduces(method, scorer, aligner, recognizer)
    else:
        assert recognizer.name == "second" or len(study.combinations) > 1


@pytest.mark.parametrize(
    ("scorer", "title"),
    [(SCORERS[-1], "bright"), (["scorer=[own:norm]", "scorer.own.recognizer=tiny"], "own")],
)
def test_the_command_runs_as_printed(scorer, title, files, run, as_printed):
    words = *DATA, "dataset.split=test", *RECOGNIZERS[1], "aligner=none", "erc.resamples=20"
    run("eval", *scorer, *words, 'groups=["site, as stated"]', "erc.shuffles=0", "out=study")
    (system,) = SystemResults.all_of(Results.load(Path("study")))
    printed = as_printed(run, retraining(system, title, system.attributes).command)
    assert "equalised by site, as stated" in printed
    (model,) = Path("elsewhere/runs").glob("*/model.ckpt")
    taught_by = checkpoint.read(model)["record"]["parts"][f"scorer.{title}"]
    assert taught_by == system.results.about["record"]["parts"][f"scorer.{title}"]


def test_scorers_that_cannot_teach_are_replaced_or_get_no_command(files, build, as_printed):
    names = [f"p{person}/{number}.png" for person in range(60) for number in range(2)]
    pd.DataFrame({"image": names, "vendor": range(120)}).to_csv("q.csv", index=False)
    words = "scorer=[random,file,bright,components]", "scorer.file.path=q.csv", "degradation=mild"
    *_, (_, about) = build("eval", *DATA, "dataset.split=test", "recognizer=tiny", *words)
    system = SystemResults(stored(about | {"seed": 0}), "tiny", "native")
    assert retraining(system, "random", ["sex"]) is None
    for title in ("vendor", "bright.spread"):
        training = retraining(system, title, ["sex"])
        assert (training.model, training.keeps_scorer) == ("swift", False)
    assert as_printed(build, training.command)[2].name == "swift"
    component = retraining(system, "components.HeadPoseYaw", ["sex"])
    (teacher,) = as_printed(build, component.command)[2].teachers
    assert teacher.scorer.output_titles[0] == "components.HeadPoseYaw"


def test_another_version_of_swift_is_retrained_with_reasons(files, build, as_printed):
    words = "dataset.split=test", "recognizer=tiny", "scorer=swift_v2"
    *_, (_, about) = build("eval", *DATA, *words)
    system = SystemResults(stored(about | {"seed": 0}), "tiny", "native")
    method = as_printed(build, retraining(system, "swift_v2", ["sex"]).command)[2]
    assert "blur" in method.network.head.reasons


@pytest.mark.parametrize("aligner", [(), ("aligner=native",)])
def test_a_bundle_teaches_with_its_own_aligner(aligner, files, build, as_printed):
    shutil.copy(SAMPLES / "bundle/1.zip", files / "gate.zip")
    words = *DATA, "dataset.split=test", "recognizer=tiny", f"calibration={FOLDER}/gate.zip"
    _, study, (_, about) = build("eval", *words, *aligner)
    (combination,) = study.combinations
    ((scorer, its_aligner),) = combination.scorers
    system = SystemResults(stored(about | {"seed": 0}), "tiny", combination.aligner)
    method = as_printed(build, retraining(system, scorer.name, ["sex"]).command)[2]
    assert_reproduces(method, scorer, its_aligner, combination.recognizer_and_aligner[0])


def test_a_recogniser_without_a_network_is_not_fine_tuned(files, build, as_printed):
    *_, (_, about) = build("eval", *DATA, "dataset.split=test", "recognizer=closed", "scorer=norm")
    system = SystemResults(stored(about | {"seed": 0}), "closed", "native")
    command = retraining(system, "norm", ["sex"]).command
    method = as_printed(build, command.replace(".a1_in1k", ""))[2]  # The tag would download.
    assert method.network.module_specs["backbone"]["model"] == "resnet18"


@pytest.mark.parametrize("train", ["absent", "the same people", "one image each"])
def test_a_split_that_cannot_be_trained_on_is_not_proposed(train, files, build):
    rows = [(f"images/p{p}/{n}.png", f"p{p}", "test") for p in range(20) for n in range(2)]
    for person in range(20, 40 if train != "absent" else 0):
        for number in range(1 if train == "one image each" else 2):
            identity = person - 20 if train == "the same people" else person
            rows.append((f"images/p{person}/{number}.png", f"p{identity}", "train"))
    pd.DataFrame(rows, columns=["image", "identity", "split"]).to_csv(files / "t.csv", index=False)
    data = "dataset=table", f"dataset.path={files}/t.csv", "dataset.split=test"
    *_, (_, about) = build("eval", *data, "recognizer=tiny", "scorer=norm")
    training = retraining(
        SystemResults(stored(about | {"seed": 0}), "tiny", "native"), "norm", ["x"]
    )
    assert training.placeholders == ("OTHER_PEOPLE.csv",) and "recognizer=tiny" in training.command


def test_released_studies_get_a_command_only_if_they_say_enough():
    (system,) = SystemResults.all_of(Results.load(SAMPLES / "0.4.0/studies/train_seed_1"))
    assert retraining(system, "student", ["site"]).command == (
        "FIQA_LAB_CONF=PATH_TO_FIQA_LAB_CONF python -m fiqa_lab train model=diffiqa_r "
        "scorer=student ++scorer.student.weights=models/seed_1/model.ckpt recognizer=tiny "
        "aligner=none dataset=folder dataset.root=patterns dataset.split=train "
        "'model.equalize=[site]' out=runs/student_equal_site"
    )
    (system,) = SystemResults.all_of(Results.load(SAMPLES / "0.3.0/studies/train_seed_1"))
    assert retraining(system, "norm", ["site"]) is None


@pytest.mark.parametrize(
    "value",
    [
        "7",
        "null",
        "True",
        "a,b",
        "it's",
        '"q"',
        "a\\",
        "${x}",
        "é ü",
        "",
        "a/b c",
        [],
        [[1e-9], "x y"],
    ],
)
def test_a_written_setting_is_read_back_the_same(value):
    word = written_override("scorer.norm.extra", value, is_new_key=True)
    assert (
        config.entry(config.compose("train", ["scorer=norm", word]), "scorer", "norm")["extra"]
        == value
    )


def test_a_server_that_takes_faces_gets_the_command_without_paths(files, run, mlflow, monkeypatch):
    monkeypatch.setattr("fiqa_lab.store.tracking._on_this_machine", lambda _: False)
    words = "scorer=bright", "recognizer=tiny", "aligner=none", "groups=[sex]", "erc.resamples=20"
    run("eval", *DATA, *words, "mlflow.upload_faces=true", "out=study")
    local = html.unescape(Path("study/report.html").read_text())
    assert shlex.quote(str(files / "conf")) in local
    (parent,) = [each for each in mlflow.runs() if "mlflow.parentRunId" not in each.data.tags]
    sent = Path(mlflow.download_artifacts(parent.info.run_id, "report.html")).read_text()
    assert "FIQA_LAB_CONF=PATH_TO_FIQA_LAB_CONF" in sent and "2024; [new]/conf" not in sent
