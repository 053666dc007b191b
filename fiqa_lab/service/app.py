"""The HTTP service's routes, as a FastAPI application around an assessor of face image quality.

``POST /assess`` and ``/assess/all`` take an image. ``GET /health`` and ``/metrics`` are for
monitoring, and ``/`` and ``/docs`` are pages for people.
"""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import PlainTextResponse

from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.service import metrics, schema
from fiqa_lab.service.assessing import EVERY_FACE_ROUTE, ONE_FACE_ROUTE, AssessingService
from fiqa_lab.service.limits import Limits
from fiqa_lab.service.origins import checked_origins
from fiqa_lab.service.page import PageWords, page_files
from fiqa_lab.service.reference import reference_page
from fiqa_lab.service.refusals import REFUSALS

#: Makes the browser keep our pages from loading or sending anything elsewhere.
CONTENT_POLICY = "default-src 'self'; img-src blob: data:; base-uri 'none'"
#: OpenAPI's schema for raw bytes.
BINARY = {"type": "string", "format": "binary"}
#: OpenAPI's schema for an image as text.
BASE64 = {"type": "string", "description": "The image in base64, or as a data URL"}
#: The arguments with which FastAPI documents a route that takes an image.
UPLOAD_ROUTE: dict[str, Any] = {
    "openapi_extra": {
        "requestBody": {
            "required": True,
            "description": "The body is the image's bytes, base64 or a data URL. Or it is a form "
            "or JSON, in which one value is the image.",
            "content": {
                "application/octet-stream": {"schema": BINARY},
                "multipart/form-data": {
                    "schema": {"type": "object", "properties": {"image": BINARY}}
                },
                "application/json": {"schema": {"type": "object", "properties": {"image": BASE64}}},
                "text/plain": {"schema": BASE64},
            },
        }
    },
    "responses": {
        kind.code: {"model": schema.Refusal, "description": f"{status}: {kind.meaning}"}
        for status, kind in REFUSALS.items()
    },
    "response_description": "It was assessed, perhaps as having no face",
}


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
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
            allow_private_network=True,
        )
    service = AssessingService(assessor, limits)
    _add_assessing_routes(app, service)
    _add_monitoring_routes(app, service, assessor, limits, origins)
    _add_page(app, "/docs", reference_page(app.openapi(), assessor.advice), "text/html", origins)
    served = page_files(page_words, origins, limits.max_bytes, limits.max_pixels)
    for path, (text, media_type) in served.items():
        _add_page(app, path, text, media_type, origins)
    return app


def _add_assessing_routes(app: FastAPI, service: AssessingService) -> None:
    """Adds the routes that take an image.

    No route has a docstring, since FastAPI would add that to the OpenAPI description.
    """

    @app.post(
        ONE_FACE_ROUTE,
        summary="Assess the most prominent face",
        response_model=schema.Assessment,
        **UPLOAD_ROUTE,
    )
    async def assess(request: Request) -> Response:
        return await service.answer(request, ONE_FACE_ROUTE)

    @app.post(
        EVERY_FACE_ROUTE,
        summary="Assess every face, the most prominent first",
        response_model=list[schema.Assessment],
        **UPLOAD_ROUTE,
    )
    async def assess_all(request: Request) -> Response:
        return await service.answer(request, EVERY_FACE_ROUTE)


def _add_monitoring_routes(
    app: FastAPI,
    service: AssessingService,
    assessor: BaseAssessor,
    limits: Limits,
    origins: list[str],
) -> None:
    """Adds ``/health`` and ``/metrics``."""

    @app.get(
        "/health",
        summary="Say whether the model works, and name it and the limits",
        response_description="The model works",
        responses={503: {"model": schema.Health, "description": "The model is broken"}},
    )
    async def health(response: Response) -> schema.Health:
        problem = await service.self_test.current_problem()
        if problem:
            response.status_code = 503
        return schema.Health(
            status="failing" if problem else "ok",
            problem=problem,
            failures=service.failures,
            model=schema.Model(**assessor.describe()),
            limits=asdict(limits),
            allowed_origins=origins,
            uploading=service.uploads.arriving,
            in_progress=service.workers.in_progress,
        )

    @app.get(
        "/metrics",
        summary="Count requests, latency, decisions, reasons and scores",
        response_description="The counts, in Prometheus's text format",
        response_class=PlainTextResponse,
    )
    async def counts() -> Response:
        text = service.metrics.text(
            healthy=not await service.self_test.current_problem(),
            uploading=service.uploads.arriving,
            in_progress=service.workers.in_progress,
        )
        return Response(text, media_type=metrics.MEDIA_TYPE)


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
