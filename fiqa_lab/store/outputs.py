"""The one way in which results and downloads are put in place, replaced or deleted.

A run locks its output, writes into a hidden draft, and publishes that by renaming. It replaces
only what fiqa_lab can show that it wrote, and never one of its own inputs.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fiqa_lab import RECORD
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.formats.folder import passes
from fiqa_lab.store.files import private
from fiqa_lab.store.ownership import Record, unchanged, written

#: Lists the files that a run reads. It is called only when there is something to replace.
Inputs = Callable[[], Iterable[Path]]
#: The file whose presence says that a folder's result is whole.
MARKERS = {
    "study": "study.json",
    "model": "model.ckpt",
    "comparison": "table.csv",
    "frames": "frames.csv",
}


class FileOutput:
    """One file. Write to ``draft``, then ``publish``."""

    def __init__(
        self, path: Path, scratch: Path, is_ours: Callable[[Path], object], overwrite: bool
    ) -> None:
        self.path, self.draft = path, scratch / path.name
        self._is_ours, self._overwrite = is_ours, overwrite

    def check(self) -> None:
        if not self.path.exists():
            return
        empty = self.path.is_file() and not self.path.stat().st_size  # as mktemp leaves it
        if not (empty or passes(self._is_ours, self.path)):
            raise _foreign(self.path)
        if not self._overwrite:
            raise _exists(self.path)

    def publish(self) -> None:
        self.check()
        self.draft.replace(self.path.resolve())


class FolderOutput:
    """Files that appear together, beside any of the user's. Write below ``draft``, then publish."""

    def __init__(self, path: Path, scratch: Path, kind: str, inputs: Inputs) -> None:
        self.path, self.kind, self.inputs, self._scratch = path, kind, inputs, scratch
        self.draft = scratch / "new"
        self.draft.mkdir()

    def earlier(self, names: Iterable[str] = ()) -> dict[str, str]:
        """The earlier result's files, once it is clear that ``names`` hit nothing else."""
        record = written(self.path) or Record(self.kind, {})
        if record.files and record.kind != self.kind:
            raise UserError(f"{self.path} holds a {record.kind}. Choose another out=.")
        refuse_inputs([self.path / name for name in {*record.files, *names}], self.inputs)
        for name in names:
            path = self.path / name
            if os.path.lexists(path) and name not in record.files:
                raise _foreign(path)
            if os.path.lexists(path.parent) and not path.parent.is_dir():
                raise _foreign(path.parent)
        return record.files

    def publish(self, keep_earlier: bool = False) -> None:
        files = (path for path in self.draft.rglob("*") if path.is_file())
        new = {path.relative_to(self.draft).as_posix(): sha256(path) for path in files}
        old = self.earlier(new)
        kept = {name: old.pop(name) for name in list(old) if keep_earlier and name not in new}
        Record(self.kind, kept | new).save(self.draft)
        new[RECORD] = sha256(self.draft / RECORD)
        if (self.path / RECORD).exists():
            old[RECORD] = ""
        marker, journal = MARKERS.get(self.kind), self._scratch / "journal"
        journal.write_text(json.dumps(new))
        for name in sorted(old, key=lambda name: name != marker):
            _move(self.path / name, self._scratch / "old" / name)
        for name in sorted(new, key=lambda name: name == marker):
            _move(self.draft / name, self.path / name)
        journal.unlink()  # from here on, there is no way back
        _remove_empty_parents(self.path, old)


@contextmanager
def file_output(
    path: Path, is_ours: Callable[[Path], object], overwrite: bool, inputs: Inputs
) -> Iterator[FileOutput]:
    """Claims one file. ``is_ours`` knows an earlier result of the same command by its content."""
    if path.is_dir():
        raise UserError(f"{path} is a folder, but this command writes one file. Name that file.")
    refuse_inputs([path], inputs)
    if path.exists() and not path.is_file():
        raise _foreign(path)
    target = path.resolve()
    tag = hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()[:12]
    with _scratch(target.parent, f".fiqa_lab-{tag}", path) as scratch:
        output = FileOutput(path, scratch, is_ours, overwrite)
        output.check()
        yield output


