"""Loads a config's data set, gives it a title, and lists the files that a command reads.

The config (``cfg``) is a command's settings: its YAML files, with the overrides that the user
typed, such as ``dataset.split=test``. A data set's YAML file names a reader in ``_target_``, which
is the function that lists the data set's images and their labels.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.source_code import import_target
from fiqa_lab.config import checks
from fiqa_lab.config.options import WholeFromOne
from fiqa_lab.data import preparation
from fiqa_lab.data.dataset import USUAL_READING, Dataset, ReadOptions
from fiqa_lab.data.faults.degrade import Degradation
from fiqa_lab.data.inputs import dataset_from_input
from fiqa_lab.data.joined import join_datasets
from fiqa_lab.errors import UserError

#: The settings that every data set has. They are applied here, after its reader has run.
COMMON_SETTINGS = ("attributes", "split", "max_images")
#: The keys of a data set's YAML file that describe it, and are not arguments of its reader.
DESCRIPTIVE_KEYS = ("name", "about", "title", "usual_fmr")
#: The options that name where a command writes.
OUTPUT_OPTIONS = ("out", "contact_sheet", "save_frames")

#: The whole data sets that a command has read so far, by the settings that they were read with.
DatasetsRead = dict[str, Dataset]


def load_dataset(
    cfg: DictConfig,
    read_before: DatasetsRead | None = None,
    read_options: ReadOptions = USUAL_READING,
) -> Dataset:
    """Returns the config's data set, prepared as its settings ask.

    The settings can add labels (``attributes``), keep one split, keep a random subset
    (``max_images``), and simulate faults such as blur (``degradation``). If the user names several
    data sets, as in ``dataset=[lfw,cfp]``, the config holds them under ``dataset.parts``, and they
    are joined into one.

    Args:
        cfg: The config.
        read_before: Pass the same dictionary to several calls, such as one for each split, and the
            data set's folders and tables are read only once.
        read_options: What the command asks of the data set's reader.
    """
    if read_before is None:
        read_before = {}
    settings = config.to_builtin(cfg.dataset)
    if settings.get("parts"):
        members = {}
        for name, member in settings["parts"].items():
            # A member's own setting, such as ``dataset.lfw.split``, wins over ``dataset.split``.
            common = {key: member[key] or settings[key] for key in COMMON_SETTINGS}
            members[name] = _read_dataset(
                cfg, member | common, f"dataset.{name}", read_before, read_options
            )
        dataset = join_datasets(members)
    else:
        dataset = _read_dataset(cfg, settings, "dataset", read_before, read_options)
    if cfg.get("degradation"):
        if dataset.read is None:  # It is only a table of comparisons, with no images to read.
            raise UserError("A degradation needs images, and this data set has none.")
        faults = checks.arguments(Degradation, config.to_builtin(cfg.degradation), "degradation")
        dataset = preparation.with_degradation(dataset, Degradation(**faults, seed=cfg.seed))
    return dataset


def _read_dataset(
    cfg: DictConfig,
    settings: config.Entry,
    prefix: str,
    read_before: DatasetsRead,
    read_options: ReadOptions,
) -> Dataset:
    """Returns one data set, with its ``attributes``, ``split`` and ``max_images`` applied.

    If the user named images directly, as in ``input=photos``, those are read and no reader runs.

    Args:
        cfg: The whole config.
        settings: This data set's settings.
        prefix: How the overrides of this data set's settings start, for error messages. It is
            normally ``dataset``. If several data sets are joined, it is ``dataset.NAME``.
        read_before: As in ``load_dataset``.
        read_options: As in ``load_dataset``.
    """
    max_images = checks.checked(WholeFromOne | None, settings["max_images"], f"{prefix}.max_images")
    source = repr(settings | {"split": None, "max_images": None})
    try:
        if source not in read_before:
            if cfg.get("input"):
                listed = dataset_from_input(cfg.input)
            else:
                listed = _run_reader(settings, read_options)
            read_before[source] = preparation.with_attributes(listed, settings["attributes"])
        dataset = read_before[source]
        if settings["split"]:
            dataset = preparation.select_split(dataset, settings["split"])
    except UserError as error:
        # Correct the settings that the message names: ``dataset.root`` becomes ``PREFIX.root``.
        keys = "|".join(key for key in settings if key != "_target_")
        error.args = (re.sub(rf"\bdataset(?=\.({keys})\b)", prefix, str(error)),)
        raise
    if max_images and max_images < len(dataset):
        is_training = "model" in cfg
        # An evaluation may compare a fixed list of pairs, and the subset must then keep enough of
        # those pairs whole. A training uses no such list.
        pairing = None if is_training else cfg.pairs.name
        dataset = preparation.seeded_subset(
            dataset, max_images, cfg.pairs.max_per_identity, cfg.seed, pairing
        )
    return dataset


def _run_reader(settings: config.Entry, read_options: ReadOptions) -> Dataset:
    """Calls the reader that a data set's ``_target_`` names, with the settings meant for it."""
    reader = import_target(settings["_target_"])
    not_for_reader = {"_target_", *COMMON_SETTINGS, *DESCRIPTIVE_KEYS}
    arguments = {key: value for key, value in settings.items() if key not in not_for_reader}
    arguments = checks.arguments(reader, arguments, "dataset")
    if "read_options" in checks.parameters(reader):
        arguments["read_options"] = read_options
    return reader(**arguments)


def dataset_name(cfg: DictConfig) -> str:
    """Returns the user's title for the data set, or else its name, such as ``lfw and cfp``.

    It shows nothing of the data's path, so it suits files that are handed to other people.
    """
    if cfg.dataset.get("title"):
        return str(cfg.dataset.title)
    return " and ".join(cfg.dataset.get("parts") or [cfg.dataset.name])


def dataset_title(cfg: DictConfig, local: bool = True) -> str:
    """Returns what reports call the data set.

    That is usually ``dataset_name``. For the user's own data without a title, though, the name
    would just be ``folder`` or the like. So the end of its path is used: ``/data/visa/2024`` is
    called ``visa/2024``.

    Args:
        cfg: The config.
        local: Whether the title stays on this machine. If not, a stand-in such as
            ``own data 3fa9c1`` replaces the end of the path, which may be private.
    """
    # This imports the statistics of studies, which scoring should not wait for.
    from fiqa_lab.studies.privacy.sharing import OWN_DATA_KINDS, stand_in_title

    path = cfg.dataset.get("path") or cfg.dataset.get("root")
    if cfg.dataset.name in OWN_DATA_KINDS and path and not cfg.dataset.get("title"):
        below_root = Path(path).resolve().parts[1:]
        path_end = "/".join(below_root[-2:])
        return path_end if local else stand_in_title(path_end)
    return dataset_name(cfg)


def input_files(cfg: DictConfig, dataset: Dataset | None = None) -> Iterator[Path]:
    """Yields the files that a command reads: any that its settings name, and the data set's."""
    settings = config.to_builtin(cfg)
    inputs = {key: value for key, value in settings.items() if key not in OUTPUT_OPTIONS}
    yield from config.named_files(inputs)
    if dataset is not None:
        yield from dataset.files()
