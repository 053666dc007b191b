"""The answer on top of a report, against the tables and the raw scores of simulated studies.

The checks read the answer's text and its drawn chart, as a reader would, and not its findings.
"""

import re
from collections import Counter

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fiqa_lab.core.advice import RULE_ADVICE
from fiqa_lab.core.reasons import REASONS
from fiqa_lab.report.faces import REASON_WORDS
from fiqa_lab.report.phrases import Command
from fiqa_lab.report.study_report import report_for
from fiqa_lab.report.wording import FAULT_NAMES
from fiqa_lab.studies.privacy.sharing import for_sharing
from fiqa_lab.studies.results import where
from tests.simulated_studies import NOISE, simulated_study

STUDIES = 240
SCORERS = [*NOISE, "random", "flat"]
NUMBER = r"[−-]?\d[\d,]*(?:\.\d+)?%?"
GROUP = r"labelled (?:“(?:\w+: )?([^”]*)”|(\w+))"  # a label such as 1 follows its column's name
ELSEWHERE = "Elsewhere in this study"

ENDORSES = r"\bUse \w+\.|keep this threshold"
GAP = "This gap is statistically significant"
NO_GAP = (
    r"has a statistically significant gap in rej|about as often|cannot differ|No clear gap|About eq"
)
#: No answer may match both patterns of a pair.
CONFLICTS = [
    (
        ENDORSES,
        f"{GAP}|significant trend|Whatever the threshold|left out, \\w+ has",
    ),
    (ENDORSES, "cannot tell|too little data to tell|no evidence that rej|worse than chance"),
    (ENDORSES, r"Do not reject|Consider \w+ in place|Most of these images|significantly better\."),
    (GAP, NO_GAP),
    ("Whatever the threshold", "gap in its mean score|mean scores are too small|About equal"),
    ("significant trend", "No clear gap|About equal"),
    (
        "cannot tell|too little data to tell",
        "did best in|rates worst|→|non-matches (fall|rise)",
    ),
    ("retrain the scorer", f"^(?!.*({GAP}|significant trend))"),
    ("retrain the scorer", "check them for|Do not reject|rejections of [^.]* stay at"),
    ("Since false matches rise", "^(?!.*taken for one. rises)"),
    ("Most of these images", "about as often|About equal|No clear gap"),
    ("Rejecting the images that \\w+ rates worst lowers", "threshold, false non-matches rise"),
    ("No other scorer helps", "significantly better"),
]
#: Each of these must occur in some answer, or the studies would not be varied enough to test it.
EXPECTED = [
    *(pattern for pair in CONFLICTS for pattern in pair),
    *("The quality threshold, ", "tied or missing", "worse than chance", "may be set up wrongly"),
    *("may be chance", "check them for darkness", "got no score", "At another threshold"),
    *("Find out how", "this copy leaves out", "False matches rise significantly", "Consider"),
    *("Or try", "rejects none of these", "from every group to the next"),
]


class Reading:
    """An answer's text, with the scorer, recogniser and threshold that its first words name."""

    def __init__(self, results):
        self.results = results
        self.report = report_for(results)
        answer = self.report.answer()
        self.sections = {
            heading: " ".join(text for text in paragraphs if not isinstance(text, Command))
            for heading, paragraphs in answer.sections.items()
        }
        self.elsewhere = self.sections.pop(ELSEWHERE, "")
        headlines = [f"{line.figure} {line.caption}." for line in answer.headlines]
        self.text = " ".join([answer.subject, *headlines, *self.sections.values()])
        self.scorer = re.search(r"about the scorer (\w+)", answer.subject)[1]
        recognizer = re.search(r"with the recogniser (\w+)", answer.subject)
        self.recognizer = recognizer[1] if recognizer else "none"
        calibrated = results.where("thresholds", set_by="calibration")
        self.at = {"set_by": "calibration"} if len(calibrated) else {"discard": 0.2}
        if len(calibrated):
            assert self.scorer == calibrated["scorer"].iloc[0]
            assert "the study chose" not in answer.subject
        self.subject = answer.subject

    def rows(self, table, **values):
        rows = self.results.where(table, recognizer=self.recognizer, **values)
        if "scorer" in rows:
            rows = where(rows, scorer=self.scorer)
        return where(rows, **self.at) if "set_by" in rows else rows


def rounds_to(values, text):
    """Whether any of the values, rounded as the text is, is the number in the text."""
    digits = text.replace("−", "-").replace(",", "").rstrip("%")
    scale = 100 if text.endswith("%") else 1
    tolerance = 0.5 * 10.0 ** -len(digits.partition(".")[2]) + 1e-9
    return bool((abs(scale * np.asarray(values, float) - float(digits)) <= tolerance).any())


