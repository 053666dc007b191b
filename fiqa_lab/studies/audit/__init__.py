"""The audit of a quality scorer: whose images it rejects, why, and what equal treatment would cost.

Start with ``gaps.py``, which tests whether some groups of people are rejected more often than
others. ``reasons.py`` counts the faults behind the rejections, ``fairness.py`` gives each group's
rates and the standard measures of fairness, and ``remedies.py`` measures the cost of closing a gap.
"""
