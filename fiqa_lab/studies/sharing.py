"""The copy of a study that may be handed on."""

from dataclasses import replace

import pandas as pd

from fiqa_lab.errors import anonymous
from fiqa_lab.studies.results import AUDIT, MEASURES, Results

#: The tables that hold no row about an image or a person. Only these are ever shared unasked.
AGGREGATES = (*MEASURES, *AUDIT, "alignment", "sweep", "published")
LEAST_SHARED_PEOPLE = 3  # the row of a smaller group is a row about a person


def for_sharing(results: Results) -> Results:
    """A copy whose notes and ``AGGREGATES`` name nobody, and single nobody out."""
    groups = results.tables["verification"].query("attribute != 'all'")
    small = groups[groups["people"] < LEAST_SHARED_PEOPLE]
    hidden = set(zip(small["attribute"], small["group"], strict=True))
    shown = set(zip(groups["attribute"], groups["group"], strict=True)) - hidden
    shown |= {(attribute, "all") for attribute in ("all", *groups["attribute"])} - hidden
    tables = dict(results.tables)
    for name in tables.keys() & AGGREGATES:
        table = tables[name]
        for column in table.columns.intersection(["group", "other_group"]):
            if "attribute" in table:
                table = table[
                    pd.MultiIndex.from_frame(table[["attribute", column]]).isin(shown)
                ]
        if name == "fairness":  # its reasons list small groups after a colon
            table = table.assign(
                reason=table["reason"].fillna("").str.replace(":.*", "", regex=True)
            )
        tables[name] = table
    notes = [anonymous(note) for note in results.notes]
    if hidden:
        notes.append(
            f"Groups of under {LEAST_SHARED_PEOPLE} people are left out of this copy, as they "
            f"could identify someone: {len(hidden)}."
        )
    about = results.about | {"training_data": ""}  # it holds paths
    about["with_hidden_groups"] = sorted(set(small["attribute"]))
    return replace(results, notes=notes, about=about, tables=tables)
