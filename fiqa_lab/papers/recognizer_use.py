"""Says which recognisers a scorer reads or was trained with.

A scorer (a face quality method) is measured by how far it lowers the errors of a recogniser (a face
recognition network). It may have an advantage if it knows that very recogniser, in one of two ways:

- It *reads* the recogniser: it computes its score from that network's output.
- It was *trained with* the recogniser, which gave it labels or first weights, directly or through a
  teacher (another scorer). In a lesser way, the recogniser's errors may have chosen its best epoch.

Only what a study or a checkpoint recorded is said. A *recipe* is a study's copy of how a checkpoint
was trained. The bundled models and those of early releases have no full recipe, and so their own
files are asked. Published weights and imported scores record nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.core.provenance.run_record import Influences, RunRecord
from fiqa_lab.formats.study_format_4 import find_unchanged_file
from fiqa_lab.formats.trained_recognizers import was_trained_to_recognize
from fiqa_lab.papers.arrange import ResultsByCell
from fiqa_lab.papers.collect import ScorerResult
from fiqa_lab.papers.columns import TableColumn
from fiqa_lab.report.wording import join_names
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.pickles import checkpoint_description

SHA256_DIGITS = 64
# The words in a row.
READS = "reads"
TRAINED_WITH = "trained with"
EPOCH_CHOSEN_WITH = "epoch chosen with"
UNKNOWN_RECOGNIZER = "recogniser unknown"
OWN_NETWORK = "a recogniser of its own"
STARTING_CHECKPOINT = "an earlier checkpoint"
PUBLISHED_WEIGHTS = "published weights"
COLUMNS_RECOGNIZER = "each column's recogniser"

#: A checkpoint's field ``provenance``: its recognisers, its teachers, its seed and so on.
Provenance = Mapping[str, Any]
#: The scorers whose YAML file says where their weights are published, by name. Each has the SHA-256
#: of those weights, if that is known.
PublishedWeights = Mapping[str, str | None]


class _Network(NamedTuple):
    """A recogniser's name, and the SHA-256 of its weights if that is known."""

    name: str
    weights: str | None = None


class _Training(NamedTuple):
    """What a scorer was trained with.

    Attributes:
        others: Words for whatever else it learnt from that may have a recogniser behind it, such as
            "the scorer sdd".
        epoch_chosen_with: The recogniser whose errors chose its epoch, and that did nothing more.
    """

    recognizers: list[_Network]
    others: list[str]
    epoch_chosen_with: _Network | None = None


@dataclass(frozen=True)
class RecognizerUse:
    """The recognisers behind the scorer of one cell, under the names that the table shows.

    Attributes:
        reads: The recogniser that it reads, or ``""``.
        trained_with: The recognisers that it was trained with, and then any teacher or checkpoint
            whose own recognisers are not recorded.
        epoch_chosen_with: The recogniser that only chose its best epoch, or ``""``.
        is_unknown: Whether it is a trained network that does not say what it was trained with.
        knows_column: Whether any of those recognisers is that of the cell's column.
        is_published: Whether the scorer ran the weights that its authors publish.
    """

    reads: str = ""
    trained_with: tuple[str, ...] = ()
    epoch_chosen_with: str = ""
    is_unknown: bool = False
    knows_column: bool = False
    is_published: bool = False

    def __str__(self) -> str:
        """Returns words such as "reads arcface", or ``""`` if no recogniser is involved."""
        if self.reads:
            return f"{READS} {self.reads}"
        if self.is_unknown:
            return UNKNOWN_RECOGNIZER
        phrases = []
        if self.trained_with:
            names = join_names(self.trained_with, len(self.trained_with))
            phrases.append(f"{TRAINED_WITH} {names}")
        if self.epoch_chosen_with:
            phrases.append(f"{EPOCH_CHOSEN_WITH} {self.epoch_chosen_with}")
        return "; ".join(phrases)


def row_description(uses: Sequence[RecognizerUse]) -> str:
    """Returns the words for a whole row, given the use in each of its cells.

    Example:
        >>> row_description([RecognizerUse(name, knows_column=True) for name in "ab"])
        "reads each column's recogniser"
    """
    descriptions = list(dict.fromkeys(filter(None, map(str, uses))))
    if len(descriptions) > 1 and all(use.reads and use.knows_column for use in uses):
        descriptions = [f"{READS} {COLUMNS_RECOGNIZER}"]
    words = ", or ".join(descriptions)
    if uses and all(use.is_published for use in uses):
        return "; ".join(filter(None, (PUBLISHED_WEIGHTS, words)))
    return words


