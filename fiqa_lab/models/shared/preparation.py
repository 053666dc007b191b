"""Builds ``Examples``, the table of training faces, from a data set.

It finds the face in each image, and has each recogniser (face recognition network) compute the
face's embedding vector. It drops duplicates and the images without a face, and holds some people
out for validation. It then adds views, which are copies of the images with simulated damage.
"""

import math
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.training_faults import TRAINING_FAULTS
from fiqa_lab.data.population import Population
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.models.examples import Crops, Examples
from fiqa_lab.models.shared.views import with_views
from fiqa_lab.pipeline.copies import distinct_images, near_copy_notes
from fiqa_lab.pipeline.photos import Photos
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.recognizers.recognizer import Recognizer


@dataclass
class _EmbeddedFaces:
    """The N faces of a data set, located and embedded.

    Attributes:
        dataset: The images, one for each face.
        faces: Where each face is in its image, ``[N, 15]``: a box, a confidence, five landmarks.
        embeddings: An array ``[N, D]`` for each recogniser.
        fault_strengths: How strong each kind of simulated damage is in each image, ``[N, kinds]``.
    """

    dataset: Dataset
    faces: np.ndarray
    embeddings: list[np.ndarray]
    fault_strengths: np.ndarray


def require_trainable(dataset: Dataset, views: int, options: TrainOptions) -> None:
    """Raises ``UserError`` if a data set cannot be trained on, without reading any image.

    Args:
        dataset: The data set to check.
        views: How many degraded views of each image the model wants.
        options: The settings of the ``train`` command.
    """
    # Two kinds of data set are refused: those without image files, and those that compare whole
    # sets of images, called templates, instead of single images.
    if dataset.read is None or dataset.templates is not None:
        raise UserError("Training needs images labelled by person, as in dataset=folder.")
    if views and dataset.degradation:
        raise UserError(
            "This model degrades images itself: set model.views=0 or drop degradation=."
        )
    # These two are called only for their errors. The first raises if the setting ``groups`` names a
    # column that the data set lacks, and the second if there are too few people. Several data sets
    # may have been joined into one, and ``constituent_numbers`` says which each image is from.
    Population(dataset, options)
    _draw_held_out(dataset.person_numbers(), dataset.constituent_numbers(), options)


def prepare_examples(
    dataset: Dataset,
    recognizers: list[Recognizer],
    aligner: Aligner,
    views: int,
    options: TrainOptions,
) -> Examples:
    """Returns the table of a data set's usable faces and their degraded views.

    Args:
        dataset: Images that are labelled by person.
        recognizers: Each embeds every face. The first is the main one.
        aligner: Finds and crops the faces.
        views: How many degraded views of each image to add.
        options: The settings of the ``train`` command.

    Raises:
        UserError: If too few people have two usable images.
    """
    population = Population(dataset, options)  # the groups, such as sexes, that the people are in
    # ``embed`` and ``pixel_hashes`` only request work, and ``run`` then does all of it. ``embed``
    # returns a *stage*, an object from which that request's results can be read afterwards.
    pipeline = Pipeline(dataset, options)
    stages = [pipeline.embed(recognizer, aligner) for recognizer in recognizers]
    pipeline.pixel_hashes()  # ``distinct_images`` finds duplicates by these
    pipeline.run()

    detection = stages[0].detection
    is_embedded = np.all([stage.status() == "ok" for stage in stages], axis=0)
    if not is_embedded.any():
        raise detection.nothing_scored_error()
    is_distinct, copy_notes = distinct_images(pipeline)
    usable = is_embedded & is_distinct

    # Number the remaining people from 0, without gaps.
    person = pd.factorize(dataset.person_numbers()[usable])[0]
    # Several data sets may have been joined into one. This says which each image came from.
    dataset_number = dataset.constituent_numbers()[usable]
    try:
        held_out = _draw_held_out(person, dataset_number, options)
    except UserError as error:  # dropped duplicates may be why there are too few people
        raise UserError("\n".join([str(error), *copy_notes])) from error

    file_hashes = list(compress(pipeline.photos.file_hashes, usable))
    images = _EmbeddedFaces(
        dataset=replace(dataset.select(usable), hashes=file_hashes),
        # ``detection.faces(i)`` lists the faces in image i, the most prominent first. A face's
        # attribute ``row`` is its 15 numbers: box, confidence and landmarks.
        faces=np.stack([detection.faces(row)[0].row for row in np.flatnonzero(usable).tolist()]),
        embeddings=[stage.array()[usable] for stage in stages],
        fault_strengths=np.zeros((len(person), len(TRAINING_FAULTS))),
    )
    names = images.dataset.images["image"].to_numpy()
    notes = [*dataset.notes, *copy_notes]
    # Warn of images that are nearly the same, unless they are meant to be: a simulated data set,
    # such as the demo's, consists of variations of a few photographs.
    if not dataset.simulated:
        notes += near_copy_notes(unit_length(images.embeddings[0]), person, names)

    # ``rows`` holds the faces of the whole table: the images, followed by any views.
    rows = _add_views(images, recognizers, aligner, views, options) if views else images
    # ``source`` gives the image behind each of the table's rows. For three images with one view
    # each, it is 0, 1, 2, 0, 1, 2.
    source = np.tile(np.arange(len(names)), views + 1)
    return Examples(
        names=names[source],
        person=person[source],
        source=source,
        held_out=held_out[source],
        embeddings=rows.embeddings[0],
        groups={
            name: population.group_numbers(name)[usable][source] for name in population.attributes
        },
        group_names=population.order,  # such as {"sex": ["female", "male"]}
        crops=Crops(Photos(rows.dataset), rows.faces, aligner, options.memory_gb),
        fault_strengths=rows.fault_strengths,
        dataset_number=dataset_number[source],
        dataset_names=list(dataset.constituents),
        dataset=rows.dataset,
        recognizer=recognizers[0],
        other_recognizers=list(zip(recognizers[1:], rows.embeddings[1:], strict=True)),
        options=options,
        counts=_counts(person, held_out, failed_images=int(np.sum(~is_embedded))),
        notes=notes,
    )


