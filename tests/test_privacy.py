"""What reaches a tracking server, a report for sharing, and the terminal."""

import logging
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import requests
from PIL import Image
from test_processes import free_port, mlflow_server

import fiqa_lab

PERSONAL = (b"Surname", b"PASSPORT", b"Nowhereland", b"data:image/jpeg")


@pytest.fixture
def named(people):
    """People whose names stand in folders, in unmatched rows, and in a group of one."""
    for person in range(9):
        shutil.copytree(people / f"p{person}", f"set/Surname{person}")
    shutil.copy("set/Surname0/0.png", "set/Surname0/copy.png")
    Image.open("set/Surname1/0.png").save("set/Surname2/near.jpg", quality=95)
    homes = ["north"] * 4 + ["south"] * 3 + ["Nowhereland"]
    rows = [f"Surname{n},{home},PASSPORT{n}" for n, home in enumerate(homes)]
    Path("labels.csv").write_text("\n".join(["identity,home,number", *rows, "Surname99,north,0"]))
    Path("q.csv").write_text("image,q\nSurname3/0.png,1\nSurname3/1.png,2\nSurname77/0.png,3")
    return "dataset=folder", "dataset.root=set", "dataset.attributes=labels.csv", "recognizer=tiny"


STUDY = ("scorer=[norm,file]", "scorer.file.path=q.csv", "groups=[home]", "erc.resamples=0")


def found_in(*paths):
    everything = b"".join(path.read_bytes() for path in paths if path.is_file())
    return {word for word in PERSONAL if word in everything}


def server_in(store, database, *options):
    """An MLflow server that keeps its runs in the new folder ``store``."""
    store.mkdir()
    shutil.copy(database, store / "server.db")
    port = free_port()
    words = f"mlflow server --workers=1 --port={port}".split()
    words += [f"--backend-store-uri=sqlite:///{store}/server.db", *options]
    return mlflow_server(words, port, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})


def test_a_server_with_a_plain_folder_gets_only_what_is_asked_for(named, run, tmp_path, _database):
    store = tmp_path / "server"
    plain_folder = "--no-serve-artifacts", f"--default-artifact-root={store}"
    with server_in(store, _database, *plain_folder) as (_, address):
        there = f"mlflow.uri={address}"
        alignment = "experiment=alignment", "aligner=[mtcnn,mtcnn_crop]", "alignment.sweep_images=2"
        run("eval", *named, *STUDY, *alignment, there, "out=o")
        run("train", *named, "model.epochs=1", "model.epoch_size=8", there, "out=m")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", address)
            run("log", "o", "another_experiment")  # ``eval`` has put it into the usual one.
            run("log", Path(__file__).parent / "formats/1/named_study")
        sent = [path.name for path in store.rglob("*")]
        assert not found_in(*store.rglob("*")) and found_in(*Path("o").rglob("*")) == {*PERSONAL}
        assert sent.count("report.html") == sent.count("summary.csv") == 3 and "model.ckpt" in sent
        assert not {"gallery.png", "scores.csv", "images.csv", "labels.csv"} & set(sent)

        run("eval", *named, *STUDY, there, "out=rows", "mlflow.upload_rows=true")
        assert found_in(*store.rglob("*")) == {b"Surname", b"Nowhereland"}


