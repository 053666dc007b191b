"""The denoisers of DifFIQA. Each predicts the clean image, not the noise, in -1..1."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = ((128, 128), (128, 256), (256, 512), (512, 1024))
HEADS, HEAD_WIDTH, TIME_WIDTH = 4, 32, 512


class TimeWaves(nn.Module):
    def forward(self, t: Tensor) -> Tensor:
        rates = torch.exp(torch.arange(64, device=t.device) * -math.log(10000) / 63)
        angles = t[:, None] * rates
        return torch.cat([angles.sin(), angles.cos()], 1)


class StandardisedConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        weight = F.layer_norm(self.weight, self.weight.shape[1:], eps=1e-5)
        return F.conv2d(x, weight, self.bias, padding=1)


class ChannelNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.g = nn.Parameter(torch.ones(1, width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
        return (x - mean) * (variance + 1e-5).rsqrt() * self.g


class Projection(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.proj, self.norm = StandardisedConv(inputs, outputs, 3), nn.GroupNorm(8, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.proj(x))


class Res(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.SiLU(), nn.Linear(TIME_WIDTH, 2 * outputs))
        self.block1, self.block2 = Projection(inputs, outputs), Projection(outputs, outputs)
        self.res_conv = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        scale, shift = self.mlp(time)[..., None, None].chunk(2, 1)
        y = F.silu(self.block1(x) * (1 + scale) + shift)
        return F.silu(self.block2(y)) + self.res_conv(x)


class Attention(nn.Module):
    """Linear attention, or full attention in the middle of the network."""

    def __init__(self, width: int, full: bool) -> None:
        super().__init__()
        self.full = full
        self.to_qkv = nn.Conv2d(width, 3 * HEADS * HEAD_WIDTH, 1, bias=False)
        out = nn.Conv2d(HEADS * HEAD_WIDTH, width, 1)
        self.to_out = out if full else nn.Sequential(out, ChannelNorm(width))

    def forward(self, x: Tensor) -> Tensor:
        n, _, height, width = x.shape
        q, k, v = self.to_qkv(x).reshape(n, 3, HEADS, HEAD_WIDTH, -1).unbind(1)
        if self.full:
            logits = 10 * F.normalize(q, dim=-1).mT @ F.normalize(k, dim=-1)
            out = v @ logits.softmax(-1).mT
        else:
            context = (v / (height * width)) @ k.softmax(-1).mT
            out = context @ (q.softmax(-2) * HEAD_WIDTH**-0.5)
        return self.to_out(out.reshape(n, -1, height, width))


class Attend(nn.Module):
    def __init__(self, width: int, full: bool = False) -> None:
        super().__init__()
        self.fn = nn.ModuleDict({"fn": Attention(width, full), "norm": ChannelNorm(width)})

    def forward(self, x: Tensor) -> Tensor:
        return x + self.fn["fn"](self.fn["norm"](x))


class OfficialUNet(nn.Module):
    """The 143-million-parameter network of DifFIQA's ``diff_pretrain.pt``."""

    def __init__(self) -> None:
        super().__init__()
        self.init_conv = nn.Conv2d(3, 128, 7, padding=3)
        self.time_mlp = nn.Sequential(
            TimeWaves(), nn.Linear(128, TIME_WIDTH), nn.GELU(), nn.Linear(TIME_WIDTH, TIME_WIDTH)
        )
        self.downs: Any = nn.ModuleList()
        self.ups: Any = nn.ModuleList()
        for level, (a, b) in enumerate(LEVELS):
            down = nn.Conv2d(a, b, 4, 2, 1) if level < 3 else nn.Conv2d(a, b, 3, padding=1)
            up: nn.Module = nn.Conv2d(b, a, 3, padding=1)
            if level:
                up = nn.Sequential(nn.Upsample(scale_factor=2), up)
            self.downs.append(nn.ModuleList([Res(a, a), Res(a, a), Attend(a), down]))
            self.ups.insert(0, nn.ModuleList([Res(a + b, b), Res(a + b, b), Attend(b), up]))
        self.mid_block1, self.mid_block2 = Res(1024, 1024), Res(1024, 1024)
        self.mid_attn = Attend(1024, full=True)
        self.final_res_block = Res(256, 128)
        self.final_conv = nn.Conv2d(128, 3, 1)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        time = self.time_mlp(t)
        x = self.init_conv(x)
        skips = [x]
        for first, second, attend, down in self.downs:
            skips.append(x := first(x, time))
            skips.append(x := attend(second(x, time)))
            x = down(x)
        x = self.mid_block2(self.mid_attn(self.mid_block1(x, time)), time)
        for first, second, attend, up in self.ups:
            x = first(torch.cat([x, skips.pop()], 1), time)
            x = up(attend(second(torch.cat([x, skips.pop()], 1), time)))
        return self.final_conv(self.final_res_block(torch.cat([x, skips.pop()], 1), time))


class SmallUNet(nn.Module):
    """diffusers' ``UNet2DModel``, sized to train in minutes on a CPU.

    It works on 2 x 2 pixel blocks, and learns a correction to its input that starts at zero:
    a short run could not even learn to copy the image.
    """

    def __init__(self, widths: list[int]) -> None:
        from diffusers import UNet2DModel  # seconds to import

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
        correction = F.pixel_shuffle(self.unet(F.pixel_unshuffle(x, 2), t).sample, 2)
        # The fault to remove grows with t, and so does the scale of the correction.
        return x + correction * (0.02 + 0.002 * t).view(-1, 1, 1, 1)


def build_unet(widths: list[int] | None) -> nn.Module:
    """A small UNet of these widths, or the official one."""
    return SmallUNet(widths) if widths else OfficialUNet()


def scheduler() -> Any:
    """DifFIQA's cosine schedule of 1,000 steps, walked back one step at a time."""
    from diffusers import DDIMScheduler

    steps = DDIMScheduler(beta_schedule="squaredcos_cap_v2", prediction_type="sample")
    steps.set_timesteps(1000)
    return steps


def restore(unet: nn.Module, steps: Any, noisy: Tensor, start: int, noise: Tensor) -> Tensor:
    """Walks from step ``start`` down to a clean image; ``noise`` holds ``start`` fresh draws."""
    for t in range(start, -1, -1):
        clean = unet(noisy, torch.full((len(noisy),), t, device=noisy.device)).clamp(-1, 1)
        if t:
            noisy = steps.step(clean, t, noisy, eta=1.0, variance_noise=noise[t - 1]).prev_sample
    return clean
