"""Builds what a command needs from its config: the data set, the parts, and how they go together.

The config holds the command's YAML files and the user's overrides. It names three kinds of part:

- A scorer rates the quality of a face. Some scorers "read" a recogniser: they compute their score
  from that network.
- A recogniser is a face recognition network.
- An aligner is a face detector with a way to crop. The name ``native`` stands for the aligner that
  each network was trained with. A data set may ask for an aligner too, for instance because its
  images are cropped already.

A bundle is the zip file that ``export`` writes. It holds a scorer together with its aligner.

A study is one run of ``eval``. It uses a recogniser as the judge of the scorers: a scorer is good
if the recogniser makes fewer errors once the faces with the lowest scores are dropped.
"""

from __future__ import annotations

from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.aligners import AlignerChooser
from fiqa_lab.builder.factory import PartFactory
from fiqa_lab.builder.rules import meter_for, refuse_unusable_rules, with_every_component
from fiqa_lab.builder.source_code import import_target
from fiqa_lab.builder.terms import terms_of_parts
from fiqa_lab.builder.weights import note_missing_weights, source_of_weights
from fiqa_lab.config.catalogue import NATIVE
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessor import CAUTION, BaseAssessor
from fiqa_lab.core.calibration import Calibration
from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.core.provenance.fingerprint import OWN_CODE, BuiltPart, Fingerprint
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.core.rules import limited_components
from fiqa_lab.data.traits import dataset_traits
from fiqa_lab.errors import Problems, UserError
from fiqa_lab.formats import bundle
from fiqa_lab.formats import calibration as calibration_format
from fiqa_lab.scorers.bundle import ScorerFromBundle
from fiqa_lab.scorers.components import Components
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store.retired import load_calibration

# These modules import pandas or PyTorch, which an assessor may not need. So they are imported only
# in the methods that use them.
if TYPE_CHECKING:
    from fiqa_lab.builder.data import DatasetsRead
    from fiqa_lab.data.dataset import Dataset, ReadOptions
    from fiqa_lab.data.gate_log import GateLog
    from fiqa_lab.recognizers.recognizer import Recognizer
    from fiqa_lab.scorers.logged import Logged
    from fiqa_lab.studies.evidence import Combination

#: Networks whose files have at most this many bytes together are quick on a CPU.
LIGHT_WEIGHTS_BYTES = 10_000_000


