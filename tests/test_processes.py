"""What takes several processes: DDP, sweeps, ``mlflow run``, and a server on PostgreSQL."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import requests
import yaml
from mlflow import MlflowClient

import fiqa_lab
from fiqa_lab.studies import quality

PROJECT = Path(__file__).parents[1]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
TWO = ("trainer.devices=2", "trainer.accelerator=cpu")
SMALL = ("dataset=folder", "recognizer=tiny", "erc.resamples=0")


def shell(*words, **environment):
    done = subprocess.run(
        list(map(str, words)),
        capture_output=True,
        text=True,
        timeout=400,
        env=os.environ | {"PATH": PATH} | environment,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def command(*words):
    return shell(sys.executable, "-m", "fiqa_lab", *words)


def test_two_processes_score_every_image_once_and_quietly(people, fresh_cache):
    shutil.copytree(people, "set")
    Path("set/p3/broken.jpg").touch()
    Path("in_parts.py").write_text(  # Lightning starts the other process with this script too.
        "from fiqa_lab import cli\nfrom fiqa_lab.pipeline import score_run\n"
        "score_run.STILLS_IN_A_PART = 18\ncli.main()"
    )
    words = "score", "input=set", "scorer=serfiq", "recognizer=tiny", *TWO
    done = shell(sys.executable, "in_parts.py", *words)
    expected = fiqa_lab.score("set", scorer="serfiq", recognizer="tiny")
    found = pd.read_csv("scores.csv")
    assert (
        found[["image", "status"]].to_numpy().tolist()
        == expected[["image", "status"]].to_numpy().tolist()
    )
    assert list(found["score"]) == pytest.approx(list(expected["score"]), abs=1e-4, nan_ok=True)
    assert done.stdout.count("Wrote") == 1 and "warn" not in done.stderr.lower()


def test_two_processes_train_and_evaluate_into_one_run_each(people, mlflow):
    data = ("dataset=folder", f"dataset.root={people}", "recognizer=tiny", *TWO)
    command("train", *data, "dataset.split=train", "model.epochs=1", "model.batch_size=4")
    command(
        "eval",
        *data,
        "dataset.split=test",
        "scorer=sdd",
        "scorer.sdd.weights=runs/sdd/model.ckpt",
        "out=study",
        "erc.resamples=0",
    )
    child, study, training = mlflow.runs()
    assert {run.info.status for run in (child, study, training)} == {"FINISHED"}
    assert child.data.params["scorer_run"] == training.info.run_id
    assert pd.read_csv("study/scores.csv")["score"].nunique() == 12


def test_a_parallel_sweep_shares_a_new_database_and_cache(people, fresh_cache):
    command(
        "eval",
        *SMALL,
        f"dataset.root={people}",
        "scorer=norm,serfiq",
        "out=sweep",
        "hydra/launcher=submitit_local",
        "--multirun",
    )
    assert [pd.read_csv(f"sweep/{job}/summary.csv")["scorer"][0] for job in (0, 1)] == [
        "norm",
        "serfiq",
    ]
    client = MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}")
    runs = client.search_runs([client.get_experiment_by_name("fiqa_lab").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 4


def test_mlflow_run_uses_its_own_run(people, mlflow, tmp_path):
    shutil.copy(PROJECT / "MLproject", tmp_path)
    overrides = " ".join([*SMALL, f"dataset.root={people}", "scorer=random", "'out=my study'"])
    shell(
        "mlflow",
        "run",
        ".",
        "--env-manager=local",
        "--experiment-name=fiqa_lab",
        "-P",
        f"overrides={overrides}",
    )
    child, parent = mlflow.runs()
    assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
    assert (
        "out=my study" in parent.data.params["overrides"] and Path("my study/report.html").exists()
    )


COMPOSE = yaml.safe_load((PROJECT / "docker/compose.yaml").read_text())["services"]


def test_the_compose_file_is_closed_by_default():
    assert [port for service in COMPOSE.values() for port in service.get("ports", [])] == [
        "127.0.0.1:5000:5000"
    ]
    assert COMPOSE["db"]["environment"]["POSTGRES_PASSWORD"].startswith("${POSTGRES_PASSWORD:?")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mlflow_server(words, port, settings):
    """Starts the command, and gives its process and its address once it answers."""
    environment = os.environ | settings | {"PATH": PATH}
    server = subprocess.Popen(words, env=environment, start_new_session=True)
    address = f"http://127.0.0.1:{port}"
    try:
        for _ in range(180):
            try:
                requests.get(f"{address}/health", timeout=30)
                break
            except requests.ConnectionError:
                time.sleep(1)
        yield server, address
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture
def postgres():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if not programs:
        pytest.skip("needs Debian's postgresql package")
    with tempfile.TemporaryDirectory() as folder:
        user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # it refuses root
        shutil.chown(folder, user or os.geteuid())

        def tool(name, *words):
            subprocess.run(
                [programs / name, *words],
                user=user,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        tool("initdb", "--no-sync", "-D", "data", "-U", "mlflow", "--auth=trust")
        tool(
            "pg_ctl",
            "-D",
            "data",
            "-l",
            "log",
            "-w",
            "-o",
            f"-h 127.0.0.1 -p {port} -k {folder}",
            "start",
        )
        try:
            tool("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "mlflow", "mlflow")
            yield port
        finally:
            tool("pg_ctl", "-D", "data", "-m", "immediate", "stop")


def test_a_server_gets_no_faces_unasked_and_may_go_away(
    postgres, run, refused, people, tmp_path, monkeypatch
):
    port = free_port()
    words = " ".join(COMPOSE["mlflow"]["entrypoint"])
    for old, new in {
        "db:5432": f"127.0.0.1:{postgres}",
        "=/artifacts": f"={tmp_path}/artifacts",
        "0.0.0.0": "127.0.0.1",
        "=5000": f"={port}",
    }.items():
        words = words.replace(old, new)
    with mlflow_server(words.split(), port, COMPOSE["mlflow"]["environment"]) as (server, uri):
        study = ("eval", *SMALL, f"dataset.root={people}", "scorer=random", f"mlflow.uri={uri}")
        for asked, total in (("false", 0), ("true", 1)):
            run(*study, f"out={asked}", f"mlflow.upload_faces={asked}")
            pages = [page.read_text() for page in tmp_path.glob("artifacts/**/report.html")]
            assert pages and sum("data:image/jpeg" in page for page in pages) == total
            assert "data:image/jpeg" in Path(asked, "report.html").read_text()

        measure = quality.measure
        monkeypatch.setattr(
            quality,
            "measure",
            lambda *args: os.killpg(server.pid, signal.SIGKILL) or measure(*args),
        )
        assert "python -m fiqa_lab log orphan" in refused(*study, "out=orphan")
        assert Path("orphan/report.html").exists() and "mlflow ui" in run("log", "orphan")
