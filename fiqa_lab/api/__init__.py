"""The functions that users call from Python, and the results that they return.

Users reach them as ``fiqa_lab.score`` and so on. ``fiqa_lab/__init__.py`` lists the public names.

- ``scoring.py`` has ``score``, whose file ``score_output.py`` reserves.
- ``embedding.py`` has ``embed``.
- ``curves.py`` has ``erc``, whose arguments ``curve_inputs.py`` turns into compared pairs.
- ``studies.py`` has ``load_study``, and ``models.py`` has the result of a training.

``train`` and ``evaluate`` start whole commands, so they are in ``launch/from_python.py``.
"""
