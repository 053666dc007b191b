"""Measures of face recognisers and of quality scorers, as functions on NumPy arrays.

A recogniser compares pairs of face images. A pair is *mated* if both show one person, and is
accepted if its similarity lies above the match threshold. The false match rate (FMR) is the share
of non-mated pairs that are accepted. The false non-match rate (FNMR) is the share of mated pairs
that are not. A quality scorer is good if discarding its lowest-scored images lowers the FNMR.

Start with ``comparisons`` (the compared pairs), ``verification`` (match thresholds) and ``erc``
(error-versus-reject curves). ``validation`` offers the main measures as torchmetrics classes. The
other modules compare groups of people, choose quality thresholds, and give confidence intervals and
tests. Throughout, a result is NaN if there is too little data to estimate it. We call such a result
*undefined*.
"""
