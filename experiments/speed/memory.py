"""Reads how much memory a process holds, from Linux's folder ``/proc``."""

import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 0.05
#: Linux's names for the memory that a process holds now, and for the most that it ever held.
CURRENT_MEMORY = "VmRSS"
PEAK_MEMORY = "VmHWM"


def read_megabytes(field: str, file: str = "/proc/self/status") -> float:
    """Returns an amount of memory from Linux's file on a process, or 0 if the process has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        kilobytes = re.search(rf"{field}:\s*(\d+)", Path(file).read_text())
        if kilobytes:
            return int(kilobytes[1]) / 1024
    return 0


def peak_megabytes(process: subprocess.Popen) -> float:
    """Waits for a process, and returns its peak memory together with that of its forked workers.

    All of the process's own resident memory counts. Of each worker's memory, only the part that it
    does not share with the process counts.

    Raises:
        subprocess.CalledProcessError: If the process fails.
    """
    status_file = f"/proc/{process.pid}/status"
    children_file = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    peak = 0.0
    while process.poll() is None:
        unshared = sum(
            read_megabytes("Private_Dirty", f"/proc/{worker}/smaps_rollup")
            for worker in children_file.read_text().split()
        )
        peak_alone = read_megabytes(PEAK_MEMORY, status_file)
        now_with_workers = read_megabytes(CURRENT_MEMORY, status_file) + unshared
        peak = max(peak, peak_alone, now_with_workers)
        time.sleep(POLL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak
