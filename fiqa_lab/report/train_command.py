"""The shell command that retrains an audited scorer to reject every group equally often.

A scorer is a face quality method, and a study (one run of ``eval``) audits it together with a
recogniser (a face recognition network). The command is written from the study's *setup*, which
holds the settings of those parts. The first of these rules that applies chooses the model to train,
and ``known_scorers.yaml`` has the names:

1. A scorer that cannot rate new images, such as a file of scores, is replaced by another method. So
   is a scorer's further output, which no model can learn from.
2. A *retrainable* scorer is trained again, starting from the user's checkpoint if there is one.
3. Any other scorer becomes the *teacher* of a new network, which learns to copy its scores.
"""

import html
import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from fiqa_lab.config import catalogue
from fiqa_lab.config.writing import written_names
from fiqa_lab.core.provenance.study_setup import ScorerUse
from fiqa_lab.report.command_words import (
    CONFIG_VARIABLE,
    CommandWords,
    UnknownPartError,
    path_placeholder,
)
from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.system_results import SystemResults
from fiqa_lab.store.paths import without_paths
from fiqa_lab.studies.evidence import NO_RECOGNIZER

TRAIN = "python -m fiqa_lab train"
#: Finds such a command in HTML, where it reaches to the next tag.
COMMAND_IN_PAGE = rf"({CONFIG_VARIABLE}=[^<]*)?{TRAIN} [^<]*model\.equalize=[^<]*"


class Retraining(NamedTuple):
    """A training that gives a scorer which rejects the groups of some attributes equally often.

    Attributes:
        command: The command, quoted for a shell.
        model: The name of the model that it trains.
        keeps_scorer: Whether the new model starts from, repeats or learns from the audited scorer.
            If not, it is another method, which replaces that scorer.
        placeholders: The words in the command that the user must replace.
    """

    command: str
    model: str
    keeps_scorer: bool
    placeholders: tuple[str, ...]


def retraining(system: SystemResults, scorer: str, attributes: Sequence[str]) -> Retraining | None:
    """Returns the training that equalises a scorer's rejections, or ``None`` if none is right.

    None is right for random scores, for a study without images, and for a stored study that does
    not say how its parts were made.

    Args:
        system: The results with the recogniser and the aligner that were audited.
        scorer: The scorer's name in the tables.
        attributes: The attributes whose groups are to be equalised, such as ``age:18:40``.
    """
    about = system.results.about
    use = _use_of(system, scorer)
    if use is None:
        return None
    words = CommandWords(about["setup"], about["seed"])
    try:
        choice = _add_model(words, use, scorer)
    except UnknownPartError:
        return None
    if choice is None:
        return None
    model, keeps_scorer = choice
    words.add_data()
    # The default folder may hold the very checkpoint that is being retrained.
    folder = re.sub(r"\W+", "_", " ".join([scorer, "equal", *attributes])).strip("_")
    words.add(written_names("model.equalize", attributes), f"out=runs/{folder}")
    command = words.command(TRAIN)
    return Retraining(command, model, keeps_scorer, tuple(words.placeholders))


def page_without_paths(page: str) -> str:
    """Returns a stored report's HTML, with a placeholder for each path in a training command."""

    def without_paths_in_command(match: re.Match[str]) -> str:
        words = []
        for word in shlex.split(html.unescape(match[0])):
            key, _, value = word.partition("=")
            has_path = without_paths(value) != value
            words.append(f"{key}={path_placeholder(key)}" if has_path else word)
        return html.escape(shlex.join(words))

    return re.sub(COMMAND_IN_PAGE, without_paths_in_command, page)


def _use_of(system: SystemResults, scorer: str) -> ScorerUse | None:
    """Returns the record of how the scorer ran in this system, if the study holds one."""
    about = system.results.about
    if "setup" not in about or scorer not in about["scorers"]:
        return None
    for use in about["setup"]["uses"]:
        recognizer = use["recognizer"] if use["recognizer_crop"] else NO_RECOGNIZER
        is_of_system = (recognizer, use["aligner"]) == (system.recognizer, system.aligner)
        if is_of_system and use["scorer"] == about["scorers"][scorer]["name"]:
            return use
    return None


def _add_model(words: CommandWords, use: ScorerUse, title: str) -> tuple[str, bool] | None:
    """Chooses the model by the module's rules, and adds it with all that it learns from.

    Args:
        title: The scorer's name in the tables. For a further output, it is ``SCORER.OUTPUT``.

    Returns:
        The model's name and whether it keeps the scorer, or ``None`` if no model is right.
    """
    known = known_scorers()
    name = use["scorer"]
    entry = words.entry("scorer", name)
    kind = entry["kind"]
    if kind == known.baseline:
        return None
    crops = filter(None, (use["scorer_crop"], use["recognizer_crop"]))
    if kind != catalogue.FROM_BUNDLE and any(
        crop["aligner"] == catalogue.FROM_BUNDLE for crop in crops
    ):
        return None  # A training can take a bundle's aligner only together with its scorer.
    is_component = kind == catalogue.COMPONENTS_SCORER
    if kind in known.never_teachers or (title != name and not is_component):
        if use["recognizer_crop"] is None:  # Nothing says which recogniser the model should serve.
            return None
        words.add(f"model={known.replacement_model}")
        if words.has_faults:
            words.add("model.views=0")  # It would add faults of its own, which ``train`` refuses.
        words.add_part("recognizer", use["recognizer"])
        words.add_aligner(use["recognizer_crop"])
        return known.replacement_model, False
    # A retrainable model simulates faults of its own, so it cannot learn from the study's.
    if kind in known.retrainable and not words.has_faults:
        model = known.retrainable[kind]
        words.add(f"model={model}")
        if "weights" in entry["paths"]:
            words.add_path("model.start", entry["paths"]["weights"])
        words.add_part("recognizer", use["recognizer"])
        words.add_aligner(use["scorer_crop"])
        return model, True
    only_component = {"only": title.removeprefix(f"{name}.")} if is_component else {}
    _add_student(words, use, only_component)
    return known.student_model, True


def _add_student(words: CommandWords, use: ScorerUse, changes: dict[str, Any]) -> None:
    """Adds the model that learns from the scorer, and that scorer with these further changes."""
    known = known_scorers()
    name = use["scorer"]
    words.add(f"model={known.student_model}")
    if not use["can_fine_tune"]:
        words.add(f"model.backbone={known.student_backbone}")
    # The student usually copies the recogniser, so it takes the recogniser's crops. But a command
    # cannot give one aligner two ways to crop, and the teacher's crops then come first.
    teachers_crop = use["scorer_crop"]
    students_crop = use["recognizer_crop"] or teachers_crop
    has_two_aligners = students_crop["aligner"] != teachers_crop["aligner"]
    own_aligner = {}
    settings = words.entry("scorer", name)["settings"]
    if has_two_aligners or settings.get("aligner"):
        own_aligner["aligner"] = teachers_crop["aligner"]
    words.add_part("scorer", name, **changes, **own_aligner)
    words.add_part("recognizer", use["recognizer"])
    if use["probe"]:
        words.add_settings("recognizer", use["probe"])
    words.add_aligner(students_crop if has_two_aligners else teachers_crop)
    if has_two_aligners:
        words.add_crop(teachers_crop)
