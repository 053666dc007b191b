"""Finds out which recognisers (face recognition networks) really shaped a trained model.

A model may have an advantage when it is measured with such a recogniser, so ``compare`` marks those
results. The settings alone cannot tell, since a user's class may or may not read the recogniser
that the run names.
"""

import inspect

import numpy as np

from fiqa_lab.core.provenance.run_record import Influences, Recipe, RunRecord
from fiqa_lab.models.model import Model
from fiqa_lab.models.shared.method import Method
from fiqa_lab.process.users_code import is_fiqa_labs


def influences_on(method: Method, model: Model, recipe: Recipe, epochs: int) -> Influences:
    """Returns what shaped a model whose training has just ended.

    Args:
        method: The method that was trained.
        model: The trained model.
        recipe: The training's record without its seed.
        epochs: How many epochs the kept one was chosen from.
    """
    assert recipe.record
    examples = model.examples
    if model.has_own_samples:  # They may have been made in other processes, unseen from this one.
        model.checked_sample(int(model.usable.argmax()), np.random.default_rng(0))
    names = [recognizer.name for recognizer in method.recognizers]
    scorers = [teacher.scorer for teacher in method.teachers]
    used = examples.recognizers_read | {one.recognizer.name for one in scorers if one.recognizer}
    is_copy = _may_start_as_recognizer(method)
    if is_copy:
        used.add(names[0])
    for history in (method.start_history, *(scorer.history for scorer in scorers)):
        used |= {name for name in names if _has_shaped(name, recipe.record, history.recipe)}

    selects_by_errors = model.is_scorer and model.schedule.select == "auc_n"
    was_chosen = selects_by_errors and epochs > 1 and examples.held_out.any()
    has_start = bool(method.architecture.start)
    return Influences(
        recognizers=[name for name in names if name in used],
        epoch_chosen_with=names[0] if was_chosen else None,
        is_new_recognizer=model.makes_recognizer() and not (is_copy or has_start),
        starts_from_published=has_start and not method.start_history.model,
    )


def _may_start_as_recognizer(method: Method) -> bool:
    """Returns whether the first weights are the recogniser's, or a user's code may make them so."""
    build_network = method.model_class.build_network
    if "recognizer" not in inspect.signature(build_network).parameters:
        return False
    if not is_fiqa_labs(build_network):
        return True
    return method.architecture.backbone == "recognizer" and not method.architecture.start


def _has_shaped(name: str, record: RunRecord, earlier: Recipe | None) -> bool:
    """Returns whether the recogniser of this name in ``record`` also shaped an earlier model."""
    if not (earlier and earlier.record):
        return False
    key = f"recognizer.{name}"
    if (
        key not in earlier.record.parts
        or earlier.record.parts[key].files != record.parts[key].files
    ):
        return False
    influences = earlier.influences
    if (
        influences is None
    ):  # An older checkpoint does not say whether it left the recogniser unused.
        return True
    is_teachers = name not in earlier.record.settings["recognizers"]
    return is_teachers or name in (*influences.recognizers, influences.epoch_chosen_with)
