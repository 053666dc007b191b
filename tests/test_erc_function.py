"""``fiqa_lab.erc`` and the torchmetrics classes, on the arrays that users hold."""

import inspect
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

import fiqa_lab
from fiqa_lab import UserError, config, erc
from fiqa_lab.metrics import validation


def simulated(people=60, each=5, seed=0):
    """Embeddings that are noisier where the quality is lower."""
    rng = np.random.default_rng(seed)
    identities = np.repeat(np.arange(people), each)
    quality = rng.random(len(identities))
    noise = rng.normal(size=(len(identities), 32)) * (1.3 - quality[:, None])
    embeddings = rng.normal(size=(people, 32))[identities] + noise
    return {"embeddings": embeddings, "identities": identities, "quality": quality}


def all_pairs(embeddings, identities, quality):
    a, b = np.triu_indices(len(quality), 1)
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    return {
        "similarity": (unit @ unit.T)[a, b],
        "mated": identities[a] == identities[b],
        "quality": np.minimum(quality[a], quality[b]),
    }, np.stack([identities[a], identities[b]], 1)


def slow_auc_n(similarity, mated, quality, fmr=1e-3, limit=0.2):
    compared = np.isfinite(similarity)
    impostors = np.sort(similarity[~mated & compared])[::-1]
    is_error = similarity[mated & compared] <= impostors[int(fmr * len(impostors))]
    quality = np.nan_to_num(quality[mated & compared], nan=-1)
    levels = np.unique(quality)
    edges = np.minimum([np.mean(quality < level) for level in levels] + [1], limit)
    heights = [is_error[quality >= level].mean() for level in levels]
    return np.diff(edges) @ heights / (is_error.mean() * limit)


IMAGES = simulated()
PAIRS, PEOPLE_OF_PAIRS = all_pairs(**IMAGES)


def test_both_forms_give_the_obvious_answer_also_with_failures():
    images = simulated()
    images["embeddings"][::17] = np.nan
    images["quality"][::23] = np.nan
    pairs, _ = all_pairs(**images)
    for curve in (erc(**images), erc(**pairs)):
        assert curve.auc_n == pytest.approx(slow_auc_n(**pairs))
        assert curve.interval[0] < curve.auc_n < curve.interval[1]
        assert "left out" in curve.notes[0] and "discarded first" in curve.notes[1]
    refitted = [erc(**form, convention="refit", resamples=30) for form in (images, pairs)]
    pd.testing.assert_frame_equal(refitted[0].table, refitted[1].table)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, torch.tensor, pd.DataFrame, list])
def test_any_container_serves(convert):
    for form in (IMAGES, PAIRS):
        converted = {name: convert(values) for name, values in form.items()}
        assert erc(**converted, resamples=0).auc_n == pytest.approx(slow_auc_n(**PAIRS))


def test_names_gradients_and_missing_values_of_pandas():
    curve = erc(
        embeddings=list(torch.tensor(IMAGES["embeddings"], requires_grad=True)),
        identities=pd.Series(
            [f"Ann {number}" for number in IMAGES["identities"]], dtype="category"
        ),
        quality=pd.Series([pd.NA, *IMAGES["quality"][1:]], dtype="Float64"),
        fmr=np.float32(2**-7),
    )
    pairs, _ = all_pairs(**IMAGES | {"quality": np.r_[np.nan, IMAGES["quality"][1:]]})
    assert curve.auc_n == pytest.approx(slow_auc_n(**pairs, fmr=2**-7))


def test_the_reference_values_of_dasec(shared):
    folder = shared / "expected/edc"
    pairs = pd.read_csv(folder / "comparisons.csv")
    scores = pd.read_csv(folder / "quality.csv", index_col="image")
    for row in pd.read_csv(folder / "expected.csv").itertuples():
        curve = erc(
            similarity=pairs["similarity"],
            mated=pairs["mated"],
            quality=np.stack([scores[row.scorer][pairs[side]] for side in "ab"], 1),
            starting_fnmr=row.starting_fnmr,
            limit=row.limit,
            resamples=0,
        )
        expected = (row.auc_n, row.pauc, row.threshold)
        assert (curve.auc_n, curve.pauc, curve.threshold) == pytest.approx(expected, abs=1e-7)


def test_the_defaults_are_those_of_eval():
    cfg = config.compose("eval", ["dataset=folder"])
    defaults = {name: each.default for name, each in inspect.signature(erc).parameters.items()}
    assert defaults["limit"] == cfg.erc.limits[0] and defaults["resamples"] == cfg.erc.resamples
    assert defaults["max_per_identity"] == cfg.pairs.max_per_identity
    assert defaults["convention"] == cfg.erc.convention and defaults["seed"] == cfg.seed
    assert erc(**IMAGES, resamples=0).auc_n == erc(**IMAGES, fmr=cfg.erc.fmr, resamples=0).auc_n


def test_the_interval_says_what_it_resamples():
    of_images = erc(**IMAGES)
    of_people = erc(**PAIRS, identities=PEOPLE_OF_PAIRS)
    of_pairs = erc(**PAIRS)
    assert (of_images.resampled, of_people.resampled) == ("people", "people")
    assert of_people.interval == pytest.approx(of_images.interval, abs=0.02)
    assert of_pairs.resampled == "pairs" and "too narrow" in " ".join(repr(of_pairs).split())
    assert "too narrow" not in repr(of_people)


def independent_pairs(rng, mated_count, non_mated_count):
    mated = np.arange(mated_count + non_mated_count) < mated_count
    quality = rng.random(len(mated))
    similarity = rng.normal(size=len(mated)) + mated * (2.5 + 3 * quality)
    return {"similarity": similarity, "mated": mated, "quality": quality}


