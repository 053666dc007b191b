"""The diffusion model of the quality method DifFIQA (Babnik et al., 2023).

A diffusion model adds noise to an image in numbered steps, and trains a network to take it away
again. A higher step ``t`` means more noise. Both networks here are UNets that take a noisy image
and its step, and predict the clean image rather than the noise. Images are RGB in -1..1.

``OfficialUNet`` takes the authors' weights, and gives the same outputs as their code. ``SmallUNet``
is our own variant. ``noise_schedule`` gives the amount of noise at each step, and ``restore``
removes it.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

#: (input channels, output channels) of each level in the official UNet's downsampling half.
LEVEL_WIDTHS = ((128, 128), (128, 256), (256, 512), (512, 1024))
ATTENTION_HEADS = 4
HEAD_WIDTH = 32  # channels in each attention head
FULL_ATTENTION_SCALE = 10  # multiplies the products of normalised queries and keys
STEP_FREQUENCIES = 64  # how many sines, and how many cosines, encode the step
TIME_WIDTH = 512  # values in the vector that tells each block the step
DIFFUSION_STEPS = 1000


class StepEncoding(nn.Module):
    """Encodes a diffusion step as sines and cosines, as a transformer encodes a position."""

    def forward(self, t: Tensor) -> Tensor:
        """Returns the encodings, ``[N, 128]``, of the steps ``t``, ``[N]``."""
        indices = torch.arange(STEP_FREQUENCIES, device=t.device)
        # The frequencies fall geometrically, from 1 down to 0.0001.
        frequencies = torch.exp(indices * -math.log(10000) / (STEP_FREQUENCIES - 1))
        angles = t[:, None] * frequencies
        return torch.cat([angles.sin(), angles.cos()], 1)


class StandardisedConv(nn.Conv2d):
    """A 3 x 3 convolution whose filters are each scaled to mean 0 and variance 1 before use."""

    def forward(self, x: Tensor) -> Tensor:
        """Returns the convolved feature maps, whose height and width are those of ``x``."""
        weight = F.layer_norm(self.weight, self.weight.shape[1:], eps=1e-5)
        return F.conv2d(x, weight, self.bias, padding=1)


class ChannelNorm(nn.Module):
    """Layer normalisation over each pixel's ``width`` channels, with a gain ``g`` and no bias."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.g = nn.Parameter(torch.ones(1, width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Returns the normalised feature maps, ``[N, width, H, W]``."""
        variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
        return (x - mean) * (variance + 1e-5).rsqrt() * self.g


class ConvGroupNorm(nn.Module):
    """A standardised convolution from ``inputs`` to ``outputs`` channels, and then group norm."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.proj = StandardisedConv(inputs, outputs, 3)
        self.norm = nn.GroupNorm(8, outputs)

    def forward(self, x: Tensor) -> Tensor:
        """Returns the new feature maps, ``[N, outputs, H, W]``."""
        return self.norm(self.proj(x))


class TimedBlock(nn.Module):
    """A residual block of two convolutions, which also takes the diffusion step.

    The step sets a scale and a shift for each channel between the two convolutions.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.SiLU(), nn.Linear(TIME_WIDTH, 2 * outputs))
        self.block1 = ConvGroupNorm(inputs, outputs)
        self.block2 = ConvGroupNorm(outputs, outputs)
        self.res_conv = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        """Returns the new feature maps, ``[N, outputs, H, W]``.

        Args:
            x: Feature maps, ``[N, inputs, H, W]``.
            time: Each image's encoded step, ``[N, TIME_WIDTH]``.
        """
        scale, shift = self.mlp(time)[..., None, None].chunk(2, 1)
        hidden = F.silu(self.block1(x) * (1 + scale) + shift)
        return F.silu(self.block2(hidden)) + self.res_conv(x)


