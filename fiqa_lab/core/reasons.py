"""Why a face is poor, and what the person can do about it."""

from collections.abc import Mapping

import numpy as np

from fiqa_lab.core.media.photo import Photo

ADVICE = {
    "blur": "Hold the camera still, and let it focus on your face.",
    "low_resolution": "Move closer to the camera, or send a larger picture.",
    "noise": "Find more light, so that the picture is less grainy.",
    "compression": "Send the original photograph, not a forwarded or compressed copy.",
    "dark": "Turn towards a light, or move somewhere brighter.",
    "bright": "Move out of the glare, or turn off the flash.",
    "occlusion": "Make sure that nothing covers your eyes, nose or mouth.",
    "pose": "Look straight at the camera, and hold it level with your eyes.",
}
REASONS = tuple(ADVICE)
#: An output named ``cost_blur`` says how much of the score blur takes, and so on.
COST = "cost_"
NOTICEABLE = 0.5  # in deviations of clean faces' scores


def reasons_of(outputs: Mapping[str, float]) -> tuple[str, ...]:
    """The faults that cost a noticeable part of the score, the costliest first."""
    costs = {name: outputs[COST + name] for name in REASONS if COST + name in outputs}
    noticeable = [name for name, cost in costs.items() if cost >= NOTICEABLE]
    return tuple(sorted(noticeable, key=lambda name: -costs[name]))


def why_no_face(photo: Photo | np.ndarray) -> tuple[str, ...]:
    """Without a face, only a nearly black or nearly white photograph tells its fault."""
    pixels = Photo.of(photo).overview()
    down, across = (max(1, side // 100) for side in pixels.shape[:2])
    low, high = np.quantile(pixels[::down, ::across].mean(2), [0.4, 0.9])
    return ("dark",) if high < 45 else ("bright",) if low > 215 else ()
