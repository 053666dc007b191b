"""Keeps a training's labels in the cache, so that resuming it does not compute them again.

A *label* is the quality that a training face should get, and a *labeller* computes the labels. A
user's labeller may read every image to do so. It may also depend on things that fiqa_lab cannot
see, so its labels are reused only to resume the training, and never for a new one.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.models.examples import Examples
from fiqa_lab.store.cache import Cache, cache_key


@dataclass
class KeptLabels:
    """The place in the cache for one training's labels.

    Attributes:
        record: The training's settings, and the hashes of its data and weights.
        is_resuming: Whether this run continues a killed one.
    """

    record: RunRecord
    is_resuming: bool

    def labels(self, examples: Examples, compute: Callable[[Examples], np.ndarray]) -> np.ndarray:
        """Returns the killed run's labels if it left any, and else computes and keeps them.

        The notes and counts that the labeller adds to ``examples`` are kept with them, and so are
        the names of the recognisers that it read.
        """
        if not examples.options.cache:
            return compute(examples)
        cache = Cache(cache_key("labels of trainings"))
        key = cache_key(self.record.to_json(), len(examples)).encode()
        entries = [key + b" labels", key + b" side effects"]
        stored = cache.get(entries) if self.is_resuming else {}
        if len(stored) == len(entries):
            labels, remarks = (stored[entry] for entry in entries)
            examples.notes[:], counts, recognizers = json.loads(remarks)
            examples.recognizers_read.update(recognizers)
            examples.counts.update(counts)
            return np.frombuffer(labels).copy()
        computed = compute(examples)
        recognizers = sorted(examples.recognizers_read)
        remarks = json.dumps([examples.notes, examples.counts, recognizers], default=int).encode()
        cache.put(dict(zip(entries, [computed.tobytes(), remarks], strict=True)))
        return computed
