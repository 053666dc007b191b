"""Finding a weights file: the user's path, FIQA_LAB_WEIGHTS, the cache, then the publisher."""

import os
import shlex
import shutil
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.store.download import bad_archive, fetch
from fiqa_lab.store.failed_downloads import fault_of
from fiqa_lab.store.files import cache_folder, packaged
from fiqa_lab.store.outputs import FolderOutput, downloads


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

    def find(self, thorough: bool = False) -> Path | None:
        """The file, if it is already on this machine. A failed download does not count.

        Args:
            thorough: Whether to read a downloaded file through, to see if it is cut short.
        """
        folders = [os.environ.get("FIQA_LAB_WEIGHTS"), cache_folder("weights")]
        if self.bundled:
            folders = [packaged("checkpoints")]
        paths = (Path(f).expanduser() / name for f in folders if f for name in self.files)
        return next((path for path in paths if self._is_usable(path, thorough)), None)

    def _is_usable(self, path: Path, thorough: bool) -> bool:
        """Only the cache's files are checked, and only where a download can replace them."""
        if not path.is_file():
            return False
        replaceable = self.url and path.parent == cache_folder("weights")
        return not (replaceable and fault_of(path, thorough))

    def check(self, named: str | None, key: str) -> None:
        """Fails unless the file is here or can be fetched; ``key`` is the override naming it."""
        if named and not Path(named).exists():
            raise UserError(f"{key}: there is no file {named}.")
        if not (named or self.url or self.find()):
            raise UserError(self._advice(key))

    def locate(self, named: str | None, key: str) -> Path:
        """The file's path, after a download if need be."""
        self.check(named, key)
        if named:
            return Path(named)
        # A checksum has kept a cut download out of the cache. Without one, it may be there.
        return self.find(thorough=not self.sha256) or self._fetch(str(self.url))

    def _advice(self, key: str) -> str:
        lines = [f"No weights for {key.removesuffix('.weights')}. Name a file with {key}=FILE."]
        if self.page:
            lines.append(
                f"  Get {self.files[0]} from {self.page}\n"
                f"  and put it in {cache_folder('weights')}, or in the FIQA_LAB_WEIGHTS folder."
            )
        if self.train:
            model = shlex.quote(f"model={self.train}")
            lines.append(f"  To make your own: python -m fiqa_lab train {model}")
        return "\n".join(lines)

    def _fetch(self, url: str) -> Path:
        name = self.files[0]
        with downloads(cache_folder("weights")) as output:
            if found := self.find(thorough=True):  # another run fetched it while this one waited
                return found
            if url.endswith(".zip"):
                self._fetch_from_archive(url, name, output)
            else:
                fetch(url, name, output, self.sha256)
            output.publish(keep_earlier=True)
        return output.path / name

    def _fetch_from_archive(self, url: str, name: str, output: FolderOutput) -> None:
        """Puts the archive's member ``name`` into the output's draft."""
        pack = fetch(url, url.rsplit("/", 1)[1], output, self.sha256)
        path = output.draft / name
        try:
            _extract(pack, path)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise bad_archive(pack, url, output, "is damaged, or is no zip archive") from error
        if not path.exists():
            raise bad_archive(pack, url, output, f"does not hold {name}")
        if self.member_sha256 and sha256(path) != self.member_sha256:
            raise bad_archive(pack, url, output, f"holds a {name} that does not match its checksum")
        (output.path / name).unlink(missing_ok=True)  # anything there is a failed download


def _extract(pack: Path, path: Path) -> None:
    """Writes the archive's member of that name to ``path``, if it has one."""
    with zipfile.ZipFile(pack) as archive:
        members = [name for name in archive.namelist() if Path(name).name == path.name]
        if members:
            with archive.open(members[0]) as member, path.open("wb") as file:
                shutil.copyfileobj(member, file)
