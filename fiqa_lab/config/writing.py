"""Writes settings as overrides, the ``key=value`` words that a command reads them back from."""

import json
import re
from collections.abc import Iterable

from fiqa_lab.config.override import Override
from fiqa_lab.config.quoting import quoted

#: A text that needs no quotes, because Hydra takes it for neither a number nor a keyword.
PLAIN_TEXT = re.compile(r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_][\w.-]*", re.ASCII)


def written_override(key: str, value: object, is_new_key: bool = False) -> str:
    """Returns the word that gives a setting this value. It is not yet quoted for a shell.

    Args:
        key: The setting's dotted name.
        value: Any value that YAML can hold.
        is_new_key: Whether the YAML files may lack the key.

    Example:
        >>> written_override("scorer.mine.bands", [1, "2", None], is_new_key=True)
        "++scorer.mine.bands=[1,'2',null]"
    """
    prefix = "++" if is_new_key else ""
    # Paths and free text get their quotes when they are read, so they are written without.
    if isinstance(value, str):
        looks_like_path = "/" in value and value[0] not in "[{$"
        if looks_like_path or Override(key, value).takes_text:
            return f"{prefix}{key}={value}"
    return f"{prefix}{key}={_in_hydras_syntax(value)}"


def written_names(key: str, names: Iterable[str]) -> str:
    """Returns the word that gives a setting such as ``groups`` this list of column names.

    Example:
        >>> written_names("groups", ["age:18:40", "site, as stated"])
        'groups=[age:18:40,"site, as stated"]'
    """
    items = []
    for name in names:
        quote = "'" if '"' in name else '"'
        items.append(f"{quote}{name}{quote}" if re.search(r"""[][,'"]""", name) else name)
    return f"{key}=[{','.join(items)}]"


def _in_hydras_syntax(value: object) -> str:
    if isinstance(value, str):
        return value if PLAIN_TEXT.fullmatch(value) else quoted(f"'{value}'")
    if isinstance(value, list):
        return f"[{','.join(map(_in_hydras_syntax, value))}]"
    if isinstance(value, dict):
        items = (f"{key}:{_in_hydras_syntax(item)}" for key, item in value.items())
        return f"{{{','.join(items)}}}"
    return json.dumps(value).replace("Infinity", "inf")
