"""The scores that a pass over a data set gives, with the reason for each missing one."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Scores:
    """One output of a scorer, for each of N images.

    Attributes:
        values: The scores, ``[N]``. A score is NaN wherever the status is not ``ok``.
        status: ``ok``, or why the image has no score, such as ``no_face``, ``[N]``.
    """

    values: np.ndarray
    status: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, status: np.ndarray) -> "Scores":
        """Returns scores whose values and statuses agree.

        An ``ok`` image whose value is not finite becomes ``undefined``, and the value of every
        image that is not ``ok`` becomes NaN.
        """
        status = np.where((status == "ok") & ~np.isfinite(values), "undefined", status)
        return cls(np.where(status == "ok", values, np.nan), status)
