"""Turns the words that a user types into a checked config. Nothing here imports PyTorch.

``configure`` passes words such as ``scorer=sdd`` through four steps:

1. ``override.py`` parses each ``key=value`` word into an *override*: ``Override("scorer", "sdd")``.
2. ``translation.py`` rewrites the overrides in the syntax of Hydra, the config library.
3. ``composition.py`` merges them with the YAML files, which ``catalogue.py`` lists, into a config.
4. ``checks.py`` refuses wrong settings, and ``unused.py`` refuses those that the run would never
   read. The result is a ``CheckedConfig``, which holds the typed options of ``options.py``.

Before these steps, ``grid.py`` and ``grid_file.py`` turn a list such as ``seed=[0,1]`` into one job
for each value. After them, ``entries.py`` looks up in the config the settings of each *part*: a
quality scorer, a face recogniser or a face aligner.
"""

from fiqa_lab.config.catalogue import (
    COMPONENTS_SCORER,
    DESCRIPTIONS,
    FROM_BUNDLE,
    LOGGED_SCORER,
    PARTS,
    Entry,
    choices,
    default_choice,
    is_packaged,
    load,
    name_of_bundled_weights,
    users_models,
    weights_source,
)
from fiqa_lab.config.composition import CheckedConfig, compose, configure
from fiqa_lab.config.entries import (
    METHOD,
    as_text,
    defaults,
    entry,
    method_of,
    model_settings,
    named_files,
    selected,
    to_builtin,
    uses_train_seed,
)
from fiqa_lab.config.override import Override, parse_overrides
from fiqa_lab.config.quoting import PLACEHOLDER

__all__ = [
    "COMPONENTS_SCORER",
    "DESCRIPTIONS",
    "FROM_BUNDLE",
    "LOGGED_SCORER",
    "METHOD",
    "PARTS",
    "PLACEHOLDER",
    "CheckedConfig",
    "Entry",
    "Override",
    "as_text",
    "choices",
    "compose",
    "configure",
    "default_choice",
    "defaults",
    "entry",
    "is_packaged",
    "load",
    "method_of",
    "model_settings",
    "name_of_bundled_weights",
    "named_files",
    "parse_overrides",
    "selected",
    "to_builtin",
    "users_models",
    "uses_train_seed",
    "weights_source",
]
