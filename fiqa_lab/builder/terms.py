"""Lists the terms of use (the licences) of the models that a command uses or trains.

The models are scorers (which rate a face's quality), recognisers (face recognition networks) and
face detectors. All three are called parts. Terms are a dictionary from a title to a sentence, as in
``{"dataset lfw": "Research use only"}``.

A published model has the terms that its YAML file states, and so does a "bundled" model, one that
ships with fiqa_lab. A trained model also inherits the terms of all that it learnt from: its data,
the detector that found those faces, its recognisers, its teachers (the scorers that gave its
labels) and its starting weights. A bundled model's YAML file lists them under ``learnt_from``, and
a user's checkpoint stores them. Each gets a title such as ``scorer mine, from dataset lfw``.

Scoring uses this module too, and must not load the training code. So that code is imported for type
checks only.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.core.provenance.fingerprint import BuiltPart
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.store.history import TrainingHistory
from fiqa_lab.store.retired import predecessors

if TYPE_CHECKING:
    from fiqa_lab.formats.training import TrainingRun
    from fiqa_lab.models.shared.settings import Architecture

#: The groups of parts in which some weights ship with fiqa_lab.
BUNDLED_GROUPS = ("scorer", "recognizer")
NOT_STATED = "Not stated: ask its publisher"
PUBLISHERS_TERMS = "Those of their publisher"
OWN_DATA_TERMS = "Your own data, under the terms of its source"
#: The terms of the public data sets that fiqa_lab knows. Checkpoints record data by these names.
DATA_TERMS = {
    **dict.fromkeys(("lfw", "xqlfw"), "Research use only"),
    **dict.fromkeys(
        ("bfw", "celeba", "cfp", "ijbb", "ijbc", "scface"), "Its own research agreement"
    ),
    "demo": "Sample photographs from other packages, some with no stated terms",
    "fairface": (
        "FairFace, by Kärkkäinen and Joo (2021), under CC BY 4.0 "
        "(https://creativecommons.org/licenses/by/4.0/). Its photographs come from Flickr. They "
        "were cropped and altered for training"
    ),
}
#: The terms of the weights that a bundled model may list as ``starting weights NAME``.
START_TERMS = {
    "mobilenetv3_large_100.ra_in1k": (
        "Apache-2.0 (timm); trained on ImageNet-1k, which is research-only data"
    ),
}


def terms_of_parts(cfg: DictConfig, parts: Iterable[BuiltPart]) -> dict[str, str]:
    """Returns the terms of these scorers, recognisers and detectors, for each that has any.

    They depend on where a part's weights come from:

    - A checkpoint from ``train`` has the terms of what it learnt from.
    - Any other file that the user named has terms that we cannot know. It gets a note to that
      effect.
    - The part's usual weights have the ``licence`` in its YAML file.
    """
    terms: dict[str, str] = {}
    for built in parts:
        group = built.fingerprint.kind
        title = f"{group} {built.part.name}"
        entry = config.entry(cfg, group, built.part.name)
        history = getattr(built.part, "history", TrainingHistory())  # A detector has none.
        user_named_weights = "weights" in built.paths
        is_from_train = bool(history.model)
        if is_from_train:
            terms |= terms_of_checkpoint(title, history, built.fingerprint.files["weights"])
        elif user_named_weights:
            terms[title] = "Your own file, under the terms of its source and data."
            if "licence" in entry:
                terms[title] += f" For the published one: {entry['licence']}"
        elif "licence" in entry or "weights" in entry:
            terms[title] = entry.get("licence") or NOT_STATED
    return terms


def terms_of_checkpoint(title: str, history: TrainingHistory, checksum: str) -> dict[str, str]:
    """Returns the terms of a checkpoint from ``train``, and those of all that it learnt from.

    Args:
        title: What to call the checkpoint.
        history: What the checkpoint says of its training.
        checksum: The file's SHA-256, which shows whether it is a copy of one that ships with
            fiqa_lab.
    """
    for group in BUNDLED_GROUPS:
        name = config.name_of_bundled_weights(group, checksum)
        if name:
            return _terms_of_bundled_model(title, config.load(group, name))
    if not history.terms:
        return {title: "Trained with fiqa_lab, under the terms of its data and its teachers"}
    terms = {title: "Trained with fiqa_lab, under the terms of all that it learnt from"}
    for source, text in history.terms.items():
        # An older checkpoint has only the title of each source, such as ``dataset lfw``.
        terms[f"{title}, from {source}"] = text or _terms_in_earlier_release(source)
    return terms


def _terms_in_earlier_release(source: str) -> str:
    """Returns the terms of a source, such as ``dataset lfw``, that an earlier release named."""
    group, name = source.split(" ", 1)
    earlier_models = predecessors(name)
    if not earlier_models:
        return _terms_by_name(group, name)
    # The name has passed to newer weights since, whose terms may differ.
    options = [f"{model.name} ({_terms_by_name(group, model.name)})" for model in earlier_models]
    return f"Those of the model that had this name then: {' or '.join(options)}"


def _terms_of_bundled_model(title: str, entry: config.Entry) -> dict[str, str]:
    """Returns the terms of a model that ships with fiqa_lab, and those of all it learnt from."""
    terms = {title: entry["licence"]}
    for source in config.weights_source(entry).get("learnt_from", ()):
        terms[f"{title}, from {source}"] = _terms_by_name(*source.rsplit(" ", 1))
    return terms


def terms_of_bundled_models() -> dict[str, str]:
    """Returns the terms of each model that ships with fiqa_lab, and those of all it learnt from."""
    terms: dict[str, str] = {}
    for group in BUNDLED_GROUPS:
        for name in config.choices(group):
            entry = config.load(group, name) if config.is_packaged(group, name) else {}
            if config.weights_source(entry).get("bundled"):
                terms |= _terms_of_bundled_model(f"{group} {name}", entry)
    return terms


def terms_as_text(terms: Mapping[str, str]) -> str:
    """Returns the terms as indented lines, each with a title and its sentence."""
    return "\n".join(f"  {title}: {text}" for title, text in terms.items())


def _published_licence(checksum: str) -> str:
    """Returns the terms of the scorer's published weights that have this SHA-256."""
    for name in config.choices("scorer"):
        entry = config.load("scorer", name)
        if config.weights_source(entry).get("sha256") == checksum:
            return entry.get("licence") or PUBLISHERS_TERMS
    return PUBLISHERS_TERMS


