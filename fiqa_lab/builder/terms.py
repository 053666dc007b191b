"""The terms under which a model may be used: its own, or those of all that it learnt from."""

from collections.abc import Iterable
from pathlib import Path

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.core.provenance.fingerprint import BuiltPart
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.formats.training import TrainingRun
from fiqa_lab.models.shared.recipe import Architecture
from fiqa_lab.store.layouts import History

NOT_STATED = "Not stated: ask its publisher"
OWN_DATA_TERMS = "Your own data, under the terms of its source"
#: The terms of the public data sets that have a reader of their own.
DATA_TERMS = {
    **dict.fromkeys(("lfw", "xqlfw"), "Research use only"),
    **dict.fromkeys(("bfw", "cfp", "ijbb", "ijbc", "scface"), "Its own research agreement"),
    "demo": "Sample photographs from other packages, some with no stated terms",
}


def terms_of_parts(cfg: DictConfig, parts: Iterable[BuiltPart]) -> dict[str, str]:
    """The terms of each part that has any, under names such as ``scorer sdd``."""
    terms: dict[str, str] = {}
    for built in parts:
        group, name = built.fingerprint.kind, built.part.name
        entry, history = config.entry(cfg, group, name), getattr(built.part, "history", History())
        is_named = "weights" in built.paths
        if history.model and (is_named or not config.weights_source(entry).get("bundled")):
            terms |= _of_trained(f"{group} {name}", history, built.fingerprint.files["weights"])
        elif is_named:
            published = f" For the published one: {entry['licence']}" if "licence" in entry else ""
            terms[f"{group} {name}"] = (
                f"Your own file, under the terms of its source and data.{published}"
            )
        elif "licence" in entry or "weights" in entry:
            terms[f"{group} {name}"] = entry.get("licence") or NOT_STATED
    return terms


def _of_trained(title: str, history: History, checksum: str) -> dict[str, str]:
    """A checkpoint's own line, and one for each thing that it learnt from."""
    if bundled := _bundled_licence(checksum):
        return {title: bundled}
    if not history.terms:
        return {title: "Trained with fiqa_lab, under the terms of its data and its teachers"}
    terms = {title: "Trained with fiqa_lab, under the terms of all that it learnt from"}
    for source, text in history.terms.items():
        terms[f"{title}, from {source}"] = text or _by_name(*source.split(" ", 1))
    return terms


def _bundled_licence(checksum: str) -> str | None:
    """The terms of one of our own checkpoints, wherever the user keeps a copy of it."""
    for group in ("scorer", "recognizer"):
        if name := config.bundled_as(group, checksum):
            return config.load(group, name)["licence"]
    return None


def _by_name(group: str, name: str) -> str:
    """The terms of a data set or a part of which only the name is known."""
    if group == "dataset":
        return DATA_TERMS.get(name, OWN_DATA_TERMS)
    entry = config.load(group, name) if name in config.choices(group) else {}
    return entry.get("licence") or "Those of the weights that it used, if any"


def terms_of_training(
    cfg: DictConfig, run: TrainingRun, architecture: Architecture, start: History
) -> dict[str, str]:
    """The terms of the data, recognisers, teachers and starting weights of a training."""
    data_sets = cfg.dataset.get("parts") or {cfg.dataset.name: cfg.dataset}
    terms = {f"dataset {name}": _by_name("dataset", own.name) for name, own in data_sets.items()}
    probes = [teacher.reads for teacher in run.teachers if teacher.reads]
    terms |= terms_of_parts(cfg, [*run.recognizers, *run.teachers, *probes])
    title = "its starting weights"
    layout = architecture.backbone if isinstance(architecture.backbone, dict) else {}
    if architecture.start:
        terms |= _of_trained(title, start, sha256(Path(architecture.start)))
    elif "source" in layout:
        terms[title] = "Those of their publisher"
    elif architecture.imagenet or "." in layout.get("backbone", {}).get("model", ""):
        terms[title] = "timm's, as their model card gives them; trained on ImageNet"
    return terms
