"""The service's throughput and latency under load, beside ``Assessor`` alone.

    python -m experiments.service.load gate.zip FOLDER_OF_JPEGS

The service runs in a process of its own, and this one sends the images.
"""

import http.client
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

from fiqa_lab import Assessor
from fiqa_lab.core.graph import cores

SECONDS, ROUNDS = 4, 3


def under_load(call, images, clients):
    """Each client sends its next image when it has its answer. ``call`` says if it was served."""

    def client(number):
        answers = []
        for image in cycle(images[number::clients]):
            if (sent := time.perf_counter()) > start + SECONDS:
                return answers
            served = call(image)
            answers.append((served, 1000 * (time.perf_counter() - sent)))
            if not served:
                time.sleep(1)  # as Retry-After asks
        return answers

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        served, delay = np.concatenate(list(pool.map(client, range(clients)))).T
    served = served.astype(bool)
    elapsed = SECONDS + np.median(delay[served]) / 1000  # the last answers came after the end
    refusals = np.median(delay[~served]) if not served.all() else np.nan
    return served.sum() / elapsed, *np.percentile(delay[served], [50, 95]), sum(~served), refusals


def post(address, connections, image):
    if not hasattr(connections, "own"):
        connections.own = http.client.HTTPConnection(address)
    connections.own.request("POST", "/assess", image)
    answer = connections.own.getresponse()
    answer.read()
    assert answer.status in (200, 503), answer.status
    return answer.status == 200


def main(bundle, folder):
    images = [path.read_bytes() for path in sorted(Path(folder).rglob("*.jpg"))[:200]]
    alone = Assessor.load(bundle, threads=1).assess
    command = [sys.executable, "-m", "fiqa_lab", "serve", f"bundle={bundle}", "port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            address = re.search(r"http://(\S+)", service.stdout.readline())[1]
            served = partial(post, address, threading.local())
            cases = [("Assessor", alone, n) for n in (1, cores())]
            cases += [("serve", served, n) for n in (1, cores(), 16, 64)]
            rounds = [
                [under_load(lambda x, call=call: bool(call(x)), images, n) for _, call, n in cases]
                for _ in range(ROUNDS)
            ]
            status = Path(f"/proc/{service.pid}/status")
            peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
        finally:
            service.terminate()
    print("| | Clients | Images a second | Median, ms | 95th percentile, ms | Refused | In, ms |")
    print("|---|---|---|---|---|---|---|")
    for (name, _, clients), results in zip(cases, zip(*rounds, strict=True), strict=True):
        figures = (f"{value:.0f}".replace("nan", "") for value in max(results))
        print(f"| {name} | {clients} | {' | '.join(figures)} |")
    if peak:
        print(f"\nThe service's peak memory: {int(peak[1]) * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
