"""Finds a graph's preprocessing by trial: the right one tells sample faces apart best.

Each face is compared with its mirror image, sharp and coarse, and with the other people's.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fiqa_lab.errors import UserError
from fiqa_lab.nets.backbone import Preprocess
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.recognizers.samples import sample_faces

Numbers = float | list[float]
#: Means and deviations, in RGB order: insightface's, none, 0 to 1, ImageNet's and VGGFace2's.
SCALINGS: tuple[tuple[Numbers, Numbers], ...] = (
    (127.5, 127.5),
    (0.0, 1.0),
    (0.0, 255.0),
    ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
    ([131.0912, 103.8827, 91.4953], 1.0),
)
#: Recognisers reach a margin of 0.65 to 0.8 on the right input, and under 0.2 on one that is
#: 127 times too large or too small. A factor of 2, or the other channel order, costs from 0.01.
LEAST_MARGIN, TIE = 0.4, 0.005
COARSE = 24  # pixels


@dataclass
class ScalingTrial:
    """``margin`` is the mean cosine within a person, less that between people."""

    preprocess: Preprocess
    embeddings: Tensor
    margin: float


def in_words(preprocess: Preprocess) -> str:
    """As the settings that state it."""
    settings = preprocess.settings
    return " ".join(f"{k}={settings[k]}".replace(" ", "") for k in ("order", "mean", "std"))


def establish(
    embed: Callable[[Tensor], Tensor],
    size: int,
    order: str | None,
    mean: Numbers | None,
    std: Numbers | None,
) -> Preprocess:
    """The best preprocessing that agrees with what the user stated. ``embed`` is the bare graph."""
    faces = to_tensor(sample_faces(size), "cpu")
    coarse = F.interpolate(F.interpolate(faces, COARSE, mode="area"), size, mode="bilinear")
    views = torch.cat([faces, faces.flip(3), coarse.flip(3)])

    def tried(order: str, usual_mean: Numbers, usual_std: Numbers) -> ScalingTrial:
        usual = [
            x[::-1] if isinstance(x, list) and order == "bgr" else x
            for x in (usual_mean, usual_std)
        ]
        preprocess = Preprocess(size, order, usual[0] if mean is None else mean, std or usual[1])
        unit = F.normalize(embed(preprocess(views))).view(3, len(faces), -1)
        cosines = (unit[0] @ unit[1:].mT).mean(0)
        others = cosines[~torch.eye(len(faces), dtype=torch.bool)]
        margin = (cosines.diag().mean() - others.mean()).nan_to_num()
        return ScalingTrial(preprocess, unit.flatten(0, 1), margin.item())

    trials = [tried(order or "rgb", *scaling) for scaling in SCALINGS]
    if not order:  # swapped channels never spoil a scaling altogether
        hopeful = zip(SCALINGS, list(trials), strict=True)
        trials += [tried("bgr", *s) for s, trial in hopeful if trial.margin > LEAST_MARGIN / 2]
    best = max(trial.margin for trial in trials)
    if best < LEAST_MARGIN:
        raise UserError("it tells sample faces apart under none of the usual ones")
    first, *rivals = (trial for trial in trials if trial.margin > best - TIE)
    for rival in rivals if first is not trials[0] else ():  # a tie goes to the commonest
        same_order = rival.preprocess.bgr == first.preprocess.bgr
        if same_order and (rival.embeddings * first.embeddings).sum(1).mean() < 0.999:
            raise UserError(
                f"{in_words(first.preprocess)} and {in_words(rival.preprocess)} tell sample "
                "faces apart equally well"
            )
    return first.preprocess
