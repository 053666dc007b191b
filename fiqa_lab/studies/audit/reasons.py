"""Why each group's images are rejected, which shows whether a gap comes from the photographs."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.studies.audit.gaps import Gate
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.measures.verification import Row
from fiqa_lab.studies.protocol import Protocol

FAILED, NONE = "failed", "none"
COLUMNS = [
    *("recognizer", "aligner", "scorer", "attribute", "group", "discard", "set_by", "reasons_by"),
    *("reason", "rejected", "share_of_rejected", "share_of_images"),
]


def reason_rows(system: System, protocol: Protocol, gates: Sequence[Gate]) -> Iterator[Row]:
    """By each image's first reason. A scorer that gives none borrows those of one that does."""
    explaining = {name: r.reasons for name, r in system.ratings.items() if r.reasons is not None}
    if not explaining or protocol.dataset.templates is not None:
        return
    for gate in gates:
        scorer = gate.keys["scorer"]
        source = scorer if scorer in explaining else next(iter(explaining))
        first = pd.Series(explaining[source]).str.partition(";")[0].replace("", NONE).to_numpy()
        first = np.where(np.isnan(system.ratings[scorer].quality), FAILED, first)
        for (attribute, group), members in protocol.groups.items():
            counts = pd.Series(first[members & gate.gone]).value_counts()
            for reason in filter(counts.__contains__, (*REASONS, FAILED, NONE)):
                yield (
                    gate.keys
                    | {"attribute": attribute, "group": group, "reasons_by": source}
                    | {"reason": reason, "rejected": counts[reason]}
                    | {"share_of_rejected": counts[reason] / counts.sum()}
                    | {"share_of_images": counts[reason] / members.sum()}
                )
