"""Measures which frames of a video to use for face recognition, for ``docs/video.md``.

Run it with ``FIQA_LAB_TEST_DATA=DATA python -m experiments.video.run``.

Each person of the data set LFW gets a simulated video, made from some of their photographs. A rule,
such as "take the best frame", pools the embeddings of its frames into one template. The template is
compared with everyone's other photographs, the stills. A rule is judged by its false non-match rate
(FNMR): the share of the person's own stills that fail to match.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.common import DATA, fill_blocks, markdown_table
from fiqa_lab import Assessor, config
from fiqa_lab.builder.parts import Builder
from fiqa_lab.core.media.images import decode_image
from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.data.faults.degrade import FAULTS, degrade
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces

PAGE = Path(__file__).parents[2] / "docs/video.md"
RECOGNIZERS = ("facenet_casia", "mobilefacenet")
PHOTOS_PER_VIDEO = 3
FRAMES_PER_PHOTO = 4
MAX_STILLS = 5  # for each person
STRENGTH_STEP = 0.25  # the standard deviation of a fault's change from frame to frame, of 0..1
FMR = 1e-3  # the false match rate: the share of different people's pairs that may match
RESAMPLES = 1000  # bootstrap resamples of the people, for the confidence intervals
BETAS = (0.1, 0.25, 0.5, 1, 2)  # the candidates for beta in the weight exp(beta * score)
TUNING_PEOPLE = 150  # of the train split, on whom beta is chosen

#: A pooling rule takes the quality scores of a video's frames, and returns each frame's weight.
PoolingRule = Callable[[np.ndarray], np.ndarray]


class RatedImages(NamedTuple):
    """Some images in which a face was found.

    Attributes:
        scores: Their quality scores, ``[N]``.
        embeddings: Their embeddings at length 1, ``[N, D]``, by the recogniser's name.
    """

    scores: np.ndarray
    embeddings: dict[str, np.ndarray]


class FilmedPerson(NamedTuple):
    """One person's simulated video, and the clean stills that it should match."""

    video: RatedImages
    stills: RatedImages


def at_unit_length(vectors: np.ndarray) -> np.ndarray:
    """Returns the vectors along the last axis, each scaled to length 1."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def simulated_frames(
    photos: Sequence[np.ndarray], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yields several frames of each photograph, under one fault whose strength drifts."""
    for photo in photos:
        fault = rng.choice([*FAULTS, "occlusion"])
        start = rng.uniform()
        drift = rng.normal(0, STRENGTH_STEP, FRAMES_PER_PHOTO).cumsum()
        for strength in (start + drift).clip(0, 1):
            yield degrade(photo, fault, strength, rng)


def rate_images(
    images: Iterable[np.ndarray], assessor: Assessor, recognizers: Mapping[str, Recognizer]
) -> RatedImages | None:
    """Scores and embeds the images that show a face. Returns ``None`` if none does."""
    assessed = [(image, assessor.assess(image)) for image in images]
    assessed = [(image, result) for image, result in assessed if result.status == "ok"]
    if not assessed:
        return None
    embeddings = {}
    for name, recognizer in recognizers.items():
        crops = [
            assessor.aligner.crop(image, result.as_face(), recognizer.size)
            for image, result in assessed
        ]
        embeddings[name] = at_unit_length(Faces(np.stack(crops), recognizer).embeddings.numpy())
    return RatedImages(np.array([result.score for _, result in assessed]), embeddings)


def film_people(
    split: str, max_people: float, assessor: Assessor, recognizers: Mapping[str, Recognizer]
) -> list[FilmedPerson]:
    """Returns a video and stills for the people of one of LFW's splits who have enough images."""
    identities = pd.read_csv(DATA / "data/lfw/identities.csv")
    people = []
    for name in identities.loc[identities["split"] == split, "identity"]:
        files = sorted((DATA / "data/lfw/images" / name).iterdir())
        if len(files) <= PHOTOS_PER_VIDEO or len(people) >= max_people:
            continue
        rng = seeded_generator(0, name)
        chosen = rng.permutation(files)[: PHOTOS_PER_VIDEO + MAX_STILLS]
        photos = [decode_image(path.read_bytes()) for path in chosen]
        video = rate_images(simulated_frames(photos[:PHOTOS_PER_VIDEO], rng), assessor, recognizers)
        stills = rate_images(photos[PHOTOS_PER_VIDEO:], assessor, recognizers)
        if video is not None and stills is not None:
            people.append(FilmedPerson(video, stills))
    return people


