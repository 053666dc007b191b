"""Computes an error-versus-reject curve (ERC) from arrays: this holds ``fiqa_lab.erc``.

A pair of images is *mated* if both show one person, and *matches* if its similarity is above the
*match threshold*. The FNMR (false non-match rate) is the share of mated pairs that do not match,
and the FMR (false match rate) is the share of the other pairs that do. The curve gives the FNMR as
more and more of the lowest-quality pairs are discarded.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from fiqa_lab.api import curve_inputs
from fiqa_lab.api.curve_inputs import CurveInputs, RatedPairs
from fiqa_lab.config import options
from fiqa_lab.core.media.sources import log_notes
from fiqa_lab.errors import UserError
from fiqa_lab.metrics import bias
from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.erc import GRID_END, CurveCalculator
from fiqa_lab.metrics.resampling import percentile_interval
from fiqa_lab.metrics.verification import OperatingPoint, pairs_to_resolve
from fiqa_lab.process.caller_state import imports_leave_no_trace
from fiqa_lab.report.wording import with_interval
from fiqa_lab.report.wrapping import wrapped_paragraph
from fiqa_lab.studies.measures.curves import CurveSettings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Convention = Literal["fixed", "refit", "images"]
PairChoice = Literal["auto", "all", "sampled"]

#: Similarities are taken for distances if the mated ones are lower by this many standard errors.
DISTANCE_EVIDENCE = 4
USAGE = (
    "Call erc(embeddings=..., identities=..., quality=...) with a row for each image, or "
    "erc(similarity=..., mated=..., quality=...) with a row for each pair."
)


@dataclass(frozen=True, eq=False, repr=False)
class ErrorCurve:
    """An error-versus-reject curve, with its area. Printing it gives the figures in words.

    Attributes:
        auc_n: The average FNMR while the share ``limit`` is being discarded, divided by the FNMR at
            the start. 1 means that discarding did not help, and lower is better.
        interval: The low and the high end of its 95% confidence interval. Both are NaN if there are
            too few errors or resamples for one.
        resampled: What was drawn anew for that interval: ``people``, or ``pairs`` if the people are
            unknown. The latter is too narrow if a person is in several pairs.
        pauc: The area under the curve up to ``limit``, not normalised.
        table: The curve's points, as in a study's table ``erc``: the share that is discarded
            (``discard``), the ``fnmr`` of the rest, and how many ``mated`` pairs are left.
        threshold: The match threshold, before anything is discarded.
        fmr: The FMR at that threshold. It is NaN without non-mated pairs.
        fnmr: The FNMR at that threshold.
        limit: The discarded share at which the area ends.
        convention: The rule by which the curve is drawn.
        notes: Sentences on what was left out, and on any reason to doubt the figures.
    """

    auc_n: float
    interval: tuple[float, float]
    resampled: Literal["people", "pairs"]
    pauc: float
    table: pd.DataFrame
    threshold: float
    fmr: float
    fnmr: float
    limit: float
    convention: str
    notes: list[str]

    def plot(self, ax: Axes | None = None, label: str | None = None) -> Figure:
        """Draws the curve, and returns the figure.

        Args:
            ax: The axes to draw on, as when comparing several curves. By default a new figure is
                made. A notebook shows it and ``savefig`` saves it, but pyplot does not know of it.
            label: The curve's name in the legend, which also gives its AUC_N.
        """
        with imports_leave_no_trace():
            from fiqa_lab.api.curve_figure import draw_curve

        area = f"AUC_N {with_interval(self.auc_n, *self.interval)}"
        legend = f"{label}: {area}" if label else area
        return draw_curve(self.table, self.convention, self.limit, legend, ax)

    def __repr__(self) -> str:
        start = f"FNMR {self.fnmr:.2%}"
        if np.isfinite(self.fmr):
            start += f" and FMR {self.fmr:.2g}"
        lines = [
            f"AUC_N {with_interval(self.auc_n, *self.interval, '.3f')}, discarding up to "
            f"{100 * self.limit:g}% ({self.convention}). Lower is better, and 1 is chance.",
            f"Before discarding: {start}, at the match threshold {self.threshold:.3f}.",
        ]
        if np.isfinite(self.interval[0]):
            lines.append(f"The 95% confidence interval resamples {self.resampled}.")
            if self.resampled == "pairs":
                lines[-1] += (
                    " It is too narrow if a person is in several pairs. Pass identities to "
                    "resample people."
                )
        notes = [wrapped_paragraph(note, "Note: ") for note in self.notes]
        return "\n".join([*map(wrapped_paragraph, lines), *notes])


def erc(
    *,
    quality: Any = None,
    embeddings: Any = None,
    identities: Any = None,
    similarity: Any = None,
    mated: Any = None,
    fmr: float | None = None,
    starting_fnmr: float | None = None,
    limit: float = 0.2,
    convention: Convention = "fixed",
    pairs: PairChoice = "auto",
    max_per_identity: int = 25,
    resamples: int = 400,
    seed: int = 0,
) -> ErrorCurve:
    """Measures how far recognition errors fall as the lowest-quality images are discarded.

    Give either ``embeddings``, ``identities`` and ``quality`` with a row for each image, or
    ``similarity``, ``mated`` and ``quality`` with a row for each pair. Each may be an array, a
    list, a pandas column or a tensor. Rows are matched by position. The figures are those that
    ``eval`` gives for the same data.

    Args:
        quality: The quality scores, where higher is better. NaN is discarded first. For pairs, give
            the worse image's score, ``[pairs]``, or both images' scores, ``[pairs, 2]``.
        embeddings: A recogniser's vectors, ``[images, dimensions]``, or the result of
            ``fiqa_lab.embed``. They are compared by their cosine. A row with NaN is left out.
        identities: Each image's person, as text or as a number. For pairs it is optional, and names
            both people, ``[pairs, 2]``, so that the interval can resample people.
        similarity: How alike each pair's faces are. Negate distances. A NaN is left out.
        mated: True or 1 for each pair that shows one person.
        fmr: The false match rate for which the match threshold is set. The default is 0.001.
        starting_fnmr: Sets the match threshold for this FNMR instead, and needs no non-mated pairs.
        limit: The discarded share up to which the area is taken.
        convention: ``fixed`` sets the match threshold once. ``refit`` sets it again after each 5%
            of the pairs is discarded, and ``images`` after each 5% of the images.
        pairs: Which pairs of embeddings are compared: ``all``, or a ``sampled`` 100,000 mated and
            300,000 non-mated ones. ``auto`` takes all for up to 5,000 images.
        max_per_identity: At most this many embeddings of a person are paired, drawn by the seed.
        resamples: The number of bootstrap resamples for the interval. 0 skips it.
        seed: Seeds the resamples and any draw of images or pairs.

    Raises:
        UserError: If the arguments do not fit together, or allow no curve: for instance without a
            mated pair, or without any error to begin with.

    Example:
        The one error is the pair of lowest quality, and is gone once a quarter is discarded.

        >>> curve = erc(
        ...     similarity=[0.1, 0.7, 0.8, 0.9], mated=[1, 1, 1, 1], quality=[1, 2, 3, 4],
        ...     starting_fnmr=0.25, limit=0.5,
        ... )
        >>> curve.fnmr, curve.auc_n
        (0.25, 0.5)
    """
    erc_options = _erc_options(fmr, starting_fnmr, limit, convention, resamples)
    seed = _checked("seed", seed, options.WholeFromZero)
    pairing = options.PairOptions(
        _checked("pairs", pairs, PairChoice),
        _checked("max_per_identity", max_per_identity, options.WholeFromTwo),
    )
    has_images = embeddings is not None and identities is not None
    has_pairs = similarity is not None and mated is not None
    if quality is not None and has_images and similarity is None and mated is None:
        inputs = curve_inputs.from_embeddings(
            embeddings, identities, quality, erc_options, pairing, seed
        )
    elif quality is not None and has_pairs and embeddings is None:
        if convention == "images" or pairs == "sampled":
            raise UserError('convention="images" and pairs="sampled" need embeddings, not pairs.')
        inputs = curve_inputs.from_pairs(similarity, mated, quality, identities, erc_options)
    else:
        raise UserError(USAGE)
    settings = CurveSettings(
        OperatingPoint(erc_options.fmr, erc_options.starting_fnmr),
        conventions=[convention],
        limits=erc_options.limits,
        resamples=erc_options.resamples,
        shuffles=0,
        seed=seed,
        thin_group_curves=False,
    )
    curve = _measure(inputs, settings)
    log_notes(curve.notes)
    return curve


def _checked(name: str, value: Any, allowed: Any) -> Any:
    """Returns an argument's value, or raises unless it has the type ``allowed``."""
    try:
        return TypeAdapter(allowed).validate_python(np.asarray(value).tolist())
    except ValidationError as error:
        problem = error.errors()[0].get("ctx", {})
        wanted = problem.get("expected") or problem.get("error") or "a whole number"
        raise UserError(f"{name} must be {wanted}, not {value!r}.") from None


