"""Times fiqa_lab against plain baselines, and writes the table into ``docs/scale.md``.

``make bench`` runs this. Each task and its baseline are timed in the same run, with the same number
of threads, and their results are checked against each other. The faces are from the data set LFW,
and the recogniser is MobileFaceNet. A crop is an aligned face, ``[112, 112, 3]`` in bytes.
"""

import copy
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import onnxruntime
import pandas as pd
import torch
from PIL import Image
from scipy.stats import spearmanr
from torch import Tensor

from experiments.common import DATA, fill_blocks, markdown_table
from experiments.speed import baselines, simulated
from fiqa_lab import Assessor, config
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config import checks
from fiqa_lab.config.options import Options
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.images import decode_image
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.nets.architectures import unet
from fiqa_lab.nets.engine import Engine, to_onnx, to_tensor
from fiqa_lab.nets.network import Network
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.pipeline.score_table import score_table
from fiqa_lab.pipeline.scoring import ScoringPass
from fiqa_lab.process.setup import prepare_process
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store import checkpoint

PAGE = Path(__file__).parents[2] / "docs/scale.md"
HEADINGS = [
    "Task",
    "Baseline, ms per face",
    "fiqa_lab, ms per face",
    "Speed-up",
    "How closely the results agree",
]
RECOGNIZER = "mobilefacenet"
CROP_SIDE = 112  # pixels
CROP_COUNT = 128
BATCH_SIZE = 32
#: How many faces our FaceQAN scores in each turn, and how many of those the baseline scores.
FACEQAN_FACES_PER_TURN = 16
FACEQAN_BASELINE_FACES_PER_TURN = 3
#: The largest difference from the baseline that is allowed where only rounding should differ.
ROUNDING_TOLERANCE = 1e-3
#: Two detections are of the same face if their landmarks are this close, in widths of the face.
SAME_FACE_DISTANCE = 0.1
#: A detection is a row of four numbers for its box, one for its confidence, and then its landmarks.
FIRST_LANDMARK = 5

Item = TypeVar("Item")


class Timing(NamedTuple):
    """How long some work took for each face, and what it returned.

    Attributes:
        milliseconds: The time for each face.
        results: What the work returned, which is usually an array with a row for each face.
    """

    milliseconds: float
    results: object = None


class TableRow(NamedTuple):
    """One row of the table.

    Attributes:
        task: What was timed, in words.
        baseline: The timing of the baseline.
        fiqa_lab: The timing of our implementation.
        agreement: How closely their results agree, in words.
    """

    task: str
    baseline: Timing
    fiqa_lab: Timing
    agreement: str = ""

    def cells(self) -> list[str]:
        """Returns the text of the row's cells, with each number to three significant digits."""
        speed_up = self.baseline.milliseconds / self.fiqa_lab.milliseconds
        numbers = (self.baseline.milliseconds, self.fiqa_lab.milliseconds, speed_up)
        rounded = [float(f"{number:.3g}") for number in numbers]
        return [self.task, *(f"{number:,g}" for number in rounded), self.agreement]


class Embedder:
    """A stand-in for a scorer that returns the faces' embeddings, to time them in the same way."""

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer = recognizer

    def __call__(self, faces: Faces) -> Tensor:
        """Returns the embeddings of a batch of faces."""
        return faces.embeddings


def checked_row(task: str, baseline: Timing, fast: Timing, tolerance: float) -> TableRow:
    """Returns a row of the table, after checking that the two sides' results agree.

    A slow baseline may have seen only the first faces, and then only those are compared.

    Raises:
        AssertionError: If any two results differ by more than ``tolerance``.
    """
    count = min(len(baseline.results), len(fast.results))
    difference = np.abs(baseline.results[:count] - fast.results[:count]).max()
    assert difference <= tolerance, f"{task}: results differ by {difference}"
    return TableRow(task, baseline, fast, f"within {difference:.1g}")


