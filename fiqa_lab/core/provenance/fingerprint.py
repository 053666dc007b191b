"""What decides the results of one part: a scorer, recogniser, aligner or model in training."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fiqa_lab.core.provenance.differences import CODE, WEIGHTS, Difference, differing, flattened

#: Follows a setting that names a file, to make the key of that file's hash.
HASH = "_sha256"
#: Keys of ``Fingerprint.files`` that are no settings: a plug-in's own modules, the user's modules
#: that those import, and the files that a part found for itself, such as an ONNX file's data.
OWN_CODE, IMPORTED_CODE, FOUND_FILES = "code", "imports", "weights_data"


def digest(*values: object) -> str:
    """A hash of plain values and fingerprints, which is the same in every release."""
    text = json.dumps(values, sort_keys=True, default=lambda value: value.to_json())
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Fingerprint:
    """Two parts with equal fingerprints give equal results.

    It holds no path of a file or of one of our classes, and no version of the cache, so it stays
    the same when any of those changes.

    Attributes:
        kind: ``scorer``, ``recognizer``, ``aligner`` or ``model``.
        name: Of its YAML file: ``sdd`` for ``scorer=[small:sdd]``.
        settings: With its defaults, and with what it resolved for itself, such as an ONNX file's
            scaling. A setting that names a file stands in ``files`` instead.
        files: The SHA-256 of each file that it reads, by setting. Several are joined by spaces.
        reads: The recogniser that a scorer probes, or the detector of an aligner.
        partial: Whether it was rebuilt from a record that does not hold all of this.
    """

    kind: str
    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    reads: "Fingerprint | None" = None
    partial: bool = False

    def differences(self, other: "Fingerprint", prefix: str | None = None) -> list[Difference]:
        """All that changed from this part to ``other``. One file of weights may have two names.

        Args:
            prefix: What the user's overrides call the part; by default as in ``scorer.sdd``.
        """
        weights = self.files.get("weights")
        if self.name != other.name and not (weights and weights == other.files.get("weights")):
            return [Difference(self.kind, before=self.name, now=other.name)]
        prefix = prefix or f"{other.kind}.{other.name}"
        partial = self.partial or other.partial
        found = differing(self.settings, other.settings, prefix, partial)
        for file in differing(self.files, other.files, partial=partial):
            what, cause = _about_file(file.what, prefix)
            found.append(Difference(what, cause, certain=file.certain))
        if self.reads and other.reads:
            found += self.reads.differences(other.reads)
        elif self.reads or other.reads:
            found.append(Difference(f"what {prefix} reads", WEIGHTS, certain=not partial))
        return found

    def without(self, *keys: str) -> "Fingerprint":
        """A copy that leaves out these settings and files."""
        settings = {key: value for key, value in self.settings.items() if key not in keys}
        files = {key: value for key, value in self.files.items() if key not in keys}
        return replace(self, settings=settings, files=files)

    def flat(self, prefix: str = "") -> dict[str, Any]:
        """Its own settings and hashes, as in ``{"rate": 0.4, "weights_sha256": ...}``."""
        hashes = {key + HASH: value for key, value in self.files.items()}
        return flattened({**self.settings, **hashes}, prefix)

    def to_json(self) -> dict[str, Any]:
        reads = self.reads.to_json() if self.reads else None
        return vars(self) | {"reads": reads}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Fingerprint":
        reads = content["reads"] and cls.from_json(content["reads"])
        own = {key: content[key] for key in ("kind", "name", "settings", "files", "partial")}
        return cls(**own, reads=reads)


def _about_file(key: str, prefix: str) -> tuple[str, str]:
    """What a message calls one of a part's files, and the cause that it counts as."""
    if key == OWN_CODE:
        return f"the code of {prefix}", CODE
    if key == IMPORTED_CODE:
        return f"the code that {prefix} imports", CODE
    if key == FOUND_FILES:
        return f"the data files of {prefix}", WEIGHTS
    return f"the file of {prefix}.{key}", WEIGHTS


@dataclass(frozen=True)
class BuiltPart:
    """A part in this process, with the settings that it was made from.

    Attributes:
        given: Its ``_target_`` and its class's arguments, as the config has them.
        paths: The files that its settings name, by setting.
        reads: As in its fingerprint.
    """

    part: Any
    fingerprint: Fingerprint
    given: Mapping[str, Any] = field(default_factory=dict)
    paths: Mapping[str, Path] = field(default_factory=dict)
    reads: "BuiltPart | None" = None
