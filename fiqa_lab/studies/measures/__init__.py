"""The measurements behind a study's tables, from embeddings and quality scores.

Start with ``verification.py``, which measures a face recogniser before any image is discarded.
``curves.py`` measures how its errors fall as a scorer discards images, ``differences.py`` tests
which curves differ, and ``error_ratios.py`` tests what one quality threshold does to the errors.
``cropping.py`` and ``sweep.py`` measure how scores depend on the way that a face is cut out.
"""
