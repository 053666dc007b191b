"""An honest request is answered while other clients stall, idle, or send and abandon crowds.

These tests check what happens, and ``experiments/service/stress.py`` measures how quickly.
"""

import http.client
import select
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import requests

from fiqa_lab import Assessor
from fiqa_lab.service import connections, workers
from fiqa_lab.service.memory import MemoryBudget
from tests.test_service import GREY, GREY_GATE, encoded, in_a_thread, metrics, started, wait_for

CROWD = encoded(np.full((8, 8, 3), 100, "u1"), "BMP")  # a larger file than GREY


@pytest.fixture
def connect():
    """Opens a connection to a service, sends some bytes, and closes it after the test."""
    with ExitStack() as stack:

        def opened(url, data=b""):
            address = ("127.0.0.1", int(url.rpartition(":")[2]))
            connection = stack.enter_context(socket.create_connection(address, 30))
            connection.sendall(data)
            return connection

        yield opened


def post(body, missing_bytes=0):
    length = len(body) + missing_bytes
    return f"POST /assess HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode() + body


def code_from(connection):
    (response := http.client.HTTPResponse(connection)).begin()
    with response:
        return response.status


def health(url):
    return requests.get(f"{url}/health").json()


def is_served(url, body=GREY):
    return requests.post(f"{url}/assess", body, timeout=30).json()["accept"]


def test_stalled_uploads_make_way_and_show_in_the_health_check(connect):
    with in_a_thread(Assessor.load(GREY_GATE), max_bytes=10_000, upload_memory=45_000) as url:
        stalled = [connect(url, post(bytes(9000), missing_bytes=1)) for _ in range(18)]
        wait_for(lambda: len(select.select(stalled, [], [], 0)[0]) == 13)
        assert health(url)["uploading"] == 5  # which fill the memory to the last byte
        assert is_served(url)
        assert health(url)["uploading"] == 4
        wait_for(lambda: len(select.select(stalled, [], [], 0)[0]) == 14)
        assert set(map(code_from, select.select(stalled, [], [], 0)[0])) == {503}
        for connection in stalled:
            connection.close()
        wait_for(lambda: health(url)["uploading"] == 0)


class Crowds:
    """An assessor whose work on ``CROWD`` lasts until ``finish`` is set, or until it is stopped."""

    def __init__(self):
        self.assessor = Assessor.load(GREY_GATE)
        self.finish = threading.Event()
        self.running = []
        self._assess = self.assessor.assess
        self.assessor.assess = self.assess

    def assess(self, data):
        if data != CROWD:
            return self._assess(data)
        self.running.append(data)
        try:
            while not self.finish.wait(0.01):
                self._assess(GREY)  # in which the real code must notice that it is to stop
            return self._assess(data)
        finally:
            self.running.pop()


@pytest.fixture
def crowds(monkeypatch):
    monkeypatch.setattr(workers, "LONG_SECONDS", 0.2)
    monkeypatch.setattr(workers, "LONG_TIMES_USUAL", 0)
    yield (crowds := Crowds())
    crowds.finish.set()


def test_abandoned_work_stops(crowds, connect):
    with in_a_thread(crowds.assessor, workers=2) as url:
        clients = [connect(url, post(CROWD)) for _ in range(6)]
        wait_for(lambda: health(url)["in_progress"] == 6 and len(crowds.running) >= 2)
        for client in clients:
            client.close()
        wait_for(lambda: health(url)["in_progress"] == 0 and not crowds.running)
        assert is_served(url)
        assert metrics(url)["fiqa_requests_total", "499", "/assess"] == 6


def test_crowds_make_way_and_are_still_answered(crowds, connect):
    with in_a_thread(crowds.assessor, workers=1, queue=4) as url:
        clients = [connect(url, post(CROWD)) for _ in range(4)]
        wait_for(lambda: health(url)["in_progress"] == 4)
        # One has the slow lane, two may wait for it, and the fourth is refused when in the way.
        wait_for(lambda: is_served(url) and health(url)["in_progress"] == 3)
        assert is_served(url)
        crowds.finish.set()
        assert sorted(map(code_from, clients)) == [200, 200, 200, 503]


def test_idle_connections_are_closed_unless_owed_an_answer(crowds, connect, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.5)
    monkeypatch.setattr(connections, "SWEEP_SECONDS", 0.05)
    with in_a_thread(crowds.assessor) as url:
        waiting = connect(url, post(CROWD))
        silent = connect(url)
        trickling = connect(url, b"POST /assess HTTP/1.1\r\nX-Slow: ")
        with pytest.raises(ConnectionError):
            for _ in range(600):
                time.sleep(0.05)
                trickling.sendall(b"x")
        assert silent.recv(1) == b""
        crowds.finish.set()
        assert code_from(waiting) == 200


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_more_connections_than_descriptors_neither_hang_it_nor_fill_its_log(connect, tmp_path):
    import resource

    with started(tmp_path, f"bundle={GREY_GATE}") as service:
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (128, 128))
        for data in (b"", b"POST /ass", post(b"", missing_bytes=9), b"nonsense\r\n\r\n"):
            for _ in range(130):
                connect(service.url, data)
            assert is_served(service.url)
        service.process.kill()
        assert service.process.stdout.read() == ""


def test_large_steps_take_turns_and_never_all_wait():
    budget = MemoryBudget(100)
    in_use = []
    seen = []

    def assess(owner):
        for peak in (45, 150, 45):  # of which the second can never fit
            with budget.step(owner, peak, kept_bytes=10, check_in=lambda: None):
                in_use.append(peak)
                time.sleep(0.005)
                seen.append(list(in_use))
                in_use.remove(peak)
        budget.release(owner)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(assess, range(8), timeout=30))
    assert len(seen) == 24 and all(sum(peaks) <= 100 or peaks == [150] for peaks in seen)
