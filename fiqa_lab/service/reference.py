"""Renders the HTTP service's OpenAPI description as the page ``/docs``, without JavaScript."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from html import escape
from typing import Any, NamedTuple

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.service import schema
from fiqa_lab.service.refusals import Refused

PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}: API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="page.css">
<main>
<h1>{title}: API</h1>
<p>{description} <a href=".">Try it</a>, or take <a href="openapi.json">openapi.json</a>.</p>
{sections}
</main>
</html>
"""
#: Ways to send a photograph, by their titles. ``ADDRESS`` stands for the service's own.
EXAMPLE_REQUESTS = {
    "The file's bytes": "curl --data-binary @photo.jpg ADDRESS/assess",
    "A form": "curl -F image=@photo.jpg ADDRESS/assess",
    "Base64 in JSON, from Python": """import base64, requests
text = base64.b64encode(open("photo.jpg", "rb").read()).decode()
answer = requests.post("ADDRESS/assess", json={"image": text}).json()
print(answer["accept"], answer["advice"])""",
    "A canvas, from a page whose site is in the setting allowed_origins": """\
const body = canvas.toDataURL("image/jpeg", 0.95);
const response = await fetch("ADDRESS/assess", { method: "POST", body });
const { accept, advice } = await response.json();""",
}
ABOUT_ADDRESS = "Replace ADDRESS with that of this service, such as http://127.0.0.1:8000."
EXAMPLE_THRESHOLD = -1.2


class _Definition(NamedTuple):
    """One item of a list on the page: a route's status code, or a field of a JSON answer."""

    name: str
    type_name: str
    meaning: str


def reference_page(openapi: dict[str, Any], advice: Mapping[str, str]) -> str:
    """Returns the page's HTML: examples, each route, each type of answer, and every reason.

    Args:
        openapi: The service's OpenAPI description.
        advice: The sentence that the service gives for each reason.
    """
    about_answers = "Their numbers are made up, and the assessments are shortened."
    sections = [
        _examples_section("Example requests", ABOUT_ADDRESS, EXAMPLE_REQUESTS),
        _examples_section("Example answers", about_answers, _example_answers(advice)),
    ]
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            sections.append(_route_section(f"{method.upper()} {path}", operation))
    for name, json_schema in openapi["components"]["schemas"].items():
        sections.append(_schema_section(name, json_schema))
    reasons = [_Definition(reason, "", sentence) for reason, sentence in advice.items()]
    about_reasons = "Every reason, with its advice. Which can occur depends on the model and rules."
    sections.append(_section("Reasons", about_reasons, reasons))
    return PAGE_TEMPLATE.format(
        title=escape(openapi["info"]["title"]),
        description=escape(openapi["info"]["description"]),
        sections="\n".join(sections),
    )


def _example_answers(advice: Mapping[str, str]) -> dict[str, str]:
    """Returns the JSON of some typical answers, by their titles."""

    def assessed(result: Assessment) -> str:
        shown = {"status", "score", "accept", "threshold", "reasons", "advice", "face_count"}
        return _as_json(schema.Assessment.of(result, EXAMPLE_THRESHOLD).model_dump(include=shown))

    accepted = Assessment("", "ok", score=0.8, accept=True, face_count=1)
    blurred = replace(
        accepted, score=-3.9, accept=False, reasons=("blur",), advice=(advice["blur"],)
    )
    refused = Refused("unreadable", "The request has no body.")
    return {
        "200: accepted": assessed(accepted),
        "200: rejected": assessed(blurred),
        "400: refused": _as_json(
            schema.Refusal.of(refused, advice, EXAMPLE_THRESHOLD).model_dump()
        ),
    }


def _as_json(answer: Mapping[str, object]) -> str:
    """Returns an answer as JSON, with each field on a line."""
    lines = (
        f'  "{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in answer.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}"


def _examples_section(title: str, about: str, examples: Mapping[str, str]) -> str:
    """Returns the HTML of a heading, a paragraph, and blocks of code under their own titles."""
    blocks = (
        f"<h3>{escape(name)}</h3><pre>{escape(code)}</pre>" for name, code in examples.items()
    )
    return f"<h2>{escape(title)}</h2><p>{escape(about)}</p>{''.join(blocks)}"


def _route_section(title: str, operation: dict[str, Any]) -> str:
    """Returns the HTML that describes one route: what it takes, and each status code's answer."""
    answers = []
    for code, response in operation["responses"].items():
        (content,) = response["content"].values()
        answers.append(_Definition(code, _type_name(content["schema"]), response["description"]))
    about_body = operation.get("requestBody", {}).get("description", "")
    return _section(title, f"{operation['summary']}. {about_body}", answers)


def _schema_section(title: str, json_schema: dict[str, Any]) -> str:
    """Returns the HTML that describes one type of answer, field by field."""
    fields = [
        _Definition(name, _type_name(field), field["description"])
        for name, field in json_schema["properties"].items()
    ]
    return _section(title, json_schema["description"], fields)


def _section(title: str, about: str, definitions: Iterable[_Definition]) -> str:
    """Returns the HTML of a heading, a paragraph and a list of definitions."""
    entries = "".join(
        f"<dt><code>{escape(name)}</code> <small>{escape(type_name)}</small><dd>{escape(meaning)}"
        for name, type_name, meaning in definitions
    )
    return f"<h2>{escape(title)}</h2><p>{escape(about)}</p><dl>{entries}</dl>"


def _type_name(json_schema: dict[str, Any]) -> str:
    """Returns a JSON schema's type in words, such as ``list of number or null``."""
    if "$ref" in json_schema:
        return json_schema["$ref"].rpartition("/")[2]
    if "anyOf" in json_schema:
        return " or ".join(map(_type_name, json_schema["anyOf"]))
    if "items" in json_schema:
        return f"list of {_type_name(json_schema['items'])}"
    return ", ".join(json_schema.get("enum", [json_schema["type"]]))
