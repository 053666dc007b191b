"""What made a study or a trained model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fiqa_lab.core.provenance.differences import DATA, Difference, differing, flattened
from fiqa_lab.core.provenance.fingerprint import Fingerprint


@dataclass(frozen=True)
class RunRecord:
    """Two runs with equal records give equal results.

    Attributes:
        parts: Each part's fingerprint under its overrides' prefix, such as ``scorer.small``,
            ``aligner.mtcnn`` or ``model``. What one part reads is a part of its own here.
        data: The hash of the images, their simulated faults, their labels and their pairs.
        columns: The names of the labels' columns, in the order in which they were hashed.
        settings: All else that changes a result, by override, and the crops that each part saw.
        partial: Whether it was rebuilt from a record that does not hold all of this.
    """

    parts: Mapping[str, Fingerprint]
    data: str | None
    columns: list[str] | None
    settings: Mapping[str, Any]
    partial: bool = False

    def differences(self, other: "RunRecord") -> list[Difference]:
        """All that changed from this run to ``other``."""
        found = []
        for key in {**self.parts, **other.parts}:
            if key in self.parts and key in other.parts:
                found += self.parts[key].differences(other.parts[key], key)
            elif key in self.parts:
                found.append(Difference(key, before="in use", now="not in use"))
            else:
                found.append(Difference(key, before="not in use", now="in use"))
        # A part's crops and probe go without saying where the part itself came or went.
        one_sided = tuple(f"{key}." for key in self.parts.keys() ^ other.parts.keys())
        settings = differing(self.settings, other.settings, partial=self.partial or other.partial)
        found += [each for each in settings if not each.what.startswith(one_sided)]
        return found + data_differences((self.data, self.columns), (other.data, other.columns))

    def flat(self) -> dict[str, Any]:
        """All settings and hashes of files, by override."""
        found = flattened(self.settings)
        for key, part in self.parts.items():
            found |= part.flat(key)
        return found

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"parts": {key: part.to_json() for key, part in self.parts.items()}}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "RunRecord":
        parts = {key: Fingerprint.from_json(part) for key, part in content["parts"].items()}
        return cls(**{**content, "parts": parts})


HashAndColumns = tuple[str | None, list[str] | None]


def data_differences(before: HashAndColumns, now: HashAndColumns) -> list[Difference]:
    """Whether the data changed, or else its columns' names. ``None`` stands for unknown."""
    for what, old, new in zip(("the data", "the data's column names"), before, now, strict=True):
        if old != new:
            return [Difference(what, DATA, certain=None not in (old, new))]
    return []


@dataclass(frozen=True)
class Recipe:
    """How a model was trained, leaving out the seed. Models of one recipe are seeds of each other.

    Attributes:
        record: Of the training, without its seeds, and with the data as it was before a seed drew
            from it. ``None`` if the checkpoint does not hold one.
        summary: A hash of the settings, which is always known.
        data: The hash of the data, if it is known.
    """

    record: RunRecord | None
    summary: str
    data: str | None

    def matches(self, other: "Recipe") -> bool:
        if self.record and other.record:
            return not self.record.differences(other.record)
        same_data = self.data == other.data or None in (self.data, other.data)
        return self.summary == other.summary and same_data

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"record": self.record.to_json() if self.record else None}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Recipe":
        record = content["record"] and RunRecord.from_json(content["record"])
        return cls(record, content["summary"], content["data"])
