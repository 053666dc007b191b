"""What commands must know about a kind of data set before, or without, reading its files.

A kind is a name in ``conf/dataset/``, such as ``lfw`` or ``folder``. What is known only after
reading is declared by the ``Dataset`` itself.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class DatasetTraits:
    """The ways in which a kind of data set departs from an ordinary set of photographs.

    Attributes:
        needs_recognizer: Whether a face recognition network must run to compare its images. It
            need not if the data set brings the similarities itself.
        preselects_scorers: Whether its YAML file selects several quality scorers by itself, as the
            demo's does. Training can learn from the scorers that the user selects, and must not
            mistake these for such a choice.
    """

    needs_recognizer: bool = True
    preselects_scorers: bool = False


_TRAITS = {
    "comparisons": DatasetTraits(needs_recognizer=False),
    "demo": DatasetTraits(preselects_scorers=True),
}


def dataset_traits(name: str) -> DatasetTraits:
    """Returns the traits of the kind of data set called ``name``, such as ``lfw``."""
    return _TRAITS.get(name, DatasetTraits())