class Attention(nn.Module):
    """Self-attention among the pixels of a feature map.

    Args:
        width: The map's channels.
        full: Whether every pixel is compared with every other, as suits a small map. Otherwise it
            is linear attention, whose cost grows only in proportion to the number of pixels.
    """

    def __init__(self, width: int, full: bool) -> None:
        super().__init__()
        self.full = full
        self.to_qkv = nn.Conv2d(width, 3 * ATTENTION_HEADS * HEAD_WIDTH, 1, bias=False)
        projection = nn.Conv2d(ATTENTION_HEADS * HEAD_WIDTH, width, 1)
        self.to_out = projection if full else nn.Sequential(projection, ChannelNorm(width))

    def forward(self, x: Tensor) -> Tensor:
        """Returns feature maps in the same shape as ``x``."""
        count, _, height, width = x.shape
        projected = self.to_qkv(x).reshape(count, 3, ATTENTION_HEADS, HEAD_WIDTH, -1)
        queries, keys, values = projected.unbind(1)  # each [N, heads, channels, pixels]
        if self.full:
            # As in the authors' code, queries and keys are normalised along the pixel axis.
            scaled_queries = FULL_ATTENTION_SCALE * F.normalize(queries, dim=-1).mT
            logits = scaled_queries @ F.normalize(keys, dim=-1)
            attended = values @ logits.softmax(-1).mT
        else:
            # Sum the values over all pixels, weighted by the keys, into one small matrix of
            # [channels, channels]. Each pixel's query then reads from that matrix.
            context = (values / (height * width)) @ keys.softmax(-1).mT
            attended = context @ (queries.softmax(-2) * HEAD_WIDTH**-0.5)
        return self.to_out(attended.reshape(count, -1, height, width))


class AttentionBlock(nn.Module):
    """A residual block: ``x + attention(norm(x))``. Its arguments are those of ``Attention``."""

    def __init__(self, width: int, full: bool = False) -> None:
        super().__init__()
        # The names ``fn.fn`` and ``fn.norm`` are those in the authors' file of weights.
        self.fn = nn.ModuleDict({"fn": Attention(width, full), "norm": ChannelNorm(width)})

    def forward(self, x: Tensor) -> Tensor:
        """Returns feature maps in the same shape as ``x``."""
        attention = self.fn["fn"]
        return x + attention(self.fn["norm"](x))


