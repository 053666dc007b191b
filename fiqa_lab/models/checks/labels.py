"""Checks the result of a labeller, the function that computes each training face's label."""

import numpy as np

from fiqa_lab.errors import UserError
from fiqa_lab.models.checks.values import describe_value

LARGEST_LABEL = float(np.finfo(np.float32).max)  # a batch holds its labels as 32-bit floats


def checked_labels(result: object, held_out: np.ndarray) -> np.ndarray:
    """Returns a labeller's result as floats, ``[N]``, in which NaN means that a row has no label.

    Args:
        result: What the labeller returned.
        held_out: Whether each of the N rows is kept out of training, ``[N]``.

    Raises:
        UserError: If the result is not one number for each row, or nothing can be learnt from it.
    """
    count = len(held_out)
    expected = f"It must return one number for each of the {count:,} examples, [{count}]."
    try:
        labels = np.asarray(result, float).copy()  # It may be one of the read-only arrays.
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(
            f"The labeller returned {describe_value(result)}, which cannot be read as numbers "
            f"({error}). {expected}"
        ) from error
    if labels.shape != (count,):
        returned = describe_value(labels if labels.ndim else result)
        raise UserError(
            f"The labeller returned {returned}. {expected} Those include the held-out people's "
            "images and any degraded views. Give NaN to an example that has no label."
        )

    infinite = np.abs(labels) > LARGEST_LABEL
    if infinite.any():
        raise UserError(
            f"The labeller gave infinite labels to {infinite.sum():,} of the {count:,} examples, "
            f"first in row {infinite.argmax()}. Look in it for a division by zero or the logarithm "
            "of zero. Give NaN to an example that has no label."
        )
    training_labels = labels[~held_out & ~np.isnan(labels)]
    if not len(training_labels):
        raise UserError(
            "The labeller gave NaN, which means no label, to every training example. So there is "
            "nothing to learn. One NaN in a mean or a sum is enough to make all the labels NaN."
        )
    if not np.ptp(training_labels):
        raise UserError(
            "The labels do not vary, so there is nothing to learn: the labeller gave "
            f"{training_labels[0]:g} to every training example that has a label."
        )
    return labels


def missing_label_notes(labels: np.ndarray, held_out: np.ndarray) -> list[str]:
    """Returns a note that counts the examples without a label, if any of them is for training."""
    missing = np.isnan(labels)
    if not missing[~held_out].any():
        return []
    return [
        f"The labeller gave NaN, which means no label, to {missing.sum():,} of the "
        f"{len(labels):,} examples. That leaves {np.sum(~missing & ~held_out):,} with a label to "
        "train on."
    ]
