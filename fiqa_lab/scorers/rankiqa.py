"""RankIQA (Liu et al., 2017), a general measure of image quality that knows nothing of faces.

Its network learns to rank copies of an image by how badly they were distorted. Some of the authors'
weights files give higher scores to better images, and some to worse images, so the user must say
which kind a file is.

The authors average the score over 30 random crops of a large image. We resize the face to the
network's input size, so there is only one possible crop, and one pass is enough. We have checked
the layers' names and shapes against the authors' files, but not the scores.
"""

from collections.abc import Sequence
from pathlib import Path

from fiqa_lab.errors import UserError
from fiqa_lab.nets.network import ModuleSpecification, OwnClassLookup
from fiqa_lab.scorers.learned import Learned


class RankIqa(Learned):
    """Scores a crop by a RankIQA network, negated if need be so that higher is better.

    Args:
        weights: A checkpoint from ``train model=rankiqa``, or one of the authors' Caffe files
            converted to a dictionary of ``<layer>.weight`` and ``<layer>.bias``.
        layouts: Descriptions of the networks that a converted file may hold, since it has only
            weights. Each gives an architecture, its preprocessing and the names of its layers.
        higher_is_better: Whether the network's own scores rise with quality. It must be given for a
            converted file. A checkpoint from ``train`` needs no value, as its scores always rise.
        own_classes: A function that returns the user's own network class for an import path. It is
            called only if the checkpoint names such a class.
    """

    def __init__(
        self,
        weights: Path,
        layouts: Sequence[ModuleSpecification],
        higher_is_better: bool | None = None,
        own_classes: OwnClassLookup | None = None,
    ) -> None:
        super().__init__(weights, "rankiqa", layouts, own_classes)
        was_trained_here = self.history.model is not None  # only ``train`` records a model's name
        if was_trained_here:
            if higher_is_better is False:
                raise UserError(f"{weights} was trained here, so its higher scores are the better.")
        elif higher_is_better is None:
            # FT_tid2013, FT_live and Rank_live are the names of the authors' weights files.
            raise UserError(
                f"Say which way {weights} runs: scorer.rankiqa.higher_is_better=true for "
                "FT_tid2013, and false for FT_live and Rank_live."
            )
        else:
            self.network.scale = 1.0 if higher_is_better else -1.0  # multiplies every score
