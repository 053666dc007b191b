"""Checks the origins of the web pages that may call the service, or embed its page.

An *origin* is a page's scheme, host and port, such as ``https://shop.example``. Browsers compare
origins letter for letter, so each is rewritten here in the way that browsers write it.
"""

import re
from collections.abc import Iterable

from fiqa_lab.errors import UserError

#: Stands for every origin.
ANY_ORIGIN = "*"
DEFAULT_PORTS = {"http": "80", "https": "443"}
#: A scheme, a host's name or its IPv6 address, and perhaps a port.
ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([\w.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")


def checked_origins(origins: str | Iterable[str]) -> list[str]:
    """Returns the origins as browsers write them, from a list or from a text with commas.

    Raises:
        UserError: If one of them is not an origin.

    Example:
        >>> checked_origins("[HTTPS://Shop.example:443/, http://localhost:3000]")
        ['https://shop.example', 'http://localhost:3000']
    """
    if isinstance(origins, str):
        is_bracketed = origins.startswith("[") and origins.endswith("]")
        origins = (origins[1:-1] if is_bracketed else origins).split(",")
    stripped = (origin.strip(" '\"") for origin in origins)
    return list(dict.fromkeys(_as_browsers_write(origin) for origin in stripped if origin))


def _as_browsers_write(origin: str) -> str:
    """Returns one origin in lower case and in ASCII, without a last slash or a default port."""
    if origin == ANY_ORIGIN:
        return origin
    mistake = UserError(
        f"allowed_origins has '{origin}', which is not an origin. Give a scheme and a whole host "
        "name, without a path, as in https://shop.example or http://localhost:3000."
    )
    match = ORIGIN.fullmatch(origin.lower())
    if not match:
        raise mistake
    scheme, host, port = match.groups()
    try:
        host = host.encode("idna").decode()
    except UnicodeError:
        raise mistake from None
    if port in (None, DEFAULT_PORTS.get(scheme)):
        return f"{scheme}://{host}"
    return f"{scheme}://{host}:{port}"
