"""Chooses a quality threshold on the user's data, and measures its effects on each group.

An image is accepted if a *scorer* gives it a score of at least the *quality threshold*. A face
recogniser has a threshold of its own, the *match threshold*: two faces match if they are more
similar than that. Its FNMR (false non-match rate) is the share of *mated* pairs, which show one
person twice, that do not match. Its FMR (false match rate) is the share of pairs of different
people that wrongly match. The user's target is either a share of images to discard, or an FNMR. A
*sample* is an image or, in a few data sets, a set of images that is compared as one. A gate may
have *rules* too, and an image that breaks one is rejected at every threshold.

If a threshold is chosen to give a low FNMR on some data, its FNMR on that same data is optimistic.
So the errors are *cross-fitted*, as in cross-validation: the people are split into ten *folds*, and
each fold's errors are counted at the threshold that the other nine would choose.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fiqa_lab.core.calibration import Baseline, Calibration
from fiqa_lab.data.bin_names import shareable_labels
from fiqa_lab.data.groups import MIN_SHARED_PEOPLE
from fiqa_lab.data.likely_people import likely_people
from fiqa_lab.data.population import EVERYONE, Group, Population
from fiqa_lab.errors import UserError
from fiqa_lab.metrics import bias, resampling, targets
from fiqa_lab.metrics.drift import effective_size
from fiqa_lab.metrics.targets import MatedOutcomes
from fiqa_lab.studies.measures.verification import Trial
from fiqa_lab.studies.privacy.disclosure import choose_disclosure
from fiqa_lab.studies.rule_breaks import RuleBreaks
from fiqa_lab.studies.schema import Row

FOLDS = 10  # the number of parts into which the people are split for cross-fitting
LEAST_RESAMPLES = 20  # for estimating how much the recogniser's match threshold varies
ONE_SIDED_LEVEL = 0.975  # a 95% confidence interval leaves out 2.5% at each end
BACKWARDS_ADVICE = (
    "Most likely its lower scores are the better ones. Negate a file's column with "
    "'scorer.file.lower_is_better=[NAME]'."
)


@dataclass
class ThresholdChoice:
    """A chosen quality threshold.

    Attributes:
        threshold: The lowest score that is accepted.
        cross_fitted: A threshold for each sample, ``[samples]``. The samples of one fold all have
            the threshold that the other folds would choose. It is ``None`` for a target share to
            discard.
    """

    threshold: float
    cross_fitted: np.ndarray | None = None


class Calibrator:
    """Chooses a threshold on one scorer's scores, and measures its effects on each group of people.

    Args:
        scorer: The scorer's name, for messages.
        quality: Each sample's score, or NaN where it has none.
        population: Each sample's person and groups. Its mask ``counted`` marks the samples to use,
            and may leave out duplicates, for instance.
        trial: A recogniser's compared pairs and match threshold. Without one, errors are unknown.
        resamples: The number of bootstrap resamples of people.
        seed: Seeds the folds and the resamples.
        breaks: Which of the gate's rules each sample breaks, if it has rules.

    Attributes:
        scores: The scores of the samples that ``population.counted`` marks.
        eligible: Like ``quality``, but with NaN also for a sample that breaks a rule. So a sample
            is accepted just if this reaches the threshold.

    Raises:
        UserError: If no image has a score, or if the scorer prefers the images that match worse.
    """

    def __init__(
        self,
        scorer: str,
        quality: np.ndarray,
        population: Population,
        trial: Trial | None,
        resamples: int,
        seed: int,
        breaks: RuleBreaks | None = None,
    ) -> None:
        self.scorer = scorer
        self.quality = quality
        self.breaks = breaks
        self.eligible = np.where(breaks.any_rule, np.nan, quality) if breaks else quality
        self.population = population
        self.trial = trial
        self.resamples = max(LEAST_RESAMPLES, resamples)
        self.seed = seed
        people = population.person.max() + 1
        self.fold_of_person = np.random.default_rng(seed).permutation(people) % FOLDS
        self.scores = quality[population.counted]
        if not np.isfinite(self.scores).any():
            raise UserError(f"{scorer} could not rate any image.")
        if not np.isfinite(self.eligible[population.counted]).any():
            raise UserError(f"Every face breaks a rule.\n{self._rules_advice()}")
        if trial:
            mated = trial.comparisons[EVERYONE].mated
            person = population.person[mated.a]
            pair_quality = self._of_mated_pairs(quality)
            if targets.is_worse_than_chance(pair_quality, mated.similarity, person):
                raise UserError(
                    f"{scorer} is worse than chance: the images that it prefers match less well, "
                    f"so a threshold on it would raise the FNMR.\n{BACKWARDS_ADVICE}"
                )

    def by_discard(self, share: float) -> ThresholdChoice:
        """Chooses the highest threshold that rejects at most ``share`` of all images.

        Images that have no score or break a rule are rejected first. Images with equal scores share
        one decision.

        Raises:
            UserError: If more images are rejected first, or the threshold raises the FNMR.
        """
        failed = np.isnan(self.scores)
        if failed.mean() > share:
            raise UserError(
                f"target.discard={share} is out of reach: {failed.sum():,} of {len(failed):,} "
                f"images ({failed.mean():.1%}) have no face or no score, and every threshold "
                "rejects those.\nRaise the target, or see them in the status column of 'score'."
            )
        eligible = self.eligible[self.population.counted]
        always_rejected = np.isnan(eligible)
        if always_rejected.mean() > share:
            raise UserError(
                f"target.discard={share} is out of reach: {always_rejected.sum():,} of "
                f"{len(eligible):,} images ({always_rejected.mean():.1%}) break a rule or have no "
                f"score, and every threshold rejects those.\n{self._rules_advice()} Or raise the "
                "target, or fix the threshold with target.threshold=."
            )
        threshold = targets.discard_threshold(eligible, share)
        self._refuse_if_fnmr_rises(threshold)
        return ThresholdChoice(threshold)

    def fixed(self, threshold: float) -> ThresholdChoice:
        """Takes a threshold that the user chose.

        Raises:
            UserError: If it rejects every image, or raises the FNMR.
        """
        highest = np.nanmax(self.eligible[self.population.counted])
        if threshold > highest:
            raise UserError(
                f"That threshold rejects every image. Their scores by {self.scorer} run from "
                f"{np.nanmin(self.scores):.4g} to {np.nanmax(self.scores):.4g}, where higher is "
                "better. Choose a lower one."
            )
        self._refuse_if_fnmr_rises(threshold)
        return ThresholdChoice(threshold)

    def by_fnmr(self, target: float) -> ThresholdChoice:
        """Chooses the lowest threshold at which the FNMR is confidently at most ``target``.

        The FNMR of these people may be low by luck. So it is the upper end of the FNMR's confidence
        interval that must meet the target, which then probably holds for new people too.

        Raises:
            UserError: If no threshold meets the target, or the one that does raises the FNMR.
        """
        assert self.trial
        comparisons = self.trial.comparisons[EVERYONE]
        errors = MatedOutcomes.at_threshold(
            comparisons, self.trial.threshold, self._match_threshold_error()
        )
        candidates = targets.candidate_thresholds(self.eligible[self.population.counted])
        # `bounds`, [candidates], is the upper end of the FNMR's interval at each candidate.
        # `bounds_without_fold`, [folds, candidates], is the same with one fold left out at a time.
        bounds, bounds_without_fold = targets.fnmr_bounds(
            errors, self._of_mated_pairs(self.eligible), candidates, self.fold_of_person
        )
        # If no candidate meets the target, this is the closest one, for the error message.
        threshold = candidates[targets.first_meeting_target(bounds, target)]
        if bounds.min() > target:
            raise self._out_of_reach(target, threshold, bounds.min())
        self._refuse_if_fnmr_rises(threshold)
        by_fold = candidates[
            [targets.first_meeting_target(row, target) for row in bounds_without_fold]
        ]
        fold_of_sample = self.fold_of_person[self.population.person]
        return ThresholdChoice(float(threshold), by_fold[fold_of_sample])

    def raises_fnmr(self, threshold: float) -> bool:
        """Returns whether the FNMR is higher with this quality threshold than without any gate.

        Without a recogniser the FNMR is unknown, and the answer is ``False``.
        """
        if self.trial is None:
            return False
        return self._fnmr_at(threshold) > self._starting_fnmr()

    def effects(self, choice: ThresholdChoice) -> Iterator[Row]:
        """Yields a row for everyone and for each group: its sizes, rejections and error rates.

        Rejections are counted at the chosen threshold. Errors are counted at the cross-fitted
        thresholds, if there are any.
        """
        kept = self.eligible >= choice.threshold
        kept_for_errors = kept
        if choice.cross_fitted is not None:
            kept_for_errors = self.eligible >= choice.cross_fitted
        for group, members in self.population.groups.items():
            attribute, label = group
            person = self.population.person[members]
            discarded = ~kept[members]
            low, high = resampling.share_interval(discarded[:, None], person)
            failed = np.isnan(self.quality[members])
            yield {
                "attribute": attribute,
                "group": label,
                "people": len(np.unique(person)),
                "images": len(discarded),
                "failed": int(failed.sum()),
                "failed_share": failed.mean(),
                **({"rules_share": self.breaks.any_rule[members].mean()} if self.breaks else {}),
                "discard": discarded.mean(),
                "discard_low": low[0],
                "discard_high": high[0],
                **self._error_columns(group, kept_for_errors),
            }

    def baseline(self, threshold: float) -> Baseline:
        """Returns the figures with which new images are to be compared."""
        samples = self.population.samples
        counted = self.population.counted
        accepted = self.eligible[counted] >= threshold
        if samples.has_identities or samples.pairs is not None:
            person = np.unique(self.population.person[counted], return_inverse=True)[1]
            size = effective_size(self.scores, threshold, [person], accepted=accepted)
        else:
            guesses = likely_people(samples.images["image"][counted])
            variance = float(np.nanvar(self.scores))
            size = effective_size(self.scores, threshold, guesses, variance, accepted)
        return Baseline(
            rejected=float(np.mean(~accepted)),
            failed=float(np.isnan(self.scores).mean()),
            effective_size=size,
            by_rules_alone=float(np.mean((self.scores >= threshold) & ~accepted)),
        )

    def shares_by_rule(self) -> dict[str, float]:
        """Returns the share of the images that breaks each rule, for the rules that any breaks."""
        names = self.breaks.names[self.population.counted] if self.breaks else []
        counts = Counter(rule for joined in names if joined for rule in joined.split(";"))
        return {rule: count / len(names) for rule, count in counts.most_common()}

    def _rules_advice(self) -> str:
        """Returns how many images break each rule, and how to change a rule."""
        shares = self.shares_by_rule()
        listed = ", ".join(f"{share:.1%} break {rule}" for rule, share in shares.items())
        rule = next(iter(shares))
        return (
            f"Of the images, {listed}. Change a limit with rules.{rule}=NUMBER, or leave it out "
            f"with rules.{rule}=null."
        )

    def _of_mated_pairs(self, quality: np.ndarray) -> np.ndarray:
        """Returns each mated pair's quality, which is the lower of its two samples'."""
        assert self.trial
        mated = self.trial.comparisons[EVERYONE].mated
        return np.minimum(quality[mated.a], quality[mated.b])

    def _match_threshold_error(self) -> float:
        """Returns the standard error of the recogniser's match threshold, by resampling people.

        The match threshold is itself estimated from this data, which makes the FNMR less certain.
        """
        assert self.trial
        operating_point = self.trial.operating_point
        # A resample weights a pair of different people by the product of their two weights, which
        # overstates how much the FMR varies. Damping corrects that by pulling the product nearer 1.
        damped = resampling.with_damping(self.trial.comparisons[EVERYONE], operating_point.fmr)
        match_thresholds = resampling.bootstrap(
            lambda weights: [operating_point.threshold(damped, weights)],
            damped.person,
            self.resamples,
            self.seed,
        )
        return np.nanstd(match_thresholds)

    def _fnmr_at(self, threshold: float) -> float:
        """Returns the whole set's FNMR among the images that are accepted at this threshold."""
        return self._fnmr_among(self.eligible >= threshold)

    def _starting_fnmr(self) -> float:
        """Returns the whole set's FNMR among all the images that have a score."""
        return self._fnmr_among(~np.isnan(self.quality))

    def _fnmr_among(self, kept: np.ndarray) -> float:
        """Returns the whole set's FNMR among the images that ``kept`` marks."""
        assert self.trial
        _, fnmr = self.trial.comparisons[EVERYONE].rates(self.trial.threshold, kept)
        return fnmr

    def _out_of_reach(self, target: float, best_threshold: float, best_bound: float) -> UserError:
        """Returns the error for a target FNMR that even the best threshold cannot promise."""
        starting_fnmr = self._starting_fnmr()
        best_fnmr = self._fnmr_at(best_threshold)
        discarded = np.mean(~(self.eligible[self.population.counted] >= best_threshold))
        mated_pairs = len(self._of_mated_pairs(self.quality))
        advice = ""
        if best_fnmr <= target:
            advice = "\nThere are too few people to promise it: add more."
        return UserError(
            f"target.fnmr={target} is out of reach on these {mated_pairs:,} mated pairs. "
            f"The FNMR starts at {starting_fnmr:.2%}. The lowest that can be promised for new "
            f"people is {best_bound:.2%}, after discarding {discarded:.0%} of the images, where "
            f"it is {best_fnmr:.2%} here.{advice}"
        )

    def _refuse_if_fnmr_rises(self, threshold: float) -> None:
        """Raises if the threshold makes the FNMR worse, and there are enough errors to be sure.

        With a handful of errors, a rise says nothing: any scorer can miss them all.
        """
        if self.trial is None or not self.raises_fnmr(threshold):
            return
        errors = MatedOutcomes.at_threshold(self.trial.comparisons[EVERYONE], self.trial.threshold)
        if errors.is_error.sum() >= bias.MIN_ERRORS:
            before = self._starting_fnmr()
            after = self._fnmr_at(threshold)
            raise UserError(
                f"This threshold on {self.scorer} would raise the FNMR from "
                f"{before:.2%} to {after:.2%}, so it was not written."
                f"\nEither the scorer does not suit this recogniser and these images, or it runs "
                "backwards, as a lower-is-better column does without scorer.file.lower_is_better."
            )

    def _error_columns(self, group: Group, kept: np.ndarray) -> Row:
        """Returns a group's FMR and FNMR before and after discarding, with the FNMR's intervals.

        Args:
            kept: Marks the samples that pass the quality threshold.
        """
        if not self.trial:
            return {}
        comparisons = self.trial.comparisons[group]
        errors = MatedOutcomes.at_threshold(comparisons, self.trial.threshold)
        mated = comparisons.mated
        people = len(self.fold_of_person)
        columns: Row = {}
        for when, images in (("before", comparisons.members), ("after", kept)):
            fmr, fnmr = self.trial.error_rates(group, images)
            columns[f"fmr_{when}"] = fmr
            columns[f"fnmr_{when}"] = fnmr
            columns[f"fnmr_{when}_low"] = np.nan
            columns[f"fnmr_{when}_high"] = np.nan
            if not np.isnan(fnmr):
                # The moments are each person's numbers of pairs and errors, and their products.
                # Summed over the people, they give the FNMR's variance, and so its interval.
                kept_pairs = images[mated.a] & images[mated.b]
                moments = errors.moments(kept_pairs, people).sum(1)
                _, low, high = errors.rate(moments, ONE_SIDED_LEVEL)
                columns[f"fnmr_{when}_low"] = float(low)
                columns[f"fnmr_{when}_high"] = float(high)
        return columns


