"""Tells a broken model from an odd image, by trying the model on a drawing of a face.

A request that fails proves nothing about the model, as its image may be to blame. Nor does a
broken model always raise an error: a detector that gives NaN just finds no face. So only this
*self-test* decides whether the service is healthy, and no upload can make it seem unhealthy.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.batches import FaceToScore
from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.core.detection.face import Face, FaceInPhoto
from fiqa_lab.core.graph import ArrayNetwork
from fiqa_lab.core.media.images import encode_image
from fiqa_lab.core.media.sources import StillBytes
from fiqa_lab.core.rules import Scene
from fiqa_lab.errors import UserError
from fiqa_lab.formats.bundle import DETECTORS

#: For how many seconds a passed test is trusted.
TRUSTED_SECONDS = 2
#: A health check waits this many seconds for a new test, and then reports the last one.
HEALTH_WAIT_SECONDS = 0.5
#: A test that has run for this many seconds shows that the model hangs.
HUNG_SECONDS = 60

DRAWING_SIDE = 112  # pixels
#: The drawn face's box, its confidence, and its eyes, nose and mouth's corners.
DRAWN_FACE = Face(np.array([22, 14, 90, 108, 1, 40, 52, 72, 52, 56, 72, 43, 88, 69, 88], "f4"))
#: Its ellipses, from back to front, each with its centre, its half-axes and its RGB colour.
ELLIPSES = [
    ((56, 46), (40, 42), (60, 45, 35)),  # hair
    ((56, 63), (34, 45), (200, 155, 130)),  # skin
    *(((x, 43), (9, 2), (90, 65, 50)) for x in (40, 72)),  # brows
    *(((x, 52), (7, 3), (70, 50, 45)) for x in (40, 72)),  # eyes
    ((56, 74), (8, 3), (150, 105, 90)),  # nose
    ((56, 88), (13, 3), (140, 70, 70)),  # mouth
]


class _NotANumber(Exception):
    """Raised if a part of the model gives NaN or infinity. Its message names the part."""


@dataclass
class _CheckedNetwork:
    """A detector's network that raises ``_NotANumber`` instead of giving NaN."""

    network: ArrayNetwork

    def __call__(self, x: np.ndarray, device: str = "cpu") -> Sequence[np.ndarray]:
        outputs = self.network(x, device)
        _check_detector_outputs(outputs)
        return outputs


class SelfTest:
    """Tests an assessor when asked, and keeps the verdict. Threads may share it.

    Attributes:
        problem: What the last test found wrong, as a sentence, or ``None`` if it passed.
    """

    def __init__(self, assessor: BaseAssessor) -> None:
        self.problem: str | None = None
        self._assessor = assessor
        self._drawing = _drawing()
        self._lock = threading.Lock()  # so that an older verdict never replaces a newer one
        self._last_verdict_time = -math.inf
        self._thread = ThreadPoolExecutor(1, "self_test")
        self._running: Future[str | None] | None = None  # a health check's test
        self._running_since = 0.0

    def run(self, after_failure: bool = False) -> str | None:
        """Tests the detector and the scorer, and returns the new ``problem``.

        After a failure, and until a test has passed again, it tests a whole assessment too.
        """
        with self._lock:
            try:
                self._test_parts()
                if after_failure or self.problem:
                    self._test_whole()
            except _NotANumber as error:
                self._record(f"The {error} gives NaN or infinity for a test image.")
            except Exception as error:
                self._record(f"The model raises {type(error).__name__} for a test image.", error)
            else:
                self._record(None)
            return self.problem

    def run_if_due(self) -> str | None:
        """Returns the ``problem``, from a new test unless a recent one has passed."""
        return self.run() if self._is_due() else None

    async def current_problem(self) -> str | None:
        """Returns the ``problem`` for a health check, which never waits for the workers."""
        if self._running is None or self._running.done():
            if not self._is_due():
                return None
            self._running = self._thread.submit(self.run)
            self._running_since = time.monotonic()
        await asyncio.wait([asyncio.wrap_future(self._running)], timeout=HEALTH_WAIT_SECONDS)
        if time.monotonic() - self._running_since > HUNG_SECONDS:
            return f"The model has not answered for over {HUNG_SECONDS} seconds."
        return self.problem

    def _is_due(self) -> bool:
        return bool(self.problem) or time.monotonic() - self._last_verdict_time > TRUSTED_SECONDS

    def _test_parts(self) -> None:
        """Raises an error unless the detector and the scorer both give numbers."""
        detector = self._assessor.aligner.detector
        if detector.looks_for_faces:
            found = _with_checked_networks(detector).find([self._drawing], "cpu")
            _check_detector_outputs(found)
        face = FaceInPhoto("<self-test>", b"", self._drawing, DRAWN_FACE, [DRAWN_FACE])
        scene = Scene(DRAWING_SIDE, DRAWING_SIDE, 1)
        (result,) = self._assessor._assess_faces([FaceToScore(face, 0, scene)])
        if result.score is None:
            raise _NotANumber("scorer")

    def _test_whole(self) -> None:
        """Raises an error unless the drawing can be assessed. No face need be found in it."""
        self._assessor.assess(StillBytes(encode_image(self._drawing)))

    def _record(self, problem: str | None, error: Exception | None = None) -> None:
        """Keeps a verdict, and logs it if it has changed. Its error tells of no person."""
        self._last_verdict_time = time.monotonic()
        if problem == self.problem:
            return
        self.problem = problem
        if problem:
            logging.getLogger("fiqa_lab").error(problem, exc_info=error)
        else:
            logging.getLogger("fiqa_lab").warning("The model works again.")


def _with_checked_networks(detector: Detector) -> Detector:
    """Returns a copy of a built-in detector whose networks' outputs are checked."""
    with suppress(UserError):  # a user's own detector does not say what it is made of
        networks, settings = detector.networks_and_settings()
        checked = {name: _CheckedNetwork(network) for name, network in networks.items()}
        return DETECTORS[detector.kind](**checked, **settings)  # as a bundle rebuilds it
    return detector


def _check_detector_outputs(arrays: Sequence[np.ndarray]) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise _NotANumber("face detector")


def _drawing() -> np.ndarray:
    """Returns the drawing of a face on a grey ground, as RGB bytes, ``[H, W, 3]``."""
    pixels = np.full((DRAWING_SIDE, DRAWING_SIDE, 3), 150, "u1")
    for centre, half_axes, colour in ELLIPSES:
        cv2.ellipse(pixels, centre, half_axes, 0, 0, 360, colour, cv2.FILLED)
    return cv2.GaussianBlur(pixels, (0, 0), 1.5)
