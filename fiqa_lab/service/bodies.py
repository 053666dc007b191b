"""Finds the image in the body of a request, in whichever way the client has wrapped it.

The body may be the image's bytes, base64, a data URL, JSON, or a form of either kind. It is told by
its content, as clients often state a wrong type: curl calls any bytes a URL-encoded form. In JSON
or a form, the image is the one value that is an image, whatever its name. Nothing touches the disk.
"""

import binascii
import codecs
import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from fiqa_lab.core import supervision
from fiqa_lab.core.media import heif
from fiqa_lab.core.media.base64_text import from_base64
from fiqa_lab.core.media.images import FORMATS, BadImage, open_photo
from fiqa_lab.service.refusals import Refused

#: JSON or a form may hold this many values, so that millions of tiny ones cannot stall us.
MAX_VALUES = 10_000
#: A form is parsed in slices of this many bytes, between which the work can be stopped.
SLICE_BYTES = 1 << 16
#: Unwrapping a body takes up to about this many times its size in memory.
UNWRAPPING_COPIES = 4
#: The first bytes of a body that tell whether it is text.
OPENING_BYTES = 256

#: No text has these bytes, and the header of an image file nearly always has some.
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
FIRST_BOUNDARY = re.compile(rb"\s*--(\S{1,200})\r?\n")
#: A field's name and its ``=``. In base64, only another ``=`` or the end may follow that sign.
URL_ENCODED_START = re.compile(rb"[\w%.\[\]-]{1,100}=[^=\s]")
TO_QUOTED_PRINTABLE = bytes.maketrans(b"%+", b"= ")

#: Replaces the parser's own logger, whose warnings quote from the body.
_SILENT_LOGGER = logging.Logger("silent", logging.CRITICAL)


def image_in(body: bytes, content_type: str) -> bytes:
    """Returns the contents of the image file in a request. The file may still be damaged.

    Raises:
        Refused: If the body is malformed, or does not hold exactly one image.
    """
    if not body:
        raise Refused("unreadable", "The request has no body. Send the image as the body.")
    boundary = _form_boundary(body, content_type)
    if not boundary and not _is_text(body):
        return body
    with supervision.step(UNWRAPPING_COPIES * len(body), kept_bytes=len(body)):
        if boundary:
            return _only_image(_multipart_values(body, boundary), "The form")
        text = body.removeprefix(codecs.BOM_UTF8).strip()
        if text.startswith((b"{", b"[", b'"')):
            return _only_image(_json_values(text), "The JSON")
        if URL_ENCODED_START.match(text):
            return _only_image(_url_encoded_values(text), "The form")
        return _only_image([body], "The body")


def _is_text(data: bytes) -> bool:
    return not CONTROL_BYTE.search(data, 0, OPENING_BYTES)


def _only_image(values: Sequence[bytes], container: str) -> bytes:
    """Returns the one value that is an image file, or that is one in base64."""
    images: list[bytes] = []
    for value in values:
        supervision.check_in()
        readings = [from_base64(value), value] if _is_text(value) else [value]
        images += filter(_is_image, readings)
    if len(images) > 1:
        raise Refused("unreadable", f"{container} must hold one image, not {len(images)}.")
    if not images:
        raise Refused(
            "unreadable",
            f"{container} holds no image in one of these formats: {', '.join(FORMATS)}. Send the "
            "file's contents, as bytes or in base64, and not its name or address.",
        )
    return images[0]


def _is_image(data: bytes) -> bool:
    """Returns whether the data begins as an image file does."""
    if heif.missing_decoder_message(data):
        return True
    try:
        open_photo(data, max_pixels=0)  # which reads no more than the header
    except BadImage as error:
        return str(error) == "too_large"
    return True


def _form_boundary(body: bytes, content_type: str) -> bytes | None:
    """Returns the line that separates the parts of a multipart form, or ``None`` for other bodies.

    The body's first line is trusted over the header, as a client that sets ``Content-Type`` itself
    often leaves the boundary out.
    """
    first_line = FIRST_BOUNDARY.match(body, 0, OPENING_BYTES)
    if first_line:
        return first_line[1]
    media_type, options = parse_options_header(content_type)
    return options.get(b"boundary") if media_type.startswith(b"multipart/") else None


def _multipart_values(body: bytes, boundary: bytes) -> list[bytes]:
    """Returns the content of each whole part of a multipart form."""
    values: list[bytes] = []
    part = bytearray()

    def add_to_part(data: bytes, start: int, end: int) -> None:
        part.extend(data[start:end])

    def end_part() -> None:
        values.append(bytes(part))
        part.clear()
        _refuse_if_too_many(len(values))

    try:
        parser = MultipartParser(boundary, {"on_part_data": add_to_part, "on_part_end": end_part})
        parser.logger = _SILENT_LOGGER
        for start in range(0, len(body), SLICE_BYTES):
            supervision.check_in()
            parser.write(body[start : start + SLICE_BYTES])
        parser.finalize()
    except FormParserError as error:
        raise Refused("unreadable", f"The form is malformed: {error}.") from None
    if part:
        raise Refused("unreadable", "The form is cut short: its closing boundary is missing.")
    return values


def _url_encoded_values(text: bytes) -> list[bytes]:
    """Returns the value of each field of a form such as ``name=Ann&image=%2F9j%2F...``."""
    _refuse_if_too_many(text.count(b"&"))
    escaped_values = (form_field.partition(b"=")[2] for form_field in text.split(b"&"))
    # ``urllib`` takes a hundred bytes of memory for each escape. Quoted-printable text has the same
    # escapes, with ``=`` in place of ``%``, and its decoder takes none.
    return [
        binascii.a2b_qp(value.replace(b"=", b"%3D").translate(TO_QUOTED_PRINTABLE))
        for value in escaped_values
    ]


def _json_values(text: bytes) -> list[bytes]:
    """Returns every string value in a JSON document, however deeply it is nested."""
    _refuse_if_too_many(text.count(b",") + text.count(b"[") + text.count(b"{"))
    try:
        pending = [json.loads(text)]
    except (ValueError, RecursionError) as error:
        raise Refused("unreadable", f"The JSON is malformed: {error}.") from None
    values = []
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, str):
            with suppress(UnicodeEncodeError):  # base64 is ASCII
                values.append(item.encode("ascii"))
    return values


def _refuse_if_too_many(values: int) -> None:
    if values > MAX_VALUES:
        raise Refused(
            "unreadable",
            f"The request holds over {MAX_VALUES:,} values. Send the image as bytes or in base64, "
            "and not as a list of numbers.",
        )
