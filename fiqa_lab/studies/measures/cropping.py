"""Measures how much quality scores change if faces are only cropped, instead of being aligned.

An aligned face is turned and scaled so that its eyes, nose and mouth lie at standard places. A
cropped face is only cut out by the detector's box. The *steadiest* scorer is the one whose ranking
of the faces changes least between the two, by Spearman's rank correlation.

Each face detector gives two *aligners*, such as ``mtcnn``, which aligns, and ``mtcnn_crop``, which
only crops. The result is the table ``alignment``, which compares the two in one row. That row's
column ``detector`` then says ``mtcnn``.

- A ``System`` holds what was computed with one aligner and one face recogniser. That includes a
  *rating* for each scorer, which is its scores of all the images.
- The *protocol* holds the data set, with each image's person and groups.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata, spearmanr

from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.population import EVERYONE, Group, Population
from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.multiple_testing import Claims
from fiqa_lab.metrics.resampling import bootstrap, mean_interval
from fiqa_lab.metrics.support import MIN_IMAGES
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.schema import Row

if TYPE_CHECKING:  # Reading a stored study must not import PyTorch.
    from fiqa_lab.scorers.scorer import Scorer


class AlignedAndCropped(NamedTuple):
    """Two systems that differ only in whether the faces were aligned or merely cropped."""

    aligned: System
    cropped: System


class _Contender(NamedTuple):
    """A scorer that competes to be the steadiest.

    Attributes:
        row_number: The index of its row for the whole set, in the table ``alignment``.
        scorer: The scorer's name in that table.
        setup: The recogniser and the detector. Only scorers with the same setup compete.
        spearman: The rank correlation of its aligned and cropped scores.
        scores: Those scores, ``[2, images]``, with NaN for an image that is left out.
    """

    row_number: int
    scorer: str
    setup: tuple[str, str]
    spearman: float
    scores: np.ndarray


def alignment_table(
    variants: list[AlignedAndCropped],
    has_face: np.ndarray,
    protocol: StudyProtocol,
    options: EvalOptions,
) -> pd.DataFrame:
    """Returns the table ``alignment``, with a row for each recogniser, detector, scorer and group.

    Each row has the columns of ``score_changes``. The rows for the whole data set also name the
    steadiest scorer, and give a p-value for whether the row's scorer differs from it in steadiness.

    Args:
        variants: The aligned and the cropped outputs, for each recogniser and detector.
        has_face: Marks the images in which every detector found a face. Only those are compared.
        options: The settings of ``eval``. The table counts the faces that are accepted in one form
            but rejected in the other. It uses the quality threshold that rejects the share
            ``options.alignment.discard`` of the aligned faces.
    """
    assert options.alignment
    person, groups = _people_and_groups_of_images(protocol, options)
    candidates = has_face & groups[EVERYONE]
    rows: list[Row] = []
    contenders = []
    for aligned_system, cropped_system in variants:
        recognizer = aligned_system.recognizer
        detector = aligned_system.aligner
        for scorer, rating in aligned_system.ratings.items():
            aligned = rating.scores.values
            cropped = cropped_system.ratings[scorer].scores.values
            compared = candidates & np.isfinite(aligned) & np.isfinite(cropped)
            threshold = np.nan
            if compared.any():
                threshold = np.quantile(aligned[compared], options.alignment.discard)
            for (attribute, label), members in groups.items():
                used = members & compared
                row = {
                    "recognizer": recognizer,
                    "scorer": scorer,
                    "detector": detector,
                    "attribute": attribute,
                    "group": label,
                    "images": used.sum(),
                    "left_out": np.sum(members & ~compared),
                    **score_changes(aligned[used], cropped[used], person[used], threshold, options),
                }
                spearman = row.get("spearman", np.nan)
                is_whole_set = (attribute, label) == EVERYONE
                if is_whole_set and _depends_on_crop(rating.scorer) and np.isfinite(spearman):
                    scores = np.where(compared, [aligned, cropped], np.nan)
                    setup = (recognizer, detector)
                    contenders.append(_Contender(len(rows), scorer, setup, spearman, scores))
                rows.append(row)
    steadiness = _steadiness_columns(contenders, person, options)
    untested = {"steadiest": "", "p_value": np.nan}
    return pd.DataFrame([row | steadiness.get(number, untested) for number, row in enumerate(rows)])


def _people_and_groups_of_images(
    protocol: StudyProtocol, options: EvalOptions
) -> tuple[np.ndarray, dict[Group, np.ndarray]]:
    """Returns each image's person as a number, and a mask of each group's images.

    Usually the protocol has both. But some data sets compare *templates*, which are sets of images
    of one person, and the protocol then has one entry for each template. Scores belong to single
    images, so each image takes its template's person, and the groups are formed anew from the
    images' labels.
    """
    templates = protocol.dataset.templates
    if templates is None:
        return protocol.person, protocol.groups
    # Group the single images. The list of pairs is dropped for this, as it pairs up templates.
    images = Population(replace(protocol.dataset, pairs=None), options)
    return protocol.person[templates["template"]], images.groups


def _depends_on_crop(scorer: Scorer) -> bool:
    """Returns whether a scorer's scores depend on how the face is cut out.

    Scores that are read from a file do not, and nor do those of a baseline such as ``random``. They
    are the same for both crops, so such a scorer would always win as the steadiest.
    """
    return scorer.needs_pixels and scorer.kind_of_quality != "baseline"


def score_changes(
    aligned: np.ndarray,
    cropped: np.ndarray,
    person: np.ndarray,
    threshold: float,
    options: EvalOptions,
) -> Row:
    """Returns the columns that say how the aligned and the cropped scores of the same faces differ.

    If there are no faces, it returns no columns.

    Args:
        aligned: The score of each aligned face, ``[images]``.
        cropped: The score of each cropped face. ``sweep.py`` instead passes the scores of faces
            that it has misaligned on purpose.
        person: Each image's person. The confidence interval resamples people.
        threshold: The quality threshold at which the decisions to accept a face are compared.
        options: The settings of ``eval``, which give the number of resamples and their seed.
    """
    if not len(aligned):
        return {}
    difference = aligned - cropped
    low, high = mean_interval(difference[:, None], person, options.erc.resamples, options.seed)
    has_enough_images = len(aligned) >= MIN_IMAGES
    has_spread = has_enough_images and np.ptp(aligned) > 0 and np.ptp(cropped) > 0
    passes_aligned = aligned >= threshold
    passes_cropped = cropped >= threshold
    return {
        "mean_aligned": aligned.mean(),
        "mean_cropped": cropped.mean(),
        "difference": difference.mean(),
        "difference_low": low[0],
        "difference_high": high[0],
        # The mean difference, in standard deviations of the aligned scores.
        "shift_sd": difference.mean() / aligned.std(ddof=1) if has_spread else np.nan,
        "spearman": spearmanr(aligned, cropped).statistic if has_spread else np.nan,
        "threshold": threshold,
        "newly_rejected": np.sum(passes_aligned & ~passes_cropped),
        "newly_accepted": np.sum(~passes_aligned & passes_cropped),
        # The share of faces whose decision changes, in either direction.
        "flipped": np.mean(passes_aligned != passes_cropped) if has_enough_images else np.nan,
    }


def _steadiness_columns(
    contenders: list[_Contender], person: np.ndarray, options: EvalOptions
) -> dict[int, Row]:
    """Returns two more columns for each contender's row, by the row's number.

    ``steadiest`` names the scorer with the highest rank correlation under the same recogniser and
    detector. ``p_value`` tests whether this contender's correlation differs from that highest one.
    It is NaN for the steadiest scorer itself.
    """
    p_values = _correlation_p_values(contenders, person, options)
    columns = {}
    for i, contender in enumerate(contenders):
        rivals = [j for j, rival in enumerate(contenders) if rival.setup == contender.setup]
        best = max(rivals, key=lambda j: contenders[j].spearman)
        columns[contender.row_number] = {
            "steadiest": contenders[best].scorer,
            "p_value": p_values.get(frozenset((i, best)), np.nan),
        }
    return columns


def _correlation_p_values(
    contenders: list[_Contender], person: np.ndarray, options: EvalOptions
) -> dict[frozenset[int], float]:
    """Tests each pair of contenders with the same setup for a difference in rank correlation.

    The test resamples people, and the p-values are corrected for the number of tests. Only the
    tests against the best scorer are reported. But any scorer might have come out best by luck, so
    the correction must count every pair. A contender with too few people is not tested.

    Returns:
        Each corrected p-value, by the two contenders' indexes.
    """
    people = [len(np.unique(person[np.isfinite(contender.scores[0])])) for contender in contenders]
    pairs = [
        (i, j)
        for i, j in combinations(range(len(contenders)), 2)
        if contenders[i].setup == contenders[j].setup and min(people[i], people[j]) >= MIN_PEOPLE
    ]
    if not pairs:
        return {}
    all_ranks = [rankdata(contender.scores, axis=1, nan_policy="omit") for contender in contenders]
    with warnings.catch_warnings(action="ignore"):  # in a resample, all ranks may be equal
        draws = bootstrap(
            lambda weights: [_weighted_correlation(ranks, weights) for ranks in all_ranks],
            person,
            options.erc.resamples,
            options.seed,
        )
    draws = draws.reshape(-1, len(contenders))
    values = np.array([contender.spearman for contender in contenders])
    first, second = np.transpose(pairs)
    claims = Claims.from_resamples(
        values[first] - values[second], draws[:, first] - draws[:, second]
    )
    return dict(zip(map(frozenset, pairs), claims.p_value, strict=True))


def _weighted_correlation(ranks: np.ndarray, weights: np.ndarray) -> float:
    """Returns the correlation of the aligned and the cropped ranks in one resample.

    Args:
        ranks: The two rankings, ``[2, images]``. Images with NaN do not count.
        weights: How many times each image's person was drawn in the resample, ``[images]``.
    """
    covariance = np.cov(np.nan_to_num(ranks), aweights=weights * np.isfinite(ranks[0]))
    return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
