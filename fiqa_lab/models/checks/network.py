"""Tries a backbone or a head that is not fiqa_lab's on random faces, and names what is wrong.

The *backbone* turns faces into feature maps, and those into embeddings. The *head* turns the two
into one score for each face.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fiqa_lab.errors import UserError
from fiqa_lab.models.checks.values import describe_value
from fiqa_lab.nets.engine import Engine
from fiqa_lab.nets.network import Network
from fiqa_lab.process.users_code import describe_error

#: The numbers of faces to try. A single face finds a ``squeeze()`` that drops the batch dimension.
TRIAL_BATCH_SIZES = (3, 1)
#: Rounding may change an output by this share of the batch's largest one, plus the absolute amount.
RELATIVE_ROUNDING = 1e-3
ABSOLUTE_ROUNDING = 1e-5
TRIAL_WEIGHT_STD = 0.1  # of the random values that stand in for weights that start at zero
#: Where the ONNX exporter's message turns from the cause to text for PyTorch's developers.
EXPORTERS_ASIDE = re.compile(r"\n|Please feel free|\[Caused by")


def require_working_backbone(network: Network) -> None:
    """Raises ``UserError`` unless the backbone gives feature maps and embeddings for each face."""
    name = f"The backbone {network.module_specs['backbone']['name']}"
    if not isinstance(getattr(network.backbone, "module", network.backbone), nn.Module):
        raise UserError(f"{name} must be a subclass of torch.nn.Module.")
    for count in TRIAL_BATCH_SIZES:
        faces = network.preprocess(_random_faces(network, count))
        given = f"faces of shape {list(faces.shape)}"
        with _reporting_failure(name, given):
            features = network.eval().backbone.trunk(faces)
        if not (_has_rows(features, count) and features.ndim >= 2):
            raise UserError(
                f"{name} returned {describe_value(features)} for {given}. It must return one "
                f"tensor of floats: vectors, [{count}, D], or feature maps, [{count}, C, H, W]."
            )
        with _reporting_failure(name, f"feature maps of shape {list(features.shape)}"):
            embeddings = network.backbone.tail(features)
        if not (_has_rows(embeddings, count) and embeddings.ndim == 2):
            raise UserError(
                f"{name} returned {describe_value(embeddings)} from its method tail. That must "
                f"return one embedding for each face, [{count}, D]."
            )
        _require_finite(name, features, embeddings)
    faces = _unlike_faces(network)
    _require_independent_faces(name, network.backbone, lambda x: network.embed(x)[1], faces)


def require_working_head(network: Network) -> None:
    """Raises ``UserError`` unless the head gives each face a score that can be learnt."""
    name = f"The head {network.module_specs['head']['name']}"
    if not isinstance(network.head, nn.Module):
        raise UserError(f"{name} must be a subclass of torch.nn.Module.")
    for count in TRIAL_BATCH_SIZES:
        outputs = network.eval().embed(_random_faces(network, count))
        features, embeddings = (output.detach().requires_grad_().clone() for output in outputs)
        given = (
            f"its two arguments, the feature maps, {list(features.shape)}, and the embeddings, "
            f"{list(embeddings.shape)}"
        )
        with _reporting_failure(name, given):
            scores = network.head(features, embeddings)
        is_floats = isinstance(scores, Tensor) and scores.is_floating_point()
        if not is_floats or scores.numel() != count:
            raise UserError(
                f"{name} returned {describe_value(scores)} for a batch of {count}. It must return "
                f"one score for each face, as a tensor of floats of shape [{count}]. For further "
                "outputs, give your Model a second head: see docs/extending.md."
            )
        _require_finite(name, scores)
        if not scores.requires_grad:
            raise UserError(
                f"{name} returned scores without a gradient, so nothing could learn. Look in it "
                "for detach(), item(), numpy() or torch.no_grad()."
            )
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        outputs = network.embed(_unlike_faces(network))
    _require_independent_faces(name, network.head, network.head, *outputs)


@torch.no_grad()
def _require_independent_faces(
    name: str, module: nn.Module, run: Callable[..., Tensor], *inputs: Tensor
) -> None:
    """Raises ``UserError`` if a face's output is not the same alone as in a batch.

    Args:
        name: Starts the message.
        module: The backbone or the head, in evaluation mode.
        run: Runs it.
        *inputs: The arguments of ``run``, each with a row for each face.
    """
    count = len(inputs[0])
    with torch.random.fork_rng(devices=[]), _without_zero_weights(module):
        together = run(*(tensor.clone() for tensor in inputs)).reshape(count, -1)
        alone = [run(*(tensor[[row]] for tensor in inputs)).flatten() for row in range(count)]
    difference = (together - torch.stack(alone)).abs().max()
    if difference > RELATIVE_ROUNDING * together.abs().max() + ABSOLUTE_ROUNDING:
        raise UserError(
            f"{name} gives a face one output alone, and another in a batch, so a score would "
            "depend on the faces that happen to be scored with it.\nLook in it for an operation "
            "along dimension 0, such as softmax(0) or mean(0), or over the whole tensor, such as "
            "max(). Other causes are batch norm without running statistics, attention without "
            "batch_first=True, and random numbers that are drawn in evaluation mode."
        )


@contextmanager
def _without_zero_weights(module: nn.Module) -> Iterator[None]:
    """Gives random values, for a while, to the tensors of weights that are all zero.

    A layer that starts at zero would hide whatever the layers before it do.
    """
    rng = torch.Generator().manual_seed(0)
    zeros = [
        weights
        for weights in module.parameters()
        if weights.is_floating_point() and not weights.any()
    ]
    try:
        for weights in zeros:
            weights.normal_(std=TRIAL_WEIGHT_STD, generator=rng)
        yield
    finally:
        for weights in zeros:
            weights.zero_()


def require_exportable(network: Network) -> None:
    """Raises ``UserError`` unless the network gives the same output once exported to ONNX.

    A trained network is run through ONNX to score faces. If that cannot work, the user should be
    told before the training, not after it.
    """
    faces = _random_faces(network, TRIAL_BATCH_SIZES[0])
    try:
        (exported,) = Engine(network, network.size)(faces)
        torch.testing.assert_close(exported, network(faces).detach(), atol=1e-3, rtol=1e-2)
    except Exception as error:  # the exporter and onnxruntime fail in many ways
        reason = EXPORTERS_ASIDE.split(str(error).strip())[0].strip()
        advice = (
            "Look for a Python loop over the batch, an 'if' on a tensor's values, random numbers, "
            "or an operation that ONNX lacks."
        )
        if re.search("adaptive.*pool", reason):
            advice = (
                "Adaptive pooling exports only if the size of its output divides that of its "
                "input. Pool to such a size, as 1 always is, or use nn.AvgPool2d or nn.MaxPool2d."
            )
        raise UserError(
            "This network works in PyTorch, but does not export to ONNX with a free batch size, "
            f"which scoring needs: {reason}\n{advice}"
        ) from error


def _random_faces(network: Network, count: int) -> Tensor:
    """Returns random images of the network's size, without drawing from PyTorch's generator."""
    rng = torch.Generator().manual_seed(0)
    return torch.rand(count, 3, network.size, network.size, generator=rng)


def _unlike_faces(network: Network) -> Tensor:
    """Returns a red, a green and a blue random image. Plain noise all looks alike to a network."""
    return _random_faces(network, 3) * torch.eye(3)[:, :, None, None]


def _has_rows(output: object, count: int) -> bool:
    """Returns whether an output is a tensor of floats with ``count`` rows."""
    return (
        isinstance(output, Tensor) and output.is_floating_point() and output.shape[:1] == (count,)
    )


def _require_finite(name: str, *outputs: Tensor) -> None:
    if not all(output.isfinite().all() for output in outputs):
        raise UserError(
            f"{name} returned NaN or infinite values for random faces, before any training. Look "
            "in it for a division by zero, or the logarithm or root of a negative number."
        )


@contextmanager
def _reporting_failure(name: str, given: str) -> Iterator[None]:
    """Turns an exception into a ``UserError`` that says what failed, on what input, and where."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{name} failed on {given}:\n{describe_error(error)}") from error
