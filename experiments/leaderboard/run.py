"""Trains what is missing, then ranks every scorer: python -m experiments.leaderboard.run"""

import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import FormatStrFormatter
from PIL import Image

from experiments.common import BOTH, DATA, fill, markdown, publish, scorers, study
from fiqa_lab import cli, config
from fiqa_lab.builder.parts import Builder
from fiqa_lab.overrides import prepared
from fiqa_lab.report.style import BASELINE, COLOURS, figure
from fiqa_lab.report.wording import with_interval
from fiqa_lab.scorers.scorer import Faces
from fiqa_lab.store.weights import Source
from fiqa_lab.studies.results import where

HERE = Path(__file__).parent
NAMES = [name for name in config.choices("scorer") if name not in ("file", "components")]
FAULTS = ["pixelate", "impulse", "ripple", "posterize", *["clean"] * 8]
RANKED = (BOTH, "aligner=retinaface", "groups=[sex]", "erc.limits=[0.2]")
STUDIES = {
    "plain": RANKED,
    "degraded": (
        *RANKED,
        "degradation=unseen",
        f"degradation.conditions=[{','.join(FAULTS)}]",
        "dataset.max_images=800",
    ),
    "cropped": (
        *(
            "experiment=alignment",
            "recognizer=mobilefacenet",
            "aligner=[retinaface,retinaface_crop]",
        ),
        *("dataset.max_images=120", "alignment.sweep_images=0", "erc.resamples=0"),
    ),
}


def run(name):
    return study(f"leaderboard_{name}", NAMES, *STUDIES[name])


def costs():
    """Milliseconds per ready crop and megabytes of weights, the probed recogniser included."""
    cli.settle_process()
    parts = Builder(config.compose("eval", prepared(scorers(NAMES))))
    photos = sorted(DATA.glob("data/lfw/images/A*/*.jpg"))[:32]
    built = {name: parts.scorer(name, None) for name in NAMES}
    built = {name: scorer for name, scorer in built.items() if scorer.needs_pixels}
    times = {name: [] for name in built}
    # They take turns, so that a slow moment of the machine cannot fall on all of one's tries.
    for _, (name, scorer) in product(range(8), built.items()):
        crops = np.stack(
            [Image.open(p).resize((scorer.size,) * 2, box=(60, 60, 190, 190)) for p in photos]
        )[: 4 if name == "faceqan" else 32]
        start = time.perf_counter()
        scorer(Faces(crops, scorer.recognizer))
        times[name].append((time.perf_counter() - start) / len(crops))
    for name, scorer in built.items():
        entries = [parts.entry("scorer", name)]
        entries += [parts.entry("recognizer", "mobilefacenet")] * bool(scorer.recognizer)
        files = [
            Source(**e["source"]).locate(e["weights"], name) for e in entries if "weights" in e
        ]
        yield name, 1000 * min(times[name]), sum(f.stat().st_size for f in files) / 1e6


def beats(differences, name, other):
    """Whether the corrected interval of their difference lies wholly in ``name``'s favour."""
    ahead = where(differences, scorer=name, other_scorer=other)["high"] < 0
    return ahead.any() or (where(differences, scorer=other, other_scorer=name)["low"] > 0).any()


def main():
    board = pd.DataFrame(costs(), columns=["scorer", "ms", "mb"]).set_index("scorer").reindex(NAMES)
    board["crop_spearman"] = pd.read_csv(run("cropped") / "alignment.csv").set_index("scorer")[
        "spearman"
    ]
    shown = {}
    for name in ("plain", "degraded"):
        publish(run(name), HERE / name, ("summary", "verification"), ())
        summary = pd.read_csv(run(name) / "summary.csv")
        differences = where(pd.read_csv(run(name) / "differences.csv"), attribute="all")
        differences.to_csv(HERE / name / "differences.csv", index=False, float_format="%.4g")
        for recognizer, title in (("facenet_casia", "FaceNet"), ("mobilefacenet", "MobileFaceNet")):
            rows, gaps = (where(t, recognizer=recognizer) for t in (summary, differences))
            areas = where(rows, attribute="all").set_index("scorer")[
                ["auc_n", "auc_n_low", "auc_n_high"]
            ]
            board[f"{name}_{recognizer}"] = areas["auc_n"]
            shown[f"{name.title()}, {title}"] = {
                scorer: with_interval(*span).replace(" to ", "–")
                + " †" * (scorer != "random" and not beats(gaps, scorer, "random"))
                for scorer, span in areas.iterrows()
            }
            board[f"{name}_{recognizer}_r_b_sex"] = rows.groupby("scorer")["r_b"].max()
            board[f"{name}_{recognizer}_p_sex"] = rows.groupby("scorer")["p_value"].max()
    board = board.sort_values("plain_facenet_casia")
    board.to_csv(HERE / "leaderboard.csv", float_format="%.4g")

    table = pd.DataFrame(shown).loc[board.index]
    gaps = board[["plain_facenet_casia_r_b_sex", "plain_facenet_casia_p_sex"]].to_numpy()
    table["R_B by sex (p)"] = [f"{r_b:.0%} ({p:.2f})" for r_b, p in gaps]
    for title, column, form in (
        ("Crop", "crop_spearman", ".2f"),
        ("ms", "ms", ".3g"),
        ("MB", "mb", ".1f"),
    ):
        table[title] = [format(value, form) if pd.notna(value) else "–" for value in board[column]]
    table.insert(0, "Scorer", [f"`{name}`" for name in table.index])
    fill(HERE / "README.md", board=markdown(table))
    plot(board)


def plot(board):
    panels = {
        "plain_facenet_casia": "Plain, FaceNet",
        "degraded_mobilefacenet": "Unseen simulated faults, MobileFaceNet",
    }
    title = "AUC_N against time on LFW's test people (fixed, limit 0.2)"
    with figure(HERE / "auc_n_against_time.png", title, 1, 2, panel=(5.4, 5)) as axes:
        for ax, (column, name) in zip(axes.flat, panels.items(), strict=True):
            rows = board.dropna(subset="ms").sort_values(column)
            ax.scatter(
                rows["ms"],
                rows[column],
                color=[COLOURS[n == "swift"] for n in rows.index],
                zorder=3,
            )
            # Many points lie close together, so labels are spread out and joined by a line.
            step, placed = (1 - rows[column].min()) / 36, []
            for scorer, (x, y) in rows[["ms", column]].iterrows():
                height = max([y, *(h + step for at, h in placed if abs(np.log(at / x)) < 1.3)])
                placed.append((x, height))
                ax.annotate(
                    scorer,
                    (x, y),
                    (1.4 * x, height),
                    va="center",
                    size=8,
                    arrowprops={"arrowstyle": "-", "color": "#bbbbbb", "relpos": (0, 0.5)},
                )
            ax.axhline(1, **BASELINE)
            ax.set(
                xscale="log",
                title=name,
                xlabel="Milliseconds per face",
                ylabel="AUC_N; lower is better",
                xlim=(None, 4 * rows["ms"].max()),
            )
            ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))


if __name__ == "__main__":
    main()
