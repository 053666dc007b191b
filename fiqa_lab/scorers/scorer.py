"""What a quality method must offer, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.reasons import COST, REASONS
from fiqa_lab.core.seeding import generator
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.store.layouts import History


class Faces:
    """A batch of crops. Each view is made on first use, so a scorer pays for what it reads.

    Args:
        crops: RGB bytes, [N, size, size, 3].
        shots: Where each comes from. Without them, a crop's own pixels seed its draws.
    """

    def __init__(
        self,
        crops: np.ndarray | Tensor,
        recognizer: Recognizer | None = None,
        device: torch.device | str = "cpu",
        shots: Sequence[FaceInPhoto] = (),
    ) -> None:
        self.crops, self.recognizer, self.device = crops, recognizer, torch.device(device)
        self.shots = shots
        #: Gives the feature maps of an earlier pass, if they were kept.
        self.recall: Callable[[], np.ndarray | None] | None = None
        #: Other names that a data set has for its images, each with the name that ``shots`` use.
        self.aliases: Mapping[str, str] = {}

    @cached_property
    def pixels(self) -> np.ndarray:
        """RGB bytes, [N, size, size, 3]."""
        return self.crops.cpu().numpy() if isinstance(self.crops, Tensor) else self.crops

    @cached_property
    def tensor(self) -> Tensor:
        """RGB in 0..1, [N, 3, size, size]."""
        if isinstance(self.crops, Tensor):
            return self.crops.permute(0, 3, 1, 2) / 255
        return to_tensor(self.crops, self.device)

    @cached_property
    def _pass(self) -> tuple[Tensor, Tensor]:
        assert self.recognizer is not None
        return self.recognizer.embed(self.tensor)

    @cached_property
    def features(self) -> Tensor:
        """The probed recogniser's feature map, where dropout applies."""
        kept = self.recall() if self.recall else None
        return self._pass[0] if kept is None else torch.from_numpy(kept).to(self.device)

    @cached_property
    def embeddings(self) -> Tensor:
        """The probed recogniser's raw embeddings."""
        return self._pass[1]

    def draw(self, seed: object, sample: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        """Random numbers for each face that depend on its image and the seed alone."""
        origins = [shot.digest for shot in self.shots] or list(self.pixels)
        draws = np.stack([sample(generator(seed, origin)) for origin in origins])
        return torch.from_numpy(draws).float().to(self.device)


class Scorer:
    """Rates crops of ``size`` pixels. Higher is better; NaN means that it cannot rate a face.

    The builder sets its first four attributes from the YAML, so that a subclass's constructor
    takes its own settings alone.

    Attributes:
        output_names: With several, ``__call__`` returns them by name. The first is the score.
        unranked: Outputs for which higher is not better, so that a study leaves them out. Those
            named ``cost_blur`` and so on are such too, and give the face its reasons.
        needs_pixels: If not, it is shown the whole set's ``faces.shots`` at once, and no crop.
        thread_safe: Whether several threads may call it at once. If not, they take turns.
        notes: What a reader of its results must know.
    """

    name: str
    described_kind: str
    native: str | None = None
    fingerprint: Fingerprint
    history = History()
    recognizer: Recognizer | None = None
    size = 112
    output_names: tuple[str, ...] = ("score",)
    unranked: tuple[str, ...] = ()
    needs_pixels = True
    thread_safe = False
    notes: tuple[str, ...] = ()

    def __call__(self, faces: Faces) -> Tensor | np.ndarray | Mapping[str, Tensor | np.ndarray]:
        raise NotImplementedError

    @property
    def output_titles(self) -> list[str]:
        """What each output is called in results."""
        return [self.name, *(f"{self.name}.{output}" for output in self.output_names[1:])]

    @property
    def costs(self) -> list[str]:
        return [COST + name for name in REASONS if COST + name in self.output_names]

    def require_one_score(self) -> None:
        """Refuses a scorer whose first output is no more its score than the others are."""

    def outputs_for_crops(
        self, crops: np.ndarray, shots: Sequence[FaceInPhoto]
    ) -> dict[str, np.ndarray]:
        return self.outputs_for(Faces(crops, self.recognizer, shots=shots))

    def outputs_for(self, faces: Faces) -> dict[str, np.ndarray]:
        """Its results as checked arrays, in the order of ``output_names``."""
        result = self(faces)
        named = result if isinstance(result, Mapping) else {self.output_names[0]: result}
        if set(named) != set(self.output_names):
            raise UserError(
                f"{self.name} gave {list(named)}, but its output_names are {self.output_names}."
            )
        arrays = {}
        for output in self.output_names:
            values = named[output]
            values = values.detach().cpu() if isinstance(values, Tensor) else values
            arrays[output] = np.asarray(values, float)
            if (shape := arrays[output].shape) != (len(faces.crops),):
                raise UserError(f"{self.name} gave {list(shape)} for {len(faces.crops)} faces.")
        return arrays

    def one_pass(self) -> nn.Module | None:
        """The method as one network from RGB in 0..1 to scores, if it is one."""
        return None


class Probe(Scorer):
    """A scorer that reads a recogniser."""

    recognizer: Recognizer

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer, self.size = recognizer, recognizer.size
