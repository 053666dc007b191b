"""The types by which a network is described, for modules that must not import PyTorch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

#: A module described in plain values: its arguments and, for a backbone or a head, its ``name``.
ModuleSpecification = dict[str, Any]
#: A function that returns the user's own backbone or head class for a dotted name, such as
#: ``mine.Convolutions``. It raises an error unless the user's config allows that class.
OwnClassLookup = Callable[[str], Callable[..., "nn.Module"]]
