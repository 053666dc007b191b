"""Finds the faces in a data set's images, and computes their vectors and quality scores.

All of that is done in one pass over the images, with a cache. Start with ``pipeline.py``, which
collects the requests and runs the pass. ``photos.py`` reads and decodes the images, and
``stages.py`` has the steps that work on them. ``row_file.py`` keeps large results on disk, and
``copies.py`` finds photographs that occur more than once.

For the command ``score``, start with ``score_run.py``. It scores still images through
``scoring.py`` and videos through ``videos.py``, and has ``score_table.py`` make the table.
"""
