"""Train, run and measure face image quality assessment methods."""

import os
from importlib import import_module
from typing import Any

# Several dependencies phone home on import, so these come before any of them.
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

RECORD = ".fiqa_lab.json"  # lists the files that fiqa_lab wrote into a folder
PUBLIC = {
    "Assessor": "assessor",
    "Assessment": "core.assessment",
    "UserError": "errors",
    "score": "api",
}


def __getattr__(name: str) -> Any:
    """Loads a public name on first use, so that importing the package stays instant."""
    if name in PUBLIC:
        return getattr(import_module(f"fiqa_lab.{PUBLIC[name]}"), name)
    raise AttributeError(f"module 'fiqa_lab' has no attribute {name!r}")
