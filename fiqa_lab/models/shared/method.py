"""``Method``, which holds all that is needed to train a quality method, except the data.

A quality method rates how useful a face image is for recognition. ``builder/method.py`` makes a
``Method`` from the YAML file that the user chooses with ``model=``. Given a data set, the
``Method`` labels the faces, and makes a ``Model``: the object that trains the network on them.

A *recogniser* is a face recognition network, which *embeds* a face: it turns the face into a
vector. The *examples* are a table of the training faces and their vectors. A *labeller* is a
function that computes a quality label for each row of that table. It may use the scores of an
existing quality method, which is then called its *teacher*.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.stats import zscore

from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.population import Population
from fiqa_lab.models.checks.labels import checked_labels, missing_label_notes
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.models.shared.embedding import UnusableEmbeddingError
from fiqa_lab.models.shared.equalize import Equalizer
from fiqa_lab.models.shared.grades import grades_in
from fiqa_lab.models.shared.kept_labels import KeptLabels
from fiqa_lab.models.shared.preparation import DataNeeds, prepare_examples, require_trainable
from fiqa_lab.models.shared.settings import Architecture, Sampling, Schedule
from fiqa_lab.nets.network import Network
from fiqa_lab.process.memory import release_freed_memory
from fiqa_lab.process.users_code import is_fiqa_labs, running_users_code
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.store import checkpoint
from fiqa_lab.store.history import TrainingHistory

#: With fewer rows, the memory to be gained is not worth the time of collecting garbage.
LARGE_TABLE_ROWS = 10_000

#: Returns a label for each example: higher is better, and NaN means no label. A labeller is
#: normally called once for each recogniser, with that recogniser's vectors. But it is called once
#: in all if it uses a teacher, or has the attribute ``combines_recognizers = True``. With the
#: attribute ``reads_embeddings = True``, it says what a ``Model`` says by that attribute. If it
#: has a method ``check_dataset(dataset)``, that may refuse the data before any image is read.
Labeller = Callable[[Examples], ArrayLike]


@dataclass
class Method:
    """Everything that the command ``train`` needs to train one method on any data set.

    Attributes:
        name: The name by which ``model=`` chooses it.
        model_class: The class of its model, which declares what it needs.
        make_model: The model's class, with its own settings filled in.
        network: The network to train, with its first weights.
        labellers: The method's labeller, with its settings filled in. If there are teachers, the
            list has one copy of the labeller for each teacher. It is empty for a method that needs
            no labels.
        teachers: The quality methods that the labellers read.
        recognizers: The face recognition networks that embed the faces. Only the first can be
            fine-tuned, and validation measures the first one's errors. The list is empty if the
            model needs none.
        equalizer: Adjusts the labels so that groups of people, such as women and men, get the same
            distribution of them.
        aligner: Finds and crops the faces.
        architecture: The settings that describe the network.
        sampling: The settings that describe the batches.
        schedule: The settings that describe the optimisation.
        settings: All the method's settings by name, to be logged for people to read.
        defaults: The value that each setting takes if the YAML does not give it.
        fingerprint: The record of the settings and of the user's code that decide its results.
    """

    name: str
    model_class: type[Model]
    make_model: Callable[[ModelInputs], Model]
    network: Network
    labellers: list[Labeller]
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
    def start_history(self) -> TrainingHistory:
        """The record of how the starting checkpoint was trained, or an empty one without it.

        The user names a checkpoint to start training from with the setting ``model.start``.
        """
        start = self.architecture.start
        return (
            TrainingHistory.from_content(checkpoint.read(Path(start)))
            if start
            else TrainingHistory()
        )

    @property
    def needs(self) -> DataNeeds:
        """What the method asks of the table of training faces."""
        parts = [self.model_class, *map(_unwrapped, self.labellers)]
        return DataNeeds(
            views=self.sampling.views,
            faults=self.model_class.view_faults,
            identities=self.model_class.needs_identities,
            embeddings=any(getattr(part, "reads_embeddings", False) for part in parts),
        )

    @property
    def _has_users_labeller(self) -> bool:
        return not all(is_fiqa_labs(_unwrapped(labeller)) for labeller in self.labellers)

    def check_dataset(self, dataset: Dataset, options: TrainOptions) -> None:
        """Raises ``UserError`` if a data set does not suit the method, without reading an image."""
        require_trainable(dataset, self.needs, self.with_equalized_groups(dataset, options))
        if self.model_class.reads_fault_grades or self.equalizer.columns:
            grades_in(dataset.images)  # It is called only for its errors.
        for labeller in self.labellers:
            if hasattr(labeller, "check_dataset"):
                with running_users_code("The labeller's method check_dataset"):
                    labeller.check_dataset(dataset)

    def model_for(
        self, dataset: Dataset, options: TrainOptions, kept: KeptLabels | None = None
    ) -> Model:
        """Finds and labels a data set's faces, and returns a model that is ready to train.

        Args:
            dataset: The images.
            options: The settings of the ``train`` command.
            kept: Keeps the labels for a resumed run, and has them if this run is one.
        """
        options = self.with_equalized_groups(dataset, options)
        try:
            return self._model_for(dataset, options, self.needs, kept)
        except UnusableEmbeddingError:  # Embedding the faces first leaves those images out.
            return self._model_for(dataset, options, replace(self.needs, embeddings=True), kept)

    def _model_for(
        self, dataset: Dataset, options: TrainOptions, needs: DataNeeds, kept: KeptLabels | None
    ) -> Model:
        examples = prepare_examples(dataset, self.recognizers, self.aligner, needs, options)
        _tidy_memory(examples)
        labels = np.full(len(examples), np.nan)
        if self.labellers:
            raw = kept.labels(examples, self._labels) if kept else self._labels(examples)
            if self._has_users_labeller:  # Ours leave examples without a label by design.
                examples.notes += missing_label_notes(raw, examples.held_out)
            labels = self.equalizer(examples, raw)
            _tidy_memory(examples)
        torch.manual_seed(options.seed)  # a model's constructor may draw weights of its own
        return self.make_model(
            ModelInputs(
                examples, labels, self.network, self.architecture, self.sampling, self.schedule
            )
        )

    def with_equalized_groups(self, dataset: Dataset, options: TrainOptions) -> TrainOptions:
        """Returns the options with the attributes in ``model.equalize`` added to ``groups``.

        ``options.groups`` lists the attributes of people that are loaded with the faces, and by
        which validation compares them. With ``model.equalize=sex``, each face's sex is needed, so
        ``sex`` is added to that list.
        """
        if not self.equalizer.columns:
            return options
        # ``options.groups`` may be None, for the usual attributes. ``Population`` spells them out.
        attributes = Population(dataset, options).attributes
        return replace(options, groups=[*attributes, *self.equalizer.columns])

    def _labels(self, examples: Examples) -> np.ndarray:
        """Returns one label for each row, averaged over the teachers or over the recognisers.

        Each teacher or recogniser gives one set of labels. Each set is standardised before the
        average, so that all count equally. The average is then put back on the first set's scale,
        by multiplying it by that set's standard deviation and adding that set's mean.
        """
        label_sets = []
        for labeller in self.labellers:
            labels_once = self.teachers or getattr(labeller, "combines_recognizers", False)
            tables = [examples] if labels_once else examples.by_recognizer()
            label_sets += [_run_labeller(labeller, table) for table in tables]
        first = label_sets[0]
        if len(label_sets) == 1:
            return first
        mean = zscore(label_sets, axis=1, nan_policy="omit").mean(0)
        return mean * np.nanstd(first) + np.nanmean(first)


def _unwrapped(labeller: Labeller) -> Labeller:
    """Returns the function behind a labeller whose settings were filled in by ``partial``."""
    return getattr(labeller, "func", labeller)


def _tidy_memory(examples: Examples) -> None:
    """Gives back the memory and the temporary files of the step before, if the table is large."""
    if len(examples) >= LARGE_TABLE_ROWS:
        release_freed_memory()


def _run_labeller(labeller: Labeller, examples: Examples) -> np.ndarray:
    """Returns a labeller's labels as floats, or raises ``UserError`` if they are not usable."""
    with examples.read_only.watching("The labeller"), running_users_code("The labeller"):
        labels = labeller(replace(examples))  # The copy takes any attribute that it assigns.
    return checked_labels(labels, examples.held_out)
