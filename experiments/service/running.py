"""Starts the HTTP service in a process of its own on this machine, for measuring it on Linux."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import fiqa_lab

#: The folder that holds the package ``fiqa_lab`` which this process has imported.
THIS_SOURCE = Path(fiqa_lab.__file__).parents[1]
WORKERS = 2  # the default on two cores, which the manual's figures are for
READY = re.compile(r"on http://([\d.]+):(\d+)\n.*Ctrl-C stops it.\n")


@dataclass
class RunningService:
    """A service's process, its host and port, and the file that takes all that it prints."""

    process: subprocess.Popen
    address: tuple[str, int]
    log: Path

    def peak_megabytes(self) -> float:
        """Returns the most memory that it has used."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6

    def processor_seconds(self) -> float:
        """Returns how much processor time it has used."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks, system_ticks = map(int, fields[11:13])
        return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")

    def log_lines(self) -> int:
        """Returns how many lines it has printed since it was ready."""
        text = self.log.read_text()
        return text[READY.search(text).end() :].count("\n")


@contextmanager
def started(bundle: str, source: Path = THIS_SOURCE) -> Iterator[RunningService]:
    """Serves a bundle on a free port while the block runs, with the code in ``source``."""
    settings = [f"bundle={Path(bundle).resolve()}", "port=0", f"workers={WORKERS}"]
    command = [sys.executable, "-m", "fiqa_lab", "serve", *settings]
    with (
        tempfile.NamedTemporaryFile("w") as log_file,
        subprocess.Popen(command, cwd=source, stdout=log_file, stderr=log_file) as process,
    ):
        log = Path(log_file.name)
        try:
            while not (ready := READY.search(log.read_text())):
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield RunningService(process, (ready[1], int(ready[2])), log)
        finally:
            process.kill()
