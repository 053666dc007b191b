"""Finds the faces in a data set's images, and computes their vectors and quality scores.

All of that is done in one pass over the images, with a cache. Start with ``pipeline.py``. A
caller first tells it which vectors and scores are wanted, and it then runs the pass. ``photos.py``
reads and decodes the images, and ``stages.py`` has the steps that work on them. ``loop.py`` has
PyTorch Lightning run those steps. ``row_file.py`` keeps large results on disk, and ``copies.py``
finds photographs that occur more than once.

For the command ``score``, start with ``score_run.py``. It scores still images through
``scoring.py`` and videos through ``videos.py``. ``best.py`` picks each folder's best image, and
``score_table.py`` makes the table of scores.
"""