def recognizer_uses(
    cells: ResultsByCell, new_names: Mapping[str, str], published: PublishedWeights
) -> dict[tuple[str, TableColumn], RecognizerUse]:
    """Returns the recognisers behind each cell, by its row and its column.

    Args:
        new_names: Maps a recogniser's name to the name to show instead.
    """
    # The results in a cell differ only in their seeds, so any one of them speaks for all.
    in_column = {column: results[0] for (_, column), results in cells.items()}

    def shown_name(network: _Network, own_column: TableColumn) -> str:
        """Returns the heading of a column that has this recogniser, or else a name of its own."""
        for column in (own_column, *in_column):
            if _is_measured_in(network, in_column[column]):
                return new_names.get(column.recognizer, column.recognizer)
        for result in in_column.values():
            namesake = _study_network(result, result.row["recognizer"])
            if namesake.name == network.name and namesake.weights and network.weights:
                return f"another {network.name}"
        return new_names.get(network.name, network.name)

    uses = {}
    for (scorer, column), results in cells.items():
        result = results[0]
        read = _network_read_by(result)
        if read:
            # Within one study, a name stands for one recogniser.
            is_own = read.name == result.row["recognizer"]
            name = new_names.get(column.recognizer, column.recognizer)
            uses[scorer, column] = RecognizerUse(
                reads=name if is_own else shown_name(read, column),
                knows_column=is_own or _is_measured_in(read, result),
            )
            continue
        training = _training_of(result)
        if training:
            names = [shown_name(network, column) for network in training.recognizers]
            chooser = training.epoch_chosen_with
            known = filter(None, [*training.recognizers, chooser])
            uses[scorer, column] = RecognizerUse(
                trained_with=tuple(dict.fromkeys([*names, *training.others])),
                epoch_chosen_with=shown_name(chooser, column) if chooser else "",
                knows_column=any(_is_measured_in(network, result) for network in known),
            )
        else:
            uses[scorer, column] = RecognizerUse(is_unknown=_may_have_a_recognizer(result))
    for cell, results in cells.items():
        if all(_has_published_weights(result, published) for result in results):
            uses[cell] = replace(uses[cell], is_published=True)
    return uses


def _has_published_weights(result: ScorerResult, published: PublishedWeights) -> bool:
    """Returns whether the study's record says that the scorer ran its authors' published file.

    The checksum decides. Without one, the user must have named no file, so that the scorer took the
    one that its YAML file names, and that must not be a checkpoint that fiqa_lab trained.
    """
    if result.fingerprint.name not in published:
        return False
    checksum = published[result.fingerprint.name]
    weights = _weights_hash(result.fingerprint)
    if checksum and weights:
        return weights == checksum
    is_default_file = "weights" in result.settings and not result.settings["weights"]
    is_trained_here = result.recipe or result.scorer in result.study.results.trained_by
    return is_default_file and not is_trained_here


def recognizer_names(cells: ResultsByCell) -> set[str]:
    """Returns the names of the recognisers that the rows mention, which the user may change."""
    uses = recognizer_uses(cells, {}, {}).values()
    names = {name for use in uses for name in (use.reads, *use.trained_with, use.epoch_chosen_with)}
    return names - {""}


def _weights_hash(fingerprint: Fingerprint | None) -> str | None:
    """Returns the SHA-256 of a part's weights, if its fingerprint has it.

    In its place, an old study may have a path, and a recipe may have the hash of another recipe.
    """
    stored = fingerprint.files.get("weights", "") if fingerprint else ""
    return stored if len(stored) == SHA256_DIGITS else None


def _study_network(result: ScorerResult, name: str) -> _Network:
    """Returns the recogniser that has this name in the result's study."""
    return _Network(name, _weights_hash(result.study.record.parts.get(f"recognizer.{name}")))


def _is_measured_in(network: _Network, result: ScorerResult) -> bool:
    """Returns whether a recogniser is the one whose errors the result is about.

    The weights decide. If they are unknown, the name does, unless the user gave a file of their
    own: a name such as ``onnx`` can stand for any network.
    """
    measured = _study_network(result, result.row["recognizer"])
    if network.weights and measured.weights:
        return network.weights == measured.weights
    is_users_file = result.study.settings.get(f"recognizer.{measured.name}.weights")
    return network.name == measured.name and not is_users_file


def _network_read_by(result: ScorerResult) -> _Network | None:
    """Returns the recogniser from whose output the scorer computes its score, if any."""
    if result.input_recognizer:
        return _study_network(result, result.input_recognizer)
    # One file can serve as both the scorer and the recogniser.
    measured = _study_network(result, result.row["recognizer"])
    if measured.weights and measured.weights == _weights_hash(result.fingerprint):
        return measured
    return None


def _is_perceptual(result: ScorerResult) -> bool:
    """Returns whether the scorer rates how good an image looks, and not its use for recognition."""
    return result.study.results.kinds.get(result.scorer) == "perceptual"


