"""Names for a scorer, a model or a data set that say how it was set up."""

from collections.abc import Mapping
from typing import Any


def described(name: str, settings: Mapping[str, Any]) -> str:
    """A name with its settings, as in ``serfiq (rate=0.1)``."""
    details = ", ".join(f"{key}={value}" for key, value in settings.items())
    return f"{name} ({details})" if details else name
