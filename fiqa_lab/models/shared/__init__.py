"""The steps of a training run, and the code that several methods share.

A run goes through these in order. ``method.py`` holds a method's parts, with the settings of
``settings.py``. ``preparation.py`` builds the table of faces, and ``views.py`` adds degraded copies
to it. ``equalize.py`` adjusts the labels by group. ``training.py`` trains, ``held_out.py``
validates, and ``saving.py`` writes the checkpoint.

``classifier.py`` and ``pairwise.py`` are base classes of models. ``misalign.py`` makes shifted
crops, and ``costs.py`` makes the labels from which a model learns why a face is poor.
"""
