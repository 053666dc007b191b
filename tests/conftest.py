import functools
import http.server
import os
import shutil
import socket
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from PIL.ImageFilter import GaussianBlur

from fiqa_lab import cli, config  # first, as the package switches telemetry off
from fiqa_lab.builder.parts import Builder
from fiqa_lab.core.media.images import decode_image
from fiqa_lab.data.readers import demo
from fiqa_lab.models.model import Model
from fiqa_lab.store.tracking import MlflowTracker

DATA = os.environ.get("FIQA_LAB_TEST_DATA") and Path(os.environ["FIQA_LAB_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, socket.socket() as deaf:
        patch.setenv("FIQA_LAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("fiqa_lab.store.packs.PACKS_FOLDER", str(tmp_path_factory.mktemp("packs")))
        for name in ("FIQA_LAB_WEIGHTS", "FIQA_LAB_CONF", "MLFLOW_TRACKING_URI", "MLFLOW_RUN_ID"):
            patch.delenv(name, raising=False)
        # Subprocesses cannot be patched, so their downloads go to a port that never answers.
        deaf.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy"):
            patch.setenv(name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(autouse=True)
def _stay_on_this_machine(monkeypatch, tmp_path):
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost"), f"a test tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _one_format_of_figure():
    """Drawing every study's figures three times would add minutes. One test asks for all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fiqa_lab.report.drawing.VECTOR_FORMATS", ())
        yield


@pytest.fixture
def fresh_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("FIQA_LAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def shared(monkeypatch):
    if not DATA:
        pytest.skip("needs real faces and weights: set FIQA_LAB_TEST_DATA")
    monkeypatch.setenv("FIQA_LAB_WEIGHTS", str(DATA / "weights"))
    return DATA


@pytest.fixture
def reference_crops(shared):
    expected = pd.read_csv(shared / "expected/scores.csv")
    return np.stack(
        [Image.open(shared / "expected/crops" / name) for name in expected["crop"]]
    ), expected


@pytest.fixture(scope="session")
def _database(tmp_path_factory):
    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    MlflowTracker(f"sqlite:///{path}", "template")
    return path


@pytest.fixture
def mlflow(_database, tmp_path, monkeypatch):
    """A client of the store that commands in this test log to."""
    shutil.copy(_database, tmp_path / "mlflow.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    tracker = MlflowTracker()
    tracker.client.runs = lambda: tracker.client.search_runs([tracker.experiment])
    return tracker.client


@pytest.fixture
def run(capsys, mlflow, monkeypatch):
    """Runs a command as a user would, and returns what it printed."""
    monkeypatch.setattr(sys, "argv", ["fiqa-lab"])

    def command(*words):
        cli.main([str(word) for word in words])
        return capsys.readouterr().out

    return command


@pytest.fixture
def refused(run, capsys):
    """Runs a command that must fail as a user's mistake, and returns the message."""

    def command(*words):
        with pytest.raises(SystemExit) as stop:
            run(*words)
        message = capsys.readouterr().err
        assert stop.value.code == 2 and "Traceback" not in message, message
        return message

    return command


@pytest.fixture
def killed(run, monkeypatch):
    """Runs a training that stops as its second epoch starts."""

    def command(*words):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            start = Model.on_train_epoch_start
            patch.setattr(
                Model,
                "on_train_epoch_start",
                lambda m: sys.exit(1) if m.current_epoch else start(m),
            )
            run(*words)

    return command


@pytest.fixture
def parts():
    return lambda *words: Builder(config.compose("eval", words))


@pytest.fixture(scope="session")
def portraits():
    return demo.portraits()


@pytest.fixture(scope="session")
def shots():
    """Nine real faces, some of them blurred, as ``shots[person][number]``."""
    dataset = demo.read()
    clean = dataset.images.query("condition == 'simulated clean' and identity != 'person_2'")
    return [
        [
            np.array(
                Image.fromarray(decode_image(dataset.read(names.iloc[n % 4]))).filter(
                    GaussianBlur(r)
                )
            )
            for n, r in enumerate((0, 1, 0, 1.8, 2))
        ]
        for _, names in clean.groupby("identity")["image"]
    ]


@pytest.fixture(scope="session")
def people(tmp_path_factory, shots):
    """A folder per person, four images each, with ``identities.csv``."""
    root = tmp_path_factory.mktemp("people")
    for person, images in enumerate(shots):
        (root / f"p{person}").mkdir()
        for number, image in enumerate(images[:4]):
            Image.fromarray(image).save(root / f"p{person}/{number}.png")
    rows = [f"p{i},{'ab'[i % 2]},{'train' if i < 6 else 'test'}" for i in range(len(shots))]
    (root / "identities.csv").write_text("identity,team,split\n" + "\n".join(rows))
    return root


@pytest.fixture
def server(tmp_path):
    """A loopback web server: its folder and its address."""
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{web.server_port}"
        web.shutdown()


@pytest.fixture(scope="session")
def _planted(tmp_path_factory):
    from planted import PlantedFault

    return PlantedFault(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def planted(_planted, mlflow, monkeypatch):
    """Generated people with a planted fault, and ``recognizer=planted``. See ``planted.py``."""
    monkeypatch.setenv("FIQA_LAB_CONF", str(_planted.conf))
    monkeypatch.setattr(sys, "argv", ["fiqa-lab"])
    return _planted
