"""What keeps a request from taking more than its share: bytes, time, and a place in the queue."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from fiqa_lab.core.graph import cores

T = TypeVar("T")
LINGER = 5  # seconds


@dataclass
class Limits:
    """The service's capacity.

    Attributes:
        workers: Images that are assessed at once.
        queue: Images that may wait for a worker.
        timeout: Seconds that an upload may take.
    """

    workers: int = field(default_factory=cores)
    queue: int = 16
    max_bytes: int = 25_000_000
    max_pixels: int = 25_000_000
    timeout: int = 60


class Refused(Exception):
    """Becomes a response with an HTTP ``code``, a ``status`` for programs, and a sentence."""

    def __init__(self, code: int, status: str, detail: str) -> None:
        self.code, self.status, self.detail = code, status, detail
        self.unread = False  #: whether the client may still be sending


class RefusalResponse(JSONResponse):
    """Goes out at once, and then lingers: closing on a client that still sends would lose it."""

    def __init__(self, refused: Refused) -> None:
        content = {"status": refused.status, "accept": False, "detail": refused.detail}
        headers = {"Retry-After": "1"} if refused.code == 503 else {}
        super().__init__(content, refused.code, headers)
        self.unread = refused.unread

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER):
                while self.unread and (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


class Intake:
    """Reads uploads and gives each its turn. Only the event loop touches its counts.

    An upload takes a place in the queue only once it is whole, so that slow clients block nobody.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits, self.admitted, self._arriving = limits, 0, 0
        self._places = limits.workers + limits.queue
        self._turns = asyncio.Semaphore(limits.workers)
        self._pool = ThreadPoolExecutor(limits.workers, "assess")

    async def process(self, request: Request, work: Callable[[bytes], T]) -> T:
        """Runs ``work`` on the request's body, in a worker's thread."""
        try:
            self._check_room()
            body = await self._read(request)
        except Refused as refused:
            refused.unread = True
            raise
        self._check_room()
        self.admitted += 1
        try:
            async with self._turns:
                if await request.is_disconnected():  # it gave up while it waited
                    raise ClientDisconnect
                return await asyncio.get_running_loop().run_in_executor(self._pool, work, body)
        finally:
            self.admitted -= 1

    def _check_room(self) -> None:
        if self.admitted >= self._places:
            raise Refused(503, "busy", "The queue is full. Try again in a second.")

    def _check_size(self, size: int) -> None:
        if size > (most := self.limits.max_bytes):
            raise Refused(413, "too_large", f"The upload is over the limit of {most:,} bytes.")

    async def _read(self, request: Request) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(self.limits.timeout):
                async for chunk in request.stream():
                    body += chunk
                    self._arriving += len(chunk)
                    self._check_size(len(body))
                    if self._arriving > self._places * self.limits.max_bytes:
                        raise Refused(503, "busy", "Too many uploads are under way. Try again.")
        except TimeoutError:
            detail = f"The upload took more than {self.limits.timeout} seconds."
            raise Refused(408, "too_slow", detail) from None
        finally:
            self._arriving -= len(body)
        return bytes(body)
