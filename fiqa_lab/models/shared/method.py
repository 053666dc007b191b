"""A trainable method with all its parts, before it has seen any data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import zscore

from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.population import Population
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples, Teacher, prepare
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.models.shared.equalize import Equalizer
from fiqa_lab.models.shared.recipe import Architecture, Sampling, Schedule
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.store import checkpoint
from fiqa_lab.store.layouts import History


@dataclass
class Method:
    """What ``train`` is to train.

    Attributes:
        labellers: One for each of ``teachers``, or one alone. Each gives every example a label,
            higher being better, or NaN.
        settings: All its settings, for people to read.
        defaults: What its classes take where a setting is not given.
    """

    name: str
    make_model: Callable[[ModelInputs], Model]
    network: Network
    labellers: list[Callable[[Examples], Any]]
    teachers: list[Teacher]
    recognizers: list[Recognizer]
    equalizer: Equalizer
    aligner: Aligner
    architecture: Architecture
    sampling: Sampling
    schedule: Schedule
    settings: dict[str, Any]
    defaults: dict[str, Any]
    fingerprint: Fingerprint

    @cached_property
    def start_history(self) -> History:
        """What the checkpoint in ``model.start`` says about itself. Empty if there is none."""
        start = self.architecture.start
        return History.of(checkpoint.read(Path(start))) if start else History()

    def model_for(self, dataset: Dataset, options: TrainOptions) -> Model:
        """Embeds and labels the data set, and gives the model that is to learn from it."""
        options = self.with_groups(dataset, options)
        examples = prepare(dataset, self.recognizers, self.aligner, self.sampling.views, options)
        labels = np.full(len(examples), np.nan)
        if self.labellers:
            labels = self.equalizer(examples, self._labels(examples))
        torch.manual_seed(options.seed)
        parts = self.network, self.architecture, self.sampling, self.schedule
        return self.make_model(ModelInputs(examples, labels, *parts))

    def with_groups(self, dataset: Dataset, options: TrainOptions) -> TrainOptions:
        """Batches carry the equalised columns too, and validation compares their groups."""
        if not self.equalizer.columns:
            return options
        groups = Population(dataset, options).attributes
        return replace(options, groups=[*groups, *self.equalizer.columns])

    def _labels(self, examples: Examples) -> np.ndarray:
        """Several teachers' labels are averaged in deviations, and given on the first's scale."""
        found = []
        for labeller in self.labellers:
            combines = getattr(labeller, "combines_recognizers", False) or self.teachers
            for seen in [examples] if combines else examples.by_recognizer():
                found.append(labels := np.asarray(labeller(seen), float))
                if labels.shape != (len(examples),):
                    shape = list(labels.shape)
                    raise UserError(f"The labeller gave {shape} for {len(examples)} examples.")
        if len(found) == 1:
            return found[0]
        mean = zscore(found, axis=1, nan_policy="omit").mean(0)
        return mean * np.nanstd(found[0]) + np.nanmean(found[0])
