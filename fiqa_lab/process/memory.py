"""Tells the C library's allocator whether to keep freed memory, or to return it to the system.

Only glibc, the usual C library on Linux, takes such instructions. Elsewhere they are skipped.
"""

import ctypes
import gc
import platform

MEBIBYTE = 1 << 20
#: Codes for the first argument of glibc's ``mallopt(setting, value)``. They are not sizes.
TRIM_THRESHOLD = -1  # selects the limit on how much free memory the allocator keeps
MMAP_THRESHOLD = -3  # selects the size above which a freed block goes straight back to the system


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
