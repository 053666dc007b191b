"""Lists become named jobs, and a rerun does only what is missing."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from fiqa_lab import config
from fiqa_lab.config import grid
from fiqa_lab.config.grid_file import read_steps
from fiqa_lab.errors import UserError

QUICK = ("recognizer=tiny", "erc.resamples=0", "erc.fmr=0.05", "report.faces=false")


def jobs(command, *words, sweeping=False):
    settings = grid.settings_if_grid(command, config.parse_overrides(words), sweeping)
    found = grid.jobs(command, settings) if settings else []
    return {job.name: config.configure(command, job.overrides).cfg for job in found}


def test_each_job_has_its_own_settings_and_folder():
    found = jobs(
        "eval",
        "train_seed=[1,2]",
        "dataset=[lfw,gate:folder]",
        "dataset.lfw.root=L",
        "dataset.gate.root=a, b",
        "dataset.split=test",
        "scorer=[norm,ours:sdd]",
        "scorer.ours.weights=m/${train_seed}/model.ckpt",
        "out=o",
    )
    assert list(found) == [f"{d}/train_seed_{s}" for d in ("lfw", "gate") for s in (1, 2)]
    first = found["lfw/train_seed_1"]
    last = found["gate/train_seed_2"]
    assert (first.dataset.root, last.dataset.root, last.dataset.title) == ("L", "a, b", "gate")
    assert first.dataset.split == last.dataset.split == "test" and first.seed == last.seed == 0
    assert last.scorer.ours.weights == "m/2/model.ckpt" and last.out == "o/gate/train_seed_2"


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("eval scorer=sdd scorer.sdd.weights=[a/model.ckpt,'b,c.ckpt']", ["a", "b_c.ckpt"]),
        ("eval scorer=serfiq scorer.serfiq.rate=[0.1,0.4]", ["rate_0.1", "rate_0.4"]),
        ("eval degradation=[null,mild]", ["clean", "mild"]),
        ("train model=[sdd,pfe] model.lr=[0.1]", ["sdd/lr_0.1", "pfe/lr_0.1"]),
        # These lists are values.
        ("eval scorer=[norm,serfiq] erc.limits=[0.1,0.2] groups=[sex,race]", []),
        ("eval recognizer=onnx recognizer.onnx.mean=[1,2,3]", []),
        ("train dataset=[lfw,cfp] model.milestones=[1,2] model.bounds=[1,9]", []),
    ],
)
def test_which_lists_are_axes(words, names):
    assert list(jobs(*words.split())) == names


def test_commas_in_a_sweep_of_data_sets():
    words = "dataset=lfw,cfp", "dataset.cfp.root=C", "seed=0,1", "out=o/${seed}"
    found = jobs("eval", *words, sweeping=True)
    assert [cfg.out for cfg in found.values()] == ["o/0/lfw", "o/1/lfw", "o/0/cfp", "o/1/cfp"]


def test_a_sweep_over_a_recognisers_weights(run, people):
    for name in ("a.ckpt", "b.ckpt"):
        shutil.copy(Path(__file__).parents[1] / "checkpoints/tiny.ckpt", name)
    words = "scorer=norm", "recognizer=tiny", "recognizer.tiny.weights=a.ckpt,b.ckpt"
    run("score", f"input={people}/p0", *words, "aligner=mtcnn", "--multirun")
    assert sorted(path.name for path in Path().glob("*.csv")) == ["scores-0.csv", "scores-1.csv"]


def test_only_the_named_placeholders_are_filled_in():
    cfg = config.compose("eval", ["seed=3", "out=${seed}/${oc.env:HOME}/${x}"])
    assert cfg.out == "3/${oc.env:HOME}/${x}"
    Path("${seed}").mkdir()
    assert config.compose("eval", ["out=${seed}"]).out == "${seed}"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval dataset=[folder,folder]", "Name each"),
        ("eval dataset=[lfw,cfp] dataset.lwf.root=x", "Did you mean 'lfw'"),
        ("eval seed=[]", "is empty"),
        ("eval seed=[0,x]", "seed must be a whole number"),
        ("eval train_seed=[0,1]", "no path holds"),
        ("eval scorer=[norm:sdd]", "cannot name a scorer"),
        ("score input=. scorer=[a:sdd]", "by its own name"),
        (f"eval seed={list(range(40))} train_seed={list(range(40))}".replace(", ", ","), "1,600"),
    ],
)
def test_mistakes_are_refused_before_any_job(words, message, refused):
    assert message in refused(*words.split()) and not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: {a: {command: evl}}", "Did you mean 'eval'"),
        ("step: {}", "Did you mean 'steps'"),
        ("steps: {../a: {command: eval}}", "cannot name a folder"),
        ("steps: {a: {command: eval, out: '${oc.env:UNSET_NAME}'}}", "UNSET_NAME"),
        ("steps: [", "not valid YAML"),
        ("", "must hold"),
    ],
)
def test_mistakes_in_a_file(text, message):
    Path("g.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_steps(Path("g.yaml"), [])


def test_a_rerun_does_only_what_is_missing_or_out_of_date(run, refused, people, mlflow):
    shutil.copytree(people, "one")
    words = "eval", "dataset=[one:folder,two:folder]", "dataset.one.root=one", *QUICK
    words += "dataset.two.root=two", "scorer=random", "out=o"
    assert "1 of 2 jobs failed.\ntwo: dataset.root" in refused(*words)
    shutil.copytree(people, "two")
    assert "1 ran, and 1 were done already" in run(*words)
    Image.open("two/p0/0.png").rotate(3).save("two/p0/0.png")
    assert "o/two holds a study that differs in the data" in refused(*words)
    assert "1 ran, and 1 were done already" in run(*words, "overwrite=true")
    assert len(mlflow.runs()) == 6  # three parents, each with a child
    assert len({each.data.params["dataset_hash"] for each in mlflow.runs()}) == 2


def test_from_seeds_of_training_to_one_row(run, refused, people, mlflow):
    Path("paper.yaml").write_text(f"""
        out: paper
        steps:
          models:
            command: train
            <<: &data {{dataset: folder, dataset.root: {people}, recognizer: tiny}}
            dataset.split: train
            model: {{epochs: 1, epoch_size: 8, batch_size: 4}}
            seed: [0, 1]
          studies:
            command: eval
            <<: *data
            dataset.split: test
            erc: {{starting_fnmr: 0.3, resamples: 0}}
            scorer: [random, sdd]
            scorer.sdd.weights:
              - ${{out}}/models/seed_0/model.ckpt
              - ${{out}}/models/seed_1/model.ckpt
          table:
            command: compare
    """)
    assert "4 ran" in run("grid", "paper.yaml")
    studies = [pd.read_csv(path) for path in Path("paper/studies").glob("*/summary.csv")]
    areas = pd.concat(studies).query("scorer == 'sdd' and limit == 0.2")["auc_n"]
    table = pd.read_csv("paper/table/table.csv").set_index("scorer")
    assert table["seeds"].to_dict() == {"sdd": 2, "random": 1}  # the checkpoints share a recipe
    assert list(table.loc["sdd", ["value", "sd"]]) == pytest.approx([areas.mean(), areas.std()])
    children = [each.data.params for each in mlflow.runs() if "scorer_run" in each.data.params]
    assert {(each["seed"], each["train_seed"]) for each in children} == {("0", "0"), ("0", "1")}

    assert "0 ran, and 2 were done" in run("grid", "paper.yaml", "steps=models")
    assert "other settings" in refused("grid", "paper.yaml", "steps=models", "model.lr=0.01")
