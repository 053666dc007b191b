"""The one way in which results and downloads are put in place, replaced or deleted.

A *run* is one execution of a command, and its *output* is the file or folder that it writes. A run
first locks its output. It then writes a *draft* inside a hidden *scratch* folder, and finally
*publishes* the draft by moving it into place.

A run never replaces a file that it reads. It replaces only files that are *ours*, which means that
fiqa_lab provably wrote them. For the files of a folder, the proof is the folder's *record*. That is
a hidden file (``FILE_LIST``) with the hash of each file that fiqa_lab wrote there.

While a folder is being published, the scratch folder holds:

    new/      the draft's files that have not been moved into place yet
    old/      the earlier result's files, moved out of the way
    journal   the names and hashes of all the new files

If the run stops while the journal exists, the moves are undone, at the latest by the next run.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fiqa_lab import FILE_LIST
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.errors import UserError
from fiqa_lab.formats.folder import file_passes
from fiqa_lab.store.files import make_private_folder
from fiqa_lab.store.ownership import FolderRecord, is_unchanged, load_verified_record

#: A function that lists the files a run reads. It is called only if there is something to replace.
InputLister = Callable[[], Iterable[Path]]
#: For each kind of result, the *marker*: the file whose presence says that the folder is complete.
#: It is always the first file to be taken away, and the last to be put in place.
MARKERS = {
    "study": "study.json",
    "model": "model.ckpt",
    "comparison": "table.csv",
    "frames": "frames.csv",
}
FOLDER_SCRATCH_NAME = ".fiqa_lab-draft"
NAME_HASH_LENGTH = 12  # hexadecimal digits, in the name of a single file's scratch folder


class FileOutput:
    """A single file that a run is about to write. Write to ``draft``, then call ``publish``.

    Get one from ``file_output``, which explains the arguments.

    Attributes:
        path: Where the file is to appear.
        draft: Where to write it first.
    """

    def __init__(
        self, path: Path, scratch: Path, is_ours: Callable[[Path], object], overwrite: bool
    ) -> None:
        self.path = path
        self.draft = scratch / path.name
        self._is_ours = is_ours
        self._overwrite = overwrite

    def check(self) -> None:
        """Raises a ``UserError`` if there is a file at ``path`` that must not be replaced."""
        if not self.path.exists():
            return
        # An empty file, such as one made by the shell's `mktemp`, has no content to lose.
        empty = self.path.is_file() and not self.path.stat().st_size
        if not (empty or file_passes(self._is_ours, self.path)):
            raise _not_ours_error(self.path)
        if not self._overwrite:
            raise _exists_error(self.path)

    def publish(self) -> None:
        """Moves the draft into place, in one step."""
        self.check()  # again, as a file may have appeared while the run worked
        self.draft.replace(self.path.resolve())


class FolderOutput:
    """Files that are to appear together in a folder. Write below ``draft``, then ``publish``.

    Any files of the user's in that folder stay as they are. Get one from ``folder_output``, which
    explains the arguments, or from ``downloads_output``.

    Attributes:
        path: The folder in which the files are to appear.
        draft: The folder in which to write them first.
    """

    def __init__(self, path: Path, scratch: Path, kind: str, inputs: InputLister) -> None:
        self.path = path
        self.kind = kind
        self.inputs = inputs
        self._scratch = scratch
        self.draft = scratch / "new"
        self.draft.mkdir()

    def earlier_files(self, names: Iterable[str] = ()) -> dict[str, str]:
        """Returns the name and hash of each file that an earlier run left in the folder.

        A file that was changed since is left out, as it now belongs to the user. This also checks
        that the files in ``names`` may be written.

        Args:
            names: The files that are about to be written, relative to the folder.

        Raises:
            UserError: If writing them would replace a file that is not ours, an input of this run,
                or a result of another kind.
        """
        record = load_verified_record(self.path) or FolderRecord(self.kind, {})
        if record.files and record.kind != self.kind:
            raise UserError(f"{self.path} holds a {record.kind}. Choose another out=.")
        refuse_inputs([self.path / name for name in {*record.files, *names}], self.inputs)
        for name in names:
            path = self.path / name
            if os.path.lexists(path) and name not in record.files:
                raise _not_ours_error(path)
            if os.path.lexists(path.parent) and not path.parent.is_dir():
                raise _not_ours_error(path.parent)
        return record.files

    def publish(self, keep_earlier: bool = False) -> None:
        """Moves the draft's files into place, and removes those of the earlier result.

        Args:
            keep_earlier: Whether to keep the earlier files that no new file replaces.
        """
        # 1. Decide what comes and what goes. `new`, `old` and `kept` map file names to hashes.
        files = (path for path in self.draft.rglob("*") if path.is_file())
        new = {path.relative_to(self.draft).as_posix(): sha256(path) for path in files}
        old = self.earlier_files(new)
        kept = {}
        if keep_earlier:
            kept = {name: checksum for name, checksum in old.items() if name not in new}
        to_remove = [name for name in old if name not in kept]

        # 2. Write the new record into the draft. It replaces the old record like any other file.
        FolderRecord(self.kind, kept | new).save(self.draft)
        new[FILE_LIST] = sha256(self.draft / FILE_LIST)
        if (self.path / FILE_LIST).exists():
            to_remove.append(FILE_LIST)

        # 3. Write the journal, and then move the files. In the sort keys, False comes before True.
        marker = MARKERS.get(self.kind)
        journal = self._scratch / "journal"
        journal.write_text(json.dumps(new))
        for name in sorted(to_remove, key=lambda name: name != marker):  # the marker first
            _move(self.path / name, self._scratch / "old" / name)
        for name in sorted(new, key=lambda name: name == marker):  # the marker last
            _move(self.draft / name, self.path / name)
        journal.unlink()  # from here on, there is no way back
        _remove_empty_parents(self.path, to_remove)


@contextmanager
def file_output(
    path: Path, is_ours: Callable[[Path], object], overwrite: bool, inputs: InputLister
) -> Iterator[FileOutput]:
    """Locks the path of one file for this run, and yields the output through which to write it.

    Args:
        is_ours: Is given the file that is already at ``path``. It returns a true value if that file
            is a result of an earlier run of this command.
        overwrite: Whether such an earlier result may be replaced.
        inputs: Lists the files that the run reads.

    Raises:
        UserError: If the path must not be replaced, cannot be written, or is locked by another run.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder, but this command writes one file. Name that file.")
    refuse_inputs([path], inputs)
    if path.exists() and not path.is_file():
        raise _not_ours_error(path)
    target = path.resolve()
    # Names that differ only in case share a lock, as on some systems they are the same file.
    name_hash = hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()
    with _locked_scratch(
        target.parent, f".fiqa_lab-{name_hash[:NAME_HASH_LENGTH]}", path
    ) as scratch:
        output = FileOutput(path, scratch, is_ours, overwrite)
        output.check()
        yield output


