"""Plain, slow implementations of six quality scorers, to compare fiqa_lab's fast ones with.

Each follows its paper step by step. It scores one image, in eager PyTorch or NumPy, with as many
passes through the network as the authors make. The benchmark times our scorers against these, and
the tests check our scores against them. A higher score is always better.

The functions that take a ``network``, which is a face recogniser, take the ``face`` as a tensor
``[1, 3, H, W]`` of RGB values from 0 to 1.
"""

import copy
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.special import gamma
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.nets.network import Network
from fiqa_lab.scorers.brisque import FEATURE_RANGES, Brisque
from fiqa_lab.scorers.niqe import Niqe

#: The step of the diffusion process, out of 1,000, to which DifFIQA adds noise.
NOISY_STEP = 5
#: Each step at which DifFIQA denoises, with the step that it goes on to. The last goes nowhere.
DENOISING_STEPS = ((4, 3), (3, 2), (2, 1), (1, 0), (0, 0), (0, None))
#: The weights of red, green and blue in a grey level.
LUMA_WEIGHTS = [0.299, 0.587, 0.114]
#: The filter with which MATLAB's bicubic resizing halves an image. It adds up to 256.
HALVING_TAPS = (-3, -9, 29, 111, 111, 29, -9, -3)
#: The width of the kernel and the intercept of BRISQUE's published support vector regressor.
BRISQUE_GAMMA = 0.05
BRISQUE_INTERCEPT = 153.591
NIQE_BLOCK_SIDE = 96  # pixels


@torch.no_grad()
def serfiq(network: Network, face: Tensor, masks: Tensor) -> float:
    """Returns the SER-FIQ score, which is high if dropout hardly changes the face's embedding.

    A copy of the face goes through the whole network for each of the dropout ``masks``, which
    multiply the network's last feature map.
    """
    copies = face.repeat(len(masks), 1, 1, 1)
    features = network.backbone.trunk(network.preprocess(copies))
    embeddings = F.normalize(network.backbone.tail(features * masks))
    mean_distance = torch.pdist(embeddings).mean()
    return (2 / (1 + mean_distance.exp())).item()


@cache
def _with_weight_gradients(network: Network) -> Network:
    """Returns a copy of the network that computes its weights' gradients, as FaceQAN's does."""
    return copy.deepcopy(network).requires_grad_(True)


def faceqan(
    network: Network,
    face: Tensor,
    epsilon: float = 0.001,
    iterations: int = 5,
    copies: int = 10,
    power: int = 5,
) -> float:
    """Returns the FaceQAN score, which is high if adversarial noise hardly moves the embedding.

    With the defaults, it takes 53 forward and 51 backward passes of one image.

    Args:
        network: The face recogniser.
        face: The face to score.
        epsilon: The size of the starting noise, and of each adversarial step, in pixel values.
        iterations: How many adversarial steps each noisy copy takes.
        copies: How many noisy copies of the face are attacked.
        power: The exponent of the final score.
    """
    network = _with_weight_gradients(network)
    reference = network(face)
    noisy = (face + epsilon * (2 * torch.rand(copies, *face.shape[1:]) - 1)).clamp(-1, 1)
    similarities_by_step = []
    for _ in range(iterations):
        similarity = F.cosine_similarity(network(noisy.requires_grad_()), reference)
        similarity.sum().backward()
        reference = reference.detach()
        similarities_by_step.append(similarity.detach())
        noisy = (noisy - epsilon * noisy.grad.sign()).clamp(-1, 1).detach()
    with torch.no_grad():
        original, mirrored = network(torch.cat([face, face.flip(3)]))

    similarities = torch.cat(similarities_by_step)
    closeness = (1 + similarities.mean()) / 2
    steadiness = (1 - similarities.std(correction=0)).clamp(0, 1)
    symmetry = F.cosine_similarity(original, mirrored, dim=0)
    return ((closeness * steadiness * symmetry) ** power).item()


def grafiqs(network: Network, face: Tensor) -> float:
    """Returns the GraFIQs score, which is high if the face suits the batch-norm statistics.

    The loss is the mismatch between the face's statistics and those that each batch-norm layer
    stored. The score is minus the summed size of that loss's gradient with respect to the image.
    """
    losses = []

    def record_mismatch(layer: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        """Adds the mismatch at one layer to ``losses``."""
        mean = inputs[0].mean((0, 2, 3))
        variance = inputs[0].var((0, 2, 3), correction=0)
        losses.append(
            F.mse_loss(mean, layer.running_mean) + F.mse_loss(variance, layer.running_var)
        )

    layers = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(record_mismatch) for layer in layers]
    image = network.preprocess(face).requires_grad_()
    network.backbone(image)
    for hook in hooks:
        hook.remove()
    (gradient,) = torch.autograd.grad(sum(losses) / len(losses), image)
    return -gradient.abs().sum().item()


