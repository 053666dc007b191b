"""Records of what went into one run of the command ``eval`` or ``train``.

Comparing two records tells whether a stored result can be reused, and if not, what has changed.

A *part* is a quality scorer, a face recogniser, an aligner (which finds and crops faces) or a model
in training. Its *fingerprint* records the settings and files that decide its results. Settings go
by the dotted keys that set them on the command line, such as ``model.lr``.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fiqa_lab.core.provenance.differences import (
    DATA,
    OTHER_DATA,
    Difference,
    flatten_settings,
    setting_differences,
)
from fiqa_lab.core.provenance.fingerprint import Fingerprint

#: A data set's hash, and the names of its label columns. Either is ``None`` if it is unknown.
HashAndColumns = tuple[str | None, list[str] | None]


@dataclass(frozen=True)
class RunRecord:
    """The parts, data and settings of one run. Two runs with equal records give equal results.

    Attributes:
        parts: Each part's fingerprint, under the words that its settings start with, such as
            ``model`` for ``model.lr``, or ``aligner.mtcnn``. A recogniser that a scorer uses
            internally is listed as a part too.
        data: One hash of the data set: its images, any simulated damage to them, their labels,
            and the pairs of images to compare.
        columns: The names of the columns of labels, such as ``sex``, in the order of hashing.
        settings: All other settings that affect the result, by dotted key. They include how the
            faces were cropped for each part.
        partial: Whether some of the above is missing, because an older release did not store it.
    """

    parts: Mapping[str, Fingerprint]
    data: str | None
    columns: list[str] | None
    settings: Mapping[str, Any]
    partial: bool = False

    def differences(self, other: "RunRecord") -> list[Difference]:
        """Returns all that changed from this run to ``other``, or an empty list if nothing did."""
        differences = []
        for key in {**self.parts, **other.parts}:
            if key in self.parts and key in other.parts:
                differences += self.parts[key].differences(other.parts[key], key)
            elif key in self.parts:
                differences.append(Difference(key, before="in use", now="not in use"))
            else:
                differences.append(Difference(key, before="not in use", now="in use"))

        # A part that only one run has is reported once, and not again for each of its settings.
        reported_prefixes = tuple(f"{key}." for key in self.parts.keys() ^ other.parts.keys())
        partial = self.partial or other.partial
        for difference in setting_differences(self.settings, other.settings, partial=partial):
            if not difference.what.startswith(reported_prefixes):
                differences.append(difference)
        differences += data_differences((self.data, self.columns), (other.data, other.columns))
        return differences

    def flat(self) -> dict[str, Any]:
        """Returns the run's settings, and every part's settings and files' hashes, by key."""
        settings = flatten_settings(self.settings)
        for key, part in self.parts.items():
            settings |= part.flat(key)
        return settings

    def to_json(self) -> dict[str, Any]:
        """Returns the record as a dictionary that JSON can hold."""
        return vars(self) | {"parts": {key: part.to_json() for key, part in self.parts.items()}}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "RunRecord":
        """Returns the record that ``to_json`` turned into ``content``."""
        parts = {key: Fingerprint.from_json(part) for key, part in content["parts"].items()}
        return cls(**{**content, "parts": parts})


def data_differences(before: HashAndColumns, now: HashAndColumns) -> list[Difference]:
    """Returns at most one difference: that the data changed, or else that its columns' names did.

    If one of the two values is ``None`` (unknown), they may really be the same. The difference then
    has ``certain=False``.
    """
    old_hash, old_columns = before
    new_hash, new_columns = now
    if old_hash != new_hash:
        difference = replace(OTHER_DATA, certain=None not in (old_hash, new_hash))
    elif old_columns != new_columns:
        is_certain = None not in (old_columns, new_columns)
        difference = Difference("the data's column names", DATA, certain=is_certain)
    else:
        return []
    if old_columns and new_columns and old_columns != new_columns:
        explanation = (
            f"The table of images had the columns {', '.join(old_columns)}, and now has "
            f"{', '.join(new_columns)}."
        )
        difference = replace(difference, explanation=explanation)
    return [difference]


@dataclass(frozen=True)
class Influences:
    """What shaped a trained model's weights, besides its data and its teachers' scores.

    Nearly every training names a recogniser (a face recognition network), but not all use it.

    Attributes:
        recognizers: The names of the run's recognisers that gave it labels or first weights, either
            directly, or through a teacher or a starting checkpoint.
        epoch_chosen_with: The name of the recogniser whose errors chose among its epochs, if any.
        is_new_recognizer: Whether it learnt to tell people apart, and did not start as a copy of a
            recogniser or of a checkpoint.
        starts_from_published: Whether it started from a scorer's published weights.
    """

    recognizers: list[str]
    epoch_chosen_with: str | None = None
    is_new_recognizer: bool = False
    starts_from_published: bool = False


@dataclass(frozen=True)
class Recipe:
    """How a model was trained, leaving out the seed.

    Models with matching recipes are repeats of one experiment, so their results can be pooled.

    Attributes:
        record: The training's record, with all that depends on the seed left out. For example, if
            the run drew a random subset of a data set, this holds the hash of the whole set.
            ``None`` for a checkpoint from release 0.3.0, which stored only the two hashes below.
        summary: A hash of the settings, as release 0.3.0 computed it.
        data: The hash of the data. ``None`` if it is unknown, or if it depends on the seed.
        influences: What shaped the model, which is known once it is trained. ``None`` before that,
            and for a checkpoint of format 1 or 2.
    """

    record: RunRecord | None
    summary: str
    data: str | None
    influences: Influences | None = None

    def matches(self, other: "Recipe") -> bool:
        """Returns whether two models were trained alike, but for their seeds.

        If both have a ``record``, those are compared. Otherwise ``summary`` must be equal, and so
        must ``data`` unless either model's is ``None``.
        """
        if self.record and other.record:
            return not self.record.differences(other.record)
        same_data = self.data == other.data or None in (self.data, other.data)
        return self.summary == other.summary and same_data

    def to_json(self) -> dict[str, Any]:
        """Returns the recipe as a dictionary that JSON can hold."""
        record = self.record.to_json() if self.record else None
        content: dict[str, Any] = {"record": record, "summary": self.summary, "data": self.data}
        if self.influences:  # An older recipe gets no such key, so that its hash stays the same.
            content["influences"] = dict(vars(self.influences))
        return content

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Recipe":
        """Returns the recipe that ``to_json`` turned into ``content``."""
        record = RunRecord.from_json(content["record"]) if content["record"] else None
        influences = Influences(**content["influences"]) if "influences" in content else None
        return cls(record, content["summary"], content["data"], influences)
