"""Downloads into the cache, with a progress bar. Only a file that passes its checks is kept."""

from pathlib import Path

import requests
from tqdm import tqdm

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.store.failed_downloads import fault_of
from fiqa_lab.store.outputs import FolderOutput

BLOCK_BYTES = 1 << 20


def fetch(url: str, name: str, output: FolderOutput, checksum: str | None = None) -> Path:
    """The file ``name``: in the output's folder if it is sound there, else new in its draft.

    A faulty file in the folder is deleted only once a sound one has arrived to take its place.
    """
    kept = output.path / name
    if kept.is_file() and not fault_of(kept):
        return kept
    path = output.draft / name
    try:
        _download(url, path)
    except requests.RequestException as error:
        cause = type(error).__name__
        raise UserError(f"Could not download {url} ({cause}).\n{_advice(kept)}") from error
    if fault := fault_of(path):
        raise _not_kept(url, kept, fault)
    if checksum and sha256(path) != checksum:
        raise _not_kept(url, kept, "does not match its checksum")
    kept.unlink(missing_ok=True)
    return path


def bad_archive(path: Path, url: str, output: FolderOutput, fault: str) -> UserError:
    """The error for an archive that ``fetch`` gave, and that could not be unpacked."""
    if path.parent == output.draft:
        return _not_kept(url, output.path / path.name, fault)
    return UserError(f"{path} {fault}.\nDelete it, and it is downloaded again from {url}.")


def _not_kept(url: str, place: Path, fault: str) -> UserError:
    return UserError(f"What came from {url} {fault}, so it was not kept.\n{_advice(place)}")


def _advice(place: Path) -> str:
    advice = f"Try again, or fetch it another way and save it as {place}."
    if place.is_file():
        advice += f" The file that is there now {fault_of(place)}."
    return advice


def _download(url: str, path: Path) -> None:
    with requests.get(url, stream=True, timeout=30) as response, path.open("wb") as file:
        response.raise_for_status()
        size = int(response.headers.get("content-length", 0)) or None
        with tqdm(desc=path.name, total=size, unit="B", unit_scale=True) as bar:
            for block in response.iter_content(BLOCK_BYTES):
                bar.update(file.write(block))
