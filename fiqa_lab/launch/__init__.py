"""Starts a command that takes ``key=value`` settings, in one of three ways.

- ``single.py`` runs it once.
- ``sweeps.py`` has Hydra run it for each value in ``seed=0,1 --multirun``.
- ``grids.py`` runs it for each value in ``seed=[0,1]``, in folders named after the values.

``command_line.py`` decides which of the three the user asked for. ``ranking.py`` ends a grid of
trainings with their ranking. ``from_python.py`` has ``fiqa_lab.train`` and ``fiqa_lab.evaluate``,
which run a command once inside a user's program.
"""
