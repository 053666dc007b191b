"""The files of the page that takes a photograph, with the page's words and settings written in.

The page's own words are here. The sentences of advice come from the assessor, with each answer.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

from fiqa_lab.errors import UserError, unknown_name_error

#: Replacements for some of ``WORDS``: a mapping, or the path of a JSON file that holds one.
PageWords = Mapping[str, str] | str | os.PathLike[str]

#: Every word and sentence of the page, by its key. The page fills in each ``{name}``.
WORDS = {
    "language": "en",
    "title": "Take your photograph",
    "hint": "Use the camera, or choose, drop or paste a photograph.",
    "privacy": "This server checks the pictures, and stores none.",
    "photograph": "Your photograph",
    "no_preview": "This browser cannot show {name}.",
    # Buttons
    "start_camera": "Start the camera",
    "stop_camera": "Stop the camera",
    "take_photograph": "Take a photograph",
    "choose": "Choose a photograph",
    "retake": "Retake",
    "download": "Download",
    # Headlines
    "accepted": "✓ Accepted",
    "rejected": "✗ Rejected",
    "scored": "Scored only",
    "not_checked": "Not checked",
    "no_face": "No face found",
    "no_camera": "No camera",
    # Guidance
    "starting_camera": "Look at the camera.",
    "checking": "Checking your photograph…",
    "hold_still": "Good. Hold still…",
    "held": "This is your photograph.",
    "show_face": "Put your whole face in the picture.",
    "no_threshold": "This server only gives scores, so it cannot approve a photograph.",
    "choose_another": "Choose another photograph.",
    # Figures
    "score": "Score {score}",
    "threshold": "(needs {threshold})",
    "percentile": "Better than {percentile}% of the reference faces",
    # Trouble
    "camera_denied": "Allow this page to use the camera, or choose a photograph.",
    "camera_failed": "Check that the camera is connected and not in use, or choose a photograph.",
    "unreadable": "This file cannot be read as a photograph.",
    "too_large": "The picture is too large to send.",
    "shrinking": "The picture is too large for the server. Trying a smaller one…",
    "shrunk": "The photograph had to be shrunk for the server. It may help to crop it first.",
    "slow": "Waiting for the server to answer…",
    "no_answer": "The server is not answering.",
    "unreachable": "The server cannot be reached.",
    "busy": "The server is busy.",
    "failed": "The server has a fault, which is not your doing.",
    "refused": "The server refused the picture (code {code}). You may need to sign in again.",
    "unexpected": "The server did not check the picture (code {code}). Reloading may help.",
    "retrying": "Trying again…",
    "try_later": "Try again later.",
}
#: The media types of the files that the page's HTML loads, by suffix.
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
PLACEHOLDER = re.compile(r"\{\w+\}", re.ASCII)


def page_files(
    words: PageWords | None, allowed_origins: Iterable[str], max_bytes: int, max_pixels: int
) -> dict[str, tuple[str, str]]:
    """Returns the text and the media type of each of the page's files, by URL path.

    Args:
        words: Replacements for some of the page's words.
        allowed_origins: The origins, besides the service's own, whose pages get the photograph if
            they embed this one. ``*`` is ignored, since a face must not go to just any site.
        max_bytes: The size of the largest upload that the service takes.
        max_pixels: The most pixels that the service takes in an image.

    Raises:
        UserError: If ``words`` cannot be used.
    """
    settings = {
        "words": WORDS | read_words(words),
        "allowed_origins": [origin for origin in allowed_origins if "*" not in origin],
        "max_bytes": max_bytes,
        "max_pixels": max_pixels,
    }
    # The JSON stands in a script element, which a user's "</script>" would otherwise end.
    settings_json = json.dumps(settings).replace("<", "\\u003c")
    folder = files("fiqa_lab.service")
    html = Template((folder / "page.html").read_text("utf-8")).substitute(settings=settings_json)
    served = {"/": (html, "text/html")}
    for file in folder.iterdir():
        suffix = Path(file.name).suffix
        if file.name.startswith("page") and suffix in MEDIA_TYPES:
            served[f"/{file.name}"] = (file.read_text("utf-8"), MEDIA_TYPES[suffix])
    return served


def read_words(words: PageWords | None) -> dict[str, str]:
    """Returns a user's replacements for the page's words, having checked them.

    Raises:
        UserError: If the file cannot be read, or holds anything but texts for keys of ``WORDS``.
    """
    if words is None:
        return {}
    replacements = words if isinstance(words, Mapping) else _read_json(Path(words).expanduser())
    for key, text in replacements.items():
        if key not in WORDS:
            raise unknown_name_error("word of the page", key, WORDS)
        if not isinstance(text, str) or not text.strip():
            raise UserError(f"The page's word '{key}' must be a text, such as '{WORDS[key]}'.")
        for placeholder in PLACEHOLDER.findall(text):
            if placeholder not in WORDS[key]:
                raise UserError(
                    f"The page cannot fill in {placeholder} in its word '{key}'. "
                    f"In English, that word is: {WORDS[key]}"
                )
    return dict(replacements)


def _read_json(path: Path) -> dict[str, str]:
    """Returns the JSON object in a file of the page's words."""
    try:
        content = json.loads(path.read_bytes())  # from bytes, any Unicode encoding is recognised
    except OSError as error:
        raise UserError(f"Cannot read the page's words in {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"The page's words in {path} are not JSON in UTF-8: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f'{path} must hold the page\'s words by key, as in {{"retake": "Again"}}.')
    return content
