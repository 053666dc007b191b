"""Maps each quality component from its native value to a scale from 0 to 100, higher being better.

A quality component is one measure of a face image, such as the head's angle. Its native value is
the measurement in its own unit, such as degrees or pixels. The curves and their constants are those
of OFIQ 1.0.3, the reference implementation of the standard ISO/IEC 29794-5, and reproduce its
published test values exactly.
"""

from collections.abc import Callable

import numpy as np

#: Takes native values, and returns them on the scale of 0 to 100, before rounding and clipping.
ComponentMapping = Callable[[np.ndarray], np.ndarray]


def _logistic(x: np.ndarray) -> np.ndarray:
    """Returns 1 / (1 + exp(-x)), without overflowing."""
    return (1 + np.tanh(x / 2)) / 2


def _sigmoid(centre: float, width: float) -> ComponentMapping:
    """Returns an S-shaped mapping that is 50 at ``centre``. A negative ``width`` makes it fall."""
    return lambda x: 100 * _logistic((x - centre) / width)


def _complement(share: np.ndarray) -> np.ndarray:
    """Maps a share that should be small: 0 gives 100, and 1 gives 0."""
    return 100 * (1 - share)


def _squared_cosine(degrees: np.ndarray) -> np.ndarray:
    """Maps an angle of the head: 0 gives 100, and 90 degrees or more either way gives 0."""
    return 100 * np.cos(np.radians(degrees)).clip(0) ** 2


def _head_covering_scale(share: np.ndarray) -> np.ndarray:
    """Maps the share of the head that a hat or the like covers: 0 gives 100, and 0.95 gives 0.

    It is an S-shaped curve, turned over and rescaled to pass through those two points.
    """
    curve = _sigmoid(0.02, 0.1)
    when_bare, when_covered = curve(np.array([0, 0.95]))
    return 100 * (when_covered - curve(share)) / (when_covered - when_bare)


#: The mapping of each of OFIQ's components, in OFIQ's order and under the names of its version 1.0.
#: ``x`` is the native value. Some components are named after a virtue, but their native value
#: measures the fault. For ``EyesVisible``, it is the share of the eyes that is hidden.
OFIQ_MAPPINGS: dict[str, ComponentMapping] = {
    "UnifiedQualityScore": _sigmoid(23, 2.6),
    "BackgroundUniformity": lambda x: 190 * _logistic((10 - x) / 100),
    "IlluminationUniformity": lambda x: 100 * x**0.3,
    "LuminanceMean": lambda x: 100 * _logistic((x - 0.2) / 0.05) * _logistic((0.8 - x) / 0.05),
    "LuminanceVariance": lambda x: 100 * np.sin(np.pi * 60 * x / (60 * x + 1)),
    "UnderExposurePrevention": lambda x: 120 * (0.832 - _logistic((x - 0.92) / 0.05)),
    "OverExposurePrevention": lambda x: 1 / (x + 0.01),
    "DynamicRange": lambda x: 12.5 * x,
    "Sharpness": lambda x: 115 * _logistic((x + 20) / 15) - 14,
    "CompressionArtifacts": lambda x: 103 * _logistic((x - 0.3308) / 0.092) - 0.0278,
    "NaturalColour": lambda x: 200 * _logistic(-x / 10),
    "SingleFacePresent": _complement,
    "EyesOpen": _sigmoid(0.02, 0.01),
    "MouthClosed": _sigmoid(0.2, -0.06),
    "EyesVisible": _complement,
    "MouthOcclusionPrevention": _complement,
    "FaceOcclusionPrevention": _complement,
    "InterEyeDistance": _sigmoid(70, 20),
    "HeadSize": lambda x: 200 * _logistic(-abs(x - 0.45) / 0.05),
    "LeftwardCropOfTheFaceImage": _sigmoid(0.9, 0.1),
    "RightwardCropOfTheFaceImage": _sigmoid(0.9, 0.1),
    "MarginAboveOfTheFaceImage": _sigmoid(1.4, 0.1),
    "MarginBelowOfTheFaceImage": _sigmoid(1.8, 0.1),
    "HeadPoseYaw": _squared_cosine,
    "HeadPosePitch": _squared_cosine,
    "HeadPoseRoll": _squared_cosine,
    "ExpressionNeutrality": _sigmoid(-5000, 5000),
    "NoHeadCoverings": _head_covering_scale,
}
#: The names that later versions of OFIQ use, each with the name above that it stands for.
LATER_OFIQ_NAMES = {
    "NoCompressionArtifacts": "CompressionArtifacts",
    "LeftwardCropOfFace": "LeftwardCropOfTheFaceImage",
    "RightwardCropOfFace": "RightwardCropOfTheFaceImage",
    "MarginAboveTheFace": "MarginAboveOfTheFaceImage",
    "MarginBelowTheFace": "MarginBelowOfTheFaceImage",
    "HeadPoseYawFrontal": "HeadPoseYaw",
    "HeadPosePitchFrontal": "HeadPosePitch",
    "HeadPoseRollFrontal": "HeadPoseRoll",
}
#: Our own measures of exposure. OFIQ's measures use the brightness of the skin, and so can mistake
#: dark skin for poor light. Ours use clipped pixels and the whites of the eyes instead.
OUR_MAPPINGS: dict[str, ComponentMapping] = {
    "UnclippedFace": _complement,
    "EyeWhiteLevel": _sigmoid(50, 12),
}


def to_quality_scale(name: str, native: np.ndarray) -> np.ndarray:
    """Returns a component's native values as whole numbers from 0 to 100. NaN stays NaN.

    Example:
        >>> to_quality_scale("HeadPoseYaw", np.array([0, 30, 90])).tolist()
        [100.0, 75.0, 0.0]
    """
    mapping = (OFIQ_MAPPINGS | OUR_MAPPINGS)[name]
    halves_rounded_up = np.floor(mapping(np.asarray(native, float)) + 0.5)
    return halves_rounded_up.clip(0, 100)
