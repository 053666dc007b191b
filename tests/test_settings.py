"""A setting takes effect or is refused, and a stored result knows all that it depends on."""

import ast
import inspect
import re
import shutil
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from hydra.utils import get_object
from PIL import Image

import fiqa_lab
from fiqa_lab import config
from fiqa_lab.config import options
from fiqa_lab.models.shared.settings import Architecture, Sampling, Schedule
from fiqa_lab.nets.engine import to_onnx
from fiqa_lab.store.files import packaged_folder


@pytest.mark.parametrize(
    "words, message",
    [
        ("calibrate dataset=[bfw,scface]", "is for train, which joins them"),
        ("eval experiment=[bias,alignment]", "takes one name"),
        ("calibrate pairs=[all,sampled]", "takes one name"),
        ("eval +erc.limit=0.1", "Did you mean 'limits'"),
        ("eval +dataset.spilt=test", "Unknown setting of dataset 'spilt'"),
        ("eval scorer=norm +scorer.norm.rate=1", "Unknown setting of scorer norm"),
        ("eval scorer=norm +scorer.serfiq.rate=1", "scorer=serfiq is not chosen"),
        ("eval +trainer.precision=16", "no effect"),
        ("eval pairs.mated=10", "Add pairs=sampled"),
        ("eval study=bais", "Did you mean 'bias'"),
        ("eval overwrite=never", "true or false"),
        ("eval mlflow.upload_faces=nope", "true or false"),
        ("score input=file.png aligner.scrfd.threshold=0.1", "this run uses mtcnn"),
        ("calibrate input=. dataset.root=. target.discard=0.1", "no effect"),
        ("train model=swift model.loss=mse", "Choose from: l1, l2, smooth_l1"),
        ("train model.mirror=nope", "true or false"),
        ("train model=swift model.mirror=false", "Unknown setting of model swift 'mirror'"),
        ("train model=crfiqa model.balanced=true", "Unknown setting"),
        ("train model=ddpm model.start=file.png", "Unknown setting"),
        ("train model.views=2", "Unknown setting of model sdd 'views'"),
        ("train model.optimizer={name:lion}", "Choose from: adam, adamw, sgd"),
        ("train model.head={name:deep}", "Choose from: layer_norms, linear, map"),
        ("train model.backbone=resnet_18", "Unknown backbone"),
        ("train model.gamma=0.5", "no effect"),
        ("train model.presets.paper.lr=1", "the preset is laptop"),
        ("train model=sdd scorer=serfiq", "has no teacher"),
        ("train model=diffiqa_r scorer=serfiq model.repeats=7", "only scorer=diffiqa"),
        ("train model=faceqnet preset=paper model.lr=0.1", "only the head learns"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(words, message, refused):
    Path("file.png").touch()
    assert message in refused(*words.split())


@pytest.fixture
def train(people):
    shutil.copytree(people, "set")
    data = "dataset=folder", "dataset.root=set", "recognizer=tiny"
    return "train", *data, "model.epochs=1", "model.epoch_size=8", "model.batch_size=4"


def test_model_settings_reach_the_teacher_the_loss_and_fine_tuning(train, run, mlflow):
    for model in ("diffiqa_r", "ediffiqa"):
        words = [f"model={model}", "model.repeats=7"]
        assert config.compose("train", words).scorer.diffiqa.repeats == 7
    for loss in ("l1", "smooth_l1"):
        swift = "model=swift", "model.imagenet=null", "model.views=0", f"model.loss={loss}"
        run(*train, *swift, f"out={loss}")
    smooth, absolute = (tracked.data.metrics["train/loss"] for tracked in mlflow.runs())
    assert 0 < absolute - smooth <= 0.5 + 0.05  # by their definitions, and a step apart
    rows = "".join(f"p{p}/{n}.png,{n}\n" for p in range(9) for n in range(4))
    Path("mos.csv").write_text(f"image,score\n{rows}")
    assert "Epoch 1/1" in run(*train, "model=rankiqa", "model.opinions=mos.csv")


@pytest.mark.parametrize("group", ["dataset", "aligner", "recognizer", "scorer"])
def test_every_key_of_a_part_is_an_argument_that_its_class_uses(group):
    elsewhere = {"_target_", "name", "attributes", "split", "max_images", "usual_fmr", "parts"}
    elsewhere |= {"defaults", "box", "square", "detector", *config.DESCRIPTIONS}
    for name in config.choices(group):
        entry = config.load(group, name)
        keys = entry.keys() - elsewhere
        used = set()
        if keys:
            maker = get_object(entry["_target_"])
            source = inspect.getsource(maker.__init__ if inspect.isclass(maker) else maker)
            nodes = ast.walk(ast.parse(f"if 1:\n{source}" if source[0] == " " else source))
            used = {node.id for node in nodes if isinstance(node, ast.Name)}
        assert keys <= used, name


def test_no_means_no(people, run, refused):
    run("score", f"input={people}/p0", "best=no")
    assert len(pd.read_csv("scores.csv")) == 4
    assert "exists already" in refused("score", f"input={people}/p0", "overwrite=off")


def code_of(source):
    """The source without its comments and docstrings, which name settings without using them."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree) + "\n"


@pytest.mark.parametrize("preset", ["laptop", "paper"])
@pytest.mark.parametrize("name", config.choices("model"))
def test_every_key_of_a_preset_is_an_argument_that_its_class_uses(name, preset):
    chosen = config.model_settings({"model": config.load("model", name), "preset": preset})
    makers = [get_object(chosen.pop(key)) for key in ("_target_", "labeller") if key in chosen]
    shared = {f.name for kind in (Architecture, Sampling, Schedule) for f in fields(kind)}
    source = "".join(code_of(inspect.getsource(maker)) for maker in makers)
    for key in (
        chosen.keys()
        - shared
        - {"defaults", "for_teacher", "opinions", *chosen.get("for_teacher", ())}
    ):
        assert len(re.findall(rf"\b{key}\b", source)) > 1, key  # declared, and then read
    models = "".join(
        code_of(file.read_text()) for file in Path(fiqa_lab.__path__[0]).glob("models/**/*.py")
    )
    for key in shared:
        assert re.search(rf"(architecture|sampling|schedule|settings|self)\.{key}\b", models), key


def test_every_key_of_a_command_is_read(train, run, monkeypatch):
    read = set()

    def recording(self, name):
        caller = sys._getframe(1).f_code
        if caller.co_filename.startswith(fiqa_lab.__path__[0]):
            read.update(object.__getattribute__(self, name) if name == "__dict__" else [name])
        return object.__getattribute__(self, name)

    for kind in filter(is_dataclass, vars(options).values()):
        monkeypatch.setattr(kind, "__getattribute__", recording, raising=False)

    def leaves(node, above=""):
        for key, value in node.items():
            yield from leaves(value, f"{above}{key}.") if isinstance(value, dict) else [above + key]

    shutil.copytree("set/p0", "mixed")
    first, second = (Image.open(f"mixed/{n}.png") for n in (0, 1))
    first.save("mixed/clip.gif", append_images=[second], duration=100)
    data = *train[1:4], "erc.resamples=0"
    alignment = "experiment=alignment", "aligner=[mtcnn,mtcnn_crop]", "alignment.sweep_images=2"
    commands = [
        train,
        ("eval", *data, *alignment, "scorer=norm", "pairs=sampled"),
        ("calibrate", *data, "target.discard=0.2", "pairs=sampled"),
        ("score", "input=mixed", "best=true"),
    ]
    whole = ("dataset", "model", "trainer", *("aligner", "recognizer", "scorer"))  # go to a class
    otherwise = {
        "train": {"pairs.name", "pairs.mated", "pairs.non_mated"},  # refused if set
        "eval": {"train_seed"},  # interpolated into paths, and refused if it is not
        "score": {"seed"},  # interpolated into the scorers that draw
    }
    for command, *words in commands:
        cfg = config.to_builtin(config.compose(command, words))
        read.clear()
        monkeypatch.setenv("FIQA_LAB_CACHE", command)
        run(command, *words)
        keys = {key for key in leaves(cfg) if not key.startswith((*whole, "alignment.sweep."))}
        unread = {key for key in keys if key.rpartition(".")[2] not in read}
        assert unread <= otherwise.get(command, set()), command


def test_a_checkpoint_is_scored_on_the_crop_that_it_was_trained_on(train, run):
    crop = "aligner=mtcnn_crop", "aligner.mtcnn_crop.box=1.6"
    run(*train, *crop, "model.head_lr=0.01")
    use = "scorer=sdd", "scorer.sdd.weights=runs/sdd/model.ckpt"
    found = fiqa_lab.score("set/p0", *use)
    expected = fiqa_lab.score("set/p0", *use, *crop)
    assert found.equals(expected)
    for other in ("aligner=mtcnn", "aligner=mtcnn_crop"):
        assert not np.allclose(fiqa_lab.score("set/p0", *use, other)["score"], found["score"])
    assert "aligner=mtcnn_crop aligner.mtcnn_crop.box=1.6" in run("export", *use)


def test_training_images_are_refused_through_a_probe_and_through_its_student(train, run, refused):
    run(*train, "model=magface", "dataset.split=train")
    probe = "scorer=norm", "scorer.norm.recognizer=checkpoint"
    probe += ("recognizer.checkpoint.weights=runs/magface/model.ckpt",)
    for command in (["eval"], ["calibrate", "target.discard=0.1"]):
        assert "trained on 24 of these 36" in refused(*command, *train[1:4], *probe)
    run(*train, "model=diffiqa_r", "dataset.split=test", *probe)
    student = "scorer=diffiqa_r", "scorer.diffiqa_r.weights=runs/diffiqa_r/model.ckpt"
    assert "trained on 24 of these 24" in refused(
        "eval", *train[1:4], *student, "dataset.split=train"
    )


@pytest.mark.parametrize("change", ["other face", "fewer images", "other person", "other weights"])
def test_a_killed_run_resumes_on_the_same_data_only(change, train, run, refused, killed):
    shutil.copy(packaged_folder("checkpoints") / "tiny.ckpt", "mine.ckpt")
    words = *train, "model.epochs=2", "recognizer.tiny.weights=mine.ckpt", "aligner=mtcnn", "out=m"
    killed(*words)
    assert [path.name for path in Path("m").iterdir()] == ["unfinished"]
    if change == "other face":
        Path("set/p0/0.png").write_bytes(Path("set/p0/0.png").read_bytes() + b"\0")
    elif change == "fewer images":
        shutil.rmtree("set/p8")
    elif change == "other person":
        Path("set/p0/3.png").rename("set/p1/-1.png")
    else:
        torch.save(torch.load("mine.ckpt") | {"run_id": "another"}, "mine.ckpt")
    assert "unfinished run with other data" in refused(*words)
    assert "Epoch 1/" in run(*words, "overwrite=true")


def test_onnx_files_that_differ_only_in_their_data_file(parts, portraits, fresh_cache):
    backbone = parts().recognizer("tiny").network.backbone
    for name in "ab":
        backbone.end[-1].weight.data *= 2
        graph = to_onnx(backbone, torch.rand(1, 3, 112, 112), input_names=["x"])
        Path(name).mkdir()
        onnx.save(
            onnx.load_from_string(graph),
            f"{name}/model.onnx",
            save_as_external_data=True,
            location="model.onnx.data",
        )
    assert Path("a/model.onnx").read_bytes() == Path("b/model.onnx").read_bytes()

    def norm(name, cache):
        words = "scorer=norm", "recognizer=onnx", f"recognizer.onnx.weights={name}/model.onnx"
        return fiqa_lab.score(portraits[0], *words, cache=cache)["score"].item()

    assert norm("a", True) != norm("b", True) == norm("b", False)


def test_a_number_stays_a_number_beside_a_folder_of_that_name():
    Path("3").mkdir()
    Path("0.5").mkdir()
    words = "model=swift", "model.epochs=3", "model.own_share=0.5", "dataset.max_images=3"
    cfg = config.compose("train", ["dataset=folder", *words])
    assert (cfg.model.epochs, cfg.model.own_share, cfg.dataset.max_images) == (3, 0.5, 3)


def test_a_plug_ins_helper_and_its_files_are_never_stale(portraits, tmp_path, monkeypatch):
    Path("conf/scorer").mkdir(parents=True)
    Path("conf/scorer/own.yaml").write_text(
        "# @package scorer.own\nabout: x\n_target_: own_scorer.Own\ntable: factor.txt"
    )
    Path("own_scorer.py").write_text(
        "from fiqa_lab.scorers.scorer import Scorer\n"
        "class Own(Scorer):\n"
        "    def __init__(self, table): self.factor = float(open(table).read())\n"
        "    def __call__(self, faces):\n"
        "        from own_helper import BASE\n"
        "        return [BASE * self.factor] * len(faces.pixels)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FIQA_LAB_CONF", "conf")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for base, factor in ((2, 3), (5, 3), (5, 7)):
        Path("own_helper.py").write_text(f"BASE = {base}")
        Path("factor.txt").write_text(str(factor))
        sys.modules.pop("own_helper", None)
        table = fiqa_lab.score(portraits[0], scorer="own", cache=True)
        assert table["score"].item() == base * factor
