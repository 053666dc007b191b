"""Chooses between a GPU and the CPU, by adjusting the settings of PyTorch Lightning's Trainer.

With ``trainer.accelerator=auto``, a GPU that cannot be used is passed over for the CPU. That needs
a check of our own, because Lightning takes any GPU that the driver lists, even one that PyTorch
cannot use. ``torch.cuda.is_available()`` is no help: once Lightning is imported, it too only asks
whether the driver lists a GPU.

Lightning takes seconds to import, so it is imported here only on a machine with a GPU.
"""

import os
import re
from collections.abc import MutableMapping
from typing import Any

import torch

from fiqa_lab.errors import UserError

#: The arguments of Lightning's Trainer, such as ``accelerator`` and ``devices``.
TrainerSettings = MutableMapping[str, Any]


def choose_accelerator(trainer: TrainerSettings) -> str | None:
    """Sets ``trainer["accelerator"]`` to ``cpu`` if ``auto`` would take a GPU that cannot be used.

    Returns:
        A line that tells the user why a GPU was passed over, if one was.

    Raises:
        UserError: If the settings ask for a GPU, and it is missing or cannot be used.
    """
    accelerator = trainer.get("accelerator", "auto")
    if accelerator in ("auto", "gpu", "mps") and _has_apple_gpu():
        return None  # MPS is Apple's GPU, which needs none of the checks below.
    if accelerator == "mps":
        raise _refusal("trainer.accelerator", "PyTorch finds no Apple GPU")
    if accelerator not in ("auto", "gpu", "cuda"):
        return None  # The user chose other hardware, such as the CPU.

    request = _setting_that_asks_for_a_gpu(trainer)
    if not torch.cuda.device_count():
        if request:
            raise _refusal(request, f"PyTorch {torch.__version__} finds none")
        return None
    problem = _driver_problem() or _card_problem(trainer["devices"])
    if not problem:
        return None
    if request:
        raise _refusal(request, problem)
    trainer["accelerator"] = "cpu"
    return f"Using the CPU, because {problem}."


def keep_off_a_broken_driver() -> None:
    """Makes ``torch.cuda.is_available()`` return ``False`` if the GPU's driver does not work.

    Importing Lightning sets the environment variable ``PYTORCH_NVML_BASED_CUDA_CHECK`` to 1. With
    that value, ``is_available()`` only counts the cards, and says ``True`` despite a broken driver.
    Lightning's training loop and PyTorch's Adam would believe it, start CUDA and crash, even in a
    run on the CPU. So the variable is set back to 0.
    """
    if torch.cuda.device_count():
        import pytorch_lightning  # noqa: F401  (now, or a later import would set the variable again)
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"


def _has_apple_gpu() -> bool:
    """Returns whether Lightning would use Apple's GPU."""
    if not torch.backends.mps.is_available():
        return False
    from pytorch_lightning.accelerators import MPSAccelerator

    return MPSAccelerator.is_available()


def _setting_that_asks_for_a_gpu(trainer: TrainerSettings) -> str | None:
    """Returns the name of the setting by which the user demands a GPU, if there is one.

    ``trainer.devices`` demands one if it is ``-1`` (all GPUs) or a list such as ``[0,2]``. A plain
    count such as ``2`` does not, since it could also mean two processes on the CPU.
    """
    if trainer.get("accelerator", "auto") != "auto":
        return "trainer.accelerator"
    devices = str(trainer["devices"])
    return None if devices == "auto" or devices.isdecimal() else "trainer.devices"


def _refusal(setting: str, problem: str) -> UserError:
    return UserError(
        f"{setting} asks for a GPU, but {problem}.\nTo run on the CPU, leave {setting} out."
    )


def _driver_problem() -> str | None:
    """Returns the reason why CUDA cannot start, or ``None`` if it can."""
    try:
        torch.cuda.get_device_capability(0)  # starts CUDA, but runs nothing on the card
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        first_sentence = re.split(r"\.\s|\n", str(error))[0].rstrip(".")
        return f"PyTorch {torch.__version__} cannot start CUDA: {first_sentence}"
    return None


def _card_problem(devices: int | str | list[int]) -> str | None:
    """Returns why one of the chosen cards cannot run PyTorch, or ``None`` if all of them can."""
    from pytorch_lightning.accelerators import CUDAAccelerator
    from pytorch_lightning.utilities.exceptions import MisconfigurationException

    try:
        cards = CUDAAccelerator.parse_devices(-1 if devices == "auto" else devices)
    except MisconfigurationException as error:
        count = torch.cuda.device_count()
        raise UserError(
            f"trainer.devices is {devices}, but PyTorch finds {count} GPU(s), numbered from 0."
        ) from error
    for card in cards or ():
        major, minor = torch.cuda.get_device_capability(card)
        if not _has_kernels(major, minor):
            return (
                f"PyTorch {torch.__version__} has no kernels for the "
                f"{torch.cuda.get_device_name(card)} (compute capability {major}.{minor})"
            )
    return None


def _has_kernels(major: int, minor: int) -> bool:
    """Returns whether this build of PyTorch runs on a card of compute capability major.minor.

    The compute capability is NVIDIA's version number of a card's design. PyTorch lists the versions
    that it was compiled for. ``sm_86`` in that list covers cards from 8.6 to 8.9, and
    ``compute_86`` covers 8.6 and all later ones. A build for AMD's cards lists neither form, and is
    assumed to work.
    """
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for kind, built_major, built_minor in builds:
        new_enough = (major, minor) >= (int(built_major), int(built_minor))
        if new_enough and (kind == "compute" or major == int(built_major)):
            return True
    return not builds
