"""The steps of a training run, and the code that several quality methods share.

A run goes through these modules in order:

1. ``method.py`` gathers all that a method needs, including the settings of ``settings.py``.
2. ``preparation.py`` builds the table of training faces, and ``views.py`` adds artificially damaged
   copies to it.
3. ``equalize.py`` can adjust the quality labels, so that groups such as women and men get the same
   distribution of them.
4. ``training.py`` trains, ``held_out.py`` validates, and ``saving.py`` writes the checkpoint.

``classifier.py`` and ``pairwise.py`` are base classes of models. ``misalign.py`` makes shifted
crops, and ``costs.py`` makes the labels from which a model learns why a face is poor.
"""