def _may_have_a_recognizer(result: ScorerResult) -> bool:
    """Returns whether a scorer has weights that were trained to predict how well faces match."""
    results = result.study.results
    has_weights = "weights" in result.fingerprint.files or "weights" in result.settings
    is_trained = has_weights or result.scorer in results.trained_by
    return is_trained and results.kinds.get(result.scorer) == "utility"


def _training_of(result: ScorerResult) -> _Training | None:
    """Returns what fiqa_lab trained the scorer with, or ``None`` if no record says so."""
    if result.recipe and result.recipe.record:
        record = result.recipe.record
        influences = result.recipe.influences or _likely_influences(record, _is_perceptual(result))
        return _training_in_recipe(record, influences, result)
    provenance = _provenance_of(result)
    return _training_in_provenance(provenance) if provenance else None


def _likely_influences(recipe: RunRecord, is_perceptual: bool) -> Influences:
    """Returns what shaped a model whose recipe is older, and has only its settings."""
    model = recipe.parts["model"]
    # Every training named a recogniser, but two kinds of model learnt nothing from it unless they
    # started as its copy.
    if model.settings.get("backbone") != "recognizer" and not recipe.settings["scorers"]:
        if is_perceptual:
            return Influences([])
        if was_trained_to_recognize(model.name):
            return Influences([], is_new_recognizer=True)
    return Influences(list(recipe.settings["recognizers"]))


def _network_in_recipe(recipe: RunRecord, name: str, result: ScorerResult) -> _Network:
    """Returns the recogniser that has this name in the recipe of the result's scorer."""
    weights = _weights_hash(recipe.parts.get(f"recognizer.{name}"))
    if not weights:  # The user may have trained it too. Only the checkpoint then has its hash.
        provenance = _provenance_of(result)
        if provenance and provenance["recognizer"] == name:
            weights = provenance.get("recognizer_sha256")
    return _Network(name, weights)


def _training_in_recipe(
    recipe: RunRecord, influences: Influences, result: ScorerResult
) -> _Training:
    """Returns the recognisers of a training, with those behind its teachers and first weights."""
    model = recipe.parts["model"]
    names = list(influences.recognizers)
    others = [OWN_NETWORK] if influences.is_new_recognizer else []

    # Each source is a file of weights that the training used, and the words for it.
    sources = []
    for teacher in recipe.settings["scorers"]:
        # A teacher reads the main recogniser, unless this setting names another.
        if f"scorer.{teacher}.recognizer" in recipe.settings:
            names.append(recipe.settings[f"scorer.{teacher}.recognizer"])
        files = recipe.parts[f"scorer.{teacher}"].files
        if files:
            sources.append((files.get("weights"), f"the scorer {teacher}"))
    if "start" in model.files:
        words = PUBLISHED_WEIGHTS if influences.starts_from_published else STARTING_CHECKPOINT
        sources.append((model.files["start"], words))

    recognizers = [_network_in_recipe(recipe, name, result) for name in names]
    for weights, words in sources:
        if weights in _bundled_provenances():
            recognizers += _training_in_provenance(_bundled_provenances()[weights]).recognizers
        else:
            others.append(words)
    chooser = None
    if influences.epoch_chosen_with:
        chooser = _network_in_recipe(recipe, influences.epoch_chosen_with, result)
    return _Training(recognizers, others, None if chooser in recognizers else chooser)


def _training_in_provenance(provenance: Provenance) -> _Training:
    """Returns the recognisers and the teachers that a checkpoint names."""
    main = _Network(provenance["recognizer"], provenance.get("recognizer_sha256"))
    further = [_Network(name) for name in provenance.get("further_recognizers", ())]
    teachers = [f"the scorer {name}" for name in provenance.get("teachers", ())]
    return _Training([main, *further], teachers)


def _provenance_of(result: ScorerResult) -> Provenance | None:
    """Returns what the scorer's checkpoint says, if it is bundled or still lies where it was."""
    run_id = result.study.results.trained_by.get(result.scorer)
    for key in (_weights_hash(result.fingerprint), run_id):
        if key in _bundled_provenances():
            return _bundled_provenances()[key]
    if not (run_id or result.recipe):  # fiqa_lab did not train it
        return None
    study = result.study
    path = find_unchanged_file(study.folder, f"{result.settings_prefix}.weights", study.settings)
    provenance = checkpoint_description(path)["provenance"] if path else {}
    return provenance if "recognizer" in provenance else None


@cache
def _bundled_provenances() -> dict[str | None, Provenance]:
    """Returns the provenance of each checkpoint that comes with fiqa_lab.

    Each stands under two keys: its file's SHA-256, and the MLflow run that trained it, which is all
    that the earliest studies recorded.
    """
    provenances: dict[str | None, Provenance] = {}
    for path in packaged_folder("checkpoints").glob("*.ckpt"):
        content = checkpoint_description(path)
        provenances |= dict.fromkeys((sha256(path), content["run_id"]), content["provenance"])
    return provenances
