"""``export``: a one-pass scorer as one ONNX file, checked against the original."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from fiqa_lab import checks, config
from fiqa_lab.builder.data import input_files
from fiqa_lab.builder.parts import Builder
from fiqa_lab.errors import UserError
from fiqa_lab.nets import engine
from fiqa_lab.settings import Options
from fiqa_lab.store.outputs import file_output

TOLERANCE = 1e-3  # of the scores' size


class FromBytes(nn.Module):
    """Takes crops as image libraries hold them: RGB bytes, [N, size, size, 3]."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, faces: Tensor) -> Tensor:
        return self.network(faces.permute(0, 3, 1, 2).float() / 255)


def run(cfg: DictConfig) -> None:
    options = checks.options(Options, cfg)
    with file_output(
        out := options.out, _is_export, options.overwrite, partial(input_files, cfg)
    ) as output:
        graph, description = _checked_graph(Builder(cfg))
        output.draft.write_bytes(graph)
        output.publish()
    print(f"Wrote {out} ({len(graph) / 1e6:.1f} MB); {description}")


def _is_export(path: Path) -> bool:
    model = onnx.load_from_string(path.read_bytes())
    return {"scorer", "aligner", "better"} <= {entry.key for entry in model.metadata_props}


def _checked_graph(builder: Builder) -> tuple[bytes, str]:
    """The scorer's graph, and how to use it."""
    scorer = builder.only_scorer()
    if (network := scorer.one_pass()) is None:
        raise UserError(
            f"{scorer.name} is not one pass through a network, so it cannot be exported.\n"
            f"Distil it into one: python -m fiqa_lab train model=diffiqa_r scorer={scorer.name}"
        )
    size, module = scorer.size, FromBytes(network).eval()
    rng = np.random.default_rng(0)
    grains = (rng.integers(256, size=(side, side, 3), dtype="u1") for side in (4, 8, 16, 32, 64))
    faces = np.stack([cv2.resize(grain, (size, size)) for grain in grains])  # smooth to sharp
    names = {"input_names": ["faces"], "output_names": ["score"]}
    free = {"faces": {0: "n"}, "score": {0: "n"}}
    model = onnx.load_from_string(
        engine.to_onnx(module, torch.from_numpy(faces[:2]), **names, dynamic_axes=free)
    )
    crop = scorer.native or (scorer.recognizer.native if scorer.recognizer else "mtcnn")
    crop = builder.entry("scorer", scorer.name).get("aligner") or crop
    if crop == scorer.history.aligner and scorer.history.crop:
        usual = config.load("aligner", crop).get("box")
        if (box := scorer.history.crop["box"]) != usual:
            crop += f" aligner.{crop}.box={box}"
    onnx.helper.set_model_props(model, {"scorer": scorer.name, "aligner": crop, "better": "higher"})

    graph = model.SerializeToString()
    with torch.no_grad():
        expected = module(torch.from_numpy(faces)).numpy()
    error = np.abs(engine.session(graph).run(None, {"faces": faces})[0] - expected).max()
    if not error <= TOLERANCE * max(1, np.abs(expected).max()):
        raise UserError(
            f"The export differs from the original by {error:.3g}, so it was not written."
        )
    return graph, (
        f"it is within {error:.1g} of the original.\n"
        f"Input 'faces': uint8 RGB [N, {size}, {size}, 3], cropped as by aligner={crop}.\n"
        "Output 'score': [N], higher is better."
    )
