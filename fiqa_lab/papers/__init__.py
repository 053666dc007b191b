"""Combines finished studies into the results table and figures of a paper, for ``compare``.

A study is one run of the command ``eval`` on one data set. It measures how far the errors of a
recogniser (a face recognition network) fall when a scorer (a quality method) discards the images
that it rates worst. The table has a row for each scorer, and a column for each data set and
recogniser. In this example, a cell is the average error rate during the discarding, divided by the
error rate before it. So 1 means that discarding did not help, and lower is better::

    Scorer            lfw, arcface    cfp, arcface
    norm              0.71            0.52
    mine (rate=0.1)   0.64 ± 0.02     0.47 ± 0.01
    mine (rate=0.4)   0.69            0.50

Here the scorer ``mine`` was run with two values of its setting ``rate``, so it has two rows. With
``rate=0.1`` it was run with several random seeds, so each cell of that row is a mean over the
seeds, with their standard deviation.

Start with the module ``comparison``, which calls the other modules in this order:

1. ``collect`` finds the studies, and reads each scorer's results from them.
2. ``arrange`` sorts the results into cells. ``rows`` and ``columns`` decide where each belongs.
3. ``leaderboard`` averages the results in each cell, ranks the scorers, and tests whether their
   differences are statistically significant. ``verdicts`` says when no test is possible.
4. ``layout`` turns the numbers into text. ``recognizer_use`` adds which recogniser each scorer
   reads or was trained with, and ``legend`` explains the marks.
5. ``typeset`` writes that text as LaTeX, ``plain_text`` as Markdown and for a terminal, and
   ``page_table`` fits it to the web page. They divide a wide table into parts, with ``splitting``
   and ``report.text_width``.
6. ``figures`` draws the error curves and the ranking.
7. ``cost_table`` makes a second table, of each scorer's time, parameters and FLOPs.
8. ``score_results`` writes what is about the scores themselves. ``score_sets`` gathers them,
   ``correlations`` compares them, and ``score_figures`` draws them and the strips of faces.
"""
