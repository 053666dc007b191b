"""Reads the bodies of requests into memory, within limits on their size, their time and their sum.

If uploads fill their memory, one that is still arriving is dropped: the one that has held the most
for the longest. So stalled and trickling uploads make way for those that arrive at a normal pace.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from starlette.requests import Request

from fiqa_lab.core.media.sources import StillBytes
from fiqa_lab.service.limits import Limits
from fiqa_lab.service.refusals import Refused, during_upload

#: Whole uploads cannot be dropped. They may fill this share of the memory, so that new ones fit.
WHOLE_UPLOADS_SHARE = 0.75
#: An upload of fewer bytes is taken even if they have filled their share.
SMALL_UPLOAD_BYTES = 1_000_000
NO_ROOM = "Too many uploads are under way. Try again."


@dataclass(eq=False)
class _Upload:
    """A body that is still arriving."""

    deadline: asyncio.Timeout
    body: bytearray = field(default_factory=bytearray)
    began: float = field(default_factory=time.monotonic)
    is_dropped: bool = False


class Uploads:
    """The uploads that are in memory. Only the event loop's thread uses it, so it has no lock."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._arriving: set[_Upload] = set()
        self._arriving_bytes = 0
        self._whole_bytes = 0

    @property
    def arriving(self) -> int:
        """Returns how many uploads have begun and are not yet whole."""
        return len(self._arriving)

    @asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[StillBytes]:
        """Gives a request's body, which counts against the memory until the block ends.

        Raises:
            Refused: If the upload is too large or too slow, or there is no room for it.
            ClientDisconnect: If the client leaves during the upload.
        """
        with during_upload():
            body = await self._read(request)
        room = WHOLE_UPLOADS_SHARE * self._limits.upload_memory - self._whole_bytes
        if len(body) > max(room, SMALL_UPLOAD_BYTES):
            raise Refused("busy", NO_ROOM)
        self._whole_bytes += len(body)
        try:
            yield body
        finally:
            self._whole_bytes -= len(body)

    async def _read(self, request: Request) -> StillBytes:
        """Returns the request's body, or raises ``Refused`` as soon as it breaks a limit."""
        self._refuse_if_too_large(int(request.headers.get("content-length", 0)))
        upload = _Upload(asyncio.timeout(self._limits.timeout))
        self._arriving.add(upload)
        try:
            async with upload.deadline:
                async for chunk in request.stream():
                    self._append(upload, chunk)
            return StillBytes(upload.body)
        except TimeoutError:
            if upload.is_dropped:
                raise Refused("busy", NO_ROOM) from None
            detail = f"The upload took more than {self._limits.timeout} seconds."
            raise Refused("too_slow", detail) from None
        finally:
            self._forget(upload)

    def _append(self, upload: _Upload, chunk: bytes) -> None:
        """Adds a chunk to an upload, and drops uploads until the rest fit in their memory."""
        if not upload.is_dropped:
            self._refuse_if_too_large(len(upload.body) + len(chunk))
            upload.body += chunk
            self._arriving_bytes += len(chunk)
        while self._arriving and self._is_over_memory():
            self._drop_heaviest()
        if upload.is_dropped:
            raise Refused("busy", NO_ROOM)

    def _is_over_memory(self) -> bool:
        return self._arriving_bytes + self._whole_bytes > self._limits.upload_memory

    def _drop_heaviest(self) -> None:
        """Drops the upload whose size times its age is the greatest, and wakes its reader."""
        now = time.monotonic()
        upload = max(self._arriving, key=lambda each: len(each.body) * (now - each.began))
        upload.is_dropped = True
        self._forget(upload)
        if not upload.deadline.expired():
            upload.deadline.reschedule(0)

    def _forget(self, upload: _Upload) -> None:
        """Frees the memory of an upload. Doing so a second time changes nothing."""
        self._arriving.discard(upload)
        self._arriving_bytes -= len(upload.body)
        upload.body.clear()

    def _refuse_if_too_large(self, size: int) -> None:
        """Raises ``Refused`` if an upload of ``size`` bytes is over the limit."""
        max_bytes = self._limits.max_bytes
        if size > max_bytes:
            raise Refused("too_large", f"The upload is over the limit of {max_bytes:,} bytes.")
