"""IJB's templates: sets of images and video frames that are compared as one."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from fiqa_lab.data.dataset import Dataset


def template_dataset(dataset: Dataset) -> Dataset:
    """One row per template. It keeps a label only where all its images agree."""
    assert dataset.templates is not None
    labels = dataset.images.drop(columns="image").groupby(dataset.templates["template"])
    shared = labels.first().where(labels.nunique() == 1, "")
    names = shared.pop("template")
    return Dataset(shared.assign(image=names).reset_index(drop=True), pairs=dataset.pairs)


def pool(embeddings: np.ndarray, templates: pd.DataFrame) -> np.ndarray:
    """Raw embeddings times the detector's confidence, averaged per medium and summed.

    Failed images are left out; a template without any other is NaN.
    """
    found = np.flatnonzero(np.isfinite(embeddings).all(1))
    rows = templates.iloc[found]
    weights = rows["weight"] / rows.groupby(["template", "media"])["weight"].transform("size")
    shape = (templates["template"].max() + 1, len(embeddings))
    pooled = (
        coo_array((weights.to_numpy("f4"), (rows["template"], found)), shape).tocsr() @ embeddings
    )
    return np.where(pooled.any(1, keepdims=True), pooled, np.nan)


def template_quality(quality: np.ndarray, templates: pd.DataFrame) -> np.ndarray:
    """The lowest score among a template's images, as CR-FIQA takes it."""
    return pd.Series(quality).groupby(templates["template"]).min().to_numpy()
