"""Finds out where the weights of a run's parts come from, and whether they can all be had.

A part is a scorer (a quality method), a recogniser (a face recognition network) or an aligner (a
face detector with a way to crop). A part's *entry* is the dictionary of its settings: those in its
YAML file, as changed by the user. In an entry, ``_target_`` names the part's class, and ``source``
says where its weights are published.
"""

from collections.abc import Iterable

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.source_code import import_target
from fiqa_lab.config import checks
from fiqa_lab.errors import Problems
from fiqa_lab.store.weights import WeightsSource


def source_of_weights(entry: config.Entry) -> WeightsSource:
    """Returns where a part's weights can be found or fetched, from the ``source`` in its entry.

    A user's class may happen to have an argument called ``source``. The entry's ``source`` is then
    that argument and says nothing about weights, so an empty ``WeightsSource`` is returned.
    """
    if "source" in checks.parameters(import_target(entry["_target_"])):
        return WeightsSource()
    return WeightsSource(**config.weights_source(entry))


def note_missing_weights(cfg: DictConfig, recognizers: Iterable[str], problems: Problems) -> None:
    """Adds a problem for each weights file that a run needs, but can neither find nor fetch.

    Nothing is fetched or loaded, so the user learns of every missing file at once.

    Args:
        cfg: The config. Its chosen scorers and aligners are checked, and so is any recogniser or
            aligner that a scorer's own settings name.
        recognizers: The names of further recognisers that the run will use.
        problems: Collects the messages.
    """
    scorers = config.selected(cfg, "scorer")
    needed = {
        "recognizer": set(recognizers),
        "aligner": set(config.selected(cfg, "aligner")),
        "scorer": set(scorers),
    }
    for scorer in scorers:
        entry = config.entry(cfg, "scorer", scorer)
        for group in ("recognizer", "aligner"):
            if entry.get(group):
                needed[group].add(entry[group])
    for group, names in needed.items():
        for name in sorted(names):
            with problems.collect():
                # An aligner may borrow another's detector, and then needs that one's weights. For
                # instance, the entry of ``mtcnn_square`` says ``detector: mtcnn``.
                owner = config.entry(cfg, group, name).get("detector", name)
                entry = config.entry(cfg, group, owner)
                if "weights" in entry:
                    source_of_weights(entry).check(entry["weights"], f"{group}.{owner}.weights")
