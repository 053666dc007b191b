"""Names MLflow runs so that each name begins with what sets its run apart from the others.

MLflow's run list shows only the start of a name. So a name has two parts. Its *lead* gives the
settings in which the run differs from its *peers*, which are the experiment's other runs of the
same kind: studies, children of studies, or trainings. The rest describes the run::

    mild, FMR 0.01 | mobilefacenet | Quality study: lfw (simulated faults)

What sets a run apart may become known only when a later run is logged. So ``name_runs`` renames
earlier runs too, but never one that a user has renamed, or that an earlier release logged.

A *facet* is one respect in which runs can differ, such as the recogniser (the face recognition
network) or the false match rate (FMR). Its *label* is the few words that stand for it in a name.
Labels are made from the parameters that MLflow holds, so a name tells a server nothing new.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import PureWindowsPath

from mlflow import MlflowClient
from mlflow.entities import Run as StoredRun
from mlflow.entities import RunTag
from mlflow.exceptions import MlflowException

from fiqa_lab.core.provenance.fingerprint import HASH_SUFFIX
from fiqa_lab.formats.mlflow_run import CHANGED_TAG, NAME_TAG
from fiqa_lab.report.fault_names import CLEAN, degradation_name
from fiqa_lab.report.wording import shorten_middle
from fiqa_lab.store.paths import short_code
from fiqa_lab.store.tracking import MlflowRun

#: About how many characters of a name MLflow's run list shows, until its column is widened.
VISIBLE_LENGTH = 19
#: How many of an experiment's latest runs are compared and renamed.
MAX_PEERS = 500
# Lengths in characters, beyond which a part of a name is shortened.
MAX_LABEL_LENGTH = 80
MAX_TITLE_LENGTH = 120
CODE_LENGTH = 4  # hexadecimal digits
#: Labels that are given only where other runs differ from them.
USUAL_LABELS = (CLEAN, "native", "no aligner", "no calibration", "seed 0")
#: Facets that the rest of a name does not list: its ending covers them, or its children do.
LEAD_ONLY_FACETS = ("study", "data", "split", "scorers")
#: Facets with long labels, which can be recognised when cut short. They stand last in a lead.
LONG_FACETS = ("data", "recognizer", "scorers")
#: The facet that leads the name of a child (its scorer) or of a training (its method).
SUBJECT = "subject"
#: The labels for a scorer's own recogniser and aligner, with and without a choice by the user. They
#: must not be taken for the recogniser and aligner whose errors the run measures.
SCORER_INPUTS = {
    "recognizer": ("reads {}", "reads the measured recogniser"),
    "aligner": ("reads crops by {}", "reads its usual crops"),
}


class RunFacets:
    """What a run's name can say about it.

    Args:
        params: The run's parameters, as MLflow holds them.
        changed: Those parameters of a scorer or a model that the user changed.

    Attributes:
        kind: ``study``, ``child`` or ``training``.
        main: The labels of the facets that users vary most, in order of importance.
        changed: The facets of the parameters that the user changed.
        labels: The label of every facet. Each parameter is a facet too.
    """

    def __init__(self, params: Mapping[str, str], changed: Collection[str] = ()) -> None:
        self._params = {key: value for key, value in params.items() if value != "None"}
        if "study" not in params:
            self.kind = "training"
        elif "scorer" in params:
            self.kind = "child"
        else:
            self.kind = "study"
        self.main = self._main_labels(_recognizers_label(params))
        # The dot keeps a parameter apart from a main facet of the same name.
        self.changed = [f".{key}" for key in changed if key in params]
        self.labels = self.main | {f".{key}": self._label(key, params[key]) for key in params}

    def name(self, lead: Mapping[str, str] | None = None) -> str:
        """Returns the run's name, given the labels of its lead by facet."""
        if lead is None:
            lead = {facet: self.main[facet] for facet in self.main.keys() & {SUBJECT}}
        parts = [", ".join(map(_shortened, lead.values()))]
        for facet in (*self.changed, *self.main):
            label = self.labels[facet]
            # A lead may give only a label's end. That is enough for a setting, such as a path, but
            # not for a main facet, such as the list of recognisers.
            is_said = lead.get(facet) == label if facet in self.main else facet in lead
            if not is_said and facet not in LEAD_ONLY_FACETS and label not in USUAL_LABELS:
                parts.append(_shortened(label))
        title = shorten_middle(self._title, MAX_TITLE_LENGTH)
        if self.kind == "study":
            title = f"{self._params['study'].capitalize()} study: {title}"
        return " | ".join(filter(None, [*parts, title]))

    @property
    def _title(self) -> str:
        """The data set's title."""
        return self._params.get("dataset.title" if self.kind == "training" else "dataset", "")

    def _main_labels(self, recognizers: str) -> dict[str, str]:
        """Returns the labels of the main facets. A facet that the run lacks has an empty one."""
        params = self._params
        labels = {}
        if self.kind == "training":
            labels[SUBJECT] = f"train {params.get('model')}"
        elif self.kind == "child":
            labels[SUBJECT] = params["scorer"]
        split = params.get("dataset.split")
        aligners = params.get("aligner") or _joined(params.get("aligners", ""))
        # A study's title ends with its split and faults, which are facets of their own.
        title_ending = rf" \(({re.escape(split or '')})?(, )?(simulated faults)?\)$"
        labels |= {
            "study": f"{params.get('study')} study",
            "data": re.sub(title_ending, "", self._title),
            "recognizer": recognizers,
            "faults": _faults_label(params),
            "operating point": _operating_point_label(params),
            "split": f"{split} split" if split else "no split",
            "aligner": "no aligner" if aligners == "none" else aligners,
            "calibration": _calibration_label(params),
            "scorers": _joined(params.get("scorers", "")),
            "seed": f"seed {params.get('seed', 0)}",
            "train seed": f"train seed {params['train_seed']}" if "train_seed" in params else "",
        }
        return labels

    def _label(self, key: str, value: str) -> str:
        """Returns a parameter's label, such as ``rate=0.1 (serfiq)`` for ``scorer.serfiq.rate``."""
        *owners, setting = key.split(".")
        if key.endswith((HASH_SUFFIX, "_hash")):
            return f"{setting.rpartition('_')[0]} {value[:CODE_LENGTH]}"
        is_scorers = owners[:1] == ["scorer"]
        is_childs_own = self.kind == "child" and is_scorers
        if is_scorers and len(owners) == 2 and setting in SCORER_INPUTS:
            chosen, default = SCORER_INPUTS[setting]
            label = default if value == "None" else chosen.format(value)
            return label if is_childs_own else f"{owners[-1]} {label}"
        label = f"{setting}={'null' if value == 'None' else _joined(value)}"
        return f"{label} ({owners[-1]})" if owners and not is_childs_own else label


