"""Turns the tables of a study into what people read: sentences, tables, charts and MLflow runs.

A study is one run of ``eval``. Its report is made from its stored tables alone, so it can be made
again later, or from a copy that leaves out personal data. Only ``faces`` needs the images.

Start with ``study_report``, which says what each kind of study reports. Three modules show that:
``page`` writes ``report.html``, ``terminal`` prints a summary, and ``mlflow_runs`` logs to MLflow.
The sentences come from ``scorer_choice``, ``rejections``, ``remedy`` and ``alignment``, the tables
from ``tables`` and ``group_tables``, and the charts from ``figures``. Most of them read the results
through ``system_results``.

``score_summary``, ``contact_sheet`` and ``best_frames`` present the results of ``score``, and
``calibration`` those of ``calibrate``.
"""
