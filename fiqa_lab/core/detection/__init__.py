"""Finds faces in photographs, and follows them through a video.

Start with ``face`` (how a detection is stored) and ``detector`` (what every detector offers).
``search`` decides which copies of a photograph a detector is run on, and ``tracks`` links faces
from frame to frame. The other modules decode the outputs of one detector's networks each. They
need only NumPy and OpenCV: the weights are loaded by ``fiqa_lab.detectors`` or come from a bundle.
"""