def test_no_byte_that_a_server_gets_tells_of_a_folder_or_a_person(
    people, run, tmp_path, _database, monkeypatch
):
    home = tmp_path / "Homefolder" / "Jo Username"
    for person in range(9):
        shutil.copytree(people / f"p{person}", home / f"Surname{person}")
    ages = [21, 22, 23, 34, 35, 36, 47, 48, 97.125]
    homes = ["north"] * 4 + ["south"] * 4 + ["Nowhereland"]
    rows = [f"Surname{n},{homes[n]},{ages[n]}" for n in range(9)]
    (home / "labels.csv").write_text("\n".join(["identity,home,age", *rows]))
    (home / "q.csv").write_text("image,q\nSurname3/0.png,1\nSurname3/1.png,2")
    data = "dataset=folder", f"dataset.root={home}", f"dataset.attributes={home}/labels.csv"
    data += ("recognizer=tiny",)
    study = "scorer=[norm,file]", f"scorer.file.path={home}/q.csv", "groups=[home,age:30:40]"
    study += ("erc.resamples=0",)
    training = "model.epochs=1", "model.epoch_size=8"
    run("train", *data, *training, f"out={home.parent}/m")

    sent = []
    send = requests.Session.send

    def record(session, request, **settings):
        body = request.body or b""
        if hasattr(body, "read"):
            request.body = body = body.read()
        sent.append(f"{request.url} {request.headers}".encode())
        sent.append(body.encode() if isinstance(body, str) else body)
        return send(session, request, **settings)

    store = tmp_path / "server"
    with server_in(store, _database, f"--artifacts-destination={store}") as (_, uri):
        monkeypatch.setattr(requests.Session, "send", record)
        monkeypatch.setattr(sys, "argv", [f"{home}/bin/fiqa-lab"])
        monkeypatch.setenv("LOGNAME", "Username")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        start = f"model.start={home.parent}/m/model.ckpt"
        run("train", *data, *training, start, f"out={home.parent}/again")
        run("eval", *data, *study, f"out={home.parent}/o")
        run("log", home.parent / "o")

    everything = b"".join(sent)
    telling = [b"Homefolder", b"Username", b"Surname", b"Nowhereland", b"97.125"]
    assert not [word for word in (*telling, tmp_path.name.encode()) if word in everything]
    for arrived in (b"<!doctype html>", b"images_learnt_from", b"loader_module", b"usual_groups"):
        assert arrived in everything
    assert (home.parent / "again/model.ckpt").read_bytes() in everything
    kept = b"".join(path.read_bytes() for path in (home.parent / "o").glob("*.*"))
    assert all(word in kept for word in telling)


def test_the_report_for_sharing_names_nobody_and_keeps_the_counts(named, run):
    printed = run("eval", *named, *STUDY, "report.faces=false", "out=o")
    page = Path("o/report.html")
    assert "Surname99" in printed and not found_in(page)
    for fact in ("match nothing: 1.", "home: north", "could identify someone: 1."):
        assert fact in page.read_text()
    assert "Nowhereland" in set(pd.read_csv("o/verification.csv")["group"])


@pytest.mark.parametrize(
    "uri",
    [
        "mysql://me:hunter2@127.0.0.1:1/db",
        "postgresql+pg8000://me:hunter2@127.0.0.1:1/db",
        "postgresql://me:a/b@hunter2@127.0.0.1:1/db",
        "postgresql://me:a?hunter2@127.0.0.1:1/db",
        "postgresql://me:a b?c=hunter2@127.0.0.1:1/db",
        "postgresql://127.0.0.1:1/db?user=me&password=x@hunter2",
        "postgres://me:hunter2@127.0.0.1:1/db",
        "me:hunter2@127.0.0.1:1/db",
    ],
)
def test_no_password_is_printed(uri, refused, people, monkeypatch):
    monkeypatch.setattr("mlflow.store.db.utils.MAX_RETRY_COUNT", 1)
    words = "eval", "dataset=folder", f"dataset.root={people}", "recognizer=tiny"
    message = refused(*words, f"mlflow.uri={uri}")
    assert "Cannot use MLflow" in message and "hunter2" not in message and "me:" not in message


def test_nor_is_it_in_a_crash_or_in_a_sweeps_files(run, people, monkeypatch, capsys):
    monkeypatch.setattr("fiqa_lab.commands.eval.Builder", None)
    uri = "mlflow.uri=postgresql://me:hunter2@127.0.0.1:1/db"
    for flags in ([], ["--multirun"]):
        with pytest.raises(SystemExit):
            run("eval", uri, *flags)
        printed = "".join(capsys.readouterr())
        assert "TypeError" in printed and "hunter2" not in printed
    (saved,) = Path().glob("multirun/*/multirun.yaml")
    assert "hunter2" not in saved.read_text()


def test_scoring_from_threads_leaves_the_hosts_logging_alone(portraits, caplog):
    logging.disable(logging.NOTSET)
    expected = fiqa_lab.score(portraits[:4])["score"]
    with caplog.at_level(logging.INFO), ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(fiqa_lab.score, photo) for photo in portraits[:4]]
        said = 0
        while not all(call.done() for call in calls):
            logging.getLogger("host").info("working")
            said += 1
            time.sleep(0.01)
        logging.getLogger("host").info("working")
    assert [record.getMessage() for record in caplog.records] == ["working"] * (said + 1)
    assert [call.result()["score"].item() for call in calls] == pytest.approx(expected, abs=0.02)
