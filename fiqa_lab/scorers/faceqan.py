"""FaceQAN (Babnik et al., 2022): a good face resists adversarial noise and matches its mirror."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from fiqa_lab.config.options import Count, Whole
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe

AT_ONCE = 160  # noisy copies


class FaceQan(Probe):
    """Attacks noisy copies of each face, and sees how far their embeddings move.

    Args:
        epsilon: The size of the noise and of each step, on the 0..1 scale.
        iterations: Similarities recorded per copy; the step after the last is never taken.
        copies: Noisy starting points per face.
        power: Spreads the scores, and leaves their order alone.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        epsilon: float = 0.001,
        iterations: Count = 5,
        copies: Count = 10,
        power: float = 5,
        seed: Whole = 0,
    ) -> None:
        super().__init__(recognizer)
        self.gradient = recognizer.cosine_gradient
        self.epsilon, self.iterations, self.copies = epsilon, iterations, copies
        self.power, self.seed = power, seed

    def __call__(self, faces: Faces) -> Tensor:
        x, clean = faces.tensor, faces.embeddings
        shape = (self.copies, *x.shape[1:])
        noise = faces.draw(self.seed, lambda rng: 2 * rng.random(shape, dtype="f4") - 1)
        starts = (x[:, None] + self.epsilon * noise).flatten(0, 1)
        targets = clean.repeat_interleave(self.copies, 0)
        attacks = map(self._attack, starts.split(AT_ONCE), targets.split(AT_ONCE))
        spread, mean = torch.std_mean(torch.cat(list(attacks)).view(len(x), -1), 1, correction=0)
        mirror = cosine_similarity(clean, self.recognizer.embed(x.flip(3))[1])
        return ((1 + mean) / 2 * (1 - spread).clamp(0, 1) * mirror) ** self.power

    def _attack(self, x: Tensor, target: Tensor) -> Tensor:
        """Each copy's similarity to the clean embedding before each step, [N, iterations]."""
        # The authors clip to -1..1 although the image is in 0..1, so only the upper bound acts.
        x, seen = x.clamp(-1, 1), []
        for _ in range(self.iterations - 1):
            similarity, gradient = self.gradient(x, target)
            seen.append(similarity)
            x.sub_(gradient.sign_(), alpha=self.epsilon).clamp_(-1, 1)
        return torch.stack([*seen, cosine_similarity(self.recognizer.embed(x)[1], target)], 1)
