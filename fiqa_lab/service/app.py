"""The HTTP service's routes, as a FastAPI application around an assessor of face image quality.

``POST /assess`` and ``/assess/all`` take an image, ``GET /health`` describes the model, and ``/``
and ``/docs`` are pages for people. An image is held only in memory, until its request is answered.
It is never written to disk or logged.

The assessor finds the faces in an image, scores their quality, and returns an ``Assessment`` for
each. Raising ``Refused`` anywhere answers the request with an error in JSON.
"""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.media import heif
from fiqa_lab.core.media.images import FORMATS
from fiqa_lab.core.media.sources import StillBytes
from fiqa_lab.service import schema
from fiqa_lab.service.limits import Intake, Limits, RefusalResponse, Refused
from fiqa_lab.service.origins import checked_origins
from fiqa_lab.service.page import PageWords, page_files
from fiqa_lab.service.reference import reference_page

#: Makes the browser keep our pages from loading or sending anything elsewhere.
CONTENT_POLICY = "default-src 'self'; img-src blob: data:; base-uri 'none'"
#: OpenAPI's schema for raw bytes.
BINARY = {"type": "string", "format": "binary"}
#: The arguments with which FastAPI documents a route that takes an image.
UPLOAD_ROUTE: dict[str, Any] = {
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "description": "The image's bytes, or a form with one file.",
            "content": {
                "application/octet-stream": {"schema": BINARY},
                "multipart/form-data": {
                    "schema": {"type": "object", "properties": {"image": BINARY}}
                },
            },
        }
    },
    "responses": {
        code: {"model": schema.Refusal, "description": description}
        for code, description in {
            400: "It is no image that can be read",
            408: "The upload took too long",
            413: "Too many bytes or pixels",
            500: "The service failed",
            503: "The queue is full; see Retry-After",
        }.items()
    },
    "response_description": "It was assessed, perhaps as having no face",
}
#: A form is split into at most this many fields, so that millions of tiny ones cannot stall us.
MAX_FORM_FIELDS = 100


def create_app(
    assessor: BaseAssessor,
    limits: Limits | None = None,
    *,
    allowed_origins: str | Iterable[str] = (),
    page_words: PageWords | None = None,
) -> FastAPI:
    """Returns the service as an ASGI application, to run or to mount in one of your own.

    Args:
        assessor: Assesses the uploaded images. Its ``max_pixels`` is set to that of ``limits``.
        limits: How many and how large the requests may be. By default it is ``Limits()``.
        allowed_origins: The sites whose pages may call the service from a browser, or embed its
            page, such as ``["https://shop.example"]``. ``"*"`` allows all.
        page_words: Replacements for the page's own words, by key, or a JSON file of them.

    Raises:
        UserError: If an origin is malformed, or ``page_words`` cannot be used.
    """
    origins = checked_origins(allowed_origins)
    limits = limits or Limits()
    assessor.max_pixels = limits.max_pixels
    app = FastAPI(
        title="Face image quality",
        description="Post an image, and get its assessment. No image is stored or logged.",
        version="1",
        # FastAPI's own pages of documentation would load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
    )

    @app.exception_handler(Refused)
    async def answer_refusal(request: Request, refused: Refused) -> Response:
        reasons = [refused.status] if refused.status in assessor.advice else []
        refusal = schema.Refusal(
            status=refused.status,  # type: ignore[arg-type]
            accept=False,
            detail=refused.detail,
            reasons=reasons,
            advice=[assessor.advice[reason] for reason in reasons],
            face_count=None,
            threshold=assessor.describe()["threshold"],
        )
        return RefusalResponse(refused, refusal.model_dump())

    @app.exception_handler(ClientDisconnect)
    async def answer_departed_client(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
            allow_private_network=True,
        )
    _add_api_routes(app, assessor, limits, origins)
    _add_page(app, "/docs", reference_page(app.openapi()), "text/html", origins)
    served = page_files(page_words, origins, limits.max_bytes, limits.max_pixels)
    for path, (text, media_type) in served.items():
        _add_page(app, path, text, media_type, origins)
    return app


