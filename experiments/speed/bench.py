"""``make bench``: each of our paths beside its plain baseline, in one run with the same threads."""

import copy
import os
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import torch
from PIL import Image
from scipy.stats import spearmanr

from experiments.common import DATA, fill, markdown
from experiments.speed import baselines, simulated
from fiqa_lab import Assessor, cli, config
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config import checks
from fiqa_lab.config.options import Options
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.images import decode
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.nets.architectures import unet
from fiqa_lab.nets.engine import Engine, to_onnx, to_tensor
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.pipeline.scoring import ScoringPass, score_table
from fiqa_lab.scorers.scorer import Faces
from fiqa_lab.store import checkpoint

MANUAL = Path(__file__).parents[2] / "docs/scale.md"
ROWS = []


def timed(work, count, repeats=1):
    """The least milliseconds per item, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return 1000 * min(times) / count, result


def first(outputs):
    return outputs["score"] if isinstance(outputs, dict) else outputs


def ours(scorer, crops, repeats=1):
    scorer(Faces(crops[:2], scorer.recognizer))
    batches = np.array_split(crops, -(-len(crops) // 32))
    return timed(
        lambda: np.concatenate([first(scorer(Faces(b, scorer.recognizer))) for b in batches]),
        len(crops),
        repeats,
    )


def plain(method, items, repeats=1):
    method(items[0])
    return timed(lambda: np.array([method(item) for item in items]), len(items), repeats)


def report(work, baseline, mine, tolerance=None, agreement=""):
    if tolerance:
        count = min(len(baseline[1]), len(mine[1]))
        gap = np.abs(baseline[1][:count] - mine[1][:count]).max()
        assert gap <= tolerance, f"{work}: results differ by {gap}"
        agreement = f"within {gap:.1g}"
    ratio = baseline[0] / mine[0]
    ROWS.append(
        [
            work,
            *(f"{float(f'{x:.3g}'):,g}" for x in (baseline[0], mine[0], ratio)),
            agreement,
        ]
    )
    print(*ROWS[-1], sep=" | ", flush=True)


def networks(parts, crops):
    recognizer = parts.recognizer("mobilefacenet")
    network, single = recognizer.network, to_tensor(crops, "cpu").contiguous().split(1)

    def scorer(name):
        return parts.scorer(name, "mobilefacenet")

    def embed(faces):
        return faces.embeddings

    embed.recognizer = recognizer
    embedding = ours(embed, crops, 5)
    report("Embedding", plain(lambda x: network(x)[0], single[:64], 2), embedding, 1e-3)
    graph = to_onnx(network, single[0], input_names=["x"], dynamic_axes={"x": {0: "n"}})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options)
    alone = plain(
        lambda c: session.run(None, {"x": (c.transpose(2, 0, 1)[None] / np.float32(255)).copy()})[
            0
        ][0],
        crops,
        5,
    )
    report("Embedding, against onnxruntime", alone, embedding, 1e-3)
    swift = scorer("swift")
    one_pass = ours(swift, crops, 5)
    report(
        "One-pass scorer (Swift)",
        plain(lambda x: swift.network(x).item(), single[:64], 2),
        one_pass,
        1e-3,
    )

    dropout = ours(serfiq := scorer("serfiq"), crops, 5)
    report(
        "SER-FIQ",
        plain(lambda x: baselines.serfiq(network, x, serfiq.masks), single[:3]),
        dropout,
        1e-3,
    )
    report("SER-FIQ, against an embedding", embedding, dropout)

    # These take minutes, over which a machine's speed drifts, so the three take turns.
    turns = [
        (
            plain(lambda x: baselines.faceqan(network, x), single[start : start + 3]),
            ours(scorer("faceqan"), crops[start : start + 16]),
            ours(scorer("faceqan_quick"), crops[start : start + 16]),
        )
        for start in range(0, len(crops), 16)
    ]
    slow, full, quick = (
        (np.mean([ms for ms, _ in side]), np.stack([scores for _, scores in side]).T)
        for side in zip(*turns, strict=True)
    )
    report("FaceQAN", slow, full, 0.03)
    agreement = f"rank correlation {spearmanr(full[1].ravel(), quick[1].ravel())[0]:.3f}"
    report("FaceQAN, quick", slow, quick, agreement=f"{agreement} on {len(crops)} faces")
    report("Swift, against plain FaceQAN", slow, one_pass)

    diffiqa = scorer("diffiqa")
    denoiser = copy.deepcopy(diffiqa.unet)
    report(
        "DifFIQA, small UNet",
        plain(lambda x: baselines.diffiqa(network, denoiser, x), single[:2]),
        ours(diffiqa, crops[:5]),
        0.01,
    )
    for name, tolerance in (("brisque", 0.5), ("niqe", 0.1)):
        method = getattr(baselines, name)
        report(
            name.upper(),
            plain(lambda c, m=method, n=name: m(scorer(n), c), crops[:32], 2),
            ours(scorer(name), crops, 3),
            tolerance,
        )
    return embedding[0]


def files(parts, work, paths, looped):
    """From files to a CSV, with the networks loaded on both sides."""
    from facenet_pytorch import MTCNN

    swift, aligner, detector = parts.scorer("swift", None), parts.aligner("mtcnn"), MTCNN()
    boxes = {}

    def loop(path):
        image = Image.open(path).convert("RGB")
        found, _, points = detector.detect(image, landmarks=True)
        central = (
            np.abs((found[:, :2] + found[:, 2:]) / 2 - np.array(image.size) / 2).sum(1).argmin()
        )
        boxes[path] = face = np.r_[found[central], 1, points[central].ravel()].astype("f4")
        return swift.network(
            to_tensor([aligner.crop(np.array(image), Face(face), 112)], "cpu").contiguous()
        ).item()

    def stream(chosen):
        pipeline = Pipeline(ScoreInputs.of(chosen).dataset, checks.options(Options, parts.cfg))
        results = pipeline.score(swift, aligner)
        pipeline.run()
        pd.DataFrame({"image": chosen, "score": results()["swift"].values}).to_csv(os.devnull)
        return pipeline.detect(aligner)

    stream(paths[:2])
    baseline, mine = (
        timed(lambda: [loop(path) for path in paths[:looped]], looped),
        timed(lambda: stream(paths), len(paths)),
    )
    shifts = [
        np.abs(mine[1].faces(i)[0].row[5:] - boxes[p][5:]).mean() / np.ptp(boxes[p][[0, 2]])
        for i, p in enumerate(paths[:looped])
    ]
    report(
        work,
        baseline,
        mine,
        agreement=f"the same face in {np.sum(np.array(shifts) < 0.1)} of {looped}",
    )


def additions(parts, paths, crops):
    """What the new Swift, its reasons and the components each add, taking turns with the other."""
    swift, plain = parts.scorer("swift", None), copy.copy(parts.scorer("swift", None))
    plain.engine, plain.output_names = Engine(swift.network, swift.size), ("score",)
    plain.fingerprint = replace(swift.fingerprint, settings={"reasons": False})
    turns = [[ours(s, crops)[0] for s in (parts.scorer("swift_v1", None), swift)] for _ in range(9)]
    report("Swift, against `swift_v1`", *((ms, None) for ms in np.min(turns, 0)))

    def table(scorer, components=None):
        assessor = Assessor(parts.aligner("mtcnn"), scorer, components=components)
        options = checks.options(Options, parts.cfg)
        results = ScoringPass(assessor, ScoreInputs.of(paths).dataset, options, False).assessments()
        return score_table(assessor, results, False)

    sides = (plain,), (swift,), (swift, parts.scorer("components", None))
    turns = [[timed(partial(table, *side), len(paths))[0] for side in sides] for _ in range(4)]
    without, usual, described = ((ms, None) for ms in np.min(turns, 0))
    report("score with reasons, against none", without, usual)
    report("score with all components, against none", usual, described)


def main():
    cli.settle_process()
    root = DATA / "data/lfw/images"
    people = pd.read_csv(DATA / "data/lfw/identities.csv").set_index("identity")["split"]
    unseen = [name for name in list_folder(root).found if people[name.split("/")[0]] == "test"]
    paths = [str(root / name) for name in unseen[::7]]
    with tempfile.TemporaryDirectory() as scratch:
        # Untrained weights cost the same time as trained ones.
        torch.manual_seed(0)
        widths = config.load("model", "ddpm")["presets"]["laptop"]["widths"]
        denoiser = unet.SmallUNet(widths)
        torch.nn.init.normal_(denoiser.unet.conv_out.weight, std=0.01)
        empty = dict.fromkeys(("aligner", "run_id", "reference"))
        checkpoint.save(
            Path(scratch, "ddpm.ckpt"),
            trained_on=np.zeros(0, "i8"),
            model="ddpm",
            architecture={"widths": widths},
            state_dict=denoiser.state_dict(),
            **empty,
        )
        scorers = "scorer=[swift,serfiq,faceqan,faceqan_quick,diffiqa,brisque,niqe]"
        parts = Builder(
            config.compose(
                "eval", [scorers, f"scorer.diffiqa.weights={scratch}/ddpm.ckpt", "cache=false"]
            )
        )

        aligner, images = (
            parts.aligner("retinaface"),
            [decode(Path(path).read_bytes()) for path in paths[::3][:128]],
        )
        faces = aligner.detector(images)
        crops = np.stack(
            [aligner.crop(image, found[0], 112) for image, found in zip(images, faces, strict=True)]
        )
        embedding = networks(parts, crops)

        files(parts, "score, LFW", paths, 100)
        additions(parts, paths[:256], crops)
        large = [f"{scratch}/{number}.jpg" for number in range(12)]
        for image, path in zip(images, large, strict=False):
            Image.fromarray(image[31:219]).resize((4000, 3000), Image.BICUBIC).save(
                path, quality=92
            )
        files(parts, "score, 12 megapixels (enlarged LFW)", large, 2)

    statistics = timed(simulated.bfw_sized_study(), 20_000)
    report("Statistics of a BFW-sized study, against embedding it", (embedding, None), statistics)
    table = pd.DataFrame(ROWS, columns=["Work", "Baseline", "Ours", "Ratio", "Agreement"])
    fill(MANUAL, ratios=markdown(table))
    print(f"{torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
