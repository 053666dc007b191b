"""Builds what a config names: the data set, aligners, recognisers and scorers."""

import inspect
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hydra.utils import get_object
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.data import labels
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.degrade import Degradation
from fiqa_lab.errors import Problems, UserError
from fiqa_lab.faces.aligner import Aligner
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Lookup, Method
from fiqa_lab.store.files import sha256
from fiqa_lab.store.weights import Source

NATIVE = "native"


def load_dataset(cfg: DictConfig) -> Dataset:
    settings = config.plain(cfg.dataset)
    attributes, split, most = (settings.pop(key) for key in ("attributes", "split", "max_images"))
    reader = get_object(settings.pop("_target_"))
    arguments = {k: v for k, v in settings.items() if k not in {"name", "about", "usual_fmr"}}
    dataset = labels.label(reader(**arguments), attributes)
    if split:
        dataset = labels.split(dataset, split)
    if most and most < len(dataset):
        dataset = labels.subset(dataset, most, cfg.pairs.max_per_identity, cfg.seed)
    if cfg.get("degradation"):
        if dataset.read is None:
            raise UserError("A degradation needs images, and this data set has none.")
        faults = Degradation(
            list(cfg.degradation.conditions), tuple(cfg.degradation.strength), cfg.seed
        )
        dataset = labels.degraded(dataset, faults)
    return dataset


def _import(target: str) -> Any:
    try:
        return get_object(target)
    except ImportError as error:
        raise UserError(
            f"Cannot import {target}: {error.__cause__}. Is it on PYTHONPATH?"
        ) from error


class Parts:
    """Each part is built once, however many combinations use it."""

    def __init__(self, cfg: DictConfig) -> None:
        self.cfg = cfg
        self._built = cache(self._build)
        self.scorers = config.selected(cfg, "scorer")
        self.recognizers = config.selected(cfg, "recognizer")
        self.aligners = config.selected(cfg, "aligner")

    def entry(self, group: str, name: str) -> config.Entry:
        return config.entry(self.cfg, group, name)

    def check_weights(self, problems: Problems, recognizers: Iterable[str] = ()) -> None:
        """Notes every file that is missing, before any is fetched or loaded."""
        scorers = [self.entry("scorer", name) for name in self.scorers]
        probes = {entry["recognizer"] for entry in scorers if entry.get("recognizer")}
        crops = {entry["aligner"] for entry in scorers if entry.get("aligner")}
        wanted = {
            "recognizer": {*recognizers, *probes},
            "aligner": {*self.aligners, *crops},
            "scorer": self.scorers,
        }
        for group, names in wanted.items():
            for name in sorted(names):
                with problems.note():
                    name = self.entry(group, name).get("detector", name)
                    if "source" in (entry := self.entry(group, name)):
                        Source(**entry["source"]).check(entry["weights"], f"{group}.{name}.weights")

    def _build(self, group: str, name: str, probe: str | None = None) -> Any:
        entry = self.entry(group, name)
        target = entry["_target_"]
        skipped = {"_target_", *config.DESCRIPTIONS, *(["box"] if group == "aligner" else [])}
        arguments = {key: value for key, value in entry.items() if key not in skipped}
        recipe = {"class": target, **arguments}
        if "weights" in entry:
            source = Source(**entry.get("source", {}))
            arguments["weights"] = source.locate(entry["weights"], f"{group}.{name}.weights")
            recipe["weights"] = sha256(arguments["weights"])
        if probe:
            arguments["recognizer"] = self.recognizer(probe)
            recipe["recognizer"] = arguments["recognizer"].recipe
        maker = _import(target)
        if not target.startswith("fiqa_lab."):  # so that editing one's own class is never stale
            recipe["code"] = sha256(Path(inspect.getfile(maker)))
        part = maker(**arguments)
        part.name, part.recipe = name, recipe
        if group != "aligner":
            # A bundled model must not call for a detector that has to be downloaded.
            bundled = entry.get("source", {}).get("bundled") and not entry["weights"]
            part.native = (
                entry["native"] if bundled else part.history.aligner or entry.get("native")
            )
        return part

    def recognizer(self, name: str) -> Recognizer:
        return self._built("recognizer", name)

    def probes(self, name: str) -> bool:
        """Whether a scorer would read the recogniser under evaluation."""
        entry = self.entry("scorer", name)
        return "recognizer" in entry and not entry["recognizer"]

    def needs_no_images(self, name: str) -> bool:
        return issubclass(_import(self.entry("scorer", name)["_target_"]), Lookup)

    def scorer(self, name: str, recognizer: str | None) -> Method:
        """A scorer; one that probes uses ``recognizer`` unless its own setting names another."""
        probe = recognizer if self.probes(name) else self.entry("scorer", name).get("recognizer")
        return self._built("scorer", name, probe)

    def aligner(self, name: str, native: str | None = None, ready: str | None = None) -> Aligner:
        """``native`` stands for the network's own crop, or for the data set's ``ready`` one."""
        if name == NATIVE:
            name = native or "mtcnn"
            # Given landmarks cannot make the box crop that some networks were trained on.
            if ready and (ready != "landmarks" or self.entry("aligner", name).get("box") is None):
                name = ready
        entry = self.entry("aligner", name)
        detector = self._built("aligner", entry.get("detector", name))
        return Aligner(name, detector, entry.get("box"), entry.get("square", False))

    def on_given_faces(self, aligner: Aligner) -> Aligner:
        """The same crop, of faces that the data set has located already."""
        return replace(aligner, detector=self.aligner("landmarks").detector)

    def scorer_aligner(
        self, scorer: Method, name: str, otherwise: str | None = None, ready: str | None = None
    ) -> Aligner:
        """The crop that a scorer sees in a run with ``aligner=name``."""
        native = scorer.native or (scorer.recognizer.native if scorer.recognizer else otherwise)
        return self.aligner(self.entry("scorer", scorer.name).get("aligner") or name, native, ready)

    def one(self, group: str) -> str:
        names = config.selected(self.cfg, group)
        if len(names) != 1:
            raise UserError(f"This command takes one {group}, but got {len(names)}: {names}.")
        return names[0]


def load_checked(parts: Parts) -> Dataset:
    """The data set, once it and all weights are known to be there; else one list of what is not."""
    problems = Problems()
    given_similarities = parts.cfg.dataset.name == "comparisons"
    with problems.note():
        dataset = load_dataset(parts.cfg)
    parts.check_weights(problems, [] if given_similarities else parts.recognizers)
    problems.stop()
    return dataset
