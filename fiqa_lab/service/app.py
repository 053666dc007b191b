"""The routes. An image lives in memory until it is answered, and is never written or logged."""

import logging
import re
from collections.abc import Callable
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.media.images import FORMATS
from fiqa_lab.service import schema
from fiqa_lab.service.limits import Intake, Limits, RefusalResponse, Refused
from fiqa_lab.service.reference import reference_page

#: The browser itself keeps the pages from loading or sending anything elsewhere.
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
FILES = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
BINARY = {"type": "string", "format": "binary"}
UPLOAD: dict[str, Any] = {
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
            503: "The queue is full; see Retry-After",
        }.items()
    },
    "response_description": "It was assessed, perhaps as having no face",
}
MOST_FIELDS = 100


def create_app(assessor: BaseAssessor, limits: Limits | None = None) -> FastAPI:
    """The ASGI application. It sets the assessor's ``max_pixels`` to the limit."""
    limits = limits or Limits()
    assessor.max_pixels, intake = limits.max_pixels, Intake(limits)
    # FastAPI's own pages of documentation load their scripts from the internet.
    app = FastAPI(
        title="Face image quality",
        description="Post an image, and get its assessment. No image is stored or logged.",
        version="1",
        docs_url=None,
        redoc_url=None,
    )

    @app.exception_handler(Refused)
    async def refuse(request: Request, refused: Refused) -> Response:
        return RefusalResponse(refused)

    @app.exception_handler(ClientDisconnect)
    async def nobody_listens(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    async def assessed(
        request: Request, assess: Callable[[bytes], list[Assessment]]
    ) -> list[schema.Assessment]:
        kind = request.headers.get("content-type", "")
        found = await intake.process(
            request, lambda body: _checked(assess, _image(body, kind), limits)
        )
        return [schema.Assessment.model_validate(each) for each in found]

    @app.post("/assess", summary="Assess the most prominent face", **UPLOAD)
    async def assess(request: Request) -> schema.Assessment:
        return (await assessed(request, lambda image: [assessor.assess(image)]))[0]

    @app.post("/assess/all", summary="Assess every face, the most prominent first", **UPLOAD)
    async def assess_all(request: Request) -> list[schema.Assessment]:
        return await assessed(request, assessor.assess_all)

    @app.get("/health", summary="Name the model and the limits", response_description="It is up")
    async def health() -> schema.Health:
        model = schema.Model(**assessor.describe())
        return schema.Health(
            status="ok", model=model, limits=asdict(limits), in_progress=intake.admitted
        )

    _add_page(app, "/docs", reference_page(app.openapi()), "text/html")
    for path, (name, kind) in FILES.items():
        _add_page(app, path, (files("fiqa_lab.service") / name).read_text("utf-8"), kind)
    return app


def _add_page(app: FastAPI, path: str, text: str, kind: str) -> None:
    async def page(request: Request) -> Response:
        return Response(text, headers=PAGE_HEADERS, media_type=kind)

    app.add_route(path, page, include_in_schema=False)


def _image(body: bytes, content_type: str) -> bytes:
    """The body, or a form's one file. The usual parser of forms spools uploads to disk."""
    boundary = re.search(r'boundary="?([^";]+)', content_type, re.IGNORECASE)
    if not (boundary and content_type.lower().startswith("multipart/")):
        return body
    fields = (b"\r\n" + body).split(b"\r\n--" + boundary[1].encode("latin-1"), MOST_FIELDS)[1:-1]
    parts = [field.partition(b"\r\n\r\n") for field in fields]
    uploads = [content for head, _, content in parts if b"filename" in head.lower()]
    if len(uploads) != 1:
        raise Refused(400, "unreadable", f"The form must hold one file, not {len(uploads)}.")
    return uploads[0]


def _checked(
    assess: Callable[[bytes], list[Assessment]], image: bytes, limits: Limits
) -> list[Assessment]:
    try:
        found = assess(image)
    except Exception as error:  # a decoder or a network may fail on an odd image in any way
        logging.getLogger("fiqa_lab").error("An image could not be assessed: %s", type(error))
        raise Refused(400, "unreadable", "This image could not be assessed.") from error
    if found[0].status == "too_large":
        detail = f"The image is over the limit of {limits.max_pixels:,} pixels."
        raise Refused(413, "too_large", detail)
    if found[0].status == "unreadable":
        detail = f"This is not a whole image in one of these formats: {', '.join(FORMATS)}."
        raise Refused(400, "unreadable", detail)
    return found
