"""RankIQA (Liu et al., 2017), whose direction belongs to each published file."""

from collections.abc import Sequence
from pathlib import Path

from fiqa_lab.errors import UserError
from fiqa_lab.nets.network import OwnClasses, Spec
from fiqa_lab.scorers.learned import Learned


class RankIqa(Learned):
    """The face is resized to the network's size, where the authors' 30 random crops coincide."""

    def __init__(
        self,
        weights: Path,
        layouts: Sequence[Spec],
        higher_is_better: bool | None = None,
        own_classes: OwnClasses | None = None,
    ) -> None:
        super().__init__(weights, "rankiqa", layouts, own_classes)
        if self.history.model and higher_is_better is False:
            raise UserError(f"{weights} was trained here, so its higher scores are the better.")
        if self.history.model is None:
            if higher_is_better is None:
                raise UserError(
                    f"Say which way {weights} runs: scorer.rankiqa.higher_is_better=true for "
                    "FT_tid2013, and false for FT_live and Rank_live."
                )
            self.network.scale = 1.0 if higher_is_better else -1.0
