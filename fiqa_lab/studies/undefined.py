"""Writes the notes that tell a reader why some numbers in a study's tables are undefined (NaN).

A *study* measures how a face recogniser's errors fall as low-quality images are discarded. Its
*protocol* holds its images, pairs and settings. A table's row is about one group of people, such as
women, or about the whole data set if its column ``attribute`` says ``all``.

The cause of an undefined number is always too little data. Each private function looks for one kind
of undefined number, and yields a note if it finds any.

A *mated* pair shows one person twice, and a *non-mated* pair shows two people. A face recogniser
matches a pair whose similarity is above the *match threshold*. The FMR (false match rate) is the
share of non-mated pairs that match, and the FNMR (false non-match rate) is the share of mated pairs
that do not.
"""

from collections.abc import Iterator

import pandas as pd

from fiqa_lab.metrics import support
from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.verification import MIN_SHARE_OF_FOLD, pairs_to_resolve
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.results import where
from fiqa_lab.studies.schema import Tables


def undefined_figure_notes(protocol: StudyProtocol, tables: Tables) -> Iterator[str]:
    """Yields a note for each kind of number that is undefined.

    No note names a group or a person, so the notes are safe to share.
    """
    if protocol.has_mates:
        yield from _accuracy_notes(protocol, tables["verification"])
        yield from _rank_one_notes(tables["verification"])
        yield from _error_rate_notes(protocol, tables)
        yield from _area_interval_notes(protocol, tables["summary"])
    yield from _discard_ratio_notes(tables["gaps"])
    yield from _alignment_notes(tables)


def no_threshold_note(non_mated: int, fmr: float) -> str:
    """Returns the note for too few non-mated pairs to set a match threshold at the target FMR.

    For instance, an FMR of 0.001 takes at least 500 pairs. With that many, the strictest threshold
    that they can set gives about twice the target FMR, which is the most that is tolerated.
    """
    return (
        f"The match threshold is undefined, and with it every error rate: an FMR of {fmr:g} takes "
        f"at least {pairs_to_resolve(fmr):,} non-mated pairs, and this sample has {non_mated:,}. "
        "Use more pairs, a larger erc.fmr, or erc.starting_fnmr=0.05."
    )


def _accuracy_notes(protocol: StudyProtocol, verification: pd.DataFrame) -> Iterator[str]:
    """Explains an undefined accuracy, which is the share of pairs that are decided correctly.

    Accuracy is cross-validated. So the note is only for a data set that comes with its own list of
    pairs, divided into folds.
    """
    pairs = protocol.samples.pairs
    if pairs is None or "fold" not in pairs:
        return
    accuracies = where(verification, attribute="all").filter(like="accuracy")
    if accuracies.isna().any(axis=None):
        mated = int(pairs["mated"].sum())
        yield (
            "Fold accuracy is undefined unless there are several folds, each with at least "
            f"{MIN_SHARE_OF_FOLD:.0%} of both kinds of pairs. Among these images, the set's own "
            f"list has {mated:,} mated and {len(pairs) - mated:,} non-mated."
        )


def _rank_one_notes(verification: pd.DataFrame) -> Iterator[str]:
    """Explains an undefined rank-1 rate.

    That is the share of query images (*probes*) whose nearest reference image (in the *gallery*)
    shows the right person.
    """
    if "rank1" in verification and verification["rank1"].isna().any():
        yield "Rank 1 is undefined without two people in the gallery, and a probe of one of them."


def _error_rate_notes(protocol: StudyProtocol, tables: Tables) -> Iterator[str]:
    """Explains an undefined match threshold, and the error rates that have too few pairs."""
    operating_point = protocol.operating_point
    overall = where(tables["verification"], attribute="all")
    lacks_threshold = overall["threshold"].isna()
    if lacks_threshold.any():
        yield no_threshold_note(overall["non_mated"][lacks_threshold].min(), operating_point.fmr)
    # Without a threshold every rate is undefined, which the note above has explained already.
    systems_with_threshold = overall.loc[~lacks_threshold, ["recognizer", "aligner"]]
    rows = tables["fairness"].merge(systems_with_threshold)
    if where(rows, measure="fmr")["value"].isna().any():
        yield (
            f"An FMR is undefined where under {support.min_non_mated(operating_point):,} "
            "non-mated pairs are in a group or are left after discarding, and so is any measure "
            "that needs it."
        )
    if where(rows, measure="fnmr")["value"].isna().any():
        yield (
            f"An FNMR is undefined where under {support.MIN_PAIRS} mated pairs are in a group "
            "or are left after discarding, and so is any measure that needs it."
        )


def _area_interval_notes(protocol: StudyProtocol, summary: pd.DataFrame) -> Iterator[str]:
    """Explains an AUC_N that has no confidence interval.

    AUC_N is the average FNMR while the lowest-quality pairs are discarded, divided by the FNMR at
    the start. The note's "false rejection" is a mated pair that does not match.
    """
    if not protocol.options.erc.resamples:  # the user asked for no intervals
        return
    overall = where(summary, attribute="all").dropna(subset="threshold")
    if (overall["auc_n"].notna() & overall["auc_n_low"].isna()).any():
        yield (
            f"An AUC_N has no interval and no test unless {MIN_PEOPLE} people have a false "
            "rejection. It then describes these pairs, and says little of any others."
        )


def _discard_ratio_notes(gaps: pd.DataFrame) -> Iterator[str]:
    """Explains an undefined ratio of a group's discard rate to that of the other groups.

    A group's discard rate is the share of its images that are discarded for their low quality.
    A ratio that is undefined only because the others' rate is 0 needs no note.
    """
    if (gaps["ratio"].isna() & (gaps["rate_others"] > 0)).any():
        yield (
            "A ratio of discard rates is undefined where the group, or all the others together, "
            f"have under {MIN_PEOPLE} people."
        )


def _alignment_notes(tables: Tables) -> Iterator[str]:
    """Explains what is undefined when an alignment study has too few faces.

    That study scores a face once *aligned* (turned and scaled to a standard position), and again
    when it is only cut out (the table ``alignment``) or deliberately misaligned (``sweep``).
    """
    image_counts = [tables[name]["images"] for name in ("alignment", "sweep") if name in tables]
    if any((counts < support.MIN_IMAGES).any() for counts in image_counts):
        yield (
            "A rank correlation, a shift in standard deviations and a share of flipped decisions "
            f"are undefined for under {support.MIN_IMAGES} images."
        )
