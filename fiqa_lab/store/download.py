"""Downloads files into the cache, with a progress bar. Only a file that passes its checks is kept.

The argument ``output`` manages one folder of the cache, ``output.path``. A download first goes into
a hidden folder, ``output.draft``. The caller then moves it into place with ``output.publish``.
"""

from pathlib import Path

import requests
from tqdm import tqdm

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.store.failed_downloads import download_defect
from fiqa_lab.store.outputs import FolderOutput

BLOCK_BYTES = 1 << 20
TIMEOUT = 30  # seconds without an answer from the server


def fetch(url: str, name: str, output: FolderOutput, checksum: str | None = None) -> Path:
    """Returns the path of a file, after downloading it unless it is there already.

    If ``output.path`` has an intact copy, that copy's path is returned. Otherwise, the file is
    downloaded, and the returned path is in ``output.draft``. A faulty copy in ``output.path`` is
    deleted only once an intact one has arrived.

    Args:
        name: The file's name in the output.
        checksum: The SHA-256 that a new download must have, in hexadecimal.

    Raises:
        UserError: If the download fails, or what arrives is not the file.
    """
    destination = output.path / name
    if destination.is_file() and not download_defect(destination):
        return destination
    downloaded = output.draft / name
    try:
        _download(url, downloaded)
    except requests.RequestException as error:
        cause = type(error).__name__
        raise UserError(f"Could not download {url} ({cause}).\n{_advice(destination)}") from error
    defect = download_defect(downloaded)
    if defect:
        raise _not_kept_error(url, destination, defect)
    if checksum and sha256(downloaded) != checksum:
        raise _not_kept_error(url, destination, "does not match its checksum")
    destination.unlink(missing_ok=True)
    return downloaded


def bad_archive_error(path: Path, url: str, output: FolderOutput, defect: str) -> UserError:
    """Returns the error to raise when an archive from ``fetch`` cannot be unpacked.

    The advice depends on whether the archive was just downloaded, or was in the cache already.

    Args:
        defect: What is wrong, in words that can follow the file's name, such as ``"is damaged"``.
    """
    if path.parent == output.draft:
        return _not_kept_error(url, output.path / path.name, defect)
    return UserError(f"{path} {defect}.\nDelete it, and it is downloaded again from {url}.")


def _not_kept_error(url: str, destination: Path, defect: str) -> UserError:
    """Returns the error for a new download that failed a check."""
    return UserError(f"What came from {url} {defect}, so it was not kept.\n{_advice(destination)}")


def _advice(destination: Path) -> str:
    """Returns the sentences that tell a user how to supply the file by hand."""
    advice = f"Try again, or fetch it another way and save it as {destination}."
    if destination.is_file():
        advice += f" The file that is there now {download_defect(destination)}."
    return advice


def _download(url: str, path: Path) -> None:
    """Streams the URL's content into a file, and shows the progress."""
    with requests.get(url, stream=True, timeout=TIMEOUT) as response, path.open("wb") as file:
        response.raise_for_status()
        size = int(response.headers.get("content-length", 0)) or None
        with tqdm(desc=path.name, total=size, unit="B", unit_scale=True) as bar:
            for block in response.iter_content(BLOCK_BYTES):
                bar.update(file.write(block))
