"""Which files of a folder fiqa_lab can show that it wrote."""

from dataclasses import dataclass
from pathlib import Path

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats import folder as folder_format


@dataclass
class Record:
    """What a folder holds (a ``study`` or ``downloads``, say), and each file's hash by name."""

    kind: str
    files: dict[str, str]

    def save(self, folder: Path) -> None:
        folder_format.save(folder, self.kind, self.files)


def recorded(folder: Path) -> Record | None:
    """The folder's record as it was written, if fiqa_lab wrote anything there."""
    found = folder_format.load(folder)
    return Record(*found) if found else None


def written(folder: Path) -> Record | None:
    """The folder's record, less any file that was changed or removed since."""
    if record := recorded(folder):
        record.files = {n: h for n, h in record.files.items() if unchanged(folder, n, h)}
    return record


def unchanged(folder: Path, name: str, checksum: str) -> bool:
    """Whether a file inside the folder has this hash. A link is the user's, whatever it shows."""
    path = folder / name
    inside = not Path(name).is_absolute() and ".." not in Path(name).parts
    return inside and path.is_file() and not path.is_symlink() and sha256(path) == checksum