def _erc_options(
    fmr: float | None, starting_fnmr: float | None, limit: float, convention: str, resamples: int
) -> options.ErcOptions:
    """Returns the arguments as the settings ``erc.*`` of a study, once they are checked."""
    if starting_fnmr is not None:
        if fmr is not None:
            raise UserError("Give either fmr or starting_fnmr, as each sets the match threshold.")
        if convention in ("refit", "images"):
            raise UserError(f'convention="{convention}" needs an fmr, and not a starting_fnmr.')
        starting_fnmr = _checked("starting_fnmr", starting_fnmr, options.Share)
    return options.ErcOptions(
        fmr=OperatingPoint.fmr if fmr is None else _checked("fmr", fmr, options.Share),
        starting_fnmr=starting_fnmr,
        resamples=_checked("resamples", resamples, options.WholeFromZero),
        convention=[_checked("convention", convention, Convention)],
        limits=[_checked("limit", limit, options.ShareUpToOne)],
    )


def _measure(inputs: CurveInputs, settings: CurveSettings) -> ErrorCurve:
    """Draws the curve, and measures its one area with a confidence interval."""
    [(convention, limit)] = settings.areas
    operating = settings.operating_point
    comparisons = inputs.exact.comparisons
    threshold = _match_threshold(comparisons, operating, inputs.notes)
    fmr, fnmr = comparisons.rates(threshold)
    if not fnmr:
        raise UserError(
            f"There are no errors for quality to remove: all {len(comparisons.mated):,} mated "
            f"pairs match at the threshold {threshold:.3f}. Use harder images, or a stricter "
            "threshold, as with a lower fmr or with starting_fnmr=0.05."
        )
    if np.isnan(inputs.exact.quality[comparisons.members]).all():
        raise UserError("quality is NaN in every row that is compared.")

    calculator = CurveCalculator(comparisons, inputs.exact.quality)
    curve = calculator.curve(convention, operating, upto=max(GRID_END, limit))
    auc_n = float(curve.auc_n(limit))
    if np.isnan(auc_n):
        raise UserError(
            f"Too few pairs are left at limit={limit} to set the match threshold again. Use a "
            'lower limit, a larger fmr, or convention="fixed".'
        )
    if inputs.for_resampling is not inputs.exact:
        shortened = inputs.for_resampling
        calculator = CurveCalculator(shortened.comparisons, shortened.quality)
    draws = settings.resampled_areas(calculator, threshold)[:, 0, 0]
    low, high = percentile_interval(draws, auc_n)

    notes = [*inputs.notes, *_cautions(inputs.exact, settings, curve.discard[1], low)]
    return ErrorCurve(
        auc_n=auc_n,
        interval=(float(low), float(high)),
        resampled=inputs.resampled,
        pauc=curve.pauc(limit),
        table=pd.DataFrame({"discard": curve.discard, "fnmr": curve.fnmr, "mated": curve.mated}),
        threshold=float(threshold),
        fmr=float(fmr),
        fnmr=float(fnmr),
        limit=limit,
        convention=convention,
        notes=notes,
    )