def _add_views(
    images: _EmbeddedFaces,
    recognizers: list[Recognizer],
    aligner: Aligner,
    views: int,
    options: TrainOptions,
) -> _EmbeddedFaces:
    """Makes and embeds ``views`` views of each image, and returns the images followed by them."""
    dataset, fault_strengths = with_views(
        images.dataset, images.faces, aligner, views, options.seed
    )
    is_view = np.arange(len(dataset)) >= len(images.dataset)
    pipeline = Pipeline(dataset.select(is_view), options)
    # ``on_given_faces`` skips the detector: a view uses the face's position in its original image.
    stages = [pipeline.embed(recognizer, aligner.on_given_faces()) for recognizer in recognizers]
    pipeline.run()
    embeddings = [
        np.concatenate([of_images, stage.array()])
        for of_images, stage in zip(images.embeddings, stages, strict=True)
    ]
    return _EmbeddedFaces(dataset, np.asarray(dataset.faces), embeddings, fault_strengths)


def _counts(person: np.ndarray, held_out: np.ndarray, failed_images: int) -> dict[str, int]:
    """Counts the usable images and their people, for the printed summary and the checkpoint."""
    return {
        "images": len(person),
        "failed_images": failed_images,
        "people": int(person.max() + 1),
        "people_with_one_image": int(np.sum(np.bincount(person) == 1)),
        "validation_people": len(np.unique(person[held_out])),
    }


def _draw_held_out(
    person: np.ndarray, dataset_number: np.ndarray, options: TrainOptions
) -> np.ndarray:
    """Draws the validation people, and returns a mask of their images.

    The setting ``validation.people`` says what share of the people with two or more images is
    drawn.

    If the run trains on several data sets, ``dataset_number`` says which one each image is from.
    Only the first data set's people are drawn then, so that the validation images are of one kind.
    That matters for the validation results, and also for the saved model: it reports a new score as
    a percentile of the validation images' scores.

    Raises:
        UserError: If fewer than two such people would be left to train on.
    """
    candidates = np.flatnonzero(np.bincount(person[dataset_number == 0]) > 1)
    count = math.ceil(options.validation.people * len(candidates))
    if len(candidates) - count < 2:
        raise UserError(
            f"There are {len(candidates)} people with two or more usable images. Training needs "
            "two, and more to hold out for validation."
        )
    chosen = np.random.default_rng(options.seed).permutation(candidates)[:count]
    return np.isin(person, chosen)
