"""Users' classes, and the source files behind them, so that editing those is never stale."""

import ast
import inspect
import site
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from hydra.utils import get_object

import fiqa_lab
from fiqa_lab.core.provenance.fingerprint import IMPORTED_CODE, OWN_CODE
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.formats.class_paths import current_path


def imported(target: str) -> Any:
    try:
        return get_object(current_path(target))
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        raise UserError(f"Cannot import {target}: {cause}. Is it on PYTHONPATH?") from error


def code_hashes(*makers: Any) -> dict[str, str]:
    """Hashes of the users' modules that define these, and of their own that those import."""
    names = {getattr(maker, "func", maker).__module__ for maker in makers}
    modules = [
        sys.modules[n]
        for n in sorted(filter(None, names))
        if n.split(".")[0] not in ("fiqa_lab", "torch")
    ]
    modules = [module for module in modules if getattr(module, "__file__", None)]
    hashes = {
        OWN_CODE: [sha256(Path(inspect.getfile(module))) for module in modules],
        IMPORTED_CODE: sorted(sha256(p) for module in modules for p in _imported_files(module)),
    }
    return {key: " ".join(values) for key, values in hashes.items() if values}


def _imported_files(module: ModuleType) -> list[Path]:
    folders = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    libraries = [*map(Path, folders), Path(fiqa_lab.__file__).parent]
    own = Path(inspect.getfile(module))
    found, waiting = {own}, [(own, module.__package__)]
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
