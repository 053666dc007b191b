"""Finds the mistakes in a user's own trainable method, as early as each of them can be known.

``network.py`` tries the backbone and the head on random faces, before any image is searched for a
face. ``labels.py`` checks what a labeller returns, and ``samples.py`` what a model's ``sample``
returns. ``loss.py`` tries a loss function on made-up numbers, and watches the first training step.
``parameters.py`` finds weights that the optimiser lacks. ``setup.py`` checks the model's class, and
the object that its constructor makes.
"""
