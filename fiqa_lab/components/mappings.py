"""From each component's native value to 0..100, higher being better."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

Mapping = Callable[[np.ndarray], np.ndarray]


def _rising(centre: float, width: float) -> Mapping:
    return lambda x: 100 * expit((x - centre) / width)


def _rest(x: np.ndarray) -> np.ndarray:
    return 100 * (1 - x)


def _frontal(degrees: np.ndarray) -> np.ndarray:
    return 100 * np.cos(np.radians(degrees)).clip(0) ** 2


def _uncovered(x: np.ndarray) -> np.ndarray:
    rising = _rising(0.02, 0.1)
    none, most = rising(np.array([0, 0.95]))
    return 100 * (most - rising(x)) / (most - none)


#: In OFIQ's order, under the names of its version 1.0.
OFIQ: dict[str, Mapping] = {
    "UnifiedQualityScore": _rising(23, 2.6),
    "BackgroundUniformity": lambda x: 190 * expit((10 - x) / 100),
    "IlluminationUniformity": lambda x: 100 * x**0.3,
    "LuminanceMean": lambda x: 100 * expit((x - 0.2) / 0.05) * expit((0.8 - x) / 0.05),
    "LuminanceVariance": lambda x: 100 * np.sin(np.pi * 60 * x / (60 * x + 1)),
    "UnderExposurePrevention": lambda x: 120 * (0.832 - expit((x - 0.92) / 0.05)),
    "OverExposurePrevention": lambda x: 1 / (x + 0.01),
    "DynamicRange": lambda x: 12.5 * x,
    "Sharpness": lambda x: 115 * expit((x + 20) / 15) - 14,
    "CompressionArtifacts": lambda x: 103 * expit((x - 0.3308) / 0.092) - 0.0278,
    "NaturalColour": lambda x: 200 * expit(-x / 10),
    "SingleFacePresent": _rest,
    "EyesOpen": _rising(0.02, 0.01),
    "MouthClosed": _rising(0.2, -0.06),
    "EyesVisible": _rest,
    "MouthOcclusionPrevention": _rest,
    "FaceOcclusionPrevention": _rest,
    "InterEyeDistance": _rising(70, 20),
    "HeadSize": lambda x: 200 * expit(-abs(x - 0.45) / 0.05),
    "LeftwardCropOfTheFaceImage": _rising(0.9, 0.1),
    "RightwardCropOfTheFaceImage": _rising(0.9, 0.1),
    "MarginAboveOfTheFaceImage": _rising(1.4, 0.1),
    "MarginBelowOfTheFaceImage": _rising(1.8, 0.1),
    "HeadPoseYaw": _frontal,
    "HeadPosePitch": _frontal,
    "HeadPoseRoll": _frontal,
    "ExpressionNeutrality": _rising(-5000, 5000),
    "NoHeadCoverings": _uncovered,
}
#: What its later versions call some of them.
RENAMED = {
    "NoCompressionArtifacts": "CompressionArtifacts",
    "LeftwardCropOfFace": "LeftwardCropOfTheFaceImage",
    "RightwardCropOfFace": "RightwardCropOfTheFaceImage",
    "MarginAboveTheFace": "MarginAboveOfTheFaceImage",
    "MarginBelowTheFace": "MarginBelowOfTheFaceImage",
    "HeadPoseYawFrontal": "HeadPoseYaw",
    "HeadPosePitchFrontal": "HeadPosePitch",
    "HeadPoseRollFrontal": "HeadPoseRoll",
}
#: Measures of exposure that do not go by the light that skin reflects.
OURS: dict[str, Mapping] = {"UnclippedFace": _rest, "EyeWhiteLevel": _rising(50, 12)}


def mapped(name: str, native: np.ndarray) -> np.ndarray:
    """Whole numbers, with halves rounded up. What is undefined stays so."""
    return np.floor((OFIQ | OURS)[name](np.asarray(native, float)) + 0.5).clip(0, 100)
