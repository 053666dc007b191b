"""Keeps networks that were converted to ONNX in the cache, so that later runs need no PyTorch.

On a CPU, every network runs as an ONNX graph. Making that graph takes PyTorch or the library onnx,
and seconds. Running it takes neither. A *conversion* is such a graph with a few *facts* about the
network, such as the size of its input. It holds nothing of any image, and no pickled object.

Only networks are kept. Settings, fingerprints and checks are worked out afresh in every run.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import fiqa_lab
from fiqa_lab.core.provenance.fingerprint import stable_hash
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import Engine
from fiqa_lab.store.cache import Cache, cache_files, cache_key
from fiqa_lab.store.files import cache_folder

if TYPE_CHECKING:
    from torch import nn

#: The folder, within the cache, that holds the conversions.
FOLDER = "networks"
#: The libraries that define or convert a network.
LIBRARIES = ("facenet-pytorch", "numpy", "onnx", "onnx2torch", "timm", "torch", "torchvision")
#: A larger graph is converted in every run, so that the cache stays small.
MAX_GRAPH_BYTES = 30_000_000
#: Beyond this many conversions, the oldest are deleted. Every upgrade leaves some behind.
MAX_CONVERSIONS = 40
#: What a cache raises if it is read-only, full or damaged. The run then goes on without it.
CACHE_ERRORS = (OSError, UserError, ValueError, sqlite3.Error)
#: Stands for the graph of a network that has been built, but not yet converted or is too large.
NO_GRAPH = b""
GRAPH_ENTRY = b"graph"
FACTS_ENTRY = b"facts"


def _installation_hash() -> str:
    """Returns a hash of all of fiqa_lab's source files, and of the versions of ``LIBRARIES``."""
    sources = sorted(Path(fiqa_lab.__file__).parent.rglob("*.py"))
    versions = {}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return stable_hash([sha256(file) for file in sources if file.is_file()], versions)


#: What this process runs, even if an upgrade replaces the files later.
_INSTALLATION = _installation_hash()


class Conversion(NamedTuple):
    """A network as the bytes of an ONNX file, with facts about it that JSON can hold."""

    graph: bytes
    facts: dict[str, Any]


class ConversionFile:
    """The place in the cache for one network's conversion.

    Its name is a hash of the weights' content, the settings, fiqa_lab's code and the libraries'
    versions, so a conversion that is out of date is never found. It is a database of ``Cache``,
    which processes can share and which notices damage. If the cache cannot be read or written, the
    conversion counts as absent.

    Args:
        weights: The file from which the network is made.
        settings: Whatever else decides the network, as values that JSON can hold.
    """

    def __init__(self, weights: Path, *settings: object) -> None:
        self._weights = weights.absolute()
        self._weights_hash = sha256(weights)
        self._key = cache_key(_INSTALLATION, self._weights_hash, *settings)

    def read(self) -> Conversion | None:
        """Returns the conversion, or ``None`` if there is no whole one."""
        with suppress(*CACHE_ERRORS):
            if not cache_folder(FOLDER).exists():  # Opening a database would create it.
                return None
            database = Cache(self._key, FOLDER)
            entries = database.get([GRAPH_ENTRY, FACTS_ENTRY]) if database.path.exists() else {}
            if entries.keys() == {GRAPH_ENTRY, FACTS_ENTRY}:
                return Conversion(entries[GRAPH_ENTRY], json.loads(entries[FACTS_ENTRY]))
        return None

    def write(self, conversion: Conversion) -> None:
        """Stores the conversion, unless it is large or one of its sources has changed meanwhile."""
        if len(conversion.graph) > MAX_GRAPH_BYTES:
            return
        with suppress(*CACHE_ERRORS):
            if self.weights_have_changed() or _installation_hash() != _INSTALLATION:
                return
            database = Cache(self._key, FOLDER)
            earlier = self.read()
            if earlier and len(earlier.graph) >= len(conversion.graph):  # It has as much to offer.
                return
            database.path.unlink(missing_ok=True)  # A damaged file might refuse the new entries.
            facts = json.dumps(conversion.facts).encode()
            database.put({GRAPH_ENTRY: conversion.graph, FACTS_ENTRY: facts})
            files = cache_files(database.path.parent)
            files.sort(key=lambda file: file.stat().st_mtime)
            for file in files[:-MAX_CONVERSIONS]:
                file.unlink()

    def weights_have_changed(self) -> bool:
        """Returns whether the weights' file was replaced or deleted since this object was made."""
        return not self._weights.exists() or sha256(self._weights) != self._weights_hash


