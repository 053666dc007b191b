"""Tells the C library's allocator and Python's garbage collector when to give up memory.

Of the C libraries only glibc, the usual one on Linux, takes such instructions.
"""

import atexit
import ctypes
import gc
import platform
import sys
from functools import cache

MEBIBYTE = 1 << 20
#: Codes for the first argument of glibc's ``mallopt(setting, value)``. They are not sizes.
TRIM_THRESHOLD = -1  # selects the limit on how much free memory the allocator keeps
MMAP_THRESHOLD = -3  # selects the size above which a freed block goes straight back to the system
#: How many collections of recent objects pass between two of all objects. Python's default is 10.
FULL_COLLECTION_INTERVAL = 200


def collect_garbage_rarely() -> None:
    """Makes the garbage collector seldom search all objects, and not at all on exit.

    Importing the large libraries makes about a million objects, which all stay in use. Searching
    them again and again takes a quarter of a short command's time. Recent objects, where nearly all
    garbage is, are searched as often as before.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, FULL_COLLECTION_INTERVAL)
    atexit.unregister(gc.freeze)  # so that it is registered only once
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Makes the allocator keep freed memory for reuse.

    Otherwise each large tensor's memory is returned to the operating system, and must be requested
    and zeroed again for the next one. That takes about a fifth of a network's forward pass.
    """
    if _has_glibc():
        ctypes.CDLL(None).mallopt(TRIM_THRESHOLD, 256 * MEBIBYTE)
        ctypes.CDLL(None).mallopt(MMAP_THRESHOLD, 32 * MEBIBYTE)


def release_freed_memory() -> None:
    """Collects garbage, and returns all freed memory to the system."""
    gc.collect()
    if "pyarrow" in sys.modules:  # It holds pandas's text, and has an allocator of its own.
        sys.modules["pyarrow"].default_memory_pool().release_unused()
    trim_allocator()


def trim_allocator() -> None:
    """Returns the allocator's freed memory to the system. It would keep some for each thread."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
