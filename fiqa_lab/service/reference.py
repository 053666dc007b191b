"""An OpenAPI description as a plain page, which needs no script."""

from collections.abc import Iterable
from html import escape
from typing import Any

PAGE = """<!doctype html>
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


def reference_page(openapi: dict[str, Any]) -> str:
    sections = []
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            rows = (
                (
                    code,
                    _type(answer["content"]["application/json"]["schema"]),
                    answer["description"],
                )
                for code, answer in operation["responses"].items()
            )
            about = (
                f"{operation['summary']}. {operation.get('requestBody', {}).get('description', '')}"
            )
            sections.append(_section(f"{method.upper()} {path}", about, rows))
    for name, model in openapi["components"]["schemas"].items():
        rows = ((key, _type(v), v["description"]) for key, v in model["properties"].items())
        sections.append(_section(name, model["description"], rows))
    info = {key: escape(openapi["info"][key]) for key in ("title", "description")}
    return PAGE.format(**info, sections="\n".join(sections))


def _section(title: str, about: str, rows: Iterable[tuple[str, str, str]]) -> str:
    entries = "".join(
        f"<dt><code>{escape(name)}</code> <small>{escape(kind)}</small><dd>{escape(meaning)}"
        for name, kind, meaning in rows
    )
    return f"<h2>{escape(title)}</h2><p>{escape(about)}</p><dl>{entries}</dl>"


def _type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    return ", ".join(schema.get("enum", [schema["type"]]))
