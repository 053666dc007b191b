"""Makes the objects that a command works with, its *parts*, from the Hydra config.

A part is a scorer (a method that rates a face's quality), a recogniser (a face recognition network)
or a face detector. The config has a group for each: ``scorer``, ``recognizer`` and ``aligner``. An
aligner is a detector with a way to crop, and only its detector is made here.

A part's entry is its YAML file with the user's overrides applied. The entry names the part's class
in ``_target_``. It also holds that class's arguments, and a few keys that only describe the part,
such as ``about`` and ``licence``.

Some scorers need a recogniser to compute their score. Such a scorer is said to *read* it.

Each part gets a fingerprint: the record of the settings, files and code that decide its results.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.fingerprints import default_arguments, fingerprint_of, named_paths
from fiqa_lab.builder.source_code import code_hashes, import_target
from fiqa_lab.builder.weights import source_of_weights
from fiqa_lab.config import checks
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.core.provenance.fingerprint import FOUND_FILES, BuiltPart, Fingerprint
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.store.retired import retirement_notes

if TYPE_CHECKING:  # Scoring may need no PyTorch, which takes seconds to import.
    from torch import nn

    from fiqa_lab.recognizers.recognizer import Recognizer

#: What a scorer measures unless its entry says otherwise: how useful a face is for recognition.
DEFAULT_SCORER_KIND = "utility"
#: The arguments that fiqa_lab fills in itself. A user does not set them, so their default values
#: stay out of a fingerprint.
SUPPLIED_ARGUMENTS = ("recognizer", "own_classes", "own_model_recognizes", "layouts")


class PartFactory:
    """Makes the parts that a config names. Each is made once, however often it is asked for.

    A part's constructor gets only the part's own settings, so that a user's class can be as plain
    as ``def __init__(self, size)``. Its name and fingerprint are attached afterwards. So a part is
    made in three steps:

    1. The part's class is called with its settings.
    2. The fingerprint is computed. It includes two attributes that the constructor may have set:
       ``data_files``, a list of further files that the part read, and ``resolved_settings``, the
       values that it chose for settings that the user left open, such as ``{"share": 0.2}``.
    3. ``_complete`` sets the part's ``name``, its ``fingerprint`` and a few other attributes.

    No other code sees a part before the third step, and none sets those attributes afterwards.

    Attributes:
        cfg: The config.
        loaded_files: The weights and data files of all parts made so far.
        own_classes_used: The user's own network classes that ``own_class`` has looked up so far.
            Their source code goes into fingerprints.
    """

    def __init__(self, cfg: DictConfig) -> None:
        self.cfg = cfg
        self.loaded_files: list[Path] = []
        self.own_classes_used: list[Callable[..., nn.Module]] = []
        # The parts made so far. A key is (group, name, name of the recogniser that the part reads).
        self._parts: dict[tuple[str, str, str | None], BuiltPart] = {}

    def entry(self, group: str, name: str) -> config.Entry:
        """Returns a part's YAML file with the user's overrides."""
        return config.entry(self.cfg, group, name)

    def recognizer(self, name: str) -> Recognizer:
        """Returns the recogniser of this name."""
        return self._get("recognizer", name).part

    def detector(self, name: str) -> Detector:
        """Returns the face detector that the aligner of this name defines."""
        return self._get("aligner", name).part

    def scorer(self, name: str, recognizer: str | None) -> Scorer:
        """Returns the scorer of this name.

        Args:
            name: The scorer's name in the config.
            recognizer: The name of the run's recogniser. A scorer that reads a recogniser is given
                this one, unless its own settings name another.
        """
        if not self.reads_the_runs_recognizer(name):
            recognizer = self.entry("scorer", name).get("recognizer")
        return self._get("scorer", name, recognizer).part

    def reads_the_runs_recognizer(self, scorer: str) -> bool:
        """Returns whether the named scorer needs a recogniser, and its settings name none.

        That is so if its entry says ``recognizer: null``. A scorer that needs no recogniser has no
        such key.
        """
        entry = self.entry("scorer", scorer)
        return "recognizer" in entry and not entry["recognizer"]

    def built_part(self, part: Scorer | Recognizer | Aligner | Detector) -> BuiltPart:
        """Returns a part that was made here, along with its fingerprint, settings and files."""
        if isinstance(part, Aligner):  # Aligners are made elsewhere, around a detector from here.
            return BuiltPart(part, part.fingerprint, reads=self.built_part(part.detector))
        return next(built for built in self._parts.values() if built.part is part)

    def named_files(self, folder: Path) -> dict[str, str]:
        """Returns the files that the user named in the settings of the parts made here.

        The paths are relative to ``folder``, as in ``{"scorer.sdd.weights": "../sdd/model.ckpt"}``.
        """
        files = {}
        for built in self._parts.values():
            prefix = f"{built.fingerprint.kind}.{built.part.name}"
            for setting, path in built.paths.items():
                files[f"{prefix}.{setting}"] = os.path.relpath(path, folder)
        return files

    def own_class(self, name: str) -> Callable[..., nn.Module]:
        """Returns a function that makes an instance of one of the user's own ``nn.Module`` classes.

        A checkpoint can name such a class as its backbone (the body of the network) or as its head
        (the last layers, which give the score). The returned function takes that class's arguments.

        Args:
            name: The class's import path, such as ``mine.Convolutions``. The special form
                ``recognizer.NAME`` stands for the backbone of the recogniser ``NAME``. The returned
                function then takes no arguments, and makes a copy of that backbone.

        Raises:
            UserError: If the user's own YAML files do not name that class.
        """
        from fiqa_lab.builder.own_classes import import_own_class  # which imports PyTorch

        group, _, recognizer = name.partition(".")
        if group == "recognizer" and recognizer in config.choices(group):
            backbone = self.recognizer(recognizer).network.backbone
            self.own_classes_used.append(type(backbone))
            return lambda: copy.deepcopy(backbone)
        module_class = import_own_class(name)
        self.own_classes_used.append(module_class)

        def make_module(*widths: int, **settings: Any) -> nn.Module:
            """Makes the module. A head gets ``widths``, the sizes of the backbone's outputs."""
            return module_class(*widths, **checks.arguments(module_class, settings, name))

        return make_module

    def _get(self, group: str, name: str, recognizer: str | None = None) -> BuiltPart:
        """Returns a part, and makes it first if this is the first time that it is asked for."""
        key = (group, name, recognizer)
        if key not in self._parts:
            self._parts[key] = self._make(group, name, recognizer)
        return self._parts[key]

    def _make(self, group: str, name: str, recognizer: str | None) -> BuiltPart:
        """Makes a whole part. ``recognizer`` names the recogniser that it is to read, if any."""
        entry = self.entry(group, name)
        part_class = import_target(entry["_target_"])
        settings = _constructor_settings(group, entry, part_class)

        # Step 1: call the class. Besides its checked settings, it may get the path of its weights,
        # the recogniser that it reads, and the method ``own_class``.
        prefix = f"{group}.{name}"
        without_weights = {key: value for key, value in settings.items() if key != "weights"}
        arguments = checks.arguments(part_class, without_weights, prefix)
        hashes = {}
        if "weights" in entry:
            weights = source_of_weights(entry).locate(entry["weights"], f"{prefix}.weights")
            arguments["weights"] = weights
            hashes["weights"] = sha256(weights)
            self.loaded_files.append(weights)
        reads = None
        if recognizer:
            reads = self._get("recognizer", recognizer)
            arguments["recognizer"] = reads.part
        if "own_classes" in checks.parameters(part_class):
            arguments["own_classes"] = self.own_class
        if "own_model_recognizes" in checks.parameters(part_class):
            arguments["own_model_recognizes"] = _own_model_recognizes
        classes_before = len(self.own_classes_used)
        part = part_class(**arguments)

        # Step 2: compute the fingerprint. If the constructor called ``own_class``, that appended to
        # ``own_classes_used``, and the code of those classes counts too.
        hashes |= code_hashes(part_class, *self.own_classes_used[classes_before:])
        data_files = getattr(part, "data_files", None)
        if data_files:
            hashes[FOUND_FILES] = " ".join(map(sha256, data_files))
            self.loaded_files += data_files
        # A part's name can differ from that of its YAML file. With ``scorer=[small:sdd]``, the user
        # asks for the scorer in ``sdd.yaml`` under the name ``small``.
        yaml_name = config.method_of(self.cfg, group, name)
        given = {"_target_": entry["_target_"], **settings}
        packaged = _packaged_entry(group, yaml_name)
        defaults = default_arguments(part_class)
        fingerprint = fingerprint_of(
            kind=group,
            name=yaml_name,
            given=given,
            packaged=packaged,
            defaults={key: defaults[key] for key in defaults if key not in SUPPLIED_ARGUMENTS},
            resolved=getattr(part, "resolved_settings", {}),
            files=hashes,
            reads=reads.fingerprint if reads else None,
        )

        # Step 3: complete the part.
        self._complete(part, name, fingerprint)
        return BuiltPart(part, fingerprint, given, named_paths(given, packaged), reads)

    def _complete(
        self, part: Scorer | Recognizer | Detector, name: str, fingerprint: Fingerprint
    ) -> None:
        """Sets the attributes that a part's constructor cannot know.

        Every part gets ``name`` and ``fingerprint``. A scorer or recogniser gets ``native``, the
        name of the aligner that suits it. A scorer gets ``kind_of_quality``, from the ``kind`` in
        its entry, and a further note if its weights are retired.
        """
        group = fingerprint.kind
        entry = self.entry(group, name)
        part.name = name
        part.fingerprint = fingerprint
        if group != "aligner" and hasattr(part, "history"):
            assert not isinstance(part, Detector)
            part.native = self._native_aligner(group, name, part.history.aligner)
        if isinstance(part, Scorer):
            part.notes = (*part.notes, *retirement_notes(fingerprint))
            # If the class has an argument called ``kind``, then the entry's ``kind`` is that
            # argument, and says nothing about what the scorer measures.
            if "kind" in checks.parameters(import_target(entry["_target_"])):
                part.kind_of_quality = DEFAULT_SCORER_KIND
            else:
                part.kind_of_quality = entry.get("kind", DEFAULT_SCORER_KIND)

    def _native_aligner(self, group: str, name: str, trained_with: str | None) -> str | None:
        """Returns the name of the aligner that suits a scorer or recogniser, if one is known.

        There are two sources: ``trained_with``, the aligner that the part's checkpoint was trained
        with, and the key ``native`` in the part's entry. The checkpoint wins, with two exceptions:

        - The user has overridden ``native``.
        - The weights ship with fiqa_lab. They must work offline, but their checkpoint may name a
          detector that has to be downloaded.
        """
        entry = self.entry(group, name)
        uses_bundled_weights = source_of_weights(entry).bundled and not entry["weights"]
        user_chose = entry.get("native") != config.defaults(self.cfg, group, name).get("native")
        if trained_with and not uses_bundled_weights and not user_chose:
            return trained_with
        return entry.get("native")


