"""Best frames and weighted templates on simulated sequences: python -m experiments.video.run"""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.common import DATA, fill, markdown
from fiqa_lab import Assessor, config
from fiqa_lab.builder.parts import Builder
from fiqa_lab.core.media.images import decode
from fiqa_lab.core.seeding import generator
from fiqa_lab.data.faults.degrade import FAULTS, degrade
from fiqa_lab.scorers.scorer import Faces

PAGE = Path(__file__).parents[2] / "docs/video.md"
RECOGNIZERS = "facenet_casia", "mobilefacenet"
SHOTS, FRAMES, STILLS, FMR, RESAMPLES = 3, 4, 5, 1e-3, 1000
BETAS = 0.1, 0.25, 0.5, 1, 2


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def sequence(photos, rng):
    """Each photograph gives a shot, through which one fault's strength wanders."""
    for photo in photos:
        fault = rng.choice([*FAULTS, "occlusion"])
        strengths = (rng.uniform() + rng.normal(0, 0.25, FRAMES).cumsum()).clip(0, 1)
        yield from (degrade(photo, fault, strength, rng) for strength in strengths)


def gather(split, most, assessor, recognizers):
    """For each person, the scores and embeddings of a sequence's frames, and of other stills."""

    def rated(images):
        pairs = [(image, assessor.assess(image)) for image in images]
        pairs = [(image, result) for image, result in pairs if result.status == "ok"]
        found = {"score": np.array([result.score for _, result in pairs])}
        for name, each in recognizers.items() if pairs else ():
            crops = np.stack([assessor.aligner.crop(x, r.as_face(), each.size) for x, r in pairs])
            found[name] = unit(Faces(crops, each).embeddings.numpy())
        return found

    names = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == @split")["identity"]
    people = []
    for name in names:
        files, rng = sorted((DATA / "data/lfw/images" / name).iterdir()), generator(0, name)
        if len(files) > SHOTS and len(people) < most:
            photos = [
                decode(path.read_bytes()) for path in rng.permutation(files)[: SHOTS + STILLS]
            ]
            person = rated(sequence(photos[:SHOTS], rng)), rated(photos[SHOTS:])
            if all(len(part["score"]) for part in person):
                people.append(person)
    return people


def rules(beta):
    """Each gives the weights of a sequence's frames from their scores."""
    rng = np.random.default_rng(0)
    return {
        "A random frame": lambda s: np.arange(len(s)) == rng.integers(len(s)),
        "The best frame": lambda s: s == s.max(),
        "The plain mean": np.ones_like,
        "The weighted mean": lambda s: np.exp(beta * (s - s.max())),
    }


def fnmr(people, recognizer, rule, counts):
    """With the rule's own threshold, for each row of how often each person is drawn."""
    templates = unit(np.stack([rule(clip["score"]) @ clip[recognizer] for clip, _ in people]))
    owner = np.concatenate([[n] * len(stills["score"]) for n, (_, stills) in enumerate(people)])
    similarity = templates @ np.concatenate([stills[recognizer] for _, stills in people]).T
    mated = np.arange(len(people))[:, None] == owner
    hardest = np.argsort(-np.where(mated, -1, similarity), axis=None)[: int(20 * FMR * mated.size)]
    probe, still = np.unravel_index(hardest, mated.shape)
    genuine, rates = similarity[owner, np.arange(len(owner))], []
    for count in counts:
        pairs = count.sum() * count[owner].sum() - (count[owner] ** 2).sum()
        false_matches = (count[probe] * count[owner[still]]).cumsum()
        threshold = similarity[probe, still][np.searchsorted(false_matches, FMR * pairs, "right")]
        rates.append(np.average(genuine <= threshold, weights=count[owner]))
    return np.array(rates)


def interval(rates):
    low, high = 100 * np.quantile(rates[1:], [0.025, 0.975])
    return f"{100 * rates[0]:.1f} ({low:.1f} to {high:.1f})"


def main():
    assessor, parts = Assessor.load(), Builder(config.compose("eval", []))
    recognizers = {name: parts.recognizer(name) for name in RECOGNIZERS}
    train = gather("train", 150, assessor, recognizers)
    once = np.ones((1, len(train)), int)
    beta = min(
        BETAS,
        key=lambda b: sum(
            fnmr(train, n, rules(b)["The weighted mean"], once)[0] for n in RECOGNIZERS
        ),
    )
    test = gather("test", np.inf, assessor, recognizers)
    draws = np.random.default_rng(0).multinomial(len(test), [1 / len(test)] * len(test), RESAMPLES)
    counts, columns = np.vstack([np.ones(len(test), int), draws]), {}
    for name in RECOGNIZERS:
        rates = {title: fnmr(test, name, rule, counts) for title, rule in rules(beta).items()}
        random, best, plain, weighted = rates.values()
        rates["Gain of the best frame over a random one"] = random - best
        rates["Gain of the weighted mean over the plain one"] = plain - weighted
        columns[f"`{name}`"] = {title: interval(values) for title, values in rates.items()}
    table = pd.DataFrame(columns).rename_axis("FNMR, %").reset_index()
    mated = sum(len(stills["score"]) for _, stills in test)
    sizes = f"\n{len(test)} people and {mated} mated pairs; β = {beta}, chosen on `train` people.\n"
    fill(PAGE, gains=markdown(table) + sizes)


if __name__ == "__main__":
    main()