def calibration_for_sharing(calibration: Calibration, population: Population) -> Calibration:
    """Returns a copy of a calibration in which no rate can be traced to just one or two people.

    A calibration is the stored threshold, with the rows of ``Calibrator.effects``. Its file may be
    handed on, so this copy is the one that is saved. A group's row is left out, or loses its FNMR,
    where it would single someone out. For instance, if there is only one woman, the men's row is
    left out too: subtracting it from everyone's row would give hers.
    """
    rows = {(row["attribute"], row["group"]): row for row in calibration.effects}
    labels = population.labels[population.counted]
    person = population.person[population.counted]
    people = {group: row["people"] for group, row in rows.items()}
    allowed = choose_disclosure(labels[population.attributes], person, people)
    names = shareable_labels(rows, labels, person)
    effects = []
    for group, row in rows.items():
        if group not in allowed.groups:
            continue
        shared_row = row | {"group": names[group]}
        if group not in allowed.with_errors:
            shared_row |= {key: np.nan for key in row if key.startswith("fnmr")}
        effects.append(shared_row)
    baseline = calibration.baseline
    if people[EVERYONE] < MIN_SHARED_PEOPLE:  # The counted shares would describe those people.
        known = calibration.threshold, calibration.target, calibration.reference
        # The quantiles say nothing of how many images the rules reject.
        baseline = None if calibration.rules else Baseline.from_quantiles(*known, size=1)
    return replace(calibration, effects=effects, baseline=baseline)