class Builder(PartFactory):
    """Builds the objects of one command from its config.

    From ``PartFactory`` it has the methods that make one scorer or recogniser by name. It adds the
    aligners, the data set, the combinations of parts that a study compares, and an *assessor*,
    which rates whole photographs with one aligner and one scorer.

    Attributes:
        scorer_names: The names of the scorers that the user chose.
        recognizer_names: The names of the recognisers that the user chose.
        aligner_names: The names of the aligners that the user chose.
        datasets_read: The whole data sets, before any split or subset was taken from them.
    """

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self.scorer_names = config.selected(cfg, "scorer")
        self.recognizer_names = config.selected(cfg, "recognizer")
        self.aligner_names = config.selected(cfg, "aligner")
        self.datasets_read: DatasetsRead = {}
        self._aligner_chooser = AlignerChooser(self)

    def only_name(self, group: str) -> str:
        """Returns the one name that the user chose in a group, such as ``scorer``.

        Raises:
            UserError: If the user chose none, or several.
        """
        names = config.selected(self.cfg, group)
        if len(names) != 1:
            raise UserError(f"This command takes one {group}, but got {len(names)}: {names}.")
        return names[0]

    def aligner(
        self,
        name: str,
        network: Scorer | Recognizer | None = None,
        dataset_aligner: str | None = None,
    ) -> Aligner:
        """Returns the aligner that ``aligner=name`` means for a network.

        Args:
            name: An aligner's name, or ``native`` for the one that the network was trained with.
            network: The scorer or recogniser that will see the crops.
            dataset_aligner: The aligner that the data set asks for, if any. Under ``native``, it is
                preferred to the network's own. The exception is an aligner that only has the data
                set's landmarks (eyes, nose and mouth), when the network needs a detector's box.
        """
        if name == config.FROM_BUNDLE:
            return self._bundles_aligner()
        return self._aligner_chooser.choose(name, network, dataset_aligner)

    def _bundles_aligner(self) -> Aligner:
        """Returns the aligner of the chosen scorer that comes from a bundle."""
        names = [
            name
            for name in self.scorer_names
            if config.method_of(self.cfg, "scorer", name) == config.FROM_BUNDLE
        ]
        if len(names) != 1:
            raise UserError(
                "aligner=bundle needs exactly one bundle. Give it as calibration=gate.zip, or as "
                "scorer=bundle scorer.bundle.path=gate.zip."
            )
        scorer = self.scorer(names[0], None)
        assert isinstance(scorer, ScorerFromBundle)
        return scorer.aligner

    def built_part(self, part: Scorer | Recognizer | Aligner | Detector) -> BuiltPart:
        """Returns a part that is in use, along with its fingerprint, settings and files."""
        if isinstance(part, Detector) and part.name == config.FROM_BUNDLE:
            return BuiltPart(part, part.fingerprint)  # It was made by its bundle, and not here.
        return super().built_part(part)

    def scorer_aligner(
        self,
        scorer: Scorer,
        name: str,
        judge: Recognizer | None = None,
        dataset_aligner: str | None = None,
    ) -> Aligner:
        """Returns the aligner whose crops a scorer sees in a run with ``aligner=name``.

        If the scorer has a setting of its own, ``scorer.NAME.aligner``, that is used instead of
        ``name``. ``native`` means the aligner that was used in training one of these networks:

        1. the scorer itself, if it names such an aligner or brings one in its bundle;
        2. otherwise the recogniser that the scorer reads;
        3. or the judge, if the scorer reads no recogniser.

        Args:
            scorer: The scorer that will see the crops.
            name: An aligner's name, or ``native``.
            judge: The recogniser that the run uses, if any.
            dataset_aligner: As in ``aligner``.
        """
        network = scorer if scorer.native else (scorer.recognizer or judge)
        chosen = self.entry("scorer", scorer.name).get("aligner") or name
        if isinstance(scorer, ScorerFromBundle) and chosen == NATIVE:
            return scorer.aligner
        return self.aligner(chosen, network, dataset_aligner)

    def refuse_unused_aligner_settings(self) -> None:
        """Raises a ``UserError`` if the user gave settings for an aligner that is not in use.

        Call it once all of the run's aligners have been made.
        """
        self._aligner_chooser.refuse_unused_settings()

    def dataset(
        self,
        with_recognizers: bool = True,
        only_if_pairs: bool = False,
        read_options: ReadOptions | None = None,
    ) -> Dataset:
        """Returns the data set, and checks that the networks' weights are on disk or downloadable.

        The two are done together so that one error can tell the user of everything that is missing.

        Args:
            with_recognizers: Whether to check the weights of the chosen recognisers too.
            only_if_pairs: Whether to check the recognisers' weights only if the data set has pairs
                to compare: either a list of pairs, or two images of one person.
            read_options: What the command asks of the data set's reader, if not the usual.

        Raises:
            UserError: If the data or any weights are missing.
        """
        from fiqa_lab.builder.data import load_dataset
        from fiqa_lab.data.dataset import USUAL_READING
        from fiqa_lab.data.readers.scores import with_people

        problems = Problems()
        needs_recognizers = (
            with_recognizers and dataset_traits(self.cfg.dataset.name).needs_recognizer
        )
        with problems.collect():  # A UserError in here is kept, and raised with the others below.
            dataset = load_dataset(self.cfg, self.datasets_read, read_options or USUAL_READING)
            if only_if_pairs and dataset.pairs is None:
                images_per_person = np.bincount(dataset.person_numbers())
                if images_per_person.max() < 2:
                    needs_recognizers = False
        note_missing_weights(self.cfg, self.recognizer_names if needs_recognizers else [], problems)
        problems.raise_if_any()
        return with_people(dataset) if dataset.log else dataset

    def only_scorer(self) -> Scorer:
        """Returns the chosen scorer, for a command that needs exactly one score for each face.

        It raises a ``UserError`` if the user chose several scorers, or a scorer that has several
        outputs but no main one. The chosen recogniser is loaded only if the scorer reads it.
        """
        name = self.only_name("scorer")
        recognizer = self.only_name("recognizer") if self.reads_the_runs_recognizer(name) else None
        problems = Problems()
        note_missing_weights(self.cfg, [recognizer] if recognizer else [], problems)
        problems.raise_if_any()
        scorer = self.scorer(name, recognizer)
        scorer.require_one_score()
        return scorer

    def check_calibration(
        self, calibration: Calibration, scorer: Scorer, aligner: Aligner | None
    ) -> None:
        """Raises a ``UserError`` unless a calibration was made for this scorer and aligner.

        A calibration is a stored quality threshold, below which faces are rejected.
        """
        given = Path(self.cfg.calibration)
        if bundle.names_a_bundle(given):  # Its threshold is for the parts inside it, and no others.
            is_own = isinstance(scorer, ScorerFromBundle) and scorer.path.samefile(given)
            if not (is_own and aligner is getattr(scorer, "aligner", None)):
                raise UserError(
                    f"The threshold in {given} is only for the scorer and the aligner inside that "
                    "file. Leave out scorer= and aligner=."
                )
            return
        built_aligner = self.built_part(aligner) if aligner else None
        calibration_format.check(calibration, self.built_part(scorer), built_aligner)

    def assessor(
        self, calibration_file: Path | None, with_components: bool = False
    ) -> BaseAssessor:
        """Returns an assessor, which rates whole photographs with the chosen aligner and scorer.

        Args:
            calibration_file: A file from ``calibrate`` or a bundle, whose quality threshold decides
                which faces are accepted. Without one, the assessor makes no decisions.
            with_components: Whether to report each face's sharpness, pose and so on as well.
        """
        scorer = self.only_scorer()
        aligner = self.scorer_aligner(scorer, self.only_name("aligner"))
        self.refuse_unused_aligner_settings()
        calibration = None
        if calibration_file:
            calibration = load_calibration(calibration_file)
            self.check_calibration(calibration, scorer, aligner)
            refuse_unusable_rules(calibration.rules, aligner, has_templates=False)
        components: Scorer | None = None
        if calibration:
            components = self.components_for(calibration, scorer, with_components)
        if with_components and not components and scorer.name != config.COMPONENTS_SCORER:
            components = self.scorer(config.COMPONENTS_SCORER, None)

        terms = self._terms(scorer, aligner, calibration)
        # These scores from the checkpoint let the assessor give a new score as a percentile.
        reference_scores = scorer.history.reference
        return BaseAssessor(aligner, scorer, calibration, reference_scores, components, terms)

    def components_for(
        self, calibration: Calibration, scorer: Scorer, with_all: bool = False
    ) -> Components | None:
        """Returns the scorer of the components that a calibration's rules limit, if they limit any.

        Args:
            calibration: The one that ``calibration=`` gives.
            scorer: The scorer that it is for.
            with_all: Whether to measure every other component too, as far as the same models allow.
        """
        names = limited_components(calibration.rules)
        if not names:
            return None
        if isinstance(scorer, ScorerFromBundle) and bundle.names_a_bundle(
            Path(self.cfg.calibration)
        ):
            assert scorer.meter
            meter = scorer.meter
        else:
            entry = self.entry("scorer", config.COMPONENTS_SCORER)
            meter = meter_for(names, entry, calibration.component_models)
        return Components.of_meter(with_every_component(meter) if with_all else meter)

    def has_only_light_parts(self) -> bool:
        """Returns whether all the parts made so far are quick on a CPU, and need no PyTorch there.

        A user's own class never counts, as nothing is known of what it needs.
        """
        for built in self._parts.values():
            is_detector = isinstance(built.part, Detector)
            needs_torch = not is_detector and getattr(built.part, "needs_torch", True)
            if needs_torch or OWN_CODE in built.fingerprint.files:
                return False
        return sum(file.stat().st_size for file in self.loaded_files) <= LIGHT_WEIGHTS_BYTES

    def _terms(
        self, scorer: Scorer, aligner: Aligner, calibration: Calibration | None
    ) -> dict[str, str]:
        """Returns the models' licences, and any warning from the checkpoint or the calibration."""
        if isinstance(scorer, ScorerFromBundle):
            terms = scorer.terms | terms_of_parts(self.cfg, [self.built_part(aligner.detector)])
        else:
            models = (scorer, aligner.detector, scorer.recognizer)
            terms = terms_of_parts(self.cfg, [self.built_part(model) for model in models if model])
        if calibration and calibration.component_models:
            entry = self.entry("scorer", config.COMPONENTS_SCORER)
            terms[config.COMPONENTS_SCORER] = entry["licence"]
        cautions = [terms.get(CAUTION), scorer.history.caution, calibration and calibration.caution]
        if any(cautions):
            terms[CAUTION] = " ".join(caution for caution in cautions if caution)
        return terms

    def should_run_recognizers(self, has_mates: bool) -> bool:
        """Returns whether a study should run the chosen recognisers.

        A study needs them if a scorer reads them, or if the data set has two images of the same
        person to compare (``has_mates``). Otherwise they can only show how often different people
        are taken for one. That is not worth a download, so they then run only if all their weights
        are on this machine already.
        """
        entries = [self.entry("recognizer", name) for name in self.recognizer_names]
        # Either the user named a file of weights, or ``find`` locates one without downloading.
        are_here = all(entry.get("weights") or source_of_weights(entry).find() for entry in entries)
        return has_mates or are_here or any(map(self.reads_the_runs_recognizer, self.scorer_names))

    def combinations(self, dataset: Dataset, judged: bool = True) -> list[Combination]:
        """Returns the combinations of parts that a study runs: one for each recogniser and aligner.

        Each combination holds all the scorers. For instance, two recognisers, three aligners and
        five scorers make six combinations, each with five scorers.

        Args:
            dataset: The study's data set.
            judged: Whether recognisers take part. If not, there is one combination for each
                aligner.
        """
        from fiqa_lab.studies.evidence import Combination

        if not (self.scorer_names and self.recognizer_names and self.aligner_names):
            raise UserError("A study needs at least one recognizer, one aligner and one scorer.")
        if dataset.log:
            combinations = [Combination("none", [(self._logged_scorer(dataset.log), None)])]
        elif dataset.read is None:  # it has no images to read
            combinations = [self._combination_without_images()]
        elif judged:
            combinations = [
                self._combination(aligner, recognizer, dataset)
                for recognizer, aligner in product(self.recognizer_names, self.aligner_names)
            ]
        else:
            combinations = [
                self._combination(aligner, None, dataset) for aligner in self.aligner_names
            ]
        self.refuse_unused_aligner_settings()
        return combinations

    def _combination(self, aligner: str, recognizer: str | None, dataset: Dataset) -> Combination:
        """Returns the combination of one aligner, one recogniser (or none) and all the scorers.

        Each scorer and the recogniser is paired with its own ``Aligner``, because the name
        ``native`` can mean a different aligner for each.
        """
        from fiqa_lab.studies.evidence import Combination

        judge = self.recognizer(recognizer) if recognizer else None
        scorers = [self.scorer(name, recognizer) for name in self.scorer_names]
        scorers_with_aligners = [
            (scorer, self.scorer_aligner(scorer, aligner, judge, dataset.aligner))
            for scorer in scorers
        ]
        # The results call a bundle's aligner by the name that it was exported under.
        title = self._bundles_aligner().name if aligner == config.FROM_BUNDLE else aligner
        if judge is None:
            return Combination(title, scorers_with_aligners)
        judges_aligner = self.aligner(aligner, judge, dataset.aligner)
        for scorer in scorers:
            if aligner == NATIVE and scorer.name == self._calibrated_scorer_name:
                chooser = self._aligner_chooser
                judges_aligner = chooser.without_scorers_crop(judges_aligner, judge, scorer)
        return Combination(title, scorers_with_aligners, (judge, judges_aligner))

    @cached_property
    def _calibrated_scorer_name(self) -> str | None:
        """The name of the scorer in the file that ``calibration=`` gives, if it gives one."""
        path = self.cfg.get("calibration")
        return load_calibration(Path(path)).scorer.name if path else None

    def _logged_scorer(self, log: GateLog) -> Logged:
        """Returns the scorer that gives a log's own scores. The log's hash is its fingerprint."""
        from fiqa_lab.scorers.logged import Logged

        name = config.LOGGED_SCORER
        scorer = Logged(log, log.scorer_title(self._calibrated_scorer_name))
        fingerprint = Fingerprint("scorer", name, files={"log": sha256(log.path)})
        self._complete(scorer, name, fingerprint)
        self._parts["scorer", name, None] = BuiltPart(scorer, fingerprint)
        return scorer

    def _combination_without_images(self) -> Combination:
        """Returns a combination of just the scorers, for a data set that has no images.

        Such a data set is a table of similarities that another system computed, so no recogniser or
        aligner runs. Only scorers that need no pixels are allowed, such as one that reads a file.
        """
        from fiqa_lab.studies.evidence import Combination

        for name in self.scorer_names:
            if import_target(self.entry("scorer", name)["_target_"]).needs_pixels:
                raise UserError(
                    f"scorer={name} needs images, and a table of comparisons has none.\n"
                    "Bring your scores with scorer=file scorer.file.path=FILE."
                )
        return Combination("none", [(self.scorer(name, None), None) for name in self.scorer_names])
