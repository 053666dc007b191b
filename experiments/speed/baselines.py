"""Plain transcriptions of the methods: one image at a time, eager PyTorch, the official passes.

The benchmark times our paths against these, and the tests check our results against them.
"""

import copy
from functools import cache

import numpy as np
import torch
from scipy import ndimage
from scipy.special import gamma
from torch.nn import functional as F

from fiqa_lab.scorers.brisque import RANGES


@torch.no_grad()
def serfiq(network, x, masks):
    """Sends a copy of the image through the whole network for every mask."""
    features = network.backbone.trunk(network.preprocess(x.repeat(len(masks), 1, 1, 1)))
    distance = torch.pdist(F.normalize(network.backbone.tail(features * masks))).mean()
    return (2 / (1 + distance.exp())).item()


@cache
def _with_weight_gradients(network):
    return copy.deepcopy(network).requires_grad_(True)


def faceqan(network, x, epsilon=0.001, iterations=5, copies=10, power=5):
    """53 forward and 51 backward passes, with weight gradients."""
    network, seen = _with_weight_gradients(network), []
    reference = network(x)
    noisy = (x + epsilon * (2 * torch.rand(copies, *x.shape[1:]) - 1)).clamp(-1, 1)
    for _ in range(iterations):
        similarity = F.cosine_similarity(network(noisy.requires_grad_()), reference)
        similarity.sum().backward()
        reference = reference.detach()
        seen.append(similarity.detach())
        noisy = (noisy - epsilon * noisy.grad.sign()).clamp(-1, 1).detach()
    with torch.no_grad():
        straight, mirrored = network(torch.cat([x, x.flip(3)]))
    values, mirror = torch.cat(seen), F.cosine_similarity(straight, mirrored, dim=0)
    return (
        ((1 + values.mean()) / 2 * (1 - values.std(correction=0)).clamp(0, 1) * mirror) ** power
    ).item()


def grafiqs(network, x):
    losses = []

    def record(layer, inputs):
        mean, variance = inputs[0].mean((0, 2, 3)), inputs[0].var((0, 2, 3), correction=0)
        losses.append(
            F.mse_loss(mean, layer.running_mean) + F.mse_loss(variance, layer.running_var)
        )

    layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    image = network.preprocess(x).requires_grad_()
    network.backbone(image)
    for hook in hooks:
        hook.remove()
    return -torch.autograd.grad(sum(losses) / len(losses), image)[0].abs().sum().item()


@torch.no_grad()
def diffiqa(network, unet, x, repeats=10):
    """Each repeat calls the UNet six times on two images, and embeds six."""
    shape = (
        torch.cos((torch.arange(8, dtype=torch.float64) / 1000 + 0.008) / 1.008 * np.pi / 2) ** 2
    )
    level, scores = (shape[1:] / shape[0]).tolist(), []
    for _ in range(repeats):
        both = torch.cat([x, x.flip(3)]) * 2 - 1
        y = noisy = level[5] ** 0.5 * both + (1 - level[5]) ** 0.5 * torch.randn_like(both)
        for t, u in ((4, 3), (3, 2), (2, 1), (1, 0), (0, 0), (0, None)):
            clean = unet(y, torch.tensor([t, t])).clamp(-1, 1)
            if u is not None:
                direction = (y - level[t] ** 0.5 * clean) / (1 - level[t]) ** 0.5
                variance = (1 - level[t] / level[u]) * (1 - level[u]) / (1 - level[t])
                y = level[u] ** 0.5 * clean + (1 - level[u] - variance) ** 0.5 * direction
                y = y + variance**0.5 * torch.randn_like(y)
        embeddings = torch.cat([network((view[None] + 1) / 2) for view in (*both, *noisy, *clean)])
        scores.append(F.cosine_similarity(embeddings[:1], embeddings[1:]).mean())
    return torch.stack(scores).mean().item()


def _table():
    shapes = np.arange(0.2, 10.0005, 0.001)
    return shapes, gamma(2 / shapes) ** 2 / (gamma(1 / shapes) * gamma(3 / shapes))


def _asymmetric(x):
    shapes, ratios = _table()
    left, right = np.sqrt(np.mean(x[x < 0] ** 2)), np.sqrt(np.mean(x[x > 0] ** 2))
    g = left / right
    ratio = np.mean(np.abs(x)) ** 2 / np.mean(x**2) * (g**3 + 1) * (g + 1) / (g**2 + 1) ** 2
    a = shapes[np.abs(ratios - ratio).argmin()]
    beta_left, beta_right = np.array([left, right]) * np.sqrt(gamma(1 / a) / gamma(3 / a))
    return (
        a,
        (beta_right - beta_left) * gamma(2 / a) / gamma(1 / a),
        left,
        right,
        beta_left,
        beta_right,
    )


def _maps(image, mode):
    axis = np.exp(-(np.arange(-3, 4) ** 2) / (2 * (7 / 6) ** 2))
    window = (np.outer(axis, axis) / axis.sum() ** 2).astype("f4")
    for _ in range(2):
        mean, square = (ndimage.correlate(x, window, mode=mode) for x in (image, image**2))
        yield (image - mean) / (np.sqrt(np.abs(square - mean**2)) + 1)
        for _ in range(2):
            padded, taps = (
                np.pad(image, ((3, 4), (0, 0)), "symmetric"),
                (-3, -9, 29, 111, 111, 29, -9, -3),
            )
            image = sum(tap * padded[k : k + len(image) : 2] for k, tap in enumerate(taps)).T / 256


def brisque(scorer, rgb):
    features = []
    for m in _maps((rgb @ [0.299, 0.587, 0.114]).round(), "constant"):
        shapes, ratios = _table()
        features += [
            shapes[np.abs(1 / ratios - np.mean(m**2) / np.mean(np.abs(m)) ** 2).argmin()],
            np.mean(m**2),
        ]
        for shift in ((0, 1), (1, 0), (1, 1), (-1, 1)):
            a, mean, left, right, *_ = _asymmetric(m * np.roll(m, shift, (0, 1)))
            features += [a, mean, left**2, right**2]
    z = -1 + 2 * (features - RANGES[:, 0]) / (RANGES[:, 1] - RANGES[:, 0])
    return -(scorer.coefficients @ np.exp(-0.05 * ((z - scorer.vectors) ** 2).sum(1)) + 153.591)


def niqe(scorer, rgb):
    count = len(rgb) // 96
    blocks = [[] for _ in range(count**2)]
    for m in _maps((rgb @ [0.299, 0.587, 0.114]).round()[: 96 * count, : 96 * count], "nearest"):
        tiles = (tile for strip in np.vsplit(m, count) for tile in np.hsplit(strip, count))
        for features, tile in zip(blocks, tiles, strict=True):
            a, *_, beta_left, beta_right = _asymmetric(tile)
            features += [a, (beta_left + beta_right) / 2]
            for shift in ((0, 1), (1, 0), (1, 1), (1, -1)):
                a, mean, _, _, beta_left, beta_right = _asymmetric(
                    tile * np.roll(tile, shift, (0, 1))
                )
                features += [a, mean, beta_left, beta_right]
    gap, own = scorer.mean - np.mean(blocks, 0), np.cov(np.transpose(blocks)) if count > 1 else 0
    return -np.sqrt(gap @ np.linalg.pinv((scorer.covariance + own) / 2) @ gap)