def _signal_shares() -> list[float]:
    """Returns the share of an image's variance that is signal, at the first steps of diffusion.

    This is the cosine schedule for 1,000 steps. Papers write the share as alpha with a bar.
    """
    progress = torch.arange(8, dtype=torch.float64) / 1000
    schedule = torch.cos((progress + 0.008) / 1.008 * np.pi / 2) ** 2
    return (schedule[1:] / schedule[0]).tolist()


def _restore(unet: nn.Module, noisy: Tensor, signal: list[float]) -> Tensor:
    """Returns two noisy images, with values from -1 to 1, as the diffusion model restores them.

    Args:
        unet: The diffusion model, which predicts the clean images from noisy ones and their step.
        noisy: The images, ``[2, 3, H, W]``.
        signal: The share of signal at each step.
    """
    current = noisy
    for step, next_step in DENOISING_STEPS:
        predicted = unet(current, torch.tensor([step, step])).clamp(-1, 1)
        if next_step is None:
            break
        now = signal[step]
        after = signal[next_step]
        implied_noise = (current - now**0.5 * predicted) / (1 - now) ** 0.5
        fresh_variance = (1 - now / after) * (1 - after) / (1 - now)
        current = after**0.5 * predicted + (1 - after - fresh_variance) ** 0.5 * implied_noise
        current = current + fresh_variance**0.5 * torch.randn_like(current)
    return predicted


@torch.no_grad()
def diffiqa(network: Network, unet: nn.Module, face: Tensor, repeats: int = 10) -> float:
    """Returns the DifFIQA score, which is high if noise and restoration hardly move the embedding.

    Each repeat adds noise to the face and its mirror image, and restores both in six calls of the
    diffusion model ``unet``. It then compares the face's embedding with those of the other five
    images: the mirror image, the two noisy ones and the two restored ones.
    """
    signal = _signal_shares()
    share = signal[NOISY_STEP]
    scores = []
    for _ in range(repeats):
        originals = torch.cat([face, face.flip(3)]) * 2 - 1
        noisy = share**0.5 * originals + (1 - share) ** 0.5 * torch.randn_like(originals)
        restored = _restore(unet, noisy, signal)
        images = (*originals, *noisy, *restored)
        embeddings = torch.cat([network((image[None] + 1) / 2) for image in images])
        scores.append(F.cosine_similarity(embeddings[:1], embeddings[1:]).mean())
    return torch.stack(scores).mean().item()


def _shape_table() -> tuple[np.ndarray, np.ndarray]:
    """Returns the shapes that a generalised Gaussian may have, and the moment ratio of each.

    The moment ratio is ``mean(|x|) ** 2 / mean(x ** 2)``. A fit looks up the nearest one.
    """
    shapes = np.arange(0.2, 10.0005, 0.001)
    return shapes, gamma(2 / shapes) ** 2 / (gamma(1 / shapes) * gamma(3 / shapes))


class AsymmetricFit(NamedTuple):
    """An asymmetric generalised Gaussian, which has its own width on each side of zero.

    Attributes:
        shape: The exponent, which is 2 for a Gaussian and 1 for a Laplace distribution.
        mean: The mean of the distribution.
        left_deviation: The root mean square of the negative values.
        right_deviation: The root mean square of the positive values.
        left_scale: The scale parameter below zero.
        right_scale: The scale parameter above zero.
    """

    shape: float
    mean: float
    left_deviation: float
    right_deviation: float
    left_scale: float
    right_scale: float


def _fit_asymmetric(values: np.ndarray) -> AsymmetricFit:
    """Returns the asymmetric generalised Gaussian that has the moments of these values."""
    shapes, ratios = _shape_table()
    left = np.sqrt(np.mean(values[values < 0] ** 2))
    right = np.sqrt(np.mean(values[values > 0] ** 2))
    skew = left / right
    ratio = np.mean(np.abs(values)) ** 2 / np.mean(values**2)
    corrected_ratio = ratio * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shape = shapes[np.abs(ratios - corrected_ratio).argmin()]
    scale_per_deviation = np.sqrt(gamma(1 / shape) / gamma(3 / shape))
    left_scale = left * scale_per_deviation
    right_scale = right * scale_per_deviation
    mean = (right_scale - left_scale) * gamma(2 / shape) / gamma(1 / shape)
    return AsymmetricFit(shape, mean, left, right, left_scale, right_scale)


