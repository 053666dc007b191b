"""Builds what a config names: the data set, aligners, recognisers and scorers."""

import inspect
from collections.abc import Iterable, Iterator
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
from fiqa_lab.errors import Problems, UserError, unknown
from fiqa_lab.faces.aligner import Aligner
from fiqa_lab.pipeline.inputs import from_input
from fiqa_lab.pipeline.sources import imported_files
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Lookup, Method
from fiqa_lab.store.files import sha256
from fiqa_lab.store.weights import Source

NATIVE = "native"


def load_dataset(cfg: DictConfig) -> Dataset:
    settings = config.to_builtin(cfg.dataset)
    attributes, split, most = (settings.pop(key) for key in ("attributes", "split", "max_images"))
    if cfg.get("input"):
        dataset = from_input(cfg.input)
    else:
        reader = _import(settings.pop("_target_"))
        arguments = {k: v for k, v in settings.items() if k not in {"name", "about", "usual_fmr"}}
        dataset = _call(reader, arguments, "dataset")
    dataset = labels.label(dataset, attributes)
    if split:
        dataset = labels.split(dataset, split)
    if most and most < len(dataset):
        dataset = labels.subset(dataset, most, cfg.pairs.max_per_identity, cfg.seed)
    if cfg.get("degradation"):
        if dataset.read is None:
            raise UserError("A degradation needs images, and this data set has none.")
        faults = Degradation(**config.to_builtin(cfg.degradation), seed=cfg.seed)
        dataset = labels.degraded(dataset, faults)
    return dataset


def _import(target: str) -> Any:
    try:
        return get_object(target)
    except ImportError as error:
        raise UserError(
            f"Cannot import {target}: {error.__cause__}. Is it on PYTHONPATH?"
        ) from error


def _call(maker: Any, arguments: config.Entry, where: str) -> Any:
    accepted = inspect.signature(maker).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in accepted.values()):
        for key in arguments.keys() - accepted.keys():
            raise unknown(f"setting of {where}", key, accepted)
    return maker(**arguments)


def input_files(cfg: DictConfig, dataset: Dataset | None = None) -> Iterator[Path]:
    """The files that a command reads: those that its settings name, and the data set's."""
    settings = {
        k: v for k, v in config.to_builtin(cfg).items() if k not in ("out", "contact_sheet")
    }
    yield from config.named_files(settings)
    if dataset is not None:
        yield from dataset.files()


def _own_files(maker: Any, arguments: config.Entry) -> config.Entry:
    """Hashes of a user's class, of what it imports, and of the files that its settings name."""
    hashes = {
        "code": sha256(Path(inspect.getfile(maker))),
        "imports": sorted(map(sha256, imported_files(maker))),
        "files": list(map(sha256, config.named_files(arguments))),
    }
    return {key: value for key, value in hashes.items() if value}


class Parts:
    """Each part is built once, however many combinations use it."""

    def __init__(self, cfg: DictConfig) -> None:
        self.cfg = cfg
        self._built = cache(self._build)
        self._aligners_used = {NATIVE}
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
        if not target.startswith("fiqa_lab."):
            recipe |= _own_files(maker, arguments)
        part = _call(maker, arguments, f"{group} {name}")
        if data_files := getattr(part, "data_files", None):
            recipe["weights_data"] = [sha256(path) for path in data_files]
        part.name, part.recipe = name, recipe
        if group != "aligner":
            # A bundled model must not call for a detector that has to be downloaded.
            bundled = entry.get("source", {}).get("bundled") and not entry["weights"]
            chosen = entry.get("native") != config.load(group, name).get("native")
            part.native = entry.get("native")
            if part.history.aligner and not (bundled or chosen):
                part.native = part.history.aligner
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

    def aligner(
        self, name: str, network: Method | Recognizer | None = None, ready: str | None = None
    ) -> Aligner:
        """``native`` stands for the network's own crop, or for the data set's ``ready`` one."""
        if name != NATIVE:
            return self.shaped_aligner(name, {})
        name = (network and network.native) or "mtcnn"
        # Given landmarks cannot make the box crop that some networks were trained on.
        if ready and (ready != "landmarks" or self.entry("aligner", name).get("box") is None):
            return self.shaped_aligner(ready, {})
        trained = network is not None and network.history.aligner == name
        return self.shaped_aligner(name, network.history.crop if network and trained else {})

    def shaped_aligner(self, name: str, crop: config.Entry) -> Aligner:
        """An aligner with a stored ``box`` and ``square``, unless the user sets them."""
        own = config.to_builtin((self.cfg.get("aligner") or {}).get(name, {}))
        entry = config.load("aligner", name) | crop | own
        self._aligners_used |= {name, entry.get("detector", name)}
        detector = self._built("aligner", entry.get("detector", name))
        return Aligner(name, detector, entry.get("box"), entry.get("square", False))

    def refuse_idle_aligners(self) -> None:
        """Once all crops are known: settings for any other aligner would be ignored."""
        for name in set(self.cfg.aligner) - set(self.aligners) - self._aligners_used:
            used = ", ".join(sorted(self._aligners_used - {NATIVE})) or "no aligner"
            raise UserError(
                f"aligner.{name} has settings, but this run uses {used}. Add aligner={name}."
            )

    def on_given_faces(self, aligner: Aligner) -> Aligner:
        """The same crop, of faces that the data set has located already."""
        return replace(aligner, detector=self.aligner("landmarks").detector)

    def scorer_aligner(
        self,
        scorer: Method,
        name: str,
        otherwise: Recognizer | None = None,
        ready: str | None = None,
    ) -> Aligner:
        """The crop that a scorer sees in a run with ``aligner=name``."""
        network = scorer if scorer.native else scorer.recognizer or otherwise
        return self.aligner(
            self.entry("scorer", scorer.name).get("aligner") or name, network, ready
        )

    def one(self, group: str) -> str:
        names = config.selected(self.cfg, group)
        if len(names) != 1:
            raise UserError(f"This command takes one {group}, but got {len(names)}: {names}.")
        return names[0]


def load_checked(parts: Parts) -> Dataset:
    """The data set, once it and all weights are known to be there; else one list of what is not."""
    problems = Problems()
    compares_nothing = parts.cfg.dataset.name == "comparisons" or parts.cfg.get("input")
    with problems.note():
        dataset = load_dataset(parts.cfg)
    parts.check_weights(problems, [] if compares_nothing else parts.recognizers)
    problems.stop()
    return dataset
