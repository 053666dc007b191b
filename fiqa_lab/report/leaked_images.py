"""The caution that a model's figures may be too good, because its held-out people were not new.

A training measures its model on people who are held out of it. An image of theirs has *leaked* if
it helped to train a network on which the model builds: a teacher (a quality method that it
imitates), a recogniser (a face recognition network), or its starting weights.
"""

from collections.abc import Mapping
from typing import Any

from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.store.files import packaged_folder

#: The key of a checkpoint's provenance that counts the leaked images, from checkpoint format 3 on.
LEAKED_IMAGES = "leaked_images"


def leak_caution(content: Mapping[str, Any]) -> str | None:
    """Returns the caution for a checkpoint's content, or ``None`` if it needs none."""
    if not content["held_out"]:
        return None
    leaked = content["provenance"].get(LEAKED_IMAGES)
    if leaked:
        finding = f"were trained on {leaked:,} of the held-out images"
    elif leaked is None and _builds_on_trained_network(content):
        finding = "may have been trained on the held-out images (its checkpoint is too old to say)"
    else:
        return None
    return (
        f"Its teacher, recogniser or starting weights {finding}, so these figures may be too good. "
        "Measure the model on other people with 'eval'."
    )


def _builds_on_trained_network(content: Mapping[str, Any]) -> bool:
    """Returns whether a training used weights that fiqa_lab had trained, bundled ones included."""
    if not (content["record"] and content["recipe"]):
        return False
    bundled = {sha256(path) for path in packaged_folder("checkpoints").glob("*.ckpt")}
    for key, part in content["record"]["parts"].items():
        # A recipe replaces the hash of such weights by that of their own recipe, if they have one.
        if part["files"] != content["recipe"]["record"]["parts"][key]["files"]:
            return True
        if bundled.intersection(part["files"].values()):
            return True
    return False
