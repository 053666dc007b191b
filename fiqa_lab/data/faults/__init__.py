"""Simulated image faults, such as blur, poor light and occlusion.

``degrade`` holds the faults that a study can lay on a data set, which also serve to augment
training crops. ``training_faults`` holds a separate and more varied set, from which models learn to
rate degraded faces, and ``occluders`` draws the objects that it puts in front of a face.
"""
