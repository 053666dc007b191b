"""Finds the file that holds a network's weights, and downloads it if need be.

A path that the user names comes first. Then come the folder in the variable ``FIQA_LAB_WEIGHTS``,
the cache, and last the publisher's server. Weights that ship with fiqa_lab need no search.

A *model pack* is a folder of networks from the library insightface. It is also looked for where
that library keeps its packs, but nothing is ever written there.
"""

import os
import shlex
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.store import packs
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
        learnt_from: For a file that ships with fiqa_lab, each data set and model that it learnt
            from, as in ``dataset lfw``. Its terms of use then include theirs.
        member_sha256: The checksum of the file inside the archive. It is checked on unpacking, and
            so also covers an archive that the user fetched by hand.
        pack: The name of the model pack that holds the file, or the path of the pack's folder.
        task: What the file does in that pack, if it is to be chosen by that, and not by ``files``.
    """

    files: list[str] = field(default_factory=list)
    url: str | None = None
    sha256: str | None = None
    page: str | None = None
    train: str | None = None
    bundled: bool = False
    learnt_from: list[str] = field(default_factory=list)
    member_sha256: str | None = None
    pack: str | None = None
    task: packs.Task | None = None

    def find(self, thorough: bool = False) -> Path | None:
        """Returns the file's path if it is on this machine already, and otherwise ``None``.

        A broken file that a failed download left in the cache counts as missing. With a ``task``,
        this returns the folder of the pack's files, as it takes seconds to tell those apart.

        Args:
            thorough: Whether to read a downloaded file to its end, to see if it is incomplete.
        """
        if self.task:
            return self._find_pack()
        folders = [_users_folder(), cache_folder("weights")]
        if self.bundled:
            folders = [packaged_folder("checkpoints")]
        for folder in filter(None, folders):
            for name in self.files:
                if self._is_usable(folder / name, thorough):
                    return folder / name
        return self._published_file_in_pack()

    def _find_pack(self) -> Path | None:
        """Returns the folder of the pack's files, if the pack is on this machine."""
        if not self.pack:
            return None
        # insightface's copy comes before ours, so that both libraries use the same files.
        for parent in filter(
            None, [_users_folder(), packs.packs_folder(), cache_folder("weights")]
        ):
            folder = packs.models_folder(parent / Path(self.pack).expanduser())
            if folder:
                return folder
        return None

    def _published_file_in_pack(self) -> Path | None:
        """Returns the file if its pack is on this machine, and has it exactly as published."""
        folder = self._find_pack()
        if folder is None:
            return None
        path = folder / self.files[0]
        return path if path.is_file() and sha256(path) == self.member_sha256 else None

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
        path = self.find(thorough=not self.sha256) or self._fetch(str(self.url))
        return packs.file_for_task(path, self.task) if self.task else path

    def _advice(self, key: str) -> str:
        """Returns the message for missing weights, with each way in which a user can get them."""
        lines = [f"No weights for {key.removesuffix('.weights')}. Name a file with {key}=FILE."]
        if self.task:
            lines.append(f"  There are no ONNX files in {packs.packs_folder() / str(self.pack)}.")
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
        """Downloads the file or the pack into the cache, and returns what ``find`` then does."""
        # This locks the folder against other runs. New files are written to the temporary folder
        # `output.draft`, and `publish` moves them into the cache, beside the files already there.
        with downloads_output(cache_folder("weights")) as output:
            existing = self.find(thorough=True)
            if existing:  # another run fetched it while this one waited for the lock
                return existing
            if self.task:
                downloaded = self._fetch_pack(url, output)
            elif url.endswith(".zip"):
                downloaded = self._fetch_from_archive(url, self.files[0], output)
            else:
                downloaded = fetch(url, self.files[0], output, self.sha256)
            output.publish(keep_earlier=True)
        return output.path / downloaded.relative_to(output.draft)

    @contextmanager
    def _fetched_archive(self, url: str, output: FolderOutput) -> Iterator[Path]:
        """Yields the path of a zip archive, and reports any failure to unpack it in the block."""
        archive = fetch(url, url.rsplit("/", 1)[1], output, self.sha256)
        try:
            yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise bad_archive_error(
                archive, url, output, "is damaged, or is no zip archive"
            ) from error

    def _fetch_pack(self, url: str, output: FolderOutput) -> Path:
        """Unpacks a pack's zip archive in ``output.draft``, and returns the folder of its files."""
        destination = output.draft / str(self.pack)
        with self._fetched_archive(url, output) as archive, zipfile.ZipFile(archive) as content:
            content.extractall(destination)
        folder = packs.models_folder(destination)
        if folder is None:
            raise bad_archive_error(archive, url, output, "holds no ONNX files")
        return folder

    def _fetch_from_archive(self, url: str, name: str, output: FolderOutput) -> Path:
        """Unpacks the file ``name`` of a zip archive in ``output.draft``, and returns its path."""
        path = output.draft / name
        with self._fetched_archive(url, output) as archive:
            _extract(archive, path)
        if not path.exists():
            raise bad_archive_error(archive, url, output, f"does not hold {name}")
        if self.member_sha256 and sha256(path) != self.member_sha256:
            raise bad_archive_error(
                archive, url, output, f"holds a {name} that does not match its checksum"
            )
        # `find` accepted no file of this name in the cache, so any that lies there is broken.
        (output.path / name).unlink(missing_ok=True)
        return path


def _users_folder() -> Path | None:
    """Returns the folder that ``FIQA_LAB_WEIGHTS`` names, if that variable is set."""
    folder = os.environ.get("FIQA_LAB_WEIGHTS")
    return Path(folder).expanduser() if folder else None


def _extract(archive_path: Path, path: Path) -> None:
    """Writes the archive's file called ``path.name`` to ``path``, or does nothing if there is none.

    The file may lie in any folder of the archive.
    """
    with zipfile.ZipFile(archive_path) as archive:
        members = [name for name in archive.namelist() if Path(name).name == path.name]
        if members:
            with archive.open(members[0]) as member, path.open("wb") as file:
                shutil.copyfileobj(member, file)