def first_number(labels):
    return labels.str.extract(r"(\d+)")[0].astype(float)


def check_the_subject(reading, images):
    score, share = re.search(
        rf"({NUMBER}), (?:which )?rejects ({NUMBER})", reading.subject
    ).groups()
    threshold = reading.rows("thresholds")["threshold"].item()
    assert rounds_to([threshold], score)
    rejected = ~(reading.rows("scores")["score"].to_numpy() >= threshold)
    assert rounds_to([rejected.mean()], share)
    assert (share == "0%", share == "100%") == (not rejected.any(), rejected.all())
    for match in re.finditer(rf"rejects ({NUMBER}) of the images {GROUP} \(“?(\w+)", reading.text):
        rate, quoted, plain, in_brackets = match.groups()
        in_label = re.search(r"“(\w+): ", match[0])
        attribute = in_label[1] if in_label else in_brackets
        if attribute != "age":
            assert rounds_to([rejected[images[attribute] == (quoted or plain)].mean()], rate)


def check_every_number(reading):
    """Every number is one of this scorer's at this threshold, and no share is impossible."""
    summary = reading.rows("summary", attribute="all")
    gains = np.r_[1 - summary["auc_n"], summary["gain_low"], summary["gain_high"]]
    fairness = reading.results.where("fairness", scorer=reading.scorer, measure="failed_share")
    everyone = reading.rows("verification", attribute="all")
    shares = np.r_[
        *(reading.rows("gaps")[name] for name in ("rate", "rate_others")),
        *(reading.rows("remedies")[name] for name in ("before", "after")),
        *(reading.rows("thresholds")[name] for name in ("achieved", "discard")),
        reading.rows("fairness", attribute="all")["value"],
        fairness["value"],
        everyone["fnmr"],
        summary["limit"],
        gains,
        -gains,
    ]
    others = np.r_[
        *(reading.rows("gaps")[name] for name in ("ratio", "ratio_low", "ratio_high", "people")),
        *(reading.rows("fairness", measure="fmr_ratio")[name] for name in ("value", "low", "high")),
        *(abs(reading.rows("score_gaps")[f"shift_sd{end}"]) for end in ("", "_low", "_high")),
        reading.rows("thresholds")["threshold"],
        [reading.results.about["margin"]],
    ]
    text = re.sub(
        r"“[^”]*”|(?<=[a-z])-|95% confidence|least 10 people|of \d+ more groups", "", reading.text
    )
    for reason in summary["reason"].dropna():
        text = text.replace(reason, "")
    for number in re.findall(NUMBER, text):
        assert rounds_to(shares if number.endswith("%") else others, number.rstrip(",")), number
    only_shares = re.sub(r"they rise by [^)]*\)|interval: −[\d.]+%", "", text)
    for number in re.findall(r"−?[\d.]+(?=%)", only_shares):
        assert 0 <= float(number.replace("−", "-")) <= 100, number
    intervals = rf"({NUMBER})[a-z ]* \( interval: ({NUMBER}) to ({NUMBER})\)"
    for numbers in re.findall(intervals, text):
        value, low, high = (float(n.replace("−", "-").rstrip("%")) for n in numbers)
        assert low <= value <= high
    assert not re.search(
        r"\bnan\b|\binf\b|None|–|shown|  |\.\.| \.", reading.text + reading.elsewhere
    )


