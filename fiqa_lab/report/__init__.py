"""Turns the tables of a study into what people read: sentences, tables, charts and MLflow runs.

A study is one run of the command ``eval``, which tests scorers (face quality methods). Its report
is made from its stored tables alone, so it can be made again later, or from a copy of the tables
that leaves out personal data. Only the module ``faces`` needs the images.

Start with ``study_report``, which decides what each kind of study reports. Three modules present
that content: ``page`` writes ``report.html``, ``terminal`` prints a summary, and ``mlflow_runs``
logs to MLflow. The sentences come from ``scorer_choice``, ``rejections``, ``remedy`` and
``alignment``, the tables from ``tables`` and ``group_tables``, and the charts from ``figures``.
Most of these read the study's tables through ``system_results``.

``score_summary``, ``contact_sheet`` and ``best_frames`` present the results of the command
``score``, and ``calibration`` presents those of the command ``calibrate``.
"""
