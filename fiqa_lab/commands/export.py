"""``export``: a gate as a bundle, or a scorer as an ONNX file, checked against the original."""

import copy
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from fiqa_lab import config
from fiqa_lab.builder.data import input_files
from fiqa_lab.builder.parts import NATIVE, Builder
from fiqa_lab.config import checks
from fiqa_lab.config.options import ExportOptions
from fiqa_lab.core.assessor import CAUTION, BaseAssessor
from fiqa_lab.core.graph import CpuNetwork
from fiqa_lab.data.readers import demo
from fiqa_lab.errors import UserError
from fiqa_lab.formats import bundle
from fiqa_lab.nets import engine, prelu
from fiqa_lab.nets.heads import ReasonHead
from fiqa_lab.nets.network import Network, ScoreAndCosts
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store.outputs import file_output


class FromBytes(nn.Module):
    """Takes crops as image libraries hold them: RGB bytes, [N, size, size, 3]."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, faces: Tensor) -> Tensor:
        return self.network(faces.permute(0, 3, 1, 2).float() / 255)


class AllOutputs(nn.Module):
    """The scores, and any costs beside them: [N, outputs]."""

    def __init__(self, network: nn.Module, costs: bool) -> None:
        super().__init__()
        self.network, self.costs = network, costs

    def forward(self, x: Tensor) -> Tensor:
        if not self.costs:
            return self.network(x)[:, None]
        score, costs = self.network(x)
        return torch.cat([score[:, None], costs], 1)


def run(cfg: DictConfig) -> None:
    options, builder = checks.options(ExportOptions, cfg), Builder(cfg)
    out, inputs = options.out, partial(input_files, cfg)
    bundled = out.suffix.lower() == ".zip"
    if options.calibration and not bundled:
        raise UserError("Only a bundle holds a threshold. Add out=gate.zip.")
    is_ours = bundle.is_bundle if bundled else _is_export
    with file_output(out, is_ours, options.overwrite, inputs) as output:
        if bundled:
            description = _write_bundle(builder.assessor(options.calibration), output.draft)
        else:
            graph, description = _checked_graph(builder)
            output.draft.write_bytes(graph)
        output.publish()
    print(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB); {description}")


def _write_bundle(original: BaseAssessor, path: Path) -> str:
    """Writes it, reads it back to check it, and says what it holds."""
    scorer = original.scorer
    assert isinstance(scorer, Scorer)
    network, names = _one_pass(scorer), scorer.output_names[:1]
    if isinstance(network, Network) and isinstance(network.head, ReasonHead) and scorer.costs:
        network, names = ScoreAndCosts(network), (*names, *scorer.costs)
    graph = _graph(FromBytes(AllOutputs(network, len(names) > 1)).eval(), scorer.size, "outputs")
    runner, gate = CpuNetwork(prelu.as_convolutions(graph), 1), copy.copy(original)
    weights = scorer.fingerprint.files.get("weights")
    gate.scorer = bundle.GraphScorer(runner, scorer.name, weights, scorer.size, names)
    bundle.save(gate, path)
    count, error = _compare(original, bundle.load(path))
    lines = [f"on {count} test photographs it is within {error:.1g} of the original."]
    lines.append(f"It holds scorer={scorer.name} and aligner={original.aligner.name}, ")
    if original.calibration:
        lines[-1] += f"and accepts scores from {original.calibration.threshold:.4g}."
    else:
        lines[-1] += "and no threshold. For decisions, add calibration=FILE."
    terms = (f"  {name}: {text}" for name, text in original.terms.items() if name != CAUTION)
    lines += ["Terms of its models:", *terms]
    if CAUTION in original.terms:
        lines.append(original.terms[CAUTION])
    return "\n".join(lines)


def _compare(original: BaseAssessor, exported: BaseAssessor) -> tuple[int, float]:
    """From photograph to decision: how many were tried, and the largest difference in a score."""
    photos = demo.portraits()
    photos += [cv2.blur(photo, (7, 7)) for photo in photos[:3]] + [photos[0] // 6]
    photos += [np.rot90(photos[0]), cv2.resize(photos[1], (900, 900)), 0 * photos[0]]
    threshold, largest = original.calibration.threshold if original.calibration else np.inf, 0.0
    for theirs, ours in zip(original.stream(photos), exported.stream(photos), strict=True):
        alike = theirs.status == ours.status
        if theirs.score is not None and ours.score is not None:
            expected = np.array([theirs.score, *map(theirs.outputs.get, ours.outputs)], float)
            error = np.abs([ours.score, *ours.outputs.values()] - expected).max()
            largest = max(largest, abs(ours.score - theirs.score))
            alike = error <= bundle.TOLERANCE * max(1, np.abs(expected).max())
            alike &= theirs.accept == ours.accept or abs(theirs.score - threshold) <= error
        if not alike:
            raise UserError(
                f"The bundle gave {ours.score or ours.status} where the original gave "
                f"{theirs.score or theirs.status}, so it was not written."
            )
    return len(photos), largest


def _one_pass(scorer: Scorer) -> nn.Module:
    if (network := scorer.one_pass()) is None:
        raise UserError(
            f"{scorer.name} is not one pass through a network, so it cannot be exported.\n"
            f"Distil it into one: python -m fiqa_lab train model=diffiqa_r scorer={scorer.name}"
        )
    return network


def _graph(module: nn.Module, size: int, output: str) -> bytes:
    example = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    free = {"faces": {0: "n"}, output: {0: "n"}}
    return engine.to_onnx(
        module, example, input_names=["faces"], output_names=[output], dynamic_axes=free
    )


def _is_export(path: Path) -> bool:
    model = onnx.load_from_string(path.read_bytes())
    return {"scorer", "aligner", "better"} <= {entry.key for entry in model.metadata_props}


def _checked_graph(builder: Builder) -> tuple[bytes, str]:
    """The scorer's graph, and how to use it."""
    scorer = builder.only_scorer()
    size, module = scorer.size, FromBytes(_one_pass(scorer)).eval()
    rng = np.random.default_rng(0)
    grains = (rng.integers(256, size=(side, side, 3), dtype="u1") for side in (4, 8, 16, 32, 64))
    faces = np.stack([cv2.resize(grain, (size, size)) for grain in grains])  # smooth to sharp
    model = onnx.load_from_string(_graph(module, size, "score"))
    crop = scorer.native or (scorer.recognizer.native if scorer.recognizer else "mtcnn")
    crop = crop if builder.one("aligner") == NATIVE else builder.one("aligner")
    crop = builder.entry("scorer", scorer.name).get("aligner") or crop
    if crop == scorer.history.aligner and scorer.history.crop:
        usual = config.load("aligner", crop).get("box")
        if (box := scorer.history.crop["box"]) != usual:
            crop += f" aligner.{crop}.box={box}"
    properties = {"scorer": scorer.name, "aligner": crop, "better": "higher"}
    if caution := scorer.history.caution:
        properties[CAUTION] = caution
    onnx.helper.set_model_props(model, properties)

    graph = model.SerializeToString()
    with torch.no_grad():
        expected = module(torch.from_numpy(faces)).numpy()
    error = np.abs(engine.session(graph).run(None, {"faces": faces})[0] - expected).max()
    if not error <= bundle.TOLERANCE * max(1, np.abs(expected).max()):
        raise UserError(
            f"The export differs from the original by {error:.3g}, so it was not written."
        )
    return graph, (
        f"it is within {error:.1g} of the original.\n"
        f"Input 'faces': uint8 RGB [N, {size}, {size}, 3], cropped as by aligner={crop}.\n"
        "Output 'score': [N], higher is better." + (f"\n{caution}" if caution else "")
    )
