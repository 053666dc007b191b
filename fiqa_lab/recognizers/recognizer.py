"""The base class of face recognisers, and the recogniser that loads a PyTorch weights file.

A recogniser turns a face crop into an embedding: a vector whose cosine with another face's vector
says how alike the two are. A raw embedding is one that has not been scaled to unit length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.errors import UserError
from fiqa_lab.formats.trained_recognizers import was_trained_to_recognize
from fiqa_lab.nets.engine import Engine
from fiqa_lab.nets.specification import ModuleSpecification, OwnClassLookup
from fiqa_lab.store.conversions import LoadedModule, StoredEngine
from fiqa_lab.store.history import TrainingHistory, deferred_history, scoring_fields

if TYPE_CHECKING:  # A study whose results are all cached needs no PyTorch.
    from torch import Tensor

    from fiqa_lab.nets.gradient import CosineGradient
    from fiqa_lab.nets.network import Network


class Recognizer:
    """A face recognition network with its preprocessing, which turns crops into embeddings.

    An ONNX file needs no code: use ``recognizer=onnx``. For a PyTorch network of your own, write a
    subclass in one of two ways:

    - Set ``self.size`` and supply ``embed``, without calling ``super().__init__``. That is enough
      to compare faces, and for the quality methods that only use embeddings, such as ``norm``.
    - Write your network as a subclass of ``fiqa_lab.nets.backbone.Backbone``, and call
      ``super().__init__(Network(MyBackbone(), {"size": 112}))``. That also serves the quality
      methods that need the network's layers, such as SER-FIQ, FaceQAN and GraFIQs.

    Then write a file ``recognizer/NAME.yaml`` in the folder that the environment variable
    ``FIQA_LAB_CONF`` names. Under the key ``_target_``, give the subclass's import path. The file's
    other settings are the constructor's arguments, and are checked against their types. A setting
    called ``weights`` arrives as a ``Path``. After the constructor has run, fiqa_lab sets ``name``,
    ``native`` and ``fingerprint``.

    Args:
        network: A network that returns embeddings, not quality scores.

    Attributes:
        size: The side of the square crops that it takes, in pixels.
        name: Its name in the config, as in ``recognizer=NAME``.
        native: The name of the aligner (a face detector and a way to crop) that its weights were
            trained with, if that is known.
        fingerprint: The record of the settings, files and code that decide its results.
        history: What its checkpoint says of its training. It is empty unless ``train`` made it.
        may_normalize: Whether the network might scale every embedding to the same norm, as an
            unknown ONNX file might. If so, the scorer ``norm`` first checks that the norms vary.
    """

    size: int
    name: str
    native: str | None
    fingerprint: Fingerprint
    history = TrainingHistory()
    may_normalize = False

    def __init__(self, network: Network) -> None:
        self._network = network.eval()
        self.size = network.size

    @property
    def network(self) -> Network:
        """The PyTorch network with all its layers, for dropout, gradients and fine-tuning.

        Raises:
            UserError: If this recogniser only supplies ``embed``.
        """
        if not hasattr(self, "_network"):
            raise UserError(f"{self.name} gives embeddings only, and this needs its network.")
        return self._network

    @property
    def has_own_network(self) -> bool:
        """Whether it has a ``network`` that need not first be converted from an ONNX file."""
        try:
            return self.network is not None
        except UserError:
            return False

    @cached_property
    def cosine_gradient(self) -> CosineGradient:
        """A function that compares each image's embedding with a given target embedding.

        It returns their cosine, and the gradient of that cosine with respect to the image's pixels.
        """
        from fiqa_lab.nets.gradient import CosineGradient

        return CosineGradient(self.network)

    @cached_property
    def _engine(self) -> Engine:
        """The fast way to run the network when no gradient is needed."""
        from fiqa_lab.nets.network import FeaturesAndEmbedding

        return Engine(FeaturesAndEmbedding(self.network), self.size)

    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the crops' feature maps, ``[N, ...]``, and their raw embeddings, ``[N, D]``.

        The feature maps are the input of the network's last layers. Some quality methods apply
        dropout to them.

        Args:
            x: Face crops as RGB in 0..1, ``[N, 3, size, size]``.
        """
        features, embedding = self._engine(x)
        return features, embedding


class FromWeights(Recognizer):
    """A recogniser loaded from a publisher's weights file, or from a checkpoint of ``train``.

    Args:
        weights: The file.
        layouts: Descriptions of the networks to try for a publisher's file, which does not say what
            network its weights belong to. Each gives an architecture, its preprocessing and the
            names of its layers. The first description that fits the file is used.
        own_classes: A function that returns the user's own network class for an import path. It is
            called only if the checkpoint names such a class.
        own_model_recognizes: A function that returns whether the user has a model of a given name
            that trains a recogniser.

    Raises:
        UserError: If the file fits no layout, or holds a model that only rates faces.
    """

    def __init__(
        self,
        weights: Path,
        layouts: Sequence[ModuleSpecification] = (),
        own_classes: OwnClassLookup | None = None,
        own_model_recognizes: Callable[[str], bool] = lambda name: False,
    ) -> None:
        self._own_model_recognizes = own_model_recognizes
        load = partial(self._load, layouts=layouts, own_classes=own_classes)
        self._stored_engine = StoredEngine(load, Path(weights), "recognizer", layouts)
        self._engine = self._stored_engine
        assert self._stored_engine.size
        self.size = self._stored_engine.size
        facts = self._stored_engine.facts
        self.history = deferred_history(facts["history"], self._stored_engine.unchanged_weights)

    @property
    def network(self) -> Network:
        """The PyTorch network. On a CPU, a change to it counts only before the first ``embed``."""
        self._stored_engine.module_to_change()
        return self._network

    @property
    def has_own_network(self) -> bool:
        """Always true, which is known without building the network."""
        return True

    def _load(
        self,
        weights: Path,
        layouts: Sequence[ModuleSpecification],
        own_classes: OwnClassLookup | None,
    ) -> LoadedModule:
        """Builds the network in PyTorch. The engine calls this once, and only if it needs to."""
        from fiqa_lab.nets.network import FeaturesAndEmbedding
        from fiqa_lab.store.layouts import open_network

        network, history = open_network(weights, layouts, "this recogniser", own_classes)
        model = history.model  # the NAME in ``train model=NAME``, or None for a published file
        if model and not (was_trained_to_recognize(model) or self._own_model_recognizes(model)):
            raise UserError(
                f"{weights} holds a {model} model, which rates faces but is not known to have been "
                f"trained to recognise them. Use it as scorer={model}.\nA classifier of your own "
                "needs its YAML file in FIQA_LAB_CONF, and learns_to_recognize = True in its "
                "class. You need not train it again."
            )
        # Some recognisers rate quality too. Without its quality head, the network gives embeddings.
        network.head = None
        network.module_specs["head"] = None  # the description from which the head is rebuilt
        self._network = network
        facts = {"history": scoring_fields(history)}
        module = FeaturesAndEmbedding(network)
        return LoadedModule(module, network.size, facts, may_be_stored=network.is_built_in)
