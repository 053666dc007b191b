"""Writes a trained model's checkpoint, with the facts about how it was made.

Besides the weights, the checkpoint holds the model's validation results, measured on people who
were held out from training, and short hashes of all the images that it learnt from. By those
hashes, ``eval`` can refuse to measure the model on images that it has seen. If nobody was held out,
it holds no validation results, and its percentiles are those of training faces, and say so.

A model also learns indirectly from the images that other networks were trained on. Those networks
are its recognisers (the face recognition networks whose outputs it learnt from), its teachers (the
quality methods that it imitates), and any checkpoint from which its weights were initialised.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fiqa_lab.core.aligner import DATASET_ALIGNERS
from fiqa_lab.core.calibration import reference_set
from fiqa_lab.models.model import Model
from fiqa_lab.models.shared.method import Method
from fiqa_lab.store import checkpoint
from fiqa_lab.store.history import short_hashes

#: If nobody was held out, a model's own figures are stored under this key of its provenance.
TRAINING_FIGURES = "figures_on_training_faces"


@torch.no_grad()
def save_model(
    method: Method, model: Model, provenance: dict[str, Any], path: Path, **fields: object
) -> None:
    """Measures a trained model, and writes the checkpoint that ``eval`` and ``score`` load.

    Args:
        method: The recipe that was followed, with its name, recognisers, teachers and aligner.
        model: The trained model, with the weights of its best epoch.
        provenance: The result of ``training_provenance``, and the data set's name as ``dataset``.
        path: The file to write. If the model saves sample pictures of faces, they go into the
            folder ``faces`` beside it.
        **fields: Further entries of the checkpoint.
    """
    model.finish_network()
    examples = model.examples
    has_held_out = examples.held_out.any()
    metrics = model.final_figures(path.parent / "faces")  # numbers by name, for most models none
    metrics = {name: float(value) for name, value in metrics.items()}
    if not has_held_out:  # These figures must not pass for those of people whom it has not seen.
        provenance = provenance | {TRAINING_FIGURES: metrics}
        metrics = {}
    # The validation faces' scores are stored, so that a new face's score can be given a percentile.
    reference = None
    if model.is_scorer:
        if (examples.held_out & examples.has_mate).any():  # Errors need same-person pairs.
            scores, measured = model.evaluate_held_out()
            # ``auc_n`` is the average rate of recognition errors while the lowest-scored faces are
            # discarded, divided by the rate at the start. Below 1, the scores help.
            metrics["auc_n"] = float(measured["auc_n"])
        else:
            _, scores = model.validation_outputs()
        # If the run trained on several data sets, these faces are all from the first.
        dataset = examples.dataset_names[0] if examples.dataset_names else provenance["dataset"]
        whose = "of held-out people" if has_held_out else "that it was trained on,"
        description = f"{len(scores):,} faces {whose} in {dataset}"
        reference = reference_set(description, scores.cpu().numpy())

    # The checkpoint names the aligner with which new photographs should be cropped.
    aligner: str | None = method.aligner.name
    if aligner in DATASET_ALIGNERS:  # these say nothing of how to crop a new photograph
        # The aligner that the recogniser was made for is the best guess.
        aligner = method.recognizers[0].native if method.recognizers else None
    own_images = short_hashes(examples.crops.table.file_hashes)
    checkpoint.save(
        path,
        trained_on=np.concatenate([own_images, _images_seen_indirectly(method)]),
        model=method.name,
        architecture=model.network_spec,
        state_dict=_stored_weights(model),
        aligner=aligner,
        reference=reference,
        provenance=provenance,
        held_out=metrics,
        **fields,
    )


def _stored_weights(model: Model) -> dict[str, Tensor]:
    """Returns the network's weights on the CPU. The setting ``half`` makes the matrices 16-bit."""
    weights = {}
    for name, tensor in model.network.state_dict().items():
        weights[name] = tensor.cpu().contiguous()
        if model.architecture.half and tensor.ndim > 1:
            weights[name] = weights[name].half()
    return weights


def _images_seen_indirectly(method: Method) -> np.ndarray:
    """Returns the hashes of the images behind the recognisers, teachers and initial weights."""
    scorers = [teacher.scorer for teacher in method.teachers]
    their_recognizers = [scorer.recognizer for scorer in scorers if scorer.recognizer]
    histories = [recognizer.history for recognizer in method.recognizers]
    histories += [scorer.history for scorer in scorers]
    histories += [recognizer.history for recognizer in their_recognizers]
    histories.append(method.start_history)
    return np.concatenate([history.trained_on for history in histories])


def count_leaked_images(method: Method, model: Model) -> int:
    """Counts the held-out images that the model has learnt from indirectly.

    They were used to train its recognisers, its teachers or its initial weights, and so make the
    validation results look better than they are.
    """
    examples = model.examples
    hashes = short_hashes(examples.crops.table.file_hashes)
    held_out = hashes[examples.held_out[examples.clean]]
    return int(np.isin(held_out, _images_seen_indirectly(method)).sum())


def _recognizer_facts(method: Method) -> dict[str, Any]:
    """Returns the provenance's entries on the recognisers, of which there are none without one."""
    if not method.recognizers:
        return {}
    main, *others = method.recognizers
    return {
        "recognizer": main.name,
        "recognizer_sha256": main.fingerprint.files.get("weights"),
        "further_recognizers": [recognizer.name for recognizer in others],
    }


def training_provenance(method: Method, model: Model) -> dict[str, Any]:
    """Returns the facts about how a model was trained, such as its recogniser, teachers and seed.

    The result goes into files that may be shared, so it holds no person's name and no path.
    """
    examples = model.examples
    aligner = method.aligner
    crop = {}
    if aligner.name not in DATASET_ALIGNERS:
        # ``box`` is the factor that enlarges the detector's box, or None if the face is aligned by
        # its landmarks. ``square`` cuts a square from that box in place of stretching it.
        crop = {"box": aligner.box, "square": aligner.square}
    return {
        "preset": examples.options.preset,
        "seed": model.seed,
        **_recognizer_facts(method),
        "aligner": aligner.name,
        "crop": crop,
        "teachers": [teacher.scorer.name for teacher in method.teachers],
        # If the training labels were adjusted to be alike across groups, such as the sexes: how
        # many people of each group that adjustment was fitted to.
        "equalized": examples.equalized,
        # ``clean`` marks the original images, as opposed to their degraded copies.
        "images_learnt_from": int(np.sum(model.usable & examples.clean & ~examples.held_out)),
        **examples.counts,
    }
