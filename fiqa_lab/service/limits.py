"""Keeps the HTTP service from being overloaded, by limiting how large, slow and many uploads are.

Each request uploads one photograph. It is read into memory, and waits in a bounded queue. One of a
few worker threads then assesses it, which means that it rates the quality of the face. A request
that exceeds a limit is refused at once, with a JSON answer that says why.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from fiqa_lab.core.graph import available_cores

T = TypeVar("T")
#: For how many seconds after a refusal the rest of the upload is still read, and thrown away.
DRAIN_SECONDS = 5


@dataclass
class Limits:
    """How much the service takes on.

    Attributes:
        workers: How many images are assessed at once. By default, one for each core.
        queue: How many more images may wait for a worker.
        max_bytes: The size of the largest upload.
        max_pixels: The most pixels that an image may have.
        timeout: How many seconds an upload may take.
    """

    workers: int = field(default_factory=available_cores)
    queue: int = 16
    max_bytes: int = 25_000_000
    max_pixels: int = 25_000_000
    timeout: int = 60


class Refused(Exception):
    """Raised to answer a request with an error instead of an assessment.

    Attributes:
        code: The HTTP status code.
        status: The cause as one word, for programs, such as ``busy``.
        detail: The cause as a sentence, for people.
        upload_unfinished: Whether the client may still be sending its upload.
    """

    def __init__(self, code: int, status: str, detail: str) -> None:
        self.code = code
        self.status = status
        self.detail = detail
        self.upload_unfinished = False


class RefusalResponse(JSONResponse):
    """The answer to a refused request, which also reaches a client that is still uploading.

    If the server closed the connection during the upload, the client would see a broken connection
    instead of the answer. So the answer is sent at once, but the response is kept open until the
    upload has ended, or for ``DRAIN_SECONDS`` at most.
    """

    def __init__(self, refused: Refused, content: dict[str, object]) -> None:
        headers = {"Retry-After": "1"} if refused.code == 503 else {}
        super().__init__(content, refused.code, headers)
        self.upload_unfinished = refused.upload_unfinished

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Sends the answer, discards the rest of the upload, and then ends the response."""
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        more_to_come = self.upload_unfinished
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                while more_to_come:
                    message = await receive()
                    more_to_come = message.get("more_body", False)
        await send({"type": "http.response.body"})


class Intake:
    """Reads uploads, queues them, and hands each to a worker thread in its turn.

    An upload takes a place in the queue only once it is whole, so that slow clients block nobody.
    The counts need no lock, since only the event loop's thread changes them.

    Attributes:
        in_progress: How many whole uploads are being assessed or are waiting.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.in_progress = 0
        self._capacity = limits.workers + limits.queue
        self._bytes_arriving = 0  # of all the uploads that are not yet whole
        self._free_workers = asyncio.Semaphore(limits.workers)
        self._pool = ThreadPoolExecutor(limits.workers, "assess")

    async def process(self, request: Request, work: Callable[[bytes], T]) -> T:
        """Runs ``work`` on the request's body in a worker thread, and returns its result.

        Raises:
            Refused: If the service is full, or the upload is too large or too slow.
            ClientDisconnect: If the client leaves before its turn.
        """
        try:
            self._refuse_if_full()
            body = await self._read_body(request)
        except Refused as refused:
            refused.upload_unfinished = True
            raise
        self._refuse_if_full()  # others may have filled the queue during the upload
        self.in_progress += 1
        try:
            async with self._free_workers:
                if await request.is_disconnected():  # the client gave up while it waited
                    raise ClientDisconnect
                return await asyncio.get_running_loop().run_in_executor(self._pool, work, body)
        finally:
            self.in_progress -= 1

    def _refuse_if_full(self) -> None:
        """Raises ``Refused`` if every worker and every place in the queue is taken."""
        if self.in_progress >= self._capacity:
            raise Refused(503, "busy", "The queue is full. Try again in a second.")

    def _refuse_if_too_large(self, size: int) -> None:
        """Raises ``Refused`` if an upload of ``size`` bytes is over the limit."""
        max_bytes = self.limits.max_bytes
        if size > max_bytes:
            raise Refused(413, "too_large", f"The upload is over the limit of {max_bytes:,} bytes.")

    async def _read_body(self, request: Request) -> bytes:
        """Returns the request's body, or raises ``Refused`` as soon as it breaks a limit.

        Uploads that are still arriving have no place in the queue, so their memory has a limit of
        its own. All of them together may hold ``(workers + queue) * max_bytes`` bytes.
        """
        self._refuse_if_too_large(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(self.limits.timeout):
                async for chunk in request.stream():
                    body += chunk
                    self._bytes_arriving += len(chunk)
                    self._refuse_if_too_large(len(body))
                    if self._bytes_arriving > self._capacity * self.limits.max_bytes:
                        raise Refused(503, "busy", "Too many uploads are under way. Try again.")
        except TimeoutError:
            detail = f"The upload took more than {self.limits.timeout} seconds."
            raise Refused(408, "too_slow", detail) from None
        finally:
            self._bytes_arriving -= len(body)
        return bytes(body)