def time_work(work: Callable[[], object], faces: int, repeats: int = 1) -> Timing:
    """Runs some work on this many faces ``repeats`` times, and returns the fastest run's timing."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        results = work()
        seconds.append(time.perf_counter() - start)
    return Timing(1000 * min(seconds) / faces, results)


def time_in_batches(scorer: Scorer | Embedder, crops: np.ndarray, repeats: int = 1) -> Timing:
    """Returns the timing of one of our scorers on batches of crops, after a warm-up."""
    scorer(Faces(crops[:2], scorer.recognizer))
    batches = np.array_split(crops, math.ceil(len(crops) / BATCH_SIZE))

    def score_batches() -> np.ndarray:
        """Returns the scores of all the batches, without any other output of the scorer."""
        scores = []
        for batch in batches:
            outputs = scorer(Faces(batch, scorer.recognizer))
            scores.append(outputs["score"] if isinstance(outputs, dict) else outputs)
        return np.concatenate(scores)

    return time_work(score_batches, len(crops), repeats)


def time_one_by_one(
    baseline: Callable[[Item], object], faces: Sequence[Item], repeats: int = 1
) -> Timing:
    """Returns the timing of a baseline that takes one face at a time, after a warm-up."""
    baseline(faces[0])
    return time_work(lambda: np.array([baseline(face) for face in faces]), len(faces), repeats)


def time_onnxruntime(network: Network, example: Tensor, crops: np.ndarray) -> Timing:
    """Returns the timing of a recogniser in a bare onnxruntime session, one crop at a time."""
    graph = to_onnx(network, example, input_names=["x"], dynamic_axes={"x": {0: "n"}})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options)

    def embed_crop(crop: np.ndarray) -> np.ndarray:
        """Returns one crop's embedding."""
        batch = (crop.transpose(2, 0, 1)[None] / np.float32(255)).copy()
        return session.run(None, {"x": batch})[0][0]

    return time_one_by_one(embed_crop, crops, repeats=5)


def merged_turns(turns: Sequence[Timing]) -> Timing:
    """Returns the mean time of several turns, with their results as ``[faces per turn, turns]``."""
    milliseconds = np.mean([turn.milliseconds for turn in turns])
    return Timing(milliseconds, np.stack([turn.results for turn in turns]).T)


def compare_faceqan(
    builder: Builder, crops: np.ndarray, tensors: Sequence[Tensor], swift: Timing
) -> Iterator[TableRow]:
    """Yields the rows that compare our FaceQAN, its quick variant and Swift with plain FaceQAN.

    FaceQAN takes minutes, and a machine's speed drifts over such a time. So the three
    implementations take turns, each on a few faces.

    Args:
        builder: Makes the scorers.
        crops: The faces.
        tensors: The same faces, each as a batch of one for the baseline.
        swift: The timing of the scorer Swift.
    """
    plain_faceqan = partial(baselines.faceqan, builder.recognizer(RECOGNIZER).network)
    plain_turns = []
    full_turns = []
    quick_turns = []
    for start in range(0, len(crops), FACEQAN_FACES_PER_TURN):
        baseline_faces = tensors[start : start + FACEQAN_BASELINE_FACES_PER_TURN]
        batch = crops[start : start + FACEQAN_FACES_PER_TURN]
        plain_turns.append(time_one_by_one(plain_faceqan, baseline_faces))
        full_turns.append(time_in_batches(builder.scorer("faceqan", RECOGNIZER), batch))
        quick_turns.append(time_in_batches(builder.scorer("faceqan_quick", RECOGNIZER), batch))
    plain = merged_turns(plain_turns)
    full = merged_turns(full_turns)
    quick = merged_turns(quick_turns)

    yield checked_row("FaceQAN", plain, full, tolerance=0.03)
    correlation = spearmanr(full.results.ravel(), quick.results.ravel()).statistic
    agreement = f"rank correlation {correlation:.3f} on {len(crops)} faces"
    yield TableRow("`faceqan_quick` (baseline: plain FaceQAN)", plain, quick, agreement)
    yield TableRow("Swift (baseline: plain FaceQAN)", plain, swift)


