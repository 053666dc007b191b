# @package aligner.none
about: For ready crops, which are only resized
_target_: fiqa_lab.core.detection.detector.WholeImage
box: 1.0  # The crop is the whole image.
