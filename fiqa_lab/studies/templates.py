"""Templates: sets of images and video frames of one person that are compared as a whole.

Some public test sets for face recognition, such as IJB-C, compare templates instead of single
images. Such a data set has a table ``templates``, with a row for each image and these columns:

- ``template``: the number of the template that the image belongs to;
- ``media``: the number of the photograph or video that it comes from;
- ``weight``: a face detector's confidence that it shows a face.
"""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from fiqa_lab.data.dataset import Dataset


def template_dataset(dataset: Dataset) -> Dataset:
    """Returns a data set with one row for each template, in place of one for each image.

    A template keeps a label, such as sex, only where all its images agree on it.
    """
    assert dataset.templates is not None
    by_template = dataset.images.drop(columns="image").groupby(dataset.templates["template"])
    labels = by_template.first().where(by_template.nunique() == 1, "")
    # The table of images gives each template's name in a column "template". In the new data set,
    # that name takes the place of an image's name.
    names = labels.pop("template")
    return Dataset(labels.assign(image=names).reset_index(drop=True), pairs=dataset.pairs)


def pool_embeddings(embeddings: np.ndarray, templates: pd.DataFrame) -> np.ndarray:
    """Combines the images' embeddings ``[images, D]`` into the templates' ``[templates, D]``.

    A template's embedding is a weighted sum of its images' embeddings. An image's weight is the
    detector's confidence, divided by the number of frames from the same video, so that a whole
    video counts as much as one photograph. Images that failed (NaN) are left out. A template whose
    images all failed is NaN.
    """
    succeeded = np.flatnonzero(np.isfinite(embeddings).all(1))
    rows = templates.iloc[succeeded]
    frames_in_medium = rows.groupby(["template", "media"])["weight"].transform("size")
    weights = (rows["weight"] / frames_in_medium).to_numpy("f4")
    shape = (templates["template"].max() + 1, len(embeddings))
    weight_matrix = coo_array((weights, (rows["template"], succeeded)), shape).tocsr()
    pooled = weight_matrix @ embeddings
    return np.where(pooled.any(1, keepdims=True), pooled, np.nan)


def template_quality(quality: np.ndarray, templates: pd.DataFrame) -> np.ndarray:
    """Returns each template's quality score, which is the lowest score among its images.

    The authors of the quality method CR-FIQA scored templates in this way when they evaluated it.
    """
    return pd.Series(quality).groupby(templates["template"]).min().to_numpy()
