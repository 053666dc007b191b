# @package aligner.landmarks
about: Five-point alignment on the landmarks that come with the data set
_target_: fiqa_lab.core.detection.detector.GivenFaces