def compare_networks(builder: Builder, crops: np.ndarray, embedding: Timing) -> Iterator[TableRow]:
    """Yields the rows for the recogniser, and for each scorer that runs a network.

    Args:
        builder: Makes the recogniser and the scorers.
        crops: The faces.
        embedding: The timing of our embedding of those faces.
    """
    network = builder.recognizer(RECOGNIZER).network
    tensors = to_tensor(crops, "cpu").contiguous().split(1)

    plain = time_one_by_one(lambda face: network(face)[0], tensors[:64], repeats=2)
    yield checked_row("Embedding", plain, embedding, ROUNDING_TOLERANCE)
    plain = time_onnxruntime(network, tensors[0], crops)
    task = "Embedding (baseline: onnxruntime alone)"
    yield checked_row(task, plain, embedding, ROUNDING_TOLERANCE)

    swift = builder.scorer("swift", RECOGNIZER)
    swift_timing = time_in_batches(swift, crops, repeats=5)
    plain = time_one_by_one(lambda face: swift.network(face).item(), tensors[:64], repeats=2)
    yield checked_row("Swift", plain, swift_timing, ROUNDING_TOLERANCE)

    serfiq = builder.scorer("serfiq", RECOGNIZER)
    serfiq_timing = time_in_batches(serfiq, crops, repeats=5)
    plain = time_one_by_one(lambda face: baselines.serfiq(network, face, serfiq.masks), tensors[:3])
    yield checked_row("SER-FIQ", plain, serfiq_timing, ROUNDING_TOLERANCE)
    yield TableRow("SER-FIQ (baseline: our embedding)", embedding, serfiq_timing)

    yield from compare_faceqan(builder, crops, tensors, swift_timing)

    diffiqa = builder.scorer("diffiqa", RECOGNIZER)
    denoiser = copy.deepcopy(diffiqa.unet)
    plain = time_one_by_one(partial(baselines.diffiqa, network, denoiser), tensors[:2])
    diffiqa_timing = time_in_batches(diffiqa, crops[:5])
    task = "DifFIQA, with the small diffusion model"
    yield checked_row(task, plain, diffiqa_timing, tolerance=0.01)


def compare_perceptual_scorers(builder: Builder, crops: np.ndarray) -> Iterator[TableRow]:
    """Yields the rows for BRISQUE and NIQE, the two scorers that need no network."""
    cases = (("brisque", baselines.brisque, 0.5), ("niqe", baselines.niqe, 0.1))
    for name, baseline, tolerance in cases:
        scorer = builder.scorer(name, RECOGNIZER)
        plain = time_one_by_one(partial(baseline, scorer), crops[:32], repeats=2)
        fast = time_in_batches(scorer, crops, repeats=3)
        yield checked_row(name.upper(), plain, fast, tolerance)


