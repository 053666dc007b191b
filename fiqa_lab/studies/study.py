"""A study, which is one run of ``eval``: from the images of a data set to the tables of results.

A scorer gives each face image a quality score. A study measures how much a face recogniser's errors
fall when the images with the lowest scores are discarded.

A *combination* says what to run: one recogniser, one way of cropping faces, and all the scorers. A
*system* holds what came out of one combination. That is each image's *embedding* (the vector that
the recogniser gives it) and, for each scorer, a *rating* (its scores of all the images).
"""

from __future__ import annotations

from datetime import date
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, cast

from fiqa_lab.config.options import EvalOptions
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.studies import quality
from fiqa_lab.studies.costs import study_costs
from fiqa_lab.studies.evidence import (
    CalibratedScorer,
    Combination,
    System,
    gather_systems,
    scores_table,
    system_of_log,
)
from fiqa_lab.studies.pairs import PAIR_TABLES
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.published import published_table
from fiqa_lab.studies.results import COMMON_TABLES, Results
from fiqa_lab.studies.schema import Tables, check_tables
from fiqa_lab.studies.undefined import undefined_figure_notes

if TYPE_CHECKING:  # Reading a stored study must not import PyTorch.
    from fiqa_lab.pipeline.pipeline import Pipeline
    from fiqa_lab.scorers.logged import Logged
    from fiqa_lab.scorers.scorer import Scorer


class Study:
    """Measures how much each scorer helps each recogniser, overall and for each group of people.

    Making one is cheap: no network runs until its results are needed, or ``infer`` is called.

    Args:
        combinations: The recognisers and scorers to run.
        protocol: The images, their groups, and the pairs to compare.
        options: The settings of ``eval``.
        calibrated: A scorer with a stored quality threshold. The study then also tests whether that
            threshold treats groups of people equally.

    Raises:
        UserError: If this is the bias study, which compares groups of people, and the data set has
            no labels to group them by. That is allowed only if the user set ``groups`` explicitly.
            Also if the data set is a gate's log and there are no groups, as nothing else is tested.
    """

    def __init__(
        self,
        combinations: list[Combination],
        protocol: StudyProtocol,
        options: EvalOptions,
        calibrated: CalibratedScorer | None = None,
    ) -> None:
        self.combinations = combinations
        self.protocol = protocol
        self.options = options
        self.calibrated = calibrated
        if protocol.dataset.log and not protocol.attributes:
            columns = first_few(protocol.labels.columns.drop(["image", "identity"]), 12)
            raise UserError(
                "An audit of a log compares groups of people. Name the columns to compare by, as "
                f"in 'groups=[sex]'.\nThe log's labels are: {columns or 'none'}. Add others with "
                "dataset.attributes=FILE."
            )
        if options.study == "bias" and not protocol.attributes and options.groups is None:
            raise UserError(
                "The bias study needs groups, and this data set has no sex or race column.\n"
                "Add labels with dataset.attributes=FILE, and name them with 'groups=[...]'."
            )

    @property
    def table_names(self) -> list[str]:
        """The tables that this study is expected to write, known before any work is done."""
        if self.protocol.mode == "sampled":  # the pairs are drawn at random, so they are stored
            return [*COMMON_TABLES, *PAIR_TABLES]
        return list(COMMON_TABLES)

    @cached_property
    def pipeline(self) -> Pipeline:
        """The pipeline that detects, embeds and scores this study's images."""
        from fiqa_lab.pipeline.pipeline import Pipeline  # It imports PyTorch.

        return Pipeline(self.protocol.dataset, self.options, embeddings_on_disk=True)

    @cached_property
    def systems(self) -> list[System]:
        """The embeddings and scores of each combination. The first use runs the networks."""
        if self.protocol.dataset.log:
            scorer, _ = self.combinations[0].scorers[0]
            return [system_of_log(cast("Logged", scorer), self.calibrated)]
        return gather_systems(self.combinations, self.pipeline, self.protocol, self.calibrated)

    def infer(self) -> None:
        """Runs all the networks now, and keeps their outputs.

        When several processes share the work, as on several GPUs, each of them must call this.
        """
        _ = self.systems  # reading the cached property computes it

    def measure(self) -> Tables:
        """Computes the tables from the embeddings and scores."""
        return quality.measure(self.systems, self.protocol, self.options.audit)

    def cautions(self, tables: Tables) -> list[str]:
        """Returns warnings about results that could not be computed, or that may mislead."""
        return [
            *undefined_figure_notes(self.protocol, tables),
            *quality.cautions(self.systems, tables),
        ]

    def results(self, title: str, whole_set: str | None, about: dict[str, Any]) -> Results:
        """Measures everything, and returns the tables with their notes.

        Args:
            title: The data set's title, as reports show it.
            whole_set: The name, such as ``bfw``, under which to look up the results that papers
                report for this data set. Any that are found become the table ``published``. Pass
                ``None`` unless all the images were used unaltered, as the papers used them.
            about: Further facts about the run, to store in ``Results.about``.
        """
        tables = {"scores": scores_table(self.systems, self.protocol)} | self.measure()
        published = published_table(whole_set, tables) if whole_set else None
        if published is not None:
            tables["published"] = published
        check_tables(tables)
        scorers = {
            name: rating.scorer
            for system in self.systems
            for name, rating in system.ratings.items()
        }
        log = self.protocol.dataset.log
        # The costs come last, so that calling a scorer again cannot change any result.
        costs = [] if log else study_costs(self.systems, self.pipeline, self.options)
        if log and not log.has_measured_faults:
            about = about | {"reasons_are_unverified": True}
        if self.calibrated and self.calibrated.scorer.oriented(1) < 0:
            about = about | {"threshold_is_negated": True}
        if self.calibrated and self.calibrated.check:
            about = about | {"rules": self.calibrated.check.rules}
        elif self.calibrated and log and not log.keeps_rules.all():
            about = about | {"rules": {}}
        return Results(
            study=self.options.study,
            dataset=title,
            pairs=self.protocol.mode,
            notes=self.protocol.notes + self.cautions(tables),
            kinds={name: scorer.kind_of_quality for name, scorer in scorers.items()},
            trained_by=self._training_runs(scorers),
            about={
                "seed": self.options.seed,
                "date": date.today().isoformat(),
                "version": version("fiqa-lab"),
                "demo": self.protocol.dataset.is_demo,
                # Only a study that is loaded from an early release's folder can differ in these
                # two. It may lack the statistical tests, or have a simulated table of resamples.
                "tested": True,
                "stand_in_resamples": False,
                "costs": costs,
                **vars(self.options.audit),
                **quality.about_measurements(self.systems, self.protocol),
                **about,
            },
            tables=tables,
        )

    def _training_runs(self, scorers: dict[str, Scorer]) -> dict[str, str]:
        """Returns the MLflow run of each recogniser and scorer that fiqa_lab trained, by name."""
        histories = {}
        for combination in self.combinations:
            if combination.recognizer_and_aligner:
                recognizer, _ = combination.recognizer_and_aligner
                histories[recognizer.name] = recognizer.history
        histories |= {name: scorer.history for name, scorer in scorers.items()}
        return {name: history.run_id for name, history in histories.items() if history.run_id}
