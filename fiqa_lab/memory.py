"""How much freed memory the process keeps at hand. Only glibc can be told."""

import ctypes
import gc
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # mallopt's numbers for these settings


def keep_freed_memory() -> None:
    """Keeps it for reuse. Mapping and zeroing each large tensor afresh costs a fifth of a pass."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(TRIM_THRESHOLD, 256 << 20)
        ctypes.CDLL(None).mallopt(MMAP_THRESHOLD, 32 << 20)


def release_freed_memory() -> None:
    """Hands it back to the system."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
