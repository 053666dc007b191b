"""Tells whether a file is unchanged, without reading it.

A file's *stamp* is a hash of its path, size, inode and times. One of those times is that of its
last change, which the system sets on every write, and which no program can set back. So a file that
has its old stamp has its old content, and whatever was learnt from it can be kept under the stamp.
On Windows that time is not available, so an edit goes unnoticed if it keeps the file's size and
then restores its time of modification.
"""

import os
import time
from pathlib import Path

from fiqa_lab.core.seeding import content_hash

SECOND = 10**9  # nanoseconds
#: A file system's clock moves in steps, so a second write within one step leaves the times as they
#: are. These bound a step, where times have fractions of a second and where they have none.
FINE_STEP = SECOND // 50
COARSE_STEP = 2 * SECOND


def file_stamp(path: Path) -> bytes | None:
    """Returns a file's stamp, or ``None`` if it is missing or has only just been written.

    Take the stamp before reading the file. A change in between then outdates it.
    """
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    step = FINE_STEP if changed % SECOND else COARSE_STEP
    if abs(time.time_ns() - changed) < step:
        return None
    facts = os.path.abspath(path), status.st_size, status.st_ino, status.st_mtime_ns, changed
    return content_hash(ascii(facts).encode())
