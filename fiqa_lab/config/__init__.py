"""Turns the words that a user types into a checked config. Nothing here imports PyTorch.

``configure`` takes these steps, each of them once::

    "scorer=sdd"  --override.py-->  Override("scorer", "sdd")
                  --translation.py-->  overrides in Hydra's syntax
                  --composition.py-->  a config, merged with the YAML files of catalogue.py
                  --checks.py, unused.py-->  CheckedConfig, with typed options (options.py)

An *override* is one ``key=value`` word. A *part* is a quality scorer, a face recogniser or a face
aligner, and ``entries.py`` reads a part's settings out of the config. ``grid.py`` and
``grid_file.py`` come before all this: they turn lists of values, such as ``seed=[0,1]``, into jobs
that each have overrides of their own.
"""

from fiqa_lab.config.catalogue import (
    COMPONENTS_SCORER,
    DESCRIPTIONS,
    GROUPS,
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
    "GROUPS",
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
