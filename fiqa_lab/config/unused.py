"""Refuses settings that are valid by themselves, but that this run would never read.

Ignoring one in silence would let the user believe that a result was made with it.

An *override* is a ``key=value`` word that the user typed. A *part* is a quality scorer, a face
recogniser or a face aligner, and its *group* says which of the three.

The test ``"model" in cfg`` asks whether the command is ``train``, as no other config has that key.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omegaconf import DictConfig

from fiqa_lab.config import catalogue, entries
from fiqa_lab.config.catalogue import COMPONENTS_SCORER, FROM_BUNDLE, LOG_DATASET, PARTS, Entry
from fiqa_lab.config.options import HARDWARE
from fiqa_lab.config.override import Override
from fiqa_lab.errors import UserError


class UnchosenPartError(UserError):
    """A scorer, a recogniser or an aligner was given a setting, but is not among those chosen.

    Args:
        finding: Starts the message, as in ``scorer.sdd.weights is set``.
        group: The kind of part, such as ``scorer``.
        name: The part's name, such as ``sdd``.
    """

    def __init__(self, finding: str, group: str, name: str) -> None:
        super().__init__(finding, group, name)  # so that it can be pickled
        self.finding = finding
        self.group = group
        self.name = name

    def __str__(self) -> str:
        return f"{self.finding}, but {self.group}={self.name} is not chosen."


class UnusedKey(NamedTuple):
    """A setting that the run will not read.

    Attributes:
        key: Its dotted key. ``pairs`` also covers the keys below it, such as ``pairs.mated``.
        reason: Why it is not read, in words for the error message.
    """

    key: str
    reason: str


def refuse_unused_settings(command: str, cfg: DictConfig, overrides: Sequence[Override]) -> None:
    """Raises a ``UserError`` for the first of the user's settings that would have no effect."""
    # scorer=[small:sdd] runs the scorer sdd under the name small. The settings of such a renamed
    # scorer have the extra key ``entries.METHOD``. A bundle's scorer keeps its name in that way.
    takes_named_scorers = command in ("eval", "train")
    renamed = {settings.get(entries.METHOD) for settings in cfg.get("scorer", {}).values()}
    if not takes_named_scorers and renamed - {None, FROM_BUNDLE}:
        raise UserError(f"{command} takes a scorer by its own name, as in scorer=sdd.")
    if _is_log(cfg) and (command != "eval" or cfg.get("alignment")):
        raise UserError(
            f"dataset={LOG_DATASET} is a log without images, so it can only be audited: "
            f"eval dataset={LOG_DATASET} dataset.path=LOG 'groups=[sex]'"
        )
    _refuse_ambiguous_threshold(cfg)
    _refuse_settings_of_unused_parts(cfg)
    _refuse_joined_datasets_outside_training(cfg)

    # An override that starts with ~ deletes its key, and so sets nothing.
    set_keys = [override.key for override in overrides if "~" not in override.prefix]
    for unused in list(_unused_keys(cfg)):
        for key in set_keys:
            if key == unused.key or key.startswith(f"{unused.key}."):
                raise UserError(f"{key} would have no effect: {unused.reason}.")


def _is_log(cfg: DictConfig) -> bool:
    """Returns whether the data set is only a gate's log of scores."""
    return cfg.get("dataset", {}).get("name") == LOG_DATASET


def _refuse_ambiguous_threshold(cfg: DictConfig) -> None:
    """Raises if ``threshold=`` stands beside a calibration's own, or beside several scorers."""
    if cfg.get("threshold") is None:
        return
    if cfg.calibration:
        raise UserError("Give either calibration= or threshold=. A calibration holds a threshold.")
    scorers = entries.selected(cfg, "scorer")
    if len(scorers) > 1:
        raise UserError(
            f"threshold= is for one scorer, but this study has {', '.join(scorers)}. Name the "
            "gate's scorer with scorer=."
        )


def _refuse_settings_of_unused_parts(cfg: DictConfig) -> None:
    """Raises if the user changed a setting of a part that nothing in the run uses.

    A part is used if the user chose it, if a chosen scorer names it as its recogniser or aligner,
    or if a used aligner names it as its face detector.
    """
    scorers = [entries.entry(cfg, "scorer", name) for name in entries.selected(cfg, "scorer")]
    for group in PARTS:
        used = set(entries.selected(cfg, group))
        used |= {scorer[group] for scorer in scorers if scorer.get(group)}
        if group == "scorer" and any(map(cfg.get, ("components", "rules", "calibration"))):
            used.add(COMPONENTS_SCORER)  # components=true, or a rule, runs it beside the scorer
        used |= {entries.defaults(cfg, group, name).get("detector", name) for name in used}
        # aligner=native gives each network the aligner that it was trained with. Which ones those
        # are is known only once the networks are loaded, so any aligner may be in use.
        if "native" in used:
            continue
        unused = set(cfg.get(group) or {}) - used
        if unused:
            name = min(unused)
            raise UnchosenPartError(f"{group}.{name} has settings", group, name)


def _refuse_joined_datasets_outside_training(cfg: DictConfig) -> None:
    """Raises if the data set joins several others, as ``dataset=[lfw,cfp]``, outside ``train``.

    It also raises for a joined data set that has no members.
    """
    members = cfg.get("dataset", {}).get("parts")
    if members is None:
        return
    if not members or "model" not in cfg:
        raise UserError(
            "A list such as 'dataset=[lfw,cfp]' is for train, which joins them, and for eval, "
            "which runs each."
        )


