"""Downloads, with a progress bar and a checksum."""

from pathlib import Path

import requests
from tqdm import tqdm

from fiqa_lab.errors import UserError
from fiqa_lab.store.files import sha256
from fiqa_lab.store.outputs import FolderOutput


def download(url: str, name: str, output: FolderOutput, checksum: str | None = None) -> Path:
    """Fetches ``url`` into the output's draft, and returns it there once it matches."""
    path = output.draft / name
    try:
        with requests.get(url, stream=True, timeout=30) as response, path.open("wb") as file:
            response.raise_for_status()
            size = int(response.headers.get("content-length", 0)) or None
            with tqdm(desc=name, total=size, unit="B", unit_scale=True) as bar:
                for block in response.iter_content(1 << 20):
                    bar.update(file.write(block))
    except requests.RequestException as error:
        raise UserError(
            f"Could not download {url} ({type(error).__name__}).\n"
            f"Fetch it another way and save it as {output.path / name}."
        ) from error
    if checksum and sha256(path) != checksum:
        raise UserError(f"{url} does not match its checksum, so it was not kept. Try again.")
    return path
