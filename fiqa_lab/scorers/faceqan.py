"""FaceQAN (Babnik et al., 2022), which rates a face by how well it resists an adversarial attack.

The attack changes the pixels slightly, in the direction that most moves the face's embedding (the
vector that a face recogniser gives it). A good face's embedding hardly moves. The score also
rewards a face that looks straight at the camera, by comparing it with its mirror image.

This module gives the same scores as the authors' code. It skips their last step of the attack,
whose result they never use.
"""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from fiqa_lab.config.options import WholeFromOne, WholeFromZero
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Probe

#: How many noisy copies are attacked in one batch.
COPIES_PER_BATCH = 160


class FaceQan(Probe):
    """Scores a face by attacking noisy copies of it, and seeing how far their embeddings move.

    Each copy starts as the face plus a little random noise, and is then attacked in several steps.
    Before the first step and after each step, we record the cosine between the copy's embedding and
    the face's. The score, which is at most 1, is::

        ((1 + mean) / 2 * (1 - deviation) * mirror) ** power

    ``mean`` and ``deviation`` are the mean and the standard deviation of all the recorded cosines.
    ``mirror`` is the cosine between the embeddings of the face and of its mirror image.

    The base class, ``Probe``, is for scorers that compute their score with a recogniser.

    Args:
        recognizer: The network to attack.
        epsilon: The size of the starting noise and of each step, on the pixels' 0..1 scale.
        iterations: How many cosines are recorded for each copy. The attack takes one step fewer.
        copies: How many noisy copies of each face are attacked.
        power: An exponent that spreads the scores out, and leaves their order alone.
        seed: A face's noise is seeded by this and by its image, so its batch makes no difference.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        epsilon: float = 0.001,
        iterations: WholeFromOne = 5,
        copies: WholeFromOne = 10,
        power: float = 5,
        seed: WholeFromZero = 0,
    ) -> None:
        super().__init__(recognizer)
        self.cosine_gradient = recognizer.cosine_gradient
        self.epsilon = epsilon
        self.iterations = iterations
        self.copies = copies
        self.power = power
        self.seed = seed

    def __call__(self, faces: Faces) -> Tensor:
        """Returns each face's score, ``[N]``."""
        x = faces.tensor  # [N, 3, H, W]
        clean = faces.embeddings
        shape = (self.copies, *x.shape[1:])
        # Each face gets its own uniform noise in -1..1, which makes [N, copies, 3, H, W].
        noise = faces.draw(self.seed, lambda rng: 2 * rng.random(shape, dtype="f4") - 1)
        copies = (x[:, None] + self.epsilon * noise).flatten(0, 1)  # [N * copies, 3, H, W]
        targets = clean.repeat_interleave(self.copies, 0)  # for each copy, its face's embedding
        batches = zip(copies.split(COPIES_PER_BATCH), targets.split(COPIES_PER_BATCH), strict=True)
        cosines = torch.cat([self._attack(*batch) for batch in batches])
        cosines = cosines.view(len(x), -1)  # [N, copies * iterations]
        deviation, mean = torch.std_mean(cosines, 1, correction=0)
        _, mirrored = self.recognizer.embed(x.flip(3))  # the mirror images' embeddings
        mirror = cosine_similarity(clean, mirrored)
        return ((1 + mean) / 2 * (1 - deviation).clamp(0, 1) * mirror) ** self.power

    def _attack(self, x: Tensor, target: Tensor) -> Tensor:
        """Steps each image away from its target embedding, and returns ``[N, iterations]`` cosines.

        The first cosine is from before any step, and each later one follows a further step.
        """
        # The authors clip to -1..1 although the image is in 0..1, so only the upper bound acts.
        x = x.clamp(-1, 1)
        cosines = []
        for _ in range(self.iterations - 1):
            cosine, gradient = self.cosine_gradient(x, target)
            cosines.append(cosine)
            # Move each pixel by ``epsilon``, in whichever direction lowers the cosine.
            x.sub_(gradient.sign_(), alpha=self.epsilon).clamp_(-1, 1)
        _, embeddings = self.recognizer.embed(x)  # The last cosine needs no gradient.
        cosines.append(cosine_similarity(embeddings, target))
        return torch.stack(cosines, 1)
