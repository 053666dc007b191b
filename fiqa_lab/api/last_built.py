"""Keeps the networks of a function's last call, so that the next call starts quickly."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from fiqa_lab.builder.data import input_files
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config import Override
from fiqa_lab.core.provenance.hashes import sha256

Built = TypeVar("Built")


class _Kept(NamedTuple, Generic[Built]):
    """What was built, with the settings and the hashes of the files that it was built from."""

    built: Built
    settings: tuple[object, ...]
    file_hashes: dict[Path, str]

    def is_up_to_date(self) -> bool:
        """Returns whether all its files still have the same content."""
        return all(
            path.exists() and sha256(path) == checksum
            for path, checksum in self.file_hashes.items()
        )


class LastBuilt(Generic[Built]):
    """A cache of one item: whatever was last built from some overrides (``key=value`` words).

    Args:
        build: Builds the item. It also returns its ``Builder``, which knows the files it read.
    """

    def __init__(self, build: Callable[[list[Override]], tuple[Built, Builder]]) -> None:
        self._build = build
        self._kept: _Kept[Built] | None = None

    def get(self, overrides: list[Override]) -> Built:
        """Returns the last item, or a new one if a setting or a file has changed since."""
        # The working folder and these two variables decide where the networks' files are sought.
        folders = (os.getcwd(), os.getenv("FIQA_LAB_WEIGHTS"), os.getenv("FIQA_LAB_CACHE"))
        settings = (*overrides, *folders)
        kept = self._kept
        # The user's own YAML files in FIQA_LAB_CONF may have been edited, and so may a class that
        # they or a ``_target_`` name. No hash here would show that.
        has_own_code = os.getenv("FIQA_LAB_CONF") or any(
            override.key.endswith("_target_") for override in overrides
        )
        if kept and kept.settings == settings and not has_own_code and kept.is_up_to_date():
            return kept.built
        del kept
        self.clear()
        built, builder = self._build(overrides)
        files = [*builder.loaded_files, *input_files(builder.cfg)]
        self._kept = _Kept(built, settings, {path: sha256(path) for path in files})
        return built

    def clear(self) -> None:
        """Lets go of the last item, and so frees its memory."""
        self._kept = None
