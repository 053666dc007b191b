"""Measures what each scorer of a study costs for one face: its time, parameters and multiply-adds.

A scorer (a face quality method) is given a few of the study's faces, already cropped, and nothing
else. So if it reads a recogniser (a face recognition network), it must run that network itself,
although in the study it shared the recogniser's output with others. Decoding the photograph,
finding the face and cropping it are not included. ``nets/counting.py`` says what is counted.

The figures are kept in the cache, so a study whose scores are all cached runs no network.
"""

from __future__ import annotations

import json
import os
import platform
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fiqa_lab.config.options import EvalOptions
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.graph import available_cores
from fiqa_lab.core.media.images import BadImage
from fiqa_lab.process.machines import is_one_cpu_process
from fiqa_lab.store.cache import Cache, cache_key

if TYPE_CHECKING:  # Reading a stored study must not import PyTorch.
    from fiqa_lab.pipeline.pipeline import Pipeline
    from fiqa_lab.scorers.scorer import Scorer
    from fiqa_lab.studies.evidence import Rating, System

#: How many different faces are used. A larger batch repeats them.
SAMPLE_FACES = 4
#: The number of faces in a timed batch.
CPU_BATCH_SIZE = 8
GPU_BATCH_SIZE = 32
#: On a CPU, a scorer that takes more seconds than this for one face is timed on single faces. It
#: gains little from a batch, and timing one would slow the study down.
SLOW_FACE_SECONDS = 0.05
#: A call is timed this often, or until the calls have taken ``ENOUGH_SECONDS``.
MOST_TIMED_CALLS = 5
ENOUGH_SECONDS = 0.15
CACHE_ENTRY = b"cost"


@dataclass(frozen=True)
class ScorerCost:
    """What one scorer costs for one face. A figure that is unknown is ``None``.

    Attributes:
        seconds: The time by the clock, in the fastest of a few calls.
        cpu_seconds: The processor's time in that call, summed over all threads. Unlike ``seconds``,
            it leaves out any wait for a busy machine. It is ``None`` on a GPU.
        batch_size: The number of faces in that call. Both times are divided by it.
        machine: The processor or the GPU that was timed, and the release of fiqa_lab, in words.
        parameters: The number of weights in all the networks that the scorer runs.
        multiply_adds: The multiply-adds of all those networks' passes.
        reason: A clause that says why figures are unknown, or ``""``.
    """

    seconds: float | None = None
    cpu_seconds: float | None = None
    batch_size: int | None = None
    machine: str = ""
    parameters: int | None = None
    multiply_adds: int | None = None
    reason: str = ""


class _Timing(NamedTuple):
    """The seconds that one call took, by the clock and of the processor."""

    seconds: float
    cpu_seconds: float


def study_costs(
    systems: Sequence[System], pipeline: Pipeline, options: EvalOptions
) -> list[dict[str, Any]]:
    """Returns ``Results.about["costs"]``, and measures whatever the cache lacks.

    That has an entry for each scorer and each recogniser that it reads. An entry holds ``scorer``,
    ``probe`` (that recogniser, or ``""``), and the fields of ``ScorerCost``.
    """
    costs: dict[int, ScorerCost] = {}  # by the scorer's ``id``, as its outputs all share one cost
    entries = {}
    for system in systems:
        for title, rating in system.ratings.items():
            if id(rating.scorer) not in costs:
                costs[id(rating.scorer)] = _cost_of(rating, pipeline, options)
            probe = rating.input_columns["probe"]
            cost = asdict(costs[id(rating.scorer)])
            entries[title, probe] = {"scorer": title, "probe": probe} | cost
    return list(entries.values())


def _cost_of(rating: Rating, pipeline: Pipeline, options: EvalOptions) -> ScorerCost:
    """Returns the cost of a rating's scorer, from the cache if it may and can."""
    scorer = rating.scorer
    if not (scorer.needs_pixels and rating.aligner):
        return ScorerCost(reason="it does not look at the images")
    if options.costs == "never":
        return ScorerCost(reason="its study was run with costs=never")
    key = cache_key("cost", scorer.fingerprint, _hardware_key(options))
    cache = Cache(key) if options.cache else None
    stored = cache.get([CACHE_ENTRY]) if cache and options.costs == "once" else {}
    if stored:
        return ScorerCost(**json.loads(stored[CACHE_ENTRY]))
    crops, shots = _sample_faces(rating, pipeline)
    if not shots:
        return ScorerCost(reason="its study had no face to measure it on")
    cost = measure_cost(scorer, np.stack(crops), shots, _device(options))
    if cache:
        cache.put({CACHE_ENTRY: json.dumps(asdict(cost)).encode()})
    return cost