def _unused_keys(cfg: DictConfig) -> Iterator[UnusedKey]:
    """Yields the keys that the config's other settings leave unread."""
    if "model" in cfg:
        yield from _unused_in_training(cfg)
    else:
        reason = f"outside training, Lightning takes {', '.join(HARDWARE)}"
        for key in set(cfg.trainer) - set(HARDWARE):
            yield UnusedKey(f"trainer.{key}", reason)
    if cfg.get("input") and "dataset" in cfg:
        reason = "input= takes unlabelled photographs in place of a data set"
        for key in ("dataset.root", "dataset.path", "pairs", "erc.fmr", "erc.starting_fnmr"):
            yield UnusedKey(key, reason)
        if cfg.dataset.name != "folder":
            yield UnusedKey("dataset", reason)
    if _is_log(cfg):
        for key in ("aligner", "erc.fmr", "erc.starting_fnmr", "pairs.mated", "pairs.non_mated"):
            yield UnusedKey(key, "a log of scores has no images to crop or to compare")
    if "train_seed" in cfg and not entries.uses_train_seed(cfg):
        # The seed only fills in paths such as 'runs/${train_seed}/model.ckpt'. Without the single
        # quotes, the shell removes the placeholder before we see it.
        reason = "no path holds ${train_seed}, which a shell leaves in single quotes"
        yield UnusedKey("train_seed", reason)
    if cfg.get("alignment") and not cfg.alignment.sweep_images:
        yield UnusedKey("alignment.sweep", "alignment.sweep_images is 0")


def _unused_in_training(cfg: DictConfig) -> Iterator[UnusedKey]:
    """Yields the keys that a training with this config leaves unread."""
    model = entries.model_settings(cfg)
    # A preset is a named set of the model's settings, and only the chosen one is read.
    for preset in set(cfg.model.get("presets", ())) - {cfg.preset}:
        yield UnusedKey(f"model.presets.{preset}", f"the preset is {cfg.preset}")
    if "presets" not in cfg.model:
        yield UnusedKey("preset", f"{cfg.model.name} has no presets")

    # ``mated`` and ``non_mated`` limit the numbers of same-person and different-person pairs.
    reason = "training validates on all pairs"
    if cfg.pairs.name in ("auto", "all"):
        yield UnusedKey("pairs.mated", reason)
        yield UnusedKey("pairs.non_mated", reason)
    else:
        yield UnusedKey("pairs", reason)

    # ``references`` is a table of each person's best image, which a scorer would otherwise pick.
    if model.get("references"):
        yield UnusedKey("scorer", "model.references names the best images")
    yield from _unused_by_the_teacher(cfg, model)
    yield from _unused_by_the_model(model)


def _unused_by_the_teacher(cfg: DictConfig, model: Entry) -> Iterator[UnusedKey]:
    """Yields the model's settings that are meant for a teacher other than the chosen one.

    The *teacher* is the scorer that labels the training faces. A model's YAML file lists, under
    ``for_teacher``, the settings that it only passes on to the teacher. For instance, the scorer
    ``diffiqa`` takes its own ``repeats`` from ``model.repeats`` by default. So ``model.repeats`` is
    unused if another scorer is chosen, or if ``scorer.diffiqa.repeats`` is given another value.
    """
    for key in model.get("for_teacher", ()):
        # The built-in scorers whose YAML file takes this setting's value from ``model.KEY``.
        readers = [
            name
            for name in catalogue.choices("scorer")
            if catalogue.is_packaged("scorer", name)
            and f"model.{key}" in str(catalogue.load("scorer", name).get(key))
        ]
        if not readers:
            continue
        teachers = entries.selected(cfg, "scorer")
        if len(teachers) != 1 or teachers[0] not in readers:
            yield UnusedKey(f"model.{key}", f"only scorer={' or '.join(readers)} has {key}")
        elif cfg.scorer[teachers[0]][key] != model[key]:
            yield UnusedKey(f"model.{key}", f"scorer.{teachers[0]}.{key} is set too")


def _unused_by_the_model(model: Entry) -> Iterator[UnusedKey]:
    """Yields the model's settings that another of its settings makes pointless.

    For instance, ``gamma`` scales the learning rate at each of the ``milestones``, so it does
    nothing without them. The less obvious settings are:

    - ``tune``: how many of the backbone's last parameter tensors learn.
    - ``head_lr`` and ``head_lr_sum``: two ways to set the learning rate of the output layers.
    - ``output``: a scale and an offset for the network's score.
    - ``start``: a checkpoint to start from.
    - ``imagenet``: the ImageNet weights to start from.
    - ``opinions``: a table of images' scores to fine-tune on, with the settings in ``fine_tuning``.
    """
    if not model.get("milestones"):
        yield UnusedKey("model.gamma", "model.milestones names no epoch")
    if model.get("tune") == 0 and (model.get("head_lr") or model.get("head_lr_sum")):
        yield UnusedKey("model.lr", "model.tune is 0, so only the head learns, at model.head_lr")
    if model.get("head_lr"):
        yield UnusedKey("model.head_lr_sum", "model.head_lr is set too")
    if model.get("standardise"):
        yield UnusedKey("model.output", "model.standardise sets the scale from the labels")
    if model.get("start") and model.get("imagenet"):
        yield UnusedKey("model.imagenet", "model.start gives the weights")
    if model.get("start") and "imagenet" not in model:
        yield UnusedKey("model.backbone", "model.start gives the network")
    if "imagenet" in model and not (model["imagenet"] or model.get("start")):
        yield UnusedKey("model.tune", "from random weights, every layer must learn")
    if not model.get("opinions"):
        yield UnusedKey("model.fine_tuning", "model.opinions is not set")