def _rank(facet: str) -> tuple[bool, bool, str]:
    """Sorts the settings that users type before the counts and hashes that follow from them."""
    key = facet.removeprefix(".")
    is_hash = key.endswith((HASH_SUFFIX, "_hash", "_run")) or key.startswith("trained_by.")
    return is_hash, "." not in key, key


def _shortened(label: str) -> str:
    return shorten_middle(label, MAX_LABEL_LENGTH)


def _joined(value: str) -> str:
    """Returns ``a+b`` for the text of a list, ``['a', 'b']``. Any other text is unchanged."""
    if not value.startswith("["):
        return value
    return re.sub(r"[\[\]']", "", value).replace(", ", "+")


def _recognizers_label(params: Mapping[str, str]) -> str:
    """Returns the names of the recognisers that ran. A table of comparisons needs none."""
    names = params.get("recognizer") or _joined(params.get("recognizers", ""))
    have_settings = {key.split(".")[1] for key in params if key.startswith("recognizer.")}
    return "+".join(name for name in names.split("+") if name in have_settings)


def _operating_point_label(params: Mapping[str, str]) -> str:
    """Returns the error rate for which a study sets its match threshold, if it compares faces."""
    if params.get("pairs") == "none":
        return ""
    if "erc.starting_fnmr" in params:
        return f"FNMR {params['erc.starting_fnmr']}"
    return f"FMR {params['erc.fmr']}" if "erc.fmr" in params else ""


def _calibration_label(params: Mapping[str, str]) -> str:
    """Returns the file or the number that gives the quality threshold under audit."""
    if "calibration" in params:
        return PureWindowsPath(params["calibration"]).name  # which reads both kinds of slash
    return f"threshold {params['threshold']}" if "threshold" in params else "no calibration"


def _faults_label(params: Mapping[str, str]) -> str:
    """Returns the name that ``degradation=`` has for the simulated faults, or else lists them."""
    conditions = params.get("degradation.conditions", "")
    preset = degradation_name(conditions, params.get("degradation.strength"))
    faults = dict.fromkeys(name for name in _joined(conditions).split("+") if name != CLEAN)
    return preset or "+".join(faults) or CLEAN


