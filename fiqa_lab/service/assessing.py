"""Takes one request from its upload to its answer, and decides who is to blame if that fails.

An image is held only in memory, until its request is answered. It is never written to disk or
logged. Raising ``Refused`` anywhere on the way answers the request with an error in JSON.
"""

import asyncio
import logging
import math
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.media import heif
from fiqa_lab.core.media.images import FORMATS
from fiqa_lab.core.media.sources import StillBytes
from fiqa_lab.service import schema
from fiqa_lab.service.bodies import image_in
from fiqa_lab.service.limits import Limits
from fiqa_lab.service.metrics import CLIENT_LEFT, ServiceMetrics
from fiqa_lab.service.refusals import RefusalResponse, Refused, during_upload
from fiqa_lab.service.self_test import SelfTest
from fiqa_lab.service.uploads import Uploads
from fiqa_lab.service.workers import Workers

ONE_FACE_ROUTE = "/assess"
EVERY_FACE_ROUTE = "/assess/all"
#: An unexpected error is logged at most once in this many seconds.
LOG_INTERVAL_SECONDS = 60


class AssessingService:
    """Answers the requests that carry an image.

    Attributes:
        uploads: The bodies that are in memory.
        workers: The threads that assess them.
        self_test: Knows whether the model works.
        metrics: The counts of requests and results.
        failures: How many requests have been answered with the code 500.
    """

    def __init__(self, assessor: BaseAssessor, limits: Limits) -> None:
        self._assessor = assessor
        self._limits = limits
        self._threshold = assessor.describe()["threshold"]
        self._last_logged = -math.inf
        self.uploads = Uploads(limits)
        self.workers = Workers(limits)
        self.self_test = SelfTest(assessor)
        self.metrics = ServiceMetrics(assessor, [ONE_FACE_ROUTE, EVERY_FACE_ROUTE])
        self.failures = 0

    async def answer(self, request: Request, route: str) -> Response:
        """Returns the answer to a request on one of the two routes, and counts it."""
        began = time.monotonic()
        try:
            results = await self._results(request, every_face=route == EVERY_FACE_ROUTE)
            response = self._assessed(results, as_list=route == EVERY_FACE_ROUTE)
        except ClientDisconnect:
            response = Response(status_code=CLIENT_LEFT)
        except Exception as error:
            response = self._refusal(error if isinstance(error, Refused) else self._failure(error))
            # Its traceback holds the upload in a circle of references, which would be freed late.
            error.__traceback__ = None
            error.__context__ = None
        self.metrics.count_request(route, response.status_code, time.monotonic() - began)
        return response

    async def _results(self, request: Request, every_face: bool) -> list[Assessment]:
        """Reads the upload, and has a worker assess it unless the client leaves first."""
        with during_upload():
            self.workers.refuse_if_full()  # before the upload takes any memory
        async with self.uploads.body_of(request) as body:
            work = partial(self._assess, body, request.headers.get("content-type", ""), every_face)
            async with _while_connected(request):
                return await self.workers.run(work, len(body))

    def _assess(self, body: bytes, content_type: str, every_face: bool) -> list[Assessment]:
        """Returns the results for a request's body. It runs in a worker's thread.

        Raises:
            Refused: If the image is unreadable or too large, or the model is broken.
        """
        image = image_in(body, content_type)
        missing_decoder = heif.missing_decoder_message(image)
        if missing_decoder:
            raise Refused("unreadable", missing_decoder)
        still = image if isinstance(image, StillBytes) else StillBytes(image)
        try:
            results = (
                self._assessor.assess_all(still) if every_face else [self._assessor.assess(still)]
            )
        except Exception:  # A bad image raises no error, so this is a failure of ours.
            _refuse_if_broken(self.self_test.run(after_failure=True))
            raise
        status = results[0].status
        if status == "too_large":
            detail = f"The image is over the limit of {self._limits.max_pixels:,} pixels."
            raise Refused("too_large", detail)
        if status == "unreadable":
            detail = f"This is not a whole image in one of these formats: {', '.join(FORMATS)}."
            raise Refused("unreadable", detail)
        # A model that gives NaN for everything shows only in these two statuses.
        if status == "undefined":
            _refuse_if_broken(self.self_test.run())
        if status == "no_face":
            _refuse_if_broken(self.self_test.run_if_due())
        return results

    def _assessed(self, results: list[Assessment], as_list: bool) -> Response:
        """Returns the answer that gives the results, as one assessment or as a list."""
        answers = [schema.Assessment.of(result, self._threshold) for result in results]
        for answer in answers:
            self.metrics.count_answer(answer)
        text = ",".join(answer.model_dump_json() for answer in answers)
        return Response(f"[{text}]" if as_list else text, media_type="application/json")

    def _refusal(self, refused: Refused) -> Response:
        """Returns the answer to a refused request."""
        refusal = schema.Refusal.of(refused, self._assessor.advice, self._threshold)
        self.metrics.count_answer(refusal)
        if refused.status == "failed":
            self.failures += 1
        return RefusalResponse(refused, refusal.model_dump())

    def _failure(self, error: Exception) -> Refused:
        """Logs where an unexpected error arose, but not its message, which may tell of an image."""
        name = type(error).__name__
        if time.monotonic() - self._last_logged > LOG_INTERVAL_SECONDS:
            self._last_logged = time.monotonic()
            place = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            logging.getLogger("fiqa_lab").error("A request failed with %s in:\n%s", name, place)
        return Refused("failed", f"The service failed on this image, with {name}.")


@asynccontextmanager
async def _while_connected(request: Request) -> AsyncIterator[None]:
    """Cancels its block with ``ClientDisconnect`` if the client leaves after its whole upload."""
    deadline = asyncio.timeout(None)

    async def expire_on_departure() -> None:
        if (await request.receive())["type"] == "http.disconnect":
            deadline.reschedule(0)

    watcher = asyncio.create_task(expire_on_departure())
    try:
        async with deadline:
            yield
    except TimeoutError:
        if deadline.expired():
            raise ClientDisconnect from None
        raise
    finally:
        watcher.cancel()


def _refuse_if_broken(problem: str | None) -> None:
    if problem:
        raise Refused("failed", f"The service is broken, and the image is not at fault. {problem}")
