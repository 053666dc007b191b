"""Builds the quality method that the ``train`` command is to train, with all that it learns from.

Here *method* and *model* mean the same, and the user chooses one with ``model=NAME``. It learns
from:

- recognisers, which are face recognition networks;
- an aligner, which finds the faces in the training images and crops them;
- perhaps a labeller, a function that computes the quality label of each training image;
- perhaps teachers: existing scorers (quality methods), whose scores the labeller turns into labels.

The method's settings are in a ``ModelSettings`` object. ``settings.bind(f)`` works like
``functools.partial``: it fills in each argument of ``f`` for which there is a setting of that name.
So ``settings.bind(Schedule)()`` makes a ``Schedule`` from the settings.
"""

import inspect
from functools import partial
from typing import Any

import torch
from omegaconf import DictConfig

from fiqa_lab import config
from fiqa_lab.builder.fingerprints import as_json_value, default_arguments, fingerprint_of
from fiqa_lab.builder.model_settings import ModelSettings
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.source_code import code_hashes
from fiqa_lab.config.catalogue import NATIVE
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.data.dataset import Dataset, ReadOptions
from fiqa_lab.data.traits import dataset_traits
from fiqa_lab.errors import UserError
from fiqa_lab.models.checks.loss import require_working_criterion
from fiqa_lab.models.checks.setup import make_checked_model, require_loss_method
from fiqa_lab.models.examples import Teacher
from fiqa_lab.models.regressor import Regressor
from fiqa_lab.models.shared.equalize import Equalizer
from fiqa_lab.models.shared.method import Labeller, Method
from fiqa_lab.models.shared.settings import Architecture, Sampling, Schedule
from fiqa_lab.nets.network import Network
from fiqa_lab.process.users_code import running_users_code
from fiqa_lab.recognizers.recognizer import Recognizer


def training_dataset(builder: Builder) -> Dataset:
    """Returns the data set to train on, and checks that the weights that it needs can be had."""
    model_class = ModelSettings(builder.cfg).model_class
    read_options = ReadOptions(model_class.needs_identities, builder.cfg.cache)
    return builder.dataset(model_class.needs_recognizer, read_options=read_options)


def build_method(builder: Builder, dataset_aligner: str | None) -> Method:
    """Checks every setting of the chosen model and builds its network, without reading any image.

    Args:
        builder: Holds the config, and builds the recognisers, aligners and scorers that it names.
        dataset_aligner: The name of the aligner that the data set asks for, if it brings its own
            crops or landmarks.

    Raises:
        UserError: If a setting is unknown, missing, of the wrong type, or would have no effect.
    """
    settings = ModelSettings(builder.cfg)
    model_class = settings.model_class
    _refuse_unused_scorers(builder, settings)
    if model_class.needs_labels and not settings.labeller:
        raise UserError(f"model={settings.name} needs a labeller, as in 'labeller: mine.labels'.")
    require_loss_method(model_class)
    make_model = partial(make_checked_model, settings.bind(model_class))
    sampling = settings.bind(Sampling)()
    schedule = settings.bind(Schedule)()
    architecture = settings.bind(Architecture)()
    # The head is the network's last layers, which give the score. Only a network that is trained
    # for another use, such as to be a recogniser, may lack one.
    if architecture.head is None and not (model_class.used_as or model_class.makes_recognizer()):
        raise UserError(
            "A scorer needs a model.head. After one output, 'linear' only rescales it. If your "
            "model trains only a recogniser, set learns_to_recognize = True in its class."
        )
    criterion = settings.values.get("loss")
    # Any other ``loss`` method may hand the function something else than scores and labels.
    if callable(criterion) and model_class.loss is Regressor.loss:
        require_working_criterion(criterion, sampling.batch_size)

    # The method FaceQnet uses a teacher only to find each person's best image. It needs no teacher
    # if the user lists those images in the setting ``references``.
    needs_teacher = settings.takes("teacher") and not settings.values.get("references")
    # Only a labeller that works from recognisers, and not from a teacher, can use more than one.
    labels_from_recognizers = bool(settings.labeller) and not needs_teacher
    recognizers = []
    if model_class.needs_recognizer:
        recognizers = _recognizers(builder, allow_several=labels_from_recognizers)
    elif needs_teacher or settings.takes("teachers") or settings.takes("recognizer"):
        raise UserError(
            f"model={settings.name} has 'needs_recognizer = False', so it can have no teacher, and "
            "needs a build_network of its own that takes no recogniser."
        )
    aligner = _common_aligner(builder, recognizers, dataset_aligner)
    # A labeller with the argument ``teachers`` takes as many as the user names, or none.
    has_named_teachers = (
        settings.takes("teachers")
        and bool(builder.scorer_names)
        and not _scorers_are_preselected(builder)
    )
    teachers = []
    if needs_teacher or has_named_teachers:
        teachers = _teachers(builder, recognizers[0], dataset_aligner)
    builder.refuse_unused_aligner_settings()
    labellers = _labellers(settings, teachers)

    torch.manual_seed(builder.cfg.seed)
    build_network = settings.bind(
        model_class.build_network,
        recognizer=recognizers[0] if recognizers else None,
        architecture=architecture,
        own_classes=builder.own_class,  # looks up a network class that the user wrote, by its name
    )
    with running_users_code("The model's method build_network"):
        network = build_network()
    defaults = _default_settings(settings)
    # This must follow ``build_network``, during which the builder notes which of the user's own
    # classes the network uses. The fingerprint holds the hashes of their code.
    fingerprint = _fingerprint(builder, settings, defaults, network)
    return Method(
        name=settings.name,
        model_class=model_class,
        make_model=make_model,
        network=network,
        labellers=labellers,
        teachers=teachers,
        recognizers=recognizers,
        equalizer=settings.bind(Equalizer)(),
        aligner=aligner,
        architecture=architecture,
        sampling=sampling,
        schedule=schedule,
        settings=vars(sampling) | vars(schedule) | vars(architecture) | settings.as_written,
        defaults=defaults,
        fingerprint=fingerprint,
    )


