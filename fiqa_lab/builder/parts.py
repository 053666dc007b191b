"""Builds the aligners, recognisers and scorers that a config names."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.data import load_dataset
from fiqa_lab.builder.fingerprints import defaults_of, fingerprint_of, named_paths
from fiqa_lab.builder.sources import code_hashes, imported
from fiqa_lab.builder.terms import terms_of_parts
from fiqa_lab.config import checks
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessor import CAUTION, BaseAssessor
from fiqa_lab.core.calibration import Calibration
from fiqa_lab.core.provenance.fingerprint import FOUND_FILES, BuiltPart
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import Problems, UserError, unknown
from fiqa_lab.formats import calibration as calibration_format
from fiqa_lab.nets.network import BACKBONES, HEADS
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store.weights import Source
from fiqa_lab.studies.evidence import Combination

NATIVE = "native"


class Builder:
    """Each part is built once, however many combinations use it."""

    def __init__(self, cfg: DictConfig) -> None:
        self.cfg, self._part = cfg, cache(self._build)
        self.scorers = config.selected(cfg, "scorer")
        self.recognizers = config.selected(cfg, "recognizer")
        self.aligners = config.selected(cfg, "aligner")
        self.own_classes_used: list[Any] = []
        self.files: list[Path] = []  # the weights that were loaded
        self._aligners_used = {NATIVE}
        self._built_by_id: dict[int, BuiltPart] = {}

    def entry(self, group: str, name: str) -> config.Entry:
        return config.entry(self.cfg, group, name)

    def _check_weights(self, problems: Problems, recognizers: Iterable[str] = ()) -> None:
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
                    entry = self.entry(group, name)
                    if "weights" in entry:
                        _source(entry).check(entry["weights"], f"{group}.{name}.weights")

    def _build(self, group: str, name: str, probe: str | None = None) -> Any:
        entry, where = self.entry(group, name), f"{group}.{name}"
        maker = imported(entry["_target_"])
        accepted = checks.parameters(maker)
        skipped = {"_target_", *config.DESCRIPTIONS, *(["box"] if group == "aligner" else [])}
        skipped -= accepted.keys() - {"recognizer"}
        settings = {key: value for key, value in entry.items() if key not in skipped}
        arguments = checks.arguments(
            maker, {k: v for k, v in settings.items() if k != "weights"}, where
        )
        files = {}
        if "weights" in entry:
            arguments["weights"] = _source(entry).locate(entry["weights"], f"{where}.weights")
            files["weights"] = sha256(arguments["weights"])
            self.files.append(arguments["weights"])
        reads = None
        if probe:
            arguments["recognizer"] = self.recognizer(probe)
            reads = self.built(arguments["recognizer"])
        if "own_classes" in accepted:
            arguments["own_classes"] = self.own_class
        before = len(self.own_classes_used)
        part = maker(**arguments)
        files |= code_hashes(maker, *self.own_classes_used[before:])
        if data_files := getattr(part, "data_files", None):
            files[FOUND_FILES] = " ".join(map(sha256, data_files))
            self.files += data_files

        method = config.method_of(self.cfg, group, name)
        given = {"_target_": entry["_target_"], **settings}
        packaged = self._packaged(group, method)
        defaults = defaults_of(maker)
        for supplied in ("recognizer", "own_classes", "layouts"):
            defaults.pop(supplied, None)
        fingerprint = fingerprint_of(
            kind=group,
            name=method,
            given=given,
            packaged=packaged,
            defaults=defaults,
            resolved=getattr(part, "resolved_settings", {}),
            files=files,
            reads=reads.fingerprint if reads else None,
        )
        # A user's constructor takes its own settings alone, so the rest follows it.
        part.name, part.fingerprint = name, fingerprint
        self._built_by_id[id(part)] = BuiltPart(
            part, fingerprint, given, named_paths(given, packaged), reads
        )
        if group == "scorer":
            part.described_kind = "utility" if "kind" in accepted else entry.get("kind", "utility")
        if group != "aligner":
            # A bundled model must not call for a detector that has to be downloaded.
            bundled = _source(entry).bundled and not entry["weights"]
            chosen = entry.get("native") != config.defaults(self.cfg, group, name).get("native")
            part.native = entry.get("native")
            if part.history.aligner and not (bundled or chosen):
                part.native = part.history.aligner
        return part

    @staticmethod
    def _packaged(group: str, name: str) -> config.Entry:
        """What we wrote of a part's YAML: all of ours, and the scorer of a user's own model."""
        is_ours = (
            config.is_packaged(group, name) or config.choices(group)[name].parent.name != group
        )
        return config.load(group, name) if is_ours else {}

    def built(self, part: Scorer | Recognizer | Aligner) -> BuiltPart:
        """A part that this builder made, with the settings and files behind it."""
        if isinstance(part, Aligner):
            return BuiltPart(part, part.fingerprint, reads=self._built_by_id[id(part.detector)])
        return self._built_by_id[id(part)]

    def check_calibration(
        self, calibration: Calibration, scorer: Scorer, aligner: Aligner | None
    ) -> None:
        """Refuses any other scorer or crop than the one that it was made for."""
        crop = self.built(aligner) if aligner else None
        calibration_format.check(calibration, self.built(scorer), crop)

    def recognizer(self, name: str) -> Recognizer:
        return self._part("recognizer", name)

    def _probes(self, name: str) -> bool:
        """Whether a scorer would read the recogniser under evaluation."""
        entry = self.entry("scorer", name)
        return "recognizer" in entry and not entry["recognizer"]

    def own_class(self, name: str) -> Callable[..., Any]:
        """The class behind a name in a checkpoint, if the user's own YAML files vouch for it."""
        group, _, recognizer = name.partition(".")
        if group == "recognizer" and recognizer in config.choices(group):
            backbone = self.recognizer(recognizer).network.backbone
            self.own_classes_used.append(type(backbone))
            return lambda: copy.deepcopy(backbone)
        vouched = {
            path for model in config.own_models() for path in _networks(config.load("model", model))
        }
        if name not in vouched:
            error = unknown("backbone or head", name, {*vouched, *BACKBONES, *HEADS})
            raise UserError(
                f"{error}\nA class of your own must be named in a model's YAML in FIQA_LAB_CONF."
            )
        self.own_classes_used.append(maker := imported(name))
        return lambda *widths, **own: maker(*widths, **checks.arguments(maker, own, name))

    def scorer(self, name: str, recognizer: str | None) -> Scorer:
        """A scorer; one that probes uses ``recognizer`` unless its own setting names another."""
        probe = recognizer if self._probes(name) else self.entry("scorer", name).get("recognizer")
        return self._part("scorer", name, probe)

    def aligner(
        self, name: str, network: Scorer | Recognizer | None = None, ready: str | None = None
    ) -> Aligner:
        """``native`` stands for the network's own crop, or for the data set's ``ready`` one."""
        if name != NATIVE:
            return self._aligner(name, {})
        name = (network and network.native) or "mtcnn"
        # Given landmarks cannot make the box crop that some networks were trained on.
        if ready and (ready != "landmarks" or self.entry("aligner", name).get("box") is None):
            return self._aligner(ready, {})
        trained = network is not None and network.history.aligner == name
        return self._aligner(name, network.history.crop if network and trained else {})

    def _aligner(self, name: str, crop: config.Entry) -> Aligner:
        """An aligner with a stored ``box`` and ``square``, unless the user sets them."""
        own = config.to_builtin((self.cfg.get("aligner") or {}).get(name, {}))
        entry = config.load("aligner", name) | crop | own
        self._aligners_used |= {name, entry.get("detector", name)}
        detector = self._part("aligner", entry.get("detector", name))
        return Aligner(name, detector, entry.get("box"), entry.get("square", False))

    def refuse_idle_aligners(self) -> None:
        """Once all crops are known: settings for any other aligner would be ignored."""
        if idle := set(self.cfg.aligner) - set(self.aligners) - self._aligners_used:
            name = min(idle)
            used = ", ".join(sorted(self._aligners_used - {NATIVE})) or "no aligner"
            raise UserError(
                f"aligner.{name} has settings, but this run uses {used}. Add aligner={name}."
            )

    def scorer_aligner(
        self,
        scorer: Scorer,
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

    def judges(self, has_mates: bool) -> bool:
        """Whether a study runs the recognisers. Without mated pairs, it fetches none."""
        entries = [self.entry("recognizer", name) for name in self.recognizers]
        at_hand = all(e.get("weights") or _source(e).find() for e in entries)
        return has_mates or at_hand or any(map(self._probes, self.scorers))

    def dataset(self, with_recognizers: bool = True, if_mated: bool = False) -> Dataset:
        """The data set, once it and all weights are known to be there; else lists what is not."""
        problems = Problems()
        with problems.note():
            dataset = load_dataset(self.cfg)
            if if_mated and dataset.pairs is None and np.bincount(dataset.people()).max() < 2:
                with_recognizers = False
        compares = with_recognizers and self.cfg.dataset.name != "comparisons"
        self._check_weights(problems, self.recognizers if compares else [])
        problems.stop()
        return dataset

    def only_scorer(self) -> Scorer:
        """The one scorer of a command. The recogniser is loaded only if the scorer reads it."""
        name, problems = self.one("scorer"), Problems()
        probe = self.one("recognizer") if self._probes(name) else None
        self._check_weights(problems, [probe] if probe else [])
        problems.stop()
        scorer = self.scorer(name, probe)
        scorer.require_one_score()
        return scorer

    def assessor(self, calibrated: Path | None, described: bool = False) -> BaseAssessor:
        """With the threshold in the file ``calibrated``, and if ``described`` the components."""
        scorer = self.only_scorer()
        aligner = self.scorer_aligner(scorer, self.one("aligner"))
        self.refuse_idle_aligners()
        calibration = calibration_format.load(calibrated) if calibrated else None
        if calibration:
            self.check_calibration(calibration, scorer, aligner)
        described = described and scorer.name != "components"
        components = self.scorer("components", None) if described else None
        parts = filter(None, (scorer, aligner.detector, scorer.recognizer))
        terms = terms_of_parts(self.cfg, [self._built_by_id[id(part)] for part in parts])
        cautions = scorer.history.caution, calibration.caution if calibration else None
        if any(cautions):
            terms[CAUTION] = " ".join(filter(None, cautions))
        return BaseAssessor(
            aligner, scorer, calibration, scorer.history.reference, components, terms
        )

    def combinations(self, dataset: Dataset, judged: bool = True) -> list[Combination]:
        """Each recogniser with each aligner, and the scorers that it judges."""
        if not (self.scorers and self.recognizers and self.aligners):
            raise UserError("A study needs at least one recognizer, one aligner and one scorer.")
        found = []
        if dataset.read is None:
            for name in self.scorers:
                if imported(self.entry("scorer", name)["_target_"]).needs_pixels:
                    raise UserError(
                        f"scorer={name} needs images, and a table of comparisons has none.\n"
                        "Bring your scores with scorer=file scorer.file.path=FILE."
                    )
            found.append(Combination("none", [(self.scorer(n, None), None) for n in self.scorers]))
        elif not judged:
            scorers = [self.scorer(scorer, None) for scorer in self.scorers]
            for crop in self.aligners:
                rated = [(s, self.scorer_aligner(s, crop, None, dataset.aligner)) for s in scorers]
                found.append(Combination(crop, rated))
        else:
            for name, crop in product(self.recognizers, self.aligners):
                judge, ready = self.recognizer(name), dataset.aligner
                scorers = [self.scorer(scorer, name) for scorer in self.scorers]
                rated = [(s, self.scorer_aligner(s, crop, judge, ready)) for s in scorers]
                found.append(Combination(crop, rated, (judge, self.aligner(crop, judge, ready))))
        self.refuse_idle_aligners()
        return found

    def named_files(self, folder: Path) -> dict[str, str]:
        """The files that the user named for any part, by setting, as paths from ``folder``."""
        return {
            f"{built.fingerprint.kind}.{built.part.name}.{key}": os.path.relpath(path, folder)
            for built in self._built_by_id.values()
            for key, path in built.paths.items()
        }


def _source(entry: config.Entry) -> Source:
    """Where a part's weights come from, unless its class takes a ``source`` of its own."""
    if "source" in checks.parameters(imported(entry["_target_"])):
        return Source()
    return Source(**config.weights_source(entry))


def _networks(node: Any) -> Iterator[str]:
    """The import paths that a model's YAML gives for a backbone or a head."""
    for key, value in node.items() if isinstance(node, dict) else ():
        path = value.get("_target_") if isinstance(value, dict) else value
        if key in ("backbone", "head") and isinstance(path, str):
            yield path
        yield from _networks(value)