def test_the_interval_of_independent_pairs_is_as_wide_as_new_samples_scatter():
    rng = np.random.default_rng(0)
    samples = [independent_pairs(rng, 1000, 3000) for _ in range(100)]
    scatter = np.std([erc(**pairs, fmr=0.01, resamples=0).auc_n for pairs in samples])
    widths = [np.ptp(erc(**pairs, fmr=0.01, resamples=200).interval) for pairs in samples[:5]]
    assert np.mean(widths) == pytest.approx(2 * 1.96 * scatter, rel=0.2)


def test_large_inputs_take_little_memory():
    pairs = independent_pairs(np.random.default_rng(0), 2000, 1_000_000)
    images = simulated(people=8000)
    tracemalloc.start()
    of_pairs = erc(**pairs, resamples=20)
    of_images = erc(**images, resamples=20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert of_pairs.auc_n == pytest.approx(slow_auc_n(**pairs))
    assert of_images.auc_n < 0.9 and "random sample" in of_images.notes[0]
    assert peak < 150e6  # All the images' similarities would take 12,800 MB.


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (IMAGES | {"quality": IMAGES["quality"][1:]}, "quality has 299"),
        (IMAGES | {"embeddings": IMAGES["embeddings"].T}, "embeddings has 32"),
        (IMAGES | {"embeddings": [[1, 2], [3]]}, "differ in length"),
        (IMAGES | {"embeddings": IMAGES["embeddings"] * np.nan}, "have no embedding"),
        (IMAGES | {"identities": np.arange(300)}, "no mated pairs"),
        (IMAGES | {"identities": ["Ann"] * 300}, "one person"),
        (IMAGES | {"identities": ["Ann", "Bo", np.nan] * 100}, "100 values of identities are"),
        (IMAGES | {"quality": ["good"] * 300}, "quality must hold numbers"),
        (IMAGES | {"quality": [None] * 300}, "NaN in every row"),
        (IMAGES | {"fmr": 1e-6}, "at least 500,000 non-mated"),
        (IMAGES | {"fmr": 5}, "fmr must be a share"),
        (IMAGES | {"fmr": 0.1, "starting_fnmr": 0.1}, "either"),
        (IMAGES | {"convention": "Fixed"}, "'fixed', 'refit' or 'images'"),
        (IMAGES | {"similarity": [1]}, "Call erc"),
        (PAIRS | {"similarity": 1 - PAIRS["similarity"]}, "distances"),
        (PAIRS | {"similarity": PAIRS["mated"] * 1.0}, "no errors"),
        (PAIRS | {"mated": PAIRS["mated"] * 2 - 1}, "not -1"),
        (PAIRS | {"mated": PAIRS["mated"].astype(str)}, "not 'True'"),
        (PAIRS | {"mated": PAIRS["mated"] * 0}, "no mated pairs"),
        (PAIRS | {"identities": PEOPLE_OF_PAIRS[::-1]}, "disagree"),
        ({"similarity": [], "mated": [], "quality": []}, "empty"),
        (
            IMAGES
            | {"identities": pd.Series(IMAGES["identities"])}
            | {"quality": pd.Series(IMAGES["quality"]).sort_values()},
            "different orders",
        ),
    ],
)
def test_bad_input_gets_its_cause(arguments, cause):
    with pytest.raises(UserError, match=cause):
        erc(**arguments)


def test_useless_scores_get_a_right_answer_and_a_note(caplog):
    constant = erc(**IMAGES | {"quality": np.ones(300)})
    assert constant.auc_n == pytest.approx(1) and "constant" in caplog.text
    backwards = erc(**IMAGES | {"quality": -IMAGES["quality"]})
    assert backwards.auc_n > 1 and "negate" in backwards.notes[0]


def test_the_plot_shows_the_table():
    curve = erc(**IMAGES, resamples=0)
    assert curve.plot()._repr_png_().startswith(b"\x89PNG")
    ax = Figure().subplots()
    assert curve.plot(ax, "mine") is ax.figure
    points = ax.lines[0].get_xydata()
    assert np.array_equal(points, curve.table[["discard", "fnmr"]][: len(points)])
    assert ax.get_ylim()[0] == 0 and "mine" in ax.get_legend().get_texts()[0].get_text()


def test_the_metrics_take_arrays_and_names_in_batches():
    images = simulated(people=120)
    images["embeddings"][3] = np.nan
    pairs, _ = all_pairs(**images)
    person = images["identities"]
    group = person % 2
    columns = {
        "embeddings": images["embeddings"],
        "person": person,
        "quality": images["quality"],
        "group": group,
        "similarity": images["quality"] + group / 3,
        "mated": group,
        "fold": person // 40,
    }
    as_users_hold = columns | {
        "person": [f"Zoë {number}" for number in person],
        "group": pd.Series(np.where(group, "male", "female")),
    }
    names = "NormalizedAUC PartialAUC RelativeBias FNMRAtFMR FoldAccuracy SQFR MeanDiscardGap"
    for name in names.split():
        of_tensors = getattr(validation, name)()
        of_arrays = getattr(validation, name)()
        of_tensors.update(*(torch.tensor(columns[field]) for field in of_tensors.fields))
        for batch in (slice(301, None), slice(301)):
            of_arrays.update(*(as_users_hold[field][batch] for field in of_arrays.fields))
        torch.testing.assert_close(of_arrays.compute(), of_tensors.compute())
    auc_n = validation.NormalizedAUC()(images["embeddings"], person, images["quality"])
    assert auc_n == pytest.approx(slow_auc_n(**pairs))
    with pytest.raises(fiqa_lab.UserError, match="group has 2"):
        validation.SQFR().update([1, 2, 3], [0, 1])
