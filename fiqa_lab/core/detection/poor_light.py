"""The place for finding faces that are too dark for a detector, in brightened copies.

It builds on ``FaceSearch``'s public methods (``faces``, ``faces_near``, ``new_faces`` and
``union``), on its close-ups, and on the field ``tone`` of a ``DetectorInput``.
"""

from fiqa_lab.core.detection.search import FaceSearch


class PoorLightSearch(FaceSearch):
    """The search that detectors and the face tracker run on a photograph or a video frame."""
