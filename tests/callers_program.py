"""A user's Hydra application, with settings of its own everywhere, that calls fiqa_lab.

``test_python_layer.py`` runs it in a new process. It fails if a call changes any global state.
"""

import logging
import os
import pickle
import random
import signal
import sys
import warnings

import hydra
import matplotlib
import mlflow
import numpy as np
import torch
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from matplotlib import pyplot

import fiqa_lab

store = ConfigStore.instance()
store.store("train", {"people": "?"})  # Both have the names of files of fiqa_lab's.
store.store("sdd", {"layers": 3}, group="model")


def snapshot(loggers):
    return {
        "random": pickle.dumps([random.getstate(), np.random.get_state()]),
        "torch's random": torch.get_rng_state().tolist(),
        "torch": [
            *(torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()),
            *(torch.get_deterministic_debug_mode(), torch.get_float32_matmul_precision()),
            *(torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
        ],
        "numpy": np.geterr(),
        "environment": dict(os.environ),
        "process": [os.getcwd(), list(sys.argv), list(sys.path), sys.stdout, sys.stderr],
        "warnings": [list(warnings.filters), warnings.showwarning],
        "logging": [logging.getLoggerClass(), logging.root.manager.disable]
        + [
            (each.level, list(each.handlers), list(each.filters), each.disabled) for each in loggers
        ],
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "matplotlib": [matplotlib.get_backend(), dict(matplotlib.rcParams), pyplot.get_fignums()],
        "hydra": [GlobalHydra.instance().hydra, HydraConfig.get(), repr(store.repo)],
        "mlflow": [mlflow.get_tracking_uri(), mlflow.active_run().info.run_id],
    }


def unchanged_by(call):
    loggers = [logging.root, *map(logging.getLogger, list(logging.root.manager.loggerDict))]
    before = snapshot(loggers)
    try:
        result = call()
    except (fiqa_lab.UserError, KeyboardInterrupt) as error:
        result = error
    after = snapshot(loggers)
    for key in before:
        assert before[key] == after[key], (key, before[key], after[key])
    return result


def press_ctrl_c(model):
    raise KeyboardInterrupt


@hydra.main(version_base=None, config_name="train")
def main(cfg):
    pyplot.figure()
    signal.signal(signal.SIGTERM, lambda *_: None)
    torch.manual_seed(5)
    torch.set_grad_enabled(False)
    torch.set_default_dtype(torch.float64)
    torch.backends.cudnn.benchmark = True
    np.seterr(all="raise")
    os.environ |= {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}  # as under torchrun
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    own_run = mlflow.start_run()
    os.environ["MLFLOW_RUN_ID"] = own_run.info.run_id
    data = {"dataset": {"name": "folder", "root": cfg.people}, "recognizer": "tiny"}
    training = data | {"dataset.split": "train", "model.epochs": 1, "out": "from_python"}

    vectors = unchanged_by(lambda: fiqa_lab.embed(cfg.people, recognizer="tiny"))
    people = [name.split("/")[0] for name in vectors.names]
    arrays = {"embeddings": vectors, "identities": people, "quality": range(len(people))}
    assert unchanged_by(lambda: fiqa_lab.erc(**arrays, starting_fnmr=0.2).plot()).axes

    from fiqa_lab.models.model import Model

    start_epoch = Model.on_train_epoch_start
    Model.on_train_epoch_start = press_ctrl_c
    assert isinstance(unchanged_by(lambda: fiqa_lab.train(training)), KeyboardInterrupt)
    Model.on_train_epoch_start = start_epoch
    assert unchanged_by(lambda: fiqa_lab.train(training)).checkpoint.exists()
    assert isinstance(unchanged_by(lambda: fiqa_lab.train(training, seed=1)), fiqa_lab.UserError)

    study = data | {"scorer": "norm", "erc": {"fmr": 0.01, "resamples": 20}, "out": "study"}
    assert unchanged_by(lambda: fiqa_lab.evaluate(study)).tables
    assert unchanged_by(lambda: fiqa_lab.load_study("study").answer).subject
    assert mlflow.get_run(own_run.info.run_id).info.status == "RUNNING"


if __name__ == "__main__":
    main()
