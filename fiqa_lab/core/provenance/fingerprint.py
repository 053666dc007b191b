"""The fingerprint: a record of the settings and files that decide the results of one part.

A *part* is one of the things that a user chooses in the config, each by the name of a YAML file:

- A scorer, which rates the quality of a face image.
- A recogniser, which is a face recognition network. Some scorers compute their score from a
  recogniser's outputs, and are said to *read* it.
- An aligner, which crops faces. It uses a face detector's outputs, and so *reads* that detector.
- A model that is being trained.

Fingerprints are the keys of the cache. They are also stored with results, so that a later change
can be noticed and named. A *plug-in* is a part whose class the user wrote.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fiqa_lab.core.provenance.differences import (
    CODE,
    WEIGHTS,
    Difference,
    flatten_settings,
    setting_differences,
)

#: ``Fingerprint.flat`` adds this to the key of a file's hash, as in ``weights_sha256``.
HASH_SUFFIX = "_sha256"
# Most keys of ``Fingerprint.files`` are the names of settings. These three are not.
OWN_CODE = "code"  # the modules that define a plug-in
IMPORTED_CODE = "imports"  # the user's other modules that those import
FOUND_FILES = "weights_data"  # files that no setting names, such as an ONNX model's external data
DIGEST_DIGITS = 32


def stable_hash(*values: object) -> str:
    """Returns a hexadecimal hash of JSON values and fingerprints, the same in every release."""
    text = json.dumps(values, sort_keys=True, default=lambda value: value.to_json())
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_DIGITS]


@dataclass(frozen=True)
class Fingerprint:
    """The settings and files of one part. Two parts with equal fingerprints give equal results.

    A fingerprint stays the same if a file is moved, if one of our classes moves to another module,
    or if the cache gets a new version number.

    Attributes:
        kind: ``scorer``, ``recognizer``, ``aligner`` or ``model``.
        name: The name of the part's YAML file, such as ``sdd``, even if the user gave the part
            another name for one run.
        settings: Its settings, including the defaults and whatever it worked out for itself, such
            as an ONNX file's input scaling. A setting that names a file is in ``files`` instead.
        files: The SHA-256 of each file that it loads, by the setting that names the file, such as
            ``weights``. If one key stands for several files, their hashes are joined by spaces.
        reads: The fingerprint of the part that it depends on: the recogniser that a scorer reads,
            or the detector of an aligner.
        partial: Whether it was rebuilt from an older release's record, which lacks some of this.
    """

    kind: str
    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    reads: "Fingerprint | None" = None
    partial: bool = False

    def differences(self, other: "Fingerprint", prefix: str | None = None) -> list[Difference]:
        """Returns all that changed from this part to ``other``, or an empty list if nothing did.

        If the two have different names, that is reported as the only difference. But if both load
        the same weights, their names are ignored, and they are compared setting by setting.

        Args:
            other: The newer fingerprint.
            prefix: What to put before each setting's name, so that it reads as on the command line.
                By default it is the part's kind and name, such as ``scorer.sdd``.
        """
        weights = self.files.get("weights")
        same_weights = bool(weights) and weights == other.files.get("weights")
        if self.name != other.name and not same_weights:
            return [Difference(self.kind, before=self.name, now=other.name)]
        prefix = prefix or f"{other.kind}.{other.name}"
        partial = self.partial or other.partial
        differences = setting_differences(self.settings, other.settings, prefix, partial)
        for changed_file in setting_differences(self.files, other.files, partial=partial):
            what, cause = _file_description_and_cause(changed_file.what, prefix)
            differences.append(Difference(what, cause, certain=changed_file.certain))
        if self.reads and other.reads:
            differences += self.reads.differences(other.reads)
        elif self.reads or other.reads:
            differences.append(Difference(f"what {prefix} reads", WEIGHTS, certain=not partial))
        return differences

    def without(self, *keys: str) -> "Fingerprint":
        """Returns a copy that leaves out the settings and files with these keys."""
        settings = {key: value for key, value in self.settings.items() if key not in keys}
        files = {key: value for key, value in self.files.items() if key not in keys}
        return replace(self, settings=settings, files=files)

    def flat(self, prefix: str = "") -> dict[str, Any]:
        """Returns its settings and its files' hashes under dotted keys, leaving out ``reads``.

        Example:
            >>> Fingerprint("scorer", "mine", {"rate": 0.4}, {"weights": "ab12"}).flat("scorer")
            {'scorer.rate': 0.4, 'scorer.weights_sha256': 'ab12'}
        """
        hashes = {key + HASH_SUFFIX: value for key, value in self.files.items()}
        return flatten_settings({**self.settings, **hashes}, prefix)

    def to_json(self) -> dict[str, Any]:
        """Returns the fingerprint as a dictionary that JSON can hold."""
        reads = self.reads.to_json() if self.reads else None
        return vars(self) | {"reads": reads}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Fingerprint":
        """Returns the fingerprint that ``to_json`` turned into ``content``."""
        return cls(
            kind=content["kind"],
            name=content["name"],
            settings=content["settings"],
            files=content["files"],
            reads=cls.from_json(content["reads"]) if content["reads"] else None,
            partial=content["partial"],
        )


def _file_description_and_cause(key: str, prefix: str) -> tuple[str, str]:
    """Returns how a message names a changed file, and whether that counts as code or as weights.

    For instance, the key ``weights`` and the prefix ``scorer.sdd`` give "the file of
    scorer.sdd.weights".
    """
    if key == OWN_CODE:
        return f"the code of {prefix}", CODE
    if key == IMPORTED_CODE:
        return f"the code that {prefix} imports", CODE
    if key == FOUND_FILES:
        return f"the data files of {prefix}", WEIGHTS
    return f"the file of {prefix}.{key}", WEIGHTS


@dataclass(frozen=True)
class BuiltPart:
    """A part that was built in this process, with the settings and files that it was built from.

    Attributes:
        part: The object itself. It may be a plug-in of any class.
        fingerprint: The part's fingerprint.
        given: Its entry in the config: the import path of the class or function that builds it,
            under the key ``_target_``, and the arguments for that.
        paths: The files that its settings name, by setting.
        reads: The part that it depends on: a scorer's recogniser, or an aligner's detector.
    """

    part: Any
    fingerprint: Fingerprint
    given: Mapping[str, Any] = field(default_factory=dict)
    paths: Mapping[str, Path] = field(default_factory=dict)
    reads: "BuiltPart | None" = None