@contextmanager
def folder_output(
    path: Path, kind: str, names: Iterable[str], overwrite: bool, inputs: Inputs
) -> Iterator[FolderOutput]:
    """Claims a folder. ``names`` are the files known in advance, which are checked at once."""
    with _scratch(path, ".fiqa_lab-draft", path) as scratch:
        output = FolderOutput(path, scratch, kind, inputs)
        if MARKERS[kind] in output.earlier(list(names)) and not overwrite:
            raise _exists(path / MARKERS[kind])
        yield output


@contextmanager
def downloads(folder: Path) -> Iterator[FolderOutput]:
    """Claims a folder of the cache, after any other run that is filling it."""
    with _scratch(private(folder), ".fiqa_lab-draft", folder, wait=True) as scratch:
        yield FolderOutput(folder, scratch, "downloads", list)


def remove(folder: Path, names: Iterable[str]) -> None:
    """Deletes files that the caller has shown to be ours, and the folders that this empties."""
    names = list(names)
    for name in names:
        (folder / name).unlink(missing_ok=True)
    _remove_empty_parents(folder, names)
    _remove_if_empty(folder)


def refuse_inputs(paths: Iterable[Path], inputs: Inputs) -> None:
    """Stops if any of ``paths`` is an input, under whatever name or link."""

    def identity(path: Path) -> tuple[int, int] | None:
        try:
            status = path.stat()
        except (OSError, ValueError):
            return None
        return status.st_dev, status.st_ino

    at_risk = {key: path for path in paths if (key := identity(path))}
    if not at_risk:
        return
    for key in map(identity, inputs()):
        if key in at_risk:
            raise UserError(
                f"{at_risk[key]} is an input of this run, so it is never replaced.\n"
                "Write the result elsewhere, outside any folder that the run reads."
            )


@contextmanager
def _scratch(folder: Path, name: str, output: Path, wait: bool = False) -> Iterator[Path]:
    """A locked, hidden folder inside ``folder``. Nothing is left of it, however the block ends."""
    scratch, lock_file = folder / name, folder / f"{name}.lock"
    with ExitStack() as cleanup:
        try:
            for parent in reversed((folder, *folder.parents)):
                if not parent.exists():
                    parent.mkdir(exist_ok=True)
                    cleanup.callback(_remove_if_empty, parent)
            cleanup.enter_context(FileLock(lock_file, timeout=-1 if wait else 0))
            cleanup.callback(_unlink_if_possible, lock_file)
            _discard(scratch, folder)  # of a run that was killed
            scratch.mkdir(mode=0o700)
        except Timeout as error:
            raise UserError(
                f"Another run is writing to {output}. Wait for it, or choose another out=."
            ) from error
        except OSError as error:
            raise UserError(f"Cannot write to {output}: {error.strerror}.") from error
        cleanup.callback(_discard, scratch, folder)
        yield scratch


def _discard(scratch: Path, folder: Path) -> None:
    """Deletes a draft, after taking back a publication that did not get to its end."""
    with suppress(FileNotFoundError, json.JSONDecodeError):  # no file had moved yet
        new = json.loads((scratch / "journal").read_bytes())
        moved = [name for name in new if not (scratch / "new" / name).exists()]
        for name in sorted(moved, key=lambda name: name not in MARKERS.values()):
            if unchanged(folder, name, new[name]):
                _move(folder / name, scratch / "new" / name)
        _remove_empty_parents(folder, new)
        old = (path for path in (scratch / "old").rglob("*") if path.is_file())
        for path in sorted(old, key=lambda path: path.name in MARKERS.values()):
            if not os.path.lexists(place := folder / path.relative_to(scratch / "old")):
                _move(path, place)
        (scratch / "journal").unlink()
    if scratch.exists():
        shutil.rmtree(scratch)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _remove_empty_parents(folder: Path, names: Iterable[str]) -> None:
    parents = {parent for name in names for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        _remove_if_empty(folder / parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _unlink_if_possible(path: Path) -> None:
    with suppress(OSError):  # Windows refuses while it is open, and filelock then does it
        path.unlink()


def _exists(path: Path) -> UserError:
    return UserError(f"{path} exists already. Choose another out=, or add overwrite=true.")


def _foreign(path: Path) -> UserError:
    return UserError(
        f"{path} exists already, and is not a result of this command as fiqa_lab wrote it, so it "
        "is never replaced.\nWrite the result elsewhere, or move that file away."
    )
