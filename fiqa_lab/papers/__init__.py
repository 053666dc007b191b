"""Combines finished studies into the results table and figures of a paper, for ``compare``.

A study is one run of ``eval``, and judges scorers (quality methods) with recognisers on one data
set. The table has a row for each scorer, and a column for each data set and recogniser. A cell is
the mean of the results that differ in nothing but a random seed.

Start with ``comparison``, which runs these steps:

1. ``collect`` finds the studies, and reads each scorer's result from them.
2. ``arrange`` sorts the results into cells, by ``rows`` and ``columns``.
3. ``leaderboard`` averages, ranks and tests them.
4. ``layout`` turns the numbers into text, and ``typeset`` writes that as LaTeX and Markdown.
5. ``figures`` draws the error curves and the ranking.
"""
