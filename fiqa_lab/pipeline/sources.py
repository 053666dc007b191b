"""The source files behind a user's class, so that editing any of them is never stale."""

import ast
import inspect
import site
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

import fiqa_lab


def imported_files(maker: Any) -> list[Path]:
    """The user's own modules that the class's module imports, directly or not."""
    folders = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    libraries = [*map(Path, folders), Path(fiqa_lab.__file__).parent]
    own = Path(inspect.getfile(maker))
    found, waiting = {own}, [(own, sys.modules[maker.__module__].__package__)]
    while waiting:
        for name in _imports(*waiting.pop()):
            with suppress(ImportError, ValueError):  # `from a import b` need not name a module
                top = find_spec(name.partition(".")[0])
                if not top or _within(top.origin, libraries) or not (spec := find_spec(name)):
                    continue
                if spec.origin and spec.origin.endswith(".py") and Path(spec.origin) not in found:
                    found.add(Path(spec.origin))
                    waiting.append((Path(spec.origin), spec.parent))
    return sorted(found - {own})


def _within(origin: str | None, folders: list[Path]) -> bool:
    return origin is not None and any(Path(origin).is_relative_to(folder) for folder in folders)


def _imports(path: Path, package: str | None) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names