def check_the_claims(reading):
    """A claim is made exactly if its test is significant, and no caution undermines it."""
    text = reading.text
    gaps = reading.rows("gaps", verdict="shown")
    assert (GAP in text) == (not gaps.empty)
    more = gaps[gaps["rate"] > gaps["rate_others"]]
    if not more.empty:
        named = re.search(rf"rejects {NUMBER} of the images {GROUP}", text)
        ratios = (more["rate"] / more["rate_others"]).fillna(1)
        assert (named[1] or named[2]) in set(more["group"][ratios == ratios.max()])
    trends = reading.rows("trends", verdict="shown")
    assert ("significant trend" in text) == (not trends.empty)
    for trend in trends.itertuples():
        bands = reading.rows("gaps", attribute=trend.attribute).dropna(subset="p_value")
        rates = trend.slope * bands.sort_values("group", key=first_number)["rate"]
        if len(trends) == 1 and rates.notna().all():
            assert ("every group to the next" in text) == (not rates.is_monotonic_increasing)
    score_gaps = reading.rows("score_gaps", verdict="shown")
    assert ("Whatever the threshold" in text) == (not score_gaps.empty)
    for quoted, plain, word in re.findall(
        rf"gives the images {GROUP}(?: \([^)]*\))? (\w+) sc", text
    ):
        shifts = where(score_gaps, group=quoted or plain)["shift_sd"].dropna()
        assert ((shifts < 0) == (word == "worse")).all()

    summary = reading.rows("summary", attribute="all").iloc[0]
    is_poor = reading.rows("verification", attribute="all")["fnmr"].item() > 0.5
    is_doubted = is_poor or bool(summary["reason"]) or reading.scorer == "random"
    change = reading.rows("fairness", measure="fnmr_ratio", verdict="shown")["value"]
    if is_doubted:
        helps = False
    elif len(change):
        helps = change.item() < 1
        verb = "lowers" if helps else "raises"
        assert re.search(f"Rejecting the images that \\w+ rates worst {verb}", text)
        assert not re.search("no evidence|may be chance|hardly changes", text)
    else:
        helps = summary["gain_verdict"] == "shown" and summary["auc_n"] < 1
        assert bool(re.search("thresholds, rejecting the [a-z ]+ worst lowers", text)) == helps
        assert "→" not in text and "keep this threshold" not in text
    assert helps or not re.search(f"{ENDORSES}|did best in", text)
    fmr = reading.rows("fairness", measure="fmr_ratio", verdict="shown")
    is_unsteady = reading.rows("verification", attribute="all")["non_mated"].item() * 0.05 < 30
    rises = (fmr["value"] > 1).any() and not is_poor and not is_unsteady
    assert ("taken for one) rises" in text) == rises

    for first, second in CONFLICTS:
        assert not (re.search(first, text) and re.search(second, text)), (first, second)
    # Another scorer is named only to compare its help, or to be considered instead.
    on_people = reading.sections["Whose images does it reject?"] + reading.sections["What to do"]
    on_people = re.sub(r"(Consider|Or try|in which|Faults that) \w+", "", on_people)
    assert set(re.findall(r"\w+", on_people)) & set(SCORERS) <= {reading.scorer}
    # No significant gap goes unmentioned, whatever its scorer, threshold and recogniser.
    for table in ("gaps", "trends", "score_gaps"):
        for row in reading.results.where(table, verdict="shown").itertuples():
            if row.scorer not in ("random", reading.scorer):
                assert re.search(rf"{row.scorer} \(by [^)]*{row.attribute}", reading.elsewhere)
            elif row.scorer == reading.scorer:
                assert re.search(rf"(by |\(|labelled )“?{row.attribute}", text + reading.elsewhere)


def check_the_chart(reading):
    """Each bar and dot lies at its table's value, inside the axes, beside its own name."""
    for chart in reading.report.overview_charts():
        for panel in chart.panels:
            ax = Figure().subplots()
            panel.draw(ax)
            names = [label.get_text().replace("\n", " ") for label in ax.get_yticklabels()]
            left, right = ax.get_xlim()
            if panel.title.startswith("Rejected"):
                gaps = reading.rows(
                    "gaps", attribute=panel.title.split()[-1].strip("“”")
                ).set_index("group")
                for name, bar, label in zip(names, ax.patches, ax.texts, strict=True):
                    row = gaps.loc[name]
                    assert left <= bar.get_width() == row["rate"] <= right
                    assert rounds_to([row["rate"]], label.get_text().rstrip(" *"))
                    if pd.notna(row["rate_others"]):
                        is_more = row["verdict"] == "shown" and row["rate"] > row["rate_others"]
                        assert label.get_text().endswith("*") == is_more
                continue
            summary = reading.results.where("summary", recognizer=reading.recognizer, group="all")
            for name, line, dot in zip(names, ax.lines[::2], ax.lines[1::2], strict=False):
                row = where(summary, scorer=name).iloc[0]
                assert list(line.get_xdata()) == [row["gain_low"], row["gain_high"]]
                assert left <= row["gain_low"] <= dot.get_xdata()[0] == 1 - row["auc_n"]
                assert row["gain_high"] <= min(1, right) and not row["reason"]


def test_answers_agree_with_their_tables_and_with_themselves():
    seen = Counter()
    for seed in range(STUDIES):
        results, images = simulated_study(seed)
        has_rare_group = images.eq("rare").any(axis=None)
        for version in [results, for_sharing(results)] if has_rare_group else [results]:
            reading = Reading(version)
            try:
                check_the_subject(reading, images)
                check_every_number(reading)
                check_the_claims(reading)
                check_the_chart(reading)
            except AssertionError as error:
                error.add_note(f"Seed {seed}: {reading.text}\n{reading.elsewhere}")
                raise
            seen.update(p for p in EXPECTED if re.search(p, reading.text + reading.elsewhere))
    assert [pattern for pattern in EXPECTED if not seen[pattern]] == []


def test_every_reason_has_its_words():
    assert set(REASON_WORDS) == set(REASONS)
    assert set(FAULT_NAMES) == {*REASONS, *RULE_ADVICE}
