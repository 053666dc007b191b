"""The base classes of quality methods, ``Scorer`` and ``Probe``, and the ``Faces`` that they rate.

A scorer gives each face a quality score. It gets the faces as crops: square cut-outs of one face
each. Some scorers "read" a recogniser (a face recognition network), which means that they compute
their score from that network's outputs. Those outputs are an embedding, the vector by which faces
are compared, and the feature map from which the last layers compute it.

A study is one run of the ``eval`` command. It ranks the faces by each scorer's scores, and measures
whether dropping the lowest-ranked faces removes recognition errors.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.reasons import COST_PREFIX, REASONS
from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.process.libraries import is_torch_imported
from fiqa_lab.store.history import TrainingHistory

if TYPE_CHECKING:  # Some scorers need no PyTorch, which takes seconds to import.
    import torch
    from torch import Tensor, nn

    from fiqa_lab.recognizers.recognizer import Recognizer


def _is_tensor(values: object) -> TypeGuard[Tensor]:
    """Returns whether the values are a PyTorch tensor, without importing PyTorch to find out."""
    if not is_torch_imported():
        return False
    import torch

    return torch.is_tensor(values)


def _as_numpy(values: np.ndarray | Tensor) -> np.ndarray:
    """Returns an array as it is, and a tensor on any device as an array."""
    return np.asarray(values.detach().cpu() if _is_tensor(values) else values)


class Faces:
    """The batch of face crops that a scorer is given.

    A scorer takes the crops from ``pixels`` (NumPy) or from ``tensor`` (PyTorch). A scorer that
    reads a recogniser can also use ``embeddings`` and ``features``. Each of the four is computed on
    first use, so a scorer pays only for what it uses. For random numbers, call ``draw``.

    Args:
        crops: RGB bytes, ``[N, size, size, 3]``.
        recognizer: The recogniser that the scorer reads, if any.
        device: Where the scorer is to compute.
        shots: Where each crop came from.
        aliases: Maps the name that another tool uses for an image to our name for that image.

    Attributes:
        shots: Where each crop came from. A shot has the ``name`` of the image, its hash
            (``digest``), the whole ``photo`` as RGB bytes, and the ``face`` that was detected.
        on_cpu: Whether the scorer is to compute on the CPU.
        aliases: As given. Only a scorer that looks scores up in another tool's file needs them.
    """

    def __init__(
        self,
        crops: np.ndarray | Tensor,
        recognizer: Recognizer | None = None,
        device: torch.device | str = "cpu",
        shots: Sequence[FaceInPhoto] = (),
        *,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.crops = crops
        self.recognizer = recognizer
        self.on_cpu = str(device) == "cpu"
        self._device = device
        self.shots = shots
        self.aliases = aliases or {}
        self._load_features: Callable[[], np.ndarray | None] | None = None

    @property
    def device(self) -> torch.device:
        """The device of ``tensor``, and of the other tensors here."""
        import torch

        return torch.device(self._device)

    def _on_device(self, array: np.ndarray) -> Tensor:
        """Returns an array as a tensor on the run's device."""
        import torch

        return torch.from_numpy(array).to(self.device)

    def reuse_earlier_pass(
        self, embeddings: np.ndarray, load_features: Callable[[], np.ndarray | None] | None
    ) -> None:
        """Stores the recogniser's earlier results for these crops, so that it need not run again.

        Args:
            embeddings: The raw embeddings, ``[N, D]``.
            load_features: A function that fetches the feature maps from a cache, or ``None`` if
                they were never cached. The function returns ``None`` if the cache has dropped them.
        """
        # This fills the cached property, so its code never runs.
        self.embeddings = self._on_device(embeddings)
        self._load_features = load_features

    @cached_property
    def pixels(self) -> np.ndarray:
        """The crops as RGB bytes, ``[N, size, size, 3]``."""
        return _as_numpy(self.crops)

    @cached_property
    def tensor(self) -> Tensor:
        """The crops as RGB in 0..1, ``[N, 3, size, size]``, on the run's device."""
        if _is_tensor(self.crops):
            return self.crops.permute(0, 3, 1, 2) / 255
        return to_tensor(self.pixels, self.device)

    @cached_property
    def _features_and_embeddings(self) -> tuple[Tensor, Tensor]:
        """Both results of one pass through the recogniser."""
        assert self.recognizer is not None
        return self.recognizer.embed(self.tensor)

    @cached_property
    def features(self) -> Tensor:
        """The recogniser's feature maps, ``[N, ...]``, from just before its last layers."""
        stored = self._load_features() if self._load_features else None
        if stored is not None:
            return self._on_device(stored)
        features, _ = self._features_and_embeddings
        return features

    @cached_property
    def embeddings(self) -> Tensor:
        """The recogniser's raw embeddings, ``[N, D]``, which are not scaled to length 1."""
        _, embeddings = self._features_and_embeddings
        return embeddings

    def draw(self, seed: object, sample: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        """Returns random numbers for each face, ``[N, ...]``, as floats on the run's device.

        Each face gets a generator of its own, seeded by ``seed`` and the hash of its image. So its
        score does not depend on the rest of its batch. The hashes come from ``shots``. If that is
        empty, each crop's pixels are used in place of the hash.

        Args:
            seed: Any plain value, such as a number or a tuple of numbers.
            sample: Draws one face's numbers from a generator, as in ``lambda rng: rng.random(3)``.
        """
        images = [shot.digest for shot in self.shots] or list(self.pixels)
        draws = np.stack([sample(seeded_generator(seed, image)) for image in images])
        return self._on_device(draws.astype(np.float32))


class Scorer:
    """A quality method, which gives each face a score. A higher score is better.

    To write your own, subclass this, set ``size`` and supply ``__call__``. If it needs a
    recogniser, subclass ``Probe`` instead.

    Then write a file ``scorer/NAME.yaml`` in the folder that the environment variable
    ``FIQA_LAB_CONF`` names, with the subclass's import path as its ``_target_``. The file's other
    settings are the constructor's arguments, and are checked against their types. A setting called
    ``weights`` arrives as a ``Path``.

    The constructor need not call ``super().__init__``. After it has run, fiqa_lab sets ``name``,
    ``kind_of_quality``, ``native`` and ``fingerprint``. A subclass may set any of the other
    attributes, in its class or in its constructor.

    A scorer can give further numbers besides its score, by listing them in ``output_names``. The
    ``score`` command writes each as a column, and a study evaluates each as if it were a scorer of
    its own, called ``SCORER.OUTPUT``. Outputs named ``cost_blur``, ``cost_pose`` and so on are
    special. Each says how serious one fault is, such as blur. A study does not evaluate these
    costs. If a cost is 0.5 or more, its fault is reported as a reason why the face is poor.

    Attributes:
        size: The side of the square crops that it wants, in pixels.
        output_names: The names of the numbers that it gives for each face. The first is the score.
        unranked: The names of any outputs that a study must not evaluate, because a higher value
            does not mean a better face. An angle is an example.
        needs_pixels: Whether it looks at the images. If not, it is called once for the whole data
            set, without crops, and ``faces.shots`` gives only each image's name and hash.
        needs_torch: Whether it uses PyTorch on a CPU. If a built-in scorer does not, the command
            ``score`` rates a few images without starting PyTorch or Lightning.
        thread_safe: Whether several threads, such as a server's, may call it at once. If not, they
            take turns.
        notes: Sentences for the user, such as warnings, which the commands show with its results.
        recognizer: The recogniser that it reads, if any.
        history: How its weights were trained. This is empty unless the command ``train`` made them.
        name: Its name in the config, as in ``scorer=NAME``.
        kind_of_quality: What it measures, from ``kind`` in its YAML file. Two examples are
            ``utility`` (for recognition, which is the default) and ``perceptual``.
        native: The name of the aligner (a face detector and a way to crop) that it was made for.
        fingerprint: The record of the settings, files and code that decide its results.

    Example:
        >>> class Contrast(Scorer):
        ...     size = 64
        ...
        ...     def __call__(self, faces):
        ...         return faces.pixels.std(axis=(1, 2, 3))
        >>> Contrast()(Faces(np.zeros((2, 64, 64, 3), "uint8")))
        array([0., 0.])
    """

    size = 112
    output_names: tuple[str, ...] = ("score",)
    unranked: tuple[str, ...] = ()
    needs_pixels = True
    needs_torch = True
    thread_safe = False
    notes: tuple[str, ...] = ()
    recognizer: Recognizer | None = None
    history = TrainingHistory()

    name: str
    kind_of_quality: str
    native: str | None = None
    fingerprint: Fingerprint

    def __call__(self, faces: Faces) -> Tensor | np.ndarray | Mapping[str, Tensor | np.ndarray]:
        """Returns one score for each face, ``[N]``, with NaN for a face that it cannot rate.

        A scorer with several ``output_names`` returns a dictionary of such arrays, by those names.
        """
        raise NotImplementedError

    @property
    def output_titles(self) -> list[str]:
        """The name of each output in tables: ``SCORER`` for the score, then ``SCORER.OUTPUT``."""
        return [self.name, *(f"{self.name}.{output}" for output in self.output_names[1:])]

    @property
    def needs_all_images(self) -> bool:
        """Whether ``score`` must give it all the images in one call, however many there are."""
        return not self.needs_pixels

    @property
    def weights_hash(self) -> str | None:
        """The SHA-256 of its file of weights, if it has one."""
        return self.fingerprint.files.get("weights")

    @property
    def cost_names(self) -> list[str]:
        """The names of the outputs, such as ``cost_blur``, that say how serious a fault is."""
        return [
            COST_PREFIX + reason for reason in REASONS if COST_PREFIX + reason in self.output_names
        ]

    def require_one_score(self) -> None:
        """Raises a ``UserError`` if this scorer has several outputs, and none is the main one.

        Commands that need one number for each face call this first. Here it does nothing, as the
        first output is normally the main one. A scorer whose outputs are all equals, such as the
        columns of a file of scores, overrides it.
        """

    def oriented(self, threshold: float) -> float:
        """Returns a threshold that the user typed as one on this scorer's scores.

        It differs only for a scorer that negates another tool's scores, so that higher is better.
        """
        return threshold

    def outputs_for_crops(
        self, crops: np.ndarray, shots: Sequence[FaceInPhoto]
    ) -> dict[str, np.ndarray]:
        """Scores crops on the CPU, and returns each output as floats, ``[N]``, by its name.

        Args:
            crops: RGB bytes, ``[N, size, size, 3]``.
            shots: The photograph and the detected face behind each crop.
        """
        return self.outputs_for(Faces(crops, self.recognizer, shots=shots))

    def outputs_for(self, faces: Faces) -> dict[str, np.ndarray]:
        """Calls the scorer, and returns each output as floats, ``[N]``, in ``output_names``' order.

        Raises:
            UserError: If it gives other outputs than it declares, or not one number for each face.
        """
        result = self(faces)
        outputs = result if isinstance(result, Mapping) else {self.output_names[0]: result}
        if set(outputs) != set(self.output_names):
            raise UserError(
                f"{self.name} gave {list(outputs)}, but its output_names are {self.output_names}."
            )
        count = len(faces.crops)
        arrays = {}
        for name in self.output_names:
            array = np.asarray(_as_numpy(outputs[name]), float)
            if array.shape != (count,):
                raise UserError(f"{self.name} gave {list(array.shape)} for {count} faces.")
            arrays[name] = array
        return arrays

    def as_network(self) -> nn.Module | None:
        """Returns the whole method as one network for ``export``, or ``None`` if it cannot be one.

        The network takes RGB in 0..1, ``[N, 3, size, size]``, and returns the scores, ``[N]``.
        """
        return None


def notes_of(*scorers: object) -> list[str]:
    """Returns these scorers' notes for the user. Anything that is no ``Scorer`` has none."""
    return [note for scorer in scorers if isinstance(scorer, Scorer) for note in scorer.notes]


class Probe(Scorer):
    """A scorer that reads a recogniser, through ``faces.embeddings`` and ``faces.features``.

    Put ``recognizer: null`` into its YAML file, where ``null`` stands for the recogniser that the
    run uses. A study computes that recogniser's embeddings anyway, so the scorer gets them at no
    extra cost. The user can name another recogniser with ``scorer.NAME.recognizer=``.

    The name means that it probes a network. It has nothing to do with a probe image, which in face
    recognition is the image that is being searched for.

    Args:
        recognizer: The recogniser to read. The scorer takes crops of that recogniser's size.
    """

    recognizer: Recognizer

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer = recognizer
        self.size = recognizer.size