def _sample_faces(rating: Rating, pipeline: Pipeline) -> tuple[list[np.ndarray], list[FaceInPhoto]]:
    """Returns the crops of the first few faces that have a score, and where each came from."""
    assert rating.aligner
    photos = pipeline.photos
    detection = pipeline.detect(rating.aligner)
    crops = []
    shots = []
    for row in np.flatnonzero(np.isfinite(rating.scores.values))[:SAMPLE_FACES].tolist():
        with suppress(BadImage):  # The file has changed since it was scored.
            faces = detection.faces(row)
            photo = photos.open(row)
            crops.append(rating.aligner.crop(photo, faces[0], rating.scorer.size))
            shots.append(
                FaceInPhoto(photos.names[row], photos.digests[row], photo, faces[0], faces)
            )
    return crops, shots


def measure_cost(
    scorer: Scorer, crops: np.ndarray, shots: Sequence[FaceInPhoto], device: str
) -> ScorerCost:
    """Times a scorer on a device, and counts its work.

    Args:
        crops: A few faces as RGB bytes, ``[N, size, size, 3]``.
        shots: The photograph and the detected face behind each crop.
    """
    from fiqa_lab.nets.counting import count_work
    from fiqa_lab.process.arithmetic import full_precision
    from fiqa_lab.scorers.scorer import Faces

    def scoring(count: int, on_device: str) -> Callable[[], object]:
        """Returns a function that scores ``count`` faces, and reuses nothing of an earlier call."""
        rows = list(islice(cycle(range(len(crops))), count))
        batch = crops[rows]
        origins = [shots[row] for row in rows]
        # The outputs come back as NumPy arrays, so the call also waits for a GPU to finish.
        return lambda: scorer.outputs_for(Faces(batch, scorer.recognizer, on_device, origins))

    recognizer = scorer.recognizer
    # A recogniser that is an ONNX file gets a ``network`` once a scorer asks for its layers.
    converted = vars(recognizer).get("network") if recognizer else None
    cost = ScorerCost()
    notes = scorer.notes
    try:
        with full_precision():
            cost = _timed_cost(lambda count: scoring(count, device), device)
            count = count_work(scoring(1, "cpu"), converted)
            cost = replace(cost, **count._asdict())
    except Exception as error:  # A user's scorer may fail in any way, but its study is done.
        cost = replace(cost, reason=f"it raised {type(error).__name__} while it was measured")
    scorer.notes = notes  # These few faces are not what the study's notes are about.
    return cost


def _timed_cost(scoring: Callable[[int], Callable[[], object]], device: str) -> ScorerCost:
    """Returns a cost with only the times. ``scoring(n)`` makes a function that scores n faces."""
    if device != "cpu":
        seconds = _fastest_call(scoring(GPU_BATCH_SIZE)).seconds / GPU_BATCH_SIZE
        return ScorerCost(seconds, None, GPU_BATCH_SIZE, _machine(device))
    batch_size = 1
    timing = _fastest_call(scoring(batch_size), most_calls=1)
    if min(timing) <= SLOW_FACE_SECONDS:
        batch_size = CPU_BATCH_SIZE
        timing = _fastest_call(scoring(batch_size))
    seconds, cpu_seconds = (total / batch_size for total in timing)
    return ScorerCost(seconds, cpu_seconds, batch_size, _machine(device))


def _fastest_call(call: Callable[[], object], most_calls: int = MOST_TIMED_CALLS) -> _Timing:
    """Returns the times of the fastest of a few calls. The slower first call is ignored."""
    call()
    timings: list[_Timing] = []
    while len(timings) < most_calls and sum(each.seconds for each in timings) < ENOUGH_SECONDS:
        start = time.perf_counter()
        cpu_start = time.process_time()
        call()
        timings.append(_Timing(time.perf_counter() - start, time.process_time() - cpu_start))
    return min(timings)


def _device(options: EvalOptions) -> str:
    """Returns the device on which the study ran its networks."""
    if is_one_cpu_process(options.trainer):
        return "cpu"
    from fiqa_lab.pipeline.loop import chosen_device  # Lightning takes seconds to import.

    return str(chosen_device(options))


def _hardware_key(options: EvalOptions) -> list[object]:
    """Returns what decides a scorer's time besides the scorer, as far as is known without PyTorch.

    A GPU's name is not known so. A cached time keeps the name of the GPU that it is from.
    """
    hardware = [_processor(), available_cores(), os.environ.get("OMP_NUM_THREADS")]
    if not is_one_cpu_process(options.trainer):
        hardware += [options.trainer["accelerator"], repr(options.trainer["devices"])]
    return [version("fiqa-lab"), *hardware]


def _processor() -> str:
    """Returns the model of this machine's processor, or at least its architecture."""
    with suppress(OSError):
        model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        if model:
            return " ".join(model[1].split())
    return platform.processor() or platform.machine()


def _machine(device: str) -> str:
    """Returns the hardware behind a device, and the release of fiqa_lab, in words."""
    import torch

    if device == "cpu":
        threads = torch.get_num_threads()
        hardware = f"CPU {_processor()}, {threads} thread{'s' if threads > 1 else ''}"
    elif device.startswith("cuda"):
        hardware = f"GPU {torch.cuda.get_device_name(device)}"
    else:
        hardware = f"GPU ({device}) of {_processor()}"
    return f"{hardware}, fiqa_lab {version('fiqa-lab')}"
