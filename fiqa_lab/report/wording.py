"""Numbers and lists as a reader sees them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from fiqa_lab.metrics.families import NOT_SHOWN, WITHIN
from fiqa_lab.studies.results import Results

MISSING = "–"


def listing(names: Any, most: int = 6) -> str:
    names = list(map(str, dict.fromkeys(names)))
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def described(name: str, settings: Mapping[str, Any]) -> str:
    """A name with its settings, as in ``serfiq (rate=0.1)``."""
    details = ", ".join(f"{key}={value}" for key, value in settings.items())
    return f"{name} ({details})" if details else name


def number(value: Any, form: str) -> str:
    if pd.isna(value):
        return MISSING
    text = f"{value:{form}}"
    return text.replace("-", "−", 1) if text[0] == "-" and text.strip("-0.%") else text.lstrip("-")


def share(value: float) -> str:
    return "under 1%" if 0 < value < 0.005 else f"{value:.0%}"


def with_interval(value: float, low: float, high: float, form: str = ".2f") -> str:
    text = number(value, form)
    if pd.isna(low) or pd.isna(value):
        return text
    if pd.isna(high):
        return f"{text} ({number(low, form)} or more)"
    return f"{text} ({number(low, form)} to {number(high, form)})"


def with_intervals(rows: pd.DataFrame, key: str, form: str = ".2f") -> list[str]:
    spans = rows[[key, f"{key}_low", f"{key}_high"]].to_numpy()
    return [with_interval(value, low, high, form) for value, low, high in spans]


def verdict(name: Any, p_value: float) -> str:
    """With its own p-value, and never another test's."""
    if pd.isna(p_value):
        return f"{NOT_SHOWN}\ntoo little data to test"
    if name == WITHIN:
        return "shown to be within the margin"
    return f"{name}\np {'< 0.001' if p_value < 0.001 else f'= {p_value:.3f}'}"


def headline(results: Results) -> dict[str, Any]:
    """The convention and limit that the words speak of: the first of each."""
    first = results.tables["summary"].iloc[0]
    return {"convention": first["convention"], "limit": first["limit"]}