class LoadedModule(NamedTuple):
    """A PyTorch module that was just built from its weights.

    Attributes:
        module: Takes images, ``[N, 3, H, W]``.
        size: The side of its square input in pixels, or ``None`` if the size varies.
        facts: What else its user must know without the module, as values that JSON can hold.
        may_be_stored: Whether it was built only from fiqa_lab's code and ``LIBRARIES``.
    """

    module: nn.Module
    size: int | None
    facts: dict[str, Any] | None = None
    may_be_stored: bool = True


class StoredEngine(Engine):
    """An engine that takes its graph from the cache, and builds its module only if it must.

    The first time, the module is built at once, so that a wrong file is reported at once. Its facts
    are stored even if its graph is not, so that a run whose results are cached builds nothing.

    Args:
        load: Builds the module from ``weights``.
        weights: The file.
        settings: Whatever else decides what ``load`` returns, as values that JSON can hold.

    Attributes:
        facts: Those of the ``LoadedModule``.
    """

    def __init__(
        self, load: Callable[[Path], LoadedModule], weights: Path, *settings: object
    ) -> None:
        self._load = load
        self._loaded: LoadedModule | None = None
        self._is_as_loaded = True
        self._file = ConversionFile(weights, *settings)
        self._stored = self._file.read()
        if self._stored:
            self._weights = weights.absolute()  # The working folder may change before it is read.
            self.size = self._stored.facts["size"]
            self.facts = self._stored.facts["others"]
        else:
            self._weights = weights
            self.size = self.load().size
            self.facts = self.load().facts or {}
            if cache_folder("results").exists():  # A refused first command makes no cache.
                self._store(NO_GRAPH)

    def unchanged_weights(self) -> Path:
        """Returns the weights' file, or raises ``UserError`` if its content has changed."""
        if self._file.weights_have_changed():
            raise UserError(f"{self._weights} changed while it was in use. Run this again.")
        return self._weights

    def load(self) -> LoadedModule:
        """Returns the module, and builds it first if that has not been done.

        Raises:
            UserError: If the weights' file no longer holds what it did when the engine was made.
        """
        import torch

        if self._loaded:
            return self._loaded
        weights = self.unchanged_weights()
        # Building a module draws random weights. Whether and when that happens depends on the
        # cache, so it must not change anyone else's random numbers.
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            self._loaded = self._load(weights)
        self._loaded.module.eval()
        return self._loaded

    @property
    def module(self) -> nn.Module:  # type: ignore[override]
        """The PyTorch module, which must not be changed."""
        return self.load().module

    def module_to_change(self) -> nn.Module:
        """Returns the module, whose graph is from now on neither read from the cache nor stored."""
        self._is_as_loaded = False
        return self.module

    def _convert(self) -> bytes:
        if self._stored and self._stored.graph != NO_GRAPH and self._is_as_loaded:
            return self._stored.graph
        graph = super()._convert()
        fits = self._is_as_loaded and len(graph) <= MAX_GRAPH_BYTES
        self._store(graph if fits else NO_GRAPH)
        return graph

    def _store(self, graph: bytes) -> None:
        if self.load().may_be_stored:
            self._file.write(Conversion(graph, {"size": self.size, "others": self.facts}))
