"""Finds the quality threshold in service that a study is to audit, and the scorer that it is for.

A *gate* rejects a photograph whose quality score is below its threshold. A study, which is one run
of ``eval``, learns of that threshold in one of three ways:

- ``calibration=FILE`` names a file from ``calibrate``, or a bundle (a zip file) from ``export``.
- ``threshold=NUMBER`` gives just the number, as for another vendor's scorer.
- The data set is the gate's *log*, and that records the gate's decision beside each score.

A *combination* is a recogniser and an aligner (a way to crop faces), with the study's scorers.
"""

import numpy as np

from fiqa_lab import config
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.rules import refuse_unusable_rules
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.core.calibration import Calibration
from fiqa_lab.core.provenance.hashes import hash_for_table
from fiqa_lab.data.gate_log import GateLog
from fiqa_lab.data.log_columns import RULES_COLUMN
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.formats.score_table import WEIGHTS_COLUMN
from fiqa_lab.scorers.logged import Logged
from fiqa_lab.store.retired import current_checksum, load_calibration, predecessors, retired_model
from fiqa_lab.studies.evidence import CalibratedScorer, Combination
from fiqa_lab.studies.rule_breaks import RuleCheck

#: A log that does not name its scorer is taken for another scorer's if over this share of its
#: scores lie outside the range of all the scores that the calibration was made on.
MOST_OUTSIDE_CALIBRATION = 0.5
#: Stands for the rule that a row broke, if the log does not name it.
UNKNOWN_RULE = "unknown"
WRONG_CALIBRATION_ADVICE = (
    "Use the calibration that goes with this log, or give its number with threshold=."
)


def threshold_in_service(
    builder: Builder,
    combinations: list[Combination],
    options: EvalOptions,
    has_templates: bool = False,
) -> tuple[CalibratedScorer | None, list[str]]:
    """Returns the threshold to audit with its scorer, if there is one, and notes for the reader.

    ``has_templates`` says whether the data set compares sets of images, which rules cannot judge.

    Raises:
        UserError: If the threshold does not belong to exactly one of the study's scorers.
    """
    calibration = load_calibration(options.calibration) if options.calibration else None
    scorer, _ = combinations[0].scorers[0]
    if isinstance(scorer, Logged):
        return _for_log(scorer, calibration, options.threshold)
    if calibration:
        calibrated = _find_calibrated_scorer(calibration, combinations, builder)
        if not calibration.rules:
            return calibrated, []
        refuse_unusable_rules(calibration.rules, calibrated.aligner, has_templates)
        components = builder.components_for(calibration, calibrated.scorer)
        return calibrated._replace(check=RuleCheck(calibration.rules, components)), []
    if options.threshold is not None:
        return _with_only_scorer(options.threshold, combinations), []
    return None, []


def _find_calibrated_scorer(
    calibration: Calibration, combinations: list[Combination], builder: Builder
) -> CalibratedScorer:
    """Finds the scorer and aligner that a stored threshold was chosen for.

    Raises:
        UserError: If the study lacks that scorer with that aligner. The message explains the
            mismatch for one scorer: the one that the calibration names, or else the first.
    """
    candidates = [pair for combination in combinations for pair in combination.scorers]
    # Scorers of the right name come first, since the first mismatch is the one that is reported.
    candidates.sort(key=lambda pair: pair[0].name != calibration.scorer.name)
    mismatches = []
    for scorer, aligner in candidates:
        try:
            builder.check_calibration(calibration, scorer, aligner)
            scorer.require_one_score()
            return CalibratedScorer(scorer, aligner, calibration.threshold)
        except UserError as error:
            mismatches.append(error)
    raise mismatches[0]


def _with_only_scorer(threshold: float, combinations: list[Combination]) -> CalibratedScorer:
    """Returns a typed threshold with the study's one scorer, and refuses a study of several."""
    first, *others = [pair for combination in combinations for pair in combination.scorers]
    if any(pair != first for pair in others):
        raise UserError(
            "threshold= is for one kind of score, but this study's scorer runs in several ways. "
            "Name one aligner=, and one recognizer= if the scorer reads it."
        )
    scorer, aligner = first
    scorer.require_one_score()
    return CalibratedScorer(scorer, aligner, scorer.oriented(threshold))


def _for_log(
    scorer: Logged, calibration: Calibration | None, typed: float | None
) -> tuple[CalibratedScorer | None, list[str]]:
    """Returns the threshold to audit on a log, and notes. It raises if the two do not agree."""
    log = scorer.log
    notes = []
    if calibration or typed is not None:
        scorer.require_one_score()
        if log.scores_are_decisions:
            raise UserError(
                f"The column '{log.decision_column}' of {log.path} holds decisions, to which no "
                "threshold applies. Leave out calibration= and threshold=, or name the column of "
                "scores with dataset.score=."
            )
    threshold: float | None
    if calibration:
        notes += _check_origin(log, calibration) + _find_broken_rules(log, calibration)
        threshold = calibration.threshold
    elif typed is not None:
        threshold = scorer.oriented(typed)
    else:
        threshold = log.threshold_of_decisions()
        notes += _notes_on_decisions(log, threshold)
    if threshold is None:
        return None, notes
    check = RuleCheck(calibration.rules) if calibration and calibration.rules else None
    return CalibratedScorer(scorer, None, threshold, check), notes + log.check_threshold(threshold)


