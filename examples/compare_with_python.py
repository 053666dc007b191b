"""Compares another program's results for a bundle with Python's. docs/bundles.md explains it.

Usage: python compare_with_python.py BUNDLE RESULTS.jsonl
"""

import json
import sys
from pathlib import Path

from fiqa_lab import Assessor

#: Scores that differ by less than this count as the same.
SCORE_TOLERANCE = 0.05


def differences(theirs: dict, ours: dict) -> dict[str, tuple]:
    """Returns both results' values for each key in which they differ."""
    found = {key: (theirs[key], ours[key]) for key in ours if theirs[key] != ours[key]}
    both_scored = None not in (theirs["score"], ours["score"])
    if both_scored and abs(theirs["score"] - ours["score"]) < SCORE_TOLERANCE:
        found.pop("score", None)
    return found


def main(bundle: str, results: str) -> None:
    """Prints each difference, and then how many photographs agree in each key."""
    gate = Assessor.load(bundle)
    lines = Path(results).read_bytes().splitlines()
    if not lines:
        sys.exit(f"{results} is empty.")
    agreeing = dict.fromkeys(["score", "accept", "reasons", "face_count"], len(lines))
    for theirs in map(json.loads, lines):
        result = gate.assess(theirs["image"])
        ours = {key: getattr(result, key) for key in agreeing} | {"reasons": list(result.reasons)}
        for key, (their_value, our_value) in differences(theirs, ours).items():
            print(f"{theirs['image']}: {key} is {their_value}, but {our_value} in Python")
            agreeing[key] -= 1
    counts = ", ".join(f"{count} in {key}" for key, count in agreeing.items())
    print(f"Of {len(lines)} photographs, these agree: {counts}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
