"""Runs jobs in parallel, in forked processes that share their parent's memory.

A worker inherits the jobs when it is forked, and is then sent only the number of a job to run. So
the large arrays that the jobs read are never pickled or copied.
"""

import gc
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

from fiqa_lab.nets.engine import cpu_threads

Result = TypeVar("Result")

_inherited_jobs: list[Callable[[], Any]] = []  # filled in workers only


def run_jobs(jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Yields each job's result, in the order of the jobs.

    On Linux, they run in as many processes as ``cpu_threads`` says, which is usually one for each
    core. Elsewhere they run one after another in this process.
    """
    workers = min(cpu_threads(), len(jobs))
    if workers <= 1 or sys.platform != "linux":
        yield from (job() for job in jobs)
        return
    with ProcessPoolExecutor(
        workers, get_context("fork"), initializer=_start_worker, initargs=(jobs,)
    ) as pool:
        yield from pool.map(_run_inherited_job, range(len(jobs)))


def _start_worker(jobs: Sequence[Callable[[], object]]) -> None:
    """Prepares a freshly forked worker, and keeps the jobs where it can find them."""
    # Ctrl-C then ends a worker silently, with no traceback, so only the parent prints a message.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A forked process shares each page of memory with its parent until it writes to it. The
    # garbage collector writes to every object that it visits, so it is kept off the inherited ones.
    gc.freeze()
    _inherited_jobs.extend(jobs)


def _run_inherited_job(number: int) -> Any:
    return _inherited_jobs[number]()
