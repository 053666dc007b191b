"""``serve`` over real connections on loopback. Its page is tested in ``test_page.py``."""

import http.client
import io
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from fiqa_lab import Assessor, cli
from fiqa_lab.core.advice import DEFAULT_ADVICE
from fiqa_lab.service import self_test
from fiqa_lab.service.app import create_app
from fiqa_lab.service.connections import GuardedServer
from fiqa_lab.service.limits import Limits

GREY_GATE = Path(__file__).parent / "formats/bundle/1.zip"  # scores an image by its mean grey
#: The command, where nothing of the whole framework can be imported.
LIGHT = """
import sys
heavy = "hydra omegaconf torch pandas scipy onnx mlflow jinja2 yaml"
sys.modules.update(dict.fromkeys(heavy.split()))
from fiqa_lab import cli
cli.main()
"""


def encoded(pixels, kind="JPEG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@contextmanager
def started(folder, *words):
    command = [sys.executable, "-c", LIGHT, "serve", "port=0", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        try:
            said = ""
            while "Ctrl-C" not in said and (line := process.stdout.readline()):
                said += line
            assert (address := re.search(r"on (http\S+)", said)), said
            yield SimpleNamespace(url=address[1], process=process, said=said)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def gate(tmp_path_factory, people):
    folder = tmp_path_factory.mktemp("gate")
    cli.main(["calibrate", f"input={people}", "target.discard=0.3", f"out={folder}/gate.json"])
    cli.main(["export", f"calibration={folder}/gate.json", f"out={folder}/gate.zip"])
    return folder / "gate.zip"


@pytest.fixture(scope="module")
def url(gate):
    with started(gate.parent, "bundle=gate.zip", "max_bytes=2e6", "max_pixels=4e6") as service:
        yield service.url


@pytest.fixture(scope="module")
def pictures(portraits):
    good = portraits[0]
    return {"good": good, "blurred": cv2.GaussianBlur(good, (0, 0), 3), "black": 0 * good}


def test_it_answers_as_the_assessor_does(url, gate, pictures, portraits):
    assessor = Assessor.load(gate)
    decisions = []
    for pixels in pictures.values():
        found = requests.post(f"{url}/assess", (data := encoded(pixels))).json()
        expected = assessor.assess(data)
        plain = json.loads(json.dumps(asdict(expected) | {"advice": expected.advice}))
        assert found.pop("landmarks") is None or expected.landmarks
        assert found.pop("threshold") == assessor.calibration.threshold
        for key, value in found.items():
            assert value == pytest.approx(plain[key], abs=1e-3), key
        form = requests.post(f"{url}/assess", {"note": "x"}, files={"image": ("a.jpg", data)})
        assert form.json()["score"] == found["score"]
        decisions.append((found["status"], found["accept"]))
    assert decisions == [("ok", True), ("ok", False), ("no_face", False)]
    both = requests.post(f"{url}/assess/all", encoded(np.hstack(portraits[:2]))).json()
    assert [each["face"] for each in both] == [0, 1]
    assert requests.get(f"{url}/health").json()["model"] == assessor.describe()
    assert url.startswith("http://127.0.0.1:")


def test_too_many_bytes_or_pixels(url):
    large = bytes(20_000_000)
    for body in (large, iter([large[:100_000]] * 30)):  # with its length stated, and without
        answer = requests.post(f"{url}/assess", body)
        assert answer.status_code == 413 and "2,000,000 bytes" in answer.json()["detail"]
    with pytest.raises(urllib.error.HTTPError, match="413"):  # it asks to close the connection
        urllib.request.urlopen(f"{url}/assess", large)
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
    connection.request("POST", "/assess", headers={"Content-Length": str(10**12)})
    assert connection.getresponse().status == 413  # though nothing was sent
    answer = requests.post(f"{url}/assess", encoded(np.zeros((2001, 2000), "u1"), "PNG"))
    assert answer.status_code == 413 and "4,000,000 pixels" in answer.json()["detail"]
    assert answer.json()["accept"] is False


def test_bad_input_never_gives_a_500_and_nothing_is_kept_or_logged(gate, pictures, tmp_path):
    rng = np.random.default_rng(0)
    face = pictures["good"][::2, ::2]
    whole = [encoded(face, kind) for kind in ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP")]
    unreadable = [b"", b"{}", str(gate).encode(), rng.bytes(999), *(x[:200] for x in whole)]
    odd = [encoded(np.zeros(shape, "u1"), "PNG") for shape in ((1, 1), (1, 30000), (9000, 2, 4))]
    odd.append(whole[-1][:18] + b"\xff\xff\xff\x0f" + whole[-1][22:])  # a BMP's width
    for data in whole * 4:
        damaged = np.frombuffer(data, "u1").copy()
        damaged[rng.integers(min(len(data), 700), size=3)] = rng.integers(256, size=3)
        odd.append(damaged.tobytes())
    with started(tmp_path, f"bundle={gate}", "max_pixels=1e6") as service:
        post = lambda *a, **k: requests.post(f"{service.url}/assess", *a, **k)  # noqa: E731
        assert {post(data).status_code for data in unreadable} == {400}
        assert {post(data).status_code for data in odd} == {200, 400, 413}
        for kind in ("multipart/form-data", "multipart/form-data; boundary=é", "text/x; a=b"):
            assert post(b"--\r\n", headers={"Content-Type": kind}).status_code == 400
        assert "not 2" in post(files={"a": whole[0], "b": whole[0]}).json()["detail"]
        assert post(whole[0]).json()["status"] == "ok"
        service.process.send_signal(signal.SIGINT)
        assert service.process.communicate(timeout=30)[0] == "" and not service.process.returncode
    assert not list(tmp_path.iterdir())


@contextmanager
def in_a_thread(assessor, allowed_origins=(), **limits):
    app = create_app(assessor, Limits(**limits), allowed_origins=allowed_origins)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = GuardedServer(app, listener)
        (thread := threading.Thread(target=server.run, daemon=True)).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(20)


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


GREY = encoded(np.full((8, 8, 3), 200, "u1"), "PNG")


def test_a_full_queue_is_refused_while_the_health_check_answers():
    assessor = Assessor.load(GREY_GATE)
    release = threading.Event()
    seen = []
    assess = assessor.assess
    assessor.assess = lambda data: (seen.append(data), release.wait(30), assess(data))[-1]
    with in_a_thread(assessor, workers=1, queue=2) as url, ThreadPoolExecutor() as pool:

        def in_progress(count):
            wait_for(lambda: requests.get(f"{url}/health").json()["in_progress"] == count)

        admitted = [pool.submit(requests.post, f"{url}/assess", GREY) for _ in range(2)]
        in_progress(2)
        impatient = http.client.HTTPConnection(url.removeprefix("http://"))
        impatient.request("POST", "/assess", b"abandoned")
        in_progress(3)
        refused = requests.post(f"{url}/assess", GREY)
        assert (refused.status_code, refused.json()["status"]) == (503, "busy")
        assert refused.headers["Retry-After"] == "1"
        impatient.close()
        in_progress(2)
        release.set()
        assert [each.result().json()["score"] for each in admitted] == [200, 200]
        in_progress(0)
        assert requests.post(f"{url}/assess", GREY).ok and seen == [GREY] * 3


def test_stalled_uploads_block_nobody_and_time_out():
    with in_a_thread(Assessor.load(GREY_GATE), workers=1, queue=0, timeout=1) as url:
        stalled = [http.client.HTTPConnection(url.removeprefix("http://")) for _ in range(3)]
        for connection in stalled:
            connection.request("POST", "/assess", b"start", {"Content-Length": "100"})
        assert requests.post(f"{url}/assess", GREY).json()["accept"]
        for connection in stalled:
            assert connection.getresponse().status == 408
            connection.close()


def test_an_undefined_score_is_null_and_a_failing_model_a_500():
    assessor = Assessor.load(GREY_GATE)
    undefined = replace(assessor.assess(GREY), status="undefined", outputs={"x": np.nan})
    assessor.assess = lambda data: undefined if data == GREY else 1 / 0
    with in_a_thread(assessor) as url:
        assert '"outputs":{"x":null}' in requests.post(f"{url}/assess", GREY).text
        assert requests.post(f"{url}/assess", b"\0other").status_code == 500


def raising(*arguments):
    raise RuntimeError("the model's own words")


def giving_nan(network):
    return lambda *arguments: [np.full_like(output, np.nan) for output in network(*arguments)]


@pytest.mark.parametrize("fault", ["scorer raises", "scorer gives NaN", "detector gives NaN"])
def test_a_broken_model_is_a_500_and_fails_the_health_check(gate, pictures, monkeypatch, fault):
    monkeypatch.setattr(self_test, "TRUSTED_SECONDS", 0)
    monkeypatch.setattr(self_test, "HEALTH_WAIT_SECONDS", 30)
    assessor = Assessor.load(gate)
    scorer, detector = assessor.scorer, assessor.aligner.detector
    breakage = {
        "scorer raises": (scorer, "outputs_for_crops", raising),
        "scorer gives NaN": (scorer, "outputs_for_crops", lambda *_: {"score": [np.nan]}),
        "detector gives NaN": (detector, "stages", tuple(map(giving_nan, detector.stages))),
    }[fault]
    photo = encoded(pictures["good"])
    with in_a_thread(assessor) as url:
        with monkeypatch.context() as patch:
            patch.setattr(*breakage)
            assert requests.get(f"{url}/health").status_code == 503  # before any request
            answer = requests.post(f"{url}/assess", photo)
            assert (answer.status_code, answer.json()["status"]) == (500, "failed")
            assert answer.json()["accept"] is False and answer.json()["reasons"] == []
            health = requests.get(f"{url}/health").json()
            assert (health["status"], health["failures"]) == ("failing", 1)
            assert metrics(url)["fiqa_healthy",] == 0
        assert requests.get(f"{url}/health").json()["status"] == "ok"
        assert requests.post(f"{url}/assess", photo).json()["accept"]


@pytest.mark.parametrize("words", [(), ("aligner=none", "scorer=random")])
def test_a_model_that_is_no_bundle_passes_the_self_test(words):
    assert self_test.SelfTest(Assessor.load(*words)).run(after_failure=True) is None


def test_one_odd_image_is_counted_but_leaves_the_service_healthy(caplog):
    assessor = Assessor.load(GREY_GATE)
    assess = assessor.assess
    assessor.assess = lambda data: raising() if data == GREY else assess(data)
    with in_a_thread(assessor) as url:
        assert [requests.post(f"{url}/assess", GREY).status_code for _ in range(3)] == [500] * 3
        health = requests.get(f"{url}/health")
    assert health.ok and health.json()["failures"] == 3
    assert caplog.text.count("A request failed with RuntimeError") == 1


def test_want_of_memory_is_not_blamed_on_the_image(monkeypatch):
    def without_memory(image):
        raise MemoryError

    monkeypatch.setattr("fiqa_lab.core.media.images.to_rgb", without_memory)
    with in_a_thread(Assessor.load(GREY_GATE)) as url:
        assert requests.post(f"{url}/assess", GREY).status_code == 500


def metrics(url):
    """Each sample's value, by its name followed by its labels' values."""
    families = text_string_to_metric_families(requests.get(f"{url}/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for s in samples}


def test_metrics_count_what_was_answered_and_hold_nothing_of_a_client(gate, pictures):
    with in_a_thread(Assessor.load(gate)) as url:
        answers = [
            requests.post(f"{url}/assess?user=ann", files={"ann": ("ann.jpg", data)}).json()
            for data in (*map(encoded, pictures.values()), b"text")
        ]
        requests.get(f"{url}/ann")
        counts = metrics(url)
    assert not re.search(r"\bann\b|127\.0", str(list(counts)))
    assert counts["fiqa_requests_total", "200", "/assess"] == 3
    assert counts["fiqa_requests_total", "400", "/assess"] == 1
    assert counts["fiqa_request_duration_seconds_count", "/assess"] == 4
    assert counts["fiqa_decisions_total", "accepted", "ok"] == 1
    for status in ("ok", "no_face", "unreadable"):
        assert counts["fiqa_decisions_total", "rejected", status] == 1
    for reason in DEFAULT_ADVICE:
        expected = sum(reason in answer["reasons"] for answer in answers)
        assert counts["fiqa_reasons_total", reason] == expected
    scores = [answer["score"] for answer in answers[:2]]
    buckets = {float(key[1]): n for key, n in counts.items() if key[0] == "fiqa_score_bucket"}
    assert answers[0]["threshold"] in buckets
    assert buckets == {end: sum(score <= end for score in scores) for end in buckets}


@pytest.mark.parametrize("allowed", ["", "HTTP://localhost:3000/, https://shop.example:443"])
def test_only_allowed_origins_may_read_the_answers(allowed):
    with in_a_thread(Assessor.load(GREY_GATE), allowed) as url:
        for origin in ("http://localhost:3000", "https://shop.example", "http://localhost:3001"):
            asks = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            expected = origin if allowed and not origin.endswith("3001") else None
            preflight = requests.options(f"{url}/assess", headers=asks)
            assert preflight.ok == bool(expected)
            posts = (requests.post(f"{url}/assess", body, headers=asks) for body in (GREY, b"x"))
            for answer in (preflight, *posts):
                assert answer.headers.get("Access-Control-Allow-Origin") == expected


def test_own_advice_reaches_the_answers_and_the_docs(tmp_path):
    sentence = "Die Datei ist <b>beschädigt</b>."
    (tmp_path / "de.json").write_text(json.dumps({"unreadable": sentence}))
    with started(tmp_path, f"bundle={GREY_GATE}", "advice=de.json") as service:
        assert "stay in English" in service.said
        assert requests.post(f"{service.url}/assess", b"x").json()["advice"] == [sentence]
        page = requests.get(f"{service.url}/docs").text
    assert "<b>" not in page
    for reason, expected in (DEFAULT_ADVICE | {"unreadable": sentence}).items():
        assert f"<code>{reason}</code>" in page and expected in unescape(page)


def test_the_examples_in_the_docs_work(url, pictures):
    Path("photo.jpg").write_bytes(encoded(pictures["good"]))
    page = unescape(requests.get(f"{url}/docs").text).replace("ADDRESS", url)
    examples = re.findall(r"<pre>(.*?)</pre>", page, re.DOTALL)
    commands = [code.split() for code in examples if code.startswith("curl")]
    (program,) = (code for code in examples if code.startswith("import"))
    exec(program, variables := {})
    assert variables["answer"]["accept"] and len(commands) == 2
    for command in commands if shutil.which("curl") else []:
        assert json.loads(subprocess.check_output(command)) == variables["answer"]


def test_mistakes_in_the_command(capsys):
    cli.main(["serve", "--help"])
    assert "bundle" in capsys.readouterr().out
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for word, message in [
            ("bundel=x", "Did you mean 'bundle'"),
            ("gate.zip", "key=value"),
            ("host=", "key=value"),
            ("workers=0", "whole number from 1"),
            ("port=70000", "to 65,535"),
            ("bundle=absent.zip", "no bundle absent.zip"),
            ("advice=absent.json", "Cannot read the advice"),
            ("allowed_origins=shop.example", "not an origin"),
            ("calibration=a.json", "export calibration=a.json"),
            ("page_words=absent.json", "absent.json"),
            ("certificate=absent.pem", "PEM certificate"),
            (f"port={taken.getsockname()[1]}", "Choose another with port="),
        ]:
            with pytest.raises(SystemExit, match="2"):
                cli.main(["serve", "port=0", word])
            assert message in capsys.readouterr().err


def test_https(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=gate"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    with started(tmp_path, f"bundle={GREY_GATE}", "certificate=cert.pem", "key=key.pem") as service:
        assert service.url.startswith("https:")
        assert requests.post(f"{service.url}/assess", GREY, verify="cert.pem").json()["accept"]
