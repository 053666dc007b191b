"""The structure that docs/architecture.md promises, and the rules that keep the code readable."""

import ast
import doctest
import sys
import tomllib
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from fiqa_lab import config

PROJECT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((PROJECT / "pyproject.toml").read_text())
# Every folder and module in the package's root. Each may import only from those before it.
LAYERS = [
    *("errors", "process", "core", "components", "formats", "metrics", "nets", "store", "config"),
    *("data", "detectors", "recognizers", "scorers", "pipeline", "models", "studies", "report"),
    *("papers", "builder", "api", "assessor", "mlflow_model", "service", "commands", "launch"),
    *("cli", "__main__"),
]
# The layers that may see a config. The others get typed options, or plain arguments.
SEE_A_CONFIG = {"config", "builder", "api", "commands", "launch"}
# A report writes a command. For that it reads the YAML files' defaults, but never a run's config.
WRITE_COMMANDS = {"fiqa_lab.report.command_words", "fiqa_lab.report.train_command"}
FOR_WRITING_COMMANDS = {"fiqa_lab.config.catalogue", "fiqa_lab.config.writing"}


def module_name(file):
    return ".".join(file.relative_to(PROJECT).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {module_name(file): file.read_text() for file in PROJECT.glob("fiqa_lab/**/*.py")}
TREES = {module: ast.parse(source) for module, source in SOURCES.items()}


def imported_by(module):
    """The modules that a module imports, even inside a function or only for type checkers."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in TREES else node.module


def layer(module):
    return module.split(".")[1]


def test_each_layer_imports_only_from_those_before_it():
    modules = TREES.keys() - {"fiqa_lab"}
    assert set(map(layer, modules)) == set(LAYERS)
    for module in modules:
        for other in modules.intersection(imported_by(module)):
            assert LAYERS.index(layer(other)) <= LAYERS.index(layer(module)), (module, other)


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: TREES.keys() & set(imported_by(module)) for module in TREES}
    graph["fiqa_lab"] = set()  # It imports its public names only when they are used.
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)  # or a CycleError


def test_a_config_goes_no_deeper_than_the_builder():
    for module in TREES.keys() - {"fiqa_lab"}:
        if layer(module) not in SEE_A_CONFIG:
            allowed = FOR_WRITING_COMMANDS if module in WRITE_COMMANDS else set()
            for other in set(imported_by(module)) - {"fiqa_lab.config.options", *allowed}:
                assert not other.startswith(("hydra", "omegaconf", "fiqa_lab.config")), module


def test_the_manual_lists_every_layer_in_order():
    page = (PROJECT / "docs/architecture.md").read_text()
    rows = [line.split("`")[1] for line in page.splitlines() if line.startswith("| `")]
    names = [row.removesuffix("/").removesuffix(".py") for row in rows]
    assert [name for name in names if name in LAYERS] == LAYERS[:-1]


def test_whatever_is_imported_is_declared():
    requirements = PYPROJECT["project"]["dependencies"]
    declared = {canonicalize_name(Requirement(line).name) for line in requirements}
    providers = packages_distributions()
    for module in TREES:
        for package in {other.split(".")[0] for other in imported_by(module)}:
            if package not in (*sys.stdlib_module_names, "fiqa_lab"):
                assert declared & set(map(canonicalize_name, providers[package])), (module, package)
    assert "scikit-image" in declared  # the demo reads its photographs


def test_every_folder_goes_into_the_wheel():
    folders = {module_name(file) for file in PROJECT.glob("fiqa_lab/**/__init__.py")}
    assert folders <= set(PYPROJECT["tool"]["setuptools"]["packages"])


def test_the_bundled_models_are_small():
    sizes = {file.stem: file.stat().st_size for file in PROJECT.glob("checkpoints/*.ckpt")}
    assert max(sizes["swift"], sizes["swift_open"], sizes["tiny"]) <= 3e6


def test_no_two_public_classes_share_a_name():
    modules_by_name = defaultdict(list)
    for module, tree in TREES.items():
        if module == "fiqa_lab.service.schema":  # its classes' names are those of the HTTP API
            continue
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                modules_by_name[node.name].append(module)
    assert not {name: modules for name, modules in modules_by_name.items() if len(modules) > 1}


def test_shared_code_does_not_ask_for_a_method_by_name():
    """A part declares what it is, so that a user's own part can be the same."""
    groups = ("scorer", "recognizer", "model")
    names = {name for group in groups for name in config.choices(group)} | {"demo"}
    names -= {"file", "checkpoint", "onnx", "norm", "random", "components"}  # also plain words
    for module, tree in TREES.items():
        is_a_methods_own = module.rpartition(".")[2] in names
        knows_old_releases = module.startswith("fiqa_lab.formats")
        if not (is_a_methods_own or knows_old_releases):
            for comparison in (node for node in ast.walk(tree) if isinstance(node, ast.Compare)):
                constants = {n.value for n in ast.walk(comparison) if isinstance(n, ast.Constant)}
                assert not constants & names, (module, comparison.lineno)


@pytest.mark.parametrize("module", sorted(name for name in SOURCES if ">>>" in SOURCES[name]))
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(import_module(module))
    assert attempted and not failed
