"""The notes that say why a study's sample leaves some of its figures undefined."""

from collections.abc import Iterator

import pandas as pd

from fiqa_lab.metrics import support
from fiqa_lab.metrics.bias import LEAST_PEOPLE
from fiqa_lab.metrics.verification import LEAST_SHARE_OF_FOLD, pairs_to_resolve
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.quality import Tables
from fiqa_lab.studies.results import where


def why_undefined(protocol: Protocol, tables: Tables) -> Iterator[str]:
    """A note for each kind of figure that the tables lack. None names a group or a person."""
    if protocol.has_mates:
        yield from _accuracy(protocol, tables["verification"])
        yield from _rank_one(tables["verification"])
        yield from _error_rates(protocol, tables)
        yield from _areas(protocol, tables["summary"])
    yield from _ratios(tables["gaps"])
    yield from _alignment(tables)


def no_threshold(non_mated: int, fmr: float) -> str:
    """Why so few non-mated pairs give no match threshold, and what to do."""
    return (
        f"The match threshold is undefined, and with it every error rate: an FMR of {fmr:g} takes "
        f"at least {pairs_to_resolve(fmr):,} non-mated pairs, and this sample has {non_mated:,}. "
        "Use more pairs, a larger erc.fmr, or erc.starting_fnmr=0.05."
    )


def _accuracy(protocol: Protocol, verification: pd.DataFrame) -> Iterator[str]:
    pairs = protocol.samples.pairs
    if pairs is None or "fold" not in pairs:
        return
    accuracies = where(verification, attribute="all").filter(like="accuracy")
    if accuracies.isna().any(axis=None):
        mated = int(pairs["mated"].sum())
        yield (
            "Fold accuracy is undefined unless there are several folds, each with at least "
            f"{LEAST_SHARE_OF_FOLD:.0%} of both kinds of pairs. Among these images, the set's own "
            f"list has {mated:,} mated and {len(pairs) - mated:,} non-mated."
        )


def _rank_one(verification: pd.DataFrame) -> Iterator[str]:
    if "rank1" in verification and verification["rank1"].isna().any():
        yield "Rank 1 is undefined without two people in the gallery, and a probe of one of them."


def _error_rates(protocol: Protocol, tables: Tables) -> Iterator[str]:
    overall = where(tables["verification"], attribute="all")
    unresolved = overall["threshold"].isna()
    if unresolved.any():
        yield no_threshold(overall["non_mated"][unresolved].min(), protocol.operating.fmr)
    judged = overall.loc[~unresolved, ["recognizer", "aligner"]]
    rows = tables["fairness"].merge(judged)
    if where(rows, measure="fmr")["value"].isna().any():
        yield (
            f"An FMR is undefined where under {support.least_non_mated(protocol.operating):,} "
            "non-mated pairs are in a group or are left after discarding, and so is any measure "
            "that needs it."
        )
    if where(rows, measure="fnmr")["value"].isna().any():
        yield (
            f"An FNMR is undefined where under {support.LEAST_PAIRS} mated pairs are in a group "
            "or are left after discarding, and so is any measure that needs it."
        )


def _areas(protocol: Protocol, summary: pd.DataFrame) -> Iterator[str]:
    overall = where(summary, attribute="all").dropna(subset="threshold")
    lacks_interval = overall["auc_n_low"].isna() & bool(protocol.options.erc.resamples)
    if (overall["auc_n"].notna() & lacks_interval).any():
        yield (
            f"An AUC_N has no interval and no test unless {LEAST_PEOPLE} people have a false "
            "rejection. It then describes these pairs, and says little of any others."
        )


def _ratios(gaps: pd.DataFrame) -> Iterator[str]:
    if (gaps["ratio"].isna() & (gaps["rate_others"] > 0)).any():
        yield (
            "A ratio of discard rates is undefined where the group, or all the others together, "
            f"have under {LEAST_PEOPLE} people."
        )


def _alignment(tables: Tables) -> Iterator[str]:
    sizes = [tables[name]["images"] for name in ("alignment", "sweep") if name in tables]
    if any((images < support.LEAST_IMAGES).any() for images in sizes):
        yield (
            "A rank correlation, a shift in standard deviations and a share of flipped decisions "
            f"are undefined for under {support.LEAST_IMAGES} images."
        )