def compare_file_scoring(
    builder: Builder, task: str, paths: Sequence[str], baseline_count: int
) -> TableRow:
    """Returns the row for the whole way from photographs' files to Swift's scores.

    The baseline is a plain loop with facenet-pytorch's face detector, MTCNN. Both sides have their
    networks loaded before the timing starts.

    Args:
        builder: Makes the scorer and the aligner.
        task: The row's title.
        paths: The photographs.
        baseline_count: How many of the first photographs the baseline scores.
    """
    from facenet_pytorch import MTCNN

    swift = builder.scorer("swift", None)
    aligner = builder.aligner("mtcnn")
    plain_detector = MTCNN()
    plain_detections = {}

    def score_plainly(path: str) -> float:
        """Returns the score of a photograph's most central face, and notes where that face is."""
        image = Image.open(path).convert("RGB")
        boxes, _, landmarks = plain_detector.detect(image, landmarks=True)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        central = np.abs(centres - np.array(image.size) / 2).sum(1).argmin()
        detection = np.r_[boxes[central], 1, landmarks[central].ravel()].astype("f4")
        plain_detections[path] = detection
        crop = aligner.crop(np.array(image), Face(detection), CROP_SIDE)
        return swift.network(to_tensor([crop], "cpu").contiguous()).item()

    def score_in_pipeline(files: Sequence[str]) -> object:
        """Scores photographs as our commands do, writes a CSV, and returns the faces found."""
        pipeline = Pipeline(
            ScoreInputs.from_images(files).stills(), checks.options(Options, builder.cfg)
        )
        get_scores = pipeline.score(swift, aligner)
        pipeline.run()
        pd.DataFrame({"image": files, "score": get_scores()["swift"].values}).to_csv(os.devnull)
        return pipeline.detect(aligner)

    score_in_pipeline(paths[:2])  # This is the warm-up.
    baseline_paths = paths[:baseline_count]
    plain = time_work(lambda: [score_plainly(path) for path in baseline_paths], baseline_count)
    fast = time_work(lambda: score_in_pipeline(paths), len(paths))

    same_faces = 0
    for index, path in enumerate(baseline_paths):
        if is_same_face(fast.results.faces(index)[0].row, plain_detections[path]):
            same_faces += 1
    return TableRow(task, plain, fast, f"the same face in {same_faces} of {baseline_count}")


def is_same_face(detection: np.ndarray, reference: np.ndarray) -> bool:
    """Returns whether two detections have nearly the same landmarks."""
    left, _, right, _ = reference[:4]
    distance = np.abs(detection[FIRST_LANDMARK:] - reference[FIRST_LANDMARK:]).mean()
    return bool(distance / abs(right - left) < SAME_FACE_DISTANCE)


def fastest_in_turns(timers: Sequence[Callable[[], Timing]], turns: int) -> list[Timing]:
    """Calls the timers one after another, ``turns`` times over, and returns each one's fastest."""
    milliseconds = [[timer().milliseconds for timer in timers] for _ in range(turns)]
    return [Timing(fastest) for fastest in np.min(milliseconds, axis=0)]


def compare_optional_features(
    builder: Builder, paths: Sequence[str], crops: np.ndarray
) -> Iterator[TableRow]:
    """Yields the rows for what Swift costs over ``swift_v1``, and its reasons and the components.

    The reasons say why a score is low. The components are separate measures of light, pose and
    framing.
    """
    swift = builder.scorer("swift", None)
    swift_without_reasons = copy.copy(swift)
    swift_without_reasons.engine = Engine(swift.network, swift.size)
    swift_without_reasons.output_names = ("score",)
    swift_without_reasons.fingerprint = replace(swift.fingerprint, settings={"reasons": False})

    versions = (builder.scorer("swift_v1", None), swift)
    timers = [partial(time_in_batches, version, crops) for version in versions]
    first_version, current_version = fastest_in_turns(timers, turns=9)
    yield TableRow("Swift (baseline: `swift_v1`)", first_version, current_version)

    def score_files(scorer: Scorer, components: Scorer | None) -> pd.DataFrame:
        """Returns the table that the ``score`` command makes of the photographs."""
        assessor = Assessor(builder.aligner("mtcnn"), scorer, components=components)
        options = checks.options(Options, builder.cfg)
        scoring = ScoringPass(assessor, ScoreInputs.from_images(paths).stills(), options, False)
        return score_table(assessor, scoring.assessments(), False)

    variants = (
        partial(score_files, swift_without_reasons, None),
        partial(score_files, swift, None),
        partial(score_files, swift, builder.scorer("components", None)),
    )
    timers = [partial(time_work, variant, len(paths)) for variant in variants]
    bare, with_reasons, with_components = fastest_in_turns(timers, turns=4)
    yield TableRow("`score` with reasons (baseline: without them)", bare, with_reasons)
    task = "`score` with all components (baseline: without them)"
    yield TableRow(task, with_reasons, with_components)


