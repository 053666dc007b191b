"""Finds the file that holds a network's weights, and downloads it if need be.

A path that the user names comes first. Then come the folder in the variable ``FIQA_LAB_WEIGHTS``,
the cache, and last the publisher's server. Weights that ship with fiqa_lab need no search.
"""

import os
import shlex
import shutil
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.store.download import bad_archive_error, fetch
from fiqa_lab.store.failed_downloads import download_defect
from fiqa_lab.store.files import cache_folder, packaged_folder
from fiqa_lab.store.outputs import FolderOutput, downloads_output


@dataclass
class WeightsSource:
    """Where a network's weights come from: the ``source`` section of the network's YAML file.

    Attributes:
        files: The names that the file may have, with the publisher's own first.
        url: A direct link to the file, or to a zip archive that holds it.
        sha256: The checksum of what ``url`` gives. Only a new download is checked against it.
        page: The web page where a user can get the file, when there is no direct link.
        train: The name of the method with which a user can train a replacement, as in
            ``fiqa_lab train model=NAME``.
        bundled: Whether the file ships with fiqa_lab, in ``checkpoints/``.
        member_sha256: The checksum of the file inside the archive. It is checked on unpacking, and
            so also covers an archive that the user fetched by hand.
    """

    files: list[str] = field(default_factory=list)
    url: str | None = None
    sha256: str | None = None
    page: str | None = None
    train: str | None = None
    bundled: bool = False
    member_sha256: str | None = None

    def find(self, thorough: bool = False) -> Path | None:
        """Returns the file's path if it is on this machine already, and otherwise ``None``.

        A broken file that a failed download left in the cache counts as missing.

        Args:
            thorough: Whether to read a downloaded file to its end, to see if it is incomplete.
        """
        folders = [os.environ.get("FIQA_LAB_WEIGHTS"), cache_folder("weights")]
        if self.bundled:
            folders = [packaged_folder("checkpoints")]
        for folder in filter(None, folders):
            for name in self.files:
                path = Path(folder).expanduser() / name
                if self._is_usable(path, thorough):
                    return path
        return None

    def _is_usable(self, path: Path, thorough: bool) -> bool:
        """Returns whether the file exists, and is not a broken file from a failed download.

        Only the cache's files are inspected, and only if a new download could replace them.
        """
        if not path.is_file():
            return False
        replaceable = self.url and path.parent == cache_folder("weights")
        return not (replaceable and download_defect(path, thorough))

    def check(self, user_path: str | None, key: str) -> None:
        """Raises a ``UserError`` unless the file is here or can be downloaded.

        Args:
            user_path: The path that the user gave for the file, if any.
            key: The setting by which a user gives that path, such as ``scorer.sdd.weights``.
        """
        if user_path and not Path(user_path).exists():
            raise UserError(f"{key}: there is no file {user_path}.")
        if not (user_path or self.url or self.find()):
            raise UserError(self._advice(key))

    def locate(self, user_path: str | None, key: str) -> Path:
        """Returns the file's path, after a download if need be. See ``check`` for the arguments."""
        self.check(user_path, key)
        if user_path:
            return Path(user_path)
        # A download with a checksum was verified before it entered the cache. Any other may be
        # incomplete, so it is read to its end.
        return self.find(thorough=not self.sha256) or self._fetch(str(self.url))

    def _advice(self, key: str) -> str:
        """Returns the message for missing weights, with each way in which a user can get them."""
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
        """Downloads the file into the cache, and returns its path there."""
        name = self.files[0]
        # This locks the folder against other runs. New files are written to the temporary folder
        # `output.draft`, and `publish` moves them into the cache, beside the files already there.
        with downloads_output(cache_folder("weights")) as output:
            existing = self.find(thorough=True)
            if existing:  # another run fetched it while this one waited for the lock
                return existing
            if url.endswith(".zip"):
                self._fetch_from_archive(url, name, output)
            else:
                fetch(url, name, output, self.sha256)
            output.publish(keep_earlier=True)
        return output.path / name

    def _fetch_from_archive(self, url: str, name: str, output: FolderOutput) -> None:
        """Gets a zip archive, and unpacks its file ``name`` into the folder ``output.draft``."""
        archive = fetch(url, url.rsplit("/", 1)[1], output, self.sha256)
        path = output.draft / name
        try:
            _extract(archive, path)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise bad_archive_error(
                archive, url, output, "is damaged, or is no zip archive"
            ) from error
        if not path.exists():
            raise bad_archive_error(archive, url, output, f"does not hold {name}")
        if self.member_sha256 and sha256(path) != self.member_sha256:
            raise bad_archive_error(
                archive, url, output, f"holds a {name} that does not match its checksum"
            )
        # `find` accepted no file of this name in the cache, so any that lies there is broken.
        (output.path / name).unlink(missing_ok=True)


def _extract(archive_path: Path, path: Path) -> None:
    """Writes the archive's file called ``path.name`` to ``path``, or does nothing if there is none.

    The file may lie in any folder of the archive.
    """
    with zipfile.ZipFile(archive_path) as archive:
        members = [name for name in archive.namelist() if Path(name).name == path.name]
        if members:
            with archive.open(members[0]) as member, path.open("wb") as file:
                shutil.copyfileobj(member, file)
