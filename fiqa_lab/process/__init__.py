"""Sets up the process in which a command runs: its errors and warnings, its memory and its device.

``setup.py`` is what every command calls. ``machines.py`` and ``devices.py`` decide where the
networks run, and ``arithmetic.py`` in what precision. ``installation.py`` tells the light install
from the full one.
"""