def sample_photographs() -> list[str]:
    """Returns the path of every seventh photograph of LFW's ``test`` people."""
    root = DATA / "data/lfw/images"
    split_of = pd.read_csv(DATA / "data/lfw/identities.csv").set_index("identity")["split"]
    names = [name for name in list_folder(root).images if split_of[name.split("/")[0]] == "test"]
    return [str(root / name) for name in names[::7]]


def save_untrained_diffusion_model(path: Path) -> None:
    """Writes a checkpoint for DifFIQA with random weights, which run as fast as trained ones."""
    torch.manual_seed(0)
    widths = config.load("model", "ddpm")["presets"]["laptop"]["widths"]
    denoiser = unet.SmallUNet(widths)
    torch.nn.init.normal_(denoiser.unet.conv_out.weight, std=0.01)
    checkpoint.save(
        path,
        trained_on=np.zeros(0, "i8"),
        model="ddpm",
        architecture={"widths": widths},
        state_dict=denoiser.state_dict(),
        aligner=None,
        run_id=None,
        reference=None,
        provenance={"crop": {}, "seed": None},
        record=None,
        recipe=None,
        held_out={},
        terms={},
    )


def aligned_crops(builder: Builder, images: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the crop of each photograph's main face, as the detector RetinaFace finds it."""
    aligner = builder.aligner("retinaface")
    pairs = zip(images, aligner.detector(images), strict=True)
    return np.stack([aligner.crop(image, faces[0], CROP_SIDE) for image, faces in pairs])


def save_enlarged(images: Sequence[np.ndarray], folder: Path) -> list[str]:
    """Writes LFW's photographs as JPEG files of 12 megapixels, and returns their paths."""
    paths = []
    for number, image in enumerate(images):
        path = str(folder / f"{number}.jpg")
        landscape = Image.fromarray(image[31:219])  # These rows of 250 have the shape 4 to 3.
        landscape.resize((4000, 3000), Image.BICUBIC).save(path, quality=92)
        paths.append(path)
    return paths


def measure_all_rows(scratch: Path) -> Iterator[TableRow]:
    """Yields each row of the table as soon as it is measured, with files kept in ``scratch``."""
    paths = sample_photographs()
    save_untrained_diffusion_model(scratch / "ddpm.ckpt")
    overrides = [
        "scorer=[swift,serfiq,faceqan,faceqan_quick,diffiqa,brisque,niqe]",
        f"scorer.diffiqa.weights={scratch}/ddpm.ckpt",
        "cache=false",
    ]
    builder = Builder(config.compose("eval", overrides))
    images = [decode_image(Path(path).read_bytes()) for path in paths[::3][:CROP_COUNT]]
    crops = aligned_crops(builder, images)

    embedding = time_in_batches(Embedder(builder.recognizer(RECOGNIZER)), crops, repeats=5)
    yield from compare_networks(builder, crops, embedding)
    yield from compare_perceptual_scorers(builder, crops)

    task = "From files to Swift's scores, for LFW"
    yield compare_file_scoring(builder, task, paths, baseline_count=100)
    yield from compare_optional_features(builder, paths[:256], crops)
    task = "From files to Swift's scores, for LFW enlarged to 12 megapixels"
    yield compare_file_scoring(builder, task, save_enlarged(images[:12], scratch), baseline_count=2)

    statistics = time_work(simulated.bfw_sized_study(), simulated.BFW_IMAGES)
    yield TableRow("A large study's statistics (baseline: our embedding)", embedding, statistics)


def main() -> None:
    """Prints each row as it is measured, and then writes the table into the page."""
    prepare_process()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for row in measure_all_rows(Path(scratch)):
            rows.append(row.cells())
            print(*rows[-1], sep=" | ", flush=True)
    fill_blocks(PAGE, ratios=markdown_table(pd.DataFrame(rows, columns=HEADINGS)))
    print(f"{torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
