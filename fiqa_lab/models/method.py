"""A trainable method with all its parts, before it has seen any data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples, Teacher, prepare
from fiqa_lab.models.model import Inputs, Model
from fiqa_lab.models.recipe import Architecture, Sampling, Schedule
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.settings import TrainOptions


@dataclass
class Method:
    """What ``train`` is to train.

    Attributes:
        labeller: Gives each of the examples a label, higher being better, or NaN.
        settings: All its settings, for the record.
        code: Hashes of the user's own source files behind it.
    """

    name: str
    make_model: Callable[[Inputs], Model]
    network: Network
    labeller: Callable[[Examples], Any] | None
    teacher: Teacher | None
    recognizer: Recognizer
    aligner: Aligner
    architecture: Architecture
    sampling: Sampling
    schedule: Schedule
    settings: dict[str, Any]
    code: dict[str, Any]

    def model_for(self, dataset: Dataset, options: TrainOptions) -> Model:
        """Embeds and labels the data set, and gives the model that is to learn from it."""
        examples = prepare(dataset, self.recognizer, self.aligner, self.sampling.views, options)
        labels = np.full(len(examples), np.nan)
        if self.labeller:
            labels = np.asarray(self.labeller(examples), float)
        if labels.shape != (len(examples),):
            raise UserError(f"The labeller gave {list(labels.shape)} for {len(examples)} examples.")
        torch.manual_seed(options.seed)
        parts = self.network, self.architecture, self.sampling, self.schedule
        return self.make_model(Inputs(examples, labels, *parts))
