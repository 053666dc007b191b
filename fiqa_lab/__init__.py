"""Train, run and measure face image quality assessment (FIQA) methods.

A FIQA method scores how useful a face image is for face recognition. From Python:

- ``score`` gives a table of scores for many images, and an ``Assessor`` rates one image at a time.
- ``embed`` gives a face recognition network's vectors, and ``erc`` measures on arrays how much some
  scores help that network.
- ``train`` trains a method, ``evaluate`` runs a study of methods, and ``load_study`` opens one.

For the commands, see ``python -m fiqa_lab --help``.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fiqa_lab.api.curves import ErrorCurve, erc
    from fiqa_lab.api.embedding import Embeddings, embed
    from fiqa_lab.api.models import TrainedModel
    from fiqa_lab.api.scoring import score
    from fiqa_lab.api.studies import FinishedStudy, load_study
    from fiqa_lab.assessor import Assessor
    from fiqa_lab.core.assessment import Assessment
    from fiqa_lab.errors import UserError
    from fiqa_lab.launch.from_python import evaluate, train

__all__ = [
    "Assessment",
    "Assessor",
    "Embeddings",
    "ErrorCurve",
    "FinishedStudy",
    "TrainedModel",
    "UserError",
    "embed",
    "erc",
    "evaluate",
    "load_study",
    "score",
    "train",
]

#: The environment variables that stop dependencies from contacting their makers. Several do that
#: when they are imported, so these are set before any of them is.
NO_TELEMETRY = {
    "ORT_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
}
for _name, _value in NO_TELEMETRY.items():
    os.environ.setdefault(_name, _value)

#: The name of the file that lists what fiqa_lab wrote into a folder.
FILE_LIST = ".fiqa_lab.json"
#: Each public name, and the module that defines it.
PUBLIC = {
    "Assessment": "core.assessment",
    "Assessor": "assessor",
    "Embeddings": "api.embedding",
    "ErrorCurve": "api.curves",
    "FinishedStudy": "api.studies",
    "TrainedModel": "api.models",
    "UserError": "errors",
    "embed": "api.embedding",
    "erc": "api.curves",
    "evaluate": "launch.from_python",
    "load_study": "api.studies",
    "score": "api.scoring",
    "train": "launch.from_python",
}
#: The public names that work in the light install too, which only runs bundles.
IN_LIGHT_INSTALL = ("Assessment", "Assessor", "UserError")


def __dir__() -> list[str]:
    """Lists the public names, without importing them, and Python's own, such as ``__doc__``."""
    from fiqa_lab.process.installation import is_light_install

    names = IN_LIGHT_INSTALL if is_light_install() else PUBLIC
    return sorted([*names, *(name for name in globals() if name.startswith("__"))])


if not TYPE_CHECKING:  # A type checker that saw this function would accept any misspelt name.

    def __getattr__(name: str) -> object:
        """Imports a public name on its first use, so that importing the package takes no time."""
        if name not in PUBLIC:
            raise AttributeError(f"module 'fiqa_lab' has no attribute {name!r}")
        from fiqa_lab.process.caller_state import imports_leave_no_trace
        from fiqa_lab.process.installation import require_full_install

        if name not in IN_LIGHT_INSTALL:
            require_full_install(f"fiqa_lab.{name}")
        with imports_leave_no_trace():
            globals()[name] = getattr(import_module(f"fiqa_lab.{PUBLIC[name]}"), name)
        return globals()[name]