def _add_api_routes(
    app: FastAPI, assessor: BaseAssessor, limits: Limits, origins: list[str]
) -> None:
    """Adds the routes that answer in JSON.

    The routes have no docstrings, since FastAPI would add those to the OpenAPI description.
    """
    intake = Intake(limits)  # reads uploads within the limits, and queues them for the workers
    threshold = assessor.describe()["threshold"]

    async def assess_upload(
        request: Request, assess_image: Callable[[bytes], list[Assessment]]
    ) -> list[schema.Assessment]:
        """Runs ``assess_image`` on the upload in a worker thread, and returns the JSON answers."""
        content_type = request.headers.get("content-type", "")

        def work(body: bytes) -> list[Assessment]:
            return _assess_or_refuse(assess_image, _uploaded_image(body, content_type), limits)

        results = await intake.process(request, work)
        return [schema.Assessment.of(result, threshold) for result in results]

    @app.post("/assess", summary="Assess the most prominent face", **UPLOAD_ROUTE)
    async def assess(request: Request) -> schema.Assessment:
        (result,) = await assess_upload(request, lambda image: [assessor.assess(image)])
        return result

    @app.post("/assess/all", summary="Assess every face, the most prominent first", **UPLOAD_ROUTE)
    async def assess_all(request: Request) -> list[schema.Assessment]:
        return await assess_upload(request, assessor.assess_all)

    @app.get("/health", summary="Name the model and the limits", response_description="It is up")
    async def health() -> schema.Health:
        model = schema.Model(**assessor.describe())
        return schema.Health(
            status="ok",
            model=model,
            limits=asdict(limits),
            in_progress=intake.in_progress,
            allowed_origins=origins,
        )


def _add_page(app: FastAPI, path: str, text: str, media_type: str, origins: list[str]) -> None:
    """Adds a route that serves a fixed text, which only pages of ``origins`` may embed."""
    ancestors = " ".join(["'self'", *origins])
    headers = {
        "Content-Security-Policy": f"{CONTENT_POLICY}; frame-ancestors {ancestors}",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",
    }

    async def page(request: Request) -> Response:
        return Response(text, headers=headers, media_type=media_type)

    app.add_route(path, page, include_in_schema=False)


def _uploaded_image(body: bytes, content_type: str) -> bytes:
    """Returns the image in a request: the one file of a multipart form, or else the whole body.

    The form is parsed here because the usual parser writes large uploads to disk.

    Raises:
        Refused: If the form has no file, or several.
    """
    boundary = re.search(r'boundary="?([^";]+)', content_type, re.IGNORECASE)
    if not (boundary and content_type.lower().startswith("multipart/")):
        return body
    delimiter = b"\r\n--" + boundary[1].encode("latin-1")
    # The body may open with a delimiter that lacks its line break, so add one. ``[1:-1]`` drops the
    # text before the first delimiter and after the last, which belongs to no field.
    fields = (b"\r\n" + body).split(delimiter, MAX_FORM_FIELDS)[1:-1]
    uploads = []
    for field in fields:
        headers, _, content = field.partition(b"\r\n\r\n")
        if b"filename" in headers.lower():
            uploads.append(content)
    if len(uploads) != 1:
        raise Refused(400, "unreadable", f"The form must hold one file, not {len(uploads)}.")
    return uploads[0]


def _assess_or_refuse(
    assess_image: Callable[[bytes], list[Assessment]], image: bytes, limits: Limits
) -> list[Assessment]:
    """Returns the image's results. An image without a face is no error, and has a result too.

    Raises:
        Refused: If the image is too large or unreadable, or if assessing it raises any error.
    """
    missing_decoder = heif.missing_decoder_message(image)
    if missing_decoder:
        raise Refused(400, "unreadable", missing_decoder)
    try:
        results = assess_image(StillBytes(image))
    except Exception as error:  # a decoder or a network may fail on an odd image in any way
        logging.getLogger("fiqa_lab").error("An image could not be assessed: %s", type(error))
        raise Refused(500, "failed", "The service failed. The image is not at fault.") from error
    if results[0].status == "too_large":
        detail = f"The image is over the limit of {limits.max_pixels:,} pixels."
        raise Refused(413, "too_large", detail)
    if results[0].status == "unreadable":
        detail = f"This is not a whole image in one of these formats: {', '.join(FORMATS)}."
        raise Refused(400, "unreadable", detail)
    return results
