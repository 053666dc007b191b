"""The face recogniser of a model pack, which is a folder of the library insightface's networks."""

from pathlib import Path
from typing import Literal

from fiqa_lab.recognizers.onnx_file import OnnxRecognizer
from fiqa_lab.store.packs import pixel_scaling


class PackRecognizer(OnnxRecognizer):
    """An ONNX recogniser whose pixels are scaled as insightface scales them for that file.

    The arguments are those of ``OnnxRecognizer``, except that insightface is asked for a missing
    ``mean`` or ``std``, and no trial is made.
    """

    def __init__(
        self,
        weights: Path,
        size: int | None = None,
        order: Literal["rgb", "bgr"] = "rgb",
        mean: float | list[float] | None = None,
        std: float | list[float] | None = None,
    ) -> None:
        if mean is None or std is None:
            scaling = pixel_scaling(weights, "recognition")
            mean = scaling.mean if mean is None else mean
            std = std or scaling.std
        super().__init__(weights, size, order, mean, std)