def _find_broken_rules(log: GateLog, calibration: Calibration) -> list[str]:
    """Sees to it that the log says which rows broke the calibration's rules, and returns notes.

    Raises:
        UserError: If the log is of a gate with other rules, or cannot show what the rules did.
    """
    if log.broken_rules is not None:
        logged = set(";".join(np.unique(log.broken_rules)).split(";")) - {""}
        if logged <= calibration.rules.keys():
            return []
        raise UserError(
            f"{log.path} is from a gate with rules that the calibration lacks: "
            f"{first_few(sorted(logged - calibration.rules.keys()))}.\n{WRONG_CALIBRATION_ADVICE}"
        )
    if not calibration.rules:
        return []
    if not log.decision_column:
        raise UserError(
            f"The calibration has rules, but {log.path} does not say which photographs broke them. "
            f"It needs the column {RULES_COLUMN}, or the gate's decisions.\nTo audit the threshold "
            "alone, give its number with threshold=."
        )
    is_by_rule = (log.accepted == 0) & (log.only_scores >= calibration.threshold)
    log.broken_rules = np.where(is_by_rule, UNKNOWN_RULE, "").astype(object)
    return [
        f"The log has no column {RULES_COLUMN}. So a photograph that reached the threshold, and "
        "was rejected all the same, is taken to have broken a rule."
    ]


def _notes_on_decisions(log: GateLog, threshold: float | None) -> list[str]:
    """Returns notes on what a log's own decisions say of the threshold, which is ``threshold``."""
    column = log.decision_column
    if threshold is None and log.scores_are_decisions:
        raise UserError(
            f"The column '{column}' of {log.path} has the same decision in every row, so it cannot "
            "show whom the gate rejects. An audit needs both accepted and rejected photographs."
        )
    if log.scores_are_decisions:
        return [
            f"The decisions in the column '{column}' stand in for scores: 1 is accepted, and 0 is "
            "rejected."
        ]
    if threshold is not None:
        return [
            f"No threshold was given, so it was worked out from the gate's decisions in the column "
            f"'{column}'. It is {log.as_logged(threshold)}."
        ]
    if column and not (log.accepted == 0).any():
        return [
            "The log holds only accepted photographs, so it cannot show whom the gate rejects. "
            "These results are about stricter thresholds, among those who passed the gate."
        ]
    return []


def _check_origin(log: GateLog, calibration: Calibration) -> list[str]:
    """Checks that a log's scores are of the kind that a calibration is for, and returns notes.

    Raises:
        UserError: If the log names another scorer, aligner or recogniser than the calibration does,
            or if its scores are on another scale.
    """
    scorer = calibration.scorer
    retired = retired_model(scorer)  # A log may call such weights by either of their names.
    # The name "bundle" does not say which scorer the bundle held.
    expected = {
        "scorer": [
            scorer.name,
            retired.former_name if retired else scorer.name,
            config.FROM_BUNDLE,
        ],
        "aligner": [calibration.aligner.name],
    }
    if scorer.name == config.FROM_BUNDLE:
        del expected["scorer"]
    if scorer.reads and scorer.reads.name:
        expected["probe"] = [scorer.reads.name]
    for column, names in expected.items():
        logged = log.origin.get(column)
        if logged and logged.lower() not in [name.lower() for name in names]:
            what = "recognizer" if column == "probe" else column
            raise UserError(
                f"{log.path} was made by {what}={logged}, but the calibration is for "
                f"{what}={names[0]}, so its threshold means nothing there.\n"
                f"{WRONG_CALIBRATION_ADVICE}"
            )
    _require_same_weights(log, calibration)
    # A log that names its scorer is from ``score``, which has negated such scores already.
    needs_negating = "scorer" not in log.origin and scorer.settings.get("lower_is_better")
    if bool(log.negated) != bool(needs_negating):
        direction, setting = ("higher", "false") if log.negated else ("lower", "true")
        raise UserError(
            f"The calibration is for scores of which {direction} is better. Set "
            f"dataset.lower_is_better={setting}."
        )
    name = log.origin.get("scorer")
    is_shared_name = name is not None and bool(predecessors(name))
    if WEIGHTS_COLUMN in log.origin or not (is_shared_name or name in (None, config.FROM_BUNDLE)):
        return []
    lowest, *_, highest = calibration.reference["quantiles"]
    scores = log.only_scores[np.isfinite(log.only_scores)]
    if np.mean((scores < lowest) | (scores > highest)) > MOST_OUTSIDE_CALIBRATION:
        raise UserError(
            f"Most scores in {log.path} lie outside the range that the calibration's scorer, "
            f"{scorer.name}, gave when it was calibrated: {lowest:.4g} to {highest:.4g}. They seem "
            f"to come from another scorer.\n{WRONG_CALIBRATION_ADVICE}"
        )
    unknown = f"say which version of {name} made it" if is_shared_name else "name its scorer"
    return [f"The log does not {unknown}. It is taken to be the calibration's, {scorer.name}."]


def _require_same_weights(log: GateLog, calibration: Calibration) -> None:
    """Raises a ``UserError`` if a log shows that it is of other weights than a calibration is."""
    name = calibration.scorer.name
    checksum = calibration.scorer.files.get("weights")
    if checksum is None:
        return
    logged_hash = log.origin.get(WEIGHTS_COLUMN)
    if logged_hash and logged_hash != hash_for_table(checksum):
        raise UserError(
            f"{log.path} was made with the weights {logged_hash}, but the calibration is for "
            f"scorer={name} with the weights {hash_for_table(checksum)}, so its threshold means "
            f"nothing there.\n{WRONG_CALIBRATION_ADVICE}"
        )
    if log.predates_hashes and predecessors(name) and checksum == current_checksum(name):
        raise UserError(
            f"{log.path} has no column {WEIGHTS_COLUMN}, so an earlier release wrote it, and "
            f"{name} was another model then. The calibration is for today's {name}, so its "
            f"threshold means nothing there.\n{WRONG_CALIBRATION_ADVICE}"
        )