def distinct_names(runs: Sequence[RunFacets]) -> list[str]:
    """Returns the names of runs of one kind. Different names differ in their visible part.

    If the differences are too long for that, a name gives them in the opposite order. If that does
    not help either, it gets a short code. A run's subject, if it has one, always stays first.
    """
    without_repeats = {frozenset(run.labels.items()): run for run in runs}
    peers = list(without_repeats.values())
    changed = sorted({facet for run in runs for facet in run.changed})
    others = sorted({facet for run in runs for facet in run.labels}, key=_rank)
    facets = list(dict.fromkeys([*runs[0].main, *changed, *others]))
    choices = []
    for run in runs:
        lead = _lead(run, peers, facets)
        name = run.name(lead)
        subject = {SUBJECT: lead[SUBJECT]} if SUBJECT in lead else {}
        reversed_name = run.name(subject | dict(reversed(lead.items())))
        choices.append([name, reversed_name, _with_code(name, lead.get(SUBJECT, ""))])

    names = [first for first, *_ in choices]
    for attempt in (1, 2):
        starts = Counter(name[:VISIBLE_LENGTH] for name in set(names))
        names = [
            name if starts[name[:VISIBLE_LENGTH]] == 1 else its_choices[attempt]
            for name, its_choices in zip(names, choices, strict=True)
        ]
    return names


def _with_code(name: str, subject: str) -> str:
    """Puts a code into the visible part of a name, after the ``subject`` with which it begins."""
    code = f"#{short_code(name)[:CODE_LENGTH]}"
    room = VISIBLE_LENGTH - len(f" {code}")
    if not subject:
        return f"{code} {name}"
    if len(subject) > room:
        return f"{subject[: room - 1]}… {code} | {name}"
    return f"{subject} {code}{name.removeprefix(subject)}"


def _lead(run: RunFacets, peers: list[RunFacets], facets: list[str]) -> dict[str, str]:
    """Returns the labels, by facet, that tell a run from its peers, which include the run itself.

    Each facet in turn rules out the peers that differ in it. So a facet that only follows from an
    earlier one, as the data's hash does from its faults, rules out none and is not given. Nor is a
    label that most of the remaining peers share: it is for the few others to say how they differ.
    """
    lead = {}
    for facet in facets:
        label = run.labels.get(facet, "")
        rivals = [peer.labels.get(facet, "") for peer in peers]
        is_of_most = 2 * rivals.count(label) > len(rivals) and all(rivals)
        if facet == SUBJECT:
            lead[facet] = label
        elif label and not is_of_most:
            lead[facet] = _without_common_start(label, rivals)
        peers = [peer for peer, rival in zip(peers, rivals, strict=True) if rival == label]
    return dict(sorted(lead.items(), key=lambda item: item[0] in LONG_FACETS))


def _without_common_start(label: str, rivals: list[str]) -> str:
    """Leaves out the folders, or the items of a list, with which all the rival labels begin.

    Example:
        >>> _without_common_start("path=runs/a/q.csv", ["path=runs/a/q.csv", "path=runs/b/q.csv"])
        '…a/q.csv'
    """
    common = re.match(r".*[/\\+]", os.path.commonprefix(rivals))
    return f"…{label[common.end() :]}" if common else label


def mark_for_naming(run: MlflowRun, changed: Collection[str]) -> None:
    """Lets ``name_runs`` name a run whose parameters have been logged.

    Args:
        changed: Those parameters of a scorer or a model that the user changed.
    """
    stored = run.client.get_run(run.id)
    if NAME_TAG in stored.data.tags:  # it was resumed, and may have a user's name by now
        return
    tags = [RunTag(NAME_TAG, stored.info.run_name)]
    if changed:
        tags.append(RunTag(CHANGED_TAG, " ".join(changed)))
    run.client.log_batch(run.id, tags=tags)


def name_runs(latest: MlflowRun) -> None:
    """Renames the marked runs of the experiment that ``latest`` has just joined."""
    with latest.tracker.turn():
        _rename_marked_runs(latest.client, latest.experiment)


def _rename_marked_runs(client: MlflowClient, experiment: str) -> None:
    query = f"tags.`{NAME_TAG}` LIKE '%'"
    by_kind: dict[str, list[tuple[StoredRun, RunFacets]]] = defaultdict(list)
    for stored in client.search_runs([experiment], query, max_results=MAX_PEERS):
        facets = RunFacets(stored.data.params, stored.data.tags.get(CHANGED_TAG, "").split())
        by_kind[facets.kind].append((stored, facets))

    for runs in by_kind.values():
        names = distinct_names([facets for _, facets in runs])
        for (stored, _), name in zip(runs, names, strict=True):
            has_our_name = stored.info.run_name == stored.data.tags[NAME_TAG]
            if has_our_name and name != stored.info.run_name:
                tags = [RunTag("mlflow.runName", name), RunTag(NAME_TAG, name)]
                with suppress(MlflowException):  # it may be deleted by now, or someone else's
                    client.log_batch(stored.info.run_id, tags=tags)
