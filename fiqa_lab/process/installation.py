"""Tells which install of fiqa_lab is running, and words what it lacks.

The *full install* is the distribution ``fiqa-lab``. The *light install* is ``fiqa-lab-gate``. It
has the same modules, but no YAML files, no checkpoints, and only the libraries that run a bundle.
Its *extras* add the libraries for the HTTP service, for videos and for HEIC photographs.
"""

from importlib.util import find_spec
from pathlib import Path

from fiqa_lab.errors import UserError

FULL_DISTRIBUTION = "fiqa-lab"
LIGHT_DISTRIBUTION = "fiqa-lab-gate"
PACKAGE_FOLDER = Path(__file__).parents[1]
#: The light install has this file in place of the checkpoints. It gives each one's SHA-256.
HASHES_FILE = PACKAGE_FOLDER / "weights_hashes.json"
#: For each extra, its packages: the name to import, and the name to install.
EXTRAS = {
    "serve": {
        "fastapi": "fastapi",
        "prometheus_client": "prometheus-client",
        "pydantic": "pydantic",
        "python_multipart": "python-multipart",
        "starlette": "starlette",
        "uvicorn": "uvicorn",
    },
    "video": {"av": "av"},
    "heif": {"pillow_heif": "pillow-heif"},
}


def is_light_install() -> bool:
    """Returns whether only bundles can be run. A user may have Hydra for reasons of their own."""
    lacks_yaml_files = HASHES_FILE.exists() and not (PACKAGE_FOLDER / "conf").is_dir()
    return lacks_yaml_files or not find_spec("hydra")


def require_full_install(what: str) -> None:
    """Raises a ``UserError`` in the light install. ``what`` names the command or the function."""
    if is_light_install():
        raise UserError(
            f"{what} needs the full install of fiqa_lab, and this is the light install.\n"
            "Here you can run a bundle, with Assessor.load('gate.zip') or serve bundle=gate.zip."
        )


def missing_packages(extra: str) -> list[str]:
    """Returns those of an extra's packages that are not installed."""
    return [package for module, package in EXTRAS[extra].items() if not find_spec(module)]


def missing_extra_message(what: str, extra: str) -> str:
    """Returns a message which says that something needs an extra, and how to install that.

    It gives no command with the distribution's own name, which pip would look for on PyPI.
    """
    return (
        f"{what} needs the extra '{extra}', which is not installed. Install "
        f"{LIGHT_DISTRIBUTION}[{extra}] from the same folder, wheel or git URL as before, or run: "
        f"pip install {' '.join(missing_packages(extra))}"
    )


def require_extra(what: str, extra: str) -> None:
    """Raises a ``UserError`` if an extra is not installed. ``what`` names that which needs it."""
    if missing_packages(extra):
        raise UserError(missing_extra_message(what, extra))


def installed_versions() -> dict[str, str]:
    """Returns the version of each of our two distributions that is installed, by its name."""
    from importlib.metadata import distributions  # which is slow to import

    versions = {}
    for name in (FULL_DISTRIBUTION, LIGHT_DISTRIBUTION):
        for distribution in distributions(name=name):
            # What a build leaves in a clone has no record of installed files.
            if distribution.read_text("RECORD"):
                versions[name] = distribution.version
    return versions


def clash_warning() -> str | None:
    """Returns a warning if both distributions are installed, which neither pip nor uv prevents."""
    if not HASHES_FILE.exists() or len(installed_versions()) < 2:
        return None
    return (
        f"{FULL_DISTRIBUTION} and {LIGHT_DISTRIBUTION} are both installed, and overwrite each "
        "other's files. Uninstall both, and then install the one that you need: "
        f"pip uninstall {FULL_DISTRIBUTION} {LIGHT_DISTRIBUTION}"
    )
