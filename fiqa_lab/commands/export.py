"""The command ``export``, which writes a quality scorer in a form that runs without PyTorch.

A *scorer* rates the quality of a face crop, and an *aligner* finds the face in a photograph and
makes that crop. An *assessor* holds both. It may also hold a *calibration*, which is a stored
quality threshold, and then it accepts or rejects each face.

With ``out=NAME.onnx`` the command writes the scorer alone, as an ONNX file from face crops to
scores. With ``out=NAME.zip`` it writes a whole assessor, and that file is called a *bundle*.

Either file is checked against the original first, and is not written if their results differ.
"""

import copy
import json
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from fiqa_lab import config
from fiqa_lab.builder.aligners import DEFAULT_ALIGNER
from fiqa_lab.builder.data import input_files
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.terms import terms_as_text, terms_of_parts
from fiqa_lab.config.catalogue import NATIVE
from fiqa_lab.config.options import ExportOptions
from fiqa_lab.core.assessor import CAUTION, BaseAssessor
from fiqa_lab.core.detection.detector import WholeImage
from fiqa_lab.core.graph import CpuNetwork
from fiqa_lab.core.reasons import COST_PREFIX
from fiqa_lab.core.rules import as_settings
from fiqa_lab.data.readers import demo
from fiqa_lab.errors import UserError
from fiqa_lab.formats import bundle
from fiqa_lab.nets import engine, prelu
from fiqa_lab.nets.heads import ReasonHead
from fiqa_lab.nets.network import Network, ScoreAndCosts
from fiqa_lab.scorers.bundle import ScorerFromBundle
from fiqa_lab.scorers.components import Components
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store.outputs import file_output
from fiqa_lab.store.retired import retirement_notes

#: An ONNX file is tested on random images of these sides in pixels, each enlarged to the crop's
#: size. That gives crops from smooth to sharp.
TEST_NOISE_SIDES = (4, 8, 16, 32, 64)


class FromBytes(nn.Module):
    """Wraps a network that takes floats in 0..1, so that it takes ``uint8`` with channels last."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, faces: Tensor) -> Tensor:
        """Returns the network's output for RGB bytes, ``[N, size, size, 3]``."""
        return self.network(faces.permute(0, 3, 1, 2).float() / 255)


class AllOutputs(nn.Module):
    """Puts all that a scorer's network gives into one tensor, with a column for each output.

    Args:
        network: Returns the scores, ``[N]``, or a pair of those and the costs, ``[N, faults]``. A
            cost says how serious one fault is, such as blur.
        has_costs: Whether it returns such a pair.
    """

    def __init__(self, network: nn.Module, has_costs: bool) -> None:
        super().__init__()
        self.network = network
        self.has_costs = has_costs

    def forward(self, x: Tensor) -> Tensor:
        """Returns ``[N, outputs]`` for RGB crops in 0..1: the score, followed by any costs."""
        if not self.has_costs:
            return self.network(x)[:, None]
        score, costs = self.network(x)
        return torch.cat([score[:, None], costs], 1)


def run(cfg: DictConfig, options: ExportOptions) -> None:
    """Writes the chosen scorer to ``out``, and prints what the file holds and how to use it."""
    builder = Builder(cfg)
    out = options.out
    wants_bundle = out.suffix.lower() == ".zip"
    if options.calibration and not wants_bundle:
        raise UserError("Only a bundle holds a threshold. Add out=gate.zip.")
    # An existing ``out`` may be replaced only if it is an earlier export, and not an input.
    is_earlier_export = bundle.is_bundle if wants_bundle else _is_exported_onnx
    list_inputs = partial(input_files, cfg)
    # ``output.draft`` is a temporary path, from which ``publish`` moves the file to ``out``.
    with file_output(out, is_earlier_export, options.overwrite, list_inputs) as output:
        if wants_bundle:
            description = _write_bundle(builder.assessor(options.calibration), output.draft)
        else:
            description = _write_onnx(builder, output.draft)
        output.publish()
    print(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB); {description}")


def _network_of(scorer: Scorer) -> nn.Module:
    """Returns the scorer as one network, or raises a ``UserError`` if it is not one."""
    if isinstance(scorer, ScorerFromBundle):
        raise UserError(f"{scorer.path} is exported already. Its scorer is the member scorer.onnx.")
    network = scorer.as_network()
    if network is None:
        raise UserError(
            f"{scorer.name} is not one pass through a network, so it cannot be exported.\n"
            f"Distil it into one: python -m fiqa_lab train model=diffiqa_r scorer={scorer.name}"
        )
    return network


