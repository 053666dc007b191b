"""A study: what it needs, its passes over the images, and its tables."""

from datetime import date
from importlib.metadata import version
from typing import Any

from fiqa_lab.config.options import EvalOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.studies import quality
from fiqa_lab.studies.evidence import Combination, System, gather, scores_table
from fiqa_lab.studies.pairs import PAIR_TABLES
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.published import beside_published
from fiqa_lab.studies.results import COMMON_TABLES, Results
from fiqa_lab.studies.schema import check_tables
from fiqa_lab.studies.undefined import why_undefined


class Study:
    """How much each scorer helps each recogniser, overall and for each group."""

    pipeline: Pipeline
    systems: list[System]
    #: A scorer, its crop and a threshold in service.
    calibrated: tuple[Scorer, Aligner | None, float] | None = None

    def __init__(
        self, combinations: list[Combination], protocol: Protocol, options: EvalOptions
    ) -> None:
        self.combinations, self.protocol, self.options = combinations, protocol, options
        if options.study == "bias" and not protocol.attributes and options.groups is None:
            raise UserError(
                "The bias study needs groups, and this data set has no sex or race column.\n"
                "Add labels with dataset.attributes=FILE, and name them with 'groups=[...]'."
            )

    @property
    def table_names(self) -> list[str]:
        return (
            [*COMMON_TABLES, *PAIR_TABLES]
            if self.protocol.mode == "sampled"
            else list(COMMON_TABLES)
        )

    def infer(self) -> None:
        """All network passes, which under DDP every process shares."""
        self.pipeline = Pipeline(self.protocol.dataset, self.options, embeddings_on_disk=True)
        self.systems = gather(self.combinations, self.pipeline, self.protocol)
        for rating in (r for system in self.systems for r in system.ratings.values()):
            if self.calibrated and self.calibrated[:2] == (rating.scorer, rating.aligner):
                rating.calibrated = self.calibrated[2]

    def measure(self) -> quality.Tables:
        return quality.measure(self.systems, self.protocol, self.options.audit)

    def cautions(self, tables: quality.Tables) -> list[str]:
        return [*why_undefined(self.protocol, tables), *quality.cautions(self.systems, tables)]

    def results(self, title: str, whole_set: str | None, about: dict[str, Any]) -> Results:
        """``whole_set`` names the data set if it is as a paper would have used it."""
        tables = {"scores": scores_table(self.systems, self.protocol)} | self.measure()
        if whole_set and (published := beside_published(whole_set, tables)) is not None:
            tables["published"] = published
        check_tables(tables)
        scorers = {name: r.scorer for system in self.systems for name, r in system.ratings.items()}
        histories = {c.judge[0].name: c.judge[0].history for c in self.combinations if c.judge}
        histories |= {name: scorer.history for name, scorer in scorers.items()}
        return Results(
            study=self.options.study,
            dataset=title,
            pairs=self.protocol.mode,
            notes=self.protocol.notes + self.cautions(tables),
            kinds={name: scorer.described_kind for name, scorer in scorers.items()},
            trained_by={name: past.run_id for name, past in histories.items() if past.run_id},
            about={
                "seed": self.options.seed,
                "date": date.today().isoformat(),
                "version": version("fiqa-lab"),
                "tested": True,
                "stand_in_resamples": False,
                **vars(self.options.audit),
                **about,
            },
            tables=tables,
        )
