"""Measures how the HTTP service treats an honest request while other clients misbehave.

    python -m experiments.service.stress gate.zip LFW/images [--only WORD ...] [--source FOLDER]

Each case starts a new service on this machine, with two workers, and troubles it. An honest client
meanwhile sends a portrait ten times a second. The script prints the table of ``docs/service.md``.
It runs on Linux only.
"""

import argparse
import http.client
import io
import resource
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from experiments.service.running import THIS_SOURCE, RunningService, started

SECONDS = 8  # how long the honest client keeps sending
PAUSE = 0.1  # seconds between its requests, and between a trickling client's bytes
PATIENCE = 15  # seconds after which any client gives up
FEW_DESCRIPTORS = 256  # the limit on the service's open files, in the cases about connections
LARGE_UPLOAD = 24_000_000  # bytes
PHONE_SIZE = (6048, 8064)  # 48 megapixels
FACE_BOX = (50, 50, 200, 200)  # where the face is in a photograph of LFW

#: Troubles the service, and yields the connections that are to stay open.
Trouble = Callable[[RunningService], Iterator[socket.socket]]


def connect(service: RunningService, data: bytes) -> socket.socket:
    """Returns a new connection to the service, over which ``data`` has been sent if it could be."""
    connection = socket.create_connection(service.address, PATIENCE)
    with suppress(OSError):
        connection.sendall(data)
    return connection


def request(route: str, body: bytes, missing_bytes: int = 0) -> bytes:
    """Returns a request that announces ``missing_bytes`` more than it has."""
    length = len(body) + missing_bytes
    return f"POST {route} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n".encode() + body


def send(count: int, data: bytes, service: RunningService) -> Iterator[socket.socket]:
    """Sends the same data over many connections, which then fall silent."""
    return (connect(service, data) for _ in range(count))


def trickle(count: int, data: bytes, service: RunningService) -> Iterator[socket.socket]:
    """Sends the same data over many connections, and then a byte now and then over each."""
    connections: list[socket.socket] = []

    def keep_trickling() -> None:
        while service.process.poll() is None:
            for connection in connections:
                with suppress(OSError):
                    connection.send(b"x", socket.MSG_DONTWAIT)
            time.sleep(5 * PAUSE)

    threading.Thread(target=keep_trickling, daemon=True).start()
    for connection in send(count, data, service):
        connections.append(connection)
        yield connection


def abandon(count: int, data: bytes, service: RunningService) -> Iterator[socket.socket]:
    """Sends whole requests, and closes their connections once the work on them has begun."""
    connections = list(send(count, data, service))
    time.sleep(1)
    for connection in connections:
        connection.close()
    yield from ()


def starve(trouble: Trouble, service: RunningService) -> Iterator[socket.socket]:
    """Lets the service open only a few files, and then troubles it."""
    resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (FEW_DESCRIPTORS,) * 2)
    return trouble(service)


def as_jpeg(image: Image.Image) -> bytes:
    """Returns an image as a JPEG, with a sensor's grain so that the file has a real size."""
    grain = np.random.default_rng(0).integers(-5, 6, (image.height, image.width, 1), "i2")
    file = io.BytesIO()
    Image.fromarray((image + grain).clip(0, 255).astype("u1")).save(file, "JPEG", quality=92)
    return file.getvalue()


def crowd(photos: Sequence[Path], columns: int, rows: int, side: int) -> bytes:
    """Returns a simulated crowd as a JPEG: a grid of faces, each ``side`` pixels wide."""
    image = Image.new("RGB", (columns * side, rows * side))
    for number in range(columns * rows):
        row, column = divmod(number, columns)
        face = Image.open(photos[number % len(photos)]).crop(FACE_BOX).resize((side, side))
        image.paste(face, (column * side, row * side))
    return as_jpeg(image)


