"""Draws the README's picture: one photograph under simulated faults, with its real scores.

Run it with ``python docs/images/draw_examples.py``. The photograph is NASA's public-domain portrait
of the astronaut Eileen Collins, which comes with scikit-image.
"""

from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np
from skimage.data import astronaut

from fiqa_lab import Assessor

PICTURE = Path(__file__).with_name("examples.jpg")


def versions_of(portrait: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the RGB portrait and copies of it with one simulated fault each, by their titles."""
    grain = np.random.default_rng(0).normal(0, 30, portrait.shape)
    _, jpeg = cv2.imencode(".jpg", portrait, [cv2.IMWRITE_JPEG_QUALITY, 7])
    covered = portrait.copy()
    covered[130:185, 65:155] = (150, 190, 220)  # a patch over the nose and mouth
    return {
        "The original": portrait,
        "Simulated: heavy JPEG": cv2.imdecode(jpeg, cv2.IMREAD_COLOR),
        "Simulated: grain": (portrait + grain).clip(0, 255).astype(np.uint8),
        "Simulated: covered": covered,
        "Simulated: out of focus": cv2.GaussianBlur(portrait, (0, 0), 3.5),
    }


def main() -> None:
    """Scores each version, and draws them from the best to the worst."""
    photos = versions_of(astronaut()[:230, 114:334].copy())
    assessor = Assessor.load()
    results = {title: assessor.assess(photo) for title, photo in photos.items()}
    best_first = sorted(results, key=lambda title: results[title].score, reverse=True)

    figure, panels = plt.subplots(1, len(photos), figsize=(10, 2.7), layout="constrained")
    for panel, title in zip(panels, best_first, strict=True):
        result = results[title]
        score = f"{result.score:.1f}".replace("-", "−")
        reasons = ", ".join(result.reasons) or "no fault found"
        panel.imshow(photos[title])
        panel.set_title(title, fontsize=10, color="dimgrey")
        panel.set_xlabel(f"Score: {score}\n{reasons}", fontsize=11)
        panel.set(xticks=[], yticks=[], frame_on=False)
    figure.savefig(PICTURE, dpi=130, pil_kwargs={"quality": 90})


if __name__ == "__main__":
    main()
