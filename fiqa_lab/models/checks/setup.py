"""Checks a user's own subclass of ``Model``: first the class, and later the finished object."""

from collections.abc import Callable

import numpy as np

from fiqa_lab.errors import UserError
from fiqa_lab.models.checks.samples import require_alike
from fiqa_lab.models.checks.values import describe_value
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.process.users_code import running_users_code

TRIAL_SAMPLES = 16  # how many samples are made and compared before the training


def require_loss_method(model_class: type[Model]) -> None:
    """Raises ``UserError`` if a class would be trained as usual, but has no loss."""
    methods = ("loss", "training_step", "configure_optimizers")
    if all(getattr(model_class, name) is getattr(Model, name) for name in methods):
        raise UserError(f"{model_class.__name__} needs a method loss(self, batch).")


def make_checked_model(make_model: Callable[[ModelInputs], Model], inputs: ModelInputs) -> Model:
    """Calls a model's constructor, and returns the model once its rows and samples prove usable."""
    what = "The model's constructor"
    with inputs.examples.read_only.watching(what), running_users_code(what):
        model = make_model(inputs)
    if not hasattr(model, "examples"):
        raise UserError("The model's constructor must first call super().__init__(inputs).")
    count = len(model.examples)
    usable = model.usable
    if np.shape(usable) != (count,) or getattr(usable, "dtype", None) != np.dtype(bool):
        raise UserError(
            f"The model's attribute usable is {describe_value(usable)}. It must be a NumPy array "
            f"of True or False for each example, [{count}]."
        )
    if model.has_own_samples and usable.any():
        rng = np.random.default_rng(0)
        rows = rng.choice(np.flatnonzero(usable), TRIAL_SAMPLES)
        require_alike(model.checked_sample(int(row), rng) for row in rows)
    return model
