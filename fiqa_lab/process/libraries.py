"""Tells whether PyTorch is in use, so that work which needs none does not import it.

Importing PyTorch and Lightning takes several seconds and most of a gigabyte. With the default
scorer, a few photographs are scored without either.
"""

import sys


def is_torch_imported() -> bool:
    """Returns whether this process has imported PyTorch. If not, it has no settings to respect."""
    return "torch" in sys.modules


def is_lightning_imported() -> bool:
    """Returns whether this process has imported PyTorch Lightning."""
    return "pytorch_lightning" in sys.modules