@contextmanager
def folder_output(
    path: Path, kind: str, names: Iterable[str], overwrite: bool, inputs: InputLister
) -> Iterator[FolderOutput]:
    """Locks a folder for this run, and yields the output through which to write into it.

    Args:
        kind: The kind of result, which is a key of ``MARKERS``.
        names: The files known in advance. They are checked now, before any long work is done.
        overwrite: Whether an earlier result of the same kind may be replaced.
        inputs: Lists the files that the run reads.

    Raises:
        UserError: If a file must not be replaced, or the folder is locked or cannot be written.
    """
    with _locked_scratch(path, FOLDER_SCRATCH_NAME, path) as scratch:
        output = FolderOutput(path, scratch, kind, inputs)
        holds_finished_result = MARKERS[kind] in output.earlier_files(list(names))
        if holds_finished_result and not overwrite:
            raise _exists_error(path / MARKERS[kind])
        yield output


@contextmanager
def downloads_output(folder: Path) -> Iterator[FolderOutput]:
    """Locks a folder of the cache, and yields its output. It waits for any run that holds it."""
    with _locked_scratch(
        make_private_folder(folder), FOLDER_SCRATCH_NAME, folder, wait=True
    ) as scratch:
        yield FolderOutput(folder, scratch, "downloads", inputs=lambda: ())  # it reads no files


def remove(folder: Path, names: Iterable[str]) -> None:
    """Deletes the named files of a folder, and any folders that this empties.

    Nothing is checked here, so the caller must have made sure that the files are ours.
    """
    names = list(names)
    for name in names:
        (folder / name).unlink(missing_ok=True)
    _remove_empty_parents(folder, names)
    _remove_if_empty(folder)