def _to_onnx(module: nn.Module, size: int, output_name: str) -> bytes:
    """Returns a module as an ONNX graph whose input ``faces`` is bytes, ``[N, size, size, 3]``."""
    example = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    free_axes = {"faces": {0: "n"}, output_name: {0: "n"}}
    return engine.to_onnx(
        module, example, input_names=["faces"], output_names=[output_name], dynamic_axes=free_axes
    )


def _is_within_tolerance(error: float, expected: np.ndarray) -> bool:
    """Returns whether ``error`` is small enough to be mere rounding.

    The tolerance is relative to the largest ``expected`` value, or absolute if that is below 1.
    """
    return error <= bundle.SCORE_TOLERANCE * max(1, np.abs(expected).max())


def _write_bundle(original: BaseAssessor, path: Path) -> str:
    """Writes an assessor as a bundle, checks it, and returns a text on what it holds."""
    scorer = original.scorer
    assert isinstance(scorer, Scorer)
    exportable = copy.copy(original)
    exportable.scorer = _as_graph_scorer(scorer)
    if isinstance(original.components, Components):  # which the rules need
        exportable.components = original.components.meter
    bundle.save(exportable, path)
    photos = _test_photographs()
    error = _largest_score_difference(original, bundle.load(path), photos)

    if original.calibration:
        decision = f"and accepts scores from {original.calibration.threshold:.4g}."
    else:
        decision = "and no threshold. For decisions, add calibration=FILE."
    lines = [
        f"on {len(photos)} test photographs it is within {error:.1g} of the original.",
        f"It holds scorer={scorer.name} and aligner={original.aligner.name}, {decision}",
    ]
    if original.calibration and original.calibration.rules:
        lines.append(f"Its rules: {as_settings(original.calibration.rules)}.")
    if isinstance(original.aligner.detector, WholeImage):
        lines.append(
            "It looks for no face, and scores each image whole. Give it only faces that are "
            "cropped already. Whole photographs need a detector, such as aligner=mtcnn."
        )
    lines += retirement_notes(exportable.scorer.fingerprint)
    lines.append("Terms of its models:")
    # ``terms`` holds each model's licence and, under ``CAUTION``, any warning against using it.
    licences = {name: text for name, text in original.terms.items() if name != CAUTION}
    lines.append(terms_as_text(licences))
    if CAUTION in original.terms:
        lines.append(original.terms[CAUTION])
    return "\n".join(lines)


def _as_graph_scorer(scorer: Scorer) -> bundle.GraphScorer:
    """Returns a scorer as a bundle holds it: an ONNX graph that gives the score and any costs."""
    if isinstance(scorer, ScorerFromBundle):
        return scorer.graph
    network = _network_of(scorer)
    output_names = scorer.output_names[:1]  # the first output is the score
    # A ``ReasonHead`` also predicts what each fault costs, but its network returns only the score.
    # Wrapping the network in ``ScoreAndCosts`` makes it return both.
    if isinstance(network, Network) and isinstance(network.head, ReasonHead) and scorer.cost_names:
        output_names = (*output_names, *(COST_PREFIX + reason for reason in network.head.reasons))
        network = ScoreAndCosts(network)
    module = FromBytes(AllOutputs(network, has_costs=len(output_names) > 1)).eval()
    # PReLU layers are replaced by equivalent operations that run faster on a CPU.
    graph = prelu.with_prelu_rewritten(_to_onnx(module, scorer.size, "outputs"))
    runner = CpuNetwork(graph, threads=1)
    return bundle.GraphScorer(runner, scorer.name, scorer.weights_hash, scorer.size, output_names)


def _test_photographs() -> list[np.ndarray]:
    """Returns the RGB photographs on which a bundle is checked: portraits and hard cases."""
    portraits = demo.portraits()
    blurred = [cv2.blur(portrait, (7, 7)) for portrait in portraits[:3]]
    dark = portraits[0] // 6
    sideways = np.rot90(portraits[0])
    large = cv2.resize(portraits[1], (900, 900))
    black = 0 * portraits[0]
    return [*portraits, *blurred, dark, sideways, large, black]


