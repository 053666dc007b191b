"""Turns a data set's images into faces, embeddings and quality scores, in one pass with a cache.

Start with ``pipeline.py``, which collects what is wanted and runs the pass. ``photos.py`` reads and
decodes the images, and ``stages.py`` has the steps that work on them. ``row_file.py`` keeps large
results on disk, and ``copies.py`` finds photographs that occur more than once.

For ``score``, start with ``score_run.py``. It scores still images through ``scoring.py`` and videos
through ``videos.py``, and has ``score_table.py`` make the table.
"""