def _scorers_are_preselected(builder: Builder) -> bool:
    """Returns whether the chosen scorers seem to come from the data set, and not from the user.

    The demo data set's YAML file lists several scorers as an example. They must not be mistaken for
    the user's choice of teachers. So with such a data set, several scorers are taken to be that
    example, and a single scorer is taken to be the user's choice.
    """
    traits = dataset_traits(builder.cfg.dataset.name)
    return traits.preselects_scorers and len(builder.scorer_names) > 1


def _refuse_unused_scorers(builder: Builder, settings: ModelSettings) -> None:
    """Raises ``UserError`` if the user names a scorer for a model that takes no teacher."""
    if (
        builder.scorer_names
        and not (settings.takes("teacher") or settings.takes("teachers"))
        and not _scorers_are_preselected(builder)
    ):
        raise UserError(f"scorer would have no effect: {settings.name} has no teacher.")


def _recognizers(builder: Builder, allow_several: bool) -> list[Recognizer]:
    """Builds the recognisers that the user chose.

    Raises:
        UserError: If there is none, or if there are several and ``allow_several`` is not set.
    """
    if allow_several and builder.recognizer_names:
        return [builder.recognizer(name) for name in builder.recognizer_names]
    return [builder.recognizer(builder.only_name("recognizer"))]


def _common_aligner(
    builder: Builder, recognizers: list[Recognizer], dataset_aligner: str | None
) -> Aligner:
    """Returns the aligner of the training faces, which must be the same for every recogniser."""
    name = builder.only_name("aligner")
    if not recognizers:
        return _aligner_without_recognizer(builder, name, dataset_aligner)
    first, *others = [
        builder.aligner(name, recognizer, dataset_aligner) for recognizer in recognizers
    ]
    if any(other.fingerprint != first.fingerprint for other in others):
        raise UserError("These recognisers have different crops of their own. Name one aligner=.")
    return first


def _aligner_without_recognizer(
    builder: Builder, name: str, dataset_aligner: str | None
) -> Aligner:
    """Returns the aligner of a model that needs no recogniser.

    If the user names a recogniser all the same, the faces are cropped as its YAML file says. The
    default recogniser is passed over, since its detector would have to be downloaded.
    """
    if name == NATIVE and not dataset_aligner:
        recognizer = builder.only_name("recognizer")
        defaults = config.compose("train", ["dataset=folder"])  # The demo has its own recogniser.
        if recognizer not in config.selected(defaults, "recognizer"):
            name = builder.entry("recognizer", recognizer).get("native") or name
    return builder.aligner(name, None, dataset_aligner)


