"""Finds by trial which preprocessing a face recogniser expects, as an ONNX file does not say.

A recogniser turns a face into a vector, its embedding. Its preprocessing is a channel order and a
scaling, ``(pixels - mean) / std``. We embed ten people's faces under each usual preprocessing, and
take the preprocessing that tells the people apart best.

There is only one photograph of each person, so we make three views of it: the original, its mirror
image, and a coarse (low-resolution) mirror image.

A *trial* tests one preprocessing. It compares every original with every mirror image, by the cosine
of their embeddings. Its result is a *margin*: the mean cosine where both show the same person,
minus the mean cosine where they do not. For instance, means of 0.8 and 0.05 give a margin of 0.75.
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

#: One number for all three colour channels, or a number for each.
PerChannel = float | list[float]
#: The usual means and standard deviations, on the 0..255 scale and in RGB order, commonest first.
SCALINGS: tuple[tuple[PerChannel, PerChannel], ...] = (
    (127.5, 127.5),  # to -1..1, as in insightface
    (0.0, 1.0),  # none
    (0.0, 255.0),  # to 0..1
    ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),  # ImageNet's
    ([131.0912, 103.8827, 91.4953], 1.0),  # VGGFace2's
)
#: The least margin that is accepted. Recognisers reach 0.65 to 0.8 under the right preprocessing,
#: and less than 0.2 if, say, they get pixels in 0..255 where they expect -1..1.
MIN_MARGIN = 0.4
#: Margins closer than this are a tie. A real mistake, such as the wrong channel order or a scale
#: that is out by a factor of 2, lowers the margin by at least 0.01.
TIE_WIDTH = 0.005
#: Two preprocessings whose embeddings have at least this mean cosine are as good as the same.
EQUIVALENT_COSINE = 0.999
#: The side, in pixels, to which the coarse view of a face is shrunk before it is enlarged again.
COARSE_SIDE = 24


@dataclass
class ScalingTrial:
    """How a recogniser did on the sample faces under one preprocessing.

    Attributes:
        preprocess: What was tried.
        embeddings: The embedding of every view of every face, at unit length, ``[30, D]``.
        margin: The mean cosine within a person, less the mean cosine between people.
    """

    preprocess: Preprocess
    embeddings: Tensor
    margin: float


def as_settings(preprocess: Preprocess) -> str:
    """Returns a preprocessing as the settings that a user would type for it.

    Example:
        >>> as_settings(Preprocess(order="bgr", mean=0.0, std=255.0))
        'order=bgr mean=0.0 std=255.0'
    """
    words = [f"{key}={preprocess.settings[key]}" for key in ("order", "mean", "std")]
    return " ".join(word.replace(" ", "") for word in words)


def find_preprocess(
    embed: Callable[[Tensor], Tensor],
    size: int,
    order: str | None,
    mean: PerChannel | None,
    std: PerChannel | None,
) -> Preprocess:
    """Returns the preprocessing that works best, among those that agree with what the user stated.

    Args:
        embed: Runs the recogniser on images that are preprocessed already, and returns embeddings.
        size: The side of the recogniser's input, in pixels.
        order: ``rgb`` or ``bgr``, or ``None`` to try both.
        mean: The mean to subtract, or ``None`` to try the usual ones.
        std: The standard deviation to divide by, or ``None`` to try the usual ones.

    Raises:
        UserError: If no preprocessing tells the faces apart, or two different ones tie.
    """
    views = _sample_views(size)

    def run_trial(trial_order: str, usual_mean: PerChannel, usual_std: PerChannel) -> ScalingTrial:
        """Tries one of ``SCALINGS``, but with the user's ``mean`` or ``std`` if one is given."""
        trial_mean = _in_channel_order(usual_mean, trial_order) if mean is None else mean
        trial_std = std or _in_channel_order(usual_std, trial_order)
        preprocess = Preprocess(size, trial_order, trial_mean, trial_std)
        embeddings = F.normalize(embed(preprocess(views)))
        return ScalingTrial(preprocess, embeddings, _margin(embeddings))

    trials = [run_trial(order or "rgb", *scaling) for scaling in SCALINGS]
    if not order:
        # Try BGR too. The right scaling does fairly well even in the wrong channel order, so a
        # scaling that did very badly in RGB need not be tried again.
        promising = [
            scaling
            for scaling, trial in zip(SCALINGS, trials, strict=True)
            if trial.margin > MIN_MARGIN / 2
        ]
        trials += [run_trial("bgr", *scaling) for scaling in promising]
    return _best_trial(trials).preprocess


def _sample_views(size: int) -> Tensor:
    """Returns one batch of the sample faces, their mirror images, and coarse mirror images."""
    faces = to_tensor(sample_faces(size), "cpu")
    shrunk = F.interpolate(faces, COARSE_SIDE, mode="area")
    coarse = F.interpolate(shrunk, size, mode="bilinear")
    return torch.cat([faces, faces.flip(3), coarse.flip(3)])


def _in_channel_order(rgb_values: PerChannel, order: str) -> PerChannel:
    """Returns values that are given for red, green and blue, reversed if ``order`` is ``bgr``."""
    if isinstance(rgb_values, list) and order == "bgr":
        return rgb_values[::-1]
    return rgb_values


def _margin(embeddings: Tensor) -> float:
    """Returns the margin: how much more alike one person's views are than different people's.

    Args:
        embeddings: Unit vectors, ``[30, D]``: ten originals, ten mirror images, ten coarse ones.
    """
    by_view = embeddings.view(3, len(embeddings) // 3, -1)  # [3 views, 10 people, D]
    originals, mirrored = by_view[0], by_view[1:]  # [10, D] and [2, 10, D]
    # ``cosines[i, j]`` compares person i's original with person j's two mirror images, on average.
    cosines = (originals @ mirrored.mT).mean(0)
    same_person = cosines.diag()
    different_people = cosines[~torch.eye(len(cosines), dtype=torch.bool)]
    return (same_person.mean() - different_people.mean()).nan_to_num().item()


def _best_trial(trials: list[ScalingTrial]) -> ScalingTrial:
    """Returns the trial with the largest margin, or the earliest of those that tie for it.

    That trial is the *winner*, and any other trial in the tie is a *rival*. A rival might be the
    right preprocessing, so a tie raises an error unless one of these holds:

    - The winner is ``trials[0]``, the commonest preprocessing, and so the likeliest.
    - The rival has the other channel order. The winner is then RGB, which is tried first.
    - The rival gives nearly the same embeddings as the winner, so the choice does not matter.

    Raises:
        UserError: If the best margin is too small, or for any other tie.
    """
    best_margin = max(trial.margin for trial in trials)
    if best_margin < MIN_MARGIN:
        # The caller puts "The preprocessing of FILE is unclear: " before this function's messages.
        raise UserError("it tells sample faces apart under none of the usual ones")
    winner, *rivals = (trial for trial in trials if trial.margin > best_margin - TIE_WIDTH)
    if winner is trials[0]:
        return winner
    for rival in rivals:
        same_order = rival.preprocess.bgr == winner.preprocess.bgr
        mean_cosine = (rival.embeddings * winner.embeddings).sum(1).mean()
        if same_order and mean_cosine < EQUIVALENT_COSINE:
            raise UserError(
                f"{as_settings(winner.preprocess)} and {as_settings(rival.preprocess)} tell sample "
                "faces apart equally well"
            )
    return winner