def pooling_rules(beta: float) -> dict[str, PoolingRule]:
    """Returns the four rules by their titles. A larger ``beta`` favours good frames more."""
    rng = np.random.default_rng(0)
    return {
        "A random frame": lambda scores: np.arange(len(scores)) == rng.integers(len(scores)),
        "The best frame": lambda scores: scores == scores.max(),
        "The plain mean": np.ones_like,
        "The weighted mean": lambda scores: np.exp(beta * (scores - scores.max())),
    }


def fnmr_of_rule(
    people: Sequence[FilmedPerson], recognizer: str, rule: PoolingRule, samples: np.ndarray
) -> np.ndarray:
    """Returns a rule's FNMR in each sample of the people, at that sample's own match threshold.

    Args:
        samples: How many times each person counts in each sample, ``[samples, people]``.
    """
    pooled = [rule(video.scores) @ video.embeddings[recognizer] for video, _ in people]
    templates = at_unit_length(np.stack(pooled))
    still_embeddings = np.concatenate([stills.embeddings[recognizer] for _, stills in people])
    stills_per_person = [len(stills.scores) for _, stills in people]
    person_of_still = np.repeat(np.arange(len(people)), stills_per_person)

    similarity = templates @ still_embeddings.T  # [people, stills]
    same_person = np.arange(len(people))[:, None] == person_of_still
    mated_similarity = similarity[person_of_still, np.arange(len(person_of_still))]
    # The match threshold lies among the most similar pairs of different people. Twenty times as
    # many as may match are enough for any sample.
    most_similar_first = np.argsort(-np.where(same_person, -1, similarity), axis=None)
    hardest = most_similar_first[: int(20 * FMR * similarity.size)]
    hard_videos, hard_stills = np.unravel_index(hardest, similarity.shape)
    hard_similarity = similarity[hard_videos, hard_stills]

    rates = []
    for person_weights in samples:
        still_weights = person_weights[person_of_still]
        non_mated_pairs = person_weights.sum() * still_weights.sum() - (still_weights**2).sum()
        false_matches = (person_weights[hard_videos] * still_weights[hard_stills]).cumsum()
        threshold = hard_similarity[np.searchsorted(false_matches, FMR * non_mated_pairs, "right")]
        rates.append(np.average(mated_similarity <= threshold, weights=still_weights))
    return np.array(rates)


def best_beta(people: Sequence[FilmedPerson]) -> float:
    """Returns the beta whose weighted mean has the lowest FNMR, summed over the recognisers."""
    everyone_once = np.ones((1, len(people)), int)

    def total_fnmr(beta: float) -> float:
        rule = pooling_rules(beta)["The weighted mean"]
        return sum(fnmr_of_rule(people, name, rule, everyone_once)[0] for name in RECOGNIZERS)

    return min(BETAS, key=total_fnmr)


def percent_with_interval(rates: np.ndarray) -> str:
    """Returns a table's cell. The first rate is the measured one, and the rest are resamples."""
    low, high = 100 * np.quantile(rates[1:], [0.025, 0.975])
    return f"{100 * rates[0]:.1f} ({low:.1f} to {high:.1f})"


def fnmr_table(people: Sequence[FilmedPerson], beta: float) -> pd.DataFrame:
    """Returns each rule's FNMR and two differences between rules, with a column per recogniser."""
    count = len(people)
    resamples = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)
    samples = np.vstack([np.ones(count, int), resamples])
    columns = {}
    for name in RECOGNIZERS:
        rules = pooling_rules(beta)
        rates = {title: fnmr_of_rule(people, name, rule, samples) for title, rule in rules.items()}
        random, best, plain, weighted = rates.values()
        rates["Gain of the best frame over a random one"] = random - best
        rates["Gain of the weighted mean over the plain one"] = plain - weighted
        columns[f"`{name}`"] = {title: percent_with_interval(row) for title, row in rates.items()}
    return pd.DataFrame(columns).rename_axis("FNMR in %, when using").reset_index()


def main() -> None:
    """Chooses beta on the train people, measures on the test people, and writes into the page."""
    assessor = Assessor.load(scorer="swift_v2")
    builder = Builder(config.compose("eval", []))
    recognizers = {name: builder.recognizer(name) for name in RECOGNIZERS}
    beta = best_beta(film_people("train", TUNING_PEOPLE, assessor, recognizers))
    people = film_people("test", np.inf, assessor, recognizers)
    mated_pairs = sum(len(person.stills.scores) for person in people)
    sizes = (
        f"\nThe test has {len(people)} people and {mated_pairs} same-person comparisons. "
        f"β is {beta}, chosen on the `train` people.\n"
    )
    fill_blocks(PAGE, gains=markdown_table(fnmr_table(people, beta)) + sizes)


if __name__ == "__main__":
    main()