def refuse_inputs(paths: Iterable[Path], inputs: InputLister) -> None:
    """Raises a ``UserError`` if any of ``paths`` is an input, under whatever name or link."""
    at_risk = {_file_identity(path): path for path in paths}
    at_risk.pop(None, None)  # a file that does not exist is not at risk
    if not at_risk:
        return
    for identity in map(_file_identity, inputs()):
        if identity in at_risk:
            raise UserError(
                f"{at_risk[identity]} is an input of this run, so it is never replaced.\n"
                "Write the result elsewhere, outside any folder that the run reads."
            )


def _file_identity(path: Path) -> tuple[int, int] | None:
    """Returns a file's device and inode, which all its names share, or ``None`` if it is absent."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


@contextmanager
def _locked_scratch(folder: Path, name: str, output: Path, wait: bool = False) -> Iterator[Path]:
    """Takes a lock, and yields the new scratch folder ``folder / name``.

    However the block ends, an unfinished publication is undone, the scratch folder is deleted, and
    the lock is released. Any folders that were created for it are removed if they are still empty.

    Args:
        output: The path that error messages name.
        wait: Whether to wait for another run that holds the lock, rather than to fail.
    """
    scratch = folder / name
    lock_file = folder / f"{name}.lock"
    with ExitStack() as cleanup:  # on leaving, this runs its callbacks in reverse order
        try:
            for parent in reversed((folder, *folder.parents)):
                if not parent.exists():
                    parent.mkdir(exist_ok=True)
                    cleanup.callback(_remove_if_empty, parent)
            timeout = -1 if wait else 0  # -1 waits for ever, and 0 fails at once
            cleanup.enter_context(FileLock(lock_file, timeout=timeout))
            cleanup.callback(_unlink_if_possible, lock_file)
            _discard_scratch(scratch, folder)  # in case a killed run left one behind
            scratch.mkdir(mode=0o700)
        except Timeout as error:
            raise UserError(
                f"Another run is writing to {output}. Wait for it, or choose another out=."
            ) from error
        except OSError as error:
            raise UserError(f"Cannot write to {output}: {error.strerror}.") from error
        cleanup.callback(_discard_scratch, scratch, folder)
        yield scratch


def _discard_scratch(scratch: Path, folder: Path) -> None:
    """Deletes a scratch folder, after undoing any half-finished publication into ``folder``."""
    # If the journal is missing or only half written, there are no moves to undo.
    with suppress(FileNotFoundError, json.JSONDecodeError):
        _undo_publication(scratch, folder)
    if scratch.exists():
        shutil.rmtree(scratch)


def _undo_publication(scratch: Path, folder: Path) -> None:
    """Takes the newly published files out of ``folder``, and puts the earlier result's files back.

    A file that the user has changed or put there since is left alone.
    """
    journal = scratch / "journal"
    new = json.loads(journal.read_bytes())
    # The journal lists all the new files. Those that are no longer in new/ have reached `folder`.
    moved = [name for name in new if not (scratch / "new" / name).exists()]
    for name in sorted(moved, key=lambda name: name not in MARKERS.values()):  # the marker first
        if is_unchanged(folder, name, new[name]):
            _move(folder / name, scratch / "new" / name)
    _remove_empty_parents(folder, new)
    old = (path for path in (scratch / "old").rglob("*") if path.is_file())
    for path in sorted(old, key=lambda path: path.name in MARKERS.values()):  # the marker last
        original = folder / path.relative_to(scratch / "old")
        if not os.path.lexists(original):
            _move(path, original)
    journal.unlink()


def _move(source: Path, target: Path) -> None:
    """Renames a file, after creating any folders that its new path needs."""
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _remove_empty_parents(folder: Path, names: Iterable[str]) -> None:
    """Removes the subfolders of ``folder`` that held these files, if they are now empty."""
    # For "a/b/c.png", the parents are "a/b", "a" and ".". The last is `folder` itself, which stays.
    parents = {parent for name in names for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):  # the deepest first
        _remove_if_empty(folder / parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _unlink_if_possible(path: Path) -> None:
    with suppress(OSError):  # Windows cannot delete an open lock file; filelock does it later
        path.unlink()


def _exists_error(path: Path) -> UserError:
    return UserError(f"{path} exists already. Choose another out=, or add overwrite=true.")


def _not_ours_error(path: Path) -> UserError:
    return UserError(
        f"{path} exists already, and is not a result of this command as fiqa_lab wrote it, so it "
        "is never replaced.\nWrite the result elsewhere, or move that file away."
    )