class OfficialUNet(nn.Module):
    """The UNet in the authors' file ``diff_pretrain.pt``, with 143 million parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.init_conv = nn.Conv2d(3, 128, 7, padding=3)
        self.time_mlp = nn.Sequential(
            StepEncoding(),
            nn.Linear(2 * STEP_FREQUENCIES, TIME_WIDTH),
            nn.GELU(),
            nn.Linear(TIME_WIDTH, TIME_WIDTH),
        )
        # Each level is a list of two blocks, an attention and a layer that leads to the next level.
        self.downs: Any = nn.ModuleList()
        self.ups: Any = nn.ModuleList()
        for level, (narrow, wide) in enumerate(LEVEL_WIDTHS):
            if level < len(LEVEL_WIDTHS) - 1:
                down = nn.Conv2d(narrow, wide, 4, stride=2, padding=1)
            else:
                down = nn.Conv2d(narrow, wide, 3, padding=1)
            up: nn.Module = nn.Conv2d(wide, narrow, 3, padding=1)
            if level > 0:
                up = nn.Sequential(nn.Upsample(scale_factor=2), up)
            down_blocks = [TimedBlock(narrow, narrow), TimedBlock(narrow, narrow)]
            self.downs.append(nn.ModuleList([*down_blocks, AttentionBlock(narrow), down]))
            up_blocks = [TimedBlock(narrow + wide, wide), TimedBlock(narrow + wide, wide)]
            self.ups.insert(0, nn.ModuleList([*up_blocks, AttentionBlock(wide), up]))
        self.mid_block1 = TimedBlock(1024, 1024)
        self.mid_block2 = TimedBlock(1024, 1024)
        self.mid_attn = AttentionBlock(1024, full=True)
        self.final_res_block = TimedBlock(256, 128)
        self.final_conv = nn.Conv2d(128, 3, 1)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """Returns the predicted clean images for noisy ones, ``[N, 3, H, W]``, at steps ``t``."""
        time = self.time_mlp(t)
        x = self.init_conv(x)
        skips = [x]

        def with_skip(features: Tensor) -> Tensor:
            return torch.cat([features, skips.pop()], 1)

        for first_block, second_block, attention, down in self.downs:
            x = first_block(x, time)
            skips.append(x)
            x = attention(second_block(x, time))
            skips.append(x)
            x = down(x)
        x = self.mid_attn(self.mid_block1(x, time))
        x = self.mid_block2(x, time)
        for first_block, second_block, attention, up in self.ups:
            x = first_block(with_skip(x), time)
            x = second_block(with_skip(x), time)
            x = up(attention(x))
        return self.final_conv(self.final_res_block(with_skip(x), time))


class SmallUNet(nn.Module):
    """A UNet that trains in minutes on a CPU, made from the diffusers library's ``UNet2DModel``.

    For speed, it halves the image's sides, by taking each 2 x 2 block of pixels as one pixel of 12
    channels.

    It does not predict the clean image directly, as a short training could not even learn to copy
    the input. It predicts a correction that is added to the input, and before training that
    correction is zero.

    Args:
        widths: The channels at each level.
    """

    def __init__(self, widths: list[int]) -> None:
        from diffusers import UNet2DModel  # It takes seconds to import.

        super().__init__()
        self.unet = UNet2DModel(
            in_channels=12,
            out_channels=12,
            block_out_channels=tuple(widths),
            down_block_types=("DownBlock2D",) * len(widths),
            up_block_types=("UpBlock2D",) * len(widths),
            layers_per_block=1,
            norm_num_groups=4,
            add_attention=False,
        )
        nn.init.zeros_(self.unet.conv_out.weight)
        nn.init.zeros_(self.unet.conv_out.bias)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """Returns the predicted clean images for noisy ones, ``[N, 3, H, W]``, at steps ``t``."""
        blocks = F.pixel_unshuffle(x, 2)
        correction = F.pixel_shuffle(self.unet(blocks, t).sample, 2)
        # A later step has more damage to remove, so the correction is scaled up with the step: by
        # 0.02 at step 0, and by 0.22 at step 100.
        scale = 0.02 + 0.002 * t
        return x + correction * scale.view(-1, 1, 1, 1)


def build_unet(widths: list[int] | None) -> nn.Module:
    """Returns a ``SmallUNet`` of these widths, or an ``OfficialUNet`` if none are given."""
    return SmallUNet(widths) if widths else OfficialUNet()


def noise_schedule() -> Any:
    """Returns DifFIQA's noise schedule, which says how much noise each of the 1,000 steps has.

    It is the usual cosine schedule, as a ``DDIMScheduler`` of the diffusers library. The method
    ``add_noise`` makes a clean image as noisy as any step, and the method ``step`` takes a noisy
    image one step back.
    """
    from diffusers import DDIMScheduler

    schedule = DDIMScheduler(beta_schedule="squaredcos_cap_v2", prediction_type="sample")
    schedule.set_timesteps(DIFFUSION_STEPS)
    return schedule


def restore(
    unet: Callable[[Tensor, Tensor], Tensor],
    schedule: Any,
    noisy: Tensor,
    start: int,
    noise: Tensor,
) -> Tensor:
    """Returns clean images, by denoising one step at a time from step ``start`` down to step 0.

    Args:
        unet: Predicts the clean images from noisy ones and their steps.
        schedule: What ``noise_schedule`` returned.
        noisy: The images to restore, ``[N, 3, H, W]``.
        start: The step at which those images are.
        noise: The standard normal noise that each step back mixes in, ``[start, N, 3, H, W]``.
    """
    for t in range(start, -1, -1):
        steps = torch.full((len(noisy),), t, device=noisy.device)
        clean = unet(noisy, steps).clamp(-1, 1)
        if t > 0:  # Move to step t - 1: towards ``clean``, with some fresh noise (``eta=1.0``).
            stepped = schedule.step(clean, t, noisy, eta=1.0, variance_noise=noise[t - 1])
            noisy = stepped.prev_sample
    return clean
