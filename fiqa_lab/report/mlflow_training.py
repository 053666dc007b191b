"""Makes a training's MLflow run show the figures of the model that was kept.

A training measures its model after each epoch, on people whom it holds out, and keeps the epoch
that did best. Each such *figure* is a metric with a point for each epoch. MLflow's tables show only
a metric's last point, which would be that of a model that was thrown away. So each curve gets a
closing point with the kept epoch's value, and those values are also logged under ``best/``.
"""

from collections.abc import Mapping, Sequence
from math import isnan, nan

from fiqa_lab.store.tracking import MlflowRun

BEST_PREFIX = "best/"
VALIDATION_PREFIX = "val/"
#: The figures that a run's description gives, with the words for each.
DESCRIBED_FIGURES = {
    "auc_n": "AUC_N {:.3f} (lower is better, and 1 means that the scores do not help)",
    "accuracy": "verification accuracy {:.1%}",
    "loss": "loss {:.4g}",
}
CURVES_HELP = (
    "Every value in this run's tables is that of the kept epoch. The tab Model metrics has the "
    "curves, whose step is the epoch. A lone point after the last epoch repeats the kept value."
)


def log_kept_epoch(
    run: MlflowRun, epoch: int, epochs: int, figures: Mapping[str, float], cautions: Sequence[str]
) -> None:
    """Logs which epoch was kept, and makes its figures the ones that MLflow's tables show.

    Args:
        epoch: The kept epoch, counted from 1. It is 0 for a method that has no epochs.
        epochs: How many epochs ran.
        figures: What was measured in the kept epoch, under names such as ``val/auc_n``.
        cautions: The reasons to doubt the model or its figures, for the run's description.
    """
    # These belong in the description's first line, which the logged model repeats.
    warnings = [f"**Caution:** {caution}" for caution in cautions]
    if not epoch:
        if warnings:
            run.set_description(" ".join(warnings))
        return
    held_out = {
        name.removeprefix(VALIDATION_PREFIX): value
        for name, value in figures.items()
        if name.startswith(VALIDATION_PREFIX)
    }
    first_line = " ".join([_summary(epoch, epochs, held_out), *warnings])
    run.set_description(f"{first_line}\n\n{CURVES_HELP}")
    run.show_values({**figures, "epoch": epoch}, keep=BEST_PREFIX)
    log_best_figures(run, {"epoch": epoch, **held_out})


def log_best_figures(run: MlflowRun, figures: Mapping[str, float]) -> None:
    """Logs figures of the kept model, each as a metric such as ``best/auc_n`` with one point."""
    run.log_metrics((f"{BEST_PREFIX}{name}", value, 0) for name, value in figures.items())


def link_figures_to_model(run: MlflowRun, model_id: str) -> None:
    """Gives a logged model the run's ``best/`` figures, and with them the run's data set."""
    stored = run.client.get_run(run.id)
    points = [
        (name, value, 0)
        for name, value in stored.data.metrics.items()
        if name.startswith(BEST_PREFIX)
    ]
    dataset = next((used.dataset for used in stored.inputs.dataset_inputs), None)
    run.log_metrics(points, model_id, dataset)


def _summary(epoch: int, epochs: int, held_out: Mapping[str, float]) -> str:
    """Says in Markdown which epoch was kept, and how it did on the held-out people."""
    kept = f"**Kept epoch {epoch} of {epochs}.**"
    figures = [
        words.format(held_out[name])
        for name, words in DESCRIBED_FIGURES.items()
        if not isnan(held_out.get(name, nan))
    ]
    if figures:
        return f"{kept} On the people held out of training: {'; '.join(figures)}."
    if epoch == epochs:
        return f"{kept} No validation figure could choose an epoch, so this is the last one."
    return kept
