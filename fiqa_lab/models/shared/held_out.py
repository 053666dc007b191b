"""Measures a network on the people who were held out from its training.

A recogniser (a face recognition network) turns each face into a vector, its embedding. It *matches*
two faces if the cosine of their embeddings lies above a *match threshold*. Its FNMR, or false
non-match rate, is the share of same-person pairs that it fails to match. Its FMR, or false match
rate, is the share of different-person pairs that it matches.

A network that gives quality scores is good if the FNMR falls fast as the pairs with the
lowest-scored images are discarded. The FNMR before any discarding is the *starting FNMR*. The
network's figures are:

- ``auc_n``: Pairs are discarded one after another, the lowest-quality first, until a fifth of them
  are gone. This is the average FNMR during that process, divided by the starting FNMR. So 1 means
  that discarding did not help, and 0.6 that errors were 40% lower on average.
- ``pauc``: the area under the curve of the FNMR against the discarded share, up to that fifth.
  Lower is better.

Three more figures compare the groups of an attribute, such as women and men for ``sex``:

- ``sex/r_b``: the relative bias, which is ``highest auc_n / lowest auc_n - 1`` among the groups.
  Lower is better.
- ``sex/sqfr``: the sample quality fairness rate, which is 1 if all groups score alike on average.
  Higher is better.
- ``sex/mdg``: the mean discard gap. A threshold on the score may discard 25% of one group and 15%
  of another, which is a gap of 0.1. This is the largest gap between any two groups, averaged over
  thresholds from the lowest score to the highest. Lower is better.

A network that gives embeddings is itself a recogniser, and its figures are ``fnmr`` and
``accuracy``.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torchmetrics import Metric

from fiqa_lab.metrics import validation
from fiqa_lab.models.examples import Examples
from fiqa_lab.pipeline.stages import has_direction
from fiqa_lab.store.names import safe_name

DISCARD_LIMIT = 0.2  # the discarded share at which the area under the curve ends
FMR = 1e-3  # a recogniser's FNMR is measured at the match threshold that gives this FMR
ACCURACY_FOLDS = 5
#: In a training on several devices, each device's process validates on all the faces. So a metric
#: must not merge the processes' data, as torchmetrics does by default.
NO_SYNC = {"sync_on_compute": False}


def held_out_figures(examples: Examples, rows: np.ndarray, output: Tensor) -> dict[str, float]:
    """Returns a network's validation figures by name. A figure that is undefined is NaN.

    Args:
        examples: The table of faces. Its embeddings come from the recogniser whose errors the
            scores should predict, and not from the network that is being measured.
        rows: The N rows to measure on, with each person's rows next to each other.
        output: The network's quality scores for those rows, ``[N]``, or its embeddings, ``[N, D]``.
    """
    if output.ndim > 1:
        return _recognition_figures(output, torch.from_numpy(examples.person[rows]))
    return _quality_figures(examples, rows, output)


def _recognition_figures(embeddings: Tensor, person: Tensor) -> dict[str, float]:
    """Returns how well the embeddings tell people apart, as ``fnmr`` and ``accuracy``.

    The FNMR is over all pairs of faces, at the match threshold that gives ``FMR``. The accuracy is
    the share of right decisions on a list of pairs, about half of which show one person twice. The
    list is split into folds, and each fold is decided at the match threshold that is best on the
    other folds.
    """
    # Each row is paired with the row before it, which mostly shows the same person, and with the
    # row half the list away, which does not.
    rows = torch.arange(len(person))
    first = rows.repeat(2)
    second = torch.cat([rows.roll(1), rows.roll(len(rows) // 2)])
    similarity = torch.cosine_similarity(embeddings[first], embeddings[second])
    same_person = person[first] == person[second]
    fold = person[first] % ACCURACY_FOLDS
    return {
        "fnmr": _measure(
            validation.FNMRAtFMR(FMR, starting_fnmr=None, **NO_SYNC), embeddings, person
        ),
        "accuracy": _measure(validation.FoldAccuracy(**NO_SYNC), similarity, same_person, fold),
    }


def _quality_figures(examples: Examples, rows: np.ndarray, scores: Tensor) -> dict[str, float]:
    """Returns how well the scores find the recogniser's errors, and how they treat groups."""
    # An image without a usable embedding has a row only if the method itself reads no embeddings.
    of_rows = examples.for_validation.of_rows(rows)
    is_usable = has_direction(of_rows)
    rows = rows[is_usable]
    scores = scores[torch.from_numpy(is_usable)]
    embeddings = torch.from_numpy(of_rows[is_usable])
    person = torch.from_numpy(examples.person[rows])

    def curve_metric(metric_class: Callable[..., Metric]) -> Metric:
        """Makes a metric of the curve of FNMR against the share discarded.

        The match threshold is chosen so that the curve starts at ``validation.starting_fnmr``.
        ``fixed`` means that this threshold stays the same while pairs are discarded.
        """
        starting_fnmr = examples.options.validation.starting_fnmr
        return metric_class(DISCARD_LIMIT, "fixed", starting_fnmr=starting_fnmr, **NO_SYNC)

    figures = {
        "auc_n": _measure(curve_metric(validation.NormalizedAUC), embeddings, person, scores),
        "pauc": _measure(curve_metric(validation.PartialAUC), embeddings, person, scores),
    }
    for attribute, group_of_row in examples.groups.items():
        group = torch.from_numpy(_without_small_groups(examples, group_of_row, rows))
        in_group = group >= 0
        if len(group[in_group].unique()) < 2:
            continue
        faces = embeddings[in_group], person[in_group]
        scores_and_groups = scores[in_group], group[in_group]
        name = safe_name(attribute)
        relative_bias = curve_metric(validation.RelativeBias)
        figures[f"{name}/r_b"] = _measure(relative_bias, *faces, *scores_and_groups)
        figures[f"{name}/sqfr"] = _measure(validation.SQFR(**NO_SYNC), *scores_and_groups)
        figures[f"{name}/mdg"] = _measure(validation.MeanDiscardGap(**NO_SYNC), *scores_and_groups)
    return figures


def _measure(metric: Metric, *inputs: Tensor) -> float:
    """Returns a metric's value, or the largest defined one if it has a value for each group."""
    metric.update(*inputs)
    return float(np.fmax.reduce(metric.compute().numpy(), axis=None))


def _without_small_groups(
    examples: Examples, group_of_row: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Returns the group of each of ``rows``, or -1 if that group is too small to report.

    A group's size is its number of people among ``rows``. The minimum is there for their privacy.
    """
    group = group_of_row[rows]
    people_in_group = pd.Series(examples.person[rows]).groupby(group).transform("nunique")
    return np.where(people_in_group >= examples.least_reported_people, group, -1)
