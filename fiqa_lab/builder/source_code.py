"""Imports the class or function that a config names, and hashes its source if the user wrote it.

The hashes become part of the key under which results are cached (the *fingerprint*). So once users
edit a class of their own, or a module of their own that it imports, the old results are not reused.
"""

import ast
import inspect
import secrets
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from hydra.utils import get_object

from fiqa_lab.core.provenance.fingerprint import IMPORTED_CODE, OWN_CODE
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.formats.class_paths import current_path
from fiqa_lab.process.users_code import arose_in_users_code, describe_error, is_library_file

#: The packages whose classes are not taken for the user's own code.
TRUSTED_PACKAGES = ("fiqa_lab", "torch")


def import_target(target: str) -> Any:
    """Returns the class or function at an import path, such as ``mine.Contrast``.

    If one of fiqa_lab's classes has moved since an earlier release, its old path still works.

    Raises:
        UserError: If there is nothing at that path, or if its module fails as it is imported.
    """
    try:
        return get_object(current_path(target))
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, SyntaxError) or arose_in_users_code(cause):
            raise UserError(f"Cannot import {target}:\n{describe_error(cause)}") from error
        raise UserError(f"Cannot import {target}: {cause}. Is it on PYTHONPATH?") from error


def code_hashes(*definitions: object) -> dict[str, str]:
    """Returns the hashes of the source files that the given classes or functions depend on.

    Args:
        definitions: Classes, functions or ``functools.partial`` objects. Those of fiqa_lab and of
            PyTorch are skipped.

    Returns:
        A dictionary such as ``{OWN_CODE: "HASH", IMPORTED_CODE: "HASH HASH"}``, with one hash for
        each file. ``OWN_CODE`` covers the files that hold the definitions. ``IMPORTED_CODE`` covers
        the user's other files that they import. A key without any hash is left out.
    """
    # A ``functools.partial`` keeps the function that it wraps in ``func``.
    module_names = {getattr(item, "func", item).__module__ for item in definitions}
    own_hashes = []
    imported_hashes: list[str] = []
    for name in sorted(filter(None, module_names)):
        if name.split(".")[0] in TRUSTED_PACKAGES:
            continue
        module = sys.modules[name]
        if getattr(module, "__file__", None):
            own_hashes.append(sha256(Path(inspect.getfile(module))))
            imported_hashes += map(sha256, _user_files_imported_by(module))
        else:
            # A notebook's code has no file in which an edit would show, so it always counts as new.
            own_hashes.append(secrets.token_hex(32))
    hashes = {OWN_CODE: own_hashes, IMPORTED_CODE: sorted(imported_hashes)}
    return {key: " ".join(values) for key, values in hashes.items() if values}


def _user_files_imported_by(module: ModuleType) -> list[Path]:
    """Returns the user's own source files that a module imports, directly or through each other."""
    start = Path(inspect.getfile(module))
    seen = {start}
    to_read = [(start, module.__package__)]
    while to_read:
        file, package = to_read.pop()
        for name in _imported_names(file, package):
            spec = _find_user_module(name)
            if not (spec and spec.origin and spec.origin.endswith(".py")):
                continue
            imported_file = Path(spec.origin)
            if imported_file not in seen:
                seen.add(imported_file)
                to_read.append((imported_file, spec.parent))
    return sorted(seen - {start})


def _find_user_module(name: str) -> ModuleSpec | None:
    """Returns the import spec of the named module, if it is one of the user's own.

    The result is ``None`` for a library's module, and for a name that is no module.
    """
    with suppress(ImportError, ValueError):  # In ``from a import b``, ``a.b`` need not be a module.
        # The top-level package is checked first, as looking inside a package imports it.
        top = find_spec(name.partition(".")[0])
        if top and not is_library_file(top.origin):
            return find_spec(name)
    return None


def _imported_names(file: Path, package: str | None) -> list[str]:
    """Returns the full dotted name of each thing that a source file imports, without running it.

    ``from a import b`` gives both ``a`` and ``a.b``. A relative import is resolved from
    ``package``, the file's own package, and is skipped if the file is not in a package.
    """
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names.append(module)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names
