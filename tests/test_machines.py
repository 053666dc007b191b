"""SLURM's ways to start a command, several nodes, and machines unlike this one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import rank_zero_only
from test_processes import free_port

from fiqa_lab.errors import UserError
from fiqa_lab.process import machines
from fiqa_lab.process.machines import is_main_process


@pytest.fixture
def started(monkeypatch):
    """The Trainer of a process that srun has started, from the variables that it sets."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(rank_zero_only, "rank", 0)

    def trainer(tasks, spread, node=0, local=0, nodes=1, **settings):
        slurm = {"JOB_ID": 7, "JOB_NAME": "job", "NTASKS": tasks, "NODEID": node, "LOCALID": local}
        slurm |= {"STEP_NUM_TASKS": tasks, "STEP_NUM_NODES": nodes, "STEP_NODELIST": "n[03-04]"}
        os.environ.update({f"SLURM_{key}": str(value) for key, value in slurm.items()})
        os.environ["SLURM_STEP_TASKS_PER_NODE"] = spread
        machines.fit_trainer_to_machine(settings := {"devices": 1, "num_nodes": 1} | settings)
        return is_main_process(), Trainer(accelerator="cpu", logger=False, **settings)

    return trainer


def test_tasks_become_the_processes(started):
    main, trainer = started(8, "4(x2)", node=1, local=2, nodes=2)
    assert (main, trainer.global_rank, trainer.world_size) == (False, 6, 8)
    assert trainer.strategy.cluster_environment.main_address == "n03"


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_nodes_only_task_starts_its_own_processes(nodes, started):
    main, trainer = started(nodes, "1", nodes=nodes, devices=4)
    assert main and trainer.world_size == 4 * nodes
    assert not trainer.strategy.cluster_environment.creates_processes_externally


def test_what_cannot_work_is_refused(started):
    with pytest.raises(UserError, match="trainer.devices is 2, but srun started 4"):
        started(4, "4", devices=2)
    with pytest.raises(UserError, match="unequal"):
        started(4, "3,1", nodes=2)
    with pytest.raises(UserError, match="by srun"):
        started(1, "1", num_nodes=2)


def test_two_nodes_train_one_model_in_one_run(people, mlflow):
    words = f"train dataset=folder dataset.root={people} recognizer=tiny model.epochs=1 out=m"
    words += " model.batch_size=4 trainer.num_nodes=2 trainer.accelerator=cpu"
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    nodes = [
        subprocess.Popen(
            [sys.executable, "-m", "fiqa_lab", *words.split()],
            env=os.environ | meeting | {"NODE_RANK": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        first, second = (node.communicate(timeout=400)[0] for node in nodes)
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [0, 0]
    assert "m/model.ckpt" in first and "model.ckpt" not in second
    (tracked,) = mlflow.runs()
    assert torch.load(Path("m/model.ckpt"))["run_id"] == tracked.info.run_id


def test_threads_load_the_batches_that_processes_would(people, run, monkeypatch):
    words = "train", "model=crfiqa", "dataset=folder", f"dataset.root={people}", "recognizer=tiny"
    words += "model.epochs=1", "model.degrade=0.5", "model.batch_size=8"
    run(*words, "out=alone")
    monkeypatch.setattr("fiqa_lab.models.loading.CAN_FORK", False)
    monkeypatch.delattr(os, "fork")
    run(*words, "workers=2", "out=threads")
    alone, threads = (torch.load(f"{out}/model.ckpt")["state_dict"] for out in ("alone", "threads"))
    torch.testing.assert_close(alone, threads, atol=0, rtol=0)
