"""Checks a user's own loss: that it is one number, has a gradient, and pairs up the right values.

One mistake raises no error in PyTorch. A column of shape ``[B, 1]`` minus a vector of shape ``[B]``
is *broadcast* to ``[B, B]``, which compares every face's score with every face's label. The network
then learns to predict the mean label for everyone. ``BroadcastWatch`` finds that.
"""

import copy
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fiqa_lab.errors import UserError
from fiqa_lab.models.checks.values import describe_value
from fiqa_lab.process.users_code import PACKAGE_FOLDER, running_users_code

TORCH_FOLDER = Path(torch.__file__).parent
#: The made-up scores and labels lie in this range, in which the usual losses are all defined.
TRIAL_RANGE = (0.1, 0.9)
NAN_ADVICE = (
    "Look in the loss for a division by zero, or the logarithm or root of zero or of a negative "
    "number."
)


class BroadcastWatch(TorchFunctionMode):
    """A context in which the user's code must not combine shapes ``[B, 1]`` and ``[B]``.

    A vector may be combined with itself in that way, as in ``scores[:, None] - scores``, which is
    the usual way to compare all pairs. So may two vectors of which the second is ``[1, B]``.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.is_floating_point():
            tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
            # PyTorch's loss functions average the ``[B, B]`` values before they return.
            is_loss = getattr(func, "__name__", "").endswith("_loss")
            for column, vector in permutations(tensors, 2):
                if _are_crossed(column, vector) and (is_loss or result.shape == 2 * vector.shape):
                    _refuse_broadcast(len(vector))
        return result


def _are_crossed(column: Tensor, vector: Tensor) -> bool:
    """Returns whether the shapes are ``[B, 1]`` and ``[B]``, and the values are different ones."""
    if vector.ndim != 1 or len(vector) < 2 or column.shape != (len(vector), 1):
        return False
    return not torch.allclose(column[:, 0].float(), vector.float(), 0, 0, equal_nan=True)


def _refuse_broadcast(count: int) -> None:
    """Raises ``UserError`` with the line that called PyTorch, unless that line is fiqa_lab's."""
    caller = next(
        frame
        for frame in reversed(traceback.extract_stack())
        if frame.filename != __file__ and not Path(frame.filename).is_relative_to(TORCH_FOLDER)
    )
    if not Path(caller.filename).is_relative_to(PACKAGE_FOLDER):
        raise UserError(
            f"Your code combines a tensor of shape [{count}, 1] with one of shape [{count}]. "
            f"PyTorch broadcasts them to [{count}, {count}], which pairs each face with all:\n"
            f"{''.join(traceback.format_list([caller]))}"
            "Make both [B], as with column[:, 0]. If you do mean all pairs, write vector[None, :]."
        )


def require_scalar(loss: object) -> None:
    """Raises ``UserError`` unless a model's loss is one floating-point number in a tensor."""
    if not (isinstance(loss, Tensor) and loss.is_floating_point() and loss.numel() == 1):
        raise UserError(
            f"The model's method loss returned {describe_value(loss)}. It must return a scalar "
            "tensor of floats, the mean over the batch, as from errors.mean()."
        )


def require_gradient(loss: Tensor) -> None:
    """Raises ``UserError`` unless a loss has a gradient."""
    if not loss.requires_grad:
        raise UserError(
            "The loss has no gradient, so nothing could learn. It must be computed from the "
            "network's output, without detach(), item(), numpy(), torch.tensor() or a comparison "
            "such as '>' on the way."
        )


def require_working_criterion(criterion: Callable[[Tensor, Tensor], Tensor], count: int) -> None:
    """Tries a function of scores and labels on made-up ones, and raises ``UserError`` if it fails.

    Args:
        criterion: The function. A copy is tried, as it may be an object that keeps a state.
        count: The number of scores to give it.
    """
    rng = torch.Generator().manual_seed(0)
    scores = torch.empty(count).uniform_(*TRIAL_RANGE, generator=rng).requires_grad_()
    labels = torch.empty(count).uniform_(*TRIAL_RANGE, generator=rng)
    # A loss may rightly object to made-up values. It is checked again on the first real batch.
    with running_users_code("The loss"), suppress(AssertionError, ValueError), BroadcastWatch():
        loss = copy.deepcopy(criterion)(scores.clone(), labels)
        if not (isinstance(loss, Tensor) and loss.is_floating_point()):
            raise UserError(
                f"The loss returned {describe_value(loss)}. It must return a tensor of floats that "
                "is computed from the scores: a scalar, or one value for each face."
            )
        require_gradient(loss)


def is_learnable(model: nn.Module, compute_loss: Callable[[], Tensor]) -> bool:
    """Returns whether a loss and its gradients are finite, and leaves the model as it was.

    Args:
        model: The module whose parameters the loss depends on.
        compute_loss: Computes the loss.
    """
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gpus = {parameter.device for parameter in parameters if parameter.is_cuda}
    with torch.random.fork_rng(gpus):
        loss = compute_loss()
    require_gradient(loss)
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True, retain_graph=True)
    for buffer, before in buffers:  # such as the running statistics of batch norm
        buffer.copy_(before)
    return all_finite([loss, *gradients])


def all_finite(tensors: Iterable[Tensor | None]) -> bool:
    """Returns whether none of the tensors holds a NaN or an infinite value."""
    return all(tensor.isfinite().all() for tensor in tensors if tensor is not None)


def missing_labels_error(labels: np.ndarray) -> UserError:
    """Returns the error for a loss that fails on NaN labels, given every row's label, ``[N]``."""
    missing = np.isnan(labels)
    if missing.all():
        return UserError(
            "The loss reads the labels, but they are all NaN, as this model has no labeller. Name "
            "one in its YAML file, as in 'labeller: mine.labels'."
        )
    return UserError(
        f"The labeller gave NaN, which means no label, to {missing.sum():,} of the "
        f"{len(labels):,} examples. Such a label makes your loss or its gradient NaN.\n"
        "To leave those examples out, set needs_labels = True in your model's class, and only "
        "narrow self.usable, with &=. Or let the loss pick the others before any arithmetic, as in "
        "scores[known] - labels[known]. It must do that for any label that it looks up itself, "
        "such as a mate's."
    )
