"""Reads an image file that was sent as text: in base64, or as the data URL that a browser makes."""

import binascii
import codecs
import re

DATA_URL_START = re.compile(rb"data:[^,]{0,200},", re.IGNORECASE)
#: The start of a text that stands for a file's contents. Base64 must be longer than any path.
IMAGE_AS_TEXT = re.compile(r"data:[\w.+/;=-]*;base64,|[A-Za-z0-9+/_\r\n-]{4096}")
#: Turns base64 for URLs into the usual kind. A ``+`` that was not escaped arrives as a space.
TO_USUAL_BASE64 = bytes.maketrans(b"-_ ", b"+/+")


def is_image_as_text(text: str) -> bool:
    """Returns whether a text is a data URL or base64, and not a path."""
    return bool(IMAGE_AS_TEXT.match(text))


def from_base64(text: bytes) -> bytes:
    """Returns what a data URL or bare base64 stands for. Other text gives nonsense or no bytes.

    Example:
        >>> from_base64(b"data:image/png;base64,aGk")
        b'hi'
    """
    text = text.removeprefix(codecs.BOM_UTF8).strip()
    start = DATA_URL_START.match(text)
    if start:
        text = text[start.end() :]
    # Spaces that stand for line breaks must be skipped instead. Base64 then still has its ``+``.
    skipped = b" " if b"+" in text else b""
    try:
        return binascii.a2b_base64(text.translate(TO_USUAL_BASE64, skipped) + b"==")
    except binascii.Error:
        return b""
