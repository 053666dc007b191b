"""Holds the facts about each kind of data set that commands need without reading its files.

A kind is a name in ``conf/dataset/``, such as ``lfw`` or ``folder``. Facts that depend on the files
are attributes of the ``Dataset`` instead.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class DatasetTraits:
    """The ways in which a kind of data set departs from an ordinary set of photographs.

    Attributes:
        needs_recognizer: Whether a face recognition network must run to compare its images. It
            need not if the data set brings the similarities itself, or has no images to compare.
        preselects_scorers: Whether its YAML file selects several quality scorers by itself, as the
            demo's does. A model can be trained to imitate the scorers that the user selects, so
            ``train`` has to know when it was the data set that selected them.
    """

    needs_recognizer: bool = True
    preselects_scorers: bool = False


_TRAITS = {
    "comparisons": DatasetTraits(needs_recognizer=False),
    "scores": DatasetTraits(needs_recognizer=False),
    "demo": DatasetTraits(preselects_scorers=True),
}


def dataset_traits(name: str) -> DatasetTraits:
    """Returns the traits of the kind of data set called ``name``, such as ``lfw``."""
    return _TRAITS.get(name, DatasetTraits())