def _halved(image: np.ndarray) -> np.ndarray:
    """Returns a grey image at half its height and width, as MATLAB's bicubic resizing makes it."""
    for _ in range(2):  # Each round halves the rows, and then swaps rows and columns.
        height = len(image)
        padded = np.pad(image, ((3, 4), (0, 0)), "symmetric")
        filtered = sum(tap * padded[k : k + height : 2] for k, tap in enumerate(HALVING_TAPS))
        image = filtered.T / 256
    return image


def _contrast_maps(image: np.ndarray, border: str) -> Iterator[np.ndarray]:
    """Yields a grey image's local contrast, at its full size and then at half of that.

    A pixel's contrast is its difference from the local mean, over the local standard deviation plus
    1. Both are taken in a Gaussian window of 7 by 7 pixels.

    Args:
        image: Grey levels from 0 to 255, ``[H, W]``.
        border: How SciPy extends the image beyond its edges.
    """
    bell = np.exp(-(np.arange(-3, 4) ** 2) / (2 * (7 / 6) ** 2))
    window = (np.outer(bell, bell) / bell.sum() ** 2).astype("f4")
    for _ in range(2):
        mean = ndimage.correlate(image, window, mode=border)
        mean_square = ndimage.correlate(image**2, window, mode=border)
        yield (image - mean) / (np.sqrt(np.abs(mean_square - mean**2)) + 1)
        image = _halved(image)


def brisque(scorer: Brisque, rgb: np.ndarray) -> float:
    """Returns minus the BRISQUE score, a regression on 36 statistics of the image's local contrast.

    Args:
        scorer: Our own BRISQUE, from which only the published regressor's weights are taken.
        rgb: The image, ``[H, W, 3]``, with values from 0 to 255.
    """
    features = []
    for contrast in _contrast_maps((rgb @ LUMA_WEIGHTS).round(), "constant"):
        shapes, ratios = _shape_table()
        inverse_ratio = np.mean(contrast**2) / np.mean(np.abs(contrast)) ** 2
        features += [shapes[np.abs(1 / ratios - inverse_ratio).argmin()], np.mean(contrast**2)]
        for neighbour in ((0, 1), (1, 0), (1, 1), (-1, 1)):
            fit = _fit_asymmetric(contrast * np.roll(contrast, neighbour, (0, 1)))
            features += [fit.shape, fit.mean, fit.left_deviation**2, fit.right_deviation**2]
    lowest, highest = FEATURE_RANGES.T
    scaled = -1 + 2 * (features - lowest) / (highest - lowest)
    kernel = np.exp(-BRISQUE_GAMMA * ((scaled - scorer.vectors) ** 2).sum(1))
    return -(scorer.coefficients @ kernel + BRISQUE_INTERCEPT)


def _niqe_features(block: np.ndarray) -> list[float]:
    """Returns NIQE's 18 statistics of one block of a map of local contrast."""
    fit = _fit_asymmetric(block)
    features = [fit.shape, (fit.left_scale + fit.right_scale) / 2]
    for neighbour in ((0, 1), (1, 0), (1, 1), (1, -1)):
        fit = _fit_asymmetric(block * np.roll(block, neighbour, (0, 1)))
        features += [fit.shape, fit.mean, fit.left_scale, fit.right_scale]
    return features


def niqe(scorer: Niqe, rgb: np.ndarray) -> float:
    """Returns minus the NIQE score, the distance of an image's statistics from flawless images'.

    Args:
        scorer: Our own NIQE, from which only the flawless images' mean and covariance are taken.
        rgb: A square image, ``[H, H, 3]``, with values from 0 to 255.
    """
    blocks_per_side = len(rgb) // NIQE_BLOCK_SIDE
    side = NIQE_BLOCK_SIDE * blocks_per_side
    grey = (rgb @ LUMA_WEIGHTS).round()[:side, :side]
    features_by_block: list[list[float]] = [[] for _ in range(blocks_per_side**2)]
    for contrast in _contrast_maps(grey, "nearest"):
        blocks = []
        for strip in np.vsplit(contrast, blocks_per_side):
            blocks += np.hsplit(strip, blocks_per_side)
        for features, block in zip(features_by_block, blocks, strict=True):
            features += _niqe_features(block)

    difference = scorer.mean - np.mean(features_by_block, axis=0)
    covariance = np.cov(np.transpose(features_by_block)) if blocks_per_side > 1 else 0
    pooled_covariance = (scorer.covariance + covariance) / 2
    return -np.sqrt(difference @ np.linalg.pinv(pooled_covariance) @ difference)
