"""Tells which of a folder's files fiqa_lab wrote, and so may replace or delete.

Whenever fiqa_lab writes into a folder, it leaves a *record* there: a hidden file with the hash of
each file that it wrote. If a file has changed since then, it counts as the user's.
"""

from dataclasses import dataclass
from pathlib import Path

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats import folder as folder_format


@dataclass
class FolderRecord:
    """The list of what fiqa_lab wrote into one folder.

    Attributes:
        kind: What the folder holds, such as a ``study`` or ``downloads``.
        files: Each file's SHA-256, by its path relative to the folder.
    """

    kind: str
    files: dict[str, str]

    def save(self, folder: Path) -> None:
        """Writes this record into the folder."""
        folder_format.save(folder, self.kind, self.files)


def load_record(folder: Path) -> FolderRecord | None:
    """Returns the folder's record as it was stored, or ``None`` if fiqa_lab wrote nothing there."""
    kind_and_files = folder_format.load(folder)
    return FolderRecord(*kind_and_files) if kind_and_files else None


def load_verified_record(folder: Path) -> FolderRecord | None:
    """Returns the folder's record, if any, without the files that were changed or removed since."""
    record = load_record(folder)
    if record is None:
        return None
    files = {
        name: checksum
        for name, checksum in record.files.items()
        if is_unchanged(folder, name, checksum)
    }
    return FolderRecord(record.kind, files)


def is_unchanged(folder: Path, name: str, checksum: str) -> bool:
    """Returns whether ``name`` is a file inside the folder that has this SHA-256.

    A symbolic link never counts, whatever it points to, since only the user can have made it.
    """
    path = folder / name
    inside = not Path(name).is_absolute() and ".." not in Path(name).parts
    return inside and path.is_file() and not path.is_symlink() and sha256(path) == checksum