def _largest_score_difference(
    original: BaseAssessor, exported: BaseAssessor, photos: list[np.ndarray]
) -> float:
    """Assesses the photographs with both assessors, and returns the largest difference in a score.

    Raises:
        UserError: If the two disagree on a photograph: in its status (such as ``no_face``), in an
            output by more than rounding, or in whether they accept it. The last is allowed if the
            score lies within rounding of the quality threshold.
    """
    threshold = original.calibration.threshold if original.calibration else np.inf
    largest = 0.0
    for expected, actual in zip(original.stream(photos), exported.stream(photos), strict=True):
        if expected.score is None or actual.score is None:
            agree = expected.status == actual.status
        else:
            # Compare the score, and each other output that the bundle has, such as a fault's cost.
            expected_others = [expected.outputs.get(name) for name in actual.outputs]
            expected_outputs = np.array([expected.score, *expected_others], float)
            actual_outputs = [actual.score, *actual.outputs.values()]
            error = np.abs(actual_outputs - expected_outputs).max()
            is_borderline = abs(expected.score - threshold) <= error
            decisions_agree = expected.accept == actual.accept or is_borderline
            decisions_agree &= expected.broken_rules == actual.broken_rules
            agree = _is_within_tolerance(error, expected_outputs) and decisions_agree
            largest = max(largest, abs(actual.score - expected.score))
        if not agree:
            raise UserError(
                f"The bundle gave {actual.score or actual.status} where the original gave "
                f"{expected.score or expected.status}, so it was not written."
            )
    return largest


def _is_exported_onnx(path: Path) -> bool:
    """Returns whether an ONNX file has the metadata that this command writes."""
    model = onnx.load_from_string(path.read_bytes())
    return {"scorer", "aligner", "better"} <= {entry.key for entry in model.metadata_props}


def _write_onnx(builder: Builder, path: Path) -> str:
    """Checks the scorer's ONNX graph, writes it, and returns a text on how to use it."""
    scorer = builder.only_scorer()
    module = FromBytes(_network_of(scorer)).eval()
    model = onnx.load_from_string(_to_onnx(module, scorer.size, "score"))
    aligner = _aligner_overrides(builder, scorer)
    caution = scorer.history.caution
    metadata = {"scorer": scorer.name, "aligner": aligner, "better": "higher"}
    terms = terms_of_parts(builder.cfg, [builder.built_part(scorer)])
    if scorer.recognizer:
        terms |= terms_of_parts(builder.cfg, [builder.built_part(scorer.recognizer)])
    metadata["terms"] = json.dumps(terms)
    if caution:
        metadata[CAUTION] = caution
    onnx.helper.set_model_props(model, metadata)
    graph = model.SerializeToString()
    error = _largest_graph_error(graph, module, scorer.size)
    path.write_bytes(graph)

    shape = f"[N, {scorer.size}, {scorer.size}, 3]"
    lines = [
        f"it is within {error:.1g} of the original.",
        f"Input 'faces': uint8 RGB {shape}, cropped as by aligner={aligner}.",
        "Output 'score': [N], higher is better.",
    ]
    if terms:
        lines += ["Its terms:", terms_as_text(terms)]
    if caution:
        lines.append(caution)
    return "\n".join(lines)


def _aligner_overrides(builder: Builder, scorer: Scorer) -> str:
    """Returns what to type after ``aligner=`` to get the crop that the scorer expects.

    That is an aligner's name, such as ``mtcnn_crop``. An aligner's setting ``box`` is the crop's
    size, relative to the detected box. If the scorer was trained with an unusual ``box``, the
    result also sets that, as in ``mtcnn_crop aligner.mtcnn_crop.box=1.3``.
    """
    # The user's choice comes first. A model's *native* aligner is the one that it was made for.
    chosen_for_run = builder.only_name("aligner")
    chosen_for_scorer = builder.entry("scorer", scorer.name).get("aligner")
    if chosen_for_scorer:
        name = chosen_for_scorer
    elif chosen_for_run != NATIVE:  # ``aligner=native`` leaves the choice to each model
        name = chosen_for_run
    elif scorer.native:
        name = scorer.native
    elif scorer.recognizer and scorer.recognizer.native:  # the face network that the scorer uses
        name = scorer.recognizer.native
    else:
        name = DEFAULT_ALIGNER
    # ``scorer.history`` records the aligner and the crop's settings with which it was trained.
    if name == scorer.history.aligner and scorer.history.crop:
        box = scorer.history.crop["box"]
        if box != config.load("aligner", name).get("box"):
            return f"{name} aligner.{name}.box={box}"
    return name


def _largest_graph_error(graph: bytes, module: nn.Module, size: int) -> float:
    """Returns the largest difference between a module's scores and its graph's, on random crops.

    Raises:
        UserError: If that is more than rounding.
    """
    rng = np.random.default_rng(0)
    noise = [rng.integers(256, size=(side, side, 3), dtype="u1") for side in TEST_NOISE_SIDES]
    crops = np.stack([cv2.resize(image, (size, size)) for image in noise])
    with torch.no_grad():
        expected = module(torch.from_numpy(crops)).numpy()
    (actual,) = engine.session_on_device(graph).run(None, {"faces": crops})
    error = np.abs(actual - expected).max()
    if not _is_within_tolerance(error, expected):
        raise UserError(
            f"The export differs from the original by {error:.3g}, so it was not written."
        )
    return error
