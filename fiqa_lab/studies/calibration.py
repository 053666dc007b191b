"""Choosing a quality threshold on the user's data: what it costs, what it gains, and for whom.

A threshold that was chosen for its few errors flatters them. So its errors are cross-fitted: each
tenth of the people is judged at the threshold that the other nine choose.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fiqa_lab.core.calibration import Calibration
from fiqa_lab.data.bin_names import shared_names
from fiqa_lab.data.population import EVERYONE, Group, Population
from fiqa_lab.errors import UserError
from fiqa_lab.metrics import bias, resampling, targets
from fiqa_lab.metrics.targets import Errors
from fiqa_lab.studies.measures.verification import Row, Trial
from fiqa_lab.studies.privacy.disclosure import disclosure

FOLDS = 10
BACKWARDS = (
    "Most likely its lower scores are the better ones. Negate a file's column with "
    "'scorer.file.lower_is_better=[NAME]'."
)


@dataclass
class Choice:
    """A threshold and, if errors chose it, for each sample the one that other people's chose."""

    threshold: float
    of_others: np.ndarray | None = None


class Calibrator:
    """One scorer's scores of a population. Without a ``trial``, errors are unknown."""

    def __init__(
        self,
        scorer: str,
        quality: np.ndarray,
        population: Population,
        trial: Trial | None,
        resamples: int,
        seed: int,
    ) -> None:
        self.scorer, self.quality, self.population = scorer, quality, population
        self.trial, self.resamples, self.seed = trial, max(20, resamples), seed
        self.fold = np.random.default_rng(seed).permutation(population.person.max() + 1) % FOLDS
        self.scores = quality[population.counted]
        if not np.isfinite(self.scores).any():
            raise UserError(f"{scorer} could not rate any image.")
        if trial:
            mated = trial.comparisons[EVERYONE].mated
            self.worse = np.minimum(quality[mated.a], quality[mated.b])
            if targets.runs_backwards(self.worse, mated.similarity, population.person[mated.a]):
                raise UserError(
                    f"{scorer} is worse than chance: the images that it prefers match less well, "
                    f"so a threshold on it would raise the FNMR.\n{BACKWARDS}"
                )

    def by_discard(self, share: float) -> Choice:
        """Rejects at most ``share`` of all images, failures first. Equal scores stay together."""
        failed = np.isnan(self.scores)
        if failed.mean() > share:
            raise UserError(
                f"target.discard={share} is out of reach: {failed.sum():,} of {len(failed):,} "
                f"images ({failed.mean():.1%}) have no face or no score, and every threshold "
                "rejects those.\nRaise the target, or see them in the status column of 'score'."
            )
        threshold = targets.discard_threshold(self.scores, share)
        self._refuse_harm(threshold)
        return Choice(threshold)

    def by_fnmr(self, target: float) -> Choice:
        """The lowest threshold at which an upper bound on the FNMR meets the target."""
        assert self.trial
        comparisons, operating = self.trial.comparisons[EVERYONE], self.trial.operating
        damped = resampling.damped(comparisons, operating.fmr)
        match_thresholds = resampling.bootstrap(
            lambda weights: [operating.threshold(damped, weights)],
            damped.person,
            self.resamples,
            self.seed,
        )
        errors = Errors.of(comparisons, self.trial.threshold, np.nanstd(match_thresholds))
        thresholds = targets.candidate_thresholds(self.scores)
        bounds, by_fold = targets.fnmr_bounds(errors, self.worse, thresholds, self.fold)
        threshold = thresholds[targets.first_within(bounds, target)]
        if bounds.min() > target:
            start, there = (self._fnmr(t) for t in (-np.inf, threshold))
            gone = np.mean(~(self.scores >= threshold))
            advice = (
                "\nThere are too few people to promise it: add more." if there <= target else ""
            )
            raise UserError(
                f"target.fnmr={target} is out of reach on these {len(self.worse):,} mated pairs. "
                f"The FNMR starts at {start:.2%}. The lowest that can be promised for new people "
                f"is {bounds.min():.2%}, after discarding {gone:.0%} of the images, where it is "
                f"{there:.2%} here.{advice}"
            )
        self._refuse_harm(threshold)
        of_others = thresholds[[targets.first_within(row, target) for row in by_fold]]
        return Choice(float(threshold), of_others[self.fold[self.population.person]])

    def _fnmr(self, threshold: float) -> float:
        assert self.trial
        return self.trial.comparisons[EVERYONE].rates(
            self.trial.threshold, self.quality >= threshold
        )[1]

    def raises_fnmr(self, threshold: float) -> bool:
        return self.trial is not None and self._fnmr(threshold) > self._fnmr(-np.inf)

    def _refuse_harm(self, threshold: float) -> None:
        """With a handful of errors, a rise says nothing: any scorer can miss them all."""
        if not (self.trial and self.raises_fnmr(threshold)):
            return
        errors = Errors.of(self.trial.comparisons[EVERYONE], self.trial.threshold)
        if errors.wrong.sum() >= bias.LEAST_ERRORS:
            raise UserError(
                f"This threshold on {self.scorer} would raise the FNMR from "
                f"{self._fnmr(-np.inf):.2%} to {self._fnmr(threshold):.2%}, so it was not written."
                f"\nEither the scorer does not suit this recogniser and these images, or it runs "
                "backwards, as a lower-is-better column does without scorer.file.lower_is_better."
            )

    def effects(self, choice: Choice) -> Iterator[Row]:
        """For everyone and for each group: the share rejected, and the errors before and after."""
        kept, person = self.quality >= choice.threshold, self.population.person
        judged = kept if choice.of_others is None else self.quality >= choice.of_others
        for group, members in self.population.groups.items():
            gone = ~kept[members]
            (low,), (high,) = resampling.share_interval(gone[:, None], person[members])
            failed = np.isnan(self.quality[members])
            yield {
                "attribute": group[0],
                "group": group[1],
                "people": len(np.unique(person[members])),
                "images": len(gone),
                "failed": int(failed.sum()),
                "failed_share": failed.mean(),
                "discard": gone.mean(),
                "discard_low": low,
                "discard_high": high,
            } | self._errors(group, judged)

    def _errors(self, group: Group, kept: np.ndarray) -> Row:
        if not self.trial:
            return {}
        comparisons = self.trial.comparisons[group]
        row: Row = {}
        errors, mated = Errors.of(comparisons, self.trial.threshold), comparisons.mated
        for when, images in (("before", comparisons.members), ("after", kept)):
            fmr, fnmr = self.trial.rates(group, images)
            row |= {f"fmr_{when}": fmr, f"fnmr_{when}": fnmr}
            sums = errors.moments(images[mated.a] & images[mated.b], len(self.fold)).sum(1)
            low, high = (np.nan, np.nan) if np.isnan(fnmr) else errors.rate(sums, 0.975)[1:]
            row |= {f"fnmr_{when}_low": float(low), f"fnmr_{when}_high": float(high)}
        return row


def shared_calibration(calibration: Calibration, population: Population) -> Calibration:
    """The copy that is saved, and so handed on: its ``effects`` single nobody out."""
    rows = {(row["attribute"], row["group"]): row for row in calibration.effects}
    images = population.labels[population.counted]
    person = population.person[population.counted]
    people = {group: row["people"] for group, row in rows.items()}
    allowed = disclosure(images[population.attributes], person, people)
    names = shared_names(rows, images, person)
    effects = []
    for group, row in rows.items():
        if group not in allowed.groups:
            continue
        shared = row | {"group": names[group]}
        if group not in allowed.with_errors:
            shared |= {key: np.nan for key in row if key.startswith("fnmr")}
        effects.append(shared)
    return replace(calibration, effects=effects)