def _terms_by_name(group: str, name: str) -> str:
    """Returns the terms of a data set, a part or starting weights, given only their name."""
    if group == "starting weights":
        return START_TERMS[name]
    if group == "dataset":
        return DATA_TERMS.get(name, OWN_DATA_TERMS)
    entry = config.load(group, name) if name in config.choices(group) else {}
    return entry.get("licence") or "Those of the weights that it used, if any"


def terms_of_training(
    cfg: DictConfig, run: "TrainingRun", architecture: "Architecture", start: TrainingHistory
) -> dict[str, str]:
    """Returns the terms of all that a training learns from, for its checkpoint to store.

    Args:
        cfg: The config, which names the data.
        run: The training, with its recognisers and the scorers that teach it.
        architecture: The network's settings, which say where its starting weights come from.
        start: The history of the checkpoint that it starts from, if there is one.
    """
    datasets = cfg.dataset.get("parts") or {cfg.dataset.name: cfg.dataset}
    terms = {
        f"dataset {name}": _terms_by_name("dataset", settings.name)
        for name, settings in datasets.items()
    }
    # `reads` is the recogniser from whose output a scorer computes its scores, if there is one.
    teachers_recognizers = [teacher.reads for teacher in run.teachers if teacher.reads]
    terms |= terms_of_parts(cfg, [*run.recognizers, *run.teachers, *teachers_recognizers])
    if run.aligner.reads:  # the detector that found the training faces
        terms |= terms_of_parts(cfg, [run.aligner.reads])

    title = "its starting weights"
    # The backbone is the network's body. Its setting is either the word "recognizer", or a layout:
    # a dictionary that describes another network.
    layout = architecture.backbone if isinstance(architecture.backbone, dict) else {}
    if architecture.start and start.model:  # the path of a checkpoint from an earlier training
        terms |= terms_of_checkpoint(title, start, sha256(Path(architecture.start)))
    elif architecture.start:  # the path of a scorer's published weights
        terms[title] = _published_licence(sha256(Path(architecture.start)))
    elif "source" in layout:  # The layout names a published file of weights to start from.
        terms[title] = PUBLISHERS_TERMS
    elif architecture.imagenet or _names_timm_weights(layout):
        terms[title] = "timm's, as their model card gives them; trained on ImageNet"
    return terms


def _names_timm_weights(layout: config.Entry) -> bool:
    """Returns whether a network's layout, such as the one below, names pretrained timm weights.

    In the library timm, ``resnet18`` is just an architecture, and a name with a dot, such as
    ``resnet18.a1_in1k``, also picks a set of weights::

        {"backbone": {"model": "resnet18.a1_in1k", ...}, "preprocess": ...}
    """
    return "." in layout.get("backbone", {}).get("model", "")
