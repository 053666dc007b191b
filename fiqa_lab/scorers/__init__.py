"""The quality methods. A scorer takes a batch of face crops, and gives each a quality score.

A higher score is always better. Start with ``scorer``, which defines the interface, and then
``norm``, the shortest real method.

Each method that works without training has a module of its own. ``learned`` runs all those that are
one pass through a trained network, whose ideas and training are in ``fiqa_lab.models``.
"""
