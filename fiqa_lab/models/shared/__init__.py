"""The steps of a training run, and the code that several quality methods share.

A quality method gives a face image a score for how useful it is to face recognition. Most are
trained to predict a *quality label*, a target score that is computed for each training face. A run
goes through these modules in order:

1. ``method.py`` defines ``Method``, which holds how to label the faces and which model to train.
   ``settings.py`` defines the settings that all methods share.
2. ``preparation.py`` builds the table of training faces, whose pixels ``face_table.py`` gives.
   ``views.py`` makes its artificially damaged copies. ``embedding.py`` embeds the faces when a
   method first reads their embeddings.
3. ``equalize.py`` can adjust the quality labels, so that groups such as women and men get the same
   distribution of them. ``kept_labels.py`` keeps the labels for a run that is resumed.
4. ``training.py`` trains, ``held_out.py`` validates, and ``saving.py`` writes the checkpoint.

``classifier.py`` and ``pairwise.py`` hold base classes of models. ``misalign.py`` cuts faces out
imprecisely on purpose, so that a model learns to ignore how a face was cropped. ``costs.py`` makes
the labels from which a model learns why a face is poor, and ``grades.py`` reads a data set's grades
of real faults. ``nearness.py`` measures how typical a face is of its person. ``appearance.py`` and
``skin_level.py`` keep a model from judging a face by its skin tone.
"""
