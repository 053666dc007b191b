"""Reading weight files safely and strictly, and the format of the models trained here."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from fiqa_lab.errors import UserError, first_few
from fiqa_lab.formats.checkpoint import FORMAT, FORMAT_KEY, upgraded
from fiqa_lab.nets.backbone import State
from fiqa_lab.nets.network import Network, OwnClasses

HASH_BYTES = 8
PACKED = "._packed_params._packed_params"
#: PyTorch cannot list the classes that a file of its older format names.
OLD_CALLBACK = "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"


class _Named:
    """Stands for a class that a file only names, as Lightning 1.4 keys its callbacks by theirs."""

    def __new__(cls, *arguments: Any) -> "_Named":
        raise TypeError("only tensors and plain values are read")


def read(path: Path) -> Any:
    """A file's tensors and plain values, on the CPU. Pickled code is refused, never run."""
    try:
        names = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        with safe_globals([(_Named, name) for name in (*names, OLD_CALLBACK)]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the loader raises whatever a foreign file happens to cause
        raise UserError(
            f"{path} is not a weights file that can be read safely: it is damaged, of another "
            "kind, or holds Python objects besides tensors. Download or save it again."
        ) from error
    return upgraded(content, path) if is_ours(content) else content


def is_ours(content: Any) -> bool:
    return isinstance(content, Mapping) and FORMAT_KEY in content


def tensors(content: Any, inside: str = "state_dict") -> State:
    """A published file's state dict, without the prefix that data-parallel training adds."""
    content = content.get(inside, content) if isinstance(content, Mapping) else {}
    state = {k: v for k, v in content.items() if torch.is_tensor(v)}
    for key in (key for key in content if str(key).endswith(PACKED)):  # an 8-bit linear layer
        layer, (weight, bias) = key.removesuffix(PACKED), content[key]
        state |= {f"{layer}.weight": weight.dequantize(), f"{layer}.bias": bias}
        del state[f"{layer}.scale"], state[f"{layer}.zero_point"]
    return {key.removeprefix("module."): value for key, value in state.items()}


def load_strictly(module: nn.Module, state: State, path: Path, what: str) -> None:
    """Loads every tensor or none. Only batch norm's step counters may be absent."""
    expected = module.state_dict()
    state = {k: v for k, v in expected.items() if k.endswith("num_batches_tracked")} | state
    faults = {
        "missing": [key for key in expected if key not in state],
        "unexpected": [key for key in state if key not in expected],
        "wrong shape": [k for k, v in expected.items() if k in state and state[k].shape != v.shape],
    }
    if any(faults.values()):
        details = "; ".join(
            f"{kind}: {first_few(keys, 2)}" for kind, keys in faults.items() if keys
        )
        raise UserError(f"{path} does not hold the weights of {what} ({details}).")
    module.load_state_dict(state)
    module.eval().requires_grad_(False)


def short_hashes(digests: list[bytes]) -> np.ndarray:
    """Content hashes cut to a size that tells images apart, and holds nothing else of them."""
    return np.frombuffer(b"".join(d[:HASH_BYTES] for d in digests), dtype="<i8")


def save(path: Path, *, trained_on: np.ndarray, **fields: Any) -> None:
    hashes = torch.from_numpy(np.unique(trained_on))
    file = io.BytesIO()  # PyTorch's own writer hides why a write failed
    torch.save({FORMAT_KEY: FORMAT, "trained_on": hashes, **fields}, file)
    path.write_bytes(file.getbuffer())


def network(content: Mapping[str, Any], path: Path, own_classes: OwnClasses | None) -> Network:
    """Rebuilds the network of a checkpoint trained here."""
    if "backbone" not in content["architecture"]:
        raise UserError(f"{path} holds a {content['model']} model, which is for scorer=diffiqa.")
    built = Network(**content["architecture"], own_classes=own_classes)
    load_strictly(built, content["state_dict"], path, content["model"])
    return built
