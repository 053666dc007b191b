"""The errors with which the HTTP service answers a request that it does not assess."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

#: The cause of a refusal as one word, for programs.
RefusalStatus = Literal["unreadable", "too_slow", "too_large", "failed", "busy"]
#: For how many seconds after a refusal the rest of the upload is still read, and thrown away.
DRAIN_SECONDS = 5


class RefusalKind(NamedTuple):
    """The HTTP status code of one cause of refusal, and its meaning for the page ``/docs``."""

    code: int
    meaning: str


REFUSALS: dict[RefusalStatus, RefusalKind] = {
    "unreadable": RefusalKind(400, "The request does not hold one image that can be read"),
    "too_slow": RefusalKind(408, "The upload took too long"),
    "too_large": RefusalKind(413, "The image has too many bytes or pixels"),
    "failed": RefusalKind(500, "The service or its model failed"),
    "busy": RefusalKind(503, "The service is full; see the header Retry-After"),
}


class Refused(Exception):
    """Raised to answer a request with an error instead of an assessment.

    Attributes:
        status: The cause as one word, for programs, such as ``busy``.
        detail: The cause as a sentence, for the client's programmer.
        code: The HTTP status code.
        upload_unfinished: Whether the client may still be sending its upload.
    """

    def __init__(self, status: RefusalStatus, detail: str) -> None:
        self.status = status
        self.detail = detail
        self.code = REFUSALS[status].code
        self.upload_unfinished = False


@contextmanager
def during_upload() -> Iterator[None]:
    """Marks any refusal in its block as coming before the end of the upload."""
    try:
        yield
    except Refused as refused:
        refused.upload_unfinished = True
        raise


class RefusalResponse(JSONResponse):
    """The answer to a refused request, which also reaches a client that is still uploading.

    If the server closed the connection during the upload, the client would see a broken connection
    instead of the answer. So the answer is sent at once, but the response is kept open until the
    upload has ended, or for ``DRAIN_SECONDS`` at most.
    """

    def __init__(self, refused: Refused, content: dict[str, object]) -> None:
        headers = {"Retry-After": "1"} if refused.status == "busy" else {}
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
                    more_to_come = (await receive()).get("more_body", False)
        await send({"type": "http.response.body"})
