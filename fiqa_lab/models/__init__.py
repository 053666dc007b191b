"""The quality methods that the command ``train`` can train, and what they are built from.

Start with ``model.py``, which holds the base class of every method. A model learns from a table of
training faces (``examples.py``), which ``loading.py`` turns into batches. ``start.py`` gives the
network its initial weights. ``regressor.py`` is the default model, which learns to predict one
number for each face.

Each other module is one method, and gives its idea, its paper, and its loss or its training labels.
``pcnet.py`` is the shortest. A method's settings are in ``conf/model/``, and ``shared/`` holds the
training loop and the code that several methods use.
"""
