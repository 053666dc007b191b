"""Turns the tables of a study into what people read: sentences, tables, charts and MLflow runs.

A study is one run of the command ``eval``, which tests scorers (face quality methods). Its report
is made from its stored tables alone, so it can be made again later, or from a copy of the tables
that leaves out personal data. Only the module ``faces`` needs the images.

Start with the module ``study_report``, which decides what a report contains. The others share out
the work:

- The answer at the top: ``findings`` reads single claims from the tables, ``conclusions`` chooses
  the one scorer and threshold to speak of, and ``answer`` puts that into words. Its sentences come
  from ``scorer_choice``, ``rejections``, ``remedy`` and ``elsewhere``, its large figures from
  ``headlines``, and its chart from ``overview``.
- The details below it: ``tables``, ``group_tables`` and ``figures``.
- Studies of how cropping changes scores: ``cropping_answer`` and ``alignment``.
- Input: most of the modules above read the study's stored tables through ``system_results``.
- Output: ``page`` writes ``report.html``, ``terminal`` prints a summary, and ``mlflow_runs`` logs
  to MLflow, under the names that ``run_names`` gives. ``mlflow_training`` logs a training.

``score_summary``, ``contact_sheet`` and ``best_frames`` present the results of the command
``score``, and ``calibration`` presents those of the command ``calibrate``. ``training_ranking`` and
``training_ranking_text`` rank the trainings of a grid.
"""
