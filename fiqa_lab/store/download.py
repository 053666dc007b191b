"""Downloads, with a progress bar and a checksum."""

from pathlib import Path

import requests
from tqdm import tqdm

from fiqa_lab.errors import UserError
from fiqa_lab.store.files import atomic, sha256


def download(url: str, path: Path, checksum: str | None = None) -> Path:
    """Fetches ``url`` to ``path``, which appears only when it is whole and matches."""
    with atomic(path) as partial:
        try:
            with requests.get(url, stream=True, timeout=30) as response, partial.open("wb") as file:
                response.raise_for_status()
                size = int(response.headers.get("content-length", 0)) or None
                with tqdm(desc=path.name, total=size, unit="B", unit_scale=True) as bar:
                    for block in response.iter_content(1 << 20):
                        bar.update(file.write(block))
        except requests.RequestException as error:
            raise UserError(
                f"Could not download {url} ({type(error).__name__}).\n"
                f"Fetch it another way and save it as {path}."
            ) from error
        if checksum and sha256(partial) != checksum:
            raise UserError(f"{url} does not match its checksum, so it was not kept. Try again.")
    return path
