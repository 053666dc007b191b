"""Tells the C library's allocator whether to keep freed memory, or to return it to the system.

Only glibc, the usual C library on Linux, takes such instructions. Elsewhere they are skipped.
"""

import ctypes
import gc
import platform

MEBIBYTE = 1 << 20
#: The numbers by which glibc's ``mallopt`` knows two of its settings.
TRIM_THRESHOLD = -1  # how much free memory it keeps
MMAP_THRESHOLD = -3  # the size above which a block goes straight back to the system when freed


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
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
