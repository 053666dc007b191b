"""Measures how many images a second the HTTP service answers, and how long each answer takes.

    python -m experiments.service.load gate.zip FOLDER_OF_JPEGS [OTHER_CHECKOUT]

It prints the figures for ``docs/service.md``, beside those of calling an ``Assessor`` directly. The
service runs in a process of its own, and this process sends the images. If the folder of another
checkout is given, it compares the two services under load instead. It runs on Linux only.
"""

import http.client
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.service.running import WORKERS, RunningService, started
from fiqa_lab import Assessor

SECONDS_PER_ROUND = 4
ROUNDS = 3  # the fastest round of each case is reported
MAX_IMAGES = 200
CLIENTS_UNDER_LOAD = 16
COMPARED_ROUNDS = 7
RETRY_SECONDS = 1  # the wait after a refusal, as the service's Retry-After header asks

#: Sends one image, and returns whether it was assessed (``True``) or refused as busy.
Send = Callable[[bytes], bool]


class LoadCase(NamedTuple):
    """One row of the table: a way to send images, and how many clients send at once."""

    title: str
    send: Send
    clients: int


class LoadFigures(NamedTuple):
    """What one round measured. The times of answers leave out the refusals."""

    images_per_second: float
    median_ms: float
    percentile_95_ms: float
    refusals: int
    median_refusal_ms: float  # NaN if nothing was refused
    served: int  # which the table leaves out


def run_client(send: Send, images: Sequence[bytes], deadline: float) -> list[tuple[bool, float]]:
    """Sends image after image until the deadline, each as soon as the last one is answered.

    Returns:
        For each request, whether it was served, and the milliseconds until its answer.
    """
    answers = []
    for image in cycle(images):
        sent_at = time.perf_counter()
        if sent_at > deadline:
            break
        served = send(image)
        answers.append((served, 1000 * (time.perf_counter() - sent_at)))
        if not served:
            time.sleep(RETRY_SECONDS)
    return answers


def measure_round(case: LoadCase, images: Sequence[bytes]) -> LoadFigures:
    """Runs a case's clients for one round, each in its own thread and with its own images."""
    shares = [images[number :: case.clients] or images for number in range(case.clients)]
    deadline = time.perf_counter() + SECONDS_PER_ROUND
    with ThreadPoolExecutor(case.clients) as pool:
        answers = list(pool.map(partial(run_client, case.send, deadline=deadline), shares))
    served, milliseconds = np.concatenate(answers).T
    served_ms = milliseconds[served == 1]
    refused_ms = milliseconds[served == 0]
    median_ms, percentile_95_ms = np.percentile(served_ms, [50, 95])
    seconds = SECONDS_PER_ROUND + median_ms / 1000  # the last answers came after the deadline
    return LoadFigures(
        images_per_second=len(served_ms) / seconds,
        median_ms=median_ms,
        percentile_95_ms=percentile_95_ms,
        refusals=len(refused_ms),
        median_refusal_ms=np.median(refused_ms) if len(refused_ms) else np.nan,
        served=len(served_ms),
    )


def assess_directly(assessor: Assessor, image: bytes) -> bool:
    """Assesses an image without the service, and returns ``True``, as nothing is ever refused."""
    assessor.assess(image)
    return True


def post_image(address: tuple[str, int], per_thread: threading.local, image: bytes) -> bool:
    """Posts an image over this thread's own connection, and returns whether it was served."""
    if not hasattr(per_thread, "connection"):
        per_thread.connection = http.client.HTTPConnection(*address)
    per_thread.connection.request("POST", "/assess", image)
    answer = per_thread.connection.getresponse()
    answer.read()
    assert answer.status in (HTTPStatus.OK, HTTPStatus.SERVICE_UNAVAILABLE), answer.status
    return answer.status == HTTPStatus.OK


def print_table(cases: Sequence[LoadCase], rounds: Sequence[Sequence[LoadFigures]]) -> None:
    """Prints each case's fastest round as Markdown. A round has figures for each case, in order."""
    print(
        "| Called through | Clients | Images a second | Median time to answer, ms "
        "| 95th percentile, ms | Refused | Median time to refuse, ms |"
    )
    print("|---|---|---|---|---|---|---|")
    for number, case in enumerate(cases):
        attempts = [figures[number] for figures in rounds]
        fastest = max(attempts, key=lambda figures: figures.images_per_second)
        cells = ["" if np.isnan(value) else f"{value:.0f}" for value in fastest[:-1]]
        print(f"| `{case.title}` | {case.clients} | {' | '.join(cells)} |")


def over_http(service: RunningService, clients: int) -> LoadCase:
    """Returns the case in which this many clients send images to a service."""
    return LoadCase("serve", partial(post_image, service.address, threading.local()), clients)


def compare(ours: RunningService, other: RunningService, images: Sequence[bytes]) -> None:
    """Prints how our service's speed under load compares with another's, over alternating rounds.

    The processor time for each image is the figure to trust on a machine that has other work.
    """

    def speed_and_cost(service: RunningService) -> np.ndarray:
        seconds_before = service.processor_seconds()
        figures = measure_round(over_http(service, CLIENTS_UNDER_LOAD), images)
        seconds = service.processor_seconds() - seconds_before
        return np.array([figures.images_per_second, seconds / figures.served])

    ratios = [speed_and_cost(ours) / speed_and_cost(other) for _ in range(COMPARED_ROUNDS)]
    for name, values in zip(("Images a second", "Processor time"), np.array(ratios).T, strict=True):
        low, median, high = np.percentile(values, [0, 50, 100])
        print(f"{name}, as a share of the other's: {median:.2f} (rounds: {low:.2f} to {high:.2f})")


def main(bundle: str, folder: str, other_checkout: str | None = None) -> None:
    """Starts the service with a bundle, measures it on a folder's JPEGs, and prints the figures."""
    images = [path.read_bytes() for path in sorted(Path(folder).rglob("*.jpg"))[:MAX_IMAGES]]
    with started(bundle) as service:
        if other_checkout:
            with started(bundle, Path(other_checkout)) as other:
                compare(service, other, images)
            return
        directly = partial(assess_directly, Assessor.load(bundle, threads=1))
        cases = [LoadCase("Assessor", directly, clients) for clients in (1, WORKERS)]
        cases += [over_http(service, clients) for clients in (1, WORKERS, CLIENTS_UNDER_LOAD, 64)]
        # The cases take turns, so that a busy moment of the machine does not fall on one alone.
        rounds = [[measure_round(case, images) for case in cases] for _ in range(ROUNDS)]
        print_table(cases, rounds)
        print(f"\nThe service's peak memory: {service.peak_megabytes():.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