def _teachers(
    builder: Builder, recognizer: Recognizer, dataset_aligner: str | None
) -> list[Teacher]:
    """Builds each of the config's scorers as a teacher, with the aligner that it needs.

    Some scorers compute their score from a recogniser. Those get ``recognizer``, unless their own
    settings name another.
    """
    if not builder.scorer_names:
        raise UserError(
            f"model={builder.cfg.model.name} needs a teacher. Name one, as in scorer=norm."
        )
    if _scorers_are_preselected(builder):
        builder.only_name("scorer")  # There are several, so this raises and asks the user for one.
    aligner_name = builder.only_name("aligner")
    teachers = []
    for name in builder.scorer_names:
        scorer = builder.scorer(name, recognizer.name)
        scorer.require_one_score()
        aligner = builder.scorer_aligner(scorer, aligner_name, recognizer, dataset_aligner)
        teachers.append(Teacher(scorer, aligner))
    return teachers


def _labellers(settings: ModelSettings, teachers: list[Teacher]) -> list[Labeller]:
    """Returns the functions that compute the training labels, with their settings filled in.

    There is one function for each teacher, or a single function if there are no teachers or it
    takes them all at once. The list is empty if the method has no labeller.
    """
    labeller = settings.labeller
    if labeller is None:
        return []
    if settings.takes("teachers"):
        bound = [settings.bind(labeller, teachers=teachers)]
    elif teachers:
        bound = [settings.bind(labeller, teacher=teacher) for teacher in teachers]
    else:
        bound = [settings.bind(labeller, teacher=None)]
    if inspect.isclass(labeller):  # Its instances are the functions, so make them.
        with running_users_code("The labeller's constructor"):
            bound = [make_labeller() for make_labeller in bound]
    for function in bound:
        try:
            inspect.signature(function).bind("examples")
        except TypeError as error:
            raise UserError(
                f"The labeller must take the examples as its first argument: {error}."
            ) from error
    return bound


def _default_settings(settings: ModelSettings) -> dict[str, Any]:
    """Returns the value that each of the model's settings takes if the YAML does not give it."""
    # The receivers are the classes and functions that take the settings as their arguments.
    defaults = default_arguments(*settings.receivers)
    # A dataclass's signature does not show the value of a ``default_factory``, so read instances.
    for shared in (Sampling(), Schedule(), Architecture()):
        defaults |= {key: as_json_value(value) for key, value in vars(shared).items()}
    return defaults


def _fingerprint(
    builder: Builder, settings: ModelSettings, defaults: dict[str, Any], network: torch.nn.Module
) -> Fingerprint:
    """Returns the model's fingerprint: its settings, and the hashes of the user's code in it."""
    code = [settings.model_class, settings.labeller, *builder.own_classes_used]
    code += [value for value in settings.values.values() if callable(value)]  # such as a loss
    # Only a cut that was moved is recorded, so other backbones' trainings keep their fingerprints.
    is_cut_moved = isinstance(network, Network) and network.backbone.before_pooling
    return fingerprint_of(
        kind="model",
        name=settings.name,
        given=settings.labeller_settings | settings.as_written,  # with the user's changes
        packaged=_packaged_settings(builder.cfg),  # without them
        defaults=defaults,
        resolved={"before_pooling": True} if is_cut_moved else {},
        files=code_hashes(*filter(None, code)),
    )


def _packaged_settings(cfg: DictConfig) -> config.Entry:
    """Returns the model's settings as fiqa_lab's own YAML has them, without the user's changes.

    The YAML file has several presets (sets of settings, such as ``paper`` and ``laptop``), and the
    one that the user chose is taken. The result is empty if the user wrote the model's YAML file.
    """
    if not config.is_packaged("model", cfg.model.name):
        return {}
    model = config.load("model", cfg.model.name)
    model.pop("defaults", None)  # This key is Hydra's list of further files to load, not a setting.
    # A run with ``opinions`` (a file of people's ratings of images) also uses the settings under
    # ``fine_tuning``. ``model_settings`` adds those whenever ``opinions`` is set, so set it here.
    if config.model_settings(cfg).get("opinions"):
        model["opinions"] = True
    return config.model_settings({"model": model, "preset": cfg.preset})
