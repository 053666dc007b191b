"""Finds the face detector and the recogniser in one of insightface's model packs.

The library insightface publishes its networks in *model packs*, such as ``buffalo_l``. A pack is a
folder of ONNX files, each for one *task*. Its own code tells us which file is for which task, and
how that file wants its pixels scaled, so that we use the same networks as its ``FaceAnalysis``. It
judges by a file's inputs and outputs, unless the pack has a *manifest* that lists its files.

insightface takes seconds to import, so that is put off until a pack's files have to be told apart.
"""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError, first_few

#: The folder in which insightface keeps its packs, and in which users put their own.
PACKS_FOLDER = "~/.insightface/models"
MANIFEST_NAME = "manifest.json"

#: What a network in a pack does, in insightface's words.
Task = Literal["detection", "recognition"]
#: For each task, what such a network is called in messages, and how to do without it.
TASK_WORDS = {
    "detection": ("face detector", "Choose another detector, as in aligner=mtcnn."),
    "recognition": ("recogniser", "Any ONNX file can be given as recognizer=onnx."),
}


@dataclass(frozen=True)
class PixelScaling:
    """How a network wants RGB pixels from 0 to 255: as ``(pixels - mean) / std``."""

    mean: float
    std: float


def packs_folder() -> Path:
    """Returns the folder in which insightface keeps its packs, which may not exist."""
    return Path(os.path.expanduser(PACKS_FOLDER))  # which does not fail if there is no home folder


def installed_packs() -> dict[str, Path]:
    """Returns the folders in ``packs_folder`` that hold a pack, by name."""
    return {folder.name: folder for folder in packs_folder().glob("*/") if models_folder(folder)}


def models_folder(folder: Path) -> Path | None:
    """Returns where a pack's files lie in its folder, or ``None`` if it has none.

    Some archives, such as that of ``antelopev2``, wrap the files in a further folder. An empty
    folder, which a failed download by insightface can leave, holds no pack.
    """
    if _holds_models(folder):
        return folder
    inner = [child for child in folder.glob("*/") if _holds_models(child)]
    return inner[0] if len(inner) == 1 else None


def _holds_models(folder: Path) -> bool:
    has_manifest = any(folder.glob(MANIFEST_NAME)) and any(folder.rglob("*.onnx"))
    return has_manifest or bool(_onnx_files(folder))


def _onnx_files(folder: Path) -> list[Path]:
    """Returns a folder's ONNX files in insightface's order, without the hidden ones of macOS."""
    return sorted(folder.glob("[!.]*.onnx"), key=str)


def file_for_task(folder: Path, task: Task) -> Path:
    """Returns the file that insightface would use for a task, in a result of ``models_folder``.

    Raises:
        UserError: If the pack has no such file, or insightface cannot load it.
    """
    from insightface.model_zoo.package_manifest import (
        has_model_package_manifest,
        load_model_package,
    )

    if has_model_package_manifest(folder):
        try:
            listed = load_model_package(folder)
            if task in listed.tasks:
                return listed.verify_task(task).path
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(f"{folder / MANIFEST_NAME} does not fit its pack: {error}") from error
    else:
        for file in _onnx_files(folder):
            if _inspect(file, sha256(file))[0] == task:
                return file
    network, remedy = TASK_WORDS[task]
    names = first_few((file.name for file in _onnx_files(folder)), 8)
    raise UserError(f"insightface finds no {network} in {folder}, which holds {names}.\n{remedy}")


def pixel_scaling(file: Path, task: Task) -> PixelScaling:
    """Returns how insightface scales the pixels for an ONNX file.

    Raises:
        UserError: If insightface cannot load the file, or does not take it to be for this task.
    """
    from insightface.model_zoo.package_manifest import has_model_package_manifest

    has_manifest = any(map(has_model_package_manifest, file.absolute().parents))
    if has_manifest:  # The manifest decides, and may have been edited, so nothing is remembered.
        found_task, scaling = _ask_insightface(file, task)
    else:
        found_task, scaling = _inspect(file, sha256(file))
    if found_task != task or scaling is None:
        network, remedy = TASK_WORDS[task]
        raise UserError(f"insightface does not take {file} for a {network}.\n{remedy}")
    return scaling


@cache
def _inspect(file: Path, checksum: str) -> tuple[str | None, PixelScaling | None]:
    """Returns a file's task and scaling, and loads it again only if its ``checksum`` is new."""
    return _ask_insightface(file)


def _ask_insightface(
    file: Path, task_in_manifest: Task | None = None
) -> tuple[str | None, PixelScaling | None]:
    """Has insightface load a file, and returns its task and scaling, or ``None`` if it has none."""
    import onnxruntime
    from insightface.model_zoo import get_model

    from fiqa_lab.core.graph import LOG_FATAL_ONLY

    # The network is never run here, so it needs neither optimising nor threads.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = LOG_FATAL_ONLY
    try:
        model = get_model(
            str(file),
            model_task=task_in_manifest,
            providers=["CPUExecutionProvider"],
            sess_options=options,
        )
    except Exception as error:  # The errors of onnxruntime and insightface share no base class.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise UserError(
            f"insightface cannot load {file}: {cause}\nIf the file is damaged, get the pack again. "
            "If it does not belong in the pack, move it out."
        ) from error
    task = getattr(model, "taskname", None)
    if task not in TASK_WORDS:
        return None, None
    return task, PixelScaling(float(model.input_mean), float(model.input_std))
