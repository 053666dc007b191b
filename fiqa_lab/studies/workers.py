"""Runs jobs side by side, in forked processes that share their parent's memory."""

import gc
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")

_inherited: list[Callable[[], Any]] = []  # filled in workers only


def run_jobs(jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Each job's result, in order. On Linux they take a process per core, and copy no input."""
    workers = min(torch.get_num_threads(), len(jobs))
    if workers == 1 or sys.platform != "linux":
        yield from (job() for job in jobs)
        return
    with ProcessPoolExecutor(workers, get_context("fork"), _inherit, (jobs,)) as pool:
        yield from pool.map(_run_inherited, range(len(jobs)))


def _inherit(jobs: Sequence[Callable[[], Any]]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # on Ctrl-C, leave the talking to the parent
    gc.freeze()  # a collection would write to the parent's objects, and so copy their memory
    _inherited.extend(jobs)


def _run_inherited(number: int) -> Any:
    return _inherited[number]()
