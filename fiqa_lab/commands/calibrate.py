"""``calibrate``: a quality threshold for your data, by target discard rate or target FNMR."""

import pandas as pd
from omegaconf import DictConfig

from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.parts import Parts, load_checked
from fiqa_lab.pipeline.pipeline import Pipeline, is_main_process
from fiqa_lab.pipeline.scoring import identity
from fiqa_lab.report import tables, terminal
from fiqa_lab.report.findings import with_interval
from fiqa_lab.store.calibration import Calibration, reference_set
from fiqa_lab.store.outputs import claim_file
from fiqa_lab.studies import calibration
from fiqa_lab.studies.curves import operating_point
from fiqa_lab.studies.evidence import gather
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.verification import Trial

CHOOSERS = {"discard": calibration.by_discard, "fnmr": calibration.by_fnmr}


def run(cfg: DictConfig) -> None:
    target = {key: value for key, value in cfg.target.items() if value is not None}
    if len(target) != 1 or not all(isinstance(x, float) and 0 < x < 1 for x in target.values()):
        raise UserError("Set one target between 0 and 1: target.discard=0.1 or target.fnmr=0.01.")
    parts, operating = Parts(cfg), operating_point(cfg)
    for group in ("recognizer", "aligner", "scorer"):
        parts.one(group)
    out = claim_file(cfg.out, cfg.overwrite or not is_main_process())
    protocol = Protocol(load_checked(parts), cfg)
    (system,) = gather(parts, Pipeline(protocol.dataset, cfg), protocol)
    if not is_main_process():
        return
    if len(system.ratings) > 1:
        raise UserError("calibrate takes one scorer, but the file has several columns of scores.")
    (rating,) = system.ratings.values()
    quality, ((kind, amount),) = rating.quality, target.items()
    if pd.isna(quality[protocol.paired & system.usable]).all():
        raise UserError(f"{rating.method.name} could not rate any image.")

    trial = Trial.run(system, protocol, operating)
    threshold = CHOOSERS[kind](trial, quality, amount)
    effects = calibration.effects(trial, quality, threshold, cfg.erc.resamples, cfg.seed)
    Calibration(
        threshold=threshold,
        scorer=identity(rating.method),
        aligner=identity(rating.aligner) if rating.aligner else {"name": "none"},
        recognizer=system.recognizer,
        target=target,
        match_threshold=float(trial.threshold),
        effects=effects,
        reference=reference_set(
            f"the calibration set ({cfg.dataset.name})", quality[protocol.paired]
        ),
    ).save(out)

    for note in (*protocol.notes, *rating.method.notes):
        terminal.say(note, "Note: ")
    everyone = effects[0]
    terminal.say(
        f"Accept a face when {rating.method.name} is at least {threshold:.6g}. That discards "
        f"{everyone['discard']:.1%} of the faces, and takes {system.recognizer}'s FNMR from "
        f"{everyone['fnmr_before']:.2%} to {everyone['fnmr_after']:.2%} on this data."
    )
    print(_by_group(pd.DataFrame(effects)).to_string(index=False))
    print(f"Apply it with the same scorer and aligner: score input=FOLDER calibration={out}")


def _by_group(rows: pd.DataFrame) -> pd.DataFrame:
    spans = rows[["discard", "discard_low", "discard_high"]].to_numpy()
    return pd.DataFrame(
        {
            "Group": tables.group_names(rows),
            "Faces": rows["images"],
            "Failed": rows["failed"],
            "Discarded (95% interval)": [
                with_interval(x, low, high, ".1%") for x, low, high in spans
            ],
            "FNMR before": tables.text(rows["fnmr_before"], ".2%"),
            "FNMR after": tables.text(rows["fnmr_after"], ".2%"),
        }
    )
