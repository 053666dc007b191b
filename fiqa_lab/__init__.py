"""Train, run and measure face image quality assessment (FIQA) methods.

A FIQA method scores how useful a face image is for face recognition. From Python, ``score`` gives a
table of scores for many images, and an ``Assessor`` rates one image at a time. Everything else is a
command: see ``python -m fiqa_lab --help``.
"""

import os
from importlib import import_module
from typing import Any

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
    "Assessor": "assessor",
    "Assessment": "core.assessment",
    "UserError": "errors",
    "score": "api.scoring",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on its first use, so that importing the package takes no time."""
    if name in PUBLIC:
        return getattr(import_module(f"fiqa_lab.{PUBLIC[name]}"), name)
    raise AttributeError(f"module 'fiqa_lab' has no attribute {name!r}")
