"""``export``: a one-pass scorer as one ONNX file, checked against the original."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from fiqa_lab import config
from fiqa_lab.data.demo import portraits
from fiqa_lab.errors import UserError
from fiqa_lab.nets import engine
from fiqa_lab.pipeline.parts import Parts, input_files
from fiqa_lab.pipeline.scoring import chosen_scorer
from fiqa_lab.scorers.scorer import Scorer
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
    out = Path(cfg.out)
    with file_output(out, _is_export, cfg.overwrite, partial(input_files, cfg)) as output:
        graph, description = _checked_graph(Parts(cfg))
        output.draft.write_bytes(graph)
        output.publish()
    print(f"Wrote {out} ({len(graph) / 1e6:.1f} MB); {description}")


def _is_export(path: Path) -> bool:
    model = onnx.load_from_string(path.read_bytes())
    return {"scorer", "aligner", "better"} <= {entry.key for entry in model.metadata_props}


def _checked_graph(parts: Parts) -> tuple[bytes, str]:
    """The scorer's graph, and how to use it."""
    scorer = chosen_scorer(parts)
    if not isinstance(scorer, Scorer) or (network := scorer.one_pass()) is None:
        raise UserError(
            f"{scorer.name} is not one pass through a network, so it cannot be exported.\n"
            f"Distil it into one: python -m fiqa_lab train model=diffiqa_r scorer={scorer.name}"
        )
    size, module = scorer.size, FromBytes(network).eval()
    faces = np.stack([cv2.resize(photo, (size, size)) for photo in portraits()[:5]])
    names = {"input_names": ["faces"], "output_names": ["score"]}
    free = {"faces": {0: "n"}, "score": {0: "n"}}
    model = onnx.load_from_string(
        engine.to_onnx(module, torch.from_numpy(faces[:2]), **names, dynamic_axes=free)
    )
    crop = scorer.native or (scorer.recognizer.native if scorer.recognizer else "mtcnn")
    crop = parts.entry("scorer", scorer.name).get("aligner") or crop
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