def cases(photos: Sequence[Path]) -> dict[str, Trouble]:
    """Returns each case by its title."""
    small = request("/assess", bytes(1000), missing_bytes=100_000)
    large = request("/assess", bytes(LARGE_UPLOAD), missing_bytes=100_000)
    half_headers = b"POST /assess HTTP/1.1\r\nHost: x\r\nX-Slow: "
    every_face = request("/assess/all", crowd(photos, 36, 27, 110))  # 972 faces, 12 megapixels
    face = Image.open(photos[0])
    portrait = ImageOps.fit(face, PHONE_SIZE)
    distant = Image.new("RGB", PHONE_SIZE, "grey")  # which has to be decoded at full size
    distant.paste(face.resize((500, 500)), (3000, 3000))
    return {
        "Nothing": partial(send, 0, b""),
        "18 uploads stall after 24 MB": partial(send, 18, large),
        "100 uploads trickle after 24 MB": partial(trickle, 100, large),
        "2,000 uploads trickle after 1 kB": partial(trickle, 2000, small),
        "2,000 idle connections, 256 descriptors": partial(starve, partial(send, 2000, b"")),
        "2,000 trickling headers, 256 descriptors": partial(
            starve, partial(trickle, 2000, half_headers)
        ),
        "2 crowds, abandoned": partial(abandon, 2, every_face),
        "2 crowds, awaited": partial(send, 2, every_face),
        "12 crowds, abandoned": partial(abandon, 12, every_face),
        "12 crowds, awaited": partial(send, 12, every_face),
        "12 portraits of 48 megapixels": partial(send, 12, request("/assess", as_jpeg(portrait))),
        "4 distant faces in 48 megapixels": partial(send, 4, request("/assess", as_jpeg(distant))),
    }


def post_honestly(service: RunningService, portrait: bytes) -> tuple[str, float]:
    """Posts over a new connection, and returns the HTTP code or the error, and the seconds."""
    began = time.perf_counter()
    connection = http.client.HTTPConnection(*service.address, timeout=PATIENCE)
    try:
        connection.request("POST", "/assess", portrait)
        outcome = str(connection.getresponse().status)
    except OSError as error:
        outcome = type(error).__name__
    connection.close()
    return outcome, time.perf_counter() - began


def measure(bundle: str, source: Path, trouble: Trouble, portrait: bytes) -> list[str]:
    """Returns a row of the table, without its title."""
    connections: list[socket.socket] = []

    def make_trouble() -> None:
        with suppress(OSError):  # the service may hang, or be stopped first
            for connection in trouble(service):
                connections.append(connection)

    with started(bundle, source) as service:
        post_honestly(service, portrait)
        troublemaker = threading.Thread(target=make_trouble)
        troublemaker.start()
        answers = []
        deadline = time.perf_counter() + SECONDS
        while time.perf_counter() < deadline or troublemaker.is_alive():
            time.sleep(PAUSE)
            answers.append(post_honestly(service, portrait))
        peak = service.peak_megabytes()
        log_lines = service.log_lines()
    for connection in connections:
        connection.close()
    outcomes = Counter(outcome for outcome, _ in answers)
    seconds = [seconds for _, seconds in answers]
    others = "".join(f"; {count} {name}" for name, count in outcomes.items() if name != "200")
    served = f"{outcomes['200']} of {len(answers)}{others}"
    return [served, f"{max(seconds):.2f}", f"{peak:.0f}", str(log_lines)]


def main(bundle: str, folder: str, only: Sequence[str], source: Path) -> None:
    """Measures the chosen cases, and prints each row of the table as soon as it is known."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    photos = sorted(Path(folder).glob("*/*_0001.jpg"))
    print("| Other clients | Served | Slowest answer, s | Peak memory, MB | Lines logged |")
    print("|---|---|---|---|---|")
    for title, trouble in cases(photos).items():
        if not only or any(word in title for word in only):
            row = measure(bundle, source, trouble, photos[0].read_bytes())
            print(f"| {title} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle")
    parser.add_argument("folder", help="LFW's images")
    parser.add_argument("--only", nargs="+", default=[], help="words from the cases' titles")
    parser.add_argument("--source", type=Path, default=THIS_SOURCE, help="another checkout")
    main(**vars(parser.parse_args()))
