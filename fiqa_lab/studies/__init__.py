"""Studies: how much discarding low-quality face images helps a recogniser, and whom it affects.

A face *recogniser* turns each image into an embedding, and a *scorer* gives it a quality score. A
study is one run of ``eval``. Start with ``study.py``, which runs these steps:

1. ``protocol.py`` decides which images take part, and which pairs of them are compared.
2. ``evidence.py`` collects every image's embeddings and quality scores.
3. ``quality.py`` turns them into tables, with the help of ``measures/`` and ``audit/``.
4. ``results.py`` stores the tables, whose columns ``schema.py`` declares.

``alignment.py`` is a second kind of study, which measures how the way of cropping a face changes
its score. ``calibration.py`` chooses the lowest score to accept, for the command ``calibrate``.
``privacy/`` strips a study's results of what must not be shared.
"""