def _match_threshold(
    comparisons: Comparisons, operating: OperatingPoint, notes: list[str]
) -> float:
    """Returns the match threshold, or raises an error that ends with ``notes`` if there is none."""
    if not len(comparisons.mated):
        problem = "There are no mated pairs (two images of one person), and so no errors to count."
        raise UserError(" ".join([problem, *notes]))
    if _look_like_distances(comparisons):
        raise UserError(
            "Pairs of one person are less similar than pairs of different people. If these are "
            "distances, pass similarity=-distance. Otherwise check which pairs count as mated."
        )
    threshold = operating.threshold(comparisons)
    if np.isfinite(threshold):
        return threshold
    needed = pairs_to_resolve(operating.fmr)
    if comparisons.non_mated_count >= needed:
        raise UserError(f'fmr={operating.fmr:g} gives too many false matches for pairs="all".')
    problem = (
        f"fmr={operating.fmr:g} needs at least {needed:,} non-mated pairs, and there are "
        f"{comparisons.non_mated_count:,}. Use a larger fmr, or set the match threshold by "
        "starting_fnmr=0.05."
    )
    raise UserError(" ".join([problem, *notes]))


def _look_like_distances(comparisons: Comparisons) -> bool:
    """Returns whether the mated pairs' similarities lie clearly below the other pairs'."""
    non_mated = comparisons.top_non_mated.similarity[::-1]  # rising
    if not len(non_mated) or not comparisons.holds_every_pair:
        return False
    mated = comparisons.mated.similarity
    # The chance that a non-mated pair is more similar than a mated one, as in Mann and Whitney's
    # test. Without any difference, it is at most a half.
    reversed_share = 1 - non_mated.searchsorted(mated, "right").mean() / len(non_mated)
    standard_error = np.sqrt((1 / len(mated) + 1 / len(non_mated)) / 12)
    return reversed_share >= min(1, 0.5 + DISTANCE_EVIDENCE * standard_error)


def _cautions(
    rated: RatedPairs, settings: CurveSettings, first_step: float, interval_low: float
) -> list[str]:
    """Returns the reasons to doubt a curve.

    Args:
        first_step: The discarded share at the curve's second point.
        interval_low: The low end of the confidence interval of AUC_N.
    """
    cautions = []
    quality = rated.quality[rated.comparisons.members]
    if quality.min() == quality.max():
        cautions.append("The quality is constant, so nothing can be discarded, and AUC_N is 1.")
    elif settings.conventions == ["fixed"] and first_step >= settings.limits[0]:
        cautions.append(
            f"{first_step:.0%} of the mated pairs share the lowest quality. Ties are discarded "
            "together, so nothing is discarded within the limit, and AUC_N is 1."
        )
    if interval_low > 1:
        cautions.append(
            "Discarding raises the errors. If lower scores are the better ones, negate them."
        )
    lack = bias.why_auc_n_is_unsupported(rated.comparisons, settings.operating_point)
    if lack:
        cautions.append(f"There is too little data to rely on this AUC_N: {lack}.")
    return cautions