def _own_model_recognizes(name: str) -> bool:
    """Calls ``own_model_recognizes``, whose module imports PyTorch, only once it is needed."""
    from fiqa_lab.builder.own_classes import own_model_recognizes

    return own_model_recognizes(name)


def _constructor_settings(
    group: str, entry: config.Entry, part_class: Callable[..., object]
) -> config.Entry:
    """Returns the keys of an entry that are arguments of its class, with their values.

    The keys in ``config.DESCRIPTIONS``, such as ``about`` and ``kind``, only describe the part.
    They are left out, unless the class has an argument of the same name. ``recognizer`` is one of
    those keys, but is left out even then: the entry holds only a recogniser's name, and the class
    is given the recogniser itself later.
    """
    descriptions = {"_target_", *config.DESCRIPTIONS}
    if group == "aligner":
        descriptions.add("box")  # It shapes the crop, and means nothing to the detector.
    accepted = checks.parameters(part_class).keys() - {"recognizer"}
    return {
        key: value for key, value in entry.items() if key in accepted or key not in descriptions
    }


def _packaged_entry(group: str, name: str) -> config.Entry:
    """Returns a part's settings before any override, or ``{}`` if the user wrote its YAML file.

    A fingerprint uses the result to tell fiqa_lab's own values from the user's.

    There is one special case. When users define a trainable model in ``model/NAME.yaml``, fiqa_lab
    generates the entry of ``scorer=NAME`` from that file. That entry counts as fiqa_lab's own, so
    the result is the entry and not ``{}``. So does the generated entry of a user's own model pack.
    """
    if config.is_packaged(group, name):
        return config.load(group, name)
    yaml_file = config.choices(group)[name]
    is_made_from_model = yaml_file.parent.name != group  # It lies in ``model/``, not ``scorer/``.
    return config.load(group, name) if is_made_from_model else {}
