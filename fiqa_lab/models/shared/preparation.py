"""Builds ``Examples``, the table of training faces, from a data set.

It finds the face in each image, drops duplicates and the images without a face, and may hold some
people out for validation. It then adds views, which are copies of the images with simulated damage.
The recognisers (face recognition networks) embed the faces here only if the method is known to read
the embeddings. Otherwise ``embedding.py`` does that if they are ever read.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.training_faults import FaultSet
from fiqa_lab.data.population import Population
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Crops, Examples
from fiqa_lab.models.shared.embedding import FaceEmbedder, LazyEmbeddings, StageRows
from fiqa_lab.models.shared.face_table import FaceTable
from fiqa_lab.pipeline.copies import distinct_images
from fiqa_lab.pipeline.loop import chosen_device
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.recognizers.recognizer import Recognizer


@dataclass(frozen=True)
class DataNeeds:
    """What a method asks of the table of training faces.

    Attributes:
        views: How many degraded views of each image to add.
        faults: The faults that those views are drawn from.
        identities: Whether it needs several images of some people.
        embeddings: Whether it is known to read every face's embedding.
    """

    views: int
    faults: FaultSet
    identities: bool
    embeddings: bool


@dataclass
class _FoundFaces:
    """The N usable faces of a data set.

    Attributes:
        usable: Marks their images among all those of the data set.
        images: Those images, with the hashes of their files.
        faces: Where each face is in its image, ``[N, 15]``: a box, a confidence, five landmarks.
        embeddings: For each recogniser that has embedded them, where to find the result.
        failed_images: How many images had no face, or no usable embedding.
        copy_notes: Notes on the duplicates that were left out.
    """

    usable: np.ndarray
    images: Dataset
    faces: np.ndarray
    embeddings: list[StageRows]
    failed_images: int
    copy_notes: list[str]


def require_trainable(dataset: Dataset, needs: DataNeeds, options: TrainOptions) -> None:
    """Raises ``UserError`` if a data set cannot be trained on, without reading any image.

    Args:
        dataset: The data set to check.
        needs: What the method asks of it.
        options: The settings of the ``train`` command.
    """
    # Two kinds of data set are refused: those without image files, and those that compare whole
    # sets of images, called templates, instead of single images.
    if dataset.read is None or dataset.templates is not None:
        raise UserError("Training needs images labelled by person, as in dataset=folder.")
    if needs.views and dataset.degradation:
        raise UserError(
            "This model degrades images itself: set model.views=0 or drop degradation=."
        )
    # These two are called only for their errors. The first raises if the setting ``groups`` names a
    # column that the data set lacks, and the second if there are too few people. Several data sets
    # may have been joined into one, and ``constituent_numbers`` says which each image is from.
    Population(dataset, options)
    _draw_held_out(dataset.person_numbers(), dataset.constituent_numbers(), needs, options)


def prepare_examples(
    dataset: Dataset,
    recognizers: list[Recognizer],
    aligner: Aligner,
    needs: DataNeeds,
    options: TrainOptions,
) -> Examples:
    """Returns the table of a data set's usable faces and their degraded views.

    Args:
        dataset: The images.
        recognizers: The method's recognisers, the main one first. There may be none.
        aligner: Finds and crops the faces.
        needs: What the method asks of the table.
        options: The settings of the ``train`` command.

    Raises:
        UserError: If too few people have two usable images.
    """
    population = Population(dataset, options)  # the groups, such as sexes, that the people are in
    found = _find_faces(dataset, recognizers if needs.embeddings else [], aligner, options)
    usable = found.usable
    # Number the remaining people from 0, without gaps.
    person = pd.factorize(population.person[usable])[0]
    # Several data sets may have been joined into one. This says which each image came from.
    dataset_number = dataset.constituent_numbers()[usable]
    try:
        held_out = _draw_held_out(person, dataset_number, needs, options)
    except UserError as error:  # dropped duplicates may be why there are too few people
        raise UserError("\n".join([str(error), *found.copy_notes])) from error

    table = FaceTable(found.images, found.faces, aligner, needs.views, options.seed, needs.faults)
    notes = [*dataset.notes, *found.copy_notes]
    embedder = FaceEmbedder(table, person, options, chosen_device(options), notes)
    if found.embeddings:
        embedded = embedder.embed_with_views(recognizers, found.embeddings)
    else:
        embedded = [LazyEmbeddings(recognizer, embedder) for recognizer in recognizers]

    # ``source`` gives the image behind each of the table's rows. For three images with one view
    # each, it is 0, 1, 2, 0, 1, 2.
    source = np.tile(np.arange(len(person)), needs.views + 1)
    return Examples(
        image_names=found.images.images["image"],
        person=person[source],
        source=source,
        held_out=held_out[source],
        embedded=embedded,
        groups={
            name: population.group_numbers(name)[usable][source] for name in population.attributes
        },
        group_names=population.order,  # such as {"sex": ["female", "male"]}
        crops=Crops(table, options.memory_gb),
        dataset_number=dataset_number[source],
        dataset_names=list(dataset.constituents),
        options=options,
        counts=_counts(person, held_out, found.failed_images),
        notes=notes,
    )


def _find_faces(
    dataset: Dataset, recognizers: list[Recognizer], aligner: Aligner, options: TrainOptions
) -> _FoundFaces:
    """Finds the faces and the duplicates, and has these recognisers embed the faces on the way."""
    # ``detect``, ``embed`` and ``pixel_hashes`` only request work, and ``run`` then does all of it.
    # Each returns a *stage*, an object from which that request's results can be read afterwards.
    pipeline = Pipeline(dataset, options, embeddings_on_disk=True)
    detection = pipeline.detect(aligner)
    stages = [pipeline.embed(recognizer, aligner) for recognizer in recognizers]
    pipeline.pixel_hashes()  # ``distinct_images`` finds duplicates by these
    pipeline.run()

    succeeded = detection.status() == "ok"
    for stage in stages:
        succeeded &= stage.status() == "ok"
    if not succeeded.any():
        raise detection.nothing_scored_error()
    is_distinct, copy_notes = distinct_images(pipeline)
    usable = succeeded & is_distinct
    rows = np.flatnonzero(usable)
    faces = detection.prominent_faces(rows)
    faces.flags.writeable = False  # A labeller can reach them, and every later crop needs them.
    return _FoundFaces(
        usable=usable,
        images=replace(dataset, hashes=pipeline.photos.file_hashes).select(usable),
        faces=faces,
        embeddings=[(stage, rows) for stage in stages],
        failed_images=int(np.sum(~succeeded)),
        copy_notes=copy_notes,
    )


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
    person: np.ndarray, dataset_number: np.ndarray, needs: DataNeeds, options: TrainOptions
) -> np.ndarray:
    """Draws the validation people, and returns a mask of their images.

    The setting ``validation.people`` says what share of the people with two or more images is
    drawn. If there are too few of those, and the method needs no identities, it is a share of all
    the people. In a data set without identities, each image counts as a person.

    If the run trains on several data sets, ``dataset_number`` says which one each image is from.
    Only the first data set's people are drawn then, so that the validation images are of one kind.
    That matters for the validation results, and also for the saved model: it reports a new score as
    a percentile of the validation images' scores.

    Raises:
        UserError: If fewer than two such people would be left to train on.
    """
    image_counts = np.bincount(person[dataset_number == 0])
    for least_images in (2,) if needs.identities else (2, 1):
        candidates = np.flatnonzero(image_counts >= least_images)
        count = math.ceil(options.validation.people * len(candidates))
        if len(candidates) - count >= 2:
            chosen = np.random.default_rng(options.seed).permutation(candidates)[:count]
            return np.isin(person, chosen)
    found = "people with two or more usable images" if needs.identities else "usable faces"
    more = ", and more to hold out for validation" if options.validation.people else ""
    raise UserError(f"There are {len(candidates)} {found}. Training needs two{more}.")
