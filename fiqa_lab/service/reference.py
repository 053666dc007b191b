"""Renders the HTTP service's OpenAPI description as the page ``/docs``, without JavaScript."""

from collections.abc import Iterable
from html import escape
from typing import Any, NamedTuple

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
<pre>curl --data-binary @photo.jpg ADDRESS/assess</pre>
{sections}
</main>
</html>
"""


class _Definition(NamedTuple):
    """One item of a list on the page: a route's status code, or a field of a JSON answer."""

    name: str
    type_name: str
    meaning: str


def reference_page(openapi: dict[str, Any]) -> str:
    """Returns the page's HTML, with a section for each route and then for each type of answer."""
    sections = []
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            sections.append(_route_section(f"{method.upper()} {path}", operation))
    for name, schema in openapi["components"]["schemas"].items():
        sections.append(_schema_section(name, schema))
    return PAGE_TEMPLATE.format(
        title=escape(openapi["info"]["title"]),
        description=escape(openapi["info"]["description"]),
        sections="\n".join(sections),
    )


def _route_section(title: str, operation: dict[str, Any]) -> str:
    """Returns the HTML that describes one route: what it takes, and each status code's answer."""
    answers = []
    for code, response in operation["responses"].items():
        schema = response["content"]["application/json"]["schema"]
        answers.append(_Definition(code, _type_name(schema), response["description"]))
    about_body = operation.get("requestBody", {}).get("description", "")
    return _section(title, f"{operation['summary']}. {about_body}", answers)


def _schema_section(title: str, schema: dict[str, Any]) -> str:
    """Returns the HTML that describes one type of answer, field by field."""
    fields = [
        _Definition(name, _type_name(field), field["description"])
        for name, field in schema["properties"].items()
    ]
    return _section(title, schema["description"], fields)


def _section(title: str, about: str, definitions: Iterable[_Definition]) -> str:
    """Returns the HTML of a heading, a paragraph and a list of definitions."""
    entries = "".join(
        f"<dt><code>{escape(name)}</code> <small>{escape(type_name)}</small><dd>{escape(meaning)}"
        for name, type_name, meaning in definitions
    )
    return f"<h2>{escape(title)}</h2><p>{escape(about)}</p><dl>{entries}</dl>"


def _type_name(schema: dict[str, Any]) -> str:
    """Returns a JSON schema's type in words, such as ``list of number or null``."""
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(map(_type_name, schema["anyOf"]))
    if "items" in schema:
        return f"list of {_type_name(schema['items'])}"
    return ", ".join(schema.get("enum", [schema["type"]]))
