"""The audit of a quality scorer: whose images it rejects, why, and what equal treatment would cost.

Start with ``gaps.py``, which tests whether some groups of people are rejected more often than
others. ``score_gaps.py`` tests whether they get lower scores, and ``simulated.py`` says which
groups are simulated faults, and so are not tested. ``reasons.py`` counts the faults behind the
rejections, ``fairness.py`` gives each group's rates and the standard measures of fairness, and
``remedies.py`` measures the cost of closing a gap.
"""
