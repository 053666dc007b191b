"""Builds the distribution ``fiqa-lab-gate`` from the project's source, two folders above.

pip and uv call the functions named ``build_...``. Each copies what the distribution holds into a
new temporary folder, and runs setuptools there. So an sdist is complete, nothing that an earlier
build left behind can slip in, and nothing is written into the project.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import build_meta

HERE = Path(__file__).resolve().parent
OWN_FILES = ("MANIFEST.in", "README.md", "gate_backend.py", "pyproject.toml")
#: Stands in for the checkpoints, so that a bundle of retired weights is still recognised.
HASHES_FILE = "fiqa_lab/weights_hashes.json"

Settings = dict[str, str | list[str]] | None


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    """Writes the wheel into a folder, and returns its file name."""
    destination = Path(wheel_directory).resolve()
    with _in_copy_of_source():
        return build_meta.build_wheel(str(destination), config_settings)


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    """Writes the source archive into a folder, and returns its file name."""
    destination = Path(sdist_directory).resolve()
    with _in_copy_of_source():
        return build_meta.build_sdist(str(destination), config_settings)


#: uv asks for an editable install of any folder inside a user's project. It gets the usual wheel.
build_editable = build_wheel


@contextmanager
def _in_copy_of_source() -> Iterator[None]:
    """Runs its block in a temporary folder that holds the distribution's source."""
    is_sdist = (HERE / "PKG-INFO").exists()
    project = HERE if is_sdist else HERE.parents[1]
    with TemporaryDirectory() as folder, chdir(folder):
        for name in OWN_FILES:
            shutil.copy(HERE / name, name)
        shutil.copy(project / "LICENSE", "LICENSE")
        shutil.copytree(
            project / "fiqa_lab", "fiqa_lab", ignore=shutil.ignore_patterns("__pycache__")
        )
        if not is_sdist:
            Path(HASHES_FILE).write_text(json.dumps(_checkpoint_hashes(project), indent=1))
        yield


def _checkpoint_hashes(project: Path) -> dict[str, str]:
    """Returns the SHA-256 of each of the project's checkpoints, by its scorer's name."""
    files = sorted((project / "checkpoints").glob("*.ckpt"))
    if not files:
        raise FileNotFoundError(f"fiqa-lab-gate needs {project / 'checkpoints'} to be built.")
    return {file.stem: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
