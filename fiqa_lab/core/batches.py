"""Prepares images for quality scoring: decodes them in batches, and picks the faces to score.

A batch holds two kinds of item, in one list so that the results keep the input's order. A
``FaceInPhoto`` is a photograph that is still to be scored. Its field ``face`` is set once a face
has been detected. An ``Assessment`` is a finished result, for an image that cannot be read or shows
no face.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.core.detection.face import MAX_FACES, TOO_MANY_FACES, Face, FaceInPhoto
from fiqa_lab.core.framing import Scene
from fiqa_lab.core.media.images import BATCH_PIXELS, BadImage, failure_status
from fiqa_lab.core.media.sources import ImageSource
from fiqa_lab.core.reasons import why_no_face
from fiqa_lab.core.rules import Rules, limits_roll
from fiqa_lab.core.seeding import content_hash


class FaceToScore(NamedTuple):
    """A detected face, with its number in its image and what is known of that image."""

    located: FaceInPhoto
    number: int
    scene: Scene


#: A face to score, or the result of an image that has none.
FaceOrFailure = FaceToScore | Assessment


def decoded_batches(
    sources: Iterator[ImageSource], batch_size: int, max_pixels: int
) -> Iterator[list[FaceInPhoto | Assessment]]:
    """Yields batches of photographs whose faces are still to be detected.

    Args:
        sources: The images, which are read no more than one batch ahead.
        batch_size: The most images in a batch. Very large images end a batch sooner.
        max_pixels: An image with more pixels is not decoded, and gets the status ``too_large``.
    """
    while True:
        batch: list[FaceInPhoto | Assessment] = []
        pixels_in_batch = 0
        for source in islice(sources, batch_size):
            try:
                photo, data = source.open(max_pixels)
            except (BadImage, OSError) as error:
                batch.append(Assessment(source.name, failure_status(error)))
                continue
            if source.on_open:
                source.on_open(source.name, photo)
            batch.append(FaceInPhoto(source.name, content_hash(data), photo, order=source.order))
            pixels_in_batch += photo.area
            if pixels_in_batch > BATCH_PIXELS:
                break
        if not batch:
            return
        yield batch


def faces_to_score(
    photo: FaceInPhoto, faces: list[Face], every_face: bool, detector: Detector, rules: Rules
) -> list[FaceOrFailure]:
    """Returns the faces of one photograph that are to be scored, or one result that says why not.

    Args:
        photo: The photograph, with no face set yet.
        faces: The faces that were detected in it, the most prominent first.
        every_face: Whether to score them all, instead of only the most prominent.
        detector: The detector that found them.
        rules: The gate's rules, which decide what else must be measured.
    """
    assert photo.source is not None
    if not faces:
        return [Assessment(photo.name, "no_face", reasons=why_no_face(photo.source))]
    if every_face and len(faces) > MAX_FACES:
        return [Assessment(photo.name, TOO_MANY_FACES)]
    scenes = detector.scenes_of(photo.source, faces, every_face, limits_roll(rules))
    if every_face:
        return [
            FaceToScore(_with_face(photo, face, number), number, scenes[number])
            for number, face in enumerate(faces)
        ]
    # ``all_faces`` lets a scorer judge whether the main face is the only one.
    all_faces = detector.with_other_faces(photo.source, faces)
    return [FaceToScore(replace(photo, face=faces[0], all_faces=all_faces), 0, scenes[0])]


def _with_face(photo: FaceInPhoto, face: Face, number: int) -> FaceInPhoto:
    """Returns a copy of ``photo`` with its field ``face`` set.

    A scorer that draws random numbers seeds them with ``photo.digest``, a hash of the image. Face 0
    keeps that digest, so that it scores the same whether or not the others are scored. Every other
    face's coordinates (``face.row``) are hashed in too, so that each gets its own random numbers.
    """
    if number == 0:
        return replace(photo, face=face)
    return replace(photo, face=face, digest=content_hash(photo.digest + face.row.tobytes()))
