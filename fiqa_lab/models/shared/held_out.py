"""How a network does on the held-out people, overall and by group."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torchmetrics import Metric

from fiqa_lab.metrics import validation
from fiqa_lab.models.examples import Examples
from fiqa_lab.store.tracking import safe_name


def held_out_figures(examples: Examples, rows: np.ndarray, output: Tensor) -> dict[str, float]:
    """For scores, how they serve the recogniser. For embeddings, how well they recognise."""

    def measure(metric: Metric, *values: Tensor) -> float:
        metric.update(*values)
        return float(np.fmax.reduce(metric.compute().numpy(), axis=None))

    embeddings, person = (torch.from_numpy(x[rows]) for x in (examples.embeddings, examples.person))
    alone = {"sync_on_compute": False}  # every process validates on everything
    if output.ndim > 1:
        # Neighbouring rows are mostly mated, and rows half the set apart are not.
        a = torch.arange(len(rows)).repeat(2)
        b = torch.cat([a[: len(rows)].roll(step) for step in (1, len(rows) // 2)])
        pairs = torch.cosine_similarity(output[a], output[b]), person[a] == person[b], person[a] % 5
        return {
            "fnmr": measure(validation.FNMRAtFMR(1e-3, None, **alone), output, person),
            "accuracy": measure(validation.FoldAccuracy(**alone), *pairs),
        }
    start = {"starting_fnmr": examples.options.validation.starting_fnmr, **alone}
    figures = {
        "auc_n": measure(
            validation.NormalizedAUC(0.2, "fixed", **start), embeddings, person, output
        ),
        "pauc": measure(validation.PartialAUC(0.2, "fixed", **start), embeddings, person, output),
    }
    for attribute, numbers in examples.groups.items():
        group = torch.from_numpy(_without_small_groups(examples, numbers, rows))
        name = safe_name(attribute)
        known = [values[group >= 0] for values in (embeddings, person, output, group)]
        if len(known[3].unique()) > 1:
            figures |= {
                f"{name}/r_b": measure(validation.RelativeBias(0.2, "fixed", **start), *known),
                f"{name}/sqfr": measure(validation.SQFR(**alone), *known[2:]),
                f"{name}/mdg": measure(validation.MeanDiscardGap(**alone), *known[2:]),
            }
    return figures


def _without_small_groups(examples: Examples, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each row's group, or -1 where that has fewer people in these rows than may be reported."""
    people = pd.Series(examples.person[rows]).groupby(groups[rows]).transform("nunique")
    return np.where(people >= examples.least_reported_people, groups[rows], -1)
