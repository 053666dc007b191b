"""Turns any text, such as a user's label, into part of a file's or an MLflow metric's name."""

import re

from fiqa_lab.store.paths import short_code

MAX_NAME_PART_LENGTH = 60  # characters


def safe_name(text: object) -> str:
    """Returns the text in a form that can be part of a metric's or a file's name.

    If a character must be replaced or cut off, a short hash is added, so that different texts keep
    different names.

    Example:
        >>> safe_name("female")
        'female'
        >>> safe_name("sex*race").startswith("sex_race-")
        True
    """
    clean = re.sub(r"[^\w.\- ]|^[. ]|[. ]$", "_", str(text), flags=re.ASCII)
    clean = clean[:MAX_NAME_PART_LENGTH]
    if clean == str(text) and clean:
        return clean
    return f"{clean}-{short_code(str(text))}"


def metric_name(*parts: object) -> str:
    """Joins the parts into a valid metric name, such as ``auc_n/sex/female``."""
    return "/".join(map(safe_name, parts))
