"""Finds the weights of a model that get a gradient, but that no optimiser would ever change.

PyTorch knows only the layers that are a module's attributes, or are in containers of its own such
as ``nn.ModuleList``. A layer in a plain Python list runs, but is neither trained nor saved.
"""

from collections.abc import Iterable, Iterator, Mapping

from torch import Tensor, nn
from torch.optim import Optimizer

from fiqa_lab.errors import UserError, first_few

NAMES_LISTED = 4  # in one message


def check_optimised(model: nn.Module, optimizers: Iterable[Optimizer]) -> str | None:
    """Checks, after a backward pass, that each tensor with a gradient is in an optimiser.

    Returns:
        A note on any tensors that may have been left out on purpose, as by a model that makes its
        own optimiser.

    Raises:
        UserError: If a parameter is left out that PyTorch does not know to be the model's.
    """
    optimised = {
        tensor
        for optimizer in optimizers
        for group in optimizer.param_groups
        for tensor in group["params"]
    }
    left_out: dict[Tensor, str] = {}
    for name, tensor in _tensors_in(model, "self", set()):
        if tensor.is_leaf and tensor.grad is not None and tensor not in optimised:
            left_out.setdefault(tensor, name)
    registered = set(model.parameters())
    hidden = [
        name
        for tensor, name in left_out.items()
        if isinstance(tensor, nn.Parameter) and tensor not in registered
    ]
    if hidden:
        raise UserError(
            "These parameters get a gradient, but would never learn, as they are not in the "
            f"optimiser: {first_few(hidden, NAMES_LISTED)}.\nPyTorch does not look into a plain "
            "list, tuple or dictionary. Use nn.ModuleList, nn.ModuleDict or nn.ParameterList. If "
            "they are meant to stay as they are, call requires_grad_(False) on them."
        )
    if not left_out:
        return None
    return (
        "These tensors get a gradient, but will not learn, as they are not in the optimiser: "
        f"{first_few(left_out.values(), NAMES_LISTED)}. A tensor that should learn must be an "
        "nn.Parameter, and your own configure_optimizers, if any, must include it."
    )


def _tensors_in(value: object, name: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    """Yields each tensor in a module or a plain container, with the expression that gives it.

    A module in evaluation mode is skipped, since that marks a fixed network, such as a teacher.
    """
    if isinstance(value, Tensor):
        yield name, value
        return
    if not isinstance(value, nn.Module | Mapping | list | tuple) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, nn.Module):
        attributes = {**value._parameters, **value._modules, **vars(value)}
        for key, item in attributes.items() if value.training else ():
            if key not in ("_parameters", "_modules"):
                yield from _tensors_in(item, f"{name}.{key}", seen)
    else:
        for index, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(item, f"{name}[{index!r}]", seen)
