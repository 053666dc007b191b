"""Finding a weights file: the user's path, FIQA_LAB_WEIGHTS, the cache, then the publisher."""

import os
import shutil
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from fiqa_lab.errors import UserError
from fiqa_lab.store.download import download
from fiqa_lab.store.files import cache_folder, packaged, sha256
from fiqa_lab.store.outputs import downloads


@dataclass
class Source:
    """Where a set of weights comes from, as the ``source`` key of its YAML gives it.

    Attributes:
        files: Accepted file names, the publisher's first.
        url: A direct link to the file, or to a zip archive that holds it.
        sha256: Guards the download only.
        member_sha256: Guards the file that is taken from an archive, which the user may have
            fetched.
        page: Where to get the file when there is no direct link.
        train: The ``model`` that trains a replacement.
        bundled: Whether the file ships in ``checkpoints/``.
    """

    files: list[str] = field(default_factory=list)
    url: str | None = None
    sha256: str | None = None
    page: str | None = None
    train: str | None = None
    bundled: bool = False
    member_sha256: str | None = None

    def find(self) -> Path | None:
        """The file, if it is already on this machine."""
        folders = [os.environ.get("FIQA_LAB_WEIGHTS"), cache_folder("weights")]
        if self.bundled:
            folders = [packaged("checkpoints")]
        paths = (Path(f).expanduser() / name for f in folders if f for name in self.files)
        return next((path for path in paths if path.is_file()), None)

    def check(self, named: str | None, key: str) -> None:
        """Fails unless the file is here or can be fetched; ``key`` is the override naming it."""
        if named and not Path(named).exists():
            raise UserError(f"{key}: there is no file {named}.")
        if not (named or self.url or self.find()):
            raise UserError(self._advice(key))

    def locate(self, named: str | None, key: str) -> Path:
        """The file's path, after a download if need be."""
        self.check(named, key)
        return Path(named) if named else self.find() or self._fetch(str(self.url))

    def _advice(self, key: str) -> str:
        lines = [f"No weights for {key.removesuffix('.weights')}. Name a file with {key}=FILE."]
        if self.page:
            lines.append(
                f"  Get {self.files[0]} from {self.page}\n"
                f"  and put it in {cache_folder('weights')}, or in the FIQA_LAB_WEIGHTS folder."
            )
        if self.train:
            lines.append(f"  To make your own: python -m fiqa_lab train model={self.train}")
        return "\n".join(lines)

    def _fetch(self, url: str) -> Path:
        name = self.files[0]
        with downloads(cache_folder("weights")) as output:
            if (output.path / name).exists():  # another run fetched it while this one waited
                return output.path / name
            if url.endswith(".zip"):
                pack = output.path / url.rsplit("/", 1)[1]
                if not pack.exists():
                    pack = download(url, pack.name, output, self.sha256)
                _extract(pack, output.draft / name)
                if self.member_sha256 and sha256(output.draft / name) != self.member_sha256:
                    raise UserError(f"{name} in {pack} does not match its checksum.")
            else:
                download(url, name, output, self.sha256)
            output.publish(keep_earlier=True)
        return output.path / name


def _extract(pack: Path, path: Path) -> None:
    with zipfile.ZipFile(pack) as archive:
        members = [name for name in archive.namelist() if Path(name).name == path.name]
        if not members:
            raise UserError(f"{pack.name} does not hold {path.name}.")
        with archive.open(members[0]) as member, path.open("wb") as file:
            shutil.copyfileobj(member, file)
