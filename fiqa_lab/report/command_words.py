"""Writes the words of a shell command that makes a study's parts and data again.

A study is one run of ``eval``. Its parts are scorers (face quality methods), recognisers (face
recognition networks) and aligners (face detectors with a way to crop), and its *setup* holds their
settings. A *group* is ``scorer``, ``recognizer``, ``aligner`` or ``dataset``.
"""

import re
import shlex
from collections.abc import Mapping

from fiqa_lab.config import catalogue
from fiqa_lab.config.writing import written_override
from fiqa_lab.core.provenance.study_setup import CropSetup, SetupEntry, StudySetup

#: Stands for a table of training images, if the study knows of none.
PLACEHOLDER_DATA = "OTHER_PEOPLE.csv"
#: The environment variable that names the folder of the user's own YAML files.
CONFIG_VARIABLE = "FIQA_LAB_CONF"
#: How an aligner crops if its YAML file does not say.
DEFAULT_CROP = {"box": None, "square": False}


class UnknownPartError(Exception):
    """A stored study does not hold the settings of one of its parts."""


def path_placeholder(key: str) -> str:
    """Returns the word that stands for a path which is withheld or unknown.

    Example:
        >>> path_placeholder("scorer.sdd.weights")
        'PATH_TO_SDD_WEIGHTS'
    """
    name = "_".join(key.lstrip("+").split(".")[-2:])
    return "PATH_TO_" + re.sub(r"\W", "_", name).upper()


class CommandWords:
    """Collects the ``key=value`` words of one training command, from a study's setup.

    The methods that take a part's name raise ``UnknownPartError`` if the setup lacks that part.

    Args:
        setup: The study's setup.
        seed: The study's seed.

    Attributes:
        placeholders: The words so far that the user must replace.
    """

    def __init__(self, setup: StudySetup, seed: int) -> None:
        self._entries = setup["entries"]
        self._config_folder = setup["config_folder"]
        self._seed = seed
        self._words: list[str] = []
        self._uses_own_yaml = False
        self.placeholders: list[str] = []

    @property
    def has_faults(self) -> bool:
        """Whether the study simulated faults, such as blur, on its images."""
        return "degradation" in self._entries

    def entry(self, group: str, name: str) -> SetupEntry:
        """Returns how a part was configured."""
        if f"{group}.{name}" not in self._entries:
            raise UnknownPartError(f"{group}.{name}")
        return self._entries[f"{group}.{name}"]

    def add(self, *words: str) -> None:
        """Adds these words, except for any that the command has already."""
        self._words += [word for word in words if word not in self._words]

    def add_path(self, key: str, path: object, is_new_key: bool = False) -> None:
        """Adds a setting that names a file or a folder, with a placeholder if ``path`` is None."""
        self.add(written_override(key, path or self._placeholder(key), is_new_key))

    def add_part(self, group: str, name: str, **changes: object) -> None:
        """Chooses a scorer or a recogniser, and adds its settings with any further changes."""
        kind = self.entry(group, name)["kind"]
        self.add(f"{group}={name}" if name == kind else f"{group}=[{name}:{kind}]")
        self.add_settings(group, name, **changes)

    def add_settings(self, group: str, name: str, **changes: object) -> None:
        """Adds a part's settings with any further changes, without choosing the part."""
        self._add_entry(group, f"{group}.{name}", self.entry(group, name), changes)

    def add_aligner(self, crop: CropSetup) -> None:
        """Chooses the aligner that made these crops, and adds its settings."""
        self.add(f"aligner={crop['aligner']}")
        self.add_crop(crop)

    def add_crop(self, crop: CropSetup) -> None:
        """Adds the settings of the aligner that made these crops, and those of its detector."""
        # The crop's shape may have come from a checkpoint, so it is not left to the aligner's file.
        self.add_settings("aligner", crop["aligner"], box=crop["box"], square=crop["square"])
        if crop["detector"] != crop["aligner"]:
            self.add_settings("aligner", crop["detector"])

    def add_data(self) -> None:
        """Adds the training images, any simulated faults, and the study's seed."""
        if "dataset" in self._entries:
            self.add(f"dataset={self._entries['dataset']['kind']}")
            self._add_entry("dataset", "dataset", self._entries["dataset"], {"split": "train"})
        else:
            self.add("dataset=table", f"dataset.path={PLACEHOLDER_DATA}")
            self.placeholders.append(PLACEHOLDER_DATA)
        if self.has_faults:
            self._add_faults(self._entries["degradation"]["settings"])
        if self._seed:
            self.add(f"seed={self._seed}")

    def command(self, program: str) -> str:
        """Returns the program followed by the words, quoted for a shell."""
        command = f"{program} {shlex.join(self._words)}"
        if not self._uses_own_yaml:
            return command
        folder = self._config_folder or self._placeholder(CONFIG_VARIABLE)
        return f"{CONFIG_VARIABLE}={shlex.quote(folder)} {command}"

    def _placeholder(self, key: str) -> str:
        """Returns the placeholder for a setting's path, and notes that the command has it."""
        word = path_placeholder(key)
        if word not in self.placeholders:
            self.placeholders.append(word)
        return word

    def _add_entry(
        self, group: str, prefix: str, entry: SetupEntry, changes: Mapping[str, object]
    ) -> None:
        """Adds an entry's paths, and those of its settings that its YAML file does not give."""
        is_pack = entry["kind"] in catalogue.users_packs(group)  # which needs no YAML file
        is_ours = is_pack or catalogue.is_packaged(group, entry["kind"])
        self._uses_own_yaml |= not is_ours
        # The user's own file may be out of reach now, so its keys and values are taken as unknown.
        in_yaml = catalogue.load(group, entry["kind"]) if is_ours else {}
        defaults = DEFAULT_CROP | in_yaml if group == "aligner" else in_yaml
        for key, path in entry["paths"].items():
            self.add_path(f"{prefix}.{key}", path, is_new_key=key not in in_yaml)
        for key, value in {**entry["settings"], **changes}.items():
            default = self._seed if defaults.get(key) == "${seed}" else defaults.get(key)
            is_known_change = not is_ours and key in entry["settings"]
            if is_known_change or key not in defaults or value != default:
                is_new_key = key not in in_yaml or isinstance(value, dict)
                self.add(written_override(f"{prefix}.{key}", value, is_new_key))

    def _add_faults(self, faults: Mapping[str, object]) -> None:
        """Adds the built-in ``degradation`` that is nearest to these settings, and the changes."""
        changes_by_name = {}
        for name in catalogue.choices("degradation"):
            if catalogue.is_packaged("degradation", name):
                preset = catalogue.load("degradation", name)
                if preset.keys() <= faults.keys():
                    changes_by_name[name] = [
                        key for key in faults if faults[key] != preset.get(key)
                    ]
        nearest = min(changes_by_name, key=lambda name: len(changes_by_name[name]))
        self.add(f"degradation={nearest}")
        for key in changes_by_name[nearest]:
            self.add(written_override(f"degradation.{key}", faults[key]))
