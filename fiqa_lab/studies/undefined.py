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
from fiqa_lab.metrics.bias import MIN_ERRORS, MIN_FALSE_MATCHES, MIN_PEOPLE
from fiqa_lab.metrics.multiple_testing import MIN_DEFINED_RESAMPLES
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
        yield from _untested_area_notes(protocol, tables["summary"])
    yield from _discard_ratio_notes(tables["gaps"])
    yield from _alignment_notes(tables)


def no_threshold_note(non_mated: int, fmr: float) -> str:
    """Returns the note for too few non-mated pairs to set a match threshold at the target FMR.

    For instance, an FMR of 0.001 takes at least 500 pairs. With that many, the strictest threshold
    that they can set gives about twice the target FMR, which is the most that is tolerated.
    """
    return (
        "The match threshold is undefined, and with it every error rate. Setting it for a false "
        f"match rate of {fmr:g} takes at least {pairs_to_resolve(fmr):,} pairs of different "
        f"people, and this sample has {non_mated:,}. Use more images, a larger erc.fmr, or "
        "erc.starting_fnmr=0.05."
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
            "Fold accuracy is undefined. It needs the data set's own list of pairs to have several "
            f"parts (folds), each with at least {MIN_SHARE_OF_FOLD:.0%} pairs of one person and "
            f"{MIN_SHARE_OF_FOLD:.0%} pairs of different people. Among these images, the list has "
            f"{mated:,} of the first kind and {len(pairs) - mated:,} of the second."
        )


def _rank_one_notes(verification: pd.DataFrame) -> Iterator[str]:
    """Explains an undefined rank-1 rate.

    That is the share of query images (*probes*) whose nearest reference image (in the *gallery*)
    shows the right person.
    """
    if "rank1" in verification and verification["rank1"].isna().any():
        yield (
            "Rank 1, the share of images whose most similar reference photograph shows the right "
            "person, is undefined in places. It needs reference photographs of two people, and "
            "another image of one of them."
        )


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
            "Some false match rates (FMR) are left empty, with the measures that depend on them. "
            f"Each needs {support.min_non_mated(operating_point):,} pairs of different people, and "
            "a small group or a strict quality threshold can leave fewer."
        )
    if where(rows, measure="fnmr")["value"].isna().any():
        yield (
            "Some false non-match rates (FNMR) are left empty, with the measures that depend on "
            f"them. Each needs {support.MIN_PAIRS} pairs that show one person twice, and a small "
            "group or a strict quality threshold can leave fewer."
        )


def _untested_area_notes(protocol: StudyProtocol, summary: pd.DataFrame) -> Iterator[str]:
    """Explains an AUC_N of the whole data set that rests on too little data to be tested.

    AUC_N is the average FNMR while the lowest-quality pairs are discarded, divided by the FNMR at
    the start.
    """
    if protocol.options.erc.resamples < MIN_DEFINED_RESAMPLES:  # the user asked for no tests
        return
    overall = where(summary, attribute="all").dropna(subset=["threshold", "auc_n"])
    if overall["gain_p_value"].isna().any():
        yield (
            "Where an AUC_N has no test, there is too little data to judge its scorer. "
            f"A test needs {MIN_ERRORS} failed matches, spread over {MIN_PEOPLE} people, and "
            f"enough pairs of different people for {MIN_FALSE_MATCHES} false matches. An untested "
            "figure describes only these images, and says little about any others."
        )


def _discard_ratio_notes(gaps: pd.DataFrame) -> Iterator[str]:
    """Explains an undefined ratio of a group's discard rate to that of the other groups.

    A group's discard rate is the share of its images that are discarded for their low quality.
    A ratio that is undefined only because the others' rate is 0 needs no note.
    """
    if (gaps["ratio"].isna() & (gaps["rate_others"] > 0)).any():
        yield (
            "Some groups are not compared with the others. A comparison needs "
            f"{MIN_PEOPLE} people in the group, and {MIN_PEOPLE} in the other groups together."
        )


def _alignment_notes(tables: Tables) -> Iterator[str]:
    """Explains what is undefined when an alignment study has too few faces.

    That study scores a face once *aligned* (turned and scaled to a standard position), and again
    when it is only cut out (the table ``alignment``) or deliberately misaligned (``sweep``).
    """
    image_counts = [tables[name]["images"] for name in ("alignment", "sweep") if name in tables]
    if any((counts < support.MIN_IMAGES).any() for counts in image_counts):
        yield (
            f"Where under {support.MIN_IMAGES} images could be compared, the tables do not say how "
            "far the scores of well and poorly aligned faces agree, or how many decisions change."
        )
