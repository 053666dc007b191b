"""Starts a command that takes overrides: once, as a Hydra sweep, or as the jobs of a grid.

``command_line.py`` decides which of the three the user asked for. ``single.py``, ``sweeps.py`` and
``grids.py`` each run one of them.
"""
