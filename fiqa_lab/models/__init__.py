"""The quality methods that ``train`` can train, and what they are built from.

Start with ``model.py``, the base class of every method. It learns from ``examples.py``, the table
of training faces, through the batches of ``loading.py``, and its first weights come from
``start.py``. ``regressor.py`` is the default model, which fits one label for each face.

Each other module is one method, with its idea, its paper and its loss or label. ``pcnet.py`` is
the shortest. A method's settings are in ``conf/model/``, and ``shared/`` holds the training loop
and the code that several methods use.
"""
